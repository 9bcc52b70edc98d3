"""Post-processing of predicted labels: removal of small regions, then manual edits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.raster import Array, Raster, Region, is_lazy
from ...core.image.regions import get_region_shape
from ...core.image.units import UNITS, convert_length, normalise_unit
from ...core.label_tiles import iter_label_tiles
from ...core.run_length import label_connected_runs
from ...core.sparse_labels import SparseLabels, encode_runs, merge_runs
from .sieve import sieve_regions

EXCLUDED_LABEL = -1
"""The edit value that excludes a pixel from all measurements, as a mask does."""

_INITIAL_SEARCH_RADIUS = 512
_MAX_SEARCHED_PIXELS = 2**28


@dataclass(frozen=True)
class RegionSize:
    """The area of a 2D region, or the volume of a 3D region.

    Parameters
    ----------
    size
        The area in `unit` squared, or the volume in `unit` cubed.
    unit
        A unit of length, or ``"px"`` for full-resolution pixels.

    Examples
    --------
    >>> image = ts.Raster.of(np.ones((9, 9)), spacing=(500, 500), unit="nm")
    >>> ts.RegionSize(2, "µm").to_pixels(image)
    8.0
    """

    size: float
    unit: str = "px"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", float(self.size))
        object.__setattr__(self, "unit", normalise_unit(self.unit))
        if not 0 <= self.size < math.inf or self.unit not in ("px", *UNITS):
            raise InputError(
                f"The smallest region is {self.size:g} {self.unit}, but size must be finite and at "
                f"least 0, and unit must be one of px, {', '.join(UNITS)}."
            )

    def to_pixels(self, raster: Raster, finest: Raster | None = None) -> float:
        """Convert the size to a pixel count.

        Parameters
        ----------
        raster
            The image or pyramid level whose pixels are counted.
        finest
            The full-resolution level, which defines ``"px"``. The default is `raster`.

        Returns
        -------
        float
            The number of pixels of `raster`.
        """
        if self.unit == "px":
            finest = finest or raster
            pixel_area = math.prod(raster.spacing or ()) / math.prod(finest.spacing or ())
        elif raster.spacing is None or raster.unit is None or raster.unit not in UNITS:
            raise InputError(
                f"The smallest region is in {self.unit}, but the image has no pixel size. "
                "Specify its pixel size, or the smallest region in px."
            )
        else:
            lengths = (convert_length(size, raster.unit, self.unit) for size in raster.spacing)
            pixel_area = math.prod(lengths)
        # Round, so that a region of exactly this size is kept.
        return float(f"{self.size / pixel_area:.9g}")


def touch_up(
    labels: Array, image: Array | Raster, edits: Array | None = None, smallest: float = 0
) -> Array:
    """Merge small regions into their neighbours, then apply edits.

    Parameters
    ----------
    labels
        The result of `predict`. Pixels with label 0 are never changed.
    image
        The image that was labelled, which defines the axes.
    edits
        An array with the shape of `labels`: 0 keeps a pixel's label, a class ID replaces it, and
        -1 excludes the pixel.
    smallest
        The minimum region size in pixels. Above 1, all of `labels` is read immediately.

    Returns
    -------
    Array
        The final labels. They are lazy if `labels` is.

    Examples
    --------
    >>> labels = np.array([[1, 2, 1, 3], [1, 1, 1, 3]])
    >>> edits = np.array([[0, 0, 0, 0], [0, 0, 0, 2]])
    >>> ts.touch_up(labels, np.ones((2, 4)), edits, smallest=2).tolist()
    [[1, 1, 1, 3], [1, 1, 1, 2]]
    """
    raster = Raster.of(image)
    if smallest > 1:
        labels = _remove_small_regions(labels, raster, smallest)
    sparse_edits = None if edits is None else SparseLabels.from_array(edits)
    if not sparse_edits:
        return labels
    if sparse_edits.shape != labels.shape or sparse_edits.ids[0] < EXCLUDED_LABEL:
        raise InputError(
            f"edits must have the labels' shape {labels.shape} and no value below -1, but it has "
            f"shape {sparse_edits.shape} and minimum label {sparse_edits.ids[0]}."
        )
    dtype = np.result_type(labels.dtype, np.min_scalar_type(max(sparse_edits.ids[-1], 0)))
    if not is_lazy(labels):
        return apply_edits(np.asarray(labels, dtype), sparse_edits[...])
    lazy_labels = to_dask_array(labels).astype(dtype)
    lazy_edits = to_dask_array(sparse_edits, lazy_labels.chunks)
    edited: Array = lazy_labels.map_blocks(apply_edits, lazy_edits, meta=lazy_labels._meta)
    return edited


def apply_edits(labels: NDArray[Any], edits: NDArray[Any]) -> NDArray[Any]:
    """Return a copy of `labels` with the non-zero values of the equally shaped `edits` applied."""
    result = np.array(labels)
    is_edited = (edits != 0) & (labels != 0)
    result[is_edited] = edits[is_edited].clip(0)
    return result


def find_connected_region(labels: Array, raster: Raster, position: Sequence[float]) -> SparseLabels:
    """Return a mask of the connected region of `labels` that contains `position`.

    `position` has one coordinate per label axis of `raster`. The search radius doubles until it
    encloses the region, so only that neighbourhood of lazy labels is read.
    """
    shape = raster.label_shape
    pixel = [math.floor(coordinate + 0.5) for coordinate in position]
    is_inside = len(pixel) == len(shape) and all(
        0 <= index < length for index, length in zip(pixel, shape, strict=True)
    )
    if not is_inside:
        raise InputError(f"The position {tuple(position)} is not in the labels of shape {shape}.")
    radius = _INITIAL_SEARCH_RADIUS // 8 ** (len(raster.shape) - 2)
    spatial_axes = [axis for axis, letter in enumerate(raster.label_axes) if letter != "T"]
    while True:
        radii = [radius if axis in spatial_axes else 0 for axis in range(len(shape))]
        box = tuple(
            slice(max(index - axis_radius, 0), min(index + axis_radius + 1, length))
            for index, axis_radius, length in zip(pixel, radii, shape, strict=True)
        )
        if math.prod(get_region_shape(box)) > _MAX_SEARCHED_PIXELS:
            raise InputError(
                f"The region at position {tuple(position)} is too large to select: its search box "
                f"exceeds {_MAX_SEARCHED_PIXELS:,} pixels. Merge classes or paint instead."
            )
        mask = _flood_fill(np.asarray(labels[box]), box, pixel)
        if not any(_touches_inner_face(mask, box, shape, axis) for axis in spatial_axes):
            return SparseLabels(shape, *encode_runs(box, mask, shape))
        radius *= 2


def to_dask_array(array: Array, chunks: Any = "auto") -> Any:
    """Return `array` as a dask array with `chunks`, or unchanged if it already is one."""
    import dask.array

    if isinstance(array, dask.array.Array):
        return array
    meta = np.empty((0,) * array.ndim, array.dtype)
    with dask.config.set({"array.chunk-size": "4MiB"}):
        return dask.array.from_array(array, chunks, name=False, fancy=False, meta=meta)


def _touches_inner_face(mask: NDArray[Any], box: Region, shape: tuple[int, ...], axis: int) -> bool:
    """Return whether `mask` touches a face of `box` along `axis` that is not an image border."""
    touches_start = box[axis].start > 0 and mask.take(0, axis).any()
    touches_stop = box[axis].stop < shape[axis] and mask.take(-1, axis).any()
    return bool(touches_start or touches_stop)


def _flood_fill(block: NDArray[Any], box: Region, pixel: Sequence[int]) -> NDArray[Any]:
    """Return the mask of the region at `pixel` within `block`, which covers `box` of the image."""
    seed = tuple(index - span.start for index, span in zip(pixel, box, strict=True))
    if block[seed] == 0:
        raise InputError(f"There is no region at {tuple(pixel)}: the pixel is masked or excluded.")
    full_region = tuple(slice(0, length) for length in block.shape)
    starts, stops, values = encode_runs(full_region, block, block.shape)
    region_ids = label_connected_runs(starts, values, block.shape)
    seed_run = np.searchsorted(stops, np.ravel_multi_index(seed, block.shape), "right")
    is_in_region = np.asarray(region_ids == region_ids[seed_run])
    return is_in_region.repeat(stops - starts).reshape(block.shape)


def _remove_small_regions(labels: Array, raster: Raster, min_pixels: float) -> Array:
    """Return `labels` with each plane sieved in run-length encoding."""
    shape = raster.shape
    plane_runs = []
    for plane in range(raster.n_planes):
        tiles = iter_label_tiles(raster, labels, plane)
        runs = merge_runs([encode_runs(region, block, shape) for region, block in tiles], shape)
        starts, stops, values = sieve_regions(runs, shape, min_pixels)
        offset = plane * math.prod(shape)
        plane_runs.append((starts + offset, stops + offset, values))
    stack = SparseLabels((raster.n_planes, *shape), *merge_runs(plane_runs, shape))
    pixels = to_dask_array(stack) if is_lazy(labels) else stack[...]
    return raster.to_label_shape(pixels.astype(labels.dtype))
