"""Select, among many channels, those whose texture varies between regions.

Filtering takes most of a fit's time and memory, and the projection would discard the responses of
the other channels anyway. The intensity of every channel remains a feature.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....core.arrays import Floats, Indices, as_float32, make_axis_index, pool_mean
from ....core.image.raster import Pixels
from ....core.parallel import map_parallel
from .normalisation import Normalisation

_MAX_TEXTURE_CHANNELS = 8
_BLOCK_SIZE_BY_AXIS_COUNT = {2: 16, 3: 8}
_MAX_OFFSET = 3


def select_texture_channels(
    normalisation: Normalisation, patches: Sequence[Pixels]
) -> Normalisation:
    """Return `normalisation` with at most `_MAX_TEXTURE_CHANNELS` texture channels.

    They are the channels whose roughness is most spatially coherent in `patches`, and the mean of
    all channels, which has the least noise.
    """
    texture_matrix = normalisation.texture_matrix
    if len(texture_matrix) <= _MAX_TEXTURE_CHANNELS:
        return normalisation
    channel_indices = texture_matrix.argmax(axis=1)
    pairs = map_parallel(lambda patch: _compute_roughness_pairs(normalisation, patch), patches)
    roughness, neighbour_roughness = np.concatenate(pairs, axis=-1)[:, :, channel_indices]
    if roughness.shape[-1] == 0:
        coherence = np.zeros(len(channel_indices))
    else:
        local_variation = np.square(roughness - neighbour_roughness).mean(-1) + 1e-6
        coherence = (roughness.var(-1) / local_variation).max(axis=0)
    selected = np.sort(np.argsort(-coherence, kind="stable")[: _MAX_TEXTURE_CHANNELS - 1])
    reduced_matrix = np.vstack([texture_matrix[selected], texture_matrix.mean(axis=0)])
    return replace(normalisation, texture_matrix=as_float32(reduced_matrix))


def _compute_roughness_pairs(normalisation: Normalisation, patch: Pixels) -> Floats:
    """Return the log roughness of the pairs of adjacent blocks in `patch` that have data.

    The shape is ``(2, offsets, channels, pairs)``.
    """
    pixels, valid = patch
    channels = normalisation.normalise_pixels(pixels)
    normalisation.clip_channels(channels)
    if valid is not None:
        channels[:, ~valid] = np.nan
    roughness = _compute_block_roughness(channels)

    axis_pairs = []
    for axis in range(2, roughness.ndim):
        first = roughness[make_axis_index(axis, slice(-1))].reshape(*roughness.shape[:2], -1)
        second = roughness[make_axis_index(axis, slice(1, None))].reshape(*roughness.shape[:2], -1)
        axis_pairs.append(np.stack([first, second]))
    pairs = np.concatenate(axis_pairs, axis=-1)
    return as_float32(pairs[..., np.isfinite(pairs).all(axis=(0, 1, 2))])


def _compute_block_roughness(channels: Floats) -> Floats:
    """Return the log mean absolute difference of `channels`, by offset, channel and block."""
    n_axes = channels.ndim - 1
    # A short and a long offset along each axis, and both diagonals of the YX plane.
    offsets = [*np.eye(n_axes, dtype=int), *_MAX_OFFSET * np.eye(n_axes, dtype=int)]
    offsets += [np.array([0, 2, dx][-n_axes:]) for dx in (2, -2)]
    padded = np.pad(channels, [(0, 0), *[(_MAX_OFFSET, _MAX_OFFSET)] * n_axes], "reflect")
    # Every second row is sufficient.
    strides = (*[2] * (n_axes - 1), 1)
    block_shape = [_BLOCK_SIZE_BY_AXIS_COUNT[n_axes] // stride for stride in strides]

    def shift_channels(offset: Indices) -> Floats:
        slices = (
            slice(_MAX_OFFSET + shift, _MAX_OFFSET + shift + length, stride)
            for shift, length, stride in zip(offset, channels.shape[1:], strides, strict=True)
        )
        return padded[:, *slices]

    unshifted = shift_channels(np.zeros(n_axes, np.intp))
    roughness = []
    for offset in offsets:
        mean_difference = pool_mean(np.abs(unshifted - shift_channels(offset)), block_shape, 1)
        roughness.append(np.log(mean_difference + 0.02))
    return np.stack(roughness)
