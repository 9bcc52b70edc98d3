"""Read masks and label images, whose stored values matter and not their display colours."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, convert_read_errors
from ..core.image.lazy import LazyArray
from ..core.image.raster import Array, Raster, Region
from .calibration import Calibration
from .placement import has_spatial_metadata, place_labels
from .readers.formats import detect_format
from .readers.stored import StoredImage
from .refs import ImageRef
from .series import open_stored_image

_MAX_LOADED_SIZE = 2**28
"""A larger file is not loaded into memory."""

_INVERTING_LUT = np.arange(256)[::-1, np.newaxis]


class LabelFile(NamedTuple):
    """The content of a label image, with 0 at no-data pixels.

    `values` are colours encoded as ``0xrrggbb + 1`` if `is_colour`, and otherwise class ids.
    """

    values: Array
    calibration: Calibration
    is_colour: bool = False


class _PaletteImage(NamedTuple):
    """Stored `indices`, and a table of `colours` with a row of 8-bit RGBA for each index."""

    indices: NDArray[Any]
    colours: NDArray[np.uint8]
    may_be_painted: bool


class _MaskFile(LazyArray):
    """The `values` of the mask file `path`, which `place_mask` places by their `calibration`."""

    def __init__(self, path: Path, values: Array, calibration: Calibration) -> None:
        super().__init__(values.shape, values.dtype)
        self.path = path
        self.values = values
        self.calibration = calibration

    def read_region(self, region: Region) -> NDArray[Any]:
        return np.asarray(self.values[region])


class _ValidValues(LazyArray):
    """`values`, with 0 where the mask `is_valid` of their last two axes is False."""

    def __init__(self, values: Array, is_valid: Array) -> None:
        super().__init__(values.shape, values.dtype)
        self.values = values
        self.is_valid = is_valid

    def read_region(self, region: Region) -> NDArray[Any]:
        return np.where(self.is_valid[region[-2:]], self.values[region], self.dtype.type(0))


def read_label_file(path: Path) -> LabelFile:
    """Return the class ids or the brush colours in the label image `path`."""
    if _is_jpeg(path):
        raise InputError(
            "it is a JPEG, whose lossy compression alters class ids. Save labels as PNG or TIFF"
        )
    _, image = open_stored_image(ImageRef(path))
    data = image.levels[0]
    raster = Raster.of(data, image.calibration.axes or "YX".rjust(data.ndim, "T"))
    is_colour = False
    values: Array
    if (palette := _read_palette_image(path)) is not None:
        values, is_colour = _decode_palette_labels(palette)
    elif raster.label_axes == raster.axes:
        values = _remove_grey_blends(raster.data)
    elif "C" in raster.axes and raster.n_channels > 1:
        raise InputError("it has several channels, but a label image must have one value per pixel")
    elif math.prod(data.shape) > _MAX_LOADED_SIZE:
        raise InputError(
            f"it has {math.prod(data.shape)} colour samples, and the limit is {_MAX_LOADED_SIZE}. "
            "Save it with one value per pixel"
        )
    else:
        values, is_colour = _decode_painted_labels(*_read_samples(raster))
    return LabelFile(_clear_no_data(values, image), image.calibration, is_colour)


def read_mask_file(path: Path) -> Array:
    """Return the mask in `path`, as an array that is non-zero at the pixels to analyse.

    In a colour image, those are the painted pixels. Pass the result to `place_mask`.
    """
    _, image = open_stored_image(ImageRef(path))
    with convert_read_errors(path):
        values = image.levels[0]
        if math.prod(values.shape) > _MAX_LOADED_SIZE:
            values = _clear_no_data(values, image)
        else:
            values = np.asarray(_clear_no_data(_decode_mask(path, image), image))
            while values.ndim > 2 and len(values) == 1:
                values = values[0]
    if has_spatial_metadata(image.calibration):
        return _MaskFile(path, values, image.calibration)
    return values


def place_mask(mask: Array | None, raster: Raster, source: Calibration) -> Array | None:
    """Return `mask` on the pixel grid of `raster` if it is from a file that has a transform."""
    if not isinstance(mask, _MaskFile):
        return mask
    with convert_read_errors(mask.path):
        return place_labels(mask.values, mask.calibration, raster, source)


def _clear_no_data(values: Array, image: StoredImage) -> Array:
    create_valid_mask = image.calibration.valid_mask_factory
    if create_valid_mask is None or not (image.calibration.axes or "").rstrip("S").endswith("YX"):
        return values
    return _ValidValues(values, create_valid_mask(values.shape[-2:]))


def _decode_mask(path: Path, image: StoredImage) -> NDArray[Any]:
    from .painted_labels import find_painted_pixels

    palette = _read_palette_image(path)
    if palette is not None and np.array_equal(palette.colours[:, :3], _INVERTING_LUT.repeat(3, 1)):
        # ImageJ displays 255 as black with this table, and still treats it as the foreground.
        return palette.indices
    axes = image.calibration.axes or ""
    values = np.asarray(image.levels[0])
    if _is_jpeg(path):  # compression causes ringing beside each edge
        values = values * (values > values.max() / 2)
    if "S" in axes:
        samples, alpha = _read_samples(Raster.of(values, axes))
        # A palette may map index 0 to any colour, and QuPath's maps it to white.
        if palette is not None and samples.any(axis=0).all() and (alpha is None or alpha.all()):
            return palette.indices
        return find_painted_pixels(samples, alpha)
    return palette.indices if palette is not None and values.all() else values


def _read_samples(raster: Raster) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Return the grey or RGB samples of `raster` along a first axis, and its alpha or None."""
    values = np.asarray(raster.data)
    sample_axis = raster.axes.index("S" if "S" in raster.axes else "C")
    samples = np.moveaxis(values, sample_axis, 0).reshape(-1, *raster.label_shape)
    return (samples[:-1], samples[-1]) if len(samples) in (2, 4) else (samples, None)


