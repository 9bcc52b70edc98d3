"""List the series (the images) of a file, and open one with the reader of its format."""

import math
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from ..core.errors import InputError, convert_read_errors
from ..core.fingerprints import get_file_state
from ..core.image.axes import get_axis_length
from .calibration import Calibration
from .channel_patterns import is_channel_pattern
from .readers.formats import get_reader, is_zarr
from .readers.stored import StoredImage
from .refs import ImageRef


def list_file_series(path: Path) -> list[ImageRef]:
    """Return the images in `path`. Each has its series index, even if it is the only one."""
    with convert_read_errors(path):
        # The state of a directory of slices does not change with the content of its files.
        if (path.is_dir() and not is_zarr(path)) or is_channel_pattern(path):
            return _list_series(path)
        return _list_series_cached(path, get_file_state(path))


def open_stored_image(ref: ImageRef) -> tuple[ImageRef, StoredImage]:
    """Open `ref` without reading its pixels, and return the resolved reference and the image.

    If ``ref.series`` is None, the file must have one image, or one that is much the largest.
    """
    refs = list_file_series(ref.path)
    with convert_read_errors(ref.path):
        if ref.series is not None:
            listed_ref = next((other for other in refs if other == ref), ref)
            return listed_ref, _open_series(ref.path, ref.series, refs)
        reader = get_reader(ref.path)
        images = [reader.open_image(ref.path, other.series or 0) for other in refs]
        if len(images) == 1:
            return ref, images[0]
        areas = [_compute_plane_area(image.calibration) for image in images]
        if sum(4 * area > max(areas) for area in areas) > 1:
            raise InputError(
                f"it contains {len(refs)} separate images, so select one with --series, from "
                f"{refs[0].series} to {refs[-1].series}. napari_texseg.io.list_images lists them"
            )
    index = areas.index(max(areas))
    note = f"The file holds {len(refs)} images, and the largest was read."
    image = images[index].replace_calibration(notes=(note, *images[index].calibration.notes))
    return refs[index], image


def _open_series(path: Path, series: int, listed_refs: list[ImageRef]) -> StoredImage:
    reader = get_reader(path)
    max_series = max(ref.series or 0 for ref in listed_refs)
    message = f"it has no series {series}; series must be from 0 to {max_series}"
    # Previews are not listed, but a multi-image reader can open one by its index.
    if series < 0 or (series > max_series and not hasattr(reader, "list_series")):
        raise InputError(message)
    try:
        return reader.open_image(path, series)
    except IndexError:
        if series <= max_series:
            raise
        raise InputError(message) from None


def _list_series(path: Path) -> list[ImageRef]:
    reader = get_reader(path)
    refs = reader.list_series(path) if hasattr(reader, "list_series") else [ImageRef(path, 0)]
    if not refs:
        cause = ", so it may be truncated" if path.is_file() else ""
        raise InputError(f"it contains no image{cause}")
    return refs


@lru_cache(maxsize=4096)
def _list_series_cached(path: Path, file_state: Hashable) -> list[ImageRef]:
    return _list_series(path)


def _compute_plane_area(calibration: Calibration) -> int:
    if calibration.axes is None:
        return math.prod(sorted(calibration.shape)[-2:])
    return math.prod(get_axis_length(axis, calibration.axes, calibration.shape) for axis in "YX")
