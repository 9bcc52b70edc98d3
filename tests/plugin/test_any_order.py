"""Random walks: after any sequence of actions, the layers must match the study.

The seed also schedules the background work, so a walk is deterministic. For a long walk in a real
window with real threads, set TEXSEG_WALK to the number of steps.
"""

import os
import random
import shutil
import threading
from collections import deque
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from qtpy.QtCore import QCoreApplication, QEvent

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.plugin import dock
from napari_texseg.plugin.checking import spot_check_panel
from napari_texseg.plugin.launch import open_dock
from napari_texseg.plugin.state import history
from napari_texseg.plugin.state.maps import MapKind
from napari_texseg.plugin.state.worker import RequestCancelled
from napari_texseg.plugin.widgets import classes_tab

STEPS_BETWEEN_CHECKS = 15


class DeterministicScheduler:
    """Replaces the threads and timers with queues, whose tasks run only in `run_tasks`."""

    def __init__(self, app, monkeypatch):
        app.wait_for_workers()
        self.queues = []
        for worker in app.session.workers:
            self.queues.append(deque())
            worker.executor = SimpleNamespace(submit=self.queues[-1].append)
        autosave_queue = deque()
        self.queues.append(autosave_queue)

        def create_timer(seconds, function):
            return SimpleNamespace(start=lambda: autosave_queue.append(function))

        fake_threading = SimpleNamespace(Timer=create_timer, Lock=threading.Lock)
        monkeypatch.setattr(history, "threading", fake_threading)
        monkeypatch.setattr(classes_tab, "_PREVIEW_DELAY_MS", 0)
        monkeypatch.setattr(spot_check_panel, "secrets", SimpleNamespace(randbits=lambda _: 0))
        self.rng = random.Random(0)
        app.wait_until_idle = self.run_tasks
        app.wait_for_workers = self.run_tasks

    def run_tasks(self, max_count=10**6):
        """Run up to `max_count` tasks, each from a randomly chosen non-empty queue."""
        self._process_events()
        for _ in range(max_count):
            pending_queues = [queue for queue in self.queues if queue]
            if not pending_queues:
                break
            task = self.rng.choice(pending_queues).popleft()
            with suppress(RequestCancelled):
                task()
            self._process_events()

    def _process_events(self):
        for _ in range(3):  # An event handler may post further events.
            QCoreApplication.processEvents()
            QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)


def list_actions(app, image, image_directory, rng):
    """Return the actions that a user can take. Frequent ones occur several times."""
    viewer = app.viewer
    run_bar = app.run_bar
    class_list = app.class_list
    hint_tools = app.hint_tools
    edit_tools = app.edit_tools
    map_selector = app.map_selector

    def bind_random_layer(action):
        def run_action():
            if viewer.layers:
                action(rng.choice(list(viewer.layers)))

        return run_action

    def select_classes():
        items = class_list.classes
        items.clearSelection()
        for _ in range(rng.randint(1, 2) if items.count() else 0):
            items.item(rng.randrange(items.count())).setSelected(True)

    def select_map():
        if map_selector.enabled:
            map_selector.kind.native.activated.emit(rng.randrange(len(MapKind) + 1))

    def select_alternative():
        thumbnails = app.alternatives.list
        if thumbnails.isVisible():
            thumbnails.itemClicked.emit(thumbnails.item(rng.randrange(thumbnails.count())))

    def paint_layer(layer):
        if hasattr(layer, "paint") and layer.editable:
            layer.paint([rng.randrange(length) for length in layer.data.shape], rng.randint(0, 3))

    def set_value(widget, value):
        if widget.enabled:
            widget.value = value

    def move_slider():
        slider = app.class_count.slider
        set_value(slider, rng.randint(slider.min, min(slider.max, slider.min + 5)))

    def click_with_path(button, path):
        app.dialog_path = path
        app.confirm_answer = rng.random() < 0.5
        button.native.click()

    def open_directory():
        directory = rng.choice([image_directory, image_directory.parent / "other"])
        click_with_path(app.study_files.open_directory_button, directory)

    def reopen_study():
        if app.study_files.enabled and app.session.history and app.session.history.path:
            click_with_path(app.study_files.open, app.session.history.path)

    def reopen_dock():
        if hasattr(viewer, "window"):
            viewer.window.remove_dock_widget("all")
            app.attach_widget(open_dock(viewer))

    def answer_points():
        panel = app.dock.show_view(dock.SpotCheckPanel)
        if panel.dialog is None or not panel.dialog.visible:
            panel.start_button.native.click()
            return
        for _ in range(3):
            buttons = [*panel.dialog.class_buttons.values(), panel.dialog.back_button]
            rng.choice(buttons).native.click()

    def compare_with_layer():
        selector = app.dock.show_view(dock.ComparePanel).layer_selector
        if selector.enabled:
            selector.native.activated.emit(rng.randrange(len(selector)))

    def draw_point():
        return [rng.uniform(-9, 99)] * viewer.dims.ndim

    buttons = [
        run_bar.run,
        run_bar.apply,
        app.status_line.cancel,
        class_list.merge,
        class_list.split,
        run_bar.undo,
        run_bar.redo,
        run_bar.forward,
        run_bar.back,
        hint_tools.paint,
        hint_tools.drop,
        hint_tools.only_painted,
        class_list.new,
        hint_tools.suggest_button,
        edit_tools.click,
        edit_tools.paint,
        edit_tools.drop,
        map_selector.forward,
        map_selector.keep,
        app.fit_options.preview,
    ]
    frequent_actions = [
        app.wait_until_idle,
        answer_points,
        select_classes,
        run_bar.forward.native.click,
        lambda: paint_layer(app.controller.hints.brush_layer),
        lambda: paint_layer(app.get_layer("classes")),
        move_slider,
    ]
    return [
        *(button.native.click for button in buttons),
        *frequent_actions * 3,
        select_map,
        select_alternative,
        compare_with_layer,
        lambda: app.dock.show_view(dock.ReviewList).drop.native.click(),
        lambda: app.dock.show_view(dock.SpotCheckPanel).as_hints_button.native.click(),
        reopen_study,
        reopen_dock,
        open_directory,
        lambda: click_with_path(app.model_files.load, image_directory.parent / "model.texseg"),
        lambda: set_value(edit_tools.min_region_size, rng.choice([0, 50])),
        lambda: viewer.add_image(rng.choice([image, image.T, np.stack([image[:64, :64]] * 9)])),
        bind_random_layer(paint_layer),
        bind_random_layer(viewer.layers.remove),
        bind_random_layer(lambda layer: setattr(viewer.layers.selection, "active", layer)),
        bind_random_layer(lambda layer: setattr(layer, "visible", rng.random() < 0.5)),
        lambda: setattr(viewer.cursor, "position", draw_point()),
        lambda: app.controller.pointer.handle_click(draw_point()),
        lambda: app.dock.tabs.setCurrentIndex(rng.randrange(app.dock.tabs.count())),
    ]


