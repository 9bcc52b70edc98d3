"""The full measurement tables, by class and by connected region.

A measurement is summed over each run of equal labels (`_sum_runs`), then over each region
(`_sum_regions`), and is finally normalised in `_build_region_table` or `_build_class_table`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image.raster import Array, Raster, Region
from ..core.label_tiles import iter_label_tiles
from ..core.legend import Classes
from ..core.run_length import find_run_starts, label_connected_runs
from .areas import build_area_table, build_size_columns
from .table import Table, concatenate_tables


def measure(
    image: Array | Raster,
    labels: Array,
    classes: Classes | None = None,
    *,
    confidence: Array | None = None,
    regions: bool = False,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    mask: Array | None = None,
    unit: str | None = None,
) -> Table:
    """Measure each class, or each connected region, in each frame.

    Parameters
    ----------
    image, axes, spacing, mask, unit
        As for `Raster.of`. Masked and missing pixels are excluded.
    labels
        The result of `predict`. It may be lazy.
    classes
        The result of ``model.classes(n)``. It supplies the names, the background flags and the
        absent classes, which get a row of zeros.
    confidence
        An array with the shape of `labels` to average, such as ``1 - model.uncertainty(image)``.
    regions
        If true, return a row for each face-connected region, with its centroid.

    Returns
    -------
    Table
        The columns ``frame``, ``class``, ``name``, ``background``, ``pixels``, ``area`` or
        ``volume``, ``unit``, ``share``, ``regions`` (or ``region`` and ``centroid_y``, ...), one
        ``mean_intensity`` for each channel, and ``mean_confidence``. ``share`` is the fraction of
        a frame's valid pixels that are not background, and is 0 for a background class.

    Examples
    --------
    >>> image, truth = ts.synthetic.halves()
    >>> ts.measure(image, truth)["share"].tolist()
    [0.5, 0.5]
    """
    raster = Raster.of(image, axes, spacing, mask, unit)
    sums = concatenate_tables(
        [_sum_regions(raster, labels, confidence, plane) for plane in range(raster.n_planes)]
    )
    if regions:
        return _build_region_table(raster, sums, classes)
    return _build_class_table(raster, sums, classes)


def _build_region_table(raster: Raster, sums: Table, classes: Classes | None) -> Table:
    frames = sums["frame"]
    pixels = sums["pixels"]
    table = build_size_columns(raster, frames, sums["class"], pixels, classes)
    first_row_of_frame = np.searchsorted(frames, frames)
    table["region"] = np.arange(len(frames)) - first_row_of_frame + 1
    return table | {name: sums[name] / pixels for name in sums if name not in table}


def _build_class_table(raster: Raster, sums: Table, classes: Classes | None) -> Table:
    counts = [Counter[int]() for _ in range(raster.n_planes)]
    for frame, class_id, pixels in zip(sums["frame"], sums["class"], sums["pixels"], strict=True):
        counts[frame][int(class_id)] += pixels
    table = build_area_table(raster, counts, classes)
    class_ids = np.unique(table["class"])
    row_count = len(table["class"])
    rows = sums["frame"] * len(class_ids) + np.searchsorted(class_ids, sums["class"])
    table["regions"] = np.bincount(rows, minlength=row_count)
    for name in sums:
        if name.startswith("mean_"):
            table[name] = np.bincount(rows, sums[name], row_count) / np.maximum(table["pixels"], 1)
    return table


def _sum_regions(raster: Raster, labels: Array, confidence: Array | None, plane: int) -> Table:
    """Return a row for each region of `plane`. Its mean and centroid columns are still sums."""
    runs = concatenate_tables(
        [
            _sum_runs(raster, plane, region, tile, confidence)
            for region, tile in iter_label_tiles(raster, labels, plane)
        ]
    )
    order = runs["start"].argsort(kind="stable")
    starts = runs.pop("start")[order]
    run_classes = runs.pop("class")[order]
    run_regions = label_connected_runs(starts, run_classes, raster.shape)
    _, first_runs = np.unique(run_regions, return_index=True)
    region_classes = run_classes[first_runs]
    is_labelled = region_classes > 0
    sums = {
        name: np.bincount(run_regions, column[order])[is_labelled] for name, column in runs.items()
    }
    sums["pixels"] = sums["pixels"].astype(np.int64)
    frames = np.full(np.count_nonzero(region_classes), plane)
    return {"frame": frames, "class": region_classes[is_labelled]} | sums


def _sum_runs(
    raster: Raster, plane: int, region: Region, labels: NDArray[Any], confidence: Array | None
) -> Table:
    """Return a row for each run of equal `labels` in the tile at `plane` and `region`."""
    channels, is_valid = raster.read_region(plane, region)
    maps = dict(zip(_get_intensity_column_names(raster), channels, strict=True))
    if confidence is not None:
        maps["mean_confidence"] = raster.read_labels(confidence, plane, region)
    if is_valid is not None:
        labels = labels * is_valid
        maps = {name: np.where(is_valid, values, 0) for name, values in maps.items()}

    starts = find_run_starts(labels)
    lengths = np.diff(starts, append=labels.size)
    tile_indices = np.unravel_index(starts, labels.shape)
    plane_indices = [index + span.start for index, span in zip(tile_indices, region, strict=True)]
    sums: Table = {
        "start": np.ravel_multi_index(plane_indices, raster.shape),
        "class": labels.ravel()[starts].astype(np.int64),
        "pixels": lengths,
    }
    centres = [*plane_indices[:-1], plane_indices[-1] + (lengths - 1) / 2]
    for axis, axis_name in enumerate(raster.spatial_axes.lower()):
        pixel_size = raster.spacing[axis] if raster.spacing else 1
        sums[f"centroid_{axis_name}"] = centres[axis] * lengths * pixel_size
    for name, values in maps.items():
        sums[name] = np.add.reduceat(values.ravel(), starts, dtype=np.float64)
    return sums


def _get_intensity_column_names(raster: Raster) -> list[str]:
    if raster.n_channels == 1:
        return ["mean_intensity"]
    channels = ("red", "green", "blue") if raster.is_colour else range(raster.n_channels)
    return [f"mean_intensity_{channel}" for channel in channels]
