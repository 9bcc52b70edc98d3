"""TIFF, PNG, JPEG and Zarr files are read with the correct pixels, axes and pixel size."""

import pickle

import imagecodecs
import imageio.v3 as iio
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given, settings
from hypothesis.extra.numpy import basic_indices
from PIL import Image

from napari_texseg import io
from napari_texseg.core.errors import InputError
from napari_texseg.core.image.lazy import ResampledArray
from napari_texseg.file_io.masks import apply_masks
from napari_texseg.file_io.pyramids import pyramid

RNG = np.random.default_rng(0)
GREY = RNG.integers(0, 256, (48, 64), np.uint8)
GREY_16_BIT = RNG.integers(0, 2**16, (48, 64), np.uint16)
RGB = RNG.integers(0, 256, (48, 64, 3), np.uint8)
STACK = RNG.integers(0, 2**16, (2, 5, 4, 48, 64), np.uint16)


def read_first_plane(raster):
    return raster.read_region(0, raster.full_region)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("pixels", "options", "axes"),
    [
        (GREY_16_BIT, {}, "YX"),
        (GREY_16_BIT, {"bigtiff": True, "byteorder": ">"}, "YX"),
        (GREY_16_BIT, {"compression": "lzw", "predictor": True, "rowsperstrip": 7}, "YX"),
        (GREY_16_BIT, {"tile": (16, 32), "compression": "zlib"}, "YX"),
        (GREY_16_BIT.astype(np.float32), {"resolution": (72, 72)}, "YX"),
        (GREY > 100, {"resolution": (118.11, 118.11), "resolutionunit": "centimeter"}, "YX"),
        (RGB, {"resolution": (1200, 1200)}, "YXS"),
        (RGB.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}, "SYX"),
        (RGB, {"photometric": "minisblack", "planarconfig": "contig"}, "YXC"),
        (STACK[0, 0], {"photometric": "minisblack", "metadata": {"axes": "CYX"}}, "CYX"),
        (
            STACK[0],
            {"compression": "zlib", "photometric": "minisblack", "metadata": {"axes": "TCYX"}},
            "TCYX",
        ),
        (STACK, {"imagej": True, "metadata": {"axes": "TZCYX"}}, "TZCYX"),
        (STACK, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "TCZYX"}}, "TCZYX"),
    ],
)
def test_read_image_decodes_tiff_layouts(tmp_path, pixels, options, axes, lazy, monkeypatch):
    monkeypatch.setattr("napari_texseg.file_io.readers.tiff_pixels._BAND_BYTES", 2000)
    path = tmp_path / "étude n° 1.TIF"
    tifffile.imwrite(path, pixels, **options)
    raster = io.read_image(path, lazy=lazy).raster
    assert (raster.axes, raster.spacing, raster.unit, raster.is_lazy) == (axes, None, None, lazy)
    np.testing.assert_array_equal(raster.data[..., 17:43, 1:], pixels[..., 17:43, 1:])


def test_read_image_applies_palette_and_min_is_white(tmp_path):
    palette = RNG.integers(0, 256, (256, 3), np.uint8)
    image_with_palette = Image.fromarray(GREY)
    image_with_palette.putpalette(palette.tobytes())
    for name in ("palette.png", "palette.tif", "palette.bmp"):
        image_with_palette.save(tmp_path / name)
        image = io.read_image(tmp_path / name)
        assert image.raster.axes == "YXS"
        np.testing.assert_array_equal(image.raster.data, palette[GREY])
    tifffile.imwrite(tmp_path / "inverted.tif", 255 - GREY, photometric="miniswhite")
    np.testing.assert_array_equal(io.read_image(tmp_path / "inverted.tif").raster.data, GREY)


def test_read_image_ignores_imagej_lookup_table(tmp_path):
    table = RNG.integers(0, 2**16, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "fire.tif", GREY, imagej=True, colormap=table)
    np.testing.assert_array_equal(io.read_image(tmp_path / "fire.tif").raster.data, GREY)


