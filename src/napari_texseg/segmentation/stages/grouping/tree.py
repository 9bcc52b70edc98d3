"""The class hierarchy, its cuts at each class count, and manual merges and splits."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np

from ....core.arrays import EPSILON, Doubles, Floats, as_float32
from ....core.errors import InputError
from ...settings import MAX_CLUSTERS

ClassMembers = dict[int, frozenset[int]]
"""For each class id of a tree level, the ids of the leaf classes that it contains."""

ODDS_SCALE = 3.0
"""The ratio of the default method's merge costs to log-odds."""
_TIE_LOG_ODDS = 0.25
"""Two class counts are nearly tied if the log-odds between them are less than this."""
_MIN_SPLIT_FRACTION = 0.02
"""The smallest fraction of a leaf class that a split may separate from it."""


@dataclass(frozen=True)
class Merge:
    """One merge of two classes in the class hierarchy.

    Attributes
    ----------
    kept : int
        The id of the merged class, which is the lower of the two ids.
    absorbed : int
        The id of the other class, which no longer exists after the merge.
    cost : float
        The merge cost: ΔD for Manduchi's method, and otherwise a score that is positive if the two
        classes are probably different textures.
    """

    kept: int
    absorbed: int
    cost: float


@dataclass(frozen=True, eq=False)
class ClassTree:
    """The classes at every level of the hierarchy. A level's depth is its number of merges.

    Methods that take `n_classes` use `suggested_count` if it is None.

    Attributes
    ----------
    ids
        The sorted ids of the leaf classes. A merged class has the lower id of its two children.
    merges
        The merges, from the leaves to the root.
    counts
        `Classes.counts` for each level, leaves first.
    suggested_count
        The default number of classes.
    smoothness
        The cost of a boundary between classes.
    odds_scale
        A merge cost divided by this is the log-odds that the merge joins two textures. None if the
        costs are not log-odds, or if the merges have been edited.
    """

    ids: tuple[int, ...]
    merges: tuple[Merge, ...]
    counts: tuple[Floats, ...]
    suggested_count: int
    smoothness: float
    odds_scale: float | None = None

    @classmethod
    def from_merge_steps(
        cls,
        counts: Sequence[Floats],
        steps: Sequence[tuple[int, int, float]],
        suggested_count: int,
        smoothness: float,
        roots: Sequence[int] = (1,),
    ) -> ClassTree:
        """Return the tree for `steps`, with ids assigned downwards from the ids in `roots`.

        Each step has the two rows of its level's `counts` that merge, the lower first, and the
        cost. At each split, the larger child inherits the id.
        """
        ids = list(roots)
        merges = []
        sorted_counts = [counts[-1][np.argsort(roots)]]
        for child_counts, (first, second, cost) in zip(counts[-2::-1], steps[::-1], strict=True):
            merge = Merge(ids[first], max(ids) + 1, cost)
            ids.insert(second, merge.absorbed)
            if child_counts[second].sum() > child_counts[first].sum():
                ids[first], ids[second] = ids[second], ids[first]
            merges.append(merge)
            sorted_counts.append(child_counts[np.argsort(ids)])
        return cls(
            ids=tuple(sorted(ids)),
            merges=tuple(reversed(merges)),
            counts=tuple(reversed(sorted_counts)),
            suggested_count=suggested_count,
            smoothness=smoothness,
        )

    @property
    def min_classes(self) -> int:
        """The number of classes after all merges."""
        return len(self.ids) - len(self.merges)

    @property
    def tied_count(self) -> int | None:
        """Another class count that is nearly as probable as `suggested_count`, or None."""
        if self.odds_scale is None:
            return None
        gains = compute_cumulative_gains([merge.cost for merge in self.merges]) / self.odds_scale
        tied_counts = self.min_classes + np.flatnonzero(gains > gains.max() - _TIE_LOG_ODDS)
        candidates = [int(count) for count in tied_counts if count != self.suggested_count]
        return max(candidates, key=lambda count: gains[count - self.min_classes], default=None)

    def cut_tree(self, n_classes: int | None) -> tuple[tuple[int, ...], Floats, Floats]:
        """Return the ids, cluster counts and cut error probabilities of the `n_classes` level."""
        depth = self._get_depth(n_classes)
        ids = tuple(self._members_by_depth[depth])
        return ids, self.counts[depth], self._compute_cut_error(depth)

    def get_members(self, n_classes: int | None) -> ClassMembers:
        """Return the leaf classes of each class at the level with `n_classes`."""
        return self._members_by_depth[self._get_depth(n_classes)]

    def with_suggested_count(self, n_classes: int) -> ClassTree:
        """Return a copy whose `suggested_count` is `n_classes`."""
        return replace(self, suggested_count=len(self.ids) - self._get_depth(n_classes))

    def merge_classes(self, ids: Iterable[int], n_classes: int | None) -> ClassTree:
        """Return a tree in which the classes `ids` of the `n_classes` level are merged next."""
        depth = self._get_depth(n_classes)
        selected = sorted({self.validate_class_id(class_id, depth) for class_id in ids})
        if len(selected) < 2:
            raise InputError(
                f"ids must contain at least two different classes, but contains {selected}."
            )
        new_merges = [Merge(selected[0], other, 0.0) for other in selected[1:]]
        order = [*self.merges[:depth], *new_merges, *self.merges[depth:]]
        return self._reorder_merges(order, len(self.ids) - depth - len(new_merges))

    def split_class(
        self, class_id: int, n_classes: int | None, cluster_means: Doubles
    ) -> ClassTree:
        """Return a tree in which `class_id` of the `n_classes` level is split in two.

        The last merge that formed the class is deferred. A leaf class has none, so its clusters are
        partitioned by their `cluster_means`.
        """
        depth = self._get_depth(n_classes)
        class_id = self.validate_class_id(class_id, depth)
        class_count = len(self.ids) - depth
        merge_indices = [index for index in range(depth) if self.merges[index].kept == class_id]
        if not merge_indices:
            extended = self._split_leaf(class_id, cluster_means)
            return extended.split_class(class_id, class_count, cluster_means)
        order = list(self.merges)
        deferred = order.pop(merge_indices[-1])
        order.insert(depth - 1, deferred)
        return self._reorder_merges(order, class_count + 1)

    def validate_class_id(self, class_id: int, depth: int = 0) -> int:
        """Return `class_id` as an int, or raise InputError if the level at `depth` lacks it."""
        level_ids = list(self._members_by_depth[depth])
        if class_id not in level_ids:
            raise InputError(
                f"There is no class {class_id!r}: class_id must be one of {level_ids}."
            )
        return int(class_id)

    def _get_depth(self, n_classes: int | None) -> int:
        """Return the number of merges that leave `n_classes`, or raise InputError."""
        requested = self.suggested_count if n_classes is None else n_classes
        max_classes = len(self.ids)
        if not isinstance(requested, Integral) or not self.min_classes <= requested <= max_classes:
            raise InputError(
                f"n_classes must be an integer from {self.min_classes} to {max_classes}, but is "
                f"{n_classes!r}. This model has at most {max_classes} classes."
            )
        return max_classes - int(requested)

    def _split_leaf(self, class_id: int, cluster_means: Doubles) -> ClassTree:
        """Return a tree with one more leaf, by splitting `class_id` along its principal axis."""
        row = self.ids.index(class_id)
        counts = self.counts[0][row]
        histogram = counts / (counts.sum() + EPSILON)
        centred = cluster_means - histogram @ cluster_means
        covariance = centred.T @ (centred * histogram[:, None])
        is_positive = centred @ np.linalg.eigh(covariance).eigenvectors[:, -1] > 0
        in_smaller_part = is_positive if histogram @ is_positive < 0.5 else ~is_positive
        if histogram @ in_smaller_part < _MIN_SPLIT_FRACTION or len(self.ids) >= MAX_CLUSTERS:
            raise InputError(
                f"class_id {class_id} cannot be split further: it has no separable clusters, or "
                f"the model already has {MAX_CLUSTERS} classes. "
                "Annotate it, or fit again with a larger n_clusters or a smaller scale."
            )
        leaf_counts = np.vstack([self.counts[0], counts * in_smaller_part])
        leaf_counts[row] *= ~in_smaller_part
        new_id = max(self.ids) + 1
        return replace(
            self,
            ids=(*self.ids, new_id),
            merges=(Merge(class_id, new_id, 0.0), *self.merges),
            counts=(leaf_counts, *self.counts),
        )

    def _compute_cut_error(self, depth: int) -> Floats:
        """Return the probability that a label is wrong because `depth` is off by a merge or two.

        The result has a row for each class and a column for each cluster.
        """
        counts = self.counts[depth]
        errors = np.zeros_like(counts)
        if self.odds_scale is None:
            return errors
        members = self._members_by_depth[depth]
        # Costs are compared with a threshold halfway between zero and the costs at the chosen cut.
        adjacent_merges = self.merges[max(0, depth - 1) : depth + 1]
        threshold = sum(merge.cost for merge in adjacent_merges) / 4

        # The next merge may be correct.
        if depth < len(self.merges):
            merge = self.merges[depth]
            probability = _compute_sigmoid((threshold - merge.cost) / self.odds_scale)
            errors[list(members).index(merge.absorbed)] = 0.5 * probability

        # Either of the last two merges may be wrong.
        for child_depth in range(max(0, depth - 2), depth):
            merge = self.merges[child_depth]
            absorbed_row = list(self._members_by_depth[child_depth]).index(merge.absorbed)
            absorbed_counts = self.counts[child_depth][absorbed_row]
            row = next(row for row, leaves in enumerate(members.values()) if merge.kept in leaves)
            absorbed_fraction = np.minimum(absorbed_counts / (counts[row] + EPSILON), 1)
            probability = _compute_sigmoid((merge.cost - threshold) / self.odds_scale)
            errors[row] = np.maximum(errors[row], probability * absorbed_fraction)
        return errors

    @cached_property
    def _members_by_depth(self) -> list[ClassMembers]:
        return list(_iterate_members(self.ids, self.merges))

    def _reorder_merges(self, order: Sequence[Merge], suggested_count: int) -> ClassTree:
        """Return the tree that applies the merges in `order`, omitting the redundant ones."""
        merges = []
        class_of_leaf = {leaf: leaf for leaf in self.ids}
        for merge in order:
            kept, absorbed = sorted((class_of_leaf[merge.kept], class_of_leaf[merge.absorbed]))
            if kept != absorbed:
                merges.append(Merge(kept, absorbed, merge.cost))
                class_of_leaf = {
                    leaf: kept if class_id == absorbed else class_id
                    for leaf, class_id in class_of_leaf.items()
                }
        counts = tuple(
            np.stack([self._sum_counts(leaves, depth) for leaves in members.values()])
            for depth, members in enumerate(_iterate_members(self.ids, merges))
        )
        return replace(
            self,
            merges=tuple(merges),
            counts=counts,
            suggested_count=suggested_count,
            odds_scale=None,
        )

    def _sum_counts(self, leaves: frozenset[int], depth: int) -> Floats:
        """Return the summed cluster counts of existing classes that partition `leaves`.

        The level at `depth` is searched first, so that an unedited class keeps its counts.
        """
        total = np.zeros_like(self.counts[0][0])
        depth = min(depth, len(self.merges))
        for level in (*range(depth, len(self.counts)), *range(depth - 1, -1, -1)):
            for row, class_leaves in enumerate(self._members_by_depth[level].values()):
                if class_leaves <= leaves:
                    total = total + self.counts[level][row]
                    leaves = leaves - class_leaves
            if not leaves:
                break
        return as_float32(total)


def compute_cumulative_gains(costs: Sequence[float]) -> Doubles:
    """Return the gain from undoing the last 0, 1, 2, ... merges, given their `costs` in order."""
    return np.cumsum([0.0, *costs[::-1]])


def _iterate_members(ids: Sequence[int], merges: Sequence[Merge]) -> Iterator[ClassMembers]:
    """Yield the class members for the leaves `ids`, and after each of `merges`."""
    members = {class_id: frozenset([class_id]) for class_id in ids}
    yield members
    for merge in merges:
        members = members.copy()
        members[merge.kept] |= members.pop(merge.absorbed)
        yield members


def _compute_sigmoid(log_odds: float) -> float:
    """Return the probability that corresponds to `log_odds`."""
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
