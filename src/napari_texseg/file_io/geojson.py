"""Read GeoJSON annotations as labels that are rasterised on demand.

Coordinates are X and Y in full-resolution pixels, from the top left corner of the first pixel.
For a georeferenced image they may be map coordinates instead.
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.lazy import LazyArray
from ..core.image.raster import Raster, Region
from ..core.image.regions import get_region_shape
from .geojson_classes import (
    QUPATH_CLASS_PROPERTY,
    QUPATH_NAME_PROPERTY,
    Properties,
    get_class_name,
    is_background_class,
    is_qupath_object,
)
from .georeference import Georeference
from .polygons import rasterise_polygons

_GZIP_SIGNATURE = b"\x1f\x8b"
_MAX_DECOMPRESSED_BYTES = 2**28

# Half a pixel's diagonal, so that a line or a point includes every pixel that it touches.
_BUFFER_RADIUS = 0.5**0.5


class GeoJsonObject(NamedTuple):
    """An annotated object in slice `z` of frame `t`."""

    geometry: shapely.Geometry
    properties: Properties
    z: int
    t: int


def read_objects(
    path: Path, raster: Raster, georeference: Georeference | None
) -> list[GeoJsonObject]:
    """Return the objects in `path`, in pixels of `raster`.

    The file contains a feature, a list of features or a feature collection. `georeference` converts
    map coordinates.
    """
    content = json.loads(_read_text(path))
    objects = list(_iter_objects(content))
    geometries = np.array([item.geometry for item in objects], object)
    if georeference is not None and objects:
        geometries = _convert_to_pixels(geometries, _get_crs_name(content), raster, georeference)
    return [
        item._replace(geometry=geometry) for item, geometry in zip(objects, geometries, strict=True)
    ]


def classify_objects(
    objects: Sequence[GeoJsonObject], class_property: str
) -> list[tuple[GeoJsonObject, str]]:
    """Return each of `objects` that has a class in `class_property`, with that class's name."""
    classified = [
        (item, name)
        for item in objects
        if (name := get_class_name(item.properties, class_property))
    ]
    if class_property != QUPATH_NAME_PROPERTY:
        return classified
    # QuPath's users also name landmarks, and the box that they work in.
    classified = [
        (item, name)
        for item, name in classified
        if not is_qupath_object(item.properties) or shapely.get_dimensions(item.geometry) > 0
    ]
    if len(classified) < 2:
        return classified
    total_box = shapely.box(*shapely.total_bounds([item.geometry for item, _ in classified]))
    return [
        (item, name)
        for item, name in classified
        if not (is_qupath_object(item.properties) and _is_same_box(item.geometry, total_box))
    ]


def select_mask_objects(objects: Sequence[GeoJsonObject]) -> list[tuple[GeoJsonObject, int]]:
    """Return the `objects` that define a mask, with 0 for a background class and otherwise 1.

    Beside areas, unclassified points and lines are landmarks and rulers, and are omitted.
    """
    is_area = shapely.get_dimensions([item.geometry for item in objects]) == 2
    has_areas = is_area.any()
    selected = []
    for item, is_item_area in zip(objects, is_area, strict=True):
        name = get_class_name(item.properties, QUPATH_CLASS_PROPERTY)
        if is_item_area or name or not has_areas:
            selected.append((item, int(not is_background_class(name))))
    return selected


def _is_same_box(geometry: shapely.Geometry, box: shapely.Geometry) -> bool:
    return bool(geometry.bounds == box.bounds and np.isclose(geometry.area, box.area))


def _read_text(path: Path) -> bytes:
    """Return the content of `path`, decompressed if it is a gzip file."""
    with path.open("rb") as file:
        is_compressed = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
    if not is_compressed:
        return path.read_bytes()
    with gzip.open(path) as file:
        text = file.read(_MAX_DECOMPRESSED_BYTES + 1)
    if len(text) > _MAX_DECOMPRESSED_BYTES:
        raise InputError(
            f"it decompresses to more than the limit of {_MAX_DECOMPRESSED_BYTES >> 20} MiB. "
            "Decompress it first"
        )
    return text


def _get_crs_name(content: Any) -> str | None:
    """Return the CRS that `content` names. RFC 7946 removed that member, but QGIS writes it."""
    if not isinstance(content, dict) or not content.get("crs"):
        return None
    name: str | None = content["crs"].get("properties", {}).get("name")
    return name


def _convert_to_pixels(
    geometries: NDArray[np.object_], crs: str | None, raster: Raster, georeference: Georeference
) -> NDArray[np.object_]:
    """Return `geometries` in pixels of `raster`.

    Without `crs`, they are assumed to be in pixels already, as QuPath's are, unless they intersect
    the image as longitude and latitude, or only in the image's own CRS.
    """
    from rasterio import warp

    def convert_points(points: NDArray[Any]) -> NDArray[Any]:
        if crs and georeference.crs:
            points = np.column_stack(warp.transform(crs, "EPSG:4326", *points.T))
        return georeference.convert_geojson_to_pixels(points)

    if not crs:
        height, width = raster.shape[-2:]
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], float)
        boxes = shapely.envelope(geometries)

        def intersects_image(footprint: NDArray[Any]) -> bool:
            return bool(shapely.intersects(shapely.Polygon(footprint), boxes).any())

        may_be_degrees = np.all(np.abs(shapely.bounds(geometries)) <= (180, 90, 180, 90))
        may_be_on_map = georeference.crs is None or may_be_degrees
        if not (
            may_be_on_map and intersects_image(georeference.convert_pixels_to_geojson(corners))
        ):
            if intersects_image(corners):
                return geometries
            georeference = replace(georeference, crs=None)
    return np.asarray(shapely.transform(geometries, convert_points))


