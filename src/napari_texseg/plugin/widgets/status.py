"""The views that stay visible above the tabs: the selected image, Run, and the status line."""

import html
import logging
from functools import partial

from magicgui.widgets import LineEdit, ProgressBar

import napari_texseg as ts

from ...core.errors import InputError
from ..viewer.controller import Controller
from . import parts
from .view import DockView

_HEIGHT = 24
_MAX_LINES = 6
_PROGRESS_DELAY_SECONDS = 0.5
_ERROR_STYLE = "color: #e0524d"
_AXES_HELP = (
    "<p>The axes, one letter for each. Z, Y and X are space, T is separate planes or time, "
    "C is channels, and S is RGB. Clear the field to infer them again.</p>"
)


class RunBar(DockView):
    """The selected input image, or the reason why there is none, and the main buttons."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        session = self.session
        self.summary = parts.create_label()
        self.axes = LineEdit(tooltip=_AXES_HELP)
        self.axes.max_width = 64
        self.run = self.create_button(
            "Run",
            "Segment by texture. Annotations, class names and edits are preserved.",
            controller.fit_model,
        )
        self.apply = self.create_button(
            "Apply this model",
            "Label the selected image with the current model.",
            controller.apply_model,
        )
        self.undo = self.create_button("↶", "Undo.", session.undo)
        self.redo = self.create_button("↷", "Redo.", session.redo)
        self.back = self.create_button(
            "◀", "The previous image.", partial(controller.navigator.step_image, -1)
        )
        self.forward = self.create_button(
            "▶", "The next image.", partial(controller.navigator.step_image, 1)
        )
        self.notes = parts.create_label()
        self.notes.native.setStyleSheet("font-style: italic")
        buttons = parts.create_row(self.run, self.apply, self.undo, self.redo)
        self.add_widgets(
            parts.create_row(self.back, self.forward, self.summary, self.axes), self.notes, buttons
        )
        self.axes.native.editingFinished.connect(self._on_axes_edited)
        self.connect_signals(self._update_summary, controller.inputs.changed, session.image_opened)
        self.connect_signals(self._update_buttons, session.task_worker.changed, session.changed)
        self._update_summary()

    def _on_axes_edited(self) -> None:
        if self.axes.native.isModified():
            self.axes.native.setModified(False)
            self.controller.inputs.set_overrides(axes=self.axes.value)

    def _update_summary(self) -> None:
        inputs = self.controller.inputs
        description = inputs.description
        self.axes.visible = description is not None and inputs.layers[0].ndim > 2
        if description is not None and not self.axes.native.isModified():
            self.axes.value = description.axes
        if inputs.error_message is None:
            self.summary.value = self._describe_selection()
        else:
            self.summary.value = inputs.error_message
        self.notes.value = " ".join(self._collect_notes())
        self.notes.visible = bool(self.notes.value)
        self._update_buttons()

    def _describe_selection(self) -> str:
        """Return the position in the study, the name and the shape of the selected image."""
        layers = self.controller.inputs.layers
        name = layers[0].name if len(layers) == 1 else f"{len(layers)} layers as channels"
        shape = "×".join(map(str, layers[0].level_shapes[0]))
        study, ref = self._find_selected_image()
        position = ""
        if study and ref and len(study.images) > 1:
            position = f"{study.document.get_image_index(ref) + 1}/{len(study.images)}  "
        return f"{position}{name}: {shape}"

    def _find_selected_image(self) -> tuple[ts.Study | None, ts.io.ImageRef | None]:
        """Return the study that contains the selected layers, and their image in it."""
        history = self.controller.inputs.history
        if history is None:
            return None, None
        return history.current, self.controller.inputs.find_ref(history)

    def _collect_notes(self) -> list[str]:
        """Return the distinct notes on assumed or missing metadata of the selected image."""
        inputs = self.controller.inputs
        if inputs.description is None:
            return []
        notes = list(inputs.notes)
        tiled_image = self.session.tiled_image
        geometry = inputs.current_geometry
        if tiled_image and geometry is not None and geometry.layers == inputs.layers:
            notes.extend(tiled_image.notes)
        return list(dict.fromkeys(notes))

    def _update_buttons(self) -> None:
        history = self.session.history
        is_idle = not self.session.task_worker.is_busy()
        can_run = self.controller.inputs.error_message is None and is_idle
        study, _ = self._find_selected_image()
        image_count = len(study.images) if study else 1
        self.run.text = f"Run on {image_count} images" if image_count > 1 else "Run"
        self.run.enabled = can_run
        self.apply.enabled = can_run and self.session.model is not None
        self.undo.enabled = bool(is_idle and history and history.undo_stack)
        self.redo.enabled = bool(is_idle and history and history.redo_stack)
        has_multiple_images = history is not None and len(history.current.images) > 1
        self.back.visible = has_multiple_images
        self.forward.visible = has_multiple_images


class StatusLine(DockView):
    """The latest message, or a progress bar and Cancel while a task is running."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.message = parts.create_label()
        self.progress = ProgressBar(max=100)
        self.cancel = self.create_button(
            "Cancel", "Stop, and keep the last result.", self._cancel_task
        )
        self._progress_row = parts.create_row(self.progress, self.cancel)
        # Only one of the two is visible. Equal heights prevent the tabs from shifting.
        self.message.min_height = _HEIGHT
        self._progress_row.min_height = _HEIGHT
        self._progress_row.max_height = _HEIGHT
        self.add_widgets(self._progress_row, self.message)
        workers = (
            self.session.task_worker,
            self.session.interactive_worker,
            self.session.render_worker,
        )
        self.connect_signals(self._update_progress, *(worker.changed for worker in workers))
        self.connect_signals(self.show_message, self.session.message_posted)
        self.connect_signals(self._show_error, self.session.failed)
        self.show_message("")

    def show_message(self, text: str, style: str = "") -> None:
        """Display `text` with the style sheet `style`. Long text is complete in the tooltip."""
        lines = text.splitlines()
        if len(lines) > _MAX_LINES:
            self.message.value = "\n".join([*lines[:_MAX_LINES], "…"])
            self.message.tooltip = f"<pre>{html.escape(text)}</pre>"
        else:
            self.message.value = "\n".join(lines)
            self.message.tooltip = ""
        if style != self.message.native.styleSheet():
            self.message.native.setStyleSheet(style)
        self._update_progress()

    def _show_error(self, error: Exception) -> None:
        if isinstance(error, InputError | OSError | MemoryError):
            self.show_message(str(error), _ERROR_STYLE)
            return
        logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
        self.show_message(f"{type(error).__name__}: {error}", _ERROR_STYLE)

    def _cancel_task(self) -> None:
        """Cancel the task that the progress bar displays."""
        if self.session.task_worker.is_busy():
            self.session.task_worker.cancel()
        else:
            self.session.renderer.stop_rendering()
            self.session.renderer.schedule_next_tile()
        self.show_message("Cancelled.")

    def _update_progress(self) -> None:
        progress = self._get_progress()
        self._progress_row.visible = progress is not None
        self.message.visible = progress is None
        if progress is None:
            return
        text, fraction = progress
        self.cancel.enabled = self.session.task_worker.is_busy() or self.session.renderer.busy
        self.progress.native.setFormat(text)
        self.progress.value = round(100 * fraction)

    def _get_progress(self) -> tuple[str, float] | None:
        """Return the description and completed fraction of the running task, or None."""
        task_worker = self.session.task_worker
        if task_worker.is_busy():
            text = _format_remaining_time(task_worker.remaining_seconds) + task_worker.stage
            return text, task_worker.fraction
        study = self.session.study
        worker = self.session.interactive_worker
        is_training = study is not None and not study.document.is_learned and worker.is_busy()
        # Training is usually so fast that a progress bar would only flicker.
        if is_training and worker.elapsed_seconds > _PROGRESS_DELAY_SECONDS:
            return "Training on annotations", worker.fraction
        fraction = self.session.renderer.progress
        return None if fraction is None else ("Labelling", fraction)


def _format_remaining_time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.0f} s left: " if seconds < 100 else f"{seconds / 60:.0f} min left: "
