"""Read HDF5 files with h5py. Each numeric dataset with two long enough axes is an image."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the LZ4, Blosc and Zstandard filters with h5py)
import numpy as np
from numpy.typing import NDArray

from ...core.image.raster import Region
from ..refs import ImageRef, get_natural_sort_key
from .stored import FileArray, StoredImage, build_image_refs, build_stored_image

_MIN_AXIS_LENGTH = 16
_BIG_DATA_VIEWER_PATTERN = re.compile(r"t\d+/(?P<setup>s\d+)/(?P<level>\d+)/cells")


def list_series(path: Path) -> list[ImageRef]:
    """List the datasets in `path`, excluding tables and BigDataViewer's coarser levels."""
    names = []

    def collect_dataset(name: str, node: h5py.HLObject) -> None:
        level_match = _BIG_DATA_VIEWER_PATTERN.fullmatch(name)
        if (
            isinstance(node, h5py.Dataset)
            and node.dtype.kind in "buif"
            and sum(length >= _MIN_AXIS_LENGTH for length in node.shape or ()) >= 2
            and (level_match is None or level_match["level"] == "0")
        ):
            names.append(name)

    with h5py.File(path) as file:
        file.visititems(collect_dataset)
    return build_image_refs(path, sorted(names, key=get_natural_sort_key))


def open_image(path: Path, series: int) -> StoredImage:
    """Open dataset `series` of `path`, with the axis and size attributes of ilastik and Fiji."""
    name = list_series(path)[series].title
    with h5py.File(path) as file:
        dataset = file[name]
        dtype = _read_dtype(name, file)
        pixels = FileArray(path, dataset.shape, dtype, partial(read_dataset, name))
        sizes = np.ravel(dataset.attrs.get("element_size_um", []))[::-1]
        axes = _read_axes(name, dataset)
    lengths = {axis: (size, "µm") for axis, size in zip("XYZ", sizes, strict=False)}
    return build_stored_image([pixels], axes, lengths)


def read_dataset(name: str, path: Path, index: tuple[int, ...], region: Region) -> NDArray[Any]:
    """Read `region` of a dataset in `path`. A non-empty `index` fills the fields of `name`."""
    with h5py.File(path) as file:
        dataset = file[name.format(*index) if index else name]
        return np.asarray(dataset[region])


def _read_dtype(name: str, file: h5py.File) -> np.dtype[Any]:
    """Return the type of the values of dataset `name`. BigDataViewer stores unsigned as signed."""
    dtype: np.dtype[Any] = file[name].dtype
    match = _BIG_DATA_VIEWER_PATTERN.fullmatch(name)
    if match is None or dtype.kind != "i":
        return dtype
    setup = file.get(match["setup"])
    declared_type = str("uint16" if setup is None else setup.attrs.get("dataType", "uint16"))
    unsigned_type = f"u{dtype.name}"
    return np.dtype(unsigned_type) if unsigned_type in declared_type else dtype


def _read_axes(name: str, dataset: h5py.Dataset) -> str | None:
    if "axistags" in dataset.attrs:
        labels = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
    else:
        labels = [dimension.label for dimension in dataset.dims]
    axes = "".join(labels).upper()
    if len(axes) == dataset.ndim and {"Y", "X"} <= set(axes):
        return axes
    is_volume = "element_size_um" in dataset.attrs or _BIG_DATA_VIEWER_PATTERN.fullmatch(name)
    return "ZYX" if is_volume and dataset.ndim == 3 and dataset.shape[-1] > 4 else None
