"""The properties of a model's training images, and how other images are read to match them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .overlays import find_overlays
from .raster import Pixels, Raster, Region
from .units import UNITS, convert_length


@dataclass(frozen=True)
class ImageSignature:
    """The dimensionality, channels and pixel size of the training images.

    Attributes
    ----------
    n_axes
        The number of spatial axes.
    n_channels, spacing, unit, channel_names
        As in `Raster`.
    channels
        The indices of the channels that the model uses, or None for all.
    hides_overlays
        Whether labelled scale bars and no-data values such as -9999 are treated as missing data.
    """

    n_axes: int
    n_channels: int
    channels: tuple[int, ...] | None
    spacing: tuple[float, ...] | None
    unit: str | None
    channel_names: tuple[str, ...] | None = None
    hides_overlays: bool = True

    @classmethod
    def from_raster(cls, raster: Raster, channels: tuple[int, ...] | None) -> ImageSignature:
        """Create the signature of a model that is trained on `channels` of `raster`."""
        return cls(
            len(raster.shape),
            raster.n_channels,
            channels,
            raster.spacing,
            raster.unit,
            raster.channel_names,
        )

    @property
    def training_pitch(self) -> tuple[float, ...]:
        """The result of `compute_pitch` for a training image."""
        spacing = self._training_spacing
        return tuple(round(size / min(spacing), 6) for size in spacing)

    def compute_pitch(self, raster: Raster) -> tuple[float, ...]:
        """Return the pixel size of `raster` per axis, relative to the smallest training size."""
        self._check_compatibility(raster)
        training_spacing = self._training_spacing
        if raster.spacing and raster.unit == "px" and self.unit != "px":
            # The spacing is the downsampling factor of an uncalibrated pyramid level. Level 0 is
            # assumed to have the training spacing.
            return tuple(
                factor * size / min(training_spacing)
                for factor, size in zip(raster.spacing, training_spacing, strict=True)
            )
        spacing = raster.spacing or training_spacing
        reference_size = min(self.spacing or spacing)
        if self.spacing and raster.spacing and self.unit and raster.unit not in (None, self.unit):
            if self.unit not in UNITS or raster.unit not in UNITS:
                raise InputError(
                    f"The model's pixel size is in {self.unit}, but the image's is in "
                    f"{raster.unit}, which cannot be converted. Pass spacing in {self.unit}."
                )
            reference_size = convert_length(reference_size, self.unit, raster.unit)
        return tuple(max(round(size / reference_size, 6), 1e-6) for size in spacing)

    def describe_pixel_sizes(self, raster: Raster) -> str:
        """Return a sentence that states the pixel sizes of `raster` and of the training images."""
        image_size = _format_pixel_size(raster.spacing, raster.unit)
        training_size = _format_pixel_size(self.spacing, self.unit)
        return (
            f"This image's pixel size is {image_size}, and the model was fitted at {training_size}."
        )

    def read_region(self, raster: Raster, plane: int, region: Region) -> Pixels:
        """Read the model's channels from `region` of one `plane` of `raster`.

        A greyscale image and an RGB image with three equal channels are interchangeable.
        """
        channels = self._find_channels(raster)
        pixels, valid = raster.read_region(plane, region, channels)
        if self.hides_overlays:
            overlays = find_overlays(raster, plane, channels or (0,))
            valid = overlays.update_valid_mask(pixels, region, valid)
        if channels is not None:
            return pixels, valid
        is_coloured = (pixels != pixels[0]).any(axis=0)
        if valid is not None:
            is_coloured &= valid
        if is_coloured.any():
            raise self._make_channel_count_error(raster)
        channel_count = len(self.channels) if self.channels else self.n_channels
        return np.broadcast_to(pixels[0], (channel_count, *pixels.shape[1:])), valid

    @property
    def _training_spacing(self) -> tuple[float, ...]:
        return self.spacing or (1.0,) * self.n_axes

    def _check_compatibility(self, raster: Raster) -> None:
        """Raise `InputError` unless `raster` has the model's dimensionality and channels."""
        if len(raster.shape) != self.n_axes:
            descriptions = {2: "planes (YX)", 3: "volumes (ZYX)"}
            raise InputError(
                f"The model is for {descriptions[self.n_axes]}, but this image contains "
                f"{descriptions[len(raster.shape)]}. Check axes, or fit a model to this image."
            )
        self._find_channels(raster)

    def _find_channels(self, raster: Raster) -> Sequence[int] | None:
        """Return the indices of the model's channels in `raster`.

        The result is None if one of the two is greyscale and the other has three channels.
        """
        channels = range(self.n_channels) if self.channels is None else self.channels
        if self.n_channels > 1 and self.channel_names and raster.channel_names:
            model_names = _normalise_names(self.channel_names)
            image_names = _normalise_names(raster.channel_names)
            if model_names != image_names:
                required_names = [model_names[channel] for channel in channels]
                if not all(
                    model_names.count(name) == image_names.count(name) == 1
                    for name in required_names
                ):
                    expected = [self.channel_names[channel] for channel in channels]
                    raise InputError(
                        f"The model is for the channels {expected}, but this image has "
                        f"{list(raster.channel_names)}. Set channel_names to the model's names, "
                        "in any order, or fit a model to this image."
                    )
                return [image_names.index(name) for name in required_names]
        if raster.n_channels == self.n_channels:
            return channels
        if {raster.n_channels, self.n_channels} != {1, 3}:
            raise self._make_channel_count_error(raster)
        return None

    def _make_channel_count_error(self, raster: Raster) -> InputError:
        return InputError(
            f"The model is for images with {self.n_channels} channel(s), but this one has "
            f"{raster.n_channels}. Pass the same channels, or fit a model to this image."
        )


def is_too_fine(raster: Raster, pitch: Sequence[float], scale: float) -> bool:
    """Return whether `raster`, at a much finer `pitch`, is smaller than any filter of `scale`."""
    if max(pitch[-2:]) >= 0.5:
        return False
    extent = np.multiply(pitch, raster.shape)[-2:].max()
    return bool(extent < scale / 2)


def _format_pixel_size(spacing: Sequence[float] | None, unit: str | None) -> str:
    sizes = " x ".join(f"{size:.4g}" for size in spacing or (1,))
    return f"{sizes} {unit or 'units'}"


def _normalise_names(names: Sequence[str]) -> list[str]:
    return [name.strip().casefold() for name in names]
