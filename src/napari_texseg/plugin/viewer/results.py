"""Synchronisation of the result layers with the renderer's buffers."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import Colormap
from napari.utils.events import Event

import napari_texseg as ts

from ...core.errors import InputError
from ..state import maps
from ..state.render_buffer import RenderBuffer
from ..state.session import Session
from .geometry import TRANSFORM_ATTRIBUTES, LayerGeometry
from .inputs import InputSelection
from .layer_operations import (
    make_class_colormap,
    preserve_selection,
    redirect_undo,
    set_layer_transform,
)

LABEL_OPACITY = 0.45

_MAP_ROLES = {kind.role for kind in maps.MapKind}
_UNFINISHED_SUFFIX = " (unfinished)"
_UNCERTAINTY_COLORMAP = Colormap([[1, 0, 0.8, 0], [1, 0, 0.8, 1]], name="clear to pink")
_MAX_CONTRAST_SAMPLES = 2**20

type _PixelChange = tuple[Any, Any]
"""One index array for each axis of a layer, and the new value or values of those pixels."""


class _ResultKey(NamedTuple):
    """The image layer and the role that identify a result layer."""

    image_layer: Image | None
    role: str


@dataclass
class _ResultEntry:
    """A result layer, with the buffer, data, geometry and class styles last assigned to it."""

    layer: Layer
    buffer: RenderBuffer
    data: Any
    geometry: LayerGeometry
    shape: tuple[int, ...]
    styles: dict[int, ts.Style] | None = None


class ResultLayers:
    """Maintains one layer for each image layer and role, and stores painted classes as edits."""

    def __init__(self, viewer: ViewerModel, session: Session, inputs: InputSelection) -> None:
        self._viewer = viewer
        self._session = session
        self._inputs = inputs
        self._entries: dict[_ResultKey, _ResultEntry] = {}
        self._image_layer: Image | None = None
        self.hidden_class_ids: set[int] = set()
        session.image_opened.connect(self._on_image_opened)
        session.changed.connect(self._update_class_styles)
        session.map_selected.connect(self._show_selected_map)
        session.renderer.buffer_updated.connect(self._on_buffer_updated)
        viewer.layers.events.removed.connect(self._on_layer_removed)

    def get_layer(self, role: str) -> Layer | None:
        """Return the current image's layer for `role`, or None."""
        entry = self._get_entry(role)
        return entry.layer if entry else None

    def get_source_layers(self, layer: Layer) -> tuple[Image, ...]:
        """Return the image layers of which `layer` is a result, or an empty tuple."""
        keys = self._find_keys(layer)
        return self._entries[keys[0]].geometry.layers if keys else ()

    def remove_results(self, image_layer: Image) -> None:
        """Remove the result layers of `image_layer` from the viewer."""
        for entry in list(self._entries.values()):
            if image_layer in entry.geometry.layers:
                self._viewer.layers.remove(entry.layer)

    def _get_entry(self, role: str) -> _ResultEntry | None:
        return self._entries.get(_ResultKey(self._image_layer, role))

    def _find_keys(self, layer: Layer) -> list[_ResultKey]:
        return [key for key, entry in self._entries.items() if entry.layer is layer]

    def _on_image_opened(self) -> None:
        geometry = self._inputs.current_geometry if self._session.tiled_image else None
        self._image_layer = None if geometry is None else self._choose_key_layer(geometry)
        for key, entry in list(self._entries.items()):
            is_current = key.image_layer == self._image_layer
            is_reused = is_current and key.role in (maps.CLASS_MAP, maps.CLUSTER_MAP)
            if key.role not in maps.LABEL_ROLES and key.role not in _MAP_ROLES:
                del self._entries[key]  # A pinned map, which now belongs to the user.
            elif key.role in _MAP_ROLES and geometry is not None and not is_reused:
                self._viewer.layers.remove(entry.layer)
            elif not is_current:
                entry.layer.visible = False
            elif key.role == maps.CLUSTERS:
                self._session.renderer.set_hidden(key.role, not entry.layer.visible)

    def _choose_key_layer(self, geometry: LayerGeometry) -> Image:
        """Return the layer of `geometry` that already has results, whatever the channel order."""
        known = (key.image_layer for key in self._entries if key.image_layer in geometry.layers)
        return next(known, geometry.layer)

    def _show_selected_map(self) -> None:
        """Show only the selected map or the classes, since class colours would obscure a map."""
        selection = self._session.selected_map
        selected_role = selection.kind.role if selection else maps.CLASSES
        for role in (maps.CLASSES, *_MAP_ROLES):
            is_selected = role == selected_role
            self._session.renderer.set_hidden(role, not is_selected)
            layer = self.get_layer(role)
            if layer is not None and layer.visible != is_selected:
                layer.visible = is_selected

    def _on_buffer_updated(self, buffer: RenderBuffer) -> None:
        entry = self._get_entry(buffer.role)
        if entry is None or entry.buffer is not buffer:
            entry = self._assign_buffer(buffer, entry)
            self._configure_layer(entry)
        else:
            entry.layer.refresh(extent=False)
            if buffer.is_complete and entry.layer.visible:
                entry.layer.events.data(value=entry.layer.data)
        if buffer.role == maps.CLASSES and buffer.tiled_image.is_large:
            # napari's Save writes only the rendered tiles, and proposes the layer name as filename.
            name = entry.layer.name.removesuffix(_UNFINISHED_SUFFIX)
            entry.layer.name = name if buffer.is_final else name + _UNFINISHED_SUFFIX
        if isinstance(entry.layer, Image) and buffer.spec.auto_contrast:
            _fit_contrast_limits(entry.layer, buffer)

    def _assign_buffer(self, buffer: RenderBuffer, entry: _ResultEntry | None) -> _ResultEntry:
        """Display `buffer` in the layer of `entry`, or in a new one if axes or levels differ."""
        geometry = self._inputs.current_geometry
        assert geometry is not None
        shape = buffer.tiled_image.raster.label_shape
        levels = [geometry.to_layer_data(level) for level in buffer.pyramid.levels]
        data = levels if len(levels) > 1 else levels[0]
        if entry is None or entry.geometry.axes != geometry.axes:
            return self._add_layer(buffer, data, geometry)
        is_resized = entry.shape != shape
        if is_resized and (entry.layer.multiscale or len(levels) > 1):
            return self._add_layer(buffer, data, geometry)

        is_other_image = entry.buffer.tiled_image.ref != buffer.tiled_image.ref
        is_other_layer = entry.geometry.layer is not geometry.layer
        entry.buffer = buffer
        entry.data = data
        entry.geometry = geometry
        entry.shape = shape
        # napari handles a data event slowly, so block it unless the canvas must update now.
        needs_redraw = is_resized or (buffer.is_complete and entry.layer.visible)
        with nullcontext() if needs_redraw else entry.layer.events.data.blocker():
            entry.layer.data = data
        if is_resized or is_other_layer or is_other_image:
            self._link_transform(entry)
        if is_other_image and buffer.role in maps.LABEL_ROLES:
            entry.layer.name = f"{geometry.layer.name} {buffer.role}"
        return entry

    def _configure_layer(self, entry: _ResultEntry) -> None:
        layer = entry.layer
        buffer = entry.buffer
        raster = buffer.tiled_image.raster
        layer.metadata.update(title=buffer.spec.title, spacing=raster.spacing, unit=raster.unit)
        layer.editable = isinstance(entry.data, np.ndarray)
        if buffer.role == maps.CLASSES:
            self._update_class_styles()
        elif isinstance(layer, Image):
            layer.colorbar.visible = buffer.role != maps.UNCERTAINTY
            if buffer.role != maps.UNCERTAINTY and not buffer.spec.auto_contrast:
                _set_contrast_limits(layer, 0, 1)

    def set_class_visibility(self, class_id: int, is_visible: bool) -> None:
        """Show or hide `class_id` in the class layer. The study and its tables are unchanged."""
        if is_visible:
            self.hidden_class_ids.discard(class_id)
        else:
            self.hidden_class_ids.add(class_id)
        self._update_class_styles()

    def _update_class_styles(self) -> None:
        entry = self._get_entry(maps.CLASSES)
        study = self._session.study
        if entry is None or study is None or study.model is None:
            return
        # Include the classes of every tree cut, so that moving the slider needs no new colormap.
        finest = study.model.classes(study.model.max_classes)
        styles = {style.id: style for style in (*finest.styles, *study.classes.styles)}
        for class_id in self.hidden_class_ids & styles.keys():
            # The colormap draws background as transparent.
            styles[class_id] = replace(styles[class_id], background=True)
        if entry.styles != styles:
            entry.styles = styles
            entry.layer.colormap = make_class_colormap(styles.values())
            names = [style.name for style in styles.values()]
            entry.layer.features = {"index": list(styles), "name": names}

    def _add_layer(self, buffer: RenderBuffer, data: Any, geometry: LayerGeometry) -> _ResultEntry:
        """Add a layer with the `data` of `buffer`, replacing any layer of the same role."""
        role = buffer.role
        key = _ResultKey(self._image_layer, role)
        replaced = self._entries.pop(key, None)
        if replaced is not None:
            self._viewer.layers.remove(replaced.layer)
        shape = buffer.tiled_image.raster.label_shape
        options = geometry.compute_transform(shape)
        options["visible"] = role not in self._session.renderer.hidden_roles
        options["multiscale"] = isinstance(data, list)
        layer: Layer
        if role in maps.LABEL_ROLES:
            name = f"{geometry.layer.name} {role}"
            layer = Labels(data, name=name, opacity=LABEL_OPACITY, **options)
            layer.events.paint.connect(self._on_painted)
        else:
            name = role if role in _MAP_ROLES else buffer.spec.title
            layer = Image(data, name=name, rgb=False, **_get_map_display_options(role), **options)
        if role == maps.CLASSES:
            redirect_undo(layer, self._session)
        entry = _ResultEntry(layer, buffer, layer.data_raw, geometry, shape)
        self._entries[key] = entry
        layer.events.visible.connect(self._on_visibility_changed)
        layer.events.data.connect(self._on_data_replaced)
        self._link_transform(entry)
        with preserve_selection(self._viewer):
            self._viewer.add_layer(layer)
        return entry

    def _link_transform(self, entry: _ResultEntry) -> None:
        """Align the layer of `entry` with its image, now and whenever the image moves."""
        for name in TRANSFORM_ATTRIBUTES:
            entry.geometry.layer.events[name].connect(self._on_transform_changed)
        set_layer_transform(entry.layer, entry.geometry.compute_transform(entry.shape))

    def _on_transform_changed(self, event: Event) -> None:
        image_layer = event.source
        for entry in self._entries.values():
            if entry.geometry.layer is image_layer and image_layer.ndim == len(entry.geometry.axes):
                self._link_transform(entry)

    def _on_visibility_changed(self, event: Event) -> None:
        session = self._session
        is_visible = event.source.visible
        for image_layer, role in self._find_keys(event.source):
            if image_layer is not self._image_layer or session.tiled_image is None:
                continue
            session.renderer.set_hidden(role, not is_visible)
            selection = session.selected_map
            is_selected = selection is not None and selection.kind.role == role
            if role in session.map_selections and is_visible != is_selected:
                session.show_map(session.map_selections[role] if is_visible else None)

    def _on_painted(self, event: Event) -> None:
        entry = self._get_entry(maps.CLASSES)
        if entry is not None and entry.layer is event.source:
            self._store_edits(entry, [_parse_paint_record(record) for record in event.value])
        elif self._find_keys(event.source):
            self._release_layer(event.source)
            event.source.name += " (edited)"

    def _on_data_replaced(self, event: Event) -> None:
        """Treat data assigned by the user, such as the labels in another dtype, as painting."""
        for key in self._find_keys(event.source):
            entry = self._entries[key]
            data = event.source.data_raw
            if data is entry.data:
                continue
            is_class_layer = key == _ResultKey(self._image_layer, maps.CLASSES)
            are_arrays = isinstance(data, np.ndarray) and isinstance(entry.data, np.ndarray)
            if is_class_layer and are_arrays and data.shape == entry.data.shape:
                indices = np.nonzero(data != entry.data)
                self._store_edits(entry, [(indices, data[indices])])
            else:
                self._release_layer(event.source)

    def _store_edits(self, entry: _ResultEntry, changes: list[_PixelChange]) -> None:
        """Store `changes` in the study. Erased pixels are excluded, and invalid ones reverted."""
        image, study = self._session.require_current_image()
        pixel_groups = []
        value_groups = []
        for indices, new_values in changes:
            pixels = entry.geometry.to_label_coordinates(indices)
            pixel_groups.append(pixels)
            value_groups.append(np.broadcast_to(new_values, len(pixels)))
        values = np.hstack(value_groups)
        # In sparse edits, 0 means unedited and -1 means excluded.
        values = np.where(values == 0, -1, values.astype(np.int64))
        try:
            edits = ts.SparseLabels.from_points(entry.shape, np.vstack(pixel_groups), values)
            if edits:
                self._session.set_study(study.paint(image.ref, edits))
        except InputError as error:
            self._session.failed.emit(error)
        if self._session.renderer.buffers.get(maps.CLASSES) is entry.buffer:
            self._session.refresh_labels()

    def _on_layer_removed(self, event: Event) -> None:
        self._release_layer(event.value)

    def _release_layer(self, layer: Layer) -> None:
        """Stop updating `layer`, and stop rendering its buffer."""
        for key in self._find_keys(layer):
            del self._entries[key]
            if key.image_layer is self._image_layer:
                self._session.renderer.buffers.pop(key.role, None)


