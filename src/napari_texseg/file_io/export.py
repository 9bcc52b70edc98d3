"""Export labels with their calibration, in the format that the file suffix selects."""

import tempfile
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ..core.atomic import check_parent_directory, write_file_atomically
from ..core.errors import InputError
from ..core.image.lazy import ResampledArray
from ..core.image.raster import Array, Raster, is_lazy
from ..core.label_tiles import iter_label_tiles
from ..core.legend import Classes
from ..core.parallel import Progress, scale_progress
from .calibration import Calibration
from .pyramid_buffer import PyramidBuffer, count_pixels
from .pyramids import compute_downsampling_factors
from .readers.formats import is_zarr
from .tiff_writer import write_tiff

EXPORT_SUFFIXES = (".tif", ".tiff", ".zarr", ".geojson")


def export_labels(
    path: str | PathLike[str],
    labels: Array,
    raster: Raster,
    classes: Classes | None = None,
    *,
    source: Calibration | None = None,
    finest: Raster | None = None,
    progress: Progress | None = None,
) -> None:
    """Write labels atomically as OME-TIFF, OME-Zarr or GeoJSON.

    Parameters
    ----------
    path
        The output path, ending in ``.tif``, ``.tiff``, ``.zarr`` or ``.geojson``. An existing file
        is overwritten.
    labels
        The labels, in memory or lazy.
    raster
        The image that `labels` belong to.
    classes
        The class names and colours, from ``model.classes(n)``.
    source
        The calibration of the image's file. Its georeference and origin are copied to the output.
    finest
        The full-resolution level, if `raster` is a coarser one. TIFF and GeoJSON use its pixels.
    progress
        Called with a stage name and the completed fraction.

    Examples
    --------
    >>> labels = np.ones((48, 64), np.uint8)
    >>> ts.io.export_labels("a.tif", labels, ts.Raster.of(labels, spacing=(2, 2), unit="µm"))
    >>> ts.io.read_image("a.tif").raster.spacing
    (2.0, 2.0)
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix not in EXPORT_SUFFIXES:
        raise InputError(
            f"path must end in one of {', '.join(EXPORT_SUFFIXES)}, but it is '{path.name}'."
        )
    if path.is_dir() and not (suffix == ".zarr" and is_zarr(path)):
        raise InputError(
            f"path '{path}' is an existing directory and not a Zarr store. Choose another name."
        )
    check_parent_directory(path)
    if suffix == ".zarr":
        validate_zarr_georeference(source)
    finest = finest or raster
    dtype = _select_label_dtype(labels, classes)
    with tempfile.TemporaryDirectory(".partial", ".", path.parent) as temporary_directory:
        store_path = Path(temporary_directory, "new")
        is_on_disk = suffix == ".zarr" or is_lazy(labels)
        buffer = create_pyramid_buffer(
            store_path if is_on_disk else None, raster, classes, dtype, source=source
        )
        _copy_labels(labels, raster, buffer, scale_progress(progress, 0, 0.8))
        levels = buffer.finalise_levels(scale_progress(progress, 0.8, 0.9))
        if suffix == ".zarr":
            if path.exists():
                path.rename(Path(temporary_directory, "old"))
            store_path.rename(path)
            return
        progress = scale_progress(progress, 0.9, 1)
        with write_file_atomically(path) as temporary_path:
            if suffix == ".geojson":
                from .outlines import write_outlines

                scale_factors = compute_downsampling_factors(finest, raster)
                write_outlines(temporary_path, levels[0], classes, scale_factors, progress, source)
            else:
                levels = prepend_full_resolution(levels, finest)
                write_tiff(temporary_path, levels, classes, source, progress)


def validate_zarr_georeference(source: Calibration | None) -> None:
    """Raise `InputError` if Zarr cannot store the georeference of `source`."""
    if source and source.georeference and not source.georeference.is_north_up:
        raise InputError(
            "Zarr output requires a north-up georeference, but the image is rotated or uses ground "
            "control points. Save it as TIFF."
        )


def create_pyramid_buffer(
    directory: Path | None,
    raster: Raster,
    classes: Classes | None,
    dtype: DTypeLike,
    map_count: int | None = None,
    source: Calibration | None = None,
) -> PyramidBuffer:
    """Return a buffer that covers `raster`: OME-Zarr in `directory`, or in memory if it is None."""
    if directory is None:
        return PyramidBuffer(raster, dtype, map_count)
    from .zarr_writer import ZarrPyramidBuffer

    return ZarrPyramidBuffer(directory, raster, classes, dtype, map_count, source)


def prepend_full_resolution(levels: list[Raster], finest: Raster) -> list[Raster]:
    """Return `levels`, preceded by an upsampled level if the first is coarser than `finest`."""
    first = levels[0]
    if first.shape == finest.shape:
        return levels
    leading_shape = first.data.shape[: -len(finest.shape)]
    data = ResampledArray(first.data, (*leading_shape, *finest.shape))
    return [Raster(data, first.axes, finest.spacing, unit=finest.unit), *levels]


def _copy_labels(labels: Array, raster: Raster, buffer: PyramidBuffer, progress: Progress) -> None:
    copied_count = 0
    for plane in range(raster.n_planes):
        for region, tile in iter_label_tiles(raster, labels, plane):
            buffer.write_region(plane, region, tile)
            copied_count += tile.size
            progress("Collecting labels", copied_count / count_pixels(raster))


def _select_label_dtype(labels: Array, classes: Classes | None) -> DTypeLike:
    """Return the smallest unsigned type that can represent `labels` and the ids of `classes`."""
    if is_lazy(labels):
        bit_count = min(8 * labels.dtype.itemsize, 32)  # OME has no 64-bit integers
        max_label = 2**bit_count - 1
    else:
        max_label = int(np.max(labels))
    class_ids = classes.ids if classes else ()
    return np.min_scalar_type(max(max_label, 1, *class_ids))
