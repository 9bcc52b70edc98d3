"""Inference and validation of axis strings such as ``"TZYX"``."""

import math
from collections.abc import Sequence

from ..errors import InputError

_AXES_HELP = (
    "Z, Y and X are spatial, T indexes separate planes that share one model, "
    "C indexes independent channels, and S indexes RGB or RGBA samples."
)
_EXAMPLE_AXES = {
    3: "'ZYX', 'TYX', 'CYX' or 'YXC'",
    4: "'TZYX', 'TCYX', 'ZCYX', 'CZYX' or 'TYXS'",
}


def get_axis_length(letter: str, axes: str, shape: Sequence[int]) -> int:
    """Return the product of the lengths in `shape` whose letter in `axes` is `letter`, or 1."""
    return math.prod(length for axis, length in zip(axes, shape, strict=True) if axis == letter)


def infer_axes(shape: tuple[int, ...]) -> str:
    """Return the axes of a greyscale or RGB image of `shape`. Raise `InputError` for any other."""
    squeezed_shape = [length for length in shape if length > 1]
    if len(squeezed_shape) < 2:
        raise InputError(
            f"An array of shape {shape} is not an image: "
            "image must have a height and a width greater than 1."
        )
    is_rgb = len(squeezed_shape) == 3 and squeezed_shape[-1] in (3, 4)
    if len(squeezed_shape) == 2 or is_rgb:
        letters = iter("YXS")
        return "".join(next(letters) if length > 1 else "T" for length in shape)
    examples = _EXAMPLE_AXES.get(len(shape), "'TZCYX'")
    raise InputError(
        f"Cannot infer the axes of an image of shape {shape}. Give axes with one letter for each "
        f"dimension, such as {examples}. {_AXES_HELP}"
    )


def validate_axes(axes: str, shape: tuple[int, ...]) -> str:
    """Return `axes` in upper case, or raise `InputError` if it is invalid for `shape`."""
    violation = _find_violation(axes, shape)
    if violation is not None:
        raise InputError(f"axes {axes!r} is invalid for shape {shape}: {violation}. {_AXES_HELP}")
    return axes.upper()


def _find_violation(axes: object, shape: tuple[int, ...]) -> str | None:
    """Describe the first constraint that `axes` violates for `shape`, or return None."""
    if not isinstance(axes, str) or len(axes) != len(shape):
        return f"there must be one letter for each of the {len(shape)} axes"
    letters = axes.upper()
    if unknown := set(letters) - set("TZYXCS"):
        return f"{', '.join(sorted(unknown))} is not an axis"
    has_duplicate = any(letters.count(letter) > 1 for letter in "ZYXCS")
    if "Y" not in letters or "X" not in letters or has_duplicate:
        return "Y and X are required, and only T may repeat"
    sample_count = get_axis_length("S", letters, shape)
    if sample_count > 4:
        return f"S has {sample_count} samples but the maximum is 4, so use C"
    if sample_count > 1 and get_axis_length("C", letters, shape) > 1:
        return "C and S cannot be combined, so select one channel or replace C with T"
    return None
