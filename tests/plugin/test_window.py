"""The plugin in a real napari window."""

import re
import subprocess
import sys
from pathlib import Path

import napari
import numpy as np
import pytest
import tifffile
from napari._app_model import get_app_model
from qtpy.QtCore import QPoint, Qt

import napari_texseg as ts
from napari_texseg.cli import main
from napari_texseg.plugin import launch
from napari_texseg.plugin.state import history


def click_at(window, widget, point):
    window.qtbot.mouseClick(widget, Qt.MouseButton.LeftButton, pos=point.toPoint())
    window.wait_until_idle()


def test_window_supports_run_map_stepping_slider_and_cancel(window, fit_gate):
    (source,) = window.viewer.open_sample("napari-texseg", "striped_scene")
    image = source.data
    window.fit_options.settings.controls["method"].value = "paper"
    window.run_fit()
    model = ts.fit(image, settings=ts.Settings.paper())
    layer_types = sorted(type(layer).__name__ for layer in window.viewer.layers[1:])
    assert layer_types == ["Image", "Image", "Labels", "Labels"]
    assert np.array_equal(window.labels, model.predict(image))
    posteriors = model.cluster_posteriors(image)
    assert np.array_equal(window.get_layer("clusters").data, posteriors.argmax(0) + 1)
    assert window.class_count.plot.title == "ΔD"

    maps = window.map_selector
    window.show_view(maps)
    window.select_option(maps.kind, "Cluster posterior")
    for cluster in (1, 2):
        window.click_button(maps.forward)
        assert np.allclose(
            window.get_layer("cluster posterior").data, posteriors[cluster], atol=1e-3
        )
    window.qtbot.keyClick(window.viewer.window._qt_viewer.canvas.native, Qt.Key.Key_Comma)
    window.wait_until_idle()
    assert maps.subject.current_choice == "cluster 2"
    window.select_option(maps.kind, "No map: the classes")

    window.set_class_count(2)
    two_class_screenshot = window.viewer.screenshot(flash=False)
    click_at(window, window.class_count.plot, window.class_count.plot.get_bar_rect(4).center())
    assert window.class_count.slider.value == 4
    assert np.array_equal(window.labels, model.predict(image, 4))
    assert not np.array_equal(two_class_screenshot, window.viewer.screenshot(flash=False))

    study = window.study
    layers = list(window.viewer.layers)
    labels = window.labels
    fit_gate.clear()
    window.run_bar.run.native.click()
    window.qtbot.waitUntil(lambda: window.status_line.progress.value > 0)
    assert not window.run_bar.run.enabled
    window.click_button(window.status_line.cancel)
    window.wait_for_workers()
    assert (window.study, list(window.viewer.layers)) == (study, layers)
    assert np.array_equal(window.labels, labels)
    assert window.run_bar.run.enabled


def test_tabs_fit_default_window_and_click_selects_class(window, image):
    window.run_fit(image, 3)
    for index in range(window.dock.tabs.count()):
        window.dock.tabs.setCurrentIndex(index)
        window.wait_until_idle()
        page = window.dock.tabs.currentWidget()
        page.grab()  # Applies any pending layout.
        overflow = page.horizontalScrollBar().maximum(), page.verticalScrollBar().maximum()
        assert overflow == (0, 0), window.dock.tabs.tabText(index)

    window.show_view(window.map_selector)
    canvas = window.viewer.window._qt_viewer.canvas.native
    window.viewer.scene.camera.center = (20, 30)
    centre = QPoint(canvas.width() // 2, canvas.height() // 2)
    window.qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, pos=centre)
    window.wait_until_idle()
    assert window.class_list.selected == [window.labels[20, 30]]
    assert window.get_layer("class posterior").visible
    assert window.get_layer("class posterior").data[20, 30] > 1 / 3


def test_closing_dock_cancels_run_and_keeps_model(window, image, fit_gate):
    window.run_fit(image)
    study = window.study
    fit_gate.clear()
    window.run_bar.run.native.click()
    window.viewer.window.remove_dock_widget("all")
    window.wait_for_workers()
    assert window.study is study

    *_, entry = get_app_model().menus.get_menu("napari/layers/segment")
    get_app_model().commands.execute_command(entry.command.id).result()
    (widget,) = window.viewer.window.dock_widgets.values()
    assert widget.get_view(type(window.run_bar)).run.enabled
    assert widget.get_view(type(window.class_count)).slider.value == study.n_classes


def test_open_dock_reuses_widget_from_plugins_menu(window):
    window.viewer.window.remove_dock_widget("all")
    _, widget = window.viewer.window.add_plugin_dock_widget("napari-texseg", "Segment")
    assert launch.open_dock(window.viewer) is widget


def test_volume_results_render_in_3d(window):
    volume, _ = ts.synthetic.volume((40, 64, 64))
    window.run_fit(volume, 3, visible=False)
    assert window.run_bar.axes.value == "ZYX"
    assert np.array_equal(window.labels, ts.segment(volume, 3, axes="ZYX"))
    window.viewer.dims.ndisplay = 3
    labels = window.viewer.screenshot(flash=False)
    window.select_option(window.map_selector.kind, "Regularised class posterior")
    posterior = window.viewer.screenshot(flash=False)
    assert labels[..., :3].any() and posterior[..., :3].any()
    assert not np.array_equal(labels, posterior)


def test_dropped_model_file_is_applied(window, image, tmp_path):
    model = ts.fit(image).rename(1, "ferrite")
    model.save(tmp_path / "steel.texseg")
    window.viewer.add_image(image[::-1])
    window.viewer.open(tmp_path / "steel.texseg", plugin=None)
    window.wait_until_idle()
    assert window.class_list.classes.item(0).text() == "ferrite"
    assert np.array_equal(window.labels, model.predict(image[::-1]))


