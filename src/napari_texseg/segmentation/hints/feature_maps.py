"""The maps of the learner's feature groups for one padded region."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import (
    EPSILON,
    Floats,
    Indices,
    as_float32,
    combine_maps,
    compute_argmax,
    pool_mean,
)
from ...core.parallel import map_parallel, split_range
from ..inference.analysis import Analysis, AnalysisCacheKey
from ..stages.features.extractor import Features
from ..stages.features.grid import BASE_SCALE, Grid
from ..stages.grouping.cluster_maps import compute_coarse_block_shape, pool_clusters
from ..stages.labelling.potts import PottsPrior, SweepParameters
from .feature_groups import FeatureBank, Textons
from .pyramid import (
    PyramidMaps,
    coarsen_grid,
    compute_pooling_shape,
    convert_cell_indices,
    count_cells,
)

FEATURE_MAPS_KEY: AnalysisCacheKey[FeatureMaps] = AnalysisCacheKey("feature maps")


def get_feature_maps(bank: FeatureBank, analysis: Analysis) -> FeatureMaps:
    """Return the feature maps of `bank` for `analysis`, which caches them."""
    return analysis.get_or_compute(
        FEATURE_MAPS_KEY, bank, lambda: FeatureMaps(bank, RawFeatureMaps(bank, analysis))
    )


class RawFeatureMaps:
    """The maps of the feature groups before their projection to principal components.

    It holds no reference to `analysis`, which caches it, so there is no reference cycle.
    """

    def __init__(self, bank: FeatureBank, analysis: Analysis) -> None:
        self.bank = bank
        self.features = analysis.features
        self.posteriors = analysis.posteriors
        self.labelling = analysis.labelling
        self.maps = PyramidMaps(bank.pyramid, self.features.channels, self.features.grid.pitch)
        self.grids = self.maps.grids
        self._get_typical_intensities = analysis.get_typical_intensities

    @cached_property
    def intensities(self) -> Floats:
        """The normalised channels on the fine grid, whose edges guide the class boundaries."""
        fine = self.grids.fine
        cell_means = pool_mean(self.features.channels, fine.cell_shape, 1)
        return self.maps.blur_maps(cell_means, fine, self.bank.pyramid.sigmas[0])

    @cached_property
    def tree_grid(self) -> Grid:
        """The coarse grid on which the unsupervised classes were grouped."""
        grid = self.features.grid
        return coarsen_grid(grid, compute_coarse_block_shape(grid, self.posteriors.scale))

    @cached_property
    def leaf_indices(self) -> NDArray[np.uint8]:
        """The leaf class of the unsupervised tree for each cell of `tree_grid`."""
        return compute_argmax(self.labelling.solve_coarse(self.bank.leaf_classes.classes, None))

    def compute_valid_fraction(self, grid: Grid) -> Floats:
        """Return the fraction of valid pixels in each cell of `grid`."""
        if self.features.valid is not None:
            return pool_mean(self.features.valid, grid.cell_shape)
        return np.ones(count_cells(self.maps.shape, grid.cell_shape), np.float32)

    def compute_texton_responses(self, name: str) -> tuple[list[Floats], Grid]:
        """Return the filter responses that the texton group `name` quantises, and their grid."""
        maps = self.maps
        fine, coarse, _ = self.grids
        channels = self._intensity_channels
        if name == "near textons":
            return [maps.invariants_0, maps.invariants_1, maps.pixels[channels]], maps.binned_grid
        invariants = maps.cell_invariants_1
        if name == "textons":
            return [invariants, maps.invariants_2, maps.cells[channels], self._band_pass], fine
        gradient_and_anisotropy = np.concatenate([invariants[::3], invariants[2::3]])
        invariants_4 = maps.resample_maps(maps.invariants_4, fine, coarse)
        energy = maps.resample_maps(gradient_and_anisotropy, fine, coarse)
        energy = maps.blur_maps(energy, coarse, self.bank.pyramid.sigmas[2])
        intensities = maps.resample_maps(maps.blur_4[channels], fine, coarse)
        return [invariants_4, maps.invariants_8, intensities, energy], coarse

    def compute_group_maps(
        self, name: str, sigma: float, textons: Textons | None
    ) -> tuple[Floats, Grid]:
        """Return the raw maps of the feature group `name`, and their grid.

        `sigma` is the group's smoothing in unit lengths, and `textons` its codebook if it has one.
        """
        maps = self.maps
        fine, coarse, wide = self.grids
        channels = self._intensity_channels
        match name:
            case "level":
                return maps.cells[channels], fine
            case "smooth level":
                return np.concatenate([maps.blur_2[channels], maps.blur_4[channels]]), fine
            case "relative level":
                return self._compute_relative_intensities(), fine
            case "contrast":
                background = maps.resample_maps(maps.blur_32[channels], wide, fine)
                return np.concatenate([self._band_pass, maps.blur_2[channels] - background]), fine
            case "lines":
                return np.concatenate([maps.cell_invariants_1, maps.invariants_2]), fine
            case "blobs":
                invariants_8 = maps.resample_maps(maps.invariants_8, coarse, fine)
                return np.concatenate([maps.invariants_4, invariants_8]), fine
            case "orientation":
                return maps.compute_orientation(sigma), wide
            case "near clusters" | "clusters":
                n_clusters = self.bank.leaf_classes.counts.shape[1]
                labels = self.posteriors.cluster_labels
                return self._compute_local_histograms(labels, n_clusters, self.features.grid, sigma)
            case "regions" | "classes":
                membership = self._compute_class_membership(name)
                membership = maps.resample_maps(membership, self.tree_grid, coarse)
                return maps.blur_maps(membership, coarse, sigma), coarse
        if textons is not None:
            responses, grid = self.compute_texton_responses(name)
            labels = textons.assign_textons(responses)
            return self._compute_local_histograms(labels, len(textons.bias), grid, sigma)
        assert self.bank.base_classes is not None
        base_posteriors = self.labelling.solve_exact(self.bank.base_classes.classes, None)
        return maps.resample_maps(base_posteriors, self.features.grid, fine), fine

    @property
    def _intensity_channels(self) -> slice:
        """The pyramid channels whose intensity may be used as a feature."""
        return slice(self.bank.pyramid.first_intensity_channel, None)

    @cached_property
    def _band_pass(self) -> Floats:
        """The difference of Gaussians of σ 2 and 8, on the fine grid."""
        fine, coarse, _ = self.grids
        background = self.maps.resample_maps(
            self.maps.blur_8[self._intensity_channels], coarse, fine
        )
        return as_float32(self.maps.blur_2[self._intensity_channels] - background)

    def _compute_class_membership(self, name: str) -> Floats:
        """Return one map for each suggested class if `name` is "classes", else for each leaf."""
        if name == "classes":
            return self.labelling.solve_coarse(self.bank.suggested_classes.classes, None)
        n_leaves = len(self.bank.leaf_classes.counts)
        return as_float32(np.equal.outer(np.arange(n_leaves), self.leaf_indices))

    def _compute_relative_intensities(self) -> Floats:
        """Return the intensities standardised per plane, for image sets of uneven brightness."""
        pyramid = self.bank.pyramid
        sample = pyramid.channel_matrix @ self._get_typical_intensities()
        spread = sample[: pyramid.n_filtered].std(axis=1).mean() + pyramid.compression_threshold
        median = np.median(sample, axis=1).reshape(-1, *[1] * len(self.maps.shape))
        centred = [
            (intensities - median)[self._intensity_channels]
            for intensities in (self.maps.cells, self.maps.blur_4)
        ]
        return as_float32(np.concatenate(centred) / spread)

    def _compute_local_histograms(
        self, labels: NDArray[np.uint8], n_labels: int, grid: Grid, sigma: float
    ) -> tuple[Floats, Grid]:
        """Return the square roots of the local frequencies of `labels`, and their grid.

        `labels` is on `grid` and has `n_labels` values. The window is a Gaussian of `sigma`.
        """
        target_grid = self.grids.coarse if sigma < 4 else self.grids.wide
        block_shape = compute_pooling_shape(grid, target_grid)
        mass = pool_clusters(labels, self.compute_valid_fraction(grid), n_labels, block_shape)
        mass = self.maps.resample_maps(mass, coarsen_grid(grid, block_shape), target_grid)

        def smooth_chunk(chunk: slice) -> None:
            mass[chunk] = self.maps.blur_maps(mass[chunk], target_grid, sigma)

        map_parallel(smooth_chunk, split_range(n_labels, 8))
        if self.features.valid is not None:
            mass /= mass.sum(axis=0) + EPSILON
        return np.sqrt(mass, out=mass), target_grid


class FeatureMaps:
    """The projected maps of the feature groups. They are lazy, since some groups get zero weight.

    `precomputed` may hold the result of `RawFeatureMaps.compute_group_maps` for each group.
    """

    def __init__(
        self,
        bank: FeatureBank,
        raw: RawFeatureMaps,
        precomputed: Iterable[tuple[Floats, Grid]] = (),
    ) -> None:
        self.bank = bank
        self.raw = raw
        self.grids = raw.grids
        self._potts_priors: dict[tuple[int, ...], PottsPrior] = {}
        self._group_maps: dict[tuple[int, tuple[int, ...]], Floats] = {}
        for index, (raw_maps, grid) in enumerate(precomputed):
            key = (index, self.get_native_grid(index).cell_shape)
            self._group_maps[key] = self._project_maps(index, raw_maps, grid)

    @cached_property
    def features(self) -> Features:
        """The region's features, with the intensities and weights of the learner's fine grid."""
        fine = self.grids.fine
        weight = self.raw.compute_valid_fraction(fine)
        return replace(self.raw.features, appearance=self.raw.intensities, weight=weight, grid=fine)

    def get_potts_prior(self, grid: Grid, sweeps: SweepParameters) -> PottsPrior:
        """Return the spatial prior on `grid`, one of `grids`, built with `sweeps` on first use."""
        if grid.cell_shape not in self._potts_priors:
            intensities = self.raw.maps.resample_maps(self.raw.intensities, self.grids.fine, grid)
            scale = BASE_SCALE * self.bank.pyramid.unit_length
            cell_sizes = [size / scale for size in grid.cell_pitch]
            valid_fraction = self.raw.compute_valid_fraction(grid)
            edge_weights = self.bank.edges.compute_edge_weights(intensities, valid_fraction)
            self._potts_priors[grid.cell_shape] = PottsPrior(edge_weights, cell_sizes, sweeps)
        return self._potts_priors[grid.cell_shape]

    def get_native_grid(self, index: int) -> Grid:
        """Return the finest grid on which the feature group at `index` is available."""
        return self.grids.fine if self.bank.feature_groups[index].is_fine else self.grids.coarse

    def get_lookup_grid(self, index: int, grid: Grid) -> Grid:
        """Return the grid from which the group at `index` is read for the cells of `grid`."""
        return self.get_native_grid(index) if grid is self.grids.fine else grid

    def get_group_maps(self, index: int, grid: Grid) -> Floats:
        """Return the maps of the feature group at `index` on `grid`, one of `grids`."""
        maps = self._group_maps.get((index, grid.cell_shape))
        if maps is None:
            group = self.bank.feature_groups[index]
            native_grid = self.get_native_grid(index)
            if grid.cell_shape == native_grid.cell_shape:
                raw_maps, raw_grid = self.raw.compute_group_maps(
                    group.name, group.sigma, group.textons
                )
                maps = self._project_maps(index, raw_maps, raw_grid)
            else:
                native_maps = self.get_group_maps(index, native_grid)
                maps = self.raw.maps.resample_maps(native_maps, native_grid, grid)
            self._group_maps[index, grid.cell_shape] = maps
        return maps

    def gather_features(
        self, cells: tuple[Indices, ...], grid: Grid, group_indices: Iterable[int]
    ) -> Floats:
        """Return the features of `group_indices`, with one column for each of `cells` of `grid`."""
        flat_indices: dict[tuple[int, ...], Indices] = {}
        rows = []
        for index in group_indices:
            lookup_grid = self.get_lookup_grid(index, grid)
            cell_shape = lookup_grid.cell_shape
            maps = self.get_group_maps(index, lookup_grid)
            if cell_shape not in flat_indices:
                lookup_cells = convert_cell_indices(cells, grid, lookup_grid)
                flat_indices[cell_shape] = np.ravel_multi_index(lookup_cells, maps.shape[1:])
            rows.append(maps.reshape(len(maps), -1).take(flat_indices[cell_shape], axis=1))
        return np.concatenate(rows)

    def _project_maps(self, index: int, raw_maps: Floats, grid: Grid) -> Floats:
        """Project `raw_maps` on `grid` to the basis and the native grid of the group at `index`."""
        group = self.bank.feature_groups[index]
        offset = (group.basis @ group.centre).reshape(-1, *[1] * (raw_maps.ndim - 1))
        projected = combine_maps(group.basis, raw_maps) - offset
        return self.raw.maps.resample_maps(projected, grid, self.get_native_grid(index))
