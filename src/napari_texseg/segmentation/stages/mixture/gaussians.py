"""A Gaussian mixture whose posteriors are computed by one matrix product.

A Gaussian's log-density is linear in a constant, the features and their pairwise products. After
this quadratic expansion, the E step is one matrix product and the M step is another.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import (
    Doubles,
    Floats,
    apply_softmax,
    as_float32,
    compile_kernel,
    compute_argmax_and_max,
)
from ....core.parallel import map_parallel, split_range

CHUNK_SIZE = 1024
"""The number of cells whose expanded features fit in the CPU cache."""


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """The coordinate system of a mixture: ``basis @ (features - centre)``."""

    centre: Floats
    basis: Floats

    @classmethod
    def from_sample(cls, sample: Floats, basis: Floats | None = None) -> FeatureSpace:
        """Return the space that standardises the rows of `sample`, or of ``basis @ sample``."""
        if basis is None:
            basis = np.eye(len(sample), dtype=np.float32)
        deviations = np.maximum((basis @ sample).std(axis=1, keepdims=True), np.float32(1e-3))
        return cls(sample.mean(axis=1), (basis / deviations).astype(np.float32, copy=False))

    def project_features(self, features: Floats) -> Floats:
        """Return the coordinates of `features`, which has a column for each cell."""
        return self.basis @ (features - self.centre[:, None])

    def expand_features(self, features: Floats) -> Floats:
        """Return the upper triangle of ``(1, z)(1, z)ᵀ`` for the coordinates z of `features`."""
        expanded = np.empty((self.n_terms, features.shape[1]), np.float32)
        _expand_quadratic(as_float32(self.project_features(features)), 0, expanded)
        return expanded

    @property
    def n_terms(self) -> int:
        """The number of rows that `expand_features` returns."""
        return math.comb(len(self.basis) + 2, 2)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Gaussians in `space`. Every `features` argument has the shape ``(features, *cells)``."""

    space: FeatureSpace
    weights: Doubles
    means: Doubles
    covariances: Doubles

    @cached_property
    def precisions(self) -> Doubles:
        """The inverse covariances."""
        return np.asarray(np.linalg.inv(self.covariances), np.float64)

    @cached_property
    def entropies(self) -> Doubles:
        """The differential entropy of each cluster: the mean of ``-log p(c|j)``."""
        return np.asarray(0.5 * np.linalg.slogdet(2 * np.pi * np.e * self.covariances)[1])

    @cached_property
    def coefficients(self) -> Floats:
        """The matrix that maps expanded features to ``log P(j) p(c|j)``, with a row per cluster."""
        n_clusters, n_dimensions = self.means.shape
        linear_terms = np.einsum("jab,jb->ja", self.precisions, self.means)
        peak_log_densities = np.log(self.weights) - self.entropies + n_dimensions / 2
        quadratic_form = np.empty((n_clusters, n_dimensions + 1, n_dimensions + 1))
        quadratic_form[:, 0, 0] = peak_log_densities - 0.5 * (linear_terms * self.means).sum(axis=1)
        quadratic_form[:, 0, 1:] = linear_terms
        quadratic_form[:, 1:, 1:] = self.precisions * (0.5 * np.eye(n_dimensions) - 1)
        return as_float32(quadratic_form[:, *np.triu_indices(n_dimensions + 1)])

    def compute_posteriors(self, features: Floats) -> Floats:
        """Return ``P(j|c)`` for `features`, with a map for each cluster."""
        out = np.empty((len(self.weights), features[0].size), np.float32)

        def store_block(block: slice, scores: Floats) -> None:
            apply_softmax(scores)
            out[:, block] = scores

        self._score_blocks(features, store_block)
        return out.reshape(-1, *features.shape[1:])

    def compute_log_density(self, features: Floats, clusters: slice = slice(None)) -> Floats:
        """Return the map of ``log Σ P(j) p(c|j)`` for `features`, summed over `clusters`."""
        out = np.empty(features[0].size, np.float32)

        def store_block(block: slice, scores: Floats) -> None:
            out[block] = apply_softmax(scores)

        self._score_blocks(features, store_block, clusters)
        return out.reshape(features.shape[1:])

    def predict_clusters(self, features: Floats) -> tuple[NDArray[np.uint8], Floats]:
        """Return the argmax and the maximum of ``log P(j) p(c|j)`` for each cell of `features`."""
        labels = np.empty(features[0].size, np.uint8)
        max_scores = np.empty(features[0].size, np.float32)

        def store_block(block: slice, scores: Floats) -> None:
            labels[block], max_scores[block] = compute_argmax_and_max(scores)

        self._score_blocks(features, store_block)
        return labels.reshape(features.shape[1:]), max_scores.reshape(features.shape[1:])

    def _score_blocks(
        self,
        features: Floats,
        store_block: Callable[[slice, Floats], None],
        clusters: slice = slice(None),
    ) -> None:
        """Call `store_block` in parallel with each block of `features` and its scores.

        The block is a slice of the flattened cells, and the scores are ``log P(j) p(c|j)`` for
        `clusters`.
        """
        columns = features.reshape(len(features), -1)
        coefficients = self.coefficients[clusters]

        def score_block(block: slice) -> None:
            points = as_float32(self.space.project_features(columns[:, block]))
            scores = np.empty((len(coefficients), points.shape[1]), np.float32)
            for chunk in split_range(points.shape[1], CHUNK_SIZE):
                expanded = np.empty((self.space.n_terms, chunk.stop - chunk.start), np.float32)
                _expand_quadratic(points, chunk.start, expanded)
                np.matmul(coefficients, expanded, scores[:, chunk])
            store_block(block, scores)

        chunks_per_block = min(16, max(4, 256 // len(coefficients)))
        map_parallel(score_block, split_range(columns.shape[1], CHUNK_SIZE * chunks_per_block))


@compile_kernel
def _expand_quadratic(points: Floats, start: int, out: Floats) -> None:
    """Write the constant, linear and quadratic terms of ``points[:, start:]`` to `out`."""
    size = len(points) + 1
    count = out.shape[1]
    for i in range(count):
        out[0, i] = 1
    for first in range(1, size):
        source = points[first - 1, start:]
        for i in range(count):
            out[first, i] = source[i]
    row = size
    for first in range(1, size):
        for second in range(first, size):
            for i in range(count):
                out[row, i] = out[first, i] * out[second, i]
            row += 1
