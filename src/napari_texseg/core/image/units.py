"""Units of length."""

from typing import NamedTuple

from ..errors import InputError


class Unit(NamedTuple):
    """A unit of length: its size in metres, its OME-Zarr name, and alternative spellings."""

    metres: float
    name: str
    spellings: tuple[str, ...] = ()


UNITS = {
    "pm": Unit(1e-12, "picometer"),
    "Å": Unit(1e-10, "angstrom", ("\\u00c5", "\\u212b", "ångström")),
    "nm": Unit(1e-9, "nanometer"),
    "µm": Unit(1e-6, "micrometer", ("um", "micron", "\\u00b5m", "\\u03bcm")),
    "mm": Unit(1e-3, "millimeter"),
    "cm": Unit(1e-2, "centimeter"),
    "in": Unit(0.0254, "inch", ("inches",)),
    "ft": Unit(0.3048, "foot", ("feet",)),
    "m": Unit(1.0, "meter"),
    "km": Unit(1e3, "kilometer"),
}


def normalise_unit(text: str) -> str:
    """Return the symbol of the unit that `text` names, or the stripped `text` if it is unknown."""
    name = text.strip().replace("metre", "meter").casefold()
    singular_name = name.removesuffix("s")
    for symbol, unit in UNITS.items():
        spellings = {spelling.casefold() for spelling in (unit.name, *unit.spellings)}
        if name == symbol.casefold() or name in spellings or singular_name in spellings:
            return symbol
    return text.strip()


def convert_length(length: float, unit: str, target_unit: str) -> float:
    """Convert `length` from `unit` to `target_unit`, rounded to 12 significant digits."""
    if unit == target_unit:
        return length
    if unit not in UNITS or target_unit not in UNITS:
        raise InputError(
            f"Cannot convert {unit!r} to {target_unit!r}: unit must be one of {', '.join(UNITS)}."
        )
    converted = length * UNITS[unit].metres / UNITS[target_unit].metres
    return float(f"{converted:.12g}")
