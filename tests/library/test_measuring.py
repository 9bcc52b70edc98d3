import csv
from types import SimpleNamespace
from unittest.mock import patch

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.measure import label, regionprops

import napari_texseg as ts
from napari_texseg.core import label_tiles
from napari_texseg.measurement import concatenate_tables, measure_class_areas

CLASSES = SimpleNamespace(
    ids=(1, 2, 5, 7),
    names=("glass", "gland", "absent", "stroma"),
    background=(True, False, False, False),
)


@pytest.fixture
def labels():
    labels = np.ones((10, 20), np.uint8)
    labels[:2, :5] = labels[8:, :10] = 2
    labels[:, 11:] = 7
    return labels


def test_measure_matches_known_values_for_calibrated_image(labels):
    mask = np.ones(labels.shape, bool)
    mask[:, 18:] = False
    image = np.where(mask, 10.0 * labels, np.nan)
    table = ts.measure(image, labels, CLASSES, confidence=labels / 8, spacing=(0.5, 4), unit="µm")
    assert {name: column.tolist() for name, column in table.items()} == {
        "frame": [0, 0, 0, 0],
        "class": [1, 2, 5, 7],
        "name": ["glass", "gland", "absent", "stroma"],
        "background": [True, False, False, False],
        "pixels": [80, 30, 0, 70],
        "area": [160, 60, 0, 140],
        "unit": ["um^2"] * 4,
        "share": [0, 0.3, 0, 0.7],
        "regions": [1, 2, 0, 1],
        "mean_intensity": [10, 20, 0, 70],
        "mean_confidence": [0.125, 0.25, 0, 0.875],
    }


def test_measure_reports_every_class_per_frame(labels):
    stack = np.stack([labels, 0 * labels, 0 * labels + 2])
    table = ts.measure(np.stack([stack] * 3, axis=-1), stack, axes="TYXS")
    assert table["frame"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert table["share"].tolist() == [0.4, 0.15, 0.45, 0, 0, 0, 0, 1, 0]
    assert table["mean_intensity_green"].tolist() == [1, 2, 7, 0, 0, 0, 0, 2, 0]


@given(st.integers(0, 99), st.sampled_from([(13, 17), (5, 6, 7)]), st.sampled_from([9, 64, 999]))
def test_measure_regions_match_scikit_image_for_any_tile_size(seed, shape, tile_pixels):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, shape)
    image = rng.integers(0, 256, shape, np.uint8)
    spacing = (2, 3, 5)[-len(shape) :]
    axes = "ZYX"[-len(shape) :]
    with patch.object(label_tiles, "_TILE_PIXELS", tile_pixels):
        table = ts.measure(image, labels, regions=True, axes=axes, spacing=spacing)
    expected = regionprops(label(labels, connectivity=1), image, spacing=spacing)
    names = ["area" if len(shape) == 2 else "volume", "mean_intensity"]
    names += [f"centroid_{axis}" for axis in axes.lower()]
    np.testing.assert_allclose(
        np.transpose([table[name] for name in names]),
        [(region.area, region.intensity_mean, *region.centroid) for region in expected],
    )
    assert table["region"].tolist() == [region.label for region in expected]


def test_measure_class_areas_computes_each_lazy_chunk_once(labels, monkeypatch):
    monkeypatch.setattr(label_tiles, "_TILE_PIXELS", 81)
    block_sizes = []
    lazy = da.from_array(labels, (4, 7)).map_blocks(
        lambda block: block_sizes.append(block.size) or block, meta=labels[:0, :0]
    )
    assert measure_class_areas(labels, lazy, CLASSES)["pixels"].tolist() == [80, 30, 0, 90]
    assert sum(block_sizes) == labels.size


@pytest.mark.parametrize("regions", [False, True])
def test_measure_returns_no_rows_for_empty_labels(labels, regions):
    assert len(ts.measure(labels, 0 * labels, regions=regions)["share"]) == 0


@pytest.mark.parametrize(
    ("invalidate", "message"),
    [(np.transpose, "shape"), (np.sqrt, "integers"), (lambda a: -a.astype(int), "negative")],
)
def test_measure_rejects_invalid_labels(labels, invalidate, message):
    with pytest.raises(ts.InputError, match=message):
        ts.measure(labels, invalidate(labels))


def test_write_csv_escapes_formulas_and_quotes(tmp_path):
    names = ["=1+1", "\t@x", "-a", 'é, "b"\nc']
    table = concatenate_tables(
        [{"name": names[:3], "value": [-1.5, 0.1 + 0.2, 3]}, {"name": names[3:]}]
    )
    ts.write_csv(table, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert rows[1:] == [["'=1+1", "-1.5"], ["'\t@x", "0.3"], ["'-a", "3"], [names[3], ""]]


def test_write_csv_preserves_existing_file_on_error(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("old")
    with pytest.raises(ts.InputError, match="equal length"):
        ts.write_csv({"a": [1, 2], "b": [1]}, path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]
