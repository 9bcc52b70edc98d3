"""Separate the brush colours of a painted image from its canvas and from anti-aliased edges.

Images have Y and X last. A colour is encoded as the integer ``0xrrggbb``.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..core.errors import InputError
from ..core.legend import MAX_STRATA

CANVAS = -1
"""The code of an unpainted pixel."""

_BLACK = 0x000000
_WHITE = 0xFFFFFF
_BLEND_TOLERANCE = 4.0
"""The distance in RGB by which repeated rounding to 8 bits may move a blend of colours."""

_OFFSETS = [offset for offset in itertools.product(range(3), repeat=2) if offset != (1, 1)]


def find_painted_pixels(samples: NDArray[Any], alpha: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Return the pixels of `samples`, whose first axis is grey or RGB, that are not canvas.

    The canvas is transparent or black. In a colour image with neither, it is white if that is the
    colour of most pixels. Black is paint on a canvas that is transparent at more pixels.
    """
    is_painted: NDArray[np.bool_] = samples.any(axis=0)
    if alpha is not None and not alpha.all():
        is_opaque = _find_opaque_pixels(alpha)
        is_black_paint = np.count_nonzero(is_opaque & ~is_painted) < np.count_nonzero(alpha == 0)
        return is_opaque if is_black_paint else is_opaque & is_painted
    if samples.dtype == np.uint8 and is_painted.all() and not is_grey(samples):
        is_coloured: NDArray[np.bool_] = samples.min(axis=0) < 255
        if is_coloured.mean() < 0.5:
            return is_coloured
    return is_painted


def is_grey(samples: NDArray[Any]) -> bool:
    """Return whether `samples` are equal along their first axis."""
    return bool(np.all(samples[1:] == samples[0]))


def encode_colours(samples: NDArray[Any]) -> NDArray[np.int32]:
    """Return the code of each pixel of the 8-bit `samples`, whose first axis is grey or RGB."""
    red, green, blue = np.broadcast_to(samples, (3, *samples.shape[1:])).astype(np.int32)
    return np.asarray(red << 16 | green << 8 | blue)


def remove_blends(
    codes: NDArray[np.int32], is_painted: NDArray[np.bool_], may_be_class_ids: bool = False
) -> NDArray[np.int32] | None:
    """Return `codes` with only brush colours and `CANVAS`, or None if they have no blends.

    A blend fills no 3 x 3 block, touches other paint, and is a mixture of brush and canvas colours.
    Its pixels take the most similar among the adjacent brush colours and the canvas.

    With `may_be_class_ids`, a thin class may lie between two others by chance. Then blends must
    outnumber the brush colours, and those must be visibly distinct.
    """
    canvas_codes = codes[~is_painted]
    canvas_colour = _decode_colours(_WHITE if _WHITE in canvas_codes[:1] else _BLACK)
    painted = np.where(is_painted, codes, np.int32(CANVAS))
    neighbours = _get_neighbours(painted)
    is_interior = is_painted.copy()
    touches_paint = np.zeros_like(is_painted)
    for neighbour in neighbours:
        is_equal = neighbour == painted
        is_interior &= is_equal
        touches_paint |= ~is_equal & (neighbour != CANVAS)
    edge_codes = np.unique(painted[touches_paint & is_painted])
    candidates = np.setdiff1d(edge_codes, np.unique(painted[is_interior]))
    if not candidates.size:
        return None
    brush_codes = np.setdiff1d(np.unique(painted), [CANVAS, *candidates])
    if may_be_class_ids:
        colours = np.vstack([canvas_colour, _decode_colours(brush_codes)])
        distances = np.linalg.norm(colours[:, np.newaxis] - colours, axis=-1)
        is_distinct = np.count_nonzero(distances <= 2 * _BLEND_TOLERANCE) == len(colours)
        if not (is_distinct and 0 < len(brush_codes) < len(candidates)):
            return None
    blend_codes = _select_blends(candidates, brush_codes, canvas_colour)
    if not blend_codes.size:
        return None

    is_blend = np.isin(painted, blend_codes)
    colours = _decode_colours(painted[is_blend])
    best_codes = np.full(len(colours), CANVAS, np.int32)
    best_distances = np.linalg.norm(colours - canvas_colour, axis=-1)
    painted[is_blend] = CANVAS
    for neighbour in _get_neighbours(painted):
        neighbour_codes = neighbour[is_blend]
        distances = np.linalg.norm(colours - _decode_colours(neighbour_codes), axis=-1)
        is_closer = (neighbour_codes != CANVAS) & (distances < best_distances)
        best_codes[is_closer] = neighbour_codes[is_closer]
        best_distances[is_closer] = distances[is_closer]
    painted[is_blend] = best_codes
    return painted


def _find_opaque_pixels(alpha: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the pixels with at least half the maximum opacity of their connected stroke."""
    is_visible: NDArray[np.bool_] = alpha > 0
    opacities = alpha[is_visible]
    if not opacities.size or opacities.min() >= opacities.max() / 2:
        return is_visible
    strokes, stroke_count = ndimage.label(is_visible, np.ones((3,) * alpha.ndim))
    stroke_indices = strokes[is_visible]
    maxima = np.zeros(stroke_count + 1, alpha.dtype)
    np.maximum.at(maxima, stroke_indices, opacities)
    is_visible[is_visible.copy()] = opacities >= maxima[stroke_indices] / 2
    return is_visible


def _get_neighbours(codes: NDArray[np.int32]) -> list[NDArray[np.int32]]:
    """Return a copy of `codes` shifted to each of the 8 neighbours, with `CANVAS` outside."""
    height, width = codes.shape[-2:]
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 2) + [(1, 1)] * 2, constant_values=CANVAS)
    return [padded[..., y : y + height, x : x + width] for y, x in _OFFSETS]


def _decode_colours(codes: NDArray[Any] | int) -> NDArray[np.float64]:
    channels = np.asarray(codes)[..., np.newaxis] >> np.array([16, 8, 0]) & 255
    return np.asarray(channels, np.float64)


def _select_blends(
    candidates: NDArray[Any], brush_codes: NDArray[Any], canvas_colour: NDArray[Any]
) -> NDArray[Any]:
    """Return the `candidates` that are mixtures of the canvas, `brush_codes` and thin strokes.

    The candidate furthest from the canvas that is no mixture is the colour of a thin stroke, and
    may in turn explain others.
    """
    from scipy.optimize import nnls

    if len(candidates) + len(brush_codes) > MAX_STRATA**2:
        raise InputError(
            f"it has {len(candidates) + len(brush_codes)} colours, like a photograph. A label "
            "image must have one colour for each class"
        )
    # Heavy weighting of this fourth component constrains the proportions to sum to 1.
    weight = 1000.0
    vertices = [(*colour, weight) for colour in (canvas_colour, *_decode_colours(brush_codes))]
    colours = _decode_colours(candidates)
    is_blend = np.zeros(len(candidates), bool)
    for index in np.argsort(-np.linalg.norm(colours - canvas_colour, axis=1), kind="stable"):
        target = (*colours[index], weight)
        is_blend[index] = nnls(np.transpose(vertices), target)[1] <= _BLEND_TOLERANCE
        if not is_blend[index]:
            vertices.append(target)
    return candidates[is_blend]
