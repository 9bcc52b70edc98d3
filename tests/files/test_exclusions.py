"""Pixels are excluded only on firm evidence, and one switch includes them again."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import napari_texseg as ts
from napari_texseg.core.image.exclusions import find_excluded_pixels

Y, X = np.indices((200, 240))
NOISE = np.random.default_rng(0).normal(120, 8, Y.shape).astype(np.uint8)
DISCS = np.hypot(X % 60 - 30, Y % 60 - 30) < 18
FIBRES = (Y % 70 // 6 == 4) & (abs(X - 120) < 70)
RECTANGLE = (abs(Y - 100) < 8) & (abs(X - 100) < 50)
PARTICLE = np.hypot(X - 90, Y - 22) < 9
CONTENT = {
    "pores at 0": np.where(DISCS, 0, NOISE + np.uint16(2000)),
    "phase at 4095": np.where(DISCS, 4095, NOISE.astype(np.uint16)),
    "phase at 65535": np.where(DISCS, 65535, NOISE.astype(np.uint16)),
    "fibres": np.where(FIBRES, 255, NOISE),
    "red rectangle": np.dstack([np.where(RECTANGLE, 255, NOISE), NOISE, NOISE]),
    "clipped rows": np.where(PARTICLE, 200, np.where(Y < 45, 0, NOISE)),
}


def draw_scale_bar():
    image = Image.fromarray(NOISE)
    ImageDraw.Draw(image).rectangle((100, 180, 199, 185), 255)
    ImageDraw.Draw(image).text((120, 156), "50 nm", 255, font_size=18)
    return np.array(image)


@pytest.mark.parametrize("pixels", CONTENT.values(), ids=CONTENT)
def test_zero_and_saturation_are_labelled(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    raster = ts.io.read_image(tmp_path / "a.tif").raster
    assert not np.any(find_excluded_pixels(raster))
    assert ts.segment(raster, 2).min() == 1


@pytest.mark.parametrize("rotation_count", range(4))
@pytest.mark.parametrize("step", [1, -1])
def test_labelled_scale_bar_is_excluded_in_any_orientation(rotation_count, step):
    pixels = np.rot90(draw_scale_bar()[::step], rotation_count)
    excluded = np.asarray(find_excluded_pixels(pixels))
    assert excluded[pixels == 255].all() and excluded.mean() < 0.04


@pytest.mark.parametrize(
    "pixels", [draw_scale_bar(), np.where(DISCS, -9999, NOISE.astype(np.float32))]
)
def test_keep_bar_includes_every_inferred_exclusion(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels)
    model = ts.fit(pixels)
    excluded = np.asarray(find_excluded_pixels(pixels))
    assert excluded.any()
    np.testing.assert_array_equal(model.predict(pixels) == 0, excluded)
    from_file = ts.io.read_image(tmp_path / "a.tif", ts.io.ReadOptions(keep_bar=True)).raster
    for raster in (from_file, ts.Raster.of(pixels, keep_overlays=True)):
        assert not np.any(find_excluded_pixels(raster))
        assert model.predict(raster).min() > 0
