"""The picklable description of how one image is labelled and measured."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Array, Raster, Region
from ...core.legend import Classes, Style
from ...core.sparse_labels import SparseLabels
from ...file_io.images import ImageFile, fits_in_memory, load_raster
from ...file_io.pyramid_buffer import CHUNK_SHAPES, count_pixels
from ...file_io.pyramids import convert_spacing_unit
from ...measurement.areas import build_area_table, count_labels
from ...segmentation.diagnostics import Finding, diagnose_labelled_image
from ...segmentation.hints.cache import HintCache
from ...segmentation.inference.analysis import Analysis
from ...segmentation.inference.tiling import Tile, Tiling
from ...segmentation.model import TextureModel
from ...segmentation.stages.features.exposure import Exposure
from .image_input import ImageInput
from .image_result import ImageResult
from .pyramid_levels import select_pyramid_level
from .thumbnails import render_preview
from .touch_ups import RegionSize


@dataclass(frozen=True, eq=False)
class SegmentationConfig:
    """The parameters of the final labels that are common to all images.

    Attributes
    ----------
    model, classes
        The model, and a cut of its merge tree.
    added_styles
        Classes that occur only in edits.
    smallest_region
        The minimum region size, if any.
    use_viewer_tiles
        Whether to use the dock's tiles, so that the labels are identical to those on screen.
    """

    model: TextureModel
    classes: Classes
    added_styles: tuple[Style, ...] = ()
    smallest_region: RegionSize | None = None
    use_viewer_tiles: bool = False

    @property
    def legend(self) -> Classes:
        """The classes of the final labels. An added class has a count of 0 in every cluster."""
        classes = self.classes
        if not self.added_styles:
            return classes
        styles = sorted((*classes.styles, *self.added_styles), key=lambda style: style.id)
        ids = tuple(style.id for style in styles)
        model_rows = [ids.index(class_id) for class_id in classes.ids]

        def insert_zero_rows(values: NDArray[np.float32]) -> NDArray[np.float32]:
            padded = np.zeros((len(ids), *values.shape[1:]), values.dtype)
            padded[model_rows] = values
            return padded

        return replace(
            classes,
            ids=ids,
            names=tuple(style.name for style in styles),
            colours=tuple(style.colour for style in styles),
            background=tuple(style.background for style in styles),
            counts=insert_zero_rows(classes.counts),
            cut_error_probabilities=insert_zero_rows(classes.cut_error_probabilities),
        )

    def resolve_class_id(self, class_id: int) -> int:
        """Return the class that contains `class_id` after the merges of this tree cut."""
        merge_count = self.model.max_classes - len(self.classes.ids)
        for merge in self.model.merges[:merge_count]:
            if merge.absorbed == class_id:
                class_id = merge.kept
        return class_id

    def create_job(
        self, source: ImageInput, image: ImageFile, with_posteriors: bool = False
    ) -> ImageJob:
        """Return the job for `image`, which was opened from `source`."""
        image = source.slice_for_model(self.model, image)
        levels = tuple(convert_spacing_unit(raster, self.model.unit) for raster in image.levels)
        image = replace(image, levels=levels)
        level = select_pyramid_level(self.model, levels, source.read.level)
        constraints = self._resize_to_level(source.strokes, image, level)
        if constraints is not None:
            # The model cannot predict an added class.
            constraints = constraints.remap_labels({style.id: 0 for style in self.added_styles})
        edits = self._resize_to_level(source.edits, image, level)
        min_region_pixels = 0.0
        if self.smallest_region is not None:
            min_region_pixels = self.smallest_region.to_pixels(levels[level], image.raster)
        return ImageJob(self, image, level, constraints, edits, min_region_pixels, with_posteriors)

    def _resize_to_level(
        self, annotation: SparseLabels | None, image: ImageFile, level: int
    ) -> SparseLabels | None:
        """Return `annotation` at pyramid `level` with merged class IDs, or None if it is empty."""
        if not annotation:
            return None
        if all(annotation.shape != raster.label_shape for raster in image.levels):
            raise InputError(
                f"The annotation of {image.ref.name} has shape {annotation.shape}, but the image "
                f"now needs {image.raster.label_shape}. Restore the image or its axes, or clear "
                "the annotation."
            )
        mapping = {class_id: self.resolve_class_id(class_id) for class_id in annotation.ids}
        resized = annotation.remap_labels(mapping).resize_to(image.levels[level].label_shape)
        return resized if resized else None


class TileStatistics(NamedTuple):
    """One tile's contribution to an `ImageResult`.

    Attributes
    ----------
    plane, exposure
        The tile's plane, and that plane's intensity normalisation.
    counts, cluster_counts
        The number of pixels with each label, and in each cluster.
    unfamiliar_count
        The number of pixels that are outliers under the model.
    excluded_count
        The number of pixels that were detected as a scale bar or a fill value.
    """

    plane: int
    counts: Counter[int]
    cluster_counts: Sequence[float]
    unfamiliar_count: float
    excluded_count: int
    exposure: Exposure


class LabelledTile(NamedTuple):
    """The statistics, labels and optional class posteriors of one tile."""

    statistics: TileStatistics
    region: Region
    labels: NDArray[Any]
    posteriors: NDArray[np.float32] | None


@dataclass(frozen=True, eq=False)
class ImageJob:
    """An image and its annotations at the pyramid level that the model labels."""

    config: SegmentationConfig
    image: ImageFile
    level: int
    hard_constraints: SparseLabels | None
    edits: SparseLabels | None
    min_region_pixels: float
    with_posteriors: bool

    @property
    def raster(self) -> Raster:
        """The pyramid level to label."""
        return self.image.levels[self.level]

    @property
    def n_values(self) -> int:
        """The total number of elements in the labels and posteriors."""
        posterior_count = len(self.config.classes.ids) if self.with_posteriors else 0
        return count_pixels(self.raster) * (1 + posterior_count)

    @property
    def needs_postprocessing(self) -> bool:
        """Whether the final labels can differ from the predicted labels."""
        return self.edits is not None or self.min_region_pixels > 1

    def create_tiling(self) -> Tiling:
        """Return the dock's tiling, or by default one that is aligned to the output's chunks."""
        model = self.config.model
        if not self.config.use_viewer_tiles:
            return model.tiled(self.raster, chunk=CHUNK_SHAPES[len(self.raster.shape)])
        tiling = HintCache().tiling(model, self.raster)
        tiling.max_cached_pixels = 0
        return tiling

    def has_data(self, tile: Tile) -> bool:
        """Return whether the mask includes any pixel of `tile`."""
        return self.raster.mask is None or bool(self.raster.read_mask(*tile).any())

    def load_pixels(self) -> ImageJob:
        """Return this job with its pixels in memory, or unchanged if they do not fit."""
        if not fits_in_memory(self.raster):
            return self
        levels = list(self.image.levels)
        levels[self.level] = load_raster(self.raster, self.image.path)
        return replace(self, image=replace(self.image, levels=tuple(levels)))

    def get_plane_hints(self, plane: int) -> Array | None:
        """Return the hard constraints on `plane`, or None if the image has none."""
        if not self.hard_constraints:
            return None
        return _AnnotationPlane(self.raster, self.hard_constraints, plane)

    def label_tile(self, analysis: Analysis, tile: Tile) -> LabelledTile:
        """Return the labels and statistics of `tile`, computed from its `analysis`."""
        classes = self.config.classes
        hints = self.get_plane_hints(tile.plane)
        labels = analysis.labels(classes, hints)
        counts = count_labels(labels)
        labelled_count = labels.size - counts[0]
        cluster_weights = np.bincount(
            analysis.clusters.ravel(),
            analysis.features.weight.ravel(),
            self.config.model.n_clusters,
        )
        pixels_per_weight = labelled_count / max(float(cluster_weights.sum()), 1e-9)
        valid = self.raster.read_region(*tile)[1] if counts[0] else None
        valid_count = labels.size if valid is None else int(valid.sum())
        statistics = TileStatistics(
            plane=tile.plane,
            counts=counts,
            cluster_counts=(cluster_weights * pixels_per_weight).tolist(),
            unfamiliar_count=analysis.unfamiliar_share() * labelled_count,
            excluded_count=int(valid_count - labelled_count),
            exposure=analysis.exposure,
        )
        posteriors = analysis.class_posteriors(classes, hints) if self.with_posteriors else None
        return LabelledTile(statistics, tile.region, labels, posteriors)

    def build_result(
        self, statistics: list[TileStatistics], final_counts: list[Counter[int]] | None
    ) -> ImageResult:
        """Return the aggregate of the tile `statistics`.

        `final_counts` has each plane's label counts if post-processing has changed them.
        """
        counts = [Counter[int]() for _ in range(self.raster.n_planes)]
        exposures = [Exposure()] * len(counts)
        cluster_counts = np.zeros(1)
        for tile in statistics:
            counts[tile.plane] += tile.counts
            exposures[tile.plane] = tile.exposure
            cluster_counts = cluster_counts + np.array(tile.cluster_counts)
        labelled_count = max(sum(count.total() - count[0] for count in counts), 1)
        table = build_area_table(self.raster, final_counts or counts, self.config.legend)
        areas = {name: column.tolist() for name, column in table.items()}
        areas["gain"] = [float(np.mean(exposures[frame].gain or 1)) for frame in areas["frame"]]
        areas["offset"] = [float(np.mean(exposures[frame].offset or 0)) for frame in areas["frame"]]
        plane_size = math.prod(self.raster.shape)
        final_planes = final_counts or counts
        areas["excluded_pixels"] = [
            plane_size - final_planes[frame].total() + final_planes[frame][0]
            for frame in areas["frame"]
        ]
        unfamiliar_share = math.fsum(tile.unfamiliar_count for tile in statistics) / labelled_count
        notes = [*self.image.notes, *self._generate_notes(statistics, exposures)]
        model = self.config.model
        findings = diagnose_labelled_image(self.raster, model, unfamiliar_share, exposures)
        notes += map(describe_finding, findings)
        return ImageResult(
            name=self.image.ref.name,
            path=str(self.image.ref.path),
            series=self.image.ref.series,
            level=self.level,
            n_levels=len(self.image.levels),
            unfamiliar_share=unfamiliar_share,
            cluster_shares=tuple((cluster_counts / labelled_count).round(6).tolist()),
            areas=areas,
            notes=tuple(notes),
        )

    def create_preview(self) -> NDArray[np.uint8]:
        """Return a small RGB preview of the image."""
        return render_preview(self.image.levels[self.level :])

    def _generate_notes(
        self, statistics: list[TileStatistics], exposures: list[Exposure]
    ) -> Iterator[str]:
        """Yield a sentence for each assumption or correction made in labelling."""
        model = self.config.model
        if model.spacing and not self.image.raster.spacing:
            yield "It has no pixel size, so the model's pixel size was assumed."
        model_channels = model.predictor.clusters.extractor.signature.channel_names or ()
        if len(model_channels) > 1 and not self.raster.channel_names:
            yield "Its channels have no names, so the model's channel order was assumed."
        if excluded_count := sum(max(tile.excluded_count, 0) for tile in statistics):
            yield (
                f"{excluded_count} pixels are a labelled scale bar or a no-data value, and were "
                "excluded. To include them, use --keep-bar."
            )
        if corrections := [exposure for exposure in exposures if exposure.is_large]:
            largest = max(corrections, key=lambda exposure: exposure.size)
            frames = f" in {len(corrections)} frames, at most" if len(exposures) > 1 else ""
            yield f"Intensity normalisation was applied{frames} for {largest.describe()}."


def describe_finding(finding: Finding) -> str:
    """Return the message of `finding`, with the flag that normalises an exposure difference."""
    if finding.kind != "exposure":
        return finding.message
    return f"{finding.message} If that is an artefact of acquisition, rerun with --match-exposure."


class _AnnotationPlane(LazyArray):
    """A lazy view of one plane of an annotation, with the raster's spatial axes."""

    def __init__(self, raster: Raster, annotation: SparseLabels, plane: int) -> None:
        super().__init__(raster.shape, annotation.dtype)
        self._raster = raster
        self._annotation = annotation
        self._plane = plane

    def read_region(self, region: Region) -> NDArray[Any]:
        return self._raster.read_labels(self._annotation, self._plane, region)
