"""Posteriors at a pixel, and thumbnails of classes, maps and models. Call these on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_texseg as ts

from ...core.image.display import Contrast
from ...core.image.raster import Region
from ...file_io.pyramid_buffer import build_palette
from . import maps
from .tiled_image import TiledImage

_PATCHES_PER_CLASS = 3
_PATCH_SIDE = 48
_THUMBNAIL_SIDE = 256
_MODEL_CROP_SIDE_BY_NDIM = {2: 1024, 3: 128}


@dataclass(frozen=True)
class PixelPosteriors:
    """The ``(index, probability)`` of each class and cluster at a pixel, most probable first."""

    classes: list[tuple[int, float]]
    clusters: list[tuple[int, float]]


@dataclass(frozen=True)
class GalleryPatch:
    """An RGB patch that is typical of a class, or of one `cluster` of that class."""

    class_index: int
    cluster: int | None
    rgb: NDArray[np.uint8]


def compute_pixel_posteriors(
    image: TiledImage, study: ts.Study, plane: int, position: NDArray[Any], progress: ts.Progress
) -> PixelPosteriors | None:
    """Return the posteriors at `position` in `plane`, or None without data or a cached analysis."""
    tile = image.find_tile(plane, position)
    analysis = None if tile is None else image.tiling.get_cached_analysis(tile)
    if tile is None or analysis is None:
        return None
    pixel = tuple(
        int(coordinate - span.start) for coordinate, span in zip(position, tile.region, strict=True)
    )
    hints = maps.make_constraint_getter(image, study)(plane)
    class_posteriors = analysis.get_class_posteriors_at(study.document.config.classes, pixel, hints)
    if not class_posteriors.sum() > 0:
        return None
    cluster_posteriors = analysis.get_cluster_posteriors_at(pixel)
    return PixelPosteriors(_rank_posteriors(class_posteriors), _rank_posteriors(cluster_posteriors))


def extract_gallery_patches(
    image: TiledImage, study: ts.Study, tile: ts.Tile, progress: ts.Progress
) -> list[GalleryPatch]:
    """Return typical patches from `tile`: for each class a few, then one per cluster."""
    from ...segmentation.gallery import typical_patches

    config = study.document.config
    classes = config.classes
    analysis = image.tiling.analyse(tile)
    labels = analysis.labels(classes, maps.make_constraint_getter(image, study)(tile.plane))
    gallery = typical_patches(
        analysis, classes, size=_PATCH_SIDE, count=_PATCHES_PER_CLASS, labels=labels
    )
    contrast = Contrast.from_raster(image.raster, config.model.settings.channels)
    pixels, _ = image.raster.read_region(*tile, contrast.channels)

    def render_patch(region: Region) -> NDArray[np.uint8]:
        return contrast.to_rgb(_get_middle_slice(pixels[:, *region]))

    patches = []
    for index, (class_id, clusters) in enumerate(zip(classes.ids, classes.clusters, strict=True)):
        for region in gallery.classes[class_id]:
            patches.append(GalleryPatch(index, None, render_patch(region)))
        for cluster in map(int, clusters):
            for region in gallery.clusters[class_id, cluster][:1]:
                patches.append(GalleryPatch(index, cluster, render_patch(region)))
    return patches


def render_map_thumbnails(
    image: TiledImage, study: ts.Study, kind: maps.MapKind, tile: ts.Tile, progress: ts.Progress
) -> list[tuple[str, NDArray[np.uint8]]]:
    """Return a caption with the value range, and a grey thumbnail of `tile`, per map of `kind`."""
    analysis = image.tiling.analyse(tile)
    names = maps.list_map_names(kind, image, study)
    thumbnails = []
    for index, name in enumerate(names):
        progress("Rendering the maps", index / len(names))
        spec = maps.make_map_spec(maps.MapSelection(kind, index), image, study)
        values = _subsample_to_thumbnail(spec.render(analysis, tile)[None])[0]
        low = min(values.min(), 0)
        high = values.max()
        value_range = high - low if high != low else 1
        grey = (255 * (values - low) / value_range).astype(np.uint8)
        thumbnails.append((f"{name}\n{low:.2g} to {high:.2g}", np.dstack([grey] * 3)))
    return thumbnails


def render_model_thumbnails(
    models: Sequence[ts.TextureModel], image: TiledImage, tile: ts.Tile, progress: ts.Progress
) -> list[NDArray[np.uint8]]:
    """Return the centre of `tile` as an RGB thumbnail, tinted by the classes of each model."""
    region = _crop_centre(tile.region, _MODEL_CROP_SIDE_BY_NDIM[len(tile.region)])
    contrast = Contrast.from_raster(image.raster, models[0].settings.channels)
    pixels, _ = image.raster.read_region(tile.plane, region, contrast.channels)
    background = contrast.to_rgb(_subsample_to_thumbnail(pixels))
    thumbnails = []
    for index, model in enumerate(models):
        progress("Rendering", index / len(models))
        classes = model.classes()
        labels = model.analyse(image.raster, tile.plane, region).labels(classes)
        palette = build_palette(classes, max(classes.ids) + 1)
        overlay = palette[_subsample_to_thumbnail(labels[None])[0]]
        thumbnails.append(background // 2 + overlay // 2)
    return thumbnails


def _rank_posteriors(posteriors: NDArray[Any]) -> list[tuple[int, float]]:
    return [(int(index), float(posteriors[index])) for index in np.argsort(-posteriors)]


def _crop_centre(region: Region, side: int) -> Region:
    """Return the central part of `region`, about `side` pixels long on each axis at most."""
    spans = []
    for span in region:
        margin = max(span.stop - span.start - side, 0) // 2
        spans.append(slice(span.start + margin, span.stop - margin))
    return tuple(spans)


def _get_middle_slice(stack: NDArray[Any]) -> NDArray[Any]:
    """Return `stack` as ``(channels, Y, X)``, taking the middle slice of a volume."""
    return stack if stack.ndim == 3 else stack[:, stack.shape[1] // 2]


def _subsample_to_thumbnail(stack: NDArray[Any]) -> NDArray[Any]:
    """Return the middle slice of `stack`, subsampled to about `_THUMBNAIL_SIDE` pixels."""
    plane = _get_middle_slice(stack)
    step = max(max(plane.shape[1:]) // _THUMBNAIL_SIDE, 1)
    return plane[:, ::step, ::step]
