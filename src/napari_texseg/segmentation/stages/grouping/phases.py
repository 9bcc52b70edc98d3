"""Fine phases: classes that differ in intensity, colour or roughness, below the texture scale.

The cells are split recursively on those features, as in bisecting k-means. The final groups are the
clusters and the splits are the class hierarchy, so no merge has to be selected.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....core.arrays import EPSILON, Bools, Doubles, Floats, RandomGenerator, as_float32
from ....core.parallel import Progress
from ..features.extractor import FeatureExtractor, Features
from ..mixture.cluster_model import ClusterModel
from ..mixture.em import fit_mixture
from ..mixture.fitting import SAMPLE_CELL_COUNT, build_cluster_model, sample_cells
from ..mixture.gaussians import FeatureSpace
from ..mixture.initialisation import Split, bisect_points
from .descriptiveness import merge_rows
from .tree import ODDS_SCALE, ClassTree

_MAX_CLASSES = 12
_SMOOTHNESS = 6.0
_MIN_PHASE_GAIN = 0.15
"""The fraction of the total variance that a split must explain to separate two phases.

After the first split of a Gaussian, no further split explains more than 0.12.
"""
_REFINEMENT_ITERATIONS = 3


@dataclass(frozen=True, eq=False)
class PhaseClusters(ClusterModel):
    """A cluster model together with the class hierarchy that its bisection produced."""

    tree: ClassTree


def fit_phase_clusters(
    extractor: FeatureExtractor,
    patches: Sequence[Features],
    n_clusters: int,
    rng: RandomGenerator,
    progress: Progress,
) -> PhaseClusters:
    """Fit `n_clusters` to the intensities and roughness of `patches`, with their hierarchy."""
    progress("Finding clusters", 0)
    cells = sample_cells(patches, SAMPLE_CELL_COUNT, extractor.scale, rng)
    basis = _build_phase_basis(extractor)
    total_deviation = math.sqrt((basis @ cells.values).var(axis=1).sum()) + 1e-3
    space = FeatureSpace(cells.values.mean(axis=1), basis / np.float32(total_deviation))
    points = as_float32(space.project_features(cells.values).T)
    labels, splits = bisect_points(points, n_clusters, split_points)
    # The shrinkage ties the covariances, so even an outlier is assigned to the nearest cluster.
    mixture = fit_mixture(
        cells.values, space, labels, n_clusters, n_iterations=0, shrinkage=100 * SAMPLE_CELL_COUNT
    )
    model = build_cluster_model(extractor, mixture, cells, is_full=False)
    full_mixture = model.full_mixture
    if full_mixture is not None:
        # Intensity intervals alone fit any exposure. EM makes the clusters depend on texture too.
        full_mixture = fit_mixture(
            cells.values, full_mixture.space, labels, n_clusters, n_iterations=4, shrinkage=20
        )
    tree = _build_phase_tree(splits, mixture.weights)
    return PhaseClusters(
        extractor, mixture, full_mixture, model.appearance, model.min_log_density, tree
    )


def _build_phase_basis(extractor: FeatureExtractor) -> Floats:
    """Return a basis with a row for each channel of `extractor`, and one for the mean log energy.

    For projected features, return the identity.
    """
    identity = np.eye(len(extractor.names), dtype=np.float32)
    if extractor.projection is not None:
        return identity
    energy_rows, channel_rows = np.split(identity, [-len(extractor.intensity_channels)])
    return np.vstack([channel_rows, energy_rows.mean(axis=0)])


def split_points(centred: Floats) -> Bools:
    """Return a mask that splits the zero-mean rows of `centred` into two groups.

    The split starts at Otsu's threshold on the principal axis, and is refined as two Gaussians.
    k-means would split halfway between the means, and assign the tail of a high-variance phase to
    its neighbour. Gaussians account for the variances and priors. Here the log priors have a weight
    of 1/4, because the larger group would otherwise keep growing.
    """
    projected = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
    ordered = np.sort(projected)
    count = len(projected)
    if count < 2 or ordered[-1] - ordered[0] < 1e-3:
        return np.zeros(count, bool)
    lower_sizes = np.arange(1, count)
    lower_sums = ordered.cumsum(dtype=np.float64)[:-1]
    between_variance = lower_sums**2 / (lower_sizes * lower_sizes[::-1])
    is_upper = projected > ordered[between_variance.argmax()]

    columns = as_float32(centred.T)
    for _ in range(_REFINEMENT_ITERATIONS):
        membership = as_float32([~is_upper, is_upper])
        sizes = membership.sum(axis=1, keepdims=True) + EPSILON
        means = membership @ centred / sizes
        squared_distances = np.square(columns - means[..., None]).sum(axis=1)
        variances = (membership * squared_distances).sum(axis=1, keepdims=True) / sizes + 0.01
        costs = squared_distances / variances + np.log(variances / np.sqrt(sizes))
        reassigned = costs[1] < costs[0]
        if not 0 < np.count_nonzero(reassigned) < count:
            break
        is_upper = reassigned
    return np.asarray(is_upper)


def _build_phase_tree(splits: Sequence[Split], priors: Doubles) -> ClassTree:
    """Return the hierarchy of `splits`, for clusters with the given `priors`.

    Splits between phases are nearest the root, followed by those of the classes with most variance.
    """
    pending_splits = {
        group: [index for index, split in enumerate(splits) if split.group == group]
        for group in range(len(priors))
    }

    def get_priority(group: int) -> tuple[float, float]:
        split = splits[pending_splits[group][0]]
        return max(_compute_split_log_odds(split), 0), split.gain / (split.point_fraction + 1e-9)

    class_groups = [0]
    steps: list[tuple[int, int, float]] = []
    while len(class_groups) < min(_MAX_CLASSES, len(priors)):
        group = max((group for group in class_groups if pending_splits[group]), key=get_priority)
        split_index = pending_splits[group].pop(0)
        cost = ODDS_SCALE * _compute_split_log_odds(splits[split_index])
        steps.insert(0, (class_groups.index(group), len(class_groups), cost))
        class_groups.append(split_index + 1)

    # A cluster that is not a class of its own belongs to the class of its parent group.
    class_of_cluster = [0]
    for new_group, split in enumerate(splits, 1):
        if new_group in class_groups:
            class_of_cluster.append(class_groups.index(new_group))
        else:
            class_of_cluster.append(class_of_cluster[split.group])
    membership = np.equal.outer(range(len(class_groups)), class_of_cluster)
    counts = [as_float32(membership * priors * SAMPLE_CELL_COUNT) + EPSILON]
    for kept, absorbed, _ in steps:
        counts.append(merge_rows(counts[-1], kept, absorbed))

    suggested_count = 1
    for *_, cost in reversed(steps):
        if cost <= 0:
            break
        suggested_count += 1
    tree = ClassTree.from_merge_steps(counts, steps, suggested_count, _SMOOTHNESS)
    return replace(tree, odds_scale=ODDS_SCALE)


def _compute_split_log_odds(split: Split) -> float:
    """Return the approximate log-odds that `split` separates two phases."""
    return 3 * math.log(split.gain / _MIN_PHASE_GAIN + 0.05)
