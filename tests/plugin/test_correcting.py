"""Tests of inspecting, correcting and measuring a segmentation in the dock."""

import csv

import numpy as np
import pytest
from qtpy.QtCore import Qt
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QColorDialog

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.plugin.state.dendrogram import layout_dendrogram
from napari_texseg.segmentation.model import with_suggested_classes


def test_map_layers_match_library_and_copied_map_survives_refit(app, image):
    app.run_fit(image, 3)
    model = app.model
    selector = app.map_selector
    analysis = model.analyse(image)
    class_posterior = analysis.get_class_map(model.classes(3), 1, regularised=False)
    regularised_posterior = model.class_posteriors(image, 3)[1]
    expected_maps = {
        "Smoothed cluster posterior": ("cluster posterior", analysis.cluster_map(1, smoothed=True)),
        "Class posterior": ("class posterior", class_posterior),
        "Feature": ("feature", analysis.feature_map(1)),
        "Uncertainty": ("uncertainty", model.uncertainty(image, 3)),
        "Regularised class posterior": ("class posterior", regularised_posterior),
    }
    for kind, (role, expected) in expected_maps.items():
        app.select_option(selector.kind, kind)
        if role != "uncertainty":
            app.click_button(selector.forward)
        assert np.allclose(app.get_layer(role).data, expected, atol=1e-5)
        assert [layer for layer in app.viewer.layers[1:] if layer.visible] == [app.get_layer(role)]
    app.click_button(selector.keep)
    copied_layer = app.viewer.layers["Regularised class posterior: Class 2"]
    app.set_class_count(2)
    expected = model.class_posteriors(image, 2)[1]
    assert np.allclose(app.get_layer("class posterior").data, expected, atol=1e-5)
    app.run_fit()
    assert np.allclose(copied_layer.data, regularised_posterior, atol=1e-5)


def test_gallery_cursor_and_dendrogram_show_corresponding_posteriors(app, image):
    app.run_fit(image, 3)
    model = app.model
    selector = app.map_selector
    app.show_view(selector)
    patches = app.patch_table.patches
    cell = next(cell for cell, patch in patches.items() if patch.cluster is not None)
    cluster_index = patches[cell].cluster
    app.patch_table.table.setCurrentCell(*cell)
    app.wait_until_idle()
    cluster_posteriors = model.cluster_posteriors(image)
    assert np.allclose(app.get_layer("cluster posterior").data, cluster_posteriors[cluster_index])

    app.viewer.cursor.position = (40, 50)
    app.wait_until_idle()
    at_cursor = cluster_posteriors[:, 40, 50]
    assert selector.readout.value.startswith(f"Class {app.labels[40, 50]}:")
    assert f"Cluster {at_cursor.argmax() + 1}: {at_cursor.max():.0%}" in selector.readout.value

    plot = app.merge_tree.plot
    branch = next(
        branch
        for branch in layout_dendrogram(app.model, 3)
        if branch.class_id == 2 and branch.min_class_count == 2
    )
    midpoint = plot.get_branch_line(branch).center().toPoint()
    app.qtbot.mouseClick(plot, Qt.MouseButton.LeftButton, pos=midpoint)
    app.wait_until_idle()
    expected = model.class_posteriors(image, app.study.n_classes)[1]
    assert np.allclose(app.get_layer("class posterior").data, expected, atol=1e-5)


def test_dendrogram_branches_at_each_cut_match_class_ids(app, image):
    app.run_fit(image)
    for n_classes in range(1, app.model.max_classes + 1):
        class_ids = [
            branch.owner_id
            for branch in layout_dendrogram(app.model, n_classes)
            if branch.min_class_count <= n_classes <= branch.max_class_count
        ]
        assert sorted(class_ids) == list(app.model.class_ids(n_classes))


