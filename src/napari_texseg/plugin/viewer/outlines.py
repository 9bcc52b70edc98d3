"""Rasterisation of the shapes of a Shapes layer, one region of the image at a time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.image.lazy import LazyArray
from ...core.image.raster import Region
from ...file_io.polygons import rasterise_polygon

_ELLIPSE_VERTEX_COUNT = 96
_MAX_SAMPLE_COUNT = 2**21


@dataclass(frozen=True, eq=False)
class Outline:
    """A polygon or an open path.

    Attributes
    ----------
    axes
        The two axes in which the shape was drawn.
    plane
        The index along each of the other axes.
    vertices
        The coordinates along `axes`, one row per vertex.
    closed
        True for a polygon, and False for a path.
    """

    axes: tuple[int, ...]
    plane: tuple[int, ...]
    vertices: NDArray[np.float64]
    closed: bool

    @classmethod
    def from_shape(cls, shape_type: str, vertices: NDArray[Any]) -> Outline:
        """Convert a napari shape, given its `shape_type` and its `vertices` along all axes."""
        # The shape was drawn in the axes along which it extends, which need not be Y and X.
        has_extent = np.ptp(vertices, axis=0) > 1e-6
        order = np.argsort(has_extent, kind="stable")
        plane_axes = np.sort(order[:-2])
        drawn_axes = np.sort(order[-2:])
        points = vertices[:, drawn_axes]
        if shape_type == "ellipse":
            angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
            unit_circle = np.column_stack([np.cos(angles), np.sin(angles)])
            semi_axes = (points[[1, 3]] - points[0]) / 2
            points = points.mean(axis=0) + unit_circle @ semi_axes
        plane = tuple(round(coordinate) for coordinate in vertices[0, plane_axes])
        return cls(tuple(drawn_axes.tolist()), plane, points, shape_type not in ("line", "path"))

    def rasterise_grid(self, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[np.bool_]:
        """Return which grid points are inside. `rows` and `columns` ascend by the same step."""
        shape = len(rows), len(columns)
        first = rows[0], columns[0]
        last = rows[-1], columns[-1]
        # A call of the rasteriser has a fixed overhead, which most tiles of a slide can skip.
        if np.any(self.vertices.max(axis=0) < first) or np.any(self.vertices.min(axis=0) > last):
            return np.zeros(shape, bool)
        longer = max(rows, columns, key=len)
        step = longer[1] - longer[0] if len(longer) > 1 else 1
        return rasterise_polygon(self.vertices, shape, first, step)

    def list_pixels(self) -> NDArray[Any]:
        """Return the coordinates inside the polygon or along the path, one row per pixel."""
        points = self._sample_interior() if self.closed else self._sample_path()
        ndim = len(self.plane) + 2
        pixels = np.empty((len(points), ndim))
        pixels[:, self.axes] = points
        pixels[:, np.delete(np.arange(ndim), self.axes)] = self.plane
        return pixels

    def _sample_interior(self) -> NDArray[Any]:
        """Return the interior pixels, subsampled above `_MAX_SAMPLE_COUNT` in the bounding box."""
        low = np.ceil(self.vertices.min(axis=0))
        high = self.vertices.max(axis=0) + 1
        step = max(1, math.ceil(math.sqrt(np.prod(high - low) / _MAX_SAMPLE_COUNT)))
        rows = np.arange(low[0], high[0], step)
        columns = np.arange(low[1], high[1], step)
        return np.asarray(low + step * np.argwhere(self.rasterise_grid(rows, columns)))

    def _sample_path(self) -> NDArray[Any]:
        segments = [
            np.linspace(start, end, int(np.abs(end - start).max()) + 2)
            for start, end in itertools.pairwise(self.vertices)
        ]
        return np.vstack(segments)


class PolygonMask(LazyArray):
    """A lazy mask that is True inside any of `outlines`, for labels of `shape`.

    If all outlines lie in one plane, they apply to every plane.
    """

    def __init__(self, outlines: Sequence[Outline], shape: Sequence[int]) -> None:
        self._is_single_plane = len({(outline.axes, outline.plane) for outline in outlines}) == 1
        is_in_last_axes = outlines[0].axes[0] == len(shape) - 2
        self._first_axis = len(shape) - 2 if self._is_single_plane and is_in_last_axes else 0
        super().__init__(shape[self._first_axis :], bool)
        self._outlines = outlines

    def read_region(self, region: Region) -> NDArray[Any]:
        """Rasterise the outlines within `region`."""
        coordinates = [np.arange(span.start, span.stop) for span in region]
        block = np.zeros([len(values) for values in coordinates], bool)
        for outline in self._outlines:
            axes = [axis - self._first_axis for axis in outline.axes]
            inside = outline.rasterise_grid(coordinates[axes[0]], coordinates[axes[1]])
            planes = np.moveaxis(block, axes, (-2, -1))
            if self._is_single_plane:
                planes |= inside
                continue
            plane_coordinates = [
                values for axis, values in enumerate(coordinates) if axis not in axes
            ]
            plane_indices = [
                np.flatnonzero(values == index)
                for values, index in zip(plane_coordinates, outline.plane, strict=False)
            ]
            planes[np.ix_(*plane_indices)] |= inside
        return block
