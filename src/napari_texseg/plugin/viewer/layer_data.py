"""Conversion of an image to the data and options of a calibrated Image layer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import napari_texseg as ts

from ...core.image.units import UNITS
from ...file_io.readers.formats import is_zarr
from .description import FILE_KEY, guess_axes_from_shape, read_cached_calibration

type LayerData = tuple[Any, dict[str, Any]]
"""The data of an Image layer, which is a list if it is multiscale, and its keyword arguments."""

_lazy_arrays: WeakValueDictionary[tuple[ts.io.ImageRef, int], Any] = WeakValueDictionary()


def is_single_image(path: Path) -> bool:
    """Return whether `path` is one image, not a directory of images or a multi-image file."""
    if path.is_dir() and not is_zarr(path):
        return False
    return len(ts.io.list_images(path)) == 1


def read_layer_data(ref: ts.io.ImageRef) -> LayerData:
    """Read the image `ref` for an Image layer. The data of a slide is lazy."""
    calibration = read_cached_calibration(ref)
    axes = calibration.axes or guess_axes_from_shape(calibration.shape, rgb=False)
    # Read Z as T, because display needs no slice spacing and the file may have none.
    levels = ts.io.read_image(ref, ts.io.ReadOptions(axes=axes.replace("Z", "T"))).levels
    for level in levels:
        if level.is_lazy:
            _lazy_arrays[ref, id(level.data)] = level.data
    name = ref.stem if ref.series is None else ref.name
    data, options = _build_layer_data(name, levels, axes, calibration.pixel_size, calibration.unit)
    if calibration.unit in UNITS or not calibration.pixel_size:
        viewer_axes = axes[: len(options["scale"])]
        options["translate"] = [calibration.origin.get(axis, 0) for axis in viewer_axes]
    options["metadata"] = {FILE_KEY: ref}
    return data, options


def make_in_memory_layer_data(ref: ts.io.ImageRef, levels: Sequence[ts.Raster]) -> LayerData:
    """Return layer data for the `levels` of an in-memory image whose layer was deleted."""
    finest = levels[0]
    pixel_size = dict(zip(finest.spatial_axes, finest.spacing or (), strict=False))
    return _build_layer_data(ref.name, levels, finest.axes, pixel_size, finest.unit)


def is_original_array(data: ts.Array, ref: ts.io.ImageRef) -> bool:
    """Return whether `data` is a lazy array that `read_layer_data` returned for `ref`."""
    return _lazy_arrays.get((ref, id(data))) is data


def _build_layer_data(
    name: str,
    levels: Sequence[ts.Raster],
    axes: str,
    pixel_size: Mapping[str, float],
    unit: str | None,
) -> LayerData:
    if unit not in UNITS:
        pixel_size = {}
    arrays = [level.data for level in levels]
    is_multiscale = len(arrays) > 1
    is_rgb = axes.endswith("S") and arrays[0].shape[-1] in (3, 4)
    viewer_axes = axes[:-1] if is_rgb else axes
    options = {
        "name": name,
        "rgb": is_rgb,
        "multiscale": is_multiscale,
        "scale": [pixel_size.get(axis, 1) for axis in viewer_axes],
        "translate": [0] * len(viewer_axes),
        "units": [unit if axis in pixel_size else "pixel" for axis in viewer_axes],
        "metadata": {},
    }
    data = arrays if is_multiscale else arrays[0]
    return data, options