def test_class_edits_match_library_and_support_undo_redo_and_script(app, image, monkeypatch):
    app.run_fit(image, 4)
    class_list = app.class_list
    merged_model = app.model.merge([1, 3], 4)
    original_labels = app.labels
    app.select_classes(1, 3)
    app.click_button(class_list.merge)
    assert np.array_equal(app.labels, merged_model.predict(image))
    app.select_classes(2)
    app.click_button(class_list.split)
    assert np.array_equal(app.labels, merged_model.split(2).predict(image))
    class_list.classes.item(0).setText('it\'s """=1+1')
    app.select_classes(2)
    app.click_button(class_list.exclude)
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#00ff00"))
    app.select_classes(1)
    app.click_button(class_list.colour)
    assert app.study.classes.names[0] == 'it\'s """=1+1'
    assert app.get_layer("classes").colormap.map([1, 2]).tolist() == [[0, 1, 0, 1], [0, 0, 0, 0]]
    edited_labels = app.labels
    assert np.array_equal(app.run_copied_script(), edited_labels)

    for _ in range(5):
        app.click_button(app.run_bar.undo)
    assert not app.run_bar.undo.enabled
    assert np.array_equal(app.labels, original_labels)
    for _ in range(5):
        app.click_button(app.run_bar.redo)
    assert not app.run_bar.redo.enabled
    assert np.array_equal(app.labels, edited_labels)


def test_map_selector_tracks_layer_visibility_and_sets_contrast_limits(app, image):
    app.run_fit(image, 3)
    selector = app.map_selector
    layer = app.get_layer("cluster posterior")
    layer.visible = True
    app.wait_until_idle()
    assert selector.kind.current_choice == "Cluster posterior"
    assert selector.subject.current_choice == "cluster 1"
    app.select_option(selector.kind, "Smoothed cluster posterior")
    assert layer.contrast_limits == pytest.approx([0, layer.data.max()])
    assert layer.colorbar.visible
    app.click_button(selector.all)
    assert selector.map_grid.count() == app.model.n_clusters
    assert selector.map_grid.entries[0].text == f"cluster 1\n0 to {layer.data.max():.2g}"
    app.select_option(selector.kind, "Cluster posterior")
    assert layer.contrast_limits == [0, 1]
    layer.visible = False
    assert selector.kind.current_choice == "No map: the classes"
    assert app.get_layer("classes").visible


def test_dendrogram_has_tick_labels_for_leaves_and_class_counts(app, image):
    app.run_fit(image, 3)
    app.show_view(app.merge_tree)
    texts = [text for text, *_ in app.merge_tree.plot.compute_tick_labels()]
    n_leaves = app.model.max_classes
    assert sorted(map(int, texts[-n_leaves:])) == list(app.model.class_ids(n_leaves))
    assert {"1", "3"} <= set(texts[:-n_leaves])


def test_annotations_update_labels_without_refitting(app, image):
    app.run_fit(image, 3)
    initial_study = app.study
    app.paint_hint(1, (20, 20))
    layer = app.controller.hints.brush_layer
    assert layer.mode == "paint"
    assert app.run_bar.run.enabled
    app.paint_hint(2, (100, 140))
    first_two_hints = layer.data.copy()
    app.paint_hint(3, (110, 20))
    hints = layer.data.copy()
    assert app.model.predictor is initial_study.model.predictor
    assert np.array_equal(app.labels, initial_study.with_image(0, strokes=hints).learn().labels(0))
    assert np.array_equal(app.labels[hints > 0], hints[hints > 0])
    assert np.array_equal(app.run_copied_script(), app.labels)

    app.select_classes(1, 2)
    app.click_button(app.class_list.merge)
    assert app.labels[100, 140] == layer.data[100, 140] == 1
    app.click_button(app.run_bar.undo)
    layer.undo()
    app.wait_until_idle()
    assert np.array_equal(layer.data, first_two_hints)
    assert app.run_bar.redo.enabled
    app.click_button(app.hint_tools.drop)
    assert np.array_equal(app.labels, initial_study.labels(0))
    assert not layer.data.any()


def test_alternative_modes_are_listed_and_selected_by_click(app):
    image = ts.samples.micrograph()[:256, :256]
    app.run_fit(image)
    expected_models = ts.alternatives(image)
    descriptions = [model.describe() for model in expected_models]
    view = app.alternatives
    assert len(expected_models) > 1
    assert view.description_label.value == descriptions[0]
    assert [entry.tooltip for entry in view.list.entries] == descriptions
    assert view.list.isVisible()
    assert view.list.currentRow() == 0
    view.list.itemClicked.emit(view.list.item(1))
    app.wait_until_idle()
    assert np.array_equal(app.labels, expected_models[1].predict(image))
    assert view.description_label.value == descriptions[1]
    app.click_button(app.run_bar.undo)
    assert np.array_equal(app.labels, expected_models[0].predict(image))
    assert view.list.currentRow() == 0


