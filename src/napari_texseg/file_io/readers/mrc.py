"""Read electron microscopy MRC files with mrcfile. The header follows MRC2014."""

from dataclasses import replace
from pathlib import Path

import mrcfile
import numpy as np

from ...core.errors import InputError
from .stored import RawArray, StoredImage, build_stored_image

_STACK_SUFFIXES = (".mrcs", ".st", ".ali")


def open_image(path: Path, series: int) -> StoredImage:
    """Open the image, stack or volume in `path`, with the rows in their stored order."""
    # Many cameras write headers with harmless violations of the standard.
    with mrcfile.mmap(path, permissive=True) as file:
        header = file.header
        data = file.data
        if data is None:
            raise InputError("its header does not match its size, so it is truncated or not MRC")
        # Before 2014, bytes were often unsigned.
        dtype = np.uint8 if data.dtype == np.int8 and header.dmax > 127 else data.dtype
        pixels = RawArray(path, header.nbytes + int(header.nsymbt), data.shape, dtype)
        is_stack = file.is_image_stack() and header.mz <= 1
        with np.errstate(all="ignore"):
            voxel_size = file.voxel_size
    # Columns, rows and sections may run along any axes of the unit cell, numbered from 1.
    cell_axes = [int(header.mapc), int(header.mapr), int(header.maps)]
    if sorted(cell_axes) != [1, 2, 3]:
        cell_axes = [1, 2, 3]
    lengths = {
        axis: (voxel_size["xyz"[cell_axis - 1]], "Å")
        for axis, cell_axis in zip("XYZ", cell_axes, strict=True)
    }
    if lengths["X"][0] == 1:  # programs write exactly 1 when the size is unknown
        lengths = {}
    axes = "TTYX" if is_stack or path.suffix.lower() in _STACK_SUFFIXES else "TZYX"
    image = build_stored_image([pixels], axes[-pixels.ndim :], lengths)
    return replace(image, may_be_planes=bool(header.ispg == 0))
