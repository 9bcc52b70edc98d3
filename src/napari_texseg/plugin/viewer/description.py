"""The axes and pixel size of a layer, taken from its file, its attributes or its shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from napari.layers import Image

import napari_texseg as ts

from ...core.errors import InputError
from ...core.fingerprints import hash_file_states
from ...file_io.calibration import Calibration, convert_to_common_unit
from ...file_io.readers.formats import is_zarr
from ...file_io.refs import ImageRef

FILE_KEY = "texseg_file"
"""The layer metadata key of the source file, for layers that napari did not open itself."""

_AXIS_LETTERS = {"time": "T", "frame": "T", "channel": "C", "depth": "Z"}
_MAX_GUESSED_CHANNELS = 8
_MAX_VOLUME_ASPECT_RATIO = 6


@dataclass(frozen=True)
class LayerDescription:
    """The axes and pixel size of an Image layer.

    Attributes
    ----------
    axes
        One letter for each axis of the layer's data.
    pixel_size
        The pixel size along each axis for which it is known.
    unit
        The unit of `pixel_size`, or None.
    calibration
        The metadata of the source file, if the file has the same shape as the layer.
    """

    axes: str
    pixel_size: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    calibration: Calibration | None = None

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The pixel size along each spatial axis, in the order of `axes`, if all are known."""
        return Calibration((), self.axes, self.pixel_size).get_spacing(self.axes)


def get_source_file(layer: Image) -> ImageRef | None:
    """Return the file of `layer`, or of the layer that it duplicates, or None."""
    ref = layer.metadata.get(FILE_KEY)
    if isinstance(ref, ImageRef):
        return ref
    if layer.source.path:
        return ImageRef(Path(layer.source.path).resolve())
    parent = layer.source.parent() if layer.source.parent else None
    return get_source_file(parent) if isinstance(parent, Image) else None


def read_cached_calibration(ref: ImageRef) -> Calibration:
    """Return the calibration of `ref`, reading it again only if the file has changed."""
    fingerprint = hash_file_states(ref.list_paths()) if ref.exists() else None
    return _read_calibration(ref, fingerprint)


def describe_layer(layer: Image) -> LayerDescription:
    """Return the axes and pixel size of `layer`."""
    calibration = _find_calibration(layer)
    axes = _get_file_axes(layer, calibration) or _get_labelled_axes(layer) or _guess_axes(layer)
    pixel_size, unit = get_layer_pixel_size(layer, axes)
    if unit is None and calibration is not None and calibration.pixel_size:
        pixel_size = dict(calibration.pixel_size)
        unit = calibration.unit
    if calibration is not None and calibration.shape != tuple(layer.data.shape):
        calibration = None
    return LayerDescription(axes, pixel_size, unit, calibration)


def get_viewer_axes(layer: Image, axes: str) -> str:
    """Return the letters of `axes` that are viewer dimensions, which excludes an RGB axis."""
    return axes[: layer.ndim]


def get_layer_pixel_size(layer: Image, axes: str) -> tuple[dict[str, float], str | None]:
    """Return the pixel size along the spatial `axes`, and its unit, from ``layer.scale``.

    A scale without a length unit is used only if it differs from 1 along some axis.
    """
    lengths = {
        axis: (abs(float(size)), str(unit))
        for axis, size, unit in zip(axes, layer.scale, layer.units, strict=False)
        if axis in "ZYX"
    }
    pixel_size, unit = convert_to_common_unit(lengths)
    if unit is None and any(size != 1 for size, _ in lengths.values()):
        pixel_size = {axis: size for axis, (size, _) in lengths.items()}
    return pixel_size, unit


def guess_axes_from_shape(shape: tuple[int, ...], rgb: bool) -> str:
    """Return an axis letter for each entry of `shape`. With `rgb`, the last axis is S.

    A short axis is taken as channels, and a stack at least a sixth as deep as wide as a volume.
    """
    letters = ["T"] * len(shape)
    candidates = [axis for axis, length in enumerate(shape) if length > 1]
    short_axes = [axis for axis in candidates if shape[axis] <= _MAX_GUESSED_CHANNELS]
    if rgb or (short_axes and len(candidates) > 2):
        channel_axis = len(shape) - 1 if rgb else short_axes[-1]
        letters[channel_axis] = "S" if rgb else "C"
        candidates.remove(channel_axis)
    if len(candidates) < 2:
        candidates = list(range(len(shape) - 1 if rgb else len(shape)))
    *stack_axes, row_axis, column_axis = candidates
    letters[row_axis] = "Y"
    letters[column_axis] = "X"
    if stack_axes:
        depth_axis = stack_axes[-1]
        width = min(shape[row_axis], shape[column_axis])
        if len(stack_axes) > 1 or _MAX_VOLUME_ASPECT_RATIO * shape[depth_axis] >= width:
            letters[depth_axis] = "Z"
    return "".join(letters)


@lru_cache(maxsize=64)
def _read_calibration(ref: ImageRef, fingerprint: str | None) -> Calibration:
    """Read the calibration of `ref`. `fingerprint` only serves as part of the cache key."""
    return ts.io.read_calibration(ref)


def _find_calibration(layer: Image) -> Calibration | None:
    ref = get_source_file(layer)
    # napari stacks the files of a directory by its own rules, so our calibration does not apply.
    if ref is None or _is_stacked_directory(layer):
        return None
    try:
        calibration = read_cached_calibration(ref)
    except InputError, OSError:
        return None
    # Another reader may have loaded a different series or pyramid level from the file.
    shape_matches = set(layer.level_shapes[0][-2:]) <= set(calibration.shape)
    return calibration if shape_matches else None


def _is_stacked_directory(layer: Image) -> bool:
    if FILE_KEY in layer.metadata:
        return False
    ref = get_source_file(layer)
    return ref is not None and ref.path.is_dir() and not is_zarr(ref.path)


def _get_file_axes(layer: Image, calibration: Calibration | None) -> str | None:
    """Return the axes of `layer` if it is the file, one channel of it or a stack of such files."""
    if calibration is None:
        return None
    shape = tuple(layer.data.shape)
    if calibration.shape == shape[1:]:
        return "T" + (calibration.axes or guess_axes_from_shape(calibration.shape, layer.rgb))
    if calibration.axes is None:
        return None
    if shape == calibration.shape:
        return calibration.axes
    lengths = zip(calibration.axes, calibration.shape, strict=True)
    channel_shape = tuple(length for axis, length in lengths if axis != "C")
    return calibration.axes.replace("C", "") if shape == channel_shape else None


def _get_labelled_axes(layer: Image) -> str | None:
    letters = [_AXIS_LETTERS.get(name.lower(), name.upper()) for name in layer.axis_labels]
    if {"Y", "X"} <= set(letters) <= set("TZCYX"):
        return "".join(letters) + ("S" if layer.rgb else "")
    return None


def _guess_axes(layer: Image) -> str:
    shape = tuple(layer.data.shape)
    if _is_stacked_directory(layer) and layer.ndim > 2:
        return "T" + guess_axes_from_shape(shape[1:], layer.rgb)
    axes = guess_axes_from_shape(shape, layer.rgb)
    stack_axis = axes.rfind("T")
    if "Z" in axes or stack_axis < 0 or shape[stack_axis] == 1:
        return axes
    # A stack axis that is calibrated in the same unit as X is a depth.
    unit = str(layer.units[stack_axis])
    is_calibrated = layer.scale[stack_axis] != 1 or unit != "pixel"
    if is_calibrated and unit == str(layer.units[-1]):
        return axes[:stack_axis] + "Z" + axes[stack_axis + 1 :]
    return axes
