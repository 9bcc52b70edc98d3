"""The Classes tab: the class count, the fit settings, and model files."""

from dataclasses import asdict
from functools import partial

from magicgui.widgets import CheckBox, Slider
from qtpy.QtCore import QTimer

import napari_texseg as ts

from ...segmentation.model_file import MODEL_SUFFIX
from ..state.preview_fit import PreviewResult
from ..viewer.controller import Controller
from ..viewer.opening import open_path
from . import dialogs, parts
from .cost_plot import CostPlot
from .settings_form import SettingsForm
from .view import DockView

_PREVIEW_DELAY_MS = 250


class ClassCount(DockView):
    """A slider and a bar plot that set the number of classes."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.slider = Slider(
            min=1, max=2, label="Classes", tooltip="Changing this does not refit the model."
        )
        self.plot = CostPlot()
        self.add_widgets(parts.create_form(self.slider), self.plot)
        self.slider.changed.connect(self.session.set_class_count)
        self.plot.class_count_selected.connect(self.session.set_class_count)
        self.connect_signals(self._refresh, self.session.changed)
        self._refresh()

    def _refresh(self) -> None:
        study = self.session.study
        model = self.session.model
        self.visible = model is not None
        self.enabled = self.session.tiled_image is not None
        if study is None or model is None:
            return
        n_classes = len(study.document.config.classes.ids)
        with self.slider.changed.blocked():
            self.slider.range = (model.min_classes, model.max_classes)
            self.slider.value = n_classes
        self.plot.show_model(model, n_classes)


class FitOptions(DockView):
    """The settings for the next fit, with a preview on the visible area."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.settings = SettingsForm()
        self.settings.value = controller.options
        self.scale = self.settings.controls["scale"]
        self.preview = CheckBox(text="Preview", tooltip="Preview the settings on the visible area.")
        self.run_single_button = self.create_button(
            "Run on this image alone",
            "Fit to this image only, and label all images with that model.",
            partial(controller.fit_model, True),
        )
        self.add_widgets(self.settings, parts.create_row(self.preview, self.run_single_button))
        self._timer = QTimer(self.native)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self._update_preview)
        self.preview.changed.connect(self._update_preview)
        self.connect_signals(self._on_settings_changed, self.settings.changed)
        self.connect_signals(self._schedule_preview, controller.viewport_changed)
        self.connect_signals(self._on_preview_shown, controller.preview.shown)
        self.connect_signals(self._update_image_controls, controller.inputs.changed)
        self.connect_signals(self._end_preview, self.session.task_worker.changed)
        self.connect_signals(self._load_model_settings, controller.restored)
        self.connect_signals(self._show_scale, self.session.image_opened)
        self._update_image_controls()
        self._show_scale()

    def _on_settings_changed(self, *_: object) -> None:
        self.controller.options = self.settings.value
        self._schedule_preview()

    def _load_model_settings(self) -> None:
        if self.session.model is not None:
            self.settings.value = asdict(self.session.model.settings)

    def _update_image_controls(self) -> None:
        inputs = self.controller.inputs
        history = inputs.history
        self.run_single_button.visible = history is not None and len(history.current.images) > 1
        if inputs.error_message is None:
            self.settings.controls["channels"].set_names(inputs.channel_names)
            self.scale.pixel_size = inputs.pixel_size
            self.scale.show_length()

    def _show_scale(self) -> None:
        """Display the model's texture scale, converted to pixels of the selected image."""
        model = self.session.model
        if model is None:
            return
        size, unit = self.controller.inputs.pixel_size
        size_ratio = min(model.spacing) / size if model.spacing and model.unit == unit else 1
        self.scale.show_length(model.scale * size_ratio)

    def _end_preview(self) -> None:
        if self.session.task_worker.is_busy():
            self.preview.value = False

    def _schedule_preview(self) -> None:
        if self.preview.value:
            self._timer.start(_PREVIEW_DELAY_MS)

    def _update_preview(self) -> None:
        if self.preview.value:
            self.run_action(
                lambda: self.controller.preview.update(ts.Settings(**self.settings.value))
            )
        else:
            self.controller.preview.close()

    def _on_preview_shown(self, preview: PreviewResult) -> None:
        self.scale.show_length(preview.scale)
        n_classes = len(preview.classes.ids)
        self.session.message_posted.emit(f"Preview in {n_classes} classes. Click Run to apply.")


class ModelFiles(DockView):
    """Buttons that save and load a model file."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller)
        self.save = self.create_button(
            "Save model…", "Save the model, to label other images.", self._save_model
        )
        self.load = self.create_button(
            "Load model…", "You can also drop a .texseg file on napari.", self._load_model
        )
        self.add_widgets(parts.create_row(self.save, self.load))
        self.connect_signals(
            self._update_buttons, self.session.task_worker.changed, self.session.changed
        )
        self._update_buttons()

    def _save_model(self) -> None:
        # Imported on use, so that the dock opens without loading numba.
        from ...segmentation.model import with_suggested_classes

        config = self.session.get_result().study.document.config
        model = with_suggested_classes(config.model, len(config.classes.ids))
        stem = self.controller.suggest_output_path("model")
        if path := dialogs.ask_save_path("Save the model", stem, {MODEL_SUFFIX: "Model"}):
            self.session.start_save(path, lambda _: model.save(path))

    def _load_model(self) -> None:
        if path := dialogs.ask_open_path("Load a model", f"Model (*{MODEL_SUFFIX})"):
            open_path(self.controller, path)

    def _update_buttons(self) -> None:
        self.enabled = not self.session.task_worker.is_busy()
        self.save.enabled = self.session.tiled_image is not None
