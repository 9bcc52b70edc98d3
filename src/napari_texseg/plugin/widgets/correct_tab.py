"""The Correct tab: the class list, the annotation brush, and manual edits of the labels."""

from dataclasses import replace

from magicgui.widgets import CheckBox, FloatSpinBox, SpinBox
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog, QListWidget, QListWidgetItem

from ...core.image.units import UNITS
from ..viewer.annotations import HINT_TYPES
from ..viewer.controller import Controller
from . import parts
from .image_form import LayerSelector
from .view import DockView

_CLASS_ID_ROLE = Qt.ItemDataRole.UserRole


class ClassList(DockView):
    """The editable list of classes, with buttons to merge, split and recolour them."""

    stretch = 1

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.classes = QListWidget()
        self.classes.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        parts.set_expanding_height(self.classes, 80)
        self.classes.setToolTip(
            "<p>Double-click a name to change it. Untick a class to hide it, which changes "
            "no measurement. Click the image to select a class, with Shift for several.</p>"
        )
        self.merge = self.create_button("Merge", "Merge the selected classes.", self._merge_classes)
        self.split = self.create_button(
            "Split", "Split the selected class in two.", self._split_class
        )
        self.colour = self.create_button(
            "Colour…", "Recolour the selected class.", self._recolour_class
        )
        self.new = self.create_button(
            "New", "Annotate a class that is not in the list.", controller.hints.start_new_class
        )
        self.exclude = self.create_button(
            "Exclude",
            "Make the selected class background, which area fractions exclude, or undo that.",
            self._toggle_background,
        )
        self.add_widgets(
            self.classes,
            parts.create_row(self.merge, self.split, self.colour, self.exclude, self.new),
        )
        self.classes.itemSelectionChanged.connect(self._on_selection_changed)
        self.classes.itemChanged.connect(self._on_item_edited)
        self.connect_signals(self._refresh, self.session.changed)
        self.connect_signals(self._on_click, controller.pointer.picked)
        self.connect_signals(self._select_brush_class, controller.hints.changed)
        self._refresh()

    @property
    def selected(self) -> list[int]:
        """The IDs of the selected classes, in ascending order."""
        return sorted(item.data(_CLASS_ID_ROLE) for item in self.classes.selectedItems())

    def _merge_classes(self) -> None:
        self.session.edit_classes("merge", self.selected)

    def _split_class(self) -> None:
        self.session.edit_classes("split", self.selected[0])

    def _recolour_class(self) -> None:
        _, study = self.session.require_current_image()
        classes = study.classes
        class_id = self.selected[0]
        colour = QColorDialog.getColor(QColor(classes.colours[classes.ids.index(class_id)]))
        if colour.isValid():
            self._restyle_class(class_id, colour=colour.name())

    def _toggle_background(self) -> None:
        class_id = self.selected[0]
        self._restyle_class(class_id, background=not self._is_background(class_id))

    def _is_background(self, class_id: int) -> bool:
        study = self.session.study
        styles = study.classes.styles if study and study.model else ()
        return any(style.background for style in styles if style.id == class_id)

    def _on_item_edited(self, item: QListWidgetItem) -> None:
        _, study = self.session.require_current_image()
        classes = study.classes
        class_id = item.data(_CLASS_ID_ROLE)
        index = classes.ids.index(class_id)
        name = item.text().strip()
        results = self.controller.results
        is_visible = item.checkState() == Qt.CheckState.Checked
        if is_visible == (class_id in results.hidden_class_ids):
            results.set_class_visibility(class_id, is_visible)
        elif name and name != classes.names[index]:
            self._restyle_class(class_id, name=name)
        else:
            self._refresh()

    def _restyle_class(self, class_id: int, **changes: object) -> None:
        _, study = self.session.require_current_image()
        self.session.set_study(study.restyle(class_id, **changes))

    def _on_click(self, pixel: tuple[int, ...], label: int, extend_selection: bool) -> None:
        _, study = self.session.require_current_image()
        ids = study.classes.ids
        if label in ids and not self.controller.pointer.is_reassigning:
            if not extend_selection:
                self.classes.clearSelection()
            if (item := self.classes.item(ids.index(label))) is not None:
                item.setSelected(not item.isSelected())
                self.classes.scrollToItem(item)

    def _on_selection_changed(self) -> None:
        self._update_buttons()
        if len(self.selected) == 1:
            self.controller.hints.set_class_id(self.selected[0])

    def _select_brush_class(self) -> None:
        hints = self.controller.hints
        if hints.brush_layer is not None and hints.class_id not in self.selected:
            self._refresh([hints.class_id])

    def _refresh(self, selected_ids: list[int] | None = None) -> None:
        study = self.session.study
        selected_ids = selected_ids or self.selected
        styles = study.classes.styles if study and study.model else ()
        self.enabled = self.session.tiled_image is not None
        # Items are reused, because this may run while Qt is emitting a signal for one of them.
        with QSignalBlocker(self.classes):
            while self.classes.count() > len(styles):
                self.classes.takeItem(len(styles))
            for row, style in enumerate(styles):
                item = self.classes.item(row) or self._create_item()
                is_hidden = style.id in self.controller.results.hidden_class_ids
                check_state = Qt.CheckState.Unchecked if is_hidden else Qt.CheckState.Checked
                font = item.font()
                font.setStrikeOut(style.background)
                item.setFont(font)
                item.setData(_CLASS_ID_ROLE, style.id)
                item.setText(style.name)
                item.setIcon(parts.create_swatch(style.colour))
                item.setCheckState(check_state)
                item.setSelected(style.id in selected_ids)
        self._update_buttons()

    def _create_item(self) -> QListWidgetItem:
        item = QListWidgetItem(self.classes)
        item.setFlags(item.flags() | Qt.ItemFlag.ItemIsEditable)
        return item

    def _update_buttons(self) -> None:
        count = len(self.selected)
        self.merge.enabled = count > 1
        self.split.enabled = count == 1
        self.colour.enabled = count == 1
        self.exclude.enabled = count == 1
        is_background = count == 1 and self._is_background(self.selected[0])
        self.exclude.text = "Include" if is_background else "Exclude"


