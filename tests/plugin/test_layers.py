"""The result layers stay consistent with the study when the user changes napari's layers."""

import threading

import numpy as np
import pytest
from skimage.color import rgb2hsv

import napari_texseg as ts


def is_same_world_point(layer, point, source, source_point):
    return np.allclose(layer.data_to_world(point), source.data_to_world(source_point))


def test_result_layers_follow_image_layer_transform(app, image):
    affine = [[1, 0.2, 3], [0.1, 1, -4], [0, 0, 1]]
    transform = {"scale": (2, 2), "translate": (5, -7), "rotate": 30, "shear": [0.3]}
    source = app.run_fit(image, units="um", axis_labels=("y", "x"), affine=affine, **transform)
    for _ in range(2):
        assert len(app.viewer.layers) == 5
        for layer in app.viewer.layers:
            for point in [(0, 0), (100, 7), (3, 150)]:
                assert is_same_world_point(layer, point, source, point)
            assert (layer.units, layer.axis_labels) == (source.units, source.axis_labels)
        source.translate = 50, 60
        source.rotate = -10
        source.scale = 3, 3


def test_second_run_reuses_layers_when_result_layer_is_selected(app, image):
    app.run_fit(image, 3)
    layers = list(app.viewer.layers)
    colours = app.get_layer("classes").colormap.map([1, 2, 3])
    app.viewer.layers.selection.active = app.get_layer("cluster posterior")
    app.fit_options.settings.controls["seed"].value = 1
    app.run_fit(n_classes=3)
    assert list(app.viewer.layers) == layers
    assert np.array_equal(app.labels, ts.segment(image, 3, settings=ts.Settings(seed=1)))
    assert np.array_equal(app.get_layer("classes").colormap.map([1, 2, 3]), colours)


def test_run_preserves_results_of_other_images(app, image):
    app.run_fit(image)
    first = app.get_layer("classes")
    labels = app.labels
    app.run_fit(image[::-1])
    assert first in app.viewer.layers and first is not app.get_layer("classes")
    assert np.array_equal(first.data, labels)


@pytest.mark.parametrize("change", ["paint", "replace"])
def test_run_never_overwrites_edited_cluster_layer(app, image, change):
    app.run_fit(image, 2)
    edited = app.get_layer("clusters")
    if change == "paint":
        edited.paint((10, 10), 99)
    else:
        edited.data = np.full_like(edited.data, 99)
    before = edited.data.copy()
    app.run_fit()
    assert np.array_equal(edited.data, before) and before[10, 10] == 99
    assert app.get_layer("clusters").data[10, 10] < 99


@pytest.mark.parametrize("target", ["source", "classes"])
@pytest.mark.parametrize("action", ["rename", "delete"])
def test_run_handles_renamed_or_deleted_layer(app, image, fit_gate, target, action):
    source = app.run_fit(image)
    study = app.study
    layer = source if target == "source" else app.get_layer(target)
    fit_gate.clear()
    app.run_bar.run.native.click()
    if action == "rename":
        layer.name = "other"
    else:
        app.viewer.layers.remove(layer)
    fit_gate.set()
    app.wait_for_workers()
    assert (app.study is study) == (layer not in app.viewer.layers and layer is source)
    assert np.array_equal(app.labels, study.model.predict(image))
    if source in app.viewer.layers:
        assert np.array_equal(app.run_copied_script(), app.labels)
    app.viewer.add_image(image)
    assert app.run_bar.run.enabled


@pytest.mark.parametrize("error", [RuntimeError("broken"), ts.InputError("<b>bad</b>")])
def test_failed_fit_preserves_study_and_labels(app, image, monkeypatch, error):
    def raise_error(*_, **__):
        raise error

    app.run_fit(image)
    study = app.study
    labels = app.labels
    monkeypatch.setattr(ts.Study, "fit", raise_error)
    app.click_button(app.run_bar.run)
    assert app.errors.pop() is error and str(error) in app.message
    assert app.study is study and np.array_equal(app.labels, labels)
    assert app.run_bar.run.enabled


def test_clearing_viewer_closes_image_and_keeps_model(app, image):
    app.run_fit(image)
    model = app.model
    app.viewer.layers.clear()
    app.wait_until_idle()
    assert app.session.tiled_image is None and not app.class_count.slider.native.isEnabled()
    app.viewer.add_image(image.T)
    app.click_button(app.run_bar.apply)
    assert np.array_equal(app.labels, model.predict(image.T))


