"""Read one level of a TIFF image by the fastest method that its layout allows."""

from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFile, TiffPageSeries

from ...core.errors import convert_read_errors
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region
from .ome_xml import OmeImage, parse_ome_images
from .stored import RawArray
from .tiff_values import build_lookup_table

_BAND_BYTES = 2**24


class TiffAddress(NamedTuple):
    """Identifies a level. `ome_index` indexes the OME-XML's images, and `series` tifffile's."""

    path: Path
    file_state: Hashable
    ome_index: int | None
    series: int
    level: int


def open_tiff(path: Path, ome: OmeImage | None) -> TiffFile:
    """Open `path` with `ome` as its only series, or with all its series if `ome` is None."""
    if ome is None:
        return TiffFile(path)
    return TiffFile(path, omexml=ome.build_xml(), is_mmstack=False)


class TiffLevel(LazyArray):
    """One level of a TIFF image. It has no file handle, so each process opens the file itself."""

    def __init__(self, address: TiffAddress, series: TiffPageSeries) -> None:
        page = series.keyframe
        self.address = address
        self.stored_shape = series.shape
        self.raw_array = None
        if not series.is_multifile and not series.transform and series.dataoffset is not None:
            dtype = np.dtype(page.parent.byteorder + series.dtype.char)
            self.raw_array = RawArray(address.path, series.dataoffset, series.shape, dtype)
        self.band_height = _compute_band_height(series)
        self.lookup_table = build_lookup_table(series)
        # The number of axes that index pages, if the first page can be decoded without the others.
        is_paged = series.shape[-page.ndim :] == page.shape and not series.transform
        self.page_axis_count = series.ndim - page.ndim if is_paged else 0
        if self.lookup_table is None:
            super().__init__(series.shape, series.dtype)
        else:
            super().__init__(series.shape + self.lookup_table.shape[1:], self.lookup_table.dtype)

    def read_region(self, region: Region) -> NDArray[Any]:
        stored_ndim = len(self.stored_shape)
        with convert_read_errors(self.address.path):
            block = self._read_stored_values(region[:stored_ndim])
        if self.lookup_table is not None:
            block = self.lookup_table[block][(..., *region[stored_ndim:])]
        return block

    def _read_stored_values(self, region: Region) -> NDArray[Any]:
        if self.raw_array is not None:
            return self.raw_array.read_region(region)
        full_region = tuple(slice(0, length) for length in self.stored_shape)
        first_page = (slice(0, 1),) * self.page_axis_count + full_region[self.page_axis_count :]
        if region in (full_region, first_page):
            with _reopen_tiff(self.address) as tiff:
                level = tiff.series[self.address.series].levels[self.address.level]
                pixels = level.asarray() if region == full_region else tiff.asarray(0, series=level)
            return pixels.reshape([span.stop for span in region])
        if self.band_height is None:
            return np.asarray(_open_as_zarr(self.address)[region])
        rows = region[0]
        height = self.band_height
        blocks = []
        for top in range(rows.start // height * height, rows.stop, height):
            band = _read_band(self.address, top, height)
            blocks.append(band[max(rows.start - top, 0) : rows.stop - top, *region[1:]])
        return np.concatenate(blocks)


def _reopen_tiff(address: TiffAddress) -> TiffFile:
    if address.ome_index is None:
        return open_tiff(address.path, None)
    with TiffFile(address.path) as tiff:
        return open_tiff(address.path, parse_ome_images(tiff, address.path)[address.ome_index])


def _compute_band_height(series: TiffPageSeries) -> int | None:
    """Return how many rows to decode and cache at once, if `series` is one page in strips."""
    page = series.keyframe
    if page.is_tiled or series.axes[0] != "Y" or series.shape != page.shape:
        return None
    row_count = _BAND_BYTES * page.imagelength // page.nbytes
    return max(row_count // page.rowsperstrip, 1) * page.rowsperstrip


@lru_cache(maxsize=16)
def _read_band(address: TiffAddress, top: int, height: int) -> NDArray[Any]:
    return np.asarray(_open_as_zarr(address)[top : top + height])


@lru_cache(maxsize=16)
def _open_as_zarr(address: TiffAddress) -> Array:
    import zarr

    from .tiff_store import ByteRangeStore

    with _reopen_tiff(address) as tiff:
        store = tiff.series[address.series].aszarr(level=address.level)
    return zarr.open_array(ByteRangeStore(store), mode="r")
