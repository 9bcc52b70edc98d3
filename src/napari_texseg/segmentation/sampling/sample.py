"""Extract the features of the patches that a model is fitted to."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...core.arrays import RandomGenerator, combine_maps
from ...core.errors import InputError
from ...core.image.probes import SampleRegion
from ...core.image.raster import Raster
from ...core.parallel import Progress, imap_parallel, scale_progress
from ..exposure.matching import ExposureThresholds
from ..exposure.normalisation import PlaneKey, normalise_exposures
from ..exposure.sample import PlaneSample
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import FeatureExtractor, Features
from ..stages.features.grid import Grid
from ..stages.mixture.cluster_model import ClusterModel
from ..stages.mixture.fitting import sample_patch_cells
from ..stages.mixture.projection import compute_max_autocorrelation_factors
from .patches import select_patches
from .survey import ImageSurvey

FitPilot = Callable[[FeatureExtractor, Sequence[Features]], ClusterModel]

MAX_FEATURES = 24
"""More features are projected to fewer, because the cost of a mixture is quadratic in them."""
_PROJECTED_FEATURES = 16


@dataclass(frozen=True, eq=False)
class Sample:
    """The sampled `regions` of `images`, with the features of each region in `patches`."""

    images: Sequence[Raster]
    extractor: FeatureExtractor
    regions: Sequence[SampleRegion]
    patches: list[Features]


def sample_features(
    survey: ImageSurvey,
    extractor: FeatureExtractor,
    thresholds: ExposureThresholds | None,
    fit_pilot: FitPilot,
    rng: RandomGenerator,
    progress: Progress,
) -> Sample:
    """Select patches from the probes of `survey`, and extract their features.

    If `thresholds` is given, first normalise the intensities of each plane against the mixture
    that `fit_pilot` fits to a reference plane.
    """
    _check_image_size(survey.shape, extractor)
    cell_shapes = [
        Grid.from_pitch(probe.pitch, extractor.bin_size, extractor.cell_size).cell_shape
        for probe in survey.probes
    ]
    regions = select_patches(survey.probes, cell_shapes, extractor.normalisation)
    sample = Sample(survey.images, extractor, regions, [])
    if len(extractor.names) > MAX_FEATURES:
        sample = _reduce_dimensions(sample, rng, scale_progress(progress, 0, 0.3))
    exposures: dict[PlaneKey, Exposure] = {}
    if thresholds:
        sample, exposures = _estimate_exposures(
            sample, thresholds, fit_pilot, scale_progress(progress, 0.3, 0.6)
        )
    patches = sample.patches or list(
        _extract_features(sample, scale_progress(progress, 0.6, 1), exposures)
    )
    return replace(sample, patches=patches)


def _estimate_exposures(
    sample: Sample, thresholds: ExposureThresholds, fit_pilot: FitPilot, progress: Progress
) -> tuple[Sample, dict[PlaneKey, Exposure]]:
    """Return `sample` with an adapted extractor, and the relative exposure of each plane."""
    planes = {(location.image, location.plane): location for location in sample.regions}
    if len(planes) < 2:
        return sample, {}
    results = _map_regions(
        sample,
        [*planes.values()],
        lambda raster, location: PlaneSample.from_plane(sample.extractor, raster, location.plane),
    )
    plane_samples = {key: result for key, result in zip(planes, results, strict=True) if result}

    def fit_to_plane(extractor: FeatureExtractor, key: PlaneKey) -> ClusterModel:
        # A mixture fitted to a sparse sample would classify all other planes as outliers.
        image_index, plane = key
        dense_sample = PlaneSample.from_plane(
            extractor, sample.images[image_index], plane, dense=True
        )
        features = (dense_sample or plane_samples[key]).extract_features(extractor, Exposure())
        return fit_pilot(extractor, [features])

    extractor, exposures = normalise_exposures(
        sample.extractor, plane_samples, thresholds, fit_to_plane, progress
    )
    return replace(sample, extractor=extractor), exposures


def _map_regions[Result](
    sample: Sample,
    locations: Sequence[SampleRegion],
    function: Callable[[Raster, SampleRegion], Result],
) -> Iterator[Result]:
    """Apply `function` to `locations` in parallel. Each image is rasters once, a few at a time."""
    by_image = itertools.groupby(locations, lambda location: location.image)
    rasters = ((sample.images[index], group) for index, group in by_image)
    jobs = ((raster, location) for raster, group in rasters for location in group)
    # A single job is passed as a list, so that it can parallelise internally.
    return imap_parallel(
        lambda job: function(*job), jobs if len(locations) > 1 else list(jobs), prefetch_count=1
    )


def _check_image_size(shape: tuple[int, ...], extractor: FeatureExtractor) -> None:
    pitch = extractor.signature.training_pitch
    min_lengths = [math.ceil(max(extractor.scale, 8) / step) for step in pitch[-2:]]
    if any(length < min_length for length, min_length in zip(shape[-2:], min_lengths, strict=True)):
        raise InputError(
            f"The image is {' x '.join(map(str, shape))} pixels, but scale={extractor.scale:.3g} "
            f"requires at least {max(min_lengths)} on each side. "
            "Use a larger crop or a smaller scale."
        )


def _extract_features(
    sample: Sample, progress: Progress, exposures: Mapping[PlaneKey, Exposure]
) -> Iterator[Features]:
    """Yield the features of each region of `sample`, normalised by `exposures`."""

    def extract_region(raster: Raster, location: SampleRegion) -> Features:
        exposure = exposures.get((location.image, location.plane), Exposure())
        features = sample.extractor.extract_from_region(
            raster, location.plane, location.region, exposure
        )
        return features if len(sample.regions) == 1 else features.drop_pixel_data()

    progress("Filtering", 0)
    for done_count, features in enumerate(_map_regions(sample, sample.regions, extract_region), 1):
        progress("Filtering", done_count / len(sample.regions))
        yield features


def _reduce_dimensions(sample: Sample, rng: RandomGenerator, progress: Progress) -> Sample:
    """Return `sample` with an extractor that projects onto the maximum autocorrelation factors.

    The features of a single patch are retained, so that it is not filtered again.
    """
    cell_samples = []
    count = 16384 // len(sample.regions)
    for patch in _extract_features(sample, progress, {}):
        cell_samples.append(sample_patch_cells(patch, count, sample.extractor.scale, rng))
    features, neighbour_features, _ = (np.hstack(part) for part in zip(*cell_samples, strict=True))
    projection, _ = compute_max_autocorrelation_factors(
        features, neighbour_features, _PROJECTED_FEATURES
    )
    sample = replace(sample, extractor=replace(sample.extractor, projection=projection))
    if len(sample.regions) > 1:
        return sample
    return replace(sample, patches=[replace(patch, values=combine_maps(projection, patch.values))])
