"""Rendering of small RGB previews of an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .raster import Array, Raster

_PERCENTILES = 0.2, 99.8
_MAX_SAMPLE_PIXELS = 2**16
_MAX_SAMPLE_SIDE = 2048
_MIN_CROP_WIDTH = 400
_TINTS = np.array([[0, 1, 0], [1, 0, 1], [0, 0.5, 1], [1, 0.5, 0], [0, 1, 1], [1, 1, 0]])


@dataclass(frozen=True, eq=False)
class Contrast:
    """The mapping of `channels` to RGB: contrast limits `low` and `high`, and one tint each."""

    channels: tuple[int, ...]
    low: NDArray[Any]
    high: NDArray[Any]
    tints: NDArray[Any]

    @classmethod
    def from_raster(cls, raster: Raster, channels: Sequence[int] | None = None) -> Contrast:
        """Estimate contrast limits from the centre of the middle plane of `raster`.

        Only the first six of `channels`, which defaults to all channels, are displayed.
        """
        if channels is None:
            channels = range(raster.n_channels)
        channels = tuple(channels)[: len(_TINTS)]
        values = _sample_central_values(raster, channels)
        if raster.is_colour and len(channels) == 3:
            # RGB channels share their limits, which preserves the hue.
            values = values.reshape(1, -1)
            tints = np.eye(3)
        elif len(channels) > 1:
            tints = _TINTS[: len(channels)]
        else:
            tints = np.ones((1, 3))
        if values.size == 0:
            return cls(channels, np.array([0]), np.array([255]), tints)
        low, high = np.percentile(values, _PERCENTILES, axis=1)
        return cls(channels, low, high, tints)

    def to_rgb(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """Convert `pixels` of shape ``(channels, y, x)`` to RGB of shape ``(y, x, 3)``."""
        low = self.low.astype(np.float32)
        span = np.where(self.high > self.low, self.high - self.low, 1).astype(np.float32)
        intensities = (np.moveaxis(pixels, 0, -1) - low) / span
        rgb = np.nan_to_num(intensities).clip(0, 1) @ (255 * self.tints).astype(np.float32)
        return np.asarray(rgb.clip(0, 255), np.uint8)


def close_up(
    image: Array | Raster | Sequence[Raster],
    position: Sequence[int],
    width: int = 128,
    *,
    shape: Sequence[int] | None = None,
    contrast: Contrast | None = None,
) -> NDArray[np.uint8]:
    """Render a square RGB crop that is centred on one pixel.

    Parameters
    ----------
    image
        An image, or the levels of a pyramid from finest to coarsest. The coarsest level with
        sufficient resolution is read.
    position
        The index of the centre in the labels, such as `SpotCheck.position` returns.
    width
        The width of the crop, in pixels of the labels.
    shape
        The shape of the labels. Default: that of the finest level.
    contrast
        The mapping of channels to RGB. Default: estimated from the coarsest level.

    Returns
    -------
    numpy.ndarray
        A uint8 array of shape ``(side, side, 3)``, where `side` is odd. Pixels outside the image
        are black.

    Examples
    --------
    >>> image, truth = ts.synthetic.mosaic((128, 128), n_classes=2)
    >>> _, position = ts.spot_check(truth).position(0)
    >>> ts.close_up(image, position, width=64).shape
    (65, 65, 3)
    """
    levels = image if isinstance(image, Sequence) else [Raster.of(image)]
    shape = shape or levels[0].label_shape
    contrast = contrast or Contrast.from_raster(levels[-1])
    x_axis = levels[0].label_axes.index("X")
    candidates = [
        level for level in levels if width * level.shape[-1] / shape[x_axis] >= _MIN_CROP_WIDTH
    ]
    raster = candidates[-1] if candidates else levels[0]
    zoom = np.divide(raster.label_shape, shape)
    index = ((np.array(position) + 0.5) * zoom).astype(int).tolist()
    *z_indices, row, column = (index[raster.label_axes.index(axis)] for axis in raster.spatial_axes)

    radius = math.ceil(width * zoom[x_axis] / 2)
    z_slices = [slice(z, z + 1) for z in z_indices]
    yx_slices = [
        slice(max(centre - radius, 0), min(centre + radius + 1, length))
        for centre, length in zip((row, column), raster.shape[-2:], strict=True)
    ]
    plane = _get_plane_index(raster, index)
    pixels, _ = raster.read_region(plane, (*z_slices, *yx_slices), contrast.channels)
    rgb = contrast.to_rgb(pixels.reshape(len(pixels), *pixels.shape[-2:]))
    crop = np.zeros((2 * radius + 1, 2 * radius + 1, 3), np.uint8)
    top = max(radius - row, 0)
    left = max(radius - column, 0)
    crop[top : top + rgb.shape[0], left : left + rgb.shape[1]] = rgb
    return crop


def _sample_central_values(raster: Raster, channels: tuple[int, ...]) -> NDArray[np.float64]:
    """Return valid values from the centre of `raster`, with one row for each of `channels`."""
    sample_shape = [1] * (len(raster.shape) - 2)
    sample_shape += [min(length, _MAX_SAMPLE_SIDE) for length in raster.shape[-2:]]
    region = tuple(
        slice((length - side) // 2, (length + side) // 2)
        for length, side in zip(raster.shape, sample_shape, strict=True)
    )
    pixels, valid = raster.read_region(raster.n_planes // 2, region, channels)
    values = pixels.reshape(len(channels), -1) if valid is None else pixels[:, valid]
    step = values.shape[1] // _MAX_SAMPLE_PIXELS + 1
    return values[:, ::step].astype(np.float64)


def _get_plane_index(raster: Raster, index: Sequence[int]) -> int:
    """Return the flat index of the plane of `raster` that contains the label position `index`."""
    plane_axes = [axis for axis, letter in enumerate(raster.label_axes) if letter == "T"]
    if not plane_axes:
        return 0
    coordinates = [index[axis] for axis in plane_axes]
    plane_shape = [raster.label_shape[axis] for axis in plane_axes]
    return int(np.ravel_multi_index(coordinates, plane_shape))
