"""The top level of the method: extract features, fit clusters, and group them into a class tree.

It follows R. Manduchi, "A cluster grouping technique for texture segmentation". The default method
first selects a segmentation mode. `methods.py` lists the stages that differ between the modes.
"""

from collections.abc import Sequence
from functools import partial

from ..core.image.collection import RasterList
from ..core.image.raster import Array, Raster
from ..core.parallel import Progress, ignore_progress, limit_blas_threads, scale_progress
from .deduplication import deduplicate_models
from .hints.annotations import has_annotations
from .inference.analysis import Analysis
from .inference.halos import compute_tile_shape
from .inference.predictor import Predictor
from .inference.uncertainty import UncertaintyParameters
from .methods import METHODS, SURVEY_FUNCTIONS
from .model import ImageLike, PerImage, Spacing, TextureModel
from .sampling.sample import sample_features
from .sampling.survey import ImageSurvey
from .settings import Settings, resolve_settings
from .stages.grouping.mode_selection import (
    ModeSelection,
    list_alternative_modes,
    resolve_mode_settings,
    select_mode,
)


def fit(
    images: ImageLike | Sequence[ImageLike],
    *,
    settings: Settings | None = None,
    axes: PerImage[str] = None,
    spacing: PerImage[Sequence[float]] = None,
    mask: PerImage[Array] = None,
    hints: PerImage[Array] = None,
    progress: Progress | None = None,
) -> TextureModel:
    """Fit a texture model to a bounded sample of one or more images.

    Parameters
    ----------
    images
        One image, or a sequence of images. Each is an array or a `Raster`. A sequence is read
        one image at a time.
    settings
        The options of the fit. Default: ``Settings()``.
    axes, spacing, mask
        As for `Raster.of`. With a sequence of images, each may be a list with one entry per
        image.
    hints
        Integer annotations of the labels' shape, 0 where unannotated. Each value becomes a
        class.
    progress
        Called with a stage name and the completed fraction. Raise from it to cancel.

    Returns
    -------
    TextureModel
        The fitted model.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> ts.fit(image).suggested_classes
    2
    """
    settings = resolve_settings(settings)
    rasters = RasterList(images, axes, spacing, mask, hints)
    model, _ = _fit_model(rasters, settings, progress or ignore_progress)
    return model


def segment(
    image: ImageLike,
    n_classes: int | None = None,
    *,
    settings: Settings | None = None,
    axes: str | None = None,
    spacing: Spacing = None,
    mask: Array | None = None,
    hints: Array | None = None,
    progress: Progress | None = None,
) -> Array:
    """Segment an image by texture: `fit`, then `TextureModel.predict`.

    Parameters
    ----------
    image
        The image: an array, or a `Raster`.
    n_classes
        The number of classes. Default: estimated from the image.
    settings
        The options of the fit. Default: ``Settings()``.
    axes, spacing, mask
        As for `Raster.of`.
    hints
        Integer annotations of the labels' shape, 0 where unannotated. Each value becomes a
        class.
    progress
        Called with a stage name and the completed fraction. Raise from it to cancel.

    Returns
    -------
    Array
        The class ids, from 1, in the image's shape without the channel axis. Pixels without
        data are 0.

    Examples
    --------
    >>> image, truth = ts.synthetic.halves()
    >>> ts.synthetic.agreement(truth, ts.segment(image)) > 0.95
    True
    """
    settings = resolve_settings(settings)
    raster = Raster.of(image, axes, spacing, mask)
    rasters = RasterList(raster, None, None, None, hints)
    model, patches = _fit_model(rasters, settings, scale_progress(progress, 0, 0.8))
    is_single_tile = (
        len(patches) == 1
        and raster.n_planes == 1
        and patches[0].region == raster.full_region
        and compute_tile_shape(model.predictor, raster) == raster.shape
    )
    if model.is_hinted or raster.is_lazy or not is_single_tile:
        predict_progress = scale_progress(progress, 0.8, 1)
        return model.predict(raster, n_classes, hints=hints, progress=predict_progress)
    # The fit's only patch is the whole image, so reuse its features.
    with limit_blas_threads():
        annotations = None if hints is None else raster.to_planes(hints)[0]
        labels = patches[0].labels(model.classes(n_classes), annotations)
        return raster.to_label_shape(labels[None])


