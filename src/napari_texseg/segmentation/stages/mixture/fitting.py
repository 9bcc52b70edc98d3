"""Fit the cluster model: a Gaussian mixture over cells sampled from the training patches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....core.arrays import Floats, RandomGenerator, as_float32, sample_stratified
from ....core.parallel import Progress
from ..features.extractor import FeatureExtractor, Features
from .cluster_model import ClusterModel
from .em import fit_mixture
from .gaussians import FeatureSpace, Mixture
from .initialisation import bisect_points, run_k_means
from .projection import compute_max_autocorrelation_factors

SAMPLE_CELL_COUNT = 16384
"""The number of cells that the default method fits its mixture to."""
_PAPER_SAMPLE_CELL_COUNT = 6144
_SUMMARY_CELL_COUNT = 4096
"""The number of cells from which the statistics of the fitted clusters are estimated."""
_SHRINKAGE = 20
_FACTOR_COUNT = 9


class CellSample(NamedTuple):
    """Sampled cells, as columns: their features, those one scale away, and their appearance."""

    values: Floats
    neighbour_values: Floats
    appearance: Floats


def fit_paper_clusters(
    extractor: FeatureExtractor,
    patches: Sequence[Features],
    n_clusters: int,
    rng: RandomGenerator,
    progress: Progress,
) -> ClusterModel:
    """Fit `n_clusters` to `patches` as Manduchi does: k-means, then 20 EM steps on all features."""
    cells = sample_cells(patches, _PAPER_SAMPLE_CELL_COUNT, extractor.scale, rng)
    space = FeatureSpace.from_sample(cells.values)
    labels = run_k_means(as_float32(space.project_features(cells.values).T), n_clusters, rng)
    mixture = fit_mixture(
        cells.values, space, labels, n_clusters, n_iterations=20, shrinkage=0, progress=progress
    )
    return build_cluster_model(extractor, mixture, cells, is_full=True)


def fit_default_clusters(
    extractor: FeatureExtractor,
    patches: Sequence[Features],
    n_clusters: int,
    rng: RandomGenerator,
    progress: Progress,
) -> ClusterModel:
    """Fit `n_clusters` to `patches` by bisection, then 2 EM steps.

    The mixture uses the linear combinations of features that best discriminate regions.
    """
    cells = sample_cells(patches, SAMPLE_CELL_COUNT, extractor.scale, rng)
    basis, variance_ratios = compute_max_autocorrelation_factors(
        cells.values, cells.neighbour_values, _FACTOR_COUNT
    )
    space = FeatureSpace.from_sample(cells.values, basis)
    # A factor with a variance ratio of 1 carries no information about the region.
    factor_weights = np.sqrt(np.maximum(variance_ratios - 0.9, 0.02))
    points = as_float32(space.project_features(cells.values).T * factor_weights)
    labels, _ = bisect_points(points, n_clusters)
    mixture = fit_mixture(
        cells.values,
        space,
        labels,
        n_clusters,
        n_iterations=2,
        shrinkage=2 * _SHRINKAGE,
        progress=progress,
    )
    return build_cluster_model(extractor, mixture, cells, is_full=False)


def sample_patch_cells(
    patch: Features, count: int, scale: float, rng: RandomGenerator
) -> CellSample:
    """Return a stratified sample of `count` cells of `patch`, in proportion to their weights.

    Each cell's neighbour is `scale` away along a random axis, or the cell itself if that has no
    data.
    """
    weight = patch.weight
    cells = sample_stratified(weight, count, rng)
    lags = np.array(patch.grid.round_to_cells(scale))[:, None]
    axes = rng.integers(weight.ndim, size=count)
    offsets = np.eye(weight.ndim, dtype=np.intp)[:, axes] * lags
    neighbour_indices = tuple(np.unravel_index(cells, weight.shape) + offsets)
    neighbours = np.ravel_multi_index(neighbour_indices, weight.shape, "clip")
    neighbours = np.where(weight.ravel()[neighbours] > 0, neighbours, cells)
    values = patch.values.reshape(len(patch.values), -1)
    appearance = patch.appearance.reshape(len(patch.appearance), -1)
    return CellSample(values.take(cells, 1), values.take(neighbours, 1), appearance.take(cells, 1))


def sample_cells(
    patches: Sequence[Features], size: int, scale: float, rng: RandomGenerator
) -> CellSample:
    """Return `size` shuffled cells of `patches`, with their neighbours at the distance `scale`."""
    cumulative_weights = np.cumsum([0, *(float(patch.weight.sum()) for patch in patches)])
    counts = np.diff(np.rint(cumulative_weights / cumulative_weights[-1] * size)).astype(int)
    samples = [
        sample_patch_cells(patch, count, scale, rng)
        for patch, count in zip(patches, counts, strict=True)
        if count > 0
    ]
    order = rng.permutation(size)
    return CellSample(*(np.hstack(arrays).take(order, 1) for arrays in zip(*samples, strict=True)))


def build_cluster_model(
    extractor: FeatureExtractor, mixture: Mixture, cells: CellSample, is_full: bool
) -> ClusterModel:
    """Return the model of `extractor` and `mixture`, with cluster statistics taken from `cells`.

    `is_full` states that `mixture` already uses all features.
    """
    values = cells.values[:, :_SUMMARY_CELL_COUNT]
    n_clusters = len(mixture.weights)
    labels, log_densities = mixture.predict_clusters(values)
    membership = as_float32(labels == np.arange(n_clusters)[:, None]) + np.float32(1e-6)
    appearance = membership @ cells.appearance[:, :_SUMMARY_CELL_COUNT].T
    appearance /= membership.sum(axis=1, keepdims=True)
    if extractor.projection is not None:
        full_mixture = None
    elif is_full:
        full_mixture = mixture
    else:
        space = FeatureSpace.from_sample(values)
        full_mixture = fit_mixture(
            values, space, labels.astype(np.intp), n_clusters, n_iterations=0, shrinkage=_SHRINKAGE
        )
    min_log_density = float(np.quantile(log_densities, 0.005))
    return ClusterModel(extractor, mixture, full_mixture, appearance, min_log_density)
