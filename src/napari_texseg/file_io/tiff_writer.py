"""The OME-TIFF writer, with the calibration tags that Fiji, QuPath and GIS programs read."""

import itertools
import math
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from ..core.image.raster import Raster
from ..core.image.units import UNITS, convert_length
from ..core.legend import Classes
from ..core.parallel import Progress, split_range
from .calibration import Calibration
from .pyramid_buffer import SOFTWARE_NAME, build_palette

MAX_UNTILED_AREA = 2**26
"""Larger planes are written as tiled pyramids, which Fiji opens only through Bio-Formats."""

_TILE_SIZE = 512
_DESCRIPTION_TAG = 270
_MAKE_TAG = 271
_GDAL_NODATA_TAG = 42113


def write_tiff(
    path: Path,
    levels: Sequence[Raster],
    classes: Classes | None,
    source: Calibration | None,
    progress: Progress,
) -> None:
    """Write the `levels` of a `PyramidBuffer` to `path`, in bounded memory.

    `classes` supplies the names and the palette, and `source` the origin and the georeference.
    """
    finest = levels[0]
    is_tiled = math.prod(finest.shape[-2:]) > MAX_UNTILED_AREA
    if not is_tiled:
        levels = levels[:1]
    total_count = sum(math.prod(level.data.shape) for level in levels)
    written_count = 0

    def report_progress(blocks: Iterator[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        nonlocal written_count
        for block in blocks:
            written_count += block.size
            progress("Writing", written_count / total_count)
            yield block

    finest_options = _build_metadata_options(finest, classes, source)
    finest_options["subifds"] = len(levels) - 1 if len(levels) > 1 else None
    is_bigtiff = total_count * finest.data.dtype.itemsize > 2**31
    with tifffile.TiffWriter(path, bigtiff=is_bigtiff, ome=True) as tiff:
        for level in levels:
            level_options = finest_options if level is finest else {"subfiletype": 1}
            tiff.write(
                report_progress(_iter_tiles(level) if is_tiled else _iter_pages(level)),
                shape=level.data.shape,
                dtype=level.data.dtype,
                tile=(_TILE_SIZE, _TILE_SIZE) if is_tiled else None,
                compression="zlib",
                compressionargs={"level": 1},
                buffersize=2**24,
                **_build_colour_options(level, classes),
                **level_options,
            )
    if any(tag[0] == _MAKE_TAG for tag in finest_options["extratags"]):
        _retag_imagej_description(path)


def _retag_imagej_description(path: Path) -> None:
    """Turn the Make tag in `path` into a second ImageDescription tag.

    tifffile writes no tag twice, so ImageJ's description is written under the next tag code.
    """
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.filehandle.seek(tiff.pages.first.tags[_MAKE_TAG].offset)
        tiff.filehandle.write(struct.pack(f"{tiff.byteorder}H", _DESCRIPTION_TAG))


def _iter_pages(level: Raster) -> Iterator[NDArray[Any]]:
    data = level.data
    if data.ndim == 2:
        yield np.asarray(data[:, :])
        return
    # Read several pages at once, because one chunk may span them.
    batch_size = min(16, MAX_UNTILED_AREA // math.prod(data.shape[-2:]))
    for leading_index in np.ndindex(*data.shape[:-3]):
        for pages in split_range(data.shape[-3], batch_size):
            yield from np.asarray(data[(*leading_index, pages)])


def _iter_tiles(level: Raster) -> Iterator[NDArray[Any]]:
    *leading_shape, height, width = level.data.shape
    strips = itertools.product(np.ndindex(*leading_shape), split_range(height, _TILE_SIZE))
    for leading_index, rows in strips:
        strip = np.asarray(level.data[(*leading_index, rows)])
        for columns in split_range(width, _TILE_SIZE):
            yield strip[:, columns]


def _build_colour_options(level: Raster, classes: Classes | None) -> dict[str, Any]:
    if classes is None or level.data.dtype != np.uint8:
        return {"photometric": "minisblack"}
    return {"photometric": "palette", "colormap": build_palette(classes, 256).T * np.uint16(257)}


def _build_metadata_options(
    raster: Raster, classes: Classes | None, source: Calibration | None
) -> dict[str, Any]:
    """Return the `TiffWriter.write` keywords with the metadata of the finest level, `raster`."""
    ome: dict[str, Any] = {"axes": raster.axes, "Creator": SOFTWARE_NAME}
    tags: list[tuple[Any, ...]] = []
    options: dict[str, Any] = {"metadata": ome, "software": SOFTWARE_NAME, "extratags": tags}
    if classes is not None:
        names = [_replace_control_characters(name) for name in classes.names]
        if "C" in raster.axes:
            ome["Channel"] = {"Name": names}
        else:
            ome["MapAnnotation"] = dict(zip(map(str, classes.ids), names, strict=True))
    if raster.spacing is not None and raster.unit in UNITS:
        # QuPath accepts the pixel size only in micrometres.
        for axis, size in zip(raster.spatial_axes, raster.spacing, strict=True):
            ome[f"PhysicalSize{axis}"] = convert_length(size, raster.unit, "µm")
            ome[f"PhysicalSize{axis}Unit"] = "µm"
        if source is not None and (origin := source.compute_origin(raster)):
            plane_count = math.prod(raster.data.shape[:-2])
            ome["Plane"] = _build_plane_entries(origin, raster.unit, plane_count)
        # Fiji's built-in reader ignores the OME-XML, and takes the pixel size from these tags.
        xy_spacing = raster.spacing[:-3:-1]
        pixels_per_cm = [1 / convert_length(size, raster.unit, "cm") for size in xy_spacing]
        if max(pixels_per_cm) < 2**32:
            options |= {"resolution": pixels_per_cm, "resolutionunit": "centimeter"}
    if raster.data.ndim > 2 and not {"C", "Z"} <= set(raster.axes):
        description = _build_imagej_description(raster, "resolution" in options)
        tags.append((_MAKE_TAG, "s", None, description, True))
    if source is not None and source.georeference is not None:
        tags.extend(source.georeference.build_tiff_tags())
        if "C" not in raster.axes:
            tags.append((_GDAL_NODATA_TAG, "s", None, "0", True))
    return options


def _replace_control_characters(text: str) -> str:
    """Replace the unprintable characters of `text` by spaces, as XML cannot encode most of them."""
    return "".join(character if character.isprintable() else " " for character in text)


def _build_plane_entries(
    origin: dict[str, float], unit: str, plane_count: int
) -> list[dict[str, float | str]]:
    """Return the `plane_count` entries that OME requires. The first has `origin`, in µm."""
    entries: list[dict[str, float | str]] = [{} for _ in range(plane_count)]
    for axis, position in origin.items():
        entries[0][f"Position{axis}"] = convert_length(position, unit, "µm")
    for axis in origin:
        entries[0][f"Position{axis}Unit"] = "µm"
    return entries


def _build_imagej_description(raster: Raster, has_resolution: bool) -> str:
    """Return a second description, as Micro-Manager writes, with the Z and T axes of `raster`.

    ImageJ reads it without Bio-Formats. It includes the unit if the file `has_resolution` tags.
    """
    lengths = dict(zip(raster.axes, raster.data.shape, strict=True))
    entries: dict[str, object] = {"ImageJ": "1.11a", "images": math.prod(raster.data.shape[:-2])}
    for axis, key in {"C": "channels", "Z": "slices", "T": "frames"}.items():
        if axis in lengths:
            entries[key] = lengths[axis]
    entries["hyperstack"] = "true"
    if has_resolution and raster.spacing and raster.unit:
        entries["unit"] = "cm"  # the unit of the resolution tags
        if "Z" in lengths:
            entries["spacing"] = convert_length(raster.spacing[0], raster.unit, "cm")
    return "".join(f"{key}={value}\n" for key, value in entries.items())
