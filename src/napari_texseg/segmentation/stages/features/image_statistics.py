"""Statistics of a plane's probes, from which the segmentation mode is selected."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ....core.arrays import Doubles, Floats, apply_gaussian_blur, combine_maps, pool_mean
from ....core.image.probes import Probe
from .grid import BASE_SCALE, Grid
from .normalisation import Normalisation

_DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))
"""Offsets in the YX plane, in orthogonal pairs."""
_ENERGY_COUNT = 2 * len(_DIRECTIONS)
"""One energy for each direction, at two resolutions."""
_LOG_OFFSET = np.float32(0.04)
_MAX_CHANNELS = 8


class ImageStatistics(NamedTuple):
    """Ratios that discriminate the segmentation modes. Lengths are relative to the texture scale.

    Attributes
    ----------
    texture
        The variance of the fine-detail energy between regions that the channels and their edges do
        not explain. It is low for phases, which contain only stationary noise.
    fine_variance_ratio
        The fraction of the channels' variance within a region that is too fine to be a phase.
    regional_variance_ratio
        The fraction of the remaining variance that lies between regions.
    gaussianity
        The reciprocal of the channels' distance from a Gaussian. It is low for distinct phases.
    direction
        The fraction of the variance in orientation that persists across a region.
    """

    texture: float
    fine_variance_ratio: float
    regional_variance_ratio: float
    gaussianity: float
    direction: float


def compute_image_statistics(
    probes: Sequence[Probe], normalisation: Normalisation, scale: float
) -> ImageStatistics:
    """Return the statistics of `probes` at the texture scale `scale`.

    They compare the covariance of the channels and their second differences under increasing
    smoothing.
    """
    zoom = max(1.0, scale / BASE_SCALE)
    probes_by_shape = defaultdict(list)
    for probe in probes:
        probes_by_shape[probe.pixels[0].shape].append(probe)
    group_samples = [
        _compute_multiscale_samples(group, normalisation, zoom)
        for group in probes_by_shape.values()
    ]
    samples = [np.hstack(parts) for parts in zip(*group_samples, strict=True)]
    local_cov, near_cov, regional_cov, broad_cov = (
        np.cov(sample[:-1], aweights=sample[-1] + 1e-9, ddof=0) for sample in samples
    )
    channel_rows = slice(_ENERGY_COUNT, -3)
    regressor_rows = slice(_ENERGY_COUNT, -1)

    # Regress each energy on the channels and their edges, and take the residual's variance.
    regressor_cov = local_cov[regressor_rows, regressor_rows]
    ridge = 1e-4 * np.eye(len(regressor_cov))
    slopes = np.linalg.solve(regressor_cov + ridge, local_cov[regressor_rows, :_ENERGY_COUNT])
    energy_basis = np.eye(_ENERGY_COUNT, len(local_cov))
    residual_basis = energy_basis.copy()
    residual_basis[:, regressor_rows] = -slopes.T
    residual_variance = float(np.trace(residual_basis @ regional_cov @ residual_basis.T))

    # Orientation is the difference between the energies of two orthogonal directions.
    orientation_basis = energy_basis[::2] - energy_basis[1::2]
    broad_orientation = float(np.trace(orientation_basis @ broad_cov @ orientation_basis.T))
    near_orientation = float(np.trace(orientation_basis @ near_cov @ orientation_basis.T) + 1e-6)

    unsmoothed = samples[0]
    weights = unsmoothed[-1]
    coarse_variance = np.trace(local_cov[channel_rows, channel_rows])
    regional_variance = np.trace(regional_cov[channel_rows, channel_rows])
    fine_variance = np.average(unsmoothed[-2], weights=weights + 1e-9)
    within_variance = fine_variance + max(coarse_variance - regional_variance, 0)
    distance = _compute_gaussian_distance(unsmoothed[:-1, weights > 0.5], channel_rows, local_cov)
    return ImageStatistics(
        texture=residual_variance / _ENERGY_COUNT,
        fine_variance_ratio=float((fine_variance + 1e-6) / (within_variance + 1e-6)),
        regional_variance_ratio=float(regional_variance / (coarse_variance + 1e-6)),
        gaussianity=1 / (distance + 1e-3),
        direction=broad_orientation / near_orientation,
    )


def _compute_multiscale_samples(
    probes: Sequence[Probe], normalisation: Normalisation, zoom: float
) -> list[Floats]:
    """Return samples of equally shaped `probes`: unsmoothed, and smoothed over 0.5, 1 and 2 scales.

    Each sample has a column per block. Its rows are 8 energies, the channels, the square of the
    first channel, the gradient magnitude, the variance that the channels' blur removed, and the
    weight. All lengths are multiplied by `zoom`.
    """
    # The probes are stacked along an extra axis, whose huge pitch prevents smoothing along it.
    grid = Grid.from_pitch((1e9, *probes[0].pitch), 1.2 * zoom, 2 * zoom)
    stacked = np.stack([_normalise_probe(probe, normalisation) for probe in probes], 1)
    binned = pool_mean(stacked, grid.binning, 1)
    cell_means = pool_mean(binned, grid.stride, 1)
    block_shape = grid.round_to_cells(4 * zoom)

    intensities = apply_gaussian_blur(cell_means, grid.convert_to_cells(1.7 * zoom), 1)
    squared_gradient = np.zeros_like(intensities[0])
    for axis in (-2, -1):
        if intensities.shape[axis] > 1:
            squared_gradient += np.square(np.gradient(intensities, axis=axis)).sum(axis=0)
    mean_squares = pool_mean(np.square(binned).sum(axis=0), grid.stride)
    fine_variance = mean_squares - np.square(intensities).sum(axis=0)

    rows = [
        pool_mean(_compute_second_differences(binned[0]), grid.stride, 1),
        _compute_second_differences(cell_means[0]),
        intensities,
        intensities[:1],
        np.sqrt(squared_gradient)[None],
        fine_variance[None],
    ]
    maps = pool_mean(np.concatenate(rows), block_shape, 1)
    for magnitudes in (maps[:_ENERGY_COUNT], maps[-2]):
        np.log(magnitudes + _LOG_OFFSET, out=magnitudes)
    maps[-3] **= 2

    weight = np.ones(maps.shape[1:], np.float32)
    for probe_weight, probe in zip(weight, probes, strict=True):
        valid = probe.pixels[1]
        if valid is not None:
            # Exclude the blocks near missing data, whose edge would be measured as detail.
            coverage = pool_mean(pool_mean(valid, grid.cell_shape[1:]), block_shape[1:])
            probe_weight[:] = apply_gaussian_blur(coverage, [0.6] * valid.ndim) > 0.99
    weighted_maps = np.concatenate([maps * weight, weight[None]])

    block_pitch = np.multiply(grid.cell_pitch, block_shape)
    factors = [max(1, round(8 * zoom / block_size)) for block_size in block_pitch]
    downsampled = pool_mean(weighted_maps, factors, 1)
    relative_pitch = block_pitch * factors / zoom
    scale_space = [weighted_maps]
    for sigma in (7, 16, 32):
        scale_space.append(apply_gaussian_blur(downsampled, (sigma / relative_pitch).tolist(), 1))
    columns = [smoothed.reshape(len(smoothed), -1) for smoothed in scale_space]
    return [np.concatenate([sums[:-1] / (sums[-1] + 1e-9), sums[-1:]]) for sums in columns]


def _normalise_probe(probe: Probe, normalisation: Normalisation) -> Floats:
    """Return the first `_MAX_CHANNELS` normalised channels of `probe`, with missing pixels at 0."""
    pixels, valid = probe.pixels
    channels = normalisation.normalise_pixels(pixels)
    if valid is not None:
        channels[:, ~valid] = 0
    normalisation.clip_channels(channels)
    return combine_maps(normalisation.mixing_matrix[:_MAX_CHANNELS], channels)


def _compute_second_differences(image: Floats) -> Floats:
    """Return the absolute second difference of `image` in each of `_DIRECTIONS`."""
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1)] * 2, "edge")
    height, width = image.shape[-2:]

    def shift_image(dy: int, dx: int) -> Floats:
        return padded[..., 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]

    differences = np.empty((len(_DIRECTIONS), *image.shape), np.float32)
    doubled = 2 * image
    for difference, (dy, dx) in zip(differences, _DIRECTIONS, strict=True):
        np.add(shift_image(dy, dx), shift_image(-dy, -dx), out=difference)
        difference -= doubled
    return np.abs(differences, out=differences)


def _compute_gaussian_distance(sample: Floats, channel_rows: slice, covariance: Doubles) -> float:
    """Return the Wasserstein distance of the `channel_rows` of `sample` from a Gaussian.

    It is measured along their first principal axis, which is taken from `covariance`.
    """
    principal_axis = np.linalg.eigh(covariance[channel_rows, channel_rows]).eigenvectors[:, -1]
    projected = np.sort(principal_axis @ sample[channel_rows])
    if len(projected) < 64 or projected.std() < 1e-3:
        return 0.0
    standardised = (projected - projected.mean()) / projected.std()
    normal_quantiles = ndtri((np.arange(len(projected)) + 0.5) / len(projected))
    return float(np.sqrt(np.square(standardised - normal_quantiles).mean()))
