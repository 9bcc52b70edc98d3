"""Detect the images of a run that are outliers."""

import numpy as np
from numpy.typing import NDArray

type Fractions = NDArray[np.float64]

_THRESHOLD_MARGIN = 0.02
_MAX_UNFAMILIAR_THRESHOLD = 0.25
_EXCESS_FACTOR = 10
"""A cluster is specific to an image above this multiple of its upper quartile over all images."""
_MIN_IMAGE_COUNT = 4


def find_outliers(unfamiliar_fractions: Fractions, cluster_fractions: Fractions) -> dict[int, str]:
    """Return the index of each outlier image with the reason, the most extreme first.

    An outlier that was not in the fit has a high value in `unfamiliar_fractions`. One that was in
    the fit has clusters of its own instead, which shows in its row of `cluster_fractions`.
    """
    if len(unfamiliar_fractions) == 0:
        return {}
    outliers = {}
    if len(cluster_fractions) >= _MIN_IMAGE_COUNT:
        upper_quartiles = np.quantile(cluster_fractions, 0.75, axis=0, method="lower")
        excess = np.maximum(cluster_fractions - _EXCESS_FACTOR * upper_quartiles, 0).sum(axis=1)
        for index in np.flatnonzero(excess > _compute_threshold(excess)).tolist():
            outliers[index] = (excess[index], "unlike the other images")
    threshold = min(_compute_threshold(unfamiliar_fractions), _MAX_UNFAMILIAR_THRESHOLD)
    for index in np.flatnonzero(unfamiliar_fractions > threshold).tolist():
        candidate = (unfamiliar_fractions[index], "unlike anything fitted")
        outliers[index] = max(candidate, outliers.get(index, (0, "")))
    ranked = sorted(outliers.items(), key=lambda entry: -entry[1][0])
    return {index: f"{fraction:.0%} {reason}" for index, (fraction, reason) in ranked}


def _compute_threshold(fractions: Fractions) -> float:
    # With interpolation, the outlier among two images would raise its own threshold.
    return 2 * float(np.quantile(fractions, 0.75, method="lower")) + _THRESHOLD_MARGIN
