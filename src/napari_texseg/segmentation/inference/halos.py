"""The shape of a tile, and of the halo that makes tiled results equal to untiled ones."""

import math
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from ...core.image.raster import Raster, Region
from ..stages.features.grid import Grid
from ..stages.grouping.cluster_maps import compute_coarse_block_shape
from .predictor import Predictor

_DEFAULT_TILE_SIDES = {2: 1024, 3: 256}
"""The side of a tile in pixels, by the number of spatial axes."""
_MAX_PADDED_TILE_BYTES = 2**32
_BYTES_PER_CELL = 500
"""The memory for the features of one cell and its scores at the maximum number of classes."""


class Margin(NamedTuple):
    """The padding that a later stage requires: a minimum halo, and a block shape to align to."""

    halo: tuple[int, ...]
    block_shape: tuple[int, ...]


def compute_halo(
    predictor: Predictor, raster: Raster, margin: Margin | None = None
) -> tuple[int, ...]:
    """Return the radius, in pixels along each axis of `raster`, on which a label depends.

    It is the sum of the support radii of the stages of `predictor`, and at least `margin.halo`.
    """
    extractor = predictor.clusters.extractor
    grid = extractor.create_grid(raster)
    feature_radii = extractor.compute_support_radius(grid)
    prior_radii = predictor.labeller.get_support_radius(grid, extractor.scale)
    axes = zip(feature_radii, prior_radii, grid.cell_shape, strict=True)
    # The upsampling of boundary pixels reads one more cell.
    halo = tuple((feature + prior + 1) * cell_size for feature, prior, cell_size in axes)
    return halo if margin is None else tuple(map(max, halo, margin.halo, strict=True))


def compute_padded_region(
    predictor: Predictor, raster: Raster, region: Region, margin: Margin | None = None
) -> Region:
    """Return `region` of `raster` with the halo of `predictor`, aligned to cells.

    With a `margin`, the result is aligned to its blocks and to the coarse blocks of `predictor`.
    """
    extractor = predictor.clusters.extractor
    grid = extractor.create_grid(raster)
    if margin is not None:
        cells_per_block = compute_coarse_block_shape(grid, extractor.scale)
        coarse_block_shape = np.multiply(cells_per_block, grid.cell_shape)
        alignment = tuple(np.lcm(coarse_block_shape, margin.block_shape).tolist())
        grid = Grid(grid.pitch, alignment, (1,) * len(alignment))
    return grid.pad_region(region, compute_halo(predictor, raster, margin), raster.shape)


def compute_tile_shape(
    predictor: Predictor, raster: Raster, margin: Margin | None = None
) -> tuple[int, ...]:
    """Return a tile shape for `raster` that is large relative to the halo and fits in memory.

    The halo is that of `predictor` and `margin`. Raises InputError if no padded tile fits.
    """
    extractor = predictor.clusters.extractor
    cell_shape = extractor.create_grid(raster).cell_shape
    n_axes = len(cell_shape)
    halo = compute_halo(predictor, raster, margin)
    bytes_per_pixel = 16 * raster.n_channels + 24 + _BYTES_PER_CELL / math.prod(cell_shape)

    def estimate_bytes(tile_shape: list[int]) -> float:
        axes = zip(raster.shape, tile_shape, halo, strict=True)
        padded_shape = (min(length, side + 2 * radius) for length, side, radius in axes)
        return bytes_per_pixel * math.prod(padded_shape)

    side = _DEFAULT_TILE_SIDES[n_axes]
    while side < 4 * max(halo) and bytes_per_pixel * side**n_axes < _MAX_PADDED_TILE_BYTES / 32:
        side *= 2
    # The halo of a narrow second tile would cost more than the split saves.
    shape = list(raster.shape) if max(raster.shape) <= 1.4 * side else [side] * n_axes
    while estimate_bytes(shape) > _MAX_PADDED_TILE_BYTES / 4 and max(shape) > 2 * min(halo):
        longest_axis = shape.index(max(shape))
        shape[longest_axis] = math.ceil(shape[longest_axis] / 2)
    if estimate_bytes(shape) > _MAX_PADDED_TILE_BYTES:
        raise InputError(
            f"With scale={extractor.scale:.4g} pixels, one tile of this image needs "
            f"{estimate_bytes(shape) / 2**30:.0f} GB, but the limit is "
            f"{_MAX_PADDED_TILE_BYTES // 2**30} GB. "
            "Use a coarser pyramid level, a smaller scale or fewer channels."
        )
    return tuple(map(min, shape, raster.shape, strict=True))
