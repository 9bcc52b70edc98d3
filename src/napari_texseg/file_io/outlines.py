"""Write region outlines as GeoJSON: in pixels for QuPath, or in map coordinates for a GIS."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import contourpy
import numpy as np
import shapely
from numpy.typing import NDArray

from ..core.image.raster import Raster
from ..core.legend import Classes, Style
from ..core.parallel import Progress, split_range
from .calibration import Calibration
from .georeference import Georeference
from .pyramid_buffer import parse_hex_colour

SIMPLIFICATION_TOLERANCE = 0.75
"""The maximum deviation of a simplified outline, in pixels of the labels."""

_TILE_SIZE = 1024
_MAX_MAP_EDGE_LENGTH = 32


def write_outlines(
    path: Path,
    labels: Raster,
    classes: Classes | None,
    scale_factors: Sequence[float],
    progress: Progress,
    source: Calibration | None = None,
) -> None:
    """Write to `path` a polygon with holes for each non-background region of each slice.

    `scale_factors` is the size of a pixel of `labels` in full-resolution pixels. If `source` has a
    georeference, the coordinates are longitude and latitude.
    """
    depth = labels.shape[0] if len(labels.shape) == 3 else 1
    background_ids = set(itertools.compress(classes.ids, classes.background) if classes else ())
    georeference = source.georeference if source else None
    slices = list(itertools.product(range(labels.n_planes), range(depth)))
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        separator = "\n"
        for index, (plane, z) in enumerate(slices):
            polygons_by_label = defaultdict(list)
            for fraction, tile_polygons in _trace_slice(labels, plane, z):
                for label, polygon in tile_polygons:
                    polygons_by_label[label].append(polygon)
                progress("Tracing outlines", (index + fraction) / len(slices))
            for label in sorted(polygons_by_label.keys() - background_ids):
                for polygon in shapely.get_parts(shapely.union_all(polygons_by_label[label])):
                    geometry = _build_geometry(polygon, scale_factors, georeference)
                    geometry["plane"] = {"c": -1, "z": z, "t": plane}
                    file.write(separator + json.dumps(_build_feature(geometry, label, classes)))
                    separator = ",\n"
        file.write("\n]}\n")


def _trace_slice(
    labels: Raster, plane: int, z: int
) -> Iterator[tuple[float, list[tuple[int, shapely.Polygon]]]]:
    """Yield the completed fraction and the polygons of each tile of slice `z` of `plane`.

    Adjacent tiles overlap by one pixel, so that their polygons meet exactly.
    """
    height, width = labels.shape[-2:]
    tiles = list(
        itertools.product(split_range(height + 1, _TILE_SIZE), split_range(width + 1, _TILE_SIZE))
    )
    for tile_count, (rows, columns) in enumerate(tiles, 1):
        read_rows = slice(max(rows.start - 1, 0), min(rows.stop, height))
        read_columns = slice(max(columns.start - 1, 0), min(columns.stop, width))
        region = (slice(z, z + 1), read_rows, read_columns)[-len(labels.shape) :]
        block, _ = labels.read_region(plane, region)
        block = block.reshape(block.shape[-2:])
        # The border pixels are repeated on the image's edge, so that outlines extend to it.
        ys = np.arange(rows.start - 1, rows.stop)
        xs = np.arange(columns.start - 1, columns.stop)
        block = block.take(ys - read_rows.start, 0, mode="clip")
        block = block.take(xs - read_columns.start, 1, mode="clip")
        x_centres = np.clip(xs + 0.5, 0, width)
        y_centres = np.clip(ys + 0.5, 0, height)
        yield tile_count / len(tiles), list(_trace_block(block, x_centres, y_centres))


def _trace_block(
    block: NDArray[Any], xs: NDArray[Any], ys: NDArray[Any]
) -> Iterator[tuple[int, shapely.Polygon]]:
    for label in np.unique(block).tolist():
        if label == 0:
            continue
        mask = block == label
        if mask.all():
            yield label, shapely.box(xs[0], ys[0], xs[-1], ys[-1])
            continue
        generator = contourpy.contour_generator(xs, ys, mask, fill_type="OuterOffset")
        contours: Any = generator.filled(0.5, 2)
        for points, offsets in zip(*contours, strict=True):
            shell, *holes = np.split(points, offsets[1:-1])
            yield label, shapely.Polygon(shell, holes)


def _build_geometry(
    polygon: shapely.Polygon, scale_factors: Sequence[float], georeference: Georeference | None
) -> dict[str, Any]:
    # The full tolerance would collapse a region that is only a few pixels wide.
    simplified = polygon.simplify(min(SIMPLIFICATION_TOLERANCE, polygon.area / polygon.length / 4))
    xy_factors = scale_factors[:-3:-1]
    outline = shapely.transform(
        simplified if simplified.is_valid else polygon, lambda points: points * xy_factors
    )
    if georeference is not None:
        # A straight line in the image is a curve in longitude and latitude.
        outline = shapely.segmentize(outline, _MAX_MAP_EDGE_LENGTH * scale_factors[-1])
        outline = _project_polygon(outline, georeference)
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.orient_polygons(outline)))
    decimals = 2 if georeference is None else 9
    return {"type": "Polygon", "coordinates": [ring.round(decimals).tolist() for ring in rings]}


def _project_polygon(polygon: shapely.Polygon, georeference: Georeference) -> shapely.Polygon:
    rings = []
    for ring in shapely.get_rings(polygon):
        points = georeference.convert_pixels_to_geojson(shapely.get_coordinates(ring))
        # The corner of a satellite's pixel may be outside the Earth's disk.
        rings.append(points[np.isfinite(points).all(1)])
    shell = rings[0] if len(rings[0]) > 3 else None
    holes = [ring for ring in rings[1:] if len(ring) > 3]
    return shapely.Polygon(shell, holes)


def _build_feature(geometry: dict[str, Any], label: int, classes: Classes | None) -> dict[str, Any]:
    classification: dict[str, Any] = {"name": Style.create_default(label).name}
    if classes is not None and label in classes.ids:
        index = classes.ids.index(label)
        colour = parse_hex_colour(classes.colours[index])
        classification = {"name": classes.names[index], "color": colour}
    properties = {"objectType": "annotation", "classification": classification}
    return {"type": "Feature", "geometry": geometry, "properties": properties}
