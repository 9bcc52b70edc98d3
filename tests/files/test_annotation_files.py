"""Hints, masks and references as GIS programs, QuPath, ImageJ and paint programs save them."""

import csv
import gzip
import json
import time
import unicodedata

import nibabel
import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image, ImageDraw
from rasterio import Affine, warp

import napari_texseg as ts
from napari_texseg.cli import main
from napari_texseg.core.errors import InputError
from napari_texseg.workflows.study.editing import apply_annotation

SHAPE = (96, 128)
CRS = "EPSG:32633"
TRANSFORM = Affine(10, 0, 500_000, 0, -10, 5_000_000)
PIXELS = ts.synthetic.halves(SHAPE)[0]
LABELS = np.zeros(SHAPE, np.uint8)
LABELS[10:30, 10:40] = 1
LABELS[50:80, 90:120] = 2
LEFT = shapely.box(10, 10, 40, 30)
RIGHT = shapely.box(90, 50, 120, 80)
FRAME = shapely.box(2, 2, 126, 94)
COLOURS = [(220, 30, 30), (20, 160, 60), (40, 60, 230)]


def write_geotiff(path, values, transform=TRANSFORM, crs=CRS, colormap=None, **options):
    height, width = values.shape
    options |= {"crs": crs, "transform": transform, "dtype": values.dtype}
    with rasterio.open(path, "w", "GTiff", width, height, 1, **options) as dataset:
        dataset.write(values, 1)
        if colormap:
            dataset.write_colormap(1, colormap)
    return path


def write_geojson(path, *objects):
    features = [
        {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}
        for shape, properties in objects
    ]
    text = json.dumps({"type": "FeatureCollection", "crs": None, "features": features}).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def make_qupath_properties(class_name=None, **properties):
    classification = {"classification": {"name": class_name}} if class_name else {}
    return {"objectType": "annotation"} | classification | properties


def read_labels(path, image_path):
    image = ts.io.read_image(image_path)
    return ts.io.read_annotation(path, image.raster, source=image.calibration).labels


def read_study_mask(path, image_path):
    study = ts.Study.of([image_path]).with_annotations(path, "mask")
    return np.asarray(study[0].open().raster.mask)


def assert_placed(path, image_path, expected):
    np.testing.assert_array_equal(read_labels(path, image_path), expected)
    study = ts.Study.of([image_path]).with_annotations(path, "strokes")
    np.testing.assert_array_equal(np.asarray(study[0].strokes), expected)
    np.testing.assert_array_equal(read_study_mask(path, image_path), expected > 0)


def run_segment(image_path, *arguments):
    output_directory = image_path.parent / "results"
    command = ["segment", image_path, "--output", output_directory, "--scale", 8, *arguments]
    assert main([str(argument) for argument in command]) == 0
    with (output_directory / "areas.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def map_path(tmp_path):
    return write_geotiff(tmp_path / "map.tif", PIXELS)


@pytest.fixture
def image_path(tmp_path):
    tifffile.imwrite(tmp_path / "image.tif", PIXELS)
    return tmp_path / "image.tif"


@pytest.mark.parametrize(
    ("dtype", "nodata", "colormap"),
    [
        ("uint8", 255, None),
        ("uint8", 255, {1: (255, 0, 0), 2: (0, 255, 0), 255: (9, 9, 9)}),
        ("int16", -9999, None),
        ("float32", float(np.finfo(np.float32).min), None),
    ],
)
def test_no_data_is_unlabelled(tmp_path, map_path, dtype, nodata, colormap):
    values = np.where(LABELS > 0, LABELS.astype(float), nodata).astype(dtype)
    path = write_geotiff(tmp_path / "labels.tif", values, nodata=nodata, colormap=colormap)
    assert_placed(path, map_path, LABELS)


@pytest.mark.parametrize(
    ("values", "transform"),
    [
        (LABELS[8:82, 4:124], Affine.translation(4, 8)),
        (np.roll(LABELS, (-5, -7), (0, 1)), Affine.translation(7, 5)),
        (np.pad(LABELS, 20, constant_values=3), Affine.translation(-20, -20)),
        (LABELS[10::2, 10::2], Affine.translation(10, 10) @ Affine.scale(2)),
        (LABELS.repeat(2, 0).repeat(2, 1), Affine.scale(0.5)),
        (LABELS[::-1], Affine.translation(0, 96) @ Affine.scale(1, -1)),
        (LABELS.T, Affine.permutation()),
    ],
)
def test_label_raster_is_placed_by_its_transform(tmp_path, map_path, values, transform):
    path = write_geotiff(tmp_path / "labels.tif", values, TRANSFORM @ transform)
    assert_placed(path, map_path, LABELS)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:32634"])
def test_label_raster_is_reprojected(tmp_path, map_path, crs):
    values, transform = warp.reproject(
        LABELS, src_transform=TRANSFORM, src_crs=CRS, dst_crs=crs, dst_nodata=0
    )
    path = write_geotiff(tmp_path / "labels.tif", values[0], transform, crs)
    rows, columns = np.indices(SHAPE).reshape(2, -1)
    points = warp.transform(CRS, crs, *rasterio.transform.xy(TRANSFORM, rows, columns))
    with rasterio.open(path) as dataset:
        expected = np.reshape(list(dataset.sample(zip(*points, strict=True))), SHAPE)
    assert np.count_nonzero(read_labels(path, map_path) != expected) <= 2
    assert np.count_nonzero(read_study_mask(path, map_path) != (expected > 0)) <= 2


def test_label_raster_of_unknown_position_is_refused(tmp_path, image_path):
    path = write_geotiff(tmp_path / "labels.tif", LABELS[:48, :64])
    with pytest.raises(InputError, match="only it has a transform"):
        read_labels(path, image_path)


def test_calibrated_crop_is_not_stretched(tmp_path):
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "image.ome.tif", PIXELS, metadata=sizes)
    tifffile.imwrite(tmp_path / "labels.ome.tif", LABELS[:48, :64], metadata=sizes)
    with pytest.raises(InputError, match="different extents"):
        read_labels(tmp_path / "labels.ome.tif", tmp_path / "image.ome.tif")


