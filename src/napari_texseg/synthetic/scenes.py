"""Synthetic images, made by filling ground-truth layouts with textures."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..core.errors import InputError
from .layouts import GroundTruth, generate_islands, generate_patchwork, generate_winding_band
from .textures import (
    KINDS,
    PHOTOGRAPHS,
    Shape,
    crop_randomly,
    generate_band_noise,
    generate_smooth_noise,
    generate_texture,
    standardise_values,
)

type Scene = tuple[NDArray[Any], GroundTruth]
type Textures = Sequence[str | NDArray[Any]]


def paint(
    truth: NDArray[Any],
    seed: int | Generator = 0,
    *,
    colour: bool = False,
    textures: Textures | None = None,
) -> Scene:
    """Fill each class of a label map with a texture.

    Parameters
    ----------
    truth
        A 2D array of class IDs from 1.
    seed
        The random seed or generator, which determines the textures and their periods,
        orientations and tints.
    colour
        Whether to tint each generated texture. In greyscale, all have equal mean and contrast.
    textures
        One for each class, in order: a name from `textures.KINDS`, or a greyscale or RGB array
        with values from 0 to 255, which is used unchanged. Default: a random selection.

    Returns
    -------
    image : numpy.ndarray
        A uint8 image, which is RGB if any texture is.
    truth : numpy.ndarray
        The class IDs, as uint8.
    """
    rng = np.random.default_rng(seed)
    n_classes = int(truth.max())
    if textures is None:
        textures = [KINDS[index] for index in rng.permutation(len(KINDS))]
    if len(textures) < n_classes:
        raise InputError(
            f"textures must have an entry for each of the {n_classes} classes, "
            f"but it has {len(textures)}."
        )
    layers = [_render_texture(source, truth.shape, rng, colour) for source in textures[:n_classes]]
    channel_count = max(layer.shape[-1] for layer in layers)
    image = np.zeros((*truth.shape, channel_count), np.uint8)
    for class_id, layer in enumerate(layers, start=1):
        np.copyto(image, layer, where=(truth == class_id)[..., None])
    if channel_count == 1:
        return image[..., 0], truth.astype(np.uint8)
    return image, truth.astype(np.uint8)


def mosaic(
    shape: Shape = (512, 512),
    n_classes: int = 5,
    seed: int = 0,
    *,
    colour: bool = False,
    textures: Textures | None = None,
    thin_parts: bool = True,
) -> Scene:
    """Generate a mosaic with curved boundaries, unequal areas and some disconnected classes.

    Parameters
    ----------
    shape
        The height and the width.
    n_classes
        The number of classes.
    seed
        The random seed.
    colour, textures
        As in `paint`.
    thin_parts
        Whether the smallest class also crosses the others as a band, whose width is a twentieth
        of the image's shorter side.

    Returns
    -------
    image : numpy.ndarray
        A uint8 greyscale or RGB image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    rng = np.random.default_rng(seed)
    truth = generate_patchwork(shape, n_classes, rng)
    if thin_parts:
        smallest_class = np.bincount(truth.ravel())[1:].argmin() + 1
        truth[generate_winding_band(shape, min(shape) / 20, rng)] = smallest_class
    return paint(truth, rng, colour=colour, textures=textures)


def halves(shape: Shape = (128, 128), seed: int = 0, *, colour: bool = False) -> Scene:
    """Generate an easy two-class image, with lamellae on the left and sand on the right.

    Parameters
    ----------
    shape
        The height and the width.
    seed
        The random seed.
    colour
        As in `paint`.

    Returns
    -------
    image : numpy.ndarray
        A uint8 greyscale or RGB image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    truth = np.ones(shape, np.uint8)
    truth[:, shape[1] // 2 :] = 2
    return paint(truth, seed, colour=colour, textures=("lamellae", "sand"))


def board(
    shape: Shape = (1024, 1024), seed: int = 0, *, textures: Textures | None = PHOTOGRAPHS
) -> Scene:
    """Generate a 4 x 4 grid of three textures, in which adjacent squares always differ.

    Parameters
    ----------
    shape
        The height and the width.
    seed
        The random seed.
    textures
        Three textures, as in `paint`.

    Returns
    -------
    image : numpy.ndarray
        A uint8 image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    y, x = np.indices(shape, sparse=True)
    rows = 4 * y // shape[0]
    columns = 4 * x // shape[1]
    return paint((rows + columns) % 3 + 1, seed, textures=textures)


