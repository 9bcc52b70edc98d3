"""The labelling driver and the post-processing step of batch runs, studies and the dock."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from ...core.image.raster import Array, Raster
from ...core.parallel import Progress, imap_parallel
from ...segmentation.inference.analysis import Analysis
from ...segmentation.inference.tiling import Tile, Tiling
from .jobs import ImageJob
from .touch_ups import apply_edits, touch_up

type Mapper = Callable[[Any, Any], Iterable[Any]]
"""An ordered ``map(function, items)`` that may run on threads or on a cluster."""


@dataclass(frozen=True)
class LabellingJob[Result]:
    """The computation to run on the tiles of one image.

    Attributes
    ----------
    tiling
        The image's tiles and their cached analyses.
    compute_tile
        Returns the result for one tile, such as its labels or several maps. It runs on the
        mapper's workers, so it must be picklable for a cluster.
    stage
        The stage name for progress reports.
    skip_masked_tiles
        Whether tiles that the mask excludes entirely are skipped.
    """

    tiling: Tiling
    compute_tile: Callable[[Analysis, Tile], Result]
    stage: str = "Labelling"
    skip_masked_tiles: bool = True


class LabelStore[Result](Protocol):
    """The destination of tile results. `run_labelling` calls it on the calling thread only."""

    def has_tile(self, tile: Tile, /) -> bool:
        """Return whether `tile` is already stored and need not be computed."""

    def write_tile(self, tile: Tile, result: Result, /) -> None:
        """Store the `result` of `tile`."""


class TileCollector[Result]:
    """A `LabelStore` that appends ``(tile, result)`` to `items`, for transfer to another thread."""

    def __init__(self) -> None:
        self.items: list[tuple[Tile, Result]] = []

    def has_tile(self, tile: Tile) -> bool:
        """Return False, so that every requested `tile` is computed."""
        return False

    def write_tile(self, tile: Tile, result: Result) -> None:
        """Append `tile` and its `result` to `items`."""
        self.items.append((tile, result))


def run_labelling[Result](
    job: LabellingJob[Result],
    store: LabelStore[Result],
    tile_order: Iterable[Tile] | None = None,
    mapper: Mapper = imap_parallel,
    progress: Progress | None = None,
) -> None:
    """Compute the tiles that `store` lacks, and write each result to it in order.

    Parameters
    ----------
    job
        The tiling and the function to apply to each tile.
    store
        The destination of the results.
    tile_order
        The tiles to compute, highest priority first. The default is all tiles in raster order.
    mapper
        Distributes the work. The default is the shared thread pool.
    progress
        Called after each tile is stored. Raise from it to cancel.
    """
    requested = job.tiling.tiles if tile_order is None else tile_order
    tiles = [tile for tile in requested if not store.has_tile(tile)]
    raster = job.tiling.raster
    if job.skip_masked_tiles and raster.mask is not None:
        has_pixels = list(mapper(partial(_has_unmasked_pixels, raster), tiles))
        tiles = list(itertools.compress(tiles, has_pixels))
    results = job.tiling.map(job.compute_tile, tiles, mapper)
    for done_count, (tile, result) in enumerate(zip(tiles, results, strict=True), 1):
        store.write_tile(tile, result)
        if progress is not None:
            progress(job.stage, done_count / len(tiles))


def postprocess_labels(job: ImageJob, predicted: Array, tile: Tile | None = None) -> Array:
    """Return the final labels: remove small regions from `predicted`, then apply the edits.

    Parameters
    ----------
    job
        The image, its edits and the minimum region size.
    predicted
        The labels of the whole image with its label axes, or the labels of `tile`.
    tile
        The tile that `predicted` covers. Regions cross tile boundaries, so only the edits are
        applied unless the tile is the whole image.

    Returns
    -------
    Array
        Labels with the shape of `predicted`. They are lazy if `predicted` is.
    """
    raster = job.raster
    if tile is None:
        return touch_up(predicted, raster, job.edits, job.min_region_pixels)
    if raster.n_planes == 1 and tile.region == raster.full_region:
        image_labels = raster.to_label_shape(np.asarray(predicted)[None])
        return raster.read_labels(postprocess_labels(job, image_labels), *tile)
    if job.edits is None:
        return predicted
    dtype = np.result_type(predicted.dtype, job.config.legend.dtype)
    return apply_edits(np.asarray(predicted, dtype), raster.read_labels(job.edits, *tile))


def _has_unmasked_pixels(raster: Raster, tile: Tile) -> bool:
    return bool(raster.read_mask(*tile).any())
