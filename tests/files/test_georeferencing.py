"""Ground pixel sizes and masks of georeferenced files, and the georeference of the outputs."""

import json

import numpy as np
import pytest
import rasterio
import rasterio.features
import rasterio.warp
import tifffile
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

from napari_texseg import io
from napari_texseg.core.errors import InputError
from napari_texseg.file_io.listing import list_source_files
from napari_texseg.file_io.pyramids import pyramid
from napari_texseg.file_io.readers.formats import is_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

BANDS = np.random.default_rng(0).integers(1, 255, (5, 48, 64), np.uint8)
VALID = np.indices((48, 64)).sum(0) > 20
UTM = {"crs": "EPSG:32633", "transform": Affine(10, 0, 500000, 0, -10, 4000000)}


def create_dataset(path, bands, driver="GTiff", **profile):
    count, height, width = bands.shape
    file = rasterio.open(path, "w", driver, width, height, count, dtype=bands.dtype, **profile)
    file.write(bands)
    return file


def read_valid_mask(path):
    raster = io.read_image(path).raster
    return raster.read_region(0, raster.full_region)[1]


@pytest.mark.parametrize(
    ("crs", "corner", "size", "unit"),
    [
        ("EPSG:2263", (1e6, 2e5), 10.00002, "ft"),  # US survey feet
        ("EPSG:3857", (0, 8399738), 5.01, "m"),  # at 60° north, options the map doubles lengths
        ("EPSG:3035", (6e6, 5e6), 10, "m"),  # an equal-area projection, far from its centre
    ],
)
def test_read_image_returns_ground_pixel_size(tmp_path, crs, corner, size, unit):
    transform = Affine(10, 0, corner[0], 0, -10, corner[1])
    create_dataset(
        tmp_path / "a.tif", BANDS[:1], crs=crs, transform=transform, GEOTIFF_VERSION=1.1
    ).close()
    raster = io.read_image(tmp_path / "a.tif").raster
    tolerance = 2e-3 if crs == "EPSG:3857" else 1e-7
    assert (raster.spacing, raster.unit) == (pytest.approx((size, size), tolerance), unit)


@pytest.mark.parametrize("georeference", [UTM, {}])
@pytest.mark.parametrize("is_internal", [True, False])
def test_read_image_applies_internal_and_sidecar_masks(tmp_path, is_internal, georeference):
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=is_internal),
        create_dataset(tmp_path / "a.tif", BANDS[:3], **georeference) as file,
    ):
        file.write_mask(VALID)
    np.testing.assert_array_equal(read_valid_mask(tmp_path / "a.tif"), VALID)
    (ref,) = io.collect_images(filter(is_image, tmp_path.iterdir()))
    assert set(list_source_files(ref)) == set(tmp_path.iterdir())


def test_read_image_uses_fifth_alpha_band_as_mask(tmp_path):
    create_dataset(
        tmp_path / "a.tif", BANDS * np.stack([VALID | True] * 4 + [VALID]), **UTM
    ).close()
    with rasterio.open(tmp_path / "a.tif", "r+") as file:
        file.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * 3, ColorInterp.alpha]
        file.descriptions = ("B2", "B3", "B4", "B8", None)
    raster = io.read_image(tmp_path / "a.tif").raster
    pixels, valid = raster.read_region(0, raster.full_region)
    np.testing.assert_array_equal(pixels, BANDS[:4])
    np.testing.assert_array_equal(valid, VALID)
    assert raster.channel_names == ("B2", "B3", "B4", "B8")


def test_read_image_masks_minimum_float_with_rounded_nodata_tag(tmp_path):
    pixels = np.where(VALID, BANDS[0], np.finfo(np.float32).min).astype(np.float32)
    tag = (42113, "s", None, "-3.40282e+38", False)
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=[tag])
    np.testing.assert_array_equal(read_valid_mask(tmp_path / "a.tif"), VALID)


def test_read_image_masks_pixel_with_nodata_in_one_band(tmp_path):
    bands = BANDS.astype(np.int16)
    bands[2, ~VALID] = -9999
    create_dataset(tmp_path / "a.tif", bands, nodata=-9999, **UTM).close()
    np.testing.assert_array_equal(read_valid_mask(tmp_path / "a.tif"), VALID)


@pytest.mark.parametrize(("name", "world_file"), [("a.tif", "a.tfw"), ("a.png", "a.pgw")])
@pytest.mark.parametrize("has_projection", [False, True])
def test_world_file_sets_pixel_size_and_exported_transform(
    tmp_path, name, world_file, has_projection
):
    Image.fromarray(BANDS[0]).save(tmp_path / name)
    (tmp_path / world_file).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    if has_projection:
        (tmp_path / "a.prj").write_text(rasterio.CRS.from_string(UTM["crs"]).to_wkt())
    image = io.read_image(tmp_path / name)
    assert image.raster.spacing == (10, 10)
    assert image.raster.unit == ("m" if has_projection else "map unit")
    io.export_labels(tmp_path / "b.tif", BANDS[0], image.raster, source=image.calibration)
    with rasterio.open(tmp_path / "b.tif") as file:
        assert file.transform == UTM["transform"]
        assert (file.crs == UTM["crs"]) == has_projection


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.jp2", "JP2OpenJPEG", {"reversible": True, "quality": 100}),
        ("a.img", "HFA", {}),
        ("a.bsq", "ENVI", {}),
    ],
)
def test_read_image_decodes_gdal_formats(tmp_path, name, driver, options):
    create_dataset(tmp_path / name, BANDS, driver, **UTM, **options).close()
    raster = io.read_image(tmp_path / name).raster
    assert (raster.axes, raster.spacing, raster.unit) == ("YXC", (10, 10), "m")
    np.testing.assert_array_equal(raster.read_region(0, raster.full_region)[0], BANDS)


