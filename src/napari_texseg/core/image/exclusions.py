"""The mask of all pixels that are excluded from the analysis."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .lazy import LazyArray
from .raster import Array, Raster, Region
from .regions import get_region_shape
from .signature import ImageSignature


def find_excluded_pixels(image: Array | Raster, channels: Sequence[int] | None = None) -> Array:
    """Return the mask of the pixels that get label 0.

    These are masked (which includes a file's information bar and declared no-data), transparent,
    not finite, part of a burnt-in scale bar with its label, or a no-data value such as -9999.

    Parameters
    ----------
    image
        An array or a `Raster`.
    channels
        The indices of the analysed channels, as in `Settings.channels`. Default: all.

    Returns
    -------
    Array
        A lazy boolean array with the shape of the labels. Slice it, or pass it to `numpy.asarray`.

    Examples
    --------
    >>> heights = np.random.default_rng(0).normal(500, 20, (64, 64))
    >>> heights[:10] = -9999
    >>> int(np.count_nonzero(ts.find_excluded_pixels(heights)))
    640
    >>> int(np.count_nonzero(ts.find_excluded_pixels(ts.Raster.of(heights, keep_overlays=True))))
    0
    """
    raster = Raster.of(image)
    signature = ImageSignature.from_raster(raster, None if channels is None else tuple(channels))
    return _ExclusionMask(raster, signature)


class _ExclusionMask(LazyArray):
    """True where `signature` reads a pixel of `raster` as invalid, with the axes of the labels."""

    def __init__(self, raster: Raster, signature: ImageSignature) -> None:
        super().__init__(raster.label_shape, bool)
        self._raster = raster
        self._signature = signature

    def read_region(self, region: Region) -> NDArray[Any]:
        raster = self._raster
        frame_axes = [index for index, axis in enumerate(raster.label_axes) if axis == "T"]
        spatial_axes = [raster.label_axes.index(axis) for axis in raster.spatial_axes]
        spatial_region = tuple(region[axis] for axis in spatial_axes)
        frame_shape = [self.shape[axis] for axis in frame_axes]
        frame_ranges = [range(region[axis].start, region[axis].stop) for axis in frame_axes]
        excluded = np.zeros(get_region_shape(region), bool)
        # A Z axis of length one is in neither list, and follows the T axes.
        destinations = [*range(len(frame_axes)), *range(-len(spatial_axes), 0)]
        frames = np.moveaxis(excluded, frame_axes + spatial_axes, destinations)
        for coordinates in itertools.product(*frame_ranges):
            plane = int(np.ravel_multi_index(coordinates, frame_shape)) if coordinates else 0
            _, valid = self._signature.read_region(raster, plane, spatial_region)
            if valid is not None:
                offsets = map(range.index, frame_ranges, coordinates, strict=True)
                frames[*offsets] = ~valid
        return excluded
