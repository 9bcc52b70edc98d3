"""Normalise the planes of a fit to one exposure, so that illumination drift creates no classes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ...core.arrays import as_float32
from ...core.parallel import Progress, imap_parallel
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import FeatureExtractor
from ..stages.features.normalisation import Normalisation
from ..stages.mixture.cluster_model import ClusterModel
from .matching import ExposureMatch, ExposureSearch, ExposureThresholds
from .sample import PlaneSample

type PlaneKey = tuple[int, int]
"""The index of an image, and of a plane in it."""

_NEGLIGIBLE_CORRECTION = 0.2
"""The `Exposure.size` by which two samples of one plane can differ. Smaller ones need no search."""
_MIN_INLIER_FRACTION = 0.6
"""A plane with fewer inliers than this differs in content, and is not corrected."""


def normalise_exposures(
    extractor: FeatureExtractor,
    samples: Mapping[PlaneKey, PlaneSample],
    thresholds: ExposureThresholds,
    fit_pilot: Callable[[FeatureExtractor, PlaneKey], ClusterModel],
    progress: Progress,
) -> tuple[FeatureExtractor, dict[PlaneKey, Exposure]]:
    """Estimate the exposure of each plane in `samples` relative to a reference plane.

    `fit_pilot` fits a mixture to the reference plane. Return the extractor for the rest of the fit,
    and the exposure of each plane that has a match.
    """
    if len(samples) < 2:
        return extractor, {}
    reference = _select_reference_plane(extractor, samples)
    adapted, is_distant = _adapt_extractor(extractor, samples[reference].normalisation)
    exposures = {
        plane: Exposure()
        for plane, sample in samples.items()
        if sample.estimate_initial_exposure(samples[reference].normalisation).size
        < _NEGLIGIBLE_CORRECTION
    }
    unmatched = [plane for plane in samples if plane not in exposures]
    if not unmatched:
        return adapted, exposures
    pilot = fit_pilot(adapted, reference)

    # The fit requires more evidence, so that prediction repeats every correction that it accepts.
    strict_thresholds = replace(
        thresholds, min_texture_count=1 + 1.4 * (thresholds.min_texture_count - 1)
    )

    def match_plane(plane: PlaneKey) -> ExposureMatch:
        return ExposureSearch(strict_thresholds, pilot, samples[plane]).find_best_match()

    for done_count, (plane, match) in enumerate(
        zip(unmatched, imap_parallel(match_plane, unmatched), strict=True)
    ):
        progress("Matching exposure", done_count / len(unmatched))
        if match.inlier_fraction > _MIN_INLIER_FRACTION:
            exposures[plane] = match.exposure
    if 2 * len(exposures) > len(samples):
        return adapted, exposures
    # Most planes differ in content from the reference, so keep the pooled normalisation.
    return extractor, {} if is_distant else exposures


def _adapt_extractor(
    extractor: FeatureExtractor, reference: Normalisation
) -> tuple[FeatureExtractor, bool]:
    """Return `extractor` with the centre and spread of `reference`, and whether those are distant.

    The pooled spread of all planes includes their drift, which would bias each search.
    """
    pooled = extractor.normalisation
    is_distant = bool(
        np.any(np.hypot(pooled.spread, pooled.centre - reference.centre) >= 2 * reference.spread)
    )
    if is_distant:
        low = reference.low
        high = reference.high
    else:
        # The reference plane may lack the brightest or the darkest class, so keep the pooled range.
        low = as_float32(
            (pooled.centre + pooled.low * pooled.spread - reference.centre) / reference.spread
        )
        high = as_float32(
            (pooled.centre + pooled.high * pooled.spread - reference.centre) / reference.spread
        )
    adapted = replace(pooled, centre=reference.centre, spread=reference.spread, low=low, high=high)
    return replace(extractor, normalisation=adapted), is_distant


def _select_reference_plane(
    extractor: FeatureExtractor, samples: Mapping[PlaneKey, PlaneSample]
) -> PlaneKey:
    """Return the plane of median contrast among those with at least a quarter of the maximum."""
    ranked = sorted(
        (sample.measure_log_contrast(extractor.normalisation), plane)
        for plane, sample in samples.items()
    )
    candidates = [
        plane for log_contrast, plane in ranked if log_contrast >= ranked[-1][0] - math.log(4)
    ]
    return candidates[len(candidates) // 2]
