"""The feature types. Each computes maps from one channel, and describes what they measure.

To add a feature type, write a class with the same three methods. Then add it to
`FeatureExtractor.layout`, configure it in `presets.py`, and add a key to the model file's schema.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....core.arrays import (
    Floats,
    apply_gaussian_blur,
    apply_grey_opening,
    get_blur_radius,
    pool_mean,
)
from ....core.parallel import map_parallel, split_range
from .gabor import Band, FilterInput, WaveVector
from .grid import Grid
from .missing_data import find_constant_cells
from .normalisation import Normalisation

_BLUR_CHUNK_SIZE = 2**17
"""The number of values that stay in the CPU cache while they are smoothed."""
_ORIENTATION_SUMMARIES = ("mean", "strongest", "weakest")


class FeatureDescriptor(NamedTuple):
    """A feature's name, and its derivatives with respect to each channel's log gain and value."""

    name: str
    is_logarithm: bool = False
    gain_sensitivity: Floats | float = 0
    value_sensitivity: Floats | float = 0


class ChannelMaps(NamedTuple):
    """The inputs of the feature types, for one image region.

    Attributes
    ----------
    texture_channels
        The inputs to the texture filters, at the resolution of binned pixels.
    intensities
        The normalised channels, at cell resolution.
    grid
        The mapping from pixels to cells.
    energy
        An output, to which `GaborEnergy` adds the mean response of each band.
    """

    texture_channels: Floats
    intensities: Floats
    grid: Grid
    energy: Floats


@dataclass(frozen=True)
class GaborEnergy:
    """The magnitudes of a Gabor filter bank, as in the first step of Manduchi's method.

    If `floor` is not None, the features are ``log(magnitude + floor)``, smoothed with a σ of
    `smoothing`. The magnitudes are then set to zero where the image is constant within
    `flat_radius`.
    """

    bands: tuple[Band, ...]
    floor: float | None
    smoothing: float
    flat_radius: float
    rotation_invariant: bool
    ignore_brightness: bool

    def list_descriptors(
        self, normalisation: Normalisation, channel_index: int
    ) -> list[FeatureDescriptor]:
        """Return a descriptor for each map of texture channel `channel_index`."""
        is_logarithm = self.floor is not None
        gain_sensitivity: Floats | float = 0
        if is_logarithm and not self.ignore_brightness:
            channel_weights = normalisation.texture_matrix[channel_index]
            gain_sensitivity = channel_weights / channel_weights.sum()
        prefix = _format_channel_prefix(normalisation, channel_index)
        descriptors = []
        for band in self.bands:
            if self.rotation_invariant:
                suffixes = list(_ORIENTATION_SUMMARIES)
            else:
                suffixes = [_format_direction(wave_vector) for wave_vector in band.wave_vectors]
            for suffix in suffixes:
                name = f"{prefix}{band.wavelength:.3g} px, {suffix}"
                descriptors.append(FeatureDescriptor(name, is_logarithm, gain_sensitivity))
        return descriptors

    def compute_maps(self, inputs: ChannelMaps, channel_index: int, out: Floats) -> None:
        """Write the maps of texture channel `channel_index` to `out`. Update `inputs.energy`."""
        channel = inputs.texture_channels[channel_index]
        grid = inputs.grid
        filter_input = FilterInput(channel, self.bands, grid)
        band_stops = np.cumsum([len(band.wave_vectors) for band in self.bands])
        responses = out
        if self.rotation_invariant:
            responses = np.empty((band_stops[-1], *out.shape[1:]), np.float32)
        band_responses = np.split(responses, band_stops[:-1])
        is_constant = None
        if self.floor is not None:
            is_constant = find_constant_cells(
                pool_mean(channel, grid.stride), grid.round_to_cells(self.flat_radius)
            )

        def compute_band(band_index: int) -> None:
            maps = band_responses[band_index]
            filter_input.compute_magnitudes(self.bands[band_index], maps)
            if self.floor is None:
                return
            if is_constant is not None:
                maps *= ~is_constant
            maps += np.float32(self.floor)
            # Smoothing before the logarithm would spread the stronger texture into the weaker.
            np.log(maps, out=maps)
            sigmas = grid.convert_to_cells(self.smoothing)
            for chunk in split_range(len(maps), max(1, _BLUR_CHUNK_SIZE // maps[0].size)):
                maps[chunk] = apply_gaussian_blur(maps[chunk], sigmas, 1)

        # The band with the largest σ takes longest, so it is submitted first.
        map_parallel(compute_band, reversed(range(len(self.bands))))
        if self.ignore_brightness:
            mean_response = responses.mean(axis=0)
            if self.floor is None:
                responses /= mean_response + np.float32(1e-3)
            else:
                responses -= mean_response
        band_means = [maps.mean(axis=0) for maps in band_responses]
        for energy, mean in zip(inputs.energy, band_means, strict=True):
            energy += mean / len(inputs.texture_channels)
        if self.rotation_invariant:
            band_outputs = np.split(out, len(self.bands))
            for summaries, mean, maps in zip(band_outputs, band_means, band_responses, strict=True):
                summaries[0] = mean
                summaries[1] = maps.max(axis=0)
                summaries[2] = maps.min(axis=0)

    def compute_support_radius(self, grid: Grid) -> tuple[int, ...]:
        """Return the support radius along each axis, in cells of `grid`."""
        return _compute_support_radius(grid, 3 * self.bands[-1].sigma, self.smoothing)


@dataclass(frozen=True)
class Polarity:
    """Whether detail is bright on dark or dark on bright, which magnitudes do not distinguish.

    For each σ in `sigmas`, the feature is the fraction of a cell that is brighter than its
    neighbourhood, minus the fraction that is darker. Detail weaker than `floor` is suppressed.
    """

    sigmas: tuple[float, ...]
    floor: float
    smoothing: float

    def list_descriptors(
        self, normalisation: Normalisation, channel_index: int
    ) -> list[FeatureDescriptor]:
        """Return a descriptor for each map of texture channel `channel_index`."""
        prefix = _format_channel_prefix(normalisation, channel_index)
        return [FeatureDescriptor(f"{prefix}{2 * sigma:.3g} px, polarity") for sigma in self.sigmas]

    def compute_maps(self, inputs: ChannelMaps, channel_index: int, out: Floats) -> None:
        """Write the maps of texture channel `channel_index` of `inputs` to `out`."""
        image = inputs.texture_channels[channel_index]
        grid = inputs.grid
        scale_space = [image]
        for sigma in self.sigmas:
            axis_sigmas = [sigma / pixel_size for pixel_size in grid.binned_pitch]
            scale_space.append(apply_gaussian_blur(image, axis_sigmas))
        mean_signs = []
        for fine, coarse in itertools.pairwise(scale_space):
            detail = fine - coarse
            soft_sign = detail / (np.abs(detail) + np.float32(self.floor))
            mean_signs.append(pool_mean(soft_sign, grid.stride))
        out[:] = apply_gaussian_blur(np.stack(mean_signs), grid.convert_to_cells(self.smoothing), 1)

    def compute_support_radius(self, grid: Grid) -> tuple[int, ...]:
        """Return the support radius along each axis, in cells of `grid`."""
        return _compute_support_radius(grid, 3 * max(self.sigmas), self.smoothing)


@dataclass(frozen=True)
class HueDetail:
    """The local variation of a hue, for colour images of which only the lightness is filtered.

    A step edge in hue produces a ridge of detail, which would be classified as a texture. A
    morphological opening of radius `opening_radius` removes that ridge.
    """

    floor: float
    smoothing: float
    opening_radius: float

    def list_descriptors(
        self, normalisation: Normalisation, channel_index: int
    ) -> list[FeatureDescriptor]:
        """Return the descriptor for the one map of normalised channel `channel_index`."""
        name = f"{normalisation.names[channel_index]}, detail"
        gain_sensitivity = 1 / len(normalisation.centre)
        return [FeatureDescriptor(name, is_logarithm=True, gain_sensitivity=gain_sensitivity)]

    def compute_maps(self, inputs: ChannelMaps, channel_index: int, out: Floats) -> None:
        """Write the map of normalised channel `channel_index` of `inputs` to `out`."""
        hue = inputs.intensities[channel_index]
        sigmas = inputs.grid.convert_to_cells(self.smoothing)
        detail = np.abs(hue - apply_gaussian_blur(hue, sigmas))
        log_detail = apply_gaussian_blur(np.log(detail + np.float32(self.floor)), sigmas)
        out[0] = apply_grey_opening(log_detail, inputs.grid.round_to_cells(self.opening_radius))

    def compute_support_radius(self, grid: Grid) -> tuple[int, ...]:
        """Return the support radius along each axis, in cells of `grid`."""
        # The channel's blur (at most half of `smoothing`), the high-pass filter and the opening.
        filter_radius = 4.5 * self.smoothing + 2 * self.opening_radius
        return _compute_support_radius(grid, filter_radius, self.smoothing)


class ChannelIntensity:
    """A normalised channel used directly as a feature: brightness, or a hue."""

    def list_descriptors(
        self, normalisation: Normalisation, channel_index: int
    ) -> list[FeatureDescriptor]:
        """Return the descriptor for the one map of normalised channel `channel_index`."""
        channel_weights = normalisation.mixing_matrix[channel_index]
        name = normalisation.names[channel_index]
        return [FeatureDescriptor(name, value_sensitivity=channel_weights)]

    def compute_maps(self, inputs: ChannelMaps, channel_index: int, out: Floats) -> None:
        """Copy normalised channel `channel_index` of `inputs` to `out`."""
        out[0] = inputs.intensities[channel_index]

    def compute_support_radius(self, grid: Grid) -> tuple[int, ...]:
        """Return a radius of zero for each axis of `grid`."""
        return _compute_support_radius(grid, 0, 0)


FeatureType = GaborEnergy | Polarity | HueDetail | ChannelIntensity


def _compute_support_radius(grid: Grid, filter_radius: float, smoothing: float) -> tuple[int, ...]:
    """Return the radius in cells of a filter of `filter_radius`, then a blur of σ `smoothing`."""
    radii = grid.convert_to_cells(filter_radius)
    sigmas = grid.convert_to_cells(smoothing)
    return tuple(
        math.ceil(radius) + get_blur_radius(sigma)
        for radius, sigma in zip(radii, sigmas, strict=True)
    )


def _format_channel_prefix(normalisation: Normalisation, channel_index: int) -> str:
    """Return the name prefix for texture channel `channel_index`, or "" if it is the only one."""
    if len(normalisation.texture_matrix) <= 1:
        return ""
    channel_weights = normalisation.texture_matrix[channel_index]
    if channel_weights.max() == 1:
        return f"Channel {channel_weights.argmax()}, "
    return "All channels, "


def _format_direction(wave_vector: WaveVector) -> str:
    """Return the direction of `wave_vector`: an angle in 2D, or signed axes such as Z-X in 3D."""
    if len(wave_vector) == 2:
        return f"{math.degrees(math.atan2(*wave_vector)):.0f}°"
    terms = [
        f"{'+' if frequency > 0 else '-'}{axis}"
        for frequency, axis in zip(wave_vector, "ZYX", strict=True)
        if frequency != 0
    ]
    return "".join(terms).removeprefix("+")
