"""The learner's grids, the Gaussian pyramid of a padded region, and its differential invariants.

The invariants of the Gaussian derivatives (Koenderink and van Doorn, 1987) are independent of
rotation, and have the same form in 2D and 3D.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...core.arrays import (
    Floats,
    Indices,
    apply_gaussian_blur,
    as_float32,
    combine_maps,
    compile_kernel,
    pool_mean,
    resample_linear,
)
from ..inference.halos import Margin
from ..stages.features.grid import BASE_SCALE, Grid

_SUPPORT_RADII = {2: 96, 3: 48}
"""The radius, in unit lengths, within which a pixel affects a label, by the number of axes."""


class Grids(NamedTuple):
    """The learner's three nested grids: cells, coarse blocks of cells, and wide blocks of those."""

    fine: Grid
    coarse: Grid
    wide: Grid

    @classmethod
    def from_scale(cls, pitch: tuple[float, ...], scale: float) -> Grids:
        """Return the grids for the relative pixel size `pitch` and the texture `scale`."""
        unit_length = compute_unit_length(scale)
        fine = Grid.from_pitch(pitch, unit_length, min(2 * unit_length, scale / 3))
        coarse = coarsen_grid(fine, fine.round_to_cells(4 * unit_length))
        wide = coarsen_grid(coarse, coarse.round_to_cells(8 * unit_length))
        return cls(fine, coarse, wide)


def compute_unit_length(scale: float) -> float:
    """Return the size, in pixels, of the finest detail that the learner resolves at `scale`."""
    return max(1.0, scale / BASE_SCALE)


def compute_margin(pitch: tuple[float, ...], scale: float) -> Margin:
    """Return the tile padding that the learner requires for `pitch` and the texture `scale`."""
    radius = _SUPPORT_RADII[len(pitch)] * compute_unit_length(scale)
    halo = tuple(math.ceil(radius / pixel_size) for pixel_size in pitch)
    return Margin(halo, Grids.from_scale(pitch, scale).wide.cell_shape)


def coarsen_grid(grid: Grid, block_shape: Sequence[int]) -> Grid:
    """Return the grid whose cells are blocks of `block_shape` cells of `grid`."""
    stride = tuple(step * n_cells for step, n_cells in zip(grid.stride, block_shape, strict=True))
    return Grid(grid.pitch, grid.binning, stride)


