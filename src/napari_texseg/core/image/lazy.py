"""Arrays that compute their values when sliced, and that are pickled without those values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .raster import Array, Region

_MAX_READ_PIXELS = 2**24
_CHUNK_LENGTH = 512


class LazyArray(ABC):
    """A read-only array that implements basic indexing on top of `read_region`."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(dtype)
        self.ndim = len(self.shape)
        self.size = math.prod(self.shape)
        self.chunks = tuple(min(length, _CHUNK_LENGTH) for length in self.shape)

    @abstractmethod
    def read_region(self, region: Region, /) -> NDArray[Any]:
        """Read `region`, which has a non-empty slice for every axis."""

    def __getitem__(self, key: Any) -> NDArray[Any]:
        selections = self._resolve_key(key)
        ranges = [selection for selection in selections if isinstance(selection, range)]
        if not all(ranges):
            return np.empty([len(indices) for indices in ranges], self.dtype)
        region = []
        block_key: list[slice | int] = []
        for selection in selections:
            if isinstance(selection, range):
                low, high = sorted((selection[0], selection[-1]))
                region.append(slice(low, high + 1))
                block_key.append(slice(None, None, selection.step))
            else:
                region.append(slice(selection, selection + 1))
                block_key.append(0)
        return self.read_region(tuple(region))[tuple(block_key)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def _resolve_key(self, key: Any) -> list[range | int]:
        """Convert `key` to a range or a non-negative index for each axis."""
        keys = list(key) if isinstance(key, tuple) else [key]
        if ... not in keys:
            keys.append(...)
        position = keys.index(...)
        keys[position : position + 1] = [slice(None)] * (self.ndim - len(keys) + 1)
        return [range(length)[index] for length, index in zip(self.shape, keys, strict=True)]


class ResampledArray(LazyArray):
    """The array `source`, resampled to `shape` by nearest-neighbour interpolation."""

    def __init__(self, source: Array, shape: Sequence[int]) -> None:
        super().__init__(shape, source.dtype)
        self.source = source

    def read_region(self, region: Region) -> NDArray[Any]:
        source_indices = [
            (2 * np.arange(span.start, span.stop) + 1) * old_length // (2 * new_length)
            for span, old_length, new_length in zip(
                region, self.source.shape, self.shape, strict=True
            )
        ]
        source_region = tuple(
            slice(int(indices[0]), int(indices[-1]) + 1) for indices in source_indices
        )
        source_shape = [span.stop - span.start for span in source_region]
        output_size = math.prod(map(len, source_indices))
        if math.prod(source_shape) > max(_MAX_READ_PIXELS, output_size):
            # Downsampling reads far more pixels than it returns, so bisect to bound the memory.
            return self._read_halves(region, int(np.argmax(source_shape)))
        block = np.asarray(self.source[source_region])
        for axis, indices in enumerate(source_indices):
            if self.shape[axis] != self.source.shape[axis]:
                block = block.take(indices - indices[0], axis)
        return block

    def _read_halves(self, region: Region, axis: int) -> NDArray[Any]:
        """Read `region` as two halves along `axis`."""
        span = region[axis]
        midpoint = (span.start + span.stop) // 2
        blocks = [
            self.read_region((*region[:axis], half, *region[axis + 1 :]))
            for half in (slice(span.start, midpoint), slice(midpoint, span.stop))
        ]
        return np.concatenate(blocks, axis)


class CroppedArray(LazyArray):
    """A lazy view of `region` of the array `source`."""

    def __init__(self, source: Array, region: Region) -> None:
        super().__init__([span.stop - span.start for span in region], source.dtype)
        self.source = source
        self.region = region

    def read_region(self, region: Region) -> NDArray[Any]:
        source_region = tuple(
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(self.region, region, strict=True)
        )
        return np.asarray(self.source[source_region])
