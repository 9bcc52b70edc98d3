"""The dialog that shows the points of a spot check one at a time and records the answers."""

import math
import string
from collections.abc import Callable
from functools import partial

from magicgui.widgets import PushButton
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut  # type: ignore[attr-defined]
from qtpy.QtWidgets import QSizePolicy, QWidget

import napari_texseg as ts

from ..viewer.controller import Controller
from ..widgets import dialogs, parts
from ..widgets.view import DockView, make_weak_callback
from . import table_formatting
from .close_ups import CONTEXT_WIDTH_FACTOR, CloseUpLoader, DisplayOptions, PointImages
from .interval_plot import IntervalPlot, PlotRow
from .point_view import PointView

CLASS_KEYS = "123456789" + string.ascii_uppercase
ADDED_POINT_COUNT = 100

_CANNOT_TELL = 0
_WIDTHS = 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512
_WIDTH_IN_SCALES = 8
_SIDE_WIDTH = 300
_MAX_BUTTONS_PER_COLUMN = 5


class AnswerDialog(DockView):
    """The spot check dialog. It never shows the segmentation, which would bias the answers."""

    def __init__(self, controller: Controller, parent: QWidget) -> None:
        super().__init__(controller, layout="horizontal")
        self.point_index = 0
        self.display_options = DisplayOptions(_WIDTHS[0])
        self.images: PointImages | None = None
        self.detail_view = PointView(400)
        self.context_view = PointView(150, 1 / CONTEXT_WIDTH_FACTOR)
        self.heading = parts.create_heading("")
        self.note = parts.create_label()
        self.plot = IntervalPlot()
        self.plot.setToolTip("The current adjusted area fractions, with their 95% CIs.")
        self.class_buttons: dict[int, PushButton] = {}
        self.channel_selector = parts.DropDown("The channel to look at.", self._select_channel)
        self.back_button = self._create_shortcut_button(
            "◀", "Go back (Backspace).", -1, self.move_to_point, "Backspace", "Left"
        )
        self.forward_button = self._create_shortcut_button(
            "▶", "Keep this answer (Right).", 1, self.move_to_point, "Right"
        )
        self.zoom_in_button = self._create_shortcut_button(
            "+", "Zoom in (+).", -1, self.change_zoom, "+", "="
        )
        self.zoom_out_button = self._create_shortcut_button(
            "−", "Zoom out (−).", 1, self.change_zoom, "-"
        )
        self.slice_up_button = self._create_shortcut_button(
            "▲", "The slice above (Up).", -1, self.change_slice, "Up"
        )
        self.slice_down_button = self._create_shortcut_button(
            "▼", "The slice below (Down).", 1, self.change_slice, "Down"
        )
        self.new_class_button = self.create_button(
            "New class…", "The point is none of these.", self._add_class
        )
        self.more_points_button = self.create_button(
            f"{ADDED_POINT_COUNT} more points", "Narrow the intervals.", self._add_points
        )
        self.close_button = self.create_button("Close", "Your answers are kept (Esc).", self.close)
        self._choices = parts.create_column()
        self._styles: tuple[ts.Style, ...] = ()
        self._close_ups = CloseUpLoader(
            self.session.interactive_worker, make_weak_callback(self._show_point)
        )
        self._create_layout(parent)
        for index, key in enumerate(CLASS_KEYS):
            self._bind_key(key, partial(self._answer_by_index, index))
        self._bind_key("0", partial(self.record_answer, _CANNOT_TELL))
        self._bind_key("Esc", self.close)
        self.connect_signals(self._sync_with_study, self.session.changed)

    def open(self) -> None:
        """Show the dialog at the first unanswered point."""
        study, check = self._get_study_and_check()
        if not self.visible and study.model is not None:
            target_width = max(_WIDTH_IN_SCALES * study.model.scale, 64)
            self.display_options = DisplayOptions(
                min(_WIDTHS[:-3], key=lambda width: abs(width - target_width))
            )
        self.point_index = len(check.answers)
        self.native.show()
        self.native.activateWindow()
        self._sync_with_study()

    def close(self) -> None:
        self.native.hide()
        self._close_ups.clear()

    def record_answer(self, class_id: int) -> None:
        """Record `class_id` for the current point and advance. Do nothing until it is displayed."""
        if self.images is None or self.images.error_message:
            return
        study, check = self._get_study_and_check()
        index = self.point_index
        answers = (*check.answers[:index], class_id, *check.answers[index + 1 :])
        self.point_index = index + 1
        self.display_options = self.display_options._replace(slice_offset=0)
        check = check.with_classes(study.classes).with_answers(answers)
        self.session.set_study(study.with_check(check))

    def move_to_point(self, step: int) -> None:
        self.point_index = self.point_index + step
        self.display_options = self.display_options._replace(slice_offset=0)
        self._sync_with_study()

    def change_zoom(self, step: int) -> None:
        index = min(max(_WIDTHS.index(self.display_options.width) + step, 0), len(_WIDTHS) - 1)
        self._set_display_options(self.display_options._replace(width=_WIDTHS[index]))

    def change_slice(self, step: int) -> None:
        if self.slice_up_button.visible:
            self._set_display_options(
                self.display_options._replace(slice_offset=self.display_options.slice_offset + step)
            )

    def _get_study_and_check(self) -> tuple[ts.Study, ts.SpotCheck]:
        study = self.session.study
        assert study is not None and study.document.check is not None
        return study, study.document.check

    def _set_display_options(self, options: DisplayOptions) -> None:
        self.display_options = options
        self._show_point()

    def _select_channel(self, index: int) -> None:
        self._set_display_options(
            self.display_options._replace(channel=index - 1 if index else None)
        )

    def _answer_by_index(self, index: int) -> None:
        for class_id in self._get_study_and_check()[0].classes.ids[index : index + 1]:
            self.record_answer(class_id)

    def _add_class(self) -> None:
        if name := dialogs.ask_text("The name of a class that the segmentation lacks:"):
            study, class_id = self._get_study_and_check()[0].add_class(name)
            self.session.set_study(study)
            self.record_answer(class_id)

    def _add_points(self) -> None:
        study, check = self._get_study_and_check()
        count = min(ADDED_POINT_COUNT, check.max_points - check.n_points)
        self.session.set_study(study.with_check(check.with_more(count)))

    def _sync_with_study(self) -> None:
        study = self.session.study
        if not self.visible or study is None or study.model is None or study.document.check is None:
            return self.close()
        check = study.document.check.with_classes(study.classes)
        self.point_index = min(max(self.point_index, check.n_hints), len(check.answers))
        self._update_class_buttons(study.classes)
        self.back_button.enabled = self.point_index > check.n_hints
        self.forward_button.enabled = self.point_index < len(check.answers)
        self.more_points_button.visible = len(check.answers) == check.n_points < check.max_points
        self.plot.show_rows(_create_plot_rows(check, study.classes))
        self._show_point()

    def _show_point(self) -> None:
        if not self.visible:
            return
        study, check = self._get_study_and_check()
        images = self._close_ups.get_images(study, self.point_index, self.display_options)
        self.images = images
        self.detail_view.show_image(images.detail if images else None)
        self.context_view.show_image(images.context if images else None)
        self.heading.value, self.note.value = _format_caption(
            study, check, self.point_index, self.display_options
        )
        self._choices.enabled = self.new_class_button.enabled = self.point_index < check.n_points
        if images is not None:
            self.note.value = images.error_message or self.note.value
            self.slice_up_button.visible = self.slice_down_button.visible = images.is_volume
            self.channel_selector.visible = images.n_channels > 1
            names = ["Channels mixed", *(f"Channel {index}" for index in range(images.n_channels))]
            self.channel_selector.set_items(
                names,
                0 if self.display_options.channel is None else self.display_options.channel + 1,
            )

    def _update_class_buttons(self, classes: ts.Classes) -> None:
        if classes.styles == self._styles:
            return
        self._styles = classes.styles
        keys = CLASS_KEYS.ljust(len(classes.ids))
        choices = [
            (style.id, key, style.name, style.colour)
            for style, key in zip(self._styles, keys, strict=False)
        ]
        self.class_buttons = {}
        for class_id, key, name, colour in (*choices, (_CANNOT_TELL, "0", "Cannot tell", "grey")):
            text = f" {key}   {name}".replace("&", "&&")
            button = self.class_buttons[class_id] = self.create_button(
                text, "", partial(self.record_answer, class_id)
            )
            button.native.setIcon(parts.create_swatch(colour))
            button.native.setStyleSheet("text-align: left")
            button.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            button.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        buttons = list(self.class_buttons.values())
        column_count = min(math.ceil(len(buttons) / _MAX_BUTTONS_PER_COLUMN), 3)
        for row in list(self._choices):
            self._choices.remove(row)
            # The garbage collector could destroy it on a worker thread, which crashes Qt.
            row.native.deleteLater()
        rows = (
            parts.create_row(*buttons[start : start + column_count])
            for start in range(0, len(buttons), column_count)
        )
        parts.add_widgets(self._choices, *rows)

    def _create_shortcut_button(
        self, text: str, tooltip: str, step: int, action: Callable[[int], None], *keys: str
    ) -> PushButton:
        for key in keys:
            self._bind_key(key, partial(action, step))
        return self.create_button(text, tooltip, partial(action, step))

    def _bind_key(self, key: str, action: Callable[[], object]) -> None:
        shortcut = QShortcut(QKeySequence(key), self.native)
        # Auto-repeat would answer points that the user has not seen.
        shortcut.setAutoRepeat(False)
        shortcut.activated.connect(lambda: self.run_action(action))

    def _create_layout(self, parent: QWidget) -> None:
        navigation_buttons = (
            self.back_button,
            self.forward_button,
            self.zoom_out_button,
            self.zoom_in_button,
            self.slice_up_button,
            self.slice_down_button,
        )
        tools = parts.create_row(*navigation_buttons, self.new_class_button)
        footer = parts.create_row(self.more_points_button, self.close_button)
        top = self.heading, self.note, self._choices, tools, self.channel_selector
        side = parts.create_column(*top, self.context_view, self.plot, footer)
        side.native.setFixedWidth(_SIDE_WIDTH)
        self.add_widgets(self.detail_view, side)
        self.margins = (8, 8, 8, 8)
        self.slice_up_button.visible = False
        self.slice_down_button.visible = False
        self.channel_selector.visible = False
        for widget in (
            *navigation_buttons,
            self.new_class_button,
            self.channel_selector,
            self.more_points_button,
            self.close_button,
        ):
            widget.native.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.native.setParent(parent, Qt.WindowType.Dialog)
        self.native.setWindowTitle("Spot check")
        self.native.resize(920, 600)


