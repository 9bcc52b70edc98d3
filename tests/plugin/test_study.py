"""Applying models in the dock: other images, directories, exports and out-of-core images."""

import json
import shutil
import threading

import numpy as np
import pytest
import tifffile

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.file_io import pyramid_buffer
from napari_texseg.plugin import readers
from napari_texseg.plugin.state import session
from napari_texseg.segmentation.inference import tiling


@pytest.fixture
def slide(app, tmp_path, monkeypatch):
    """Return the layer and pixels of a pyramidal TIFF, with limits that make it large."""
    monkeypatch.setattr(pyramid_buffer, "MAX_UNCOMPRESSED_PIXEL_COUNT", 2**14)
    monkeypatch.setattr(pyramid_buffer, "_MAX_COARSEST_SIZE", 90)
    monkeypatch.setattr(tiling, "compute_tile_shape", lambda *_: (128, 128))
    image, _ = ts.synthetic.mosaic((301, 384), 3, seed=3, thin_parts=False)
    path = tmp_path / "slide.ome.tif"
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path) as file:
        file.write(image, subifds=1, tile=(64, 64), metadata=sizes)
        file.write(image[::2, ::2], subfiletype=1, tile=(64, 64))
    ((data, keywords, _),) = readers.get_image_reader(str(path))(str(path))
    app.fit_options.settings.controls["scale"].value = 12
    return app.viewer.add_image(data, **keywords), image


def test_apply_save_and_load_preserve_classes(app, image, tmp_path):
    app.run_fit(image, 4)
    app.rename_class(2, "bainite")
    model = app.model
    app.viewer.add_image(image.T)
    app.click_button(app.run_bar.apply)
    assert np.array_equal(app.labels, model.predict(image.T, 4))
    assert np.array_equal(app.run_copied_script(), app.labels)
    labels = app.labels
    app.click_button(app.model_files.save, tmp_path / "steel.texseg")
    app.run_fit(image.T.copy())
    app.click_button(app.model_files.load, tmp_path / "steel.texseg")
    assert app.study.classes.names[1] == "bainite" and np.array_equal(app.labels, labels)
    assert np.array_equal(app.run_copied_script(), labels)

    (tmp_path / "bad.texseg").write_bytes(b"no model")
    app.click_button(app.model_files.load, tmp_path / "bad.texseg")
    assert isinstance(app.errors.pop(), InputError) and np.array_equal(app.labels, labels)


def test_hints_on_two_images_train_one_model_and_batch_matches_layers(
    app, image_directory, tmp_path
):
    displayed = {}
    app.click_button(app.study_files.open_directory_button, image_directory)
    assert app.run_bar.run.text == "Run on 3 images"
    app.run_fit(n_classes=2)
    app.paint_hint(1, (20, 20))
    app.paint_hint(2, (100, 140))
    layers = list(app.viewer.layers)
    app.click_button(app.run_bar.forward)
    assert not app.controller.hints.brush_layer.data.any()
    app.paint_hint(3, (20, 30))
    assert app.study.classes.ids == (1, 2, 3)
    for name in "cab":
        app.click_button(app.run_bar.forward)
        displayed[name] = app.labels
        assert list(app.viewer.layers) == layers and layers[0].name == name
        assert app.viewer.layers.selection.active.name == "hints"
    assert (displayed["a"][100, 140], displayed["b"][20, 30]) == (2, 3)
    assert np.array_equal(app.run_copied_script(), app.labels)

    app.click_button(app.outputs.batch, tmp_path / "out")
    for name, labels in displayed.items():
        assert np.array_equal(tifffile.imread(tmp_path / "out" / f"{name}_classes.tif"), labels)
    app.set_class_count(4)
    app.confirm_answer = False
    app.click_button(app.outputs.batch, tmp_path / "out")
    assert len(app.questions) == 1
    assert np.array_equal(tifffile.imread(tmp_path / "out" / "b_classes.tif"), displayed["b"])
    app.confirm_answer = True
    app.click_button(app.outputs.batch, tmp_path / "out")
    assert np.array_equal(tifffile.imread(tmp_path / "out" / "b_classes.tif"), app.labels)


