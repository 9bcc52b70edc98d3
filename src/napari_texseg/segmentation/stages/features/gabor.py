"""Magnitudes of complex Gabor filters, in two or three dimensions.

A filter is a Gaussian envelope times a plane wave, minus the multiple of the envelope that makes
its sum zero. Both terms are separable, so they are applied one axis at a time, and evaluated only
at the cell centres. For filters this short, that takes less than half the time of an FFT.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ....core.arrays import Doubles, Floats, Indices, as_float32, compile_kernel
from .grid import Grid

WaveVector = tuple[float, ...]

MAX_FREQUENCY = 0.45
"""In cycles per pixel. A filter of a higher frequency would respond to its own alias."""
_TRUNCATION_SIGMAS = 3.7
"""A filter is truncated where its envelope has decayed to 0.001."""
_CHUNK_SIZE = 1024
"""The number of outputs whose partial sums stay in the CPU cache between taps."""


@dataclass(frozen=True)
class Band:
    """The filters of one frequency: the σ of their envelope, and the wave vector of each."""

    sigma: float
    wave_vectors: tuple[WaveVector, ...]

    @classmethod
    def from_frequency(
        cls, frequency: float, cycles: float, n_angles: int, pitch: tuple[float, ...]
    ) -> Band:
        """Return the filters at `frequency` that pixels of size `pitch` resolve.

        Their σ is `cycles` wavelengths. `n_angles` is the number of orientations in 2D.
        """
        wave_vectors = frequency * _list_directions(len(pitch), n_angles)
        is_resolved = (np.abs(wave_vectors * pitch) <= MAX_FREQUENCY).all(axis=1)
        return cls(cycles / frequency, tuple(map(tuple, wave_vectors[is_resolved].tolist())))

    @property
    def wavelength(self) -> float:
        """The period of the band's plane waves."""
        return 1 / math.hypot(*self.wave_vectors[0])


def _list_directions(n_axes: int, n_angles: int) -> Doubles:
    """Return unit vectors as rows: `n_angles` of them if `n_axes` is 2, and otherwise nine."""
    if n_axes == 2:
        angles = np.arange(n_angles) * np.pi / n_angles
        return np.stack([np.sin(angles), np.cos(angles)], axis=1).round(12)
    # The cube's 3 axes and 6 face diagonals. Four of them remain in the YX plane if Z is coarse.
    offsets = [
        offset
        for offset in itertools.product((0, 1, -1), repeat=3)
        if offset > (0, 0, 0) and 0 in offset
    ]
    return np.array([np.divide(offset, math.hypot(*offset)) for offset in offsets])


