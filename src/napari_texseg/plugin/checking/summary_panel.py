"""Show each group's mean area fractions and the differences between groups, and assign groups."""

from collections.abc import Callable
from functools import partial

from magicgui.widgets import LineEdit

import napari_texseg as ts

from ..state.errors import UnavailableError
from ..viewer.controller import Controller
from ..widgets import parts
from . import table_formatting
from .interval_plot import IntervalPlot, PlotRow
from .panel import CheckingPanel, CompactTable, get_all_label_keys

_MEANS, _DIFFERENCES, _GROUPS = range(3)
_LEGEND = (
    "Bars: 95% CI (these images). Whiskers: 95% CI (between specimens), which adds the variation "
    "between specimens. Circles and SD: raw area fractions."
)
_UNCHECKED = "These are raw area fractions, which may be biased. A spot check adjusts them."


class SummaryPanel(CheckingPanel):
    """The summary of a study. It is visible only if the study has several images."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.table_selector = parts.DropDown("What to show.", self.refresh)
        self.table_selector.set_items(
            ["Means of the groups", "Differences", "Assign groups"], _MEANS
        )
        self.save_button = self.create_button(
            "Save CSV…", "Save this table, with all columns.", self._save_current_table
        )
        self.plot = IntervalPlot()
        self.table = CompactTable()
        self.text = parts.create_label()
        self.table.setSelectionBehavior(CompactTable.SelectionBehavior.SelectRows)
        self.group_name = LineEdit(tooltip="Leave it empty to go back to the default.")
        self.group_name.native.setPlaceholderText("Name")
        self.set_group_button = self.create_button(
            "Set group", "", partial(self._assign_selected_images, "group")
        )
        self.set_specimen_button = self.create_button(
            "Set specimen",
            "Images of one specimen count as one.",
            partial(self._assign_selected_images, "specimen"),
        )
        self._assignment_controls = parts.create_row(
            self.group_name, self.set_group_button, self.set_specimen_button
        )
        top = (
            parts.create_heading("All images"),
            parts.create_row(self.table_selector, self.save_button),
        )
        self.add_widgets(
            *top, self.table, self.plot, self._assignment_controls, self.text, self.update_button
        )

    def get_result_key(self, study: ts.Study) -> object:
        if len(study.images) < 2 or self.table_selector.value == _GROUPS:
            return None
        specimens = [image.specimen for image in study.images]
        return get_all_label_keys(study), study.document.groups, specimens, study.document.check

    def create_task(self, study: ts.Study) -> Callable[[ts.Progress], object]:
        return study.summary

    def show_result(self) -> None:
        study = self.session.study
        summary = self.result
        table_index = self.table_selector.value
        self.visible = study is not None and study.model is not None and len(study.images) > 1
        if study is None or not self.visible:
            return
        self._assignment_controls.visible = table_index == _GROUPS
        self.plot.show_rows(_create_plot_rows(summary, study.classes) if summary else [])
        if table_index == _GROUPS:
            columns = _format_membership(study)
            text = "Select images, type a name, and set it."
        elif summary is None:
            status = "" if self.update_button.visible else "Labelling all images…"
            columns = {}
            text = self.error_message or status
        elif table_index == _MEANS:
            columns = table_formatting.format_group_means(summary.groups)
            text = _format_legend(summary)
        else:
            columns = table_formatting.format_differences(summary.differences)
            text = (
                _format_legend(summary)
                if columns
                else "There is one group. Assign groups to compare."
            )
        if columns != self.table.table_model.table:
            self.table.set_table(columns)
        self.text.value = text
        self.save_button.enabled = bool(summary and columns)

    def _assign_selected_images(self, field: str) -> None:
        study = self.study
        rows = {index.row() for index in self.table.selectedIndexes()}
        if not rows:
            raise UnavailableError("Select some images in the table first.")
        for row in rows:
            study = study.with_image(row, **{field: self.group_name.value.strip()})
        self.session.set_study(study)

    def _save_current_table(self) -> None:
        if self.table_selector.value == _MEANS:
            self.save_table(self.result.groups, "summary")
        else:
            self.save_table(self.result.differences, "differences")


def _format_membership(study: ts.Study) -> table_formatting.Columns:
    return {
        "image": [image.ref.name for image in study.images],
        "group": list(study.document.groups),
        "specimen": [image.specimen for image in study.images],
    }


def _format_legend(summary: ts.Summary) -> str:
    if not summary.groups["points"].any():
        return _UNCHECKED
    if summary.groups["specimens"].min() < 2:
        return f"{_LEGEND} A group of one specimen has no whiskers."
    return _LEGEND


def _create_plot_rows(summary: ts.Summary, classes: ts.Classes) -> list[PlotRow]:
    """Return one plot row for each class and group, ordered by class."""
    specimens = summary.specimens
    colours = dict(zip(classes.ids, classes.colours, strict=True))
    has_several_groups = len(set(summary.groups["group"].tolist())) > 1
    rows = []
    for class_id in dict.fromkeys(summary.groups["class"].tolist()):
        groups = [
            row
            for row in table_formatting.convert_to_rows(summary.groups)
            if row["class"] == class_id
        ]
        if has_several_groups:
            rows.append(PlotRow(groups[0]["name"]))
        for row in groups:
            is_member = (specimens["group"] == row["group"]) & (specimens["class"] == class_id)
            rows.append(
                PlotRow(
                    f"   {row['group']}" if has_several_groups else row["name"],
                    colours.get(class_id, "grey"),
                    row["share"],
                    (row["images_low"], row["images_high"]),
                    (row["material_low"], row["material_high"]),
                    specimens["predicted_share"][is_member].tolist(),
                )
            )
    return rows
