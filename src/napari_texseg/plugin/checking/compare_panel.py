"""Compare the current image with an annotation, or import that for training or as a mask."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from magicgui.widgets import CheckBox
from napari.layers import Labels, Layer
from numpy.typing import NDArray

import napari_texseg as ts

from ..state.cache_keys import get_label_key
from ..state.errors import UnavailableError
from ..viewer.annotations import HINT_TYPES, extract_strokes, is_grid_aligned
from ..viewer.controller import Controller
from ..viewer.geometry import LayerGeometry
from ..viewer.layer_operations import make_class_colormap, preserve_selection
from ..widgets import dialogs, parts
from ..widgets.view import make_weak_callback
from . import table_formatting
from .panel import CheckingPanel, CompactTable

_FILE_FILTER = "Annotations (*.geojson *.geojson.gz *.json *.png *.tif *.tiff);;All files (*)"
_MAX_DISPLAYED_PIXELS = 2**24


class _SelectedAnnotation(NamedTuple):
    ref: ts.io.ImageRef
    name: str
    annotation: ts.io.Annotation


class _ComparisonResult(NamedTuple):
    comparison: ts.Comparison
    differences: NDArray[Any]


class ComparePanel(CheckingPanel):
    """Shows agreement metrics and a layer of differences, updated after each correction."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.layer: Labels | None = None
        self.layer_selector = parts.DropDown(
            "A layer that you drew on this image.", self._select_layer
        )
        self.open_button = self.create_button(
            "Open file…", "A label image, or GeoJSON.", self._open_file
        )
        self.match_checkbox = CheckBox(
            value=True,
            text="Pair by overlap",
            tooltip="Pair your numbers with the classes that they overlap most. "
            "Untick it if they are the classes' own numbers.",
        )
        self.as_hints_button = self.create_button(
            "As annotations", "Train the model on it.", partial(self._import_annotation, "strokes")
        )
        self.as_mask_button = self.create_button(
            "As mask", "Count only inside it.", partial(self._import_annotation, "mask")
        )
        self.table_selector = parts.DropDown("Which table to show.", self.refresh)
        self.table_selector.set_items(["Overlap", "Confusion"], 0)
        self.save_button = self.create_button(
            "Save CSV…", "Save this table, with all columns.", self._save_current_table
        )
        self.table = CompactTable()
        self.text = parts.create_label()
        self._import_controls = parts.create_row(
            self.match_checkbox, self.as_hints_button, self.as_mask_button
        )
        self._details = parts.create_column(
            parts.create_row(self.table_selector, self.save_button), self.table
        )
        heading = parts.create_heading("Your own annotation")
        sources = parts.create_row(self.layer_selector, self.open_button)
        self.add_widgets(
            heading, sources, self._import_controls, self.text, self._details, self.update_button
        )
        self._selected: _SelectedAnnotation | None = None
        self._layers: list[Layer] = []
        self._displayed_result: _ComparisonResult | None = None
        self.match_checkbox.changed.connect(self.refresh)
        self.connect_signals(self._clear_stale_annotation, self.session.image_opened)
        events = controller.viewer.layers.events
        for emitter in (events.inserted, events.removed):
            emitter.connect(make_weak_callback(self._list_layers))

    def get_result_key(self, study: ts.Study) -> object:
        selected = self._selected
        if selected is None or selected.ref != self.session.ref:
            return None
        return selected.annotation, self.match_checkbox.value, get_label_key(study, selected.ref)

    def create_task(self, study: ts.Study) -> Callable[[ts.Progress], object]:
        assert self._selected is not None
        return partial(_compare_with_annotation, study, self._selected, self.match_checkbox.value)

    def is_displayed(self) -> bool:
        return super().is_displayed() or self.layer is not None

    def show_result(self) -> None:
        self.open_button.enabled = self.layer_selector.enabled = (
            self.session.tiled_image is not None
        )
        self._import_controls.visible = self._selected is not None
        self._details.visible = self.result is not None
        self._list_layers()
        self.text.value = self.error_message
        if self.result is not None:
            comparison = self.result.comparison
            self.table.set_table(
                table_formatting.format_confusion(comparison.confusion)
                if self.table_selector.value == 1
                else table_formatting.format_overlaps(comparison.table)
            )
            self.text.value = self._format_description(comparison)
            self._show_differences(self.result)
        self.text.visible = bool(self.text.value)

    def _format_description(self, comparison: ts.Comparison) -> str:
        assert self._selected is not None
        annotated_names = self._selected.annotation.names
        names = dict(zip(comparison.ids, comparison.names, strict=True))
        pairs = [
            f"{annotated_names.get(annotated_id, annotated_id)} as {names[class_id]}"
            for annotated_id, class_id in comparison.matched.items()
        ]
        description = (
            f"{comparison.accuracy:.1%} of the annotated area agrees. Mean IoU "
            f"{comparison.mean_iou:.1%}, "
            f"area fraction error {100 * comparison.share_error:.1f} percentage points."
        )
        if self.match_checkbox.value:
            description += f" Paired: {', '.join(pairs)}."
        return description

    def _list_layers(self, *_: object) -> None:
        self._layers = [
            layer
            for layer in self.controller.viewer.layers
            if isinstance(layer, HINT_TYPES)
            and layer is not self.layer
            and not self.controller.inputs.get_source_layers(layer)
        ]
        first = [self._selected.name, "None"] if self._selected else ["Choose a layer…"]
        self.layer_selector.set_items([*first, *(layer.name for layer in self._layers)], 0)

    def _select_layer(self, index: int) -> None:
        # The first one or two items of the list are not layers.
        layer_index = index - (len(self.layer_selector) - len(self._layers))
        geometry = self.controller.geometry
        ref = self.session.ref
        if layer_index < 0 or geometry is None or ref is None:
            return self._select_annotation(self._selected if index == 0 else None)
        layer = self._layers[layer_index]
        self.run_action(
            lambda: self._select_annotation(
                _SelectedAnnotation(ref, layer.name, _extract_annotation(layer, geometry))
            )
        )

    def _open_file(self) -> None:
        tiled_image, study = self.session.require_current_image()
        if path := dialogs.ask_open_path("Open an annotation of this image", _FILE_FILTER):

            def read_annotation(_: ts.Progress) -> _SelectedAnnotation:
                file = study[tiled_image.ref].open(lazy=True)
                annotated = ts.io.read_annotation(
                    path, file.raster, study.classes, source=file.calibration
                )
                return _SelectedAnnotation(tiled_image.ref, path.name, annotated)

            self.session.task_worker.start(
                read_annotation, make_weak_callback(self._select_annotation), "Reading"
            )

    def _select_annotation(self, selected: _SelectedAnnotation | None) -> None:
        self._selected = selected
        if selected is None:
            self._remove_layer()
        elif selected.annotation.names:
            self.match_checkbox.value = not {*selected.annotation.names} & {*self.study.classes.ids}
        self.refresh()

    def _clear_stale_annotation(self) -> None:
        if self._selected and self._selected.ref != self.session.ref:
            self._select_annotation(None)

    def _import_annotation(self, use: Literal["strokes", "mask"]) -> None:
        assert self._selected is not None
        ref, _, annotation = self._selected
        is_paired = use == "strokes" and self.match_checkbox.value
        if is_paired and self.result is None:
            raise UnavailableError(
                "The classes are not paired yet. Wait, or untick Pair by overlap."
            )
        pairs = self.result.comparison.matched if is_paired else {}

        def import_annotation(study: ts.Study, _: ts.Progress) -> tuple[ts.Study, ts.io.ImageRef]:
            if not pairs:
                return _apply_annotation(study, ref, annotation, use), ref
            remapped = ts.SparseLabels.from_array(annotation.labels).remap_labels(pairs)
            names = dict(zip(study.classes.ids, study.classes.names, strict=True))
            for annotated_id in pairs.keys() & annotation.names.keys():
                if names.get(pairs[annotated_id]) in (
                    None,
                    ts.Style.create_default(pairs[annotated_id]).name,
                ):
                    study = study.rename(pairs[annotated_id], annotation.names[annotated_id])
            return _apply_annotation(study, ref, ts.io.Annotation(remapped, {}), use), ref

        self.session.start_step(import_annotation, "Reading")
        self._select_annotation(None)

    def _show_differences(self, result: _ComparisonResult) -> None:
        geometry = self.controller.geometry
        viewer = self.controller.viewer
        if result is self._displayed_result or geometry is None:
            return
        self._displayed_result = result
        data = geometry.to_layer_data(result.differences)
        colours_by_id = {style.id: style.colour for style in self.study.classes.styles}
        styles = (
            ts.Style(class_id, "", colours_by_id.get(class_id, "#ffffff"))
            for class_id in result.comparison.ids
        )
        colours = make_class_colormap(styles)
        colours.color_dict[0] = np.zeros(4)
        layer = self.layer
        if layer is not None and layer in viewer.layers and layer.data.shape == data.shape:
            layer.data = data
            layer.colormap = colours
            return
        self._remove_layer()
        transform = geometry.compute_transform(result.differences.shape)
        self.layer = Labels(data, name="differences", colormap=colours, opacity=1, **transform)
        with preserve_selection(viewer):
            viewer.layers.append(self.layer)

    def _remove_layer(self) -> None:
        layer = self.layer
        self.layer = None
        if layer in self.controller.viewer.layers:
            self.controller.viewer.layers.remove(layer)

    def _save_current_table(self) -> None:
        comparison = self.result.comparison
        if self.table_selector.value == 1:
            self.save_table(comparison.confusion, "comparison_confusion")
        else:
            self.save_table(comparison.table, "comparison")


