"""Run-length encoded label arrays, which stay small in undo histories and on whole slides."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError
from .image.lazy import LazyArray
from .image.raster import Array, Region
from .image.regions import get_region_shape, split_into_tiles
from .run_length import find_run_starts

Int64Array = NDArray[np.int64]
Runs = tuple[Int64Array, Int64Array, Int64Array]
"""The flat start index, the exclusive flat stop index and the value of each run."""

_BLOCK_PIXELS = 2**22
_MIN_BLOCK_HEIGHT = 512
_BLOCK_WIDTH = 2**14


class SparseLabels(LazyArray):
    """An immutable integer array that stores only its non-zero pixels, as runs along the last axis.

    It supports slicing, and is accepted wherever the library takes hints, a mask or labels.

    Parameters
    ----------
    shape
        The shape of the array.
    starts, stops
        The flat index of the first pixel of each run, and of the pixel after its last. The runs
        must be sorted, must not overlap, and must each lie within one row.
    values
        The value of each run. Runs of value 0 are dropped.

    Attributes
    ----------
    starts, stops, run_values
        The non-zero runs.

    Examples
    --------
    >>> strokes = ts.SparseLabels.from_points((100_000, 100_000), [(5, 7), (5, 8)], 2)
    >>> strokes[5, 6:10].tolist()
    [0, 2, 2, 0]
    """

    def __init__(
        self, shape: Sequence[int], starts: ArrayLike, stops: ArrayLike, values: ArrayLike
    ) -> None:
        run_values = np.asarray(values, np.int64)
        is_nonzero = run_values != 0
        self.starts: Int64Array = np.asarray(starts, np.int64)[is_nonzero]
        self.stops: Int64Array = np.asarray(stops, np.int64)[is_nonzero]
        self.run_values: Int64Array = run_values[is_nonzero]
        super().__init__([int(length) for length in shape], _select_dtype(run_values))

    @classmethod
    def from_array(cls, array: Array) -> SparseLabels:
        """Encode the non-zero pixels of an array, reading it block by block.

        Parameters
        ----------
        array
            An in-memory or lazy array of integer values, with at least two axes.

        Returns
        -------
        SparseLabels
            The encoded array, or `array` itself if it is already a `SparseLabels`.
        """
        if isinstance(array, SparseLabels):
            return array
        if not hasattr(array, "shape"):
            array = np.asarray(array)
        *leading_shape, height, width = array.shape
        block_depth = max(_BLOCK_PIXELS // (height * width), 1)
        block_height = max(_BLOCK_PIXELS // width, _MIN_BLOCK_HEIGHT)
        block_shape = (*[block_depth] * len(leading_shape), block_height, _BLOCK_WIDTH)
        runs = [
            encode_runs(region, np.asarray(array[region]), array.shape)
            for region in split_into_tiles(array.shape, block_shape)
        ]
        return cls(array.shape, *merge_runs(runs, array.shape))

    @classmethod
    def from_points(
        cls, shape: Sequence[int], pixels: ArrayLike, values: ArrayLike
    ) -> SparseLabels:
        """Create an array that is non-zero at individual pixels.

        Parameters
        ----------
        shape
            The shape of the array.
        pixels
            One row of coordinates for each pixel. They are rounded to the nearest integer, and
            pixels outside `shape` are dropped.
        values
            One integer for each pixel, or one for all.

        Returns
        -------
        SparseLabels
            The array. If a pixel is repeated, it has its last non-zero value.
        """
        coordinates = np.floor(np.reshape(pixels, (-1, len(shape))) + 0.5).astype(np.int64)
        pixel_values = np.broadcast_to(_convert_to_integers(np.asarray(values)), len(coordinates))
        is_inside = ((coordinates >= 0) & (coordinates < shape)).all(axis=1)
        is_stored = is_inside & (pixel_values != 0)
        starts = np.ravel_multi_index(tuple(coordinates[is_stored].T), tuple(shape))
        return cls._from_overlapping_runs(shape, starts, starts + 1, pixel_values[is_stored])

    def __bool__(self) -> bool:
        return len(self.run_values) > 0

    def __repr__(self) -> str:
        return f"SparseLabels(shape={self.shape}, ids={self.ids})"

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The distinct non-zero values, in ascending order."""
        return tuple(np.unique(self.run_values).tolist())

    @cached_property
    def digest(self) -> str:
        """The SHA-256 hex digest of the shape and the runs. Equal arrays have equal digests."""
        # Not in `fingerprints`, which imports this module.
        arrays = (np.array(self.shape, np.int64), *self.runs)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    @property
    def runs(self) -> Runs:
        """The tuple of `starts`, `stops` and `run_values`."""
        return self.starts, self.stops, self.run_values

    @property
    def values(self) -> NDArray[Any]:
        """The value of each non-zero pixel, in the order of `nonzero`."""
        return np.asarray(self.run_values.repeat(self.stops - self.starts), self.dtype)

    def overlay_on(self, base: SparseLabels | None) -> SparseLabels:
        """Overwrite another array with the non-zero pixels of this one.

        Parameters
        ----------
        base
            The underlying array, which may be of another pyramid level, or None.

        Returns
        -------
        SparseLabels
            The combined array, with the larger of the two shapes.
        """
        if base is None:
            return self
        shape = max(base.shape, self.shape, key=math.prod)
        layers = [layer.resize_to(shape).runs for layer in (base, self)]
        return self._from_overlapping_runs(shape, *_concatenate_runs(layers))

    def remap_labels(self, mapping: Mapping[int, int]) -> SparseLabels:
        """Replace label values.

        Parameters
        ----------
        mapping
            The new value of each value to replace. A new value of 0 removes the pixels.

        Returns
        -------
        SparseLabels
            The remapped array, or this one if no value changes.
        """
        new_ids = tuple(mapping.get(old_id, old_id) for old_id in self.ids)
        if new_ids == self.ids:
            return self
        values = np.take(new_ids, np.searchsorted(self.ids, self.run_values))
        runs = merge_runs([(self.starts, self.stops, values)], self.shape)
        return SparseLabels(self.shape, *runs)

    def resize_to(self, shape: Sequence[int]) -> SparseLabels:
        """Resample to another pyramid level. Downsampling preserves thin strokes.

        Parameters
        ----------
        shape
            The new shape, with as many axes as this array has.

        Returns
        -------
        SparseLabels
            The resampled array, or this one if `shape` is unchanged.
        """
        if tuple(shape) == self.shape:
            return self
        if len(shape) != self.ndim:
            raise InputError(
                f"shape must have {self.ndim} axes to resize labels of shape {self.shape}, "
                f"but it is {tuple(shape)}."
            )
        *leading_coordinates, columns = np.unravel_index(self.starts, self.shape)
        # Each output run has the index of its source run and the flat index of its output row.
        source_runs = np.arange(len(columns))
        rows = np.zeros(len(columns), np.int64)
        for axis, coordinates in enumerate(leading_coordinates):
            source = coordinates[source_runs]
            ranges = _rescale_ranges(source, source + 1, self.shape[axis], shape[axis])
            range_indices, new_coordinates = expand_ranges(*ranges)
            source_runs = source_runs[range_indices]
            rows = rows[range_indices] * shape[axis] + new_coordinates
        column_starts, column_stops = _rescale_ranges(
            columns, columns + self.stops - self.starts, self.shape[-1], shape[-1]
        )
        row_starts = rows * shape[-1]
        starts = row_starts + column_starts[source_runs]
        stops = row_starts + column_stops[source_runs]
        return self._from_overlapping_runs(shape, starts, stops, self.run_values[source_runs])

    def nonzero(self) -> tuple[NDArray[np.intp], ...]:
        """Return the coordinates of the non-zero pixels, as `numpy.nonzero` does.

        Returns
        -------
        tuple of numpy.ndarray
            One index array for each axis.
        """
        _, flat_indices = expand_ranges(self.starts, self.stops)
        return np.unravel_index(flat_indices, self.shape)

    def read_region(self, region: Region) -> NDArray[Any]:
        """Decode a region.

        Parameters
        ----------
        region
            A non-empty slice for every axis.

        Returns
        -------
        numpy.ndarray
            The dense values of `region`.
        """
        shape = get_region_shape(region)
        width = shape[-1]
        leading_indices = [np.arange(span.start, span.stop) for span in region[:-1]]
        first_pixels = np.ix_(*leading_indices, [region[-1].start])
        row_starts = np.ravel_multi_index(first_pixels, self.shape).ravel()
        row_indices, run_indices = expand_ranges(
            np.searchsorted(self.stops, row_starts, "right"),
            np.searchsorted(self.starts, row_starts + width),
        )
        # The flattened output alternates between gaps and runs.
        edges = np.stack([self.starts[run_indices], self.stops[run_indices]])
        edges = (edges - row_starts[row_indices]).clip(0, width)
        edges = (edges + row_indices * width).T.ravel()
        values = np.zeros(len(edges) + 1, self.dtype)
        values[1::2] = self.run_values[run_indices]
        lengths = np.diff(edges, prepend=0, append=math.prod(shape))
        block: NDArray[Any] = values.repeat(lengths).reshape(shape)
        return block

    @classmethod
    def _from_overlapping_runs(
        cls, shape: Sequence[int], starts: NDArray[Any], stops: NDArray[Any], values: NDArray[Any]
    ) -> SparseLabels:
        """Create an array of `shape` from runs that may overlap. Later runs take precedence."""
        edges = np.unique(np.concatenate([starts, stops]))
        run_indices, segment_indices = expand_ranges(
            np.searchsorted(edges, starts), np.searchsorted(edges, stops)
        )
        last_runs = np.full(len(edges), -1)
        np.maximum.at(last_runs, segment_indices, run_indices)
        covered = np.flatnonzero(last_runs >= 0)
        segments = (edges[covered], edges[covered + 1], values[last_runs[covered]])
        return cls(shape, *merge_runs([segments], shape))


