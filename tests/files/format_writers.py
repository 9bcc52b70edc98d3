"""Write test files in vendor formats, with a library or else directly by the format's layout."""

import struct
from compression import zstd
from typing import NamedTuple

import h5py
import mrcfile
import nibabel
import numpy as np
import pydicom
import tifffile

CZI_PIXEL_TYPES = {"u1": 0, "u2": 1, "f4": 2, "u1 RGB": 3, "u2 RGB": 4}


class CziSubblock(NamedTuple):
    """YX or RGB `pixels` at `start`, in level-0 pixels. A pyramid subblock has a larger `size`."""

    pixels: np.ndarray
    start: tuple[int, int] = (0, 0)
    coordinates: dict[str, int] | None = None  # along C, Z, T, S, M and so on
    size: tuple[int, int] | None = None


def pack_czi_segment(segment_id, data):
    padded = data + bytes(-len(data) % 32)
    return struct.pack("<16sqq", segment_id, len(padded), len(data)) + padded


def pack_czi_entry(subblock, offset, compression, mark_pyramid):
    """Return the directory entry, in schema DV, of the subblock segment at `offset`."""
    pixels, start, coordinates, size = subblock
    dimensions = [
        ("YX"[index], start[index], (size or pixels.shape)[index], pixels.shape[index])
        for index in (1, 0)
    ]
    dimensions += [(axis, index, 1, 1) for axis, index in ({"C": 0} | (coordinates or {})).items()]
    pixel_type = CZI_PIXEL_TYPES[pixels.dtype.str[1:] + " RGB" * (pixels.ndim == 3)]
    pyramid_type = 2 if size and mark_pyramid else 0
    fields = (b"DV", pixel_type, offset, 0, compression, pyramid_type, len(dimensions))
    return struct.pack("<2siqiiB5xi", *fields) + b"".join(
        struct.pack("<4siifi", axis.encode(), index, length, 0, stored_length)
        for axis, index, length, stored_length in dimensions
    )


def write_czi_subblocks(path, subblocks, metadata="", compress=True, mark_pyramid=True):
    """Write the ZISRAW segments: file header, subblocks, directory and the XML `metadata`."""
    with path.open("wb") as file:
        file.seek(32 + 512)
        entries = []
        for subblock in subblocks:
            pixels = subblock.pixels
            data = (pixels[..., ::-1] if pixels.ndim == 3 else pixels).tobytes()
            if compress:
                data = b"\x01" + zstd.compress(data, 1)  # Zstd1, with a header of 1 byte
            entry = pack_czi_entry(subblock, file.tell(), 6 if compress else 0, mark_pyramid)
            header = (struct.pack("<iiq", 0, 0, len(data)) + entry).ljust(256, b"\0")
            file.write(pack_czi_segment(b"ZISRAWSUBBLOCK", header + data))
            entries.append(entry)
        directory_offset = file.tell()
        directory = struct.pack("<i124x", len(entries)) + b"".join(entries)
        file.write(pack_czi_segment(b"ZISRAWDIRECTORY", directory))
        metadata_offset = file.tell()
        xml = f"<ImageDocument><Metadata>{metadata}</Metadata></ImageDocument>".encode()
        file.write(pack_czi_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml))
        guid = bytes(range(16))
        fields = (1, 0, guid, guid, 0, directory_offset, metadata_offset, 0, 0)
        file.seek(0)
        file.write(pack_czi_segment(b"ZISRAWFILE", struct.pack("<ii8x16s16siqqiq432x", *fields)))


def write_czi(path, pixels):
    """Write the ZCYX `pixels` with a spacing of 2, 0.25 and 0.5 µm."""
    subblocks = [
        CziSubblock(pixels[z, c], (30, -70), {"Z": z, "C": c})
        for z, c in np.ndindex(pixels.shape[:2])
    ]
    channels = "".join(f'<Channel Name="{name}"/>' for name in ["DAPI", "GFP"][: pixels.shape[1]])
    distances = "".join(
        f'<Distance Id="{axis}"><Value>{metres}</Value></Distance>'
        for axis, metres in {"X": 5e-7, "Y": 2.5e-7, "Z": 2e-6}.items()
    )
    metadata = (
        f"<Information><Image><Dimensions><Channels>{channels}</Channels></Dimensions></Image>"
        f"</Information><Scaling><Items>{distances}</Items></Scaling>"
    )
    write_czi_subblocks(path, subblocks, metadata)


def write_mrc(path, pixels):
    with mrcfile.new(path, pixels[:, 0]) as file:
        file.voxel_size = (5000, 2500, 20000)


