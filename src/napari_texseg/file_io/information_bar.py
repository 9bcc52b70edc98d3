"""Detect an instrument's information bar from the pixels, for files whose tags do not locate it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image.raster import Raster
from ..core.image.text_detection import find_text
from .similarity import zero_invalid_values

MAX_PLANE_AREA = 2**26
"""Larger planes are whole-slide images or maps, and are not searched."""

_MAX_BAR_FRACTION = 0.3  # of the image's height
_MAX_MARGIN_FRACTION = 0.04  # Zeiss leaves a few image rows below its bar
_MIN_BAR_HEIGHT = 8
_SAMPLED_COLUMN_COUNT = 192


def detect_information_bar(raster: Raster) -> tuple[int, int] | None:
    """Return the start and stop rows of the content of `raster`, or None if it has no bar.

    A bar is a rendered band along the top or bottom edge: most of each row has one value, it meets
    noisy or textured content along a straight line, and it contains text. Without text,
    such a band is clipped content, such as the resin above a coating.

    Examples
    --------
    >>> from napari_texseg.file_io.information_bar import detect_information_bar
    >>> pixels = np.random.default_rng(0).integers(60, 200, (200, 300), np.uint8)
    >>> pixels[170:] = 0
    >>> detect_information_bar(ts.Raster.of(pixels)) is None
    True
    >>> from PIL import Image, ImageDraw
    >>> image = Image.fromarray(pixels)
    >>> ImageDraw.Draw(image).text((10, 176), "20 kV  500 nm", 255, font_size=16)
    >>> detect_information_bar(ts.Raster.of(np.array(image)))
    (0, 170)
    """
    height, width = raster.shape[-2:]
    is_grey_or_colour = raster.n_channels == 1 or raster.is_colour
    if not is_grey_or_colour or min(height, width) < 64 or height * width > MAX_PLANE_AREA:
        return None
    first_slice = (slice(0, 1), *raster.full_region[-2:])[-len(raster.shape) :]
    pixels, _ = raster.read_region(0, first_slice)
    pixels = pixels.reshape(-1, height, width)
    if pixels.dtype.kind == "f":
        pixels = zero_invalid_values(pixels)
    middle_rows = slice(height // 3, 2 * height // 3, max(height // 48, 1))
    middle = pixels[:, middle_rows].mean(0, np.float32)
    # Compression adds some noise to a bar, but far less than the content has.
    tolerance = float(np.percentile(_compute_row_spread(middle), 75)) / 5
    if tolerance == 0 or np.mean(middle[:, 1:] == middle[:, :-1]) > 0.8:  # a drawing, or labels
        return None
    ceiling = float(middle.max()) + float(np.ptp(middle))
    if pixels.dtype.itemsize > 1 and pixels.max() > 4 * ceiling > 0:
        # Next to text at 65535, the edge between the bar and 12-bit content would be negligible.
        pixels = np.minimum(pixels, np.float32(ceiling))
    top_height = _measure_bottom_bar(pixels[:, ::-1], tolerance)
    bottom_height = _measure_bottom_bar(pixels, tolerance)
    if top_height == 0 and bottom_height == 0:
        return None
    return top_height, height - bottom_height


def _measure_bottom_bar(pixels: NDArray[Any], tolerance: float) -> int:
    """Return the number of final rows of the CYX `pixels` that are in a bar or below it.

    A row is flat if its spread is at most `tolerance`.
    """
    _, height, width = pixels.shape
    rows = pixels[:, -int(_MAX_BAR_FRACTION * height) :]
    grey = rows[..., :: max(width // _SAMPLED_COLUMN_COUNT, 1)].mean(0, np.float32)
    is_flat = _compute_row_spread(grey) <= tolerance
    stop = np.flatnonzero(is_flat).max(initial=0) + 1
    if len(grey) - stop > _MAX_MARGIN_FRACTION * height:
        return 0
    full_range = float(np.ptp(grey))
    row_medians = np.median(grey, axis=1, keepdims=True)
    is_uniform = np.mean(np.abs(grey - row_medians) <= full_range / 16, axis=1) > 0.92
    gradients = np.median(np.abs(np.diff(grey, axis=0, prepend=grey[:1])), axis=1)
    is_candidate = (is_flat & is_uniform)[: max(stop - _MIN_BAR_HEIGHT + 1, 0)]
    for row in np.flatnonzero(is_candidate):
        # JPEG blocks blur the content into up to seven rows of the bar.
        start = max(int(row) - 7, 0)
        edge = start + int(gradients[start : row + 1].argmax())
        if gradients[edge] <= max(2 * tolerance, full_range / 64):
            continue
        band = grey[edge:stop]
        has_background = np.mean(np.abs(band - np.median(band)) <= full_range / 16, axis=1) > 0.3
        # Only a thin border may precede the background.
        is_band = has_background.mean() > 0.7 and has_background[: 2 + height // 100].any()
        if is_band and _is_rendered(rows[:, edge:stop].mean(0, np.float32), full_range):
            return int(len(grey) - edge)
    return 0


def _compute_row_spread(rows: NDArray[Any]) -> NDArray[Any]:
    """Return half the width of the narrowest interval with 40% of the values of each of `rows`."""
    sorted_rows = np.sort(rows, axis=1)
    count = 2 * rows.shape[1] // 5
    return np.asarray((sorted_rows[:, count:] - sorted_rows[:, :-count]).min(1) / 2)


def _is_rendered(band: NDArray[Any], full_range: float) -> bool:
    """Return whether `band` has a constant background and high-contrast text."""
    contrast = np.abs(band - np.median(band))
    marks = contrast > 0.3 * full_range
    # Exclude borders and horizontal rules, and then content that extends into the band.
    marks = marks[marks.mean(1) < 0.9]
    marks = marks[np.logical_or.accumulate(marks.mean(1) < 0.02)]
    is_constant = np.mean(band[:, 1:] == band[:, :-1]) > 0.33
    if not is_constant or len(marks) < len(band) / 2 or not 0.001 < marks.mean() < 0.4:
        return False
    # A low threshold keeps thin strokes connected, and a high one keeps bold characters apart.
    return any(find_text(contrast > level * full_range) is not None for level in (0.3, 0.5, 0.7))
