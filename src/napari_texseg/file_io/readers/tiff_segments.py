"""Validate the tiles or strips of a TIFF image, and mask those that its writer omitted."""

import math
import re
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, TIFF, TiffFile, TiffPage, TiffPageSeries

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Region
from ...core.image.regions import get_region_shape
from ..calibration import MaskFactory, parse_number

_XMP_TAG = 700
# The most bytes that one encoded byte can yield, by the longest run that each format can code.
_MAX_COMPRESSION_RATIOS: dict[int, int] = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 64,
    COMPRESSION.DEFLATE: 1032,
    COMPRESSION.ADOBE_DEFLATE: 1032,
    COMPRESSION.LZW: 4096,
}
# Zstandard's limit. Some codecs have none, so it only applies above _MAX_UNCHECKED_BYTES.
_DEFAULT_MAX_COMPRESSION_RATIO = 2**15
_MAX_UNCHECKED_BYTES = 2**28
_STREAM_COMPRESSIONS = {*_MAX_COMPRESSION_RATIOS, COMPRESSION.ZSTD} - {COMPRESSION.NONE}
_MAX_DECODED_STRIP_BYTES = 2**18


class _SegmentGrid(NamedTuple):
    """Which segments of a level are stored, and the height and width of a segment and the level."""

    is_stored: NDArray[np.bool_]
    segment_shape: tuple[int, int]
    level_shape: tuple[int, int]


def check_segments(tiff: TiffFile, series: TiffPageSeries) -> None:
    """Raise `InputError` if `series` lacks pixel data, which tifffile would fill with zeros."""
    if series.dataoffset is not None and not series.is_multifile:
        is_complete = series.dataoffset + series.nbytes <= tiff.filehandle.size
    else:
        is_complete = all(_has_all_segments(level) for level in series.levels)
    if series.kind in ("generic", "uniform") and (end := tiff.pages.next_page_offset) is not None:
        tiff.filehandle.seek(end)
        offset_bytes = tiff.filehandle.read(tiff.tiff.offsetsize)
        (next_offset,) = struct.unpack(tiff.tiff.offsetformat, offset_bytes)
        is_complete &= next_offset == 0
        plane_count = math.prod(series.shape) // series.keyframe.size
        is_complete &= plane_count >= (tiff.imagej_metadata or {}).get("images", 0)
    if not is_complete:
        raise InputError("part of its pixel data is missing, so it is probably truncated")


def check_tile_overlap(tiff: TiffFile, page: TiffPage) -> None:
    """Raise `InputError` if the tiles of `page` overlap, because tifffile does not stitch them."""
    trestle_overlaps = str((tiff.trestle_metadata or {}).get("OverlapsXY", ""))
    xmp = "".join(str(other.tags.valueof(_XMP_TAG, "")) for other in (tiff.pages.first, page))
    joints = "".join(re.findall(r"<TileJointInfo\b[^>]*>", xmp))
    ventana_overlaps = re.findall(r"Overlap[XY]\s*=\s*\\?[\"']([-+.\d]+)", joints)
    if re.search("[1-9]", trestle_overlaps):
        format_name = "Trestle"
    elif any(map(parse_number, ventana_overlaps)):
        format_name = "Ventana BIF"
    else:
        return
    if page.is_tiled:
        raise InputError(
            f"it is a {format_name} slide with overlapping tiles, whose overlaps would be counted "
            "twice. Export it as a stitched OME-TIFF, for example from QuPath"
        )


def build_segment_mask_factory(levels: Sequence[TiffPageSeries]) -> MaskFactory | None:
    """Return a factory of masks that are False where every page omits a segment, if any does."""
    grids = [_build_segment_grid(level) for level in levels]
    if all(grid is None for grid in grids):
        return None
    return partial(_create_segment_mask, grids)


