"""Selection of the segmentation mode, its description, and the alternative modes."""

import numpy as np
import pytest
from skimage.filters import threshold_otsu
from skimage.transform import rescale

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.core.errors import InputError
from napari_texseg.segmentation.stages.grouping import mode_selection, phases
from napari_texseg.synthetic import agreement
from napari_texseg.synthetic.textures import generate_band_noise, generate_smooth_noise


def generate_phases(shape=(256, 256), intensities=(60, 150), seed=0):
    rng = np.random.default_rng(seed)
    truth = np.argmax([generate_smooth_noise(shape, rng, 5) for _ in intensities], axis=0)
    return np.array(intensities)[truth] + rng.normal(0, 10, shape), truth + 1


def generate_rotated_lamellae():
    lamellae = 128 + 32 * synthetic.generate_texture("lamellae", (256, 256), 1)
    truth = np.repeat([1, 2], 128)[None].repeat(256, 0)
    return synthetic.paint(truth, textures=[lamellae, np.rot90(lamellae)])


def generate_curved_fibres():
    """Return weak fibres that change direction every few scales, beside white noise, and labels."""
    rng = np.random.default_rng(0)
    shape = (256, 256)
    angles = np.argmax([generate_smooth_noise(shape, rng, 8) for _ in range(6)], axis=0)
    waves = [0.25 * np.array([np.sin(a), np.cos(a)]) for a in np.arange(6) * np.pi / 6]
    fibres = np.choose(angles, [generate_band_noise(shape, rng, wave, 0.04) for wave in waves])
    truth = np.repeat([1, 2], 128)[None].repeat(256, 0)
    return rng.normal(0, np.where(truth == 1, 0.7, 1)) + 0.7 * fibres * (truth == 1), truth


def generate_isotropic_mosaic():
    return synthetic.mosaic(
        (256, 256), 3, 1, textures=("sand", "clouds", "spots"), thin_parts=False
    )


@pytest.mark.parametrize(
    ("generate_image", "reading", "expected_text"),
    [
        (generate_phases, "phases", "fine phases"),
        (lambda: generate_phases(intensities=(40, 120, 220)), "phases", "fine phases"),
        (generate_curved_fibres, "textures", "orientation is ignored"),
        (generate_rotated_lamellae, "directions", "orientation counts"),
    ],
)
def test_fit_selects_and_describes_suitable_mode(generate_image, reading, expected_text):
    image, truth = generate_image()
    model = ts.fit(image)
    assert (model.reading, model.suggested_classes) == (reading, truth.max())
    assert expected_text in model.describe()
    assert model.settings == ts.Settings()
    assert agreement(truth, model.predict(image)) > 0.9


def test_phases_mode_is_selected_with_mask_upsampling_and_volume():
    image, _ = generate_phases()
    assert ts.fit(image, mask=np.tri(256)).reading == "phases"
    enlarged = ts.fit(image.repeat(2, 0).repeat(2, 1))
    assert (enlarged.reading, enlarged.scale) == ("phases", 12)
    volume, truth = generate_phases((48, 96, 96))
    assert agreement(truth, ts.segment(volume, axes="ZYX")) > 0.9


def test_phase_model_predicts_at_double_pixel_size():
    image, truth = generate_phases()
    labels = ts.fit(image, spacing=(1, 1)).predict(rescale(image, 0.5), spacing=(2, 2))
    assert agreement(truth[::2, ::2], labels) > 0.9


def test_explicit_settings_constrain_mode_selection():
    def fit_model(image, **overrides):
        return ts.fit(image, settings=ts.Settings(**overrides))

    fine = generate_phases()[0]
    assert (fit_model(fine, scale=16).scale, fit_model(fine, scale=16).reading == "phases") == (
        16,
        False,
    )
    assert fit_model(fine, ignore_brightness=True).reading != "phases"
    assert fit_model(generate_isotropic_mosaic()[0], scale=5).reading == "phases"
    assert fit_model(generate_curved_fibres()[0], rotation_invariant=False).reading == "directions"
    assert fit_model(generate_rotated_lamellae()[0], rotation_invariant=True).reading == "textures"
    assert fit_model(fine, reading="regions").scale == 32


@pytest.mark.parametrize(
    "overrides",
    [
        {"reading": "best"},
        {"reading": "phases", "ignore_brightness": True},
        {"reading": "directions", "rotation_invariant": True},
        {"reading": "textures", "method": "paper"},
    ],
)
def test_settings_reject_incompatible_reading(overrides):
    with pytest.raises(InputError, match="Leave it unset"):
        ts.Settings(**overrides)


def test_alternatives_are_distinct_start_with_fit_and_are_reproducible():
    image, _ = generate_isotropic_mosaic()
    models = ts.alternatives(image)
    labels = [model.predict(image) for model in models]
    assert 2 <= len(models) <= 4
    np.testing.assert_array_equal(labels[0], ts.segment(image))
    assert all(agreement(a, b) < 0.96 for i, a in enumerate(labels) for b in labels[:i])
    explicit_labels = ts.segment(image, settings=ts.Settings(reading=models[-1].reading))
    np.testing.assert_array_equal(labels[-1], explicit_labels)
    assert ts.alternatives(image, first=models[0])[0] is models[0]


def test_alternatives_respect_settings():
    image, _ = generate_rotated_lamellae()
    models = ts.alternatives(image, settings=ts.Settings(scale=12, rotation_invariant=True))
    assert {(m.scale, m.predictor.clusters.extractor.gabor.rotation_invariant) for m in models} == {
        (12, True)
    }
    assert [m.reading for m in ts.alternatives(image, settings=ts.Settings.paper())] == ["paper"]
    assert "regions" not in [model.reading for model in ts.alternatives(image[:24, :24])]


def test_tied_mode_is_described_listed_second_and_saved(monkeypatch, tmp_path):
    image, _ = generate_phases()
    assert ts.fit(image).ties == (None, None)
    monkeypatch.setattr(mode_selection, "compute_mode_margins", lambda *_: (-0.05, 1.0))
    first, second, *_ = ts.alternatives(image)
    assert (first.reading, first.ties.reading, second.reading) == ("directions", "phases", "phases")
    assert "Nearly as good: the fine phases mode" in first.describe()
    first.save(tmp_path / "tied.texseg")
    assert ts.load(tmp_path / "tied.texseg").describe() == first.describe()


def test_split_points_matches_otsu_for_equal_gaussians():
    values = np.random.default_rng(0).normal((-1, 1), 0.4, (4000, 2)).ravel().astype(np.float32)
    is_upper = phases.split_points((values - values.mean())[:, None])
    assert np.mean(is_upper == (values > threshold_otsu(values))) > 0.995


def test_split_points_is_more_accurate_than_otsu_for_unequal_variances():
    rng = np.random.default_rng(0)
    truth = np.arange(10000) >= 5000
    values = rng.normal(3 * truth, 0.3 + 0.9 * truth).astype(np.float32)
    errors = np.mean(phases.split_points((values - values.mean())[:, None]) != truth)
    assert errors < 0.8 * np.mean((values > threshold_otsu(values)) != truth)
