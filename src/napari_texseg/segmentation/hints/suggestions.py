"""Active learning: the locations where an annotation would be most informative.

Each candidate is scored by how much a stroke there would reduce the regression's variance over a
uniform sample (Cohn, Ghahramani and Jordan, 1996), with each cell weighted by its uncertainty.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, as_float32
from .cache import ImageSet
from .examples import Examples, FeatureSample, subsample_groups
from .feature_groups import FEATURE_GROUP_SPECS, FeatureBank
from .learner import Learner
from .regression import Kernel

_CANDIDATE_COUNT = 1024
_NOISE_VARIANCE = 0.05
_VIEWPORT_WIDTH = 160
"""The width of the area to display around a suggestion, in unit lengths."""


class Suggestion(NamedTuple):
    """A location to annotate.

    Attributes
    ----------
    image
        The index of the image.
    position
        The index of the pixel in the image's labels.
    width
        A suitable width for displaying its neighbourhood, in pixels.

    Examples
    --------
    >>> image, truth = ts.synthetic.halves()
    >>> hints = ts.synthetic.dabs(truth)
    >>> (suggestion,) = ts.fit(image, hints=hints).where_to_paint(image, hints)
    >>> suggestion.image, int(hints[suggestion.position])
    (0, 0)
    """

    image: int
    position: tuple[int, ...]
    width: int


def suggest_locations(
    images: ImageSet, sample: FeatureSample, learner: Learner | None, count: int
) -> list[Suggestion]:
    """Return up to `count` unannotated cells of `sample` in `images`, most informative first.

    Each is conditioned on the strokes of `learner`, if any, and on the preceding suggestions.
    """
    single_group = np.zeros(len(sample.cells), np.intp)
    rows = subsample_groups(single_group, max(_CANDIDATE_COUNT, 2 * count))
    candidates = sample.cells[rows]
    if learner is None:
        covariance = _compute_prior_covariance(sample.bank, candidates)
        uncertainty = np.ones(len(rows), np.float32)
    else:
        features = learner.select_features(candidates)
        covariance = _compute_posterior_covariance(learner, features)
        posteriors = learner.compute_probabilities(learner.compute_scores(features))
        uncertainty = as_float32(1 - posteriors.max(axis=0) + 0.01)
    is_available = np.ones(len(rows), bool)
    suggestions: list[Suggestion] = []
    while len(suggestions) < count and is_available.any():
        variances = np.maximum(np.diag(covariance), 0) + _NOISE_VARIANCE
        gains = uncertainty * (np.square(covariance) @ uncertainty) / variances
        for index in np.argsort(-gains, kind="stable"):
            if not is_available[index]:
                continue
            is_available[index] = False
            suggestion = _create_suggestion(images, sample, rows[index])
            if suggestion is not None:
                suggestions.append(suggestion)
                covariance -= np.outer(covariance[index], covariance[index] / variances[index])
                break
    return suggestions


def _compute_prior_covariance(bank: FeatureBank, candidates: Examples) -> Floats:
    """Return the covariance of the scores of `candidates`, with the prior weights of `bank`."""
    priors = np.exp([FEATURE_GROUP_SPECS[group.name].log_prior for group in bank.feature_groups])
    group_sizes = [len(group.basis) for group in bank.feature_groups]
    weights = as_float32(np.repeat(0.1 * priors / priors.sum(), group_sizes))
    return Kernel(candidates.features, weights)(as_float32(candidates.features.T))


def _compute_posterior_covariance(learner: Learner, features: Floats) -> Floats:
    """Return the score covariance of the columns of `features`, given the strokes of `learner`."""
    centres = learner.examples[learner.centre_indices]
    centres = centres[centres.is_annotated]
    kernel = Kernel(learner.select_features(centres).T, learner.feature_weights)
    centre_kernel = kernel(as_float32(kernel.centres.T))
    cross_kernel = kernel(features)
    noise = 2 * _NOISE_VARIANCE * np.eye(len(centre_kernel), dtype=np.float32)
    explained_covariance = cross_kernel.T @ np.linalg.solve(centre_kernel + noise, cross_kernel)
    prior_covariance = Kernel(features.T, learner.feature_weights)(features)
    return as_float32(prior_covariance - explained_covariance)


def _create_suggestion(images: ImageSet, sample: FeatureSample, row: int) -> Suggestion | None:
    """Return the location of `row` of `sample`, or None if annotated, invalid or near a border."""
    image_index, plane, *pixel = sample.positions[row].tolist()
    tiling = images.get_tiling(image_index)
    raster = tiling.raster
    signature = tiling.predictor.clusters.extractor.signature
    x_pitch = signature.compute_pitch(raster)[-1]
    width = round(_VIEWPORT_WIDTH * sample.bank.pyramid.unit_length / x_pitch)
    # Near the image border, the user has too little context to identify the class.
    for index, length in zip(pixel, raster.shape, strict=True):
        if min(index, length - 1 - index) < min(width, length) // 8:
            return None
    pixel_region = tuple(slice(index, index + 1) for index in pixel)
    _, valid = signature.read_region(raster, plane, pixel_region)
    # The mask is None if the pixel is valid.
    if valid is not None:
        return None
    hints = images.rasters.hints[image_index]
    if hints is not None and raster.read_labels(hints, plane, pixel_region).any():
        return None
    return Suggestion(image_index, raster.get_label_position(plane, pixel), width)
