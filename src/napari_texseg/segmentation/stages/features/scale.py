"""Estimate the texture scale from the size of an image's detail.

Second differences grow quickly with their lag while the lag is shorter than the detail, and slowly
beyond it. The lag at that knee is proportional to the magnification.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ....core.arrays import Doubles, combine_maps
from ....core.image.raster import Pixels
from .grid import BASE_SCALE
from .normalisation import Normalisation

_LAGS = (1, 2, 4, 8, 16, 32)
_MAX_PATCHES = 16
_MAX_REPLICATION = 6
_KNEE_SLOPE = 0.95
"""The log-log slope of the second differences against the lag that defines the knee."""
_SHARP_KNEE_OCTAVE = 0.55
"""The base-2 logarithm of the lag at the knee in a sharp image."""


def estimate_scale(
    patches: Sequence[Pixels], pitch: tuple[float, ...], normalisation: Normalisation
) -> float:
    """Return the texture scale of `patches` in pixels of the finest axis, to half an octave.

    Only the axes whose `pitch` is close to the finest are measured.
    """
    axes = [axis for axis, pixel_size in enumerate(pitch) if pixel_size < 1.2 * min(pitch)]
    patch_stride = -(-len(patches) // _MAX_PATCHES)
    selected = patches[::patch_stride]
    replication = _detect_pixel_replication(selected, axes)
    curves = np.concatenate(
        [_compute_roughness(patch, axes, normalisation, replication) for patch in selected]
    )
    # Nearly constant patches have no detail to measure.
    min_roughness = 0.2 * np.nanmean(curves[:, 1])
    knees = [_find_knee_octave(curve) for curve in curves if curve[1] > min_roughness]
    knee = float(np.quantile(knees, 0.4)) if knees else 0.0
    # Sharp images vary by nearly half an octave, which must not change the scale.
    zoom = 1.0
    if knee > _SHARP_KNEE_OCTAVE + 0.4:
        zoom = 2 ** (round(2 * (knee - _SHARP_KNEE_OCTAVE)) / 2)
    return float(round(BASE_SCALE * replication * zoom * min(pitch), 1))


def _detect_pixel_replication(patches: Sequence[Pixels], axes: Sequence[int]) -> int:
    """Return the factor by which `patches` were upsampled by repeating pixels along `axes`, or 1.

    The sharp steps of such a digital zoom would hide the knee.
    """
    factor = 0
    for (pixels, _), axis in itertools.product(patches, axes):
        lines = np.moveaxis(pixels, axis + 1, 0)
        differs = (lines[1:] != lines[:-1]).reshape(len(lines) - 1, lines[0].size).any(axis=1)
        run_lengths = np.diff(np.flatnonzero(differs))
        factor = math.gcd(factor, *run_lengths.tolist())
        if factor == 1:
            break
    return factor if 1 < factor <= _MAX_REPLICATION else 1


def _compute_roughness(
    patch: Pixels, axes: Sequence[int], normalisation: Normalisation, replication: int
) -> Doubles:
    """Return the mean absolute second difference of `patch`, by texture channel and lag.

    Differences are taken along `axes`, between every `replication`-th pixel.
    """
    pixels, valid = patch
    channels = normalisation.normalise_pixels(pixels)
    normalisation.clip_channels(channels)
    texture_channels = combine_maps(normalisation.texture_matrix, channels)
    if valid is not None:
        texture_channels = np.where(valid, texture_channels, np.float32(np.nan))
    totals = np.zeros((len(texture_channels), len(_LAGS)))
    counts = np.zeros_like(totals)
    for axis in axes:
        lines = np.moveaxis(texture_channels, axis + 1, 1)[:, ::replication, ..., ::2].copy()
        for lag_index, lag in enumerate(_LAGS):
            if 3 * lag > lines.shape[1]:
                break
            first_differences = lines[:, lag:] - lines[:, :-lag]
            second_differences = first_differences[:, lag:] - first_differences[:, :-lag]
            magnitudes = np.abs(second_differences).reshape(len(lines), -1)
            if valid is not None:
                magnitudes = magnitudes[:, np.isfinite(magnitudes[0])]
            totals[:, lag_index] += magnitudes.sum(axis=1)
            counts[:, lag_index] += magnitudes.shape[1]
    return np.asarray(totals / np.maximum(counts, 1))


def _find_knee_octave(roughness: Doubles) -> float:
    """Return log2 of the lag at the first knee of `roughness`, or 0 if it has none."""
    slopes = np.append(np.diff(np.log2(roughness[roughness > 0])), 0)
    crossings = np.flatnonzero((slopes[:-1] >= _KNEE_SLOPE) & (slopes[1:] < _KNEE_SLOPE))
    if len(crossings) == 0:
        return 0.0
    index = crossings[0]
    return float(index + (slopes[index] - _KNEE_SLOPE) / (slopes[index] - slopes[index + 1]))
