"""Fitting of a learner: cross-validation weights the feature groups, then one regression is solved.

The constants were tuned on simulated annotations, as `docs/benchmarks.md` describes. An anchor is
an unannotated example that is labelled with its base class, so that a correction preserves that
class elsewhere. `class_indices` is always the index in the learner's `ids` for each example.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.arrays import Doubles, Floats, Indices, as_float32, compute_argmax
from ..stages.features.grid import BASE_SCALE
from ..stages.labelling.likelihood import compute_log_likelihood_ratios
from ..stages.labelling.potts import SweepParameters
from ..stages.labelling.upsampling import BoundaryUpsampler
from .examples import Examples, FeatureSample, subsample_groups
from .feature_groups import (
    BASE_CLASSES_GROUP,
    FEATURE_GROUP_SPECS,
    MODEL_FEATURE_GROUPS,
    FeatureBank,
)
from .learner import Learner, ScoringParameters
from .regression import Kernel, cross_validate_feature_groups, solve_ridge_regression


class TrainingHyperparameters(NamedTuple):
    """The regularisation of training. Annotations generalise less across images than within one.

    Attributes
    ----------
    weight_exponent
        At 16 strokes, a feature group's weight is proportional to its error to minus this power.
    model_log_prior
        The offset of the log prior of `MODEL_FEATURE_GROUPS`, whose clusters often separate images.
    total_weight
        The sum of the group weights at 25 strokes. A larger sum gives a narrower kernel.
    noise_variance
        The variance of an annotated example's target.
    balance_exponent
        The power of the relative class size that scales `noise_variance`.
    class_bias
        The score that a class loses for each factor of e by which its stroke count exceeds the
        geometric mean.
    inverse_temperature
        That of `ScoringParameters`, at 50 strokes.
    residual_half_coverage
        That of `ScoringParameters`.
    """

    weight_exponent: float
    model_log_prior: float
    total_weight: float
    noise_variance: float
    balance_exponent: float
    class_bias: float
    inverse_temperature: float
    residual_half_coverage: float


_SINGLE_PLANE_HYPERPARAMETERS = TrainingHyperparameters(
    weight_exponent=2.5,
    model_log_prior=0.0,
    total_weight=0.065,
    noise_variance=0.08,
    balance_exponent=0.87,
    class_bias=0.0,
    inverse_temperature=3.6,
    residual_half_coverage=0.012,
)
_MULTI_PLANE_HYPERPARAMETERS = TrainingHyperparameters(
    weight_exponent=0.8,
    model_log_prior=-1.0,
    total_weight=0.065,
    noise_variance=0.1,
    balance_exponent=0.9,
    class_bias=0.16,
    inverse_temperature=3.1,
    residual_half_coverage=0.001,
)

_MAX_CENTRES = 384
_MAX_EXAMPLES = 4096
_ERROR_OFFSET = 0.05
"""The constant that is added to the cross-validation error of each feature group."""
_MIN_RELATIVE_WEIGHT = 0.008
"""A feature group with at most this fraction of the total weight is unused."""
_MAX_TREE_WEIGHT = 0.6
"""The tree's classes encode no similarity to an unannotated one, so the clusters get the excess."""
_BASE_CLASSES_WEIGHT = 0.2
"""The relative weight of the feature group of the base classes."""
_ANCHOR_VARIANCE = 0.4
_ANCHOR_VARIANCE_GROWTH = 0.3
"""The relative increase of an anchor's variance for each stroke."""


