"""A bounded sample of one plane: all of a small plane, or a montage of boxes from a large one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Bools, Floats, apply_gaussian_blur, pool_mean, sample_stratified
from ...core.image.probes import find_bounding_region, find_data_extent
from ...core.image.raster import Pixels, Raster, Region
from ...core.image.regions import sample_regions
from ..stages.features.exposure import Exposure, compute_relative_position
from ..stages.features.extractor import FeatureExtractor, Features
from ..stages.features.grid import Grid
from ..stages.features.normalisation import Normalisation, fit_normalisation

_SAMPLED_CELL_COUNT = 1024
# The keys are the number of spatial axes.
_BOX_COUNT = {2: 25, 3: 8}
_BOX_SIDE_CELLS = {2: 26, 3: 24}
_MAX_LOADED_VALUES = 2**22
_MAX_SAMPLING_ROUNDS = 4
_CONTRAST_FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class SampledCells:
    """The features, intensities and relative positions of some cells, one column per cell."""

    values: Floats
    intensities: Floats
    positions: NDArray[np.float64]
    total_weight: float


@dataclass(frozen=True, eq=False)
class PlaneSample:
    """The pixels from which a plane's exposure is estimated.

    Attributes
    ----------
    pixels, grid
        The image to filter, and its cell grid.
    usable
        The cells whose filter support crosses no seam of the montage.
    positions
        For each axis, the relative position of each cell in the plane.
    normalisation
        The centre and spread of the plane's own intensities.
    """

    pixels: Pixels
    grid: Grid
    usable: Bools
    positions: tuple[NDArray[np.float64], ...]
    normalisation: Normalisation

    @classmethod
    def from_plane(
        cls, extractor: FeatureExtractor, raster: Raster, plane: int, dense: bool = False
    ) -> PlaneSample | None:
        """Sample `plane`, with four times as many boxes if `dense`. Return None without data."""
        grid = extractor.create_grid(raster)
        read = partial(extractor.signature.read_region, raster, plane)
        is_small = is_small_plane(raster, grid, dense)
        is_large = math.prod(raster.shape) > _MAX_LOADED_VALUES
        if not is_small and math.prod(raster.shape) * raster.n_channels > _MAX_LOADED_VALUES:
            return _build_montage(
                extractor,
                raster,
                read,
                find_data_extent(raster, plane),
                _get_box_count(raster, dense or is_large),
                None,
            )
        full_plane = read(raster.full_region)
        pixels, valid = full_plane
        if valid is not None and not valid.any():
            return None
        if is_small:
            positions = _compute_cell_positions([raster.full_region], grid, raster.shape)
            return cls(
                full_plane,
                grid,
                np.ones(positions[0].shape, bool),
                positions,
                _measure_normalisation(full_plane),
            )

        extent = raster.full_region if valid is None else find_bounding_region(valid)

        def crop_region(box: Region) -> Pixels:
            return pixels[:, *box], None if valid is None else valid[box]

        return _build_montage(
            extractor, raster, crop_region, extent, _get_box_count(raster, dense), full_plane
        )

    def estimate_initial_exposure(self, fitted: Normalisation) -> Exposure:
        """Estimate the exposure relative to `fitted`, assuming equal area fractions."""
        current = self.normalisation
        mean = fitted.compute_group_means
        gain = mean(current.spread) / mean(fitted.spread)
        centre = mean(current.centre) + gain * (fitted.centre - mean(fitted.centre))
        return Exposure.from_statistics(fitted, centre, gain * fitted.spread)

    def extract_features(self, extractor: FeatureExtractor, exposure: Exposure) -> Features:
        """Return the features under `exposure`, which must have no illumination slope."""
        pixels, valid = self.pixels
        channels = exposure.adapt_normalisation(extractor.normalisation).normalise_pixels(pixels)
        features = extractor.extract_from_channels(channels, valid, self.grid)
        return replace(features.drop_pixel_data(), weight=features.weight * self.usable)

    def measure_log_contrast(self, fitted: Normalisation) -> float:
        """Return the mean log difference of adjacent cells. A gain adds its logarithm to it."""
        steps = np.abs(np.diff(self._compute_mean_intensities(fitted), axis=-1))
        return float(np.log(steps + np.float32(_CONTRAST_FLOOR)).mean())

    def sample_cells(self, features: Features) -> SampledCells:
        """Draw a stratified sample of the non-constant cells of `features`."""
        indices = np.unique(
            sample_stratified(features.weight, _SAMPLED_CELL_COUNT, np.random.default_rng(0))
        )
        indices = indices[self._is_varying[indices]]
        values = features.values
        values, intensities = (
            maps.reshape(len(maps), -1).take(indices, 1) for maps in (values, features.intensities)
        )
        index = np.unravel_index(indices, self.usable.shape)
        positions = np.array([axis[index] for axis in self.positions])
        return SampledCells(values, intensities, positions, float(features.weight.sum()))

    @cached_property
    def _is_varying(self) -> Bools:
        """The mask of non-constant cells. Saturated or padded areas do not respond to exposure."""
        smoothed = apply_gaussian_blur(
            self._compute_mean_intensities(self.normalisation), [0.5] * len(self.grid.cell_shape)
        ).ravel()
        return np.asarray(np.abs(smoothed - np.roll(smoothed, 1)) > 1e-5)

    def _compute_mean_intensities(self, normalisation: Normalisation) -> Floats:
        """Return the mean of the normalised channels in each cell."""
        channels = normalisation.normalise_pixels(self.pixels[0])
        valid = self.pixels[1]
        channels = channels if valid is None else np.where(valid, channels, 0)
        return pool_mean(channels.mean(axis=0), self.grid.cell_shape)


def is_small_plane(raster: Raster, grid: Grid, dense: bool = False) -> bool:
    """Return whether filtering a whole plane of `raster` costs little more than a montage."""
    n_axes = len(raster.shape)
    pixels = math.prod(raster.shape)
    has_few_cells = (
        pixels / math.prod(grid.cell_shape)
        <= 2 * _get_box_count(raster, dense) * _BOX_SIDE_CELLS[n_axes] ** n_axes
    )
    return has_few_cells and pixels * raster.n_channels <= 2**26


def _get_box_count(raster: Raster, dense: bool) -> int:
    """Return the box count of a montage. `dense` applies to 2D only, as 3D boxes are large."""
    return _BOX_COUNT[len(raster.shape)] * (4 if dense and len(raster.shape) == 2 else 1)


def _compute_cell_positions(
    boxes: list[Region], grid: Grid, shape: tuple[int, ...]
) -> tuple[Any, ...]:
    """Return, for each axis, the relative position of each cell of `boxes` in montage order."""
    positions = []
    for axis, (cell, length) in enumerate(zip(grid.cell_shape, shape, strict=True)):
        steps = np.arange(0, boxes[0][axis].stop - boxes[0][axis].start, cell) + (cell - 1) / 2
        coordinates = np.add.outer([box[axis].start for box in boxes], steps)
        other_axes = [1 + other for other in range(len(shape)) if other != axis]
        positions.append(
            np.expand_dims(compute_relative_position(coordinates, length), tuple(other_axes))
        )
    return tuple(np.concatenate(axis, axis=-1) for axis in np.broadcast_arrays(*positions))


def _measure_normalisation(pixels: Pixels) -> Normalisation:
    return fit_normalisation([pixels], is_colour=False, grey_texture=True, sample_size=4000)


def _build_montage(
    extractor: FeatureExtractor,
    raster: Raster,
    read: Callable[[Region], Pixels],
    extent: Region,
    count: int,
    full_plane: Pixels | None,
) -> PlaneSample | None:
    """Bin up to `count` boxes that contain data, and concatenate them along the last axis."""
    grid = extractor.create_grid(raster)
    n_axes = len(raster.shape)
    cells = np.clip(
        np.floor_divide(raster.shape, grid.cell_shape), 1, _BOX_SIDE_CELLS[n_axes]
    ).tolist()
    boxes = []
    blocks = []
    masks = []
    for box in _generate_boxes(raster.shape, extent, grid, cells, count):
        pixels, valid = read(box)
        is_covered = None if valid is None else pool_mean(valid, grid.binning) > 0.999
        if is_covered is None or is_covered.any():
            filled = pixels if valid is None else np.where(valid, pixels, 0)
            block = pool_mean(filled, grid.binning, 1)
            boxes.append(box)
            blocks.append(block)
            masks.append(np.ones(block.shape[1:], bool) if is_covered is None else is_covered)
        if len(boxes) == count:
            break
    if not boxes:
        return None
    usable = np.zeros(cells, bool)
    margins = (
        min(radius // 2, length // 5)
        for radius, length in zip(extractor.compute_support_radius(grid), cells, strict=True)
    )
    usable[
        tuple(slice(margin, length - margin) for margin, length in zip(margins, cells, strict=True))
    ] = True
    covered = np.concatenate(masks, axis=-1)
    montage = np.concatenate(blocks, axis=-1), None if covered.all() else covered
    return PlaneSample(
        montage,
        Grid(grid.binned_pitch, (1,) * n_axes, grid.stride),
        np.tile(usable, len(boxes)),
        _compute_cell_positions(boxes, grid, raster.shape),
        _measure_normalisation(full_plane or montage),
    )


def _generate_boxes(
    shape: tuple[int, ...], extent: Region, grid: Grid, cells: list[int], count: int
) -> Iterator[Region]:
    """Yield evenly spread, cell-aligned boxes, in several rounds because some may have no data."""
    sides = np.minimum(np.multiply(cells, grid.cell_shape), shape)
    rng = np.random.default_rng(0)
    for _ in range(_MAX_SAMPLING_ROUNDS):
        centres = np.array(
            [[span.start for span in region] for region in sample_regions(extent, 1, count, rng)]
        )
        starts = (
            np.clip(centres - sides // 2, 0, shape - sides) // grid.cell_shape * grid.cell_shape
        )
        for start in rng.permutation(starts):
            yield tuple(map(slice, start.tolist(), (start + sides).tolist(), strict=True))
