"""A multiscale output buffer that is written tile by tile, for a file or for a layer."""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.image.raster import Array, Raster, Region
from ..core.legend import Classes
from ..core.parallel import Progress

SOFTWARE_NAME = "napari-texseg"
"""The creator recorded in output files, by which a later run distinguishes them from inputs."""

CHUNK_SHAPES = {2: (512, 512), 3: (16, 128, 128)}
"""The chunk shape of a buffer on disk, by the number of spatial axes."""

MAX_UNCOMPRESSED_PIXEL_COUNT = 2**26
"""A layer with more pixels is stored as a compressed pyramid."""

_MAX_COARSEST_SIZE = 1024


class WritableArray(Array, Protocol):
    """An array that supports assignment to a region."""

    @property
    def size(self) -> int: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...


class PyramidBuffer:
    """Labels, or a stack of `map_count` maps, that cover `image`.

    `levels` are its arrays, finest first, and `raster` describes the finest. For a file, the axes
    are a subsequence of ``TCZYX``, and each level halves Y and X.
    """

    def __init__(self, image: Raster, dtype: DTypeLike, map_count: int | None = None) -> None:
        lengths = {}
        if image.n_planes > 1:
            lengths["T"] = image.n_planes
        if map_count is not None:
            lengths["C"] = map_count
        lengths.update(zip(image.spatial_axes, image.shape, strict=True))
        self._allocate_levels(image, "".join(lengths), tuple(lengths.values()), dtype)

    @staticmethod
    def create_for_display(image: Raster, dtype: DTypeLike) -> PyramidBuffer:
        """Return a buffer with the label axes of `image`, with one level unless it is large."""
        return _LayerPyramidBuffer(image, dtype)

    def write_region(self, plane: int, region: Region, block: NDArray[Any]) -> None:
        """Write `block` to `region` of `plane`, in every level."""
        for index in range(len(self.levels)):
            self._write_level(index, plane, region, block)

    def finalise_levels(self, progress: Progress) -> list[Raster]:
        """Return the levels as rasters, each with its pixel size."""
        axes = self.raster.spatial_axes
        finest_spacing = self.raster.spacing or (1.0,) * len(axes)
        rasters = [self.raster]
        for data, steps in zip(self.levels[1:], self._steps[1:], strict=True):
            spacing = tuple(
                size * steps[axis] for axis, size in zip(axes, finest_spacing, strict=True)
            )
            rasters.append(replace(self.raster, data=data, spacing=spacing))
        return rasters

    def _allocate_levels(
        self, image: Raster, axes: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        # `_steps` has the downsampling factor of each level, by axis letter.
        self._steps = [dict.fromkeys(axes, 1)]
        self.levels = [self._allocate_array(0, axes, shape, dtype)]
        while halved_axes := self._select_axes_to_halve(image, dict(zip(axes, shape, strict=True))):
            factors = {axis: 2 if axis in halved_axes else 1 for axis in axes}
            shape = tuple(
                math.ceil(length / factors[axis]) for axis, length in zip(axes, shape, strict=True)
            )
            self._steps.append({axis: self._steps[-1][axis] * factors[axis] for axis in axes})
            self.levels.append(self._allocate_array(len(self.levels), axes, shape, dtype))
        self.raster = Raster(self.levels[0], axes, image.spacing, unit=image.unit)

    def _select_axes_to_halve(self, image: Raster, lengths: dict[str, int]) -> str:
        return "YX" if max(lengths["Y"], lengths["X"]) > _MAX_COARSEST_SIZE else ""

    def _allocate_array(
        self, index: int, axes: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> WritableArray:
        return np.zeros(shape, dtype)

    def _write_level(self, index: int, plane: int, region: Region, block: NDArray[Any]) -> None:
        """Subsample `block`, which covers `region` of `plane`, into level `index`."""
        axes = self.raster.axes
        spans = {"C": slice(0, len(block))} if "C" in axes else {}
        spans.update(zip(self.raster.spatial_axes, region, strict=True))
        source = []
        target = {}
        for axis, span in spans.items():
            # The level keeps the pixels whose coordinates are multiples of its step.
            step = self._steps[index][axis]
            source.append(slice(-span.start % step, None, step))
            target[axis] = slice(math.ceil(span.start / step), math.ceil(span.stop / step))
        time_indices = iter(self.raster.unravel_plane_index(plane))
        key = tuple(next(time_indices) if axis == "T" else target.get(axis, 0) for axis in axes)
        axis_order = [list(spans).index(axis) for axis in axes if axis in spans]
        self.levels[index][key] = block[tuple(source)].transpose(axis_order)


class _LayerPyramidBuffer(PyramidBuffer):
    """Halves the longest axes, including Z, so that a volume's coarsest level can be rendered."""

    def __init__(self, image: Raster, dtype: DTypeLike) -> None:
        self._allocate_levels(image, image.label_axes, image.label_shape, dtype)

    def _select_axes_to_halve(self, image: Raster, lengths: dict[str, int]) -> str:
        spatial_shape = [lengths[axis] for axis in image.spatial_axes]
        is_coarsest = math.prod(spatial_shape) <= _MAX_COARSEST_SIZE**2
        if is_coarsest or not is_large_shape(image.label_shape):
            return ""
        return "".join(
            axis for axis in image.spatial_axes if 2 * lengths[axis] >= max(spatial_shape)
        )

    def _allocate_array(
        self, index: int, axes: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> WritableArray:
        if not is_large_shape(shape):
            return np.zeros(shape, dtype)
        import zarr

        longest_axes = np.argsort(shape, kind="stable")[-2:]
        chunk_size = CHUNK_SHAPES[2][0]
        chunks = tuple(chunk_size if axis in longest_axes else 1 for axis in range(len(shape)))
        return zarr.create_array({}, shape=shape, chunks=chunks, dtype=np.dtype(dtype))


def is_large_shape(shape: tuple[int, ...]) -> bool:
    """Return whether a layer of `shape` is stored compressed.

    Examples
    --------
    >>> from napari_texseg.file_io.pyramid_buffer import is_large_shape
    >>> is_large_shape((20000, 20000))
    True
    """
    return math.prod(shape) > MAX_UNCOMPRESSED_PIXEL_COUNT


def count_pixels(raster: Raster) -> int:
    """Return the number of pixels in all planes of `raster`."""
    return math.prod(raster.label_shape)


def parse_hex_colour(colour: str) -> list[int]:
    """Return the red, green and blue components of `colour`, which is ``#rrggbb``."""
    return list(bytes.fromhex(colour[1:7]))


def build_palette(classes: Classes, size: int) -> NDArray[np.uint8]:
    """Return the RGB colour of each label below `size`. Labels not in `classes` are black."""
    colours = np.zeros((size, 3), np.uint8)
    colours[list(classes.ids)] = [parse_hex_colour(colour) for colour in classes.colours]
    return colours
