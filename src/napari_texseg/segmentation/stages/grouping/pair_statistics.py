"""Statistics of class pairs that distinguish one heterogeneous texture from two textures.

Most are logarithms, so that a weighted sum of them compares ratios. Cluster histograms are compared
by squared Hellinger distance. Lengths are in texture scales. A large sample is scaled down to a
fixed size, so more data of the same material changes no statistic.
"""

import math

import numpy as np

from ....core.arrays import EPSILON, Doubles, Floats, as_float32
from ..labelling.likelihood import compute_log_likelihood_ratios
from .cluster_statistics import ClusterStatistics
from .fragments import Fragments

PairStatistics = dict[str, Doubles]

_SATURATION_AREA = 200
"""The area, in square texture scales, above which a larger class is no less likely to be merged."""


def compute_pair_statistics(
    fragments: Fragments, n_classes: int, clusters: ClusterStatistics, cell_sizes: tuple[float, ...]
) -> PairStatistics:
    """Return a symmetric ``(n_classes, n_classes)`` matrix for each statistic, by name.

    Every class must occur in `fragments`. `cell_sizes` is a cell's shape in texture scales.
    """
    pairs = _ClassPairs(fragments, n_classes, cell_sizes)
    return {
        **pairs.compute_histogram_statistics(),
        **pairs.compute_separation_statistics(clusters),
        **pairs.compute_appearance_statistics(clusters),
        **pairs.compute_boundary_statistics(),
        **pairs.compute_shape_statistics(),
    }


def _compute_entropy(counts: Doubles) -> Doubles:
    """Return the entropy, in nats, of the positive histograms along the last axis of `counts`."""
    probabilities = counts / counts.sum(axis=-1, keepdims=True)
    return np.asarray(-(probabilities * np.log(probabilities)).sum(axis=-1))


def _compute_information_loss(counts: Floats, entropy: Doubles, joint_entropy: Doubles) -> Doubles:
    """Return the log-likelihood that is lost when two rows of `counts` share one histogram.

    `entropy` is that of each row, and `joint_entropy` that of each pair's sum.
    """
    sizes = counts.sum(axis=1, dtype=np.float64)
    class_information = sizes * entropy
    merged_information = np.add.outer(sizes, sizes) * joint_entropy
    separate_information = np.add.outer(class_information, class_information)
    loss: Doubles = np.maximum(merged_information - separate_information, 0)
    return loss


