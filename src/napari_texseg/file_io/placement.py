"""Place a label image or a mask on the pixel grid of an image, by the transforms of both files.

Coordinates are in pixels from the corner of the first pixel, in the order Z, Y, X.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.lazy import LazyArray
from ..core.image.raster import Array, Raster, Region
from ..core.image.regions import get_region_shape
from ..core.image.units import UNITS, convert_length
from .calibration import Calibration
from .georeference import Georeference

type _Coordinates = Sequence[NDArray[Any]]
"""Z, Y and X, as three-dimensional arrays that broadcast together."""

type _Transform = Callable[[_Coordinates], _Coordinates]

_SPATIAL_AXES = "ZYX"
_MAX_BLOCK_SIZE = 2**22
_INTERPOLATION_STEP = 16
_MAX_POSITION_ERROR = 0.01
"""In pixels. A smaller displacement is negligible."""

# A pixel centre on the border of two label pixels takes the second, whatever the rounding error.
_TIE_OFFSET = 1e-6


def place_labels(
    labels: Array, calibration: Calibration, raster: Raster, source: Calibration | None
) -> Array:
    """Return `labels` on the pixel grid of `raster`, with 0 outside their extent.

    Parameters
    ----------
    labels, calibration
        The values and the metadata of a label image or a mask.
    raster, source
        The image, and the metadata of its file.

    Returns
    -------
    Array
        A lazy nearest-neighbour resampling. It is `labels` itself if the grids are the same, or if
        the files have no transforms that relate them.

    Raises
    ------
    InputError
        If the metadata shows that `labels` may cover another extent, but not which one.
    """
    label_axes = _get_label_axes(calibration, "YX".rjust(labels.ndim, "T"))
    image_axes = _get_label_axes(source, raster.label_axes)
    label_lengths = _get_spatial_lengths(label_axes, labels.shape)
    image_lengths = _get_spatial_lengths(image_axes, raster.label_shape)
    matrix = None
    if source and calibration.georeference and source.georeference:
        label_lengths = _get_spatial_lengths("YX", labels.shape[-2:])
        image_lengths = _get_spatial_lengths("YX", raster.shape[-2:])
        matrix = _relate_georeferences(calibration.georeference, source.georeference)
        if matrix is None:
            reproject = partial(_reproject, calibration.georeference, source.georeference)
            return _TransformedArray(labels, label_lengths, image_lengths, reproject)
    elif source and calibration.voxel_to_world and source.voxel_to_world:
        matrix = _relate_voxel_grids(calibration, source, label_lengths, image_lengths)
    elif source and any(calibration.origin.values()) and source.origin:
        matrix = _relate_origins(calibration, raster, source, label_lengths == image_lengths)
    if matrix is None or not label_axes.endswith("".join(label_lengths)):
        _check_extent(calibration, label_lengths, raster, source)
        return labels
    corners = _get_corners(image_lengths)
    displacement = np.abs(matrix @ corners - corners).max()
    if label_lengths == image_lengths and displacement < _MAX_POSITION_ERROR:
        return labels
    return _TransformedArray(labels, label_lengths, image_lengths, partial(_apply_matrix, matrix))


def has_spatial_metadata(calibration: Calibration) -> bool:
    """Return whether `place_labels` depends on `calibration`."""
    return bool(calibration.georeference or calibration.voxel_to_world or calibration.pixel_size)


def _get_label_axes(calibration: Calibration | None, default: str) -> str:
    """Return the file's own label axes if they are as many as `default`, which a user may set."""
    axes = (calibration and calibration.axes) or ""
    axes = axes.replace("C", "").replace("S", "")
    return axes if len(axes) == len(default) else default


def _get_spatial_lengths(axes: str, shape: Sequence[int]) -> dict[str, int]:
    return {axis: shape[axes.index(axis)] for axis in _SPATIAL_AXES if axis in axes}


def _get_corners(lengths: Mapping[str, int]) -> NDArray[Any]:
    """Return the homogeneous coordinates of the corners of a grid, as columns."""
    extents = [lengths.get(axis, 1) for axis in _SPATIAL_AXES]
    return np.vstack([np.indices((2, 2, 2)).reshape(3, -1) * np.c_[extents], np.ones(8)])


