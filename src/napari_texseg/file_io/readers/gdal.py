"""Read JPEG 2000, ERDAS and ENVI files, and any image's georeference and mask, with rasterio."""

import math
import threading
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import DatasetReader
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region
from ...core.image.regions import get_region_shape
from ..calibration import convert_to_common_unit
from ..georeference import MAP_UNIT, Georeference
from .stored import (
    FileArray,
    IndexedArray,
    StoredImage,
    build_stored_image,
    check_file_size,
    normalise_channel_names,
)

# Other drivers are disabled, because some fetch URLs that a file refers to.
_DRIVERS = ["GTiff", "JP2OpenJPEG", "HFA", "ENVI", "EHdr", "PNG", "JPEG", "BMP", "GIF", "WEBP"]
_RGB_BANDS = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
_MAX_SINGLE_LEVEL_AREA = 2**26
_NOTES_BY_UNIT = {
    None: ("Its georeference has no pixel size in a unit of length, so its areas are in pixels.",),
    MAP_UNIT: ("It specifies no projection, so the unit of its pixel size is unknown.",),
}

_lock = threading.Lock()


def open_image(path: Path, series: int) -> StoredImage:
    """Open the bands of `path`. A large image has its overviews as pyramid levels."""
    with _open_dataset(path) as dataset:
        _check_raw_file_size(dataset, path)
        factors = [1]
        if dataset.height * dataset.width > _MAX_SINGLE_LEVEL_AREA:
            factors += dataset.overviews(1)
        has_rgb_bands = list(dataset.colorinterp[:3]) == _RGB_BANDS
        is_colour = has_rgb_bands and dataset.count == 3 + _has_alpha(dataset)
        dtype = np.result_type(*dataset.dtypes)
        levels = []
        for factor in factors:
            shape = (math.ceil(dataset.height / factor), math.ceil(dataset.width / factor))
            read_block = partial(_read_block, shape)
            levels.append(FileArray(path, (*shape, dataset.count), dtype, read_block))
    image = build_stored_image(levels, "YXS" if is_colour else "YXC", {})
    return apply_gdal_metadata(replace(image, may_have_bar=True), path)


def apply_gdal_metadata(image: StoredImage, path: Path) -> StoredImage:
    """Return `image` with the georeference, pixel size, bands and mask GDAL finds for `path`."""
    with _open_dataset(path) as dataset:
        has_alpha = _has_alpha(dataset)
        image = _apply_band_metadata(_apply_band_scaling(image, dataset), dataset, has_alpha)
        files = [Path(name) for name in dataset.files]
        has_mask = any(
            MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags
            for flags in dataset.mask_flag_enums
        )
        if has_alpha or has_mask:
            create_mask = partial(_create_valid_mask, path.absolute(), has_alpha)
            image = image.replace_calibration(valid_mask_factory=create_mask)
        points, crs = dataset.gcps if dataset.transform.is_identity else ([], dataset.crs)
        if not crs and (projection_file := path.with_suffix(".prj")).is_file():
            crs = rasterio.CRS.from_wkt(projection_file.read_text())
            files.append(projection_file)
        image = replace(image, files=tuple(files))
        if dataset.transform.is_identity and not points:
            return image
        georeference = Georeference(
            crs.to_wkt() if crs else None,
            tuple(dataset.transform)[:6],
            tuple((point.row, point.col, point.x, point.y, point.z or 0.0) for point in points),
        )
        lengths = georeference.compute_pixel_size(dataset.height, dataset.width)
    sizes, unit = convert_to_common_unit(lengths)
    image = image.replace_calibration(
        georeference=georeference,
        pixel_size=sizes,
        unit=unit,
        notes=(*image.calibration.notes, *_NOTES_BY_UNIT.get(unit, ())),
    )
    return replace(image, may_have_bar=False)


def _open_dataset(path: Path) -> DatasetReader:
    # Images without a georeference are expected here.
    ignore_warning = warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning)
    with _lock, ignore_warning, rasterio.Env():
        try:
            return DatasetReader(str(path.absolute()), driver=_DRIVERS)
        except RasterioIOError as error:
            if "not recognized" not in str(error):
                raise
            raise InputError("its format is unknown, or its header file is missing") from None


def _check_raw_file_size(dataset: DatasetReader, path: Path) -> None:
    """Raise `InputError` if the raw file `path` is truncated, which GDAL would fill with zeros."""
    header = dataset.tags(ns="ENVI")
    if dataset.driver == "ENVI" and header.get("file_compression", "0") == "0":
        byte_count = dataset.count * math.prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
        check_file_size(path, int(header.get("header_offset", 0)) + byte_count)


class _ScaledArray(LazyArray):
    """``source * scales + offsets``, where `scales` and `offsets` broadcast to `source`."""

    def __init__(self, source: Array, scales: NDArray[Any], offsets: NDArray[Any]) -> None:
        super().__init__(source.shape, scales.dtype)
        self.source = source
        self.scales = scales
        self.offsets = offsets

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.array(self.source[region], self.dtype)
        block *= np.broadcast_to(self.scales, self.shape)[region]
        block += np.broadcast_to(self.offsets, self.shape)[region]
        return block


