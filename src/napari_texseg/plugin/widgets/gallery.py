"""The gallery of typical patches. Each row has a class's patches, followed by its clusters'."""

import html
from functools import partial

from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QColor, QIcon, QPainter, QPen
from qtpy.QtWidgets import QHeaderView, QTableWidget, QTableWidgetItem

from ..state.inspection import GalleryPatch, extract_gallery_patches
from ..state.maps import CLUSTER_MAP, MapKind, MapSelection
from ..viewer.controller import Controller
from . import parts
from .view import DockView, make_weak_callback

_PATCH_SIDE = 40


class PatchTable(DockView):
    """A table of patches, which is updated only while it is visible."""

    stretch = 1

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.table = QTableWidget()
        self.table.setIconSize(QSize(_PATCH_SIDE, _PATCH_SIDE))
        self.table.setShowGrid(False)
        self.table.setStyleSheet("QTableWidget::item { padding: 0; margin: 0; border: 0 }")
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.table.setSelectionMode(QTableWidget.SelectionMode.SingleSelection)
        parts.set_expanding_height(self.table, 2 * _PATCH_SIDE)
        for header in (self.table.horizontalHeader(), self.table.verticalHeader()):
            assert header is not None
            header.hide()
            header.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
            header.setDefaultSectionSize(_PATCH_SIDE + 5)
        self.add_widgets(self.table)
        self.patches: dict[tuple[int, int], GalleryPatch] = {}
        self._displayed_state: object = None
        self.table.currentCellChanged.connect(self._on_cell_selected)
        self.table.cellClicked.connect(self._on_cell_selected)
        self.connect_signals(
            self._request_patches,
            self.activated,
            self.session.renderer.buffer_updated,
            self.session.changed,
        )

    def _request_patches(self, *_: object) -> None:
        tiled_image = self.session.tiled_image
        study = self.session.study
        if tiled_image is None or study is None or not self.visible:
            return
        renderer = self.session.renderer
        tile_index = tiled_image.find_central_tile(renderer.viewport)
        buffers = [buffer for buffer in renderer.buffers.values() if buffer.spec.render_all_tiles]
        is_tile_rendered = bool(buffers) and buffers[0].exact_tiles[tile_index]
        if not is_tile_rendered or self._displayed_state == (tiled_image, study):
            return
        self._displayed_state = (tiled_image, study)
        classes = study.document.config.classes
        task = partial(extract_gallery_patches, tiled_image, study, tiled_image.tiles[tile_index])
        on_result = partial(make_weak_callback(self._show_patches), classes.names, classes.colours)
        self.session.render_worker.start(task, on_result, key="gallery")

    def _show_patches(
        self, names: tuple[str, ...], colours: tuple[str, ...], patches: list[GalleryPatch]
    ) -> None:
        rows = [
            [patch for patch in patches if patch.class_index == class_index]
            for class_index in range(len(names))
        ]
        self.patches = {}
        self.table.clear()
        self.table.setRowCount(len(rows))
        self.table.setColumnCount(max(map(len, rows)))
        for row, class_patches in enumerate(rows):
            for column, patch in enumerate(class_patches):
                item = QTableWidgetItem(_create_patch_icon(patch, colours[row]), "")
                cluster_text = "" if patch.cluster is None else f", cluster {patch.cluster + 1}"
                item.setToolTip(f"<p>{html.escape(names[row])}{cluster_text}</p>")
                self.table.setItem(row, column, item)
                self.patches[row, column] = patch

    def _on_cell_selected(self, row: int, column: int, *_: int) -> None:
        patch = self.patches.get((row, column))
        selected_map = self.session.selected_map
        if patch is None or self.session.tiled_image is None:
            return
        if patch.cluster is None:
            selection = MapSelection(MapKind.REGULARISED_CLASS_POSTERIOR, patch.class_index)
        elif selected_map and selected_map.kind.role == CLUSTER_MAP:
            selection = MapSelection(selected_map.kind, patch.cluster)
        else:
            selection = MapSelection(MapKind.CLUSTER_POSTERIOR, patch.cluster)
        if selection != selected_map:
            self.session.show_map(selection)


def _create_patch_icon(patch: GalleryPatch, colour: str) -> QIcon:
    """Render `patch` with a border in `colour`, or for a cluster with its number on `colour`."""
    pixmap = parts.create_pixmap(patch.rgb, _PATCH_SIDE)
    painter = QPainter(pixmap)
    if patch.cluster is None:
        painter.setPen(QPen(QColor(colour), 6))
        painter.drawRect(pixmap.rect())
    else:
        font = painter.font()
        font.setPixelSize(9)
        painter.setFont(font)
        painter.fillRect(0, 0, 17, 11, QColor(colour))
        painter.setPen(QColor("black"))
        painter.drawText(0, 0, 17, 11, Qt.AlignmentFlag.AlignCenter, str(patch.cluster + 1))
    painter.end()
    return QIcon(pixmap)