def _apply_annotation(
    study: ts.Study,
    ref: ts.io.ImageRef,
    annotation: ts.io.Annotation,
    use: Literal["strokes", "mask"],
) -> ts.Study:
    from ...workflows.study import editing  # Deferred: it imports the method.

    return study.with_document(editing.apply_annotation(study.document, ref, annotation, use))


def _extract_annotation(layer: Layer, geometry: LayerGeometry) -> ts.io.Annotation:
    """Return a snapshot of the labels of `layer` on the pixel grid of `geometry`."""
    if isinstance(layer, Labels):
        data = layer.data[0] if layer.multiscale else layer.data
        if is_grid_aligned(data, geometry.compute_matrix_from(layer), geometry.label_shape):
            return ts.io.Annotation(data.copy() if isinstance(data, np.ndarray) else data, {})
    return ts.io.Annotation(extract_strokes(layer, geometry), {})


def _compare_with_annotation(
    study: ts.Study, selected: _SelectedAnnotation, match: bool, progress: ts.Progress
) -> _ComparisonResult:
    labels = study.labels(selected.ref, progress)
    annotation = selected.annotation
    annotated = annotation.resample_labels(labels.shape)
    comparison = ts.compare(
        labels, annotated, study.classes, match=match, names=annotation.names, progress=progress
    )
    # Downsample the differences of a large image for display.
    step = math.ceil(math.sqrt(math.prod(labels.shape) / _MAX_DISPLAYED_PIXELS))
    shape = [
        math.ceil(length / step) if axis in "YX" else length
        for axis, length in zip(study.raster(selected.ref).label_axes, labels.shape, strict=True)
    ]
    differences = ts.io.Annotation(comparison.differences(labels, annotated), {}).resample_labels(
        shape
    )
    return _ComparisonResult(comparison, np.asarray(differences))