def test_label_image_is_placed_by_its_origin(tmp_path):
    for name, values, (y, x) in [("image", PIXELS, (3, 4)), ("labels", LABELS[8:, 4:], (7, 6))]:
        raster = ts.Raster.of(values, spacing=(0.5, 0.5), unit="µm")
        sizes = {"Y": 0.5, "X": 0.5}
        source = ts.io.Calibration(values.shape, "YX", sizes, "µm", {"Y": y, "X": x})
        ts.io.export_labels(tmp_path / f"{name}.ome.zarr", values % 3, raster, source=source)
    labels = read_labels(tmp_path / "labels.ome.zarr", tmp_path / "image.ome.zarr")
    np.testing.assert_array_equal(labels, LABELS)


@pytest.mark.parametrize(
    "orientation", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, -1]], None]
)
def test_nifti_labels_are_placed_by_their_affine(tmp_path, orientation):
    labels = np.random.default_rng(0).integers(0, 3, (20, 16, 12), np.uint8)
    affine = nibabel.affines.from_matvec(np.diag([0.7, 0.7, 2.1]), [-31.3, 12.9, 4])
    nibabel.Nifti1Image(labels + 5, affine).to_filename(tmp_path / "image.nii.gz")
    if orientation is None:
        saved = nibabel.Nifti1Image(labels, np.eye(4))
    else:
        saved = nibabel.Nifti1Image(labels, affine).as_reoriented(np.array(orientation))
    saved.to_filename(tmp_path / "labels.nii.gz")
    assert_placed(tmp_path / "labels.nii.gz", tmp_path / "image.nii.gz", labels.T)


def test_command_places_mask(tmp_path, map_path):
    values = np.where(LABELS[8:82, 4:124] > 0, 1, 255).astype(np.uint8)
    transform = TRANSFORM @ Affine.translation(4, 8)
    path = write_geotiff(tmp_path / "mask.tif", values, transform, nodata=255)
    rows = run_segment(map_path, "--mask", path, "--classes", 2)
    assert sum(int(row["pixels"]) for row in rows) == np.count_nonzero(LABELS)


@pytest.mark.parametrize("key", ["class", "label", "name", "landcover"])
def test_only_class_property_is_used(tmp_path, key):
    path = write_geojson(
        tmp_path / "a.geojson",
        (LEFT, {"fid": 1, "ndvi": 0.31, "area": 600, key: "forest", "note": None}),
        (RIGHT, {"fid": 2, "ndvi": 0.02, "area": 900, key: "water", "note": None}),
        (FRAME, {"fid": 3, key: None}),
    )
    annotation = ts.io.read_annotation(path, PIXELS)
    assert annotation.names == {1: "forest", 2: "water"}
    np.testing.assert_array_equal(annotation.labels, LABELS)


