"""Read one file for each channel as one image, by a path with a ``{channel}`` placeholder."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region
from ...core.image.regions import get_region_shape
from ..calibration import MaskFactory
from ..channel_patterns import find_channel_files
from ..pyramid_buffer import SOFTWARE_NAME
from ..refs import get_natural_sort_key
from .slices import open_slice
from .stored import StoredImage

_HEADER_BYTES = 2**16


class _StackedArray(LazyArray):
    """`arrays` stacked along a new first axis."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        dtype = np.result_type(*(array.dtype for array in arrays))
        super().__init__((len(arrays), *arrays[0].shape), dtype)
        self.arrays = arrays

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.empty(get_region_shape(region), self.dtype)
        for plane, array in zip(block, self.arrays[region[0]], strict=True):
            plane[...] = array[region[1:]]
        return block


class _ReducedArray(LazyArray):
    """`source` reduced along `axis` by `function`."""

    def __init__(self, source: Array, axis: int, function: np.ufunc) -> None:
        super().__init__(source.shape[:axis] + source.shape[axis + 1 :], source.dtype)
        self.source = source
        self.axis = axis
        self.function = function

    def read_region(self, region: Region) -> NDArray[Any]:
        block = self.source[(*region[: self.axis], slice(None), *region[self.axis :])]
        return np.asarray(self.function.reduce(block, self.axis))


def open_image(path: Path, series: int) -> StoredImage:
    """Open the files that the pattern `path` matches as channels, in the order of their names."""
    matches = find_channel_files(path)
    names = [name for name, file in matches.items() if not _is_own_output(file)]
    names.sort(key=get_natural_sort_key)
    files = [matches[name] for name in names]
    if len(files) < 2:
        found = f"only {files[0].name}" if files else "no file"
        raise InputError(
            f"it must match one file for each of several channels, but matches {found}"
        )
    images = [_open_channel(file) for file in files]
    for file, image in zip(files, images, strict=True):
        for field in ("shape", "axes", "pixel_size", "unit", "georeference"):
            expected = getattr(images[0].calibration, field)
            if (actual := getattr(image.calibration, field)) != expected:
                raise InputError(
                    f"its channels must have the same {field}, but {file.name} has {actual} and "
                    f"{files[0].name} has {expected}"
                )
    levels = [
        _StackedArray(arrays)
        for arrays in zip(*(image.levels for image in images), strict=False)
        if len({array.shape for array in arrays}) == 1
    ]
    calibration = images[0].calibration
    factories = [factory for image in images if (factory := image.calibration.valid_mask_factory)]
    stack = images[0].replace_calibration(
        shape=levels[0].shape,
        axes=calibration.axes and "C" + calibration.axes,
        channel_names=tuple(names),
        valid_mask_factory=partial(_create_valid_mask, factories) if factories else None,
        notes=(*calibration.notes, f"Its channels are {', '.join(names)}, each from one file."),
    )
    return replace(stack, levels=levels, files=tuple(files))


def _is_own_output(file: Path) -> bool:
    with file.open("rb") as stream:
        return SOFTWARE_NAME.encode() in stream.read(_HEADER_BYTES)


def _open_channel(file: Path) -> StoredImage:
    """Open `file` without a channel axis. A pseudocoloured channel is its largest RGB component."""
    image = open_slice(file)
    shape = image.calibration.shape
    axes = image.calibration.axes or ("YX" if len(shape) == 2 else None)
    if axes is None or not {"C", "S"} & set(axes):
        return image.replace_calibration(axes=axes)
    if "C" in axes or shape[axes.index("S")] != 3:
        raise InputError(f"each file must have one channel, but {file.name} has axes {axes}")
    levels = [_ReducedArray(level, axes.index("S"), np.maximum) for level in image.levels]
    image = image.replace_calibration(
        shape=levels[0].shape,
        axes=axes.replace("S", ""),
        notes=("Its files are RGB, and each channel is the maximum of red, green and blue.",),
    )
    return replace(image, levels=levels)


def _create_valid_mask(factories: Sequence[MaskFactory], shape: tuple[int, ...]) -> Array:
    masks = _StackedArray([create_mask(shape) for create_mask in factories])
    return _ReducedArray(masks, 0, np.logical_and)
