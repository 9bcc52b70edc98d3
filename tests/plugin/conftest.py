"""Fixtures that drive the dock: `app` has no canvas, and `window` is a real napari window."""

import threading

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from npe2 import PluginManifest
from qtpy.QtCore import QEventLoop, QTimer
from qtpy.QtWidgets import QApplication

import napari_texseg as ts
from napari_texseg.plugin import dock
from napari_texseg.plugin.launch import open_dock
from napari_texseg.plugin.state import history
from napari_texseg.plugin.widgets import dialogs

# Long enough for the first fit of a new installation, which compiles the numba kernels.
TIMEOUT_MS = 300_000

VIEW_TYPES = {
    "run_bar": dock.RunBar,
    "status_line": dock.StatusLine,
    "study_files": dock.StudyFiles,
    "review_list": dock.ReviewList,
    "edit_tools": dock.TouchUps,
    "image_form": dock.ImageForm,
    "class_count": dock.ClassCount,
    "alternatives": dock.Alternatives,
    "fit_options": dock.FitOptions,
    "class_list": dock.ClassList,
    "hint_tools": dock.HintTools,
    "map_selector": dock.MapChooser,
    "patch_table": dock.PatchTable,
    "merge_tree": dock.MergeTree,
    "area_table": dock.AreaTable,
    "model_files": dock.ModelFiles,
    "outputs": dock.Outputs,
}


class DockDriver:
    """Operates the widgets as a user does. Each key of `VIEW_TYPES` is an attribute.

    The test fails if `errors` is not empty at teardown, so a test pops each error that it expects.
    Confirmation dialogs are recorded in `questions` and return `confirm_answer`. File dialogs
    return `dialog_path`.
    """

    def __init__(self, qtbot, monkeypatch, viewer, widget):
        self.qtbot = qtbot
        self.viewer = viewer
        self.attach_widget(widget)
        self.controller = widget.controller
        self.session = self.controller.session
        self.errors = []
        self.questions = []
        self.confirm_answer = True
        self.dialog_path = None
        self.session.failed.connect(self.errors.append)
        monkeypatch.setattr(dialogs, "ask_confirmation", self._answer_question)
        for name in ("ask_open_path", "ask_save_path", "ask_directory"):
            monkeypatch.setattr(dialogs, name, lambda *_: self.dialog_path)

    def attach_widget(self, widget):
        self.dock = widget
        for name, view_type in VIEW_TYPES.items():
            setattr(self, name, widget.get_view(view_type))

    def _answer_question(self, question):
        self.questions.append(question)
        return self.confirm_answer

    @property
    def study(self):
        return self.session.study

    @property
    def model(self):
        return self.session.model

    @property
    def labels(self):
        return np.array(self.get_layer("classes").data)

    @property
    def message(self):
        return self.status_line.message.value

    def get_layer(self, role):
        return self.controller.results.get_layer(role)

    def process_events(self):
        """Run the event loop until the pending events and zero-delay timers have been handled."""
        loop = QEventLoop()
        QTimer.singleShot(0, loop.quit)
        loop.exec()

    def wait_until_idle(self):
        """Wait until no request is pending, including those that zero-delay timers start."""

        def is_idle():
            self.process_events()
            if self.session.busy:
                return False
            self.process_events()
            return not self.session.busy

        self.qtbot.waitUntil(is_idle, timeout=TIMEOUT_MS)

    def wait_for_workers(self):
        """Wait until the session is idle and the worker threads have left any cancelled work."""
        for worker in self.session.workers:
            self.qtbot.waitUntil(worker.executor.submit(int).done, timeout=TIMEOUT_MS)
        self.wait_until_idle()

    def show_view(self, view):
        self.dock.show_view(type(view))
        self.wait_until_idle()

    def click_button(self, button, path=None):
        assert button.enabled
        self.dialog_path = path
        button.native.click()
        self.wait_until_idle()

    def run_fit(self, image=None, n_classes=None, **layer_options):
        layer = None if image is None else self.viewer.add_image(image, **layer_options)
        self.click_button(self.run_bar.run)
        assert self.errors == []
        if n_classes is not None:
            self.set_class_count(n_classes)
        return layer

    def rename_class(self, class_id, name):
        self._get_class_item(class_id).setText(name)
        self.wait_until_idle()

    def select_classes(self, *class_ids):
        self.class_list.classes.clearSelection()
        for class_id in class_ids:
            self._get_class_item(class_id).setSelected(True)

    def _get_class_item(self, class_id):
        return self.class_list.classes.item(self.study.classes.ids.index(class_id))

    def paint_hint(self, class_id, point):
        self.hint_tools.number.value = class_id
        self.click_button(self.hint_tools.paint)
        self.controller.hints.brush_layer.paint(point, class_id)
        self.wait_until_idle()

    def open_path(self, path):
        self.dock.open_path(path)
        self.wait_until_idle()

    def set_class_count(self, n_classes):
        self.class_count.slider.value = n_classes
        self.wait_until_idle()

    def select_option(self, drop_down, text):
        combo_box = drop_down.native
        assert combo_box.findText(text) >= 0
        combo_box.setCurrentText(text)
        combo_box.activated.emit(combo_box.currentIndex())
        self.wait_until_idle()

    def enter_text(self, field, text):
        field.value = text
        field.native.setModified(True)
        field.native.editingFinished.emit()

    def run_copied_script(self):
        """Execute the script of "Copy as Python", and return the labels that it computes."""
        self.click_button(self.outputs.copy)
        namespace = {"viewer": self.viewer}
        exec(QApplication.clipboard().text(), namespace)
        return np.asarray(namespace["labels"])

    def shut_down(self):
        self.session.cancel_all()
        self.wait_for_workers()
        assert self.errors == []