def test_only_painted_option_restricts_labels_to_annotated_classes(app, image):
    app.run_fit(image, 4)
    app.click_button(app.hint_tools.only_painted)
    app.paint_hint(1, (20, 20))
    app.click_button(app.class_list.new)
    assert app.hint_tools.number.value == 5
    app.paint_hint(5, (100, 140))
    assert np.unique(app.labels).tolist() == [1, 5]


@pytest.mark.parametrize("action", ["refit", "load_model", "delete_layer"])
def test_actions_preserve_annotations_class_names_and_edits(app, mosaic, tmp_path, action):
    image, truth = mosaic
    app.run_fit(image, 3)
    app.viewer.add_labels(ts.synthetic.dabs(truth), name="user hints")
    app.select_option(app.hint_tools.layer, "user hints")
    app.rename_class(1, "pearlite")
    app.get_layer("classes").paint((60, 80), 1 + app.labels[60, 80] % 3)
    app.click_button(app.hint_tools.paint)
    previous_study = app.study
    if action == "refit":
        app.fit_options.settings.controls["seed"].value = 5
        app.run_fit()
    elif action == "load_model":
        path = tmp_path / "other.texseg"
        with_suggested_classes(ts.fit(image[::-1]), 3).save(path)
        assert app.viewer.layers.selection.active.name == "hints"
        app.click_button(app.model_files.load, path)
        assert app.message == "Loaded other.texseg."
        assert app.session.tiled_image is not None
    else:
        app.viewer.layers.remove("hints")
        app.click_button(app.hint_tools.paint)
    assert (app.model.predictor is previous_study.model.predictor) == (action == "delete_layer")
    assert app.questions == []
    assert "pearlite" in app.study.classes.names
    for field in ("strokes", "edits"):
        previous = getattr(previous_study[0], field)[...]
        current = getattr(app.study[0], field)[...]
        assert previous.any()
        assert np.array_equal(previous > 0, current > 0)
    assert np.array_equal(app.controller.hints.brush_layer.data, app.study[0].strokes)
    assert np.array_equal(app.labels, app.study.labels(0))


def test_annotation_painted_during_fit_is_preserved(app, image, fit_gate):
    app.run_fit(image, 3)
    app.paint_hint(1, (20, 20))
    previous_predictor = app.model.predictor
    fit_gate.clear()
    app.run_bar.run.native.click()
    app.controller.hints.brush_layer.paint((100, 140), 2)
    fit_gate.set()
    app.wait_for_workers()
    assert app.model.predictor is not previous_predictor
    assert app.study[0].strokes[100, 140] > 0


@pytest.mark.parametrize("layer_type", ["points", "shapes"])
def test_points_and_shapes_layers_provide_annotations(app, image, layer_type):
    app.run_fit(image)
    if layer_type == "points":
        layer = app.viewer.add_points([[20, 20], [100, 140]], features={"class": [4, 7]})
    else:
        lines = [[[20, 10], [20, 40]], [[100, 120], [100, 150]]]
        layer = app.viewer.add_shapes(lines, shape_type="line", features={"class": [4, 7]})
    app.select_option(app.hint_tools.layer, layer.name)
    assert (app.labels[20, 20], app.labels[100, 140]) == (4, 7)
    layer.features = {"class": [4, 6]}
    app.wait_until_idle()
    assert app.labels[100, 140] == 6


@pytest.mark.parametrize("axes", ["TYX", "TCYX"])
def test_painting_on_result_layer_records_edits_even_after_dtype_change(app, image, axes):
    frames = np.stack([image, image[::-1]])
    app.viewer.add_image(frames if axes == "TYX" else np.stack([frames, 255 - frames], axis=1))
    app.enter_text(app.run_bar.axes, axes)
    app.run_fit(n_classes=2)
    layer = app.get_layer("classes")
    channel = (1,) if axes == "TCYX" else ()
    other_id = 3 - app.labels[1, *channel, 30, 40]
    app.select_classes(other_id)
    app.click_button(app.edit_tools.paint)
    layer.paint((1, *channel, 30, 40), layer.selected_label)
    app.wait_until_idle()
    assert app.study.labels(0)[1, 30, 40] == other_id
    assert (app.labels[1, ..., 30, 40] == other_id).all()

    layer.data = layer.data.astype(np.int32)
    app.wait_until_idle()
    layer.paint((0, *channel, 5, 5), 0)
    app.wait_until_idle()
    assert app.get_layer("classes") is layer
    assert app.study.labels(0)[0, 5, 5] == 0

    layer.paint((0, *channel, 60, 60), 77)
    app.wait_until_idle()
    error = app.errors.pop()
    assert isinstance(error, InputError)
    assert "but it is 77" in str(error)
    assert app.labels.max() == 2