def test_cancel_during_time_series_preserves_previous_result(app, image):
    app.run_fit(np.stack([image] * 10), 2)
    study = app.study
    labels = app.labels
    worker = app.session.task_worker
    gate = threading.Event()
    analyse = ts.Tiling.analyse

    def analyse_after_gate(tiling, tile, *args):
        assert tile.plane != 8 or gate.wait(60)
        return analyse(tiling, tile, *args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ts.Tiling, "analyse", analyse_after_gate)
        app.run_bar.run.native.click()
        app.qtbot.waitUntil(lambda: worker.stage == "Labelling", timeout=60_000)
        app.click_button(app.status_line.cancel)
        gate.set()
        app.wait_for_workers()
    assert app.study is study and np.array_equal(app.labels, labels)


def test_large_texture_scale_selects_coarser_pyramid_level(app, image):
    levels = [np.kron(image, np.ones((4, 4), np.uint8)), image]
    app.fit_options.settings.controls["scale"].value = 64
    app.run_fit(levels, multiscale=True)
    assert app.labels.shape == image.shape and "Level 1" in app.run_bar.notes.value
    assert app.get_layer("classes").scale.tolist() == [4, 4]


def test_labels_match_last_slider_position(app, image):
    app.run_fit(image)
    model = app.model
    for n_classes in [*range(2, 8), 5, 2, 4]:
        app.class_count.slider.value = n_classes
        app.process_events()
    app.wait_for_workers()
    assert app.model is model
    assert np.array_equal(app.labels, model.predict(image, 4))


def test_renderer_emits_preview_before_exact_labels(app, image):
    app.run_fit(image, 2)
    updates = []
    app.session.renderer.buffer_updated.connect(
        lambda buffer: updates.append((buffer.role, buffer.is_complete))
    )
    app.set_class_count(3)
    assert updates[:2] == [("classes", False), ("classes", True)]


def test_run_button_is_disabled_with_reason_for_invalid_selection(app, image):
    summary = app.run_bar.summary
    assert not app.run_bar.run.enabled and "Open an image" in summary.value
    source = app.viewer.add_image(image)
    app.viewer.add_points(name="spots")
    assert not app.run_bar.run.enabled and "spots is a Points layer" in summary.value
    app.viewer.layers.selection = {source, app.viewer.add_image(image[:100])}
    assert not app.run_bar.run.enabled and "one shape" in summary.value


def test_constant_image_reports_one_class(app):
    app.run_fit(np.full((96, 96), 7, np.uint8))
    assert "One class" in app.message
    assert (app.labels == 1).all()


@pytest.mark.parametrize("level", [None, 1])
def test_multiscale_layer_is_segmented_at_selected_level(app, image, level):
    levels = [np.kron(image, np.ones((2, 2), np.uint8)), image, image[::2, ::2]]
    source = app.viewer.add_image(levels, multiscale=True, rotate=20, translate=(4, 5))
    app.fit_options.settings.controls["scale"].value = 12
    if level:
        app.select_option(app.image_form.level, "1: 128 × 160")
    app.run_fit()
    assert app.labels.shape == levels[level or 0].shape
    assert f"Level {level or 0}" in app.run_bar.notes.value
    assert is_same_world_point(app.get_layer("classes"), (-0.5, -0.5), source, (-0.5, -0.5))
    far_corner = np.subtract(app.labels.shape, 0.5)
    assert is_same_world_point(app.get_layer("classes"), far_corner, source, (255.5, 319.5))
    assert np.array_equal(app.run_copied_script(), app.labels)


def test_default_class_colours_contrast_with_eosin(app, image):
    app.run_fit(image, 3)
    layer = app.get_layer("classes")
    eosin = np.array([0.9, 0.45, 0.7])
    tinted = layer.opacity * layer.colormap.map([1, 2, 3])[:, :3] + (1 - layer.opacity) * eosin
    hues = rgb2hsv(np.vstack([eosin, tinted]))[:, 0] * 360
    assert (np.abs((hues[1:] - hues[0] + 180) % 360 - 180) > 55).all()
