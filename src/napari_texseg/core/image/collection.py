"""Normalisation of one image or many, with their metadata, to a sequence of rasters."""

from collections.abc import Sequence
from numbers import Number
from typing import Any, overload

from ..errors import InputError
from .raster import Array, Raster


class RasterList(Sequence[Raster]):
    """A sequence that validates each image on access, so `images` may load them one at a time.

    Each of `axes`, `spacing`, `mask` and `hints` is either one value for all images, or a list
    with one value for each image.
    """

    def __init__(self, images: Any, axes: Any, spacing: Any, mask: Any, hints: Any = None) -> None:
        self._has_image_sequence = _is_sequence(images)
        self._images = images if self._has_image_sequence else [images]
        if len(self._images) == 0:
            raise InputError("images must contain at least one image, but it is empty.")
        self._axes = self._broadcast_argument("axes", axes)
        self._spacings = self._broadcast_argument("spacing", spacing)
        self._masks = self._broadcast_argument("mask", mask)
        self.hints: Sequence[Array | None] = self._broadcast_argument("hints", hints)
        self._rasters: dict[int, Raster] = {}

    def __len__(self) -> int:
        return len(self._images)

    @overload
    def __getitem__(self, index: int) -> Raster: ...
    @overload
    def __getitem__(self, index: slice) -> list[Raster]: ...
    def __getitem__(self, index: int | slice) -> Raster | list[Raster]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        raster = self._rasters.get(index)
        if raster is None:
            raster = Raster.of(*self.get_raw_arguments(index))
        # A list already keeps its images in memory, and a reused raster keeps its overlay cache.
        if isinstance(self._images, list | tuple):
            self._rasters[index] = raster
        return raster

    def get_raw_arguments(self, index: int) -> tuple[Any, ...]:
        """Return the unvalidated image, axes, spacing and mask at `index`."""
        return self._images[index], self._axes[index], self._spacings[index], self._masks[index]

    def _broadcast_argument(self, name: str, value: Any) -> Sequence[Any]:
        """Return one element for each image from `value`, the argument of the parameter `name`."""
        is_per_image = self._has_image_sequence and _is_sequence(value)
        if is_per_image and name == "spacing":
            is_per_image = not all(isinstance(element, Number) for element in value)
        if not is_per_image:
            return [value] * len(self)
        if len(value) != len(self):
            raise InputError(
                f"{name} must have one entry for each image, but there are {len(self)} images "
                f"and {len(value)} entries. Use None for an image that has none."
            )
        return list(value)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)