def test_preview_segments_viewport_without_creating_study(app):
    image, _ = ts.synthetic.mosaic((256, 256), 3, seed=1)
    app.viewer.add_image(image, translate=(1000, 0))
    app.viewer.canvas.size = (400, 480)
    camera = app.viewer.scene.camera
    camera.center = (1099.5, 149.5)
    camera.zoom = 4
    app.fit_options.settings.controls["scale"].value = 10
    app.fit_options.preview.native.click()
    app.wait_until_idle()
    layer = app.viewer.layers["preview"]
    assert layer.translate.tolist() == [1050, 90]
    expected = ts.segment(image[50:150, 90:210], layer.data.max(), settings=ts.Settings(scale=10))
    assert layer.data.max() > 1
    assert np.array_equal(layer.data, expected)
    assert app.study is None
    camera.center = (1099.5, 99.5)
    app.qtbot.waitUntil(lambda: layer.translate[1] == 40, timeout=60_000)
    app.run_fit()
    assert "preview" not in app.viewer.layers


def test_area_table_and_csv_match_pixel_counts(app, image, tmp_path):
    app.run_fit(image, 3, scale=(0.5, 0.5), units="um")
    app.rename_class(1, "=1+1")
    view = app.area_table
    app.show_view(view)
    table_model = view.table.table_model
    expected_areas = np.bincount(app.labels.ravel())[1:] / 4
    assert table_model.table["area"].tolist() == expected_areas.tolist()
    expected_fraction = expected_areas[0] / expected_areas.sum()
    assert table_model.data(table_model.index(0, 1)) == f"{expected_fraction:.1%}"

    path = tmp_path / "areas.csv"
    app.click_button(view.save, path)
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert [float(row["area"]) for row in rows] == expected_areas.tolist()
    assert rows[0]["name"] == "'=1+1"
    assert 1 / 3 < float(rows[0]["mean_confidence"]) <= 1

    app.set_class_count(2)
    assert table_model.rowCount() == 2
    app.select_option(view.rows, "Regions")
    assert table_model.table["pixels"].sum() == image.size
    assert "region" in table_model.table


def test_class_id_above_255_can_be_annotated(app, image):
    app.run_fit(image, 2)
    hints = np.zeros(image.shape, np.uint16)
    hints[10:20, 10:20] = 300
    app.controller.hints.link_layer(app.viewer.add_labels(hints))
    app.wait_until_idle()
    app.paint_hint(1, (100, 140))
    assert app.study[0].strokes.ids == (1, 300)
    app.select_classes(300)
    app.controller.hints.brush_layer.paint((60, 20), app.hint_tools.number.value)
    app.wait_until_idle()
    assert app.labels[15, 15] == app.labels[60, 20] == 300


def test_hiding_class_changes_colormap_but_no_area_fraction(app, image):
    app.run_fit(image)
    expected_fractions = app.study.areas()["share"].tolist()
    item = app.class_list.classes.item(0)
    for check_state, alpha in [(Qt.CheckState.Unchecked, 0), (Qt.CheckState.Checked, 1)]:
        item.setCheckState(check_state)
        app.wait_until_idle()
        assert app.get_layer("classes").colormap.map([1])[0, 3] == alpha
        assert app.study.areas()["share"].tolist() == expected_fractions


@pytest.mark.parametrize("answer", [False, True])
def test_run_asks_before_discarding_model_trained_on_other_images(app, image, answer):
    app.run_fit(image)
    trained = app.model.with_hints(image, ts.synthetic.dabs(app.labels))
    app.session.set_study(app.study.adopt(trained))
    app.wait_until_idle()
    app.confirm_answer = answer
    app.click_button(app.run_bar.run)
    assert "Discard the trained model?" in app.questions[-1]
    assert app.model.is_hinted != answer
