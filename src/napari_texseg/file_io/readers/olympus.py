"""Read Olympus FluoView files with oiffile: OIB, and OIF with its directory."""

import re
import threading
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from oiffile import OifFile

from ...core.errors import InputError
from ...core.image.raster import Region
from ..calibration import Lengths
from .stored import FileArray, StoredImage, build_stored_image, open_cached

# Each plane is a TIFF with a name such as s_C001Z012.tif. Reference images end in -R001.tif.
_PLANE_NAME_PATTERN = re.compile(r"_((?:[A-Z]\d+)+)\.tif$")

_lock = threading.Lock()


def open_image(path: Path, series: int) -> StoredImage:
    """Open the only image of `path`."""
    with OifFile(path) as file:
        settings: Any = file.mainfile
        coordinates = {
            name: {axis: int(value) for axis, value in re.findall(r"([A-Z])(\d+)", match[1])}
            for name in file.glob("*.tif")
            if (match := _PLANE_NAME_PATTERN.search(name))
        }
        if not coordinates or not file.axes.endswith("YX"):
            raise InputError("it contains a line scan, not an image with Y and X axes")
        first_name = min(coordinates)
        first_plane = file.asarray(first_name)
        files = () if file.is_oib else (path, *(path.parent / name for name in sorted(coordinates)))
    axis_values = {
        axis: sorted({plane[axis] for plane in coordinates.values()})
        for axis in coordinates[first_name]
    }
    names_by_index = {
        tuple(values.index(plane[axis]) for axis, values in axis_values.items()): name
        for name, plane in coordinates.items()
    }
    shape = (*map(len, axis_values.values()), *first_plane.shape)
    read_block = partial(_read_block, names_by_index)
    pixels = FileArray(path, shape, first_plane.dtype, read_block, len(axis_values))
    channel_numbers = axis_values.get("C", [])
    channel_names = [_get_channel_name(settings, number) for number in channel_numbers]
    axes = "".join(axis_values)
    if len(channel_numbers) < 2:  # the wavelengths of a lambda scan become channels
        axes = axes.replace("L", "C")
    image = build_stored_image([pixels], axes + "YX", _get_lengths(settings), channel_names)
    return StoredImage(image.calibration, image.levels, files)


def _get_lengths(settings: dict[str, Any]) -> Lengths:
    plane = settings["Reference Image Parameter"]
    lengths = {
        axis: (plane.get(f"{dimension}ConvertValue"), plane.get(f"{dimension}Unit", ""))
        for axis, dimension in (("Y", "Height"), ("X", "Width"))
    }
    for index in range(9):
        section = settings.get(f"Axis {index} Parameters Common", {})
        if section.get("AxisCode") == "Z":
            lengths["Z"] = (str(section.get("Interval")).lstrip("-"), section.get("PixUnit", ""))
    return lengths


def _get_channel_name(settings: dict[str, Any], number: int) -> str | None:
    section = settings.get(f"Channel {number} Parameters", {})
    dye = str(section.get("DyeName"))
    return section.get("CH Name") if dye in ("None", "(null)") else dye


def _read_block(
    names_by_index: dict[tuple[int, ...], str], path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    if index not in names_by_index:
        raise InputError(f"its plane {index} is missing, so the scan was probably interrupted")
    with _lock:
        return open_cached(OifFile, path).asarray(names_by_index[index])[region]
