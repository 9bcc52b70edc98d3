"""A one-line description of the features that a learner uses."""

from collections import defaultdict

import numpy as np

from .feature_groups import BASE_CLASSES_GROUP, FEATURE_GROUP_SPECS
from .learner import Learner

_MIN_REPORTED_WEIGHT = 0.15


def summarise_learner(learner: Learner, is_colour: bool) -> str:
    """Return a sentence with the image properties that `learner` weights most, and their support.

    If `is_colour`, the intensity features are reported as colour.
    """
    pyramid = learner.bank.pyramid
    colour_description = "colour" if pyramid.first_intensity_channel else "brightness and colour"
    groups = zip(learner.bank.feature_groups, learner.group_weights.tolist(), strict=True)
    weighted_specs = [
        (FEATURE_GROUP_SPECS[group.name], weight)
        for group, weight in groups
        if group.name != BASE_CLASSES_GROUP
    ]
    total_weight = sum(weight for _, weight in weighted_specs)
    weights: defaultdict[str, float] = defaultdict(float)
    widths = []
    for spec, weight in weighted_specs:
        description = spec.description
        if is_colour and description == "brightness":
            description = colour_description
        weights[description] += weight / total_weight
        # Repeat each width in proportion to its weight, for weighted quantiles.
        widths += [spec.support_width * pyramid.unit_length] * round(100 * weight / total_weight)
    first, *others = sorted(weights, key=weights.__getitem__, reverse=True)[:3]
    reported = [first, *(name for name in others if weights[name] > _MIN_REPORTED_WEIGHT)]
    low, high = (round(width) for width in np.quantile(widths, (0.2, 0.8), method="nearest"))
    width_range = f"about {low}" if low == high else f"{low} to {high}"
    return f"The classes are separated by {', then '.join(reported)}, over {width_range} pixels."
