"""Summary statistics of each cluster, which grouping compares."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....core.arrays import Doubles, Floats
from ..mixture.cluster_model import ClusterModel


@dataclass(frozen=True, eq=False)
class Moments:
    """The mean and the covariance of each cluster's features."""

    means: Doubles
    covariances: Doubles

    @cached_property
    def second_moments(self) -> Doubles:
        """The raw second moments, flattened to a row for each cluster."""
        moments = self.covariances + self.means[:, None] * self.means[..., None]
        return np.asarray(moments.reshape(len(moments), -1))


@dataclass(frozen=True, eq=False)
class ClusterStatistics:
    """Statistics with a row for each cluster.

    Attributes
    ----------
    lightness, hues, energies
        The mean intensity channels, hue channels and band energies.
    means
        The means in the mixture's feature space.
    amplitudes
        The moments of the non-logarithmic features, which blend linearly across a boundary.
    """

    lightness: Floats
    hues: Floats
    energies: Floats
    means: Doubles
    amplitudes: Moments

    @classmethod
    def from_model(cls, model: ClusterModel) -> ClusterStatistics:
        """Return the statistics of the clusters of `model`."""
        normalisation = model.extractor.normalisation
        n_channels = len(normalisation.mixing_matrix)
        first_hue = 1 if normalisation.is_colour else n_channels
        lightness, hues, energies = np.hsplit(model.appearance, [first_hue, n_channels])
        # All intensity channels together have the weight of a single lightness channel.
        total_weight = 0 if model.extractor.gabor.ignore_brightness else 1
        lightness = lightness * np.float32(total_weight / np.sqrt(lightness.shape[1]))
        amplitudes = _compute_amplitude_moments(model)
        return cls(lightness, hues, energies, model.mixture.means, amplitudes)


def _compute_amplitude_moments(model: ClusterModel) -> Moments:
    """Return the moments of `model`, with logarithmic features exponentiated to first order.

    Projected features cannot be exponentiated, so their moments are returned unchanged.
    """
    mixture = model.full_mixture
    if mixture is None:
        return Moments(model.mixture.means, model.mixture.covariances)
    is_logarithm = np.array([descriptor.is_logarithm for descriptor in model.extractor.descriptors])
    deviations = 1 / np.diag(mixture.space.basis)
    means = mixture.means * deviations + mixture.space.centre
    means[:, is_logarithm] = np.exp(means[:, is_logarithm])
    derivatives = np.where(is_logarithm, means, 1) * deviations
    return Moments(means, mixture.covariances * derivatives[:, None] * derivatives[..., None])
