"""Read Nikon ND2 files with nd2. Each stage position is an image."""

import threading
from pathlib import Path
from typing import Any

import nd2
import numpy as np
from numpy.typing import NDArray

from ...core.image.raster import Array, Region
from ..refs import ImageRef
from .stored import (
    FileArray,
    IndexedArray,
    StoredImage,
    build_image_refs,
    build_stored_image,
    open_cached,
)

_lock = threading.Lock()


def list_series(path: Path) -> list[ImageRef]:
    """List the stage positions in `path`."""
    with _lock, open_cached(_open_file, path) as file:
        loops = [loop for loop in file.experiment if loop.type == "XYPosLoop"]
        names = [point.name or "" for loop in loops for point in loop.parameters.points]
        position_count = file.sizes.get("P", 1)
    padded_names = names + [""] * position_count
    return build_image_refs(path, padded_names[:position_count])


def open_image(path: Path, series: int) -> StoredImage:
    """Open stage position `series` of `path`, with its time points, slices and channels."""
    with _lock, open_cached(_open_file, path) as file:
        axes = list(file.sizes)
        channels = file.metadata.channels or []
        loop_axis_count = sum(axis not in "CYXS" for axis in axes)
        pixels: Array = FileArray(path, file.shape, file.dtype, _read_block, loop_axis_count)
        steps = [loop.parameters.stepUm for loop in file.experiment if loop.type == "ZStackLoop"]
        lengths = {"Z": (abs(steps[0]), "µm")} if steps else {}
        # For an uncalibrated file, nd2 reports a pixel size of 1.
        if channels and channels[0].volume.axesCalibrated[0]:
            for axis, size in zip("XY", channels[0].volume.axesCalibration, strict=False):
                lengths[axis] = (size, "µm")
        if "S" in axes and not file.is_legacy:  # stored as BGR
            pixels = IndexedArray(pixels, {axes.index("S"): [2, 1, 0]})
        position = range(file.sizes.get("P", 1))[series]  # raises IndexError if out of range
    if "P" in axes:
        pixels = IndexedArray(pixels, {axes.index("P"): position})
        axes.remove("P")
    return build_stored_image([pixels], axes, lengths, (entry.channel.name for entry in channels))


def _open_file(path: Path) -> Any:
    # A closed ND2File retains its parsed metadata, and reopens the file in each `with` block.
    with nd2.ND2File(path) as file:
        return file


def _read_block(path: Path, index: tuple[int, ...], region: Region) -> NDArray[Any]:
    with _lock, open_cached(_open_file, path) as file:
        frame_index = np.ravel_multi_index(index, file.shape[: len(index)]) if index else 0
        frame: NDArray[Any] = file.read_frame(frame_index).reshape(file.shape[len(index) :])
        return frame[region].copy()
