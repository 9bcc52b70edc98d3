"""Conversion of cluster posteriors to class posteriors, by soft ICM or with a Potts prior.

A labeller holds the parameters, and a labelling applies them to one padded region. In the solvers,
`hard_constraints` is the annotated fraction of each cell for each class, or None.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.arrays import EPSILON, Floats, apply_softmax, as_float32, pool_mean
from ...core.legend import Classes
from ...core.parallel import map_parallel
from ..stages.features.grid import Grid
from ..stages.grouping.cluster_maps import ClusterMaps, compute_coarse_block_shape, pool_clusters
from ..stages.labelling.edges import EdgeCostModel
from ..stages.labelling.icm import SoftIcm
from ..stages.labelling.likelihood import (
    EXCLUSIVITY,
    LIKELIHOOD_FLOOR,
    compute_log_likelihood_ratios,
    sum_class_posteriors,
)
from ..stages.labelling.potts import PottsPrior, SweepParameters
from ..stages.labelling.strokes import HARD_CONSTRAINT_SCORE
from ..stages.labelling.upsampling import BoundaryUpsampler
from ..stages.mixture.posteriors import Posteriors


@dataclass(frozen=True)
class IcmLabeller:
    """Manduchi's labeller: the sum of each class's cluster posteriors, regularised by soft ICM."""

    borders: BoundaryUpsampler
    icm: SoftIcm

    def get_support_radius(self, grid: Grid, scale: float) -> tuple[int, ...]:
        """Return the radius, in cells of `grid`, of a class posterior's support at any `scale`."""
        return (self.icm.support_radius,) * len(grid.cell_shape)

    def create_labelling(self, posteriors: Posteriors) -> IcmLabelling:
        """Return the solver for the cluster `posteriors` of one padded region."""
        return IcmLabelling(self, posteriors)


@dataclass(frozen=True)
class PottsLabeller:
    """A labeller that scores classes by their cluster histograms, under an edge-aware Potts prior.

    Attributes
    ----------
    probability_floor, exclusivity
        The parameters of `compute_log_likelihood_ratios`.
    inverse_temperature
        The log-odds of a class whose score exceeds the next by the cost of one boundary.
    """

    borders: BoundaryUpsampler
    edges: EdgeCostModel
    sweeps: SweepParameters
    probability_floor: float = LIKELIHOOD_FLOOR
    exclusivity: float = EXCLUSIVITY
    inverse_temperature: float = 2.0

    def get_support_radius(self, grid: Grid, scale: float) -> tuple[int, ...]:
        """Return the radius, in cells of `grid`, of a class posterior's support at `scale`."""
        radius_pixels = self.sweeps.support_radius * max(scale, 8)
        return tuple(map(math.ceil, grid.convert_to_cells(radius_pixels)))

    def create_labelling(self, posteriors: Posteriors) -> PottsLabelling:
        """Return the solver for the cluster `posteriors` of one padded region."""
        return PottsLabelling(self, posteriors)


Labeller = IcmLabeller | PottsLabeller


@dataclass(frozen=True, eq=False)
class IcmLabelling:
    """An `IcmLabeller` bound to the cluster posteriors of one padded region."""

    labeller: IcmLabeller
    posteriors: Posteriors

    @cached_property
    def coarse_maps(self) -> ClusterMaps:
        """The cluster maps on the coarse grid that the grouping stage uses."""
        features = self.posteriors.features
        scale = self.posteriors.scale
        weight = features.weight
        block_shape = compute_coarse_block_shape(features.grid, scale)

        def pool_posterior(posterior: Floats) -> Floats:
            return pool_mean(posterior * weight, block_shape)

        mass = np.stack(map_parallel(pool_posterior, self.posteriors.maps))
        edge_weights = np.zeros((weight.ndim, *weight.shape), np.float32)
        return ClusterMaps.from_patch(mass, weight, edge_weights, features.grid, scale)

    def solve_exact(self, classes: Classes, hard_constraints: Floats | None) -> Floats:
        """Return the posteriors of `classes` for each cell, subject to `hard_constraints`."""
        sums = sum_class_posteriors(self.posteriors.maps, classes.counts)
        if hard_constraints is not None:
            sums = sums + HARD_CONSTRAINT_SCORE * hard_constraints
        return self.labeller.icm.regularise_posteriors(sums, self.posteriors.features.weight)

    def solve_coarse(self, classes: Classes, hard_constraints: Floats | None) -> Floats:
        """Return the posteriors of `classes` for each coarse block, ignoring `hard_constraints`."""
        sums = sum_class_posteriors(self.coarse_maps.mass[:, 0], classes.counts)
        return as_float32(sums / (self.coarse_maps.weight[0] + EPSILON))


@dataclass(frozen=True, eq=False)
class PottsLabelling:
    """A `PottsLabeller` bound to the cluster posteriors of one padded region."""

    labeller: PottsLabeller
    posteriors: Posteriors

    @cached_property
    def potts(self) -> PottsPrior:
        """The spatial prior over the cells."""
        features = self.posteriors.features
        cell_sizes = [size / self.posteriors.scale for size in features.grid.cell_pitch]
        edges = self.labeller.edges
        edge_weights = edges.compute_edge_weights(features.intensities, features.weight)
        return PottsPrior(edge_weights, cell_sizes, self.labeller.sweeps)

    @cached_property
    def coarse_maps(self) -> ClusterMaps:
        """The cluster maps on the coarse grid that the grouping stage uses."""
        posteriors = self.posteriors
        weight = posteriors.features.weight
        grid = posteriors.features.grid
        n_clusters = len(posteriors.clusters.mixture.weights)
        block_shape = compute_coarse_block_shape(grid, posteriors.scale)
        mass = pool_clusters(posteriors.cluster_labels, weight, n_clusters, block_shape)
        return ClusterMaps.from_patch(mass, weight, self.potts.edge_weights, grid, posteriors.scale)

    def solve_exact(self, classes: Classes, hard_constraints: Floats | None) -> Floats:
        """Return the posteriors of `classes` for each cell, subject to `hard_constraints`."""
        log_ratios = compute_log_likelihood_ratios(
            classes.counts, self.labeller.probability_floor, self.labeller.exclusivity
        )
        scores = log_ratios.take(self.posteriors.cluster_labels, axis=1)
        scores *= self.posteriors.features.weight
        return self._compute_posteriors(self.potts, scores, hard_constraints, classes.smoothness)

    def solve_coarse(self, classes: Classes, hard_constraints: Floats | None) -> Floats:
        """Return the posteriors of `classes` per coarse block, subject to `hard_constraints`."""
        scores = self.coarse_maps.compute_scores(classes.counts)
        # The coarse maps have a patch axis after the class axis, here of length 1.
        if hard_constraints is not None:
            hard_constraints = hard_constraints[:, None]
        potts = self.coarse_maps.potts
        return self._compute_posteriors(potts, scores, hard_constraints, classes.smoothness)[:, 0]

    def _compute_posteriors(
        self,
        potts: PottsPrior,
        scores: Floats,
        hard_constraints: Floats | None,
        boundary_cost: float,
    ) -> Floats:
        if hard_constraints is not None:
            scores = scores + HARD_CONSTRAINT_SCORE * hard_constraints
        beliefs = potts.regularise_scores(scores, boundary_cost)
        gain = self.labeller.inverse_temperature * min(potts.cell_sizes) / max(boundary_cost, 1e-3)
        beliefs *= np.float32(gain)
        apply_softmax(beliefs)
        return beliefs
