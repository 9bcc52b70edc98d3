"""The readers return the values, missing data and geometry that a file declares."""

import pickle
import struct

import h5py
import numpy as np
import pydicom
import pytest
import rasterio
import tifffile
import zarr
from PIL import Image

import napari_texseg as ts
from napari_texseg import io
from napari_texseg.file_io.pyramids import compute_downsampling_factors, pyramid

RNG = np.random.default_rng(0)
GREY = RNG.integers(1, 4096, (64, 96), np.uint16)
RGB = RNG.integers(1, 256, (64, 96, 3), np.uint8)


def read_valid_mask(raster):
    valid = raster.read_region(0, raster.full_region)[1]
    return np.ones(raster.shape, bool) if valid is None else valid


def overwrite_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages.first.tags[name].overwrite(value)


def build_dataset(**elements):
    dataset = pydicom.Dataset()
    dataset.update(elements)
    return dataset


def write_dicom(path, pixels, photometric="MONOCHROME2", bit_count=16, **elements):
    dataset = build_dataset(SOPClassUID=pydicom.uid.CTImageStorage, SeriesInstanceUID="1.2.3")
    dataset.set_pixel_data(pixels, photometric, bit_count)
    dataset.update(elements)
    dataset.save_as(path, enforce_file_format=True)
    return path


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("length", [128, 10**6])
@pytest.mark.parametrize(
    "layout",
    [
        {"tile": (16, 16)},
        {"tile": (16, 16), "compression": "zlib"},
        {"rowsperstrip": 8},
        {"rowsperstrip": 8, "compression": "lzw"},
    ],
)
def test_tiff_with_too_few_segments_is_refused(tmp_path, layout, length, lazy):
    tifffile.imwrite(path := tmp_path / "a.tif", GREY, metadata=None, **layout)
    overwrite_tags(path, ImageLength=length, ImageWidth=length)
    with pytest.raises(ts.InputError, match="truncated"):
        io.read_image(path, lazy=lazy)


@pytest.mark.parametrize("length", [128, 10**6])
@pytest.mark.parametrize("compression", [None, "zlib", "lzw", "zstd", "packbits", "jpeg"])
def test_tiff_with_short_single_strip_is_refused(tmp_path, compression, length):
    tifffile.imwrite(
        path := tmp_path / "a.tif", RGB[..., 0], metadata=None, compression=compression
    )
    overwrite_tags(path, ImageLength=length, ImageWidth=length, RowsPerStrip=length)
    with pytest.raises(ts.InputError, match="truncated"):
        io.read_image(path)


@pytest.mark.parametrize("compression", ["zlib", "lzw", "zstd", "packbits", "lzma"])
def test_highly_compressed_tiff_is_read(tmp_path, compression):
    pixels = np.zeros((2048, 2048), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression=compression, rowsperstrip=2048)
    assert read_valid_mask(io.read_image(tmp_path / "a.tif").raster).all()


def test_truncated_envi_file_is_refused(tmp_path):
    header = "ENVI\nsamples = 96\nlines = 64\nbands = 1\ndata type = 12\ninterleave = bsq\n"
    (tmp_path / "a.hdr").write_text(header)
    (tmp_path / "a.img").write_bytes(GREY[:48].tobytes())
    with pytest.raises(ts.InputError, match="truncated"):
        io.read_image(tmp_path / "a.img")


