"""The annotation brush, and the layers from which the study's strokes are read."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer, Points
from napari.utils.colormaps import DirectLabelColormap
from numpy.typing import NDArray
from psygnal import Signal
from qtpy.QtCore import QTimer

import napari_texseg as ts

from ...core.errors import InputError
from ...segmentation.settings import MAX_HINTED_CLASSES
from ..state.errors import UnavailableError
from ..state.maps import CLASSES
from ..state.session import Session
from .annotations import CLASS_COLUMN, extract_strokes
from .geometry import LayerGeometry
from .inputs import InputSelection
from .layer_operations import preserve_selection, redirect_undo, set_layer_transform
from .results import ResultLayers

_LAYER_NAME = "hints"
_BRUSH_SCREEN_PIXELS = 16
_MIN_BRUSH_SIZE = 3
_MAX_MARKER_COUNT = 5000
_EDIT_EVENTS = ("paint", "data", "set_data", "features", "face_color")


class HintLayers:
    """Synchronises the strokes of the current image with the annotation layers.

    The study stores the strokes, so deleting a layer loses none.

    Attributes
    ----------
    brush_layer
        The plugin's layer that displays the strokes and receives new ones. It is a Labels layer,
        or a Points layer on a slide.
    linked_layer
        A layer whose annotations are added to the strokes that the image had when it was linked:
        one of the user's, or the Points `brush_layer`.
    class_id
        The class that the brush paints.
    """

    changed = Signal()

    def __init__(
        self, viewer: ViewerModel, session: Session, inputs: InputSelection, results: ResultLayers
    ) -> None:
        self.brush_layer: Labels | Points | None = None
        self.linked_layer: Layer | None = None
        self.class_id = 1
        self._viewer = viewer
        self._session = session
        self._inputs = inputs
        self._results = results
        self._geometry: LayerGeometry | None = None
        self._ref: ts.io.ImageRef | None = None
        self._displayed_key: object = None
        self._colours: dict[int | None, str] = {}
        self._strokes_before_link: ts.SparseLabels | None = None
        self._linked_digest: str | None = None
        session.image_opened.connect(self._on_image_opened)
        session.changed.connect(self._update_brush_layer)
        viewer.layers.events.removed.connect(self._on_layer_removed)

    @property
    def strokes(self) -> ts.SparseLabels | None:
        """The strokes that the study stores for the current image."""
        study = self._session.study
        ref = self._session.ref
        return study[ref].strokes if study is not None and ref else None

    def get_source_layers(self, layer: Layer) -> tuple[Image, ...]:
        """Return the current image's layers if `layer` annotates them, else an empty tuple."""
        is_annotation = layer is self.brush_layer or layer is self.linked_layer
        return self._geometry.layers if self._geometry and is_annotation else ()

    def link_layer(self, layer: Layer | None) -> None:
        """Read strokes from `layer` now and whenever it changes. None removes the link."""
        for name in _EDIT_EVENTS:
            if self.linked_layer is not None and name in self.linked_layer.events:
                self.linked_layer.events[name].disconnect(self._on_linked_layer_edited)
            if layer is not None and name in layer.events:
                layer.events[name].connect(self._on_linked_layer_edited)
        self.linked_layer = layer
        self._strokes_before_link = self.strokes
        self._linked_digest = _get_digest(self.strokes)
        self.changed.emit()
        self._store_linked_strokes()

    def activate_brush(self) -> None:
        """Select the brush layer in its painting mode, creating the layer if needed."""
        layer = self.brush_layer or self._add_brush_layer()
        self._activate_layer(layer, "paint" if isinstance(layer, Labels) else "add")
        if isinstance(layer, Points) and self.linked_layer is not layer:
            self._display_as_points(layer)
        self._session.message_posted.emit("Choose a class, and annotate an example of it.")

    def activate_result_brush(self) -> None:
        """Select the class layer in its painting mode, to edit the labels directly."""
        layer = self._results.get_layer(CLASSES)
        if layer is None:
            raise UnavailableError("There is no class layer. Press Apply this model to create it.")
        if not layer.editable:
            raise UnavailableError(
                f"The layer {layer.name!r} is not editable. Click its regions to reassign them."
            )
        layer.brush_size = self._compute_brush_size(layer)
        self._activate_layer(layer, "paint")

    def set_class_id(self, class_id: int) -> None:
        """Make the brush paint `class_id`."""
        self.class_id = class_id
        for layer in (self.brush_layer, self._results.get_layer(CLASSES)):
            if isinstance(layer, Labels):
                layer.selected_label = class_id
            elif isinstance(layer, Points):
                layer.selected_data = set()
                layer.feature_defaults[CLASS_COLUMN] = class_id
                layer.current_face_color = self._colours.get(class_id, "white")
        self.changed.emit()

    def start_new_class(self) -> None:
        """Activate the brush with the lowest unused class ID."""
        _, study = self._session.require_current_image()
        used_ids = set(study.classes.ids)
        self.class_id = min(set(range(1, len(used_ids) + 2)) - used_ids)
        self.activate_brush()
        self._session.message_posted.emit(f"Annotate the new class. Its ID is {self.class_id}.")

    def _activate_layer(self, layer: Layer, mode: str) -> None:
        layer.visible = True
        self._viewer.layers.selection.active = layer
        self.set_class_id(self.class_id)
        layer.mode = mode

    def _compute_brush_size(self, layer: Layer) -> int:
        world_size = _BRUSH_SCREEN_PIXELS / self._viewer.scene.camera.zoom
        size: int = round(world_size / abs(layer.scale[-1]))
        return max(_MIN_BRUSH_SIZE, size)

    def _add_brush_layer(self) -> Labels | Points:
        image, _ = self._session.require_current_image()
        geometry = self._geometry
        assert geometry is not None
        transform = geometry.compute_transform(image.raster.label_shape)
        if image.is_large:
            features = {CLASS_COLUMN: np.empty(0, int)}
            ndim = len(transform["scale"])
            layer = Points(ndim=ndim, features=features, name=_LAYER_NAME, **transform)
            layer.current_size = self._compute_brush_size(layer)
        else:
            data = geometry.to_layer_data(np.zeros(image.raster.label_shape, np.uint8))
            layer = Labels(data, name=_LAYER_NAME, opacity=1, **transform)
            layer.brush_size = self._compute_brush_size(layer)
            layer.events.selected_label.connect(self._on_label_selected)
            # Deferred, because napari may emit the event before it updates the data.
            layer.events.paint.connect(lambda _: QTimer.singleShot(0, self._store_brush_strokes))
            layer.events.data.connect(self._store_brush_strokes)
            redirect_undo(layer, self._session)
        self.brush_layer = layer
        self._displayed_key = None
        self._colours = {}
        with preserve_selection(self._viewer):
            self._viewer.add_layer(layer)
        self._update_brush_layer()
        return layer

    def _store_brush_strokes(self, *_: object) -> None:
        image = self._session.tiled_image
        geometry = self._geometry
        if image is None or geometry is None or self.brush_layer is None:
            return
        strokes = ts.SparseLabels.from_array(geometry.to_labels(self.brush_layer.data))
        self._displayed_key = geometry, image.ref, image.raster.label_shape, _get_digest(strokes)
        if _get_digest(strokes) != _get_digest(self.strokes):
            self._session.update_image(strokes=strokes)

    def _on_linked_layer_edited(self, *_: object) -> None:
        # Deferred, because one stroke emits several events, some before the layer is consistent.
        QTimer.singleShot(0, self._store_linked_strokes)

    def _store_linked_strokes(self) -> None:
        if self.linked_layer is None or self._geometry is None or self._session.tiled_image is None:
            return
        try:
            layer_strokes = extract_strokes(self.linked_layer, self._geometry)
            strokes = layer_strokes.overlay_on(self._strokes_before_link)
        except InputError as error:
            self._session.failed.emit(error)
            return
        if _get_digest(strokes) != self._linked_digest:
            self._linked_digest = _get_digest(strokes)
            self._session.update_image(strokes=strokes)

    def _update_brush_layer(self) -> None:
        """Display the study's strokes in the brush layer, in the colours of their classes."""
        image = self._session.tiled_image
        study = self._session.study
        layer = self.brush_layer
        if self.linked_layer is not None and self._linked_digest != _get_digest(self.strokes):
            # After an undo or a merge, the linked layer's annotations are stale.
            self.link_layer(None)
        if image is None or study is None or layer is None or self._geometry is None:
            return
        colours = _build_stroke_colours(study.classes)
        have_colours_changed = colours != self._colours
        self._colours = colours
        if isinstance(layer, Labels):
            if have_colours_changed:
                layer.colormap = DirectLabelColormap(color_dict=colours)
            self._display_as_labels(layer)
        elif self.linked_layer is None:
            self._display_as_points(layer)

    def _display_as_labels(self, layer: Labels) -> None:
        image, study = self._session.require_current_image()
        geometry = self._geometry
        assert geometry is not None
        shape = image.raster.label_shape
        strokes = self.strokes
        stroke_ids = strokes.ids if strokes else ()
        dtype = np.min_scalar_type(max((*study.classes.ids, *stroke_ids)))
        key = geometry, image.ref, shape, _get_digest(strokes)
        if self._displayed_key == key and not layer.data.dtype < dtype:
            return
        self._displayed_key = key
        labels = np.array(strokes.resize_to(shape), dtype) if strokes else np.zeros(shape, dtype)
        with layer.events.data.blocker(self._store_brush_strokes):
            layer.data = geometry.to_layer_data(labels)
        set_layer_transform(layer, geometry.compute_transform(shape))

    def _display_as_points(self, layer: Points) -> None:
        """Show a slide's strokes as points of class 0, which add no strokes, and link `layer`."""
        image, _ = self._session.require_current_image()
        geometry = self._geometry
        assert geometry is not None
        shape = image.raster.label_shape
        points = np.empty((0, layer.ndim))
        colours = []
        if strokes := self.strokes:
            pixels, class_ids = _sample_markers(strokes.resize_to(shape), layer.current_size)
            points = geometry.to_layer_coordinates(pixels)
            colours = [self._colours.get(class_id, "white") for class_id in class_ids]
        layer.data = points
        layer.features = {CLASS_COLUMN: np.zeros(len(points), int)}
        layer.face_color = colours or "white"
        set_layer_transform(layer, geometry.compute_transform(shape))
        self.link_layer(layer)
        self.set_class_id(self.class_id)

    def _on_label_selected(self, *_: object) -> None:
        if isinstance(self.brush_layer, Labels) and self.brush_layer.selected_label > 0:
            self.class_id = int(self.brush_layer.selected_label)
            self.changed.emit()

    def _on_layer_removed(self, *_: object) -> None:
        if self.brush_layer is not None and self.brush_layer not in self._viewer.layers:
            self.brush_layer = None
        if self.linked_layer is not None and self.linked_layer not in self._viewer.layers:
            self.link_layer(None)

    def _on_image_opened(self) -> None:
        image = self._session.tiled_image
        previous_geometry = self._geometry
        is_other_image = self._ref != self._session.ref
        self._ref = self._session.ref
        self._geometry = self._inputs.current_geometry
        if is_other_image:
            self.link_layer(None)
        if self.brush_layer is not None:
            is_points = isinstance(self.brush_layer, Points)
            has_wrong_type = image is not None and image.is_large != is_points
            if has_wrong_type or not _is_same_layer(self._geometry, previous_geometry):
                self._viewer.layers.remove(self.brush_layer)
            else:
                self.brush_layer.visible = image is not None
        if self.brush_layer is None and self.strokes and image is not None:
            # Deferred until the result layers are added, so that the strokes lie above them.
            QTimer.singleShot(0, self._ensure_brush_layer)

    def _ensure_brush_layer(self) -> None:
        if self.brush_layer is None and self._session.tiled_image is not None:
            self._add_brush_layer()


