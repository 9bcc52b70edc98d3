"""The levels of a multiscale image, and their pixel sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..core.errors import InputError
from ..core.image.raster import Array, Raster
from ..core.image.units import UNITS, convert_length
from .calibration import infer_downsampling_factor
from .masks import apply_masks


def pyramid(
    arrays: Sequence[Array],
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    mask: Array | None = None,
    channel_names: Sequence[str] | None = None,
    level_factors: Sequence[Mapping[str, float]] = (),
) -> tuple[Raster, ...]:
    """Return a `Raster` for each of `arrays`, finest first. The other arguments describe the first.

    Without `spacing`, the coarser levels are measured in pixels of the finest. `mask` has the
    axes of one plane or of the labels, and may have any resolution if there are several levels.

    Parameters
    ----------
    arrays
        The pixels of each level, finest first.
    axes, spacing, unit, mask, channel_names
        As for `Raster.of`.
    level_factors
        As in `Calibration`. Without it, the factors are inferred from the shapes.

    Returns
    -------
    tuple of Raster
        The levels, up to the first one that lacks a spatial axis.

    Examples
    --------
    >>> levels = ts.io.pyramid([np.ones((8, 8)), np.ones((4, 4))], "YX", (0.5, 0.5), "µm")
    >>> [level.spacing for level in levels]
    [(0.5, 0.5), (1.0, 1.0)]
    """
    finest = Raster.of(arrays[0], axes, spacing, unit=unit, channel_names=channel_names)
    finest_spacing = finest.spacing or (1.0,) * len(finest.shape)
    level_unit = finest.unit if finest.spacing else "px"
    levels = [finest]
    for index, array in enumerate(arrays[1:], 1):
        level = Raster.of(array, finest.axes)
        if level.spatial_axes != finest.spatial_axes:
            break
        declared_factors = level_factors[index] if index < len(level_factors) else {}
        factors = _infer_level_factors(finest, levels[-1], level, declared_factors)
        level_spacing = tuple(
            size * factor for size, factor in zip(finest_spacing, factors, strict=True)
        )
        levels.append(replace(finest, data=level.data, spacing=level_spacing, unit=level_unit))
    return apply_masks(levels, mask)


def validate_pyramid_level(levels: Sequence[Raster], level: int) -> int:
    """Return `level`, or raise `InputError` if it is not an index of `levels`."""
    if not 0 <= level < len(levels):
        raise InputError(
            f"The image has no pyramid level {level}: level must be from 0 to {len(levels) - 1}."
        )
    return level


def convert_spacing_unit(raster: Raster, unit: str | None) -> Raster:
    """Return `raster` with its spacing in `unit`, or unchanged unless both units are lengths."""
    if raster.spacing is None or raster.unit not in UNITS or unit not in UNITS:
        return raster
    spacing = tuple(convert_length(size, raster.unit, unit) for size in raster.spacing)
    return replace(raster, spacing=spacing, unit=unit)


def compute_downsampling_factors(finest: Raster, level: Raster) -> tuple[float, ...]:
    """Return the size of a pixel of `level` in pixels of `finest`, along each spatial axis."""
    finest_spacing = finest.spacing or (1.0,) * len(finest.shape)
    level_spacing = convert_spacing_unit(level, finest.unit).spacing or finest_spacing
    return tuple(
        infer_downsampling_factor(full_length, length, size / finest_size)
        for full_length, length, finest_size, size in zip(
            finest.shape, level.shape, finest_spacing, level_spacing, strict=True
        )
    )


def _infer_level_factors(
    finest: Raster, previous: Raster, level: Raster, declared_factors: Mapping[str, float]
) -> list[float]:
    """Return the downsampling factors of `level`, which follows `previous` in the pyramid."""
    previous_factors = compute_downsampling_factors(finest, previous)
    # A level is normally an integer multiple of the previous one, by the same step along Y and X.
    steps = [max(round(old / new), 1) for old, new in zip(previous.shape, level.shape, strict=True)]
    plane_step = steps[-2] if level.shape[-2] > level.shape[-1] else steps[-1]
    return [
        infer_downsampling_factor(
            finest.shape[index],
            level.shape[index],
            declared_factors.get(axis, 0),
            previous_factors[index] * (steps[index] if axis == "Z" else plane_step),
            previous_factors[index] * steps[index],
        )
        for index, axis in enumerate(finest.spatial_axes)
    ]
