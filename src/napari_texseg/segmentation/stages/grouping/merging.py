"""The default grouping: choose each merge by a fitted pair score, and estimate the class count."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import EPSILON, Bools, Doubles, Floats, as_float32
from ....core.parallel import Progress
from ..mixture.cluster_model import ClusterModel
from .boundary_correction import reassign_boundary_clusters
from .cluster_maps import ClusterMaps
from .cluster_statistics import ClusterStatistics
from .descriptiveness import (
    compute_descriptiveness,
    find_min_cost_pair,
    iterate_greedy_merges,
    merge_rows,
)
from .fragments import Lattice, split_heterogeneous_classes
from .pair_statistics import PairStatistics, compute_pair_statistics
from .tree import ODDS_SCALE, ClassTree, compute_cumulative_gains
from .weights import COUNT, ORDER, Weights, compute_weighted_sum

MAX_CLASSES = 24
_INITIAL_GROUP_COUNT = 16
_MIN_LEAF_COUNT = 12
"""The tree has at least this many leaves, even if some of them are empty in the image."""
_LABELLING_SMOOTHNESS_RATIO = 0.72
"""Labelling needs a weaker prior than grouping, and a weaker prior preserves more detail."""
_DISTINCT_TEXTURE_COST = 4.0
"""Above this merge cost, even the best-scoring pair is certainly two textures."""
_DRIFT_WEIGHTS = {"constant": -38.0, "gap": 60.0, "energy": 15.0}
"""An upper bound on the merge cost. Classes with nearly equal means are one drifting texture.

