"""Conversions between world coordinates, layer coordinates and label coordinates."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from napari.utils.transforms import CompositeAffine
from numpy.typing import NDArray

from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Raster, Region
from ..state.tiled_image import Viewport, split_plane_coordinates

TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


@dataclass(frozen=True, eq=False)
class LayerGeometry:
    """The position of an image in the viewer, which its results and annotations share.

    Attributes
    ----------
    layers
        The layers of the image: one layer, or one for each channel.
    axes
        One letter for each viewer axis of the layers.
    """

    layers: tuple[Image, ...]
    axes: str

    @property
    def layer(self) -> Image:
        """The first layer, which defines the transform."""
        return self.layers[0]

    @property
    def label_axes(self) -> list[int]:
        """The indices of the layer's axes that are not channel axes."""
        return [axis for axis, letter in enumerate(self.axes) if letter not in "CS"]

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of the labels at the finest pyramid level."""
        return tuple(int(self.layer.level_shapes[0][axis]) for axis in self.label_axes)

    def compute_transform(
        self, shape: Sequence[int], corner: Sequence[int] | None = None
    ) -> dict[str, Any]:
        """Return the layer attributes that align labels with the image.

        The labels belong to the pyramid level of `shape`, and start at its pixel `corner`.
        """
        layer = self.layer
        result_axes = self._result_axes
        factors = np.ones(layer.ndim)
        factors[self.label_axes] = np.divide(self.label_shape, shape)
        offset = np.zeros(layer.ndim)
        if corner is not None:
            offset[self.label_axes] = corner
        data_to_physical = CompositeAffine(
            layer.scale, layer.translate, rotate=layer.rotate, shear=layer.shear
        )
        # Coordinates refer to pixel centres, which shift when the pixel size changes.
        origin = data_to_physical((offset + 0.5) * factors - 0.5)
        result_transform = data_to_physical.set_slice(result_axes)
        return {
            "scale": result_transform.scale * factors[result_axes],
            "translate": np.asarray(origin)[result_axes],
            "rotate": result_transform.rotate,
            "shear": result_transform.shear,
            "affine": layer.affine.set_slice(result_axes).affine_matrix,
            "units": tuple(layer.units[axis] for axis in result_axes),
            "axis_labels": tuple(layer.axis_labels[axis] for axis in result_axes),
        }

    def to_layer_data(self, labels: Array) -> Array:
        """Broadcast `labels` along any channel axis that the viewer needs to align the others."""
        new_axes = {
            position: int(self.layer.level_shapes[0][axis])
            for position, axis in enumerate(self._result_axes)
            if axis not in self.label_axes
        }
        if not new_axes:
            return labels
        if not isinstance(labels, np.ndarray):
            return _BroadcastArray(labels, new_axes)
        # A stride of 0 keeps the view writable, and painting one channel changes all channels.
        shape = list(labels.shape)
        strides = list(labels.strides)
        for position, length in new_axes.items():
            shape.insert(position, length)
            strides.insert(position, 0)
        return np.lib.stride_tricks.as_strided(labels, shape, strides)

    def to_labels(self, data: Array) -> Array:
        """Remove the channel axes from `data`. This is the inverse of `to_layer_data`."""
        key = tuple(slice(None) if axis in self.label_axes else 0 for axis in self._result_axes)
        labels: Array = data[key]
        return labels

    def to_label_coordinates(self, indices: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """Convert `indices`, one array per axis of a result layer, to rows of label coordinates."""
        pairs = zip(indices, self._result_axes, strict=True)
        return np.column_stack([index for index, axis in pairs if axis in self.label_axes])

    def to_layer_coordinates(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Convert `pixels`, rows of label coordinates, to rows on a result layer's channel 0."""
        rows = np.zeros((len(pixels), self.layer.ndim))
        rows[:, self.label_axes] = pixels
        return rows[:, self._result_axes]

    def compute_matrix_from(self, other: Layer) -> NDArray[np.float64]:
        """Return the affine matrix from homogeneous coordinates of `other` to label coordinates.

        The matrix has one row for each label axis that `other` shares with the image.
        """
        basis_and_origin = np.vstack([np.eye(other.ndim), np.zeros(other.ndim)])
        world_points = [other.data_to_world(point) for point in basis_and_origin]
        mapped = np.array([self.layer.world_to_data(point) for point in world_points])
        mapped[:-1] -= mapped[-1]
        first_shared_axis = self.layer.ndim - other.ndim
        return mapped.T[[axis for axis in self.label_axes if axis >= first_shared_axis]]

    def locate_point(self, world: Sequence[float], raster: Raster) -> tuple[int, NDArray[np.intp]]:
        """Return the plane and the pixel of the level `raster` at the point `world`."""
        coordinates = self._to_level_coordinates([world], raster)
        planes, positions = split_plane_coordinates(raster, coordinates)
        return int(planes[0]), np.floor(positions[0] + 0.5).astype(np.intp)

    def find_pixel(self, world: Sequence[float], raster: Raster) -> tuple[int, ...] | None:
        """Return the index into the labels of `raster` at the point `world`, or None if outside."""
        coordinates = self._to_level_coordinates([world], raster)[0]
        pixel = np.floor(coordinates + 0.5).astype(int)
        is_inside = np.all((pixel >= 0) & (pixel < raster.label_shape))
        return tuple(pixel.tolist()) if is_inside else None

    def centre_camera(
        self, viewer: ViewerModel, raster: Raster, position: Sequence[float], width: float
    ) -> None:
        """Centre `viewer` on `position` in the labels of `raster`, showing `width` pixels."""
        factors = np.divide(self.label_shape, raster.label_shape)
        point = np.zeros(self.layer.ndim)
        point[self.label_axes] = np.add(position, 0.5) * factors - 0.5
        world = self.layer.data_to_world(point)
        dims = viewer.dims
        dims.ndisplay = 2
        dims.point = (*dims.point[: dims.ndim - len(world)], *world)
        viewer.scene.camera.center = [world[axis - dims.ndim] for axis in dims.displayed]
        world_width = width * factors[-1] * abs(self.layer.scale[-1])
        viewer.scene.camera.zoom = min(viewer.canvas.size) / world_width

    def compute_viewport(self, viewer: ViewerModel, raster: Raster) -> Viewport:
        """Return the part of the level `raster` that is visible in `viewer`."""
        camera = viewer.scene.camera
        displayed = list(viewer.dims.displayed)
        corners = np.tile(viewer.dims.point, (4, 1))
        if len(displayed) == 2:
            half_extent = np.divide(viewer.canvas.size, 2 * camera.zoom)
            signs = np.array(list(itertools.product((-1, 1), repeat=2)))
            corners[:, displayed] = camera.center[-2:] + signs * half_extent
        coordinates = self._to_level_coordinates(corners, raster)
        planes, positions = split_plane_coordinates(raster, coordinates)
        low = (positions.min(axis=0) + 0.5) / raster.shape
        high = (positions.max(axis=0) + 0.5) / raster.shape
        if len(displayed) == 3:
            low[:] = 0
            high[:] = 1
        return Viewport(int(planes[0]), tuple(low.clip(0, 1)), tuple(high.clip(0, 1)))

    @property
    def _result_axes(self) -> list[int]:
        # napari aligns layers by their last axes, so only leading channel axes can be dropped.
        return list(range(self.label_axes[0], self.layer.ndim))

    def _to_level_coordinates(
        self, world_points: Iterable[Sequence[float]], raster: Raster
    ) -> NDArray[np.float64]:
        finest = np.array([self.layer.world_to_data(point) for point in world_points], float)
        factors = np.divide(raster.label_shape, self.label_shape)
        return np.asarray((finest[:, self.label_axes] + 0.5) * factors - 0.5)


class _BroadcastArray(LazyArray):
    """A lazy broadcast of `source`. `new_axes` maps the index of each added axis to its length."""

    def __init__(self, source: Array, new_axes: dict[int, int]) -> None:
        shape = list(source.shape)
        for axis, length in new_axes.items():
            shape.insert(axis, length)
        super().__init__(shape, source.dtype)
        self._source = source
        self._new_axes = tuple(new_axes)

    def read_region(self, region: Region) -> NDArray[Any]:
        key = tuple(span for axis, span in enumerate(region) if axis not in self._new_axes)
        block = np.expand_dims(self._source[key], self._new_axes)
        shape = [span.stop - span.start for span in region]
        return np.broadcast_to(block, shape).copy()
