"""The 95% intervals of a group's mean area fractions, and of the difference between two groups.

There are two intervals. The one for *these images* includes only the spot check's sampling error.
The one *between specimens* treats the specimens as a random sample of the material, as in a
two-stage survey (Cochran, "Sampling Techniques", chapter 10), and adds their variation.
"""

from typing import Any, NamedTuple

import numpy as np

from ..core.errors import InputError
from .spot_checks import SpotCheck
from .stratified import INTERVAL_QUANTILES, Estimate, FloatArray, divide_or_nan


class GroupEstimate(NamedTuple):
    """One group's mean area fractions. `total_variance` is between specimens plus spot check."""

    images: Estimate
    total_variance: FloatArray
    degrees_of_freedom: int
    point_count: int


def estimate_group(
    raw_fractions: FloatArray,
    membership: FloatArray,
    pixel_weights: FloatArray,
    class_ids: list[int],
    check: SpotCheck | None,
) -> GroupEstimate:
    """Estimate the mean area fraction of each of `class_ids`, adjusted by `check` if given.

    `raw_fractions` (specimens by classes) and `membership` (specimens by images, 0 or 1) describe
    the group. `pixel_weights` has one value for each image.
    """
    specimen_count = len(raw_fractions)
    degrees_of_freedom = specimen_count - 1
    if check is None:
        unknown = np.full(len(class_ids), np.nan)
        variance = unknown
        if specimen_count > 1:
            variance = raw_fractions.var(axis=0, ddof=1) / specimen_count
        images = Estimate(raw_fractions.mean(axis=0), unknown, unknown, unknown)
        return GroupEstimate(images, variance, degrees_of_freedom, 0)

    missing_ids = set(class_ids) - set(check.class_ids)
    if missing_ids:
        raise InputError(
            f"check must include every class of the tables, but it lacks class {min(missing_ids)}. "
            "Update it with `check.with_labels(labels, classes)`."
        )
    ratios = check.build_share_ratios(pixel_weights)
    rows = np.searchsorted(check.class_ids, class_ids)
    nan_if_unverified = np.where(np.isin(class_ids, check.unverified_class_ids), np.nan, 0)
    images = Estimate(*(column[rows] + nan_if_unverified for column in ratios.compute_estimate()))

    stratum_residuals, point_residuals = ratios.compute_residuals()
    stratum_terms = stratum_residuals[rows] @ membership.T
    point_terms = point_residuals[rows] @ membership.T
    bessel_correction = divide_or_nan(specimen_count, degrees_of_freedom)
    # The labels alone can hide differences between specimens, and the points alone are noisy.
    label_variance = np.sum(stratum_terms**2, axis=1) * bessel_correction
    unbiased_variance = np.sum((stratum_terms + point_terms) ** 2, axis=1) * bessel_correction
    variance = np.maximum(label_variance + images.variance, unbiased_variance)
    return GroupEstimate(images, variance, degrees_of_freedom, len(ratios.strata.point_images))


def build_group_columns(raw_fractions: FloatArray, estimate: GroupEstimate) -> dict[str, Any]:
    """Return the statistics columns of `Summary.groups` for one group's `estimate`."""
    images = estimate.images
    specimen_count = len(raw_fractions)
    check_variance = np.nan_to_num(images.variance)
    specimen_variance = np.maximum(
        estimate.total_variance - check_variance, estimate.total_variance / specimen_count
    )
    # Only the variance between specimens is estimated from few values and needs Student's t.
    half_width = np.hypot(
        _compute_half_width(specimen_variance, estimate.degrees_of_freedom),
        _compute_half_width(check_variance, np.inf),
    )
    low, high = _compute_skewed_interval(images.value, half_width)
    return {
        "points": estimate.point_count,
        "predicted_mean": raw_fractions.mean(axis=0),
        "predicted_sd": raw_fractions.std(axis=0, ddof=1) if specimen_count > 1 else np.nan,
        "share": images.value,
        "images_low": images.low,
        "images_high": images.high,
        "material_low": np.minimum(low, np.fmin(images.low, 1)),
        "material_high": np.maximum(high, np.fmax(images.high, 0)),
    }


def build_difference_columns(group: GroupEstimate, reference: GroupEstimate) -> dict[str, Any]:
    """Return `group` minus `reference`, with Newcombe's (images) and Welch's (specimens) CIs."""
    first = group.images
    second = reference.images
    difference = first.value - second.value
    low = difference - np.hypot(first.value - first.low, second.high - second.value)
    high = difference + np.hypot(first.high - first.value, second.value - second.low)

    variance = group.total_variance + reference.total_variance
    satterthwaite_denominator = sum(
        divide_or_nan(estimate.total_variance**2, estimate.degrees_of_freedom)
        for estimate in (group, reference)
    )
    degrees_of_freedom = divide_or_nan(variance**2, satterthwaite_denominator)
    half_width = _compute_half_width(variance, degrees_of_freedom)
    return {
        "difference": difference,
        "images_low": low,
        "images_high": high,
        "material_low": np.minimum(difference - half_width, np.fmin(low, 1)).clip(-1, 1),
        "material_high": np.maximum(difference + half_width, np.fmax(high, -1)).clip(-1, 1),
    }


def _compute_skewed_interval(
    fraction: FloatArray, half_width: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the union of ``fraction ± half_width`` and its arcsine-transformed equivalent.

    This widens the interval on the side to which fractions near 0 or 1 are skewed.
    """
    # The transformation's slope is infinite at 0 and 1, so evaluate it at least `half_width` away.
    margin = half_width.clip(1e-9, 0.5)
    centre = fraction.clip(margin, 1 - margin)
    angle = np.arcsin(np.sqrt(fraction))
    angular_half_width = half_width / (2 * np.sqrt(centre * (1 - centre)))
    arcsine_low = np.sin((angle - angular_half_width).clip(0, np.pi / 2)) ** 2
    arcsine_high = np.sin((angle + angular_half_width).clip(0, np.pi / 2)) ** 2
    low = np.minimum(fraction - half_width, arcsine_low).clip(0, 1)
    high = np.maximum(fraction + half_width, arcsine_high).clip(0, 1)
    return low, high


def _compute_half_width(variance: FloatArray, degrees_of_freedom: float | FloatArray) -> FloatArray:
    from scipy.special import stdtrit

    critical_value = stdtrit(degrees_of_freedom, INTERVAL_QUANTILES[1])
    return np.where(variance == 0, 0, critical_value * np.sqrt(variance))
