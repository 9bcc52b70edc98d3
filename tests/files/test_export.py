"""Exported labels have the correct pixels and scale in independent readers."""

import json

import dask.array
import numpy as np
import ome_types
import pytest
import rasterio
import rasterio.features
import shapely
import tifffile
import yaozarrs
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from napari_texseg import io, synthetic
from napari_texseg.core.errors import InputError
from napari_texseg.core.image.raster import Raster
from napari_texseg.core.image.regions import split_into_tiles
from napari_texseg.file_io import outlines, pyramid_buffer, tiff_writer
from napari_texseg.file_io.pyramid_buffer import PyramidBuffer

CLASS_NAME = 'Ω <&> "=1+1"'


@pytest.fixture
def classes(model):
    return model.rename(1, CLASS_NAME).recolour(1, "#102030").classes(3)


@pytest.fixture
def small_levels(monkeypatch):
    monkeypatch.setattr(pyramid_buffer, "_MAX_COARSEST_SIZE", 32)
    monkeypatch.setattr(tiff_writer, "MAX_UNTILED_AREA", 80 * 80)


def make_labels(shape, axes, spacing):
    labels = np.random.default_rng(0).integers(0, 4, shape, np.uint8)
    return labels, Raster.of(labels, axes, spacing, unit=spacing and "nm")


CASES = [
    ((40, 70), "YX", (20, 10)),
    ((3, 40, 4), "TYX", (20, 10)),
    ((2, 18, 40, 70), "TZYX", (500, 20, 10)),
    ((2, 101, 600), "TYX", (20, 10)),
]


@pytest.mark.parametrize(("shape", "axes", "spacing"), CASES)
def test_export_labels_writes_valid_calibrated_ome_tiff(
    tmp_path, classes, small_levels, shape, axes, spacing
):
    labels, raster = make_labels(shape, axes, spacing)
    io.export_labels(tmp_path / "a.tif", labels, raster, classes)
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        ome = ome_types.from_xml(tiff.ome_metadata, validate=True)
        levels = tiff.series[0].levels
        assert (levels[0].axes, len(levels) > 1) == (axes, shape[-1] == 600)
        for index, level in enumerate(levels):
            np.testing.assert_array_equal(level.asarray(), labels[..., :: 2**index, :: 2**index])
    pixels = ome.images[0].pixels
    assert (pixels.physical_size_y, pixels.physical_size_x) == (0.02, 0.01)
    assert pixels.physical_size_x_unit.value == "µm"
    assert pixels.physical_size_z == (0.5 if "Z" in axes else None)
    assert ome.structured_annotations.map_annotations[0].value["1"] == CLASS_NAME
    with Image.open(tmp_path / "a.tif") as image:
        assert image.info["dpi"] == pytest.approx((2.54e6, 1.27e6))
        assert image.getpalette()[3:6] == [0x10, 0x20, 0x30]


@pytest.mark.parametrize(("shape", "axes", "spacing"), [*CASES, ((40, 70), "YX", None)])
def test_export_labels_writes_valid_calibrated_ome_zarr(
    tmp_path, classes, small_levels, shape, axes, spacing
):
    labels, raster = make_labels(shape, axes, spacing)
    path = tmp_path / "a.ome.zarr"
    io.export_labels(path, np.ones_like(labels), raster, classes)
    io.export_labels(path, dask.array.from_array(labels, 37), raster, classes)
    assert list(tmp_path.iterdir()) == [path]
    yaozarrs.validate_zarr_store(str(path))
    (multiscale,) = yaozarrs.open_group(str(path)).ome_metadata().multiscales
    assert multiscale.axes[-1].unit == (spacing and "nanometer")
    assert len(multiscale.datasets) > 1
    for index, dataset in enumerate(multiscale.datasets):
        level = zarr.open_array(path / dataset.path)
        np.testing.assert_array_equal(level, labels[..., :: 2**index, :: 2**index])
        assert dataset.coordinateTransformations[0].scale[-1] == (spacing or (1,))[-1] * 2**index
    assert io.read_image(path).raster.spacing == spacing


def test_export_labels_writes_imagej_axes_and_spacing(tmp_path):
    labels, raster = make_labels(*CASES[2])
    io.export_labels(tmp_path / "a.tif", labels, raster)
    with tifffile.TiffFile(tmp_path / "a.tif", is_ome=False) as tiff:
        assert (tiff.series[0].kind, tiff.series[0].axes) == ("imagej", "TZYX")
        np.testing.assert_array_equal(tiff.asarray(), labels)
        assert (tiff.imagej_metadata["spacing"], tiff.imagej_metadata["unit"]) == (5e-5, "cm")
    assert io.read_image(tmp_path / "a.tif").raster.spacing == (0.5, 0.02, 0.01)


def read_polygons(path):
    features = json.loads(path.read_text())["features"]
    return [(shapely.geometry.shape(f["geometry"]), f["properties"]) for f in features]


