"""Apply a model to pixels too coarse for its finest filters, by marginalising those features."""

from dataclasses import replace

import numpy as np

from .cluster_model import ClusterModel
from .gaussians import FeatureSpace


def marginalise_for_pitch(clusters: ClusterModel, pitch: tuple[float, ...]) -> ClusterModel:
    """Return `clusters` without the finest band, if pixels of size `pitch` resolve only the others.

    Otherwise return `clusters` unchanged. The marginal of a Gaussian is a Gaussian, so each cluster
    keeps its meaning.
    """
    extractor = clusters.extractor
    full_mixture = clusters.full_mixture
    # A pyramid level has been resampled and compressed, which degrades its finest detail.
    is_downsampled = pitch[-1] > 1.9 * extractor.signature.training_pitch[-1]
    is_degraded = False
    if is_downsampled and extractor.max_pyramid_frequency:
        is_degraded = extractor.compute_max_frequency(pitch) > extractor.max_pyramid_frequency
    if not is_degraded and extractor.can_resolve(pitch):
        return clusters

    gabor = replace(extractor.gabor, bands=extractor.gabor.bands[1:])
    hue_detail = None if is_degraded else extractor.hue_detail
    reduced = replace(extractor, gabor=gabor, hue_detail=hue_detail)
    if full_mixture is None or not gabor.bands or not reduced.can_resolve(pitch):
        return clusters

    indices = np.flatnonzero(np.isin(extractor.names, reduced.names))
    space = full_mixture.space
    marginal = replace(
        full_mixture,
        space=FeatureSpace(space.centre[indices], space.basis[indices][:, indices]),
        means=full_mixture.means[:, indices],
        covariances=full_mixture.covariances[:, indices][:, :, indices],
    )
    min_log_density = clusters.estimate_min_log_density(marginal)
    return ClusterModel(reduced, marginal, None, clusters.appearance, min_log_density)
