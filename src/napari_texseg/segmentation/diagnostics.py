"""Report images that differ in exposure, or that are out of a model's distribution."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..core.arrays import Doubles
from ..core.image.collection import RasterList
from ..core.image.probes import group_probes_by_plane, probe_image, select_spaced_indices
from ..core.image.raster import Raster
from ..core.image.signature import ImageSignature
from ..core.parallel import limit_blas_threads
from .exposure.comparison import compute_quantiles, fit_gain_and_offset
from .exposure.matching import ExposureMatch, ExposureSearch
from .exposure.sample import PlaneSample
from .methods import METHODS
from .model import ImageLike, TextureModel
from .stages.features.exposure import Exposure
from .stages.features.extractor import Features
from .stages.mixture.posteriors import Posteriors

MIN_OUTLIER_FRACTION = 0.25
"""An image does not fit a model if more than this fraction of its area is an outlier."""
_MAX_WHITE_BALANCE_RATIO = 4
"""The largest ratio between the gains of RGB channels that a change of illuminant can cause."""
_MAX_COMPARED_PLANES = 16
_MAX_PLANES_PER_IMAGE = 3
_PROBES_PER_PLANE = 16


@dataclass(frozen=True)
class Finding:
    """A property of an image that can invalidate its labels.

    Attributes
    ----------
    kind
        ``"exposure"`` if a gain and an offset would explain a difference in intensity, which
        ``match_exposure=True`` would remove. ``"out_of_distribution"`` if they would not make the
        image fit the model.
    message
        A description for users.
    image_index
        The index of the image, or of the brighter of two images that differ.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> ts.diagnose_images([image, 2.0 * image])[0].image_index
    1
    """

    kind: Literal["exposure", "out_of_distribution"]
    message: str
    image_index: int


def diagnose_images(
    images: ImageLike | Sequence[ImageLike],
    model: TextureModel | None = None,
    *,
    channels: Sequence[int] | None = None,
) -> list[Finding]:
    """Check whether images differ in exposure, or do not fit a model.

    Only a bounded sample of each image is read.

    Parameters
    ----------
    images
        One image, or a sequence of images. Each is an array or a `Raster`.
    model
        If given, up to 3 planes of each image are compared with the model's training data.
        Otherwise, the intensities of up to 16 planes in total are compared with each other.
    channels
        The indices of the channels to compare if there is no `model`. Default: all.

    Returns
    -------
    list of Finding
        At most one for each image with `model`, and at most one in total without it.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> ts.diagnose_images([image, image[::-1]])
    []
    >>> ts.diagnose_images(0.5 * image, ts.fit(image))[0].kind
    'exposure'
    """
    rasters = RasterList(images, None, None, None)
    with limit_blas_threads():
        if model is None:
            findings = [_compare_planes(rasters, None if channels is None else tuple(channels))]
        else:
            findings = [_check_image(raster, index, model) for index, raster in enumerate(rasters)]
    return [finding for finding in findings if finding]


def diagnose_labelled_image(
    raster: Raster, model: TextureModel, outlier_fraction: float, exposures: Sequence[Exposure]
) -> list[Finding]:
    """Return the findings of `raster` under `model`, if its labelling gave cause to check.

    The check filters a sample again, so it runs only for a high `outlier_fraction`, or after a
    large correction in `exposures`, which can hide an out-of-distribution image.
    """
    is_corrected = any(exposure.is_large for exposure in exposures)
    if outlier_fraction <= MIN_OUTLIER_FRACTION and not is_corrected:
        return []
    return diagnose_images(raster, model)


def _compare_planes(rasters: RasterList, channels: tuple[int, ...] | None) -> Finding | None:
    """Return the largest difference between two planes that a gain and an offset explain."""
    if len(rasters) == 1 and rasters[0].n_planes == 1:
        return None
    planes = list(_generate_quantiles(rasters, channels))
    if len(planes) < 2:
        return None
    image_indices = [image_index for image_index, _ in planes]
    quantiles_by_channel = np.stack([quantiles for _, quantiles in planes], axis=1)
    for channel_index, quantiles in enumerate(quantiles_by_channel):
        brightness = quantiles[:, 0] + quantiles[:, -1]
        pairs = sorted(
            itertools.combinations(np.argsort(brightness).tolist(), 2),
            key=lambda pair: brightness[pair[0]] - brightness[pair[1]],
        )
        for darker, brighter in pairs:
            if transform := fit_gain_and_offset(quantiles[darker], quantiles[brighter]):
                channel = channel_index if channels is None else channels[channel_index]
                suffix = f" in channel {channel}" if len(quantiles_by_channel) > 1 else ""
                message = (
                    f"The {'images' if len(rasters) > 1 else 'frames'} differ in intensity as a "
                    f"gain of {transform[0]:.3g} and an offset of {transform[1]:.3g} would "
                    f"explain{suffix}. The cause can be the exposure or a real effect."
                )
                return Finding("exposure", message, image_indices[brighter])
    return None


def _generate_quantiles(
    rasters: RasterList, channels: tuple[int, ...] | None
) -> Iterator[tuple[int, Doubles]]:
    """Yield the image index and the intensity quantiles of evenly spaced planes of `rasters`."""
    indices = select_spaced_indices(len(rasters), _MAX_COMPARED_PLANES)
    max_plane_count = _MAX_COMPARED_PLANES // len(indices)
    signature = None
    for index in indices:
        raster = rasters[index]
        signature = signature or ImageSignature.from_raster(raster, channels)
        probe_count = _PROBES_PER_PLANE * min(raster.n_planes, max_plane_count)
        probes = probe_image(raster, signature, probe_count, index)
        for plane_probes in group_probes_by_plane(probes, max_plane_count):
            if (quantiles := compute_quantiles(plane_probes)) is not None:
                yield index, quantiles


def _check_image(raster: Raster, image_index: int, model: TextureModel) -> Finding | None:
    """Return the finding for the first sampled plane of `raster` that does not fit `model`."""
    predictor = model.predictor
    extractor = predictor.clusters.extractor
    thresholds = predictor.exposure or METHODS[model.reading].exposure_thresholds
    for plane in select_spaced_indices(raster.n_planes, _MAX_PLANES_PER_IMAGE):
        sample = PlaneSample.from_plane(extractor, raster, plane)
        if sample is None:
            continue
        features = sample.extract_features(extractor, Exposure())
        outlier_fraction = _measure_outlier_fraction(model, features)
        if outlier_fraction <= MIN_OUTLIER_FRACTION:
            continue
        match = ExposureSearch(thresholds, predictor.clusters, sample).find_best_match(features)
        if not _is_explained_by_exposure(match, extractor.normalisation.is_colour):
            message = (
                f"The image is out of distribution: {outlier_fraction:.0%} of its area is unlike "
                "the model's training images, so its labels are unreliable."
            )
            return Finding("out_of_distribution", message, image_index)
        if predictor.exposure is None:
            message = (
                "The image differs from the model's training images as a change of exposure would "
                f"explain ({match.exposure.describe()}). The cause can also be a real effect."
            )
            return Finding("exposure", message, image_index)
    return None


def _is_explained_by_exposure(match: ExposureMatch, is_colour: bool) -> bool:
    """Return whether `match` is a physically plausible correction under which the plane fits."""
    if not match.exposure or 1 - match.inlier_fraction > MIN_OUTLIER_FRACTION:
        return False
    # Independent gains can map a fluorescence channel and two channels of noise onto any colour.
    gains = match.exposure.gain
    return not is_colour or max(gains) <= _MAX_WHITE_BALANCE_RATIO * min(gains)


def _measure_outlier_fraction(model: TextureModel, features: Features) -> float:
    """Return the weighted fraction of the cells of `features` that lie in outlier areas."""
    posteriors = Posteriors(model.predictor.clusters, features)
    is_outlier = model.predictor.uncertainty.find_outlier_areas(posteriors)
    total_weight = features.weight.sum()
    return float(features.weight[is_outlier].sum() / total_weight) if total_weight else 0.0