def _format_caption(
    study: ts.Study, check: ts.SpotCheck, point: int, options: DisplayOptions
) -> tuple[str, str]:
    """Return the heading and the note of `point`.

    They omit the name of the image, which may reveal its group.
    """
    total = check.n_points - check.n_hints
    if point == check.n_points:
        return f"All {total} points are answered", "Add more for narrower intervals, or close."
    heading = f"Point {point - check.n_hints + 1} of {total}"
    note = "What is under the cross?"
    if point < len(check.answers):
        names = dict(zip(study.classes.ids, study.classes.names, strict=True))
        names[_CANNOT_TELL] = "Cannot tell"
        note = f"You said: {names.get(check.answers[point], 'a class that is now merged')}."
    if options.slice_offset:
        note = (
            f"This is slice {options.slice_offset:+} from the point. Answer for the point itself."
        )
    return heading, note


def _create_plot_rows(check: ts.SpotCheck, classes: ts.Classes) -> list[PlotRow]:
    colours = dict(zip(classes.ids, classes.colours, strict=True))
    return [
        PlotRow(
            f"{row['name']} ±{50 * (row['share_high'] - row['share_low']):.1f}",
            colours.get(row["class"], "grey"),
            row["share"],
            (row["share_low"], row["share_high"]),
            (row["worst_low"], row["worst_high"]),
        )
        for row in table_formatting.convert_to_rows(
            table_formatting.exclude_background(check.report())
        )
    ]
