"""Detection of undeclared no-data values, such as -9999."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NINES = [10**digit_count - 1 for digit_count in range(4, 10)]
_CONVENTIONAL_VALUES = (
    *_NINES,
    *(-value for value in _NINES),
    *(-999, -999.9, -999.25, -999.99, -9999.9, -9999.99, -99999.9),
    *(-(2**15), 1 - 2**15, -(2**31), 1 - 2**31, -(2**63)),
)
"""Zero and the maxima of integer types are absent, because detectors clip at them."""
_MIN_HUGE_MAGNITUDE = 1e20
"""Covers CMIP's 1e20, netCDF's 9.97e36 and the extremes of the floating-point types."""
_MIN_MAGNITUDE = 999
_MAX_SAMPLE_SIZE = 2**14


def find_sentinels(values: NDArray[Any]) -> list[float]:
    """Return the conventional no-data values that lie far outside the other finite 1D `values`."""
    if values.itemsize == 1 or len(values) == 0:
        return []
    candidates = {
        extreme for sign in (-1, 1) for extreme in _find_conventional_values(values, sign)
    }
    if not candidates:
        return []
    data = values[~np.isin(values, np.array(list(candidates), values.dtype))]
    return sorted(value for value in candidates if _is_far_outside(value, values, data))


def _find_conventional_values(values: NDArray[Any], sign: int) -> list[float]:
    """Return the conventional no-data values with `sign` that occur in `values`."""
    extreme = values.min() if sign < 0 else values.max()
    if sign * float(extreme) < _MIN_MAGNITUDE:
        return []
    conventional = np.array([value for value in _CONVENTIONAL_VALUES if value * sign > 0], float)
    if values.dtype.kind != "f":
        conventional = conventional[conventional % 1 == 0]
    conventional = conventional[np.abs(conventional) <= abs(float(extreme)) + 0.01]
    found = [value.item() for value in conventional.astype(values.dtype) if (values == value).any()]
    if abs(float(extreme)) >= 0.999 * _MIN_HUGE_MAGNITUDE and np.sum(values == extreme) > 1:
        found.append(extreme.item())
    return found


def _is_far_outside(candidate: float, values: NDArray[Any], data: NDArray[Any]) -> bool:
    """Return whether a gap separates `candidate` from `data`, the non-candidate `values`."""
    sample = data[:: (1 + len(data) // _MAX_SAMPLE_SIZE) | 1].astype(np.float64)
    if len(sample) == 0:
        return True
    low, high = map(float, np.quantile(sample, (0.002, 0.998)))
    if abs(candidate) >= 0.999 * _MIN_HUGE_MAGNITUDE:
        # Physical values, such as concentrations, can be this large too.
        return abs(candidate) > 1e6 * max(abs(low), abs(high))
    gap = max(low - candidate, candidate - high)
    if gap <= (high - low) / 2:
        return False
    # A real object has values near its extreme, at its edge or from noise.
    is_near = (data > candidate - gap / 2) & (data < candidate + gap / 2)
    return bool(np.count_nonzero(is_near) < 0.05 * np.count_nonzero(values == candidate))
