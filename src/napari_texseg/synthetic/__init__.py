"""Generated images with a known ground truth, for tests, benchmarks and samples.

Each scene function returns ``(image, truth)``. Class IDs start at 1, and the result is
deterministic for a given seed.
"""

from .scenes import board, dim_channel, halves, mosaic, paint, plain, striped_scene, volume
from .textures import generate_texture, load_photographs
from .truth import agreement, dabs, match_labels

__all__ = [
    "agreement",
    "board",
    "dabs",
    "dim_channel",
    "generate_texture",
    "halves",
    "load_photographs",
    "match_labels",
    "mosaic",
    "paint",
    "plain",
    "striped_scene",
    "volume",
]