def test_philips_slide_is_calibrated_and_masks_empty_tiles(tmp_path):
    spacings = "".join(
        '<DataObject ObjectType="PixelDataRepresentation"><Attribute Name="DICOM_PIXEL_SPACING">'
        f'"{size}" "{size}"</Attribute></DataObject>'
        for size in (0.00025, 0.0005)
    )
    tiles = [
        None if (y, x) == (32, 64) else RGB[y : y + 32, x : x + 32]
        for y in (0, 32)
        for x in (0, 32, 64)
    ]
    options = {"metadata": None, "software": "Philips DP v1.0", "compression": "zlib"}
    with tifffile.TiffWriter(tmp_path / "a.tiff") as tiff:
        description = f"<DataObject><Array>{spacings}</Array></DataObject>"
        layout = {"shape": RGB.shape, "dtype": RGB.dtype, "tile": (32, 32)}
        tiff.write(iter(tiles), description=description, **layout, **options)
        tiff.write(RGB[::2, ::2], tile=(16, 16), subfiletype=1, **options)
    fine, coarse = pickle.loads(pickle.dumps(io.read_image(tmp_path / "a.tiff").levels))
    assert (fine.spacing, coarse.spacing, fine.unit) == ((0.25, 0.25), (0.5, 0.5), "µm")
    expected = np.ones((64, 96), bool)
    expected[32:, 64:] = False
    np.testing.assert_array_equal(read_valid_mask(fine), expected)
    np.testing.assert_array_equal(read_valid_mask(coarse), expected[::2, ::2])


@pytest.mark.parametrize("overlap", [0, 8])
@pytest.mark.parametrize("vendor", ["Trestle", "Ventana"])
def test_slide_is_refused_only_if_tiles_overlap(tmp_path, vendor, overlap):
    if vendor == "Trestle":
        description = f"OverlapsXY={overlap} {overlap};Background Color=ffffff"
        options = {"software": "MedScan v3.4", "description": description, "resolution": (0.5, 0.5)}
    else:
        joint = f'<TileJointInfo Tile1="1" Tile2="2" OverlapX="{overlap}" OverlapY="0"/>'
        xmp = f'<EncodeInfo><iScan ScanRes="0.5"/>{joint}</EncodeInfo>'.encode()
        options = {"software": "Ventana", "description": "level=0 mag=20"}
        options["extratags"] = [(700, 1, len(xmp), xmp, True)]
    tifffile.imwrite(path := tmp_path / "a.tif", RGB, tile=(32, 32), metadata=None, **options)
    if overlap:
        with pytest.raises(ts.InputError, match=f"{vendor}.*overlapping tiles"):
            io.read_image(path)
    else:
        assert io.read_image(path).raster.spacing == (0.5, 0.5)


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_ycbcr_tiff_is_read_as_rgb(tmp_path, compression, planar):
    samples = np.asarray(Image.fromarray(RGB).convert("YCbCr"))
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.moveaxis(samples, -1, 0) if planar else samples,
        photometric="ycbcr",
        planarconfig="separate" if planar else "contig",
        compression=compression,
    )
    raster = io.read_image(tmp_path / "a.tif", lazy=True).raster
    actual = raster.read_region(0, (slice(3, 40), slice(5, 96)), [1, 2])[0]
    np.testing.assert_allclose(np.moveaxis(actual, 0, -1), RGB[3:40, 5:, 1:].astype(int), atol=3)


def test_subsampled_ycbcr_tiff_is_read_as_rgb(tmp_path):
    colour = (200, 40, 90)
    luma, blue, red = Image.new("RGB", (1, 1), colour).convert("YCbCr").getpixel((0, 0))
    blocks = np.tile(np.uint8([luma] * 4 + [blue, red]), 32 * 48).reshape(32, 96, 3)
    tifffile.imwrite(path := tmp_path / "a.tif", blocks, photometric="ycbcr", metadata=None)
    overwrite_tags(path, ImageLength=64, RowsPerStrip=64, YCbCrSubSampling=(2, 2))
    raster = io.read_image(path).raster
    assert raster.axes == "YXS"
    np.testing.assert_allclose(raster.data, np.broadcast_to(colour, (64, 96, 3)), atol=3)


@pytest.mark.parametrize(
    ("calibration", "expected"),
    [
        ({"cf": 0, "c0": -32768.0, "c1": 1.0}, GREY - 32768.0),
        ({"cf": 1, "c0": 2, "c1": 0.5, "c2": 0.25}, 2 + GREY / 2 + (GREY / 2) ** 2),
        ({}, GREY),
    ],
)
def test_imagej_calibration_function_is_applied(tmp_path, calibration, expected):
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, metadata=calibration)
    np.testing.assert_allclose(io.read_image(tmp_path / "a.tif").raster.data, expected, rtol=1e-6)


