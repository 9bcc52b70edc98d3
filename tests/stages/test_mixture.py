import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import napari_texseg as ts
from napari_texseg.core.arrays import QuasiRandomGenerator
from napari_texseg.segmentation.stages.mixture.em import COVARIANCE_REGULARISATION, fit_mixture
from napari_texseg.segmentation.stages.mixture.fitting import sample_cells
from napari_texseg.segmentation.stages.mixture.gaussians import FeatureSpace
from napari_texseg.segmentation.stages.mixture.initialisation import run_k_means
from napari_texseg.segmentation.stages.mixture.projection import compute_max_autocorrelation_factors


def generate_blobs(seed, n_clusters=4, n_features=5, count=3000):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(n_clusters, size=count)
    transforms = rng.normal(0, 0.6, (n_clusters, n_features, n_features))
    noise = np.einsum("nab,nb->na", transforms[clusters], rng.normal(size=(count, n_features)))
    points = rng.normal(0, 2, (n_clusters, n_features))[clusters] + noise
    return np.ascontiguousarray(points.T, np.float32)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_fit_mixture_matches_scikit_learn_from_same_initialisation(seed):
    sample = generate_blobs(seed)
    space = FeatureSpace.from_sample(sample)
    points = space.project_features(sample).T.astype(float)
    initial_labels = np.digitize(points[:, 0], np.quantile(points[:, 0], [0.25, 0.5, 0.75]))
    initial = fit_mixture(sample, space, initial_labels, 4, n_iterations=0, shrinkage=0)
    actual = fit_mixture(sample, space, initial_labels, 4, n_iterations=20, shrinkage=0)
    expected = GaussianMixture(
        4,
        max_iter=20,
        tol=0,
        reg_covar=COVARIANCE_REGULARISATION,
        weights_init=initial.weights,
        means_init=initial.means,
        precisions_init=np.linalg.inv(initial.covariances),
    ).fit(points)

    assert np.abs(actual.means - initial.means).max() > 0.1
    np.testing.assert_allclose(actual.weights, expected.weights_, atol=1e-3)
    np.testing.assert_allclose(actual.means, expected.means_, atol=3e-3)
    np.testing.assert_allclose(actual.covariances, expected.covariances_, atol=3e-3)
    np.testing.assert_allclose(
        actual.compute_posteriors(sample), expected.predict_proba(points).T, atol=1e-2
    )


def test_posteriors_and_predicted_clusters_follow_bayes_rule():
    sample = generate_blobs(0, count=9001)
    space = FeatureSpace.from_sample(sample, np.eye(5, dtype=np.float32)[:3] + 0.2)
    mixture = fit_mixture(sample, space, np.arange(9001) % 3, 3, n_iterations=8, shrinkage=20)
    components = zip(mixture.weights, mixture.means, mixture.covariances, strict=True)
    points = space.project_features(sample).T
    joint = np.array([w * multivariate_normal(m, c).pdf(points) for w, m, c in components])

    labels, max_scores = mixture.predict_clusters(sample)
    np.testing.assert_allclose(mixture.compute_posteriors(sample), joint / joint.sum(0), atol=1e-3)
    np.testing.assert_allclose(max_scores, np.log(joint.max(0)), atol=1e-2)
    assert np.mean(labels == joint.argmax(0)) > 0.999


def test_shrinkage_moves_small_cluster_towards_pooled_covariance():
    sample = generate_blobs(1, count=1020)
    space = FeatureSpace.from_sample(sample)
    initial_labels = (np.arange(1020) < 20).astype(np.intp)
    unshrunk = fit_mixture(sample, space, initial_labels, 2, 0, shrinkage=0)
    shrunk = fit_mixture(sample, space, initial_labels, 2, 0, shrinkage=20)
    pooled = np.tensordot(unshrunk.weights, unshrunk.covariances, 1)
    np.testing.assert_allclose(
        shrunk.covariances[1], (unshrunk.covariances[1] + pooled) / 2, atol=1e-5
    )


def test_k_means_mean_inertia_matches_scikit_learn():
    ratios = []
    for seed in range(10):
        points = np.ascontiguousarray(generate_blobs(seed, n_clusters=8).T)
        labels = run_k_means(points, 8, np.random.default_rng(seed))
        inertia = sum(points[labels == k].var(0).sum() * (labels == k).sum() for k in range(8))
        ratios.append(inertia / KMeans(8, n_init=1, random_state=seed).fit(points).inertia_)
    assert np.mean(ratios) < 1.08


def test_projection_prefers_weak_coherent_feature_to_strong_noise():
    rng = np.random.default_rng(0)
    values, neighbour_values = (
        100 * rng.normal(size=(6, 4000)).astype(np.float32) for _ in range(2)
    )
    region = rng.integers(2, size=4000)
    values[4], neighbour_values[4] = (region + rng.normal(0, 0.2, 4000) for _ in range(2))
    directions, ratios = compute_max_autocorrelation_factors(values, neighbour_values, 2)
    assert np.corrcoef(directions[0] @ values, region)[0, 1] > 0.9
    assert ratios[0] == pytest.approx(1 + 0.25 / 0.04, rel=0.15)
    assert ratios[1] < 1.2


def test_sample_cells_selects_different_cells_in_identical_frames():
    image, _ = ts.synthetic.halves((256, 256))
    patch = ts.fit(image).analyse(image).features
    cells = sample_cells([patch] * 16, 4096, 16, QuasiRandomGenerator())
    assert np.unique(cells.values, axis=1).shape[1] > 3500