def _apply_band_scaling(image: StoredImage, dataset: DatasetReader) -> StoredImage:
    """Return `image` in physical values, by the scale and offset of each band of `dataset`."""
    if set(dataset.scales) == {1} and set(dataset.offsets) == {0}:
        return image
    finest = image.levels[0]
    # Without named axes, the bands are the samples of the TIFF page.
    is_planar = dataset.interleaving == Interleaving.band
    axes = image.calibration.axes or ("SYX" if is_planar else "YXS").rjust(finest.ndim, "T")
    band_shape = [dataset.count if axis in "CS" else 1 for axis in axes[-finest.ndim :]]
    dtype = np.result_type(finest.dtype, np.float32)
    scales = np.array(dataset.scales, dtype).reshape(band_shape)
    offsets = np.array(dataset.offsets, dtype).reshape(band_shape)
    levels = [_ScaledArray(level, scales, offsets) for level in image.levels]
    return replace(image.replace_calibration(is_recoded=True), levels=levels)


def _has_alpha(dataset: DatasetReader) -> bool:
    """Return whether the last band of `dataset` is opacity.

    GDAL marks any fourth 8-bit band as alpha, even near infrared, so its values are sampled.
    """
    if dataset.count == 1 or dataset.colorinterp[-1] != ColorInterp.alpha:
        return False
    if dataset.transform.is_identity or dataset.count != 4 or dataset.dtypes[-1] != "uint8":
        return True
    windows = [
        Window(dataset.width * index // 4, dataset.height * index // 4, 64, 64)
        for index in range(4)
    ]
    values = np.concatenate([dataset.read(4, window=window).ravel() for window in windows])
    translucent = values[(values > 0) & (values < 255)]
    return bool(len(translucent) <= np.sum(values == 255) or len(np.unique(translucent)) < 8)


def _apply_band_metadata(
    image: StoredImage, dataset: DatasetReader, has_alpha: bool
) -> StoredImage:
    """Return `image` with the band names of `dataset`, and without an alpha channel."""
    axes = image.calibration.axes or ""
    if dataset.count == 4 and not has_alpha:
        axes = axes.replace("S", "C")
    band_axis = axes.find("C")
    if band_axis < 0 or image.calibration.shape[band_axis] != dataset.count:
        return image
    levels = image.levels
    band_count = dataset.count - has_alpha
    if has_alpha:
        bands = list(range(band_count)) if band_count > 1 else 0
        levels = [IndexedArray(level, {band_axis: bands}) for level in levels]
        if band_count == 1:
            axes = axes.replace("C", "")
    names = [
        description or (interpretation.name if interpretation in _RGB_BANDS else "")
        for description, interpretation in zip(
            dataset.descriptions, dataset.colorinterp, strict=True
        )
    ]
    shape = levels[0].shape
    channel_names = normalise_channel_names(names[:band_count], axes, shape)
    image = image.replace_calibration(shape=shape, axes=axes, channel_names=channel_names)
    return replace(image, levels=levels)


def _build_window_options(
    dataset: DatasetReader, shape: tuple[int, ...], region: Region
) -> dict[str, Any]:
    """Return the keywords with which `dataset` reads `region` of the level that has `shape`."""
    y_factor = dataset.height / shape[0]
    x_factor = dataset.width / shape[1]
    height, width = get_region_shape(region[:2])
    window = Window(
        region[1].start * x_factor, region[0].start * y_factor, width * x_factor, height * y_factor
    )
    return {"window": window, "out_shape": (height, width)}


def _read_block(
    shape: tuple[int, ...], path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    with _open_dataset(path) as dataset:
        options = _build_window_options(dataset, shape, region)
        bands: NDArray[Any] = dataset.read(dataset.indexes[region[2]], **options)
    return np.moveaxis(bands, 0, -1)


def _create_valid_mask(path: Path, has_alpha: bool, shape: tuple[int, ...]) -> FileArray:
    return FileArray(path, shape, bool, partial(_read_mask_block, has_alpha, shape))


def _read_mask_block(
    has_alpha: bool, shape: tuple[int, ...], path: Path, index: tuple[int, ...], region: Region
) -> NDArray[np.bool_]:
    with _open_dataset(path) as dataset:
        options = _build_window_options(dataset, shape, region)
        is_shared = MaskFlags.per_dataset in dataset.mask_flag_enums[0]
        band_count = 1 if is_shared else dataset.count - has_alpha
        masks = dataset.read_masks(dataset.indexes[:band_count], **options) > 0
        # 0 and 255 may be measurements in one band, but a value such as -9999 never is.
        is_valid: NDArray[np.bool_] = masks.any(0) if dataset.nodata in (0, 255) else masks.all(0)
        if has_alpha:  # GDAL applies alpha only after one band or three
            is_valid &= dataset.read(dataset.count, **options) > 0
        return is_valid
