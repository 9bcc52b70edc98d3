"""The default grouping: its initialisation, its pair statistics and its invariances."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import entropy
from sklearn.decomposition import PCA

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.segmentation.stages.grouping.boundary_correction import (
    reassign_boundary_clusters,
)
from napari_texseg.segmentation.stages.grouping.cluster_maps import ClusterMaps
from napari_texseg.segmentation.stages.grouping.cluster_statistics import ClusterStatistics, Moments
from napari_texseg.segmentation.stages.grouping.fragments import Lattice
from napari_texseg.segmentation.stages.grouping.pair_statistics import compute_pair_statistics
from napari_texseg.segmentation.stages.grouping.tree import ClassTree
from napari_texseg.segmentation.stages.grouping.weights import COUNT, ORDER
from napari_texseg.segmentation.stages.mixture.initialisation import bisect_points
from napari_texseg.synthetic import agreement

TEXTURES = ("lamellae", "sand", "spots", "clouds", "weave", "cells")
COLUMNS = np.arange(96)
COLUMN_LABELS = np.uint8(COLUMNS // 32)[None, None].repeat(96, 1)


def create_maps(histograms):
    """Return cluster maps in which column i has the cluster histogram ``histograms[i]``."""
    mass = np.float32(histograms).T[:, None, None].repeat(96, 2)
    edge_weights = np.ones((2, 1, 96, 96), np.float32)
    edge_weights[0, :, -1] = edge_weights[1, :, :, -1] = 0
    return ClusterMaps(mass, np.ones((1, 96, 96), np.float32), edge_weights, (0.25, 0.25))


def compute_statistics(maps, labels=COLUMN_LABELS):
    appearance = np.float32([[0], [1], [1.1]])
    clusters = ClusterStatistics(
        appearance,
        appearance,
        appearance,
        np.eye(3),
        Moments(np.eye(3), np.tile(np.eye(3), (3, 1, 1))),
    )
    return compute_pair_statistics(
        Lattice(maps).extract_fragments(labels, 3), 3, clusters, maps.cell_sizes
    )


HISTOGRAMS = np.array([[0.8, 0.1, 0.1], [0.1, 0.6, 0.3], [0.1, 0.4, 0.5]])


def test_pair_statistics_match_scipy_entropy_and_divergence():
    statistics = compute_statistics(create_maps(HISTOGRAMS[COLUMNS // 32]))
    first, second, _ = HISTOGRAMS
    assert statistics["joint_entropy"][0, 1] == pytest.approx(entropy(first + second), rel=1e-3)
    information_loss = 96 * 32 * 2 * jensenshannon(first, second) ** 2
    outline = 96 + 0.5 * np.sqrt(96 * 32)
    assert statistics["loss_by_outline"][0, 1] == pytest.approx(
        np.log(information_loss / outline + 0.1), abs=0.02
    )


def test_pair_statistics_are_lower_for_similar_classes():
    statistics = compute_statistics(create_maps(HISTOGRAMS[COLUMNS // 32]))
    for name in (
        "contrast_across",
        "gap",
        "fragment_separation",
        "energy",
        "lightness",
        "ward",
    ):
        assert statistics[name][1, 2] < statistics[name][0, 1], name
    assert statistics["overlap"][1, 2] > statistics["overlap"][0, 1]
    assert statistics["smaller_contact"][0, 2] < statistics["smaller_contact"][0, 1]


def test_pair_statistics_distinguish_gradual_drift_from_step():
    step = compute_statistics(create_maps(HISTOGRAMS[COLUMNS // 32]))
    drift = compute_statistics(create_maps(np.linspace(HISTOGRAMS[0], HISTOGRAMS[2], 96)))
    assert drift["steepness"][0, 1] < step["steepness"][0, 1] - 0.5
    assert drift["larger_spread"][0, 1] > step["larger_spread"][0, 1]


def test_segment_keeps_texture_in_perspective_as_one_class():
    image, truth = synthetic.board(seed=2, textures=None)
    assert agreement(truth, ts.segment(image)) > 0.97


def test_pair_statistics_detect_edges_and_thin_classes():
    maps = create_maps(HISTOGRAMS[COLUMNS // 32])
    maps.edge_weights[1, :, :, 31] = 0.1
    assert compute_statistics(maps)["edge"][0, 1] < compute_statistics(maps)["edge"][1, 2] - 1
    thin = compute_statistics(
        maps, np.where((COLUMN_LABELS == 1) & (COLUMNS > 33), np.uint8(2), COLUMN_LABELS)
    )
    assert thin["smaller_area"][0, 1] < compute_statistics(maps)["smaller_area"][0, 1] - 1
    assert thin["transition_zone"][0, 1] > 10 * compute_statistics(maps)["transition_zone"][0, 1]


def test_pair_statistics_are_independent_of_sample_size_and_all_used():
    maps = create_maps(np.linspace(HISTOGRAMS[0], HISTOGRAMS[2], 96))
    labels = np.uint8(np.digitize(COLUMNS, (20, 50)))[None, None].repeat(96, 1)
    small_sample, large_sample = (
        compute_statistics(ClusterMaps.from_patches([maps] * n), labels.repeat(n, 0))
        for n in (4, 9)
    )
    for name, values in small_sample.items():
        np.testing.assert_allclose(large_sample[name], values, atol=0.01, err_msg=name)
    assert set(small_sample) <= {*ORDER, *COUNT, "ward", "gap"}


def test_boundary_cluster_is_reassigned_to_similar_adjacent_class():
    counts = np.float32([[1000, 0, 0], [0, 20, 60]])
    clusters = Moments(np.array([[0.0], [0.2], [1.0]]), np.full((3, 1, 1), 0.01))
    adjacent = np.float32([[1, 0, 0], [0.4, 0.2, 0.4], [0, 0.1, 0.9]])
    disjoint = np.eye(3, dtype=np.float32)
    corrected = reassign_boundary_clusters(counts, clusters, adjacent)
    assert corrected[0] == pytest.approx([1000, 20, 0], abs=1)
    np.testing.assert_allclose(reassign_boundary_clusters(counts, clusters, disjoint), counts)


def test_bisect_points_splits_on_principal_axis_in_any_row_order():
    rng = np.random.default_rng(0)
    points = np.float32(rng.normal(0, (3, 1, 0.5), (500, 3)) @ np.linalg.qr(rng.random((3, 3)))[0])
    groups, (split,) = bisect_points(points, 2)
    expected = PCA(1).fit_transform(points)[:, 0] > 0
    assert agreement(groups + 1, expected + 1) == 1
    residual = sum(points[mask].var(axis=0).sum() * mask.mean() for mask in (expected, ~expected))
    assert split.gain == pytest.approx(1 - residual / points.var(axis=0).sum(), rel=1e-3)
    forward_groups, _ = bisect_points(points, 12)
    reversed_groups, _ = bisect_points(points[::-1], 12)
    assert agreement(forward_groups + 1, reversed_groups[::-1] + 1) == 1


@pytest.mark.parametrize(("costs", "tied"), [((-9, 0.3, 9), 2), ((-9, 5, 9), None)])
def test_tied_count_is_set_when_merge_cost_is_near_zero(costs, tied):
    counts = [np.ones((n, 4), np.float32) for n in (4, 3, 2, 1)]
    tree = ClassTree.from_merge_steps(counts, [(0, 1, cost) for cost in costs], 3, 1.0)
    assert replace(tree, odds_scale=3.0).tied_count == tied


@pytest.fixture(scope="module")
def image():
    return synthetic.mosaic((256, 256), 3, 1, textures=TEXTURES, thin_parts=False)[0]


def test_segment_is_stable_under_seed_shift_and_flip(image):
    labels = ts.segment(image)
    np.testing.assert_array_equal(ts.segment(image, settings=ts.Settings(seed=5)), labels)
    assert agreement(labels[1:, 1:], ts.segment(image[1:, 1:])) > 0.96
    assert agreement(labels[:, ::-1], ts.segment(image[:, ::-1])) > 0.96


def test_duplicate_images_change_class_count_by_at_most_one(image):
    assert ts.fit(image).suggested_classes == 3
    assert {ts.fit([image] * n).suggested_classes for n in (4, 16)} <= {3, 4}


@pytest.mark.parametrize("n_textures", [2, 6])
def test_fit_finds_texture_count_in_any_image_order(n_textures):
    textures = [
        128 + 32 * synthetic.generate_texture(kind, (256, 256), 0) for kind in TEXTURES[:n_textures]
    ] * 4
    images = [
        synthetic.mosaic((192, 192), 2, i, textures=textures[i : i + 2], thin_parts=False)[0]
        for i in range(6)
    ]
    model = ts.fit(images)
    reordered_model = ts.fit(images[3:] + images[2::-1])
    assert model.suggested_classes == n_textures
    np.testing.assert_array_equal(model.classes().counts, reordered_model.classes().counts)
