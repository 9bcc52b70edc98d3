"""Compute a feature vector for each cell of an image."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....core.arrays import Bools, Floats, apply_gaussian_blur, combine_maps, pool_mean
from ....core.errors import InputError
from ....core.image.raster import Raster, Region
from ....core.image.signature import ImageSignature, is_too_fine
from .exposure import Exposure
from .feature_types import (
    ChannelIntensity,
    ChannelMaps,
    FeatureDescriptor,
    FeatureType,
    GaborEnergy,
    HueDetail,
    Polarity,
)
from .gabor import MAX_FREQUENCY
from .grid import Grid
from .missing_data import compute_cell_weights, fill_missing_by_reflection
from .normalisation import Normalisation


@dataclass(frozen=True, eq=False)
class Features:
    """The features of one image region.

    Attributes
    ----------
    values
        The feature maps, with shape ``(features, *cells)``.
    appearance
        The normalised channels, then each band's mean energy, with shape ``(rows, *cells)``.
    weight
        The weight of each cell, from 0 to 1.
    channels
        The normalised channels, with shape ``(channels, *pixels)``. Class boundaries follow their
        edges.
    valid
        The mask of the pixels that have data, or None if all do.
    grid
        The mapping from pixels to cells.
    """

    values: Floats
    appearance: Floats
    weight: Floats
    channels: Floats
    valid: Bools | None
    grid: Grid

    @property
    def intensities(self) -> Floats:
        """The normalised channels at cell resolution."""
        return self.appearance[: len(self.channels)]

    def drop_pixel_data(self) -> Features:
        """Return a copy without the per-pixel arrays, which a fit does not need."""
        return replace(self, channels=np.empty((len(self.channels), 0), np.float32), valid=None)


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Maps pixels to features. Lengths are in pixels of the training image's finest axis.

    Attributes
    ----------
    signature
        The axes, channels and pixel size of the images that the extractor accepts.
    normalisation
        The mapping from raw channels to normalised channels.
    scale
        The texture scale: the width of the narrowest region to segment.
    bin_size, cell_size
        The maximum width of a bin of pixels before filtering, and the target width of a cell.
    intensity_sigma
        The σ of the Gaussian that smooths the channels at cell resolution.
    border_sigma, min_weight
        Cells within about `border_sigma` of missing data or of the image border have a reduced
        weight, which is at least `min_weight`.
    gabor, polarity, hue_detail
        The texture features. None disables a feature type.
    intensity_channels
        The indices of the normalised channels that are features themselves.
    projection
        A matrix that reduces the number of features of an image with many channels.
    max_pyramid_frequency
        The highest reliable frequency in a downsampled pyramid level, in cycles per pixel.
    """

    signature: ImageSignature
    normalisation: Normalisation
    scale: float
    bin_size: float
    cell_size: float
    intensity_sigma: float
    border_sigma: float
    min_weight: float
    gabor: GaborEnergy
    polarity: Polarity | None = None
    hue_detail: HueDetail | None = None
    intensity_channels: tuple[int, ...] = ()
    projection: Floats | None = None
    max_pyramid_frequency: float | None = 0.3

    @cached_property
    def layout(self) -> list[tuple[FeatureType, int]]:
        """The order of the features, as pairs of a feature type and its channel index."""
        layout: list[tuple[FeatureType, int]] = []
        for channel_index in range(len(self.normalisation.texture_matrix)):
            layout.append((self.gabor, channel_index))
            if self.polarity is not None:
                layout.append((self.polarity, channel_index))
        if self.hue_detail is not None:
            layout += [(self.hue_detail, channel_index) for channel_index in (1, 2)]
        layout += [(ChannelIntensity(), channel_index) for channel_index in self.intensity_channels]
        return layout

    @cached_property
    def descriptors(self) -> list[FeatureDescriptor]:
        """The descriptor of each feature before projection."""
        return [
            descriptor
            for feature_type, channel_index in self.layout
            for descriptor in feature_type.list_descriptors(self.normalisation, channel_index)
        ]

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each feature after projection."""
        if self.projection is not None:
            return tuple(f"Combination {number}" for number in range(1, len(self.projection) + 1))
        return tuple(descriptor.name for descriptor in self.descriptors)

    def create_grid(self, raster: Raster) -> Grid:
        """Return the cell grid for the pixel size of `raster`."""
        return Grid.from_pitch(self.signature.compute_pitch(raster), self.bin_size, self.cell_size)

    def check_pixel_size(self, raster: Raster) -> None:
        """Raise InputError if the pixels of `raster` are too coarse or too fine for the filters."""
        pitch = self.signature.compute_pitch(raster)
        if not self.can_resolve(pitch):
            problem = f"The spacing is too coarse for the texture scale of {self.scale:.3g} pixels"
        elif is_too_fine(raster, pitch, self.scale):
            problem = "At that spacing the whole image is smaller than the model's texture scale"
        else:
            return
        raise InputError(
            f"{self.signature.describe_pixel_sizes(raster)} {problem}. "
            "Check the pixel size and its unit, or fit a model to this image."
        )

    def can_resolve(self, pitch: tuple[float, ...]) -> bool:
        """Return whether pixels of size `pitch` sample every filter without aliasing."""
        return self.compute_max_frequency(pitch) <= MAX_FREQUENCY * 1.1

    def compute_max_frequency(self, pitch: tuple[float, ...]) -> float:
        """Return the highest frequency of any filter, in cycles per pixel of size `pitch`."""
        wave_vectors = np.array([wave for band in self.gabor.bands for wave in band.wave_vectors])
        return float(np.abs(wave_vectors * pitch).max())

    def compute_support_radius(self, grid: Grid) -> tuple[int, ...]:
        """Return the support radius of the features along each axis, in cells of `grid`."""
        radii = {feature_type.compute_support_radius(grid) for feature_type, _ in self.layout}
        return tuple(max(axis_radii) for axis_radii in zip(*radii, strict=True))

    def extract_from_region(
        self, raster: Raster, plane: int, region: Region, exposure: Exposure
    ) -> Features:
        """Read `region` of `plane` from `raster`, correct it for `exposure`, and extract features.

        No pixel outside `region` is read: the filters reflect at its border.
        """
        self.check_pixel_size(raster)
        grid = self.create_grid(raster)
        pixels, valid = self.signature.read_region(raster, plane, region)
        channels = exposure.normalise_pixels(self.normalisation, pixels, region, raster.shape)
        return self.extract_from_channels(channels, valid, grid)

    def extract_from_channels(self, channels: Floats, valid: Bools | None, grid: Grid) -> Features:
        """Extract features on `grid` from centred and scaled `channels`, which are overwritten.

        `valid` is the mask of the pixels that have data, or None if all do.
        """
        if valid is not None:
            fill_missing_by_reflection(channels, valid, grid.pitch)
        self.normalisation.clip_channels(channels)
        normalised = combine_maps(self.normalisation.mixing_matrix, channels)
        intensities = apply_gaussian_blur(
            pool_mean(normalised, grid.cell_shape, 1),
            grid.convert_to_cells(self.intensity_sigma),
            1,
        )
        texture_channels = combine_maps(
            self.normalisation.texture_matrix, pool_mean(channels, grid.binning, 1)
        )
        energy = np.zeros((len(self.gabor.bands), *intensities.shape[1:]), np.float32)
        values = self._compute_values(ChannelMaps(texture_channels, intensities, grid, energy))
        weight = compute_cell_weights(
            valid, values.shape[1:], grid, self.border_sigma, self.min_weight
        )
        appearance = np.concatenate([intensities, energy])
        return Features(values, appearance, weight, normalised, valid, grid)

    def _compute_values(self, channel_maps: ChannelMaps) -> Floats:
        """Return the feature maps of `channel_maps`.

        A projection is accumulated one feature type at a time, which bounds the memory use.
        """
        grid_shape = channel_maps.intensities.shape[1:]
        allocate = np.empty if self.projection is None else np.zeros
        values: Floats = allocate((len(self.names), *grid_shape), np.float32)
        start = 0
        for entry, count in zip(self.layout, self._feature_counts, strict=True):
            feature_type, channel_index = entry
            rows = slice(start, start + count)
            start += count
            if self.projection is None:
                feature_type.compute_maps(channel_maps, channel_index, values[rows])
            else:
                maps = np.empty((count, *grid_shape), np.float32)
                feature_type.compute_maps(channel_maps, channel_index, maps)
                values += combine_maps(self.projection[:, rows], maps)
        return values

    @cached_property
    def _feature_counts(self) -> list[int]:
        """The number of features of each entry of `layout`."""
        return [
            len(feature_type.list_descriptors(self.normalisation, channel_index))
            for feature_type, channel_index in self.layout
        ]
