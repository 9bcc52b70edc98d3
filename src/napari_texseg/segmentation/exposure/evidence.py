"""Distinguish a change of exposure from a change of class.

A gain and an offset can map one texture onto any other with the same spatial structure. A
correction is therefore accepted only if it explains at least two textures at once.
"""

import numpy as np

from ...core.arrays import as_float32, make_axis_index
from ..stages.features.extractor import Features
from ..stages.mixture.cluster_model import ClusterModel
from ..stages.mixture.posteriors import Posteriors


def count_corrected_textures(clusters: ClusterModel, before: Features, after: Features) -> float:
    """Estimate how many textures the correction from `before` to `after` turns into inliers.

    The result is Manduchi's descriptiveness D of the corrected area, from pairs of cells 0.75
    scales apart. D is 1 if the clusters of the two cells are independent.
    """
    posteriors = Posteriors(clusters, after)
    # Cells that were inliers and keep their intensity, such as a dark background, are no evidence.
    is_shifted = np.abs(after.intensities - before.intensities).max(axis=0) > 0.1
    is_changed = as_float32(is_shifted | Posteriors(clusters, before).is_outlier)
    # Require whole areas, so that the boundary of one texture does not count as a second texture.
    is_evidence = (
        (posteriors.smooth_maps(is_changed, posteriors.scale / 2) > 0.85)
        & (posteriors.smooth_maps(as_float32(posteriors.is_outlier), posteriors.scale / 2) < 0.25)
        & (after.weight > 0)
    )
    n_clusters = len(clusters.mixture.weights)
    pair_counts = np.zeros(n_clusters**2)
    for axis, lag in enumerate(after.grid.round_to_cells(0.75 * posteriors.scale)):
        first = make_axis_index(axis, slice(-lag))
        second = make_axis_index(axis, slice(lag, None))
        is_pair = is_evidence[first] & is_evidence[second]
        pair_indices = (
            posteriors.cluster_labels[first][is_pair].astype(np.intp) * n_clusters
            + posteriors.cluster_labels[second][is_pair]
        )
        pair_counts += np.bincount(pair_indices, minlength=n_clusters**2)
    cooccurrence = pair_counts.reshape(n_clusters, -1) + pair_counts.reshape(n_clusters, -1).T
    sizes = cooccurrence.sum(axis=1)
    excess = np.diag(cooccurrence) - sizes**2 / max(sizes.sum(), 1)
    # The denominator down-weights clusters with few cells.
    return 1 + float((excess / (sizes + 0.002 * sizes.sum() + 50)).sum())
