"""Tile-by-tile reading of label images, in bounded memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .image.raster import Array, Raster, Region, is_lazy
from .image.regions import split_into_tiles

_TILE_PIXELS = 2**22


def iter_label_tiles(
    raster: Raster, labels: Array, plane: int
) -> Iterator[tuple[Region, NDArray[Any]]]:
    """Yield the region and the values of each tile of one `plane` of the `labels` of `raster`."""
    for region in split_label_plane(raster, labels):
        yield region, read_label_tile(raster, labels, plane, region)


def split_label_plane(raster: Raster, labels: Array) -> list[Region]:
    """Split a plane of `raster` into tiles aligned to the chunks of `labels`.

    The alignment ensures that no chunk of a lazy array is computed twice.
    """
    tile_shape = [1] * len(raster.shape)
    if is_lazy(labels):
        chunks = getattr(labels, "chunks", None) or ()
        chunk_sizes = dict(zip(raster.label_axes, chunks, strict=False))
        tile_shape = [int(np.max(chunk_sizes.get(axis, 1))) for axis in raster.spatial_axes]
    while 2 * math.prod(tile_shape) <= _TILE_PIXELS:
        growable_axes = [
            axis for axis, length in enumerate(raster.shape) if tile_shape[axis] < length
        ]
        if not growable_axes:
            break
        shortest_axis = min(growable_axes, key=tile_shape.__getitem__)
        tile_shape[shortest_axis] *= 2
    return split_into_tiles(raster.shape, tile_shape)


def read_label_tile(raster: Raster, labels: Array, plane: int, region: Region) -> NDArray[Any]:
    """Read and validate `region` of one `plane` of `labels`. Masked elements are read as 0."""
    if labels.dtype.kind not in "bui":
        raise InputError(
            f"labels must have an integer dtype, but its values are {labels.dtype}, not integers. "
            "Pass the result of `predict`."
        )
    tile = raster.read_labels(labels, plane, region)
    mask = np.ma.getmask(labels)
    if isinstance(mask, np.ndarray):
        tile = tile * ~raster.read_labels(mask, plane, region)
    min_label = tile.min()
    if min_label < 0:
        raise InputError(
            f"labels must not be negative, but it contains {min_label}. "
            "Use class IDs from 1, and 0 for missing data."
        )
    return tile