@pytest.mark.parametrize("samples", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_read_image_preserves_png_bit_depth_and_alpha(tmp_path, samples, dtype):
    pixels = RNG.integers(1, np.iinfo(dtype).max, (48, 64, samples), dtype)
    pixels[:5, :, -1] = 0
    (tmp_path / "misnamed.tif").write_bytes(imagecodecs.png_encode(pixels.squeeze()))
    raster = io.read_image(tmp_path / "misnamed.tif", lazy=True).raster
    np.testing.assert_array_equal(raster.data[5:9], pixels.squeeze()[5:9])
    np.testing.assert_array_equal(raster.data, pixels.squeeze())
    valid = read_first_plane(raster)[1]
    if samples % 2:
        assert valid is None
    else:
        assert valid.sum() == 43 * 64


def test_read_image_ignores_exif_rotation_and_print_resolution(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(RGB).save(tmp_path / "phone.JPG", exif=exif, dpi=(300, 300))
    raster = io.read_image(tmp_path / "phone.JPG").raster
    np.testing.assert_array_equal(raster.data, iio.imread(tmp_path / "phone.JPG"))
    assert raster.spacing is None


def make_zeiss_options(*lines):
    return {"extratags": [(34118, "B", None, "\r\n".join(lines).encode("cp1252"), False)]}


def make_imagej_options(resolution, unit):
    return {"imagej": True, "resolution": resolution, "metadata": {"unit": unit}}


def make_ome_options(**sizes):
    return {"ome": True, "metadata": {f"PhysicalSize{key}": size for key, size in sizes.items()}}


FEI_HEADER = (
    "[Scan]\r\nPixelWidth=2.5e-008\r\nPixelHeight=2.5e-008\r\n[Image]\r\nResolutionY=40\r\n"
)
TESCAN_HEADER = b"\xff\xd9\0ImageStripSize=7\nPixelSizeX=0.00000025\nPixelSizeY=2.5e-07\n"
JEOL_DESCRIPTION = (
    "<EosMode>eosTEM</EosMode><ImageFormingSystem><ModeString>MAG</ModeString>"
    "<SelectorValue>100000</SelectorValue></ImageFormingSystem>"
)
GATAN_TAGS = [(65003 + n, "s", None, "nm", False) for n in (0, 1)]
GATAN_TAGS += [(65009, "d", 1, 1.5, False), (65010, "d", 1, 3.0, False)]


@pytest.mark.parametrize(
    ("options", "spacing", "unit", "rows"),
    [
        (make_imagej_options((4, 2), "um"), (0.5, 0.25), "µm", 48),
        (make_imagej_options((2, 2), "\\u00B5m"), (0.5, 0.5), "µm", 48),
        (make_imagej_options((150, 150), "inch"), None, None, 48),
        (make_imagej_options((500, 500), "inch"), (0.002, 0.002), "in", 48),
        (make_imagej_options((1 / 0.0847,) * 2, "mm"), (0.0847, 0.0847), "mm", 48),
        (
            make_imagej_options((2000, 2000), "um") | {"resolutionunit": "centimeter"},
            (5, 5),
            "µm",
            48,
        ),
        (make_ome_options(X=169.333, Y=169.333), None, None, 48),
        (
            make_ome_options() | {"resolution": (10000, 10000), "resolutionunit": "centimeter"},
            None,
            None,
            48,
        ),
        ({"extratags": [(50431, "B", None, TESCAN_HEADER, False)]}, (0.25, 0.25), "µm", 41),
        (
            {"description": JEOL_DESCRIPTION, "resolution": (127, 127), "metadata": None},
            (2, 2),
            "nm",
            48,
        ),
        ({"extratags": GATAN_TAGS, "resolution": (72, 72)}, (3, 1.5), "nm", 48),
        (make_ome_options(X=5, XUnit="nm", Y=0.01), (10, 5), "nm", 48),
        (make_ome_options(X=352.778, Y=352.778), None, None, 48),
        ({"resolution": (40000, 40000), "resolutionunit": "centimeter"}, (0.25, 0.25), "µm", 48),
        (
            {"description": "Aperio Image Library|MPP = 0.499", "metadata": None},
            (0.499, 0.499),
            "µm",
            48,
        ),
        ({"extratags": [(34682, "s", None, FEI_HEADER, False)]}, (0.025, 0.025), "µm", 40),
        (
            make_zeiss_options(
                "AP_IMAGE_PIXEL_SIZE", "Size = 2.5 µm", "DP_IMAGE_STORE", "Store = 64 * 42"
            ),
            (2.5, 2.5),
            "µm",
            42,
        ),
        (make_zeiss_options("0", "0", "0", "1.0e-009"), (0.016, 0.016), "µm", 48),
    ],
)
def test_read_image_parses_pixel_size_and_information_bar_tags(
    tmp_path, options, spacing, unit, rows
):
    tifffile.imwrite(tmp_path / "a.tif", GREY, **options)
    raster = io.read_image(tmp_path / "a.tif").raster
    assert (raster.spacing, raster.unit) == (spacing, unit)
    valid = read_first_plane(raster)[1]
    if rows == 48:
        assert valid is None
    else:
        assert valid[:rows].all()
        assert not valid[rows:].any()


def test_read_options_override_file_metadata(tmp_path):
    metadata = {"axes": "ZYX", "unit": "nm", "spacing": 50}
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK[0, :, 0], imagej=True, resolution=(0.2, 0.2), metadata=metadata)
    assert io.read_image(path).raster.spacing == (50, 5, 5)
    assert io.read_image(path, io.ReadOptions(axes="TYX")).raster.spacing == (5, 5)
    raster = io.read_image(path, io.ReadOptions(spacing=(2,), unit="microns")).raster
    assert (raster.spacing, raster.unit) == ((2, 2, 2), "µm")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_read_image_rejects_ambiguous_axes_spacing_and_series(tmp_path):
    path = tmp_path / "a.tif"
    for stack in (STACK[0, :, 0], STACK[0, 0]):
        tifffile.imwrite(path, stack)
        with pytest.raises(InputError, match="Give axes"):
            io.read_image(path)
    tifffile.imwrite(path, STACK[0, :, 0], ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 1})
    with pytest.raises(InputError, match="between slices"):
        io.read_image(path)
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(GREY)
        tiff.write(GREY_16_BIT, metadata={"PhysicalSizeX": 3})
    with pytest.raises(InputError, match="2 separate images"):
        io.read_image(path)
    raster = io.read_image(path, io.ReadOptions(series=1)).raster
    np.testing.assert_array_equal(raster.data, GREY_16_BIT)
    assert raster.spacing == (3, 3)


