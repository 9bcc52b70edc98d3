"""The dock passes the axes, channels, masks and units of layers to the library."""

import html

import dask.array
import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from napari.layers import Image, Labels, Points, Shapes, _layer_actions
from skimage.draw import polygon2mask

import napari_texseg as ts
from napari_texseg.cli import main
from napari_texseg.plugin import readers
from napari_texseg.plugin.viewer.annotations import extract_mask, extract_strokes
from napari_texseg.plugin.viewer.description import describe_layer
from napari_texseg.plugin.viewer.geometry import LayerGeometry
from napari_texseg.plugin.viewer.outlines import Outline


@pytest.mark.parametrize(
    ("shape", "keywords", "axes"),
    [
        ((3, 512, 512), {}, "CYX"),
        ((40, 512, 512), {}, "TYX"),
        ((40, 512, 512), {"scale": (4, 1, 1)}, "ZYX"),
        ((128, 256, 256), {}, "ZYX"),
        ((1, 1, 64, 64), {}, "TTYX"),
        ((64, 64, 3), {}, "YXS"),
        ((64, 64, 6), {}, "YXC"),
        ((12, 2, 256, 256), {}, "TCYX"),
        ((10, 12, 256, 256), {}, "TZYX"),
        ((3, 64, 64), {"axis_labels": ("time", "y", "x")}, "TYX"),
    ],
)
def test_describe_layer_infers_axes(shape, keywords, axes):
    assert describe_layer(Image(np.broadcast_to(np.uint8(0), shape), **keywords)).axes == axes


def test_inferred_axes_can_be_changed_to_time_series(app, image):
    frames = np.stack([image, image[::-1], image[:, ::-1]])
    app.viewer.add_image(frames)
    field = app.run_bar.axes
    assert field.visible and field.value == "CYX"
    app.enter_text(field, "QYX")
    assert not app.run_bar.run.enabled and "Q is not an axis" in app.run_bar.summary.value
    app.enter_text(field, "tyx")
    app.run_fit(n_classes=3)
    assert np.array_equal(app.labels, ts.segment(frames, 3, axes="TYX"))
    assert np.array_equal(app.run_copied_script(), app.labels)


def test_directory_opened_as_stack_has_time_axis(app, open_with_napari, tmp_path):
    for number in range(20):
        tifffile.imwrite(tmp_path / f"{number}.tif", np.zeros((32, 32), np.uint8))
    for paths, stack in [(tmp_path, False), (sorted(tmp_path.iterdir()), True)]:
        assert describe_layer(open_with_napari(paths, stack=stack)).axes == "TYX"


def test_selected_layers_are_channels_and_subset_can_be_used(app, image):
    channels = np.stack([image, image[::-1], 255 - image])
    app.viewer.layers.selection = set(app.viewer.add_image(channels, channel_axis=0))
    app.fit_options.settings.controls["channels"].value = (0, 2)
    app.run_fit()
    expected = ts.segment(channels, axes="CYX", settings=ts.Settings(channels=(0, 2)))
    assert np.array_equal(app.labels, expected)
    assert np.array_equal(app.run_copied_script(), expected)


def test_labels_align_with_image_with_inner_channel_axis(app, image):
    stack = np.stack([[image, 255 - image], [image[::-1], 255 - image[::-1]]])
    app.run_fit(stack, 3, translate=(5, 0, 0, 0))
    expected = ts.segment(stack, 3, axes="TCYX")
    assert app.labels.shape == stack.shape
    assert np.array_equal(app.labels[:, 1], expected)
    assert app.get_layer("classes").translate[0] == 5


def test_labels_keep_singleton_axes(app, image):
    app.run_fit(image[None, None])
    assert np.array_equal(app.labels, ts.segment(image)[None, None])