def write_nifti(path, pixels):
    image = nibabel.Nifti1Image(pixels[:, 0].T, np.diag([0.5, 0.25, 2, 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path)


def write_hdf5(path, pixels):
    with h5py.File(path, "w") as file:
        file["table"] = np.zeros((100, 3))
        dataset = file.create_dataset("scan/volume", data=pixels[:, 0], compression="gzip")
        dataset.attrs["element_size_um"] = (2, 0.25, 0.5)


def write_imaris(path, pixels):
    def write_attributes(group, **entries):
        for key, value in entries.items():
            group.attrs[key] = np.frombuffer(str(value).encode(), "S1")

    depth, channel_count, height, width = pixels.shape
    with h5py.File(path, "w") as file:
        for level, c in np.ndindex(2, channel_count):
            data = pixels[:, c, :: 2**level, :: 2**level]
            group = file.create_group(f"DataSet/ResolutionLevel {level}/TimePoint 0/Channel {c}")
            group["Data"] = np.pad(data, (0, 3))
            write_attributes(
                group, **{f"ImageSize{a}": size for a, size in zip("ZYX", data.shape, strict=True)}
            )
        for c, name in enumerate(["DAPI", "GFP"][:channel_count]):
            write_attributes(file.create_group(f"DataSetInfo/Channel {c}"), Name=name)
        image = file.create_group("DataSetInfo/Image")
        for index, length in enumerate([0.5 * width, 0.25 * height, 2 * depth]):
            write_attributes(
                image, Unit="um", **{f"ExtMin{index}": 10, f"ExtMax{index}": 10 + length}
            )


def write_oif(path, pixels):
    sections = {
        "ProfileSaveInfo": 'Name="COFAImages"\nVersion="2.0.0.0"',
        "Axis Parameter Common": 'AxisOrder="XYCZ"',
        "Axis 3 Parameters Common": 'AxisCode="Z"\nInterval=2000\nPixUnit="nm"',
        "Channel 1 Parameters": 'CH Name="CH1"\nDyeName="DAPI"',
        "Channel 2 Parameters": 'CH Name="GFP"\nDyeName="(null)"',
        "Reference Image Parameter": (
            'WidthConvertValue=0.5\nWidthUnit="um"\nHeightConvertValue=0,25.0\nHeightUnit="um"'
        ),
    }
    text = "".join(f"[{name}]\n{body}\n" for name, body in sections.items())
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    directory = path.with_name(path.name + ".files")
    directory.mkdir()
    for z, c in np.ndindex(pixels.shape[:2]):
        tifffile.imwrite(directory / f"s_C{c + 1:03}Z{z + 1:03}.tif", pixels[z, c])
    tifffile.imwrite(directory / "s_C001-R001.tif", pixels[0, 0, :9])


def write_lif(path, pixels, third_axis=3, colour=False):
    """Write the ZCYX `pixels`, as BGR if `colour`. `third_axis` is 3 for Z, or 10 for tiles."""
    data = np.ascontiguousarray(np.moveaxis(pixels[:, ::-1], 1, -1) if colour else pixels)
    z, c, y, x = np.take(data.strides, [0, 3, 1, 2]) if colour else data.strides
    depth, channel_count, height, width = pixels.shape
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{3 - index if colour else 0}" '
        'BitInc="0" '
        f'Resolution="{8 * data.itemsize}" NameOfMeasuredQuantity="" Min="0" Max="1" Unit="" '
        f'LUTName="" IsLUTInverted="0" BytesInc="{index * c}"><ChannelProperty><Key>DyeName</Key>'
        f"<Value>Leica/{name}</Value></ChannelProperty></ChannelDescription>"
        for index, name in enumerate(["DAPI", "GFP", "Cy5"][:channel_count])
    )
    axes = [(1, width, 5e-7, x), (2, height, 2.5e-7, y), (third_axis, depth, -2e-6, z)]
    dimensions = "".join(
        f'<DimensionDescription DimID="{dimension_id}" NumberOfElements="{count}" '
        f'Origin="0" Unit="m" Length="{(count - 1) * size}" BytesInc="{step}" BitInc="0"/>'
        for dimension_id, count, size, step in axes
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="p"><Children><Element Name="Series1">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        '</Dimensions></ImageDescription></Image></Data><Memory MemoryBlockID="M"/></Element>'
        "</Children></Element></LMSDataContainerHeader>"
    )
    header = struct.pack("<IIBI", 0x70, 2 * len(xml) + 5, 0x2A, len(xml)) + xml.encode("utf-16-le")
    block = struct.pack("<IIBQBI", 0x70, 16, 0x2A, data.nbytes, 0x2A, 1) + b"M\0"
    path.write_bytes(header + block + data.tobytes())


def write_dicom(path, plane, depth=0.0, series="1.2.3", intercept=0):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.SeriesInstanceUID = series
    dataset.set_pixel_data(plane, "MONOCHROME2", 16)
    dataset.PixelSpacing = [0.25, 0.5]
    dataset.SliceThickness = 7
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    dataset.ImagePositionPatient = [5, 6, depth]
    dataset.RescaleSlope = 1
    dataset.RescaleIntercept = intercept
    dataset.save_as(path, enforce_file_format=True)


def write_dm(path, pixels):
    """Write `pixels` as a DM3 volume: a big-endian tree of tags with little-endian values."""

    def pack_tag(name, value):
        if isinstance(value, dict | list):
            return struct.pack(">BH", 20, len(name)) + name.encode() + pack_group(value)
        if isinstance(value, str):
            value = np.frombuffer(value.encode("utf-16-le"), "<u2")
        if isinstance(value, np.ndarray):
            type_info = [20, 4, value.size]
            data = value.astype("<u2").tobytes()
        else:
            is_float = isinstance(value, float)
            type_info = [6 if is_float else 3]
            data = struct.pack("<f" if is_float else "<i", value)
        header = struct.pack(">BH", 21, len(name)) + name.encode() + b"%%%%"
        return header + struct.pack(f">{len(type_info) + 1}i", len(type_info), *type_info) + data

    def pack_group(tags):
        items = list(tags.items()) if isinstance(tags, dict) else [("", value) for value in tags]
        return struct.pack(">BBi", 0, 0, len(items)) + b"".join(pack_tag(*item) for item in items)

    volume = pixels[:, 0]
    axes = [{"Origin": 0.0, "Scale": size, "Units": "µm"} for size in (0.5, 0.25, 2.0)]
    data = {"Calibrations": {"Dimension": axes}, "Data": volume, "DataType": 10}
    image = {"ImageData": data | {"Dimensions": list(volume.shape[::-1])}, "ImageTags": {}}
    body = pack_group({"ImageList": [image]})
    path.write_bytes(struct.pack(">3i", 3, len(body), 1) + body)
