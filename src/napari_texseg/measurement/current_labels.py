"""The labels at a spot check's points, which may have changed since the points were drawn."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.parallel import Progress
from .areas import count_labels
from .label_images import LabelImages, LabelTile, PixelSize, compute_pixel_weights
from .point_sample import EMPTY_LABELS_MESSAGE, PointSample
from .stratified import FloatArray


@dataclass(frozen=True, eq=False)
class CurrentLabels:
    """The statistics of the labels that a spot check currently evaluates.

    Attributes
    ----------
    point_labels
        The label at each point of the sample.
    areas
        The area of each class ID, over all images.
    pixel_sizes
        The weight of one pixel of each image.
    unsampled_fraction
        A lower bound on the fraction of the labelled area that was masked at the time of the draw.
    """

    point_labels: NDArray[np.int64]
    areas: dict[int, float]
    pixel_sizes: FloatArray
    unsampled_fraction: float = 0.0

    @classmethod
    def from_sample(cls, sample: PointSample) -> CurrentLabels:
        """Return the statistics of the labels that `sample` was drawn from."""
        stratum_areas = sample.pixel_sizes @ sample.pixel_counts
        areas = dict(zip(sample.strata.tolist(), stratum_areas, strict=True))
        return cls(sample.strata[sample.point_strata], areas, sample.pixel_sizes)

    @classmethod
    def from_labels(
        cls, sample: PointSample, images: LabelImages, progress: Progress | None
    ) -> CurrentLabels:
        """Read `images`, which are new labels for the images of `sample`, in one pass."""
        if len(images) != len(sample.shapes):
            raise InputError(
                f"labels must contain the {len(sample.shapes)} images that the points were drawn "
                f"from, but it contains {len(images)}. Draw a new spot check."
            )
        point_labels = np.zeros(len(sample.points), np.int64)
        pixel_sizes = {}
        counts = [Counter[int]() for _ in sample.shapes]
        for tile in images.map_tiles(partial(_summarise_tile, sample), progress):
            pixel_sizes[tile.image] = tile.pixel_size
            point_labels[tile.point_indices] = tile.point_labels
            counts[tile.image].update(tile.counts)

        class_ids = sorted(set[int]().union(*counts) - {0})
        if not class_ids:
            raise InputError(EMPTY_LABELS_MESSAGE)
        weights = compute_pixel_weights(list(pixel_sizes.values()))
        pixel_counts = np.array([[count[class_id] for class_id in class_ids] for count in counts])
        areas = dict(zip(class_ids, (weights @ pixel_counts).tolist(), strict=True))
        labelled_counts = pixel_counts.sum(axis=1)
        added_counts = np.maximum(labelled_counts - sample.pixel_counts.sum(axis=1), 0)
        unsampled_fraction = float(weights @ added_counts / (weights @ labelled_counts))
        return cls(point_labels, areas, weights, unsampled_fraction)


class _TileSummary(NamedTuple):
    image: int
    pixel_size: PixelSize
    counts: Counter[int]
    point_indices: NDArray[Any]
    point_labels: NDArray[Any]


def _summarise_tile(sample: PointSample, tile: LabelTile) -> _TileSummary:
    shape = sample.shapes[tile.image]
    if tile.raster.label_shape != shape:
        raise InputError(
            f"The labels of image {tile.image} have shape {tile.raster.label_shape}, but its "
            f"points were drawn from shape {shape}. Pass the same images in the same order, or "
            "draw a new spot check."
        )
    point_indices = np.flatnonzero(sample.points[:, 0] == tile.image)
    is_inside, point_labels = tile.look_up_labels(sample.points[point_indices, -len(shape) :])
    return _TileSummary(
        image=tile.image,
        pixel_size=PixelSize.from_raster(tile.raster),
        counts=count_labels(tile.labels),
        point_indices=point_indices[is_inside],
        point_labels=point_labels,
    )
