"""The session: the state that all views share."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from psygnal import Signal

import napari_texseg as ts

from ...core.cache import BoundedCache
from ...core.errors import InputError
from ...core.parallel import Progress, scale_progress
from ...file_io.pyramid_buffer import is_large_shape
from ...file_io.refs import ImageRef
from . import maps
from .cache_keys import get_feature_key, get_label_key
from .errors import UnavailableError
from .history import History
from .maps import MapKind, MapSelection
from .outputs import ResultSnapshot
from .render_buffer import RenderBuffer, render_image
from .renderer import TileRenderer
from .tiled_image import TiledImage, contains_image
from .worker import Dispatch, Worker

if TYPE_CHECKING:
    from ...workflows.labelling.keys import FeatureKey, LabelKey
    from ...workflows.study.study import Study

type StudyStep = Callable[[ts.Study, Progress], tuple[ts.Study, ImageRef | None]]
"""A slow computation that returns the next version of a study, and the image to display."""

_STEP_PROGRESS_FRACTION = 0.7
_MAX_CACHED_IMAGES = 3
_TRAINING_KEY = "training"
_PREFETCH_KEY = "prefetch"
_DEFAULT_MAP_KINDS = MapKind.CLUSTER_POSTERIOR, MapKind.REGULARISED_CLASS_POSTERIOR


class _PreparedImage(NamedTuple):
    """An image that is ready for display. Its `buffers` are reusable while `label_key` matches."""

    tiled_image: TiledImage
    buffers: list[RenderBuffer]
    label_key: LabelKey | None


class _StepResult(NamedTuple):
    """The result of a `StudyStep`, with the prepared image or the error from labelling it."""

    study: Study  # NamedTuple evaluates annotations, so ``ts.Study`` would import the method.
    ref: ImageRef | None
    prepared: _PreparedImage | None = None
    error: InputError | None = None


class Session:
    """A study with its history, its current image and the background work on it.

    The state changes only after a request has succeeded, so cancelling has no side effects.

    Parameters
    ----------
    dispatch
        Queues a call for the main thread.

    Attributes
    ----------
    ref
        The current image, which is the one on screen.
    tiled_image
        Its tiles, or None if it has no result.
    selected_map
        The map that is displayed in place of the classes, or None.
    map_selections
        The last selected map of each role.
    task_worker
        Runs the tasks that the user waits for, with a progress bar.
    interactive_worker
        Runs the requests that need low latency, such as training on new strokes.
    render_worker
        Computes exact tiles and tables.
    background_worker
        Computes results that may be needed later.
    """

    image_opened = Signal()
    """Emitted when `tiled_image` is replaced or cleared, before `changed`."""
    changed = Signal()
    map_selected = Signal()
    message_posted = Signal(str)
    failed = Signal(Exception)

    def __init__(self, dispatch: Dispatch) -> None:
        self.history: History | None = None
        self.ref: ImageRef | None = None
        self.tiled_image: TiledImage | None = None
        self.selected_map: MapSelection | None = None
        self.map_selections: dict[str, MapSelection] = {}
        self.task_worker = Worker(dispatch)
        self.interactive_worker = Worker(dispatch)
        self.render_worker = Worker(dispatch)
        self.background_worker = Worker(dispatch)
        self.workers = [
            self.task_worker,
            self.interactive_worker,
            self.render_worker,
            self.background_worker,
        ]
        for worker in self.workers:
            worker.failed.connect(self.failed)
        self.renderer = TileRenderer(self.interactive_worker, self.render_worker)
        self._dispatch = dispatch
        self._opened_key: FeatureKey | None = None
        self._rendered_key: LabelKey | None = None
        self._prefetched_key: LabelKey | None = None
        self._image_cache: BoundedCache[ImageRef, _PreparedImage] = BoundedCache(_MAX_CACHED_IMAGES)

    @property
    def study(self) -> ts.Study | None:
        """The current version of the study."""
        return self.history.current if self.history else None

    @property
    def model(self) -> ts.TextureModel | None:
        """The model of the current study."""
        return self.history.current.model if self.history else None

    @property
    def index(self) -> int | None:
        """The index of the current image in the study."""
        if self.study is None or self.ref is None:
            return None
        return self.study.document.get_image_index(self.ref)

    @property
    def busy(self) -> bool:
        """Whether any worker has a pending request."""
        return any(worker.is_busy() for worker in self.workers)

    def require_current_image(self) -> tuple[TiledImage, ts.Study]:
        """Return the current image and study, or raise UnavailableError if there is no result."""
        if self.tiled_image is None or self.study is None:
            raise UnavailableError("There is no result yet. Press Run, or apply a model.")
        return self.tiled_image, self.study

    def check_model_is_trained(self) -> None:
        """Raise UnavailableError if the model has not been trained on the latest strokes."""
        if self.study is not None and not self.study.document.is_learned:
            raise UnavailableError(
                "The model is still training on the annotations. Try again when it has finished."
            )

    def get_result(self) -> ResultSnapshot:
        """Return a snapshot of the current image's result, for use on a worker."""
        image, study = self.require_current_image()
        self.check_model_is_trained()
        is_current = self._rendered_key == get_label_key(study, image.ref)
        buffer = self.renderer.buffers.get(maps.CLASSES) if is_current else None
        return ResultSnapshot(image, study, buffer)

    def start_step(
        self,
        step: StudyStep,
        stage: str,
        history: History | None = None,
        before_show: Callable[[ImageRef | None], object] = lambda ref: None,
        after_show: Callable[[], object] = lambda: None,
    ) -> None:
        """Run `step` on the task worker, then label and display the image that it returns.

        Parameters
        ----------
        step
            Computes the next version of the study.
        stage
            The initial progress text.
        history
            The history of the study, which becomes the session's. The default is the session's.
        before_show, after_show
            Called on the main thread, before and after the result is displayed.
        """
        history = history or self.history
        assert history is not None
        base_study = history.current

        def apply_result(result: _StepResult) -> None:
            if history.current is not base_study:
                # The user edited the study while the step ran, so repeat it on the new version.
                self.start_step(step, stage, history, before_show, after_show)
                return
            if result.study is not base_study:
                history.push(result.study)
            self._cache_image(self._export_current_image())
            self.history = history
            self.ref = result.ref
            self.tiled_image = None
            self.renderer.set_image(None)
            before_show(result.ref)
            self._open_image(result.ref, result.prepared)
            after_show()
            if result.error is not None:
                self.failed.emit(result.error)

        work = partial(self._run_step, step, base_study, self.tiled_image)
        self.task_worker.start(work, apply_result, stage)

    def prefetch_image(self, index: int, read_pixels: Callable[[ImageRef], object]) -> None:
        """Label the image at `index` in the background. `read_pixels` caches its layer data."""
        study = self.study
        assert study is not None
        ref = study[index].ref
        label_key = get_label_key(study, ref)
        if label_key == self._prefetched_key:
            return
        self._prefetched_key = label_key
        cached = self._image_cache.get(ref)

        def read_and_label(progress: Progress) -> _PreparedImage | None:
            # The error recurs, and is reported, when the user navigates to the image.
            with suppress(InputError, OSError):
                read_pixels(ref)
                if study.model is None:
                    return None
                if not is_large_shape(study.evaluator.get_levels(ref)[0].label_shape):
                    return self._prepare_image(study, ref, cached, progress)
            return None

        self.background_worker.start(read_and_label, self._cache_image, key=_PREFETCH_KEY)

    def set_study(self, study: ts.Study, undoable: bool = True) -> None:
        """Make `study` the current version, then update the display and schedule an autosave."""
        assert self.history is not None
        if undoable:
            self.history.push(study)
        else:
            self.history.current = study
        self._synchronise_with_study()

    def update_image(self, **changes: Any) -> None:
        """Set the `StudyImage` fields in `changes`, such as the strokes, on the current image."""
        if self.study is not None and self.ref is not None:
            self.set_study(self.study.with_image(self.ref, **changes))

    def start_training(self) -> bool:
        """Train the model on any new strokes in the background. Return whether there are any."""
        study = self.study
        if study is None or study.model is None or study.document.is_learned:
            self.interactive_worker.cancel(_TRAINING_KEY)
            return False
        self.interactive_worker.start(
            lambda progress: study.learn(study.document.only_painted, progress=progress),
            partial(self.set_study, undoable=False),
            key=_TRAINING_KEY,
        )
        return True

    def set_class_count(self, n_classes: int) -> None:
        """Cut the merge tree at `n_classes`. This adds no undo step."""
        study = self.study
        if study is not None and study.model is not None and n_classes != study.n_classes:
            self.set_study(study.with_model(study.model, n_classes), undoable=False)

    def edit_classes(self, method: str, *args: Any) -> None:
        """Call the model's `method`, such as ``"merge"``, with `args` and the class count."""
        _, study = self.require_current_image()
        edited_model = getattr(study.model, method)(*args, study.n_classes)
        self.set_study(study.with_model(edited_model))

    def reassign_region(self, pixel: tuple[int, ...], class_id: int) -> None:
        """Assign `class_id` to the connected region of the current labels that contains `pixel`."""
        image, study = self.require_current_image()
        buffer = self.renderer.buffers.get(maps.CLASSES)
        if buffer is None or not buffer.is_final:
            raise UnavailableError("Labelling has not finished. Click again when it has.")
        self.set_study(study.reassign(image.ref, pixel, class_id, buffer.pyramid.levels[0]))

    def undo(self) -> None:
        """Restore the previous version of the study, unless a task is running."""
        self._move_in_history(History.undo)

    def redo(self) -> None:
        """Restore the last undone version of the study, unless a task is running."""
        self._move_in_history(History.redo)

    def close_image(self) -> None:
        """Clear the current image, and keep the study."""
        self._open_image(None, None)

    def start_save(self, path: Path, work: Callable[[Progress], object], remark: str = "") -> None:
        """Run `work`, which writes `path`, then post a confirmation that ends with `remark`."""
        message = f"Saved {path.name}. {remark}".strip()
        self.task_worker.start(work, lambda _: self.message_posted.emit(message), "Saving")

    def cancel_all(self) -> None:
        """Cancel all requests. Unfinished buffers resume only for tiles that become visible."""
        self.renderer.stop_rendering()
        for worker in self.workers:
            worker.cancel()

    def show_map(self, selection: MapSelection | None) -> None:
        """Display the map `selection`, whose index wraps around, or the classes if it is None."""
        image, study = self.require_current_image()
        if selection is not None:
            selection = self._wrap_map_index(selection)
        self.selected_map = selection
        if selection is not None:
            role = selection.kind.role
            self.map_selections[role] = selection
            self.renderer.hidden_roles.discard(role)
            self.renderer.start_rendering({role: maps.make_map_spec(selection, image, study)})
        self.map_selected.emit()

    def step_map(self, offset: int) -> None:
        """Add `offset` to the index of the selected map, if there is one."""
        if self.selected_map is not None:
            self.show_map(replace(self.selected_map, index=self.selected_map.index + offset))

    def pin_map(self) -> None:
        """Render the selected map into a separate buffer, which later changes do not update."""
        image, study = self.require_current_image()
        if self.selected_map is None:
            return
        spec = maps.make_map_spec(self.selected_map, image, study)
        spec = replace(spec, render_all_tiles=not image.is_large)
        unique_role = f"{spec.title} ({id(spec)})"
        self.renderer.hidden_roles.add(unique_role)
        self.renderer.start_rendering({unique_role: spec})

    def refresh_labels(self) -> None:
        """Render the class labels again, with the maps that depend on the classes."""
        image, study = self.require_current_image()
        self._rendered_key = get_label_key(study, image.ref)
        specs = {maps.CLASSES: maps.make_class_label_spec(image, study)}
        self.map_selections = {
            role: self._wrap_map_index(selection) for role, selection in self.map_selections.items()
        }
        if self.selected_map is not None:
            self.selected_map = self.map_selections[self.selected_map.kind.role]
        for role in (maps.CLASS_MAP, maps.UNCERTAINTY):
            if role in self.renderer.buffers:
                specs[role] = maps.make_map_spec(self.map_selections[role], image, study)
        self.renderer.start_rendering(specs)

    def _run_step(
        self,
        step: StudyStep,
        base_study: ts.Study,
        current_image: TiledImage | None,
        progress: Progress,
    ) -> _StepResult:
        """Run `step` on `base_study` and prepare the image that it returns. Runs on a worker."""
        study, ref = step(base_study, scale_progress(progress, 0, _STEP_PROGRESS_FRACTION))
        if ref is None or study.model is None:
            return _StepResult(study, ref)
        cached = self._image_cache.get(ref)
        if current_image is not None and current_image.ref == ref:
            # The user may paint on the displayed buffers, so only the tiles are reused.
            cached = _PreparedImage(current_image, [], None)
        labelling_progress = scale_progress(progress, _STEP_PROGRESS_FRACTION, 1)
        try:
            prepared = self._prepare_image(study, ref, cached, labelling_progress)
        except InputError as error:
            # An image that the model cannot label is not added, but an existing one is displayed.
            if not contains_image(base_study, ref):
                raise
            return _StepResult(study, ref, error=error)
        return _StepResult(study, ref, prepared)

    def _prepare_image(
        self, study: ts.Study, ref: ImageRef, cached: _PreparedImage | None, progress: Progress
    ) -> _PreparedImage:
        """Return the image `ref` ready for display, reusing `cached` if valid. Runs on a worker.

        A slide gets no buffers here, so that it is displayed at once and labelled tile by tile.
        """
        label_key = get_label_key(study, ref)
        if cached is not None and cached.label_key == label_key:
            return cached
        if cached is not None and cached.tiled_image.is_valid_for(study):
            image = cached.tiled_image
        else:
            image = TiledImage(study, ref, self.renderer.viewport)
        if image.is_large:
            return _PreparedImage(image, [], label_key)
        buffers = render_image(maps.make_label_specs(image, study), image, progress)
        return _PreparedImage(image, buffers, label_key)

    def _export_current_image(self) -> _PreparedImage | None:
        """Return the current image for the cache, with a label key only if its labels are final."""
        if self.tiled_image is None:
            return None
        buffers = [
            buffer for buffer in self.renderer.buffers.values() if buffer.role in maps.LABEL_ROLES
        ]
        has_all_roles = len(buffers) == len(maps.LABEL_ROLES)
        is_final = has_all_roles and all(buffer.is_final for buffer in buffers)
        return _PreparedImage(self.tiled_image, buffers, self._rendered_key if is_final else None)

    def _cache_image(self, prepared: _PreparedImage | None) -> None:
        if prepared is not None:
            self._image_cache.put(prepared.tiled_image.ref, prepared)

    def _open_image(self, ref: ImageRef | None, prepared: _PreparedImage | None) -> None:
        """Make `ref` the current image, with the result `prepared` or with no result."""
        self.ref = ref
        self.tiled_image = None if prepared is None else prepared.tiled_image
        self.selected_map = None
        self._opened_key = None
        if ref is not None and self.study is not None:
            self._opened_key = get_feature_key(self.study, ref)
        self.map_selections = {kind.role: MapSelection(kind) for kind in _DEFAULT_MAP_KINDS}
        self.renderer.set_image(self.tiled_image)
        self.renderer.hidden_roles = {maps.CLUSTERS, *self.map_selections}
        self.image_opened.emit()
        if prepared is not None:
            image, study = self.require_current_image()
            self._rendered_key = prepared.label_key
            self.renderer.add_buffers(prepared.buffers)
            specs = {} if prepared.buffers else maps.make_label_specs(image, study)
            for role, selection in self.map_selections.items():
                specs[role] = maps.make_map_spec(selection, image, study)
            self.renderer.start_rendering(specs)
        self._synchronise_with_study()
        self.map_selected.emit()

    def _synchronise_with_study(self) -> None:
        """Compare the cache keys with the current study, and recompute whatever is stale."""
        history = self.history
        assert history is not None
        study = history.current
        ref = self.ref
        if ref is not None and not contains_image(study, ref):
            self.close_image()
            return
        if ref is not None and self._opened_key != get_feature_key(study, ref):
            self._open_image(ref, None)
            self.start_step(partial(_select_image_if_present, ref), "Labelling")
            return
        history.last_image_index = self.index or 0
        history.schedule_autosave(lambda error: self._dispatch(partial(self.failed.emit, error)))
        is_training = self.start_training()
        image = self.tiled_image
        if image and not is_training and self._rendered_key != get_label_key(study, image.ref):
            self.refresh_labels()
        self.changed.emit()

    def _move_in_history(self, move: Callable[[History], None]) -> None:
        if self.history is not None and not self.task_worker.is_busy():
            move(self.history)
            self._synchronise_with_study()

    def _wrap_map_index(self, selection: MapSelection) -> MapSelection:
        image, study = self.require_current_image()
        map_count = len(maps.list_map_names(selection.kind, image, study))
        return replace(selection, index=selection.index % map_count)


def _select_image_if_present(
    ref: ImageRef, study: ts.Study, progress: Progress
) -> tuple[ts.Study, ImageRef | None]:
    return study, ref if contains_image(study, ref) else None
