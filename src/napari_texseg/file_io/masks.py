"""Lazy masks that combine a crop, an information bar, a user's mask and a file's no-data mask."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.lazy import LazyArray, ResampledArray
from ..core.image.raster import Array, Raster, Region
from ..core.image.regions import get_region_shape
from .calibration import Calibration

Crop = tuple[int, int, int, int]
"""Top, left, bottom and right, in pixels of the finest level. Bottom and right are exclusive."""


def apply_masks(
    levels: Sequence[Raster],
    mask: Array | None,
    crop: Crop | None = None,
    calibration: Calibration | None = None,
    keep_bar: bool = False,
) -> tuple[Raster, ...]:
    """Return `levels` with the pixels outside `mask` and `crop` masked.

    The missing data of `calibration` is masked too, and its information bar unless `keep_bar`,
    which also sets `Raster.keep_overlays`.

    Examples
    --------
    >>> from napari_texseg.file_io.masks import apply_masks
    >>> (level,) = apply_masks([ts.Raster.of(np.ones((8, 8)))], None, crop=(0, 0, 4, 8))
    >>> int(level.mask.sum())
    32
    """
    if keep_bar:
        levels = [replace(level, keep_overlays=True) for level in levels]
    content_rows = None if calibration is None or keep_bar else calibration.content_rows
    create_valid_mask = None if calibration is None else calibration.valid_mask_factory
    if all(source is None for source in (mask, crop, content_rows, create_valid_mask)):
        return tuple(levels)
    height, width = levels[0].shape[-2:]
    top, left, bottom, right = crop or (0, 0, height, width)
    if not (0 <= top < bottom <= height and 0 <= left < right <= width):
        raise InputError(
            f"crop must be a non-empty box inside the image of {height} rows and {width} columns, "
            f"but it is (top {top}, left {left}, bottom {bottom}, right {right})."
        )
    if content_rows is not None:
        top = max(top, content_rows[0])
        bottom = min(bottom, content_rows[1])
    mask_axes = [] if mask is None else _find_mask_axes(levels[0], mask, len(levels) > 1)

    def build_level_mask(level: Raster) -> Array:
        level_height, level_width = level.shape[-2:]
        crop_slices = {
            "Y": slice(round(top * level_height / height), round(bottom * level_height / height)),
            "X": slice(round(left * level_width / width), round(right * level_width / width)),
        }
        masks: list[tuple[Array, list[int]]] = []
        if mask is not None:
            shape = [level.label_shape[axis] for axis in mask_axes]
            masks.append((ResampledArray(mask, shape), mask_axes))
        if create_valid_mask is not None:
            plane_axes = [level.label_axes.index(axis) for axis in "YX"]
            masks.append((create_valid_mask((level_height, level_width)), plane_axes))
        combined = CropMask(level, crop_slices, masks)
        return combined if level.is_lazy else combined[...]

    return tuple(replace(level, mask=build_level_mask(level)) for level in levels)


class CropMask(LazyArray):
    """A mask of the label shape of `raster`: True inside `crop_slices` where all `masks` are set.

    `crop_slices` is keyed by axis letter. Each mask is paired with the indices of its label axes.
    """

    def __init__(
        self, raster: Raster, crop_slices: dict[str, slice], masks: list[tuple[Array, list[int]]]
    ) -> None:
        super().__init__(raster.label_shape, bool)
        self.axes = raster.label_axes
        self.crop_slices = crop_slices
        self.masks = masks

    def get_crop_region(self, axes: str, shape: Sequence[int]) -> Region:
        """Return the crop as a region of an array with `axes` and `shape`."""
        return tuple(
            self.crop_slices.get(axis, slice(0, length))
            for axis, length in zip(axes, shape, strict=True)
        )

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.zeros(get_region_shape(region), bool)
        overlap = tuple(
            slice(max(crop.start - span.start, 0), max(crop.stop - span.start, 0))
            for crop, span in zip(self.get_crop_region(self.axes, self.shape), region, strict=True)
        )
        block[overlap] = True
        if not block.any():
            return block
        for mask, mask_axes in self.masks:
            values = mask[tuple(region[axis] for axis in mask_axes)]
            is_set = (values != 0) & (values == values)  # NaN is not set
            broadcast_axes = tuple(axis for axis in range(self.ndim) if axis not in mask_axes)
            block &= np.expand_dims(is_set, broadcast_axes)
        return block


def _find_mask_axes(finest: Raster, mask: Array, allow_resampling: bool) -> list[int]:
    """Return the label axes of `finest` that `mask` has: all, the spatial ones, or Y and X.

    With `allow_resampling`, `mask` may have any resolution with the image's aspect ratio.
    """
    for letters in ("TZYX", finest.spatial_axes, "YX"):
        axes = [index for index, axis in enumerate(finest.label_axes) if axis in letters]
        shape = tuple(finest.label_shape[axis] for axis in axes)
        if mask.shape == shape:
            return axes
        if allow_resampling and mask.ndim == len(shape):
            mask_ratio = mask.shape[-2] / mask.shape[-1]
            image_ratio = shape[-2] / shape[-1]
            if math.isclose(mask_ratio, image_ratio, rel_tol=2 / min(mask.shape[-2:])):
                return axes
    raise InputError(
        f"mask has shape {mask.shape}, but it must have the shape of the image's labels, "
        f"{finest.label_shape}, or of a single plane."
    )
