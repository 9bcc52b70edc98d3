import numpy as np
import pytest
from scipy import ndimage

import napari_texseg as ts
from napari_texseg.segmentation.stages.labelling.icm import SoftIcm
from napari_texseg.segmentation.stages.labelling.likelihood import sum_class_posteriors
from napari_texseg.segmentation.stages.labelling.potts import PottsPrior, SweepParameters


def create_uniform_edge_weights(shape):
    edge_weights = np.ones((len(shape), *shape), np.float32)
    for axis, axis_weights in enumerate(edge_weights):
        np.moveaxis(axis_weights, axis, 0)[-1] = 0
    return edge_weights


def test_class_posterior_is_sum_of_cluster_posteriors():
    posteriors = np.array([[0.4], [0.3], [0.3]], np.float32)
    counts = np.array([[5, 0, 0], [0, 2, 3]], np.float32)
    np.testing.assert_allclose(sum_class_posteriors(posteriors, counts), [[0.4], [0.6]], atol=1e-6)


def test_soft_icm_matches_reference_mean_field():
    posteriors = np.random.default_rng(0).dirichlet((1, 1, 1), (300, 40)).transpose(2, 0, 1)
    belief = posteriors
    icm = SoftIcm()
    for _ in range(icm.n_iterations):
        field = ndimage.gaussian_filter(belief, (0, icm.sigma, icm.sigma), truncate=3)
        belief = posteriors * np.exp(icm.coupling * field)
        belief /= belief.sum(0)
    actual = icm.regularise_posteriors(
        posteriors.astype(np.float32), np.ones((300, 40), np.float32)
    )
    np.testing.assert_allclose(actual, belief, atol=1e-3)


@pytest.mark.parametrize("shape", [(48, 64), (16, 20, 24)])
def test_potts_prior_recovers_regions_from_noise(shape):
    truth = np.indices(shape)[-1] >= shape[-1] // 2
    noisy = np.stack([~truth, truth]) + np.random.default_rng(0).normal(0, 1.2, (2, *shape))
    prior = PottsPrior(
        create_uniform_edge_weights(shape),
        [0.125] * len(shape),
        SweepParameters.from_axis_count(len(shape)),
    )
    assert np.mean(noisy.argmax(0) == truth) < 0.8
    assert np.mean(prior.regularise_scores(noisy.astype(np.float32), 2).argmax(0) == truth) > 0.97


@pytest.mark.parametrize("edge", [14, 25])
def test_potts_boundary_follows_edge_when_scores_are_equal(edge):
    scores = np.zeros((2, 20, 40), np.float32)
    scores[0, :, :10] = scores[1, :, 30:] = 3
    edge_weights = create_uniform_edge_weights((20, 40))
    edge_weights[1, :, edge] = 0.02
    prior = PottsPrior(edge_weights, [0.125, 0.125], SweepParameters.from_axis_count(2))
    labels = prior.regularise_scores(scores, 2).argmax(0)
    np.testing.assert_array_equal(labels, np.broadcast_to(np.arange(40) > edge, (20, 40)))


def test_potts_messages_do_not_cross_between_patches():
    scores = np.random.default_rng(0).normal(size=(3, 2, 9, 11)).astype(np.float32)
    edge_weights = create_uniform_edge_weights((9, 11))
    batched = PottsPrior(
        np.stack([edge_weights, edge_weights], 1), [0.25, 0.25], SweepParameters.from_axis_count(2)
    ).regularise_scores(scores, 1)
    single = PottsPrior(
        edge_weights, [0.25, 0.25], SweepParameters.from_axis_count(2)
    ).regularise_scores(scores[:, 1], 1)
    np.testing.assert_allclose(batched[:, 1], single, atol=1e-4)


@pytest.mark.parametrize("settings", [ts.Settings(), ts.Settings(scale=5), ts.Settings.paper()])
def test_labels_are_argmax_of_class_posteriors(settings):
    image, _ = ts.synthetic.mosaic((161, 203), 3, seed=2, colour=True)
    model = ts.fit(image, settings=settings)
    posteriors = model.class_posteriors(image, 4)
    np.testing.assert_allclose(posteriors.sum(0), 1, atol=1e-4)
    np.testing.assert_array_equal(model.predict(image, 4), posteriors.argmax(0) + 1)
    np.testing.assert_array_equal(model.predict(image, 4), ts.segment(image, 4, settings=settings))


@pytest.mark.parametrize("settings", [ts.Settings(), ts.Settings(scale=6), ts.Settings.paper()])
def test_region_with_halo_matches_whole_image_labels(settings):
    image, _ = ts.synthetic.mosaic((700, 700), 5, seed=3)
    model = ts.fit(image, settings=settings)
    classes = model.classes(5)
    region = (slice(201, 470), slice(233, 501))
    analysis = model.analyse(image, region=region)
    assert all(span.start > 0 and span.stop < 700 for span in analysis.padded_region)
    assert np.mean(analysis.labels(classes) == model.predict(image, 5)[region]) >= 0.9995


def test_volume_tile_matches_whole_volume_labels():
    image, _ = ts.synthetic.volume((48, 96, 224))
    raster = ts.Raster.of(image, "ZYX")
    model = ts.fit(raster)
    region = (slice(0, 48), slice(0, 96), slice(115, 224))
    analysis = model.analyse(raster, region=region)
    assert analysis.padded_region[2].start > 0
    assert np.mean(analysis.labels(model.classes(3)) == model.predict(raster, 3)[region]) >= 0.9995
