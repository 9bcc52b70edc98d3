"""Navigation through the images of a study, which the viewer displays one at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

import napari_texseg as ts

from ...core.cache import BoundedCache
from ...core.errors import InputError
from ...file_io.refs import ImageRef
from ..state.errors import UnavailableError
from ..state.history import History
from ..state.session import Session, StudyStep
from .inputs import InputSelection
from .layer_data import LayerData, make_in_memory_layer_data, read_layer_data
from .layer_operations import display_yx_axes, fit_view, set_layer_transform
from .results import ResultLayers

_MAX_CACHED_IMAGES = 3


class _Request(NamedTuple):
    """A request for the image at `target_index`, made while `origin` was the current image."""

    origin: ImageRef | None
    target_index: int


class ImageNavigator:
    """Displays each image in the user's layers if it has any, and otherwise in one reused layer."""

    def __init__(
        self, viewer: ViewerModel, session: Session, inputs: InputSelection, results: ResultLayers
    ) -> None:
        self._viewer = viewer
        self._session = session
        self._inputs = inputs
        self._results = results
        self._layer: Image | None = None
        self._units: object = None
        self._cache: BoundedCache[ImageRef, LayerData] = BoundedCache(_MAX_CACHED_IMAGES)
        self._is_navigating = False
        self._last_request: _Request | None = None
        self._direction = 1
        session.task_worker.changed.connect(self._on_task_changed)
        session.render_worker.changed.connect(self._prefetch_next_image)

    def check_is_idle(self) -> None:
        """Raise UnavailableError if a task other than navigation is running."""
        if self._session.task_worker.is_busy() and not self._is_navigating:
            raise UnavailableError("A task is running. Wait for it or cancel it, then try again.")

    def step_image(self, offset: int) -> None:
        """Move by `offset` from the last requested image, so that an unreadable one is skipped."""
        index = self._session.index
        request = self._last_request
        if request is not None and request.origin == self._session.ref:
            index = request.target_index
        self._direction = offset
        self.show_image(0 if index is None else index + offset)

    def show_image(self, index: int, after_show: Callable[[], object] = lambda: None) -> None:
        """Display and label the image at `index`, modulo the image count. Then `after_show`."""
        history = self._session.history
        if history is None or not history.current.images:
            return
        self.check_is_idle()
        index %= len(history.current.images)
        self.run_step(history, lambda study, _: (study, study[index].ref), after_show)
        self._is_navigating = True
        self._last_request = _Request(self._session.ref, index)

    def reload_image(self) -> None:
        """Clear the cached pixels after their files have changed, and read the current image."""
        self._cache.clear()
        history = self._session.history
        ref = self._session.ref
        if history is None or ref is None:
            return
        if self._layer in self._inputs.find_layers(history, ref) and ref.exists():
            with self._inputs.defer_refresh():
                layer = self._display_data(*self._read_cached(ref))
                self._inputs.restore_layers((layer,), history, ref)

    def run_step(self, history: History, step: StudyStep, after_show: Callable[[], object]) -> None:
        """Run `step` on the study of `history`, display the image it returns, and `after_show`."""
        layer_data: LayerData | None = None
        if history is not self._session.history:
            self._cache.clear()

        def run_and_read(
            study: ts.Study, progress: ts.Progress
        ) -> tuple[ts.Study, ImageRef | None]:
            nonlocal layer_data
            study, ref = step(study, progress)
            if ref is not None:
                layer_data = self._load_layer_data(study[ref])
            return study, ref

        def show_layers(ref: ImageRef | None) -> None:
            self._last_request = None
            if ref is None:
                return
            assert layer_data is not None
            with self._inputs.defer_refresh():
                layers = self._inputs.find_layers(history, ref)
                if not layers:
                    layers = (self._display_data(*layer_data),)
                self._viewer.layers.selection = self._choose_selection(layers)
                self._inputs.restore_layers(layers, history, ref)

        self._session.start_step(run_and_read, "Reading", history, show_layers, after_show)

    def _load_layer_data(self, image: ts.StudyImage) -> LayerData:
        if image.held:
            return make_in_memory_layer_data(image.ref, image.held)
        if not image.ref.exists():
            raise InputError(image.find_problem())
        return self._read_cached(image.ref)

    def _read_cached(self, ref: ImageRef) -> LayerData:
        return self._cache.get_or_compute(ref, lambda: read_layer_data(ref))

    def _choose_selection(self, layers: tuple[Image, ...]) -> set[Layer]:
        """Return `layers`, or the active layer if it derives from them, as the brush layer does."""
        active = self._viewer.layers.selection.active
        if active is not None and tuple(self._inputs.get_source_layers(active)) == layers:
            return {active}
        return set(layers)

    def _display_data(self, data: Any, options: dict[str, Any]) -> Image:
        """Display `data` in the navigator's layer, and return that layer.

        The layer is reused if possible, because napari replaces data much faster than a layer.
        """
        layer = self._layer if self._layer in self._viewer.layers else None
        previous_extent = layer.extent.world if layer else ()
        has_same_units = self._units == options["units"]
        self._units = options["units"]
        if layer is not None and has_same_units and _can_reuse_layer(layer, data, options):
            _update_layer(layer, data, options)
        else:
            layer = self._replace_layer(layer, Image(data, **options))
        if not np.array_equal(previous_extent, layer.extent.world):
            fit_view(self._viewer, layer)
        return layer

    def _replace_layer(self, previous: Image | None, layer: Image) -> Image:
        layers = self._viewer.layers
        # Insert at the index of the previous layer, so that a mask stays above the image.
        index = layers.index(previous) if previous else len(layers)
        self._layer = layer
        if previous is not None:
            # Outside a batched update, napari collects garbage after each removal.
            with layers.batched_update():
                self._results.remove_results(previous)
                layers.remove(previous)
        layers.insert(index, layer)
        display_yx_axes(self._viewer, layer)
        return layer

    def _on_task_changed(self) -> None:
        if not self._session.task_worker.is_busy():
            self._is_navigating = False
            self._prefetch_next_image()

    def _prefetch_next_image(self) -> None:
        """Prefetch the next image in the direction of travel, once the current one is rendered."""
        session = self._session
        study = session.study
        index = session.index
        if study is None or index is None or len(study.images) < 2:
            return
        is_busy = session.task_worker.is_busy() or session.renderer.busy
        if not is_busy and study.document.is_learned:
            session.prefetch_image((index + self._direction) % len(study.images), self._read_cached)


def _can_reuse_layer(layer: Image, data: Any, options: dict[str, Any]) -> bool:
    if layer.multiscale or options["multiscale"]:
        return False
    current_format = layer.rgb, layer.data.ndim, layer.data.dtype
    return current_format == (options["rgb"], data.ndim, data.dtype)


def _update_layer(layer: Image, data: Any, options: dict[str, Any]) -> None:
    layer.data = data
    layer.metadata = options["metadata"]
    layer.name = options["name"]
    set_layer_transform(layer, {"scale": options["scale"], "translate": options["translate"]})
    if data.dtype != np.uint8:
        layer.reset_contrast_limits_range()
        layer.reset_contrast_limits()
