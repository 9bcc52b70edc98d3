"""Read an annotation from a label image or from GeoJSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError, convert_read_errors
from ..core.image.lazy import ResampledArray
from ..core.image.raster import Array, Raster
from ..core.legend import MAX_STRATA, Classes
from .calibration import Calibration
from .geojson_classes import (
    UNCLASSIFIED,
    AmbiguousClassPropertyError,
    is_background_class,
    normalise_class_name,
    select_class_property,
)
from .images import MAX_BYTES_IN_MEMORY
from .label_files import read_label_file
from .placement import place_labels

_GEOJSON_SUFFIXES = (".geojson", ".json", ".geojson.gz", ".json.gz")


@dataclass(frozen=True, eq=False)
class Annotation:
    """Labels from an annotation file, for use as a reference, as hints or as a mask.

    Attributes
    ----------
    labels
        An array of the image's label shape, with 0 at unannotated pixels. It is lazy if large.
    names
        The name of each class id, if the file has names. A colour is named ``"#rrggbb"``.
    background_ids
        The ids of background classes, such as QuPath's ``Ignore*``.
    class_property
        The GeoJSON property that contains the classes.
    has_classes
        False for GeoJSON in which no object has a class. Its one label is not a hint.
    mask
        The labels to use as a mask, if they differ from `labels`. They include unclassified
        areas, and exclude background classes.
    """

    labels: Array
    names: dict[int, str]
    background_ids: frozenset[int] = frozenset()
    class_property: str | None = None
    has_classes: bool = True
    mask: Array | None = None

    def resample_labels(self, shape: Sequence[int]) -> Array:
        """Return the labels for another pyramid level of the image.

        Parameters
        ----------
        shape
            The label shape of that level.

        Returns
        -------
        array
            `labels` if they have `shape`, or else a lazy nearest-neighbour resampling.
        """
        if self.labels.shape == tuple(shape):
            return self.labels
        return ResampledArray(self.labels, shape)


def read_annotation(
    path: str | PathLike[str],
    image: Array | Raster,
    classes: Classes | None = None,
    *,
    source: Calibration | None = None,
    class_property: str | None = None,
    as_mask: bool = False,
) -> Annotation:
    """Read the annotation of an image from a label image or from GeoJSON.

    Parameters
    ----------
    path
        A GeoJSON file or a label image. A label image keeps its values, and may be downsampled. In
        an RGB label image, each brush colour is a class. No-data pixels are unannotated.
    image
        The annotated image, at full resolution.
    classes
        Existing classes. A GeoJSON class with the same name, ignoring case, or an RGB label with
        the same colour gets that class's id. Others get new ids.
    source
        The calibration of the image's file. With it, GeoJSON may have map coordinates, and a label
        image is placed by its own georeference, NIfTI affine or origin.
    class_property
        The GeoJSON property that contains the class. The default is QuPath's classification, or
        else the only property that can be a class.
    as_mask
        Whether to read GeoJSON as a mask: 1 in all areas except those of a background class.

    Returns
    -------
    Annotation
        The labels and the class names.

    Examples
    --------
    >>> import json, pathlib
    >>> square = {"type": "Polygon", "coordinates": [[[1, 0], [3, 0], [3, 2], [1, 2], [1, 0]]]}
    >>> gland = {"classification": {"name": "Gland"}}
    >>> feature = {"type": "Feature", "geometry": square, "properties": gland}
    >>> _ = pathlib.Path("drawn.geojson").write_text(json.dumps(feature))
    >>> annotation = ts.io.read_annotation("drawn.geojson", np.zeros((3, 4)))
    >>> annotation.names, annotation.labels.tolist()
    ({1: 'Gland'}, [[0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]])
    """
    path = Path(path)
    raster = Raster.of(image)
    with convert_read_errors(path):
        if is_geojson(path):
            annotation = _read_geojson(path, raster, classes, source, class_property, as_mask)
        else:
            annotation = _read_label_image(path, raster, classes, source)
        if math.prod(annotation.labels.shape) > MAX_BYTES_IN_MEMORY:
            return annotation
        labels = annotation.labels[...]
        if not np.any(labels):
            raise InputError("it marks no pixel of the image. Check that it belongs to this image")
    return replace(annotation, labels=labels)


def is_geojson(path: Path) -> bool:
    """Return whether `path` has the suffix of a GeoJSON file, which may be compressed."""
    return path.name.lower().endswith(_GEOJSON_SUFFIXES)


def _read_geojson(
    path: Path,
    raster: Raster,
    classes: Classes | None,
    source: Calibration | None,
    class_property: str | None,
    as_mask: bool,
) -> Annotation:
    from .geojson import GeoJsonLabels, classify_objects, read_objects, select_mask_objects

    objects = read_objects(path, raster, source.georeference if source else None)
    if not objects:
        raise InputError("it contains no object with a geometry")
    mask = GeoJsonLabels(select_mask_objects(objects), raster)
    if as_mask:
        return Annotation(mask, {}, has_classes=False)
    try:
        class_property = select_class_property(
            [item.properties for item in objects], class_property
        )
    except AmbiguousClassPropertyError as error:
        error.args = (f"Cannot read {path.name}: {error}.",)
        raise
    classified = [] if class_property is None else classify_objects(objects, class_property)
    existing = list(zip(classes.names, classes.ids, strict=True)) if classes else []
    if not classified:
        class_id = _assign_class_ids([UNCLASSIFIED], existing)[UNCLASSIFIED]
        areas = [(item, class_id * value) for item, value in mask.objects]
        return Annotation(GeoJsonLabels(areas, raster), {class_id: UNCLASSIFIED}, has_classes=False)
    class_ids = _assign_class_ids(
        sorted({name for _, name in classified}, key=_get_sort_key), existing
    )
    labels = GeoJsonLabels([(item, class_ids[name]) for item, name in classified], raster)
    names = {class_id: name for name, class_id in class_ids.items()}
    background_ids = frozenset(key for key, name in names.items() if is_background_class(name))
    return Annotation(labels, names, background_ids, class_property, mask=mask)


def _get_sort_key(name: str) -> tuple[int, str]:
    """Return a key that orders the class names that are integers by value, and others as text."""
    return (int(name), "") if name.isdecimal() else (-1, name)


def _assign_class_ids(keys: list[str], existing: list[tuple[str, int]]) -> dict[str, int]:
    """Map each name or colour in `keys` to its id in the `existing` pairs, or else to a new id."""
    class_ids = {normalise_class_name(key): class_id for key, class_id in existing}
    next_id = max((class_id for _, class_id in existing), default=0) + 1
    assigned = {}
    for key in keys:
        normalised_key = normalise_class_name(key)
        if normalised_key not in class_ids:
            class_ids[normalised_key] = next_id
            next_id += 1
        assigned[key] = class_ids[normalised_key]
    return assigned


def _convert_to_integers(labels: Array) -> Array:
    if labels.dtype.kind != "f":
        return labels
    values = np.nan_to_num(np.asarray(labels))
    if np.any(values % 1 != 0):
        raise InputError("it contains non-integer values, but a label image must contain class ids")
    return np.asarray(values, np.int64)


def _match_label_shape(labels: Array, shape: tuple[int, ...]) -> Array:
    """Return `labels` with `shape`, by changing axes of length 1 or by upsampling Y and X."""
    if labels.shape == shape:
        return labels
    lengths = [length for length in labels.shape if length > 1]
    if lengths == [length for length in shape if length > 1]:
        return np.reshape(labels, shape)
    height, width = labels.shape[-2:]
    image_height, image_width = shape[-2:]
    has_same_aspect_ratio = math.isclose(
        height / width, image_height / image_width, rel_tol=2 / min(height, width)
    )
    is_downsampled = has_same_aspect_ratio and 3 * height <= 2 * image_height
    if is_downsampled and labels.shape[:-2] == shape[:-2]:
        return ResampledArray(labels, shape)
    raise InputError(
        f"it has shape {labels.shape}, but the image's labels have shape {shape}. "
        "Check that it belongs to this image"
    )


def _read_label_image(
    path: Path, raster: Raster, classes: Classes | None, source: Calibration | None
) -> Annotation:
    values, calibration, is_colour = read_label_file(path)
    names: dict[int, str] = {}
    if is_colour:
        values, names = _convert_colours_to_labels(np.asarray(values), classes)
    placed = place_labels(_convert_to_integers(values), calibration, raster, source)
    return Annotation(_match_label_shape(placed, raster.label_shape), names)


def _convert_colours_to_labels(
    values: NDArray[Any], classes: Classes | None
) -> tuple[Array, dict[int, str]]:
    """Return the class ids and names for the colours `values` of a `LabelFile`."""
    unique_values = np.union1d(np.unique(values), [0])
    if len(unique_values) > MAX_STRATA:
        raise InputError(
            f"it has {len(unique_values)} colours, but an RGB label image must have at most "
            f"{MAX_STRATA}. Use one colour for each class"
        )
    colours = [f"#{value - 1:06x}" for value in unique_values[1:].tolist()]
    existing = list(zip(classes.colours, classes.ids, strict=True)) if classes else []
    class_ids = _assign_class_ids(colours, existing)
    lookup_table = np.array([0, *class_ids.values()], np.uint16)
    names = {class_id: colour for colour, class_id in class_ids.items()}
    return lookup_table[np.searchsorted(unique_values, values)], names
