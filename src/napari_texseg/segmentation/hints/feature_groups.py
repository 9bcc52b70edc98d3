"""The learner's feature groups, which range from a cell's intensity to its surrounding texture.

The coarse groups are square roots of smoothed maps: of the mixture's clusters, which are Manduchi's
smoothed posteriors, and of textons (Leung and Malik, 2001). Each group is reduced to its principal
components and scaled to unit total variance, so that only the annotations determine its weight.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats, compute_argmax
from ...core.legend import Classes
from ...core.parallel import map_parallel, split_range
from ..stages.labelling.edges import EdgeCostModel
from .pyramid import Pyramid


class FeatureGroupSpec(NamedTuple):
    """The constants of one feature group.

    Attributes
    ----------
    description
        The image property that it measures, as shown to the user.
    support_width
        The approximate width of its support, in unit lengths.
    max_components
        The maximum number of principal components.
    log_prior
        The logarithm of its weight before any annotation.
    """

    description: str
    support_width: float
    max_components: int
    log_prior: float


MAX_FINE_WIDTH = 8
"""Groups up to this `support_width` are computed per cell, and the others per coarse block."""
BASE_CLASSES_GROUP = "screen"
"""The group that holds the posteriors of the base classes: those that are being corrected."""
FEATURE_GROUP_SPECS = {
    "level": FeatureGroupSpec("brightness", 2, 6, 1.5),
    "smooth level": FeatureGroupSpec("brightness", 6, 6, 0.6),
    "relative level": FeatureGroupSpec("brightness", 4, 6, 0.8),
    "contrast": FeatureGroupSpec("local contrast", 4, 6, 0.8),
    "lines": FeatureGroupSpec("thin lines and edges", 3, 6, 0.2),
    "blobs": FeatureGroupSpec("spots and edges", 8, 6, 0.0),
    "near textons": FeatureGroupSpec("texture", 10, 14, 1.0),
    "near clusters": FeatureGroupSpec("texture", 12, 14, -0.3),
    "textons": FeatureGroupSpec("texture", 20, 24, 1.5),
    "clusters": FeatureGroupSpec("texture", 24, 14, 0.4),
    "orientation": FeatureGroupSpec("orientation", 20, 5, -1.2),
    "regions": FeatureGroupSpec("texture", 32, 14, 0.5),
    "classes": FeatureGroupSpec("texture", 32, 12, -0.3),
    "far textons": FeatureGroupSpec("spatial context", 48, 14, 1.5),
    BASE_CLASSES_GROUP: FeatureGroupSpec("", 2, 0, 0.0),
}
"""The groups by name. Model files store these names, so they must not change."""
MODEL_FEATURE_GROUPS = ("near clusters", "clusters", "regions", "classes")
"""The groups that are derived from the unsupervised model."""
TEXTON_COUNTS = {"near textons": 48, "textons": 64, "far textons": 48}
"""The number of textons in each texton group."""
DEFAULT_SIGMA = 8.0
SIGMAS = {
    "near textons": 2.8,
    "near clusters": 2.8,
    "far textons": 20.0,
    "regions": 2.0,
    "classes": 2.0,
}
"""The smoothing σ, in unit lengths, of the groups that do not use `DEFAULT_SIGMA`."""


@dataclass(frozen=True, eq=False)
class Textons:
    """A texton codebook. A response `x` has the texton that maximises ``weights @ x + bias``."""

    weights: Floats
    bias: Floats

    def assign_textons(self, responses: list[Floats]) -> NDArray[np.uint8]:
        """Return the map of texton indices for `responses`, stacks of maps that together form x."""
        stacks = [maps.reshape(len(maps), -1) for maps in responses if len(maps)]
        affine_matrix = np.c_[self.weights, self.bias]
        texton_indices = np.empty(stacks[0].shape[1], np.uint8)

        def assign_block(block: slice) -> None:
            ones = np.ones((1, block.stop - block.start), np.float32)
            points = np.concatenate([*(stack[:, block] for stack in stacks), ones])
            chunks = split_range(points.shape[1], 2048)
            texton_indices[block] = np.concatenate(
                [compute_argmax(affine_matrix @ points[:, chunk]) for chunk in chunks]
            )

        map_parallel(assign_block, split_range(len(texton_indices), 2**15))
        return texton_indices.reshape(responses[0].shape[1:])


@dataclass(frozen=True, eq=False)
class FeatureGroup:
    """A fitted feature group. Its features are ``basis @ (raw_maps - centre)``."""

    name: str
    sigma: float
    centre: Floats
    basis: Floats
    textons: Textons | None = None

    @property
    def is_fine(self) -> bool:
        """Whether the group is computed on the fine grid."""
        return FEATURE_GROUP_SPECS[self.name].support_width <= MAX_FINE_WIDTH


@dataclass(frozen=True, eq=False)
class ClassHistograms:
    """Classes as the unsupervised model represents them: one cluster histogram for each."""

    counts: Floats
    smoothness: float

    @property
    def classes(self) -> Classes:
        """The same classes with ids from 1, as the labellers take them."""
        ids = tuple(range(1, len(self.counts) + 1))
        tree_cut = (ids, self.counts, np.zeros_like(self.counts))
        return Classes.from_tree_cut(tree_cut, self.smoothness, ())


@dataclass(frozen=True, eq=False)
class FeatureBank:
    """The learner's fitted feature extractor. It depends on the images, not on the annotations.

    Attributes
    ----------
    leaf_classes
        The leaves of the unsupervised tree.
    ancestry
        A membership matrix with one column for each leaf, and one row for each class at selected
        cuts of that tree.
    suggested_classes
        The classes that the unsupervised model suggests.
    base_classes
        The classes that are being corrected, or None. Their feature group is the last.
    is_multi_plane
        Whether it was fitted to several images or frames.
    """

    pyramid: Pyramid
    edges: EdgeCostModel
    leaf_classes: ClassHistograms
    ancestry: Floats
    suggested_classes: ClassHistograms
    base_classes: ClassHistograms | None
    is_multi_plane: bool
    feature_groups: tuple[FeatureGroup, ...]

    @cached_property
    def column_slices(self) -> list[slice]:
        """The columns of each feature group in the concatenated feature vector."""
        bounds = np.cumsum([0, *(len(group.basis) for group in self.feature_groups)]).tolist()
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
