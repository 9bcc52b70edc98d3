"""The dock widget: the run bar and the status line, above one tab for each workflow step."""

from pathlib import Path

import napari.viewer
from napari.utils.notifications import show_warning
from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QComboBox,
    QFrame,
    QScrollArea,
    QSizePolicy,
    QTabWidget,
    QWidget,
)

from .checking.compare_panel import ComparePanel
from .checking.spot_check_panel import SpotCheckPanel
from .checking.summary_panel import SummaryPanel
from .registry import get_controller
from .viewer.opening import open_path
from .widgets import parts
from .widgets.alternatives import Alternatives
from .widgets.classes_tab import ClassCount, FitOptions, ModelFiles
from .widgets.correct_tab import ClassList, HintTools, TouchUps
from .widgets.gallery import PatchTable
from .widgets.image_form import ImageForm
from .widgets.images_tab import ReviewList, StudyFiles
from .widgets.maps_tab import MapChooser
from .widgets.results_tab import AreaTable, Outputs
from .widgets.status import RunBar, StatusLine
from .widgets.tree import MergeTree
from .widgets.view import DockView

TABS: dict[str, list[type[DockView]]] = {
    "Images": [StudyFiles, ReviewList, ImageForm],
    "Classes": [ClassCount, Alternatives, FitOptions, ModelFiles],
    "Correct": [ClassList, HintTools, TouchUps],
    "Maps": [MapChooser, PatchTable, MergeTree],
    "Check": [SpotCheckPanel, ComparePanel],
    "Results": [SummaryPanel, AreaTable, Outputs],
}

_MIN_WIDTH = 350
_NO_TAB = -1


class SegmentWidget(DockView):
    """Segments the selected image layer by texture, and corrects and measures the result.

    Parameters
    ----------
    napari_viewer
        The viewer whose layers are segmented. napari injects it by this parameter name.
    """

    def __init__(self, napari_viewer: napari.viewer.Viewer) -> None:
        super().__init__(get_controller(napari_viewer))
        self.tabs = QTabWidget()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 5px; min-width: 0 }")
        self._tab_views: list[list[DockView]] = []
        for title, view_types in TABS.items():
            views = [view_type(self.controller) for view_type in view_types]
            self._tab_views.append(views)
            self.tabs.addTab(_create_scroll_area(views), title)
        self._header_views = [RunBar(self.controller), StatusLine(self.controller)]
        self.add_widgets(*self._header_views, self.tabs)
        self.margins = (6, 2, 6, 4)
        self.min_width = _MIN_WIDTH
        self.native.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        _WheelEventFilter(self.native)
        is_empty = self.session.history is None and not self.controller.viewer.layers
        self.show_view(StudyFiles if is_empty else ClassCount)
        self.tabs.currentChanged.connect(self._on_tab_changed)
        self.native_parent_changed.connect(self._on_parent_changed)
        self.connect_signals(self._on_fitted, self.controller.fitted)
        self.connect_signals(self._on_failed, self.session.failed)

    def get_view[View: DockView](self, view_type: type[View]) -> View:
        """Return the dock's instance of `view_type`."""
        groups = (self._header_views, *self._tab_views)
        return next(view for views in groups for view in views if type(view) is view_type)

    def show_view[View: DockView](self, view_type: type[View]) -> View:
        """Select the tab that contains `view_type`, and return that view."""
        tab_index = next(index for index, types in enumerate(TABS.values()) if view_type in types)
        self.tabs.setCurrentIndex(tab_index)
        return self.get_view(view_type)

    def open_path(self, path: Path) -> None:
        """Open `path`, which is a directory, a multi-image file, a study or a model."""
        self.show_view(ReviewList)
        self.run_action(lambda: open_path(self.controller, path))

    def _on_tab_changed(self, current_index: int) -> None:
        if self.session.selected_map and not self.get_view(MapChooser).visible:
            self.session.show_map(None)
        for tab_index, views in enumerate(self._tab_views):
            for view in views:
                signal = view.activated if tab_index == current_index else view.deactivated
                signal.emit()

    def _on_fitted(self) -> None:
        """Advance from the Images tab to the Classes tab."""
        if self.get_view(StudyFiles).visible:
            self.show_view(ClassCount)

    def _on_parent_changed(self) -> None:
        """Cancel the running work if the dock was closed."""
        if self.native.parent() is not None:
            return
        self._on_tab_changed(_NO_TAB)
        self.get_view(FitOptions).preview.value = False
        self.native.deleteLater()
        self.session.cancel_all()
        # Resume rendering and training, so that no approximate result stays on screen.
        self.session.renderer.schedule_next_tile()
        self.session.start_training()

    def _on_failed(self, error: Exception) -> None:
        """Show `error` as a napari notification if the status line is hidden."""
        if not self.visible:
            show_warning(str(error))


def _create_scroll_area(views: list[DockView]) -> QScrollArea:
    """Stack `views` vertically in a scroll area. Lists and tables take the remaining height."""
    page = parts.create_column(*views)
    page.margins = (0, 4, 0, 0)
    layout = page.native.layout()
    for index, view in enumerate(views):
        layout.setStretch(index, view.stretch)
    layout.addStretch()
    scroll_area = QScrollArea()
    scroll_area.setWidget(page.native)
    scroll_area.setWidgetResizable(True)
    scroll_area.setFrameShape(QFrame.Shape.NoFrame)
    return scroll_area


class _WheelEventFilter(QObject):
    """Makes the wheel scroll the dock without changing unfocused fields under the cursor."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        for field in [*parent.findChildren(QComboBox), *parent.findChildren(QAbstractSpinBox)]:
            field.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
            field.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event and event.type() == QEvent.Type.Wheel and isinstance(watched, QWidget):
            event.ignore()
            return not watched.hasFocus()
        return False
