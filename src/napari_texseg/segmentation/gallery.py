"""Find typical patches of each class and of each of its clusters."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.raster import Region

if TYPE_CHECKING:
    from ..core.legend import Classes
    from .inference.analysis import Analysis

_MAX_CANDIDATES = 2048


@dataclass(frozen=True)
class Gallery:
    """Typical patches, best first, as regions of the analysed maps. In a volume they are 2D slices.

    Attributes
    ----------
    classes
        For each class id, patches of high purity whose cluster histogram is typical of the class.
    clusters
        For each class id and cluster index, the patches of that class with the largest fraction of
        that cluster. A list is empty if the analysed region contains no such patch.
    """

    classes: dict[int, list[Region]]
    clusters: dict[tuple[int, int], list[Region]]


def typical_patches(
    analysis: Analysis,
    classes: Classes,
    *,
    size: int = 48,
    count: int = 4,
    labels: NDArray[Any] | None = None,
) -> Gallery:
    """Find non-overlapping typical patches of each class and cluster.

    Parameters
    ----------
    analysis
        The result of `TextureModel.analyse`.
    classes
        The result of `TextureModel.classes`.
    size
        The side length of a patch, in pixels.
    count
        The maximum number of patches for each class and cluster.
    labels
        ``analysis.labels(classes)``, if it is already computed.

    Returns
    -------
    Gallery
        The regions of the patches.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> model = ts.fit(image)
    >>> gallery = ts.typical_patches(model.analyse(image), model.classes(2), size=32)
    >>> image[gallery.classes[1][0]].shape
    (32, 32)
    """
    if size < 1 or count < 1:
        raise InputError(f"size and count must be at least 1, but size={size} and count={count}.")
    labels = analysis.labels(classes) if labels is None else labels
    cluster_labels = analysis.get_cluster_labels()
    n_clusters = classes.counts.shape[1]
    patches = _create_candidates(labels.shape, size)
    patch_classes = np.stack([labels[patch].ravel() for patch in patches])
    patch_clusters = np.stack([cluster_labels[patch].ravel() for patch in patches])

    def select_top_patches(scores: NDArray[Any]) -> list[Region]:
        return [patches[i] for i in np.argsort(-scores, kind="stable")[:count] if scores[i] > 0]

    gallery = Gallery({}, {})
    for class_id, members in zip(classes.ids, classes.clusters, strict=True):
        histograms = _count_clusters(patch_clusters * (patch_classes == class_id), n_clusters)
        purity = histograms.sum(axis=1) / patch_classes.shape[1]
        # The Bhattacharyya coefficient of the patch's and the class's cluster histograms.
        similarity = np.sqrt(histograms) @ np.sqrt(histograms.sum(axis=0))
        gallery.classes[class_id] = select_top_patches(purity * similarity)
        for cluster in members:
            gallery.clusters[class_id, int(cluster)] = select_top_patches(
                purity * histograms[:, cluster]
            )
    return gallery


def _create_candidates(shape: tuple[int, ...], size: int) -> list[Region]:
    """Return a grid of patches of `size` pixels, randomly subsampled to `_MAX_CANDIDATES`."""
    sides = [*[1] * (len(shape) - 2), *(min(size, length) for length in shape[-2:])]
    grid = [length // side for length, side in zip(shape, sides, strict=True)]
    total = int(np.prod(grid))
    selected = np.random.default_rng(0).choice(total, min(total, _MAX_CANDIDATES), replace=False)
    corners = np.transpose(np.unravel_index(np.sort(selected), grid)) * sides
    return [
        tuple(map(slice, corner.tolist(), (corner + sides).tolist(), strict=True))
        for corner in corners
    ]


def _count_clusters(clusters: NDArray[Any], n_clusters: int) -> NDArray[np.intp]:
    """Count the cluster labels, which start at 1, in each row of `clusters`. Exclude label 0."""
    bins = clusters + (n_clusters + 1) * np.arange(len(clusters))[:, None]
    counts = np.bincount(bins.ravel(), minlength=len(clusters) * (n_clusters + 1))
    return counts.reshape(len(clusters), -1)[:, 1:]
