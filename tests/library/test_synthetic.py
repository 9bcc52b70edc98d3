"""Properties of the synthetic scenes, textures and scores."""

import numpy as np
import pytest
from scipy import ndimage

from napari_texseg import synthetic
from napari_texseg.synthetic.textures import KINDS


def test_mosaic_is_deterministic_for_a_seed():
    first, repeated, other = (
        synthetic.mosaic((64, 80), 3, seed, colour=True)[0] for seed in (1, 1, 2)
    )
    assert first.shape == (64, 80, 3)
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("n_classes", [3, 5, 8])
def test_mosaic_has_unequal_areas_and_disconnected_classes(n_classes):
    _, truth = synthetic.mosaic((128, 128), n_classes, thin_parts=False)
    sizes = np.bincount(truth.ravel())[1:]
    assert len(sizes) == n_classes
    assert sizes.max() > 1.3 * sizes.min() > 0
    assert max(ndimage.label(truth == index + 1)[1] for index in range(n_classes)) > 1


@pytest.mark.parametrize("kind", KINDS)
def test_generate_texture_has_zero_mean_and_unit_variance(kind):
    field = synthetic.generate_texture(kind, (48, 70))
    assert field.shape == (48, 70)
    assert (field.mean(), field.std()) == pytest.approx((0, 1), abs=1e-4)


def test_mosaic_uses_custom_texture_arrays_unchanged():
    textures = [np.full((9, 9), 10), np.full((200, 200, 3), (20, 20, 20))]
    image, truth = synthetic.mosaic((40, 50), 2, textures=textures)
    np.testing.assert_array_equal(image, np.dstack([10 * truth] * 3))


def test_board_has_sixteen_components():
    _, truth = synthetic.board((64, 64))
    assert sum(ndimage.label(truth == class_id)[1] for class_id in (1, 2, 3)) == 16


def test_plain_has_expected_area_fraction_and_band_width():
    _, truth = synthetic.plain((400, 400), band_width=12)
    assert np.mean(truth == 1) == pytest.approx(0.8, abs=0.002)
    depth = ndimage.distance_transform_edt(truth == 3)
    assert 2 * np.median(depth.max(axis=0)) == pytest.approx(12, abs=1.5)


def test_volume_classes_1_and_2_differ_only_along_z():
    image, truth = synthetic.volume((48, 96, 96))
    gradients = np.abs(np.gradient(image.astype(float)))
    first, second = (
        gradients[:, ndimage.binary_erosion(truth == class_id)].mean(axis=1) for class_id in (1, 2)
    )
    assert second[0] > 2 * first[0]
    np.testing.assert_allclose(first[1:], second[1:], rtol=0.15)


def test_agreement_matches_classes_one_to_one_and_excludes_zero():
    truth = np.array([0, 1, 1, 1, 2, 2, 2, 3, 3])
    assert synthetic.agreement(truth, np.array([9, 5, 5, 4, 1, 1, 1, 0, 0])) == 5 / 8
