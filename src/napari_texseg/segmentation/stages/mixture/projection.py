"""Dimensionality reduction that preserves the spatially coherent features."""

import numpy as np
from scipy.linalg import eigh

from ....core.arrays import Floats, Indices, as_float32


def compute_max_autocorrelation_factors(
    values: Floats, neighbour_values: Floats, count: int
) -> tuple[Floats, Floats]:
    """Return the `count` linear combinations of features with the highest spatial autocorrelation.

    This is the method of Switzer and Green (1984). PCA would select the brightest channels instead.
    `values` and `neighbour_values` have a row for each feature and a column for each pair of cells.
    The result is the factors, as rows, and for each the ratio of its variance over the image to its
    variance within a region.
    """
    differences = values - neighbour_values
    selected = _select_coherent_features(values, differences, count)
    total_cov = np.atleast_2d(np.cov(values[selected], dtype=np.float32)).astype(np.float64)
    local_scatter = (differences[selected] @ differences[selected].T).astype(np.float64)
    local_cov = local_scatter / (2 * differences.shape[1])
    ridge = np.diag(0.002 * np.diag(total_cov) + 1e-6)
    variance_ratios, eigenvectors = eigh(total_cov, local_cov + ridge)
    factors = np.zeros((min(count, len(selected)), len(values)))
    factors[:, selected] = eigenvectors.T[::-1][:count]
    # The sign of an eigenvector is arbitrary, so make its largest component positive.
    largest = np.take_along_axis(factors, np.abs(factors).argmax(1)[:, None], axis=1)
    return as_float32(factors * np.sign(largest)), as_float32(variance_ratios[::-1][:count])


def _select_coherent_features(values: Floats, differences: Floats, count: int) -> Indices:
    """Return the most autocorrelated rows of `values`: between 2 and 4 times `count` of them.

    Among hundreds of noise features, some linear combination would be autocorrelated by chance.
    """
    local_variance = 0.5 * np.square(differences).mean(axis=1) + 1e-6
    excess_ratio = values.var(axis=1) / local_variance - 1
    coherent_count = (excess_ratio > 0.05 * excess_ratio.max()).sum()
    selected_count = np.clip(coherent_count, 2 * count, 4 * count)
    return np.sort(np.argsort(-excess_ratio, kind="stable")[:selected_count])
