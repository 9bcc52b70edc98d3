"""Estimate area fractions, with 95% intervals, from a stratified sample of points.

The estimator is the stratified ratio of Olofsson and others, 2014. With ``W[h]`` the area of
stratum ``h``, a class's area is the sum of ``W[h]`` times the class's proportion of that stratum's
points. Normal intervals are too narrow when a stratum has few errors. Therefore each stratum has a
Dirichlet posterior, and the interval is that of the beta distribution with the ratio's moments.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

SUCCESS = 0
"""The outcome of a point that counts in a ratio's numerator and denominator."""

FAILURE = 1
"""The outcome of a point that counts only in the denominator."""

EXCLUDED = 2
"""The outcome of a point that counts in neither."""

INTERVAL_QUANTILES = 0.025, 0.975

_MAX_PRIOR_POINTS = 4
"""Each stratum's prior has the weight of one point, up to this total for all strata."""

_PRIOR_TRANSITIONS = 4
"""A pseudo-count, so that a few points that agree by chance do not narrow an interval."""


class Estimate(NamedTuple):
    """Ratios, the bounds of their 95% intervals, and their variances."""

    value: FloatArray
    low: FloatArray
    high: FloatArray
    variance: FloatArray


@dataclass(frozen=True, eq=False)
class Strata:
    """Strata and their sampled points.

    Attributes
    ----------
    image_areas
        The area of each stratum (columns) in each image (rows).
    point_images, point_strata
        Each point's image index and stratum index.
    point_weights
        Each point's weight, relative to the other points of its stratum.
    curve_ranks
        Each point's rank along the curve on which the points were spread.
    pool_size
        The number of independent draws in each stratum, from which its points were selected.
    """

    image_areas: FloatArray
    point_images: NDArray[Any]
    point_strata: NDArray[Any]
    point_weights: FloatArray
    curve_ranks: NDArray[Any]
    pool_size: int

    @cached_property
    def areas(self) -> FloatArray:
        """The area of each stratum."""
        return np.asarray(self.image_areas.sum(axis=0))

    def compute_point_areas(self) -> FloatArray:
        """Return the area that each point represents."""
        area_per_weight = divide_or_nan(self.areas, self._sum_by_stratum(self.point_weights))
        return self.point_weights * area_per_weight.take(self.point_strata)

    def compute_effective_counts(self) -> FloatArray:
        """Return each point's contribution to Kish's effective sample size of its stratum."""
        weights = self.point_weights
        scale = divide_or_nan(self._sum_by_stratum(weights), self._sum_by_stratum(weights**2))
        return weights * scale.take(self.point_strata)

    def _sum_by_stratum(self, values: FloatArray) -> FloatArray:
        return np.bincount(self.point_strata, values, len(self.areas)).astype(float)