def _relate_georeferences(labels: Georeference, image: Georeference) -> NDArray[Any] | None:
    """Return the matrix from image to label coordinates, or None if the mapping is not affine."""
    if labels.control_points or image.control_points:
        return np.eye(4) if labels == image else None
    if labels.crs and image.crs and labels.crs != image.crs:
        return None
    matrices = []
    for georeference in (labels, image):
        a, b, x, d, e, y = georeference.transform
        matrices.append(np.array([[1, 0, 0, 0], [0, e, d, y], [0, b, a, x], [0, 0, 0, 1]], float))
    return np.linalg.solve(*matrices)


def _relate_voxel_grids(
    labels: Calibration,
    image: Calibration,
    label_lengths: Mapping[str, int],
    image_lengths: Mapping[str, int],
) -> NDArray[Any]:
    """Return the matrix from image to label coordinates, by their voxel-to-world matrices."""
    to_voxel_index = np.array([[0, 0, 1, -0.5], [0, 1, 0, -0.5], [1, 0, 0, -0.5], [0, 0, 0, 1]])
    label_matrix = np.array(labels.voxel_to_world)
    image_matrix = np.array(image.voxel_to_world)
    matrix = np.linalg.solve(label_matrix @ to_voxel_index, image_matrix @ to_voxel_index)
    if label_lengths == image_lengths and np.array_equal(label_matrix, np.eye(4)):
        # Scripts save arrays with the identity. It is real only if both cover the same volume.
        corners = _get_corners(image_lengths)
        if not np.allclose(np.sort(matrix @ corners), np.sort(corners), atol=_MAX_POSITION_ERROR):
            return np.eye(4)
    return matrix


def _relate_origins(
    labels: Calibration, raster: Raster, source: Calibration, has_same_shape: bool
) -> NDArray[Any] | None:
    """Return the matrix from image to label coordinates, by their origins and pixel sizes."""
    ratios = _compute_pixel_size_ratios(labels, raster)
    # Equal shapes with unequal pixel sizes are one grid, of which a user set the pixel size.
    if not ratios or (has_same_shape and not np.allclose(list(ratios.values()), 1)):
        return None
    matrix = np.eye(4)
    for axis, ratio in ratios.items():
        index = _SPATIAL_AXES.index(axis)
        image_start = source.origin.get(axis, 0) / source.pixel_size.get(axis, 1) - 0.5
        label_start = labels.origin.get(axis, 0) / labels.pixel_size[axis] - 0.5
        matrix[index, index] = ratio
        matrix[index, 3] = image_start * ratio - label_start
    return matrix


def _compute_pixel_size_ratios(labels: Calibration, raster: Raster) -> dict[str, float]:
    """Return the size of a pixel of `raster` in label pixels, along each axis where it is known."""
    if raster.spacing is None or raster.unit not in UNITS or labels.unit not in UNITS:
        return {}
    return {
        axis: convert_length(size, raster.unit, labels.unit) / labels.pixel_size[axis]
        for axis, size in zip(raster.spatial_axes, raster.spacing, strict=True)
        if axis in labels.pixel_size
    }


def _check_extent(
    labels: Calibration, lengths: Mapping[str, int], raster: Raster, source: Calibration | None
) -> None:
    """Raise `InputError` if the metadata contradicts stretching the labels over `raster`."""
    shape = (lengths.get("Y", 1), lengths.get("X", 1))
    if shape == raster.shape[-2:]:
        return
    mismatch = f"it has {shape} pixels and the image has {raster.shape[-2:]}"
    ratio = _compute_pixel_size_ratios(labels, raster).get("X")
    if ratio is not None:
        # The pixel size of a pyramid level is rounded, and so is its shape.
        if not math.isclose(raster.shape[-1] * ratio, shape[1], rel_tol=0.01, abs_tol=2):
            raise InputError(
                f"{mismatch}, and by their pixel sizes they cover different extents. Export it "
                "for the whole image, or correct its pixel size"
            )
    elif labels.georeference or labels.voxel_to_world:
        remedy = "Export it on the image's grid" if source else "Pass the image's source"
        raise InputError(f"{mismatch}, but only it has a transform to world coordinates. {remedy}")


def _apply_matrix(matrix: NDArray[Any], coordinates: _Coordinates) -> _Coordinates:
    """Apply the affine `matrix`. Omitting zero terms keeps the arrays of parallel axes small."""
    return [
        sum(
            (factor * values for factor, values in zip(row, coordinates, strict=False) if factor),
            np.full((1, 1, 1), row[3]),
        )
        for row in matrix[:3]
    ]


