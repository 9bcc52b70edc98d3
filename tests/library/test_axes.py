"""Stacks, channels and volumes, and prediction on images with other axes or spacing."""

import numpy as np
import pytest
from skimage.transform import rescale

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.synthetic import agreement


@pytest.mark.parametrize("length", [3, 40])
def test_segment_rejects_stack_without_axes(length):
    with pytest.raises(ts.InputError, match=r"axes.*ZYX.*TYX.*CYX"):
        ts.segment(np.zeros((length, 64, 64)))


@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 1, 256, 256), None), ((256, 256, 1), None), ((1, 256, 256), "ZYX")]
)
def test_segment_preserves_singleton_axes(grey, shape, axes):
    labels = ts.segment(grey.image.reshape(shape), 3, axes=axes)
    np.testing.assert_array_equal(labels, grey.labels.reshape(shape), strict=True)


def test_predict_labels_time_series_frames_independently():
    x = np.indices((160, 160))[1]
    truth = np.stack([1 + (x > 110), 1 + (x > 30) + (x > 100), 3 - (x > 80), 3 + 0 * x])
    frames = synthetic.paint(np.vstack(truth), textures=("lamellae", "sand", "spots"))[0]
    frames = frames.reshape(truth.shape)
    model = ts.fit(frames, axes="TYX")
    labels = model.predict(frames, 3, axes="TYX")
    assert agreement(truth, labels) >= 0.96
    for frame, expected in zip(frames, labels, strict=True):
        np.testing.assert_array_equal(model.predict(frame, 3), expected)


@pytest.mark.parametrize("z_step", [1, 4])
def test_segment_separates_textures_that_differ_only_along_z(z_step):
    image, truth = synthetic.volume((64, 96, 96), z_step=z_step)
    labels = ts.segment(image, 3, axes="ZYX", spacing=(z_step, 1, 1))
    assert agreement(truth, labels) >= 0.9


def test_halo_is_isotropic_in_physical_units():
    image, _ = synthetic.volume((160, 64, 64), z_step=10)
    raster = ts.Raster.of(image, "ZYX", (50, 5, 5))
    z, y, x = ts.fit(raster).halo(raster)
    assert y == x
    assert z < y / 3


def test_predict_compensates_for_anisotropic_spacing():
    y, x = np.indices((256, 256))
    truth = 1 + (np.hypot(y - 128, x - 128) < 70)
    image, _ = synthetic.paint(truth, textures=("dunes", "clouds"))
    model = ts.fit(image, spacing=(1, 1))
    downsampled = image.reshape(128, 2, 256).mean(axis=1)
    labels = model.predict(downsampled, 2, spacing=(2, 1))
    assert np.mean(labels == model.predict(image, 2, spacing=(1, 1))[::2]) >= 0.95


@pytest.mark.parametrize("n_channels", [2, 5, 6, 40])
def test_segment_detects_texture_in_single_dim_channel(n_channels):
    image, truth = synthetic.dim_channel((256, 256), n_channels=n_channels)
    assert agreement(truth, ts.segment(image, 3, axes="CYX")) >= 0.95


def test_mixture_size_is_bounded_in_channel_count():
    few, many = (synthetic.dim_channel((64, 64), n_channels=n)[0] for n in (5, 40))
    means = [ts.fit(image, axes="CYX").predictor.clusters.mixture.means for image in (few, many)]
    assert means[1].size <= 1.5 * means[0].size


def test_channels_setting_equals_slicing_the_image():
    image, _ = synthetic.dim_channel((128, 128))
    labels = ts.segment(image, 3, axes="CYX", settings=ts.Settings(channels=(1, 4)))
    np.testing.assert_array_equal(labels, ts.segment(image[[1, 4]], 3, axes="CYX"))


def test_fit_rejects_out_of_range_channel(colour):
    with pytest.raises(ts.InputError, match="3"):
        ts.fit(colour.image, settings=ts.Settings(channels=(0, 3)))


def test_predict_adapts_to_finer_spacing(grey):
    model = ts.fit(grey.image, spacing=(1, 1))
    finer = rescale(grey.image, 2, order=3, preserve_range=True)
    labels = model.predict(finer, 3, spacing=(0.5, 0.5))
    assert np.mean(labels[::2, ::2] == model.predict(grey.image, 3, spacing=(1, 1))) >= 0.95


def test_predict_adapts_to_coarser_spacing_up_to_a_limit(grey):
    model = ts.fit(grey.image, spacing=(1, 1))
    coarser = grey.image.reshape(128, 2, 128, 2).mean(axis=(1, 3))
    labels = model.predict(coarser, 3, spacing=(2, 2))
    assert np.mean(labels == model.predict(grey.image, 3, spacing=(1, 1))[::2, ::2]) >= 0.95
    with pytest.raises(ts.InputError, match="too coarse"):
        model.predict(coarser, spacing=(8, 8))


def test_predict_converts_length_units(grey):
    model = ts.fit(ts.Raster.of(grey.image, spacing=(0.5, 0.5), unit="µm"))
    labels = model.predict(ts.Raster.of(grey.image, spacing=(500, 500), unit="nm"), 3)
    assert agreement(grey.labels, labels) >= 0.99


def test_predict_rejects_mismatched_channels_or_dimensionality(grey, colour):
    with pytest.raises(ts.InputError, match="channel"):
        colour.model.predict(np.stack([grey.image] * 5), axes="CYX")
    with pytest.raises(ts.InputError, match=r"volume|3D|spatial"):
        grey.model.predict(np.stack([grey.image] * 32), axes="ZYX")
