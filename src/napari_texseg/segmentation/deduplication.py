"""Remove models whose labels nearly duplicate those of another model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.image.probes import group_probes_by_plane
from ..core.image.raster import Raster, Region
from ..core.image.regions import centre_region, get_region_shape
from .model import TextureModel
from .sampling.survey import ImageSurvey

_PLANE_COUNT = 3
"""The number of planes in which models are compared."""
_REGION_WIDTH_IN_SCALES = {2: 32, 3: 4}
"""The width of the compared region, by the number of spatial axes."""
_DUPLICATE_AGREEMENT = 0.95
"""Two label images are duplicates if each predicts the other at this fraction of the pixels."""


def deduplicate_models(models: Sequence[TextureModel], survey: ImageSurvey) -> list[TextureModel]:
    """Return `models` without those whose labels on `survey` nearly equal an earlier model's."""
    region_labels = [
        np.stack([_predict_region(model, *location).ravel() for model in models])
        for location in _select_regions(survey)
    ]
    labels = np.hstack(region_labels)
    labels = labels[:, labels.all(axis=0)]
    unique_indices: list[int] = []
    for index, candidate in enumerate(labels):
        agreements = (_compute_agreement(candidate, labels[other]) for other in unique_indices)
        if all(agreement < _DUPLICATE_AGREEMENT for agreement in agreements):
            unique_indices.append(index)
    return [models[index] for index in unique_indices]


def _predict_region(
    model: TextureModel, raster: Raster, plane: int, region: Region
) -> NDArray[Any]:
    return model.analyse(raster, plane, region).labels(model.classes())


def _select_regions(survey: ImageSurvey) -> Iterator[tuple[Raster, int, Region]]:
    """Yield the raster, plane index and region around the middle probe of each compared plane."""
    for probes in group_probes_by_plane(survey.probes, _PLANE_COUNT):
        probe = probes[len(probes) // 2]
        location = probe.sample_region
        width = _REGION_WIDTH_IN_SCALES[len(probe.pitch)] * survey.scale
        sides = np.maximum(np.divide(width, probe.pitch), get_region_shape(location.region))
        raster = survey.images[location.image]
        region = centre_region(location.region, sides.astype(int).tolist(), raster.shape)
        yield raster, location.plane, region


def _compute_agreement(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the lower of the two accuracies of predicting one label array from the other."""
    first_ids, rows = np.unique(first, return_inverse=True)
    second_ids, columns = np.unique(second, return_inverse=True)
    column_count = len(second_ids)
    counts = np.bincount(rows * column_count + columns, minlength=len(first_ids) * column_count)
    contingency = counts.reshape(-1, column_count)
    return float(min(contingency.max(axis=0).sum(), contingency.max(axis=1).sum()) / len(first))
