"""Widgets and layout functions that the views share."""

import html
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from magicgui.widgets import ComboBox, Container, Label, Widget
from numpy.typing import NDArray
from qtpy.QtCore import QAbstractTableModel, QModelIndex, QSize, Qt
from qtpy.QtGui import QColor, QIcon, QImage, QPixmap
from qtpy.QtWidgets import (
    QAbstractItemView,
    QComboBox,
    QListWidget,
    QListWidgetItem,
    QSizePolicy,
    QTableView,
    QWidget,
)

_SPACING = 4
_LEADING_COLUMNS = ("frame", "name", "region", "share", "area", "volume", "unit")


def create_label(text: str = "") -> Label:
    """Create a word-wrapped label that never widens the dock and never parses `text` as HTML."""
    widget = Label(value=text)
    widget.native.setTextFormat(Qt.TextFormat.PlainText)
    widget.native.setWordWrap(True)
    widget.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return widget


def create_heading(text: str) -> Label:
    """Create a bold label with `text`."""
    widget = create_label(text)
    widget.native.setStyleSheet("font-weight: bold; margin-top: 4px")
    return widget


def add_widgets(container: Container[Any], *widgets: Widget | QWidget) -> Container[Any]:
    """Append `widgets` to `container` with compact spacing, and return `container`.

    Qt widgets are accepted for controls that magicgui lacks, such as plots.
    """
    container.margins = (0, 0, 0, 0)
    container.native.layout().setSpacing(_SPACING)
    for widget in widgets:
        container.append(widget if isinstance(widget, Widget) else wrap_qt_widget(widget))
        if isinstance(widget, QAbstractItemView):
            container.native.layout().setStretch(
                len(container) - 1, widget.sizePolicy().verticalStretch()
            )
    return container


def set_expanding_height(widget: QWidget, min_height: int) -> None:
    """Make `widget` fill the remaining height of its tab, but at least `min_height`."""
    widget.setMinimumHeight(min_height)
    policy = QSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
    policy.setVerticalStretch(1)
    widget.setSizePolicy(policy)


def wrap_qt_widget(widget: QWidget) -> Container[Any]:
    """Return a magicgui container that holds the Qt `widget`."""
    container = create_column()
    container.native.layout().addWidget(widget)
    return container


def create_row(*widgets: Widget | QWidget, label: str = "") -> Container[Any]:
    """Lay out `widgets` horizontally. `label` is displayed if the row is part of a form."""
    return add_widgets(Container(layout="horizontal", labels=False, label=label), *widgets)


def create_column(*widgets: Widget | QWidget) -> Container[Any]:
    """Lay out `widgets` vertically, without labels."""
    return add_widgets(Container(labels=False), *widgets)


def create_form(*fields: Widget) -> Container[Any]:
    """Lay out `fields` vertically, each beside its label."""
    return add_widgets(Container(), *fields)


def allow_shrinking(combo_box: ComboBox) -> None:
    """Let `combo_box` be narrower than its longest item, so that it never widens the dock."""
    policy = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
    combo_box.native.setSizeAdjustPolicy(policy)
    combo_box.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)


class DropDown(ComboBox):
    """A combo box that calls `on_selected` with the item index, on user selection only."""

    def __init__(self, tooltip: str, on_selected: Callable[[int], object], label: str = "") -> None:
        super().__init__(tooltip=tooltip, label=label)
        allow_shrinking(self)
        self.native.activated.connect(on_selected)

    def set_items(self, names: Sequence[str], index: int) -> None:
        """Replace the items with `names` and select `index`, without calling `on_selected`."""
        if list(names) != [self.native.itemText(row) for row in range(len(self))]:
            self.native.clear()
            for row, name in enumerate(names):
                self.native.addItem(name, row)
        self.native.setCurrentIndex(index)

    def reset_choices(self, *_: object) -> None:
        """Keep the current items. napari calls this whenever its layer list changes."""


class ThumbnailEntry(NamedTuple):
    """One item of a `ThumbnailList`."""

    text: str
    thumbnail: NDArray[np.uint8] | None
    tooltip: str = ""


