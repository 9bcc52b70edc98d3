"""Run-length encoding of labels along the last axis.

There are far fewer runs than pixels, and runs can be connected across tile boundaries.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


def find_run_starts(labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the flat index of the first pixel of each run of equal `labels` within a row."""
    is_start = np.ones(labels.shape, bool)
    np.not_equal(labels[..., 1:], labels[..., :-1], out=is_start[..., 1:])
    return np.flatnonzero(is_start)


def label_connected_runs(
    starts: NDArray[Any], values: NDArray[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    """Return the zero-based connected component index of each run.

    Two runs are connected if they have equal `values` and are face-adjacent. `starts` must be
    sorted, and the runs must cover an array of `shape`. If two runs are adjacent, the first pixel
    of one has a neighbour in the other, so only first pixels are tested.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = []
    for axis, length in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        coordinates = starts // stride % length
        directions = ((-stride, coordinates > 0), (stride, coordinates < length - 1))
        for offset, has_neighbour in directions:
            runs = np.flatnonzero(has_neighbour)
            neighbours = np.searchsorted(starts, starts[runs] + offset, side="right") - 1
            has_same_value = values[runs] == values[neighbours]
            edges.append(np.stack([runs, neighbours])[:, has_same_value])
    sources, targets = np.concatenate(edges, axis=1)
    run_count = len(starts)
    weights = np.ones(len(sources), bool)
    graph = coo_array((weights, (sources, targets)), shape=(run_count, run_count))
    _, components = connected_components(graph, directed=False)
    return np.asarray(components)
