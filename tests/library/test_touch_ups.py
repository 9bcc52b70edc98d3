"""Sparse labels and post-processing, compared with dense arrays and scikit-image's regions."""

import dask.array
import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

import napari_texseg as ts
from napari_texseg.core import label_tiles
from napari_texseg.core.errors import InputError
from napari_texseg.core.image.lazy import ResampledArray
from napari_texseg.file_io.pyramids import pyramid
from napari_texseg.workflows.labelling import touch_ups

SHAPES = {"YX": (31, 40), "TYX": (2, 20, 23), "ZYX": (6, 14, 15), "YXZ": (12, 13, 5)}


def generate_blob_labels(shape, rng, n_labels=4):
    noise = ndimage.gaussian_filter(rng.normal(size=(n_labels, *shape)), (0, *[1] * len(shape)))
    return noise.argmax(axis=0).astype(np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_labels_match_dense_array(seed):
    rng = np.random.default_rng(seed)
    shape = list(SHAPES.values())[seed % 4]
    base, overlay = (generate_blob_labels(shape, rng).astype(int) - 1 for _ in range(2))
    sparse = ts.SparseLabels.from_array(overlay)
    box = tuple(slice(*sorted(rng.integers(0, length + 1, 2))) for length in shape)
    np.testing.assert_array_equal(sparse[box], overlay[box])
    combined = sparse.overlay_on(ts.SparseLabels.from_array(base))
    assert combined.digest == ts.SparseLabels.from_array(np.where(overlay, overlay, base)).digest
    assert (
        ts.SparseLabels.from_points(shape, np.transpose(sparse.nonzero()), sparse.values).digest
        == sparse.digest
    )
    np.testing.assert_array_equal(
        sparse.remap_labels({1: 300, 2: 0}), np.take([-1, 0, 300, 0], overlay + 1)
    )
    larger = tuple(int(length * rng.uniform(1, 3)) for length in shape)
    np.testing.assert_array_equal(sparse.resize_to(larger), ResampledArray(overlay, larger))
    assert sparse.resize_to(larger).resize_to(shape).digest == sparse.digest


def test_sparse_labels_keep_thin_strokes_on_downsampling_and_are_falsy_when_empty():
    stroke = ts.SparseLabels.from_points((10**5, 10**5), [(64_001, 99_999), (-1, 0)], 7)
    assert np.argwhere(stroke.resize_to((100, 100))[...]).tolist() == [[64, 99]]
    empty = ts.SparseLabels.from_points((4, 4), [], 1)
    assert stroke and not empty and not empty.resize_to((8, 8)).overlay_on(empty)[...].any()
    with pytest.raises(InputError, match="must be integers"):
        ts.SparseLabels.from_array(np.full((2, 2), 0.5))


@pytest.mark.parametrize("axes", SHAPES)
@pytest.mark.parametrize("seed", range(4))
def test_touch_up_removes_small_regions_independently_of_tiling(axes, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = generate_blob_labels(SHAPES[axes], rng)
    edits = rng.choice([0] * 20 + [-1, 300], SHAPES[axes])
    raster = ts.Raster.of(labels, axes)
    sieved = ts.touch_up(labels, raster, smallest=25)
    assert sieved.dtype == labels.dtype and (sieved != labels).any()
    for old, new in zip(raster.to_planes(labels), raster.to_planes(sieved), strict=True):
        before = label(old, connectivity=1)
        after = label(new, connectivity=1)
        is_unchanged = (np.bincount(before.ravel())[before] >= 25) | (old == 0)
        np.testing.assert_array_equal(new[is_unchanged], old[is_unchanged])
        for region_id in np.flatnonzero(np.bincount(after.ravel())[1:] < 25) + 1:
            assert not new[ndimage.binary_dilation(after == region_id) & (after != region_id)].any()
    expected = np.where((edits != 0) & (labels != 0), edits.clip(0), sieved)
    np.testing.assert_array_equal(ts.touch_up(labels, raster, edits, 25), expected)
    monkeypatch.setattr(label_tiles, "_TILE_PIXELS", 64)
    lazy = ts.touch_up(dask.array.from_array(labels, 7), raster, edits, 25)
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_small_region_merges_into_neighbour_with_longest_boundary():
    labels = np.ones((6, 20), np.uint8)
    labels[:, 15:] = 2
    labels[2:4, 15:17] = 3
    assert (ts.touch_up(labels, labels, smallest=5)[2:4, 15:17] == 2).all()
    np.testing.assert_array_equal(ts.touch_up(labels, labels, smallest=4), labels)


@pytest.mark.parametrize("axes", SHAPES)
def test_find_connected_region_matches_global_labelling(axes, monkeypatch):
    monkeypatch.setattr(touch_ups, "_INITIAL_SEARCH_RADIUS", 8)
    rng = np.random.default_rng(0)
    labels = generate_blob_labels(SHAPES[axes], rng, 2) + 1
    stack = label(
        labels + 9 * np.arange(2)[:, None, None] if "T" in axes else labels, connectivity=1
    )
    for point in rng.integers(0, labels.shape, (5, labels.ndim)):
        region = touch_ups.find_connected_region(labels, ts.Raster.of(labels, axes), point)
        np.testing.assert_array_equal(region, stack == stack[*point])


def test_region_size_converts_physical_units_and_full_resolution_pixels():
    fine, coarse = pyramid([np.ones((8, 8)), np.ones((2, 2))], "YX", (100, 100), "nm")
    assert ts.RegionSize(0.32, "um").to_pixels(fine) == 32
    assert ts.RegionSize(0.32, "um").to_pixels(coarse) == 2
    assert ts.RegionSize(32).to_pixels(coarse, fine) == 2
    with pytest.raises(InputError, match="no pixel size"):
        ts.RegionSize(1, "µm").to_pixels(ts.Raster.of(np.ones((8, 8))))
