"""Fill missing pixels before filtering, and reduce the weight of the cells near them."""

from typing import Any

import numpy as np

from ....core.arrays import (
    Bools,
    Floats,
    apply_gaussian_blur,
    as_float32,
    compute_outer_product,
    find_nonzero,
    pool_mean,
)
from .grid import Grid


def fill_missing_by_reflection(channels: Floats, valid: Bools, pitch: tuple[float, ...]) -> None:
    """Fill `channels` in place where `valid` is false, by reflection at the nearest valid pixel.

    This matches the padding at the image border, and creates no edge around the missing data.
    `pitch` is the pixel size that distances are measured with.
    """
    from scipy.ndimage import distance_transform_edt

    if not valid.any():
        channels[:] = 0
        return
    missing: Any = find_nonzero(~valid)
    nearest_map = distance_transform_edt(~valid, pitch, return_distances=False, return_indices=True)
    nearest = nearest_map[:, *missing]
    reflected: Any = np.clip(2 * nearest - missing, 0, np.array(valid.shape)[:, None] - 1)
    sources: Any = np.where(valid[*reflected], reflected, nearest)
    channels[:, *missing] = channels[:, *sources]


def find_constant_cells(intensity: Floats, radius: tuple[int, ...]) -> Bools | None:
    """Return the mask of the boxes of `radius` in which `intensity` is constant, or None if none.

    Borders and saturated areas are constant. The filter response that leaks into them is weak, but
    its logarithm would be classified as a texture.
    """
    # Most images have no constant run along the last axis, which is much faster to test.
    is_constant_run = intensity[..., 1:] == intensity[..., :-1]
    for _ in range(2 * radius[-1] - 1):
        is_constant_run = is_constant_run[..., 1:] & is_constant_run[..., :-1]
    if not is_constant_run.any():
        return None
    from scipy.ndimage import maximum_filter, minimum_filter

    box_shape = [2 * axis_radius + 1 for axis_radius in radius]
    is_box_centre = maximum_filter(intensity, box_shape) == minimum_filter(intensity, box_shape)
    return np.asarray(maximum_filter(is_box_centre, box_shape))


def compute_cell_weights(
    valid: Bools | None, grid_shape: tuple[int, ...], grid: Grid, sigma: float, min_weight: float
) -> Floats:
    """Return a weight map of `grid_shape`, which is 0 for the cells with no `valid` pixel.

    Within about `sigma` of missing data or of the border, the weight decreases to `min_weight`.
    Reflection flips orientations there, which would otherwise be classified as another texture.
    """
    weight = np.ones(grid_shape, np.float32)
    coverage = weight if valid is None else pool_mean(valid, grid.cell_shape)
    if sigma > 0:
        sigmas = grid.convert_to_cells(sigma)
        ramps = []
        for length, axis_sigma in zip(grid_shape, sigmas, strict=True):
            border_distance = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.5
            ramp_width = min(2 * axis_sigma, length / 4)
            ramps.append(as_float32(np.minimum(border_distance / ramp_width, 1)))
        weight = compute_outer_product(ramps)
        if valid is not None:
            weight *= 2 * apply_gaussian_blur(coverage, sigmas) - 1
    return as_float32(np.maximum(weight, min_weight) * (coverage > 0))
