"""The paper's method from stock scikit-image, SciPy and scikit-learn calls.

This is the reference for speed, written with no optimisation. Time the product
beside it, in one run, and report the ratio. It is also a readable statement of the method.
It omits the paper's last step (soft ICM), which only makes it faster.

`segment_with_forest` is the baseline for annotations: the recipe of today's trainable segmenters.
"""

import warnings

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from skimage.color import rgb2gray
from skimage.feature import multiscale_basic_features
from skimage.filters import gabor_kernel
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture


def compute_gabor_magnitudes(grey: np.ndarray) -> np.ndarray:
    bands = []
    for frequency in (0.3, 0.15, 0.075):
        for theta in np.arange(4) * np.pi / 4:
            kernel = gabor_kernel(frequency, theta=theta)
            kernel -= kernel.mean()
            padded = np.pad(grey, [(n // 2, n // 2) for n in kernel.shape], mode="reflect")
            bands.append(np.abs(fftconvolve(padded, kernel, mode="valid")))
    return np.stack(bands, axis=-1)


def compute_descriptiveness(posteriors: np.ndarray) -> float:
    """Return the paper's equation 4 for `posteriors`, which has one row for each cluster."""
    return float(((posteriors**2).mean(1) / posteriors.mean(1)).sum())


def group_clusters(smoothed: np.ndarray, n_classes: int) -> list[list[int]]:
    """Merge clusters pairwise, by the least loss of descriptiveness, down to `n_classes`."""
    groups = [[cluster] for cluster in range(len(smoothed))]
    while len(groups) > n_classes:
        maps = np.stack([smoothed[group].sum(0) for group in groups])
        loss = {
            (i, j): compute_descriptiveness(maps[[i, j]])
            - compute_descriptiveness((maps[i] + maps[j])[None])
            for j in range(len(groups))
            for i in range(j)
        }
        i, j = min(loss, key=loss.__getitem__)
        groups[i] += groups.pop(j)
    return groups


def segment(
    image: np.ndarray, n_classes: int, n_clusters: int = 8, sigma: float = 20
) -> np.ndarray:
    grey = rgb2gray(image) if image.ndim == 3 else image.astype(float)
    features = compute_gabor_magnitudes(grey).reshape(grey.size, -1)
    features /= features.std(0)
    mixture = GaussianMixture(max(n_clusters, n_classes), max_iter=20, tol=0, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        posteriors = mixture.fit(features).predict_proba(features).T
    smoothed = np.stack([gaussian_filter(p.reshape(grey.shape), sigma).ravel() for p in posteriors])
    groups = group_clusters(smoothed, n_classes)
    classes = np.stack([posteriors[group].sum(0) for group in groups])
    return classes.argmax(0).reshape(grey.shape) + 1


def compute_forest_features(image: np.ndarray) -> np.ndarray:
    channel_axis = -1 if image.ndim == 3 else None
    return multiscale_basic_features(image, sigma_max=16, channel_axis=channel_axis)


def predict_forest_labels(features: np.ndarray, painted: np.ndarray) -> np.ndarray:
    forest = RandomForestClassifier(100, random_state=0, n_jobs=-1)
    forest.fit(features[painted > 0], painted[painted > 0])
    return forest.predict(features.reshape(painted.size, -1)).reshape(painted.shape)


def segment_with_forest(image: np.ndarray, painted: np.ndarray) -> np.ndarray:
    return predict_forest_labels(compute_forest_features(image), painted)
