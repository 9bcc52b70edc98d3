"""Manduchi's grouping: merge the clusters whose smoothed posteriors overlap most.

All quantities derive from the overlap matrix ``C[i, j] = E[P(i|x) P(j|x)]``. The posteriors sum to
one, so its rows sum to the priors ``P(j)``.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Doubles, as_float32
from ....core.parallel import Progress
from ..mixture.cluster_model import ClusterModel
from .cluster_maps import ClusterMaps
from .tree import ClassTree

_SINGLE_CLASS_LOSS = 0.05
"""If no merge has a larger ΔD than this, one class is suggested."""


def build_paper_tree(
    maps: ClusterMaps, clusters: ClusterModel, sigma: float, progress: Progress
) -> ClassTree:
    """Return the hierarchy that merges by ΔD on `maps`, smoothed over `sigma` texture scales.

    The suggested class count is the one before the largest increase in the square root of ΔD.
    `clusters` and `progress` are unused: all tree builders have the same signature.
    """
    overlap = maps.compute_overlaps(sigma)
    steps = list(iterate_greedy_merges(overlap))
    counts = [as_float32(np.diag(overlap.sum(axis=1)))]
    for kept, absorbed, _ in steps:
        counts.append(merge_rows(counts[-1], kept, absorbed))
    losses = np.array([loss for *_, loss in steps])
    suggested_count = 1
    if losses.max() > _SINGLE_CLASS_LOSS:
        increases = np.diff(np.sqrt(losses), prepend=np.sqrt(losses[0]))
        suggested_count = len(overlap) - int(increases.argmax())
    return ClassTree.from_merge_steps(counts, steps, suggested_count, smoothness=0.0)


def compute_descriptiveness(overlap: Doubles) -> float:
    """Return ``D = Σ E[P(j|x)²] / P(j)`` from the `overlap` matrix of N clusters.

    D is N if every pixel belongs to one cluster, and 1 if the clusters are indistinguishable.
    """
    return float(_compute_cluster_descriptiveness(overlap).sum())


def compute_merge_losses(overlap: Doubles) -> Doubles:
    """Return ``ΔD = (D_i P(j) + D_j P(i) − 2 C_ij) / (P(i) + P(j))`` for each pair in `overlap`."""
    priors = overlap.sum(axis=1)
    cross_terms = np.outer(_compute_cluster_descriptiveness(overlap), priors)
    merged_priors = priors + priors[:, None] + 1e-300
    losses: Doubles = (cross_terms + cross_terms.T - 2 * overlap) / merged_priors
    return np.maximum(losses, 0)


def merge_rows[Number: np.generic](
    rows: NDArray[Number], kept: int, absorbed: int
) -> NDArray[Number]:
    """Return a copy of `rows` with row `absorbed` removed and added to the earlier row `kept`."""
    merged = np.delete(rows, absorbed, axis=0)
    merged[kept] += rows[absorbed]
    return merged


def find_min_cost_pair(costs: NDArray[np.floating]) -> tuple[int, int, float]:
    """Return the row, column and value of the minimum of `costs` above its diagonal."""
    upper_triangle = np.where(np.tri(len(costs), dtype=bool), np.inf, costs)
    first, second = divmod(int(upper_triangle.argmin()), len(costs))
    return first, second, float(costs[first, second])


def iterate_greedy_merges(overlap: Doubles) -> Iterator[tuple[int, int, float]]:
    """Yield the two rows and the ΔD of each greedy merge of `overlap`, until one row remains."""
    while len(overlap) > 1:
        kept, absorbed, loss = find_min_cost_pair(compute_merge_losses(overlap))
        yield kept, absorbed, loss
        overlap = merge_rows(merge_rows(overlap, kept, absorbed).T, kept, absorbed)


def _compute_cluster_descriptiveness(overlap: Doubles) -> Doubles:
    """Return ``D_j = C_jj / P(j)`` for each cluster of `overlap`."""
    return np.asarray(np.diag(overlap) / (overlap.sum(axis=1) + 1e-300))