Over a large area, even such a small difference would otherwise outweigh the boundary cost.
"""
_EMPTY_MERGE_COST = -3.0
"""The cost of merging a class that has no cells."""


@dataclass(frozen=True, eq=False)
class MergeLevel:
    """The classes at one level of the hierarchy, and the merge that leads to the next level.

    Attributes
    ----------
    labels, counts
        The class index of each cell, and the amount of each cluster in each class.
    smoothness
        The boundary cost that `labels` was computed with.
    statistics, merge
        The statistics of every pair, and those of the best-scoring pair. Both are None if a class
        is empty, because that class is merged without scoring.
    kept, absorbed
        The indices of the two classes that are merged, the lower first.
    """

    labels: NDArray[np.uint8]
    counts: Floats
    smoothness: float
    statistics: PairStatistics | None
    merge: dict[str, float] | None
    kept: int
    absorbed: int


def build_default_tree(
    maps: ClusterMaps, model: ClusterModel, sigma: float, progress: Progress
) -> ClassTree:
    """Return the class hierarchy of `maps`, for the clusters of `model`.

    It starts from the groups that ΔD finds after smoothing over `sigma` scales. It then repeatedly
    labels the cells, re-estimates the classes, and merges the best-scoring pair.
    """
    clusters = ClusterStatistics.from_model(model)
    levels: list[MergeLevel] = []
    for level in iterate_merge_levels(maps, clusters, sigma, ORDER, COUNT):
        progress("Grouping clusters", 1 - len(level.counts) / MAX_CLASSES)
        # Skip the leading levels that only remove an empty class.
        if levels or level.merge is not None or len(level.counts) <= _MIN_LEAF_COUNT:
            levels.append(level)

    counts = [
        reassign_boundary_clusters(level.counts, clusters.amplitudes, maps.neighbour_fractions)
        if len(level.counts) <= _MIN_LEAF_COUNT
        else level.counts
        for level in levels
    ]
    counts.append(counts[-1].sum(axis=0, keepdims=True))
    steps = [
        (level.kept, level.absorbed, compute_merge_cost(level.merge, COUNT)) for level in levels
    ]
    suggested_count = 1 + int(compute_cumulative_gains([cost for *_, cost in steps]).argmax())
    smoothness = _LABELLING_SMOOTHNESS_RATIO * levels[-1].smoothness
    tree = ClassTree.from_merge_steps(counts, steps, suggested_count, smoothness)
    return replace(tree, odds_scale=ODDS_SCALE)


def iterate_merge_levels(
    maps: ClusterMaps,
    clusters: ClusterStatistics,
    sigma: float,
    order_weights: Weights,
    count_weights: Weights,
) -> Iterator[MergeLevel]:
    """Yield every level of the hierarchy of `maps`, from the leaves to two classes.

    The pair whose statistics have the lowest sum under `order_weights` is merged. `count_weights`
    gives the cost of that merge.
    """
    overlap = maps.compute_overlaps(sigma)
    lattice = Lattice(maps)
    # Highly descriptive clusters also separate parts of one texture, and need a stronger prior.
    smoothness = float(np.clip(2 * compute_descriptiveness(overlap) - 3.5, 4, 10))
    counts = _compute_initial_counts(maps, lattice, overlap, smoothness)
    while len(counts) > 1:
        labels = maps.label_cells(counts, smoothness)
        fragments = lattice.extract_fragments(labels, len(counts))
        observed_counts = fragments.compute_class_counts(len(counts))
        is_empty = observed_counts.sum(axis=1) < 1e-4 * observed_counts.sum()
        counts = np.where(is_empty[:, None], np.float32(1e-4) * counts + EPSILON, observed_counts)
        # With many classes one merge changes few labels, so several merges share one labelling.
        remaining_merges = 1 + len(counts) // 10
        while remaining_merges > 0 and len(counts) > 1:
            statistics = None
            merge = None
            if is_empty.any():
                kept, absorbed, _ = find_min_cost_pair(_compute_empty_merge_costs(counts, is_empty))
            else:
                statistics = compute_pair_statistics(
                    fragments, len(counts), clusters, maps.cell_sizes
                )
                kept, absorbed, merge = _select_merge(
                    statistics, len(maps.cell_sizes), order_weights, count_weights
                )
                remaining_merges -= 1
            yield MergeLevel(labels, counts, smoothness, statistics, merge, kept, absorbed)

            counts = merge_rows(counts, kept, absorbed)
            is_empty = ~merge_rows(~is_empty, kept, absorbed)
            new_indices = np.insert(np.arange(len(counts), dtype=np.uint8), absorbed, kept)
            labels = new_indices[labels]
            fragments.class_indices = new_indices[fragments.class_indices].astype(np.intp)


def compute_merge_cost(merge: Mapping[str, float] | None, count_weights: Weights) -> float:
    """Return the cost of a merge from its statistics `merge`, which is None for an empty class.

    A positive cost indicates that the merge joins two textures.
    """
    if merge is None:
        return _EMPTY_MERGE_COST
    fitted_cost = compute_weighted_sum(merge, count_weights)
    return float(min(fitted_cost, compute_weighted_sum(merge, _DRIFT_WEIGHTS)))


def _select_merge(
    statistics: PairStatistics, n_axes: int, order_weights: Weights, count_weights: Weights
) -> tuple[int, int, dict[str, float]]:
    """Return the two classes to merge, and the `statistics` of the best-scoring pair."""
    kept, absorbed, score = find_min_cost_pair(compute_weighted_sum(statistics, order_weights))
    merge = {name: float(matrix[kept, absorbed]) for name, matrix in statistics.items()}
    merge |= {"order": score, "constant": 1, "volume": n_axes - 2}
    if compute_merge_cost(merge, count_weights) > _DISTINCT_TEXTURE_COST:
        # All remaining classes are different textures, so merge the most similar in appearance.
        kept, absorbed, _ = find_min_cost_pair(statistics["ward"])
    return kept, absorbed, merge


def _compute_initial_counts(
    maps: ClusterMaps, lattice: Lattice, overlap: Doubles, smoothness: float
) -> Floats:
    """Return the cluster counts of the leaf classes, from the groups that ΔD finds in `overlap`.

    The most heterogeneous groups are split, because no later merge can separate two textures.
    """
    counts = as_float32(np.diag(overlap.sum(axis=1) * maps.weight.sum()))
    merge_count = max(0, len(overlap) - _INITIAL_GROUP_COUNT)
    for kept, absorbed, _ in itertools.islice(iterate_greedy_merges(overlap), merge_count):
        counts = merge_rows(counts, kept, absorbed)
    max_classes = min(MAX_CLASSES, len(overlap))
    fragments = lattice.extract_fragments(maps.label_cells(counts, smoothness), len(counts))
    split_counts = split_heterogeneous_classes(fragments, max_classes)
    # Pad with nearly empty classes if there are too few leaves.
    leaf_count = max(len(split_counts), min(max_classes, _MIN_LEAF_COUNT))
    return np.vstack([split_counts, np.float32(1e-4) * counts])[:leaf_count]


def _compute_empty_merge_costs(counts: Floats, is_empty: Bools) -> Doubles:
    """Return minus the Bhattacharyya coefficients of `counts`, or inf where neither `is_empty`."""
    sqrt_histograms = np.sqrt(counts / counts.sum(axis=1, keepdims=True))
    return np.where(is_empty | is_empty[:, None], -sqrt_histograms @ sqrt_histograms.T, np.inf)
