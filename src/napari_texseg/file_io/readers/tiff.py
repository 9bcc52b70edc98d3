"""Read TIFF files with tifffile, including slides, multi-file OME-TIFF, LSM and GeoTIFF."""

import itertools
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tifffile import PHOTOMETRIC, TiffFile, TiffPageSeries

from ...core.errors import InputError
from ...core.fingerprints import get_file_state
from ...core.image.raster import Array
from ...core.image.units import convert_length
from ..calibration import Calibration, parse_number
from ..refs import ImageRef
from ..similarity import SIMILARITY_THRESHOLD, compute_similarity
from . import tiff_metadata
from .ome_xml import OmeImage, parse_ome_images
from .sidecars import apply_sidecars
from .stored import IndexedArray, StoredImage, is_preview, normalise_channel_names
from .tiff_pixels import TiffAddress, TiffLevel, open_tiff
from .tiff_segments import build_segment_mask_factory, check_segments, check_tile_overlap
from .tiff_values import RgbFromYCbCr, describe_unapplied_calibration, is_decoded_as_ycbcr

_SLIDE_KINDS = ("svs", "ndpi", "scn", "bif", "qpi", "philips", "trestle")
_STAGE_AXES = {"lsm": "PM", "mmstack": "R", "ndtiff": "R"}
_GDAL_TAGS = (33550, 33922, 34264, 34735, 42112, 42113)
_MAX_COMPARED_AREA = 2**24


class _ImageEntry(NamedTuple):
    """One image: some `levels` of a tifffile `series`, at an index along each stage axis."""

    series: int
    levels: list[int]
    position: dict[int, int]
    is_preview: bool


def list_series(path: Path) -> list[ImageRef]:
    """List the images with a plane in `path`. A multi-file image is listed by its first file."""
    with TiffFile(path) as tiff:
        if images := parse_ome_images(tiff, path):
            refs = [
                ImageRef(image.files[0], index, image.title)
                for index, image in enumerate(images)
                if path in image.files
            ]
            return [ref for ref in refs if not is_preview(ref.title)] or refs
        return [
            ImageRef(path, index, tiff.series[entry.series].name)
            for index, entry in enumerate(_list_entries(tiff))
            if not entry.is_preview
        ]


def open_image(path: Path, series: int) -> StoredImage:
    """Open image `series` of `path`, which may be an unlisted preview."""
    with TiffFile(path) as tiff:
        images = parse_ome_images(tiff, path)
        if not images:
            return _open_entry(tiff, path, _list_entries(tiff)[series], None, None)
    ome = images[series]
    if missing_names := [file.name for file in ome.files if not file.is_file()]:
        raise InputError(f"its planes are in several files, and {missing_names[0]} is missing")
    if path not in ome.files:
        return open_image(ome.files[0], series)
    with open_tiff(path, ome) as tiff:
        if len(images) > 1 and tiff.series[0].kind != "ome":
            raise InputError("its pages do not match its OME-XML, so it is probably truncated")
        entry = _ImageEntry(0, list(range(len(tiff.series[0].levels))), {}, False)
        image = _open_entry(tiff, path, entry, ome, series)
    files = dict.fromkeys([*ome.files, ome.metadata_file, *image.files])
    return replace(image, files=tuple(files))


def _open_entry(
    tiff: TiffFile, path: Path, entry: _ImageEntry, ome: OmeImage | None, ome_index: int | None
) -> StoredImage:
    series = tiff.series[entry.series]
    page = series.levels[entry.levels[0]].keyframe
    check_segments(tiff, series)
    check_tile_overlap(tiff, page)
    if is_decoded_as_ycbcr(page) and page.is_subsampled:
        return _open_subsampled_page(path, series)
    address = TiffAddress(path.absolute(), get_file_state(path), ome_index, entry.series, 0)
    stored_levels = [
        TiffLevel(address._replace(level=index), series.levels[index]) for index in entry.levels
    ]
    levels: list[Array] = list(stored_levels)
    if is_decoded_as_ycbcr(page):
        levels = [RgbFromYCbCr(level, series.axes.index("S"), page) for level in levels]
    if entry.position:
        levels = [IndexedArray(level, entry.position) for level in levels]
    shape = levels[0].shape
    axes = _convert_axes(tiff, series, stored_levels[0].shape)
    if axes is not None:
        axes = "".join(axis for index, axis in enumerate(axes) if index not in entry.position)
    sizes, unit = tiff_metadata.read_pixel_size(tiff, page, ome)
    origin = {}
    if ome and unit:
        for axis, (position, position_unit) in ome.origin.items():
            origin[axis] = convert_length(parse_number(position), position_unit, unit)
    channel_names = tiff_metadata.read_channel_names(tiff, ome)
    has_gdal_tags = any(code in page.tags for code in _GDAL_TAGS)
    # GDAL omits the segments that contain only zeros or the no-data value.
    masked_levels = [] if has_gdal_tags else [series.levels[index] for index in entry.levels]
    calibration = Calibration(
        shape,
        axes,
        sizes,
        unit,
        origin=origin,
        channel_names=normalise_channel_names(channel_names, axes, shape),
        content_rows=tiff_metadata.read_content_rows(tiff, page),
        valid_mask_factory=build_segment_mask_factory(masked_levels),
        is_recoded=stored_levels[0].lookup_table is not None or is_decoded_as_ycbcr(page),
        notes=describe_unapplied_calibration(series),
    )
    # ImageJ labels the planes of any stack as slices.
    is_imagej_stack = series.kind == "imagej" and axes in ("ZYX", "ZYXS")
    may_be_planes = is_imagej_stack and "spacing" not in (tiff.imagej_metadata or {})
    image = StoredImage(calibration, levels, may_have_bar=True, may_be_planes=may_be_planes)
    if page.index != 0:  # GDAL describes only the first page
        return image
    has_mask = any(other.keyframe.is_mask for other in tiff.series)
    return apply_sidecars(image, path, has_mask or has_gdal_tags)


