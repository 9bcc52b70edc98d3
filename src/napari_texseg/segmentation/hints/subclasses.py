"""The class tree below the annotated classes, which lets a larger `n_classes` subdivide them."""

import numpy as np

from ...core.arrays import EPSILON, Doubles, Floats, Indices, as_float32
from ..stages.grouping.descriptiveness import find_min_cost_pair, merge_rows
from ..stages.grouping.merging import MAX_CLASSES
from ..stages.grouping.tree import ClassTree
from .examples import Examples
from .feature_groups import ClassHistograms

_PSEUDOCOUNT = 8
"""The weight, in cells, with which a leaf class's histogram smooths those of its subclasses."""


def build_subclass_tree(
    cells: Examples,
    class_indices: Indices,
    class_ids: tuple[int, ...],
    leaf_classes: ClassHistograms,
) -> tuple[ClassTree, tuple[int, ...]]:
    """Intersect the annotated classes with the unsupervised `leaf_classes`, and merge them back.

    `class_indices` has the index in `class_ids` for each of `cells`, and every class must have a
    cell. Returns the tree, and the index in `class_ids` for each of its leaves.
    """
    n_classes = len(class_ids)
    n_leaves, n_clusters = leaf_classes.counts.shape
    # The index of a subclass is ``class_index * n_leaves + leaf_index``.
    counts = np.zeros((n_classes * n_leaves, n_clusters), np.float32)
    np.add.at(counts, (class_indices * n_leaves + cells.leaf_indices, cells.cluster_indices), 1)
    areas = counts.sum(axis=1)
    largest = areas.reshape(n_classes, -1).argmax(axis=1) + np.arange(n_classes) * n_leaves
    by_area = np.argsort(-areas, kind="stable")
    others = [subclass for subclass in by_area if subclass not in largest and areas[subclass]]
    max_others = max(0, MAX_CLASSES - n_classes)
    selected = np.sort([*largest, *others[:max_others]])
    for subclass in others[max_others:]:
        counts[largest[subclass // n_leaves]] += counts[subclass]

    prior = _normalise_rows(leaf_classes.counts)[selected % n_leaves]
    histograms = _normalise_rows(counts[selected] + _PSEUDOCOUNT * prior)
    counts_by_cut = [as_float32(histograms * counts[selected].sum(axis=1, keepdims=True))]
    merge_steps = []
    parent_indices = selected // n_leaves
    while len(parent_indices) > n_classes:
        is_same_class = parent_indices == parent_indices[:, None]
        costs = np.where(is_same_class, _compute_merge_costs(counts_by_cut[-1]), np.inf)
        step = find_min_cost_pair(costs)
        target_row, source_row = step[:2]
        merge_steps.append(step)
        counts_by_cut.append(merge_rows(counts_by_cut[-1], target_row, source_row))
        parent_indices = np.delete(parent_indices, source_row)

    tree = ClassTree.from_merge_steps(
        counts_by_cut, merge_steps, n_classes, leaf_classes.smoothness, class_ids
    )
    class_index_by_leaf = {
        leaf_id: class_index
        for class_index, leaf_ids in enumerate(tree.get_members(None).values())
        for leaf_id in leaf_ids
    }
    return tree, tuple(class_index_by_leaf[leaf_id] for leaf_id in tree.ids)


def _normalise_rows(counts: Floats) -> Floats:
    return as_float32(counts / (counts.sum(axis=1, keepdims=True) + EPSILON))


def _compute_merge_costs(counts: Floats) -> Doubles:
    """Return Ward's cost for each pair of rows of `counts`, under the Hellinger distance."""
    sqrt_histograms = np.sqrt(_normalise_rows(counts))
    sizes = counts.sum(axis=1, dtype=np.float64) / counts.sum()
    size_factors = sizes * sizes[:, None] / (sizes + sizes[:, None])
    squared_distances = np.maximum(1 - sqrt_histograms @ sqrt_histograms.T, 0)
    return np.asarray(size_factors * squared_distances)
