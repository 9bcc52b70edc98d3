"""A fit to the visible part of an image, which previews settings before a full run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_texseg as ts

from .tiled_image import Viewport

_MAX_SIDE_BY_NDIM = {2: 1024, 3: 128}
_MIN_SIDE_BY_NDIM = {2: 96, 3: 48}
_MIN_SCALE_PIXELS = 24


@dataclass(frozen=True)
class PreviewResult:
    """The labels of a preview fit.

    Attributes
    ----------
    labels
        The labels of the crop, with the image's label axes.
    corner
        The position of the crop in the labels of its pyramid level.
    shape
        The label shape of that level.
    classes
        The classes of `labels`.
    scale
        The texture scale, in the pixels of a full run.
    """

    labels: NDArray[Any]
    corner: tuple[int, ...]
    shape: tuple[int, ...]
    classes: ts.Classes
    scale: float


def fit_preview(
    levels: Sequence[ts.Raster],
    level: int | None,
    settings: ts.Settings,
    viewport: Viewport,
    progress: ts.Progress,
) -> PreviewResult:
    """Fit `settings` to the part of the pyramid `levels` that is in `viewport`.

    `level` is the pyramid level that the user chose, or None to choose it from the texture scale.
    """
    raster, downsampling = _select_level(levels, level, settings)
    if downsampling > 1 and settings.scale is not None:
        settings = replace(settings, scale=settings.scale / downsampling, sigma=None)
    viewport = viewport.resolve_for(raster)
    region = _compute_crop_region(raster, viewport)
    pixels, valid = raster.read_region(viewport.plane, region)
    axes = ("S" if raster.is_colour else "C") + raster.spatial_axes
    crop = ts.Raster.of(
        pixels, axes, raster.spacing, valid, raster.unit, keep_overlays=raster.keep_overlays
    )
    model = ts.fit(crop, settings=settings, progress=progress)
    # Show at least two classes, because a single one gives no impression of the scale.
    n_classes = min(max(model.suggested_classes, 2), model.max_classes)
    return PreviewResult(
        labels=_to_label_axes(np.asarray(model.predict(crop, n_classes)), raster),
        corner=raster.get_label_position(viewport.plane, [span.start for span in region]),
        shape=raster.label_shape,
        classes=model.classes(n_classes),
        scale=model.scale * downsampling,
    )


def _select_level(
    levels: Sequence[ts.Raster], level: int | None, settings: ts.Settings
) -> tuple[ts.Raster, float]:
    """Return the coarsest level that resolves the scale, and its downsampling from a full run's."""
    if level is not None or settings.scale is None:
        return levels[level or 0], 1.0
    max_downsampling = max(1, settings.scale / _MIN_SCALE_PIXELS)
    candidates = [(raster, levels[0].shape[-1] / raster.shape[-1]) for raster in levels]
    return [(raster, factor) for raster, factor in candidates if factor <= max_downsampling][-1]


def _compute_crop_region(raster: ts.Raster, viewport: Viewport) -> ts.Region:
    """Return a region of `raster` centred on `viewport`, with its sides within the limits."""
    ndim = len(raster.shape)
    low = np.broadcast_to(viewport.low, ndim) * raster.shape
    high = np.broadcast_to(viewport.high, ndim) * raster.shape
    sides = np.clip(high - low, _MIN_SIDE_BY_NDIM[ndim], _MAX_SIDE_BY_NDIM[ndim])
    sides = np.minimum(sides, raster.shape).astype(int)
    starts = np.clip((low + high - sides) // 2, 0, raster.shape - sides).astype(int)
    stops = starts + sides
    return tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))


def _to_label_axes(labels: NDArray[Any], raster: ts.Raster) -> NDArray[Any]:
    """Rearrange `labels` from the spatial axes of `raster` to its label axes."""
    spatial_indices = [raster.spatial_axes.find(letter) for letter in raster.label_axes]
    shape = [labels.shape[index] if index >= 0 else 1 for index in spatial_indices]
    return labels.transpose([index for index in spatial_indices if index >= 0]).reshape(shape)
