"""The classes of a model that was trained on annotations, and their posteriors in a region."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.arrays import Bools, Floats, Indices, combine_maps, compute_argmax, find_nonzero
from ...core.parallel import map_parallel, split_range
from ..inference.analysis import Analysis, AnalysisCacheKey, LearnedClasses
from ..inference.solution import Solution
from ..stages.features.grid import Grid
from ..stages.grouping.tree import ClassTree
from ..stages.labelling.strokes import Strokes
from .feature_groups import ClassHistograms
from .feature_maps import FeatureMaps, get_feature_maps
from .learner import Learner, ScoringParameters, find_two_largest
from .pyramid import convert_cell_indices

_EXACT_SCORES_KEY: AnalysisCacheKey[Floats] = AnalysisCacheKey("exact scores")
_QUICK_SCORES_KEY: AnalysisCacheKey[Floats] = AnalysisCacheKey("quick scores")
_CELLS_PER_TASK = 2048


@dataclass(frozen=True, eq=False)
class ClassParts:
    """The intersections ("parts") of the learner's classes with the classes of one tree cut.

    Attributes
    ----------
    learner_indices, cut_indices
        For each part, the index of its class in the learner and in the tree cut.
    histograms
        The cluster histogram of each part.
    """

    learner_indices: Indices
    cut_indices: Indices
    histograms: ClassHistograms

    @classmethod
    def from_tree(cls, learner: Learner, tree: ClassTree, n_classes: int | None) -> ClassParts:
        """Return the parts of the classes of `learner` when `tree` is cut at `n_classes`."""
        counts: dict[tuple[int, int], Floats] = {}
        for cut_index, leaf_ids in enumerate(tree.get_members(n_classes).values()):
            for leaf_id in sorted(leaf_ids):
                key = (learner.get_class_index(leaf_id), cut_index)
                leaf_counts = tree.counts[0][tree.ids.index(leaf_id)]
                counts[key] = counts[key] + leaf_counts if key in counts else leaf_counts
        learner_indices, cut_indices = np.array(list(counts)).T
        histograms = ClassHistograms(np.stack(list(counts.values())), tree.smoothness)
        return cls(learner_indices, cut_indices, histograms)

    @property
    def is_subclass(self) -> Bools:
        """The mask of the parts that share their learner class with another part."""
        return np.bincount(self.learner_indices)[self.learner_indices] > 1


@dataclass(frozen=True, eq=False)
class HintedClasses(LearnedClasses):
    """The classes at one tree cut of a model that was trained on annotations."""

    learner: Learner
    parts: ClassParts

    def solve_posteriors(
        self, analysis: Analysis, strokes: Strokes | None, quick: bool
    ) -> Solution:
        """Return the calibrated posteriors of `analysis` given `strokes`, coarse if `quick`."""
        learner = self.learner
        feature_maps = get_feature_maps(learner.bank, analysis)
        grid = feature_maps.grids.coarse if quick else feature_maps.grids.fine
        hard_constraints = None
        if strokes:
            learner_indices = [learner.get_class_index(class_id) for class_id in self.ids]
            membership = np.eye(len(learner.ids), dtype=np.float32)[learner_indices]
            coverage = strokes.compute_coverage(self.ids, grid.cell_shape)
            hard_constraints = combine_maps(membership.T, coverage)
        scores = analysis.get_or_compute(
            _QUICK_SCORES_KEY if quick else _EXACT_SCORES_KEY,
            learner,
            partial(_compute_score_maps, learner, feature_maps, quick),
        )
        posteriors = _compute_posteriors(learner, feature_maps, scores, hard_constraints, grid)
        posteriors = self._distribute_posteriors(posteriors, feature_maps, grid)
        class_indices = compute_argmax(posteriors)
        overrides = []
        if not quick and max(grid.cell_shape) > 1:
            upsampler = learner.scoring.borders
            overrides.append(
                upsampler.upsample_posteriors(posteriors, class_indices, feature_maps.features)
            )
        valid = analysis.features.valid
        return Solution(grid.cell_shape, posteriors, class_indices, overrides, valid)

    def _distribute_posteriors(
        self, posteriors: Floats, feature_maps: FeatureMaps, grid: Grid
    ) -> Floats:
        """Convert the `posteriors` of the learner's classes on `grid` to those of the tree cut.

        Each posterior goes entirely to the most probable part of its class, so the cuts are nested.
        """
        parts = self.parts
        raw = feature_maps.raw
        if np.array_equal(parts.learner_indices, parts.cut_indices):
            return posteriors
        result = np.zeros((len(self.ids), *posteriors.shape[1:]), np.float32)
        is_subclass = parts.is_subclass
        for part in np.flatnonzero(~is_subclass):
            result[parts.cut_indices[part]] += posteriors[parts.learner_indices[part]]
        for learner_index in np.unique(parts.learner_indices[is_subclass]):
            is_member = parts.learner_indices == learner_index
            histograms = replace(parts.histograms, counts=parts.histograms.counts[is_member])
            if grid is feature_maps.grids.fine:
                subclass_maps = raw.labelling.solve_exact(histograms.classes, None)
                source_grid = raw.features.grid
            else:
                subclass_maps = raw.labelling.solve_coarse(histograms.classes, None)
                source_grid = raw.tree_grid
            subclasses = compute_argmax(raw.maps.resample_maps(subclass_maps, source_grid, grid))
            for subclass, cut_index in enumerate(parts.cut_indices[is_member]):
                result[cut_index] += posteriors[learner_index] * (subclasses == subclass)
        return result


def _compute_score_maps(learner: Learner, feature_maps: FeatureMaps, quick: bool) -> Floats:
    """Evaluate `learner` on a sparse grid of `feature_maps`, then refine the ambiguous cells.

    The result is on the fine grid. If `quick`, it is on the coarse grid and is not refined.
    """
    fine, coarse, wide = feature_maps.grids
    raw = feature_maps.raw
    resample_maps = raw.maps.resample_maps
    use_fine_grid = learner.scoring.is_fine and not quick
    sparse_grid = coarse if use_fine_grid else wide
    dense_grid = fine if use_fine_grid else coarse

    has_data = raw.compute_valid_fraction(sparse_grid) > 0
    sparse_scores = np.zeros((len(learner.ids), *has_data.shape), np.float32)
    sparse_cells = find_nonzero(has_data)
    sparse_scores[:, has_data] = _score_cells(learner, feature_maps, sparse_cells, sparse_grid)
    scores = resample_maps(sparse_scores, sparse_grid, dense_grid).copy()
    if quick:
        return scores
    if dense_grid.cell_shape == sparse_grid.cell_shape:
        return resample_maps(scores, dense_grid, fine)

    min_margin = learner.scoring.refinement_margin
    largest, second_largest = find_two_largest(scores)
    margin_deficit = np.float32(min_margin) - (largest - second_largest)
    cells = find_nonzero((margin_deficit > 0) & (raw.compute_valid_fraction(dense_grid) > 0))
    refined_scores = _score_cells(learner, feature_maps, cells, dense_grid)
    if use_fine_grid:
        # The coarse groups are constant over a block, so add only the change due to the fine ones.
        baseline_scores = sparse_scores
        baseline_cells = convert_cell_indices(cells, fine, coarse)
    else:
        baseline_scores = scores
        baseline_cells = cells
    # Blending keeps the scores continuous, so that tiled results equal untiled ones.
    blend_weights = np.minimum(4 * margin_deficit[cells] / min_margin, 1)
    for score_map, refined, baseline in zip(scores, refined_scores, baseline_scores, strict=True):
        score_map[cells] += blend_weights * (refined - baseline[baseline_cells])
    return resample_maps(scores, dense_grid, fine)


def _score_cells(
    learner: Learner, feature_maps: FeatureMaps, cells: tuple[Indices, ...], grid: Grid
) -> Floats:
    """Return the scores of `learner`, with one column for each of `cells` of `grid`."""

    def score_chunk(chunk: slice) -> Floats:
        chunk_cells = tuple(index[chunk] for index in cells)
        features = feature_maps.gather_features(chunk_cells, grid, learner.active_groups)
        return learner.compute_scores(features)

    # Compute the lazy maps first, so that the threads do not each compute them.
    for index in learner.active_groups:
        feature_maps.get_group_maps(index, feature_maps.get_lookup_grid(index, grid))
    chunks = split_range(len(cells[0]), _CELLS_PER_TASK) or [slice(0)]
    return np.hstack(map_parallel(score_chunk, chunks))


def _compute_posteriors(
    learner: Learner,
    feature_maps: FeatureMaps,
    scores: Floats,
    hard_constraints: Floats | None,
    grid: Grid,
) -> Floats:
    """Convert the `scores` of `learner` on `grid` to posteriors, subject to `hard_constraints`.

    A Potts prior selects the class of each cell, and the scores determine its confidence.
    """
    scoring = learner.scoring
    raw = feature_maps.raw
    if hard_constraints is not None:
        correction = _interpolate_residuals(scoring, feature_maps, scores, hard_constraints, grid)
        scores = scores + correction + scoring.constraint_score * hard_constraints
    cluster_scores = learner.cluster_scores.take(raw.posteriors.cluster_labels, axis=1)
    unary_scores = scores + raw.maps.resample_maps(cluster_scores, raw.features.grid, grid)
    if raw.features.valid is not None:
        unary_scores *= raw.compute_valid_fraction(grid)
    potts = feature_maps.get_potts_prior(grid, scoring.sweeps)
    beliefs = potts.regularise_scores(unary_scores, scoring.smoothness * min(potts.cell_sizes))
    class_indices = compute_argmax(beliefs)[None]
    beliefs -= np.take_along_axis(beliefs, class_indices, 0)
    margins = np.minimum(scores - np.take_along_axis(scores, class_indices, 0), 0)
    # The beliefs break the ties where the prior overrides the scores. They also raise the
    # confidence of a cell that agrees with its neighbours, which is more often correct.
    margins += np.maximum(beliefs * np.float32(0.25 / scoring.smoothness), -1) * np.float32(0.3)
    return learner.compute_probabilities(margins)


def _interpolate_residuals(
    scoring: ScoringParameters,
    feature_maps: FeatureMaps,
    scores: Floats,
    hard_constraints: Floats,
    grid: Grid,
) -> Floats:
    """Return the residuals of `scores` at `hard_constraints`, spread to nearby cells of `grid`."""
    maps = feature_maps.raw.maps
    wide = feature_maps.grids.wide
    coverage = hard_constraints.sum(axis=0, keepdims=True)
    normalised_scores = scores - scores.mean(axis=0) + np.float32(1 / len(scores))
    residuals = hard_constraints - coverage * normalised_scores
    local_means = maps.resample_maps(np.concatenate([residuals, coverage]), grid, wide)
    local_means = maps.blur_maps(local_means, wide, scoring.residual_sigma)
    correction = local_means[:-1] / (local_means[-1] + np.float32(scoring.residual_half_coverage))
    return maps.resample_maps(correction, wide, grid)