@pytest.mark.parametrize("kind", ["labels", "shapes"])
def test_mask_layer_excludes_pixels(app, image, kind):
    inside = np.zeros(image.shape, np.uint8)
    inside[10:100, 20:150] = 1
    app.viewer.add_image(image)
    if kind == "labels":
        app.viewer.add_labels(inside, name="roi")
    else:
        app.viewer.add_shapes([[9.5, 19.5], [99.5, 149.5]], shape_type="rectangle", name="roi")
    app.select_option(app.image_form.mask, "roi")
    app.run_fit()
    assert np.array_equal(app.labels, ts.segment(image, mask=inside))
    assert np.array_equal(app.run_copied_script(), app.labels)


def test_annotations_are_mapped_through_world_coordinates():
    geometry = LayerGeometry((Image(np.zeros((40, 60)), scale=(2, 2), translate=(10, 20)),), "YX")
    coarse = Labels(np.pad([[1]], ((2, 3), (4, 1))), scale=(8, 8), translate=(13, 23))
    expected = np.zeros((40, 60), bool)
    expected[8:12, 16:20] = True
    mask = extract_mask(coarse, geometry)
    assert np.array_equal(mask, expected)
    assert np.array_equal(mask[9:30, 17:50], expected[9:30, 17:50])
    strokes = extract_strokes(
        Points([[30, 60], [50, 40]], size=1, face_color=["red", "blue"]), geometry
    )
    assert np.argwhere(strokes[...]).tolist() == [[10, 20], [20, 10]]
    assert strokes.values.tolist() == [1, 2]


def test_shape_mask_is_broadcast_only_if_drawn_on_one_plane():
    geometry = LayerGeometry((Image(np.zeros((5, 20, 20))),), "TYX")
    square = np.array([[1.5, 1.5], [1.5, 5.5], [5.5, 5.5], [5.5, 1.5]])
    squares = [np.column_stack([np.full(4, plane), square]) for plane in (1, 3)]
    assert np.asarray(extract_mask(Shapes(squares[:1]), geometry)).shape == (20, 20)
    mask = np.asarray(extract_mask(Shapes(squares), geometry))
    assert mask.sum(axis=(1, 2)).tolist() == [0, 16, 0, 16, 0]


@given(st.integers(0, 2**16), st.integers(3, 9))
def test_polygon_rasterisation_matches_scikit_image(seed, vertex_count):
    vertices = np.random.default_rng(seed).uniform(-10, 50, (vertex_count, 2))
    covered = Outline.from_shape("polygon", vertices).rasterise_grid(np.arange(40), np.arange(30))
    assert np.array_equal(covered, polygon2mask((40, 30), vertices))


def test_rasterised_ellipse_has_expected_area():
    box = np.array([[0, 0], [0, 200], [100, 200], [100, 0]])
    pixels = Outline.from_shape("ellipse", box).list_pixels()
    assert len(pixels) == pytest.approx(np.pi * 5000, rel=0.005)


def test_scale_control_uses_physical_units(app, image):
    app.viewer.add_image(image)
    app.enter_text(app.image_form.pixel_size, "0,25")
    scale = app.fit_options.settings.controls["scale"]
    app.run_fit()
    assert scale.auto.value and scale.number.native.suffix() == " µm"
    assert scale.number.value == pytest.approx(app.model.scale / 4, abs=0.01)
    scale.number.value = 3
    app.run_fit()
    model = app.model
    assert (model.scale, model.spacing, model.unit) == (12, (0.25, 0.25), "µm")
    app.enter_text(app.image_form.pixel_size, "1 2 3")
    assert not app.run_bar.run.enabled


def write_ome(path, image):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(path, [image, image[::-1]], ome=True, metadata={"axes": "TYX", **sizes})


def write_fei(path, image):
    bar = np.vstack([image, np.full((20, image.shape[1]), 255, np.uint8)])
    tags = "[Scan]\nPixelWidth=2e-8\nPixelHeight=2e-8\n[Image]\nResolutionX=160\nResolutionY=128\n"
    tifffile.imwrite(path, bar, extratags=[(34682, "s", 0, tags, True)])


def write_16_bit_png(path, image):
    colour = np.dstack([image, image[::-1], image]).astype(np.uint16) + 30_000
    path.write_bytes(imagecodecs.png_encode(colour))


