"""Convert the stored values of a TIFF image to intensities or RGB colours."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TIFF, TiffPage, TiffPageSeries

from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region

_IMAGEJ_NO_FUNCTION = 20
_IMAGEJ_SIGNED_COEFFICIENTS = [-32768, 1]
# The functions of ImageJ's Analyze > Calibrate by ID, of stored values x and coefficients c.
_IMAGEJ_FUNCTIONS: Mapping[object, Callable[[NDArray[np.float64], list[float]], Any]] = {
    **dict.fromkeys(range(4), polyval),
    4: lambda x, c: c[0] * np.exp(c[1] * x),
    7: lambda x, c: c[3] + (c[0] - c[3]) / (1 + (x / c[2]) ** c[1]),
}
_DEFAULT_LUMA_WEIGHTS = (299, 1000, 587, 1000, 114, 1000)


def build_lookup_table(series: TiffPageSeries) -> NDArray[Any] | None:
    """Return the intensity or colour of each stored value of `series`, or None for the identity."""
    page = series.keyframe
    tiff = page.parent
    if tiff.is_imagej:
        return _build_imagej_table(series)
    # Scientific software stores measurements, and uses a palette only for display.
    if tiff.is_ome or tiff.is_sem or tiff.is_fei or tiff.is_lsm:
        return None
    if page.photometric == PHOTOMETRIC.MINISWHITE and series.dtype in (np.uint8, np.uint16):
        return np.arange(2**page.bitspersample, dtype=series.dtype)[::-1]
    if page.photometric != PHOTOMETRIC.PALETTE or page.colormap is None or series.dtype == bool:
        return None
    shift = 8 if page.colormap.max() > 255 else 0
    colours = (page.colormap.T >> shift).astype(np.uint8)
    is_grey = (colours == colours[:, :1]).all()
    return colours[:, 0] if is_grey else colours


def describe_unapplied_calibration(series: TiffPageSeries) -> tuple[str, ...]:
    """Return a note if `series` has an ImageJ calibration function that is not implemented."""
    function_id = (series.keyframe.parent.imagej_metadata or {}).get("cf", _IMAGEJ_NO_FUNCTION)
    if function_id == _IMAGEJ_NO_FUNCTION or function_id in _IMAGEJ_FUNCTIONS:
        return ()
    return (
        f"Its ImageJ calibration function (cf={function_id}) is not supported, so intensities are "
        "stored values. Convert it to 32-bit in ImageJ to apply the function.",
    )


def _build_imagej_table(series: TiffPageSeries) -> NDArray[Any] | None:
    metadata = series.keyframe.parent.imagej_metadata or {}
    function = _IMAGEJ_FUNCTIONS.get(metadata.get("cf"))
    coefficients = [float(metadata[f"c{index}"]) for index in range(5) if f"c{index}" in metadata]
    is_grey_integer = series.dtype in (np.uint8, np.uint16) and "S" not in series.axes
    if function is None or not coefficients or not is_grey_integer:
        return None
    with np.errstate(divide="ignore", over="ignore"):
        table: NDArray[Any] = function(np.arange(256.0**series.dtype.itemsize), coefficients)
        if function is polyval and coefficients == _IMAGEJ_SIGNED_COEFFICIENTS:
            return table.astype(np.int16)
        if metadata.get("zeroclip") and series.dtype == np.uint8:
            table = np.maximum(table, 0)
        return table.astype(np.float32)


def is_decoded_as_ycbcr(page: TiffPage) -> bool:
    """Return whether tifffile leaves `page` in YCbCr. Image codecs such as JPEG return RGB."""
    return page.photometric == PHOTOMETRIC.YCBCR and (
        page.samplesperpixel == 3 and page.compression not in TIFF.IMAGE_COMPRESSIONS
    )


class RgbFromYCbCr(LazyArray):
    """The YCbCr samples along `sample_axis` of `source` as RGB, by the tags of `page`."""

    def __init__(self, source: Array, sample_axis: int, page: TiffPage) -> None:
        super().__init__(source.shape, source.dtype)
        self.source = source
        self.sample_axis = sample_axis
        self.max_value = 2**page.bitspersample - 1
        midpoint = (self.max_value + 1) // 2
        default_reference = (0, 1, self.max_value, 1) + (midpoint, 1, self.max_value, 1) * 2
        reference = _read_rationals(page, "ReferenceBlackWhite", default_reference)
        black, white = reference.reshape(3, 2).T
        red, green, blue = _read_rationals(page, "YCbCrCoefficients", _DEFAULT_LUMA_WEIGHTS)
        # TIFF 6.0, sections 20 and 21.
        to_red = np.array([1, 0, 2 - 2 * red])
        to_blue = np.array([1, 2 - 2 * blue, 0])
        to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
        gains = np.array([self.max_value, midpoint - 1, midpoint - 1]) / (white - black)
        self.black = black.astype(np.float32)
        self.matrix = (np.stack([to_red, to_green, to_blue]) * gains).T.astype(np.float32)

    def read_region(self, region: Region) -> NDArray[Any]:
        axis = self.sample_axis
        samples = self.source[(*region[:axis], slice(None), *region[axis + 1 :])]
        rgb = (np.moveaxis(samples, axis, -1) - self.black) @ self.matrix[:, region[axis]]
        return np.asarray(np.moveaxis(rgb.round().clip(0, self.max_value), -1, axis), self.dtype)


def _read_rationals(page: TiffPage, name: str, default: tuple[int, ...]) -> NDArray[np.float64]:
    values = np.array(page.tags.valueof(name, default), float)
    return values[::2] / values[1::2] if len(values) == len(default) else values