@dataclass(frozen=True, eq=False)
class Ratios:
    """Several ratios of areas, with the observations for each.

    Attributes
    ----------
    strata
        The strata and their points.
    outcomes
        For each ratio and point: `SUCCESS`, `FAILURE` or `EXCLUDED`.
    prior
        The prior proportions of the three outcomes.
    default_proportions
        For each ratio and stratum, the outcome proportions to assume if the stratum has no point.
    """

    strata: Strata
    outcomes: NDArray[Any]
    prior: FloatArray
    default_proportions: FloatArray

    def compute_estimate(self) -> Estimate:
        """Return the ratios with their intervals. A ratio with denominator 0 is NaN."""
        outcome_areas = self.strata.areas @ self._compute_proportions()
        success_areas = outcome_areas[..., SUCCESS]
        value = divide_or_nan(success_areas, success_areas + outcome_areas[..., FAILURE])
        low, high, variance = self._compute_interval(self._compute_posterior())
        # Near 0 and 1 the prior would move the interval off the observed value.
        return Estimate(value, np.fmin(low, value), np.fmax(high, value), variance)

    def predict_half_width(self, added_counts: FloatArray) -> float:
        """Return the largest expected half-width after `added_counts` more points per stratum."""
        posterior = self._compute_posterior()
        growth = 1 + added_counts[:, None] / posterior.sum(axis=-1, keepdims=True)
        low, high, _ = self._compute_interval(posterior * growth)
        return float(np.max(high - low, initial=0)) / 2

    def compute_residuals(self) -> tuple[FloatArray, FloatArray]:
        """Return the linearised influence of each image (columns) on each ratio, in two terms.

        The first term comes from the image's stratum areas. The second comes from the deviation of
        its own points from those of the other images. Each term sums to zero over the images.
        """
        strata = self.strata
        proportions = self._compute_proportions()
        value = self.compute_estimate().value
        scores = np.stack([1 - value, -value, 0 * value], axis=1)
        stratum_means = np.einsum("rhk,rk->rh", proportions, scores)
        point_scores = np.take_along_axis(scores, self.outcomes, 1)
        deviations = point_scores - stratum_means[:, strata.point_strata]
        stratum_terms = strata.image_areas @ stratum_means.T
        point_terms = np.zeros_like(stratum_terms)
        np.add.at(point_terms, strata.point_images, (deviations * strata.compute_point_areas()).T)
        totals = (strata.areas @ proportions)[:, :EXCLUDED].sum(axis=1)
        return divide_or_nan(stratum_terms, totals).T, divide_or_nan(point_terms, totals).T

    @cached_property
    def _counts(self) -> FloatArray:
        """The effective point count of each ratio, stratum and outcome."""
        strata = self.strata
        ratio_count = len(self.outcomes)
        counts = np.zeros((ratio_count, len(strata.areas), 3))
        indices = (np.arange(ratio_count)[:, None], strata.point_strata, self.outcomes)
        np.add.at(counts, indices, strata.compute_effective_counts()[None])
        return counts

    def _compute_proportions(self) -> FloatArray:
        totals = self._counts.sum(axis=-1, keepdims=True)
        return np.where(totals > 0, divide_or_nan(self._counts, totals), self.default_proportions)

    def _compute_posterior(self) -> FloatArray:
        stratum_count = max(int(np.count_nonzero(self.strata.areas)), 1)
        prior_weight = min(1, _MAX_PRIOR_POINTS / stratum_count)
        return self._counts + prior_weight * self.prior

    @cached_property
    def _design_effect(self) -> FloatArray:
        """For each ratio and stratum, the variance relative to that of independent points.

        Evenly spread points reduce the variance where neighbours agree. This compares the number
        of outcome transitions between successive points with its expectation under independence:
        the successive difference estimator of Wolter, "Introduction to Variance Estimation",
        chapter 8.
        """
        strata = self.strata
        order = np.lexsort([strata.curve_ranks, strata.point_strata])
        membership = np.eye(len(strata.areas))[strata.point_strata[order]]
        outcomes = self.outcomes[:, order]
        point_counts = membership.sum(axis=0)
        is_transition = outcomes[:, 1:] != outcomes[:, :-1]
        transitions = is_transition @ (membership[1:] * membership[:-1])
        outcome_counts = np.stack(
            [(outcomes == outcome) @ membership for outcome in (SUCCESS, FAILURE, EXCLUDED)]
        )
        expected = point_counts - np.sum(outcome_counts**2, axis=0) / np.maximum(point_counts, 1)
        effect = np.minimum((transitions + _PRIOR_TRANSITIONS) / (expected + _PRIOR_TRANSITIONS), 1)
        return np.asarray(effect + (1 - effect) * point_counts / strata.pool_size)

    def _compute_interval(self, posterior: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each ratio's interval bounds and delta-method variance under `posterior`."""
        areas = self.strata.areas
        totals = posterior.sum(axis=-1)
        success_rate = posterior[..., SUCCESS] / totals
        failure_rate = posterior[..., FAILURE] / totals
        denominator = (success_rate + failure_rate) @ areas
        mean = divide_or_nan(success_rate @ areas, denominator)
        success_score = 1 - mean[:, None]
        failure_score = -mean[:, None]
        first_moment = success_rate * success_score + failure_rate * failure_score
        second_moment = success_rate * success_score**2 + failure_rate * failure_score**2
        stratum_variance = (second_moment - first_moment**2) * self._design_effect / (totals + 1)
        variance = divide_or_nan(stratum_variance @ areas**2, denominator**2)
        low, high = compute_beta_interval(mean, variance)
        return low, high, variance


def compute_beta_interval(mean: FloatArray, variance: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the central 95% interval of the beta distribution with `mean` and `variance`."""
    from scipy.special import betaincinv

    concentration = np.maximum(divide_or_nan(mean * (1 - mean), variance) - 1, 1e-3)
    alpha = concentration * mean
    beta = concentration * (1 - mean)
    low = betaincinv(alpha, beta, INTERVAL_QUANTILES[0])
    high = betaincinv(alpha, beta, INTERVAL_QUANTILES[1])
    return np.asarray(low, float), np.asarray(high, float)


def divide_or_nan(numerator: Any, denominator: Any) -> FloatArray:
    """Return ``numerator / denominator``, with NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan), float)
