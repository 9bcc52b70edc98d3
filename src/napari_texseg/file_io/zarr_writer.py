"""Write multiscale OME-Zarr in bounded memory, in version 0.4, which most viewers read."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray

from ..core.image.raster import Raster, Region
from ..core.image.regions import split_into_tiles
from ..core.image.units import UNITS
from ..core.legend import Classes
from ..core.parallel import Progress, imap_parallel
from .calibration import Calibration
from .pyramid_buffer import (
    CHUNK_SHAPES,
    SOFTWARE_NAME,
    PyramidBuffer,
    WritableArray,
    parse_hex_colour,
)

_AXIS_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_BLOSC: Any = {"id": "blosc", "cname": "zstd", "clevel": 1, "shuffle": 1}
_ZLIB: Any = {"id": "zlib", "level": 1}


class ZarrPyramidBuffer(PyramidBuffer):
    """A buffer in the directory `path`. Reopening it preserves the regions already written."""

    def __init__(
        self,
        path: Path,
        image: Raster,
        classes: Classes | None,
        dtype: DTypeLike,
        map_count: int | None = None,
        source: Calibration | None = None,
    ) -> None:
        self.classes = classes
        self.source = source
        self.georeference = source.georeference if source else None
        self.group = zarr.open_group(path, mode="a", zarr_format=2)
        self._zarr_arrays: list[zarr.Array[Any]] = []
        super().__init__(image, dtype, map_count)

    def write_region(self, plane: int, region: Region, block: NDArray[Any]) -> None:
        """Write `block` to the finest level only, as it would rewrite a chunk of each other one."""
        self._write_level(0, plane, region, block)

    def finalise_levels(self, progress: Progress) -> list[Raster]:
        """Compute the coarser levels, and then write the metadata that makes the store an image."""
        for index in range(1, len(self.levels)):
            self._downsample_into_level(index, progress)
        levels = super().finalise_levels(progress)
        origin = self.source.compute_origin(self.raster) if self.source else {}
        multiscale = {
            "version": "0.4",
            "name": "posteriors" if "C" in self.raster.axes else "classes",
            "type": "nearest",
            "metadata": {"software": SOFTWARE_NAME},
            "axes": [_describe_axis(letter, self.raster.unit) for letter in self.raster.axes],
            "datasets": [
                _describe_dataset(index, level, origin) for index, level in enumerate(levels)
            ],
        }
        attributes: dict[str, Any] = {"multiscales": [multiscale]}
        attributes |= self._describe_classes()
        attributes |= self._write_georeference()
        self.group.attrs.put(attributes)
        return levels

    def _allocate_array(
        self, index: int, axes: str, shape: tuple[int, ...], dtype: DTypeLike
    ) -> WritableArray:
        spatial_chunks = CHUNK_SHAPES[3 if "Z" in axes else 2]
        array = self.group.require_array(
            str(index),
            shape=shape,
            dtype=np.dtype(dtype),
            chunks=(1,) * (len(shape) - len(spatial_chunks)) + spatial_chunks,
            fill_value=0,
            # The GDAL build of many GIS programs lacks Blosc.
            compressors=_ZLIB if self.georeference else _BLOSC,
            chunk_key_encoding={"name": "v2", "separator": "/"},
        )
        self._zarr_arrays.append(array)
        return array

    def _downsample_into_level(self, index: int, progress: Progress) -> None:
        source = self.levels[index - 1]
        target = self._zarr_arrays[index]

        def downsample_region(region: Region) -> None:
            doubled = (slice(2 * span.start, 2 * span.stop) for span in region[-2:])
            target[region] = source[(*region[:-2], *doubled)][..., ::2, ::2]

        tile_shape = (*target.chunks[:-2], *(2 * length for length in target.chunks[-2:]))
        regions = split_into_tiles(target.shape, tile_shape)
        for region_count, _ in enumerate(imap_parallel(downsample_region, regions), 1):
            # Each level takes a quarter of the work of the previous one.
            remaining_fraction = 0.25**index * (4 - 3 * region_count / len(regions))
            progress("Building the pyramid", 1 - remaining_fraction)

    def _write_georeference(self) -> dict[str, Any]:
        """Write the coordinate arrays that GDAL reads, and return the GeoZarr group attributes."""
        georeference = self.georeference
        if self.source is None or georeference is None or not georeference.is_north_up:
            return {}
        factors = self.source.compute_downsampling_factors(self.raster)
        x_step, b, x, d, y_step, y = georeference.transform
        x_step *= factors["X"]
        y_step *= factors["Y"]
        for index, level in enumerate(self._zarr_arrays):
            suffix = str(index) if index else ""
            names = [axis.lower() + suffix for axis in self.raster.axes]
            attributes: dict[str, Any] = {"_ARRAY_DIMENSIONS": names}
            if georeference.crs:
                attributes["_CRS"] = {"wkt": georeference.crs}
            level.attrs.put(attributes)
            for name, length, start, step in zip(
                names[-2:], level.shape[-2:], (y, x), (y_step, x_step), strict=True
            ):
                centres = start + (np.arange(length) + 0.5) * step * 2**index
                array = self.group.create_array(
                    name, data=centres, compressors=_ZLIB, fill_value=None, overwrite=True
                )
                array.attrs.put({"_ARRAY_DIMENSIONS": [name]})
        return {"spatial:transform": [x_step, b, x, d, y_step, y], "proj:wkt2": georeference.crs}

    def _describe_classes(self) -> dict[str, Any]:
        """Return the group attributes with the class names and colours."""
        classes = self.classes
        if classes is None:
            return {}
        if "C" in self.raster.axes:
            window = {"min": 0, "max": 1, "start": 0, "end": 1}
            channels = [
                {"label": name, "color": colour[1:].upper(), "window": window}
                for name, colour in zip(classes.names, classes.colours, strict=True)
            ]
            return {"omero": {"channels": channels}}
        colours = [
            {"label-value": int(class_id), "rgba": [*parse_hex_colour(colour), 255]}
            for class_id, colour in zip(classes.ids, classes.colours, strict=True)
        ]
        names = [
            {"label-value": int(class_id), "name": name}
            for class_id, name in zip(classes.ids, classes.names, strict=True)
        ]
        return {"image-label": {"version": "0.4", "colors": colours, "properties": names}}


def _describe_axis(letter: str, unit: str | None) -> dict[str, str]:
    axis = {"name": letter.lower(), "type": _AXIS_TYPES[letter]}
    if letter in "ZYX" and unit in UNITS:
        axis["unit"] = UNITS[unit].name
    return axis


def _describe_dataset(index: int, level: Raster, origin: dict[str, float]) -> dict[str, Any]:
    sizes = dict(zip(level.spatial_axes, level.spacing or (), strict=False))
    transformations = [{"type": "scale", "scale": [sizes.get(axis, 1.0) for axis in level.axes]}]
    if origin:  # every level begins with the same pixel
        translation = [origin.get(axis, 0.0) for axis in level.axes]
        transformations.append({"type": "translation", "translation": translation})
    return {"path": str(index), "coordinateTransformations": transformations}
