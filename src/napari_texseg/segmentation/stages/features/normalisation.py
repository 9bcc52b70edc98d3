"""Channel normalisation, and the linear combinations of channels that features are computed on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Doubles, Floats, as_float32
from ....core.image.raster import Pixels

_LIGHTNESS_WEIGHTS = (0.299, 0.587, 0.114)
_OPPONENT_MATRIX = (_LIGHTNESS_WEIGHTS, (0.9, -1.2, 0.3), (0.25, 0.9, -1.15))
"""Approximately proportional to CIE Lab, but linear, so gain and offset do not affect results."""
_CROSSTALK_RATIO = 0.02
"""An RGB channel with less than this fraction of the largest contrast is treated as constant."""
_MIN_INDEPENDENT_DETAIL = 0.25
"""From this value of `_measure_independent_detail`, each colour channel is filtered separately."""
_MAX_INDEPENDENT_EXPOSURES = 64


@dataclass(frozen=True, eq=False)
class Normalisation:
    """The mapping from raw channels to normalised channels.

    Attributes
    ----------
    centre, spread
        The median and standard deviation of each channel in the training data.
    low, high
        The normalised range that each channel is clipped to, which suppresses hot pixels.
    mixing_matrix
        The channel weights of each normalised channel, as rows. For colour, lightness is first.
    texture_matrix
        The channel weights of each input to the texture filters, as rows.
    is_colour
        Whether the normalised channels are lightness and two hues.
    """

    centre: Doubles
    spread: Doubles
    low: Floats
    high: Floats
    mixing_matrix: Floats
    texture_matrix: Floats
    is_colour: bool

    @cached_property
    def names(self) -> list[str]:
        """The names of the normalised channels."""
        if self.is_colour:
            return ["Lightness", "Green to red", "Blue to yellow"]
        return [f"Channel {row.argmax()}" for row in self.mixing_matrix]

    @cached_property
    def exposure_groups(self) -> Doubles:
        """The one-hot ``(channels, groups)`` matrix of the channels that share an exposure.

        Each stain has its own exposure, but the hundreds of bands of a spectrum share one.
        """
        channel_count = len(self.centre)
        if channel_count <= _MAX_INDEPENDENT_EXPOSURES:
            return np.eye(channel_count)
        return np.ones((channel_count, 1))

    def compute_group_means(self, values: Doubles) -> Doubles:
        """Return, for each channel, the mean of `values` over its exposure group."""
        groups = self.exposure_groups
        return np.asarray(groups @ (values @ groups / groups.sum(axis=0)))

    def normalise_pixels(self, pixels: NDArray[Any]) -> Floats:
        """Return a new array with each channel of `pixels` centred and scaled."""
        fits_float32 = pixels.itemsize <= 2 or pixels.dtype == np.float32
        working_dtype = np.float32 if fits_float32 else np.float64
        out = np.empty(pixels.shape, np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            for channel, centre, spread, target in zip(
                pixels, self.centre, self.spread, out, strict=True
            ):
                centred = np.subtract(channel, centre, dtype=working_dtype)
                np.multiply(centred, working_dtype(1 / spread), out=target, casting="same_kind")
        return out

    def clip_channels(self, channels: Floats) -> None:
        """Clip centred and scaled `channels` to the range from `low` to `high`, in place."""
        for channel, low, high in zip(channels, self.low, self.high, strict=True):
            np.clip(channel, low, high, out=channel)


def fit_normalisation(
    patches: Sequence[Pixels], is_colour: bool, grey_texture: bool, sample_size: int = 12_000
) -> Normalisation:
    """Estimate the normalisation from `sample_size` pixels of `patches`.

    Constant and duplicate channels get zero weight. `is_colour` states that the channels are RGB.
    With `grey_texture`, only the lightness of a colour image is filtered for texture.
    """
    values, neighbours = _sample_neighbour_pairs(patches, sample_size)
    low, centre, high = np.quantile(values, (0.002, 0.5, 0.998), axis=1)
    # A channel that is constant almost everywhere has its signal in the tails.
    is_sparse = low == high
    low = np.where(is_sparse, values.min(1), low)
    high = np.where(is_sparse, values.max(1), high)
    margin = 0.25 * (high - low)
    low = low - margin
    high = high + margin
    values = np.clip(values.T, low, high).T - centre[:, None]
    neighbours = np.clip(neighbours.T, low, high).T - centre[:, None]
    spread = np.where(high > low, values.std(axis=1), 0)

    # Lossy compression of a single stain as RGB leaks some of it into the other two channels.
    is_crosstalk = is_colour & (spread < _CROSSTALK_RATIO * spread.max())
    distinct = _find_distinct_channels(values, np.where(is_crosstalk, 0, spread))
    mixing_matrix = np.eye(len(values))[distinct]
    texture_matrix = mixing_matrix
    is_colour = is_colour and len(values) == len(distinct) == 3
    if is_colour:
        lightness_spread = np.array(_LIGHTNESS_WEIGHTS) @ spread
        mixing_matrix = np.array(_OPPONENT_MATRIX) * spread / lightness_spread
        differences = values - neighbours
        if grey_texture or _measure_independent_detail(differences) < _MIN_INDEPENDENT_DETAIL:
            texture_matrix = mixing_matrix[:1]
    spread = np.where(spread > 0, spread, np.maximum(np.abs(centre), 1))
    return Normalisation(
        centre,
        spread,
        low=as_float32((low - centre) / spread),
        high=as_float32((high - centre) / spread),
        mixing_matrix=as_float32(mixing_matrix),
        texture_matrix=as_float32(texture_matrix),
        is_colour=is_colour,
    )


def _sample_neighbour_pairs(patches: Sequence[Pixels], sample_size: int) -> tuple[Doubles, Doubles]:
    """Return about `sample_size` valid pixels of `patches`, and the diagonal neighbour of each.

    Each patch contributes equally. A pixel whose neighbour has no data is paired with itself.
    """
    rng = np.random.default_rng(0)
    count_per_patch = -(-sample_size // len(patches))
    values = []
    neighbours = []
    for pixels, valid in patches:
        shape = pixels.shape[1:]
        if valid is None:
            flat_indices = rng.integers(int(np.prod(shape)), size=count_per_patch)
        else:
            flat_indices = rng.choice(np.flatnonzero(valid), count_per_patch)
        indices: Any = np.unravel_index(flat_indices, shape)
        neighbour_indices: Any = tuple(
            np.minimum(index + 1, length - 1) for index, length in zip(indices, shape, strict=True)
        )
        sampled = pixels[(..., *indices)]
        has_neighbour = True if valid is None else valid[neighbour_indices]
        values.append(sampled)
        neighbours.append(np.where(has_neighbour, pixels[(..., *neighbour_indices)], sampled))
    return np.hstack(values, dtype=np.float64), np.hstack(neighbours, dtype=np.float64)


def _find_distinct_channels(values: Doubles, spread: Doubles) -> list[int]:
    """Return the rows of `values` that have a non-zero `spread` and duplicate no earlier row."""
    varying = np.flatnonzero(spread)
    if len(varying) == 0:
        return [0]
    is_collinear = np.abs(np.atleast_2d(np.corrcoef(values[varying]))) > 1 - 1e-6
    is_duplicate = np.tril(is_collinear, -1).any(axis=1)
    return [int(channel) for channel in varying[~is_duplicate]]


def _measure_independent_detail(differences: Doubles) -> float:
    """Return the second eigenvalue of the correlation of the channels' pixel `differences`."""
    norms = np.maximum(np.linalg.norm(differences, axis=1, keepdims=True), 1e-300)
    unit_rows = differences / norms
    return float(np.linalg.eigvalsh(unit_rows @ unit_rows.T)[-2])