def fit_learner(
    sample: FeatureSample,
    examples: Examples,
    class_ids: tuple[int, ...],
    base_class_scores: Floats | None,
) -> tuple[Learner, Indices]:
    """Fit a learner for `class_ids` to `examples`, with the prior `base_class_scores`.

    Returns the learner, and the index in `class_ids` that it predicts for each cell of `sample`.
    """
    bank = sample.bank
    examples = examples.limit_size(_MAX_EXAMPLES, _MAX_EXAMPLES // 4)
    class_indices = np.searchsorted(class_ids, examples.class_ids)
    n_classes = len(class_ids)
    n_strokes = examples.n_strokes
    hyperparameters = (
        _MULTI_PLANE_HYPERPARAMETERS if bank.is_multi_plane else _SINGLE_PLANE_HYPERPARAMETERS
    )
    relative_weights = _compute_relative_weights(bank, examples, class_indices, hyperparameters)
    # The optimal regression becomes smoother as the number of strokes grows.
    total_weight = hyperparameters.total_weight * (np.clip(n_strokes, 8, 80) / 25) ** -0.8
    fine_weight = float(relative_weights[[group.is_fine for group in bank.feature_groups]].sum())
    # Near 1 if the classes are wide regions, whose boundaries no weighted group resolves.
    coarseness = max(1 - fine_weight, 0) ** 4
    # On unseen images, the score margins shrink as the number of classes grows.
    class_count_factor = (min(max(n_classes, 2), 6) / 2) ** 0.35 if bank.is_multi_plane else 1
    stroke_count_factor = (min(max(n_strokes, 10), 200) / 50) ** 0.25
    scoring = ScoringParameters(
        is_fine=fine_weight > 0.15,
        smoothness=(0.7 + 1.5 * coarseness) * min(1, bank.pyramid.scale / BASE_SCALE),
        inverse_temperature=(
            class_count_factor * hyperparameters.inverse_temperature * stroke_count_factor
        ),
        label_smoothing=0.04,
        sweeps=SweepParameters.from_axis_count(sample.n_axes),
        borders=BoundaryUpsampler(intensity_scale=1.2 * bank.edges.mean_difference, sigma=0.9),
        residual_sigma=2.0 ** (7 - sample.n_axes),
        residual_half_coverage=hyperparameters.residual_half_coverage,
    )
    placeholder = np.zeros((0, 0), np.float32)
    learner = Learner(
        bank=bank,
        examples=examples,
        ids=class_ids,
        group_weights=as_float32(total_weight * relative_weights),
        centre_indices=_select_centres(examples),
        coefficients=placeholder,
        base_class_scores=base_class_scores,
        cluster_scores=placeholder,
        scoring=scoring,
    )
    coefficients = _fit_coefficients(learner, class_indices, hyperparameters)
    learner = replace(learner, coefficients=coefficients)

    sample_scores = learner.compute_scores(learner.select_features(sample.cells))
    predicted_indices = compute_argmax(sample_scores).astype(np.intp)
    is_annotated = examples.is_annotated
    cluster_counts = np.zeros((n_classes, bank.leaf_classes.counts.shape[1]), np.float32)
    np.add.at(cluster_counts, (predicted_indices, sample.cells.cluster_indices), 1)
    np.add.at(
        cluster_counts, (class_indices[is_annotated], examples.cluster_indices[is_annotated]), 1
    )
    cluster_weight = np.float32(0.02 + 0.2 * coarseness)
    cluster_scores = compute_log_likelihood_ratios(cluster_counts) * cluster_weight
    return replace(learner, cluster_scores=cluster_scores), predicted_indices


def _compute_relative_weights(
    bank: FeatureBank,
    examples: Examples,
    class_indices: Indices,
    hyperparameters: TrainingHyperparameters,
) -> Doubles:
    """Weight each feature group of `bank` by its cross-validation error on `examples`."""
    is_annotated = examples.is_annotated
    anchor_rows = np.flatnonzero(~is_annotated)
    anchor_rows = anchor_rows[subsample_groups(class_indices[anchor_rows], 4)]
    rows = np.concatenate([np.flatnonzero(is_annotated), anchor_rows])
    # Each anchor counts as a separate stroke and stroke group, with a negative id.
    stroke_ids = np.where(is_annotated, examples.stroke_ids, -1 - np.arange(len(examples)))
    stroke_group_ids = np.where(is_annotated, examples.stroke_group_ids, stroke_ids)
    names = [group.name for group in bank.feature_groups if group.name != BASE_CLASSES_GROUP]
    features = [examples.features[rows, columns] for columns in bank.column_slices[: len(names)]]
    errors = cross_validate_feature_groups(
        features, class_indices[rows], stroke_ids[rows], stroke_group_ids[rows]
    )

    exponent = hyperparameters.weight_exponent * (min(examples.n_strokes, 32) / 16) ** 0.85
    log_priors = np.array([FEATURE_GROUP_SPECS[name].log_prior for name in names])
    log_priors[np.isin(names, MODEL_FEATURE_GROUPS)] += hyperparameters.model_log_prior
    weights = np.exp(log_priors) * (errors + _ERROR_OFFSET) ** -exponent
    weights /= weights.sum()
    is_tree_group = np.isin(names, ("regions", "classes"))
    excess = weights[is_tree_group].sum() - _MAX_TREE_WEIGHT
    if excess > 0:
        weights[is_tree_group] *= _MAX_TREE_WEIGHT / (_MAX_TREE_WEIGHT + excess)
        weights[names.index("clusters")] += excess
    weights *= weights > _MIN_RELATIVE_WEIGHT
    return np.append(weights / weights.sum(), [_BASE_CLASSES_WEIGHT] if bank.base_classes else [])


def _select_centres(examples: Examples) -> Indices:
    """Return the rows of `examples` to use as kernel centres. Their count sets inference time."""
    n_anchors = int(np.count_nonzero(~examples.is_annotated))
    n_reserved = min(n_anchors, _MAX_CENTRES // 4)
    annotated_rows = examples.select_annotated_rows(_MAX_CENTRES - n_reserved)
    anchor_rows = examples.select_unannotated_rows(max(_MAX_CENTRES - len(annotated_rows), 0))
    return np.concatenate([annotated_rows, anchor_rows])


def _fit_coefficients(
    learner: Learner, class_indices: Indices, hyperparameters: TrainingHyperparameters
) -> Floats:
    """Regress the centred one-hot `class_indices`, minus the prior scores of `learner`."""
    examples = learner.examples
    n_classes = len(learner.ids)
    features = learner.select_features(examples)
    cross_kernel = learner.kernel(features)
    prior_scores = learner.compute_prior_scores(features)
    centred_prior = prior_scores - prior_scores.mean(axis=0)
    targets = as_float32(np.eye(n_classes)[class_indices] - 1 / n_classes - centred_prior.T)
    targets -= _compute_class_bias(examples, class_indices, n_classes, hyperparameters)
    variances = _compute_noise_variances(examples, class_indices, hyperparameters)
    variances = variances * _compute_conflict_factors(learner, features, class_indices)
    centre_kernel = cross_kernel[:, learner.centre_indices]
    return solve_ridge_regression(centre_kernel, cross_kernel, targets, variances)


def _compute_class_bias(
    examples: Examples,
    class_indices: Indices,
    n_classes: int,
    hyperparameters: TrainingHyperparameters,
) -> Floats:
    """Return the amount to subtract from the targets of `examples` for each of `n_classes`.

    Far from all examples, the nearest one probably belongs to the class with the most strokes.
    Users correct the hardest class most often, so without a bias it would absorb all outliers.
    """
    if not examples.is_annotated.all():
        # The anchors already preserve the extent of the base classes.
        return np.zeros(n_classes, np.float32)
    stroke_classes = class_indices[subsample_groups(examples.stroke_ids, 1)]
    log_counts = np.log(np.bincount(stroke_classes, minlength=n_classes))
    strength = hyperparameters.class_bias * _compute_sparsity(examples)
    return as_float32(strength * (log_counts - log_counts.mean()))


def _compute_sparsity(examples: Examples) -> float:
    """Return 1 for sparse `examples`, and less once they reflect the true class frequencies."""
    return min(1, 100 / examples.n_strokes)


def _compute_conflict_factors(learner: Learner, features: Floats, class_indices: Indices) -> Floats:
    """Return a variance factor per example: above 1 for anchors near strokes of other classes.

    `features` has one column for each example of `learner`.
    """
    examples = learner.examples
    factors = np.ones(len(examples), np.float32)
    is_anchor = ~examples.is_annotated
    if not is_anchor.any():
        return factors
    stroke_rows = subsample_groups(examples.stroke_ids, 1)
    stroke_rows = stroke_rows[examples.is_annotated[stroke_rows]]
    stroke_classes = class_indices[stroke_rows]
    anchor_classes = class_indices[is_anchor]
    # The base class features would make all cells of one base class similar, so exclude them.
    weights = learner.feature_weights.copy()
    weights[len(weights) - learner.n_base_classes :] = 0
    kernel = Kernel(features[:, stroke_rows].T, weights)
    distances = kernel(as_float32(features[:, is_anchor])) ** -0.5 - 1
    relative_distances = distances / np.quantile(distances, 0.75, axis=1)[:, None]
    similarities = np.exp(-8 * relative_distances**4)
    # A new class must displace a base class, whereas other strokes mostly correct a small error.
    stroke_weights = np.where(np.isin(stroke_classes, anchor_classes), 0.25, 1)
    conflicts = stroke_weights @ (similarities * (stroke_classes[:, None] != anchor_classes))
    factors[is_anchor] += 5 * np.minimum(conflicts, 5) ** 2
    return factors


def _compute_noise_variances(
    examples: Examples, class_indices: Indices, hyperparameters: TrainingHyperparameters
) -> Floats:
    """Return the variance of the target of each of `examples`."""
    is_annotated = examples.is_annotated
    class_sizes = np.bincount(class_indices[is_annotated], minlength=class_indices.max() + 1)
    # More strokes do not make a class more probable, unless the annotations are dense.
    exponent = hyperparameters.balance_exponent * _compute_sparsity(examples)
    relative_sizes = class_sizes[class_indices] / class_sizes[class_sizes > 0].mean()
    stroke_variances = hyperparameters.noise_variance * relative_sizes**exponent
    # Anchors lose weight as strokes are added, but less so in a class without strokes.
    stroke_counts = np.minimum(examples.n_strokes, np.where(class_sizes[class_indices] > 0, 60, 10))
    anchor_variances = _ANCHOR_VARIANCE * (1 + _ANCHOR_VARIANCE_GROWTH * stroke_counts)
    return as_float32(np.where(is_annotated, stroke_variances, anchor_variances))
