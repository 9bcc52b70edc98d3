from types import SimpleNamespace

import pytest

import napari_texseg as ts


def fit_mosaic(colour):
    textures = ("lamellae", "sand", "spots")
    image, truth = ts.synthetic.mosaic(
        (256, 256), 3, seed=2, colour=colour, textures=textures, thin_parts=False
    )
    image.setflags(write=False)
    model = ts.fit(image)
    return SimpleNamespace(image=image, truth=truth, model=model, labels=model.predict(image, 3))


@pytest.fixture(scope="session")
def grey():
    """Return a mosaic of three textures with its ground truth, fitted model and labels."""
    return fit_mosaic(colour=False)


@pytest.fixture(scope="session")
def colour():
    return fit_mosaic(colour=True)
