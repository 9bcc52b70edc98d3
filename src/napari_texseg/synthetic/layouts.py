"""Ground-truth label maps and masks, to be filled with textures. Class IDs start at 1."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage

from .textures import Shape, generate_smooth_noise

type GroundTruth = NDArray[np.uint8]

_ISLAND_COUNT = 6
_CANDIDATE_COUNT = 12


def generate_patchwork(shape: Shape, n_classes: int, rng: Generator) -> GroundTruth:
    """Generate a warped Voronoi map of `shape`, in which half of the `n_classes` occur twice."""
    centres = _sample_spread_points(shape, n_classes + n_classes // 2, rng)
    warp_scale = min(shape) / math.sqrt(len(centres)) / 5
    warped_grid = [
        coordinates + 0.45 * warp_scale * generate_smooth_noise(shape, rng, warp_scale)
        for coordinates in np.indices(shape, np.float32, sparse=True)
    ]
    min_distance = np.full(shape, np.inf)
    truth = np.zeros(shape, np.uint8)
    for centre, class_id in zip(centres, _assign_classes(centres, n_classes), strict=True):
        squared_distance = sum(
            (coordinates - origin) ** 2
            for coordinates, origin in zip(warped_grid, centre, strict=True)
        )
        distance = rng.uniform(0.65, 1.5) * squared_distance
        truth[distance < min_distance] = class_id
        min_distance = np.minimum(min_distance, distance)
    return truth


def generate_winding_band(shape: Shape, width: float, rng: Generator) -> NDArray[np.bool_]:
    """Generate a mask of `shape` with a sinusoidal band of constant `width` from left to right."""
    row_count, column_count = shape
    x = np.linspace(0, column_count - 1, 8 * max(shape))
    cycle_count = rng.uniform(1.2, 1.8)
    phase = rng.random()
    wave = np.sin(2 * math.pi * (cycle_count * x / column_count + phase))
    y = row_count * (rng.uniform(0.4, 0.6) + 0.15 * wave)
    background = np.ones(shape, bool)
    background[y.astype(int), x.astype(int)] = False
    # The centre line is itself one pixel wide.
    return np.asarray(ndimage.distance_transform_edt(background) <= (width - 0.5) / 2)


def generate_islands(
    allowed: NDArray[np.bool_], area_fraction: float, rng: Generator
) -> NDArray[np.bool_]:
    """Generate a mask of blobs that cover `area_fraction`, in the interior of mask `allowed`."""
    shape = allowed.shape
    size = min(shape)
    clearance = np.asarray(ndimage.distance_transform_edt(np.pad(allowed, 1)))[1:-1, 1:-1]
    distance = np.full(shape, np.inf)
    y, x = np.ix_(*map(np.arange, shape))
    for _ in range(_ISLAND_COUNT):
        scores = clearance * rng.uniform(0.8, 1, shape)
        row, column = np.unravel_index(scores.argmax(), shape)
        centre_distance = np.hypot(y - row, x - column)
        distance = np.minimum(distance, centre_distance * rng.uniform(0.8, 1.3))
        clearance = np.minimum(clearance, centre_distance - 0.1 * size)
    distance += 0.01 * size * generate_smooth_noise(shape, rng, size / 30)
    distance[~allowed] = np.inf
    pixel_count = round(max(area_fraction, 0) * allowed.size)
    threshold = np.sort(distance, axis=None)[pixel_count]
    return np.asarray(distance < threshold)


def _sample_spread_points(shape: Shape, count: int, rng: Generator) -> NDArray[np.float64]:
    """Draw `count` well-separated points within `shape` by best-candidate sampling."""
    points = rng.uniform(0.1, 0.9, (1, len(shape))) * shape
    while len(points) < count:
        candidates = rng.uniform(0.1, 0.9, (_CANDIDATE_COUNT, len(shape))) * shape
        distances = np.linalg.norm(candidates[:, None] - points, axis=-1).min(axis=1)
        points = np.vstack([points, candidates[distances.argmax()]])
    return points


def _assign_classes(centres: NDArray[np.float64], n_classes: int) -> list[int]:
    """Return a class ID for each of `centres`.

    The first `n_classes` centres get distinct classes. Each later centre gets the most distant
    class that has been used only once.
    """
    class_indices = list(range(n_classes))
    used_once = list(range(n_classes))
    for centre in centres[n_classes:]:
        distances = np.linalg.norm(centres[used_once] - centre, axis=1)
        class_indices.append(used_once.pop(distances.argmax()))
    return [index + 1 for index in class_indices]
