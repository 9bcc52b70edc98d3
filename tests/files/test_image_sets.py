"""Files with several images, images stored as several files, and image origins."""

import pickle
import shutil

import numpy as np
import pytest
import tifffile
import zarr

from napari_texseg import Study, io, synthetic
from napari_texseg.core.errors import InputError
from napari_texseg.file_io.listing import list_source_files
from napari_texseg.file_io.readers.formats import is_image
from napari_texseg.file_io.refs import get_natural_sort_key
from napari_texseg.workflows.batch.inputs import find_image_paths

RNG = np.random.default_rng(0)
VOLUME = RNG.integers(0, 256, (3, 48, 64), np.uint8)


def collect_directory_images(directory, **options):
    files = sorted(filter(is_image, directory.iterdir()), key=get_natural_sort_key)
    return io.collect_images(files, io.ReadOptions(**options))


def build_ome_xml(images, file_index=None):
    """Return OME-XML in which `images` lists, for each image, the file index of each slice."""
    body = "".join(
        f'<Image ID="Image:{number}" Name="site{number}">'
        '<Pixels DimensionOrder="XYZCT" Type="uint8" '
        f'SizeX="64" SizeY="48" SizeZ="{len(files)}" SizeC="1" SizeT="1">'
        + "".join(
            f'<TiffData FirstZ="{z}" IFD="0">'
            f'<UUID FileName="{index}.ome.tif">id{index}</UUID></TiffData>'
            for z, index in enumerate(files)
        )
        + "</Pixels></Image>"
        for number, files in enumerate(images)
    )
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<OME xmlns="{schema}" UUID="id{file_index}">{body}</OME>'


def write_multi_file_set(directory, images, companion=False):
    if companion:
        (directory / "set.companion.ome").write_text(build_ome_xml(images))
    for index, plane in enumerate(VOLUME):
        pointer = f'<OME UUID="id{index}"><BinaryOnly MetadataFile="set.companion.ome"/></OME>'
        xml = pointer if companion else build_ome_xml(images, index)
        tifffile.imwrite(directory / f"{index}.ome.tif", plane, description=xml, metadata=None)


@pytest.mark.parametrize("companion", [False, True])
def test_multi_file_ome_tiff_is_one_image(tmp_path, companion):
    write_multi_file_set(tmp_path, [[1, 0, 2]], companion)
    (ref,) = collect_directory_images(tmp_path)
    assert [ref] == io.list_images(tmp_path / "2.ome.tif") == [io.ImageRef(tmp_path / "1.ome.tif")]
    assert set(list_source_files(ref)) == set(tmp_path.iterdir())
    for source in (ref, tmp_path / "2.ome.tif"):
        data = pickle.loads(pickle.dumps(io.read_image(source, lazy=True).raster.data))
        np.testing.assert_array_equal(data[:, 5:9], VOLUME[[1, 0, 2], 5:9])
    (tmp_path / "0.ome.tif").unlink()
    with pytest.raises(InputError, match=r"0\.ome\.tif is missing"):
        io.read_image(ref)


def test_file_per_position_lists_each_image_once(tmp_path):
    write_multi_file_set(tmp_path, [[0], [1], [2]])
    (tmp_path / "2.ome.tif").rename(tmp_path / "renamed.ome.tif")
    refs = collect_directory_images(tmp_path)
    assert [ref.name for ref in refs] == ["0.ome.tif", "1.ome.tif", "renamed.ome.tif"]
    np.testing.assert_array_equal([io.read_image(ref).raster.data for ref in refs], VOLUME)


@pytest.mark.parametrize("options", [{"ome": True}, {"shaped": False}, {}])
def test_series_of_different_sizes_are_all_listed(tmp_path, options):
    images = [VOLUME[0], VOLUME[1, :24, :32], VOLUME[2, :20, :20]]
    with tifffile.TiffWriter(tmp_path / "a.tif", **options) as tiff:
        for image in images:
            tiff.write(image)
    found = [io.read_image(ref).raster.data for ref in collect_directory_images(tmp_path)]
    assert sorted(pixels.tobytes() for pixels in found) == sorted(
        pixels.tobytes() for pixels in images
    )
    assert "holds 3 images" in io.read_image(tmp_path / "a.tif").notes[0]
    assert collect_directory_images(tmp_path, series=1) == [io.ImageRef(tmp_path / "a.tif", 1)]
    with pytest.raises(InputError, match="no series 3"):
        io.read_image(tmp_path / "a.tif", io.ReadOptions(series=3))


def test_thumbnail_series_is_not_listed(tmp_path):
    texture_image = synthetic.halves((200, 300))[0]
    with tifffile.TiffWriter(tmp_path / "a.tif", shaped=False) as tiff:
        tiff.write(texture_image)
        tiff.write(texture_image.reshape(40, 5, 60, 5).mean((1, 3)).astype(np.float32))
    assert collect_directory_images(tmp_path) == [io.ImageRef(tmp_path / "a.tif")]