@pytest.mark.parametrize(("seed", "tile"), [(0, 512), (1, 64)])
def test_layer_table_export_and_batch_agree_after_edits(
    app, image_directory, tmp_path, monkeypatch, seed, tile
):
    monkeypatch.setattr(tiling, "compute_tile_shape", lambda *_: (tile, tile))
    rng = np.random.default_rng(seed)
    app.open_path(image_directory)
    app.run_fit(n_classes=6)
    predicted = app.labels
    for action in rng.permutation(["click", "paint", "erase", "smallest"] * 2):
        point = rng.integers(0, 128, 2)
        class_id = int(rng.choice(app.study.classes.ids))
        app.select_classes(class_id)
        if action == "click":
            app.edit_tools.click.value = True
            app.controller.pointer.handle_click(point)
            app.wait_until_idle()
            assert app.labels[*point] in (0, class_id)
        elif action == "smallest":
            app.edit_tools.min_region_size.value = int(rng.integers(100, 400))
        else:
            app.get_layer("classes").paint(point, class_id * (action == "paint"))
        app.wait_until_idle()
    labels = app.labels
    assert (labels != predicted).any() and not labels.all()
    app.show_view(app.area_table)
    table = app.area_table.table.table_model.table
    assert table["pixels"].tolist() == [(labels == class_id).sum() for class_id in table["class"]]
    app.click_button(app.outputs.export, tmp_path / "a.ome.tif")
    app.click_button(app.outputs.batch, tmp_path / "out")
    for file in ("a.ome.tif", "out/a_classes.tif"):
        assert np.array_equal(tifffile.imread(tmp_path / file), labels)

    app.click_button(app.run_bar.forward)
    assert np.array_equal(app.labels, tifffile.imread(tmp_path / "out/b_classes.tif"))
    assert app.labels.all()
    app.click_button(app.run_bar.back)
    assert np.array_equal(app.labels, labels)


def test_next_image_is_labelled_in_advance(app, image_directory, monkeypatch):
    app.open_path(image_directory)
    app.run_fit()
    app.show_view(app.class_count)
    expected = app.study.labels(1)
    threads = []
    render_image = session.render_image
    task_thread = app.session.task_worker.executor.submit(threading.current_thread).result()

    def record_render_thread(*args):
        threads.append(threading.current_thread())
        return render_image(*args)

    monkeypatch.setattr(session, "render_image", record_render_thread)
    app.click_button(app.run_bar.forward)
    assert np.array_equal(app.labels, expected) and len(threads) == 1 and task_thread not in threads


def test_plot_and_status_show_same_suggested_class_count(app, image_directory):
    app.open_path(image_directory)
    app.run_fit()
    costs = app.class_count.plot.costs
    assert app.message == f"{max(costs, key=costs.get)} classes suggested."


def test_suggest_button_centres_and_marks_suggested_position(app, image_directory):
    app.open_path(image_directory)
    app.run_fit(n_classes=2)
    app.paint_hint(1, (20, 20))
    app.paint_hint(2, (100, 140))
    (suggestion,) = app.study.where_to_paint()
    app.click_button(app.hint_tools.suggest_button)
    marker_layer = app.controller.suggester.marker_layer
    assert app.session.index == suggestion.image and marker_layer.visible
    assert np.allclose(
        [app.viewer.scene.camera.center[-2:], *marker_layer.data], suggestion.position
    )
    assert app.viewer.layers.selection.active.mode == "paint"
    app.paint_hint(1, suggestion.position)
    assert not marker_layer.visible and app.hint_tools.summary.value == app.model.hint_summary


def test_review_list_sorts_by_uncertainty_and_opens_clicked_image(app, image_directory):
    noise = np.random.default_rng(0).integers(0, 2, (128, 160)).astype(np.uint8) * 255
    app.open_path(image_directory)
    app.run_fit(n_classes=3)
    tifffile.imwrite(image_directory / "d.tif", noise)
    (image_directory / "e.tif").write_bytes(b"II*\0 cut short")
    (image_directory / "notes.txt").write_text("no image")
    app.open_path(image_directory)
    assert "notes.txt" in app.message
    corrupt_entry, first, *others = app.review_list.list.entries
    assert corrupt_entry.text.startswith("e.tif\nCannot read") and first.text.startswith("d.tif")
    assert all(entry.thumbnail.ndim == 3 for entry in others)
    area_fraction = (app.labels == 1).mean()
    assert any(entry.text.startswith(f"a.tif\nClass 1 {area_fraction:.0%}") for entry in others)
    app.review_list.list.itemClicked.emit(app.review_list.list.item(1))
    app.wait_until_idle()
    assert np.array_equal(app.viewer.layers["d"].data, noise)
    app.click_button(app.run_bar.forward)
    assert "Cannot read" in str(app.errors.pop())
    app.click_button(app.run_bar.forward)
    assert app.viewer.layers[0].name == "a"


