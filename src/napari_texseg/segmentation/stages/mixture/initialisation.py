"""Initial clusters for EM: k-means for Manduchi's method, and recursive bisection for the default.

scikit-learn has both, but importing it takes longer than a whole segmentation.
"""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....core.arrays import Bools, Floats, Indices, RandomGenerator

_SEEDING_SAMPLE_SIZE = 2048
_CANDIDATES_PER_SEED = 4
_K_MEANS_ITERATIONS = 3


class Split(NamedTuple):
    """One bisection step, which moved part of a group into a new group.

    Attributes
    ----------
    group
        The index of the group that was split.
    point_fraction
        The group's fraction of all points.
    variance
        The group's sum of squares, as a fraction of the total sum of squares.
    gain
        The decrease in the sum of squares, as a fraction of the same total.
    """

    group: int
    point_fraction: float
    variance: float
    gain: float


def bisect_points(
    points: Floats, n_groups: int, split_group: Callable[[Floats], Bools] | None = None
) -> tuple[Indices, list[Split]]:
    """Partition the rows of `points` into `n_groups` by Boley's principal direction partitioning.

    Each step splits the group with the largest scatter along its principal axis, or by the mask
    that `split_group` returns for its centred rows. The algorithm is deterministic, so similar
    samples give similar groups. The result is each row's group, and the splits, of which split i
    created group i + 1.
    """
    total_scatter = float(points.var(axis=0).sum()) * len(points) + 1e-12
    groups = np.zeros(len(points), np.intp)
    splits: list[Split] = []
    heap: list[tuple[float, int, Indices, Floats, Floats]] = []

    def push_group(group: int, rows: Indices, members: Floats) -> None:
        centred = members - np.ones(len(rows), np.float32) @ members / max(len(rows), 1)
        eigenvalues, eigenvectors = np.linalg.eigh(centred.T @ centred)
        heapq.heappush(heap, (-eigenvalues[-1], group, rows, centred, eigenvectors[:, -1]))

    push_group(0, np.arange(len(points)), points)
    while len(splits) + 1 < n_groups:
        _, group, rows, centred, principal_axis = heapq.heappop(heap)
        is_moved = centred @ principal_axis > 0 if split_group is None else split_group(centred)
        moved = centred.compress(is_moved, 0)
        remaining = centred.compress(~is_moved, 0)
        gain = np.square(is_moved @ centred).sum() * len(rows) / max(len(moved) * len(remaining), 1)
        splits.append(
            Split(
                group,
                point_fraction=len(rows) / len(points),
                variance=float(np.vdot(centred, centred)) / total_scatter,
                gain=float(gain) / total_scatter,
            )
        )
        new_group = len(splits)
        groups[rows[is_moved]] = new_group
        push_group(group, rows[~is_moved], remaining)
        push_group(new_group, rows[is_moved], moved)
    return groups, splits


def run_k_means(points: Floats, n_clusters: int, rng: RandomGenerator) -> Indices:
    """Return the cluster of each row of `points`, for `n_clusters`. The rows must be shuffled."""
    subsample = points[: 2 * _SEEDING_SAMPLE_SIZE]
    centres = _select_initial_centres(subsample[:_SEEDING_SAMPLE_SIZE], n_clusters, rng)
    for _ in range(_K_MEANS_ITERATIONS):
        membership = np.eye(n_clusters, dtype=np.float32)[_find_nearest_centres(subsample, centres)]
        sizes = membership.sum(axis=0)[:, None]
        centres = np.where(sizes > 0, membership.T @ subsample / np.maximum(sizes, 1), centres)
    return _find_nearest_centres(points, centres)


def _select_initial_centres(points: Floats, count: int, rng: RandomGenerator) -> Floats:
    """Return `count` rows of `points` by greedy k-means++.

    Each step samples candidates in proportion to their squared distance from the selected centres,
    and keeps the one that minimises the inertia.
    """
    squared_norms = (points**2).sum(axis=1)
    cross_factors = np.ascontiguousarray(-2 * points.T)
    selected = [0]
    squared_distances = np.maximum(squared_norms + squared_norms[0] + points[0] @ cross_factors, 0)
    uniform_draws = rng.random((count - 1) * _CANDIDATES_PER_SEED)
    for draws in uniform_draws.reshape(-1, _CANDIDATES_PER_SEED):
        cumulative = squared_distances.cumsum(dtype=np.float64)
        candidates = np.minimum(cumulative.searchsorted(draws * cumulative[-1]), len(points) - 1)
        candidate_distances = (
            points[candidates] @ cross_factors + squared_norms + squared_norms[candidates, None]
        )
        updated_distances = np.minimum(candidate_distances, squared_distances)
        best = updated_distances.sum(axis=1).argmin()
        selected.append(candidates[best])
        squared_distances = np.maximum(updated_distances[best], 0)
    return points[selected]


def _find_nearest_centres(points: Floats, centres: Floats) -> Indices:
    """Return the index of the nearest row of `centres` for each row of `points`."""
    scores = points @ centres.T
    scores -= 0.5 * (centres**2).sum(axis=1)
    nearest: Indices = scores.argmax(axis=1)
    return nearest
