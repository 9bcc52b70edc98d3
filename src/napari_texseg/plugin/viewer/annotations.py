"""Extraction of masks and strokes from Labels, Shapes and Points layers under any transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Labels, Layer, Points, Shapes
from numpy.typing import NDArray

import napari_texseg as ts

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Region
from ...file_io.pyramid_buffer import is_large_shape
from .geometry import LayerGeometry
from .outlines import Outline, PolygonMask

MASK_TYPES = (Labels, Shapes)
HINT_TYPES = (Labels, Points, Shapes)
CLASS_COLUMN = "class"

_MAX_POINT_RADIUS = 256


def extract_mask(layer: Layer, geometry: LayerGeometry) -> Array:
    """Return a mask of the pixels of `geometry` under the present labels or shapes of `layer`."""
    matrix = geometry.compute_matrix_from(layer)
    shape = geometry.label_shape[-len(matrix) :]
    if isinstance(layer, Shapes):
        polygons = [outline for outline in _extract_outlines(layer, matrix) if outline.closed]
        if not polygons:
            raise InputError(
                f"The mask layer {layer.name!r} has no closed shape. "
                "Draw a polygon, rectangle or ellipse, or select no mask."
            )
        return PolygonMask(polygons, shape)
    data: Array = layer.data[0] if layer.multiscale else layer.data
    if isinstance(data, np.ndarray):
        data = data != 0
    return data if is_grid_aligned(data, matrix, shape) else _WarpedMask(data, matrix, shape)


def is_grid_aligned(data: Array, matrix: NDArray[Any], shape: tuple[int, ...]) -> bool:
    """Return whether `data` has `shape` and the affine `matrix` to the labels is the identity."""
    return data.shape == shape and np.allclose(matrix, np.eye(len(shape), len(shape) + 1))


def extract_strokes(layer: Layer, geometry: LayerGeometry) -> ts.SparseLabels:
    """Return the annotations of `layer` on the finest pyramid level of `geometry`."""
    matrix = geometry.compute_matrix_from(layer)
    shape = geometry.label_shape
    missing_axis_count = len(shape) - len(matrix)
    if any(length > 1 for length in shape[:missing_axis_count]):
        raise InputError(
            f"The layer {layer.name!r} has fewer axes than the image: {len(matrix)} of "
            f"{len(shape)}. Use an annotation layer that has all of them."
        )
    if isinstance(layer, Shapes | Points):
        pixel_groups, class_ids = _rasterise_items(layer, matrix)
        if not pixel_groups:
            return ts.SparseLabels.from_points(shape, [], [])
        pixels = np.vstack(pixel_groups)
        values = np.repeat(class_ids, [len(group) for group in pixel_groups]).clip(0)
    else:
        layer_pixels, values = _find_painted_pixels(layer)
        pixels = _transform_points(layer_pixels, matrix)
    pixels = np.pad(pixels, ((0, 0), (missing_axis_count, 0)))
    return ts.SparseLabels.from_points(shape, pixels, values)


def _rasterise_items(
    layer: Points | Shapes, matrix: NDArray[Any]
) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    """Return the pixels and the class ID of each shape or point of `layer`."""
    if isinstance(layer, Shapes):
        pixel_groups = [outline.list_pixels() for outline in _extract_outlines(layer, matrix)]
        colours = np.hstack([layer.face_color, layer.edge_color])
    else:
        radii = np.linalg.norm(matrix[-1, :-1]) * np.asarray(layer.size) / 2
        centres = _transform_points(layer.data, matrix)
        discs = zip(centres, radii, strict=True)
        pixel_groups = [_list_disc_pixels(centre, radius) for centre, radius in discs]
        colours = layer.face_color
    return pixel_groups, _assign_class_ids(layer, colours)


def _transform_points(points: NDArray[Any], matrix: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(points @ matrix[:, :-1].T + matrix[:, -1])


def _extract_outlines(layer: Shapes, matrix: NDArray[Any]) -> list[Outline]:
    return [
        Outline.from_shape(shape_type, _transform_points(vertices, matrix))
        for shape_type, vertices in zip(layer.shape_type, layer.data, strict=True)
    ]


def _find_painted_pixels(layer: Labels) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the coordinates and the values of the positive pixels of `layer`."""
    if layer.multiscale or is_large_shape(layer.data.shape):
        raise InputError(
            f"The Labels layer {layer.name!r} of shape {layer.data.shape} is multiscale or too "
            "large for annotations. Use a Points or Shapes layer."
        )
    data = np.asarray(layer.data)
    indices = np.unravel_index(np.flatnonzero(data > 0), data.shape)
    return np.transpose(indices), data[indices]


def _list_disc_pixels(centre: NDArray[Any], radius: float) -> NDArray[Any]:
    radius = min(int(radius), _MAX_POINT_RADIUS)
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    offsets = np.argwhere(np.hypot(rows, columns) <= radius) - radius
    return np.asarray(centre + np.pad(offsets, ((0, 0), (len(centre) - 2, 0))))


def _assign_class_ids(layer: Points | Shapes, colours: NDArray[Any]) -> NDArray[Any]:
    """Return the ``class`` column if it is numeric, else one ID per distinct name or colour."""
    categories = [tuple(colour) for colour in colours]
    if CLASS_COLUMN in layer.features:
        column = layer.features[CLASS_COLUMN]
        if column.dtype.kind in "iuf":
            return np.asarray(column.fillna(0), np.int64)
        categories = list(column)
    distinct = dict.fromkeys(categories)
    class_ids = {category: class_id for class_id, category in enumerate(distinct, 1)}
    return np.array([class_ids[category] for category in categories], np.int64)


class _WarpedMask(LazyArray):
    """The non-zero pixels of `data`, resampled by nearest neighbour onto the image's grid."""

    def __init__(self, data: Array, matrix: NDArray[Any], shape: Sequence[int]) -> None:
        super().__init__(shape, bool)
        self._data = data
        self._mapped_axes = np.flatnonzero(~np.isclose(matrix[:, :-1], 0).all(axis=0))
        self._inverse = np.linalg.inv(matrix[:, self._mapped_axes])
        self._translation = matrix[:, -1]

    def read_region(self, region: Region) -> NDArray[Any]:
        from scipy.ndimage import affine_transform

        shape = np.array([span.stop - span.start for span in region])
        origin = self._inverse @ ([span.start for span in region] - self._translation)
        extents = self._inverse * (shape - 1)
        low = np.floor(origin + extents.clip(max=0).sum(axis=1)).clip(0).astype(int)
        high = np.ceil(origin + extents.clip(min=0).sum(axis=1) + 1).clip(0).astype(int)
        key = [slice(None)] * self._data.ndim
        for axis, start, stop in zip(self._mapped_axes, low, high, strict=True):
            key[axis] = slice(start, stop)
        source = np.asarray(self._data[tuple(key)]) != 0
        if source.size == 0:
            return np.zeros(shape, bool)
        # Along an axis that the labels lack, such as the channels, any non-zero value counts.
        unmapped_axes = tuple(axis for axis in range(source.ndim) if axis not in self._mapped_axes)
        source = source.any(axis=unmapped_axes)
        return affine_transform(
            source, self._inverse, origin - low, tuple(shape), order=0, mode="grid-constant"
        )