def _iter_objects(item: Any) -> Iterator[GeoJsonObject]:
    if isinstance(item, list):
        for member in item:
            yield from _iter_objects(member)
    elif not isinstance(item, dict) or "type" not in item:
        raise InputError("it is JSON, but not GeoJSON. In QuPath, use Export objects as GeoJSON")
    elif item["type"] == "FeatureCollection":
        yield from _iter_objects(item["features"])
    else:
        geometry = item.get("geometry") if item["type"] == "Feature" else item
        properties = item.get("properties") or {}
        if geometry:
            plane = geometry.get("plane") or {}
            z, t = (int(plane.get(axis, 0)) for axis in "zt")
            if not (shape := shapely.geometry.shape(geometry)).is_empty:
                yield GeoJsonObject(shape, properties, z, t)
        yield from _iter_objects(properties.get("childObjects", []))


def _convert_to_polygons(geometry: shapely.Geometry) -> list[shapely.Geometry]:
    """Return polygons whose union is the area of `geometry`.

    Self-crossing outlines are left to the even-odd rule, and self-crossing lines are buffered by
    segment: resolving the crossings would take quadratic time.
    """
    if isinstance(geometry, shapely.Polygon):
        return [geometry]
    if hasattr(geometry, "geoms"):
        return [polygon for part in geometry.geoms for polygon in _convert_to_polygons(part)]
    if geometry.is_simple:
        return [geometry.buffer(_BUFFER_RADIUS)]
    points = shapely.get_coordinates(geometry)
    segments = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
    return list(shapely.buffer(segments, _BUFFER_RADIUS))


class GeoJsonLabels(LazyArray):
    """Labels in which each pixel has the class id of the smallest object containing its centre."""

    def __init__(self, objects: Sequence[tuple[GeoJsonObject, int]], raster: Raster) -> None:
        """Take pairs of an object and its class id."""
        max_id = max(class_id for _, class_id in objects)
        super().__init__(raster.label_shape, np.min_scalar_type(max_id))
        self.axes = raster.label_axes
        geometries = np.array([item.geometry for item, _ in objects], object)
        # The signed areas of the loops of a self-crossing outline cancel.
        is_invalid = ~shapely.is_valid(geometries)
        geometries[is_invalid] = shapely.convex_hull(geometries[is_invalid])
        order = np.argsort(-shapely.area(geometries), kind="stable")
        self.objects = [objects[index] for index in order]
        self.bounds = shapely.bounds(geometries[order]) + _BUFFER_RADIUS * np.array([-1, -1, 1, 1])
        self.plane_indices = [_get_plane_index(item, raster) for item, _ in self.objects]

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.zeros(get_region_shape(region), self.dtype)
        yx_axes = (self.axes.index("Y"), self.axes.index("X"))
        rows, columns = (region[axis] for axis in yx_axes)
        plane_spans = [span for axis, span in enumerate(region) if axis not in yx_axes]
        planes = np.moveaxis(block, yx_axes, (-2, -1))
        starts = np.maximum(np.floor(self.bounds[:, :2]), (columns.start, rows.start))
        stops = np.minimum(np.ceil(self.bounds[:, 2:]), (columns.stop, rows.stop))
        objects_by_plane = defaultdict(list)
        for index in np.flatnonzero((starts < stops).all(axis=1)):
            objects_by_plane[self.plane_indices[index]].append(self.objects[index])
        first_centre = (rows.start + 0.5, columns.start + 0.5)
        for plane_index, objects in objects_by_plane.items():
            positions = list(zip(plane_index, plane_spans, strict=True))
            if not all(span.start <= position < span.stop for position, span in positions):
                continue
            polygons = (
                (_extract_rings(polygon), class_id)
                for item, class_id in objects
                for polygon in _convert_to_polygons(item.geometry)
            )
            key = tuple(position - span.start for position, span in positions)
            planes[key] = rasterise_polygons(
                polygons, planes.shape[-2:], first_centre, dtype=self.dtype
            )
        return block


def _get_plane_index(item: GeoJsonObject, raster: Raster) -> tuple[int, ...]:
    """Return the index of `item` along the label axes of `raster` other than Y and X."""
    depth = raster.shape[0] if len(raster.shape) == 3 else 1
    z = item.z
    t = item.t
    if depth == 1 and t == 0:
        # QuPath may read as slices what is read here as separate planes.
        t = z
        z = 0
    if not (0 <= z < depth and 0 <= t < raster.n_planes):
        raise InputError(
            f"it has an object in slice {item.z} of frame {item.t}, but the image's slice count is "
            f"{depth} and its frame count is {raster.n_planes}"
        )
    time_indices = iter(raster.unravel_plane_index(t))
    return tuple(
        next(time_indices) if axis == "T" else z for axis in raster.label_axes if axis in "TZ"
    )


def _extract_rings(polygon: shapely.Geometry) -> list[NDArray[Any]]:
    """Return the (y, x) vertices of the shell and each hole of `polygon`."""
    return [shapely.get_coordinates(ring)[:, ::-1] for ring in shapely.get_rings(polygon)]