def test_dropped_directory_supports_navigation(window, image, tmp_path):
    for name in "ab":
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
    window.viewer.open(tmp_path, plugin="napari-texseg")
    window.wait_until_idle()
    assert window.review_list.visible
    window.click_button(window.run_bar.forward)
    assert [layer.name for layer in window.viewer.layers] == ["b"]


def test_sample_data_enables_run_button(window):
    for key in ("mosaic", "micrograph"):
        layers = window.viewer.open_sample("napari-texseg", key)
        assert window.controller.inputs.layers == (layers[-1],)
        assert window.run_bar.run.enabled


def test_launch_viewer_opens_image_with_dock(window, image, tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", image)
    monkeypatch.setattr(napari, "Viewer", lambda: window.viewer)
    monkeypatch.setattr(napari, "run", lambda: None)
    with pytest.raises(ts.InputError, match="Cannot read"):
        launch.launch_viewer(tmp_path / "missing.tif")
    launch.launch_viewer(tmp_path / "a.tif")
    assert np.array_equal(window.viewer.layers["a"].data, image)
    assert window.run_bar.run.enabled


def test_demo_script_commands_succeed(window, tmp_path, monkeypatch):
    script = (Path(__file__).parents[2] / "scripts/demo").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(napari, "Viewer", lambda: window.viewer)
    monkeypatch.setattr(napari, "run", lambda: None)
    for command in re.findall(r'bin/texseg"? ([^"\n]+)', script):
        assert not main(command.split())
    assert window.viewer.layers[0].name == "mosaic"


def test_replacing_layers_does_not_crash_rendered_canvas(window, image_directory, image):
    """napari can crash in its next draw after layers are removed and others are added."""
    # Only an image of another dtype replaces the layers.
    for number in range(6):
        tifffile.imwrite(
            image_directory / f"{number}.tif", image.astype(np.uint8 if number else np.uint16)
        )
    frames = []
    window.viewer.window._qt_viewer.canvas.native.frameSwapped.connect(lambda: frames.append(1))
    window.open_path(image_directory)
    window.show_view(window.class_count)
    window.run_fit()
    for step in range(50):
        frames.clear()
        if step % 25 == 24:
            window.viewer.layers.clear()
            window.wait_until_idle()
        window.click_button(window.run_bar.forward)
        window.qtbot.waitUntil(lambda: bool(frames))
    window.viewer.layers.remove(window.viewer.layers[0])
    window.run_fit(image.T)
    frames.clear()
    window.viewer.window._qt_viewer.canvas.native.update()
    window.qtbot.waitUntil(lambda: bool(frames))
    assert np.array_equal(window.labels, ts.segment(image.T))


EDIT_AND_KILL_SCRIPT = """
import os, signal, sys, pathlib, napari, numpy as np
from qtpy.QtCore import QEventLoop, QTimer
from napari_texseg.plugin.launch import open_dock
from napari_texseg.plugin.state import history

def process_events(milliseconds=0):
    loop = QEventLoop()
    QTimer.singleShot(milliseconds, loop.quit)
    loop.exec()

def wait_until(condition, poll_interval_ms=10):
    process_events()
    while not condition():
        process_events(poll_interval_ms)

def is_idle():
    process_events()
    return not session.busy

def answer_spot_check():
    return session.study.spot_check(20).with_answers([1, 2])

image_directory, data_directory = map(pathlib.Path, sys.argv[1:])
history.get_data_directory = lambda: data_directory
dock = open_dock(napari.Viewer())
controller = dock.controller
session = dock.session
for action in (
    lambda: dock.open_path(image_directory),
    controller.fit_model,
    lambda: session.set_class_count(2),
    lambda: controller.navigator.step_image(1),
    controller.hints.activate_brush,
    lambda: controller.hints.brush_layer.paint((20, 20), 1),
    lambda: controller.hints.brush_layer.paint((100, 140), 2),
    lambda: session.set_study(session.study.rename(2, "stroma")),
    lambda: controller.results.get_layer("classes").paint((60, 60), 0),
    lambda: session.set_study(session.study.with_check(answer_spot_check())),
):
    action()
    wait_until(is_idle)
np.save(data_directory / "labels.npy", controller.results.get_layer("classes").data)
wait_until(lambda: session.history.is_saved and history.read_recent_studies())
os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
"""


def test_autosave_restores_study_after_process_is_killed(window, image_directory, data_directory):
    command = [sys.executable, "-c", EDIT_AND_KILL_SCRIPT, image_directory, data_directory]
    process = subprocess.run(command, timeout=600)
    labels = np.load(data_directory / "labels.npy")
    assert process.returncode != 0 and labels[60, 60] == 0
    (file,) = history.read_recent_studies()
    for path in (image_directory, file):
        window.viewer.open(path, plugin="napari-texseg")
        window.wait_until_idle()
        assert np.array_equal(window.labels, labels) and window.session.index == 1
        assert window.study.classes.names[
            1
        ] == "stroma" and window.study.document.check.answers == (1, 2)
        assert window.viewer.layers["hints"].data[100, 140] == 2
    assert window.questions == ["Resume your earlier study of in?"]


def list_imported_modules(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_session_imports_no_qt_and_dock_imports_no_model():
    heavy_modules = {"qtpy", "napari", "numba", "napari_texseg.segmentation.model"}
    assert not list_imported_modules("napari_texseg.plugin.state.session") & heavy_modules
    assert "napari_texseg.segmentation.model" not in list_imported_modules(
        "napari_texseg.plugin.dock"
    )
