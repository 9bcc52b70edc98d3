"""Compare labels with an annotation, at the pixels where both have a class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.lazy import LazyArray
from ..core.image.raster import Array, Region, is_lazy
from ..core.label_tiles import read_label_tile
from ..core.legend import MAX_STRATA, Classes
from ..core.parallel import Progress
from .areas import count_labels
from .class_info import get_background_ids, get_class_name, get_names_by_id
from .label_images import LabelImages, LabelInput, LabelTile
from .stratified import divide_or_nan
from .table import Table, build_confusion_table

type _PairCounts = Counter[tuple[int, int]]
"""The pixel count of each (annotated value, predicted class ID)."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """The agreement between labels and an annotation, from `compare`.

    Attributes
    ----------
    ids, names, background
        The classes that occur in the labels or the annotation, where both have a class.
    pixels
        The confusion matrix: a row for each annotated class, a column for each predicted class.
    matched
        The class ID that each value of the annotation was matched to.
    """

    ids: tuple[int, ...]
    names: tuple[str, ...]
    background: tuple[bool, ...]
    pixels: NDArray[np.int64]
    matched: dict[int, int]

    @property
    def table(self) -> Table:
        """A row for each class. Fractions are of the annotated area, excluding background."""
        correct = self.pixels.diagonal()
        annotated = self.pixels.sum(axis=1)
        predicted = self.pixels.sum(axis=0)
        is_foreground = ~np.array(self.background)
        annotated_fraction = divide_or_nan(annotated * is_foreground, annotated @ is_foreground)
        predicted_fraction = divide_or_nan(predicted * is_foreground, predicted @ is_foreground)
        return {
            "class": np.array(self.ids),
            "name": np.array(self.names, str),
            "background": ~is_foreground,
            "iou": correct / (annotated + predicted - correct),
            "dice": 2 * correct / (annotated + predicted),
            "precision": divide_or_nan(correct, predicted),
            "recall": divide_or_nan(correct, annotated),
            "annotated_pixels": annotated,
            "predicted_pixels": predicted,
            "annotated_share": annotated_fraction,
            "predicted_share": predicted_fraction,
            "share_error": predicted_fraction - annotated_fraction,
        }

    @property
    def confusion(self) -> Table:
        """A row for each pair of an annotated and a predicted class."""
        matrices = {"pixels": self.pixels, "share": self.pixels / self.pixels.sum()}
        return build_confusion_table(self.ids, self.names, matrices)

    @property
    def accuracy(self) -> float:
        """The fraction of annotated pixels that have the same class in the labels."""
        return float(self.pixels.trace() / self.pixels.sum())

    @property
    def mean_iou(self) -> float:
        """The mean intersection over union of the annotated classes."""
        return float(self.table["iou"][self.pixels.any(axis=1)].mean())

    @property
    def share_error(self) -> float:
        """The total variation distance between the predicted and the annotated area fractions."""
        return float(np.abs(self.table["share_error"]).sum() / 2)

    def differences(self, labels: Array, annotation: Array) -> Array:
        """Map the pixels of one image where the labels disagree with the annotation.

        Parameters
        ----------
        labels, annotation
            Arrays of the same shape.

        Returns
        -------
        Array
            The annotated class where `labels` has another, and 0 elsewhere. It is lazy if either
            input is.
        """
        _check_shapes(labels.shape, annotation.shape)
        differences = _DifferenceMap(labels, annotation, self.matched)
        return differences if is_lazy(labels) or is_lazy(annotation) else differences[...]


def compare(
    labels: LabelInput,
    annotation: Array | Sequence[Array],
    classes: Classes | None = None,
    *,
    match: bool = False,
    names: Mapping[int, str] | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Compare labels with a complete or partial annotation.

    Parameters
    ----------
    labels, annotation
        Arrays of the same shape, which may be lazy, or sequences of them, whose pixels are pooled.
        Pixels that are 0 in either are excluded.
    classes
        The result of ``model.classes(n)``. It supplies the names and the background flags.
    match
        If true, pair the annotation's values with the classes one to one by overlap. Use it if the
        values are unrelated to the class IDs, as they are for a model without annotations.
    names
        The names of the annotation's values, as in `Annotation.names`.
    progress
        Called with a stage name and the completed fraction.

    Returns
    -------
    Comparison
        The confusion matrix and the scores that derive from it.

    Examples
    --------
    >>> labels = np.array([[1, 1, 2, 2], [1, 1, 2, 2]])
    >>> annotation = np.array([[1, 1, 1, 2], [0, 0, 0, 0]])
    >>> comparison = ts.compare(labels, annotation)
    >>> comparison.accuracy, comparison.table["iou"].round(2).tolist()
    (0.75, [0.67, 0.5])
    """
    pair_counts = _count_pairs(LabelImages(labels), annotation, progress)
    class_names = get_names_by_id(classes)
    if match:
        matched = _match_by_overlap(pair_counts, max(class_names, default=0))
    else:
        matched = {value: value for value in sorted({value for value, _ in pair_counts})}

    ids = sorted({*matched.values(), *(predicted for _, predicted in pair_counts)})
    pixels = np.zeros((len(ids), len(ids)), np.int64)
    for (value, predicted), count in pair_counts.items():
        pixels[ids.index(matched[value]), ids.index(predicted)] = count

    for value, name in (names or {}).items():
        if value in matched:
            class_names.setdefault(matched[value], name)
    background_ids = get_background_ids(classes)
    return Comparison(
        ids=tuple(ids),
        names=tuple(get_class_name(class_names, class_id) for class_id in ids),
        background=tuple(class_id in background_ids for class_id in ids),
        pixels=pixels,
        matched=matched,
    )


