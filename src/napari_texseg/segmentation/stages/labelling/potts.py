"""A Potts prior, solved approximately by sweeps as in semi-global matching (Hirschmüller, 2008).

A sweep passes messages along one axis, a row at a time. Each cell averages the beliefs of the
cells in the previous row, truncated so that no class is below the best by more than the boundary
cost. Messages decay at each step, which bounds their support.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ....core.arrays import Floats, Indices, as_float32, compile_kernel


@dataclass(frozen=True)
class SweepParameters:
    """The parameters of message passing.

    Attributes
    ----------
    diagonal_weight
        The fraction of a cell's message that comes from each diagonal cell of the previous row.
    support_radius
        The distance, in texture scales, after which a message is negligible.
    decay_rate
        The exponential decay of a message for each texture scale of distance.
    feedback
        The weight of the other axes' messages in the input of a sweep.
    """

    diagonal_weight: float
    support_radius: float
    decay_rate: float = 0.35
    feedback: float = 0.2

    @classmethod
    def from_axis_count(cls, n_axes: int) -> SweepParameters:
        """Return the default parameters for `n_axes` spatial axes, which is 2 or 3."""
        if n_axes == 2:
            return cls(diagonal_weight=0.33, support_radius=5.0)
        return cls(diagonal_weight=0.2, support_radius=2.5)


class _SweepLayout(NamedTuple):
    """The inputs of the sweeps along one spatial axis that do not depend on the classes.

    Attributes
    ----------
    array_axis
        The axis of the score array that is swept.
    edge_weights
        The edge weights along that axis, then along each lateral axis, with flattened rows.
    offsets, diagonal_weights
        For each lateral axis, the offset to the next cell in a flattened row, and its weight.
    """

    array_axis: int
    edge_weights: Floats
    offsets: Indices
    diagonal_weights: Floats


class PottsPrior:
    """The prior over one grid of cells, reusable for any set of classes.

    Parameters
    ----------
    edge_weights
        For each spatial axis, the relative cost of a boundary between each cell and the next.
        Axes before the spatial axes index independent patches.
    cell_sizes
        The length of a cell along each spatial axis, in texture scales.
    parameters
        The parameters of message passing.
    """

    def __init__(
        self, edge_weights: Floats, cell_sizes: Sequence[float], parameters: SweepParameters
    ) -> None:
        self.edge_weights = edge_weights
        self.cell_sizes = tuple(cell_sizes)
        self.parameters = parameters
        self._layouts = [self._create_layout(axis) for axis in range(len(cell_sizes))]

    def regularise_scores(self, scores: Floats, smoothness: float) -> Floats:
        """Return `scores`, a log-likelihood map for each class, plus the neighbours' messages.

        `smoothness` is the boundary cost. Each sweep receives feedback from the earlier ones, so
        all axes but the last are swept a second time.
        """
        n_axes = len(self.cell_sizes)
        messages: dict[int, Floats] = {}
        for axis in (*range(n_axes), *range(n_axes - 1)):
            messages.pop(axis, None)
            messages[axis] = self._compute_messages(
                axis, _add_messages(scores, messages.values(), self.parameters.feedback), smoothness
            )
        total, *other_terms = [*messages.values(), scores]
        for term in other_terms:
            total += term
        return total

    def _create_layout(self, axis: int) -> _SweepLayout:
        """Return the layout for sweeps along the spatial `axis`."""
        n_axes = len(self.edge_weights)
        array_axis = self.edge_weights.ndim - n_axes + axis
        transposed = np.moveaxis(self.edge_weights, array_axis, 1)
        lateral_axes = [other for other in range(n_axes) if other != axis]
        edge_weights = transposed[[axis, *lateral_axes]].reshape(*transposed.shape[:2], -1)
        offsets = np.array([transposed.shape[-1], 1][-len(lateral_axes) :], np.intp)
        # Scale the weights so that beliefs diffuse the same physical distance for any cell shape.
        diagonal_weights = [
            self.parameters.diagonal_weight
            * min(1, (self.cell_sizes[axis] / self.cell_sizes[lateral_axis]) ** 2)
            for lateral_axis in lateral_axes
        ]
        return _SweepLayout(
            array_axis, as_float32(edge_weights), offsets, as_float32(diagonal_weights)
        )

    def _compute_messages(self, axis: int, scores: Floats, smoothness: float) -> Floats:
        """Return the sum of the forward and backward messages for `scores` along spatial `axis`."""
        layout = self._layouts[axis]
        cell_size = self.cell_sizes[axis]
        transposed = _move_axis_contiguous(scores, layout.array_axis, 1)
        rows = transposed.reshape(*transposed.shape[:2], -1)
        messages = np.zeros(rows.shape, np.float32)
        workspace = np.zeros((len(rows) + 8, rows.shape[2] + 2 * layout.offsets[0]), np.float32)
        _run_sweeps(
            rows,
            layout.edge_weights,
            layout.offsets,
            layout.diagonal_weights,
            np.float32(smoothness / cell_size),
            np.float32(math.exp(-cell_size * self.parameters.decay_rate)),
            workspace,
            messages,
        )
        if cell_size != min(self.cell_sizes):
            messages *= np.float32(cell_size / min(self.cell_sizes))
        return _move_axis_contiguous(messages.reshape(transposed.shape), 1, layout.array_axis)


def _add_messages(scores: Floats, messages: Iterable[Floats], weight: float) -> Floats:
    """Return `scores` plus `weight` times each of `messages`, without modifying either."""
    for message in messages:
        total = message * np.float32(weight)
        total += scores
        scores = total
    return scores


def _move_axis_contiguous(array: Floats, source: int, destination: int) -> Floats:
    """Return ``np.moveaxis(array, source, destination)`` in C order. One of the axes must be 1.

    NumPy copies slowly when the last axis changes, so that case uses a compiled transpose.
    """
    moved = np.moveaxis(array, source, destination)
    last_axis = array.ndim - 1
    if last_axis not in (source, destination):
        return as_float32(moved)
    out = np.empty(moved.shape, np.float32)
    row_count = math.prod(array.shape[1:-1]) if source == last_axis else array.shape[1]
    _transpose_matrices(
        as_float32(array).reshape(len(array), row_count, -1),
        out.reshape(len(array), -1, row_count),
    )
    return out


@compile_kernel
def _transpose_matrices(matrices: Floats, out: Floats) -> None:
    """Write the transpose of each of `matrices` to `out`, in blocks of 8 rows."""
    n_rows, n_columns = matrices.shape[1:]
    for index in range(len(matrices)):
        source = matrices[index]
        target = out[index]
        for first_row in range(0, n_rows - 7, 8):
            for column in range(n_columns):
                for offset in range(8):
                    target[column, first_row + offset] = source[first_row + offset, column]
        for row in range(n_rows // 8 * 8, n_rows):
            for column in range(n_columns):
                target[column, row] = source[row, column]


@compile_kernel
def _run_sweeps(
    scores: Floats,
    edge_weights: Floats,
    offsets: Indices,
    diagonal_weights: Floats,
    boundary_cost: np.float32,
    decay: np.float32,
    workspace: Floats,
    messages: Floats,
) -> None:
    """Add to `messages` those of one forward and one backward sweep over the rows of `scores`.

    `edge_weights`, `offsets` and `diagonal_weights` are as in `_SweepLayout`. Messages are
    multiplied by `decay` at each row. `workspace` has a padded row of beliefs for each class,
    followed by scratch rows.
    """
    n_classes, n_rows, width = scores.shape
    padding = offsets[0]
    max_belief = workspace[n_classes]
    incoming = workspace[n_classes + 1]
    lower_bounds = workspace[n_classes + 2 :]
    straight_weight = decay
    for lateral in range(len(offsets)):
        straight_weight -= np.float32(2) * decay * diagonal_weights[lateral]
    for step in range(2 * n_rows):
        is_forward = step < n_rows
        row = step if is_forward else 2 * n_rows - 1 - step
        # The last row's edge weights are zero, so the first row of a sweep receives no message.
        axial_edges = edge_weights[0, row - 1 if is_forward else row]
        straight_bound = lower_bounds[0]
        for x in range(width):
            straight_bound[x] = -boundary_cost * axial_edges[x]
            max_belief[x] = -1e30
        for lateral in range(len(offsets)):
            lateral_edges = edge_weights[lateral + 1, row]
            left_bound = lower_bounds[2 * lateral + 1]
            right_bound = lower_bounds[2 * lateral + 2]
            for x in range(width):
                right_bound[x] = -boundary_cost * min(axial_edges[x], lateral_edges[x])
            left_bound = left_bound[offsets[lateral] :]
            shifted_edges = axial_edges[offsets[lateral] :]
            for x in range(width - offsets[lateral]):
                left_bound[x] = -boundary_cost * min(shifted_edges[x], lateral_edges[x])
        for class_index in range(n_classes):
            belief = workspace[class_index, padding:]
            score = scores[class_index, row]
            message = messages[class_index, row]
            for x in range(width):
                incoming[x] = straight_weight * max(belief[x], straight_bound[x])
            for lateral in range(len(offsets)):
                left = workspace[class_index, padding - offsets[lateral] :]
                right = workspace[class_index, padding + offsets[lateral] :]
                left_bound = lower_bounds[2 * lateral + 1]
                right_bound = lower_bounds[2 * lateral + 2]
                weight = decay * diagonal_weights[lateral]
                for x in range(width):
                    incoming[x] += weight * (
                        max(left[x], left_bound[x]) + max(right[x], right_bound[x])
                    )
            for x in range(width):
                message[x] += incoming[x]
                belief[x] = score[x] + incoming[x]
                max_belief[x] = max(max_belief[x], belief[x])
        for class_index in range(n_classes):
            belief = workspace[class_index, padding:]
            for x in range(width):
                belief[x] -= max_belief[x]