def _parse_paint_record(record: Any) -> _PixelChange:
    """Return the indices and new values from either form of `record` in napari's paint event."""
    if len(record) == 3:
        indices, _, new_values = record
        return indices, new_values
    region, mask, old_values, new_value = record
    offsets = np.nonzero(np.ones(old_values.shape) if mask is None else mask)
    indices = [offset + span.start for offset, span in zip(offsets, region, strict=True)]
    return indices, new_value


def _get_map_display_options(role: str) -> dict[str, Any]:
    if role == maps.UNCERTAINTY:
        return {"colormap": _UNCERTAINTY_COLORMAP, "contrast_limits": (0, 0.5)}
    return {"colormap": "magma", "contrast_limits": (0, 1), "opacity": 0.75}


def _fit_contrast_limits(layer: Image, buffer: RenderBuffer) -> None:
    """Set the contrast limits of `layer` to the range of the rendered values of `buffer`."""
    coarsest = np.asarray(buffer.pyramid.levels[-1]).ravel()
    samples = coarsest[:: 1 + coarsest.size // _MAX_CONTRAST_SAMPLES]
    rendered = samples[np.isfinite(samples) & (samples != 0)]
    if rendered.size and rendered.min() < rendered.max():
        low = rendered.min() if buffer.role == maps.FEATURE else min(rendered.min(), 0)
        _set_contrast_limits(layer, low, rendered.max())


def _set_contrast_limits(layer: Image, low: float, high: float) -> None:
    layer.contrast_limits_range = low, high
    layer.contrast_limits = low, high
