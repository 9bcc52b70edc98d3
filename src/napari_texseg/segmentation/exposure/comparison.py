"""Compare the intensity distributions of planes, without a model and without filtering."""

from collections.abc import Sequence

import numpy as np

from ...core.arrays import Doubles, pool_mean
from ...core.image.probes import Probe
from ..stages.features.exposure import LARGE_GAIN

_PROBABILITIES = np.linspace(0.02, 0.98, 97)
_BLOCK_SIDE = 4
_MAX_FRACTION_CHANGE = 0.25
"""Quantiles can match if their probabilities, and so the area fractions, differ by at most this."""
_MAX_RESIDUAL = 0.02
"""A gain and an offset explain a difference if at most this fraction of the range remains."""


def compute_quantiles(probes: Sequence[Probe]) -> Doubles | None:
    """Return a row of intensity quantiles for each channel, or None if too few pixels are valid.

    Pixels are averaged in small blocks, so that noise does not dominate the range.
    """
    samples = []
    for probe in probes:
        pixels, valid = probe.pixels
        block = tuple(min(_BLOCK_SIDE, length) for length in pixels.shape[1:])
        filled = pixels if valid is None else np.where(valid, pixels, 0)
        means = pool_mean(filled, block, 1).reshape(len(pixels), -1)
        if valid is not None:
            means = means[:, pool_mean(valid, block).ravel() > 0.999]
        samples.append(means)
    values = np.hstack(samples, dtype=np.float64)
    if values.shape[1] < len(_PROBABILITIES):
        return None
    return np.asarray(np.quantile(values, _PROBABILITIES, axis=1).T)


def fit_gain_and_offset(reference: Doubles, quantiles: Doubles) -> tuple[float, float] | None:
    """Return the gain and offset that map the quantiles `reference` of a channel to `quantiles`.

    The result is None if the ranges are similar, or if the transform does not explain the
    difference. Only the ends of the ranges determine it, as they do not depend on area fractions.
    """
    smaller_range = min(np.ptp(reference), np.ptp(quantiles))
    end_shift = np.abs(quantiles - reference)[[0, -1]].max()
    if smaller_range == 0 or end_shift <= (LARGE_GAIN - 1) * smaller_range:
        return None
    gain = np.ptp(quantiles) / np.ptp(reference)
    offset = quantiles[0] - gain * reference[0]
    residual = _compute_chamfer_distance(gain * reference + offset, quantiles) / np.ptp(quantiles)
    if residual > _MAX_RESIDUAL:
        return None
    return float(gain), float(offset)


def _compute_chamfer_distance(first: Doubles, second: Doubles) -> float:
    """Return the mean distance from each quantile to the nearest match in the other array."""
    distances = np.abs(np.subtract.outer(first, second))
    fraction_changes = np.abs(np.subtract.outer(_PROBABILITIES, _PROBABILITIES))
    distances[fraction_changes > _MAX_FRACTION_CHANGE] = np.inf
    return float(distances.min(axis=0).mean() + distances.min(axis=1).mean()) / 2
