"""Detection of fill values at any position, without false positives."""

import numpy as np
import pytest

from napari_texseg import Raster, synthetic
from napari_texseg.core.image.signature import ImageSignature

IMAGE = 100 + 4 * synthetic.halves()[0].astype(np.int32)


@pytest.mark.parametrize(
    "filled_regions",
    [
        [(np.s_[0, :30, :40], -9999), (np.s_[0, 60:90, :40], -32768)],
        [(np.s_[1, :30, :40], -9999)],
        [(np.s_[:, :, :2], -999)],
        [(np.s_[0, 40:80, 40:80], 9999)],
    ],
)
def test_read_region_excludes_fill_values_but_not_hot_pixel(filled_regions):
    pixels = np.stack([IMAGE, IMAGE.T])
    expected = np.ones(IMAGE.shape, bool)
    pixels[0, 100, 101] = 65000
    for index, value in filled_regions:
        pixels[index] = value
        expected[index[1:]] = False
    raster = Raster.of(pixels, "CYX")
    valid = ImageSignature.from_raster(raster, None).read_region(raster, 0, raster.full_region)[1]
    np.testing.assert_array_equal(valid, expected)
