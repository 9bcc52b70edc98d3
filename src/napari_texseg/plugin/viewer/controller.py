"""The controller, which connects one session to one viewer and is shared by all views."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils.events import Event
from psygnal import Signal
from qtpy.QtCore import QTimer

import napari_texseg as ts

from ...core.errors import InputError
from ...file_io.refs import ImageRef
from ..state import maps
from ..state.history import History
from ..state.session import Session
from ..state.worker import Dispatch
from .description import get_source_file, read_cached_calibration
from .geometry import LayerGeometry
from .hints import HintLayers
from .inputs import InputSelection
from .navigation import ImageNavigator
from .pointer import PointerHandler
from .preview import Preview
from .results import ResultLayers
from .suggestion import AnnotationSuggester

type StudyUpdate = Callable[[ts.Study, ImageRef, ts.Progress], ts.Study]
"""Returns the next version of a study, given the reference of the selected image in it."""

_DISCARD_TRAINING_PROMPT = (
    "This model was trained on other images, and Run replaces it with unsupervised clusters. "
    "Discard the trained model? To keep it, answer No and click Apply this model."
)


def _has_unrepeatable_training(study: ts.Study) -> bool:
    """Return whether the model of `study` is trained, but `study` has no strokes to retrain it."""
    is_trained = study.model is not None and study.model.is_hinted
    return is_trained and not any(image.strokes for image in study.images)


class Controller:
    """Owns the session and the viewer components, and implements the actions that span them.

    Parameters
    ----------
    viewer
        The napari viewer.
    dispatch
        Queues a call for the main thread.
    confirm
        Asks the user a question, and returns whether the answer is yes.
    """

    viewport_changed = Signal()
    """Emitted when the camera or the displayed slice changes."""
    fitted = Signal()
    """Emitted when Run has produced a new model."""
    restored = Signal()
    """Emitted when a saved study has been opened."""

    def __init__(
        self, viewer: ViewerModel, dispatch: Dispatch, confirm: Callable[[str], bool]
    ) -> None:
        self.viewer = viewer
        self.confirm = confirm
        self.options: dict[str, Any] = {}
        self.session = Session(dispatch)
        self.inputs = InputSelection(viewer, self.session)
        self.results = ResultLayers(viewer, self.session, self.inputs)
        self.hints = HintLayers(viewer, self.session, self.inputs, self.results)
        self.pointer = PointerHandler(viewer, self.session, self.inputs)
        self.preview = Preview(viewer, self.session, self.inputs, self.results)
        self.navigator = ImageNavigator(viewer, self.session, self.inputs, self.results)
        self.suggester = AnnotationSuggester(viewer, self.session, self.inputs)
        self._task_layers: tuple[Image, ...] = ()

        self.inputs.get_source_layers = self._get_source_layers
        self.session.image_opened.connect(self._update_viewport)
        self.session.task_worker.changed.connect(self._on_task_changed)
        self.hints.changed.connect(self.inputs.refresh, max_args=0)
        camera = viewer.scene.camera.events
        dims = viewer.dims.events
        for emitter in (camera.center, camera.zoom, dims.point, dims.ndisplay, dims.order):
            emitter.connect(self._update_viewport)
        # napari references a lambda strongly, which keeps the study alive as long as the viewer.
        viewer.layers.events.removed.connect(lambda event: self._on_layer_removed(event))
        viewer.layers.events.removing.connect(self._make_canvas_current, position="first")

    @property
    def geometry(self) -> LayerGeometry | None:
        """The geometry of the session's current image."""
        return self.inputs.current_geometry

    def fit_model(self, selected_only: bool = False) -> None:
        """Fit a model to the selected image and, unless `selected_only`, the rest of its study."""
        settings = ts.Settings(**self.options)
        history = self.inputs.history or History(ts.Study())
        would_lose_training = _has_unrepeatable_training(history.current)
        if would_lose_training and not self.confirm(_DISCARD_TRAINING_PROMPT):
            return

        def fit_study(study: ts.Study, ref: ImageRef, progress: ts.Progress) -> ts.Study:
            raster = study.evaluator.get_levels(ref)[study[ref].read.level or 0]
            if not selected_only:
                return study.fit(settings, like=raster, progress=progress)
            model = ts.fit(raster, settings=settings, progress=progress)
            return _adopt_and_train(study, model, progress)

        def report_outcome() -> None:
            assert self.session.study is not None
            excluded = self.session.study.document.fit_failures
            remarks = [f"Excluded {ref.name}: {reason}" for ref, reason in excluded.items()]
            self.report_class_count(*remarks)
            self.fitted.emit()

        self._update_with_selection(fit_study, "Starting", history, report_outcome)

    def apply_model(self) -> None:
        """Add the selected image to the study, and label it with the present model."""
        self._update_with_selection(
            lambda study, *_: study, "Labelling", self.session.history, self.report_class_count
        )

    def apply_image_options(self, for_all: Sequence[str] = (), **changes: object) -> None:
        """Store the options entered for the selected image, if it is in the session's study.

        `changes` sets further fields of its `StudyImage`. `for_all` names the fields of
        `ReadOptions`, or ``"mask"``, to copy from it to every image.
        """

        def update_images(study: ts.Study, ref: ImageRef, _: ts.Progress) -> ts.Study:
            if changes:
                study = study.with_image(ref, **changes)
            return _copy_options_to_all(study, ref, for_all) if for_all else study

        history = self.session.history
        if history is not None and self.inputs.history is history and not self.inputs.error_message:
            self.navigator.check_is_idle()
            self._update_with_selection(update_images, "Labelling", history)

    def load_model(self, path: Path) -> None:
        """Load the model file `path`, and apply it to the selected image if there is one."""

        def adopt_file(study: ts.Study, *_: object) -> ts.Study:
            return study.adopt(ts.load(path))

        def report_outcome() -> None:
            self.session.message_posted.emit(f"Loaded {path.name}.")

        history = self.inputs.history or History(ts.Study())
        if self.inputs.error_message is None:
            self._update_with_selection(adopt_file, "Labelling", history, report_outcome)
            return
        ref = self.session.ref
        self.session.start_step(
            lambda study, _: (adopt_file(study), ref),
            "Loading",
            self.session.history or history,
            after_show=report_outcome,
        )

    def adopt_model(self, model: ts.TextureModel) -> None:
        """Replace the study's model with `model`, and train it on the existing strokes."""
        ref = self.session.ref
        self.navigator.check_is_idle()
        self.session.start_step(
            lambda study, progress: (_adopt_and_train(study, model, progress), ref),
            "Labelling",
            after_show=self.report_class_count,
        )

    def show_image(self, index: int, after_show: Callable[[], object] = lambda: None) -> None:
        """Display the image at `index` unless it is the current one, then call `after_show`."""
        if index == self.session.index and self.session.tiled_image is not None:
            after_show()
        else:
            self.navigator.show_image(index, after_show)

    def show_suggestion(self) -> None:
        """Navigate to the best location for the next annotation, and activate the brush."""
        self.suggester.find_suggestion(self.show_image, self.hints.activate_brush)

    def report_class_count(self, *remarks: str) -> None:
        """Post the suggested class count as a message, followed by one line for each remark."""
        model = self.session.model
        if model is None:
            return
        count = model.suggested_classes
        text = f"{count} classes suggested." if count > 1 else "One class: a single texture."
        self.session.message_posted.emit("\n".join([text, *remarks]))

    def suggest_output_path(self, suffix: str) -> Path:
        """Return a default path that ends in `suffix`, next to the current image's file if any."""
        if self.geometry is None:
            return Path(suffix)
        file = get_source_file(self.geometry.layer)
        if file is not None:
            return file.path.with_name(f"{file.stem}_{suffix}")
        name = self.geometry.layer.name.replace("/", "_") or "image"
        return Path(f"{name}_{suffix}")

    def _update_with_selection(
        self,
        update: StudyUpdate,
        stage: str,
        history: History | None,
        after_show: Callable[[], object] = lambda: None,
    ) -> None:
        """Add a snapshot of the selected image to the study of `history`, then apply `update`."""
        assert history is not None
        snapshot = self.inputs.take_snapshot()
        geometry = self.inputs.get_geometry()
        existing_ref = self.inputs.find_ref(history)

        def add_and_update(study: ts.Study, progress: ts.Progress) -> tuple[ts.Study, ImageRef]:
            study, ref = snapshot.add_to_study(study, existing_ref)
            if history.source and snapshot.options.axes and not study[ref].held:
                study = _propagate_axes(study, snapshot.options.axes)
            return update(study, ref, progress), ref

        def register_layers(ref: ImageRef | None) -> None:
            assert ref is not None
            self.inputs.register_layers(geometry, history, ref)

        self.session.start_step(add_and_update, stage, history, register_layers, after_show)
        self._task_layers = geometry.layers

    def _get_source_layers(self, layer: Layer) -> tuple[Image, ...]:
        owners = (self.results, self.hints, self.preview, self.suggester)
        return tuple(image for owner in owners for image in owner.get_source_layers(layer))

    def _update_viewport(self, *_: object) -> None:
        self.viewport_changed.emit()
        image = self.session.tiled_image
        geometry = self.geometry
        if image is None or geometry is None:
            return
        if geometry.layer.ndim == len(geometry.axes) <= self.viewer.dims.ndim:
            self.session.renderer.set_viewport(geometry.compute_viewport(self.viewer, image.raster))

    def _make_canvas_current(self, *_: object) -> None:
        """Make the canvas's OpenGL context current before a layer is removed.

        napari frees the layer's textures in the current context. If that is another one, a later
        draw crashes the process.
        """
        window = getattr(self.viewer, "window", None)
        if window is not None:
            window._qt_viewer.canvas.native.makeCurrent()

    def _on_layer_removed(self, event: Event) -> None:
        if event.value in self._task_layers:
            self.session.task_worker.cancel()
        # Deferred, because napari may be in the middle of removing several layers.
        QTimer.singleShot(0, self._close_image_if_removed)

    def _close_image_if_removed(self) -> None:
        if self.geometry is None:
            return
        layers = self.geometry.layer, self.results.get_layer(maps.CLASSES)
        if not any(layer in self.viewer.layers for layer in layers):
            self.session.close_image()

    def _on_task_changed(self) -> None:
        if not self.session.task_worker.is_busy():
            self._task_layers = ()


def _adopt_and_train(study: ts.Study, model: ts.TextureModel, progress: ts.Progress) -> ts.Study:
    return study.adopt(model).learn(study.document.only_painted, progress=progress)


def _copy_options_to_all(study: ts.Study, ref: ImageRef, names: Sequence[str]) -> ts.Study:
    """Copy the read options in `names`, and the mask if it is named, from `ref` to every image."""
    source = study[ref]
    options = {name: getattr(source.read, name) for name in names if name != "mask"}
    for image in study.images:
        mask = source.mask if "mask" in names else image.mask
        study = study.with_image(image.ref, read=replace(image.read, **options), mask=mask)
    return study


def _propagate_axes(study: ts.Study, axes: str) -> ts.Study:
    """Set `axes` on every readable image of `study` that has the same number of dimensions."""
    for image in study.images:
        if image.read.axes == axes:
            continue
        with suppress(InputError):
            if len(read_cached_calibration(image.ref).shape) == len(axes):
                study = study.with_image(image.ref, read=replace(image.read, axes=axes))
    return study