@pytest.mark.parametrize("confirmed", [True, False])
def test_opening_another_directory_keeps_model_only_if_confirmed(app, image_directory, confirmed):
    app.open_path(image_directory)
    app.run_fit()
    app.paint_hint(1, (20, 20))
    app.confirm_answer = confirmed
    app.open_path(shutil.copytree(image_directory, image_directory.parent / "other"))
    assert app.questions == ["Label other with the present model?"]
    assert (app.model is not None, app.get_layer("classes") is not None) == (confirmed, confirmed)
    assert not any(image.strokes for image in app.study.images)
    assert sum(layer.visible and layer.data.any() for layer in app.viewer.layers) == 1 + confirmed


def test_each_series_of_file_is_listed(app, image, tmp_path):
    with tifffile.TiffWriter(tmp_path / "two.ome.tif") as file:
        file.write(image)
        file.write(image.T[:150])
    app.open_path(tmp_path / "two.ome.tif")
    app.run_fit()
    app.click_button(app.run_bar.forward)
    assert app.review_list.list.count() == 2 and app.labels.shape == (150, 128)
    assert np.array_equal(app.labels, app.model.predict(image.T[:150]))


def test_mask_is_per_image_and_pixel_size_is_shared(app, image_directory):
    app.open_path(image_directory)
    app.enter_text(app.image_form.pixel_size, "2")
    app.wait_until_idle()
    app.viewer.add_shapes([[9.5, 19.5], [99.5, 149.5]], shape_type="rectangle", name="roi")
    app.viewer.layers.selection.active = app.viewer.layers["a"]
    app.select_option(app.image_form.mask, "roi")
    app.run_fit()
    app.click_button(app.run_bar.forward)
    assert app.labels.all() and app.session.tiled_image.raster.spacing == (2, 2)
    app.click_button(app.run_bar.back)
    app.run_fit()
    assert np.count_nonzero(app.labels) == 90 * 130
    app.select_option(app.image_form.mask, "no layer")
    assert app.labels.all()


def test_corrupt_study_and_missing_image_are_reported_without_data_loss(
    app, image_directory, tmp_path
):
    app.open_path(image_directory)
    app.run_fit(n_classes=2)
    app.paint_hint(1, (20, 20))
    app.paint_hint(2, (100, 140))
    path = tmp_path / "work.texstudy"
    app.click_button(app.study_files.save, path)
    study = app.study
    labels = app.labels
    (tmp_path / "bad.texstudy").write_bytes(path.read_bytes()[:999])
    app.open_path(tmp_path / "bad.texstudy")
    assert "bad.texstudy" in str(app.errors.pop()) and app.study is study

    (image_directory / "a.tif").rename(tmp_path / "a.tif")
    app.open_path(path)
    assert "a.tif is missing" in str(app.errors.pop()) and app.session.index == 1
    app.rename_class(1, "ferrite")
    (tmp_path / "a.tif").rename(image_directory / "a.tif")
    app.open_path(path)
    app.click_button(app.run_bar.back)
    assert np.array_equal(app.labels, labels) and app.study.classes.names[0] == "ferrite"


def test_study_of_earlier_layer_is_restored_after_fit_on_another(app, image):
    first = app.run_fit(image, 3)
    app.rename_class(1, "ferrite")
    app.run_fit(image.T)
    assert "ferrite" not in app.study.classes.names
    app.viewer.layers.selection.active = first
    app.run_fit()
    assert "ferrite" in app.study.classes.names


def test_physical_scale_applies_to_mixed_pixel_sizes(app, image, tmp_path):
    for name, size in {"a": 0.5, "b": 1.0}.items():
        sizes = {"PhysicalSizeX": size, "PhysicalSizeY": size}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", image, metadata=sizes)
    app.open_path(tmp_path)
    app.fit_options.settings.controls["scale"].number.value = 10
    app.run_fit()
    assert app.model.scale * app.model.spacing[0] == 10