@pytest.mark.parametrize("step", [1, 2])
def test_export_labels_georeferences_rasters_and_outlines(tmp_path, step, monkeypatch):
    monkeypatch.setattr("napari_texseg.file_io.pyramid_buffer._MAX_COARSEST_SIZE", 16)
    create_dataset(tmp_path / "a.tif", BANDS[:1], **UTM).close()
    image = io.read_image(tmp_path / "a.tif")
    level = pyramid([BANDS[0], BANDS[0, ::step, ::step]], "YX", (10, 10), "m")[1]
    labels = np.ones((48, 64), np.uint8)
    labels[8:20, 30:] = 2
    for name in ("b.tif", "b.zarr", "b.geojson"):
        options = {"source": image.calibration, "finest": image.raster}
        io.export_labels(tmp_path / name, labels[::step, ::step], level, **options)
    with rasterio.open(tmp_path / "a.tif") as file:
        bounds = file.bounds
    for address in (tmp_path / "b.tif", *(f'ZARR:"{tmp_path / "b.zarr"}":/{n}' for n in (0, 1))):
        with rasterio.open(address) as file:
            assert (file.crs, file.bounds) == (UTM["crs"], bounds)
            factor = 48 // file.height
            np.testing.assert_array_equal(file.read(1), labels[::factor, ::factor])
    georeference = io.read_calibration(tmp_path / "b.zarr").georeference
    assert Affine(*georeference.transform) == UTM["transform"] * Affine.scale(step)

    features = json.loads((tmp_path / "b.geojson").read_text())["features"]
    shapes = [
        rasterio.warp.transform_geom("EPSG:4326", UTM["crs"], f["geometry"]) for f in features
    ]
    rasterised = rasterio.features.rasterize(
        zip(shapes, (1, 2), strict=True), (48, 64), transform=UTM["transform"]
    )
    assert np.mean(rasterised == labels) > 0.98
    ring = np.array(features[1]["geometry"]["coordinates"][0])
    pixel_ring = image.calibration.georeference.convert_geojson_to_pixels(ring)
    assert [*pixel_ring.min(0), *pixel_ring.max(0)] == pytest.approx([30, 8, 64, 20], abs=0.01)


def test_export_labels_preserves_ground_control_points(tmp_path):
    points = [
        GroundControlPoint(r, c, 15 + c / 1e3, 45 - r / 1e3) for r in (0, 48) for c in (0, 64)
    ]
    create_dataset(tmp_path / "a.tif", BANDS[:1], gcps=points, crs="EPSG:4326").close()
    image = io.read_image(tmp_path / "a.tif")
    labels = np.ones((48, 64), np.uint8)
    for name in ("b.tif", "b.geojson"):
        io.export_labels(tmp_path / name, labels, image.raster, source=image.calibration)
    with rasterio.open(tmp_path / "b.tif") as file:
        assert [(p.row, p.x) for p in file.gcps[0]] == [(p.row, p.x) for p in points]
    (feature,) = json.loads((tmp_path / "b.geojson").read_text())["features"]
    assert rasterio.features.bounds(feature) == pytest.approx((15, 44.952, 15.064, 45))
    with pytest.raises(InputError, match="as TIFF"):
        io.export_labels(tmp_path / "b.zarr", labels, image.raster, source=image.calibration)


def test_run_batch_writes_georeferenced_tiff_above_area_limit(
    tmp_path, texture_image, model, monkeypatch
):
    monkeypatch.setattr("napari_texseg.workflows.batch.results._MAX_TIFF_AREA", 100)
    create_dataset(tmp_path / "a.tif", texture_image[np.newaxis], **UTM).close()
    io.run_batch(tmp_path / "a.tif", tmp_path / "out", model, write=io.WriteOptions(outlines=True))
    with rasterio.open(tmp_path / "out" / "a_classes.tif") as file:
        assert (file.crs, file.transform) == (UTM["crs"], UTM["transform"])
        corners = rasterio.warp.transform_bounds(file.crs, "EPSG:4326", *file.bounds)
    outlines = json.loads((tmp_path / "out" / "a_outlines.geojson").read_text())
    assert rasterio.features.bounds(outlines) == pytest.approx(corners, abs=1e-5)


def test_read_image_distinguishes_alpha_from_infrared_band(tmp_path):
    infrared = BANDS[3] * VALID
    create_dataset(tmp_path / "a.tif", np.stack([*BANDS[:3], infrared]), **UTM).close()
    raster = io.read_image(tmp_path / "a.tif").raster
    np.testing.assert_array_equal(raster.read_region(0, raster.full_region)[0][3], infrared)
    assert read_valid_mask(tmp_path / "a.tif") is None
    create_dataset(tmp_path / "b.tif", np.stack([*BANDS[:3], np.uint8(255) * VALID]), **UTM).close()
    np.testing.assert_array_equal(read_valid_mask(tmp_path / "b.tif"), VALID)
