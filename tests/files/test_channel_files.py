"""A pattern with a channel placeholder joins one file for each channel into an image."""

import pickle

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_texseg as ts
from napari_texseg import io, synthetic

PIXELS = synthetic.halves()[0]
CHANNELS = np.stack([PIXELS, PIXELS[::-1]])


@pytest.fixture
def directory(tmp_path):
    """Return a directory with the images a and a_2, each with channels DAPI and GFP."""
    (directory := tmp_path / "data [1]").mkdir()
    for stem in ("a", "a_2"):
        for name, plane in zip(("DAPI", "GFP"), CHANNELS, strict=True):
            tifffile.imwrite(directory / f"{stem}_{name}.tif", plane)
    return directory


def test_pattern_is_read_as_named_channels(directory):
    refs = io.collect_images([directory / "*_{channel}.tif"])
    assert {ref.stem for ref in refs} == {"a", "a_2"}
    for ref in refs:
        raster = pickle.loads(pickle.dumps(io.read_image(ref, lazy=True).raster))
        assert (raster.axes, raster.channel_names) == ("CYX", ("DAPI", "GFP"))
        np.testing.assert_array_equal(raster.data, CHANNELS)


def test_pseudocoloured_files_in_channel_directories_are_joined(tmp_path):
    plane = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)
    for name, colour in (("blue", [0, 0, 1]), ("cyan", [0, 1, 1])):
        (tmp_path / name).mkdir()
        Image.fromarray(plane[..., None] * np.uint8(colour)).save(tmp_path / name / "a.png")
    raster = io.read_image(tmp_path / "{channel}" / "a.png").raster
    np.testing.assert_array_equal(raster.data, [plane, plane])


def test_mismatched_or_missing_channel_is_reported(directory):
    tifffile.imwrite(directory / "a_GFP.tif", PIXELS[1:])
    with pytest.raises(ts.InputError, match=r"same shape, but a_GFP\.tif"):
        io.read_image(directory / "a_{channel}.tif")
    (directory / "a_GFP.tif").unlink()
    with pytest.raises(ts.InputError, match=r"only a_DAPI\.tif"):
        io.read_image(directory / "a_{channel}.tif")
    with pytest.raises(ts.InputError, match="matches no file"):
        io.collect_images([directory / "b_{channel}.tif"])
