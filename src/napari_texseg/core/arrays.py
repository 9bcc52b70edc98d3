"""Numerical kernels for float32 arrays of any dimension: blur, pooling, resampling and argmax."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float32]
type Doubles = NDArray[np.float64]
type Bools = NDArray[np.bool_]
type Indices = NDArray[np.intp]

EPSILON = np.float32(1e-12)

_GOLDEN_RATIO_CONJUGATE = 0.6180339887
_BLUR_BLOCK_SIZE = 2048


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with numba as a serial kernel that releases the GIL."""
    options: dict[str, Any] = {"no_cfunc_wrapper": True, "error_model": "numpy"}
    jit = partial(numba.njit, nogil=True, fastmath=True, **options)
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # No cache directory is writable, so compile in each process.
        return cast(Function, jit(cache=False)(function))


def as_float32(array: ArrayLike) -> Floats:
    """Convert `array` to writable, C-contiguous float32, the type that kernels are compiled for."""
    converted = np.asarray(array, np.float32, "C")
    return converted if converted.flags.writeable else converted.copy()


def make_axis_index(axis: int, index: slice) -> tuple[slice, ...]:
    """Return an index tuple that applies `index` to `axis` only."""
    return (*[slice(None)] * axis, index)


def find_nonzero(mask: Bools) -> tuple[Indices, ...]:
    """Return ``np.nonzero(mask)``, several times faster if `mask` is sparse."""
    return np.unravel_index(np.flatnonzero(mask), mask.shape)


class QuasiRandomGenerator:
    """A deterministic low-discrepancy substitute for `numpy.random.Generator`.

    The sequence consists of multiples of the golden ratio, so it does not alias with periodic
    patterns. Each call continues it, so similar frames are not all sampled at the same cells.
    """

    def __init__(self) -> None:
        self._position = 0

    def random(self, size: int) -> Doubles:
        """Return the next `size` values of the sequence, in ``[0, 1)``."""
        start = self._position
        self._position += size
        values = np.arange(start, self._position) * _GOLDEN_RATIO_CONJUGATE % 1
        return np.asarray(values, np.float64)

    def integers(self, high: int, size: int) -> Indices:
        """Return `size` integers that cycle through ``range(high)``."""
        return np.arange(size) % high

    def permutation(self, size: int) -> Indices:
        """Return a permutation of ``range(size)`` that depends only on `size`."""
        return np.argsort(QuasiRandomGenerator().random(size))


type RandomGenerator = np.random.Generator | QuasiRandomGenerator


def sample_stratified(weight: Floats, count: int, rng: RandomGenerator) -> Indices:
    """Draw one flat index with `rng` from each of `count` strata of equal total `weight`."""
    cumulative_weight = weight.cumsum(dtype=np.float64)
    positions = np.arange(count) + 1 - rng.random(count)
    stratum_weight = cumulative_weight[-1] / count * (1 - 1e-12)
    return np.asarray(cumulative_weight.searchsorted(positions * stratum_weight))


