"""Stationary textures of any size, each with zero mean and unit variance."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage

from ..core.errors import InputError

type Field = NDArray[np.float32]
type Shape = tuple[int, ...]

PHOTOGRAPHS = ("brick", "grass", "gravel")


def generate_texture(kind: str, shape: Shape, seed: int | Generator = 0) -> Field:
    """Generate a plane of one texture.

    Parameters
    ----------
    kind
        One of `KINDS`.
    shape
        The height and the width.
    seed
        The random seed or generator, which determines the period and the orientation.

    Returns
    -------
    numpy.ndarray
        A float32 array with zero mean and unit variance.
    """
    if kind not in KINDS:
        raise InputError(f"kind must be one of {', '.join(KINDS)}, but it is {kind!r}.")
    rng = np.random.default_rng(seed)
    if kind in PHOTOGRAPHS:
        return standardise_values(crop_randomly(_load_photograph(kind), shape, rng))
    pattern = standardise_values(_PATTERNS[kind](shape, rng))
    return standardise_values(pattern + 0.3 * rng.standard_normal(shape, np.float32))


def load_photographs() -> list[NDArray[np.uint8]]:
    """Load scikit-image's texture photographs.

    Returns
    -------
    list of numpy.ndarray
        Greyscale images of brick, grass and gravel.
    """
    return [_load_photograph(name) for name in PHOTOGRAPHS]


def crop_randomly(image: NDArray[Any], shape: Shape, rng: Generator) -> NDArray[Any]:
    """Return a random crop of `shape` from `image`.

    A smaller `image` wraps around, because mirroring would change the texture's orientation.
    """
    indices = []
    for image_length, crop_length in zip(image.shape[:2], shape, strict=True):
        start = rng.integers(max(image_length - crop_length, 0) + 1)
        indices.append((start + np.arange(crop_length)) % image_length)
    return np.asarray(image[np.ix_(*indices)])


def standardise_values(values: NDArray[Any]) -> Field:
    """Shift and scale `values` to zero mean and unit variance."""
    return np.asarray((values - values.mean()) / (values.std() or 1), np.float32)


def generate_band_noise(
    shape: Shape, rng: Generator, centre: Sequence[float], width: float
) -> Field:
    """Generate noise of `shape` with a Gaussian spectrum.

    `centre` is the peak frequency along each axis and `width` the standard deviation, both in
    cycles per pixel.
    """
    frequencies = [fft.fftfreq(length) - peak for length, peak in zip(shape, centre, strict=True)]
    spectrum = fft.fftn(rng.standard_normal(shape, np.float32))
    for offset in np.ix_(*frequencies):
        spectrum *= np.exp(-0.5 * (offset / width) ** 2).astype(np.float32)
    return standardise_values(fft.ifftn(spectrum, overwrite_x=True).real)


def generate_smooth_noise(shape: Shape, rng: Generator, sigma: float) -> Field:
    """Generate white noise of `shape`, blurred by a Gaussian of `sigma` pixels."""
    return generate_band_noise(shape, rng, [0] * len(shape), 1 / (2 * math.pi * sigma))


def _load_photograph(name: str) -> NDArray[np.uint8]:
    from skimage import data

    return np.asarray(getattr(data, name)())


def _generate_ripples(shape: Shape, rng: Generator, period: float, angle: float) -> Field:
    centre = math.sin(angle) / period, math.cos(angle) / period
    return generate_band_noise(shape, rng, centre, 0.18 / period)


def _generate_threads(shape: Shape, rng: Generator) -> Field:
    return _generate_ripples(shape, rng, rng.uniform(3, 4.5), rng.uniform(0, math.pi))


def _generate_dunes(shape: Shape, rng: Generator) -> Field:
    return _generate_ripples(shape, rng, rng.uniform(10, 14), rng.uniform(0, math.pi))


def _generate_weave(shape: Shape, rng: Generator) -> Field:
    period = rng.uniform(4.5, 6)
    angle = rng.uniform(0, math.pi)
    first = _generate_ripples(shape, rng, period, angle)
    second = _generate_ripples(shape, rng, period, angle + math.pi / 2)
    return first + second


def _generate_lamellae(shape: Shape, rng: Generator) -> NDArray[Any]:
    period = rng.uniform(6.5, 8.5)
    angle = rng.uniform(0, math.pi)
    y, x = np.indices(shape, sparse=True)
    projection = (
        y * math.sin(angle) + x * math.cos(angle) + 2 * generate_smooth_noise(shape, rng, 10)
    )
    return np.asarray(np.tanh(2 * np.sin(2 * math.pi * projection / period)))


def _generate_sand(shape: Shape, rng: Generator) -> Field:
    return generate_smooth_noise(shape, rng, rng.uniform(0.3, 0.5))


def _generate_clouds(shape: Shape, rng: Generator) -> Field:
    return generate_smooth_noise(shape, rng, rng.uniform(2.5, 3.5))


def _generate_maze(shape: Shape, rng: Generator) -> NDArray[Any]:
    noise = rng.standard_normal(shape)
    sigma = rng.uniform(1.4, 1.8)
    return np.tanh(3 * standardise_values(ndimage.gaussian_laplace(noise, sigma)))


def _compute_distance_to_points(
    shape: Shape, rng: Generator, mean_spacing: float
) -> tuple[Any, Any]:
    points = rng.random(shape) < mean_spacing**-2
    return ndimage.distance_transform_edt(~points, return_indices=True)


def _generate_spots(shape: Shape, rng: Generator) -> NDArray[Any]:
    distance, _ = _compute_distance_to_points(shape, rng, rng.uniform(5.5, 7))
    return np.asarray(np.exp(-((distance / 1.8) ** 4)))


def _generate_cells(shape: Shape, rng: Generator) -> NDArray[Any]:
    _, nearest = _compute_distance_to_points(shape, rng, rng.uniform(8, 11))
    cell_ids = np.ravel_multi_index(tuple(nearest), shape)
    boundaries = ndimage.maximum_filter(cell_ids, 2) != ndimage.minimum_filter(cell_ids, 2)
    return np.asarray(ndimage.gaussian_filter(1.0 - boundaries, 0.6))


def _generate_fibres(shape: Shape, rng: Generator) -> NDArray[Any]:
    size = math.ceil(math.hypot(*shape))
    vertical = ndimage.gaussian_filter(rng.standard_normal((size, size), np.float32), (9, 0.7))
    rotated = ndimage.rotate(vertical, rng.uniform(0, 180), reshape=False, order=1, mode="wrap")
    centre = tuple(slice((size - length) // 2, (size + length) // 2) for length in shape)
    return np.asarray(rotated[centre])


_PATTERNS: dict[str, Callable[[Shape, Generator], NDArray[Any]]] = {
    "threads": _generate_threads,
    "dunes": _generate_dunes,
    "weave": _generate_weave,
    "lamellae": _generate_lamellae,
    "sand": _generate_sand,
    "clouds": _generate_clouds,
    "maze": _generate_maze,
    "spots": _generate_spots,
    "cells": _generate_cells,
    "fibres": _generate_fibres,
}
KINDS = (*_PATTERNS, *PHOTOGRAPHS)
