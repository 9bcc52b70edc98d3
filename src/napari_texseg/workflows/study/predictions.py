"""The predicted labels of one image, compressed tile by tile in memory."""

import math
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Raster, Region
from ...core.image.regions import get_region_shape
from ...core.parallel import Progress
from ...file_io.pyramid_buffer import is_large_shape
from ...segmentation.inference.analysis import Analysis
from ...segmentation.inference.tiling import Tile
from ..labelling.driver import LabellingJob, postprocess_labels, run_labelling
from ..labelling.jobs import ImageJob, TileStatistics
from ..labelling.touch_ups import to_dask_array

_TILE_OVERHEAD_BYTES = 4096
"""An estimate of the memory that the statistics and the region of one tile use."""


class CompressedLabels(LazyArray):
    """Labels of shape ``(n_planes, *shape)``, as zlib-compressed tiles. Missing tiles are 0."""

    def __init__(self, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
        super().__init__(shape, dtype)
        self.tiles: list[tuple[Region, bytes]] = []

    def read_region(self, region: Region) -> NDArray[Any]:
        """Decompress the tiles that intersect `region`, and return its labels."""
        labels = np.zeros(get_region_shape(region), self.dtype)
        for tile_region, content in self.tiles:
            overlap = [
                range(max(requested.start, stored.start), min(requested.stop, stored.stop))
                for requested, stored in zip(region, tile_region, strict=True)
            ]
            if all(overlap):
                values = np.frombuffer(zlib.decompress(content), self.dtype)
                tile = values.reshape(get_region_shape(tile_region))
                source = _to_local_region(overlap, tile_region)
                labels[_to_local_region(overlap, region)] = tile[source]
        return labels


class _CompressedTile(NamedTuple):
    content: bytes
    statistics: TileStatistics
    uncertainty_sum: float


class Prediction:
    """The `LabelStore` of a study: one image's labels before post-processing, with statistics."""

    def __init__(self, raster: Raster, dtype: np.dtype[Any]) -> None:
        self.statistics: list[TileStatistics] = []
        self._labels = CompressedLabels((raster.n_planes, *raster.shape), dtype)
        self._uncertainty_sums: list[float] = []

    def has_tile(self, tile: Tile) -> bool:
        """Return False, because an interrupted prediction is discarded, not resumed."""
        return False

    def write_tile(self, tile: Tile, result: _CompressedTile) -> None:
        """Store the `result` of `tile`."""
        region = (slice(tile.plane, tile.plane + 1), *tile.region)
        self._labels.tiles.append((region, result.content))
        self.statistics.append(result.statistics)
        self._uncertainty_sums.append(result.uncertainty_sum)

    @property
    def nbytes(self) -> int:
        """The approximate memory use."""
        return sum(len(content) + _TILE_OVERHEAD_BYTES for _, content in self._labels.tiles)

    @property
    def mean_uncertainty(self) -> float:
        """The mean uncertainty of the labelled pixels."""
        labelled_count = sum(tile.counts.total() - tile.counts[0] for tile in self.statistics)
        return math.fsum(self._uncertainty_sums) / max(labelled_count, 1)

    def compute_final_labels(self, job: ImageJob) -> Array:
        """Return the post-processed labels, with the label axes of `job`. Large ones are lazy."""
        if is_large_shape(self._labels.shape):
            planes = to_dask_array(self._labels)
        else:
            planes = self._labels[...]
        return postprocess_labels(job, job.raster.to_label_shape(planes))


def predict_image(job: ImageJob, progress: Progress | None = None) -> Prediction:
    """Label every tile of `job` that contains unmasked pixels."""
    prediction = Prediction(job.raster, job.config.classes.dtype)
    stage = f"Labelling {job.image.ref.name}"
    labelling_job = LabellingJob(job.create_tiling(), partial(_predict_tile, job), stage)
    run_labelling(labelling_job, prediction, progress=progress)
    return prediction


def make_label_raster(labels: Array, raster: Raster) -> Raster:
    """Return `labels` as a raster with the label axes and the pixel size of `raster`."""
    return Raster(labels, raster.label_axes, raster.spacing, unit=raster.unit)


def _predict_tile(job: ImageJob, analysis: Analysis, tile: Tile) -> _CompressedTile:
    labelled = job.label_tile(analysis, tile)
    uncertainty = analysis.uncertainty(job.config.classes, job.get_plane_hints(tile.plane))
    content = zlib.compress(labelled.labels.tobytes(), 1)
    return _CompressedTile(content, labelled.statistics, float(uncertainty.sum(dtype=float)))


def _to_local_region(ranges: Sequence[range], parent: Region) -> Region:
    """Return `ranges` as slices relative to the origin of `parent`."""
    return tuple(
        slice(indices.start - span.start, indices.stop - span.start)
        for indices, span in zip(ranges, parent, strict=True)
    )
