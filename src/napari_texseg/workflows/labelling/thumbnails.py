"""Downsampled previews of an image and its labels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...core.image.display import Contrast
from ...core.image.raster import Raster
from ...core.image.regions import split_into_tiles
from ...core.legend import Classes
from ...file_io.pyramid_buffer import build_palette

THUMBNAIL_SIZE = 192
"""The length of a thumbnail's longer side, in pixels."""

_OVERLAY_OPACITY = 0.5
_READ_TILE_SIZE = 2048


def render_preview(levels: Sequence[Raster]) -> NDArray[np.uint8]:
    """Return a small, contrast-stretched RGB preview of the pyramid `levels`."""
    pixels, valid = _subsample_plane(levels)
    axes = "SYX" if levels[0].is_colour else "CYX"
    contrast = Contrast.from_raster(Raster(pixels, axes, mask=valid))
    return contrast.to_rgb(pixels[list(contrast.channels)]) * valid[..., None]


def render_thumbnail(
    preview: NDArray[np.uint8], labels: Sequence[Raster], classes: Classes
) -> Image.Image:
    """Return `preview` beside a copy overlaid with the pyramid `labels` in the class colours."""
    zoom = THUMBNAIL_SIZE / max(preview.shape[:2])
    height = max(round(preview.shape[0] * zoom), 1)
    width = max(round(preview.shape[1] * zoom), 1)
    label_pixels, _ = _subsample_plane(labels)
    colours = build_palette(classes, max(classes.ids) + 1)[label_pixels[0]]
    image = _resize_rgb(preview, width, height)
    overlay = _resize_rgb(colours, width, height)
    grey_image = image.convert("L").convert("RGB")
    thumbnail = Image.new("RGB", (2 * width, height))
    thumbnail.paste(image, (0, 0))
    thumbnail.paste(Image.blend(grey_image, overlay, _OVERLAY_OPACITY), (width, 0))
    return thumbnail


def _resize_rgb(pixels: NDArray[np.uint8], width: int, height: int) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return image.resize((width, height), Image.Resampling.BOX)


def _subsample_plane(levels: Sequence[Raster]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return strided pixels of the first plane's middle slice, and their validity mask.

    They are read from the coarsest of `levels` that is at least as large as a thumbnail.
    """
    large_levels = [level for level in levels if max(level.shape[-2:]) >= THUMBNAIL_SIZE]
    raster = large_levels[-1] if large_levels else levels[0]
    plane_shape = raster.shape[-2:]
    stride = max(max(plane_shape) // (5 * THUMBNAIL_SIZE // 4), 1)
    middle_slice = [slice(depth // 2, depth // 2 + 1) for depth in raster.shape[:-2]]
    shape = [math.ceil(length / stride) for length in plane_shape]
    pixels = np.zeros((raster.n_channels, *shape), raster.data.dtype)
    valid = np.ones(shape, bool)
    strided = slice(None, None, stride)
    selection: Any = (..., *[0] * len(middle_slice), strided, strided)
    tile_size = stride * max(_READ_TILE_SIZE // stride, 1)
    for region in split_into_tiles(plane_shape, (tile_size, tile_size)):
        block, block_valid = raster.read_region(0, (*middle_slice, *region))
        target = tuple(
            slice(span.start // stride, math.ceil(span.stop / stride)) for span in region
        )
        pixels[:, *target] = block[selection]
        valid[target] = True if block_valid is None else block_valid[selection]
    pixels[:, ~valid] = 0
    return pixels, valid
