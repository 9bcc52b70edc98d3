"""The Maps tab: selection of posterior and feature maps, and a readout at the cursor."""

from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.compat import isalive
from qtpy.QtCore import Qt

from ..state.inspection import PixelPosteriors, render_map_thumbnails
from ..state.maps import CLASS_MAP, CLUSTER_MAP, MapKind, MapSelection, list_map_names
from ..viewer.controller import Controller
from . import parts
from .view import DockView, make_weak_callback

_KINDS: list[MapKind | None] = [None, *MapKind]
_MAX_READOUT_ENTRIES = 3
_THUMBNAIL_SIDE = 128
_READOUT_PLACEHOLDER = (
    "Point at the image to see its posteriors.\nClick it, or a patch, to see a map."
)


class MapChooser(DockView):
    """Controls that select the displayed map, and the posteriors of the pixel at the cursor."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.kind = parts.DropDown(
            "<p>A cluster's map is smoothed before clusters are grouped. A class's map is the sum "
            "of its clusters' maps, which is then regularised.</p>",
            self._on_kind_selected,
        )
        self.subject = parts.DropDown(
            "The cluster, class or feature to display.", self._on_index_selected
        )
        self.back = self.create_button(
            "◀", "The previous map (key: ,)", partial(self.session.step_map, -1)
        )
        self.forward = self.create_button(
            "▶", "The next map (key: .)", partial(self.session.step_map, 1)
        )
        self.keep = self.create_button("Keep", "Copy this map to a separate layer.", self._pin_map)
        self.all = self.create_button(
            "All", "Show all maps of this type in a grid.", self._request_map_grid
        )
        self.map_grid: parts.ThumbnailList | None = None
        self.readout = parts.create_label(_READOUT_PLACEHOLDER)
        self.readout.native.setWordWrap(False)
        self._navigation_row = parts.create_row(self.back, self.subject, self.forward)
        self.add_widgets(
            parts.create_row(self.kind, self.all, self.keep), self._navigation_row, self.readout
        )
        controller.pointer.is_readout_enabled = lambda: isalive(self.native) and self.visible
        self.connect_signals(self._refresh, self.session.map_selected, self.session.changed)
        self.connect_signals(self._update_readout, controller.pointer.hovered)
        self.connect_signals(self._on_click, controller.pointer.clicked)
        self._refresh()

    def _on_kind_selected(self, index: int) -> None:
        kind = _KINDS[index]
        if kind is None:
            self.session.show_map(None)
            return
        selected_map = self.session.selected_map
        map_index = 0
        if selected_map and selected_map.kind.role == kind.role:
            map_index = selected_map.index
        self.session.show_map(MapSelection(kind, map_index))

    def _on_index_selected(self, index: int) -> None:
        if self.session.selected_map is not None:
            self.session.show_map(replace(self.session.selected_map, index=index))

    def _pin_map(self) -> None:
        self.session.pin_map()
        self.session.message_posted.emit("The map was copied to a hidden layer.")

    def _request_map_grid(self) -> None:
        tiled_image, study = self.session.require_current_image()
        selected_map = self.session.selected_map
        kind = selected_map.kind if selected_map else MapKind.SMOOTHED_CLUSTER_POSTERIOR
        tile = tiled_image.tiles[tiled_image.find_central_tile(self.session.renderer.viewport)]
        task = partial(render_map_thumbnails, tiled_image, study, kind, tile)
        on_result = partial(make_weak_callback(self._show_map_grid), kind)
        self.session.task_worker.start(task, on_result, "Drawing")

    def _show_map_grid(self, kind: MapKind, thumbnails: list[tuple[str, Any]]) -> None:
        if self.map_grid is not None:
            self.map_grid.deleteLater()

        def select_map(row: int) -> None:
            self.run_action(partial(self.session.show_map, MapSelection(kind, row)))

        self.map_grid = parts.ThumbnailList(_THUMBNAIL_SIDE, select_map, grid=True)
        self.map_grid.setParent(self.native.window(), Qt.WindowType.Tool)
        self.map_grid.setWindowTitle(kind.label)
        self.map_grid.show_entries([parts.ThumbnailEntry(*thumbnail) for thumbnail in thumbnails])
        self.map_grid.resize(7 * _THUMBNAIL_SIDE, 5 * _THUMBNAIL_SIDE)
        self.map_grid.show()

    def _on_click(self, posteriors: PixelPosteriors) -> None:
        selected_map = self.session.selected_map
        if selected_map and selected_map.kind.role == CLUSTER_MAP:
            self.session.show_map(replace(selected_map, index=posteriors.clusters[0][0]))
        elif selected_map and selected_map.kind.role == CLASS_MAP:
            self.session.show_map(replace(selected_map, index=posteriors.classes[0][0]))
        elif selected_map is None and self.visible:
            self.session.show_map(
                MapSelection(MapKind.REGULARISED_CLASS_POSTERIOR, posteriors.classes[0][0])
            )

    def _update_readout(self, posteriors: PixelPosteriors | None) -> None:
        study = self.session.study
        names = study.document.config.classes.names if study and self.session.tiled_image else ()
        if posteriors is None or len(posteriors.classes) != len(names):
            self.readout.value = _READOUT_PLACEHOLDER
            return
        class_text = ",  ".join(
            f"{names[index]}: {probability:.0%}"
            for index, probability in _select_top_entries(posteriors.classes)
        )
        cluster_text = ",  ".join(
            f"{index + 1}: {probability:.0%}"
            for index, probability in _select_top_entries(posteriors.clusters)
        )
        self.readout.value = f"{class_text}\nCluster {cluster_text}"

    def _refresh(self) -> None:
        selected_map = self.session.selected_map
        names = [kind.label if kind else "No map: the classes" for kind in _KINDS]
        self.kind.set_items(names, _KINDS.index(selected_map.kind if selected_map else None))
        entries = (
            list_map_names(selected_map.kind, *self.session.require_current_image())
            if selected_map
            else []
        )
        self.subject.set_items(entries, selected_map.index if selected_map else -1)
        self._navigation_row.visible = len(entries) > 1
        self.enabled = self.session.tiled_image is not None
        self.keep.enabled = selected_map is not None


def _select_top_entries(ranked_entries: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """Return the first few `ranked_entries`, omitting probabilities that round to 0%."""
    return [
        (index, probability)
        for index, probability in ranked_entries[:_MAX_READOUT_ENTRIES]
        if probability >= 0.005
    ]
