"""The arrays behind result layers, and their rendering through the shared labelling driver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

import napari_texseg as ts

from ...file_io.pyramid_buffer import PyramidBuffer
from .tiled_image import TiledImage

if TYPE_CHECKING:
    from ...workflows.labelling.driver import LabellingJob

type RenderFunction = Callable[[ts.Analysis, ts.Tile], NDArray[Any]]


@dataclass(frozen=True)
class RenderSpec:
    """The definition of a label image or a map.

    Attributes
    ----------
    title
        The display name.
    dtype
        The type of the values.
    render
        Computes the exact values of one tile.
    render_preview
        Computes a faster approximation, which is displayed until the exact values are ready.
    render_all_tiles
        Whether tiles outside the viewport are rendered too.
    postprocess
        A final step that needs all tiles at once.
    auto_contrast
        Whether the contrast limits follow the range of the values.
    """

    title: str
    dtype: DTypeLike
    render: RenderFunction
    render_preview: RenderFunction | None = None
    render_all_tiles: bool = False
    postprocess: Callable[[ts.Array], ts.Array] | None = None
    auto_contrast: bool = False


class RenderBuffer:
    """The values of `spec` on `tiled_image`. `exact_tiles` marks the tiles that are rendered."""

    def __init__(self, role: str, spec: RenderSpec, tiled_image: TiledImage) -> None:
        self.role = role
        self.spec = spec
        self.tiled_image = tiled_image
        self.pyramid = PyramidBuffer.create_for_display(tiled_image.raster, spec.dtype)
        self.exact_tiles = np.zeros(len(tiled_image.tiles), bool)

    @property
    def is_complete(self) -> bool:
        """Whether every tile has its exact values."""
        return bool(self.exact_tiles.all())

    @property
    def is_final(self) -> bool:
        """Whether the buffer is complete and needs no post-processing."""
        return self.is_complete and self.spec.postprocess is None

    def apply_postprocessing(self, progress: ts.Progress) -> RenderBuffer:
        """Return a new buffer with `spec.postprocess` applied, or this one if there is none."""
        if self.spec.postprocess is None:
            return self
        image = self.tiled_image
        labels = self.spec.postprocess(self.pyramid.levels[0])
        buffer = RenderBuffer(self.role, replace(self.spec, postprocess=None), image)
        for index, tile in enumerate(image.tiles):
            progress("Post-processing", index / len(image.tiles))
            buffer.write_tile(index, image.raster.read_labels(labels, *tile))
        return buffer

    def write_tile(self, index: int, block: NDArray[Any], is_exact: bool = True) -> None:
        """Write `block` to the tile at `index`, and record whether it `is_exact`."""
        tile = self.tiled_image.tiles[index]
        self.pyramid.write_region(tile.plane, tile.region, block)
        self.exact_tiles[index] = is_exact


class RenderedBlock(NamedTuple):
    """The `values` of one tile of `buffer`, computed on a worker and not yet written."""

    buffer: RenderBuffer
    tile_index: int
    values: NDArray[Any]


def render_image(
    specs: Mapping[str, RenderSpec], image: TiledImage, progress: ts.Progress
) -> list[RenderBuffer]:
    """Return a final buffer of `image` for each role in `specs`. This blocks until all are done."""
    from ...workflows.labelling.driver import run_labelling

    buffers = [RenderBuffer(role, spec, image) for role, spec in specs.items()]
    run_labelling(_create_job(image, buffers), _BufferStore(image, buffers), progress=progress)
    return [buffer.apply_postprocessing(progress) for buffer in buffers]


def render_tile(
    image: TiledImage, buffers: Sequence[RenderBuffer], tile_index: int
) -> list[RenderedBlock]:
    """Compute the tile at `tile_index` for each of `buffers`, without writing to them.

    napari reads the buffers of visible layers, so only the main thread may write to those.
    """
    from ...workflows.labelling.driver import TileCollector, run_labelling

    collector: TileCollector[list[NDArray[Any]]] = TileCollector()
    run_labelling(_create_job(image, buffers), collector, [image.tiles[tile_index]])
    _, blocks = collector.items[0]
    return [
        RenderedBlock(buffer, tile_index, block)
        for buffer, block in zip(buffers, blocks, strict=True)
    ]


def _create_job(
    image: TiledImage, buffers: Sequence[RenderBuffer]
) -> LabellingJob[list[NDArray[Any]]]:
    from ...workflows.labelling.driver import LabellingJob

    def render_blocks(analysis: ts.Analysis, tile: ts.Tile) -> list[NDArray[Any]]:
        return [buffer.spec.render(analysis, tile) for buffer in buffers]

    # Masked tiles are rendered too, because a buffer is complete only when all tiles are written.
    return LabellingJob(image.tiling, render_blocks, skip_masked_tiles=False)


class _BufferStore:
    """A `LabelStore` that writes one block to each of `buffers` for every tile of `image`."""

    def __init__(self, image: TiledImage, buffers: Sequence[RenderBuffer]) -> None:
        self._buffers = buffers
        self._tile_indices = {tile: index for index, tile in enumerate(image.tiles)}

    def has_tile(self, tile: ts.Tile) -> bool:
        return all(buffer.exact_tiles[self._tile_indices[tile]] for buffer in self._buffers)

    def write_tile(self, tile: ts.Tile, blocks: list[NDArray[Any]]) -> None:
        for buffer, block in zip(self._buffers, blocks, strict=True):
            buffer.write_tile(self._tile_indices[tile], block)
