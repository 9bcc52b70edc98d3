"""The cluster posteriors of one image region, by Bayes' rule, computed lazily."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Bools, Floats, apply_weighted_blur, as_float32
from ..features.extractor import Features
from .cluster_model import ClusterModel


@dataclass(frozen=True, eq=False)
class Posteriors:
    """The features of a region, evaluated by a cluster model. All maps are at cell resolution."""

    clusters: ClusterModel
    features: Features

    @property
    def scale(self) -> float:
        """The model's texture scale."""
        return self.clusters.extractor.scale

    @cached_property
    def maps(self) -> Floats:
        """``P(j|x)`` for every cluster."""
        return self.clusters.mixture.compute_posteriors(self.features.values)

    @property
    def cluster_labels(self) -> NDArray[np.uint8]:
        """The most probable cluster of each cell."""
        return self._prediction[0]

    @property
    def is_outlier(self) -> Bools:
        """The mask of the cells whose density is below the model's `min_log_density`."""
        return self._prediction[1] < self.clusters.min_log_density

    def compute_cluster_posterior(self, index: int) -> Floats:
        """Return ``P(j|x)`` for cluster `index`, without storing the other clusters' maps."""
        stop = None if index == -1 else index + 1
        log_joint = self.clusters.mixture.compute_log_density(
            self.features.values, slice(index, stop)
        )
        return as_float32(np.exp(np.clip(log_joint - self._log_density, -30, 0)))

    def smooth_maps(self, maps: Floats, sigma: float) -> Floats:
        """Return `maps` smoothed with the cell weights and a Gaussian of `sigma` pixels."""
        sigmas = self.features.grid.convert_to_cells(sigma)
        return apply_weighted_blur(maps, self.features.weight, sigmas)

    @cached_property
    def _prediction(self) -> tuple[NDArray[np.uint8], Floats]:
        return self.clusters.mixture.predict_clusters(self.features.values)

    @cached_property
    def _log_density(self) -> Floats:
        return self.clusters.mixture.compute_log_density(self.features.values)
