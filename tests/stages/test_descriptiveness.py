import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import napari_texseg as ts
from napari_texseg.core.arrays import apply_gaussian_blur
from napari_texseg.segmentation.stages.grouping.cluster_maps import compute_overlap_matrix
from napari_texseg.segmentation.stages.grouping.descriptiveness import (
    compute_descriptiveness,
    compute_merge_losses,
    iterate_greedy_merges,
    merge_rows,
)


@st.composite
def draw_posterior_maps(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.integers(2, 8)), draw(st.integers(2, 20)), draw(st.integers(2, 20))
    odds = np.exp(draw(st.floats(0, 4)) * rng.normal(size=shape))
    return (odds / odds.sum(0)).astype(np.float32)


def compute_overlap(maps):
    return compute_overlap_matrix(maps, np.ones(maps.shape[1:], np.float32))


def compute_reference_descriptiveness(maps):
    return sum(
        (posterior.astype(float) ** 2).mean() / posterior.mean(dtype=float) for posterior in maps
    )


@given(draw_posterior_maps())
def test_descriptiveness_is_between_one_and_cluster_count(maps):
    actual = compute_descriptiveness(compute_overlap(maps))
    assert actual == pytest.approx(compute_reference_descriptiveness(maps), rel=1e-4)
    assert 1 - 1e-4 <= actual <= len(maps) + 1e-4


def test_descriptiveness_attains_both_bounds():
    one_hot = np.eye(4, dtype=np.float32)[..., None]
    uniform = np.full((4, 3, 3), 0.25, np.float32)
    assert compute_descriptiveness(compute_overlap(one_hot)) == pytest.approx(4)
    assert compute_descriptiveness(compute_overlap(uniform)) == pytest.approx(1)


@given(draw_posterior_maps())
def test_merge_loss_is_non_negative_decrease_in_descriptiveness(maps):
    losses = compute_merge_losses(compute_overlap(maps))
    for first, second in itertools.combinations(range(len(maps)), 2):
        decrease = compute_reference_descriptiveness(maps) - compute_reference_descriptiveness(
            merge_rows(maps, first, second)
        )
        assert decrease >= -1e-6
        assert losses[first, second] == pytest.approx(decrease, abs=1e-4)


@given(draw_posterior_maps())
def test_greedy_merge_minimises_loss_and_preserves_sum_and_priors(maps):
    for kept, absorbed, loss in iterate_greedy_merges(compute_overlap(maps)):
        pairs = itertools.combinations(range(len(maps)), 2)
        best = max(compute_reference_descriptiveness(merge_rows(maps, *pair)) for pair in pairs)
        assert loss == pytest.approx(compute_reference_descriptiveness(maps) - best, abs=1e-4)
        prior = maps[kept].mean() + maps[absorbed].mean()
        maps = merge_rows(maps, kept, absorbed)
        assert maps[kept].mean() == pytest.approx(prior, abs=1e-5)
        np.testing.assert_allclose(maps.sum(0), 1, atol=1e-5)
    assert len(maps) == 1


@given(draw_posterior_maps(), st.floats(0.5, 20))
def test_smoothing_preserves_sum_and_priors(maps, sigma):
    smoothed = apply_gaussian_blur(maps, (sigma, sigma), 1)
    np.testing.assert_allclose(smoothed.sum(0), 1, atol=1e-4)
    np.testing.assert_allclose(smoothed.mean((1, 2)), maps.mean((1, 2)), atol=1e-4)


def test_paper_merge_costs_match_full_resolution_losses():
    image = ts.samples.striped_scene()
    model = ts.fit(image, settings=ts.Settings.paper())
    smoothed = apply_gaussian_blur(model.cluster_posteriors(image), (20, 20), 1)
    expected = [loss for *_, loss in iterate_greedy_merges(compute_overlap(smoothed))]
    np.testing.assert_allclose(
        [merge.cost for merge in model.merges], expected, rtol=0.1, atol=2e-3
    )


def test_paper_method_groups_striped_clusters_into_one_class():
    image, truth = ts.synthetic.striped_scene()
    model = ts.fit(image, settings=ts.Settings.paper())
    labels = model.predict(image, 2)
    striped_class = np.bincount(labels[truth == 2]).argmax()
    assert ts.synthetic.agreement(truth, labels) > 0.85
    assert len(model.classes(2).clusters[striped_class - 1]) >= 3
