"""Sample a plane's intensity distribution once, for all of its tiles."""

import math
from dataclasses import dataclass, field

import numpy as np

from ...core.arrays import Floats, as_float32, combine_maps, pool_mean
from ...core.image.probes import find_data_extent
from ...core.image.raster import Raster
from ...core.image.regions import sample_regions
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import FeatureExtractor

_BOX_SIDE = {2: 128, 3: 24}
_BOX_COUNT = 16
_BLOCK_SIDE = 4
_MAX_SAMPLE_COUNT = 4096


@dataclass(frozen=True, eq=False)
class IntensitySampler:
    """Samples the intensities of each plane of `raster` on first use."""

    extractor: FeatureExtractor
    raster: Raster
    intensities_by_plane: dict[int, Floats] = field(default_factory=dict)

    def get_intensities(self, plane: int, exposure: Exposure) -> Floats:
        """Return the normalised mean channels of small blocks of `plane`, one column per block."""
        if plane not in self.intensities_by_plane:
            self.intensities_by_plane[plane] = self._sample_intensities(plane, exposure)
        return self.intensities_by_plane[plane]

    def _sample_intensities(self, plane: int, exposure: Exposure) -> Floats:
        raster = self.raster
        fitted = self.extractor.normalisation
        extent = find_data_extent(raster, plane)
        rng = np.random.default_rng(0)
        block = (_BLOCK_SIDE,) * len(extent)
        samples = []
        for box in sample_regions(extent, _BOX_SIDE[len(extent)], _BOX_COUNT, rng):
            pixels, valid = self.extractor.signature.read_region(raster, plane, box)
            channels = exposure.normalise_pixels(fitted, pixels, box, raster.shape)
            fitted.clip_channels(channels)
            intensities = pool_mean(channels, block, 1).reshape(len(channels), -1)
            if valid is not None:
                intensities = intensities[:, pool_mean(valid, block).ravel() > 0.999]
            samples.append(intensities)
        intensities = combine_maps(fitted.mixing_matrix, np.hstack(samples))
        if not intensities.size:
            # No box contains data, so assume the distribution of the fitted images.
            return as_float32(np.outer(np.ones(len(intensities)), (-1, 1)))
        odd_stride = math.ceil(intensities.shape[1] / _MAX_SAMPLE_COUNT) | 1
        return as_float32(intensities[:, ::odd_stride])
