"""The changes to a study that read pixels: fitting, adopting a model and learning strokes."""

from dataclasses import replace

from ...core.errors import InputError
from ...core.image.raster import Raster
from ...core.legend import Style
from ...core.parallel import Progress, scale_progress
from ...segmentation.model import TextureModel
from ...segmentation.pipeline import alternatives
from ...segmentation.settings import Settings, resolve_settings
from ..batch.fitting import fit_inputs, prepare_fit
from ..labelling.jobs import SegmentationConfig
from .cache import StudyCache
from .class_editing import set_model, transfer_to_model
from .document import StudyDocument
from .matching import match_classes


def fit_model(
    document: StudyDocument,
    cache: StudyCache,
    settings: Settings | None = None,
    n_classes: int | None = None,
    like: Raster | None = None,
    progress: Progress | None = None,
) -> StudyDocument:
    """Fit a new model to all images of `document` and learn the strokes. See `Study.fit`."""
    if not document.images:
        raise InputError("The study has no image to fit. Add files, directories or glob patterns.")
    if settings is None and document.model:
        settings = document.model.settings
    fit_progress = scale_progress(progress, 0, 0.8)
    fitted = fit_inputs(document.images, resolve_settings(settings), like, fit_progress)
    model = fitted.model

    learn_progress = scale_progress(progress, 0.8, 1)
    stroke_ids = document.get_painted_ids("strokes")
    old_ids = set(document.config.classes.ids) if document.model else set()
    if len(stroke_ids) > 1 and (document.only_painted or stroke_ids >= old_ids):
        document = _learn_from_base(document, cache, model, None, True, learn_progress)
        if n_classes is not None:
            document = set_model(document, document.config.model, n_classes)
    else:
        if old_ids and n_classes is None and _depends_on_class_ids(document):
            n_classes = min(max(len(old_ids), model.min_classes), model.max_classes)
        document = adopt_model(document, model, n_classes)
        if stroke_ids:
            document = learn_strokes(document, cache, progress=learn_progress)
    return replace(document, fit_failures=fitted.failures, fit_notes=fitted.notes)


def fit_alternatives(
    document: StudyDocument,
    settings: Settings | None = None,
    *,
    first: TextureModel | None = None,
    progress: Progress | None = None,
) -> list[TextureModel]:
    """Return the `alternatives` for all images of `document`, ignoring the strokes."""
    prepared = prepare_fit(
        document.images, resolve_settings(settings), None, scale_progress(progress, 0, 0.1)
    )
    return alternatives(
        prepared.rasters,
        settings=prepared.settings,
        progress=scale_progress(progress, 0.1, 1),
        first=first,
    )


def adopt_model(
    document: StudyDocument, model: TextureModel, n_classes: int | None = None
) -> StudyDocument:
    """Switch to `model`, matching its classes at `n_classes` to the current ones."""
    new_config = SegmentationConfig(model, model.classes(n_classes))
    if document.model is None:
        matches = {class_id: class_id for class_id in new_config.classes.ids}
    elif _depends_on_class_ids(document):
        matches = match_classes(document.config, new_config, document.images)
    else:
        matches = {}
    document = transfer_to_model(document, model, n_classes, matches)
    return replace(document, base=None, only_painted=False)


def learn_strokes(
    document: StudyDocument,
    cache: StudyCache,
    only_painted: bool | None = None,
    progress: Progress | None = None,
) -> StudyDocument:
    """Train the model on the strokes of all images. See `Study.learn` for `only_painted`."""
    base = document.config.model
    n_classes = document.n_classes
    # If the tree is cut at another class count than the learned one, strokes correct that cut.
    has_strokes = bool(document.get_painted_ids("strokes"))
    is_learned_cut = n_classes == base.suggested_classes or not has_strokes
    if only_painted is None:
        only_painted = document.only_painted and is_learned_cut
    if document.base and is_learned_cut:
        base = document.base
        n_classes = document.base_classes
    return _learn_from_base(document, cache, base, n_classes, only_painted, progress)


def _learn_from_base(
    document: StudyDocument,
    cache: StudyCache,
    base: TextureModel,
    n_classes: int | None,
    only_painted: bool,
    progress: Progress | None,
) -> StudyDocument:
    """Train `base`, cut at `n_classes`, on the strokes, and store both models in the document."""
    stroke_ids = document.get_painted_ids("strokes")
    if not stroke_ids:
        document = _transfer_with_same_ids(document, base, n_classes)
        return replace(document, base=None, only_painted=only_painted)

    config = SegmentationConfig(base, base.classes(n_classes))
    arguments = cache.build_hint_inputs(config, document.images).arguments
    if only_painted and len(stroke_ids) > 1:
        model = base.with_hints(progress=progress, **arguments)
    else:
        model = base.with_corrections(n_classes=n_classes, progress=progress, **arguments)
    document = _transfer_with_same_ids(document, model, None)
    return replace(document, base=base, base_classes=n_classes, only_painted=only_painted)


def _transfer_with_same_ids(
    document: StudyDocument, model: TextureModel, n_classes: int | None
) -> StudyDocument:
    old_ids = document.get_painted_ids("strokes")
    if document.model:
        old_ids.update(document.classes.ids)
    matches = {class_id: class_id for class_id in old_ids.intersection(model.class_ids(n_classes))}
    return transfer_to_model(document, model, n_classes, matches)


def _depends_on_class_ids(document: StudyDocument) -> bool:
    """Return whether `document` has styles, strokes, edits or answers that refer to classes."""
    is_styled = any(style != Style.create_default(style.id) for style in document.classes.styles)
    return bool(is_styled or document.check or document.get_painted_ids("strokes", "edits"))