def test_olympus_pixel_size_is_read_from_its_own_page(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as tiff:
        tiff.write(RGB, metadata=None)
        tiff.write(GREY, metadata=None, extratags=[(33560, 1, 512, bytes(512), True)])
    with tifffile.TiffFile(path) as tiff:
        offset = tiff.pages[1].tags[33560].valueoffset
    header = struct.pack("<4s6xhhhhh6x32sh", b"SIS0", 1, 1, 1, 1, 120, b"", 1)
    header += struct.pack("<hhI", 1, 1, offset + len(header) + 8)
    header += struct.pack("<10xhdd8xd2x34s32s", -9, 2.5, 2.5, 1000, b"", b"")
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(header)
    assert io.read_calibration(path, 1).pixel_size == pytest.approx({"Y": 0.0025, "X": 0.0025})


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("band_count", [1, 2])
def test_gdal_scale_and_offset_are_applied_to_each_band(tmp_path, band_count, interleave):
    bands = np.stack([GREY, GREY[::-1]])[:band_count]
    bands[:, :8] = 65535
    profile = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    profile |= {"dtype": "uint16", "nodata": 65535, "interleave": interleave}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 96, 64, band_count, **profile) as dataset:
        dataset.write(bands)
        dataset.scales = (1e-4, 2)[:band_count]
        dataset.offsets = (-0.1, 7)[:band_count]
    raster = io.read_image(tmp_path / "a.tif", lazy=True).raster
    pixels, valid = raster.read_region(0, raster.full_region)
    expected = [bands[0] * 1e-4 - 0.1, bands[-1] * 2.0 + 7][:band_count]
    np.testing.assert_allclose(pixels, expected, rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(valid, bands[0] != 65535)


@pytest.mark.parametrize(("declared_type", "dtype"), [(None, np.uint16), ("int16", np.int16)])
def test_big_data_viewer_values_are_unsigned_by_default(tmp_path, declared_type, dtype):
    stored = np.stack([GREY * 16] * 3).view(np.int16)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["t00000/s00/0/cells"] = stored
        setup = file.create_group("s00")
        if declared_type:
            setup.attrs["dataType"] = declared_type
    np.testing.assert_array_equal(io.read_image(tmp_path / "a.h5").raster.data, stored.view(dtype))


@pytest.mark.parametrize("range_limit", [None, -1990])
def test_dicom_padding_gets_label_zero(tmp_path, range_limit):
    pixels = GREY.astype(np.int16)
    pixels[:8] = -2000
    pixels[8:16] = -1995
    limit = {} if range_limit is None else {"PixelPaddingRangeLimit": range_limit}
    scaling = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    write_dicom(tmp_path / "a.dcm", pixels, PixelPaddingValue=-2000, **scaling, **limit)
    raster = io.read_image(tmp_path / "a.dcm").raster
    np.testing.assert_array_equal(read_valid_mask(raster), pixels > (range_limit or -2000))
    np.testing.assert_array_equal(raster.data[16:], 2.0 * GREY[16:] - 1024)
    assert not ts.segment(raster, 2)[:8].any()


def test_dicom_monochrome1_is_inverted(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", 4095 - GREY, "MONOCHROME1", 12)
    np.testing.assert_array_equal(io.read_image(path).raster.data, GREY)


@pytest.mark.parametrize(("second_unit", "expected"), [(4, (0.2, 0.3)), (3, None)])
def test_dicom_ultrasound_regions_give_pixel_size_if_they_agree(tmp_path, second_unit, expected):
    regions = [
        build_dataset(
            PhysicalUnitsXDirection=unit,
            PhysicalUnitsYDirection=3,
            PhysicalDeltaX=size,
            PhysicalDeltaY=0.02,
        )
        for unit, size in ((second_unit, 0.5), (3, 0.03))
    ]
    path = write_dicom(tmp_path / "a.dcm", GREY, SequenceOfUltrasoundRegions=regions)
    assert io.read_image(path).raster.spacing == expected


@pytest.mark.parametrize(
    ("depths", "expected"),
    [
        ([0, 4, 8, 2, 6, 10], [0, 3, 1, 4, 2, 5]),
        ([10, 8, 6, 4, 2, 0], [0, 1, 2, 3, 4, 5]),
        ([0, 0, 4, 4, 2, 2], [[0, 4, 2], [1, 5, 3]]),
    ],
)
def test_dicom_frames_are_sorted_by_position(tmp_path, depths, expected):
    frames = np.stack([GREY + index for index in range(6)])
    shared_group = build_dataset(
        PixelMeasuresSequence=[build_dataset(PixelSpacing=[0.5, 0.5])],
        PlaneOrientationSequence=[build_dataset(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
    )
    frame_groups = [
        build_dataset(PlanePositionSequence=[build_dataset(ImagePositionPatient=[0, 0, depth])])
        for depth in depths
    ]
    path = write_dicom(
        tmp_path / "a.dcm",
        frames,
        SharedFunctionalGroupsSequence=[shared_group],
        PerFrameFunctionalGroupsSequence=frame_groups,
    )
    raster = io.read_image(path).raster
    assert raster.spacing == (2, 0.5, 0.5)
    np.testing.assert_array_equal(raster.data, frames[np.array(expected)])


def build_scale(source, target, scale):
    source, target = ({"path" if name.isdigit() else "name": name} for name in (source, target))
    return {"type": "scale", "scale": [scale, scale], "input": source, "output": target}


def write_ome_zarr(path, level_lengths, level_steps, shared_steps=()):
    group = zarr.open_group(path, mode="w")
    for index, length in enumerate(level_lengths):
        group.create_array(str(index), shape=(length, length), dtype="u1")
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    multiscale = {
        "coordinateSystems": [{"name": name, "axes": axes} for name in ("array", "physical")],
        "datasets": [
            {"path": str(index), "coordinateTransformations": [step]}
            for index, step in enumerate(level_steps)
        ],
        "coordinateTransformations": list(shared_steps),
    }
    group.attrs["ome"] = {"version": "0.6", "multiscales": [multiscale]}
    return path


@pytest.mark.parametrize(
    ("level_step", "shared_steps"),
    [
        (("physical", "0", 2), []),
        (("0", "array", 1), [("physical", "array", 2)]),
        (("0", "array", 1), [("array", "physical", 0.5)]),
        (("0", "physical", 0.5), [("physical", "array", 4)]),
    ],
)
def test_ome_zarr_transformation_direction_is_honoured(tmp_path, level_step, shared_steps):
    shared = [build_scale(*step) for step in shared_steps]
    path = write_ome_zarr(tmp_path / "a.zarr", [64], [build_scale(*level_step)], shared)
    assert io.read_image(path).raster.spacing == (0.5, 0.5)


def test_ome_zarr_level_has_its_declared_pixel_size(tmp_path):
    steps = [build_scale("0", "physical", 0.5), build_scale("1", "physical", 4.5)]
    image = io.read_image(write_ome_zarr(tmp_path / "a.zarr", [95, 10], steps))
    assert image.levels[1].spacing == (4.5, 4.5)


@pytest.mark.parametrize("spacing", [None, (1, 1)])
@pytest.mark.parametrize("shapes", [[(95, 95), (31, 31), (10, 10)], [(95, 900), (10, 100)]])
def test_small_level_factor_is_inferred_from_other_levels_and_axes(shapes, spacing):
    levels = pyramid([np.ones(shape) for shape in shapes], "YX", spacing)
    assert levels[-1].spacing == compute_downsampling_factors(levels[0], levels[-1]) == (9, 9)
