from types import SimpleNamespace

import pytest

import napari_texseg as ts


@pytest.fixture(scope="session")
def mosaic():
    """Return a three-texture mosaic, its truth, five hints per class, and both of its models."""
    textures = ("lamellae", "sand", "spots")
    image, truth = ts.synthetic.mosaic((256, 256), 3, seed=2, textures=textures, thin_parts=False)
    model = ts.fit(image)
    hints = ts.synthetic.dabs(truth)
    hinted = model.with_hints(image, hints)
    return SimpleNamespace(image=image, truth=truth, model=model, hints=hints, hinted=hinted)