class FilterInput:
    """A binned image, padded by reflection and stored in polyphase order for `bands`.

    The pixels that have the same offset within their cells form one flat array. A step along any
    axis is then a constant offset, so each filter tap is one loop over contiguous values.
    """

    def __init__(self, image: Floats, bands: Sequence[Band], grid: Grid) -> None:
        self._pitch = grid.binned_pitch
        self._stride = grid.stride
        max_sigma = max(band.sigma for band in bands)
        self._margins = [
            math.ceil(_count_tap_pairs(max_sigma / pitch) / stride)
            for pitch, stride in zip(self._pitch, self._stride, strict=True)
        ]
        padding = [
            (margin * stride, margin * stride + -length % stride)
            for margin, stride, length in zip(self._margins, self._stride, image.shape, strict=True)
        ]
        padded = np.pad(image, padding, mode="symmetric")
        grid_shape = [
            length // stride for length, stride in zip(padded.shape, self._stride, strict=True)
        ]
        # Split each axis into (cell, phase), and move the phase axes to the front.
        split_shape = [size for pair in zip(grid_shape, self._stride, strict=True) for size in pair]
        axes = range(image.ndim)
        axis_order = [2 * axis + 1 for axis in axes] + [2 * axis for axis in axes]
        polyphase = padded.reshape(split_shape).transpose(axis_order)
        cell_count = math.prod(grid_shape)
        self._pixels = as_float32(polyphase).reshape(-1, cell_count)
        self._flat_strides = [math.prod(grid_shape[axis + 1 :]) for axis in axes]
        self._zeros = np.zeros(cell_count, np.float32)

    def compute_magnitudes(self, band: Band, out: Floats) -> None:
        """Write the magnitude of each filter of `band` to `out`, of shape ``(filters, *cells)``."""
        axis_offsets = [
            np.arange(length) * flat_stride
            for length, flat_stride in zip(out.shape[1:-1], self._flat_strides, strict=False)
        ]
        row_starts = np.ravel(sum(np.ix_(*axis_offsets)))
        zero_frequency = (0.0,) * len(self._flat_strides)
        responses = self._iterate_responses(
            band.sigma, [zero_frequency, *band.wave_vectors], self._pixels, None
        )
        _, lowpass_components = next(responses)
        for wave_vector, components in responses:
            real_cosine, real_sine, imaginary_cosine, imaginary_sine = components
            dc_gain = math.prod(
                2 * self._get_taps(band.sigma, axis, frequency)[1].sum()
                for axis, frequency in enumerate(wave_vector)
            )
            _compute_modulus(
                real_cosine,
                real_sine,
                imaginary_cosine,
                imaginary_sine,
                lowpass_components[0],
                np.float32(np.sign(wave_vector[-1])),
                np.float32(dc_gain),
                row_starts,
                out[band.wave_vectors.index(wave_vector)].reshape(len(row_starts), -1),
            )

    def _iterate_responses(
        self,
        sigma: float,
        wave_vectors: list[WaveVector],
        real: Floats,
        imaginary: Floats | None,
        axis: int = 0,
    ) -> Iterator[tuple[WaveVector, list[Floats]]]:
        """Filter ``real + i imaginary`` from `axis` on, and yield each wave vector's components.

        The components are the last axis's cosine and sine responses of the real part, then those
        of the imaginary part. Wave vectors that agree on the leading axes share those passes, and
        those that differ only in the sign of the last frequency share all passes.
        """
        is_last_axis = axis == len(self._flat_strides) - 1
        groups = defaultdict(list)
        for wave_vector in wave_vectors:
            frequency = abs(wave_vector[axis]) if is_last_axis else wave_vector[axis]
            groups[frequency].append(wave_vector)
        for frequency, group in groups.items():
            real_responses = self._filter_axis(real, sigma, axis, frequency)
            cosine, sine = real_responses
            imaginary_responses = None
            if imaginary is not None:
                imaginary_responses = self._filter_axis(imaginary, sigma, axis, frequency)
            if is_last_axis:
                components = list(real_responses[:, 0])
                if imaginary_responses is None:
                    components += [self._zeros, self._zeros]
                else:
                    components += list(imaginary_responses[:, 0])
                for wave_vector in group:
                    yield wave_vector, components
            elif imaginary_responses is None:
                next_imaginary = sine if frequency != 0 else None
                yield from self._iterate_responses(sigma, group, cosine, next_imaginary, axis + 1)
            else:
                cosine -= imaginary_responses[1]
                sine += imaginary_responses[0]
                yield from self._iterate_responses(sigma, group, cosine, sine, axis + 1)

    def _filter_axis(self, source: Floats, sigma: float, axis: int, frequency: float) -> Floats:
        """Return the cosine and sine responses of `source` along `axis`, at the cell centres.

        The result has neither the padding nor the phases of that axis.
        """
        stride = self._stride[axis]
        margin = self._margins[axis]
        flat_stride = self._flat_strides[axis]
        taps, cosines, sines = self._get_taps(sigma, axis, frequency)
        row_count = len(source) // stride
        length = source.shape[1]
        offsets = taps % stride * row_count * length + (taps // stride + margin) * flat_stride
        out = np.empty((2, row_count, length - 2 * margin * flat_stride), np.float32)
        _correlate_pairs(source.reshape(-1), length, offsets, cosines, sines, out)
        return out

    def _get_taps(
        self, sigma: float, axis: int, frequency: float
    ) -> tuple[Indices, Floats, Floats]:
        """Return the taps for `axis`, with `sigma` and `frequency` converted to binned pixels."""
        pitch = self._pitch[axis]
        return _compute_taps(self._stride[axis], sigma / pitch, frequency * pitch)


def _count_tap_pairs(sigma: float) -> int:
    """Return the number of tap pairs for `sigma`. It is even, as the kernel is unrolled by two."""
    return 2 * math.ceil((_TRUNCATION_SIGMAS * sigma + 0.4) / 2)


@lru_cache(maxsize=2048)
def _compute_taps(stride: int, sigma: float, frequency: float) -> tuple[Indices, Floats, Floats]:
    """Return the pixel pairs that are symmetric about a cell's centre, and their weights.

    The cell is `stride` pixels wide. The weights are the cosine and sine parts of a 1D Gabor filter
    with `sigma` and `frequency`.
    """
    centre = (stride - 1) / 2
    after = math.ceil(centre) + np.arange(_count_tap_pairs(sigma))
    before = stride - 1 - after
    squares = ((after - centre) / sigma) ** 2
    # A pixel at the exact centre is both members of its pair, so its weight is halved.
    envelope = np.exp(-0.5 * (squares - squares.min())) / np.where(after == centre, 2, 1)
    weights = envelope * np.exp(2j * np.pi * frequency * (after - centre)) / (2 * envelope.sum())
    return np.stack([before, after]), as_float32(weights.real), as_float32(weights.imag)


@compile_kernel
def _correlate_pairs(
    source: Floats, length: int, offsets: Indices, cosines: Floats, sines: Floats, out: Floats
) -> None:
    """Write the even response of `source` to ``out[0]``, and the odd response to ``out[1]``.

    `source` is flat, with rows of `length` values. Each column of `offsets` locates a tap pair,
    whose weights are in `cosines` and `sines`.
    """
    for row in range(out.shape[1]):
        for start in range(0, out.shape[2], _CHUNK_SIZE):
            even = out[0, row, start : start + _CHUNK_SIZE]
            odd = out[1, row, start : start + _CHUNK_SIZE]
            pixels = source[row * length + start :]
            for i in range(len(even)):
                even[i] = 0
                odd[i] = 0
            for tap in range(0, len(cosines), 2):
                near_before = pixels[offsets[0, tap] :]
                near_after = pixels[offsets[1, tap] :]
                far_before = pixels[offsets[0, tap + 1] :]
                far_after = pixels[offsets[1, tap + 1] :]
                near_cosine = cosines[tap]
                far_cosine = cosines[tap + 1]
                near_sine = sines[tap]
                far_sine = sines[tap + 1]
                for i in range(len(even)):
                    near_left = near_before[i]
                    near_right = near_after[i]
                    far_left = far_before[i]
                    far_right = far_after[i]
                    even[i] += near_cosine * (near_right + near_left) + far_cosine * (
                        far_right + far_left
                    )
                    odd[i] += near_sine * (near_right - near_left) + far_sine * (
                        far_right - far_left
                    )


@compile_kernel
def _compute_modulus(
    real_cosine: Floats,
    real_sine: Floats,
    imaginary_cosine: Floats,
    imaginary_sine: Floats,
    lowpass: Floats,
    sign: np.float32,
    dc_gain: np.float32,
    row_starts: Indices,
    out: Floats,
) -> None:
    """Combine the four components of a response, and write its modulus to `out`.

    `sign` is that of the last axis's frequency. Subtracting `dc_gain` times `lowpass` removes the
    response to a constant. `row_starts` has the flat index of each row of `out` in the inputs.
    """
    for row in range(len(out)):
        start = row_starts[row]
        target = out[row]
        real_even = real_cosine[start:]
        imaginary_odd = imaginary_sine[start:]
        mean = lowpass[start:]
        imaginary_even = imaginary_cosine[start:]
        real_odd = real_sine[start:]
        for x in range(len(target)):
            real = real_even[x] - sign * imaginary_odd[x] - dc_gain * mean[x]
            imaginary = imaginary_even[x] + sign * real_odd[x]
            target[x] = np.sqrt(real * real + imaginary * imaginary)
