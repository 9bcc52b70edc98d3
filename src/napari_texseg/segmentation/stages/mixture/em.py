"""Expectation-maximisation for a mixture of full-covariance Gaussians."""

from collections.abc import Sequence

import numpy as np

from ....core.arrays import Doubles, Floats, Indices, apply_softmax
from ....core.parallel import Progress, ignore_progress, map_parallel, split_range
from .gaussians import FeatureSpace, Mixture

_CHUNK_SIZE = 2048
COVARIANCE_REGULARISATION = 1e-3
"""Added to each standardised variance, so that float32 is accurate enough in a constant area."""


def fit_mixture(
    sample: Floats,
    space: FeatureSpace,
    initial_labels: Indices,
    n_clusters: int,
    n_iterations: int,
    shrinkage: float,
    progress: Progress = ignore_progress,
) -> Mixture:
    """Fit `n_clusters` Gaussians in `space` to `sample`, which has a column for each cell.

    EM starts from the hard assignment `initial_labels` and runs for `n_iterations`. Each covariance
    is shrunk towards the pooled covariance, with a weight of `shrinkage` cells.
    """
    spans = split_range(sample.shape[1], _CHUNK_SIZE)
    chunks = map_parallel(lambda span: space.expand_features(sample[:, span]), spans)
    one_hot = np.eye(n_clusters, dtype=np.float32)

    def sum_initial_moments(chunk_index: int) -> Floats:
        membership = one_hot[initial_labels[spans[chunk_index]]]
        return (chunks[chunk_index] @ membership).T

    chunk_moments = map_parallel(sum_initial_moments, range(len(spans)))
    mixture = run_m_step(np.sum(chunk_moments, axis=0, dtype=np.float64), space, shrinkage)
    for iteration in range(n_iterations):
        progress("Finding clusters", iteration / n_iterations)
        mixture = run_m_step(run_e_step(mixture.coefficients, chunks), space, shrinkage)
    return mixture


def run_e_step(coefficients: Floats, chunks: Sequence[Floats]) -> Doubles:
    """Return each cluster's posterior-weighted sum of the expanded features in `chunks`.

    `coefficients` is `Mixture.coefficients` of the current mixture.
    """

    def sum_moments(expanded: Floats) -> Floats:
        posteriors = coefficients @ expanded
        apply_softmax(posteriors)
        return posteriors @ expanded.T

    return np.asarray(np.sum(map_parallel(sum_moments, chunks), axis=0, dtype=np.float64))


def run_m_step(moments: Doubles, space: FeatureSpace, shrinkage: float) -> Mixture:
    """Return the mixture in `space` that has `moments`, with `shrinkage` as in `fit_mixture`."""
    n_dimensions = len(space.basis)
    rows, columns = np.triu_indices(n_dimensions + 1)
    sums = np.empty((len(moments), n_dimensions + 1, n_dimensions + 1))
    sums[:, rows, columns] = moments
    sums[:, columns, rows] = moments
    counts = sums[:, 0, 0] + 1e-6
    means = sums[:, 0, 1:] / counts[:, None]
    scatter = sums[:, 1:, 1:] - counts[:, None, None] * means[:, :, None] * means[:, None, :]
    pooled_covariance = scatter.sum(axis=0) / counts.sum()
    covariances = (scatter + shrinkage * pooled_covariance) / (counts + shrinkage)[:, None, None]
    regularised = covariances + COVARIANCE_REGULARISATION * np.eye(n_dimensions)
    return Mixture(space, counts / counts.sum(), means, regularised)
