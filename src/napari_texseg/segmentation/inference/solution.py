"""Class posteriors on a grid of blocks, and their rendering at pixel resolution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Bools, Floats, upsample_nearest
from ...core.image.raster import Region
from ..stages.labelling.upsampling import PixelPosteriors


@dataclass(frozen=True, eq=False)
class Solution:
    """The class posteriors of a padded region.

    Attributes
    ----------
    block_shape
        The shape, in pixels, of a block that shares one value of `posteriors` and `class_indices`.
    posteriors
        The posteriors, of shape ``(classes, *blocks)``.
    class_indices
        The argmax of `posteriors` in each block.
    overrides
        Pixels with individual posteriors, applied in order: boundary pixels, then annotated ones.
    valid
        The mask of pixels that have data, or None if all do.
    """

    block_shape: tuple[int, ...]
    posteriors: Floats
    class_indices: NDArray[np.uint8]
    overrides: list[PixelPosteriors]
    valid: Bools | None

    def render_map(
        self,
        transform: Callable[[Floats], NDArray[Any]],
        region: Region,
        block_values: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Return ``transform(posteriors)`` at the pixels of `region`, and 0 at invalid pixels.

        `region` is relative to the padded region. `block_values` is the result of `transform` for
        the blocks, if the caller already has it.
        """
        if block_values is None:
            block_values = transform(self.posteriors)
        result = np.array(upsample_nearest(block_values, self.block_shape, region))
        region_shape = result.shape[-len(region) :]
        for override in self.overrides:
            indices = [
                index - span.start for index, span in zip(override.pixels, region, strict=True)
            ]
            in_bounds = [
                (index >= 0) & (index < length)
                for index, length in zip(indices, region_shape, strict=True)
            ]
            is_inside = np.logical_and.reduce(in_bounds)
            values = transform(override.posteriors[:, is_inside])
            result[..., *(index[is_inside] for index in indices)] = values
        return result if self.valid is None else result * self.valid[region]

    def render_posterior_error(self, region: Region) -> Floats:
        """Return one minus the largest class posterior at the pixels of `region`."""
        return self.render_map(lambda maps: np.maximum(1 - maps.max(axis=0), 0), region)
