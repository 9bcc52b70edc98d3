"""Read Imaris files of version 5.5 and later, which are HDF5 with a fixed layout."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ..calibration import parse_number
from .hdf5 import read_dataset
from .stored import FileArray, StoredImage, build_stored_image


def open_image(path: Path, series: int) -> StoredImage:
    """Open the only image of `path`, with its pyramid levels."""
    with h5py.File(path) as file:
        levels = [_open_level(path, file, index) for index in range(len(file["DataSet"]))]
        info = file["DataSetInfo"]
        channel_names = [
            _read_text_attribute(info.get(f"Channel {index}"), "Name")
            for index in range(levels[0].shape[1])
        ]
        unit = _read_text_attribute(info["Image"], "Unit") or "µm"
        starts = {}
        lengths = {}
        for index, axis in enumerate("XYZ"):
            # The extents are those of the outer faces of the outermost voxels.
            start = parse_number(_read_text_attribute(info["Image"], f"ExtMin{index}"))
            stop = parse_number(_read_text_attribute(info["Image"], f"ExtMax{index}"))
            starts[axis] = start
            lengths[axis] = (abs(stop - start) / levels[0].shape[-1 - index], unit)
    image = build_stored_image(levels, "TCZYX", lengths, channel_names)
    origin = {
        axis: start + lengths[axis][0] / 2
        for axis, start in starts.items()
        if start and axis in image.calibration.pixel_size
    }
    return image.replace_calibration(origin=origin)


def _open_level(path: Path, file: h5py.File, index: int) -> FileArray:
    name = f"DataSet/ResolutionLevel {index}"
    time_points = file[name]
    channels = time_points["TimePoint 0"]
    first_channel = channels["Channel 0"]
    # The datasets are padded to a multiple of the chunk shape.
    volume_shape = [int(_read_text_attribute(first_channel, f"ImageSize{axis}")) for axis in "ZYX"]
    shape = (len(time_points), len(channels), *volume_shape)
    read_block = partial(read_dataset, name + "/TimePoint {}/Channel {}/Data")
    return FileArray(path, shape, first_channel["Data"].dtype, read_block, 2)


def _read_text_attribute(group: h5py.Group | None, name: str) -> str:
    """Return the attribute `name` of `group`, which Imaris stores as an array of single bytes."""
    value = b"" if group is None else group.attrs.get(name, b"")
    if isinstance(value, str):
        return value
    return np.asarray(value).tobytes().decode(errors="replace").strip("\0 ")
