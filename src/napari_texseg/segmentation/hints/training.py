"""Training on annotations: from scratch, or as corrections of the current (base) classes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Bools, Floats, Indices, as_float32, compute_argmax
from ...core.parallel import Progress, scale_progress
from ..settings import Settings
from ..stages.grouping.tree import ClassTree
from ..stages.labelling.likelihood import compute_log_likelihood_ratios
from .annotations import check_class_count, collect_annotated_examples
from .cache import IdentityKey, ImageSet
from .classes import ClassParts
from .examples import Examples, FeatureSample, subsample_groups
from .feature_groups import ClassHistograms, FeatureBank
from .fitting import fit_learner
from .learner import Learner
from .regression import Kernel
from .sample import fit_feature_bank, sample_images
from .subclasses import build_subclass_tree

_ANCHOR_COUNT = 192
"""The number of anchors: unannotated examples that preserve the base classes in a correction."""
_MIN_ANCHORS_PER_CLASS = 6
_BASE_CLASS_SCORE = 0.5
"""The prior score of a class in a cell where it is the base class."""


@dataclass(frozen=True, eq=False)
class Trainer:
    """The components of a model, and the annotated images on which to train it."""

    images: ImageSet
    settings: Settings
    tree: ClassTree
    learner: Learner | None
    progress: Progress

    def train_from_scratch(self) -> tuple[Learner, ClassTree]:
        """Return a learner and a tree with one class for each annotated label value."""
        bank = None if self.learner is None else self.learner.bank
        if bank is not None and bank.base_classes is not None:
            # The other caches compare banks by identity, so reuse the same stripped bank.
            bank = self.images.cache.stripped_banks.get_or_compute(
                IdentityKey(bank), partial(_remove_base_classes, bank)
            )
        sample = self.get_sample(bank)
        examples = self._collect_examples(sample)
        return _fit_learner_and_tree(sample, examples, _list_class_ids(examples), None, {})

    def train_corrections(self, n_classes: int | None) -> tuple[Learner, ClassTree]:
        """Return a learner and a tree for the cut at `n_classes`, corrected by the annotations."""
        base_ids, base_counts, _ = self.tree.cut_tree(n_classes)
        base_scores: Floats | None
        if self.learner is None:
            sample = self.get_sample(None, ClassHistograms(base_counts, self.tree.smoothness))
            base_posteriors = sample.cells.features[:, sample.bank.column_slices[-1]]
            base_labels = np.take(base_ids, base_posteriors.argmax(axis=1))
            old_examples = _select_anchors(sample.cells, base_labels)
            base_scores = as_float32(_BASE_CLASS_SCORE * np.eye(len(base_ids)))
        else:
            sample = self.get_sample(self.learner.bank)
            parts = ClassParts.from_tree(self.learner, self.tree, n_classes)
            old_examples = _relabel_examples(self.learner, parts, base_ids, sample)
            base_scores = _remap_base_class_scores(self.learner, parts, len(base_ids))
        new_examples = self._collect_examples(sample)
        old_examples = old_examples[~_find_superseded_examples(old_examples, new_examples)]
        examples = Examples.from_concatenation([old_examples, new_examples])
        class_ids = tuple(sorted({*base_ids, *_list_class_ids(examples)}))
        if base_scores is not None:
            base_scores = as_float32(np.equal.outer(class_ids, base_ids)) @ base_scores
        base_histograms = dict(zip(base_ids, base_counts, strict=True))
        return _fit_learner_and_tree(sample, examples, class_ids, base_scores, base_histograms)

    def get_sample(
        self, bank: FeatureBank | None, base_classes: ClassHistograms | None = None
    ) -> FeatureSample:
        """Return a uniform sample of the images with the features of `bank`.

        If `bank` is None, a new one is fitted, with a feature group for `base_classes` if given.
        """
        images = self.images
        cache = images.cache
        progress = scale_progress(self.progress, 0, 0.8)
        if bank is not None:
            return cache.samples_by_bank.get_or_compute(
                (images.keys, IdentityKey(bank)), partial(sample_images, images, bank, progress)
            )
        base_counts = None if base_classes is None else base_classes.counts
        key = (images.keys, self.tree.suggested_count, IdentityKey(self.tree.counts, base_counts))
        fitted_samples = cache.initial_samples if base_classes is None else cache.correction_samples
        sample = fitted_samples.get_or_compute(
            key, partial(fit_feature_bank, images, self.settings, self.tree, base_classes, progress)
        )
        # The models that are trained with the new bank reuse the sample to which it was fitted.
        cache.samples_by_bank.put((images.keys, IdentityKey(sample.bank)), sample)
        return sample

    def _collect_examples(self, sample: FeatureSample) -> Examples:
        progress = scale_progress(self.progress, 0.8, 1)
        return collect_annotated_examples(self.images, sample.bank, progress)


def _remove_base_classes(bank: FeatureBank) -> FeatureBank:
    return replace(bank, base_classes=None, feature_groups=bank.feature_groups[:-1])


def _list_class_ids(examples: Examples) -> tuple[int, ...]:
    return tuple(np.unique(examples.class_ids).tolist())


def _fit_learner_and_tree(
    sample: FeatureSample,
    examples: Examples,
    class_ids: tuple[int, ...],
    base_class_scores: Floats | None,
    base_histograms: dict[int, Floats],
) -> tuple[Learner, ClassTree]:
    """Fit a learner for `class_ids` to `examples`, and build its tree from the cells of `sample`.

    A base class without any cell is represented by its cluster histogram in `base_histograms`.
    """
    check_class_count(len(class_ids))
    learner, predicted_indices = fit_learner(sample, examples, class_ids, base_class_scores)
    labelled = learner.examples[subsample_groups(learner.examples.class_ids, 8)]
    cells = Examples.from_concatenation([sample.cells, labelled])
    class_indices = np.append(predicted_indices, np.searchsorted(class_ids, labelled.class_ids))
    leaf_classes = sample.bank.leaf_classes
    for missing_index in np.setdiff1d(np.arange(len(class_ids)), class_indices):
        histogram = base_histograms[class_ids[missing_index]]
        leaf_scores = compute_log_likelihood_ratios(leaf_classes.counts) @ histogram
        placeholder = replace(
            cells[np.zeros(1, np.intp)],
            cluster_indices=np.array([histogram.argmax()]),
            leaf_indices=np.array([leaf_scores.argmax()]),
        )
        cells = Examples.from_concatenation([cells, placeholder])
        class_indices = np.append(class_indices, missing_index)
    tree, leaf_class_indices = build_subclass_tree(cells, class_indices, class_ids, leaf_classes)
    return replace(learner, leaf_ids=tree.ids, leaf_class_indices=leaf_class_indices), tree


def _select_anchors(cells: Examples, class_ids: Indices) -> Examples:
    """Return a subsample of `cells` labelled with `class_ids`, in proportion to the class sizes."""
    _, class_sizes = np.unique(class_ids, return_counts=True)
    counts = np.maximum(_ANCHOR_COUNT * class_sizes // max(len(cells), 1), _MIN_ANCHORS_PER_CLASS)
    rows = subsample_groups(class_ids, counts)
    return replace(cells[rows], class_ids=class_ids[rows])


def _relabel_examples(
    learner: Learner, parts: ClassParts, base_ids: tuple[int, ...], sample: FeatureSample
) -> Examples:
    """Return the examples of `learner`, relabelled with `base_ids`, the ids of the cut of `parts`.

    If the cut subdivides a class of `learner`, anchors from `sample` are added.
    """
    # A cell of a subdivided class goes to the part that is most similar to its leaf class.
    log_ratios = compute_log_likelihood_ratios(parts.histograms.counts)
    similarities = log_ratios @ sample.bank.leaf_classes.counts.T
    is_member = np.equal.outer(np.arange(len(learner.ids)), parts.learner_indices)
    best_parts = np.where(is_member[..., None], similarities, -np.inf).argmax(axis=1)
    ids_by_class_and_leaf = np.take(base_ids, parts.cut_indices)[best_parts]

    class_indices = np.searchsorted(learner.ids, learner.examples.class_ids)
    class_ids = ids_by_class_and_leaf[class_indices, learner.examples.leaf_indices]
    examples = replace(learner.examples, class_ids=class_ids)
    if not parts.is_subclass.any():
        return examples
    cells = sample.cells
    predicted_indices = compute_argmax(learner.compute_scores(learner.select_features(cells)))
    anchors = _select_anchors(cells, ids_by_class_and_leaf[predicted_indices, cells.leaf_indices])
    return Examples.from_concatenation([examples, anchors])


def _remap_base_class_scores(learner: Learner, parts: ClassParts, n_classes: int) -> Floats | None:
    """Return the base class scores of `learner` for the `n_classes` classes of the cut `parts`."""
    if learner.base_class_scores is None:
        return None
    membership = np.zeros((n_classes, len(learner.ids)), np.float32)
    membership[parts.cut_indices, parts.learner_indices] = 1
    return membership @ learner.base_class_scores


def _find_superseded_examples(old: Examples, new: Examples) -> Bools:
    """Return the mask of the `old` examples whose stroke is repeated or overwritten in `new`."""
    kernel = Kernel(new.features, np.ones(new.features.shape[1], np.float32))
    has_duplicate = (kernel(as_float32(old.features.T)) > 0.95).any(axis=0) & old.is_annotated
    return np.isin(old.stroke_ids, old.stroke_ids[has_duplicate])
