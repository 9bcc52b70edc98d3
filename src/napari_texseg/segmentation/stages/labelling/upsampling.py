"""Upsample class posteriors from cells to pixels along class boundaries.

A pixel takes the classes of the nearby cells whose intensities are similar to its own.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.arrays import Bools, Floats, Indices, as_float32, find_nonzero, make_axis_index
from ....core.parallel import map_parallel, split_range
from ..features.extractor import Features

_CHUNK_SIZE = 2**17
"""The number of pixel-neighbour pairs that one task processes."""


class PixelPosteriors(NamedTuple):
    """A set of pixels, as an index array for each axis, and their class posteriors."""

    pixels: tuple[Indices, ...]
    posteriors: Floats


def find_boundary_cells(labels: NDArray[Any]) -> Bools:
    """Return the mask of the cells of `labels` that differ from a neighbour along any axis.

    scikit-image's `find_boundaries` takes 30 times as long, which would make the slider lag.
    """
    is_boundary = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        before = make_axis_index(axis, slice(-1))
        after = make_axis_index(axis, slice(1, None))
        differs = labels[before] != labels[after]
        is_boundary[before] |= differs
        is_boundary[after] |= differs
    return is_boundary


@dataclass(frozen=True)
class BoundaryUpsampler:
    """Joint bilateral upsampling (Kopf and others, 2007) of the cells on a class boundary.

    A cell's weight for a pixel is halved where their intensities differ by `intensity_scale`, and
    decays with distance as a Gaussian of `sigma` cells.
    """

    intensity_scale: float
    sigma: float = 0.6

    def upsample_posteriors(
        self, posteriors: Floats, cell_labels: NDArray[np.uint8], features: Features
    ) -> PixelPosteriors:
        """Return `posteriors` upsampled to the pixels of the boundary cells of `cell_labels`.

        The channels of `features` are the guide image.
        """
        cell_shape = features.grid.cell_shape
        n_axes = len(cell_shape)
        image_shape = features.channels.shape[1:]
        # These arrays have the axes (spatial axis, pixel within a cell, cell).
        cells = np.array(find_nonzero(find_boundary_cells(cell_labels)))[:, None]
        cell_lengths = np.reshape(cell_shape, (-1, 1, 1))
        pixel_offsets = np.indices(cell_shape).reshape(n_axes, -1, 1)
        last_pixel = np.reshape(image_shape, (-1, 1, 1)) - 1
        pixels = np.minimum(cells * cell_lengths + pixel_offsets, last_pixel)

        axis_shifts = [(-1, 0, 1) if length > 1 else (0,) for length in cell_shape]
        shifts = np.array(list(itertools.product(*axis_shifts))).T
        displacements = (pixel_offsets + 0.5) / cell_lengths - 0.5 - shifts[:, None]
        squared_distances = np.square(displacements).sum(axis=0)
        spatial_weights = as_float32(np.exp(-squared_distances / (2 * self.sigma**2)))[..., None]
        out = np.empty((len(posteriors), *pixels.shape[1:]), np.float32)

        def upsample_chunk(chunk: slice) -> None:
            # In the einsum, k is the class, p the pixel, s the neighbour and n the cell.
            neighbour_indices = tuple(cells[..., chunk] + shifts[..., None])
            neighbours = np.ravel_multi_index(neighbour_indices, cell_labels.shape, "clip")
            flat_pixels = np.ravel_multi_index(tuple(pixels[..., chunk]), image_shape)
            dissimilarity = np.full(
                (len(flat_pixels), *neighbours.shape), self.intensity_scale**2, np.float32
            )
            for channel, intensity in zip(features.channels, features.intensities, strict=True):
                difference = channel.take(flat_pixels)[:, None] - intensity.take(neighbours)
                dissimilarity += np.square(difference)
            weights = spatial_weights * features.weight.take(neighbours) / dissimilarity
            neighbour_posteriors = posteriors.reshape(len(posteriors), -1).take(neighbours, axis=1)
            sums = np.einsum("psn,ksn->kpn", weights, neighbour_posteriors) + np.float32(1e-20)
            out[..., chunk] = sums / sums.sum(axis=0)

        cells_per_chunk = max(1, _CHUNK_SIZE // spatial_weights.size)
        map_parallel(upsample_chunk, split_range(cells.shape[-1], cells_per_chunk))
        return PixelPosteriors(tuple(pixels.reshape(n_axes, -1)), out.reshape(len(out), -1))