def _reproject(
    labels: Georeference, image: Georeference, coordinates: _Coordinates
) -> _Coordinates:
    """Convert a grid of `coordinates` through the map, by interpolation where that is accurate."""
    from scipy.interpolate import make_interp_spline

    if not (labels.crs and image.crs):
        labels = replace(labels, crs=None)
        image = replace(image, crs=None)

    def convert_grid(ys: NDArray[Any], xs: NDArray[Any]) -> NDArray[Any]:
        points = image.convert_pixels_to_geojson(np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2))
        is_on_earth = np.isfinite(points).all(axis=1)
        if is_on_earth.any():
            points[is_on_earth] = labels.convert_geojson_to_pixels(points[is_on_earth])
        return np.where(np.isfinite(points), points, np.nan).reshape(len(ys), len(xs), 2)

    def interpolate_grid(ys: NDArray[Any], xs: NDArray[Any]) -> NDArray[Any]:
        rows = make_interp_spline(node_ys, nodes, k=1, check_finite=False)(ys)
        return np.asarray(make_interp_spline(node_xs, rows, k=1, axis=1, check_finite=False)(xs))

    z, ys, xs = (values.ravel() for values in coordinates)
    step = _INTERPOLATION_STEP
    node_ys = np.arange(ys[0], ys[-1] + step + 1, step)
    node_xs = np.arange(xs[0], xs[-1] + step + 1, step)
    nodes = convert_grid(node_ys, node_xs)
    midpoints = (node_ys[:-1] + step / 2, node_xs[:-1] + step / 2)
    error = np.abs(interpolate_grid(*midpoints) - convert_grid(*midpoints)).max()
    points = interpolate_grid(ys, xs) if error < _MAX_POSITION_ERROR else convert_grid(ys, xs)
    return z.reshape(-1, 1, 1), points[np.newaxis, ..., 1], points[np.newaxis, ..., 0]


class _TransformedArray(LazyArray):
    """`source`, sampled at the pixel centres of a grid of `lengths` that `transform` maps into it.

    The axes of `source` that precede those in `source_lengths` are unchanged.
    """

    def __init__(
        self,
        source: Array,
        source_lengths: Mapping[str, int],
        lengths: Mapping[str, int],
        transform: _Transform,
    ) -> None:
        self.leading_ndim = source.ndim - len(source_lengths)
        super().__init__((*source.shape[: self.leading_ndim], *lengths.values()), source.dtype)
        self.source = source
        self.source_lengths = source_lengths
        self.axes = "".join(lengths)
        self.transform = transform

    def read_region(self, region: Region) -> NDArray[Any]:
        shape = get_region_shape(region)
        leading_region = region[: self.leading_ndim]
        pixel_count = math.prod(shape[self.leading_ndim :])
        if pixel_count > _MAX_BLOCK_SIZE:
            return self._read_halves(region)
        spans = dict(zip(self.axes, region[self.leading_ndim :], strict=True))
        centres = np.ix_(*(np.r_[spans.get(axis, slice(0, 1))] + 0.5 for axis in _SPATIAL_AXES))
        is_inside = np.ones([values.size for values in centres], bool)
        indices = []
        for axis, values in zip(_SPATIAL_AXES, self.transform(centres), strict=True):
            length = self.source_lengths.get(axis, 1)
            positions = np.floor(np.nan_to_num(values, nan=-1) + _TIE_OFFSET)
            is_inside &= (positions >= 0) & (positions < length)
            if axis in self.source_lengths:
                indices.append(positions.clip(0, length - 1).astype(np.intp))
        if not is_inside.any():
            return np.zeros(shape, self.dtype)
        box = [slice(int(index.min()), int(index.max()) + 1) for index in indices]
        if math.prod(get_region_shape(tuple(box))) > 4 * _MAX_BLOCK_SIZE:
            return self._read_halves(region)
        block = np.asarray(self.source[(*leading_region, *box)])
        offsets = (index - span.start for index, span in zip(indices, box, strict=True))
        key: tuple[Any, ...] = (..., *offsets)
        return np.where(is_inside, block[key], self.dtype.type(0)).reshape(shape)

    def _read_halves(self, region: Region) -> NDArray[Any]:
        """Read `region` as two halves along its longest spatial axis, to bound the memory."""
        axis = self.leading_ndim + int(np.argmax(get_region_shape(region)[self.leading_ndim :]))
        span = region[axis]
        midpoint = (span.start + span.stop) // 2
        blocks = [
            self.read_region((*region[:axis], half, *region[axis + 1 :]))
            for half in (slice(span.start, midpoint), slice(midpoint, span.stop))
        ]
        return np.concatenate(blocks, axis)
