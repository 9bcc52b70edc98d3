"""The stages that differ between Manduchi's method and the modes of the default method."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from ..core.arrays import QuasiRandomGenerator, RandomGenerator
from ..core.image.signature import ImageSignature
from ..core.parallel import Progress, map_parallel
from .exposure.matching import ExposureThresholds
from .inference.analysis import Analysis
from .inference.labellers import IcmLabeller, Labeller, PottsLabeller
from .sampling.sample import Sample
from .sampling.survey import survey_for_default_method, survey_for_paper_method
from .settings import Settings
from .stages.features.extractor import FeatureExtractor
from .stages.features.normalisation import Normalisation
from .stages.features.presets import (
    compute_octaves_below_base_scale,
    create_default_extractor,
    create_paper_extractor,
    create_phase_extractor,
)
from .stages.grouping.cluster_maps import ClusterMaps
from .stages.grouping.descriptiveness import build_paper_tree
from .stages.grouping.merging import build_default_tree
from .stages.grouping.phases import PhaseClusters, fit_phase_clusters
from .stages.grouping.tree import ClassTree
from .stages.labelling.edges import EdgeCostModel
from .stages.labelling.icm import SoftIcm
from .stages.labelling.potts import SweepParameters
from .stages.labelling.upsampling import BoundaryUpsampler
from .stages.mixture.cluster_model import ClusterModel
from .stages.mixture.fitting import fit_default_clusters, fit_paper_clusters


class Method(NamedTuple):
    """The stages of a fit, in order. `fit_pilot` fits the mixture for intensity normalisation."""

    create_generator: Callable[[int], RandomGenerator]
    design_features: Callable[[ImageSignature, Normalisation, float, Settings], FeatureExtractor]
    exposure_thresholds: ExposureThresholds
    fit_pilot: Callable[..., ClusterModel]
    fit_clusters: Callable[..., ClusterModel]
    design_labeller: Callable[[Sample], Labeller]
    group_clusters: Callable[[Sequence[Analysis], Progress], ClassTree]


def _design_paper_labeller(sample: Sample) -> Labeller:
    return IcmLabeller(BoundaryUpsampler(intensity_scale=3.0), SoftIcm())


def _design_default_labeller(sample: Sample) -> Labeller:
    edges = EdgeCostModel.from_patches(
        [(patch.intensities, patch.weight) for patch in sample.patches]
    )
    # At a fine scale the cells already resolve the intensities, and single pixels add mostly noise.
    octaves = compute_octaves_below_base_scale(sample.extractor.scale)
    intensity_scale = 3 * (edges.mean_difference * (1 + 1.5 * octaves))
    sweeps = SweepParameters.from_axis_count(sample.extractor.signature.n_axes)
    return PottsLabeller(BoundaryUpsampler(intensity_scale=intensity_scale), edges, sweeps)


def _group_by_cooccurrence(
    build_tree: Callable[[ClusterMaps, ClusterModel, float, Progress], ClassTree],
    patches: Sequence[Analysis],
    progress: Progress,
) -> ClassTree:
    """Build the class tree with `build_tree` from the cluster maps of `patches`."""
    maps = ClusterMaps.from_patches(
        map_parallel(lambda patch: patch.labelling.coarse_maps, patches)
    )
    clusters = patches[0].predictor.clusters
    sigma = patches[0].predictor.sigma
    return build_tree(maps, clusters, sigma / clusters.extractor.scale, progress)


_PAPER = Method(
    np.random.default_rng,
    create_paper_extractor,
    ExposureThresholds(),
    fit_paper_clusters,
    fit_paper_clusters,
    _design_paper_labeller,
    partial(_group_by_cooccurrence, build_paper_tree),
)
_TEXTURES = Method(
    lambda seed: QuasiRandomGenerator(),
    create_default_extractor,
    ExposureThresholds(),
    fit_default_clusters,
    fit_default_clusters,
    _design_default_labeller,
    partial(_group_by_cooccurrence, build_default_tree),
)
_PHASES = _TEXTURES._replace(
    design_features=create_phase_extractor,
    # Phases are barely wider than the scale, so cells one scale apart share a cluster less often.
    exposure_thresholds=ExposureThresholds(min_texture_count=1.3),
    fit_clusters=fit_phase_clusters,
    group_clusters=lambda patches, _: cast(PhaseClusters, patches[0].predictor.clusters).tree,
)

SURVEY_FUNCTIONS = {"paper": survey_for_paper_method, "default": survey_for_default_method}
"""The survey function for each value of `Settings.method`."""
METHODS = {
    "paper": _PAPER,
    "phases": _PHASES,
    "textures": _TEXTURES,
    "directions": _TEXTURES,
    "regions": _TEXTURES,
}
"""The stages for each segmentation mode."""
