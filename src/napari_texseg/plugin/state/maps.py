"""The render specifications of a model's labels, posterior maps and feature maps."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_texseg as ts

from .render_buffer import RenderSpec
from .tiled_image import TiledImage

# The roles. Each identifies one result layer of an image, and is part of that layer's name.
CLASSES = "classes"
CLUSTERS = "clusters"
CLASS_MAP = "class posterior"
CLUSTER_MAP = "cluster posterior"
UNCERTAINTY = "uncertainty"
FEATURE = "feature"

LABEL_ROLES = CLASSES, CLUSTERS


class MapKind(Enum):
    """A type of map, with its display `label` and the `role` of the layer that shows it."""

    CLUSTER_POSTERIOR = "Cluster posterior", CLUSTER_MAP
    SMOOTHED_CLUSTER_POSTERIOR = "Smoothed cluster posterior", CLUSTER_MAP
    CLASS_POSTERIOR = "Class posterior", CLASS_MAP
    REGULARISED_CLASS_POSTERIOR = "Regularised class posterior", CLASS_MAP
    UNCERTAIN = "Uncertainty", UNCERTAINTY
    FEATURES = "Feature", FEATURE

    def __init__(self, label: str, role: str) -> None:
        self.label = label
        self.role = role


@dataclass(frozen=True)
class MapSelection:
    """A map `kind`, with the `index` of its cluster, class or feature."""

    kind: MapKind
    index: int = 0


def list_map_names(kind: MapKind, image: TiledImage, study: ts.Study) -> list[str]:
    """Return the names of the maps of `kind`, in index order."""
    config = study.document.config
    if kind.role == CLUSTER_MAP:
        return [f"cluster {number}" for number in range(1, config.model.n_clusters + 1)]
    if kind.role == CLASS_MAP:
        return list(config.classes.names)
    if kind.role == FEATURE:
        return list(image.feature_names)
    return ["all classes"]


def make_constraint_getter(image: TiledImage, study: ts.Study) -> Callable[[int], ts.Array | None]:
    """Return a function from a plane index to the hard constraints of `image` in `study`.

    That function may read the image, so call it on a worker.
    """
    if not study[image.ref].strokes:
        return lambda plane: None
    return cache(partial(study.evaluator.get_hard_constraints, image.ref))


def make_class_label_spec(image: TiledImage, study: ts.Study) -> RenderSpec:
    """Return the specification of the final class labels of `image` in `study`."""
    document = study.document
    classes = document.config.classes
    get_constraints = make_constraint_getter(image, study)
    postprocess = partial(study.evaluator.postprocess_labels, image.ref)
    # Small regions can be removed only when all tiles are known, and the edits come after that.
    needs_all_tiles = bool(document.smallest_region) and len(image.tiles) > 1
    has_postprocessing = bool(document.smallest_region or study[image.ref].edits)

    def render_labels(analysis: ts.Analysis, tile: ts.Tile, quick: bool = False) -> NDArray[Any]:
        block = analysis.labels(classes, get_constraints(tile.plane), quick=quick)
        if has_postprocessing and not needs_all_tiles:
            return np.asarray(postprocess(block, plane=tile.plane, region=tile.region))
        return block

    return RenderSpec(
        title=CLASSES,
        dtype=study.classes.dtype,
        render=render_labels,
        render_preview=partial(render_labels, quick=True),
        render_all_tiles=True,
        postprocess=postprocess if needs_all_tiles else None,
    )


def make_label_specs(image: TiledImage, study: ts.Study) -> dict[str, RenderSpec]:
    """Return the specifications of the class labels and cluster labels of `image`, by role."""
    cluster_spec = RenderSpec(
        title=CLUSTERS,
        dtype=np.min_scalar_type(study.document.config.model.n_clusters),
        render=lambda analysis, _: analysis.get_cluster_labels(),
        render_all_tiles=not image.is_large,
    )
    return {CLASSES: make_class_label_spec(image, study), CLUSTERS: cluster_spec}


def make_map_spec(selection: MapSelection, image: TiledImage, study: ts.Study) -> RenderSpec:
    """Return the specification of the map `selection` of `image` in `study`."""
    kind = selection.kind
    index = selection.index
    classes = study.document.config.classes
    get_constraints = make_constraint_getter(image, study)
    is_smoothed = kind is MapKind.SMOOTHED_CLUSTER_POSTERIOR
    is_regularised = kind is MapKind.REGULARISED_CLASS_POSTERIOR

    def render_map(analysis: ts.Analysis, tile: ts.Tile, quick: bool = False) -> NDArray[Any]:
        if kind.role == CLUSTER_MAP:
            return analysis.cluster_map(index, smoothed=is_smoothed)
        if kind.role == FEATURE:
            return analysis.feature_map(index)
        hints = get_constraints(tile.plane)
        if kind.role == CLASS_MAP:
            return analysis.get_class_map(classes, index, is_regularised, hints=hints, quick=quick)
        return analysis.uncertainty(classes, hints=hints)

    return RenderSpec(
        title=f"{kind.label}: {list_map_names(kind, image, study)[index]}",
        dtype=np.float32,
        render=render_map,
        render_preview=partial(render_map, quick=True) if is_regularised else None,
        auto_contrast=is_smoothed or kind is MapKind.FEATURES,
    )
