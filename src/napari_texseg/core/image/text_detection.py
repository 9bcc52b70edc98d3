"""Detection of burnt-in text, which is the evidence that a bar is an annotation and not content."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]

_MIN_GLYPH_HEIGHT = 5
_MIN_GLYPH_COUNT = 3  # as in "5 µm"
_MAX_COMPONENT_COUNT = 2000
"""A mask with more components is a thresholded texture."""


class _Glyph(NamedTuple):
    """The label and the bounding box of a connected component."""

    label: int
    top: int
    bottom: int
    left: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top


def find_text(foreground: Mask) -> Mask | None:
    """Return the pixels of the 2D `foreground` that form horizontal lines of text, or None.

    A line has three or more adjacent components that differ in shape, consist of strokes, stand on
    one baseline and have a clear background. Particles, fibres and lattices each fail one of these
    tests. The result is invariant to flips along either axis.
    """
    from scipy import ndimage

    labels, component_count = ndimage.label(foreground, np.ones((3, 3)))
    if component_count > _MAX_COMPONENT_COUNT:
        return None
    glyphs = [
        _Glyph(label, rows.start, rows.stop, columns.start, columns.stop)
        for label, (rows, columns) in enumerate(filter(None, ndimage.find_objects(labels)), 1)
    ]
    # Up to four adjacent characters may be connected.
    glyphs = [
        glyph
        for glyph in glyphs
        if glyph.height >= _MIN_GLYPH_HEIGHT and glyph.right - glyph.left <= 4 * glyph.height
    ]
    lines = [line for line in _group_into_lines(glyphs) if _is_text(line, labels)]
    # Among many other components, a few may be aligned by chance.
    if not lines or sum(map(len, lines)) <= len(glyphs) / 2:
        return None
    return np.isin(labels, [glyph.label for line in lines for glyph in line])


def _group_into_lines(glyphs: list[_Glyph]) -> Iterator[list[_Glyph]]:
    """Yield the groups of horizontally adjacent `glyphs` of similar height."""
    from scipy.sparse.csgraph import connected_components

    if len(glyphs) < _MIN_GLYPH_COUNT:
        return
    _, top, bottom, left, right = np.array(glyphs, np.int32).T
    min_height = np.minimum.outer(bottom - top, bottom - top)
    max_height = np.maximum.outer(bottom - top, bottom - top)
    overlap = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    gap = np.maximum.outer(left, left) - np.minimum.outer(right, right)
    is_adjacent = (
        (max_height <= 2 * min_height) & (2 * overlap >= min_height) & (gap <= 1.5 * max_height)
    )
    _, line_indices = connected_components(is_adjacent, directed=False)
    for line_index in np.flatnonzero(np.bincount(line_indices) >= _MIN_GLYPH_COUNT):
        yield [glyphs[index] for index in np.flatnonzero(line_indices == line_index)]


def _is_text(line: list[_Glyph], labels: NDArray[np.int32]) -> bool:
    """Return whether the components `line` of the image `labels` are a line of text."""
    _, top, bottom, left, right = np.array(line).T
    height = float(np.median(bottom - top))
    if bottom.max() - top.min() > 2 * height:
        return False
    order = np.argsort(left)
    gaps = left[order][1:] - right[order][:-1]
    # Characters barely overlap, and the gaps inside a word are narrow.
    if gaps.min() < -height / 4 or np.mean(gaps <= max(height / 2.5, 2)) < 1 / 3:
        return False
    # Round characters overshoot the baseline. In a flipped image, the baseline is at the top.
    tolerance = round(height / 18)
    shares_top, shares_bottom = (
        (np.abs(np.subtract.outer(edge, edge)) <= tolerance).sum(axis=1) for edge in (top, bottom)
    )
    has_baseline = max(shares_top.max(), shares_bottom.max()) > len(line) / 2
    is_aligned = (shares_top > 1) | (shares_bottom > 1)
    if not has_baseline or is_aligned.mean() < 0.75:
        return False
    shapes = [
        labels[glyph.top : glyph.bottom, glyph.left : glyph.right] == glyph.label for glyph in line
    ]
    is_periodic = np.ptp(right - left) <= 1 and np.ptp(bottom - top) <= 1 and _are_alike(shapes)
    if is_periodic or sum(map(_has_strokes, shapes)) < max(2, len(line) / 2):
        return False
    margin = round(height / 4)
    rows = slice(max(top.min() - margin, 0), bottom.max() + margin)
    background = labels[rows, left.min() : right.max()] > 0
    # The bar that the text labels, or a frame, may be inside the margin.
    foreground_area = background[~background.all(axis=1)].sum()
    return bool(sum(shape.sum() for shape in shapes) > 0.8 * foreground_area)


def _has_strokes(shape: Mask) -> bool:
    """Return whether a quarter of the rows or of the columns of `shape` cross several strokes."""
    for rows in (shape, shape.T):
        edge_counts = np.count_nonzero(np.diff(rows, axis=1, prepend=False, append=False), axis=1)
        if np.mean(edge_counts > 2) >= 0.25:
            return True
    return False


def _are_alike(shapes: list[Mask]) -> bool:
    """Return whether `shapes` are copies of one shape, up to rasterisation."""
    height, width = np.min([shape.shape for shape in shapes], axis=0)
    first, *others = (shape[:height, :width] for shape in shapes)
    return all((first & other).sum() > 0.7 * (first | other).sum() for other in others)
