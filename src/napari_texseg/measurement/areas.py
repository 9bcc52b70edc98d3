"""The area and area fraction of each class, counted tile by tile in bounded memory."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image.raster import Array, Raster
from ..core.label_tiles import iter_label_tiles
from ..core.legend import Classes
from ..core.run_length import find_run_starts
from .class_info import get_background_ids, get_class_name, get_names_by_id
from .table import Table


def measure_class_areas(
    image: Array | Raster, labels: Array, classes: Classes | None = None
) -> Table:
    """Return the size columns of `measure` for `labels`, which may be lazy and of any size.

    `image` supplies only the axes and the pixel size. Neither its pixels nor its mask are read.
    """
    raster = Raster.of(image)
    return build_area_table(raster, count_labels_by_plane(raster, labels), classes)


def count_labels_by_plane(raster: Raster, labels: Array) -> list[Counter[int]]:
    """Return the pixel count of each value of `labels`, for each plane of `raster`."""
    counts = [Counter[int]() for _ in range(raster.n_planes)]
    for plane, plane_counts in enumerate(counts):
        for _, tile in iter_label_tiles(raster, labels, plane):
            plane_counts.update(count_labels(tile))
    return counts


def count_labels(labels: NDArray[Any]) -> Counter[int]:
    """Return the pixel count of each value of `labels`. Add the counts of tiles with ``+``."""
    starts = find_run_starts(labels)
    values, value_indices = np.unique(labels.ravel()[starts], return_inverse=True)
    counts = np.bincount(value_indices, np.diff(starts, append=labels.size))
    return Counter({int(value): int(count) for value, count in zip(values, counts, strict=True)})


def build_area_table(
    raster: Raster, counts: Sequence[Mapping[int, int]], classes: Classes | None = None
) -> Table:
    """Return a row for each plane and class, from the pixel `counts` of each plane."""
    known_ids = set(classes.ids) if classes else set()
    class_ids = sorted(known_ids.union(*counts) - {0})
    pixels = np.array(
        [plane_counts.get(class_id, 0) for plane_counts in counts for class_id in class_ids],
        np.int64,
    )
    frames = np.repeat(np.arange(len(counts)), len(class_ids))
    row_ids = np.tile(np.array(class_ids, int), len(counts))
    return build_size_columns(raster, frames, row_ids, pixels, classes)


def build_size_columns(
    raster: Raster,
    frames: NDArray[Any],
    ids: NDArray[Any],
    pixels: NDArray[Any],
    classes: Classes | None,
) -> Table:
    """Return the columns that class tables and region tables share.

    `frames`, `ids` and `pixels` give each row's plane, class ID and pixel count.
    """
    names = get_names_by_id(classes)
    is_background = np.isin(ids, get_background_ids(classes))
    foreground_pixels = np.where(is_background, 0, pixels)
    frame_totals = np.maximum(np.bincount(frames, foreground_pixels), 1)
    axis_count = len(raster.shape)
    pixel_size = float(math.prod(raster.spacing or ()))
    return {
        "frame": frames,
        "class": ids,
        "name": np.array([get_class_name(names, class_id) for class_id in ids.tolist()], str),
        "background": is_background,
        "pixels": pixels,
        "area" if axis_count == 2 else "volume": pixels * pixel_size,
        "unit": np.full(len(ids), f"{_format_length_unit(raster)}^{axis_count}"),
        "share": foreground_pixels / frame_totals[frames],
    }


def _format_length_unit(raster: Raster) -> str:
    if not raster.spacing:
        return "px"
    unit = raster.unit or "unit"
    return unit.replace("µ", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
