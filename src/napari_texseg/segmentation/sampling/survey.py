"""Probe the images of a fit once, for all segmentation modes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...core.image.probes import Probe, probe_image, probe_images, select_spaced_indices
from ...core.image.raster import Raster
from ...core.image.signature import ImageSignature
from ...core.parallel import Progress, scale_progress
from ..settings import Settings
from ..stages.features.channel_selection import select_texture_channels
from ..stages.features.grid import BASE_SCALE
from ..stages.features.normalisation import Normalisation, fit_normalisation
from ..stages.features.scale import estimate_scale

_MAX_SORTED_IMAGES = 256
"""A longer sequence of images is subsampled evenly to this length."""


@dataclass(frozen=True, eq=False)
class ImageSurvey:
    """Probes of `images`, with their intensity normalisation and their texture scale.

    `signature` and `shape` are those of the first image in the order that the user gave.
    """

    images: Sequence[Raster]
    signature: ImageSignature
    shape: tuple[int, ...]
    probes: Sequence[Probe]
    normalisation: Normalisation
    scale: float

    @property
    def min_side_length(self) -> float:
        """The first image's shorter side in Y and X, in pixels of the finest axis."""
        sides = zip(self.shape[-2:], self.signature.training_pitch[-2:], strict=True)
        return min(length * step for length, step in sides)


def survey_for_paper_method(
    images: Sequence[Raster], settings: Settings, progress: Progress
) -> ImageSurvey:
    """Survey `images` for Manduchi's method, which filters grey values at a fixed scale."""
    return _survey_images(images[0], images, settings, True, progress)


def survey_for_default_method(
    images: Sequence[Raster], settings: Settings, progress: Progress
) -> ImageSurvey:
    """Sort `images` by content, probe them, and estimate the scale unless `settings` has one."""
    ordered = images
    if len(images) > 1:
        ordered = _ChecksumSortedImages(images, scale_progress(progress, 0, 0.3))
    survey = _survey_images(images[0], ordered, settings, False, scale_progress(progress, 0.3, 1))
    pitch = survey.probes[0].pitch
    pixels = [probe.pixels for probe in survey.probes if probe.pitch == pitch]
    scale = settings.scale or estimate_scale(pixels, pitch, survey.normalisation)
    return replace(survey, scale=scale)


def _survey_images(
    first: Raster,
    images: Sequence[Raster],
    settings: Settings,
    grey_texture: bool,
    progress: Progress,
) -> ImageSurvey:
    signature = ImageSignature.from_raster(first, settings.channels)
    probes = probe_images(images, signature, progress)
    is_colour = first.is_colour and settings.channels in (None, (0, 1, 2))
    pixels = [probe.pixels for probe in probes]
    normalisation = fit_normalisation(pixels, is_colour, grey_texture=grey_texture)
    normalisation = select_texture_channels(normalisation, pixels)
    scale = settings.scale or BASE_SCALE
    return ImageSurvey(images, signature, first.shape, probes, normalisation, scale)


class _ChecksumSortedImages(Sequence[Raster]):
    """Images sorted by a checksum of a few probes, so that the fit ignores their order."""

    def __init__(self, images: Sequence[Raster], progress: Progress) -> None:
        indices = select_spaced_indices(len(images), _MAX_SORTED_IMAGES)
        checksums = {}
        for done_count, index in enumerate(indices):
            progress("Sampling", done_count / len(indices))
            raster = images[index]
            probes = probe_image(raster, ImageSignature.from_raster(raster, None), 4)
            checksums[index] = [zlib.crc32(probe.pixels[0].tobytes()) for probe in probes]
        self._images = images
        self._order = sorted(indices, key=checksums.__getitem__)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: Any) -> Any:
        return self._images[self._order[index]]
