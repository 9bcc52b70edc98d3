"""The field types of a file schema. Each converts a value to JSON-compatible data and back.

Only the schema determines which types are constructed, so reading executes no code from the file.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .errors import InputError


@dataclass
class ArrayStore:
    """The arrays of one file by member name, and the known lengths of the named dimensions."""

    by_name: dict[str, NDArray[Any]] = field(default_factory=dict)
    dimension_lengths: dict[str, int] = field(default_factory=dict)


class Field(Protocol):
    """A converter of one value. `key_path` locates it in the document.

    `read` raises `InputError` if `data` is invalid.
    """

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any: ...
    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any: ...


@dataclass(frozen=True)
class Scalar:
    """A float, int, bool or str. A number must be finite and from `minimum` to `maximum`."""

    value_type: type
    minimum: float = -math.inf
    maximum: float = math.inf

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.value_type(value)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        is_integral_float = self.value_type is float and type(data) is int
        has_type = type(data) is self.value_type or is_integral_float
        _require(has_type, key_path, f"of type {self.value_type.__name__}", data)
        if self.value_type is not str:
            is_in_range = math.isfinite(data) and self.minimum <= data <= self.maximum
            _require(
                is_in_range, key_path, f"finite and from {self.minimum} to {self.maximum}", data
            )
        return self.value_type(data)


class ArrayField:
    """An array of finite numbers of at least `minimum`, stored as a separate member.

    Dimensions with the same name must have the same length throughout a file. None matches any.
    """

    def __init__(self, dtype: type, *dimensions: str | None, minimum: float = -math.inf) -> None:
        self.dtype = np.dtype(dtype)
        self.dimensions = dimensions
        self.minimum = minimum

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> str:
        arrays.by_name[f"{key_path}.npy"] = np.asarray(value, self.dtype, order="C")
        return f"{key_path}.npy"

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> NDArray[Any]:
        _require(
            isinstance(data, str) and data in arrays.by_name,
            key_path,
            "the name of a stored array",
            data,
        )
        array = arrays.by_name[data]
        has_shape = array.ndim == len(self.dimensions) and all(
            name is None or arrays.dimension_lengths.setdefault(name, length) == length
            for name, length in zip(self.dimensions, array.shape, strict=True)
        )
        if not has_shape or array.dtype.kind != self.dtype.kind:
            raise InputError(
                f"{key_path} must be {self.dtype} with the dimensions {self.dimensions}, "
                f"but it is {array.dtype} of shape {array.shape}"
            )
        array = np.asarray(array, self.dtype, order="C")
        if not (np.isfinite(array) & (array >= self.minimum)).all():
            raise InputError(f"{key_path} must contain finite numbers of at least {self.minimum}")
        return array


@dataclass(frozen=True)
class ListOf:
    """A tuple of at most `max_length` items, stored as a list."""

    item: Field
    max_length: int = 1024

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> list[Any]:
        return [
            self.item.write(item, f"{key_path}/{index}", arrays) for index, item in enumerate(value)
        ]

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> tuple[Any, ...]:
        _require(
            isinstance(data, list) and len(data) <= self.max_length,
            key_path,
            f"a list of at most {self.max_length} items",
            data,
        )
        return tuple(
            self.item.read(item, f"{key_path}/{index}", arrays) for index, item in enumerate(data)
        )


@dataclass(frozen=True)
class Nullable:
    """A value or null. Its key may be omitted from a record."""

    item: Field

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return None if value is None else self.item.write(value, key_path, arrays)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        return None if data is None else self.item.read(data, key_path, arrays)


class Record:
    """An object with the given `keys`, which `build` receives as keyword arguments.

    A released key never changes. If the attribute has another name, pass
    ``key=("attribute_name", field)``.
    """

    def __init__(self, build: Callable[..., Any], /, **keys: Field | tuple[str, Field]) -> None:
        self.build = build
        self.keys = {
            key: entry if isinstance(entry, tuple) else (key, entry) for key, entry in keys.items()
        }

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> dict[str, Any]:
        get = operator.getitem if isinstance(value, dict) else getattr
        return {
            key: item.write(get(value, name), f"{key_path}/{key}", arrays)
            for key, (name, item) in self.keys.items()
        }

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        _require(isinstance(data, dict), key_path, "an object", data)
        required_keys = {
            key for key, (_, item) in self.keys.items() if not isinstance(item, Nullable)
        }
        invalid_keys = (required_keys - data.keys()) | (data.keys() - self.keys.keys())
        if invalid_keys:
            listed = ", ".join(sorted(invalid_keys))
            raise InputError(f"{key_path} has missing or unknown entries: {listed:.80}")
        values = {
            name: item.read(data.get(key), f"{key_path}/{key}", arrays)
            for key, (name, item) in self.keys.items()
        }
        return self.build(**values)


class OneOf:
    """A tagged union of `records`. The key ``kind`` stores the keyword of the record."""

    def __init__(self, **records: Record) -> None:
        self.records = records

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> dict[str, Any]:
        (kind,) = (kind for kind, record in self.records.items() if record.build is type(value))
        return {"kind": kind} | self.records[kind].write(value, key_path, arrays)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        _require(
            isinstance(data, dict) and data.get("kind") in [*self.records],
            key_path,
            f"an object with a kind in {[*self.records]}",
            data,
        )
        entries = dict(data)
        return self.records[entries.pop("kind")].read(entries, key_path, arrays)


def _require(condition: bool, key_path: str, expected: str, data: Any) -> None:
    if not condition:
        raise InputError(f"{key_path} must be {expected}, but it is {data!r:.40}")
