"""Read an image file into validated, calibrated rasters."""

import math
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from ..core.errors import InputError, convert_read_errors
from ..core.image.raster import Array, Raster
from .calibration import Calibration
from .label_files import place_mask, read_mask_file
from .layout_detection import infer_calibration
from .masks import Crop, apply_masks
from .pyramids import pyramid
from .refs import ImageRef
from .series import open_stored_image

StrPath = str | PathLike[str]

MAX_BYTES_IN_MEMORY = 2**28
"""Larger images are read tile by tile."""


@dataclass(frozen=True, eq=False)
class ReadOptions:
    """Options for reading an image. A field that is None is taken from the file.

    Attributes
    ----------
    axes
        One letter of ``TZYXCS`` for each axis.
    spacing
        The pixel size along each spatial axis, or one size for all.
    unit
        The unit of `spacing`. The default is µm.
    series
        The index, from 0, of the image to read from a file that contains several.
    level
        The pyramid level, from 0, for fits and batch runs. The default depends on the texture
        scale.
    crop
        Top, left, bottom and right of the region to analyse. The rest is masked, not removed.
    mask
        An array or an image file that is non-zero at the pixels to analyse.
    keep_bar
        Whether to analyse information bars, burnt-in scale bars and undeclared no-data values such
        as -9999 as data.
    """

    axes: str | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    series: int | None = None
    level: int | None = None
    crop: Crop | None = None
    mask: Array | StrPath | None = None
    keep_bar: bool = False

    def __post_init__(self) -> None:
        if self.spacing is None:
            if self.unit is not None:
                raise InputError(
                    f"unit is '{self.unit}', but spacing (the pixel size) is not set. "
                    "Set both, or neither."
                )
            return
        object.__setattr__(self, "spacing", tuple(np.ravel(self.spacing).tolist()))
        if not all(0 < size < math.inf for size in self.spacing):
            raise InputError(
                f"spacing (the pixel size) must be finite and above zero, but it is {self.spacing}."
            )


DEFAULT_READ_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class ImageFile:
    """An image read from a file.

    Attributes
    ----------
    ref
        The file and the series.
    calibration
        The file's metadata, before `ReadOptions` are applied.
    levels
        The pyramid levels, finest first.
    notes
        What was assumed or excluded in reading the image, as sentences for the user.
    """

    ref: ImageRef
    calibration: Calibration
    levels: tuple[Raster, ...]
    notes: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        """The file, or the directory of slices."""
        return self.ref.path

    @property
    def raster(self) -> Raster:
        """The finest level."""
        return self.levels[0]


def read_image(
    path: StrPath | ImageRef,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    lazy: bool | None = None,
) -> ImageFile:
    """Read an image in any supported format, with its axes, pixel size and mask of valid pixels.

    Parameters
    ----------
    path
        A file, a Zarr directory, a directory of slices, or a reference from `list_images`.
    options
        Overrides of the file's metadata, and the crop and mask to apply.
    lazy
        Whether to read pixels on demand. By default, pyramids and images over 256 MB are lazy.

    Returns
    -------
    ImageFile
        The pyramid levels, the calibration and notes on any assumptions.

    Examples
    --------
    >>> import tifffile
    >>> sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    >>> _ = tifffile.imwrite("steel.ome.tif", np.zeros((48, 64), np.uint8), metadata=sizes)
    >>> raster = ts.io.read_image("steel.ome.tif").raster
    >>> raster.axes, raster.spacing, raster.unit
    ('YX', (0.5, 0.5), 'µm')
    """
    ref, image = open_stored_image(_convert_to_ref(path, options.series))
    arrays = list(image.levels)
    if lazy is False or (lazy is None and len(arrays) == 1 and _is_small(arrays[0])):
        with convert_read_errors(ref.path):
            arrays = [array[...] for array in arrays]
    calibration = infer_calibration(ref, replace(image, levels=arrays))
    finest = Raster.of(arrays[0], _resolve_axes(options.axes, calibration))
    # The file's channel names do not apply if `options.axes` moves the channel axis.
    has_same_channel_axis = finest.axes.find("C") == (calibration.axes or "").find("C")
    channel_names = calibration.channel_names if has_same_channel_axis else None
    spacing, unit = _resolve_spacing(finest, calibration, options)
    levels = pyramid(
        arrays,
        finest.axes,
        spacing,
        unit,
        channel_names=channel_names,
        level_factors=calibration.level_factors,
    )
    mask = place_mask(read_mask(options), levels[0], calibration)
    levels = apply_masks(levels, mask, options.crop, calibration, options.keep_bar)
    return ImageFile(ref, calibration, levels, _collect_notes(calibration, finest, options, mask))