class _ClassPairs:
    """The intermediate quantities that several pair statistics share."""

    def __init__(self, fragments: Fragments, n_classes: int, cell_sizes: tuple[float, ...]) -> None:
        self.fragments = fragments
        self.n_classes = n_classes
        self.n_axes = len(cell_sizes)
        self.mean_cell_size = math.prod(cell_sizes) ** (1 / len(cell_sizes))
        self.counts = fragments.compute_class_counts(n_classes) + EPSILON
        self.area = self.counts.sum(axis=1)
        self.histograms = self.counts / self.area[:, None]
        positive_counts = self.counts.astype(np.float64) + 1e-9
        self.entropy = _compute_entropy(positive_counts)
        self.joint_entropy = _compute_entropy(positive_counts[:, None] + positive_counts)
        # Multiplying by this matrix gives the area-weighted mean over each class's fragments.
        self.averaging_matrix = as_float32(
            fragments.compute_membership(n_classes) * fragments.areas / self.area[:, None]
        )
        self.is_smaller = self.area[:, None] <= self.area
        self.first_classes = fragments.class_indices[fragments.first]
        self.second_classes = fragments.class_indices[fragments.second]
        self.contact_length = self.sum_contacts(fragments.length)
        self.boundary_length = self.contact_length * (1 - np.eye(n_classes))
        self.perimeter = self.boundary_length.sum(axis=1) + 1

    def sum_contacts(self, values: Floats) -> Doubles:
        """Sum per-contact `values` by pair of classes. The diagonal has contacts within a class."""
        keys = self.first_classes * self.n_classes + self.second_classes
        sums = np.bincount(keys, values, self.n_classes**2).reshape(self.n_classes, -1)
        return np.asarray(sums + sums.T, np.float64)

    def select_smaller(self, values: Doubles | Floats) -> Doubles:
        """Return, for each pair, the element of `values` for the class with the smaller area."""
        return np.where(self.is_smaller, values[:, None], values)

    def select_larger(self, values: Doubles | Floats) -> Doubles:
        """Return, for each pair, the element of `values` for the class with the larger area."""
        return np.where(self.is_smaller, values, values[:, None])

    def compute_histogram_statistics(self) -> PairStatistics:
        """Return the histogram differences: overall, across the boundary and within each class."""
        fragments = self.fragments
        sqrt_histograms = np.sqrt(self.histograms)
        fragment_distances = 1 - fragments.sqrt_histograms @ sqrt_histograms.T
        dispersion = np.einsum("kp,pk->k", self.averaging_matrix, fragment_distances)

        # A margin is a fragment's log-likelihood under its own class minus that under another.
        scores = fragments.histograms @ compute_log_likelihood_ratios(self.counts, exclusivity=0).T
        margins = scores[np.arange(len(scores)), fragments.class_indices][:, None] - scores
        mean_margin = np.maximum(self.averaging_matrix @ margins, 0)
        class_margin = mean_margin + mean_margin.T + 0.02
        contact_margins = (
            margins[fragments.first, self.second_classes]
            + margins[fragments.second, self.first_classes]
        )

        # With little contact, these means are shrunk towards the values for the whole classes.
        weight = self.sum_contacts(fragments.contact_weights)
        margin_sum = self.sum_contacts(fragments.contact_weights * contact_margins)
        boundary_margin = (margin_sum + class_margin) / (weight + 1)
        class_distance = np.maximum(1 - sqrt_histograms @ sqrt_histograms.T, 0)
        contrast_sum = self.sum_contacts(fragments.contact_weights * fragments.contrast)
        prior_sum = 2 * contrast_sum.sum() / (weight.sum() + EPSILON)
        inner_contrast = (np.diag(contrast_sum) + prior_sum) / (np.diag(weight) + 2)
        mean_inner_contrast = (inner_contrast[:, None] + inner_contrast) / 2
        boundary_contrast = (contrast_sum + class_distance + mean_inner_contrast) / (weight + 1)
        return {
            "contrast_across": np.log(np.maximum(boundary_contrast, 0) + 0.01),
            "larger_spread": np.log(np.maximum(self.select_larger(dispersion), 0) + 0.01),
            "steepness": np.log(np.maximum(boundary_margin / class_margin, 0) + 0.1),
            "joint_entropy": self.joint_entropy,
            "overlap": np.log(1.02 - class_distance),
        }

    def compute_separation_statistics(self, clusters: ClusterStatistics) -> PairStatistics:
        """Return the distance between the class means of `clusters`, and their Fisher ratio.

        The Fisher ratio uses the covariance between the fragments of each class.
        """
        fragments = self.fragments
        means = self.histograms @ clusters.means
        n_dimensions = means.shape[1]
        fragment_means = fragments.histograms @ as_float32(clusters.means)
        residuals = as_float32(fragment_means - means[fragments.class_indices])
        products = (residuals[:, None] * residuals[..., None]).reshape(len(residuals), -1)
        covariances = (self.averaging_matrix @ products).reshape(-1, n_dimensions, n_dimensions)
        ridge = 1e-3 * np.eye(n_dimensions)
        pooled_covariance = np.tensordot(self.area / self.area.sum(), covariances, 1) + ridge
        differences = means[:, None] - means
        axes = differences @ np.linalg.inv(pooled_covariance)
        separation = (axes * differences).sum(axis=-1)
        variances = (axes @ covariances * axes).sum(axis=-1)
        fisher_ratio = separation**2 / (variances + variances.T + 0.3 * separation + 1e-9)
        return {
            "gap": np.sqrt(np.square(differences).sum(axis=-1)),
            "fragment_separation": np.log(fisher_ratio + 0.3),
        }

    def compute_appearance_statistics(self, clusters: ClusterStatistics) -> PairStatistics:
        """Return the differences in the mean intensities and energies of `clusters`.

        Histograms show that two classes differ, but not by how much in appearance.
        """

        def compute_squared_distances(cluster_values: Floats) -> Doubles:
            means = self.histograms @ cluster_values
            return np.asarray(np.square(means[:, None] - means).sum(axis=-1))

        lightness_distance = compute_squared_distances(clusters.lightness)
        appearance_distance = (
            lightness_distance
            + compute_squared_distances(clusters.hues)
            + 25 * compute_squared_distances(np.exp(clusters.energies))
        )
        fractions = self.area / self.area.sum()
        ward_weights = np.outer(fractions, fractions) / np.add.outer(fractions, fractions)
        return {
            "ward": ward_weights * appearance_distance,
            "lightness": np.log(1 + lightness_distance / 0.05),
            "energy": np.log(1 + compute_squared_distances(clusters.energies) / 0.05),
        }

    def compute_boundary_statistics(self) -> PairStatistics:
        """Return the shared boundary's length, edge cost, and likelihood gain per unit length."""
        cost = self.sum_contacts(self.fragments.cost)
        inner_cost = (np.diag(cost) + 4) / (np.diag(self.contact_length) + 4)
        mean_inner_cost = (inner_cost[:, None] + inner_cost) / 2
        boundary_cost = (cost + 8 * mean_inner_cost) / (self.contact_length + 8)
        information_loss = _compute_information_loss(self.counts, self.entropy, self.joint_entropy)
        scaled_loss = 4 * self.mean_cell_size * information_loss
        # Classes with no contact get a nominal boundary, so that disjoint regions can be merged.
        area = self.select_smaller(self.area + 1)
        width = np.minimum(area ** (1 / self.n_axes), _SATURATION_AREA**0.5 / self.mean_cell_size)
        nominal_length = 0.5 * area / width
        contact_fraction = self.boundary_length / self.select_smaller(self.perimeter)
        return {
            "smaller_contact": np.log(contact_fraction + 0.05),
            "edge": np.log(boundary_cost / mean_inner_cost),
            "loss_by_outline": np.log(scaled_loss / (self.boundary_length + nominal_length) + 0.1),
        }

    def compute_shape_statistics(self) -> PairStatistics:
        """Return the saturating area of the smaller class, and its score as a transition zone."""
        equivalent_area = self.area ** (2 / self.n_axes) * self.mean_cell_size**2
        thickness = self.area / self.perimeter * self.mean_cell_size
        # A transition zone is thin and borders two classes. Small objects are thin but border one.
        second_neighbour_fraction = np.sort(self.boundary_length, axis=1)[:, -2] / self.perimeter
        transition_score = second_neighbour_fraction / (1 + (thickness / 0.5) ** 3)
        smaller_area = self.select_smaller(equivalent_area)
        return {
            "transition_zone": self.select_smaller(transition_score),
            "smaller_area": -np.log(1 / (smaller_area + 1) + 1 / _SATURATION_AREA),
        }
