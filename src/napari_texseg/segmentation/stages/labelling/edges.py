"""The cost of a class boundary between adjacent cells, which is lower across an intensity edge.

This is the contrast term of Boykov and Jolly (2001).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....core.arrays import Bools, Floats, make_axis_index


@dataclass(frozen=True)
class EdgeCostModel:
    """A boundary cost that decays exponentially with the intensity difference of two cells.

    Attributes
    ----------
    mean_difference
        The mean intensity difference of adjacent cells in the training data.
    mean_cost
        The mean unnormalised cost in the training data, which every cost is divided by.
    decay_rate
        The decrease in log cost for each `mean_difference`.
    min_cost_fraction
        The fraction of the cost that remains across the strongest edge.
    """

    mean_difference: float
    mean_cost: float = 1.0
    decay_rate: float = 1.4
    min_cost_fraction: float = 0.1

    @classmethod
    def from_patches(cls, patches: Sequence[tuple[Floats, Floats]]) -> EdgeCostModel:
        """Estimate both means from `patches`, which are pairs of intensities and cell weights."""
        patch_differences = [
            _compute_differences(intensities, axis)[_find_valid_pairs(weight, axis)]
            for intensities, weight in patches
            for axis in range(weight.ndim)
        ]
        # The extra zero keeps the mean defined if no pair has data.
        differences = np.concatenate([*patch_differences, np.zeros(1, np.float32)])
        unnormalised = cls(max(float(differences.mean()), 1e-3))
        mean_cost = float(unnormalised._compute_costs(differences).mean())
        return cls(unnormalised.mean_difference, mean_cost)

    def compute_edge_weights(self, intensities: Floats, weight: Floats) -> Floats:
        """Return, for each axis, the boundary cost between each cell of `intensities` and the next.

        The cost is 1 on average, and 0 where either cell has a `weight` of 0.
        """
        edge_weights = np.zeros((weight.ndim, *weight.shape), np.float32)
        for axis, axis_weights in enumerate(edge_weights):
            costs = self._compute_costs(_compute_differences(intensities, axis))
            axis_weights[make_axis_index(axis, slice(-1))] = costs * _find_valid_pairs(weight, axis)
        return edge_weights

    def _compute_costs(self, differences: Floats) -> Floats:
        """Return the normalised boundary cost for each of the intensity `differences`."""
        exponents = differences * np.float32(-self.decay_rate / self.mean_difference)
        decay = np.exp(np.maximum(exponents, np.float32(-30)))
        unnormalised = self.min_cost_fraction + (1 - self.min_cost_fraction) * decay
        costs: Floats = unnormalised * np.float32(1 / self.mean_cost)
        return costs


def _compute_differences(intensities: Floats, axis: int) -> Floats:
    """Return the Euclidean distance between the `intensities` of cells adjacent along `axis`."""
    distances: Floats = np.sqrt(np.square(np.diff(intensities, axis=axis + 1)).sum(axis=0))
    return distances


def _find_valid_pairs(weight: Floats, axis: int) -> Bools:
    """Return the mask of the pairs of cells adjacent along `axis` that both have `weight`."""
    first = weight[make_axis_index(axis, slice(-1))]
    second = weight[make_axis_index(axis, slice(1, None))]
    return (first > 0) & (second > 0)