def test_several_class_properties_need_a_selection(tmp_path, image_path):
    path = write_geojson(
        tmp_path / "a.geojson",
        (LEFT, {"code": 9, "owner": "b"}),
        (RIGHT, {"code": 10.0, "owner": "a"}),
    )
    study = ts.Study.of([image_path])
    with pytest.raises(InputError, match=r"a\.geojson.*code, owner.*--class-property"):
        study.with_annotations(path, "strokes")
    with pytest.raises(InputError, match=r"'kind'.*code, owner"):
        study.with_annotations(path, "strokes", class_property="kind")
    hinted = study.with_annotations(path, "strokes", class_property="code")
    np.testing.assert_array_equal(np.asarray(hinted[0].strokes), LABELS)
    np.testing.assert_array_equal(read_study_mask(path, image_path), LABELS > 0)


@pytest.mark.parametrize("key", ["class_name", "name"])
def test_qupath_helper_objects_are_not_classes(tmp_path, key):
    path = write_geojson(
        tmp_path / "a.geojson",
        (LEFT, make_qupath_properties(**{key: "a"})),
        (RIGHT, make_qupath_properties(**{key: "b"})),
        (FRAME, make_qupath_properties(name="ROI")),
        (shapely.box(12, 12, 15, 15), make_qupath_properties(objectType="cell")),
        (shapely.Point(60, 60), make_qupath_properties(name="calibration")),
    )
    annotation = ts.io.read_annotation(path, PIXELS)
    assert annotation.names == {1: "a", 2: "b"}
    np.testing.assert_array_equal(annotation.labels, LABELS)


def test_qupath_region_is_no_class_and_ignore_is_background(tmp_path, image_path):
    path = write_geojson(
        tmp_path / "image.tif.geojson.gz",
        (LEFT, make_qupath_properties("Ignore*")),
        (RIGHT, make_qupath_properties("Tumor")),
        (FRAME, make_qupath_properties("Region*")),
    )
    np.testing.assert_array_equal(read_labels(path, image_path), LABELS)
    expected_mask = np.pad(np.ones((92, 124), bool), 2) & (LABELS != 1)
    np.testing.assert_array_equal(read_study_mask(path, image_path), expected_mask)
    annotation = ts.io.read_annotation(path, PIXELS)
    document = apply_annotation(ts.Study.of([image_path]).document, 0, annotation, "mask")
    np.testing.assert_array_equal(document[0].open().raster.mask, expected_mask)
    rows = run_segment(image_path, "--hints", path)
    assert {row["name"]: row["share"] for row in rows}["Tumor"] in ("1", "1.0")


def test_ignore_class_is_marked_as_background(tmp_path, image_path):
    objects = [(LEFT, make_qupath_properties("Ignore*")), (RIGHT, make_qupath_properties("Tumor"))]
    path = write_geojson(tmp_path / "a.geojson", *objects)
    study = ts.Study.of([image_path]).with_annotations(path, "strokes").fit(ts.Settings(scale=8))
    assert dict(zip(study.classes.names, study.classes.background, strict=True)) == {
        "Ignore*": True,
        "Tumor": False,
    }


@pytest.mark.parametrize("properties", [{}, {"name": "ROI"}])
def test_unclassified_file_in_directory_adds_no_hints(tmp_path, image_path, map_path, properties):
    directory = tmp_path / "hints"
    directory.mkdir()
    write_geojson(directory / "image.geojson", (FRAME, make_qupath_properties(**properties)))
    write_geojson(directory / "map.tif.geojson.gz", (LEFT, make_qupath_properties("a")))
    study = ts.Study.of([image_path, map_path]).with_annotations(directory, "strokes")
    assert [bool(image.strokes) for image in study.images] == [False, True]


def test_unclassified_file_is_refused_as_hints(tmp_path, image_path):
    path = write_geojson(tmp_path / "a.geojson", (FRAME, make_qupath_properties()))
    with pytest.raises(InputError, match="has a class"):
        ts.Study.of([image_path]).with_annotations(path, "strokes")


def test_parent_classes_are_distinct(tmp_path):
    objects = [
        (shape, {"classification": {"name": "Positive", "parentClass": {"name": parent}}})
        for shape, parent in [(LEFT, "Stroma"), (RIGHT, "Tumor")]
    ]
    annotation = ts.io.read_annotation(write_geojson(tmp_path / "a.geojson.gz", *objects), PIXELS)
    assert annotation.names == {1: "Stroma: Positive", 2: "Tumor: Positive"}


