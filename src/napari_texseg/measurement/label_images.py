"""Read one or more label images tile by tile, in bounded memory."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.raster import Array, Raster, Region
from ..core.image.units import UNITS, convert_length
from ..core.label_tiles import read_label_tile, split_label_plane
from ..core.parallel import Progress, ignore_progress, imap_parallel

type LabelInput = Array | Raster | Sequence[Array | Raster]
"""The labels of one image, or of several."""

type SpacingInput = Sequence[float] | Sequence[Sequence[float] | None] | None
"""One pixel size for all images, or one for each."""

type MaskInput = Array | Sequence[Array | None] | None
"""One mask for all images, or one for each."""

_PROGRESS_STAGE = "Reading the labels"


class LabelTile(NamedTuple):
    """One tile of the labels of image number `image`. Masked pixels are 0."""

    image: int
    raster: Raster
    plane: int
    region: Region
    labels: NDArray[Any]

    def to_image_positions(self, flat_indices: NDArray[Any]) -> NDArray[np.int64]:
        """Convert `flat_indices` of the tile to rows of indices into the full label array."""
        tile_indices = np.unravel_index(flat_indices, self.labels.shape)
        positions = np.tile(self._compute_origin(), (len(flat_indices), 1))
        positions[:, self._get_spatial_columns()] += np.transpose(tile_indices)
        return positions

    def look_up_labels(self, positions: NDArray[Any]) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Return which `positions` of the full label array are in the tile, and their labels."""
        columns = self._get_spatial_columns()
        extent = np.ones(positions.shape[1], int)
        extent[columns] = self.labels.shape
        offsets = positions - self._compute_origin()
        is_inside = ((offsets >= 0) & (offsets < extent)).all(axis=1)
        return is_inside, self.labels[tuple(offsets[is_inside][:, columns].T)]

    def _get_spatial_columns(self) -> list[int]:
        return [self.raster.label_axes.index(axis) for axis in self.raster.spatial_axes]

    def _compute_origin(self) -> NDArray[np.int64]:
        time_indices = iter(self.raster.unravel_plane_index(self.plane))
        origin = [next(time_indices) if axis == "T" else 0 for axis in self.raster.label_axes]
        for column, span in zip(self._get_spatial_columns(), self.region, strict=True):
            origin[column] = span.start
        return np.array(origin, np.int64)


class LabelImages:
    """The `labels`, `spacing` and `mask` arguments of a public call, as a sequence of rasters.

    A sequence of labels is accessed one image at a time, so it may compute its items on demand.
    """

    def __init__(
        self, labels: LabelInput, spacing: SpacingInput = None, mask: MaskInput = None
    ) -> None:
        self._labels = labels if isinstance(labels, Sequence) else [labels]
        image_count = len(self._labels)
        if image_count == 0:
            raise InputError("labels must contain at least one image, but it is empty.")

        self._spacings: Sequence[Any]
        if spacing is None or all(isinstance(size, Number) for size in spacing):
            self._spacings = [spacing] * image_count
        else:
            self._spacings = spacing

        self._masks: Sequence[Any]
        if isinstance(labels, Sequence) and isinstance(mask, Sequence):
            self._masks = mask
        else:
            self._masks = [mask] * image_count

        for name, values in (("spacing", self._spacings), ("mask", self._masks)):
            if len(values) != image_count:
                raise InputError(
                    f"{name} must be one value for all images or one for each of the "
                    f"{image_count}, but it has {len(values)} entries."
                )

    def __len__(self) -> int:
        return len(self._labels)

    def get_raster(self, index: int) -> Raster:
        """Return the labels of image `index` with their axes, pixel size and mask."""
        labels = self._labels[index]
        spacing = self._spacings[index]
        mask = self._masks[index]
        if isinstance(labels, Raster):
            return Raster.of(labels, None, spacing, mask)
        axis_count = np.ndim(labels)
        if axis_count < 2:
            raise InputError(
                f"labels must have at least 2 axes, but those of image {index} have {axis_count}. "
                "Pass an array from `predict`, or a list of such arrays."
            )
        is_planar = (spacing is not None and len(spacing) == 2) or np.ndim(mask) == 2
        spatial_axes = "YX" if is_planar else "ZYX"[-axis_count:]
        return Raster.of(labels, spatial_axes.rjust(axis_count, "T"), spacing, mask)

    def map_tiles[Result](
        self, function: Callable[[LabelTile], Result], progress: Progress | None = None
    ) -> Iterator[Result]:
        """Yield ``function(tile)`` for each tile of each image in order, computed in parallel."""
        report_progress = progress or ignore_progress
        for index in range(len(self)):
            report_progress(_PROGRESS_STAGE, index / len(self))
            raster = self.get_raster(index)
            regions = split_label_plane(raster, raster.data)
            tiles = [(plane, region) for plane in range(raster.n_planes) for region in regions]
            results = imap_parallel(partial(_apply_to_tile, function, index, raster), tiles)
            for done_count, result in enumerate(results, 1):
                yield result
                report_progress(_PROGRESS_STAGE, (index + done_count / len(tiles)) / len(self))


def _apply_to_tile[Result](
    function: Callable[[LabelTile], Result], index: int, raster: Raster, tile: tuple[int, Region]
) -> Result:
    plane, region = tile
    labels = read_label_tile(raster, raster.data, plane, region)
    if raster.mask is not None:
        labels = labels * raster.read_mask(plane, region)
    return function(LabelTile(index, raster, plane, region, labels))


class PixelSize(NamedTuple):
    """The area of a pixel or the volume of a voxel, and its unit, such as ``"µm^2"``."""

    size: float
    unit: str

    @classmethod
    def from_raster(cls, raster: Raster) -> PixelSize:
        """Return the pixel size of `raster`, converted to micrometres if its unit is known."""
        if raster.spacing is None:
            return cls(1.0, "unknown")
        source_unit = raster.unit or ""
        target_unit = "µm" if source_unit in UNITS else source_unit
        lengths = [convert_length(length, source_unit, target_unit) for length in raster.spacing]
        return cls(math.prod(lengths), f"{target_unit}^{len(lengths)}")


def are_comparable(sizes: Sequence[PixelSize]) -> bool:
    """Return whether all `sizes` have the same unit."""
    return len({size.unit for size in sizes}) == 1


def compute_pixel_weights(sizes: Sequence[PixelSize]) -> NDArray[np.float64]:
    """Return the weight of one pixel of each image: its size, or 1 if the units differ."""
    if not are_comparable(sizes):
        return np.ones(len(sizes))
    return np.array([size.size for size in sizes], float)
