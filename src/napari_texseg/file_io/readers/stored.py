"""The reader interface: an image's calibration, and lazy arrays of its pixels."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ...core.errors import InputError, convert_read_errors
from ...core.fingerprints import get_file_state
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region
from ...core.image.regions import get_region_shape
from ...core.image.units import UNITS, normalise_unit
from ..calibration import Calibration, Lengths, convert_to_common_unit
from ..refs import ImageRef

_MAX_SPACING_VARIATION = 0.05


@dataclass(frozen=True)
class StoredImage:
    """An image as it is stored in its file.

    Attributes
    ----------
    calibration
        The file's metadata.
    levels
        Lazy arrays, finest first, that pickle without their pixels.
    files
        Every file that the image is read from, or nothing if that is only the opened file.
    may_have_bar
        Whether instruments draw an information bar on images of this kind.
    may_be_planes
        Whether the Z axis is only the format's default, and may index unrelated images instead.
    """

    calibration: Calibration
    levels: Sequence[Array]
    files: tuple[Path, ...] = ()
    may_have_bar: bool = False
    may_be_planes: bool = False

    def replace_calibration(self, **changes: Any) -> StoredImage:
        """Return a copy with `changes` applied to the fields of its calibration."""
        return replace(self, calibration=replace(self.calibration, **changes))


class Reader(Protocol):
    """A module that reads one format.

    The message of an `InputError` that it raises is appended to "Cannot read FILE: ".
    """

    def list_series(self, path: Path) -> list[ImageRef]:
        """List the images in `path`, excluding previews. A single-image format omits this."""

    def open_image(self, path: Path, series: int) -> StoredImage:
        """Open image `series` of `path`. Raise `IndexError` if there is no such series."""


def build_image_refs(path: Path, titles: Iterable[str]) -> list[ImageRef]:
    """Return a reference to a series of `path` for each of `titles`, indexed from 0."""
    return [ImageRef(path, series, title) for series, title in enumerate(titles)]


def is_preview(title: str | None) -> bool:
    """Return whether `title` is a scanner's name for a slide label, overview or thumbnail."""
    pattern = r"(?i)(label|macro|overview|thumbnail|preview)( image)?"
    return re.fullmatch(pattern, title or "") is not None


def build_stored_image(
    levels: Sequence[Array],
    axes: Iterable[str] | None,
    lengths: Lengths,
    channel_names: Iterable[object] = (),
) -> StoredImage:
    """Return an image of `levels`, with a format's `axes` converted to ``TZYXCS``.

    Axes of length 1 are dropped, and unknown axes become T. `lengths` is the pixel size.
    """
    lengths = {
        axis: (size, unit)
        for axis, (size, unit) in lengths.items()
        if normalise_unit(unit) in UNITS
    }
    if axes is None:
        sizes, unit = convert_to_common_unit(lengths)
        return StoredImage(Calibration(levels[0].shape, None, sizes, unit), levels)
    singleton_axes = {index: 0 for index, length in enumerate(levels[0].shape) if length == 1}
    letters = "".join(
        axis if axis in ("Z", "Y", "X", "C", "S") else "T"
        for index, axis in enumerate(axes)
        if index not in singleton_axes
    )
    if singleton_axes:
        levels = [IndexedArray(level, singleton_axes) for level in levels]
    notes = []
    if re.search("Z[^Y]*X", letters):  # scanned along X and then Z
        letters = letters.translate(str.maketrans("YZ", "ZY"))
        swapped_axes = {"Y": "Z", "Z": "Y"}
        lengths = {swapped_axes.get(axis, axis): length for axis, length in lengths.items()}
        notes.append("It was scanned in vertical (XZ) sections, so its rows are depths.")
    if "Y" not in letters or "X" not in letters:
        raise InputError("it contains a line or a spectrum, not an image with Y and X axes")
    if "C" in letters and "S" in letters:
        letters = letters.replace("C", "T")
        notes.append("Each of its channels is a colour image, and was read as a separate plane.")
    shape = levels[0].shape
    names = normalise_channel_names(channel_names, letters, shape)
    sizes, unit = convert_to_common_unit(lengths)
    calibration = Calibration(shape, letters, sizes, unit, channel_names=names, notes=tuple(notes))
    return StoredImage(calibration, levels)


def normalise_channel_names(
    names: Iterable[object], axes: str | None, shape: Sequence[int]
) -> tuple[str, ...] | None:
    """Return `names` as strings, or None unless each of several channels has a distinct name."""
    texts = tuple(str(name or "").strip() for name in names)
    channel_count = shape[axes.index("C")] if axes and "C" in axes else 0
    distinct_count = len(set(texts) - {""})
    return texts if 1 < channel_count == len(texts) == distinct_count else None


