"""Image metadata from a file: axes, pixel size, origin and valid pixels."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ..core.image.raster import Array, Raster
from ..core.image.units import UNITS, convert_length, normalise_unit
from .georeference import Georeference

type Lengths = Mapping[str, tuple[object, str]]
"""Maps some of Z, Y and X to an unparsed length and the unit that the same metadata gives."""

type MaskFactory = Callable[[tuple[int, ...]], Array]
"""Takes the height and width of a level, and returns a lazy mask of its valid pixels."""


@dataclass(frozen=True)
class Calibration:
    """The metadata of an image in a file.

    Attributes
    ----------
    shape
        The shape of the finest pyramid level.
    axes
        One letter of ``TZYXCS`` for each axis, or None if the file does not specify them.
    pixel_size
        The size along each of Z, Y and X that the file specifies, in `unit`.
    unit
        The unit of `pixel_size`.
    origin
        The position of the first pixel's centre along Z, Y and X, in `unit` or else in pixels.
    channel_names
        A name for each channel along C, if the file has a distinct name for each.
    content_rows
        The start and stop rows of the image content, if the image has an information bar.
    valid_mask_factory
        Takes the height and width of a level, and returns a lazy mask that is False at missing
        data.
    georeference
        The mapping from pixels to map coordinates.
    is_recoded
        Whether the values differ from those of napari's built-in reader, as for a palette image.
    notes
        The assumptions made in reading the file, as sentences for the user.
    axes_note
        The reason for the choice of `axes`, if the file is ambiguous.
    level_factors
        For each pyramid level, the downsampling factor by axis, if the file specifies it.
    voxel_to_world
        The rows of the 4 x 4 matrix from a voxel's X, Y and Z indices to millimetres, as in NIfTI.
    """

    shape: tuple[int, ...]
    axes: str | None
    pixel_size: Mapping[str, float] = field(default_factory=dict)
    unit: str | None = None
    origin: Mapping[str, float] = field(default_factory=dict)
    channel_names: tuple[str, ...] | None = None
    content_rows: tuple[int, int] | None = None
    valid_mask_factory: MaskFactory | None = field(default=None, compare=False)
    georeference: Georeference | None = None
    is_recoded: bool = False
    notes: tuple[str, ...] = ()
    axes_note: str | None = None
    level_factors: tuple[Mapping[str, float], ...] = ()
    voxel_to_world: tuple[tuple[float, ...], ...] | None = None

    def get_spacing(self, axes: str) -> tuple[float, ...] | None:
        """Return the pixel size along each spatial axis in `axes`.

        Parameters
        ----------
        axes
            Axis letters. Those other than Z, Y and X are ignored.

        Returns
        -------
        tuple of float or None
            The sizes in `unit`, or None if any is unknown.
        """
        spatial_axes = [axis for axis in axes.upper() if axis in "ZYX"]
        if not all(axis in self.pixel_size for axis in spatial_axes):
            return None
        return tuple(self.pixel_size[axis] for axis in spatial_axes)

    def compute_downsampling_factors(self, level: Raster) -> dict[str, float]:
        """Return the size of a pixel of `level` in pixels of the finest level.

        Parameters
        ----------
        level
            A pyramid level of this image.

        Returns
        -------
        dict
            The factor for each spatial axis letter.
        """
        full_lengths = dict(zip(self.axes or "", self.shape, strict=False))
        sizes = dict(zip(level.spatial_axes, level.spacing or (), strict=False))
        return {
            axis: infer_downsampling_factor(
                full_lengths.get(axis, length),
                length,
                sizes.get(axis, 0) / self.pixel_size.get(axis, 1),
            )
            for axis, length in zip(level.spatial_axes, level.shape, strict=True)
        }

    def compute_origin(self, level: Raster) -> dict[str, float]:
        """Return the position of the centre of the first pixel of `level`.

        Parameters
        ----------
        level
            A pyramid level of this image.

        Returns
        -------
        dict
            The position along each axis of `origin`, in the unit of `level`.
        """
        sizes = dict(zip(level.spatial_axes, level.spacing or (1.0,) * 3, strict=False))
        origin = {}
        for axis, factor in self.compute_downsampling_factors(level).items():
            if axis in self.origin:
                # Converting through pixels supports any unit, and a pixel size set by the user.
                in_pixels = self.origin[axis] / self.pixel_size.get(axis, 1) + (factor - 1) / 2
                origin[axis] = in_pixels * (sizes[axis] / factor)
        return origin


def infer_downsampling_factor(full_length: int, length: int, *candidates: float) -> float:
    """Return the factor by which an axis of `full_length` pixels was downsampled to `length`.

    Lengths are rounded up or down, so several factors may fit. The result is the first of
    `candidates` that does, or else the nearest integer, or else the ratio of the lengths.

    Examples
    --------
    >>> from napari_texseg.file_io.calibration import infer_downsampling_factor
    >>> infer_downsampling_factor(95, 10), infer_downsampling_factor(95, 10, 9)
    (10.0, 9.0)
    """
    if length == full_length:
        return 1.0
    ratio = full_length / length
    for factor in (*candidates, max(round(ratio), 1)):
        if factor > 0 and abs(full_length / factor - length) < 1:
            return float(f"{factor:.12g}")
    return ratio


def convert_to_common_unit(lengths: Lengths) -> tuple[dict[str, float], str | None]:
    """Return `lengths` converted to the unit of X, and that unit.

    Lengths that are not positive, finite and convertible are dropped. Y defaults to X.

    Examples
    --------
    >>> from napari_texseg.file_io.calibration import convert_to_common_unit
    >>> convert_to_common_unit({"Z": (200, "nm"), "X": (0.5, "um")})
    ({'Z': 0.2, 'X': 0.5, 'Y': 0.5}, 'µm')
    """
    parsed = {
        axis: (parse_number(size), normalise_unit(unit))
        for axis, (size, unit) in lengths.items()
        if 0 < parse_number(size) < math.inf
    }
    if "X" not in parsed:
        return {}, None
    common_unit = parsed["X"][1]
    if common_unit.lower() in ("", "pixel", "pixels", "px"):
        return {}, None
    parsed.setdefault("Y", parsed["X"])
    sizes = {
        axis: convert_length(size, unit, common_unit)
        for axis, (size, unit) in parsed.items()
        if unit == common_unit or (unit in UNITS and common_unit in UNITS)
    }
    return sizes, common_unit


def parse_number(value: object) -> float:
    """Parse the header field `value`, which may have a decimal comma. Return NaN on failure."""
    # With a decimal comma, Olympus software writes 0.207 as "0,207.0".
    text = re.sub(r"^(-?\d+),(\d+)(\.0)?$", r"\1.\2", str(value).strip())
    try:
        return float(text)
    except ValueError:
        return math.nan


def convert_to_micrometres(metres: object) -> tuple[float, str]:
    """Return the header field `metres` as a length in micrometres, with that unit."""
    return convert_length(parse_number(metres), "m", "µm"), "µm"