def encode_runs(region: Region, block: NDArray[Any], shape: Sequence[int]) -> Runs:
    """Return the runs, including zeros, of `block`, which is `region` of an array of `shape`."""
    local_starts = find_run_starts(block)
    local_coordinates = np.unravel_index(local_starts, block.shape)
    coordinates = [
        indices + span.start for indices, span in zip(local_coordinates, region, strict=True)
    ]
    starts = np.ravel_multi_index(coordinates, tuple(shape)).astype(np.int64)
    lengths = np.diff(local_starts, append=block.size)
    return starts, starts + lengths, _convert_to_integers(block[local_coordinates])


def merge_runs(parts: Sequence[Runs], shape: Sequence[int]) -> Runs:
    """Sort the disjoint runs of `parts`, and merge adjacent equal runs within rows of `shape`."""
    starts, stops, values = _concatenate_runs(parts)
    order = starts.argsort(kind="stable")
    starts = starts[order]
    stops = stops[order]
    values = values[order]
    is_first = starts % shape[-1] == 0
    is_first[1:] |= (starts[1:] != stops[:-1]) | (values[1:] != values[:-1])
    is_first[:1] = True
    is_last = np.roll(is_first, -1)
    return starts[is_first], stops[is_last], values[is_first]


def expand_ranges(starts: NDArray[Any], stops: NDArray[Any]) -> tuple[Int64Array, Int64Array]:
    """Return the range index and the value of each element of the ranges ``starts:stops``."""
    lengths = stops - starts
    range_indices = np.arange(len(lengths)).repeat(lengths)
    offsets = stops - lengths.cumsum()
    return range_indices, np.arange(len(range_indices)) + offsets[range_indices]


