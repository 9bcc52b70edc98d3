"""The fitted parameters that map pixels to cluster posteriors."""

import math
from dataclasses import dataclass

from ....core.arrays import Floats
from ..features.extractor import FeatureExtractor
from .gaussians import Mixture


@dataclass(frozen=True, eq=False)
class ClusterModel:
    """A feature extractor, and the mixture that was fitted to its features.

    Attributes
    ----------
    full_mixture
        The same clusters over all features, whereas `mixture` may use a subspace. None if the
        extractor projects its features.
    appearance
        The mean normalised channels and band energies, with a row for each cluster.
    min_log_density
        The outlier threshold: a low quantile of ``max_j log P(j) p(c|j)`` over the training cells.
    """

    extractor: FeatureExtractor
    mixture: Mixture
    full_mixture: Mixture | None
    appearance: Floats
    min_log_density: float

    def estimate_min_log_density(self, other: Mixture) -> float:
        """Return `min_log_density` for `other`, which has the same clusters over other features."""
        entropy_shift = other.weights @ (self.mixture.entropies - other.entropies)
        # The log-density is chi-square distributed, so its spread grows with the dimension.
        extra_spread = math.sqrt(other.means.shape[1]) - math.sqrt(self.mixture.means.shape[1])
        return float(self.min_log_density + entropy_shift - 2 * extra_spread)
