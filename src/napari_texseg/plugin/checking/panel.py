"""The base class of the validation panels, and their table widget."""

from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import QEvent, QObject, QTimer

import napari_texseg as ts

from ...core.errors import InputError
from ..state.cache_keys import get_label_key
from ..state.errors import UnavailableError
from ..viewer.controller import Controller
from ..widgets import dialogs, parts
from ..widgets.view import DockView, make_weak_callback
from .table_formatting import Columns

_MAX_VISIBLE_ROWS = 10


class CheckingPanel(DockView):
    """A panel that recomputes its stale result while visible, or on request for a large image.

    `result` is None while it is stale. `error_message` holds the cause if it cannot be computed.
    """

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.result: Any = None
        self.error_message = ""
        self.update_button = self.create_button(
            "Update", "Label the large images, and update the result.", self._start_update
        )
        self._result_key: object = None
        self.connect_signals(self.refresh, self.activated, self.session.changed)
        _ShowEventFilter(self.native, make_weak_callback(self.refresh))

    def get_result_key(self, study: ts.Study) -> object:
        """Return a value that changes whenever the result for `study` may, or None if absent."""
        raise NotImplementedError

    def create_task(self, study: ts.Study) -> Callable[[ts.Progress], object]:
        """Return the function that computes the result for `study` on a worker."""
        raise NotImplementedError

    def show_result(self) -> None:
        """Update the widgets from the study and the result."""
        raise NotImplementedError

    @property
    def study(self) -> ts.Study:
        study = self.session.study
        if study is None or study.model is None:
            raise UnavailableError("There is no result yet. Press Run first.")
        return study

    def refresh(self, *_: object) -> None:
        """Invalidate a stale result, start recomputing it, and update the widgets."""
        if not self.is_displayed():
            return
        study = self.session.study
        key = None
        if study is not None and study.model is not None and study.document.is_learned:
            key = self.get_result_key(study)
        worker = self.session.background_worker
        task_key = type(self).__name__
        if key != self._result_key:
            self._result_key = key
            self.result = None
            self.error_message = ""
            worker.cancel(task_key)
        tiled_image = self.session.tiled_image
        is_large = tiled_image is not None and tiled_image.is_large
        is_stale = key is not None and self.result is None and not self.error_message
        if is_stale and not is_large and not worker.is_busy(task_key):
            worker.start(*self._create_request(), key=task_key)
        self.update_button.visible = is_stale and is_large
        self.show_result()

    def is_displayed(self) -> bool:
        page = self.native.parent()
        return page is not None and page.isVisible()

    def save_table(self, table: ts.Table, suffix: str) -> None:
        history = self.session.history
        source_directory = history.source if history else None
        stem = (
            source_directory.parent / f"{source_directory.name}_{suffix}"
            if source_directory
            else self.controller.suggest_output_path(suffix)
        )
        if path := dialogs.ask_save_path("Save the table", stem, {".csv": "CSV"}):
            self.session.start_save(path, lambda _: ts.write_csv(table, path))

    def _start_update(self) -> None:
        self.session.task_worker.start(*self._create_request(), "Labelling")

    def _create_request(self) -> tuple[Any, Any]:
        task = partial(_run_catching_input_errors, self.create_task(self.study))
        return task, partial(make_weak_callback(self.store_result), self._result_key)

    def store_result(self, key: object, outcome: tuple[object, str]) -> None:
        """Store the result and error message in `outcome`, unless `key` is stale."""
        if key == self._result_key:
            self.result, self.error_message = outcome
            self.refresh()


class _ShowEventFilter(QObject):
    """Runs `callback` when `widget` is shown, as the study may have changed while it was hidden."""

    def __init__(self, widget: QObject, callback: Callable[[], None]) -> None:
        super().__init__(widget)
        self._callback = callback
        widget.installEventFilter(self)

    def eventFilter(self, watched: QObject | None, event: QEvent | None) -> bool:
        if event is not None and event.type() == QEvent.Type.Show:
            QTimer.singleShot(0, self._callback)
        return False


class CompactTable(parts.TableView):
    """A table whose height fits its rows, leaving space for the other panels.

    A row with text in its first cell only is a heading, and spans all columns.
    """

    def set_table(self, table: Columns) -> None:  # type: ignore[override]
        super().set_table(table)
        self.clearSpans()
        for row, cells in enumerate(zip(*table.values(), strict=True)):
            if not any(cells[1:]):
                self.setSpan(row, 0, 1, len(cells))
        self.resizeColumnsToContents()
        header = self.horizontalHeader()
        scroll_bar = self.horizontalScrollBar()
        assert header is not None and scroll_bar is not None
        row_count = min(self.table_model.rowCount(), _MAX_VISIBLE_ROWS)
        extra_height = (
            header.sizeHint().height() + scroll_bar.sizeHint().height() + 2 * self.frameWidth()
        )
        self.setFixedHeight(row_count * self.rowHeight(0) + extra_height if row_count else 0)


def get_all_label_keys(study: ts.Study) -> object:
    """Return a value that changes whenever the labels of any image of `study` may."""
    return [get_label_key(study, index) for index in range(len(study.images))]


def _run_catching_input_errors(
    task: Callable[[ts.Progress], object], progress: ts.Progress
) -> tuple[object, str]:
    try:
        return task(progress), ""
    except (OSError, InputError) as error:
        return None, str(error)
