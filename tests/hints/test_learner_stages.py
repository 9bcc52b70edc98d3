"""Tests of the learner's stages against reference implementations."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from sklearn.kernel_ridge import KernelRidge

from napari_texseg.core.arrays import as_float32, resample_linear
from napari_texseg.segmentation.hints.examples import subsample_groups, subsample_strokes
from napari_texseg.segmentation.hints.pyramid import Pyramid, PyramidMaps
from napari_texseg.segmentation.hints.regression import (
    Kernel,
    cross_validate_feature_groups,
    solve_ridge_regression,
)


def compute_reference_kernel(centres, points, weights):
    return (1 + np.sqrt(cdist(centres, points, "sqeuclidean", w=weights) + 1e-4) / 2) ** -2


@pytest.fixture
def points():
    return as_float32(np.random.default_rng(0).normal(size=(60, 5)))


def test_kernel_matches_reference_formula(points):
    weights = as_float32([0.5, 0.1, 0, 1, 2])
    actual = Kernel(points[:20], weights)(as_float32(points.T))
    expected = compute_reference_kernel(points[:20], points, weights)
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_ridge_regression_matches_sklearn_when_all_examples_are_centres(points):
    rng = np.random.default_rng(1)
    kernel_matrix = as_float32(compute_reference_kernel(points, points, None))
    targets = as_float32(rng.normal(size=(60, 3)))
    variances = as_float32(rng.uniform(0.05, 0.5, 60))
    reference = KernelRidge(kernel="precomputed").fit(kernel_matrix, targets, 1 / variances)
    coefficients = solve_ridge_regression(kernel_matrix, kernel_matrix, targets, variances)
    expected = reference.predict(kernel_matrix).T
    np.testing.assert_allclose(coefficients @ kernel_matrix, expected, atol=0.01)


def test_cross_validation_error_matches_explicit_leave_one_group_out(points):
    stroke_ids = np.arange(60) // 2
    group_ids = stroke_ids // 2
    class_indices = (points[4 * group_ids, 0] > 0).astype(np.intp)
    targets = np.eye(2)[class_indices] - 0.5
    kernel_matrix = compute_reference_kernel(points, points, np.full(5, 0.64))
    residuals = []
    for group_id in range(15):
        is_training = group_ids != group_id
        reference = KernelRidge(alpha=0.3, kernel="precomputed")
        reference.fit(kernel_matrix[is_training][:, is_training], targets[is_training])
        predictions = reference.predict(kernel_matrix[~is_training][:, is_training])
        residuals.append(targets[~is_training] - predictions)
    errors = cross_validate_feature_groups([points], class_indices, stroke_ids, group_ids)
    assert errors == pytest.approx(np.square(residuals).mean() / 0.25, rel=1e-3)


@pytest.mark.parametrize("shape", [(20, 31), (9, 12, 14)])
def test_pyramid_invariants_match_analytic_values_for_quadratic_image(shape):
    rng = np.random.default_rng(0)
    n_axes = len(shape)
    gradient = rng.normal(size=n_axes)
    hessian = rng.normal(size=(n_axes, n_axes)) / 4
    hessian += hessian.T
    centre = np.array(shape) // 2
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    image = offsets @ gradient + ((offsets @ hessian) * offsets).sum(axis=-1) / 2
    pyramid = Pyramid(16, as_float32([[1]]), 1, 0, derivative_lengths=(1.0,) * 5)
    maps = PyramidMaps(pyramid, as_float32(image[None]), (1.0,) * n_axes)
    eigenvalues = np.linalg.eigvalsh(hessian)
    invariants = np.array([np.linalg.norm(gradient), eigenvalues.sum(), n_axes * eigenvalues.std()])
    threshold = pyramid.compression_threshold
    expected = 0.75 * invariants / np.sqrt(threshold * (np.abs(invariants) + threshold))
    np.testing.assert_allclose(maps.invariants_0[:, *centre], expected, rtol=1e-3)


@pytest.mark.parametrize("shape", [(7, 9), (4, 5, 6)])
def test_resample_linear_matches_scipy_zoom(shape):
    maps = as_float32(np.random.default_rng(0).normal(size=(2, *shape)))
    zooms = (1, *range(2, 2 + len(shape)))
    expected = ndimage.zoom(maps, zooms, order=1, mode="nearest", grid_mode=True)
    actual = resample_linear(maps, [1 / zoom for zoom in zooms[1:]], expected.shape[1:])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_subsample_groups_returns_evenly_spaced_indices():
    assert subsample_groups(np.array([7] * 8 + [2]), 2).tolist() == [8, 2, 6]


def test_subsample_strokes_preserves_all_strokes_if_possible_and_else_all_classes():
    stroke_ids = np.arange(4000) // 4
    class_ids = (stroke_ids == 500).astype(np.intp)
    assert len(np.unique(stroke_ids[subsample_strokes(class_ids, stroke_ids, 1500)])) == 1000
    rows = subsample_strokes(class_ids, stroke_ids, 100)
    assert len(rows) <= 101
    assert class_ids[rows].any()