def test_equivalent_names_are_one_class(tmp_path, image_path):
    decomposed = unicodedata.normalize("NFD", "Épi")
    path = write_geojson(
        tmp_path / "a.geojson", (LEFT, {"class": " Épi\xa0"}), (RIGHT, {"class": decomposed})
    )
    assert ts.io.read_annotation(path, PIXELS).names == {1: "Épi"}
    study = ts.Study.of([image_path]).rename(4, f"{decomposed} ").with_annotations(path, "strokes")
    assert list(study[0].strokes.ids) == [4]


def test_projected_coordinates_need_no_crs_member(tmp_path, map_path):
    box = shapely.box(500_100, 4_999_700, 500_400, 4_999_900)
    labels = read_labels(write_geojson(tmp_path / "a.geojson", (box, {"class": "a"})), map_path)
    np.testing.assert_array_equal(labels, LABELS == 1)


@pytest.mark.parametrize("create_geometry", [shapely.Polygon, shapely.LineString])
def test_self_crossing_geometry_is_read_quickly(tmp_path, create_geometry):
    points = np.random.default_rng(0).uniform(0, 96, (3000, 2))
    path = write_geojson(tmp_path / "a.geojson", (create_geometry(points), {"class": "a"}))
    start = time.process_time()
    assert ts.io.read_annotation(path, PIXELS).labels.any()
    assert time.process_time() - start < 5  # resolving its million crossings takes minutes


def paint_strokes(mode, canvas, colours, resampling=Image.Resampling.BOX):
    """Return three anti-aliased strokes, of which the third crosses the others."""
    image = Image.new(mode, (128 * 8, 96 * 8), canvas)
    lines = [(80, 80, 900, 200), (80, 600, 900, 450), (500, 40, 560, 720)]
    for line, colour in zip(lines, colours, strict=True):
        ImageDraw.Draw(image).line(line, colour, 70)
    return image.resize((128, 96), resampling)


@pytest.mark.parametrize(
    ("mode", "canvas", "colours", "saved_mode"),
    [
        ("RGB", "black", COLOURS, "RGB"),
        ("RGB", "black", COLOURS, "P"),
        ("RGB", "white", COLOURS, "RGB"),
        ("RGBA", (255, 255, 255, 0), COLOURS, "RGBA"),
        ("RGBA", (255, 255, 255, 0), ["black", "white", "red"], "RGBA"),
        ("L", 0, [80, 160, 255], "L"),
    ],
)
@pytest.mark.parametrize("resampling", [Image.Resampling.BOX, Image.Resampling.NEAREST])
def test_painted_strokes_are_three_classes(tmp_path, mode, canvas, colours, saved_mode, resampling):
    image = paint_strokes(mode, canvas, colours, resampling)
    if saved_mode == "P":
        if resampling == Image.Resampling.NEAREST:
            image = paint_strokes("P", canvas, colours, resampling)
        else:
            image = image.quantize(256)
    image.save(tmp_path / "hints.png")
    labels = ts.io.read_annotation(tmp_path / "hints.png", PIXELS).labels
    expected = np.asarray(paint_strokes("L", 0, [1, 2, 3], Image.Resampling.NEAREST))
    assert len(np.unique(labels)) == 4
    for value in (1, 2, 3):
        is_labelled = labels == np.bincount(labels[expected == value]).argmax()
        assert (is_labelled & (expected == value)).sum() > 0.9 * (
            is_labelled | (expected == value)
        ).sum()


def test_thin_classes_are_not_blends(tmp_path):
    labels = np.zeros(SHAPE, np.uint8)
    labels[:, 10:20] = 10
    labels[:, 20] = 20
    labels[:, 21:30] = 30
    Image.fromarray(labels).save(tmp_path / "grey.png")
    assert np.array_equal(ts.io.read_annotation(tmp_path / "grey.png", PIXELS).labels, labels)
    colours = np.zeros((*SHAPE, 3), np.uint8)
    colours[:, 10:20] = (255, 0, 0)
    colours[:, 20] = (0, 0, 255)
    colours[:, 40] = (128, 0, 0)
    Image.fromarray(colours).save(tmp_path / "colour.png")
    assert len(ts.io.read_annotation(tmp_path / "colour.png", PIXELS).names) == 3


@pytest.mark.parametrize("suffix", [".png", ".bmp", ".tif"])
def test_inverting_lut_does_not_invert_mask(tmp_path, image_path, suffix):
    values = (LABELS > 0) * np.uint8(255)
    image = Image.fromarray(values)
    image.putpalette(np.arange(256, dtype=np.uint8)[::-1].repeat(3).tobytes())
    image.save(tmp_path / f"mask{suffix}")
    assert_placed(tmp_path / f"mask{suffix}", image_path, values)