def compute_outer_product(profiles: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Return the outer product of `profiles`, which has one 1D array for each axis."""
    return cast(NDArray[Any], math.prod(np.meshgrid(*profiles, indexing="ij", sparse=True)))


def get_blur_radius(sigma: float) -> int:
    """Return the kernel radius, in elements, that `apply_gaussian_blur` uses for `sigma`."""
    return int(3 * sigma + 0.25)


def apply_gaussian_blur(array: Floats, sigmas: Sequence[float], first_axis: int = 0) -> Floats:
    """Filter `array` with a normalised Gaussian and symmetric padding.

    `sigmas` has one value for each axis from `first_axis` on. SciPy's `gaussian_filter` takes
    several times as long, and blurring is a fifth of the total run time.
    """
    for axis, sigma in enumerate(sigmas, first_axis):
        radius = get_blur_radius(sigma)
        if radius == 0:
            continue
        length = array.shape[axis]
        stride = math.prod(array.shape[axis + 1 :])
        lines = as_float32(array).reshape(-1, length * stride)
        padded = np.empty((length + 2 * radius) * stride, np.float32)
        blurred = np.empty_like(lines)
        _correlate_lines(lines, stride, _compute_gaussian_taps(sigma), padded, blurred)
        array = blurred.reshape(array.shape)
    return array


@lru_cache(maxsize=64)
def _compute_gaussian_taps(sigma: float) -> Floats:
    """Return the weights of a normalised Gaussian of `sigma`, from the centre outwards."""
    taps = np.exp(-0.5 * (np.arange(get_blur_radius(sigma) + 1) / sigma) ** 2)
    return as_float32(taps / (2 * taps.sum() - 1))


@compile_kernel
def _correlate_lines(lines: Floats, stride: int, taps: Floats, padded: Floats, out: Floats) -> None:
    """Correlate `lines` with the symmetric `taps` into `out`, along an axis of the given `stride`.

    `padded` is a scratch buffer for one line. Lines are processed in blocks that fit the CPU cache.
    """
    radius = len(taps) - 1
    size = lines.shape[1]
    length = size // stride
    interior = padded[radius * stride :]
    for line in range(len(lines)):
        source = lines[line]
        for i in range(size):
            interior[i] = source[i]
        for edge in range(2 * radius):
            row = edge - radius + (length if edge >= radius else 0)
            mirrored = row
            while not 0 <= mirrored < length:
                mirrored = -1 - mirrored if mirrored < 0 else 2 * length - 1 - mirrored
            for i in range(stride):
                padded[(row + radius) * stride + i] = source[mirrored * stride + i]
        for start in range(0, size, _BLUR_BLOCK_SIZE):
            target = out[line, start : start + _BLUR_BLOCK_SIZE]
            centre = interior[start:]
            for i in range(len(target)):
                target[i] = taps[0] * centre[i]
            for tap in range(1, radius + 1):
                before = padded[start + (radius - tap) * stride :]
                after = centre[tap * stride :]
                weight = taps[tap]
                for i in range(len(target)):
                    target[i] += weight * (before[i] + after[i])


def apply_grey_opening(array: Floats, radii: Sequence[int]) -> Floats:
    """Return the greyscale opening of `array` by a box of `radii`, which removes narrower ridges.

    With SciPy's `grey_opening` and its import, the command takes 6% longer on a colour image.
    """
    for operation in (np.minimum, np.maximum):
        for axis, radius in enumerate(radii):
            if array.shape[axis] <= 1:
                continue
            before = make_axis_index(axis, slice(-1))
            after = make_axis_index(axis, slice(1, None))
            for _ in range(radius):
                pairwise = operation(array[before], array[after])
                array = array.copy()
                array[before] = pairwise
                operation(array[after], pairwise, out=array[after])
    return array


def apply_weighted_blur(maps: Floats, weight: Floats, sigmas: Sequence[float]) -> Floats:
    """Blur the last axes of `maps` by `sigmas`, weighting each element by `weight`."""
    return compute_blur_ratio(maps * weight, weight, sigmas)


def compute_blur_ratio(weighted_maps: Floats, weight: Floats, sigmas: Sequence[float]) -> Floats:
    """Return the blur of `weighted_maps` divided by that of `weight`, both by `sigmas`.

    This is `apply_weighted_blur` for maps that are already multiplied by `weight`.
    """
    denominator = apply_gaussian_blur(weight, sigmas, weight.ndim - len(sigmas)) + EPSILON
    first_axis = weighted_maps.ndim - len(sigmas)
    # An unnamed numerator lets NumPy divide in place.
    return apply_gaussian_blur(weighted_maps, sigmas, first_axis) / denominator


def combine_maps(weights: Floats, maps: Floats) -> Floats:
    """Return one linear combination of `maps` for each row of `weights`."""
    if len(weights) == len(maps) and np.array_equal(weights, np.eye(len(weights))):
        return maps
    return (weights @ maps.reshape(len(maps), -1)).reshape(-1, *maps.shape[1:])


def pool_mean(array: NDArray[Any], factors: Sequence[int], first_axis: int = 0) -> Floats:
    """Average `array` over blocks of shape `factors`, on the axes from `first_axis` on.

    A partial block at the end of an axis is the mean of its own elements. scikit-image's
    `block_reduce` takes 14 times as long, and pads that block.
    """
    for axis, factor in enumerate(factors, first_axis):
        if factor <= 1:
            continue
        length = array.shape[axis]
        pooled = array[make_axis_index(axis, slice(0, None, factor))].astype(np.float32)
        for offset in range(1, min(factor, length)):
            strided = array[make_axis_index(axis, slice(offset, None, factor))]
            pooled[make_axis_index(axis, slice(strided.shape[axis]))] += strided
        pooled *= np.float32(1 / factor)
        remainder = length % factor
        if remainder:
            pooled[make_axis_index(axis, slice(-1, None))] *= np.float32(factor / remainder)
        array = pooled
    return array.astype(np.float32, copy=False)


def upsample_nearest(
    array: NDArray[Any], factors: Sequence[int], region: Sequence[slice]
) -> NDArray[Any]:
    """Return `region` of `array` after repeating the elements of its last axes `factors` times."""
    axis = array.ndim
    for factor, span in zip(reversed(factors), reversed(region), strict=True):
        axis -= 1
        source_start = span.start // factor
        source_stop = -(-span.stop // factor)
        array = array[make_axis_index(axis, slice(source_start, source_stop))]
        if factor > 1:
            array = array.repeat(factor, axis)
        offset = source_start * factor
        array = array[make_axis_index(axis, slice(span.start - offset, span.stop - offset))]
    return array


def apply_softmax(scores: Floats, axis: int = 0) -> Floats:
    """Apply softmax to `scores` along `axis` in place, and return their log-sum-exp."""
    max_scores = scores.max(axis, keepdims=True)
    scores -= max_scores
    # Clip to avoid subnormal numbers, which make every later multiplication slow.
    np.maximum(scores, np.float32(-30), out=scores)
    np.exp(scores, out=scores)
    total = scores.sum(axis, keepdims=True)
    scores *= 1 / total
    return (max_scores + np.log(total)).squeeze(axis)


def compute_argmax(maps: Floats) -> NDArray[np.uint8]:
    """Return ``maps.argmax(axis=0)`` as uint8, using loops that the compiler vectorises."""
    return compute_argmax_and_max(maps)[0]


def compute_argmax_and_max(maps: Floats) -> tuple[NDArray[np.uint8], Floats]:
    """Return ``maps.argmax(axis=0)`` as uint8, and ``maps.max(axis=0)``."""
    rows = as_float32(maps).reshape(len(maps), -1)
    argmax = np.zeros(rows.shape[1], np.int32)
    max_values = rows[0].copy()
    _update_argmax(rows, argmax, max_values)
    shape = maps.shape[1:]
    return argmax.astype(np.uint8).reshape(shape), max_values.reshape(shape)


@compile_kernel
def _update_argmax(rows: Floats, argmax: NDArray[np.int32], max_values: Floats) -> None:
    """Update `argmax` and `max_values`, which describe ``rows[0]``, with the other `rows`."""
    for row in range(1, len(rows)):
        for i in range(len(max_values)):
            value = rows[row, i]
            current_max = max_values[i]
            argmax[i] = max(argmax[i], np.int32(row) if value > current_max else np.int32(0))
            max_values[i] = max(value, current_max)


def resample_linear(maps: Floats, steps: Sequence[float], shape: Sequence[int]) -> Floats:
    """Resample each of `maps` to `shape` by linear interpolation.

    The grids share their origin, and `steps` is the output spacing in input elements. SciPy's
    `zoom` takes 40 times as long, which would delay the response to each brush stroke.
    """
    for axis in range(len(shape), 0, -1):
        step = steps[axis - 1]
        new_length = shape[axis - 1]
        old_length = maps.shape[axis]
        if step == 1 and new_length == old_length:
            continue
        positions = np.clip((np.arange(new_length) + 0.5) * step - 0.5, 0, old_length - 1)
        trailing_shape = maps.shape[axis + 1 :]
        lines = as_float32(maps).reshape(-1, old_length, math.prod(trailing_shape))
        resampled = np.empty((*maps.shape[:axis], new_length, *trailing_shape), np.float32)
        output_lines = resampled.reshape(len(lines), new_length, lines.shape[2])
        fractions = as_float32(positions % 1)
        _interpolate_lines(lines, positions.astype(np.intp), fractions, output_lines)
        maps = resampled
    return maps


@compile_kernel
def _interpolate_lines(lines: Floats, indices: Indices, fractions: Floats, out: Floats) -> None:
    """Interpolate axis 1 of `lines` at the positions ``indices + fractions``, into `out`."""
    last_index = lines.shape[1] - 1
    stride = lines.shape[2]
    for line in range(len(lines)):
        if stride == 1:
            for i in range(len(indices)):
                first = lines[line, indices[i], 0]
                second = lines[line, min(indices[i] + 1, last_index), 0]
                out[line, i, 0] = first + fractions[i] * (second - first)
            continue
        for i in range(len(indices)):
            lower = lines[line, indices[i]]
            upper = lines[line, min(indices[i] + 1, last_index)]
            target = out[line, i]
            fraction = fractions[i]
            for j in range(stride):
                target[j] = lower[j] + fraction * (upper[j] - lower[j])
