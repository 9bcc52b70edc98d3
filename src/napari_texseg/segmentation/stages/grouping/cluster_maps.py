"""The cluster posteriors of the training patches, on the coarse grid that grouping uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import (
    EPSILON,
    Doubles,
    Floats,
    as_float32,
    combine_maps,
    compute_argmax,
    compute_blur_ratio,
    compute_outer_product,
    make_axis_index,
    pool_mean,
)
from ....core.parallel import map_parallel, split_range
from ..features.grid import Grid
from ..labelling.likelihood import compute_log_likelihood_ratios
from ..labelling.potts import PottsPrior, SweepParameters

_CLUSTERS_PER_TASK = 12
_MAX_PARTITIONS = 4


@dataclass(frozen=True, eq=False)
class ClusterMaps:
    """Patches of cells, padded to a common shape. Every map has the shape ``(patches, *cells)``.

    Attributes
    ----------
    mass
        Each cluster's posterior, multiplied by `weight`.
    weight
        The weight of each cell, which is 0 in the padding.
    edge_weights
        For each spatial axis, the relative cost of a boundary between each cell and the next.
    cell_sizes
        The length of a cell along each spatial axis, in texture scales.
    """

    mass: Floats
    weight: Floats
    edge_weights: Floats
    cell_sizes: tuple[float, ...]

    @classmethod
    def from_patch(
        cls, mass: Floats, weight: Floats, edge_weights: Floats, grid: Grid, scale: float
    ) -> ClusterMaps:
        """Return the maps of one patch, with `weight` and `edge_weights` pooled from `grid`.

        `mass` must already be pooled over ``compute_coarse_block_shape(grid, scale)``.
        """
        block_shape = compute_coarse_block_shape(grid, scale)
        cell_sizes = tuple(
            factor * pitch / scale
            for factor, pitch in zip(block_shape, grid.cell_pitch, strict=True)
        )
        return cls(
            mass[:, None],
            pool_mean(weight, block_shape)[None],
            _pool_edge_weights(edge_weights, block_shape)[:, None],
            cell_sizes,
        )

    @classmethod
    def from_patches(cls, patches: Sequence[ClusterMaps]) -> ClusterMaps:
        """Return the concatenation of `patches` along the patch axis."""
        if len(patches) == 1:
            return patches[0]
        return cls(
            stack_padded([patch.mass for patch in patches], 1),
            stack_padded([patch.weight for patch in patches], 0),
            stack_padded([patch.edge_weights for patch in patches], 1),
            patches[0].cell_sizes,
        )

    @cached_property
    def potts(self) -> PottsPrior:
        """The spatial prior over these cells."""
        parameters = SweepParameters.from_axis_count(len(self.cell_sizes))
        return PottsPrior(self.edge_weights, self.cell_sizes, parameters)

    @cached_property
    def neighbour_fractions(self) -> Floats:
        """For each cluster, the fraction of each cluster in its spatial neighbourhood."""
        overlap = self.compute_overlaps(0.5)
        return as_float32(overlap / (overlap.sum(axis=1, keepdims=True) + EPSILON))

    def compute_overlaps(self, sigma: float) -> Doubles:
        """Return Manduchi's matrix C for the posteriors smoothed over `sigma` texture scales."""
        # Smoothing removes all detail finer than σ / 2, so downsample to that size first.
        factors = [max(1, int(sigma / cell_size / 2)) for cell_size in self.cell_sizes]
        sigmas = [
            sigma / cell_size / factor
            for cell_size, factor in zip(self.cell_sizes, factors, strict=True)
        ]
        weight = pool_mean(self.weight, factors, 1)

        def smooth_clusters(clusters: slice) -> Floats:
            return compute_blur_ratio(pool_mean(self.mass[clusters], factors, 2), weight, sigmas)

        smoothed = map_parallel(smooth_clusters, split_range(len(self.mass), _CLUSTERS_PER_TASK))
        return compute_overlap_matrix(np.concatenate(smoothed), weight)

    def label_cells(self, counts: Floats, smoothness: float) -> NDArray[np.uint8]:
        """Return each cell's class index, for class `counts` and the boundary cost `smoothness`."""

        def label_partition(maps: ClusterMaps) -> NDArray[np.uint8]:
            scores = maps.potts.regularise_scores(maps.compute_scores(counts), smoothness)
            return compute_argmax(scores)

        # A single patch is not cached as its own partition, which would be a reference cycle.
        partitions = self._partitions if len(self.weight) > 1 else [self]
        return np.concatenate(map_parallel(label_partition, partitions))

    @cached_property
    def _partitions(self) -> list[ClusterMaps]:
        """The patches, divided into at most `_MAX_PARTITIONS` sets for parallel labelling."""
        patch_count = len(self.weight)
        return [
            ClusterMaps(
                as_float32(self.mass[:, patches]),
                self.weight[patches],
                self.edge_weights[:, patches],
                self.cell_sizes,
            )
            for patches in split_range(patch_count, -(-patch_count // _MAX_PARTITIONS))
        ]

    def compute_scores(self, counts: Floats) -> Floats:
        """Return a log-likelihood map for each class, given its row of cluster `counts`."""
        return combine_maps(compute_log_likelihood_ratios(counts), self.mass)


def compute_overlap_matrix(maps: Floats, weight: Floats) -> Doubles:
    """Return ``C[i, j] = E[P(i|x) P(j|x)]`` for the posterior `maps`, averaged with `weight`."""
    weighted = (maps * np.sqrt(weight)).reshape(len(maps), -1)
    return (weighted @ weighted.T).astype(np.float64) / float(weight.sum())


def compute_coarse_block_shape(grid: Grid, scale: float) -> tuple[int, ...]:
    """Return the number of cells of `grid` in one coarse cell, which is a quarter of `scale`."""
    return grid.round_to_cells(scale / 4)


def pool_clusters(
    clusters: NDArray[np.uint8], weight: Floats, n_clusters: int, block_shape: tuple[int, ...]
) -> Floats:
    """Return the mean over each block of `weight` times the one-hot encoding of `clusters`.

    The result has `n_clusters` maps, with one value for each block of `block_shape` cells.
    """
    axes = list(zip(weight.shape, block_shape, strict=True))
    pooled_shape = [-(-length // block_size) for length, block_size in axes]
    block_count = math.prod(pooled_shape)
    block_indices = [np.arange(length) // block_size for length, block_size in axes]
    flat_block_indices = sum(
        indices * math.prod(pooled_shape[axis + 1 :])
        for axis, indices in enumerate(np.ix_(*block_indices))
    )
    inverse_sizes = [as_float32(1 / np.bincount(indices)[indices]) for indices in block_indices]
    contributions = weight * compute_outer_product(inverse_sizes)
    bins = clusters.astype(np.intp) * block_count + flat_block_indices
    mass = np.zeros(n_clusters * block_count, np.float32)
    np.add.at(mass, bins.ravel(), contributions.ravel())
    return mass.reshape(n_clusters, *pooled_shape)


def stack_padded(arrays: Sequence[NDArray[Any]], axis: int) -> NDArray[Any]:
    """Concatenate `arrays` along `axis`, padding the other axes with zeros to a common length."""
    shape = np.max([array.shape for array in arrays], axis=0)
    shape[axis] = sum(array.shape[axis] for array in arrays)
    out = np.zeros(shape.tolist(), arrays[0].dtype)
    start = 0
    for array in arrays:
        target = out[make_axis_index(axis, slice(start, None))]
        target[tuple(map(slice, array.shape))] = array
        start += array.shape[axis]
    return out


def _pool_edge_weights(edge_weights: Floats, block_shape: tuple[int, ...]) -> Floats:
    """Return `edge_weights` for blocks of `block_shape`, as the minimum between block centres.

    A boundary between two blocks would follow the edge with the lowest cost.
    """
    pooled = []
    for axis, (axis_weights, block_size) in enumerate(zip(edge_weights, block_shape, strict=True)):
        lateral_factors = list(block_shape)
        lateral_factors[axis] = 1
        lines = np.moveaxis(pool_mean(axis_weights, lateral_factors), axis, 0)
        block_count = math.ceil(len(lines) / block_size)
        padded = np.zeros(((block_count + 1) * block_size, *lines.shape[1:]), np.float32)
        padded[: len(lines)] = lines
        first_centre = block_size // 2
        between_centres = padded[first_centre : first_centre + block_count * block_size]
        min_weights = between_centres.reshape(block_count, block_size, *lines.shape[1:]).min(axis=1)
        min_weights[-1] = 0
        pooled.append(np.moveaxis(min_weights, 0, axis))
    return np.stack(pooled)