@pytest.mark.parametrize(
    ("name", "write_file"),
    [("a.ome.tif", write_ome), ("b.tif", write_fei), ("c.png", write_16_bit_png)],
)
def test_dock_and_cli_produce_same_labels_for_file(
    app, open_with_napari, image, tmp_path, name, write_file
):
    write_file(tmp_path / name, image)
    open_with_napari(tmp_path / name)
    app.run_fit(n_classes=3)
    raster = ts.io.read_image(tmp_path / name).raster
    assert (app.model.spacing, app.model.unit) == (raster.spacing, raster.unit)
    main(["segment", str(tmp_path / name), "--classes", "3", "--output", str(tmp_path / "out")])
    (output_path,) = (tmp_path / "out").glob("*_classes.tif")
    assert np.array_equal(app.labels, tifffile.imread(output_path))
    assert np.array_equal(app.run_copied_script(), app.labels)


def test_fit_uses_layer_data_replaced_after_opening(app, open_with_napari, image, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", image)
    open_with_napari(tmp_path / "a.tif").data = image[::-1]
    app.run_fit()
    assert np.array_equal(app.labels, ts.segment(image[::-1]))
    assert np.array_equal(app.run_copied_script(), app.labels)


def add_layer_with_plugin_reader(app, path):
    ((data, keywords, _),) = readers.get_image_reader(str(path))(str(path))
    return app.viewer.add_image(data, **keywords)


def test_apply_uses_replaced_data_of_lazy_layer(app, image, tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(image, subifds=1, tile=(64, 64))
        file.write(image[::2, ::2], subfiletype=1, tile=(64, 64))
    layer = add_layer_with_plugin_reader(app, tmp_path / "a.ome.tif")
    app.select_option(app.image_form.level, "0: 128 × 160")
    app.run_fit(n_classes=3)
    assert app.study[0].held is None
    changed = image.copy()
    changed[:50, :60] = image[-50:, -60:]
    layer.data = [dask.array.from_array(changed), dask.array.from_array(changed[::2, ::2])]
    before = app.labels
    app.click_button(app.run_bar.apply)
    assert np.array_equal(app.labels, app.model.predict(changed, 3))
    assert not np.array_equal(app.labels, before)


@pytest.mark.parametrize("names", [["DAPI", "GFP", "RFP"], None])
def test_apply_matches_reordered_channel_layers(app, image, names):
    channels = np.stack([image, image[::-1], 255 - image[:, ::-1]])
    layers = app.viewer.add_image(channels, channel_axis=0, name=names)
    app.viewer.layers.selection = set(layers)
    app.run_fit(n_classes=3)
    labels = app.labels
    layer_count = len(app.viewer.layers)
    app.viewer.layers.move(2, 0)
    app.viewer.layers.selection = set(layers)
    app.click_button(app.run_bar.apply)
    assert np.array_equal(app.labels, labels) and len(app.viewer.layers) == layer_count
    if names:
        layers[0].name = "Cy5"
        app.click_button(app.run_bar.apply)
        assert "Cy5" in str(app.errors.pop())


def test_duplicated_layer_keeps_metadata_and_split_rgb_reports_its_loss(
    app, open_with_napari, image, tmp_path
):
    import rasterio

    georeference = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}
    colour = np.stack([image] * 3).clip(1)
    colour[:, :20] = 0
    profile = {"width": 160, "height": 128, "count": 3, "dtype": "uint8", "nodata": 0}
    with rasterio.open(tmp_path / "a.tif", "w", **profile, **georeference) as file:
        file.write(colour)
    open_with_napari(tmp_path / "a.tif")
    _layer_actions._duplicate_layer(app.viewer.layers)
    app.viewer.layers.selection.active = app.viewer.layers[-1]
    app.run_fit()
    assert not app.labels[:20].any() and app.labels[20:].all() and not app.run_bar.notes.visible
    app.click_button(app.outputs.export, tmp_path / "classes.tif")
    with rasterio.open(tmp_path / "classes.tif") as file:
        assert (file.crs, file.transform) == (georeference["crs"], georeference["transform"])
    app.viewer.layers.selection.active = app.viewer.layers[1]
    _layer_actions._split_rgb(app.viewer.layers)
    assert app.run_bar.notes.value == "No pixel size, no-data value or map position is known."


def test_shapes_in_zx_plane_are_rasterised():
    geometry = LayerGeometry((Image(np.zeros((10, 20, 30))),), "ZYX")
    square = np.array([[1.5, 7, 3.5], [1.5, 7, 8.5], [5.5, 7, 8.5], [5.5, 7, 3.5]])
    layer = Shapes([square], shape_type="polygon", features={"class": [2]})
    expected = np.zeros((10, 20, 30), int)
    expected[2:6, 7, 4:9] = 2
    assert np.array_equal(extract_strokes(layer, geometry), expected)
    through_y = np.broadcast_to(expected.any(axis=1, keepdims=True), expected.shape)
    assert np.array_equal(extract_mask(layer, geometry), through_y)


def test_layer_names_keep_dots_of_file_name(app, image, tmp_path):
    for name in ("steel_0.1C", "steel_0.2C"):
        tifffile.imwrite(tmp_path / f"{name}.tif", image)
        assert add_layer_with_plugin_reader(app, tmp_path / f"{name}.tif").name == name


def test_uncorrelated_stack_is_reported_as_separate_planes(app, open_with_napari, tmp_path):
    stack = np.stack([ts.synthetic.mosaic((64, 64), 2, seed=seed)[0] for seed in range(20)])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    open_with_napari(tmp_path / "a.tif")
    assert app.run_bar.axes.value == "TYX" and "separate planes" in app.run_bar.notes.value


def test_information_bar_is_reported_as_excluded_and_can_be_included(
    app, open_with_napari, image, tmp_path
):
    write_fei(tmp_path / "a.tif", image)
    open_with_napari(tmp_path / "a.tif")
    app.run_fit()
    assert "last 20 rows are an information bar" in app.run_bar.notes.value
    assert not app.labels[128:].any() and app.get_layer("classes").colormap.map(0)[3] > 0
    app.show_view(app.image_form)
    app.click_button(app.image_form.keep_bar)
    assert not app.run_bar.notes.visible and app.study[0].read.keep_bar
    assert np.array_equal(
        app.labels, app.model.predict(app.viewer.layers[0].data, spacing=app.model.spacing)
    )


def test_intensity_normalisation_is_reported(app, image):
    app.run_fit(image.astype(np.float32))
    assert "normalisation" not in app.run_bar.notes.value
    app.viewer.add_image(image * np.float32(0.5))
    app.click_button(app.run_bar.apply)
    (finding,) = ts.diagnose_images(image * np.float32(0.5), app.model)
    assert finding.kind == "exposure"
    assert finding.message in html.unescape(app.run_bar.notes.value)

    app.session.set_study(app.study.with_model(app.model.with_exposure_matching()))
    app.wait_until_idle()
    details = app.run_bar.notes.value.partition("Intensity normalisation was applied for gain ")[2]
    gain = details.split(",")[0]
    assert float(gain) == pytest.approx(0.5, abs=0.03)


def test_ome_zarr_translation_is_applied_to_layers(app, tmp_path):
    raster = ts.Raster.of(ts.synthetic.halves()[0], spacing=(2, 2), unit="µm")
    georeference = ts.io.Calibration(
        raster.shape, "YX", {"Y": 2, "X": 2}, "µm", {"Y": -30, "X": 700}
    )
    path = str(tmp_path / "a.zarr")
    ts.io.export_labels(path, raster.data, raster, source=georeference)
    ((data, keywords, _),) = readers.get_image_reader(path)(path)
    layer = app.run_fit(data, **keywords)
    assert layer.translate.tolist() == app.get_layer("classes").translate.tolist() == [-30, 700]
