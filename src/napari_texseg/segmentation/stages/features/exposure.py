"""The gain, offset and illumination gradient of a plane, relative to the training data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ....core.arrays import Doubles, Floats, as_float32
from ....core.image.raster import Region
from .normalisation import Normalisation

LARGE_GAIN = 1.25
"""A gain that is large enough to change labels."""


@dataclass(frozen=True)
class Exposure:
    """The intensity transform from the training data to one plane.

    An instance is falsy if no correction is applied to the plane.

    Attributes
    ----------
    gain, offset : tuple of float
        For each of the model's channels, the plane's values are ``gain * training + offset``.
    slope : tuple of float
        For each spatial axis, the end-to-end change in illumination, as a fraction of its mean.
    size : float
        The magnitude of the correction: 1 for a gain of 1.25, or for a shift of half a standard
        deviation.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> model = ts.fit(image, settings=ts.Settings(match_exposure=True))
    >>> round(model.exposure(0.5 * image).gain[0], 1)
    0.5
    """

    gain: tuple[float, ...] = ()
    offset: tuple[float, ...] = ()
    slope: tuple[float, ...] = ()
    size: float = 0

    @classmethod
    def from_statistics(
        cls, fitted: Normalisation, centre: ArrayLike, spread: ArrayLike, slope: ArrayLike = ()
    ) -> Exposure:
        """Return the exposure of a plane from its channel statistics.

        Parameters
        ----------
        fitted : Normalisation
            The model's normalisation.
        centre, spread : array_like
            For each channel, the plane's equivalents of ``fitted.centre`` and ``fitted.spread``.
        slope : array_like, optional
            The illumination gradient along each spatial axis.

        Returns
        -------
        Exposure
            The transform. It is the identity for the channels that the model does not use.
        """
        is_used = fitted.mixing_matrix.any(axis=0)
        gain = np.where(is_used, np.divide(spread, fitted.spread), 1)
        plane_centre = np.where(is_used, centre, fitted.centre)
        offset = plane_centre - gain * fitted.centre
        relative_shift = np.abs(plane_centre - fitted.centre) / fitted.spread
        size = max(np.abs(np.log(gain)).max() / np.log(LARGE_GAIN), 2 * relative_shift.max())
        return cls(
            gain=tuple(map(float, gain)),
            offset=tuple(map(float, offset)),
            slope=tuple(map(float, np.asarray(slope))),
            size=float(size),
        )

    def __bool__(self) -> bool:
        return bool(self.gain)

    @property
    def is_large(self) -> bool:
        """Whether the correction is large enough to change labels, and should be reported."""
        return self.size > 1 or sum(map(abs, self.slope)) > 0.25

    def describe(self) -> str:
        """Return a short summary of the correction.

        Returns
        -------
        str
            The mean gain and offset over the channels, and the illumination gradient if it
            exceeds 10%.
        """
        if not self:
            return "no correction"
        summary = f"gain {np.mean(self.gain):.3g}, offset {np.mean(self.offset):.3g}"
        total_slope = np.abs(self.slope).sum()
        if total_slope > 0.1:
            summary += f", illumination gradient {total_slope:.0%}"
        return summary

    def adapt_normalisation(self, fitted: Normalisation) -> Normalisation:
        """Return a normalisation that includes this gain and offset.

        Parameters
        ----------
        fitted : Normalisation
            The model's normalisation.

        Returns
        -------
        Normalisation
            The normalisation for the centre of the plane, where the gradient has no effect.
        """
        if not self:
            return fitted
        centre = fitted.centre * self.gain + self.offset
        return replace(fitted, centre=centre, spread=fitted.spread * self.gain)

    def normalise_pixels(
        self, fitted: Normalisation, pixels: NDArray[Any], region: Region, shape: tuple[int, ...]
    ) -> Floats:
        """Correct the pixels of a region, and normalise them like the training data.

        Parameters
        ----------
        fitted : Normalisation
            The model's normalisation.
        pixels : ndarray
            The raw pixels, with the channel axis first.
        region : tuple of slice
            The location of `pixels` in the plane.
        shape : tuple of int
            The spatial shape of the plane.

        Returns
        -------
        ndarray of float32
            The centred and scaled channels, with the shape of `pixels`.
        """
        adapted = self.adapt_normalisation(fitted)
        channels = adapted.normalise_pixels(pixels)
        if any(self.slope):
            ramps = []
            for slope, span, length in zip(self.slope, region, shape, strict=True):
                positions = compute_relative_position(np.arange(span.start, span.stop), length)
                ramps.append(as_float32(slope * positions))
            excess_illumination = sum(np.ix_(*ramps))
            scaled_centres = adapted.centre / adapted.spread
            for channel, scaled_centre in zip(channels, scaled_centres, strict=True):
                channel -= np.float32(scaled_centre) * excess_illumination
                channel /= 1 + excess_illumination
        return channels


def compute_relative_position(index: NDArray[Any], length: int) -> Doubles:
    """Return the position of each pixel `index` on an axis of `length`, from -0.5 to 0.5."""
    return np.asarray((index + 0.5) / length - 0.5, np.float64)
