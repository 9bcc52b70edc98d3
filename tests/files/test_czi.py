"""CZI scenes, mosaics, pixel types and pyramids."""

import pickle
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from czifile import CziSubBlockSegmentData

from napari_texseg import io

WRITERS = runpy.run_path(Path(__file__).with_name("format_writers.py"))
Subblock = WRITERS["CziSubblock"]
write_subblocks = WRITERS["write_czi_subblocks"]

RNG = np.random.default_rng(0)
RGB = RNG.integers(1, 256, (24, 40, 3), np.uint8)
GREY = RNG.integers(1, 2**16, (24, 40), np.uint16)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.czi"


def make_level(size, factor, origin=(0, 0), rounding=np.ceil, tile_size=16, **coordinates):
    """Return random pixels for level `factor` of an image of `size`, and their subblocks."""
    shape = rounding(np.divide(size, factor)).astype(int)
    pixels = np.random.default_rng(factor).integers(1, 2**16, shape, np.uint16)
    subblocks = []
    for mosaic_index, tile_index in enumerate(np.ndindex(*-(-shape // tile_size))):
        offset = np.multiply(tile_index, tile_size)
        top, left = offset
        tile = pixels[top : top + tile_size, left : left + tile_size]
        start = tuple(origin + offset * factor)
        if factor == 1:
            subblocks.append(Subblock(tile, start, coordinates | {"M": mosaic_index}))
        else:
            extent = tuple(np.minimum(size - offset * factor, tile_size * factor))
            subblocks.append(Subblock(tile, start, coordinates, extent))
    return pixels[: size[0] // factor, : size[1] // factor], subblocks


def write_pyramid(path, size, factors, mark_pyramid=True, **options):
    """Write levels with unrelated pixels, so that a read from the wrong level fails."""
    levels, groups = zip(*(make_level(size, factor, **options) for factor in factors), strict=True)
    subblocks = [subblock for group in groups for subblock in group]
    write_subblocks(path, subblocks, mark_pyramid=mark_pyramid)
    return levels


def test_list_images_returns_named_scenes_in_index_order(path):
    subblocks = [Subblock(RGB[:16], (-9, 5), {"S": 7}), Subblock(RGB[::-1], (0, 0), {"S": 2})]
    scenes = '<S><Scenes><Scene Index="7" Name="B1"/></Scenes></S>'
    metadata = f"<Information><Image><Dimensions>{scenes}</Dimensions></Image></Information>"
    write_subblocks(path, subblocks, metadata)
    refs = io.list_images(path)
    assert [ref.name for ref in refs] == ["a.czi [0]", "a.czi [1 B1]"]
    for ref, expected in zip(refs, [RGB[::-1], RGB[:16]], strict=True):
        raster = io.read_image(ref).raster
        assert (raster.axes, raster.spacing, raster.mask) == ("YXS", None, None)
        np.testing.assert_array_equal(raster.data, expected)


def test_read_image_zeroes_and_masks_mosaic_gaps(path):
    write_subblocks(path, [Subblock(RGB, (-30, 7), {"M": 0}), Subblock(RGB, (-6, 47), {"M": 1})])
    raster = io.read_image(path, lazy=True).raster
    np.testing.assert_array_equal(raster.data, np.kron(np.eye(2)[..., None], RGB))
    np.testing.assert_array_equal(raster.mask, np.kron(np.eye(2), np.ones((24, 40))))
    np.testing.assert_array_equal(raster.data[2:20, 45:70], np.zeros((18, 25, 3)))
    assert not raster.mask[2:20, 45:70].any()


@pytest.mark.parametrize("order", [1, -1])
def test_read_image_draws_highest_mosaic_index_last(path, order):
    tiles = [Subblock(GREY, (0, 0), {"M": 0}), Subblock(GREY[::-1], (0, 30), {"M": 1})]
    write_subblocks(path, tiles[::order])
    expected = np.hstack([GREY[:, :30], GREY[::-1]])
    np.testing.assert_array_equal(io.read_image(path).raster.data, expected)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("pixels", [RGB, RGB * np.uint16(200), RGB[..., 0], GREY, GREY / 7])
def test_read_image_preserves_pixel_type(path, pixels, compress):
    pixels = pixels.astype("f4") if pixels.dtype.kind == "f" else pixels
    write_subblocks(path, [Subblock(pixels)], compress=compress)
    np.testing.assert_array_equal(io.read_image(path).raster.data, pixels, strict=True)


def test_read_image_preserves_values_of_mixed_type_channels(path):
    channels = [RGB[..., 0], GREY]
    write_subblocks(path, [Subblock(p, coordinates={"C": c}) for c, p in enumerate(channels)])
    np.testing.assert_array_equal(io.read_image(path).raster.data, np.stack(channels), strict=True)


def test_read_image_keeps_rgb_samples_after_grey_channel(path):
    channels = [RGB[..., 0], RGB]
    write_subblocks(path, [Subblock(p, coordinates={"C": c}) for c, p in enumerate(channels)])
    np.testing.assert_array_equal(io.read_image(path).raster.data, [RGB[..., [0, 0, 0]], RGB])


def test_read_image_fills_missing_planes_with_zero(path):
    planes = [{"T": 3, "C": 1}, {"T": 3, "C": 4}, {"T": 9, "C": 4}]
    write_subblocks(path, [Subblock(GREY, coordinates=plane) for plane in planes])
    raster = io.read_image(path).raster
    assert raster.axes == "TCYX"
    np.testing.assert_array_equal(raster.data, [[GREY, GREY], [0 * GREY, GREY]])


@pytest.mark.parametrize("origin", [(0, 0), (13, 1001), (-7, -333)])
@pytest.mark.parametrize("rounding", [np.ceil, np.floor])
@pytest.mark.parametrize("factors", [(1, 2, 4, 8, 16), (1, 3, 9)])
@pytest.mark.parametrize("size", [(96, 128), (95, 157)])
def test_read_image_returns_stored_pyramid_levels(path, size, factors, rounding, origin):
    expected_levels = write_pyramid(path, size, factors, origin=origin, rounding=rounding)
    levels = io.read_image(path).levels
    assert levels[1].spacing == (factors[1], factors[1])
    for level, expected in zip(levels, expected_levels, strict=True):
        data = pickle.loads(pickle.dumps(level.data))
        np.testing.assert_array_equal(data, expected)
        for region in np.s_[3:, 5:], np.s_[1:19, 2:33], np.s_[-1:, -1:]:
            np.testing.assert_array_equal(data[region], expected[region])


def test_read_image_detects_pyramid_without_pyramid_type(path):
    expected_levels = write_pyramid(path, (95, 157), (1, 2, 4), mark_pyramid=False)
    for level, expected in zip(io.read_image(path).levels, expected_levels, strict=True):
        np.testing.assert_array_equal(level.data, expected)


def test_read_image_assigns_one_pixel_edge_subblocks_to_their_levels(path):
    expected_levels = write_pyramid(path, (65, 129), (1, 2, 4))
    for level, expected in zip(io.read_image(path).levels, expected_levels, strict=True):
        np.testing.assert_array_equal(level.data, expected)


def test_read_image_builds_levels_and_masks_per_scene(path):
    subblocks = [Subblock(GREY, coordinates={"S": 0})]
    for origin in (-32, -32), (0, 0):
        subblocks += make_level((32, 32), 1, origin, S=1)[1]
        coarse, pyramid_subblocks = make_level((32, 32), 2, origin, S=1)
        subblocks += pyramid_subblocks
    write_subblocks(path, subblocks)
    single_level, mosaic = (io.read_image(ref).levels for ref in io.list_images(path))
    assert (len(single_level), len(mosaic)) == (1, 2)
    np.testing.assert_array_equal(mosaic[1].data, np.kron(np.eye(2), coarse))
    np.testing.assert_array_equal(mosaic[1].mask, np.kron(np.eye(2), np.ones((16, 16))))
    np.testing.assert_array_equal(mosaic[1].data[2:9, 20:30], np.zeros((7, 10)))


def test_read_image_subsamples_plane_without_pyramid(path):
    fine, first = make_level((32, 48), 1, C=0)
    coarse, pyramid_subblocks = make_level((32, 48), 2, C=1)
    write_subblocks(path, first + make_level((32, 48), 1, C=1)[1] + pyramid_subblocks)
    np.testing.assert_array_equal(io.read_image(path).levels[1].data, [fine[1::2, 1::2], coarse])


def test_read_image_extends_shallow_pyramid_from_coarsest_level(path):
    _, coarse = write_pyramid(path, (64, 4000), (1, 2), tile_size=512)
    levels = io.read_image(path).levels
    assert [level.shape for level in levels] == [(64, 4000), (32, 2000), (16, 1000)]
    np.testing.assert_array_equal(levels[2].data, coarse[1::2, 1::2])


def test_region_read_decodes_only_intersecting_subblocks(path, monkeypatch):
    write_pyramid(path, (96, 128), (1, 2))
    data = io.read_image(path).levels[1].data
    decoded_starts = []
    decode = CziSubBlockSegmentData.data

    def record_decode(segment, **options):
        decoded_starts.append(segment.directory_entry.start[-3:-1])
        return decode(segment, **options)

    monkeypatch.setattr(CziSubBlockSegmentData, "data", record_decode)
    data[16:32, 30:48]
    assert decoded_starts == [(32, 32), (32, 64)]


@pytest.mark.parametrize("compress", [False, True])
def test_concurrent_reads_return_correct_pixels(path, compress):
    expected, subblocks = make_level((512, 512), 1, tile_size=64)
    write_subblocks(path, subblocks, compress=compress)
    data = io.read_image(path, lazy=True).raster.data
    with ThreadPoolExecutor(8) as executor:
        strips = list(executor.map(lambda top: data[top : top + 4], range(0, 512, 4)))
    np.testing.assert_array_equal(np.vstack(strips), expected)
