"""Determine the class of each GeoJSON object from its properties."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from ..core.errors import InputError, UnreadableFileError

type Properties = Mapping[str, Any]

QUPATH_CLASS_PROPERTY = "classification"
QUPATH_NAME_PROPERTY = "name"
UNCLASSIFIED = "Unclassified"

_QUPATH_REGION_CLASS = "region*"
_QUPATH_PROPERTIES = ("objectType", "object_type", "isLocked")
_CONVENTIONAL_PROPERTY = re.compile(r"(?i).*(class|label|name|categor|type).*")
_IDENTIFIER_PROPERTY = re.compile(r"(?i)_?(|f|g|o|uu|object|ogc_f|feature_|osm_)id(_\d+)?")
_STYLE_OR_SIZE_PROPERTY = re.compile(
    r"(?i)colou?r|(fill|stroke|marker)(-.*)?|(shape_)?(area|perimeter|leng|length)(_.*)?"
)


class AmbiguousClassPropertyError(UnreadableFileError):
    """Several GeoJSON properties, which `candidates` lists, can contain the class."""

    candidates: tuple[str, ...] = ()


def normalise_class_name(name: str) -> str:
    """Return the key by which `name` is compared: without case, outer spaces or Unicode form."""
    return unicodedata.normalize("NFD", name).casefold().strip()


def is_background_class(name: str | None) -> bool:
    """Return whether QuPath excludes the class `name` from measurements, as it does ``Ignore*``."""
    return name is not None and name.endswith("*")


def is_qupath_object(properties: Properties) -> bool:
    """Return whether QuPath wrote `properties`."""
    return any(key in properties for key in _QUPATH_PROPERTIES)


def get_class_name(properties: Properties, class_property: str) -> str | None:
    """Return the class in `class_property`, or None for an unclassified object or a ``Region*``."""
    name = _format_value(properties.get(class_property))
    if class_property == QUPATH_CLASS_PROPERTY and name == UNCLASSIFIED:
        return None
    return name if name and name.casefold() != _QUPATH_REGION_CLASS else None


def select_class_property(objects: Sequence[Properties], requested: str | None) -> str | None:
    """Return the property of `objects` that contains the class, or None if there is none.

    Raises
    ------
    InputError
        If no object has the property `requested`, or it is None and there are several candidates.
    """
    keys = list(dict.fromkeys(key for properties in objects for key in properties))
    if requested is not None:
        if requested not in keys:
            raise InputError(
                f"class_property (--class-property) is '{requested}', but the properties of its "
                f"objects are: {', '.join(keys) or 'none'}"
            )
        return requested
    if any(_format_value(properties.get(QUPATH_CLASS_PROPERTY)) for properties in objects):
        return QUPATH_CLASS_PROPERTY
    if all(map(is_qupath_object, objects)):
        keys = [QUPATH_NAME_PROPERTY]
    class_counts = {key: count for key in keys if (count := _count_classes(objects, key))}
    candidates = list(class_counts)
    if any(map(_CONVENTIONAL_PROPERTY.fullmatch, candidates)) and len(objects) > 1:
        # Beside a conventional class property, a constant such as an author describes the file.
        candidates = [
            key
            for key in candidates
            if class_counts[key] > 1 or _CONVENTIONAL_PROPERTY.fullmatch(key)
        ]
    if len(candidates) > 1:
        error = AmbiguousClassPropertyError(
            f"several properties can contain the class: {', '.join(candidates)}. Select one with "
            "class_property (--class-property)"
        )
        error.candidates = tuple(candidates)
        raise error
    return next(iter(candidates), None)


def _count_classes(objects: Sequence[Properties], key: str) -> int:
    """Return the number of distinct values of the property `key`, or 0 if they are not classes."""
    values = [properties[key] for properties in objects if properties.get(key) not in (None, "")]
    is_categorical = all(
        isinstance(value, str | int)
        or (isinstance(value, float) and value.is_integer())
        or (isinstance(value, dict) and "name" in value)
        for value in values
    )
    if not is_categorical or _STYLE_OR_SIZE_PROPERTY.fullmatch(key):
        return 0
    count = len(set(map(_format_value, values)))
    # A new layer in QGIS has only the field "id". Repeated values show that it is used as a class.
    if _IDENTIFIER_PROPERTY.fullmatch(key) and not 1 < count < len(values):
        return 0
    return count


def _format_value(value: Any) -> str:
    """Return the class name that the property `value` represents, or an empty string."""
    if isinstance(value, dict):
        # QuPath writes a derived class as "names", or before version 0.4 with a "parentClass".
        parts = value.get("names") or [value.get("parentClass"), value.get("name")]
        return ": ".join(filter(None, map(_format_value, parts)))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value != value:
        return ""
    return unicodedata.normalize("NFC", str(value)).strip()
