"""Divide the classes into fragments along a fixed lattice, to measure their spatial variation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import EPSILON, Floats, Indices, as_float32, compile_kernel
from .cluster_maps import ClusterMaps

_MAX_EFFECTIVE_CELLS = 16384
"""A larger sample is scaled down to this many cells, which is 32 x 32 texture scales."""
_POWER_ITERATIONS = 6


@dataclass(eq=False)
class Fragments:
    """The intersections of the classes with the boxes of a lattice, and their contacts.

    Areas are in cells and lengths in cell sides. Both are scaled down for a large sample.

    Attributes
    ----------
    class_indices, counts
        For each fragment, its class and the amount of each cluster in it.
    first, second, length, cost
        For each contact, its two fragments, its length and the sum of its edge weights.
    """

    class_indices: Indices
    counts: Floats
    first: Indices
    second: Indices
    length: Floats
    cost: Floats

    @cached_property
    def areas(self) -> Floats:
        """The area of each fragment."""
        return as_float32(self.counts.sum(axis=1) + EPSILON)

    @cached_property
    def histograms(self) -> Floats:
        """The normalised cluster histogram of each fragment."""
        return self.counts / self.areas[:, None]

    @cached_property
    def sqrt_histograms(self) -> Floats:
        """The square roots of `histograms`, whose Euclidean distance is the Hellinger distance."""
        return np.sqrt(self.histograms)

    @cached_property
    def contrast(self) -> Floats:
        """For each contact, the squared Hellinger distance between its fragments."""
        first = self.sqrt_histograms[self.first]
        second = self.sqrt_histograms[self.second]
        return as_float32(1 - np.einsum("ij,ij->i", first, second))

    @cached_property
    def contact_weights(self) -> Floats:
        """The length of each contact, reduced where a small fragment has a noisy histogram."""
        smaller_areas = np.minimum(self.areas[self.first], self.areas[self.second])
        return as_float32(self.length * smaller_areas / self.areas.max())

    def compute_membership(self, n_classes: int) -> Floats:
        """Return the one-hot ``(n_classes, fragments)`` matrix of `class_indices`."""
        return as_float32(self.class_indices == np.arange(n_classes)[:, None])

    def compute_class_counts(self, n_classes: int) -> Floats:
        """Return the amount of each cluster in each of `n_classes` classes."""
        return self.compute_membership(n_classes) @ self.counts


class Lattice:
    """A grid of boxes over the cluster `maps`, each about two texture scales wide."""

    def __init__(self, maps: ClusterMaps) -> None:
        shape = maps.weight.shape
        box_shape = [1, *(max(1, round(2 / cell_size)) for cell_size in maps.cell_sizes)]
        axes = list(zip(shape, box_shape, strict=True))
        lattice_shape = [-(-length // box_size) for length, box_size in axes]
        box_indices = np.ix_(*(np.arange(length) // box_size for length, box_size in axes))
        self._box_of_cell = np.ravel_multi_index(box_indices, lattice_shape).ravel()
        self._n_boxes = math.prod(lattice_shape)
        self._cell_strides = _compute_spatial_strides(shape)
        self._box_strides = _compute_spatial_strides(lattice_shape)
        self._mass = as_float32(maps.mass.reshape(len(maps.mass), -1).T)
        self._cell_weight = np.float32(np.minimum(_MAX_EFFECTIVE_CELLS / maps.weight.sum(), 1))
        self._edge_weights = as_float32(maps.edge_weights.reshape(len(maps.edge_weights), -1))
        self._has_data = maps.weight.ravel() > 0

    def extract_fragments(self, labels: NDArray[np.uint8], n_classes: int) -> Fragments:
        """Return the fragments of `labels`, whose values are class indices below `n_classes`."""
        # A key identifies one (box, class) pair.
        cell_keys = self._box_of_cell * n_classes + labels.ravel()
        is_present = np.zeros(self._n_boxes * n_classes, bool)
        is_present[cell_keys[self._has_data]] = True
        fragment_keys = np.flatnonzero(is_present)
        fragment_of_key = np.maximum(is_present.cumsum() - 1, 0)

        fragment_count = len(fragment_keys)
        counts = np.zeros((fragment_count, self._mass.shape[1]), np.float32)
        contacts = np.zeros((2, fragment_count, len(self._cell_strides) + 1, n_classes), np.float32)
        _accumulate_fragments(
            fragment_of_key[cell_keys],
            self._box_of_cell,
            labels.ravel(),
            self._mass,
            self._edge_weights,
            self._cell_strides,
            counts,
            contacts,
        )
        counts *= self._cell_weight

        contact_indices = np.flatnonzero(contacts[0] > 0)
        first, direction, second_class = np.unravel_index(contact_indices, contacts.shape[1:])
        second_box = fragment_keys[first] // n_classes + np.append(0, self._box_strides)[direction]
        second = fragment_of_key[second_box * n_classes + second_class]
        length, cost = contacts.reshape(2, -1)[:, contact_indices] * self._cell_weight
        return Fragments(fragment_keys % n_classes, counts, first, second, length, cost)


def _compute_spatial_strides(shape: Sequence[int]) -> Indices:
    """Return the C-order element strides of `shape`, without that of the leading patch axis."""
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(1, len(shape))], np.intp)


@compile_kernel
def _accumulate_fragments(
    fragment_of_cell: Indices,
    box_of_cell: Indices,
    labels: NDArray[np.uint8],
    mass: Floats,
    edge_weights: Floats,
    strides: Indices,
    counts: Floats,
    contacts: Floats,
) -> None:
    """Add each cell's `mass` to its fragment's `counts`, and its boundaries to `contacts`.

    The axes of `contacts` are (length or cost, fragment, direction, neighbour's class). The
    direction is 0 within a box, and ``axis + 1`` towards the next box along an axis.
    """
    for cell in range(len(fragment_of_cell)):
        fragment = fragment_of_cell[cell]
        for cluster in range(mass.shape[1]):
            counts[fragment, cluster] += mass[cell, cluster]
        for axis in range(len(strides)):
            neighbour = cell + strides[axis]
            if edge_weights[axis, cell] > 0 and fragment_of_cell[neighbour] != fragment:
                direction = 0 if box_of_cell[neighbour] == box_of_cell[cell] else axis + 1
                contacts[0, fragment, direction, labels[neighbour]] += 1
                contacts[1, fragment, direction, labels[neighbour]] += edge_weights[axis, cell]


class _Bisection(NamedTuple):
    """A candidate split of a class: the scatter along its axis, and the two sets of fragments."""

    gain: float
    first: Indices
    second: Indices


def split_heterogeneous_classes(fragments: Fragments, max_classes: int) -> Floats:
    """Return counts for up to `max_classes`, by splitting classes whose `fragments` vary most."""
    bisections = [
        _bisect_class(fragments, np.flatnonzero(fragments.class_indices == class_index))
        for class_index in np.unique(fragments.class_indices)
    ]
    while len(bisections) < max_classes:
        gains = [bisection.gain for bisection in bisections]
        if max(gains) <= 0:
            break
        best = bisections.pop(int(np.argmax(gains)))
        bisections.append(_bisect_class(fragments, best.first))
        bisections.append(_bisect_class(fragments, best.second))
    members = [np.append(bisection.first, bisection.second) for bisection in bisections]
    return np.stack([fragments.counts[indices].sum(axis=0) for indices in members])


def _bisect_class(fragments: Fragments, members: Indices) -> _Bisection:
    """Split the `members` of `fragments` along the principal axis of their root histograms."""
    areas = fragments.areas[members]
    points = fragments.sqrt_histograms[members]
    centred = points - areas @ points / areas.sum()
    # Power iteration, initialised with the fragment that contributes most to the scatter.
    projected = centred @ centred[(areas * np.square(centred).sum(axis=1)).argmax()]
    for _ in range(_POWER_ITERATIONS):
        direction = (areas * projected) @ centred
        projected = centred @ (direction / (np.linalg.norm(direction) + EPSILON))
    first = members[projected > 0]
    second = members[projected <= 0]
    gain = float(areas @ projected**2) if len(first) > 0 and len(second) > 0 else 0.0
    return _Bisection(gain, first, second)
