"""napari sample data contributions, listed under File > Open Sample."""

from typing import Any

import napari_texseg as ts


def load_mosaic() -> list[tuple[Any, ...]]:
    """Return the layer data of the texture mosaic and its ground truth."""
    image, truth = ts.samples.mosaic()
    # napari selects the last layer, so the image comes last.
    return [
        (truth, {"name": "mosaic truth", "visible": False}, "labels"),
        (image, {"name": "mosaic"}, "image"),
    ]


def load_micrograph() -> list[tuple[Any, ...]]:
    """Return the layer data of the immunohistochemistry micrograph."""
    return [(ts.samples.micrograph(), {"name": "micrograph"}, "image")]


def load_striped_scene() -> list[tuple[Any, ...]]:
    """Return the layer data of the synthetic striped scene."""
    return [(ts.samples.striped_scene(), {"name": "striped scene"}, "image")]
