"""Match the classes of a new model to those of the old one, so that names and edits transfer."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.raster import Raster
from ...core.legend import Classes, Style
from ...segmentation.inference.tiling import Tile
from ..labelling.jobs import SegmentationConfig
from .document import StudyImage

_SAMPLED_TILE_COUNT = 6

_MIN_DICE = 0.5
"""Two classes match if their Dice coefficient exceeds this."""


def match_classes(
    old: SegmentationConfig, new: SegmentationConfig, images: Sequence[StudyImage]
) -> dict[int, int]:
    """Map class IDs of `old` to those of `new`: by custom name, else by overlap on `images`."""
    new_ids_by_name = {name: class_id for class_id, name in _get_custom_names(new.classes).items()}
    matches = {
        class_id: new_ids_by_name[name]
        for class_id, name in _get_custom_names(old.legend).items()
        if name in new_ids_by_name
    }
    old_ids = old.classes.ids
    new_ids = new.classes.ids
    overlap = _sample_overlap(old, new, images)
    if not overlap.any():
        # The old model requires other axes or channels, so match the remaining classes by ID.
        available_ids = set(new_ids) - set(matches.values())
        return {class_id: class_id for class_id in old_ids if class_id in available_ids} | matches

    dice = 2 * overlap / np.maximum(overlap.sum(axis=0) + overlap.sum(axis=1)[:, None], 1)
    rows, columns = np.unravel_index(np.argsort(-dice, None), dice.shape)
    for row, column in zip(rows, columns, strict=True):
        if dice[row, column] > _MIN_DICE and new_ids[column] not in matches.values():
            matches.setdefault(old_ids[row], new_ids[column])
    return matches


def _get_custom_names(classes: Classes) -> dict[int, str]:
    return {
        class_id: name
        for class_id, name in zip(classes.ids, classes.names, strict=True)
        if name != Style.create_default(class_id).name
    }


def _sample_overlap(
    old: SegmentationConfig, new: SegmentationConfig, images: Sequence[StudyImage]
) -> NDArray[np.float64]:
    """Return the confusion matrix of `old` (rows) and `new` on a few tiles of `images`."""
    evenly_spaced = images[:: max(len(images) // _SAMPLED_TILE_COUNT, 1)]
    # Annotated images come first, because their classes matter most.
    annotated = [image for image in images if image.strokes or image.edits]
    candidates = [*annotated[: _SAMPLED_TILE_COUNT // 2], *evenly_spaced]
    selected = list(dict.fromkeys(candidates))[:_SAMPLED_TILE_COUNT]

    overlap = np.zeros((len(old.classes.ids), len(new.classes.ids)))
    for image in selected:
        # Skip an image that is missing or that either model rejects.
        with suppress(InputError):
            job = new.create_job(image, image.open())
            raster = job.raster
            tiles = [
                tile
                for tile in job.create_tiling().tiles
                if raster.mask is None or raster.read_mask(*tile).any()
            ]
            step = max(len(tiles) * len(selected) // _SAMPLED_TILE_COUNT, 1)
            for tile in tiles[step // 2 :: step]:
                overlap += _count_tile_overlap(old, new, raster, tile)
    return overlap


def _count_tile_overlap(
    old: SegmentationConfig, new: SegmentationConfig, raster: Raster, tile: Tile
) -> NDArray[np.intp]:
    old_labels = old.model.analyse(raster, *tile).labels(old.classes)
    new_labels = new.model.analyse(raster, *tile).labels(new.classes)
    is_labelled = (old_labels != 0) & (new_labels != 0)
    rows = np.searchsorted(old.classes.ids, old_labels[is_labelled])
    columns = np.searchsorted(new.classes.ids, new_labels[is_labelled])
    shape = (len(old.classes.ids), len(new.classes.ids))
    flat_indices = np.ravel_multi_index((rows, columns), shape)
    return np.bincount(flat_indices, minlength=shape[0] * shape[1]).reshape(shape)
