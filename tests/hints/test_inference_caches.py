"""Tests of invalidation and eviction of the caches in `Analysis`, `Tiling` and `HintCache`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.segmentation.hints import cache as cache_module


class AccessRecordingList(list):
    """A list that records the indices that are read."""

    def __init__(self, items):
        super().__init__(items)
        self.accessed_indices = set()

    def __getitem__(self, index):
        self.accessed_indices.add(index)
        return super().__getitem__(index)


@pytest.mark.parametrize("quick", [False, True])
def test_analysis_recomputes_labels_when_only_smoothness_changes(mosaic, quick):
    classes = mosaic.model.classes(6)
    smoother_classes = replace(classes, smoothness=20 * classes.smoothness)
    expected = mosaic.model.analyse(mosaic.image).labels(smoother_classes, quick=quick)
    analysis = mosaic.model.analyse(mosaic.image)
    assert not np.array_equal(analysis.labels(classes, quick=quick), expected)
    np.testing.assert_array_equal(analysis.labels(smoother_classes, quick=quick), expected)


def test_tiling_evicts_least_recently_used_analysis(mosaic):
    frames = ts.Raster.of(np.stack([mosaic.image[:64, :64]] * 3), "TYX")
    tiling = mosaic.model.tiled(frames, 2 * 64 * 64)
    first, second, third = tiling.tiles
    for tile in (first, second, first, third):
        tiling.analyse(tile)
    is_cached = [tiling.get_cached_analysis(tile) is not None for tile in tiling.tiles]
    assert is_cached == [True, False, True]
    assert tiling.cached_pixel_count == 2 * 64 * 64

    unpickled = pickle.loads(pickle.dumps(tiling))
    assert unpickled.cached_pixel_count == 0
    assert unpickled.max_cached_pixels == tiling.max_cached_pixels


def test_hint_cache_evicts_least_recently_used_tiling_above_16_images(mosaic):
    cache = ts.HintCache()
    tilings = [cache.tiling(mosaic.model, mosaic.image, key) for key in range(16)]
    assert cache.tiling(mosaic.model, mosaic.image, 0) is tilings[0]
    cache.tiling(mosaic.model, mosaic.image, 16)
    assert cache.tiling(mosaic.model, mosaic.image, 2) is tilings[2]
    assert cache.tiling(mosaic.model, mosaic.image, 1) is not tilings[1]


def test_hint_cache_counts_pixels_that_are_analysed_after_insertion(mosaic, monkeypatch):
    image = mosaic.image[:64, :64]
    monkeypatch.setattr(cache_module, "_MAX_CACHED_PIXELS", 2 * image.size)
    cache = ts.HintCache()
    tilings = [cache.tiling(mosaic.model, image, key) for key in range(3)]
    for tiling in tilings:
        tiling.analyse(tiling.tiles[0])
    assert cache.tiling(mosaic.model, image, 2) is tilings[2]
    assert cache.tiling(mosaic.model, image, 1) is tilings[1]
    assert cache.tiling(mosaic.model, image, 0) is not tilings[0]


def test_hint_cache_preserves_results_and_skips_unchanged_images(mosaic):
    images = AccessRecordingList([mosaic.image, mosaic.image[::-1], mosaic.image.T])
    hints = [mosaic.hints, np.zeros_like(mosaic.hints), None]
    cache = ts.HintCache()
    mosaic.model.with_hints(images, hints, cache=cache, keys="abc")
    hints[1][50:56, 50:56] = mosaic.truth[-53, 53]
    images.accessed_indices.clear()
    cached = mosaic.model.with_hints(images, hints, cache=cache, keys="abc")
    assert images.accessed_indices <= {1}
    uncached = mosaic.model.with_hints(images, hints)
    np.testing.assert_array_equal(
        cached.class_posteriors(mosaic.image), uncached.class_posteriors(mosaic.image)
    )


def test_with_hints_rejects_wrong_number_of_keys(mosaic):
    with pytest.raises(InputError, match="1 images and 2 keys"):
        mosaic.model.with_hints(mosaic.image, mosaic.hints, keys="ab")
