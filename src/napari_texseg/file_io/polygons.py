"""Polygon rasterisation for GeoJSON annotations and Shapes layers. rasterio is imported on use.

A sample point is inside a polygon by the even-odd rule. A point exactly on an edge is inside if
that is a top or left edge, so adjacent polygons neither overlap nor leave a gap.
"""

import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

# GDAL has its own rule for a sample point on an edge. Moving the points off the edges, by these
# distances in pixels, gives the top-left rule. The larger X offset decides for a sloped edge.
_X_OFFSET = 1e-6
_Y_OFFSET = 1e-9

# rasterio changes the process-wide warning filters while it creates its in-memory dataset.
_lock = threading.Lock()


def rasterise_polygons(
    polygons: Iterable[tuple[Sequence[NDArray[Any]], int]],
    shape: Sequence[int],
    origin: Sequence[float] = (0, 0),
    step: float = 1,
    dtype: DTypeLike = np.uint8,
) -> NDArray[Any]:
    """Return the value of the last polygon that contains each point of a grid, or 0.

    Parameters
    ----------
    polygons
        Pairs of rings and a value. Each ring is an array of (y, x) vertices, closed or not.
    shape
        The number of rows and columns of the grid.
    origin
        The (y, x) coordinates of the first grid point.
    step
        The distance between grid points.
    dtype
        The type of the result: an integer type of at most 32 bits.

    Returns
    -------
    numpy.ndarray
        An array of `shape`, whose element ``[i, j]`` is sampled at ``origin + step * (i, j)``.
    """
    output = np.zeros(shape, dtype)
    # GDAL samples pixel [i, j] at (i + 0.5, j + 0.5).
    offset = (0.5 - _Y_OFFSET, 0.5 - _X_OFFSET)
    geometries = []
    for rings, value in polygons:
        coordinates = []
        for ring in rings:
            if len(ring) >= 3:
                points = ((ring - origin) / step + offset)[:, ::-1].tolist()
                coordinates.append([*points, points[0]])
        if coordinates:
            geometries.append(({"type": "Polygon", "coordinates": coordinates}, value))
    if geometries and output.size:
        from rasterio.features import rasterize

        with _lock:
            rasterize(geometries, out=output)
    return output


def rasterise_polygon(
    vertices: NDArray[Any], shape: Sequence[int], origin: Sequence[float] = (0, 0), step: float = 1
) -> NDArray[np.bool_]:
    """Return a mask of `shape` that is True at the grid points inside the (y, x) `vertices`.

    Element ``[i, j]`` is sampled at ``origin + step * (i, j)``.
    """
    return rasterise_polygons([([vertices], 1)], shape, origin, step).view(np.bool_)
