"""Read NIfTI volumes with nibabel."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from ...core.image.raster import Region
from .stored import FileArray, StoredImage, build_stored_image, open_cached


def open_image(path: Path, series: int) -> StoredImage:
    """Open the voxels of `path` in their stored order: NIfTI's i, j and k are X, Y and Z."""
    file = open_cached(_open_file, path)
    shape = file.shape[::-1]
    dtype = file.get_data_dtype()
    axes = "XYZTCTT"[: len(shape)][::-1]
    if dtype.names:  # RGB or RGBA
        shape = (*shape, len(dtype.names))
        axes += "S"
        dtype = np.uint8
    elif (file.dataobj.slope, file.dataobj.inter) != (1, 0):
        dtype = np.float32
    unit = file.header.get_xyzt_units()[0]
    sizes = file.header.get_zooms()[:3]
    is_unit_assumed = unit == "unknown" and set(sizes) != {1}
    if is_unit_assumed:
        unit = "mm"
    lengths = {axis: (size, unit) for axis, size in zip("XYZ", sizes, strict=False)}
    image = build_stored_image([FileArray(path, shape, dtype, _read_block)], axes, lengths)
    image = image.replace_calibration(voxel_to_world=_read_voxel_to_world(file))
    if not is_unit_assumed:
        return image
    note = "It specifies no unit for its voxel size, so the usual unit, mm, was assumed."
    return image.replace_calibration(notes=(note,))


def _read_voxel_to_world(file: Any) -> tuple[tuple[float, ...], ...] | None:
    """Return the affine of `file` in millimetres, or None if its header specifies none."""
    if not (file.header["sform_code"] or file.header["qform_code"]):
        return None
    matrix = np.array(file.affine)
    matrix[:3] *= {"meter": 1e3, "micron": 1e-3}.get(file.header.get_xyzt_units()[0], 1)
    is_invertible = np.isfinite(matrix).all() and np.linalg.det(matrix) != 0
    return tuple(map(tuple, matrix.tolist())) if is_invertible else None


def _open_file(path: Path) -> Any:
    return nibabel.load(path, mmap=False)


def _read_block(path: Path, index: tuple[int, ...], region: Region) -> NDArray[Any]:
    voxels = open_cached(_open_file, path).dataobj
    block: NDArray[Any] = voxels[region[: voxels.ndim][::-1]].T
    if block.dtype.names:
        block = structured_to_unstructured(block)[..., region[-1]]
    return block
