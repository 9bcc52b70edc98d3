"""Masks and label images in the formats that other programs write."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_texseg import io
from napari_texseg.core.errors import InputError
from napari_texseg.workflows.batch.inputs import find_image_paths

MASK = np.zeros((96, 128), np.uint8)
MASK[:45, :99] = 1


def make_palette_image(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("red_on_white.png", make_palette_image(MASK, [255, 255, 255, 255, 0, 0]).save),
        ("red_on_white.tif", make_palette_image(MASK, [255, 255, 255, 255, 0, 0]).save),
        ("white_first.png", make_palette_image(1 - MASK, [255, 255, 255, 0, 0, 0]).save),
        ("m.jpg", Image.fromarray(MASK * 255).save),
        ("one_slice.tif", lambda path: tifffile.imwrite(path, MASK[None])),
    ],
)
def test_read_image_decodes_mask_file_foreground(input_directory, tmp_path, name, write):
    write(tmp_path / name)
    image = io.read_image(input_directory / "a.tif", io.ReadOptions(mask=tmp_path / name))
    np.testing.assert_array_equal(image.raster.mask, MASK)


def test_read_image_notes_mask_without_background(input_directory):
    image = io.read_image(input_directory / "a.tif", io.ReadOptions(mask=MASK + 1))
    assert "excludes no pixels" in image.notes[0]


def test_read_annotation_rejects_jpeg(tmp_path, texture_image):
    Image.fromarray(MASK * 200).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match="JPEG"):
        io.read_annotation(tmp_path / "a.jpg", texture_image)


def test_run_batch_excludes_edited_labels_from_inputs(input_directory, model):
    io.run_batch(input_directory, input_directory, model, 2)
    tifffile.imwrite(input_directory / "a_classes.tif", MASK + 1)
    report = io.run_batch(input_directory, input_directory, model, 2)
    assert len(report.results) == 3
    assert report.recounted == ("a_classes.tif",)


def test_find_image_paths_excludes_renamed_contact_sheet(input_directory, tmp_path, model):
    io.run_batch(input_directory, tmp_path / "out", model, 2)
    (tmp_path / "out/contact_sheet.png").rename(input_directory / "sheet.png")
    assert len(find_image_paths(input_directory)) == 3