def test_slice_directory_is_volume_given_zyx_axes(tmp_path):
    for number, plane in zip((8, 9, 10), VOLUME, strict=True):
        tifffile.imwrite(tmp_path / f"slice{number}.tif", plane)
    assert len(collect_directory_images(tmp_path)) == 3
    (ref,) = collect_directory_images(tmp_path, axes="ZYX")
    tifffile.imwrite(tmp_path / "mask.tif", VOLUME[0] > 9)
    raster = io.read_image(ref, io.ReadOptions("ZYX", (5, 1, 1))).raster
    np.testing.assert_array_equal(raster.data, VOLUME)
    tifffile.imwrite(tmp_path / "slice11.tif", VOLUME[0, :40])
    with pytest.raises(InputError, match=r"slice11\.tif is uint8 of shape"):
        io.read_image(ref)


def test_directory_of_volumes_lists_each_volume(tmp_path):
    for number in (1, 2):
        tifffile.imwrite(tmp_path / f"{number}.tif", VOLUME, photometric="minisblack")
    assert len(collect_directory_images(tmp_path, axes="ZYX")) == 2


def write_ngff(path, version="0.4", pixels=VOLUME):
    group = zarr.open_group(path, mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("s0", data=pixels)
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", "unit": "nanometer"} for name in "yx"]
    steps = [
        {"type": "scale", "scale": [1, 500, 250]},
        {"type": "translation", "translation": [0, -3000, 70000]},
    ]
    multiscale = {"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": steps}]}
    if version == "0.6":
        endpoints = {"input": {"path": "s0"}, "output": {"name": "physical"}}
        steps[:] = [{"type": "sequence", "transformations": steps[:], **endpoints}]
        multiscale["coordinateSystems"] = [{"name": "physical", "axes": multiscale.pop("axes")}]
    omero = {"channels": [{"label": name} for name in "abc"]}
    ome = {"multiscales": [multiscale], "omero": omero}
    group.attrs.put(ome if version == "0.4" else {"ome": ome | {"version": version}})


@pytest.mark.parametrize("zipped", [None, ".", "a.zarr"])
@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_exported_labels_keep_ome_zarr_origin(tmp_path, version, zipped):
    write_ngff(path := tmp_path / "a.zarr", version)
    if zipped:
        path = shutil.make_archive(
            tmp_path / "b", "zip", path if zipped == "." else tmp_path, zipped
        )
    image = io.read_image(path, lazy=True)
    raster = pickle.loads(pickle.dumps(image.raster))
    file = image.calibration
    assert is_image(image.path)
    assert (raster.axes, raster.spacing, raster.channel_names) == ("CYX", (500, 250), (*"abc",))
    assert file.origin == {"Y": -3000, "X": 70000}
    np.testing.assert_array_equal(raster.data[:, 3:], VOLUME[:, 3:])
    for name, origin in {"l.zarr": file.origin, "l.tif": {"Y": -3, "X": 70}}.items():
        io.export_labels(tmp_path / name, VOLUME[0], raster, source=file)
        assert io.read_calibration(tmp_path / name).origin == origin


def test_plate_lists_each_field_of_each_well(tmp_path):
    plate = zarr.open_group(tmp_path / "p.zarr", mode="w", zarr_format=2)
    plate.attrs["plate"] = {"wells": [{"path": "A/1"}, {"path": "B/2"}]}
    for well, fields in {"A/1": "0", "B/2": "01"}.items():
        plate.create_group(well).attrs["well"] = {"images": [{"path": name} for name in fields]}
        for name in fields:
            write_ngff(tmp_path / "p.zarr" / well / name, pixels=VOLUME // (int(name) + 1))
    refs = collect_directory_images(tmp_path)
    assert [ref.title for ref in refs] == ["A/1/0", "B/2/0", "B/2/1"]
    np.testing.assert_array_equal(io.read_image(refs[2]).raster.data, VOLUME // 2)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"ome": True, "metadata": {"Channel": {"Name": ["a", "b", "c"]}}}, ("a", "b", "c")),
        ({"ome": True, "metadata": {"Channel": {"Name": ["a", "a", "c"]}}}, None),
        ({"imagej": True, "metadata": {"Labels": ["a", "b", "c"]}}, ("a", "b", "c")),
        ({"imagej": True, "metadata": {"Labels": ["c:1/3 - x", "c:2/3 - x", "c:3/3 - x"]}}, None),
    ],
)
def test_read_image_returns_tiff_channel_names(tmp_path, options, names):
    options["metadata"]["axes"] = "CYX"
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **options)
    assert io.read_image(tmp_path / "a.tif").raster.channel_names == names