class HintTools(DockView):
    """The controls for annotations, which train the model and so affect all images."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        hints = controller.hints
        self.paint = self.create_button(
            "Annotate",
            "Paint examples of the selected class. All images are relabelled.",
            hints.activate_brush,
        )
        self.number = SpinBox(value=1, min=1, max=255, tooltip="The class that the brush paints.")
        self.suggest_button = self.create_button(
            "Where next?",
            "Show where an annotation is most informative.",
            controller.show_suggestion,
        )
        self.drop = self.create_button(
            "✕",
            "Delete the annotations of this image.",
            lambda: self.session.update_image(strokes=None),
        )
        self.only_painted = CheckBox(
            text="Only painted classes", tooltip="Exclude the classes that have no annotations."
        )
        tooltip = "Also read annotations from this Labels, Points or Shapes layer."
        self.layer = LayerSelector(controller, HINT_TYPES, hints.link_layer, tooltip)
        self.summary = parts.create_label()
        self.add_widgets(
            parts.create_heading("Annotations"),
            parts.create_row(self.paint, self.number, self.suggest_button, self.drop),
            parts.create_row(self.only_painted, self.layer),
            self.summary,
        )
        self.number.changed.connect(hints.set_class_id)
        self.only_painted.native.clicked.connect(self._on_only_painted_toggled)
        self.connect_signals(
            self._refresh, hints.changed, controller.inputs.changed, self.session.changed
        )
        self._refresh()

    def _on_only_painted_toggled(self) -> None:
        _, study = self.session.require_current_image()
        document = replace(study.document, only_painted=self.only_painted.value, is_learned=False)
        self.session.set_study(study.with_document(document))

    def _refresh(self) -> None:
        hints = self.controller.hints
        study = self.session.study
        self.layer.show_selection(hints.linked_layer)
        with self.number.changed.blocked():
            self.number.max = max(self.number.max, hints.class_id)
            self.number.value = hints.class_id
        self.enabled = self.session.tiled_image is not None
        self.drop.enabled = bool(hints.strokes)
        self.only_painted.value = bool(study and study.document.only_painted)
        model = study.model if study else None
        self.summary.value = model.hint_summary if model and model.hint_summary else ""


class TouchUps(DockView):
    """The controls for manual edits and the minimum region size, which do not train the model."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.click = CheckBox(
            text="Click regions", tooltip="Assign clicked regions to the selected class."
        )
        self.paint = self.create_button(
            "Paint result",
            "Paint the selected class on this image only. The eraser excludes pixels.",
            controller.hints.activate_result_brush,
        )
        self.drop = self.create_button(
            "✕", "Delete the edits of this image.", lambda: self.session.update_image(edits=None)
        )
        tooltip = "Smaller regions are merged into a neighbour, in all images."
        self.min_region_size = FloatSpinBox(
            max=1e12, step=None, label="Smallest region", tooltip=tooltip
        )
        self.min_region_size.native.setKeyboardTracking(False)
        self.min_region_size.native.setSpecialValueText("any")
        self.min_region_size.min_width = 90
        self._unit = "px"
        self.add_widgets(
            parts.create_heading("Touch up"),
            parts.create_row(self.click, self.paint, self.drop),
            parts.create_form(self.min_region_size),
        )
        self.click.changed.connect(self._on_reassignment_toggled)
        self.min_region_size.changed.connect(self._on_min_size_edited)
        self.connect_signals(self._on_click, controller.pointer.picked)
        self.connect_signals(self._disable_reassignment, self.deactivated)
        self.connect_signals(self._refresh, self.session.changed)
        self._refresh()

    def _disable_reassignment(self) -> None:
        self.click.value = False

    def _on_reassignment_toggled(self, is_checked: bool) -> None:
        self.controller.pointer.is_reassigning = is_checked
        if is_checked and (layer := self.controller.viewer.layers.selection.active) is not None:
            layer.mode = "pan_zoom"

    def _on_click(self, pixel: tuple[int, ...], label: int, extend_selection: bool) -> None:
        class_id = self.controller.hints.class_id
        if self.click.value and label not in (0, class_id):
            self.run_action(lambda: self.session.reassign_region(pixel, class_id))

    def _on_min_size_edited(self, size: float) -> None:
        _, study = self.session.require_current_image()
        self.session.set_study(study.with_smallest_region(size, self._unit))

    def _refresh(self) -> None:
        tiled_image = self.session.tiled_image
        study = self.session.study
        self.enabled = tiled_image is not None
        if tiled_image is None or study is None:
            return
        min_size = study.document.smallest_region
        raster = tiled_image.levels[0]
        if min_size:
            self._unit = min_size.unit
        elif raster.spacing and raster.unit in UNITS:
            self._unit = raster.unit
        else:
            self._unit = "px"
        is_in_pixels = self._unit == "px"
        exponent = "" if is_in_pixels else {2: "²", 3: "³"}[len(raster.shape)]
        with self.min_region_size.changed.blocked():
            self.min_region_size.native.setSuffix(f" {self._unit}{exponent}")
            self.min_region_size.native.setDecimals(0 if is_in_pixels else 4)
            self.min_region_size.native.setValue(min_size.size if min_size else 0)
        self.drop.enabled = bool(study[tiled_image.ref].edits)
