"""Correct the bias that makes a small class grow into a large neighbour.

The filters blur a boundary, so the cells on it form clusters of their own. Such a cluster is a
large fraction of a thin class and a tiny fraction of the large class beside it. Maximum likelihood
therefore assigns all of it to the thin class. Its features lie between those of the two classes,
and their position indicates the side of the boundary that it is on.
"""

import numpy as np

from ....core.arrays import EPSILON, Floats, as_float32
from .cluster_statistics import Moments
from .pair_projection import project_onto_class_pairs

_ADJACENCY_FRACTION = 0.3
"""A cluster is fully adjacent to a class that has this fraction of its neighbourhood."""
_MIDPOINT = 0.62
"""The position between the class means at which a cluster is divided equally.

It is above 0.5 because the boundary clusters have shifted the mean of the small class.
"""
_TRANSITION_SLOPE = 5
_MAX_MOVED_FRACTION = 0.5
"""The maximum fraction of a class that is reassigned."""


def reassign_boundary_clusters(
    counts: Floats, clusters: Moments, neighbour_fractions: Floats
) -> Floats:
    """Return `counts` with boundary clusters moved from small classes to much larger neighbours.

    A cluster moves if its mean in `clusters` is closer to the larger class. `neighbour_fractions`
    has, for each cluster, the fraction of each cluster in its neighbourhood.
    """
    sizes = counts.sum(axis=1) + EPSILON
    size_weights = np.clip(np.log(sizes / sizes[:, None]) - 1, 0, 1)
    class_given_cluster = counts / (counts.sum(axis=0) + EPSILON)
    adjacency = np.minimum(class_given_cluster @ neighbour_fractions.T / _ADJACENCY_FRACTION, 1)
    corrected = counts
    # The second pass uses class means that the boundary clusters no longer bias.
    for _ in range(2):
        positions, variances = project_onto_class_pairs(corrected, clusters)
        # The position is unreliable between classes with a high variance.
        pair_weights = size_weights / (1 + (0.5 * variances) ** 2)
        on_far_side = np.clip(0.5 + _TRANSITION_SLOPE * (_MIDPOINT - positions), 0, 1)
        # The axes are (source class, destination class, cluster).
        moved_fractions = pair_weights[..., None] * adjacency * on_far_side
        moved = as_float32(counts * moved_fractions.max(axis=1))
        moved *= np.minimum(_MAX_MOVED_FRACTION * sizes / (moved.sum(axis=1) + EPSILON), 1)[:, None]
        corrected = counts - moved
        destinations = moved_fractions.argmax(axis=1)
        np.add.at(corrected, (destinations, np.arange(counts.shape[1])), moved)
    return corrected