@pytest.mark.parametrize("retained_fraction", [0, 0.01, 0.3, 0.6, 0.8])
@pytest.mark.parametrize(
    "write",
    [
        lambda path: Image.fromarray(RGB).save(path, "PNG"),
        lambda path: Image.fromarray(GREY_16_BIT).save(path, "PNG"),
        lambda path: Image.fromarray(RGB).save(path, "JPEG"),
        lambda path: Image.fromarray(RGB).save(path, "TIFF", compression="tiff_lzw"),
        lambda path: tifffile.imwrite(path, RGB, tile=(16, 16), compression="jpeg"),
        lambda path: tifffile.imwrite(path, STACK[0, :, 0], imagej=True),
        lambda path: tifffile.imwrite(path, STACK[0, :, 0], ome=True, compression="zlib"),
        lambda path: tifffile.imwrite(path, STACK[0, :, 0], metadata=None, compression="zlib"),
        lambda path: tifffile.imwrite(path, STACK[0, :, 0]),
    ],
)
def test_read_image_names_truncated_file_in_error(tmp_path, write, retained_fraction):
    path = tmp_path / "truncated"
    write(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * retained_fraction)])
    with pytest.raises(InputError, match="Cannot read truncated"):
        io.read_image(path)


def test_read_image_combines_crop_and_mask_file(tmp_path):
    metadata = {"axes": "ZYX", "spacing": 2}
    tifffile.imwrite(tmp_path / "a.tif", STACK[0, :, 0], imagej=True, metadata=metadata)
    Image.fromarray(RGB * (GREY > 100)[..., None]).save(tmp_path / "mask.png")
    options = io.ReadOptions(crop=(4, 8, 30, 64), mask=tmp_path / "mask.png")
    expected = np.zeros((5, 48, 64), bool)
    expected[:, 4:30, 8:] = GREY[4:30, 8:] > 100
    raster = io.read_image(tmp_path / "a.tif", options).raster
    np.testing.assert_array_equal(read_first_plane(raster)[1], expected)
    with pytest.raises(InputError, match="crop must be a non-empty box inside"):
        io.read_image(tmp_path / "a.tif", io.ReadOptions(crop=(0, 0, 49, 64)))
    with pytest.raises(InputError, match="mask has shape"):
        io.read_image(tmp_path / "a.tif", io.ReadOptions(mask=GREY.T))


