"""The trained classifier of a model with annotations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Indices, apply_softmax, as_float32, compute_argmax
from ..stages.grouping.tree import ClassTree
from ..stages.labelling.potts import SweepParameters
from ..stages.labelling.upsampling import BoundaryUpsampler
from .examples import Examples
from .feature_groups import FeatureBank
from .regression import Kernel


def find_two_largest(maps: Floats) -> tuple[Floats, Floats]:
    """Return the largest and the second largest values of `maps` along the first axis."""
    largest = maps[0].copy()
    second_largest = np.full(maps.shape[1:], -np.inf, np.float32)
    for values in maps[1:]:
        np.maximum(second_largest, np.minimum(largest, values), out=second_largest)
        np.maximum(largest, values, out=largest)
    return largest, second_largest


@dataclass(frozen=True)
class ScoringParameters:
    """The conversion of scores to posteriors. A score is near 1 for a cell's class, else near 0.

    Attributes
    ----------
    is_fine
        Whether the scores are refined on the fine grid, or only on the coarse grid.
    smoothness
        The cost of a boundary.
    inverse_temperature
        The log-odds of a class whose score exceeds the next by 1.
    label_smoothing
        The fraction of each posterior that is distributed uniformly, since the annotations may
        not cover every appearance.
    residual_sigma
        The σ, in unit lengths, over which the residuals at annotations correct nearby scores.
    residual_half_coverage
        The annotated fraction of the neighbourhood at which half of the residual is corrected.
    refinement_margin
        Scores are recomputed on a finer grid where the two largest differ by less than this.
    constraint_score
        The score that is added to the class of an annotated cell.
    """

    is_fine: bool
    smoothness: float
    inverse_temperature: float
    label_smoothing: float
    sweeps: SweepParameters
    borders: BoundaryUpsampler
    residual_sigma: float
    residual_half_coverage: float
    refinement_margin: float = 0.5
    constraint_score: float = 3.0


@dataclass(frozen=True, eq=False)
class Learner:
    """A kernel regression from the features of a cell to one score for each annotated class.

    Attributes
    ----------
    examples
        The training set, which is stored so that later corrections can extend it.
    ids
        The class ids.
    group_weights
        The weight of each feature group in the squared distance, which is 0 for an unused group.
    centre_indices, coefficients
        The rows of `examples` that are kernel centres, and their weights with one row per class.
    base_class_scores
        The contribution of each base class (column) to each score (row), or None without them.
    cluster_scores
        The contribution of each cluster. It is not smoothed, so it sharpens the boundaries.
    leaf_ids, leaf_class_indices
        The leaves of the model's tree, and the index in `ids` of the class that contains each.
    """

    bank: FeatureBank
    examples: Examples
    ids: tuple[int, ...]
    group_weights: Floats
    centre_indices: Indices
    coefficients: Floats
    base_class_scores: Floats | None
    cluster_scores: Floats
    scoring: ScoringParameters
    leaf_ids: tuple[int, ...] = ()
    leaf_class_indices: tuple[int, ...] = ()

    @cached_property
    def active_groups(self) -> list[int]:
        """The indices of the feature groups with non-zero weight."""
        return np.flatnonzero(self.group_weights).tolist()

    @cached_property
    def kernel(self) -> Kernel:
        """The similarity to the centres, over the features of `active_groups`."""
        centres = self.select_features(self.examples[self.centre_indices])
        return Kernel(centres.T, self.feature_weights)

    @cached_property
    def feature_weights(self) -> Floats:
        """The weight of each feature of `active_groups`."""
        sizes = [len(self.bank.feature_groups[index].basis) for index in self.active_groups]
        return np.repeat(self.group_weights[self.active_groups], sizes)

    @property
    def n_base_classes(self) -> int:
        """The number of base classes, whose posteriors are the last features."""
        return 0 if self.base_class_scores is None else int(self.base_class_scores.shape[1])

    def select_features(self, examples: Examples) -> Floats:
        """Return the features of `active_groups`, with one column for each of `examples`."""
        slices = self.bank.column_slices
        groups = [examples.features[:, slices[index]] for index in self.active_groups]
        return as_float32(np.hstack(groups).T)

    def compute_scores(self, features: Floats) -> Floats:
        """Return one row of scores per class for `features`, as `select_features` returns them."""
        regression = self.kernel.compute_weighted_sum(self.coefficients, features)
        return regression + self.compute_prior_scores(features)

    def compute_prior_scores(self, features: Floats) -> Floats:
        """Return the scores that the base classes in `features` give without the regression."""
        if self.base_class_scores is None:
            return np.zeros((len(self.ids), features.shape[1]), np.float32)
        return as_float32(self.base_class_scores @ features[-self.n_base_classes :])

    def compute_probabilities(self, scores: Floats) -> Floats:
        """Return calibrated class posteriors for `scores`, whose first axis is the class.

        The odds of the top class are taken against the second class alone. Far from all examples,
        the scores of all other classes approach the top one together, and summing them would
        count the same uncertainty several times.
        """
        n_classes = len(scores)
        posteriors = scores * np.float32(self.scoring.inverse_temperature)
        apply_softmax(posteriors)
        if n_classes > 2:
            largest, second_largest = find_two_largest(posteriors)
            is_top_class = np.equal.outer(range(n_classes), compute_argmax(posteriors))
            confidence = largest / (largest + second_largest)
            posteriors *= ~is_top_class
            posteriors *= (1 - confidence) / (posteriors.sum(axis=0) + np.float32(1e-30))
            posteriors += is_top_class * confidence
        posteriors *= np.float32(1 - self.scoring.label_smoothing)
        posteriors += np.float32(self.scoring.label_smoothing / n_classes)
        return posteriors

    def get_class_index(self, leaf_id: int) -> int:
        """Return the index in `ids` of the class that contains the tree leaf `leaf_id`."""
        return self.leaf_class_indices[self.leaf_ids.index(leaf_id)]

    def update_leaves(self, tree: ClassTree, split_id: int) -> Learner:
        """Return the learner for `tree`, in which the leaf `split_id` may have been split."""
        class_indices = tuple(
            self.get_class_index(leaf_id if leaf_id in self.leaf_ids else split_id)
            for leaf_id in tree.ids
        )
        return replace(self, leaf_ids=tree.ids, leaf_class_indices=class_indices)