@pytest.fixture(autouse=True)
def data_directory(tmp_path_factory, monkeypatch):
    """Redirect autosaves to a temporary directory, and shorten their delay."""
    directory = tmp_path_factory.mktemp("saved")
    monkeypatch.setattr(history, "get_data_directory", lambda: directory)
    monkeypatch.setattr(history, "_AUTOSAVE_SECONDS", 0.05)
    yield directory
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


@pytest.fixture
def image_directory(tmp_path, image):
    directory = tmp_path / "in"
    directory.mkdir()
    for name, pixels in {"a": image, "b": image[::-1], "c": image[:, ::-1][:112]}.items():
        tifffile.imwrite(directory / f"{name}.tif", pixels)
    return directory


@pytest.fixture
def open_with_napari(app, npe2pm):
    """Return a function that opens a file with napari's built-in reader and returns its layer."""
    npe2pm.register(PluginManifest.from_distribution("napari"))
    return lambda path, **options: app.viewer.open(path, **options)[0]


@pytest.fixture
def app(qtbot, monkeypatch):
    viewer = ViewerModel()
    widget = dock.SegmentWidget(viewer)
    qtbot.addWidget(widget.native)
    widget.native.show()
    driver = DockDriver(qtbot, monkeypatch, viewer, widget)
    yield driver
    driver.shut_down()


@pytest.fixture
def window(qtbot, monkeypatch, make_napari_viewer, npe2pm):
    viewer = make_napari_viewer(show=True)
    npe2pm.register(PluginManifest.from_distribution("napari-texseg"))
    viewer.window.resize(1089, 630)
    driver = DockDriver(qtbot, monkeypatch, viewer, open_dock(viewer))
    yield driver
    driver.shut_down()


@pytest.fixture(scope="session")
def mosaic():
    """Return a small read-only mosaic of three textures, and its ground truth."""
    image, truth = ts.synthetic.mosaic((128, 160), 3, seed=2, thin_parts=False)
    image.flags.writeable = False
    truth.flags.writeable = False
    return image, truth


@pytest.fixture
def image(mosaic):
    return mosaic[0]


@pytest.fixture
def fit_gate(monkeypatch):
    """Return an event, initially set. While it is clear, `Study.fit` only reports progress."""
    gate = threading.Event()
    original_fit = ts.Study.fit

    def fit_after_gate(*args, progress=None, **kwargs):
        while not gate.wait(0.005):
            progress("Waiting", 0.5)
        return original_fit(*args, progress=progress, **kwargs)

    gate.set()
    monkeypatch.setattr(ts.Study, "fit", fit_after_gate)
    yield gate
    gate.set()