def read_calibration(path: StrPath | ImageRef, series: int | None = None) -> Calibration:
    """Read the metadata of an image, decoding at most a few of its planes.

    Parameters
    ----------
    path
        A file, a Zarr directory, a directory of slices, or a reference from `list_images`.
    series
        The index of the image in a file that contains several. It is ignored for a reference.

    Returns
    -------
    Calibration
        The shape, axes, pixel size, channel names and georeference.

    Examples
    --------
    >>> import tifffile
    >>> _ = tifffile.imwrite("a.tif", np.zeros((48, 64), np.uint8))
    >>> ts.io.read_calibration("a.tif").axes
    'YX'
    """
    ref, image = open_stored_image(_convert_to_ref(path, series))
    return infer_calibration(ref, image)


def read_mask(options: ReadOptions) -> Array | None:
    """Return ``options.mask`` as an array, reading it if it is a path."""
    if isinstance(options.mask, str | PathLike):
        return read_mask_file(Path(options.mask))
    return options.mask


def fits_in_memory(raster: Raster) -> bool:
    """Return whether the pixels of `raster` take at most `MAX_BYTES_IN_MEMORY`."""
    return _is_small(raster.data)


def load_raster(raster: Raster, path: Path) -> Raster:
    """Return the lazy `raster` loaded into memory. Errors name its file, `path`."""
    with convert_read_errors(path):
        mask = None if raster.mask is None else np.asarray(raster.mask)
        return replace(raster, data=raster.data[...], mask=mask)


def convert_volume_to_planes(image: ImageFile) -> ImageFile:
    """Return `image` with its Z axis as T, without the levels that are downsampled along Z."""
    levels = []
    for level in image.levels:
        if level.shape[0] == image.raster.shape[0]:
            spacing = None if level.spacing is None else level.spacing[-2:]
            levels.append(replace(level, axes=level.axes.replace("Z", "T"), spacing=spacing))
    note = "It is a volume and the model is 2D, so each slice was labelled separately."
    return replace(image, levels=tuple(levels), notes=(*image.notes, note))


def _convert_to_ref(path: StrPath | ImageRef, series: int | None) -> ImageRef:
    return path if isinstance(path, ImageRef) else ImageRef(Path(path), series)


def _resolve_axes(requested: str | None, calibration: Calibration) -> str | None:
    """Return the `requested` axes, which may omit a final S, or else those of `calibration`."""
    if not requested:
        return calibration.axes
    if (calibration.axes or "").endswith("S") and len(requested) == len(calibration.shape) - 1:
        return requested + "S"
    return requested


def _is_small(array: Array) -> bool:
    return bool(math.prod(array.shape) * array.dtype.itemsize <= MAX_BYTES_IN_MEMORY)


def _collect_notes(
    calibration: Calibration, finest: Raster, options: ReadOptions, mask: Array | None
) -> tuple[str, ...]:
    notes = list(calibration.notes)
    if calibration.axes_note and options.axes is None:
        notes.append(calibration.axes_note)
    if isinstance(mask, np.ndarray) and mask.all():
        notes.append("The mask is non-zero everywhere, so it excludes no pixels.")
    if options.spacing and len(set(options.spacing[-2:])) > 1:
        # A decimal comma, as in 1,5, is parsed as two sizes.
        height, width = options.spacing[-2:]
        notes.append(f"The pixel size was set to {height:g} by {width:g}, which is not square.")
    if calibration.content_rows and not options.keep_bar:
        start, stop = calibration.content_rows
        for end, row_count in (("first", start), ("last", finest.shape[-2] - stop)):
            if row_count:
                notes.append(
                    f"The {end} {row_count} rows are an information bar, and were excluded."
                )
    return tuple(notes)


def _resolve_spacing(
    raster: Raster, calibration: Calibration, options: ReadOptions
) -> tuple[tuple[float, ...] | None, str | None]:
    """Return the spacing and unit for `raster`, from `options` or else from `calibration`."""
    if options.spacing is not None:
        repeat_count = len(raster.shape) if len(options.spacing) == 1 else 1
        return tuple(options.spacing) * repeat_count, options.unit or "µm"
    spatial_axes = "".join(axis for axis in raster.axes if axis in raster.spatial_axes)
    spacing = calibration.get_spacing(spatial_axes)
    if spacing is None and calibration.pixel_size:
        raise InputError(
            "The file specifies the pixel size but not the distance between slices. Set all three "
            "with --pixel-size Z,Y,X, or use T for Z in --axes if the slices are separate images."
        )
    return spacing, calibration.unit
