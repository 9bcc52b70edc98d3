"""The mapping between pixels and map coordinates. rasterio is imported on use."""

import math
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAP_UNIT = "map unit"
"""The unit of a map without a coordinate reference system, such as that of a lone world file."""

_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)
_GEOGRAPHIC_CRS = "EPSG:4326"
_GEOCENTRIC_CRS = "EPSG:4978"
_MAX_AREA_DISTORTION = 0.01
_METRES_PER_FOOT = 0.3048


@dataclass(frozen=True)
class Georeference:
    """The mapping from an image's pixels to map coordinates.

    Attributes
    ----------
    crs
        The coordinate reference system as WKT, or None if the file specifies none.
    transform
        The six coefficients of rasterio's affine transform, from pixel corners to the map.
    control_points
        Tuples of row, column, x, y and height, for an image that has these and no transform.
    """

    crs: str | None
    transform: tuple[float, ...]
    control_points: tuple[tuple[float, ...], ...] = ()

    @property
    def is_north_up(self) -> bool:
        """Whether the rows and columns are parallel to the map's axes."""
        return not (self.control_points or self.transform[1] or self.transform[3])

    def compute_pixel_size(self, height: int, width: int) -> dict[str, tuple[float, str]]:
        """Return the size of a pixel on the ground.

        Parameters
        ----------
        height, width
            The shape of the image.

        Returns
        -------
        dict
            The size and unit for Y and X. It is empty for control points or a map in degrees.
        """
        from rasterio.crs import CRS

        if self.control_points:
            return {}
        a, b, x, d, e, y = self.transform
        sizes = {"Y": math.hypot(b, e), "X": math.hypot(a, d)}
        if self.crs is None:
            may_be_degrees = sizes["X"] * width <= 360 and abs(x) <= 360 and abs(y) <= 90
            if may_be_degrees and sizes["X"] < 0.01:
                return {}
            return {axis: (size, MAP_UNIT) for axis, size in sizes.items()}
        crs = CRS.from_wkt(self.crs)
        if crs.is_geographic:
            return {}
        metres_per_unit = crs.units_factor[1]
        if crs.is_projected:
            # Mercator and polar projections distort areas, so measure the central pixel.
            corners = np.array([(0, 0), (1, 0), (0, 1)]) + np.array([width, height]) / 2
            start, *ends = self._reproject_points(corners, _GEOCENTRIC_CRS)
            x_edge, y_edge = np.subtract(ends, start)
            ground_area = np.linalg.norm(np.cross(x_edge, y_edge))
            map_area = abs(a * e - b * d) * metres_per_unit**2
            if _MAX_AREA_DISTORTION < abs(ground_area / map_area - 1) < math.inf:
                return {"Y": (math.hypot(*y_edge), "m"), "X": (math.hypot(*x_edge), "m")}
        if math.isclose(metres_per_unit, _METRES_PER_FOOT, rel_tol=1e-4):
            feet_per_unit = metres_per_unit / _METRES_PER_FOOT
            return {axis: (size * feet_per_unit, "ft") for axis, size in sizes.items()}
        return {axis: (size * metres_per_unit, "m") for axis, size in sizes.items()}

    def convert_pixels_to_geojson(self, points: NDArray[Any]) -> NDArray[Any]:
        """Convert pixel coordinates to the coordinates that GeoJSON requires.

        Parameters
        ----------
        points
            Rows of x and y, in pixels.

        Returns
        -------
        numpy.ndarray
            Rows of longitude and latitude, or of map coordinates if `crs` is None.
        """
        return self._reproject_points(points, _GEOGRAPHIC_CRS)[:, :2]

    def convert_geojson_to_pixels(self, points: NDArray[Any]) -> NDArray[Any]:
        """Convert GeoJSON coordinates to pixel coordinates.

        Parameters
        ----------
        points
            Rows of longitude and latitude, or of map coordinates if `crs` is None.

        Returns
        -------
        numpy.ndarray
            Rows of x and y, in pixels.
        """
        from rasterio import transform, warp

        xs, ys = points.T
        if self.crs is not None:
            xs, ys = warp.transform(_GEOGRAPHIC_CRS, self.crs, xs, ys)
        rows, columns = transform.rowcol(self._build_rasterio_transform(), xs, ys, op=float)
        return np.column_stack([columns, rows])

    def build_tiff_tags(self) -> list[tuple[Any, ...]]:
        """Return the GeoTIFF tags that GDAL writes for this georeference.

        Returns
        -------
        list of tuple
            The tags, in the format of tifffile's `extratags`.
        """
        import rasterio
        import tifffile

        keyword = "gcps" if self.control_points else "transform"
        profile = {keyword: self._build_rasterio_transform(), "crs": self.crs}
        with rasterio.MemoryFile() as memory:
            memory.open("GTiff", 1, 1, 1, dtype="uint8", **profile).close()
            with tifffile.TiffFile(BytesIO(memory.read())) as tiff:
                return [tag.astuple() for tag in tiff.pages.first.tags if tag.code in _GEOTIFF_TAGS]

    def _build_rasterio_transform(self) -> Any:
        from rasterio import Affine
        from rasterio.control import GroundControlPoint

        if self.control_points:
            return [GroundControlPoint(*point) for point in self.control_points]
        return Affine(*self.transform)

    def _reproject_points(self, points: NDArray[Any], crs: str) -> NDArray[Any]:
        """Return the (x, y) pixel `points` as 3D coordinates in `crs`, infinite where undefined."""
        from rasterio import transform, warp

        pixel_transform = self._build_rasterio_transform()
        xs, ys = transform.xy(pixel_transform, points[:, 1], points[:, 0], offset="ul")
        if self.crs is None:
            return np.column_stack([xs, ys])
        try:
            return np.column_stack(warp.transform(self.crs, crs, xs, ys, np.zeros(len(points))))
        except Exception:  # rasterio does not export GDAL's exception classes
            if len(points) == 1:
                return np.full((1, 3), np.inf)
            # Bisect to isolate the points that are not on the Earth.
            halves = np.array_split(points, 2)
            return np.concatenate([self._reproject_points(half, crs) for half in halves])
