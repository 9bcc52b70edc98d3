"""Fitting of the feature bank to a bounded sample of the images, and uniform sampling of cells."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from ...core.arrays import Floats, Indices, as_float32, pool_mean, sample_stratified
from ...core.image.probes import SampleRegion, probe_images
from ...core.parallel import Progress, map_parallel, scale_progress
from ..inference.analysis import Analysis
from ..inference.tiling import Tile
from ..sampling.patches import select_patches
from ..settings import Settings
from ..stages.features.grid import Grid
from ..stages.grouping.tree import ClassTree
from ..stages.labelling.edges import EdgeCostModel
from ..stages.mixture.initialisation import run_k_means
from .cache import ImageSet
from .examples import Examples, FeatureSample, sample_valid_cells
from .feature_groups import (
    BASE_CLASSES_GROUP,
    DEFAULT_SIGMA,
    FEATURE_GROUP_SPECS,
    SIGMAS,
    TEXTON_COUNTS,
    ClassHistograms,
    FeatureBank,
    FeatureGroup,
    Textons,
)
from .feature_maps import FEATURE_MAPS_KEY, FeatureMaps, RawFeatureMaps, get_feature_maps
from .pyramid import Grids, Pyramid
from .scale import get_hint_scale

_SAMPLE_CELL_COUNT = 4096
_MAX_PATCHES = 24
_MAX_PYRAMID_CHANNELS = 6
_MAX_FILTERED_CHANNELS = 3
_BETWEEN_PLANE_SHRINKAGE = 6.0
_ANCESTRY_CLASS_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24)
"""The cuts of the unsupervised tree whose classes are features of a cell."""
_RANDOM_SEED = 0
"""A fixed seed, because `Settings.seed` must not affect what is learned from annotations."""


def fit_feature_bank(
    images: ImageSet,
    settings: Settings,
    tree: ClassTree,
    base_classes: ClassHistograms | None,
    progress: Progress,
) -> FeatureSample:
    """Fit a feature bank to `images`, and return it with a uniform sample of their cells.

    `settings` and `tree` are those of the unsupervised model. `base_classes` are the classes that
    are being corrected, if any. Reports to `progress`.
    """
    regions = _select_regions(images, scale_progress(progress, 0, 0.1))
    patches = _analyse_regions(images, regions, scale_progress(progress, 0.1, 0.6))
    plane_keys = [(region.image, region.plane) for region in regions]
    plane_indices = np.unique(plane_keys, axis=0, return_inverse=True)[1].ravel()
    rng = np.random.default_rng(_RANDOM_SEED)
    # The edge model and the feature groups are placeholders until they are fitted below.
    bank = FeatureBank(
        pyramid=_fit_pyramid(patches, get_hint_scale(images.model), settings, rng),
        edges=EdgeCostModel(1.0),
        leaf_classes=ClassHistograms(tree.counts[0], tree.smoothness),
        ancestry=_build_ancestry_matrix(tree),
        suggested_classes=ClassHistograms(tree.cut_tree(None)[1], tree.smoothness),
        base_classes=base_classes,
        is_multi_plane=bool(plane_indices.any()),
        feature_groups=(),
    )
    raw_patches = [RawFeatureMaps(bank, patch) for patch in patches]
    names = [name for name in FEATURE_GROUP_SPECS if _is_group_enabled(name, bank, settings)]
    groups = []
    maps_by_group = []
    for n_completed, name in enumerate(names):
        progress("Fitting texture features", 0.6 + 0.4 * n_completed / len(names))
        group, maps_by_patch = _fit_feature_group(name, raw_patches, plane_indices, rng)
        groups.append(group)
        maps_by_group.append(maps_by_patch)
    edges = EdgeCostModel.from_patches(
        [(raw.intensities, raw.compute_valid_fraction(raw.grids.fine)) for raw in raw_patches]
    )
    bank = replace(bank, edges=edges, feature_groups=tuple(groups))
    # Cache the maps that were just computed in the analysis of each patch.
    for index, (patch, raw) in enumerate(zip(patches, raw_patches, strict=True)):
        precomputed = [maps_by_patch[index] for maps_by_patch in maps_by_group]
        patch.get_or_compute(FEATURE_MAPS_KEY, bank, partial(FeatureMaps, bank, raw, precomputed))
    return _sample_patches(bank, regions, patches)


def sample_images(images: ImageSet, bank: FeatureBank, progress: Progress) -> FeatureSample:
    """Return a uniform sample of `images` with the features of `bank`, reporting to `progress`."""
    regions = _select_regions(images, scale_progress(progress, 0, 0.1))
    patches = _analyse_regions(images, regions, scale_progress(progress, 0.1, 1))
    return _sample_patches(bank, regions, patches)


def _select_regions(images: ImageSet, progress: Progress) -> list[SampleRegion]:
    extractor = images.model.predictor.clusters.extractor
    scale = get_hint_scale(images.model)
    probes = probe_images(images.rasters, extractor.signature, progress)
    cell_shapes = [Grids.from_scale(probe.pitch, scale).fine.cell_shape for probe in probes]
    regions = select_patches(probes, cell_shapes, extractor.normalisation, sample_fraction=1)
    count = min(len(regions), _MAX_PATCHES)
    return [regions[index * len(regions) // count] for index in range(count)]


def _analyse_regions(
    images: ImageSet, regions: Sequence[SampleRegion], progress: Progress
) -> list[Analysis]:
    patches = []
    for n_completed, region in enumerate(regions):
        progress("Filtering", n_completed / len(regions))
        tiling = images.get_tiling(region.image)
        patches.append(tiling.analyse_patch(Tile(region.plane, region.region)))
    return patches


def _sample_patches(
    bank: FeatureBank, regions: Sequence[SampleRegion], patches: Sequence[Analysis]
) -> FeatureSample:
    """Sample cells of `patches`, the analyses of `regions`, in proportion to their valid area."""
    areas = np.array([patch.features.weight.sum() for patch in patches])
    tables = []
    positions = []
    for region, patch, area in zip(regions, patches, areas, strict=True):
        feature_maps = get_feature_maps(bank, patch)
        count = math.ceil(_SAMPLE_CELL_COUNT * area / areas.sum())
        cells = sample_valid_cells(feature_maps, count, patch.local_region)
        tables.append(Examples.from_cells(feature_maps, cells))
        origin = [span.start for span in patch.padded_region]
        pixels = np.transpose(cells) * feature_maps.grids.fine.cell_shape + origin
        plane_keys = np.tile([region.image, region.plane], (len(pixels), 1))
        positions.append(np.hstack([plane_keys, pixels]))
    return FeatureSample(bank, Examples.from_concatenation(tables), np.vstack(positions))


def _fit_pyramid(
    patches: Sequence[Analysis], scale: float, settings: Settings, rng: Generator
) -> Pyramid:
    """Return the pyramid at `scale` for the channels of `patches`.

    Up to three channels are used unchanged. More are reduced to the principal components of their
    regional means.
    """
    is_colour = patches[0].predictor.clusters.extractor.normalisation.is_colour
    channel_matrix = np.eye(len(patches[0].features.channels), dtype=np.float32)
    if len(channel_matrix) > _MAX_FILTERED_CHANNELS:
        block_means = []
        for patch in patches:
            block_shape = patch.grid.round_to_cells(scale / 2)
            intensities = pool_mean(patch.features.intensities, block_shape, 1)
            block_means.append((intensities, pool_mean(patch.features.weight, block_shape)))
        sample = np.hstack(_sample_maps(block_means, rng))
        components, variances = _compute_principal_components(sample, _MAX_PYRAMID_CHANNELS)
        channel_matrix = as_float32(components / np.sqrt(max(variances[0], 1)))
    n_channels = len(channel_matrix)
    n_filtered = 1 if is_colour else min(n_channels, _MAX_FILTERED_CHANNELS)
    n_brightness_channels = 1 if is_colour else n_channels
    first_intensity_channel = n_brightness_channels if settings.ignore_brightness else 0
    return Pyramid(scale, channel_matrix, n_filtered, first_intensity_channel)


def _build_ancestry_matrix(tree: ClassTree) -> Floats:
    class_counts = np.clip(_ANCESTRY_CLASS_COUNTS, tree.min_classes, len(tree.ids)).tolist()
    leaf_sets = [leaves for count in class_counts for leaves in tree.get_members(count).values()]
    return as_float32([[leaf_id in leaves for leaf_id in tree.ids] for leaves in leaf_sets])


def _is_group_enabled(name: str, bank: FeatureBank, settings: Settings) -> bool:
    """Return whether the group `name` has input in `bank`, and is not excluded by `settings`."""
    if FEATURE_GROUP_SPECS[name].description in ("brightness", "local contrast"):
        return bank.pyramid.first_intensity_channel < len(bank.pyramid.channel_matrix)
    if name == "orientation":
        return not settings.rotation_invariant
    if name == BASE_CLASSES_GROUP:
        return bank.base_classes is not None
    return True


def _fit_feature_group(
    name: str, patches: Sequence[RawFeatureMaps], plane_indices: Indices, rng: Generator
) -> tuple[FeatureGroup, list[tuple[Floats, Grid]]]:
    """Fit the group `name`, and return it with its raw maps for each of `patches`.

    `plane_indices` identifies the plane of each patch.
    """
    sigma = SIGMAS.get(name, DEFAULT_SIGMA)
    textons = _fit_textons(name, patches, rng) if name in TEXTON_COUNTS else None
    maps_by_patch = map_parallel(lambda raw: raw.compute_group_maps(name, sigma, textons), patches)
    weighted_maps = [
        (maps, patch.compute_valid_fraction(grid))
        for patch, (maps, grid) in zip(patches, maps_by_patch, strict=True)
    ]
    patch_samples = _sample_maps(weighted_maps, rng)
    sample = np.hstack(patch_samples)
    identity = np.eye(len(sample), dtype=np.float32)
    if name == BASE_CLASSES_GROUP:
        return FeatureGroup(name, sigma, np.zeros(len(sample), np.float32), identity), maps_by_patch
    expansion = patches[0].bank.ancestry if name == "regions" else identity
    max_components = FEATURE_GROUP_SPECS[name].max_components
    components, variances = _compute_principal_components(expansion @ sample, max_components)
    basis = as_float32(components @ expansion / np.sqrt(variances.sum() + 1e-3))
    cell_planes = np.repeat(plane_indices, [cells.shape[1] for cells in patch_samples])
    basis = _compute_shrinkage_matrix(basis @ sample, cell_planes) @ basis
    return FeatureGroup(name, sigma, sample.mean(axis=1), basis, textons), maps_by_patch


def _compute_shrinkage_matrix(sample: Floats, cell_planes: Indices) -> Floats:
    """Return the matrix that shrinks the directions in which the plane means of `sample` differ.

    `cell_planes` has the plane of each column. Along those directions, the regression would learn
    the image of a stroke instead of its class.
    """
    means = [sample[:, cell_planes == plane].mean(axis=1) for plane in np.unique(cell_planes)]
    components, variances = _compute_principal_components(np.transpose(means), len(sample))
    return as_float32(components.T / np.sqrt(1 + _BETWEEN_PLANE_SHRINKAGE * variances) @ components)


def _fit_textons(name: str, patches: Sequence[RawFeatureMaps], rng: Generator) -> Textons:
    """Fit the codebook of the texton group `name` to `patches`, by k-means."""
    weighted_maps = []
    for patch in patches:
        responses, grid = patch.compute_texton_responses(name)
        weighted_maps.append((np.concatenate(responses), patch.compute_valid_fraction(grid)))
    points = np.hstack(_sample_maps(weighted_maps, rng)).T
    # The compressed invariants, which come first, have a wider range than the intensities.
    n_invariants = 6 * patches[0].bank.pyramid.n_filtered
    gains = np.where(np.arange(points.shape[1]) < n_invariants, 1, 1.3)
    points = as_float32(rng.permutation(points) * gains)
    labels = run_k_means(points, TEXTON_COUNTS[name], rng)
    centres = np.array([points[labels == label].mean(axis=0) for label in np.unique(labels)])
    return Textons(as_float32(centres * gains), as_float32(-0.5 * np.square(centres).sum(axis=1)))


def _sample_maps(weighted_maps: Sequence[tuple[Floats, Floats]], rng: Generator) -> list[Floats]:
    """Sample each ``(maps, weight)`` of `weighted_maps` by weight, with one column per cell."""
    total_weight = sum(float(weight.sum()) for _, weight in weighted_maps)
    samples = []
    for maps, weight in weighted_maps:
        count = max(1, math.ceil(_SAMPLE_CELL_COUNT * float(weight.sum()) / total_weight))
        flat_indices = sample_stratified(weight, count, rng)
        samples.append(maps.reshape(len(maps), -1).take(flat_indices, axis=1))
    return samples


def _compute_principal_components(sample: Floats, count: int) -> tuple[Floats, Floats]:
    """Return the first `count` principal axes of the columns of `sample`, and their variances."""
    eigenvalues, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(sample, bias=True)))
    components = eigenvectors.T[::-1][:count]
    variances = np.maximum(eigenvalues[::-1][:count], 0)
    return as_float32(components), as_float32(variances)