def _count_pairs(
    images: LabelImages, annotation: Array | Sequence[Array], progress: Progress | None
) -> _PairCounts:
    """Count the pixels of each pair of non-zero values in `annotation` and `images`."""
    annotations = annotation if isinstance(annotation, Sequence) else [annotation]
    if len(annotations) != len(images):
        raise InputError(
            f"annotation must have one array for each of the {len(images)} label images, but it "
            f"has {len(annotations)}. Pass zeros for an image with no annotation."
        )

    def count_tile_pairs(tile: LabelTile) -> dict[tuple[int, int], int]:
        image_annotation = annotations[tile.image]
        _check_shapes(tile.raster.label_shape, np.shape(image_annotation))
        annotated = read_label_tile(tile.raster, image_annotation, tile.plane, tile.region)
        radix = int(tile.labels.max()) + 1
        codes = annotated.astype(np.int64) * radix + tile.labels.astype(np.int64)
        counts = {divmod(code, radix): count for code, count in count_labels(codes).items()}
        return {pair: count for pair, count in counts.items() if 0 not in pair}

    pair_counts = Counter[tuple[int, int]]()
    for tile_counts in images.map_tiles(count_tile_pairs, progress):
        pair_counts.update(tile_counts)
    if not pair_counts:
        raise InputError("annotation covers no labelled pixel. Check that it is for this image.")
    value_count = len({value for pair in pair_counts for value in pair})
    if value_count > MAX_STRATA:
        raise InputError(
            f"annotation and labels must contain at most {MAX_STRATA} distinct values, but they "
            f"contain {value_count}. Use one value for each class, not for each object."
        )
    return pair_counts


def _match_by_overlap(pair_counts: _PairCounts, max_class_id: int) -> dict[int, int]:
    """Return the assignment of annotated values to class IDs with the largest total overlap.

    Unassigned values get new IDs above `max_class_id` and above every predicted ID.
    """
    from scipy.optimize import linear_sum_assignment

    values = sorted({value for value, _ in pair_counts})
    class_ids = sorted({class_id for _, class_id in pair_counts})
    overlaps = np.array(
        [[pair_counts[value, class_id] for class_id in class_ids] for value in values]
    )
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    matched = {values[row]: class_ids[column] for row, column in zip(rows, columns, strict=True)}
    unmatched = [value for value in values if value not in matched]
    first_new_id = max(max_class_id, *class_ids) + 1
    return matched | {value: new_id for new_id, value in enumerate(unmatched, first_new_id)}


def _check_shapes(label_shape: tuple[int, ...], annotation_shape: tuple[int, ...]) -> None:
    if tuple(label_shape) != tuple(annotation_shape):
        raise InputError(
            f"annotation must have the labels' shape {label_shape}, but it has shape "
            f"{annotation_shape}. Check that it is for this image."
        )


class _DifferenceMap(LazyArray):
    def __init__(self, labels: Array, annotation: Array, matched: dict[int, int]) -> None:
        super().__init__(labels.shape, np.min_scalar_type(max(matched.values())))
        self._labels = labels
        self._annotation = annotation
        self._matched = matched

    def read_region(self, region: Region) -> NDArray[Any]:
        labels = np.asarray(self._labels[region])
        annotation = np.asarray(self._annotation[region])
        differences = np.zeros(labels.shape, self.dtype)
        for value, class_id in self._matched.items():
            differences[(annotation == value) & (labels != class_id) & (labels > 0)] = class_id
        return differences
