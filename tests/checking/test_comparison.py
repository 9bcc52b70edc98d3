import json

import dask.array
import numpy as np
import pytest
import rasterio
import rasterio.warp
import shapely
import tifffile
from PIL import Image
from sklearn import metrics

import napari_texseg as ts


@pytest.mark.parametrize("seed", range(4))
def test_compare_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = [rng.integers(0, 4, shape).astype(np.uint8) for shape in ((30, 40), (4, 9, 8))]
    annotation = [
        np.where(rng.random(a.shape) < 0.4, rng.choice([0, 1, 7], a.shape), a) for a in labels
    ]
    result = ts.compare([dask.array.from_array(labels[0], 16), labels[1]], annotation)

    annotated, predicted = (
        np.concatenate([a.ravel() for a in arrays]) for arrays in (annotation, labels)
    )
    annotated, predicted = (
        annotated[annotated * predicted > 0],
        predicted[annotated * predicted > 0],
    )
    table = result.table
    per_class = {"average": None, "zero_division": np.nan}
    assert np.array_equal(result.pixels, metrics.confusion_matrix(annotated, predicted))
    assert np.array_equal(result.confusion["pixels"], result.pixels.ravel())
    assert result.accuracy == pytest.approx(metrics.accuracy_score(annotated, predicted))
    assert result.mean_iou == pytest.approx(
        metrics.jaccard_score(annotated, predicted, average="macro")
    )
    np.testing.assert_allclose(
        table["iou"], metrics.jaccard_score(annotated, predicted, average=None)
    )
    np.testing.assert_allclose(table["dice"], metrics.f1_score(annotated, predicted, **per_class))
    np.testing.assert_allclose(
        table["precision"], metrics.precision_score(annotated, predicted, **per_class)
    )
    np.testing.assert_allclose(
        table["recall"], metrics.recall_score(annotated, predicted, **per_class)
    )
    errors = np.array([np.mean(predicted == k) - np.mean(annotated == k) for k in table["class"]])
    assert table["share_error"] == pytest.approx(errors)
    assert result.share_error == pytest.approx(errors[errors > 0].sum())


def test_compare_matches_values_by_overlap_and_maps_differences(biased_labels, make_classes):
    truth, labels = biased_labels
    annotation = np.array([0, 9, 4, 1])[truth]
    annotation[:50] = 0
    result = ts.compare(labels, annotation, make_classes("a", "b", "c", background=[1]), match=True)
    assert result.matched == {9: 1, 4: 2, 1: 3}
    assert result.table["annotated_share"] == pytest.approx([0, 0.7, 0.3])
    expected = truth * (truth != labels) * (annotation > 0)
    assert np.array_equal(result.differences(labels, annotation), expected)
    lazy = result.differences(dask.array.from_array(labels), annotation)
    assert np.array_equal(lazy[60:90, 5:], expected[60:90, 5:])
    assert ts.compare(np.ones_like(labels), annotation, match=True).matched == {9: 1, 1: 2, 4: 3}


def test_compare_rejects_mismatched_or_empty_annotation(biased_labels):
    with pytest.raises(ts.InputError, match="has shape"):
        ts.compare(biased_labels[1], biased_labels[0].T)
    with pytest.raises(ts.InputError, match="covers no"):
        ts.compare(biased_labels[1], 0 * biased_labels[0])