def _open_subsampled_page(path: Path, series: TiffPageSeries) -> StoredImage:
    """Open YCbCr with chroma subsampling through GDAL. tifffile decodes that only from JPEG."""
    page = series.keyframe
    if page.index != 0 or series.shape != page.shape:
        raise InputError("it has several pages of YCbCr with chroma subsampling. Save it as RGB")
    from . import gdal

    image = gdal.open_image(path, 0)
    if image.calibration.georeference is not None:
        return image
    sizes, unit = tiff_metadata.read_pixel_size(page.parent, page, None)
    return image.replace_calibration(pixel_size=sizes, unit=unit)


def _list_entries(tiff: TiffFile) -> list[_ImageEntry]:
    """Split the series of `tiff` by stage position, and split those misdetected as pyramids."""
    entries: list[_ImageEntry] = []
    detached_levels: list[_ImageEntry] = []
    for index, series in enumerate(tiff.series):
        levels = list(range(len(series.levels)))
        is_auxiliary = is_preview(series.name) or (index > 0 and _is_auxiliary(series, tiff))
        if series.kind == "generic" and not _is_pyramid(series):
            detached_levels += [_ImageEntry(index, [level], {}, False) for level in levels[1:]]
            levels = [0]
        stage_letters = _STAGE_AXES.get(str(series.kind), "")
        stage_axes = [axis for axis, letter in enumerate(series.axes) if letter in stage_letters]
        for indices in itertools.product(*(range(series.shape[axis]) for axis in stage_axes)):
            position = dict(zip(stage_axes, indices, strict=True))
            entries.append(_ImageEntry(index, levels, position, is_auxiliary))
    if all(entry.is_preview for entry in entries):
        entries = [entry._replace(is_preview=False) for entry in entries]
    return entries + detached_levels


def _is_auxiliary(series: TiffPageSeries, tiff: TiffFile) -> bool:
    """Return whether `series` is a mask or a preview of the first series of `tiff`."""
    return (
        series.keyframe.is_reduced
        or series.keyframe.is_mask
        or (series.kind in _SLIDE_KINDS and series.kind != "scn")
        or _is_thumbnail(series, tiff.series[0])
    )


def _is_pyramid(series: TiffPageSeries) -> bool:
    return all(
        level.keyframe.is_reduced or level.keyframe.is_tiled or _is_thumbnail(level, series)
        for level in series.levels[1:]
    )


def _is_thumbnail(small: TiffPageSeries, large: TiffPageSeries) -> bool:
    """Return whether `small` is a downsampled copy of `large`, by shape and content."""
    pages = (small.keyframe, large.keyframe)
    small_area, large_area = (page.imagelength * page.imagewidth for page in pages)
    if 3 * small_area > large_area:
        return False
    small_ratio, large_ratio = (page.imagelength / page.imagewidth for page in pages)
    if not 0.8 < small_ratio / large_ratio < 1.25:
        return False
    if large_area > _MAX_COMPARED_AREA:
        return True
    greys = [page.asarray().reshape(page.shaped).mean((0, 1, 4), np.float32) for page in pages]
    return compute_similarity(*greys) > 3 * SIMILARITY_THRESHOLD


def _convert_axes(tiff: TiffFile, series: TiffPageSeries, shape: tuple[int, ...]) -> str | None:
    """Return the axes of `series` as ``TZYXCS`` letters, or None if a stack's axis is unnamed.

    `shape` has an additional last axis if a palette expands the values to RGB.
    """
    page = series.keyframe
    letters = {axis: axis if axis in "ZYXCS" else "T" for axis in series.axes}
    is_stack = any(
        axis in "IQ" and length > 1 for axis, length in zip(series.axes, series.shape, strict=True)
    )
    if is_stack:
        # Untagged pages of several sizes are not a volume, though tifffile stacks equal sizes.
        entries = _list_entries(tiff) if series.kind == "generic" else None
        if entries is None or sum(not entry.is_preview for entry in entries) == 1:
            return None
    if series.kind in _SLIDE_KINDS:
        letters["Z"] = "T"  # focal planes of one thin section
    if "S" in letters:
        is_colour = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
        has_alpha = len(page.extrasamples) == 1 and page.extrasamples[0] > 0
        # tifffile writes any four planes as RGBA unless it is given their axes.
        is_guessed = series.kind == "shaped" and "axes" not in (tiff.shaped_metadata or [{}])[0]
        if is_guessed and page.planarconfig == 2 and is_colour and has_alpha:
            return None
        if page.samplesperpixel != (3 if is_colour else 1) + has_alpha:
            letters["S"] = "C"
    return "".join(letters[axis] for axis in series.axes) + "S" * (len(shape) - series.ndim)
