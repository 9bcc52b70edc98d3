"""Simulated annotations from a ground truth, and scoring of labels against it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def match_labels(truth: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    """Renumber labels by their optimal one-to-one assignment to the ground-truth classes.

    Parameters
    ----------
    truth
        The ground-truth class IDs, with 0 for unlabelled pixels.
    labels
        The predicted class IDs, of the same shape.

    Returns
    -------
    numpy.ndarray
        `labels` with the class IDs of `truth`. Unmatched classes become 0.
    """
    from scipy.optimize import linear_sum_assignment

    rows = np.asarray(truth, np.intp)
    columns = np.asarray(labels, np.intp)
    row_count = rows.max() + 1
    column_count = columns.max() + 1
    flat_indices = (rows * column_count + columns).ravel()
    counts = np.bincount(flat_indices, minlength=row_count * column_count)
    confusion = counts.reshape(-1, column_count)[1:, 1:]
    true_indices, predicted_indices = linear_sum_assignment(confusion, maximize=True)
    lookup_table = np.zeros(column_count, truth.dtype)
    lookup_table[predicted_indices + 1] = true_indices + 1
    return lookup_table[columns]


def agreement(truth: NDArray[Any], labels: NDArray[Any]) -> float:
    """Compute the pixel accuracy after an optimal one-to-one assignment of classes.

    Parameters
    ----------
    truth
        The ground-truth class IDs. Pixels of value 0 are excluded.
    labels
        The predicted class IDs, of the same shape.

    Returns
    -------
    float
        The fraction of correct pixels.
    """
    is_correct = match_labels(truth, labels) == truth
    return float(np.mean(is_correct[truth > 0]))


def dabs(truth: NDArray[Any], per_class: int = 5, radius: int = 4, seed: int = 0) -> NDArray[Any]:
    """Simulate hints as small discs at random positions in each class.

    Parameters
    ----------
    truth
        The ground-truth class IDs, with 0 for unlabelled pixels.
    per_class
        The number of discs in each class.
    radius
        The disc radius, in pixels. Each disc is clipped to its class.
    seed
        The random seed.

    Returns
    -------
    numpy.ndarray
        The hints, with the shape and dtype of `truth`, and 0 outside the discs.
    """
    rng = np.random.default_rng(seed)
    hints = np.zeros_like(truth)
    grid = np.ix_(*map(np.arange, truth.shape))
    for class_id in np.unique(truth[truth > 0]):
        class_mask = truth == class_id
        for centre in rng.choice(np.argwhere(class_mask), per_class):
            squared_distance = sum(
                (coordinates - origin) ** 2
                for coordinates, origin in zip(grid, centre, strict=True)
            )
            hints[(squared_distance < radius**2) & class_mask] = class_id
    return hints