def _get_segment_shape(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _has_all_segments(level: TiffPageSeries) -> bool:
    """Return whether all segments are inside the file. Raise if the header needs more data."""
    keyframe = level.keyframe
    required_count = math.prod(keyframe.chunked)
    segment_bytes = _compute_segment_bytes(keyframe)
    is_large = segment_bytes > _MAX_UNCHECKED_BYTES
    default_ratio = _DEFAULT_MAX_COMPRESSION_RATIO if is_large else math.inf
    max_ratio = _MAX_COMPRESSION_RATIOS.get(keyframe.compression, default_ratio)
    header = f"its header declares {keyframe.imagewidth} x {keyframe.imagelength} pixels"
    segment_name = "tiles" if keyframe.is_tiled else "strips"
    page_count = 0
    for page in level:
        if page is None:
            return False
        page_count += 1
        segment_count = min(len(page.dataoffsets), len(page.databytecounts))
        if segment_count < required_count and not keyframe.is_contiguous:
            raise InputError(
                f"{header} in {required_count} {segment_name}, but it contains only "
                f"{segment_count}, so it is corrupt or truncated"
            )
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
        if max(ends) > page.parent.filehandle.size:
            return False
        max_bytes = max(page.databytecounts)
        if (max_bytes or is_large) and segment_bytes > max_ratio * max_bytes:
            raise InputError(
                f"{header}, which {segment_name} of at most {max_bytes} bytes cannot contain, so "
                "it is corrupt or truncated"
            )
    return page_count > 0 and _is_last_strip_complete(keyframe)


def _is_last_strip_complete(page: TiffPage) -> bool:
    """Return False if the last strip of `page` is small enough to check, and decodes too short."""
    is_stream = page.compression in _STREAM_COMPRESSIONS and page.fillorder == 1
    byte_count = page.databytecounts[-1]
    if page.is_tiled or not is_stream or not 0 < byte_count <= _MAX_DECODED_STRIP_BYTES:
        return True
    file = page.parent.filehandle
    if file.closed:  # tifffile closes the other files of a multi-file image
        return True
    file.seek(page.dataoffsets[-1])
    decoded = TIFF.DECOMPRESSORS[page.compression](file.read(byte_count))
    row_count = (page.imagelength - 1) % page.rowsperstrip + 1
    return len(decoded) * page.rowsperstrip >= _compute_segment_bytes(page) * row_count


def _compute_segment_bytes(page: TiffPage) -> float:
    """Return a lower bound on the decoded size of the first segment of `page`."""
    height, width = _get_segment_shape(page)
    pixel_count = min(height, page.imagelength) * min(width, page.imagewidth)
    sample_count = 1 if page.is_subsampled else page.shaped[-1]
    return pixel_count * sample_count * int(np.min(page.bitspersample)) / 8


def _build_segment_grid(level: TiffPageSeries) -> _SegmentGrid | None:
    """Return the grid of the stored segments of `level`, or None if none is omitted."""
    keyframe = level.keyframe
    if keyframe.is_contiguous or all(keyframe.databytecounts):
        return None
    height, width = _get_segment_shape(keyframe)
    grid_shape = (math.ceil(keyframe.imagelength / height), math.ceil(keyframe.imagewidth / width))
    is_stored = np.zeros(grid_shape, bool)
    for page in filter(None, level):
        byte_counts = page.databytecounts[: math.prod(keyframe.chunked)]
        is_stored |= np.reshape(byte_counts, (-1, *grid_shape)).any(axis=0)
    if is_stored.all():
        return None
    return _SegmentGrid(is_stored, (height, width), (keyframe.imagelength, keyframe.imagewidth))


def _create_segment_mask(
    grids: Sequence[_SegmentGrid | None], shape: tuple[int, ...]
) -> _SegmentMask:
    # Coarser levels store filler pixels where the finest level omits segments.
    applicable_grids = [
        grid
        for index, grid in enumerate(grids)
        if grid is not None and (index == 0 or grid.level_shape == shape)
    ]
    return _SegmentMask(applicable_grids, shape)


class _SegmentMask(LazyArray):
    """A mask of `shape` that is True where all `grids` have a stored segment."""

    def __init__(self, grids: Sequence[_SegmentGrid], shape: tuple[int, ...]) -> None:
        super().__init__(shape, bool)
        self.grids = grids

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.ones(get_region_shape(region), bool)
        for grid in self.grids:
            rows, columns = (
                (2 * np.arange(span.start, span.stop) + 1) * grid_length // (2 * length * step)
                for span, length, grid_length, step in zip(
                    region, self.shape, grid.level_shape, grid.segment_shape, strict=True
                )
            )
            block &= grid.is_stored[rows][:, columns]
        return block