def check_layers_match_study(app):
    """Compare the layers with the study. Return False if there are no final labels to compare."""
    app.wait_for_workers()
    # Random actions may be rejected with an InputError. Any other exception is a bug.
    assert [error for error in app.errors if not isinstance(error, InputError)] == []
    app.errors.clear()
    buffer = app.session.renderer.buffers.get("classes")
    if buffer is None or not buffer.is_final:
        return False
    assert app.study.document.is_learned
    assert np.array_equal(app.labels, app.study.labels(app.session.ref))
    hints = app.controller.hints
    if hints.brush_layer is not None:
        assert np.array_equal(hints.brush_layer.data, hints.strokes or np.zeros_like(app.labels))
    return True


def run_random_walk(app, image, image_directory, seed, step_count, advance_workers):
    """Take `step_count` random actions. ``advance_workers(n)`` runs n tasks, or n milliseconds."""
    rng = random.Random(seed)
    round_count = step_count // STEPS_BETWEEN_CHECKS
    comparison_count = 0
    tifffile.imwrite(image_directory / "deep.tif", image.astype(np.uint16))
    shutil.copytree(image_directory, image_directory.parent / "other")
    ts.fit(image.T).save(image_directory.parent / "model.texseg")
    app.open_path(image_directory)
    app.run_fit()
    for _ in range(round_count):
        for _ in range(STEPS_BETWEEN_CHECKS):
            action = rng.choice(list_actions(app, image, image_directory, rng))
            action()
            advance_workers(rng.choice([0, 1, 5, 30]))
        if check_layers_match_study(app):
            comparison_count += 1
        else:
            app.open_path(image_directory)
            app.run_bar.run.native.click()
    check_layers_match_study(app)
    assert comparison_count >= round_count // 2


@pytest.mark.parametrize("seed", [3, 10])
def test_layers_match_study_after_random_actions(app, image, image_directory, seed, monkeypatch):
    scheduler = DeterministicScheduler(app, monkeypatch)
    run_random_walk(app, image, image_directory, seed, 120, scheduler.run_tasks)


def test_layers_match_study_after_random_actions_in_window(
    window, image, image_directory, monkeypatch
):
    def delay_next_action(milliseconds):
        # The delay is a random input that varies the interleaving. No assertion depends on it.
        window.qtbot.wait(1 + milliseconds)

    if step_count := int(os.environ.get("TEXSEG_WALK", 0)):
        run_random_walk(window, image, image_directory, step_count, step_count, delay_next_action)
    else:
        scheduler = DeterministicScheduler(window, monkeypatch)
        run_random_walk(window, image, image_directory, 60, 60, scheduler.run_tasks)