def plain(
    shape: Shape = (1024, 1024),
    seed: int = 0,
    *,
    band_width: float = 24,
    textures: Textures | None = ("grass", "gravel", "brick"),
) -> Scene:
    """Generate a background (class 1) of 80% area, with blobs (2) and a sinusoidal band (3).

    Parameters
    ----------
    shape
        The height and the width.
    seed
        The random seed.
    band_width
        The width of the band, in pixels.
    textures
        Three textures, as in `paint`.

    Returns
    -------
    image : numpy.ndarray
        A uint8 image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    rng = np.random.default_rng(seed)
    band = generate_winding_band(shape, band_width, rng)
    islands = generate_islands(~band, 0.2 - band.mean(), rng)
    return paint(1 + islands + 2 * band, rng, textures=textures)


def volume(shape: Shape = (128, 256, 256), seed: int = 0, *, z_step: int = 1) -> Scene:
    """Generate a volume of three textures, of which 1 and 2 differ only in their period along Z.

    Parameters
    ----------
    shape
        The ZYX shape before subsampling.
    seed
        The random seed.
    z_step
        The subsampling step along Z, which gives a spacing of ``(z_step, 1, 1)``. Classes 1 and 2
        remain distinguishable at a step of 4.

    Returns
    -------
    image : numpy.ndarray
        A uint8 ZYX volume.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    rng = np.random.default_rng(seed)
    z, y, x = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in shape))
    truth = np.where(y + 0.3 * z + 0.15 * np.sin(3 * x) < 0, np.uint8(1), np.uint8(2))
    truth[x + 0.25 * z + 0.15 * np.cos(3 * y) > 0.35] = 3
    field = 0.3 * rng.standard_normal(shape, np.float32)
    peak_frequencies = [(0, 0, 0.12), (0.1, 0, 0.12), (0, 0.2, 0)]
    for class_id, frequency in enumerate(peak_frequencies, start=1):
        noise = generate_band_noise(shape, rng, frequency, 0.02)
        np.add(field, noise, out=field, where=truth == class_id)
    return _to_uint8(128 + 32 * field[::z_step]), truth[::z_step].copy()


def dim_channel(shape: Shape = (512, 512), seed: int = 0, *, n_channels: int = 6) -> Scene:
    """Generate a multichannel image whose three classes differ only in one dim channel.

    That is the second-to-last channel. The others are fifty times brighter, and each has one
    stationary texture.

    Parameters
    ----------
    shape
        The height and the width.
    seed
        The random seed.
    n_channels
        The number of channels.

    Returns
    -------
    image : numpy.ndarray
        A uint16 CYX image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    rng = np.random.default_rng(seed)
    layout = generate_patchwork(shape, 3, rng)
    informative_channel, truth = paint(layout, rng, textures=("lamellae", "sand", "spots"))
    distractor_kinds = ("maze", "clouds", "weave", "sand", "cells")
    image = np.empty((n_channels, *shape), np.uint16)
    for channel in range(n_channels):
        texture = generate_texture(distractor_kinds[channel % len(distractor_kinds)], shape, rng)
        image[channel] = 50 * _to_uint8(128 + 32 * texture).astype(int)
    image[max(n_channels - 2, 0)] = informative_channel
    return image, truth


def striped_scene(shape: Shape = (192, 288), seed: int = 0) -> Scene:
    """Generate two striped objects (class 2) on grass (class 1).

    The stripes vary in orientation and width, as a zebra's do. No single Gaussian models such a
    texture, so its clusters must be grouped by spatial proximity.

    Parameters
    ----------
    shape
        The height and the width.
    seed
        The random seed.

    Returns
    -------
    image : numpy.ndarray
        A uint8 greyscale image.
    truth : numpy.ndarray
        The ground-truth class IDs.
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices(shape, sparse=True)
    grass = generate_texture("grass", shape, rng)
    background = 135 + 12 * grass + 3 * generate_smooth_noise(shape, rng, 12)
    truth = np.ones(shape, np.uint8)
    for row, column in ((0.36, 0.29), (0.66, 0.72)):
        radius = np.hypot((y / shape[0] - row) / 0.25, (x / shape[1] - column) / 0.22)
        truth[radius + 0.04 * generate_smooth_noise(shape, rng, 9) < 1] = 2
    phase_noise = generate_smooth_noise(shape, rng, 8)
    phase = (x + 11 * np.sin(y / 9) + 6 * np.sin(x / 11) + 2 * phase_noise) / 9
    stripes = 135 + 85 * np.tanh(2.5 * np.sin(2 * math.pi * phase))
    image = np.where(truth == 2, stripes, background) + rng.normal(0, 4, shape)
    return _to_uint8(image), truth


def _render_texture(
    source: str | NDArray[Any], shape: Shape, rng: Generator, colour: bool
) -> NDArray[np.uint8]:
    """Render the texture `source` at `shape`, with a trailing axis of one or three samples."""
    if not isinstance(source, str):
        crop = crop_randomly(source, shape, rng)
        return _to_uint8(np.atleast_3d(crop)[..., :3])
    field = generate_texture(source, shape, rng)[..., None]
    if not colour:
        return _to_uint8(128 + 32 * field)
    colour_noise = standardise_values(rng.standard_normal((*shape, 3), np.float32))
    mean = rng.uniform(95, 160, 3)
    contrast = rng.uniform(22, 36, 3)
    return _to_uint8(mean + contrast * field + 4 * colour_noise)


def _to_uint8(values: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(np.clip(np.rint(values), 0, 255), np.uint8)
