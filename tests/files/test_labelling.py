"""The shared labelling driver, post-processing step and cache keys."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg.segmentation.inference.tiling import Tile
from napari_texseg.workflows.labelling.driver import (
    LabellingJob,
    TileCollector,
    postprocess_labels,
    run_labelling,
)
from napari_texseg.workflows.labelling.image_input import ImageInput
from napari_texseg.workflows.labelling.jobs import SegmentationConfig
from napari_texseg.workflows.labelling.keys import build_label_key


@pytest.fixture
def image(texture_image):
    return ImageInput(ts.io.ImageRef(Path("image")), held=(ts.Raster.of(texture_image),))


@pytest.fixture
def config(model):
    return SegmentationConfig(model, model.classes(2))


@pytest.mark.parametrize(("skip_masked_tiles", "expected"), [(True, [3, 0]), (False, [3, 1, 0])])
def test_run_labelling_follows_tile_order_and_skips_stored_tiles(
    model, texture_image, skip_masked_tiles, expected
):
    class PartialStore(TileCollector):
        def has_tile(self, tile):
            return tile.plane == 2

    frames = np.stack([texture_image] * 4)
    mask = np.ones(frames.shape, bool)
    mask[1] = False
    tiling = model.tiled(ts.Raster.of(frames, "TYX", mask=mask))
    job = LabellingJob(tiling, lambda _, tile: tile.plane, "Stage", skip_masked_tiles)
    store = PartialStore()
    reports = []
    run_labelling(job, store, tiling.tiles[::-1], map, lambda *report: reports.append(report))
    assert [(tile.plane, result) for tile, result in store.items] == [(n, n) for n in expected]
    assert len(reports) == len(expected)
    assert reports[-1] == ("Stage", 1)


def test_postprocess_labels_sieves_only_tiles_that_cover_the_image(image, config, texture_image):
    predicted = np.ones(texture_image.shape, np.uint8)
    predicted[5, 5] = 2
    edits = ts.SparseLabels.from_points(predicted.shape, [(9, 9)], 2)
    config = replace(config, smallest_region=ts.RegionSize(4))
    job = config.create_job(replace(image, edits=edits), image.open())
    final = postprocess_labels(job, predicted)
    assert np.argwhere(final == 2).tolist() == [[9, 9]]
    full_tile = Tile(0, job.raster.full_region)
    np.testing.assert_array_equal(postprocess_labels(job, predicted, full_tile), final)
    region = (slice(0, 20), slice(0, 20))
    block = postprocess_labels(job, predicted[region], Tile(0, region))
    assert np.argwhere(block == 2).tolist() == [[5, 5], [9, 9]]


def test_each_input_invalidates_its_stage_and_later_stages(image, config, model, texture_image):
    def count_stale_stages(new_image, new_config, file_state=None):
        old = build_label_key(image, config)
        new = build_label_key(new_image, new_config, file_state)
        is_stale = [
            old.prediction.features != new.prediction.features,
            old.prediction != new.prediction,
            old != new,
        ]
        assert is_stale == sorted(is_stale)
        return sum(is_stale)

    annotation = ts.SparseLabels.from_points(texture_image.shape, [(1, 1)], 1)
    renamed = model.rename(1, "Ferrite")
    assert count_stale_stages(image, SegmentationConfig(renamed, renamed.classes(2))) == 0
    assert count_stale_stages(replace(image, edits=annotation), config) == 1
    assert count_stale_stages(image, replace(config, smallest_region=ts.RegionSize(4))) == 1
    assert count_stale_stages(replace(image, strokes=annotation), config) == 2
    assert count_stale_stages(image, replace(config, classes=model.classes(3))) == 2
    assert count_stale_stages(replace(image, mask=annotation), config) == 3
    assert count_stale_stages(image, config, file_state="rewritten") == 3
    assert count_stale_stages(image, None) == 3


def test_added_class_has_zero_area_fraction_in_legend(input_directory, model):
    study = ts.Study.of(input_directory).adopt(model, 3)
    extended, class_id = study.add_class("Pore")
    assert extended.classes.ids == (*study.classes.ids, class_id)
    assert extended.classes.shares == pytest.approx((*study.classes.shares, 0))
    assert len(extended.classes.clusters) == 4
