"""The fitted weights of mode selection and merging. benchmarks/refit.py writes their values."""

from collections.abc import Mapping
from typing import Any

Weights = Mapping[str, float]


def compute_weighted_sum(statistics: Mapping[str, Any], weights: Weights) -> Any:
    """Return the sum of `statistics` times `weights`, over the keys of `weights`."""
    return sum(weight * statistics[name] for name, weight in weights.items())


PHASES = {
    "constant": -0.3377,
    "texture": -1.4981,
    "regional_variance_ratio": -8.7753,
    "gaussianity": -1.8485,
}
"""The weights of `compute_phase_terms`. A positive sum favours the "phases" mode."""

DIRECTIONS = {
    "direction": 0.55017,
    "texture": 0.036592,
}
"""Thresholds on `ImageStatistics`. Exceeding either one favours the "directions" mode."""

ORDER = {
    "contrast_across": 4.2246,
    "larger_spread": -1.5874,
    "joint_entropy": 3.5685,
    "fragment_separation": 0.83057,
    "lightness": -0.46736,
    "smaller_contact": -0.81918,
    "edge": -2.7804,
    "loss_by_outline": 3.5426,
    "smaller_area": 0.84992,
    "transition_zone": -5.0809,
}
"""The weights of the pair statistics. The pair with the lowest sum is merged first."""

COUNT = {
    "constant": -54.269,
    "order": 1.0753,
    "volume": 10.743,
    "steepness": 9.2448,
    "joint_entropy": 4.9463,
    "energy": 1.9127,
    "smaller_contact": -5.2688,
    "transition_zone": -29.574,
    "contrast_across": 1.2704,
    "smaller_area": 1.9313,
    "overlap": -2.5642,
}
"""The weights of the merge cost. A positive sum indicates that a merge joins two textures."""