def write_svs(path, levels):
    options = {"metadata": None, "description": "Aperio Image Library|MPP = 0.5"}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(levels[0], tile=(16, 16), compression="zlib", **options)
        tiff.write(levels[1][::2, ::2], **options)
        tiff.write(levels[1], tile=(16, 16), compression="zlib", **options)


def write_ndpi(path, levels):
    tags = [(65420, "I", 1, 1, False), (271, "s", None, "Hamamatsu", False)]
    with tifffile.TiffWriter(path) as tiff:
        for level, pixels_per_cm in zip(levels, (20000, 10000), strict=True):
            size = {"resolution": (pixels_per_cm, pixels_per_cm), "resolutionunit": "centimeter"}
            tiff.write(level, metadata=None, extratags=tags, rowsperstrip=8, **size)


def write_ome(path, levels):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(levels[0], tile=(16, 16), subifds=1, metadata={"PhysicalSizeX": 0.5})
        tiff.write(levels[1], tile=(16, 16), subfiletype=1)


def write_ngff(path, levels):
    group = zarr.open_group(path, mode="w", zarr_format=2)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    datasets = []
    for index, level in enumerate(levels):
        group.create_array(str(index), data=level, chunks=(16, 16, 3))
        scale = {"type": "scale", "scale": [0.5 * 2**index] * 2 + [1]}
        datasets.append({"path": str(index), "coordinateTransformations": [scale]})
    axes.append({"name": "c", "type": "channel"})
    group.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]


@pytest.mark.parametrize("write", [write_svs, write_ndpi, write_ome, write_ngff])
def test_read_image_returns_calibrated_lazy_slide_that_pickles_without_pixels(tmp_path, write):
    levels = [RGB[:47], RGB[:47:2, ::2]]
    write(tmp_path / "slide", levels)
    image = io.read_image(tmp_path / "slide", io.ReadOptions(crop=(0, 0, 47, 32)))
    assert [level.spacing for level in image.levels] == [(0.5, 0.5), (1, 1)]
    for level, expected in zip(image.levels, levels, strict=True):
        pickled = pickle.dumps(level)
        assert level.is_lazy
        assert len(pickled) < 4000
        pixels, valid = pickle.loads(pickled).read_region(
            0, (slice(3, 20), slice(0, level.shape[1]))
        )
        np.testing.assert_array_equal(np.moveaxis(pixels, 0, -1), expected[3:20])
        assert valid.mean() == 0.5


@settings(max_examples=100, derandomize=True, deadline=None)
@given(basic_indices((6, 4, 9)))
def test_resampled_array_matches_numpy_indexing(key):
    source = np.arange(36).reshape(3, 4, 3)
    expected = source.repeat(2, 0).repeat(3, 2)
    np.testing.assert_array_equal(
        ResampledArray(source, (6, 4, 9))[key], expected[key], strict=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("napari_texseg.core.image.lazy._MAX_READ_PIXELS", 8)
        downsampled = ResampledArray(expected.repeat(3, 1), (6, 4, 9))[key]
    np.testing.assert_array_equal(downsampled, expected[key], strict=True)


def test_apply_masks_is_lazy_for_large_pyramid():
    arrays = [zarr.ones((side, side), dtype="uint8") for side in (2**20, 2**6)]
    mask = np.eye(32, dtype=bool)
    coarse = apply_masks(pyramid(arrays), mask, crop=(0, 0, 2**19, 2**20))[1]
    expected = mask.repeat(2, 0).repeat(2, 1) & (np.arange(64) < 32)[:, None]
    np.testing.assert_array_equal(read_first_plane(coarse)[1], expected)


def test_read_image_masks_zero_nodata_only_if_all_bands_match(tmp_path):
    pixels = RGB | 1
    pixels[:4] = 0
    pixels[4:8, :, 0] = 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[(42113, "s", None, "0", False)])
    valid = read_first_plane(io.read_image(tmp_path / "a.tif").raster)[1]
    assert not valid[:4].any()
    assert valid[4:].all()


def test_read_image_skips_label_image_of_converted_slide(tmp_path):
    zarr.open_group(tmp_path / "s.zarr", mode="w", zarr_format=2).attrs["bioformats2raw.layout"] = 3
    write_ngff(tmp_path / "s.zarr/0", [RGB])
    write_ngff(tmp_path / "s.zarr/1", [RGB[:8]])
    np.testing.assert_array_equal(io.read_image(tmp_path / "s.zarr").raster.data, RGB)