def alternatives(
    images: ImageLike | Sequence[ImageLike],
    *,
    settings: Settings | None = None,
    axes: PerImage[str] = None,
    spacing: PerImage[Sequence[float]] = None,
    mask: PerImage[Array] = None,
    hints: PerImage[Array] = None,
    progress: Progress | None = None,
    first: TextureModel | None = None,
) -> list[TextureModel]:
    """Fit one model for each segmentation mode that gives clearly different labels.

    Parameters
    ----------
    images
        One image, or a sequence of images. Each is an array or a `Raster`.
    settings
        The options of the fit. Default: ``Settings()``.
    axes, spacing, mask
        As for `Raster.of`. With a sequence of images, each may be a list with one entry per
        image.
    hints
        Integer annotations of the labels' shape, 0 where unannotated. Each value becomes a
        class.
    progress
        Called with a stage name and the completed fraction. Raise from it to cancel.
    first
        The result of `fit` for the same arguments, if available. It is not fitted again.

    Returns
    -------
    list of TextureModel
        Up to four models. The first is that of `fit`, followed by a nearly tied mode if there
        is one. Modes that conflict with `settings` or duplicate an earlier model are
        excluded.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> models = ts.alternatives(image)
    >>> models[0].reading == ts.fit(image).reading, len(models) > 1
    (True, True)
    """
    settings = resolve_settings(settings)
    rasters = RasterList(images, axes, spacing, mask, hints)
    steps = (scale_progress(progress, index / 5, (index + 1) / 5) for index in range(5))
    with limit_blas_threads():
        survey, selection = _survey_and_choose_mode(rasters, settings, next(steps))
        if first is None:
            first, _ = _fit_with_mode(rasters, survey, selection, settings, next(steps))
        models = [first]
        modes = list_alternative_modes(selection, settings, survey.scale, survey.min_side_length)
        for mode in modes:
            model, _ = _fit_with_mode(rasters, survey, ModeSelection(mode), settings, next(steps))
            models.append(model)
        return deduplicate_models(models, survey)


def find_clusters(
    survey: ImageSurvey, reading: str, settings: Settings, progress: Progress
) -> list[Analysis]:
    """Fit a mixture with more clusters than textures to the features of a sample of `survey`.

    `reading` is the segmentation mode. Return one analysis for each sampled patch.
    """
    method = METHODS[reading]
    settings = resolve_mode_settings(reading, settings, survey.scale)
    rng = method.create_generator(settings.seed)
    scale = settings.scale or survey.scale
    thresholds = method.exposure_thresholds if settings.match_exposure else None
    fit_pilot = partial(
        method.fit_pilot, n_clusters=settings.n_clusters, rng=rng, progress=ignore_progress
    )
    filter_progress = scale_progress(progress, 0, 0.7)
    cluster_progress = scale_progress(progress, 0.7, 1)

    extractor = method.design_features(survey.signature, survey.normalisation, scale, settings)
    sample = sample_features(survey, extractor, thresholds, fit_pilot, rng, filter_progress)
    clusters = method.fit_clusters(
        sample.extractor, sample.patches, settings.n_clusters, rng, cluster_progress
    )

    sigma = settings.sigma or 1.25 * scale
    labeller = method.design_labeller(sample)
    predictor = Predictor(thresholds, clusters, sigma, labeller, UncertaintyParameters())
    return [
        Analysis(predictor, patch, sample_region.region, sample_region.region)
        for patch, sample_region in zip(sample.patches, sample.regions, strict=True)
    ]


def _fit_model(
    images: RasterList, settings: Settings, progress: Progress
) -> tuple[TextureModel, list[Analysis]]:
    with limit_blas_threads():
        survey, choice = _survey_and_choose_mode(images, settings, scale_progress(progress, 0, 0.1))
        return _fit_with_mode(images, survey, choice, settings, scale_progress(progress, 0.1, 1))


def _survey_and_choose_mode(
    images: RasterList, settings: Settings, progress: Progress
) -> tuple[ImageSurvey, ModeSelection]:
    """Survey `images` and select the segmentation mode."""
    survey = SURVEY_FUNCTIONS[settings.method](images, settings, progress)
    return survey, select_mode(survey.probes, survey.normalisation, survey.scale, settings)


def _fit_with_mode(
    images: RasterList,
    survey: ImageSurvey,
    choice: ModeSelection,
    settings: Settings,
    progress: Progress,
) -> tuple[TextureModel, list[Analysis]]:
    """Fit the clusters, group them into a class tree, and train on the annotations, if any."""
    is_annotated = any(map(has_annotations, images.hints))
    unsupervised = scale_progress(progress, 0, 0.6 if is_annotated else 1)
    patches = find_clusters(survey, choice.reading, settings, scale_progress(unsupervised, 0, 0.6))
    tree = METHODS[choice.reading].group_clusters(patches, scale_progress(unsupervised, 0.6, 1))
    model = TextureModel(settings, patches[0].predictor, tree, choice=choice)
    if is_annotated:
        model = model.with_hints(
            images, list(images.hints), progress=scale_progress(progress, 0.6, 1)
        )
    progress("Grouping clusters", 1)
    return model, patches