def count_cells(shape: Sequence[int], cell_shape: Sequence[int]) -> tuple[int, ...]:
    """Return the number of cells of `cell_shape` that cover `shape`, along each axis."""
    return tuple(-(-length // size) for length, size in zip(shape, cell_shape, strict=True))


def compute_pooling_shape(source: Grid, target: Grid) -> tuple[int, ...]:
    """Return how many cells of `source` fit in a cell of `target` along each axis, at least 1."""
    axes = zip(source.cell_shape, target.cell_shape, strict=True)
    return tuple(max(1, target_size // source_size) for source_size, target_size in axes)


def convert_cell_indices(
    cells: tuple[Indices, ...], source: Grid, target: Grid
) -> tuple[Indices, ...]:
    """Return the cells of `target` that contain the first pixel of each of `cells` of `source`."""
    axes = zip(cells, source.cell_shape, target.cell_shape, strict=True)
    return tuple(index * source_size // target_size for index, source_size, target_size in axes)


@dataclass(frozen=True, eq=False)
class Pyramid:
    """The filter parameters. Lengths are multiples of `unit_length`.

    Attributes
    ----------
    channel_matrix
        One row for each pyramid channel, as a linear combination of the normalised channels.
    n_filtered
        The number of leading pyramid channels whose invariants are computed.
    first_intensity_channel
        The first pyramid channel whose intensity is a feature. Earlier ones are ignored brightness.
    sigmas
        The σ of five blurs. The first applies to pixels and is independent. The others form a
        cascade: two on the fine grid, one on the coarse grid and one on the wide grid.
    derivative_lengths
        The lengths that normalise the derivatives of the pixels and of the first four blurs.
    compression_threshold
        The magnitude above which an invariant is compressed to its square root.
    """

    scale: float
    channel_matrix: Floats
    n_filtered: int
    first_intensity_channel: int
    sigmas: tuple[float, ...] = (1.0, 1.6, 3.2, 6.8, 28.0)
    derivative_lengths: tuple[float, ...] = (0.6, 1.15, 2.0, 4.0, 8.5)
    compression_threshold: float = 0.075

    @property
    def unit_length(self) -> float:
        """One pixel, multiplied by the factor by which `scale` exceeds `BASE_SCALE`."""
        return compute_unit_length(self.scale)


class PyramidMaps:
    """The lazily computed pyramid of one padded region.

    The number in the name of a map is its approximate total σ, in unit lengths.
    """

    def __init__(self, pyramid: Pyramid, channels: Floats, pitch: tuple[float, ...]) -> None:
        self.pyramid = pyramid
        self.grids = Grids.from_scale(pitch, pyramid.scale)
        self.shape = channels.shape[1:]
        binning = self.grids.fine.binning
        self.binned_grid = Grid(pitch, binning, (1,) * len(pitch))
        self.pixels = combine_maps(pyramid.channel_matrix, pool_mean(channels, binning, 1))

    def resample_maps(self, maps: Floats, source: Grid, target: Grid) -> Floats:
        """Resample `maps` from the grid `source` to `target`, by pooling and then interpolating."""
        block_shape = compute_pooling_shape(source, target)
        axes = zip(source.cell_shape, target.cell_shape, block_shape, strict=True)
        steps = [target_size / (source_size * count) for source_size, target_size, count in axes]
        target_shape = count_cells(self.shape, target.cell_shape)
        return resample_linear(pool_mean(maps, block_shape, 1), steps, target_shape)

    def blur_maps(self, maps: Floats, grid: Grid, sigma: float) -> Floats:
        """Blur `maps` on `grid` with a Gaussian of `sigma` unit lengths."""
        return apply_gaussian_blur(maps, grid.convert_to_cells(sigma * self.pyramid.unit_length), 1)

    @cached_property
    def cells(self) -> Floats:
        return self.resample_maps(self.pixels, self.binned_grid, self.grids.fine)

    @cached_property
    def blur_2(self) -> Floats:
        return self.blur_maps(self.cells, self.grids.fine, self.pyramid.sigmas[1])

    @cached_property
    def blur_4(self) -> Floats:
        return self.blur_maps(self.blur_2, self.grids.fine, self.pyramid.sigmas[2])

    @cached_property
    def blur_8(self) -> Floats:
        fine, coarse, _ = self.grids
        downsampled = self.resample_maps(self.blur_4, fine, coarse)
        return self.blur_maps(downsampled, coarse, self.pyramid.sigmas[3])

    @cached_property
    def blur_32(self) -> Floats:
        _, coarse, wide = self.grids
        downsampled = self.resample_maps(self.blur_8, coarse, wide)
        return self.blur_maps(downsampled, wide, self.pyramid.sigmas[4])

    @cached_property
    def invariants_0(self) -> Floats:
        return self._compute_invariants(self.pixels, self.binned_grid, 0)

    @cached_property
    def invariants_1(self) -> Floats:
        channels = self.pixels[: self.pyramid.n_filtered]
        blurred = self.blur_maps(channels, self.binned_grid, self.pyramid.sigmas[0])
        return self._compute_invariants(blurred, self.binned_grid, 1)

    @cached_property
    def cell_invariants_1(self) -> Floats:
        return self.resample_maps(self.invariants_1, self.binned_grid, self.grids.fine)

    @cached_property
    def invariants_2(self) -> Floats:
        return self._compute_invariants(self.blur_2, self.grids.fine, 2)

    @cached_property
    def invariants_4(self) -> Floats:
        return self._compute_invariants(self.blur_4, self.grids.fine, 3)

    @cached_property
    def invariants_8(self) -> Floats:
        return self._compute_invariants(self.blur_8, self.grids.coarse, 4)

    def compute_orientation(self, sigma: float) -> Floats:
        """Return the trace-normalised structure tensor of the first channel, on the wide grid.

        `sigma` is the integration scale, in unit lengths.
        """
        channel = self.pixels[0]
        wide = self.grids.wide
        padded = np.pad(channel, 1, "edge")
        interior = [slice(1, -1)] * channel.ndim
        gradients = []
        for axis, step in enumerate(self.binned_grid.cell_pitch):
            following = padded[*interior[:axis], 2:, *interior[axis + 1 :]]
            preceding = padded[*interior[:axis], :-2, *interior[axis + 1 :]]
            gradients.append((following - preceding) * np.float32(self.pyramid.unit_length / step))
        axis_pairs = list(itertools.combinations_with_replacement(range(channel.ndim), 2))
        products = [
            self.resample_maps((gradients[i] * gradients[j])[None], self.binned_grid, wide)
            for i, j in axis_pairs
        ]
        tensor = self.blur_maps(np.concatenate(products), wide, sigma)
        trace = tensor[[i == j for i, j in axis_pairs]].sum(axis=0)
        return as_float32(tensor / (trace + self.pyramid.compression_threshold**2))

    @cached_property
    def _local_contrast(self) -> Floats:
        """The mean magnitude of the high-pass response around each coarse block."""
        pyramid = self.pyramid
        coarse = self.grids.coarse
        channels = self.pixels[: pyramid.n_filtered]
        high_pass = np.abs(channels - self.blur_maps(channels, self.binned_grid, pyramid.sigmas[2]))
        block_means = self.resample_maps(high_pass, self.binned_grid, coarse)
        local_means = self.blur_maps(block_means, coarse, pyramid.sigmas[3])
        return as_float32(2 * local_means + pyramid.compression_threshold / 4)

    def _compute_invariants(self, maps: Floats, grid: Grid, pyramid_level: int) -> Floats:
        """Return the gradient magnitude, Laplacian and Hessian anisotropy of each filtered channel.

        `maps` is on `grid`, and `pyramid_level` is an index into `derivative_lengths`.
        """
        pyramid = self.pyramid
        channels = maps[: pyramid.n_filtered]
        grid_shape = channels.shape[1:]
        invariants = np.empty((len(channels), 3, *grid_shape), np.float32)
        length = pyramid.derivative_lengths[pyramid_level] * pyramid.unit_length
        zyx_steps = as_float32([0, *grid.convert_to_cells(length)][-3:])
        for channel, channel_invariants in zip(channels, invariants, strict=True):
            padded = np.pad(channel, 1, "edge")
            volume = as_float32(padded.reshape(-1, *padded.shape[-2:]))
            out = channel_invariants.reshape(3, -1, *grid_shape[-2:])
            _fill_invariants(volume, zyx_steps, len(grid_shape), out)
        if pyramid.first_intensity_channel:
            invariants /= self.resample_maps(self._local_contrast, self.grids.coarse, grid)[:, None]
        _compress_values(invariants.reshape(-1), np.float32(pyramid.compression_threshold))
        return invariants.reshape(-1, *grid_shape)


@compile_kernel
def _fill_invariants(padded: Floats, steps: Floats, n_axes: int, out: Floats) -> None:
    """Write the three invariants of the ZYX volume `padded` to `out`, by central differences.

    `steps` scales the derivatives. If `n_axes` is 2, Z has no padding and its step is 0.
    """
    depth, height, width = out.shape[1:]
    sz = steps[0]
    sy = steps[1]
    sx = steps[2]
    z_padding = n_axes - 2
    half = np.float32(0.5)
    quarter = np.float32(0.25)
    two = np.float32(2)
    axis_count = np.float32(n_axes)
    for z in range(depth):
        back = padded[z]
        plane = padded[z + z_padding]
        front = padded[z + 2 * z_padding]
        for y in range(height):
            up = plane[y]
            row = plane[y + 1]
            down = plane[y + 2]
            gradient = out[0, z, y]
            trace = out[1, z, y]
            norm = out[2, z, y]
            for x in range(width):
                gy = half * sy * (down[x + 1] - up[x + 1])
                gx = half * sx * (row[x + 2] - row[x])
                gradient[x] = gy * gy + gx * gx
            for x in range(width):
                yy = sy * sy * (down[x + 1] + up[x + 1] - two * row[x + 1])
                xx = sx * sx * (row[x + 2] + row[x] - two * row[x + 1])
                yx = quarter * sy * sx * (down[x + 2] + up[x] - down[x] - up[x + 2])
                trace[x] = yy + xx
                norm[x] = yy * yy + xx * xx + two * yx * yx
            # The terms along Z. The loop is empty in 2D.
            for x in range(width * z_padding):
                back_row = back[y + 1]
                front_row = front[y + 1]
                gz = half * sz * (front_row[x + 1] - back_row[x + 1])
                zz = sz * sz * (front_row[x + 1] + back_row[x + 1] - two * row[x + 1])
                dzx = front_row[x + 2] + back_row[x] - front_row[x] - back_row[x + 2]
                dzy = front[y + 2, x + 1] + back[y, x + 1] - front[y, x + 1] - back[y + 2, x + 1]
                zx = quarter * sz * sx * dzx
                zy = quarter * sz * sy * dzy
                gradient[x] += gz * gz
                trace[x] += zz
                norm[x] += zz * zz + two * (zx * zx + zy * zy)
            for x in range(width):
                gradient[x] = np.sqrt(gradient[x])
                norm[x] = np.sqrt(max(axis_count * norm[x] - trace[x] * trace[x], np.float32(0)))


@compile_kernel
def _compress_values(values: Floats, threshold: np.float32) -> None:
    """Compress `values` in place: linearly below `threshold`, and as a square root above it."""
    gain = np.float32(0.75) / np.sqrt(threshold)
    for i in range(len(values)):
        values[i] *= gain / np.sqrt(abs(values[i]) + threshold)