def _decode_painted_labels(samples: NDArray[Any], alpha: NDArray[Any] | None) -> tuple[Array, bool]:
    """Return the `LabelFile.values` of `samples`, and whether they are colours."""
    from . import painted_labels

    is_painted = painted_labels.find_painted_pixels(samples, alpha)
    if painted_labels.is_grey(samples) and samples[0][is_painted].all():
        return _remove_grey_blends(samples[0] * is_painted), False
    if samples.dtype != np.uint8:
        raise InputError(f"it has colours of type {samples.dtype}, but they must be of type uint8")
    codes = painted_labels.encode_colours(samples)
    brush_codes = painted_labels.remove_blends(codes, is_painted)
    if brush_codes is None:
        brush_codes = np.where(is_painted, codes, painted_labels.CANVAS)
    return brush_codes + 1, True


def _decode_palette_labels(palette: _PaletteImage) -> tuple[Array, bool]:
    """Return the `LabelFile.values` of `palette`, and whether they are colours.

    The indices are class ids, unless a paint program assigned them: then index 0 is opaque on a
    transparent canvas, or there are blends.
    """
    from .painted_labels import encode_colours, find_painted_pixels, remove_blends

    indices, colours, may_be_painted = palette
    if not may_be_painted:
        return indices, False
    used_indices = np.unique(indices)
    is_transparent = colours[:, 3] == 0
    has_transparency = is_transparent[used_indices].any()
    if not has_transparency and len(used_indices) <= 3:
        return indices, False
    *channels, alpha = colours.T[:, indices]
    samples = np.stack(channels)
    if has_transparency and used_indices[0] == 0 and not is_transparent[0]:
        return _decode_painted_labels(samples, alpha)
    # A grey palette is a display ramp, which may be inverted.
    if np.all(colours[:, :3] == colours[:, :1]):
        return _remove_grey_blends(indices * (alpha > 0)), False
    is_painted = find_painted_pixels(samples, alpha)
    brush_codes = remove_blends(encode_colours(samples), is_painted, may_be_class_ids=True)
    return (indices * (alpha > 0), False) if brush_codes is None else (brush_codes + 1, True)


def _remove_grey_blends(values: Array) -> Array:
    """Return the grey `values` without the intermediate values of an anti-aliased brush."""
    from .painted_labels import CANVAS, encode_colours, remove_blends

    if values.ndim != 2 or values.dtype != np.uint8 or math.prod(values.shape) > _MAX_LOADED_SIZE:
        return values
    grey = np.asarray(values)
    used_values = np.union1d(np.unique(grey), [0])
    is_consecutive = used_values[-1] < len(used_values)
    if is_consecutive and used_values[-1] < 255:
        return grey
    codes = remove_blends(encode_colours(grey[np.newaxis]), grey > 0, may_be_class_ids=True)
    return grey if codes is None else np.where(codes == CANVAS, 0, codes & 255).astype(np.uint8)


def _is_jpeg(path: Path) -> bool:
    file_format = detect_format(path)
    return file_format is not None and file_format.name == "JPEG"


def _read_palette_image(path: Path) -> _PaletteImage | None:
    """Return the content of the image `path`, or None if it has no palette.

    The image readers convert its indices to colours.
    """
    import tifffile
    from PIL import Image

    if path.suffix.lower() in (".png", ".gif", ".bmp"):
        with Image.open(path) as image:
            if image.mode != "P":
                return None
            indices = np.asarray(image)
            table = image.crop((0, 0, 256, 1))
            table.putdata(range(256))
            return _PaletteImage(indices, np.asarray(table.convert("RGBA"))[0], may_be_painted=True)
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages.first
            if page.photometric == tifffile.PHOTOMETRIC.PALETTE and page.colormap is not None:
                is_small = tiff.series[0].nbytes <= _MAX_LOADED_SIZE
                indices = tiff.asarray(out=None if is_small else "memmap")
                rgb = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
                colours = np.insert(rgb, 3, 255, axis=1).astype(np.uint8)
                return _PaletteImage(indices, colours, may_be_painted=False)
    return None