class ThumbnailList(QListWidget):
    """A list or grid of captioned RGB thumbnails. A click calls `on_selected` with the row."""

    def __init__(self, side: int, on_selected: Callable[[int], object], grid: bool = False) -> None:
        super().__init__()
        self.entries: Sequence[ThumbnailEntry] = ()
        self.setIconSize(QSize(side, side))
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        if grid:
            self.setViewMode(QListWidget.ViewMode.IconMode)
            self.setResizeMode(QListWidget.ResizeMode.Adjust)
            self.setMovement(QListWidget.Movement.Static)
            self.setWordWrap(True)
        self.itemClicked.connect(lambda item: on_selected(self.row(item)))

    def show_entries(self, entries: Sequence[ThumbnailEntry], current_row: int = -1) -> None:
        """Display `entries` and select `current_row`. Unchanged thumbnails keep their icons."""
        while self.count() > len(entries):
            self.takeItem(len(entries))
        for row, entry in enumerate(entries):
            item = self.item(row) or QListWidgetItem(self)
            item.setText(entry.text)
            item.setToolTip(f"<p>{html.escape(entry.tooltip)}</p>" if entry.tooltip else "")
            if row >= len(self.entries) or entry.thumbnail is not self.entries[row].thumbnail:
                item.setIcon(self._create_item_icon(entry.thumbnail))
        self.entries = entries
        if current_row != self.currentRow():
            self.setCurrentRow(current_row)

    def _create_item_icon(self, thumbnail: NDArray[np.uint8] | None) -> QIcon:
        if thumbnail is None:
            return QIcon()
        return create_icon(create_pixmap(thumbnail, self.iconSize().width()))


def create_pixmap(rgb: NDArray[np.uint8], side: int) -> QPixmap:
    """Convert `rgb` to a pixmap, scaled to fit a square of `side` pixels."""
    height, width, _ = rgb.shape
    pixels = rgb.tobytes()
    image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888).copy()
    modes = Qt.AspectRatioMode.KeepAspectRatio, Qt.TransformationMode.SmoothTransformation
    return QPixmap.fromImage(image.scaled(side, side, *modes))


def create_icon(pixmap: QPixmap) -> QIcon:
    """Create an icon from `pixmap` that is not tinted when its item is selected."""
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)
    return icon


def create_swatch(colour: str) -> QIcon:
    """Create a small square icon of `colour`."""
    square = QPixmap(12, 12)
    square.fill(QColor(colour))
    return create_icon(square)


class TableView(QTableView):
    """A read-only view of a table of any length, with the most used columns first."""

    def __init__(self) -> None:
        super().__init__()
        self.table_model = _TableModel()
        self.setModel(self.table_model)
        self.setMinimumHeight(100)
        if (header := self.verticalHeader()) is not None:
            header.hide()
            header.setDefaultSectionSize(20)

    def sizeHint(self) -> QSize:
        return self.minimumSize()

    def set_table(self, table: Mapping[str, Any]) -> None:
        """Display `table`. The column ``frame`` is hidden if all its values are 0."""
        leading_names = [name for name in _LEADING_COLUMNS if name in table]
        names = dict.fromkeys([*leading_names, *table])
        self.table_model.beginResetModel()
        self.table_model.table = table
        self.table_model.names = [name for name in names if name != "frame" or table["frame"].any()]
        self.table_model.endResetModel()
        self.resizeColumnsToContents()


class _TableModel(QAbstractTableModel):
    table: Mapping[str, Any] = {}
    names: Sequence[str] = ()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(next(iter(self.table.values()), ()))

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.names)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role != Qt.ItemDataRole.DisplayRole or orientation != Qt.Orientation.Horizontal:
            return None
        if section >= len(self.names):
            return None
        name = self.names[section]
        for measure in ("area", "volume"):
            if name == "share" and measure in self.table:
                return f"{measure} fraction"
        return name.replace("_", " ")

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        name = self.names[index.column()]
        value = self.table[name][index.row()]
        if name == "share" and "background" in self.table and self.table["background"][index.row()]:
            return "–"
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return ""
        return f"{value:.1%}" if "share" in name else f"{value:.6g}"
