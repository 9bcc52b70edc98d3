"""The error probability of labels, and the detection of outlier areas."""

from dataclasses import dataclass

from ...core.arrays import EPSILON, Bools, Floats, as_float32, upsample_nearest
from ...core.image.raster import Region
from ...core.legend import Classes
from ..stages.labelling.upsampling import find_boundary_cells
from ..stages.mixture.posteriors import Posteriors
from .solution import Solution


@dataclass(frozen=True)
class UncertaintyParameters:
    """The weights of three independent sources of label error. Widths are in texture scales.

    Attributes
    ----------
    posterior_weight
        The weight of the other classes' posteriors. It is low because most pixels with an
        ambiguous posterior are labelled correctly.
    shared_cluster_weight, region_width
        The error probability of a cell whose cluster belongs entirely to other classes, and the σ
        with which it is smoothed.
    boundary_weight, boundary_width
        The error probability of a boundary cell, and the σ with which it is smoothed.
    min_outlier_fraction
        An area is an outlier if more than this fraction of its cells have a density as low as
        that of the rarest training cells.
    """

    posterior_weight: float = 0.3
    shared_cluster_weight: float = 0.15
    region_width: float = 0.5
    boundary_weight: float = 0.4
    boundary_width: float = 0.375
    min_outlier_fraction: float = 0.25

    def compute_uncertainty(
        self, posteriors: Posteriors, classes: Classes, solution: Solution, region: Region
    ) -> Floats:
        """Return the probability that `solution` mislabels each pixel of `region`.

        `posteriors` are the cluster posteriors from which `solution` was computed for `classes`.
        """
        posterior_error = solution.render_posterior_error(region)

        class_given_cluster = classes.counts / (classes.counts.sum(axis=0) + EPSILON)
        shared_cluster_error = self.shared_cluster_weight * (1 - class_given_cluster)
        cut_error = classes.cut_error_probabilities
        error_table = as_float32(cut_error + (1 - cut_error) * shared_cluster_error)
        cell_error = error_table[solution.class_indices, posteriors.cluster_labels]
        region_error = posteriors.smooth_maps(cell_error, self.region_width * posteriors.scale)

        is_boundary = as_float32(find_boundary_cells(solution.class_indices))
        proximity = posteriors.smooth_maps(is_boundary, self.boundary_width * posteriors.scale)

        cell_accuracy = (1 - region_error) * (1 - self.boundary_weight * proximity)
        pixel_accuracy = upsample_nearest(cell_accuracy, solution.block_shape, region)
        error = 1 - (1 - self.posterior_weight * posterior_error) * pixel_accuracy
        return as_float32(error * (posterior_error > 0))

    def find_outlier_areas(self, posteriors: Posteriors) -> Bools:
        """Return the mask of the cells of `posteriors` that lie in outlier areas."""
        sigma = self.region_width * posteriors.scale
        outlier_fraction = posteriors.smooth_maps(as_float32(posteriors.is_outlier), sigma)
        return outlier_fraction > self.min_outlier_fraction
