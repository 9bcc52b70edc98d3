"""The likelihood of each class for a cell, given the cell's cluster posteriors."""

import numpy as np

from ....core.arrays import EPSILON, Floats, as_float32, combine_maps

LIKELIHOOD_FLOOR = 0.02
EXCLUSIVITY = 0.3


def sum_class_posteriors(posteriors: Floats, counts: Floats) -> Floats:
    """Return Manduchi's class posteriors, ``Σ P(j|c) P(k|j)``, from the cluster `posteriors`.

    ``counts[k, j]`` is the amount of cluster j in class k.
    """
    counts = counts + EPSILON
    class_given_cluster = as_float32(counts / counts.sum(axis=0))
    return as_float32(combine_maps(class_given_cluster, posteriors))


def compute_log_likelihood_ratios(
    counts: Floats, floor: float = LIKELIHOOD_FLOOR, exclusivity: float = EXCLUSIVITY
) -> Floats:
    """Return ``log(P(j|k) / P(j))``, where ``counts[k, j]`` is the amount of cluster j in class k.

    This is the log-likelihood of class k for a cell whose most probable cluster is j. The fraction
    `floor` of each class follows the cluster priors, so that no single cell excludes a class. The
    exponent `exclusivity` reduces a cluster's weight in the classes that contain less of it.
    """
    counts = counts + EPSILON
    histograms = counts / counts.sum(axis=1, keepdims=True)
    if exclusivity:
        # Otherwise a class that includes the margin of its neighbour would keep growing into it.
        histograms *= (histograms / histograms.max(axis=0)) ** exclusivity
        histograms /= histograms.sum(axis=1, keepdims=True)
    priors = counts.sum(axis=0) / counts.sum()
    return as_float32(np.log((1 - floor) * histograms / priors + floor))