def test_run_batch_handles_2d_and_3d_series_of_one_file(tmp_path, texture_image):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(texture_image, metadata={"Name": "first"})
        tiff.write(np.stack([texture_image] * 5), metadata={"Name": "stack", "axes": "ZYX"})
        tiff.write(texture_image[:60, 30:90], metadata={"Name": "small"})
    report = io.run_batch(tmp_path / "a.ome.tif", tmp_path / "out", n_classes=2)
    assert not report.failures
    first, stack, small = (
        tifffile.imread(tmp_path / "out" / f"a_s{number}_classes.tif") for number in range(3)
    )
    assert (stack.shape, small.shape) == ((5, 96, 128), (60, 60))
    assert np.mean(stack == first) > 0.99
    study = Study.of(tmp_path / "a.ome.tif").fit()
    assert study.evaluator.get_levels(1)[0].axes == study.raster(1).axes == "TYX"
    assert "each slice" in study.evaluator.get_read_notes(1)[0]


def test_channel_order_does_not_change_labels(tmp_path, texture_image):
    channels = {"DAPI": texture_image, "GFP": synthetic.halves((96, 128), seed=5)[0][:, ::-1] // 2}
    for name, order in {"a": ["DAPI", "GFP"], "b": ["GFP", "DAPI"]}.items():
        metadata = {"axes": "CYX", "Channel": {"Name": order}}
        pixels = np.stack([channels[channel] for channel in order])
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", pixels, metadata=metadata)
    io.run_batch(tmp_path, tmp_path / "out", n_classes=2)
    first, second = (tifffile.imread(tmp_path / "out" / f"{name}_classes.tif") for name in "ab")
    assert first.max() == 2
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize(
    ("names", "depths"),
    [
        ([f"s{s}_z{z}.tif" for s in range(4) for z in range(3)], [3, 3, 3, 3]),
        ([f"a_{z}_ch{c}.tif" for z in range(5) for c in (1, 2)], [5, 5]),
        ([f"{z}_at_{1700 + 13 * z}.{'tif' if z else 'TIF'}" for z in range(5)], [5]),
        ([f"depth{z / 2}.tif" for z in range(6)], [6]),
    ],
)
def test_slices_are_grouped_by_file_name_pattern(tmp_path, names, depths):
    for name in names:
        tifffile.imwrite(tmp_path / name, VOLUME[0])
    images = [io.read_image(ref) for ref in collect_directory_images(tmp_path, axes="ZYX")]
    assert [(image.raster.shape[0], image.notes) for image in images] == [
        (number, ()) for number in depths
    ]


@pytest.mark.parametrize("axes", ["ZYX", "ZYXS"])
def test_colour_slices_form_volume_and_gap_is_reported(tmp_path, axes):
    for z in (1, 2, 3, 5, 6):
        tifffile.imwrite(tmp_path / f"{z}.tif", np.moveaxis(VOLUME, 0, -1))
    (ref,) = collect_directory_images(tmp_path, axes=axes)
    image = io.read_image(ref, io.ReadOptions(axes=axes))
    assert (image.raster.axes, image.raster.shape) == ("ZYXS", (5, 48, 64))
    assert "jump after 3.tif" in image.notes[0]


def test_pages_of_different_sizes_need_no_axes(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for page in (VOLUME[0], VOLUME[1].T, VOLUME[2]):
            tiff.write(page, metadata=None)
    assert [io.read_image(ref).raster.axes for ref in collect_directory_images(tmp_path)] == [
        "TYX",
        "YX",
    ]


def test_brackets_in_directory_name_are_literal(tmp_path):
    for name in ("day [1]", "day 1"):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", VOLUME[0])
    assert find_image_paths(tmp_path / "day [1]/*.tif") == [tmp_path / "day [1]/a.tif"]


@pytest.mark.parametrize(
    ("name", "options", "note"),
    [
        ("a.tif", {"imagej": True}, "6 planes as channels"),
        ("a.ome.tif", {"metadata": {"axes": "ZYX"}}, "do not resemble"),
        ("a.tif", {"imagej": True, "metadata": {"axes": "ZYX", "spacing": 1}}, "do not resemble"),
    ],
)
def test_ambiguous_axes_are_reported(tmp_path, name, options, note):
    tifffile.imwrite(tmp_path / name, RNG.integers(0, 256, (6, 96, 96), np.uint8), **options)
    assert note in io.read_image(tmp_path / name).notes[0]


@pytest.mark.parametrize(("size", "unit"), [(169.333, "micron"), (84.7, "um"), (0.084667, "mm")])
def test_imagej_calibration_is_read_but_print_resolution_is_ignored(tmp_path, size, unit):
    calibration = {"resolution": (1 / size,) * 2, "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], imagej=True, **calibration)
    expected = None if unit == "micron" else pytest.approx((size, size))
    assert io.read_image(tmp_path / "a.tif").raster.spacing == expected
