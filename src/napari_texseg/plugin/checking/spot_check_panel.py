"""Start a spot check, and show its result."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from magicgui.widgets import FloatSpinBox, Label

import napari_texseg as ts

from ..viewer.controller import Controller
from ..widgets import parts
from ..widgets.view import make_weak_callback
from . import table_formatting
from .answer_dialog import AnswerDialog
from .panel import CheckingPanel, CompactTable, get_all_label_keys

_INTRODUCTION = (
    "Raw area fractions are often biased. Identify the class at some random points to get "
    "adjusted area fractions with 95% CIs. Correct and name the classes first."
)
_UNVERIFIED_CLASSES_PROMPT = (
    "Your answers so far could not name {}, so this check cannot estimate its area fraction. "
    "Discard them, and start a new check?"
)
_USE_AS_HINTS_PROMPT = (
    "Your {} answers will become training annotations. They can then no longer validate the "
    "model, so the spot check restarts with new points. Continue?"
)
_INITIAL_POINT_COUNT = 200


class SpotCheckPanel(CheckingPanel):
    """Shows the study's spot check, evaluated against the current labels."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.dialog: AnswerDialog | None = None
        self.start_button = self.create_button(
            "Start", "Answer one point after another.", self._start_check
        )
        self.as_hints_button = self.create_button(
            "Use as annotations", "Train the model on the answers.", self._use_answers_as_hints
        )
        self.discard_button = self.create_button(
            "Discard", "Forget the points and answers.", self._discard_check
        )
        self.table_selector = parts.DropDown("Which table to show.", self.refresh)
        self.table_selector.set_items(["Area fractions", "Confusion"], 0)
        self.save_button = self.create_button(
            "Save CSV…", "Save this table, with all columns.", self._save_current_table
        )
        self.table = CompactTable()
        self.text = parts.create_label(_INTRODUCTION)
        self.precision = FloatSpinBox(
            value=3,
            min=0.5,
            max=20,
            step=0.5,
            tooltip="The half-width of the 95% CI, in percentage points.",
        )
        self.precision.native.setDecimals(1)
        self.precision.native.setSuffix(" %")
        self.extend_button = self.create_button(
            "", "Add the points that this precision requires.", self._add_required_points
        )
        self._required_count = 0
        self._details = parts.create_column(
            parts.create_row(self.table_selector, self.save_button),
            self.table,
            parts.create_row(Label(value="For ±"), self.precision, self.extend_button),
        )
        buttons = parts.create_row(self.start_button, self.as_hints_button, self.discard_button)
        self.add_widgets(
            parts.create_heading("Spot check"),
            buttons,
            self._details,
            self.text,
            self.update_button,
        )
        self.precision.changed.connect(self.refresh)
        self.connect_signals(self.refresh, self.session.task_worker.changed)

    @property
    def check(self) -> ts.SpotCheck | None:
        study = self.session.study
        if study is None or study.model is None or study.document.check is None:
            return None
        current = (self.result or study.document.check).current
        return replace(study.document.check, current=current).with_classes(study.classes)

    def get_result_key(self, study: ts.Study) -> object:
        check = study.document.check
        return None if check is None else (check.sample, get_all_label_keys(study))

    def create_task(self, study: ts.Study) -> Callable[[ts.Progress], object]:
        return study.checked

    def show_result(self) -> None:
        check = self.check
        is_idle = not self.session.task_worker.is_busy()
        answered_count = check.n_counted if check else 0
        total = check.n_points - check.n_hints if check else 0
        self.start_button.text = f"Continue ({answered_count}/{total})" if check else "Start"
        self.start_button.enabled = is_idle and self.session.model is not None
        self.as_hints_button.enabled = is_idle and answered_count > 0
        self.discard_button.enabled = is_idle and check is not None
        self._details.visible = answered_count > 0
        self.save_button.enabled = is_idle and self.result is not None
        if check is None or answered_count == 0:
            self.text.value = self.error_message or _INTRODUCTION
            return
        is_confusion = self.table_selector.value == 1
        self.table.set_table(
            table_formatting.format_confusion(check.confusion())
            if is_confusion
            else table_formatting.format_fractions(check.report())
        )
        self.text.value = self.error_message or self._format_description(check)
        self._required_count = check.points_needed(self.precision.value / 100)
        is_feasible = self._required_count <= check.max_points - len(check.answers)
        text = (
            f"Answer {self._required_count} more"
            if is_feasible
            else f"{self._required_count} more: too many"
        )
        self.extend_button.text = text if self._required_count else "Reached"
        self.extend_button.enabled = is_feasible and self._required_count > 0

    def _format_description(self, check: ts.SpotCheck) -> str:
        if self.result is None:
            return (
                "The adjusted area fractions are still valid. "
                "The other values refer to earlier labels until you update them."
            )
        if (count := len(check.shapes)) < len(self.study.images):
            return (
                f"{check.describe()} Only the first {count} images are checked. "
                "Start a new check to include all."
            )
        return check.describe()

    def _start_check(self) -> None:
        study = self.study
        if (check := self.check) is not None:
            names = ", ".join(
                check.names.get(value, str(value)) for value in check.unverified_class_ids
            )
            if not (names and self.controller.confirm(_UNVERIFIED_CLASSES_PROMPT.format(names))):
                return self._open_dialog()
        self.session.check_model_is_trained()
        # With a fixed seed, a new check would repeat the points of a discarded one.
        sample_points = partial(study.spot_check, _INITIAL_POINT_COUNT, secrets.randbits(32))
        on_sampled = partial(make_weak_callback(self._store_new_check), study)
        self.session.task_worker.start(sample_points, on_sampled, "Drawing points")

    def _store_new_check(self, sampled_study: ts.Study, check: ts.SpotCheck) -> None:
        study = self.study
        if [image.ref for image in study.images] != [image.ref for image in sampled_study.images]:
            return self.run_action(self._start_check)
        self.session.set_study(study.with_check(check))
        # Sampling has just read these labels, so its result is current.
        self.store_result(self.get_result_key(sampled_study.with_check(check)), (check, ""))
        self._open_dialog()

    def _open_dialog(self) -> None:
        self.dialog = self.dialog or AnswerDialog(self.controller, self.native)
        self.dialog.open()

    def _add_required_points(self) -> None:
        check = self.study.document.check
        assert check is not None
        more = max(len(check.answers) + self._required_count - check.n_points, 0)
        self.session.set_study(self.study.with_check(check.with_more(more)))
        self._open_dialog()

    def _use_answers_as_hints(self) -> None:
        assert self.check is not None
        if self.controller.confirm(_USE_AS_HINTS_PROMPT.format(self.check.n_counted)):
            from ...workflows.study import editing  # Deferred: it imports the method.

            document = editing.convert_answers_to_hints(self.study.document)
            self.session.set_study(self.study.with_document(document))

    def _discard_check(self) -> None:
        count = self.check.n_counted if self.check else 0
        if count == 0 or self.controller.confirm(f"Discard your {count} answers?"):
            self.session.set_study(self.study.with_check(None))

    def _save_current_table(self) -> None:
        assert self.check is not None
        if self.table_selector.value == 1:
            self.save_table(self.check.confusion(), "confusion")
        else:
            self.save_table(self.check.report(), "spot_check")
