"""Read NumPy's .npy files, which specify no axes and no pixel size."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.image.raster import Region
from .stored import FileArray, StoredImage, build_stored_image


def open_image(path: Path, series: int) -> StoredImage:
    """Open the array in `path`. Arrays of pickled objects are rejected."""
    memory_map = np.load(path, mmap_mode="r")
    pixels = FileArray(path, memory_map.shape, memory_map.dtype, _read_block)
    return build_stored_image([pixels], None, {})


def _read_block(path: Path, index: tuple[int, ...], region: Region) -> NDArray[Any]:
    return np.asarray(np.load(path, mmap_mode="r")[region])