def check_file_size(path: Path, required_size: int) -> None:
    """Raise `InputError` if the file `path` has fewer than `required_size` bytes."""
    file_size = path.stat().st_size
    if required_size > file_size:
        raise InputError(
            f"it has {file_size} bytes, but its header requires {required_size}, so it is "
            "probably truncated"
        )


def compute_slice_spacing(depths: Sequence[float]) -> tuple[float, tuple[str, ...]]:
    """Return the mean distance between the sorted `depths` in mm, and a note if it is uneven."""
    steps = np.abs(np.diff(depths))
    note = (
        f"Its slices are {steps.min():g} to {steps.max():g} mm apart, so some may be missing. "
        "The mean spacing was used."
    )
    is_uneven = np.ptp(steps) > _MAX_SPACING_VARIATION * steps.mean()
    return round(float(steps.mean()), 6), (note,) if is_uneven else ()


def open_cached[Handle](opener: Callable[[Path], Handle], path: Path) -> Handle:
    """Return ``opener(path)``, cached for later tiles while the file is unchanged."""
    handle: Handle = _call_opener(opener, path.absolute(), get_file_state(path))
    return handle


@lru_cache(maxsize=4)
def _call_opener(opener: Callable[[Path], Any], path: Path, file_state: Hashable) -> Any:
    return opener(path)


class FileArray(LazyArray):
    """An array that calls ``read_block(path, index, region)`` for each index of its leading axes.

    `region` has a slice for each axis after the first `leading_axis_count`. `read_block` must be
    picklable.
    """

    def __init__(
        self,
        path: Path,
        shape: Sequence[int],
        dtype: DTypeLike,
        read_block: Callable[[Path, tuple[int, ...], Region], ArrayLike],
        leading_axis_count: int = 0,
    ) -> None:
        super().__init__(shape, np.dtype(dtype).newbyteorder("="))
        self.path = path.absolute()
        self._read_block = read_block
        self._leading_axis_count = leading_axis_count

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.empty(get_region_shape(region), self.dtype)
        leading_spans = region[: self._leading_axis_count]
        inner_region = region[self._leading_axis_count :]
        file_indices = itertools.product(*(range(span.start, span.stop) for span in leading_spans))
        block_indices = np.ndindex(block.shape[: len(leading_spans)])
        with convert_read_errors(self.path):
            for file_index, block_index in zip(file_indices, block_indices, strict=True):
                block[block_index] = self._read_block(self.path, file_index, inner_region)
        return block


class RawArray(LazyArray):
    """An uncompressed, contiguous array at byte `offset` of the file `path`."""

    def __init__(self, path: Path, offset: int, shape: Sequence[int], dtype: DTypeLike) -> None:
        super().__init__(shape, np.dtype(dtype).newbyteorder("="))
        self.path = path.absolute()
        self.offset = offset
        self.stored_dtype = np.dtype(dtype)
        check_file_size(path, offset + self.size * self.dtype.itemsize)

    def read_region(self, region: Region) -> NDArray[Any]:
        with convert_read_errors(self.path):
            # A new memory map for each read keeps earlier pages from staying resident.
            memory_map = np.memmap(self.path, self.stored_dtype, "r", self.offset, self.shape)
            return np.array(memory_map[region], self.dtype)


class IndexedArray(LazyArray):
    """`source` indexed along some axes, each by an integer (which drops the axis) or by a list."""

    def __init__(self, source: Array, indices: Mapping[int, int | list[int]]) -> None:
        self.source = source
        self.indices = [
            indices.get(axis, range(length)) for axis, length in enumerate(source.shape)
        ]
        shape = [len(index) for index in self.indices if not isinstance(index, int)]
        super().__init__(shape, source.dtype)

    def read_region(self, region: Region) -> NDArray[Any]:
        spans = iter(region)
        requested = [
            index if isinstance(index, int) else index[next(spans)] for index in self.indices
        ]
        bounding_key = tuple(
            index if isinstance(index, int) else slice(min(index), max(index) + 1)
            for index in requested
        )
        block = np.asarray(self.source[bounding_key])
        sequences = [index for index in requested if not isinstance(index, int)]
        for axis, indices in enumerate(sequences):
            if isinstance(indices, list):
                block = block.take(np.subtract(indices, min(indices)), axis)
        return block
