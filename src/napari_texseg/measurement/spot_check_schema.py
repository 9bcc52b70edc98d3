"""The stored keys of a spot check: the result of `SpotCheck.to_dict`, and a study's check.json.

Each keyword of a `Record` is a stored key, and never changes once it is released.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.schema import ArrayStore, Field, ListOf, Record, Scalar
from .current_labels import CurrentLabels
from .point_sample import MAX_POINTS, PointSample

_VERSION = 1
_ROOT_KEY_PATH = "check"
_MAX_LIST_LENGTH = 2**24


@dataclass(frozen=True)
class _InlineArray:
    """An array of `ndim` axes, stored as nested lists. If `transposed`, it is stored by column."""

    dtype: type
    ndim: int = 1
    transposed: bool = False

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        array = np.asarray(value, self.dtype)
        return (array.T if self.transposed else array).tolist()

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> NDArray[Any]:
        try:
            array = np.array(data)
        except ValueError as error:
            raise InputError(f"{key_path} must have rows of equal length") from error
        has_valid_dtype = array.size == 0 or np.can_cast(array.dtype, self.dtype)
        if array.ndim != self.ndim or not has_valid_dtype:
            raise InputError(
                f"{key_path} must be a {self.ndim}D array of {np.dtype(self.dtype)}, but it is "
                f"{data!r:.40}"
            )
        array = array.astype(self.dtype, copy=False)
        return array.T if self.transposed else array


@dataclass(frozen=True)
class _MappingByClass:
    """A dict from class ID to `item`, stored as a list of pairs because JSON keys are strings."""

    item: Field

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> list[Any]:
        return [
            [int(class_id), self.item.write(item, f"{key_path}/{class_id}", arrays)]
            for class_id, item in value.items()
        ]

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> dict[int, Any]:
        is_list = isinstance(data, list)
        if not is_list or not all(isinstance(pair, list) and len(pair) == 2 for pair in data):
            raise InputError(f"{key_path} must be a list of pairs, but it is {data!r:.40}")
        return {
            _CLASS_ID.read(class_id, key_path, arrays): self.item.read(item, key_path, arrays)
            for class_id, item in data
        }


def _build_sample(**values: Any) -> PointSample:
    sample = PointSample(**values)
    image_count = len(sample.shapes)
    point_count = len(sample.point_strata)
    if image_count == 0 or point_count == 0:
        raise InputError("the sample must contain at least one image and one point")
    axis_count = max(map(len, sample.shapes))
    _check_shape("pixel_sizes", sample.pixel_sizes, (image_count,))
    _check_shape("pixels", sample.pixel_counts, (image_count, len(sample.strata)))
    _check_shape("points", sample.points, (point_count, 1 + axis_count))
    minimum = min(
        sample.points.min(), sample.point_strata.min(), sample.pixel_counts.min(initial=0)
    )
    if minimum < 0:
        raise InputError(f"points and pixels must be non-negative, but one value is {minimum}")
    if not np.all(sample.pixel_sizes > 0):
        raise InputError(f"pixel_sizes must be positive, but one is {sample.pixel_sizes.min()}")

    images = sample.points[:, 0]
    if images.max() >= image_count or sample.point_strata.max() >= len(sample.strata):
        raise InputError("a point has an image index or a stratum index that is out of range")
    padded_shapes = np.array([(1,) * (axis_count - len(shape)) + shape for shape in sample.shapes])
    is_outside_image = np.any(sample.points[:, 1:] >= padded_shapes[images])
    if is_outside_image or not sample.pixel_counts[images, sample.point_strata].all():
        raise InputError("a point lies outside its image or its stratum")
    return sample


def _check_fields(**values: Any) -> dict[str, Any]:
    """Return `values`, the fields of a `SpotCheckState`, if they are mutually consistent."""
    sample: PointSample = values["sample"]
    current: CurrentLabels = values["current"]
    _check_shape("at_points", current.point_labels, (len(sample.points),))
    _check_shape("pixel_sizes", current.pixel_sizes, (len(sample.shapes),))
    if not all(0 < size < np.inf for size in (*current.pixel_sizes, *current.areas.values())):
        raise InputError("areas and pixel sizes must be positive and finite")
    counts = [values["n_hints"], len(values["answers"]), values["n_points"], len(sample.points)]
    if counts != sorted(counts):
        raise InputError(
            "n_hints, the answer count, n_points and the sample size must be in ascending order, "
            f"but they are {counts}"
        )
    return values


def _check_shape(key: str, array: NDArray[Any], expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise InputError(f"{key} must have shape {expected}, but it has shape {array.shape}")


_CLASS_ID = Scalar(int)
_COUNT = Scalar(int, 0, MAX_POINTS)
_CLASS_IDS = ListOf(_CLASS_ID, _MAX_LIST_LENGTH)

_SAMPLE = Record(
    _build_sample,
    shapes=ListOf(ListOf(Scalar(int, 1)), _MAX_LIST_LENGTH),
    pixel_sizes=_InlineArray(np.float64),
    strata=_InlineArray(np.int64),
    pixels=("pixel_counts", _InlineArray(np.int64, ndim=2)),
    points=_InlineArray(np.int64, ndim=2, transposed=True),
    point_strata=_InlineArray(np.int64),
)

_CURRENT_LABELS = Record(
    CurrentLabels,
    at_points=("point_labels", _InlineArray(np.int64)),
    areas=_MappingByClass(Scalar(float)),
    pixel_sizes=_InlineArray(np.float64),
    unsampled=("unsampled_fraction", Scalar(float)),
)

_SPOT_CHECK = Record(
    _check_fields,
    sample=_SAMPLE,
    current=_CURRENT_LABELS,
    n_points=_COUNT,
    answers=ListOf(Scalar(int, 0, np.iinfo(np.int64).max), MAX_POINTS),
    n_hints=_COUNT,
    names=_MappingByClass(Scalar(str)),
    background=_CLASS_IDS,
    offered=("offered_ids", _CLASS_IDS),
)


def write_spot_check(check: object) -> dict[str, Any]:
    """Return the `SpotCheckState` `check` as JSON types."""
    return {"version": _VERSION} | _SPOT_CHECK.write(check, _ROOT_KEY_PATH, ArrayStore())


def read_spot_check_fields(data: object) -> dict[str, Any]:
    """Validate `data` from `write_spot_check`, and return the fields of a `SpotCheckState`."""
    if not isinstance(data, dict) or "version" not in data:
        raise InputError('The spot check is corrupt: data must be a dict with the key "version".')
    if data["version"] != _VERSION:
        raise InputError(
            f"The spot check has format version {data['version']}, but this release reads version "
            f"{_VERSION}. Upgrade napari-texseg."
        )
    body = {key: value for key, value in data.items() if key != "version"}
    try:
        fields: dict[str, Any] = _SPOT_CHECK.read(body, _ROOT_KEY_PATH, ArrayStore())
    except InputError as error:
        raise InputError(f"The spot check is corrupt: {error}") from error
    return fields
