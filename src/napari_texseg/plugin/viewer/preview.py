"""The preview layer, which shows a fit to the visible area without changing the session's model."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from psygnal import Signal

import napari_texseg as ts

from ..state.maps import CLASSES
from ..state.preview_fit import PreviewResult, fit_preview
from ..state.session import Session
from .geometry import LayerGeometry
from .inputs import InputSelection
from .layer_operations import make_class_colormap, preserve_selection
from .results import LABEL_OPACITY, ResultLayers
from .snapshot import LayerSnapshot

_REQUEST_KEY = "preview"


class _PreviewSource(NamedTuple):
    """The previewed image. `load_levels` runs on the worker and caches its result."""

    load_levels: Callable[[], tuple[ts.Raster, ...]]
    geometry: LayerGeometry


class Preview:
    """Owns the preview layer, and hides the class layer while the preview is open."""

    shown = Signal(PreviewResult)

    def __init__(
        self, viewer: ViewerModel, session: Session, inputs: InputSelection, results: ResultLayers
    ) -> None:
        self.layer: Labels | None = None
        self._viewer = viewer
        self._worker = session.render_worker
        self._inputs = inputs
        self._results = results
        self._source: _PreviewSource | None = None
        self._geometry: LayerGeometry | None = None
        self._hidden_layers: list[Layer] = []
        inputs.changed.connect(self._invalidate_source)

    def get_source_layers(self, layer: Layer) -> tuple[Image, ...]:
        """Return the previewed image layers if `layer` is the preview, else an empty tuple."""
        return self._geometry.layers if self._geometry and layer is self.layer else ()

    def update(self, settings: ts.Settings) -> None:
        """Fit `settings` to the visible area in the background, and show the result."""
        if self._source is None:
            load_levels = cache(partial(_load_levels, self._inputs.take_snapshot()))
            self._source = _PreviewSource(load_levels, self._inputs.get_geometry())
        source = self._source
        level = self._inputs.overrides.level
        raster = self._inputs.make_placeholder_raster()
        viewport = source.geometry.compute_viewport(self._viewer, raster)

        def fit_visible_area(progress: ts.Progress) -> PreviewResult:
            return fit_preview(source.load_levels(), level, settings, viewport, progress)

        show_result = partial(self._show_result, source.geometry)
        self._worker.start(fit_visible_area, show_result, key=_REQUEST_KEY)

    def close(self) -> None:
        """Cancel the fit, remove the preview layer and show the layers that it hid."""
        self._worker.cancel(_REQUEST_KEY)
        self._remove_layer()
        for layer in self._hidden_layers:
            layer.visible = True
        self._source = None
        self._hidden_layers = []

    def _show_result(self, geometry: LayerGeometry, result: PreviewResult) -> None:
        data = geometry.to_layer_data(result.labels)
        transform = geometry.compute_transform(result.shape, result.corner)
        # Adding or removing the preview layer invalidates the source, although it is unchanged.
        source = self._source
        if self.layer in self._viewer.layers and self._geometry is geometry:
            assert self.layer is not None
            self.layer.data = data
            self.layer.scale = transform["scale"]
            self.layer.translate = transform["translate"]
        else:
            self._remove_layer()
            self.layer = Labels(data, name="preview", opacity=LABEL_OPACITY, **transform)
            self._geometry = geometry
            with preserve_selection(self._viewer):
                self._viewer.add_layer(self.layer)
        self._source = source
        self.layer.editable = False
        self.layer.colormap = make_class_colormap(result.classes.styles)
        class_layer = self._results.get_layer(CLASSES)
        if class_layer is not None and class_layer.visible:
            class_layer.visible = False
            self._hidden_layers.append(class_layer)
        self.shown.emit(result)

    def _remove_layer(self) -> None:
        if self.layer in self._viewer.layers:
            self._viewer.layers.remove(self.layer)
        self.layer = None
        self._geometry = None

    def _invalidate_source(self) -> None:
        self._source = None


def _load_levels(snapshot: LayerSnapshot) -> tuple[ts.Raster, ...]:
    study, ref = snapshot.add_to_study(ts.Study(), None)
    return study.evaluator.get_levels(ref)
