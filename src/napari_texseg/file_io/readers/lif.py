"""Read Leica LIF files with liffile. Each series, and each tile of a mosaic, is an image."""

from collections.abc import Hashable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import liffile
import numpy as np
from numpy.typing import NDArray

from ...core.fingerprints import get_file_state
from ...core.image.raster import Array, Region
from ..calibration import Lengths, convert_to_micrometres, parse_number
from ..refs import ImageRef
from .stored import (
    FileArray,
    IndexedArray,
    RawArray,
    StoredImage,
    build_image_refs,
    build_stored_image,
)

_AXES_BY_DIMENSION_ID = {"1": "X", "2": "Y", "3": "Z"}


def list_series(path: Path) -> list[ImageRef]:
    """List the images in `path`, excluding lifetime histograms and line scans."""
    titles = []
    with liffile.LifFile(path) as file:
        for index, tile in _list_entries(file):
            name = file.images[index].path
            titles.append(name if tile is None else f"{name}, tile {tile}")
    return build_image_refs(path, titles)


def open_image(path: Path, series: int) -> StoredImage:
    """Open image `series` of `path`."""
    with liffile.LifFile(path) as file:
        index, tile = _list_entries(file)[series]
        image = file.images[index]
        axes = list(image.dims)
        pixels = _open_pixels(path, index, image)
    wavelength_axes = {"λ", "Λ"} & set(axes)  # emission and excitation
    if wavelength_axes and "C" not in axes:
        axes[axes.index(min(wavelength_axes))] = "C"
    if tile is not None:
        pixels = IndexedArray(pixels, {axes.index("M"): tile})
        axes.remove("M")
    return build_stored_image([pixels], axes, _parse_lengths(image), _parse_dye_names(image))


def _list_entries(file: liffile.LifFile) -> list[tuple[int, int | None]]:
    """Return the liffile image index and the mosaic tile index of each series of `file`."""
    return [
        (index, tile)
        for index, image in enumerate(file.images)
        if not image.is_flim and "X" in image.dims and {"Y", "Z"} & {*image.dims}
        for tile in (range(image.sizes["M"]) if "M" in image.dims else [None])
    ]


def _open_pixels(path: Path, index: int, image: Any) -> Array:
    block = image.memory_block
    if "S" not in image.dims and block.size == image.nbytes:
        return RawArray(path, block.offset, image.shape, image.dtype)
    # Colour may be stored as BGR and with padded rows, which liffile converts.
    leading_axes = image.dims[: -len(image.frames.frame_dims)]
    read_block = partial(_read_block, index, leading_axes)
    return FileArray(path, image.shape, image.dtype, read_block, len(leading_axes))


def _parse_lengths(image: Any) -> Lengths:
    lengths = {}
    for entry in image.xml_element.iterfind("./Data/Image/*/Dimensions/DimensionDescription"):
        axis = _AXES_BY_DIMENSION_ID.get(entry.get("DimID"))
        if axis is None or entry.get("Unit") != "m":
            continue
        pixel_count = int(entry.get("NumberOfElements"))
        if pixel_count > 1:
            # Length is the distance between the centres of the first and last pixels.
            extent = abs(parse_number(entry.get("Length")))
            lengths[axis] = convert_to_micrometres(extent / (pixel_count - 1))
    return lengths


def _parse_dye_names(image: Any) -> list[str]:
    """Return the dye of each channel of `image`, or else of each detection band that has one."""
    channels = image.xml_element.findall("./Data/Image/*/Channels/ChannelDescription")
    channels.sort(key=lambda channel: int(channel.get("BytesInc")))
    dyes = [channel.findtext("ChannelProperty[Key='DyeName']/Value") for channel in channels]
    if not all(dyes):
        band_path = "./Data/Image/Attachment/ATLConfocalSettingDefinition//MultiBand"
        dyes = [band.get("DyeName") for band in image.xml_element.iterfind(band_path)]
    return [dye.removeprefix("Leica/") for dye in dyes if dye]


def _read_block(
    image_index: int, axes: tuple[str, ...], path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    coordinates = tuple(zip(axes, index, strict=True))
    return _read_frame(path, get_file_state(path), image_index, coordinates)[region]


@lru_cache(maxsize=1)
def _read_frame(
    path: Path, file_state: Hashable, image_index: int, coordinates: tuple[tuple[str, int], ...]
) -> NDArray[Any]:
    with liffile.LifFile(path) as file:
        image: Any = file.images[image_index]
        return np.asarray(image.frame(**dict(coordinates)))
