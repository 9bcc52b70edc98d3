"""Background rendering of the result layers: visible tiles first, each preceded by a preview."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from psygnal import Signal

import napari_texseg as ts

from .render_buffer import RenderBuffer, RenderedBlock, RenderSpec, render_tile
from .tiled_image import TiledImage, Viewport
from .worker import Worker

# A view of a whole slide contains thousands of tiles, whose maps would exhaust the memory.
_MAX_VISIBLE_MAP_TILES = 24
_REQUEST_KEY = "render"

type _TileRequests = list[tuple[RenderBuffer, NDArray[np.bool_]]]
"""Buffers, each with a mask of the tiles that are requested for it."""


class TileRenderer:
    """Keeps one buffer up to date for each role, such as the classes or the uncertainty.

    Parameters
    ----------
    preview_worker
        Computes the approximate values of visible tiles.
    exact_worker
        Computes the exact values, one tile per request.
    """

    buffer_updated = Signal(RenderBuffer)

    def __init__(self, preview_worker: Worker, exact_worker: Worker) -> None:
        self.buffers: dict[str, RenderBuffer] = {}
        self.hidden_roles: set[str] = set()
        self.viewport = Viewport()
        self._preview_worker = preview_worker
        self._exact_worker = exact_worker
        self._image: TiledImage | None = None
        self._is_limited_to_viewport = False

    @property
    def busy(self) -> bool:
        """Whether a render request is pending."""
        workers = self._preview_worker, self._exact_worker
        return any(worker.is_busy(_REQUEST_KEY) for worker in workers)

    @property
    def progress(self) -> float | None:
        """The fraction of tiles done while a multi-tile buffer is being completed, else None."""
        if not self.busy or self._is_limited_to_viewport:
            return None
        for buffer in self.buffers.values():
            if buffer.spec.render_all_tiles and not buffer.is_complete:
                return float(buffer.exact_tiles.mean()) if buffer.exact_tiles.size > 1 else None
        return None

    def set_image(self, image: TiledImage | None) -> None:
        """Discard all buffers, and render `image` from now on."""
        self.stop_rendering()
        self._image = image
        self.buffers = {}

    def start_rendering(self, specs: Mapping[str, RenderSpec]) -> None:
        """Replace the buffer of each role in `specs` with an empty one, and start to fill it."""
        assert self._image is not None
        self.stop_rendering()
        self._is_limited_to_viewport = False
        for role, spec in specs.items():
            self.buffers[role] = RenderBuffer(role, spec, self._image)
        self._start_previews(self._image)
        self.schedule_next_tile()

    def add_buffers(self, buffers: Sequence[RenderBuffer]) -> None:
        """Use `buffers`, which were rendered elsewhere, for their roles."""
        for buffer in buffers:
            self.buffers[buffer.role] = buffer
            self.buffer_updated.emit(buffer)

    def set_viewport(self, viewport: Viewport) -> None:
        """Give priority to the tiles in `viewport`."""
        self.viewport = viewport
        self.schedule_next_tile()

    def set_hidden(self, role: str, is_hidden: bool) -> None:
        """Record whether the layer of `role` `is_hidden`, which lowers its priority."""
        if is_hidden:
            self.hidden_roles.add(role)
        else:
            self.hidden_roles.discard(role)
        self.schedule_next_tile()

    def stop_rendering(self) -> None:
        """Cancel the pending requests. Until `start_rendering`, render only visible tiles."""
        self._is_limited_to_viewport = True
        self._preview_worker.cancel(_REQUEST_KEY)
        self._exact_worker.cancel(_REQUEST_KEY)

    def schedule_next_tile(self) -> None:
        """Request the tile of highest priority, or else post-processing, unless already busy."""
        image = self._image
        if image is None or self.busy:
            return
        next_tile = self._find_next_tile(image)
        if next_tile is not None:
            tile_index, buffers = next_tile
            self._exact_worker.start(
                lambda _: render_tile(image, buffers, tile_index),
                self._write_blocks,
                key=_REQUEST_KEY,
            )
            return
        for buffer in self.buffers.values():
            if buffer.is_complete and not buffer.is_final:
                self._exact_worker.start(
                    buffer.apply_postprocessing,
                    lambda final_buffer: self.add_buffers([final_buffer]),
                    key=_REQUEST_KEY,
                )

    def _start_previews(self, image: TiledImage) -> None:
        """Request previews of the visible tiles that are not exact and have a cached analysis."""
        is_visible, _ = image.rank_tiles(self.viewport)
        previews = []
        for buffer in self.buffers.values():
            render_preview = buffer.spec.render_preview
            if render_preview is None or buffer.role in self.hidden_roles:
                continue
            for index in np.flatnonzero(is_visible & ~buffer.exact_tiles).tolist():
                tile = image.tiles[index]
                analysis = image.tiling.get_cached_analysis(tile)
                if analysis is not None:
                    previews.append((buffer, index, partial(render_preview, analysis, tile)))

        def render_previews(_: ts.Progress) -> list[RenderedBlock]:
            return [RenderedBlock(buffer, index, render()) for buffer, index, render in previews]

        if previews:
            write_previews = partial(self._write_blocks, is_exact=False)
            self._preview_worker.start(render_previews, write_previews, key=_REQUEST_KEY)

    def _find_next_tile(self, image: TiledImage) -> tuple[int, list[RenderBuffer]] | None:
        """Return the index of the highest-priority missing tile, and the buffers that need it."""
        is_visible, distances = image.rank_tiles(self.viewport)
        for requests in self._iter_priority_levels(image, is_visible, distances):
            missing = [(buffer, tiles & ~buffer.exact_tiles) for buffer, tiles in requests]
            is_missing = np.any([tiles for _, tiles in missing], axis=0)
            if is_missing.any():
                index = int(np.where(is_missing, distances, np.inf).argmin())
                return index, [buffer for buffer, tiles in missing if tiles[index]]
        return None

    def _iter_priority_levels(
        self, image: TiledImage, is_visible: NDArray[np.bool_], distances: NDArray[np.floating]
    ) -> Iterator[_TileRequests]:
        """Yield the requested tiles of the buffers, in order of decreasing priority."""
        buffers = list(self.buffers.values())

        # 1. The visible tiles of visible layers. Maps of a slide get only the central ones.
        is_central = is_visible
        if image.is_large and is_visible.sum() > _MAX_VISIBLE_MAP_TILES:
            max_distance = np.sort(distances[is_visible])[_MAX_VISIBLE_MAP_TILES]
            is_central = is_visible & (distances < max_distance)
        requests: _TileRequests = []
        for buffer in buffers:
            if buffer.role not in self.hidden_roles:
                is_unlimited = buffer.spec.render_all_tiles and not self._is_limited_to_viewport
                requests.append((buffer, is_visible if is_unlimited else is_central))
        yield requests

        # 2. Hidden layers. On a slide they get one tile, which suffices to add them to the viewer.
        if image.is_large:
            is_nearest = distances == distances.min()
            yield [(buffer, is_nearest) for buffer in buffers if not buffer.exact_tiles.any()]
        else:
            yield [(buffer, is_visible) for buffer in buffers]

        # 3. The tiles outside the viewport.
        if not self._is_limited_to_viewport:
            all_tiles = np.ones_like(is_visible)
            yield [(buffer, all_tiles) for buffer in buffers if buffer.spec.render_all_tiles]

    def _write_blocks(self, blocks: Sequence[RenderedBlock], is_exact: bool = True) -> None:
        current_blocks = [block for block in blocks if block.buffer in self.buffers.values()]
        for block in current_blocks:
            block.buffer.write_tile(block.tile_index, block.values, is_exact)
        for buffer in dict.fromkeys(block.buffer for block in current_blocks):
            self.buffer_updated.emit(buffer)
        self.schedule_next_tile()
