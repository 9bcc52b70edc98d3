"""The layout of the merge tree as a dendrogram."""

from dataclasses import dataclass

import napari_texseg as ts


@dataclass(frozen=True)
class Branch:
    """One class of the merge tree, from the merge that creates it to the merge that ends it.

    Attributes
    ----------
    class_id
        The ID of the class.
    x
        The horizontal position, from 0 to 1.
    parent_x
        The horizontal position of the branch that it merges into.
    max_class_count, min_class_count
        The range of class counts at which the class exists.
    owner_id
        The displayed class that contains it, or None if it lies above the cut.
    """

    class_id: int
    x: float
    parent_x: float
    max_class_count: int
    min_class_count: int
    owner_id: int | None


def layout_dendrogram(model: ts.TextureModel, n_classes: int) -> list[Branch]:
    """Return the branches of the merge tree of `model`, cut at `n_classes` classes."""
    leaf_order, owner_ids = _order_leaves(model, n_classes)
    # Maps the ID of each unmerged class to its x and its max_class_count.
    open_branches = {
        leaf_id: ((index + 0.5) / len(leaf_order), model.max_classes)
        for index, leaf_id in enumerate(leaf_order)
    }
    branches = []

    def close_branch(class_id: int, parent_x: float, min_class_count: int) -> None:
        x, max_class_count = open_branches.pop(class_id)
        owner_id = owner_ids[class_id] if max_class_count >= n_classes else None
        branches.append(Branch(class_id, x, parent_x, max_class_count, min_class_count, owner_id))

    for merge_index, merge in enumerate(model.merges):
        class_count = model.max_classes - merge_index
        parent_x = (open_branches[merge.kept][0] + open_branches[merge.absorbed][0]) / 2
        close_branch(merge.kept, parent_x, class_count)
        close_branch(merge.absorbed, parent_x, class_count)
        open_branches[merge.kept] = parent_x, class_count - 1
    for class_id, (x, _) in list(open_branches.items()):
        close_branch(class_id, x, model.min_classes)
    return branches


def _order_leaves(model: ts.TextureModel, n_classes: int) -> tuple[list[int], dict[int, int]]:
    """Return the leaf IDs in an order without crossings, and each leaf's class at `n_classes`."""
    leaf_ids = model.class_ids(model.max_classes)
    subtrees = {leaf_id: [leaf_id] for leaf_id in leaf_ids}
    owner_ids = {leaf_id: leaf_id for leaf_id in leaf_ids}
    for merge_index, merge in enumerate(model.merges):
        subtrees[merge.kept] += subtrees.pop(merge.absorbed)
        if merge_index < model.max_classes - n_classes:
            owner_ids |= dict.fromkeys(subtrees[merge.kept], merge.kept)
    leaf_order = [leaf_id for subtree in subtrees.values() for leaf_id in subtree]
    return leaf_order, owner_ids
