"""Assembly of a full-image map from tiles: in memory, or lazily for a chunked array."""

import math
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.raster import Array, Region
from ...core.parallel import Progress, split_range
from ..stages.features.exposure import Exposure
from .analysis import Analysis
from .tiling import Tile, Tiling

MAX_RESULT_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False)
class MapAssembler:
    """The specification of one map of a full image.

    Attributes
    ----------
    render_tile
        Takes a tile's analysis and its plane of `hints`, and returns an array of `dtype` and of
        shape ``(*leading_shape, *tile_shape)``.
    hints
        The annotations, indexed by plane, or None.
    """

    tiling: Tiling
    render_tile: Callable[[Analysis, Array | None], NDArray[Any]]
    dtype: np.dtype[Any]
    leading_shape: tuple[int, ...] = ()
    hints: Array | None = None

    def assemble_map(self, progress: Progress) -> Array:
        """Return the map with the axes of the labels, reporting to `progress` unless it is lazy."""
        raster = self.tiling.raster
        planes = self._build_dask_array() if raster.is_lazy else self._compute_array(progress)
        return raster.to_label_shape(planes)

    def _render_block(self, analysis: Analysis, tile: Tile) -> NDArray[Any]:
        plane_hints = None if self.hints is None else self.hints[tile.plane]
        maps = self.render_tile(analysis, plane_hints)
        return np.expand_dims(maps, len(self.leading_shape))

    def _compute_array(self, progress: Progress) -> NDArray[Any]:
        raster = self.tiling.raster
        shape = (*self.leading_shape, raster.n_planes, *raster.shape)
        n_bytes = math.prod(shape) * self.dtype.itemsize
        if n_bytes > MAX_RESULT_BYTES:
            raise InputError(
                f"The result for this image would take {n_bytes / 2**30:.0f} GB, but the limit in "
                f"memory is {MAX_RESULT_BYTES // 2**30} GB. Pass image as a dask array to get a "
                "lazy result."
            )
        result = np.empty(shape, self.dtype)
        tiles = self.tiling.tiles

        def write_tile(analysis: Analysis, tile: Tile) -> None:
            leading_index = (slice(None),) * len(self.leading_shape)
            index = (*leading_index, slice(tile.plane, tile.plane + 1), *tile.region)
            result[index] = self._render_block(analysis, tile)

        progress("Labelling", 0)
        for n_completed, _ in enumerate(self.tiling.map(write_tile, tiles), 1):
            progress("Labelling", n_completed / len(tiles))
        return result

    def _build_dask_array(self) -> Array:
        """Return a dask array with one task for each plane's exposure and one for each tile."""
        import dask.array

        raster = self.tiling.raster
        name = f"texseg-{uuid.uuid4().hex}"
        axis_spans = list(map(split_range, raster.shape, self.tiling.shape, strict=True))
        leading_index = (0,) * len(self.leading_shape)
        assembler_key = f"map-{name}"
        graph: dict[Any, object] = {assembler_key: self}
        for plane in range(raster.n_planes):
            exposure_key = (f"exposure-{name}", plane)
            graph[exposure_key] = (MapAssembler._get_exposure, assembler_key, plane)
            for index in np.ndindex(*map(len, axis_spans)):
                region = tuple(spans[i] for spans, i in zip(axis_spans, index, strict=True))
                task = (MapAssembler._compute_chunk, assembler_key, plane, region, exposure_key)
                graph[name, *leading_index, plane, *index] = task
        leading_chunks = [(length,) for length in self.leading_shape]
        spatial_chunks = [tuple(span.stop - span.start for span in spans) for spans in axis_spans]
        chunks = (*leading_chunks, (1,) * raster.n_planes, *spatial_chunks)
        meta = np.empty((0,) * len(chunks), self.dtype)
        return cast(Array, dask.array.Array(graph, name, chunks, meta=meta))

    def _get_exposure(self, plane: int) -> Exposure:
        return self.tiling.get_exposure(plane)

    def _compute_chunk(self, plane: int, region: Region, exposure: Exposure) -> NDArray[Any]:
        return self.tiling.process_tile(self._render_block, (Tile(plane, region), exposure))
