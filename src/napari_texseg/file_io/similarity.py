"""Image similarity, to distinguish volumes from unrelated slices and to recognise thumbnails."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image.raster import Raster

SIMILARITY_THRESHOLD = 0.1
"""The value of `compute_similarity` above which two images show the same field of view."""

_SLICE_PAIR_COUNT = 5


def are_slices_correlated(volume: Raster) -> bool:
    """Return whether adjacent slices of `volume` are similar, as those of a true volume are."""
    depth, *plane_shape = volume.shape
    centre = [
        slice(max(length // 2 - 256, 0), min(length // 2 + 256, length)) for length in plane_shape
    ]
    positions = np.linspace(0, depth - 2, _SLICE_PAIR_COUNT + 2)[1:-1]
    similarities = []
    for z in np.unique(positions.round().astype(int)).tolist():
        pixels, _ = volume.read_region(0, (slice(z, z + 2), *centre))
        first, second = pixels.mean(0, np.float32)
        similarities.append(compute_similarity(first, second))
    return bool(np.median(similarities) > SIMILARITY_THRESHOLD)


def compute_similarity(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the correlation of the detail of `first` and `second`, maximised over scales.

    `second` is resampled to the shape of `first`. The detail is a high-pass residual, so it has
    none of the shading and vignetting that unrelated images from one camera share. A constant image
    has similarity 1 to any other.
    """
    nearest_indices = [
        (2 * np.arange(length) + 1) * source_length // (2 * length)
        for length, source_length in zip(first.shape, second.shape, strict=False)
    ]
    pair = zero_invalid_values(np.stack([first, second[np.ix_(*nearest_indices)]]))
    max_correlation = -1.0
    for octave in itertools.count():
        height, width = (length // 2 * 2 for length in pair.shape[1:])
        if octave > 0 and height * width < 24**2:
            break
        blocks = pair[:, :height, :width].reshape(2, height // 2, 2, width // 2, 2)
        pair = blocks.mean((2, 4), np.float64)
        detail = (blocks - pair[:, :, None, :, None]).reshape(2, -1)
        # Correlating signs limits the weight of a bright scale bar in both images to its area.
        signs = np.sign(detail)
        counts = np.count_nonzero(signs, axis=1)
        correlation = signs[0] @ signs[1] / np.sqrt(counts.prod()) if counts.all() else 1.0
        max_correlation = max(max_correlation, correlation)
    return float(max_correlation)


def zero_invalid_values(pixels: NDArray[Any]) -> NDArray[Any]:
    """Return `pixels` with 0 in place of NaN and of the extreme values that encode missing data."""
    return np.where(np.abs(pixels) < np.float32(1e30), pixels, 0)