def make_feature(geometry, classification=None, **plane):
    properties = {"objectType": "annotation", "measurements": {"Area": float("nan")}}
    if classification:
        properties["classification"] = classification
    geometry = shapely.geometry.mapping(geometry) | ({"plane": plane} if plane else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


@pytest.fixture
def read_geojson(tmp_path):
    def write_and_read(content, image, classes=None):
        path = tmp_path / "drawn.geojson"
        path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8-sig")
        return ts.io.read_annotation(path, image, classes)

    return write_and_read


@pytest.mark.parametrize("seed", range(5))
def test_read_annotation_fills_pixels_with_centres_inside_polygon(read_geojson, seed):
    rng = np.random.default_rng(seed)
    discs = shapely.buffer(shapely.points(rng.uniform(-5, 75, (14, 2))), rng.uniform(3, 14, 14))
    area = shapely.union_all(discs[:9]) - shapely.union_all(shapely.buffer(discs[:5], -4))
    self_intersecting = shapely.Polygon(rng.uniform(0, 60, (7, 2)))
    y, x = np.indices((60, 70)) + 0.5
    for geometry in (area, self_intersecting):
        labels = read_geojson(make_feature(geometry), np.zeros((60, 70))).labels
        assert np.array_equal(labels, shapely.contains_xy(shapely.make_valid(geometry), x, y))


def test_read_annotation_supports_qupath_names_children_lines_and_points(
    read_geojson, make_classes
):
    outer = make_feature(shapely.box(0, 0, 20, 20), {"name": "stroma", "colorRGB": -6895466})
    outer["properties"]["childObjects"] = [make_feature(shapely.Point(2.5, 3.5), {"name": "Épi"})]
    features = [
        make_feature(
            shapely.box(5, 5, 9, 9), {"names": ["Tumor", "Positive"], "color": [200, 0, 0]}
        ),
        outer,
        make_feature(shapely.LineString([(22, 4.5), (28, 4.5)])),
    ]
    for content in (features, {"type": "FeatureCollection", "features": features}):
        annotation = read_geojson(content, np.zeros((30, 30, 3)), make_classes("Gland", "Stroma"))
        assert annotation.names == {2: "stroma", 3: "Tumor: Positive", 4: "Épi"}
        assert annotation.labels[[1, 6, 4, 3, 25], [1, 6, 25, 2, 25]].tolist() == [2, 3, 0, 4, 0]


def test_read_annotation_supports_planes_and_lazy_slides(read_geojson):
    box = shapely.box(2, 3, 6, 5)
    series = ts.Raster.of(np.zeros((2, 4, 8, 9)), "TZYX")
    labels = read_geojson(make_feature(box, c=-1, z=2, t=1), series).labels
    assert labels.sum() == labels[1, 2, 3:5, 2:6].sum() == 8
    with pytest.raises(ts.InputError, match="slice 7"):
        read_geojson(make_feature(box, c=-1, z=7, t=0), series)
    slide = dask.array.zeros((100_000, 100_000), chunks=10_000)
    labels = read_geojson(make_feature(shapely.box(10, 10, 90_000, 70_000)), slide).labels
    assert labels[69_998:70_002, 89_999].tolist() == [1, 1, 0, 0]


def test_read_annotation_round_trips_exported_outlines(tmp_path, make_classes):
    image, truth = ts.synthetic.mosaic((128, 160), n_classes=3)
    classes = make_classes("a", "b", "c")
    ts.io.export_labels(tmp_path / "out.geojson", truth, ts.Raster.of(image), classes)
    annotation = ts.io.read_annotation(tmp_path / "out.geojson", image, classes)
    assert np.mean(annotation.labels == truth) > 0.99


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"shapes": []}, "not GeoJSON"),
        ([], "no object"),
        (make_feature(shapely.box(500, 500, 600, 600)), "marks no pixel"),
    ],
)
def test_read_annotation_rejects_unusable_geojson(read_geojson, content, message):
    with pytest.raises(ts.InputError, match=message):
        read_geojson(content, np.zeros((30, 30)))


def test_read_annotation_supports_common_label_image_encodings(
    tmp_path, biased_labels, make_classes
):
    truth = biased_labels[0] * (np.arange(150)[:, None] >= 30)
    colours = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
    indexed = Image.fromarray(truth)
    indexed.putpalette(colours[::-1].tobytes())
    indexed.save(tmp_path / "indexed.png")
    Image.fromarray(truth).save(tmp_path / "grey.png")
    Image.fromarray(truth).convert("RGB").save(tmp_path / "grey_rgb.png")
    Image.fromarray(colours[truth]).save(tmp_path / "coloured.png")
    Image.fromarray(truth[::2, ::2]).save(tmp_path / "half.png")
    tifffile.imwrite(tmp_path / "float.tif", truth.astype(np.float32))
    colormap = np.random.default_rng(0).integers(0, 2**16, (3, 256), np.uint16)
    tifffile.imwrite(tmp_path / "indexed.tif", truth, photometric="palette", colormap=colormap)
    ts.io.export_labels(tmp_path / "own.ome.tif", truth, ts.Raster.of(truth))
    for path in tmp_path.iterdir():
        labels = ts.io.read_annotation(path, truth, make_classes("a", "b", "c")).labels
        assert np.array_equal(labels, truth), path.name
    with pytest.raises(ts.InputError, match="has shape"):
        ts.io.read_annotation(tmp_path / "grey.png", truth[:, 1:])


def test_read_annotation_accepts_map_and_pixel_coordinates(tmp_path):
    georeference = {
        "crs": "EPSG:32633",
        "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000),
    }
    with rasterio.open(
        tmp_path / "map.tif", "w", "GTiff", 50, 40, 1, dtype="uint8", **georeference
    ) as dataset:
        dataset.write(np.ones((1, 40, 50), np.uint8))
    file = ts.io.read_image(tmp_path / "map.tif")
    metres = make_feature(shapely.box(500_100, 4_999_800, 500_300, 4_999_950))
    degrees = rasterio.warp.transform_geom(georeference["crs"], "EPSG:4326", metres["geometry"])
    utm = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}
    for content in (
        degrees,
        {"type": "FeatureCollection", "crs": utm, "features": [metres]},
        [make_feature(shapely.box(10, 5, 30, 20))],
    ):
        (tmp_path / "a.geojson").write_text(json.dumps(content))
        annotation = ts.io.read_annotation(
            tmp_path / "a.geojson", file.raster, source=file.calibration
        )
        assert annotation.labels.sum() == annotation.labels[5:20, 10:30].sum() == 300
