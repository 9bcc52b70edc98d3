"""Find the exposure that maximises a plane's likelihood under the mixture.

The mixture weights are estimated jointly, so different area fractions cause no correction. A plane
is not corrected if it already fits well, or if a change of class explains it equally well.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..stages.features.exposure import Exposure
from ..stages.features.extractor import Features
from ..stages.mixture.cluster_model import ClusterModel
from .evidence import count_corrected_textures
from .likelihood import ExposureEstimate, ExposureLikelihood
from .sample import PlaneSample

_MIN_CELL_COUNT = 48
_MAX_ITERATIONS = 30
_TOLERANCE = 0.002
"""The search stops when an iteration improves the score by fewer nats per cell."""


@dataclass(frozen=True)
class ExposureThresholds:
    """The conditions under which a correction is accepted.

    Attributes
    ----------
    min_improvement
        A likelihood gain, in nats per cell, that crops of the fitted image do not reach.
    large_misfit, moderate_misfit
        In nats per cell, a misfit that is clearly visible, and one that justifies another search.
    small_correction
        The `Exposure.size` below which a correction needs no evidence.
    min_texture_count
        The result of `count_corrected_textures` that rules out a change of class.
    """

    min_improvement: float = 0.12
    large_misfit: float = 1.5
    moderate_misfit: float = 0.5
    small_correction: float = 0.4
    min_texture_count: float = 1.55


@dataclass(frozen=True)
class ExposureMatch:
    """An exposure with its goodness of fit, as in `ExposureEstimate`.

    `divergence` is the KL divergence of the plane's cluster weights from the fitted ones.
    """

    exposure: Exposure
    features: Features
    """The features under approximately this exposure, without its illumination slope."""
    inlier_fraction: float = 0.0
    divergence: float = 0.0
    misfit: float = math.inf

    @property
    def cost(self) -> float:
        """The misfit plus a penalty for cluster weights that differ from the fitted ones."""
        return self.misfit + self.divergence

    @property
    def is_same_scene(self) -> bool:
        """Whether the plane matches the fitted images so well that no exposure could be better."""
        return self.inlier_fraction > 0.9 and self.divergence < 0.25


@dataclass(frozen=True)
class ExposureSearch:
    """The search for the exposure of one plane's sample."""

    thresholds: ExposureThresholds
    clusters: ClusterModel
    sample: PlaneSample

    def find_best_match(self, cached_features: Features | None = None) -> ExposureMatch:
        """Optimise from the identity exposure, and if necessary from the plane's own statistics.

        `cached_features` are the sample's features without a correction, if already computed.
        """
        thresholds = self.thresholds
        uncorrected, local = self.optimise_locally(Exposure(), cached_features)
        is_local_optimum = local is uncorrected
        initial = self.sample.estimate_initial_exposure(self.clusters.extractor.normalisation)
        fits_well = (
            uncorrected.inlier_fraction > 0.8 and uncorrected.misfit < thresholds.large_misfit
        )
        if is_local_optimum and fits_well:
            # With few features a wrong exposure can fit too, and only the weights reveal it.
            if uncorrected.divergence < 0.1 or initial.size < thresholds.small_correction:
                return uncorrected
            best = self._iterate_to_convergence(initial)
            is_better_scene = (
                best.is_same_scene and best.cost < uncorrected.cost - thresholds.min_improvement
            )
            # Different area fractions alone would not change the misfit.
            is_much_better = (
                best.cost < uncorrected.cost - thresholds.large_misfit
                and best.misfit < uncorrected.misfit - thresholds.moderate_misfit
            )
            if (is_better_scene or is_much_better) and self._has_evidence(best, uncorrected):
                return best
            return uncorrected
        # If the identity is a local optimum, a distant exposure must be much better.
        max_cost = uncorrected.cost + (-thresholds.large_misfit if is_local_optimum else 0.3)
        best = uncorrected
        for match in self._generate_candidates(initial, None if is_local_optimum else local):
            if match.cost < max_cost and self._has_evidence(match, uncorrected):
                best = match
                max_cost = match.cost
                if best.cost < thresholds.moderate_misfit:
                    break
        return best

    def _generate_candidates(
        self, initial: Exposure, local: ExposureMatch | None
    ) -> Iterator[ExposureMatch]:
        """Yield the matches from up to three starting points, the most promising first."""
        moderate_misfit = self.thresholds.moderate_misfit
        match = self._iterate_to_convergence(initial)
        yield match
        if local and local.inlier_fraction > 0.3 and local.cost < match.cost + moderate_misfit:
            match = self._iterate_to_convergence(local.exposure)
            yield match
        if match.cost > 2 * moderate_misfit and (gain := self._find_best_gain(initial)):
            yield self._iterate_to_convergence(gain)

    def _has_evidence(self, match: ExposureMatch, uncorrected: ExposureMatch) -> bool:
        """Return whether `match` explains the plane better than a change of class would."""
        if match.exposure.size < self.thresholds.small_correction:
            return True
        return (
            count_corrected_textures(self.clusters, uncorrected.features, match.features)
            >= self.thresholds.min_texture_count
        )

    def optimise_locally(
        self, start: Exposure, cached_features: Features | None = None
    ) -> tuple[ExposureMatch, ExposureMatch]:
        """Return the match of `start`, which has no slope, and that of the nearest optimum.

        Both are the same object if the improvement is insignificant.
        """
        features = cached_features or self.sample.extract_features(self.clusters.extractor, start)
        if (likelihood := self._create_likelihood(start, features)) is None:
            unknown = ExposureMatch(start, features)
            return unknown, unknown
        first = likelihood.run_em_step(likelihood.zero_change, self.clusters.mixture.weights)
        first = likelihood.run_em_step(first.change, first.cluster_weights)
        # Without inliers, the gradient carries no information.
        last = (
            _maximise_likelihood(likelihood, first)
            if start or first.inlier_fraction > 0.05
            else first
        )
        before = self._create_match(start, first, features)
        after = self._create_match(likelihood.to_exposure(last.change), last, features)
        # With few cells or few clusters, some exposure always fits better by chance.
        chance_improvement = 64 * min(len(last.change), 16) / likelihood.n_cells + 0.5 * min(
            after.divergence, 1
        )
        min_improvement = (
            self.thresholds.min_improvement + chance_improvement
            if not start
            else self.thresholds.min_improvement / 2
        )
        return before, after if last.score - first.score > min_improvement else before

    def _create_likelihood(self, start: Exposure, features: Features) -> ExposureLikelihood | None:
        cells = self.sample.sample_cells(features)
        has_enough_cells = cells.values.shape[1] >= _MIN_CELL_COUNT
        return ExposureLikelihood(self.clusters, cells, start) if has_enough_cells else None

    def _create_match(
        self, exposure: Exposure, estimate: ExposureEstimate, features: Features
    ) -> ExposureMatch:
        divergence = estimate.cluster_weights @ np.log(
            estimate.cluster_weights / self.clusters.mixture.weights
        )
        return ExposureMatch(
            exposure, features, estimate.inlier_fraction, float(divergence), estimate.misfit
        )

    def _find_best_gain(self, initial: Exposure) -> Exposure | None:
        """Return the best of several pure gains, as a missing class biases `initial`."""
        fitted = self.clusters.extractor.normalisation
        weights = self.clusters.mixture.weights
        centre = fitted.compute_group_means(initial.adapt_normalisation(fitted).centre)
        fitted_centre = fitted.compute_group_means(fitted.centre)
        if min(*centre, *fitted_centre) <= 0:
            return None
        gain = centre / fitted_centre
        start = Exposure.from_statistics(fitted, gain * fitted.centre, gain * fitted.spread)
        features = self.sample.extract_features(self.clusters.extractor, start)
        if (likelihood := self._create_likelihood(start, features)) is None:
            return None
        starts = (
            likelihood.run_em_step(likelihood.create_gain_change(log), weights)
            for log in (-0.2, 0, 0.2)
        )
        estimates = (_maximise_likelihood(likelihood, estimate) for estimate in starts)
        best = max(
            estimates,
            key=lambda estimate: (
                estimate.score - self._create_match(start, estimate, features).divergence
            ),
        )
        return likelihood.to_exposure(best.change)

    def _iterate_to_convergence(self, exposure: Exposure) -> ExposureMatch:
        """Alternate filtering and optimisation until the change is small enough to be exact."""
        fitted = self.clusters.extractor.normalisation
        for iteration in range(5):
            start = replace(exposure, slope=())
            _, match = self.optimise_locally(start)
            exposure = match.exposure
            adapted = match.exposure.adapt_normalisation(fitted)
            change = Exposure.from_statistics(
                start.adapt_normalisation(fitted), adapted.centre, adapted.spread
            )
            if change.size < self.thresholds.small_correction or (
                iteration > 0 and match.inlier_fraction < 0.6
            ):
                break
        return match


def _maximise_likelihood(
    likelihood: ExposureLikelihood, estimate: ExposureEstimate
) -> ExposureEstimate:
    """Run EM iterations from `estimate` until the score converges."""
    for _ in range(_MAX_ITERATIONS):
        # EM steps are too short, so try an over-relaxed step first.
        for length in (1.7, 0.7):
            trial = likelihood.run_em_step(
                likelihood.clip_change(estimate.change + length * estimate.step),
                estimate.cluster_weights,
            )
            if trial.score > estimate.score:
                break
        if not trial.score > estimate.score + _TOLERANCE:
            break
        estimate = trial
    return estimate
