"""The Results tab: the table of areas, and the export of labels, scripts and batches."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QApplication

import napari_texseg as ts

from ..state import maps
from ..viewer.controller import Controller
from ..viewer.description import describe_layer
from . import dialogs, parts
from .view import DockView, make_weak_callback

_LABEL_FORMATS = {
    ".ome.tif": "OME-TIFF",
    ".ome.zarr": "OME-Zarr",
    ".geojson": "Outlines for QuPath",
}
_EXTRA_OUTPUT_TOOLTIPS = {
    "outlines": "In a batch, also write GeoJSON for QuPath.",
    "posteriors": "In a batch, also write the class posteriors.",
    "regions": "In a batch, also write a table of regions.",
}


class AreaTable(DockView):
    """The measurements, updated while visible. A large image is measured only on request."""

    stretch = 1

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.rows = parts.DropDown("A row for each class, or each connected region.", self._refresh)
        self.rows.set_items(["Classes", "Regions"], 0)
        self.measure = self.create_button(
            "Measure", "Label the entire image and measure it.", self._measure_labels
        )
        self.save = self.create_button("Save CSV…", "Save this table.", self._save_table)
        self.table = parts.TableView()
        self.add_widgets(
            parts.create_heading("This image"),
            parts.create_row(self.rows, self.measure, self.save),
            self.table,
        )
        self._measured_state: object = None
        self.connect_signals(
            self._refresh,
            self.activated,
            self.session.changed,
            self.session.renderer.buffer_updated,
        )
        self.connect_signals(self._update_buttons, self.session.task_worker.changed)

    @property
    def _requested_state(self) -> tuple[object, object, bool]:
        """The image, the study, and whether the table has one row for each region."""
        return self.session.tiled_image, self.session.study, self.rows.value == 1

    def _refresh(self, *_: object) -> None:
        if self._requested_state == self._measured_state or not self.visible:
            return
        tiled_image = self.session.tiled_image
        study = self.session.study
        buffer = self.session.renderer.buffers.get(maps.CLASSES)
        self.session.render_worker.cancel("table")
        self._show_table(None, {})
        self.measure.visible = tiled_image is not None and tiled_image.is_large
        if tiled_image is None or tiled_image.is_large or study is None:
            return
        is_rendered = buffer is None or buffer.is_final
        if is_rendered and study.document.is_learned:
            self._measured_state = self._requested_state
            self.session.render_worker.start(*self._create_task(), key="table")

    def _measure_labels(self) -> None:
        self.session.task_worker.start(*self._create_task(), "Measuring")

    def _create_task(self) -> tuple[Callable[[ts.Progress], ts.Table], Callable[[ts.Table], None]]:
        """Return the measurement task and the callback that displays its result."""
        task = partial(self.session.get_result().measure_labels, self.rows.value == 1)
        on_result = partial(make_weak_callback(self._show_table), self._requested_state)
        return task, on_result

    def _show_table(self, state: object, table: ts.Table) -> None:
        self._measured_state = state
        self.table.set_table(table if state == self._requested_state else {})

    def _save_table(self) -> None:
        result = self.session.get_result()
        per_region = self.rows.value == 1
        is_current = self._measured_state == self._requested_state
        displayed_table = dict(self.table.table_model.table) if is_current else {}
        stem = self.controller.suggest_output_path("regions" if per_region else "areas")
        path = dialogs.ask_save_path("Save the table", stem, {".csv": "CSV"})
        if path is None:
            return

        def write_table(progress: ts.Progress) -> None:
            table = displayed_table or result.measure_labels(per_region, progress)
            ts.write_csv(table, path)

        self.session.start_save(path, write_table)

    def _update_buttons(self) -> None:
        is_idle = not self.session.task_worker.is_busy()
        self.measure.enabled = is_idle
        self.save.enabled = is_idle


class Outputs(DockView):
    """Buttons that export the labels, copy a script and run a batch."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.export = self.create_button(
            "Export labels…", "Save the label image with its calibration.", self._export_labels
        )
        self.copy = self.create_button(
            "Copy as Python", "Copy a script that reproduces these labels.", self._copy_script
        )
        self.batch = self.create_button(
            "Run batch…", "Write the labels and tables of all the images.", self._run_batch
        )
        self.extras: dict[str, Any] = {
            name: CheckBox(text=name.title(), tooltip=tooltip)
            for name, tooltip in _EXTRA_OUTPUT_TOOLTIPS.items()
        }
        self.add_widgets(
            self.batch,
            parts.create_row(*self.extras.values()),
            parts.create_row(self.export, self.copy),
        )
        self.connect_signals(
            self._update_buttons, self.session.task_worker.changed, self.session.changed
        )
        self._update_buttons()

    def _export_labels(self) -> None:
        result = self.session.get_result()
        stem = self.controller.suggest_output_path("classes")
        geometry = self.controller.geometry
        calibration = describe_layer(geometry.layer).calibration if geometry else None
        if path := dialogs.ask_save_path("Export the labels", stem, _LABEL_FORMATS):
            self.session.start_save(path, partial(result.export_labels, path, calibration))

    def _copy_script(self) -> None:
        result = self.session.get_result()
        history = self.session.history
        geometry = self.controller.geometry
        assert history is not None and geometry is not None
        layer_names = [layer.name for layer in geometry.layers]

        def set_clipboard(study_path: Path) -> None:
            clipboard = QApplication.clipboard()
            if clipboard is not None:
                clipboard.setText(result.generate_script(study_path, layer_names))
                self.session.message_posted.emit("The script is on the clipboard.")

        self.session.task_worker.start(lambda _: history.save(), set_clipboard, "Saving the study")

    def _run_batch(self) -> None:
        study = self.session.get_result().study
        if output := dialogs.ask_directory("Choose the output directory"):
            self._start_batch(study, output, overwrite=False)

    def _start_batch(self, study: ts.Study, output: Path, *, overwrite: bool) -> None:
        extras = {name: checkbox.value for name, checkbox in self.extras.items()}

        def run_study(progress: ts.Progress) -> ts.io.BatchReport | None:
            options = ts.io.WriteOptions(overwrite=overwrite, **extras)
            try:
                return study.run(output, options, progress=progress)
            except ts.io.OutputExistsError:
                return None

        def on_result(report: ts.io.BatchReport | None) -> None:
            if report is not None:
                self.session.message_posted.emit(report.summary())
            elif self.controller.confirm(f"{output} contains other results. Overwrite them?"):
                self._start_batch(study, output, overwrite=True)

        self.session.task_worker.start(run_study, on_result, "Starting the batch")

    def _update_buttons(self) -> None:
        self.enabled = not self.session.task_worker.is_busy()
        for button in (self.export, self.copy, self.batch):
            button.enabled = self.session.tiled_image is not None