def test_export_labels_writes_full_resolution_outlines_with_holes_and_names(
    tmp_path, model, classes, monkeypatch
):
    monkeypatch.setattr(outlines, "_TILE_SIZE", 32)
    y, x = np.mgrid[:100, :128]
    labels = np.digitize(np.hypot(y - 40, x - 60), (15, 35)).astype(np.uint8) + 1
    finest = Raster.of(np.zeros((400, 512)))
    io.export_labels(tmp_path / "a.geojson", labels, Raster.of(labels), classes, finest=finest)
    polygons = read_polygons(tmp_path / "a.geojson")
    assert [len(polygon.interiors) for polygon, _ in polygons] == [0, 1, 1]
    assert polygons[0][1]["classification"] == {"name": CLASS_NAME, "color": [0x10, 0x20, 0x30]}
    assert polygons[2][0].bounds == (0, 0, 512, 400)
    assert len(polygons[0][0].exterior.coords) < 40
    for label, (polygon, _) in enumerate(polygons, 1):
        rasterised = rasterio.features.rasterize([polygon], (400, 512))[2::4, 2::4]
        assert np.mean(rasterised == (labels == label)) > 0.99
    classes_with_background = model.mark_background(3).classes(3)
    io.export_labels(tmp_path / "a.geojson", labels, Raster.of(labels), classes_with_background)
    assert len(read_polygons(tmp_path / "a.geojson")) == 2


@given(arrays(np.uint8, (7, 9), elements=st.integers(0, 2), fill=st.nothing()))
def test_export_labels_writes_valid_polygons_for_any_labels(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "any.geojson"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outlines, "_TILE_SIZE", 4)
        io.export_labels(path, labels, Raster.of(labels))
    rasterised = np.zeros_like(labels)
    for polygon, properties in read_polygons(path):
        assert polygon.is_valid
        inside = shapely.intersects_xy(polygon.buffer(0.3), *(np.indices((7, 9))[::-1] + 0.5))
        rasterised[inside & (labels == int(properties["classification"]["name"][-1]))] = 1
    np.testing.assert_array_equal(rasterised, labels > 0)


@pytest.mark.parametrize(
    ("crs", "transform", "spacing"),
    [
        ("EPSG:32633", rasterio.Affine(10, 0, 500000, 0, -10, 4000000), (10, 10)),
        ("EPSG:32633", rasterio.Affine(3, 4, 500000, 4, -3, 4000000), (5, 5)),
        ("EPSG:4326", rasterio.Affine(0.01, 0, 15, 0, -0.01, 45), None),
    ],
)
def test_run_batch_preserves_georeference(tmp_path, crs, transform, spacing):
    image = synthetic.halves((64, 96))[0].astype(np.int16)
    image[:8] = -9999
    profile = {"crs": crs, "transform": transform, "nodata": -9999, "dtype": "int16", "count": 1}
    with rasterio.open(tmp_path / "land.tif", "w", height=64, width=96, **profile) as file:
        file.write(image, 1)
    assert io.read_image(tmp_path / "land.tif").raster.spacing == spacing
    io.run_batch(tmp_path / "land.tif", tmp_path / "out", n_classes=2)
    with rasterio.open(tmp_path / "out" / "land_classes.tif") as file:
        assert (file.crs, file.transform, file.nodata) == (crs, transform, 0)
        np.testing.assert_array_equal(file.read(1) == 0, image == -9999)


def test_export_labels_preserves_existing_output_on_failure(tmp_path):
    labels, raster = make_labels(*CASES[0])
    (tmp_path / "a.tif").write_text("old")

    def interrupt_writing(stage, fraction):
        if stage == "Writing":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        io.export_labels(tmp_path / "a.tif", labels, raster, progress=interrupt_writing)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    (tmp_path / "mine.zarr").mkdir()
    with pytest.raises(InputError, match="not a Zarr store"):
        io.export_labels(tmp_path / "mine.zarr", labels, raster)


def test_export_labels_accepts_int64_labels_and_control_characters(tmp_path, model):
    labels = np.arange(12, dtype=np.int64).reshape(3, 4) * 30
    raster = Raster.of(labels, spacing=(2, 2), unit="micrometer")
    for name in ("a.tif", "a.geojson"):
        io.export_labels(tmp_path / name, labels, raster, model.rename(1, "a\0b").classes(2))
    saved = io.read_image(tmp_path / "a.tif").raster
    np.testing.assert_array_equal(saved.data, labels.astype(np.uint16), strict=True)
    assert (saved.spacing, len(read_polygons(tmp_path / "a.geojson"))) == ((2, 2), 11)


@pytest.mark.parametrize("axes", ["YX", "XTY", "ZYXT", "TYXZ"])
def test_display_buffer_writes_every_level(axes, monkeypatch):
    monkeypatch.setattr(pyramid_buffer, "MAX_UNCOMPRESSED_PIXEL_COUNT", 100)
    monkeypatch.setattr(pyramid_buffer, "_MAX_COARSEST_SIZE", 8)
    shape = [{"T": 2, "Z": 9, "Y": 21, "X": 30}[axis] for axis in axes]
    labels, raster = make_labels(shape, axes, None)
    buffer = PyramidBuffer.create_for_display(raster, np.uint8)
    for plane in range(raster.n_planes):
        for region in split_into_tiles(raster.shape, [11] * len(raster.shape)):
            buffer.write_region(plane, region, raster.read_labels(labels, plane, region))
    assert len(buffer.levels) > 2
    for level in buffer.levels:
        steps = 2 ** np.log2(np.divide(shape, level.shape)).round().astype(int)
        np.testing.assert_array_equal(level, labels[tuple(slice(None, None, n) for n in steps)])