def _get_digest(strokes: ts.SparseLabels | None) -> str | None:
    return strokes.digest if strokes else None


def _is_same_layer(first: LayerGeometry | None, second: LayerGeometry | None) -> bool:
    if first is None or second is None:
        return False
    return (first.layer, first.axes) == (second.layer, second.axes)


def _build_stroke_colours(classes: ts.Classes) -> dict[int | None, str]:
    """Return the colour of each paintable ID: that of its class in `classes`, or the default."""
    colours: dict[int | None, str] = {None: "white", 0: "transparent"}
    for class_id in range(1, MAX_HINTED_CLASSES + 1):
        colours[class_id] = ts.Style.create_default(class_id).colour
    colours.update(zip(classes.ids, classes.colours, strict=True))
    return colours


def _sample_markers(
    strokes: ts.SparseLabels, spacing: float
) -> tuple[NDArray[np.intp], NDArray[np.integer]]:
    """Return the pixels and class IDs of a subset of `strokes`, about `spacing` pixels apart."""
    run_centres = (strokes.starts + strokes.stops) // 2
    pixels = np.transpose(np.unravel_index(run_centres, strokes.shape))
    cell_shape = np.where(np.arange(strokes.ndim) < strokes.ndim - 2, 1, spacing)
    _, indices = np.unique(pixels // cell_shape, axis=0, return_index=True)
    indices = indices[:: len(indices) // _MAX_MARKER_COUNT + 1]
    return pixels[indices], strokes.run_values[indices]
