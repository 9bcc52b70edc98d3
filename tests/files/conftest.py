import pytest
import tifffile

import napari_texseg as ts
from napari_texseg import synthetic


@pytest.fixture(scope="session")
def texture_image():
    """A 96 x 128 image whose left and right halves have different textures."""
    return synthetic.halves((96, 128))[0]


@pytest.fixture(scope="session")
def model(texture_image, request):
    """A small model. An indirect parameter sets `match_exposure`."""
    settings = ts.Settings(n_clusters=8, scale=12, match_exposure=getattr(request, "param", False))
    return ts.fit(texture_image, settings=settings)


@pytest.fixture
def input_directory(tmp_path, texture_image):
    """A directory with three TIFF images of the same two textures."""
    directory = tmp_path / "in"
    directory.mkdir()
    images = {"a": texture_image, "b2": texture_image[::-1, ::-1], "b10": texture_image[:80, 16:]}
    for name, image in images.items():
        tifffile.imwrite(directory / f"{name}.tif", image)
    return directory
