"""Complete a file's calibration from its pixels: the information bar and ambiguous axes."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ..core.cache import BoundedCache
from ..core.errors import InputError, convert_read_errors
from ..core.fingerprints import hash_file_states
from ..core.image.axes import get_axis_length
from ..core.image.raster import Raster
from .calibration import Calibration
from .information_bar import detect_information_bar
from .readers.stored import StoredImage
from .refs import ImageRef
from .similarity import are_slices_correlated

_MAX_TYPICAL_CHANNEL_COUNT = 4


class _Layout(NamedTuple):
    """The rows outside the bar, and whether the slices are correlated (None if not tested)."""

    content_rows: tuple[int, int] | None
    is_volume: bool | None


_layout_cache = BoundedCache[Hashable, _Layout](4096)


def infer_calibration(ref: ImageRef, image: StoredImage) -> Calibration:
    """Return the calibration of `image`, with its information bar and with ambiguous axes resolved.

    The analysis of the pixels is cached by `ref` and the state of its file.
    """
    content_rows, is_volume = _detect_layout(ref, image)
    calibration = replace(image.calibration, content_rows=content_rows)
    if is_volume is None:
        if not image.may_have_bar:
            return calibration
        return replace(calibration, axes_note=_build_channel_note(calibration))
    if is_volume and not image.may_be_planes:
        return calibration
    axes = calibration.axes or ""
    plane_axes = axes.replace("Z", "T")
    subject = f"Its {get_axis_length('Z', axes, calibration.shape)} slices"
    if is_volume:
        note = f"{subject} resemble their neighbours, and were read as one volume."
    elif image.may_be_planes:
        note = f"{subject} do not resemble their neighbours, and were read as separate planes."
        note = f"{note} For a volume, set the axes to {axes}."
        return replace(calibration, axes=plane_axes, axes_note=note)
    else:
        note = f"{subject} do not resemble their neighbours, but the file declares one volume."
    note = f"{note} For separate planes, set the axes to {plane_axes}."
    return replace(calibration, axes_note=note)


def _detect_layout(ref: ImageRef, image: StoredImage) -> _Layout:
    calibration = image.calibration
    declared = _Layout(calibration.content_rows, None)
    is_micrograph = image.may_have_bar and len(image.levels) == 1
    needs_bar_search = is_micrograph and calibration.content_rows is None
    # Programs write a slice spacing of 1 when it is unknown.
    lacks_z_spacing = "Z" in (calibration.axes or "") and calibration.pixel_size.get("Z", 1) == 1
    needs_slice_test = image.may_be_planes or (is_micrograph and lacks_z_spacing)
    if not (needs_bar_search or needs_slice_test):
        return declared
    with convert_read_errors(ref.path):
        key = (
            ref.path.absolute(),
            ref.series,
            hash_file_states(ref.list_paths()),
            calibration.shape,
        )
    # The state of a directory does not change with the content of its files.
    if not ref.path.is_dir() and (cached := _layout_cache.get(key)) is not None:
        return cached
    data = image.levels[0]
    try:
        # The last two axes of a stack with unnamed axes are assumed to be Y and X.
        raster = Raster.of(data, calibration.axes or "YX".rjust(data.ndim, "T"))
    except InputError:  # `read_image` reports it, unless the caller overrides the axes
        return declared
    content_rows = detect_information_bar(raster) if needs_bar_search else calibration.content_rows
    is_volume = None
    if needs_slice_test and len(raster.shape) == 3:
        is_volume = are_slices_correlated(raster)
    layout = _Layout(content_rows, is_volume)
    _layout_cache.put(key, layout)
    return layout


def _build_channel_note(calibration: Calibration) -> str | None:
    """Return a note if `calibration` has so many unnamed channels that they may be slices.

    tifffile marks the planes of a stack as channels unless it is given their axes.
    """
    is_described = calibration.channel_names or calibration.georeference
    channel_count = calibration.shape[0] if calibration.axes == "CYX" else 0
    if is_described or channel_count <= _MAX_TYPICAL_CHANNEL_COUNT:
        return None
    return (
        f"The file declares its {channel_count} planes as channels. Set the axes to ZYX for a "
        "volume, or to TYX for separate planes."
    )
