"""Kernel ridge regression, and the cross-validation of feature groups.

The regression is the mean of a Gaussian process on a bounded set of centres: the subset of
regressors of Rasmussen and Williams, "Gaussian Processes for Machine Learning", section 8.3.1.
Cross-validation uses the block form of the leave-one-out formula in their section 5.4.2.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.arrays import Doubles, Floats, Indices, as_float32, compile_kernel
from ...core.parallel import map_parallel, split_range
from .examples import subsample_groups

_CHUNK_SIZE = 256
"""The number of points whose kernel values fit in the CPU cache."""
_VALIDATION_STROKE_COUNT = 64
_VALIDATION_FEATURE_WEIGHT = 0.64
_VALIDATION_RIDGE = 0.3


@dataclass(frozen=True, eq=False)
class Kernel:
    """The kernel ``(1 + d / 2)⁻²`` of the weighted Euclidean distance d to each row of `centres`.

    It approximates ``exp(-d)``, and is several times faster.
    """

    centres: Floats
    weights: Floats

    @cached_property
    def _distance_terms(self) -> tuple[Floats, Floats]:
        """The linear coefficients and the constant of the squared distance to each centre."""
        linear_terms = as_float32(-2 * self.centres * self.weights)
        squared_norms = np.square(self.centres) @ self.weights
        return linear_terms, squared_norms

    def __call__(self, points: Floats) -> Floats:
        """Return the kernel matrix, with one row per centre and the columns of `points`."""
        linear_terms, squared_norms = self._distance_terms
        values: Floats = linear_terms @ points
        _convert_to_kernel_values(values, squared_norms, self.weights @ np.square(points))
        return values

    def compute_weighted_sum(self, coefficients: Floats, points: Floats) -> Floats:
        """Return ``coefficients @ self(points)`` without allocating the full kernel matrix."""
        result = np.empty((len(coefficients), points.shape[1]), np.float32)
        for chunk in split_range(points.shape[1], _CHUNK_SIZE):
            result[:, chunk] = coefficients @ self(points[:, chunk])
        return result


@compile_kernel
def _convert_to_kernel_values(products: Floats, row_norms: Floats, column_norms: Floats) -> None:
    """Overwrite `products` with kernel values, given the squared `row_norms` and `column_norms`."""
    one = np.float32(1)
    half = np.float32(0.5)
    # Without this offset, the square root would amplify the rounding error of a distance near 0.
    offset = np.float32(1e-4)
    for row in range(len(products)):
        values = products[row]
        row_norm = row_norms[row]
        for i in range(len(values)):
            base = one + half * np.sqrt(abs(values[i] + row_norm + column_norms[i]) + offset)
            values[i] = one / (base * base)


def solve_ridge_regression(
    centre_kernel: Floats, cross_kernel: Floats, targets: Floats, variances: Floats
) -> Floats:
    """Return one row of coefficients for each column of `targets`.

    `centre_kernel` is the kernel matrix of the centres, and `cross_kernel` that from the centres
    to the examples. Each example has one row of `targets` and one entry of `variances`.
    """
    whitened_kernel = cross_kernel / np.sqrt(variances, dtype=np.float64)
    whitened_targets = targets / np.sqrt(variances)[:, None]
    jitter = 1e-3 * np.eye(len(centre_kernel))
    matrix = whitened_kernel @ whitened_kernel.T + centre_kernel + jitter
    return as_float32(np.linalg.solve(matrix, whitened_kernel @ whitened_targets).T)


def cross_validate_feature_groups(
    group_features: Sequence[Floats],
    class_indices: Indices,
    stroke_ids: Indices,
    stroke_group_ids: Indices,
) -> Doubles:
    """Return the relative cross-validation error of each feature group: 0 is perfect, 1 is chance.

    Each of `group_features` has one row per cell, as do the zero-based `class_indices` and
    `stroke_ids`. The cells with one value of `stroke_group_ids` form a fold.
    """
    _, first_rows, stroke_indices = np.unique(stroke_ids, return_index=True, return_inverse=True)
    n_classes = int(class_indices.max()) + 1
    strokes_per_class = max(3, _VALIDATION_STROKE_COUNT // len(np.unique(class_indices)))
    selected_strokes = subsample_groups(class_indices[first_rows], strokes_per_class)
    # Two cells represent each stroke. A stroke with a single cell contributes it twice.
    row_pairs = subsample_groups(np.repeat(stroke_indices, 2), 2).reshape(-1, 2) // 2
    rows = row_pairs[selected_strokes].ravel()
    targets = np.eye(n_classes)[class_indices[rows]] - 1 / n_classes
    is_same_fold = stroke_group_ids[rows, None] == stroke_group_ids[rows]
    is_same_class = class_indices[rows, None] == class_indices[rows]
    # Excluding the only fold of a class would remove the class, so use leave-one-out for its cells.
    is_only_fold = (is_same_fold == is_same_class).all(axis=1)
    is_same_fold = np.where(is_only_fold, np.eye(len(rows), dtype=bool), is_same_fold)

    def compute_error(features: Floats) -> float:
        points = features[rows]
        weights = np.full(points.shape[1], _VALIDATION_FEATURE_WEIGHT, np.float32)
        kernel_matrix = Kernel(points, weights)(points.T)
        inverse = np.linalg.inv(kernel_matrix + _VALIDATION_RIDGE * np.eye(len(rows)))
        residuals = np.linalg.solve(inverse * is_same_fold, inverse @ targets)
        return float(np.square(residuals).mean() / (np.square(targets).mean() + 1e-9))

    return np.array(map_parallel(compute_error, group_features))
