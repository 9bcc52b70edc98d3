"""Validate the annotated pixels of a region, and pool them onto a grid of cells."""

import math

import numpy as np

from ....core.arrays import Floats, Indices, find_nonzero
from ....core.errors import InputError
from ....core.image.raster import Array

HARD_CONSTRAINT_SCORE = np.float32(1e3)
"""A log-likelihood that exceeds any score computed from the image."""


class Strokes:
    """The non-zero pixels of `hints`, as an index array for each axis, and their class ids."""

    def __init__(self, hints: Array) -> None:
        dense = np.asarray(hints)
        self.shape = dense.shape
        self.pixels: tuple[Indices, ...] = find_nonzero(dense != 0)
        values = dense[self.pixels].astype(np.float64)
        is_class_id = (values > 0) & (values < 2**31) & (values == np.floor(values))
        if not is_class_id.all():
            raise InputError(
                "hints must contain integers, 0 for unannotated pixels and class ids from 1 to "
                f"{2**31 - 1}, but contains {values[~is_class_id][0]:g}."
            )
        self.pixel_class_ids: Indices = values.astype(np.intp)

    def __bool__(self) -> bool:
        return len(self.pixel_class_ids) > 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Strokes) and np.array_equal(
            (*self.pixels, self.pixel_class_ids), (*other.pixels, other.pixel_class_ids)
        )

    @property
    def ids(self) -> set[int]:
        """The class ids that occur in the annotations."""
        return set(np.unique(self.pixel_class_ids).tolist())

    def compute_coverage(self, ids: tuple[int, ...], block_shape: tuple[int, ...]) -> Floats:
        """Return the fraction of each block of `block_shape` that each class in `ids` covers."""
        if unknown_ids := sorted(self.ids - set(ids)):
            raise InputError(
                f"hints contains the class ids {unknown_ids}, but the model has only {list(ids)}. "
                "Train the new classes first, with model.with_hints."
            )
        grid_shape = [
            -(-length // size) for length, size in zip(self.shape, block_shape, strict=True)
        ]
        block_indices = [
            index // size for index, size in zip(self.pixels, block_shape, strict=True)
        ]
        class_indices = np.searchsorted(ids, self.pixel_class_ids)
        coverage = np.zeros((len(ids), *grid_shape), np.float32)
        np.add.at(coverage, (class_indices, *block_indices), 1 / math.prod(block_shape))
        return coverage
