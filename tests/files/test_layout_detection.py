"""Detection of information bars and uncorrelated slices in files without tags for them."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFont
from skimage import data

from napari_texseg import Raster, io, synthetic
from napari_texseg.file_io.information_bar import detect_information_bar

CONTENT = data.gravel()[:300, :400]


def draw_bar(background, foreground, frame=False):
    image = Image.new("L", (400, 36), background)
    draw = ImageDraw.Draw(image)
    draw.text((8, 8), "15.0 kV   WD 10.2 mm   5000 x", foreground, ImageFont.load_default(15))
    draw.rectangle((290, 20, 380, 23), foreground)
    if frame:
        draw.rectangle((0, 0, 399, 35), outline=foreground, width=2)
    return np.array(image)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize(
    ("bands", "rows"),
    [
        ([CONTENT, draw_bar(0, 255)], (0, 300)),
        ([CONTENT, draw_bar(255, 0)], (0, 300)),
        ([CONTENT, draw_bar(0, 255, frame=True), CONTENT[:8]], (0, 300)),
        ([draw_bar(70, 255), CONTENT], (36, 336)),
    ],
)
def test_read_image_masks_information_bar_unless_keep_bar(tmp_path, name, bands, rows):
    Image.fromarray(np.concatenate(bands)).save(tmp_path / name, quality=92)
    image = io.read_image(tmp_path / name)
    assert image.calibration.content_rows == rows
    assert np.flatnonzero(image.raster.mask.all(1)).tolist() == list(range(*rows))
    assert "information bar" in image.notes[0]
    unmasked = io.read_image(tmp_path / name, io.ReadOptions(keep_bar=True))
    assert (unmasked.raster.mask, unmasked.notes) == (None, ())


def test_detect_information_bar_has_no_false_positives():
    lattice = np.zeros((60, 400), np.uint8)
    lattice[4::8, 4::8] = 255
    noisy = np.random.default_rng(0).normal(40, 4, (36, 400)) + draw_bar(0, 200)
    padded = [np.concatenate([CONTENT, band]) for band in (draw_bar(0, 0), lattice, noisy)]
    photos = [data.camera(), data.page(), data.text(), data.hubble_deep_field(), data.rocket()]
    for pixels in (*padded, *photos, data.colorwheel(), data.shepp_logan_phantom()):
        assert detect_information_bar(Raster.of(pixels)) is None


def test_read_image_treats_imagej_stack_as_volume_only_if_slices_correlate(tmp_path):
    path = tmp_path / "a.tif"
    shading = np.linspace(0.5, 1, 96)
    photos = [data.gravel(), data.grass(), data.brick(), data.camera()]
    unrelated = [p[90 * n : 90 * n + 96, 200:296] * shading for n in range(5) for p in photos]
    volume = synthetic.volume((20, 96, 96), z_step=4)[0]
    for stack, axes, expected_phrase in (
        (unrelated, "TYX", "separate"),
        (volume, "ZYX", "one volume"),
    ):
        tifffile.imwrite(path, np.float32(stack), imagej=True, metadata={"axes": "ZYX"})
        image = io.read_image(path)
        assert image.raster.axes == io.read_calibration(path).axes == axes
        assert f"read as {expected_phrase}" in image.notes[0]
        overridden = io.read_image(path, io.ReadOptions(axes="ZYX"))
        assert (overridden.raster.axes, overridden.notes) == ("ZYX", ())


def test_detect_information_bar_finds_16_bit_bar_below_12_bit_content():
    pixels = np.concatenate([CONTENT * np.uint16(4) + 100, draw_bar(0, 255) * np.uint16(257)])
    assert detect_information_bar(Raster.of(pixels)) == (0, 300)