def _concatenate_runs(parts: Sequence[Runs]) -> Runs:
    starts, stops, values = zip(*parts, strict=True)
    return np.concatenate(starts), np.concatenate(stops), np.concatenate(values)


def _rescale_ranges(
    starts: NDArray[Any], stops: NDArray[Any], old_length: int, new_length: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Map the ranges ``starts:stops`` from an axis of `old_length` to one of `new_length`."""
    denominator = 2 * old_length
    if new_length < old_length:
        # Keep every new pixel that contains an old pixel's centre, so no range becomes empty.
        new_starts = (2 * starts + 1) * new_length // denominator
        new_stops = (2 * stops - 1) * new_length // denominator + 1
    else:
        # Keep the new pixels whose centres lie in the range.
        new_starts = -((old_length - 2 * new_length * starts) // denominator)
        new_stops = -((old_length - 2 * new_length * stops) // denominator)
    return new_starts, new_stops


def _select_dtype(values: Int64Array) -> np.dtype[Any]:
    """Return the smallest integer dtype that represents `values` and 0."""
    min_value = int(values.min(initial=0))
    max_value = int(values.max(initial=0))
    if min_value < 0:
        return np.min_scalar_type(-max(max_value + 1, -min_value))
    return np.min_scalar_type(max_value)


def _convert_to_integers(values: NDArray[Any]) -> Int64Array:
    """Return `values` as int64, or raise `InputError` if any is fractional or exceeds 32 bits."""
    is_valid = np.abs(values) < 2**31
    if values.dtype.kind == "f":
        is_valid &= values == np.floor(values)
    if not is_valid.all():
        raise InputError(
            f"Label values must be integers of magnitude below 2**31, but one is "
            f"{values[~is_valid][0]}. Use 0 for unlabelled pixels, and class IDs from 1."
        )
    return values.astype(np.int64)
