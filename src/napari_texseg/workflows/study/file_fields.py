"""The schema field types that only the study file uses. See `core.schema` for the protocol."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any
from weakref import WeakKeyDictionary

from ...core.errors import InputError
from ...core.schema import ArrayStore, Field

_encoded_values: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()
"""Models, spot checks and sparse labels are immutable, so each is encoded once for all saves."""


@dataclass(frozen=True)
class Coerced:
    """A value that is converted to `value_type`, because callers may have set any type."""

    value_type: type

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.value_type(value)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.value_type(data)


class Number:
    """A finite int or float. Its type is preserved, because batch fingerprints depend on it."""

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> float:
        return int(value) if isinstance(value, Integral) else float(value)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> float:
        if not isinstance(data, int | float) or not math.isfinite(data):
            raise InputError(f"{key_path} must be a finite number, but it is {data!r:.40}")
        return data


@dataclass(frozen=True)
class Converted:
    """A value that `item` stores as ``convert(value)``. `item` builds the value on reading."""

    convert: Callable[[Any], Any]
    item: Field

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.item.write(self.convert(value), key_path, arrays)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.item.read(data, key_path, arrays)


@dataclass(frozen=True)
class OmitUnset:
    """A `record` whose `optional_keys` are omitted if their value is null or false."""

    record: Field
    optional_keys: tuple[str, ...]

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        data = self.record.write(value, key_path, arrays)
        for key in self.optional_keys:
            if data[key] is None or data[key] is False:
                del data[key]
        return data

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        return self.record.read(data, key_path, arrays)


@dataclass(frozen=True)
class ArchiveMember:
    """A value that is stored in its own ZIP member. The JSON document contains the member's name.

    Attributes
    ----------
    members
        The archive's contents by member name. `write` adds to it.
    name
        The member name to write.
    encode, decode
        Convert the value to and from bytes.
    """

    members: dict[str, bytes]
    name: str
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> str:
        if value not in _encoded_values:
            _encoded_values[value] = self.encode(value)
        self.members[self.name] = _encoded_values[value]
        return self.name

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        if not isinstance(data, str) or data not in self.members:
            raise InputError(f"{key_path} must name an archive member, but it is {data!r:.40}")
        value = self.decode(self.members[data])
        _encoded_values[value] = self.members[data]
        return value
