"""Configure a feature extractor for a texture scale: Manduchi's, the default, or for phases."""

import math

from ....core.image.signature import ImageSignature
from ...settings import Settings
from .extractor import FeatureExtractor
from .feature_types import GaborEnergy, HueDetail, Polarity
from .gabor import Band
from .grid import BASE_SCALE
from .normalisation import Normalisation

_NOISE_FLOOR = 0.02
"""Texture weaker than this fraction of the image's contrast is treated as absent."""
_MIN_WEIGHT = 0.1


def create_paper_extractor(
    signature: ImageSignature, normalisation: Normalisation, scale: float, settings: Settings
) -> FeatureExtractor:
    """Return Manduchi's extractor for `scale`: Gabor magnitudes at 3 frequencies and 4 angles.

    Up to `BASE_SCALE`, each pixel is a cell.
    """
    zoom = _compute_zoom(scale)
    bands = tuple(
        Band.from_frequency(frequency / zoom, 0.45, 4, signature.training_pitch)
        for frequency in (0.3, 0.15, 0.075)
    )
    gabor = GaborEnergy(
        bands,
        floor=None,
        smoothing=0,
        flat_radius=0,
        rotation_invariant=bool(settings.rotation_invariant),
        ignore_brightness=settings.ignore_brightness,
    )
    return FeatureExtractor(
        signature,
        normalisation,
        scale,
        bin_size=zoom,
        cell_size=zoom,
        intensity_sigma=0,
        border_sigma=0,
        min_weight=_MIN_WEIGHT,
        gabor=gabor,
    )


def create_default_extractor(
    signature: ImageSignature, normalisation: Normalisation, scale: float, settings: Settings
) -> FeatureExtractor:
    """Return the default extractor for `scale`: smoothed log Gabor magnitudes, and the channels.

    The filters have 6 angles, and the cells are a few pixels wide.
    """
    zoom = _compute_zoom(scale)
    missing_octaves = compute_octaves_below_base_scale(scale)
    rotation_invariant = bool(settings.rotation_invariant)
    ignore_brightness = settings.ignore_brightness
    smoothing = zoom * 2.1

    # A wavelength close to the width of the narrowest region would span both its boundaries.
    low_frequencies = [
        frequency for frequency in (0.205, 0.105) if zoom / frequency <= 0.75 * scale
    ]
    # A short envelope, of 0.38 wavelengths, resolves thin regions.
    bands = tuple(
        Band.from_frequency(frequency / zoom, 0.38, 6, signature.training_pitch)
        for frequency in (0.4, *low_frequencies)
    )
    max_sigma = bands[-1].sigma
    gabor = GaborEnergy(
        bands, _NOISE_FLOOR, smoothing, 1.5 * max_sigma, rotation_invariant, ignore_brightness
    )

    # Polarity compensates for the information that rotation invariance discards.
    polarity = None
    if rotation_invariant and missing_octaves == 0:
        sigmas = tuple(zoom * sigma for sigma in (0.8, 1.8, 4.0))
        polarity = Polarity(sigmas, _NOISE_FLOOR, smoothing)

    hue_detail = None
    filters_only_lightness = normalisation.is_colour and len(normalisation.texture_matrix) == 1
    if filters_only_lightness and not ignore_brightness:
        hue_detail = HueDetail(_NOISE_FLOOR, smoothing, 4 * zoom)

    intensity_channels = tuple(range(len(normalisation.mixing_matrix)))
    if ignore_brightness:
        intensity_channels = (1, 2) if normalisation.is_colour else ()

    return FeatureExtractor(
        signature,
        normalisation,
        scale,
        bin_size=zoom,
        cell_size=min(2 * zoom, scale / 3),
        intensity_sigma=min(zoom * (1 + missing_octaves / 2), scale / 3.5),
        border_sigma=max_sigma,
        min_weight=_MIN_WEIGHT,
        gabor=gabor,
        polarity=polarity,
        hue_detail=hue_detail,
        intensity_channels=intensity_channels,
    )


def create_phase_extractor(
    signature: ImageSignature, normalisation: Normalisation, scale: float, settings: Settings
) -> FeatureExtractor:
    """Return the extractor for phases at `scale`: smoothed channels and one high-frequency band."""
    band = Band.from_frequency(min(0.4, 1.4 / scale), 0.38, 4, signature.training_pitch)
    gabor = GaborEnergy(
        (band,),
        floor=_NOISE_FLOOR,
        smoothing=0.75 * scale,
        flat_radius=1.5 * band.sigma,
        rotation_invariant=bool(settings.rotation_invariant),
        ignore_brightness=False,
    )
    return FeatureExtractor(
        signature,
        normalisation,
        scale,
        bin_size=max(1, scale / 6),
        cell_size=scale / 3,
        intensity_sigma=scale / 4.5,
        border_sigma=band.sigma,
        min_weight=_MIN_WEIGHT,
        gabor=gabor,
        intensity_channels=tuple(range(len(normalisation.mixing_matrix))),
    )


def compute_octaves_below_base_scale(scale: float) -> float:
    """Return the octaves by which `scale` is below `BASE_SCALE`, clipped to the range 0 to 1.5.

    Below that scale not all filters fit in a region, so the model relies more on intensity.
    """
    return min(1.5, max(0.0, math.log2(BASE_SCALE / scale)))


def _compute_zoom(scale: float) -> float:
    """Return the size of the filters for `scale`, relative to the finest possible filters."""
    return max(1.0, scale / BASE_SCALE)
