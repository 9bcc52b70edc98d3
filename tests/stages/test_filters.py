import numpy as np
import pytest
from scipy import ndimage
from skimage.filters import gabor_kernel
from skimage.measure import block_reduce
from skimage.transform import rescale

import napari_texseg as ts
from napari_texseg.core.arrays import (
    apply_gaussian_blur,
    apply_grey_opening,
    compute_argmax,
    pool_mean,
    upsample_nearest,
)
from napari_texseg.segmentation.stages.features.gabor import Band, FilterInput
from napari_texseg.segmentation.stages.features.grid import Grid


def compute_magnitudes(image, band, stride, pitch):
    grid = Grid(pitch, (1,) * image.ndim, stride)
    cells = [-(-length // step) for length, step in zip(image.shape, stride, strict=True)]
    out = np.empty((len(band.wave_vectors), *cells), np.float32)
    FilterInput(image, (band,), grid).compute_magnitudes(band, out)
    return out


def compute_reference_magnitudes(image, sigma, wave_vector, stride, pitch):
    """Return the magnitude of `image` correlated with a sampled kernel at each cell centre."""
    radii = [int(np.ceil(4 * sigma / size)) + 1 for size in pitch]
    axes = zip(radii, stride, pitch, strict=True)
    offsets = np.ix_(*((np.arange(-r, r + 1) - (step - 1) / 2) * size for r, step, size in axes))
    envelope = np.exp(-sum(offset**2 for offset in offsets) / (2 * sigma**2))
    envelope /= envelope.sum()
    phase = sum(f * offset for f, offset in zip(wave_vector, offsets, strict=True))
    kernel = envelope * np.exp(2j * np.pi * phase)
    kernel -= kernel.sum() * envelope
    response = ndimage.correlate(image.astype(float), kernel, mode="reflect")
    return np.abs(response)[tuple(slice(None, None, step) for step in stride)]


@pytest.mark.parametrize(
    ("shape", "stride", "pitch", "frequency"),
    [
        ((41, 50), (1, 1), (1, 1), 0.3),
        ((41, 50), (2, 2), (1, 1), 0.4),
        ((41, 50), (3, 2), (1, 1.3), 0.1),
        ((12, 17, 18), (2, 2, 2), (1, 1, 1), 0.35),
        ((9, 17, 18), (1, 2, 2), (2, 1, 1), 0.3),
    ],
)
def test_gabor_magnitudes_match_direct_convolution(shape, stride, pitch, frequency):
    image = np.random.default_rng(0).normal(3, 1, shape).astype(np.float32)
    band = Band.from_frequency(frequency, 0.45, 6, pitch)
    for wave_vector, actual in zip(
        band.wave_vectors, compute_magnitudes(image, band, stride, pitch), strict=True
    ):
        expected = compute_reference_magnitudes(image, band.sigma, wave_vector, stride, pitch)
        np.testing.assert_allclose(actual, expected, atol=0.025 * expected.max())


def test_gabor_magnitudes_match_scikit_image_kernels():
    image = np.random.default_rng(0).normal(size=(60, 60)).astype(np.float32)
    band = Band.from_frequency(0.15, 0.5622, 4, (1, 1))
    for angle_index, actual in enumerate(compute_magnitudes(image, band, (1, 1), (1, 1))):
        kernel = gabor_kernel(0.15, theta=angle_index * np.pi / 4, n_stds=5)
        expected = np.abs(ndimage.convolve(image.astype(float), kernel, mode="reflect"))
        np.testing.assert_allclose(actual, expected, atol=0.02 * expected.max())


def test_gabor_response_to_constant_is_zero():
    image = np.full((40, 40), 5, np.float32)
    assert (
        compute_magnitudes(image, Band.from_frequency(0.1, 0.45, 6, (1, 1)), (2, 2), (1, 1)).max()
        < 1e-4
    )


def test_band_excludes_filters_that_alias_on_coarse_axis():
    assert {
        wave_vector[0] for wave_vector in Band.from_frequency(0.4, 0.45, 6, (10, 1, 1)).wave_vectors
    } == {0}


@pytest.mark.parametrize("shape", [(30, 3000), (3, 4), (7, 9, 11)])
def test_gaussian_blur_matches_scipy(shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    sigmas = (2, 3, 1)[: len(shape)]
    expected = ndimage.gaussian_filter(array, sigmas, mode="reflect", truncate=3)
    np.testing.assert_allclose(apply_gaussian_blur(array, sigmas), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(30, 40), (1, 3), (7, 9, 11)])
def test_grey_opening_matches_scipy(shape):
    array = np.random.default_rng(0).random(shape, np.float32)
    radii = (2, 1, 3)[: len(shape)]
    expected = ndimage.grey_opening(array, [2 * radius + 1 for radius in radii], mode="nearest")
    np.testing.assert_array_equal(apply_grey_opening(array, radii), expected)


def test_pooling_upsampling_and_argmax_match_reference_implementations():
    array = np.random.default_rng(0).random((5, 11, 13), np.float32)
    expected = block_reduce(array, (1, 2, 3), np.nanmean, cval=np.nan)
    np.testing.assert_allclose(pool_mean(array, (2, 3), 1), expected, rtol=1e-5)
    region = (slice(3, 20), slice(1, 38))
    repeated = array.repeat(2, 1).repeat(3, 2)[:, *region]
    np.testing.assert_array_equal(upsample_nearest(array, (2, 3), region), repeated)
    np.testing.assert_array_equal(compute_argmax(array), array.argmax(0))


@pytest.mark.parametrize("order", [0, 1, 3])
def test_estimated_scale_grows_with_magnification(order):
    image = ts.synthetic.load_photographs()[2][:160, :160].astype(float)
    scales = [ts.fit(rescale(image, zoom, order=order)).scale for zoom in (1, 2, 4)]
    assert scales[0] == 16
    assert 22 <= scales[1] <= 46
    assert 45 <= scales[2] <= 91
