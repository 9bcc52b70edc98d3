"""Project clusters onto the discriminant axis of each pair of classes."""

import numpy as np

from ....core.arrays import EPSILON, Doubles, Floats
from .cluster_statistics import Moments


def project_onto_class_pairs(counts: Floats, clusters: Moments) -> tuple[Doubles, Doubles]:
    """Return the positions of `clusters` between each pair of the classes in `counts`.

    ``positions[k, l, j]`` is the position of cluster j on the axis from class l, at 0, to class k,
    at 1. The second result is the sum of the two classes' variances along that axis.
    """
    histograms = counts / (counts.sum(axis=1, keepdims=True) + EPSILON)
    means = histograms @ clusters.means
    second_moments = (histograms @ clusters.second_moments).reshape(*means.shape, -1)
    covariances = second_moments - means[:, None] * means[..., None]
    variances = np.einsum("kaa->ka", covariances)
    mean_differences = means[:, None] - means
    axes = mean_differences / (variances[:, None] + variances + EPSILON)
    axes /= (axes * mean_differences).sum(axis=-1, keepdims=True) + EPSILON
    positions = axes @ clusters.means.T - (axes * means).sum(axis=-1, keepdims=True)
    projected_variances = (axes @ covariances * axes).sum(axis=-1)
    return positions, projected_variances + projected_variances.T