def test_exports_include_calibration_and_class_names(app, image, tmp_path):
    app.run_fit(image, 3, scale=(20, 20), units="um")
    app.rename_class(1, "gland")
    for name in ("a.ome.tif", "a.ome.zarr"):
        app.click_button(app.outputs.export, tmp_path / name)
        raster = ts.io.read_image(tmp_path / name).raster
        assert (raster.spacing, raster.unit) == ((20, 20), "µm")
        assert np.array_equal(np.squeeze(raster.data), app.labels)
    app.click_button(app.outputs.export, tmp_path / "a.geojson")
    features = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert "gland" in {feature["properties"]["classification"]["name"] for feature in features}


def test_slide_is_labelled_into_pyramid_starting_at_viewport(app, slide):
    layer, image = slide
    assert layer.multiscale and not isinstance(layer.data[0], np.ndarray)
    assert layer.scale.tolist() == [0.5, 0.5] and str(layer.units[0]) == "micrometer"
    app.viewer.scene.camera.center = (140, 170)
    app.viewer.scene.camera.zoom = 60
    done_masks = []
    names = []
    app.session.renderer.buffer_updated.connect(
        lambda _: names.append(app.get_layer("classes").name)
    )
    app.session.renderer.buffer_updated.connect(
        lambda buffer: done_masks.append(buffer.exact_tiles.copy())
    )
    app.run_fit()
    assert np.flatnonzero(done_masks[0]).tolist() == [8]
    assert names[0] == "slide classes (unfinished)" and names[-1] == "slide classes"
    app.set_class_count(3)
    levels = app.get_layer("classes").data
    expected = app.model.predict(image, 3, spacing=(0.5, 0.5))
    assert len(levels) == 3
    for level, step in zip(levels, (1, 2, 4), strict=True):
        assert np.array_equal(level[...], expected[::step, ::step])

    app.select_option(app.map_selector.kind, "Cluster posterior")
    buffer = app.session.renderer.buffers["cluster posterior"]
    assert np.flatnonzero(buffer.exact_tiles).tolist() == [8]
    app.viewer.scene.camera.center = (10, 10)
    app.wait_until_idle()
    assert buffer.exact_tiles[0] and not buffer.exact_tiles.all()

    app.show_view(app.area_table)
    app.click_button(app.area_table.measure)
    assert app.area_table.table.table_model.table["pixels"].tolist() == list(
        np.bincount(expected.ravel())[1:]
    )


def test_hints_on_slide_use_points_layer(app, slide):
    app.run_fit()
    hints = app.hint_tools
    app.click_button(hints.paint)
    for class_id, point in {1: (30, 30), 2: (280, 350)}.items():
        hints.number.value = class_id
        app.controller.hints.brush_layer.add(point)
        app.wait_until_idle()
    labels = app.get_layer("classes").data[0][...]
    assert (labels[30, 30], labels[280, 350]) == (1, 2)
    assert np.array_equal(app.run_copied_script(), labels)
    app.click_button(app.run_bar.undo)
    points = app.controller.hints.brush_layer.data
    assert app.study[0].strokes.ids == (1,) and len(points) and np.abs(points - 30).max() < 9


@pytest.mark.parametrize("keeps_model", [False, True])
def test_camera_fits_smaller_image(app, image_directory, image, tmp_path, keeps_model):
    (tmp_path / "small").mkdir()
    tifffile.imwrite(tmp_path / "small" / "a.tif", image[:64, :80])
    app.open_path(image_directory)
    app.run_fit()
    camera = app.viewer.scene.camera
    app.confirm_answer = keeps_model
    zoom = camera.zoom
    app.open_path(tmp_path / "small")
    assert (*camera.center[-2:], camera.zoom) == pytest.approx((31.5, 39.5, 2 * zoom))


def test_camera_centres_2d_image_opened_beside_stack(app, image_directory, image):
    app.viewer.add_image(np.stack([image] * 9))
    app.open_path(image_directory)
    assert app.viewer.scene.camera.center[-2:] == pytest.approx((63.5, 79.5))


def test_accepting_changed_file_displays_new_pixels(app, image_directory):
    app.click_button(app.study_files.open_directory_button, image_directory)
    app.run_fit(n_classes=2)
    path = app.study[0].ref.path
    flipped = tifffile.imread(path)[:, ::-1]
    tifffile.imwrite(path, flipped)
    app.dock.show()
    app.show_view(app.review_list)
    app.wait_for_workers()
    assert app.review_list.accept.visible
    app.click_button(app.review_list.accept)
    assert np.array_equal(app.viewer.layers[0].data, flipped)
    assert np.array_equal(app.labels, app.study.labels(0))
    assert np.array_equal(app.labels, app.model.predict(flipped, 2))
