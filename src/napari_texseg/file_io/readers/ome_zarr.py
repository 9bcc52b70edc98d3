"""Read Zarr arrays, and OME-Zarr images and plates up to version 0.6, zipped or not."""

import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.storage import ZipStore

from ...core.errors import InputError
from ...core.image.raster import Array, Region
from ..calibration import Calibration, convert_to_common_unit
from ..georeference import Georeference
from ..refs import ImageRef, get_natural_sort_key
from .formats import ZARR_MARKERS
from .ome_zarr_transformations import resolve_transformation
from .stored import (
    FileArray,
    StoredImage,
    build_image_refs,
    is_preview,
    normalise_channel_names,
    open_cached,
)

_RGB_COLOURS = ["FF0000", "00FF00", "0000FF"]


def list_series(path: Path) -> list[ImageRef]:
    """List the images in `path`: a plate's fields, a converted file's series, or a single one."""
    root = _open_root(path)
    names = open_cached(_list_image_paths, path)
    attributes = _get_attributes(root)
    if "bioformats2raw.layout" in attributes and "plate" not in attributes:
        names = [_get_attributes(root[name])["multiscales"][0].get("name", "") for name in names]
    refs = build_image_refs(path, names)
    return [ref for ref in refs if not is_preview(ref.title)] or refs


def open_image(path: Path, series: int) -> StoredImage:
    """Open image `series` of `path`, with its pyramid levels."""
    root = _open_root(path)
    name = open_cached(_list_image_paths, path)[series]
    node = root[name] if name else root
    files = (path / name,) if path.is_dir() else ()
    attributes = _get_attributes(node)
    if isinstance(node, zarr.Array):
        dimension_names = getattr(node.metadata, "dimension_names", None)
        dimension_names = dimension_names or attributes.get("_ARRAY_DIMENSIONS") or []
        axes = "".join(map(str, dimension_names)).upper()
        has_known_axes = len(axes) == node.ndim and set(axes) <= set("TZYXCS")
        calibration = Calibration(node.shape, axes if has_known_axes else None)
        return StoredImage(calibration, [_make_picklable(path, node)], files)
    multiscale = attributes["multiscales"][0]
    levels = [_make_picklable(path, node[dataset["path"]]) for dataset in multiscale["datasets"]]
    image = StoredImage(_parse_calibration(multiscale, attributes, levels[0]), levels, files)
    if "spatial:transform" not in attributes:
        return image
    georeference = Georeference(attributes.get("proj:wkt2"), tuple(attributes["spatial:transform"]))
    return image.replace_calibration(georeference=georeference)


def _open_root(path: Path) -> Any:
    return zarr.open(path.absolute(), mode="r") if path.is_dir() else open_cached(_open_zip, path)


def _open_zip(path: Path) -> Any:
    # Zipping a directory prefixes every entry with its name.
    with zipfile.ZipFile(path) as archive:
        marker = min((name for name in archive.namelist() if name.endswith(ZARR_MARKERS)), key=len)
    return zarr.open(ZipStore(path, mode="r"), mode="r", path=marker.rpartition("/")[0])


def _make_picklable(path: Path, array: zarr.Array[Any]) -> Array:
    """Return `array` of the store `path` in a form that another process can open."""
    if path.is_dir():
        return array
    name = array.path.removeprefix(_open_root(path).path).strip("/")
    return FileArray(path, array.shape, array.dtype, partial(_read_zipped_block, name))


def _read_zipped_block(
    name: str, path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    root = _open_root(path)
    array = root[name] if name else root
    return np.asarray(array[region])


def _get_attributes(node: Any) -> dict[str, Any]:
    attributes: dict[str, Any] = node.attrs.asdict()
    return {**attributes, **attributes.get("ome", {})}


def _list_image_paths(path: Path) -> list[str]:
    return _find_images(_open_root(path))


def _find_images(root: Any) -> list[str]:
    """Return the path of each image relative to the node `root`."""
    attributes = _get_attributes(root)
    if isinstance(root, zarr.Array) or "multiscales" in attributes:
        return [""]
    if "well" in attributes:
        return [image["path"] for image in attributes["well"]["images"]]
    if "plate" in attributes:
        wells = [well["path"] for well in attributes["plate"]["wells"] if well["path"] in root]
        return [f"{well}/{field}" for well in wells for field in _find_images(root[well])]
    # A converted file, or any group of images or arrays.
    names = [
        name
        for name, node in root.members()
        if "multiscales" in _get_attributes(node) or getattr(node, "ndim", 0) > 1
    ]
    if not names:
        raise InputError(
            "it is a Zarr group with no image as a direct member. Use the path of an image in it"
        )
    return sorted(names, key=get_natural_sort_key)


def _parse_calibration(
    multiscale: dict[str, Any], attributes: dict[str, Any], finest: Array
) -> Calibration:
    axes, transformation = resolve_transformation(multiscale, 0)
    letters = _convert_axes(axes)
    channels = attributes.get("omero", {}).get("channels", [])
    colours = [str(channel.get("color")).upper() for channel in channels]
    # Three fluorescence channels often have these display colours too, but rarely 8 bits.
    if colours == _RGB_COLOURS and finest.dtype == "uint8":
        letters = letters.replace("C", "S")
    if not (len(letters) == finest.ndim and "Y" in letters and "X" in letters):
        return Calibration(finest.shape, None)
    labels = (channel.get("label") for channel in channels)
    channel_names = normalise_channel_names(labels, letters, finest.shape)
    if transformation is None:
        note = "Its coordinate transformation is not a scale and a translation, so it was ignored."
        return Calibration(finest.shape, letters, channel_names=channel_names, notes=(note,))
    scale, translation = transformation
    spatial_axes = {letter: index for index, letter in enumerate(letters) if letter in "ZYX"}
    lengths = {
        letter: (scale[index], axes[index].get("unit") or "")
        for letter, index in spatial_axes.items()
    }
    sizes, unit = convert_to_common_unit(lengths)
    origin = {
        letter: float(translation[index] * (sizes.get(letter, 1) / scale[index]))
        for letter, index in spatial_axes.items()
        if translation[index] and scale[index]
    }
    level_factors = []
    for level in range(len(multiscale["datasets"])):
        level_scale = (resolve_transformation(multiscale, level)[1] or transformation).scale
        level_factors.append(
            {
                letter: float(level_scale[index] / scale[index])
                for letter, index in spatial_axes.items()
                if scale[index]
            }
        )
    return Calibration(
        finest.shape,
        letters,
        sizes,
        unit,
        origin,
        channel_names,
        level_factors=tuple(level_factors),
    )


def _convert_axes(axes: list[Any]) -> str:
    names = [str(axis["name"]).upper() for axis in axes]
    if not {"Y", "X"} <= set(names):  # the specification allows any names
        spatial_indices = [index for index, axis in enumerate(axes) if axis.get("type") == "space"]
        for index, letter in zip(reversed(spatial_indices), "XYZ", strict=False):
            names[index] = letter
    letters = ""
    for name, axis in zip(names, axes, strict=True):
        if axis.get("type") == "channel":
            letters += "C"
        else:
            letters += name if name in ("Z", "Y", "X", "C") else "T"
    return letters
