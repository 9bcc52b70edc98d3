"""Intensities are used as they are by default, and differences between images are reported."""

import numpy as np
import pytest
from scipy import ndimage

import napari_texseg as ts
from napari_texseg import synthetic
from napari_texseg.segmentation.diagnostics import diagnose_images

SHAPE = (192, 192)


def generate_field(seed, sigma):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), sigma)
    return (field - field.mean()) / field.std()


def generate_cells(seed, intensity, threshold=0.1):
    is_cell = generate_field(seed, 8) > threshold
    image = np.random.default_rng(seed).poisson(np.where(is_cell, intensity, 100))
    return image.astype(np.uint16), is_cell


def generate_stained_tissue(seed):
    stroma = np.array([230, 160, 200]) + 12 * generate_field(seed + 10, 1.5)[..., None]
    tumour = np.array([140, 80, 170]) + 25 * generate_field(seed + 20, 2)[..., None]
    image = np.where(generate_field(seed, 16)[..., None] > 0, tumour, stroma)
    noise = np.random.default_rng(seed).normal(0, 3, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8)


def list_kinds(*arguments, **keywords):
    return [finding.kind for finding in diagnose_images(*arguments, **keywords)]


@pytest.fixture(scope="module")
def experiment():
    """Three controls and three treated images, and the cell mask of each."""
    samples = [generate_cells(seed, 200 if seed < 3 else 300) for seed in range(6)]
    return [image for image, _ in samples], np.stack([mask for _, mask in samples])


@pytest.fixture(scope="module")
def tissue_model():
    return ts.fit([generate_stained_tissue(seed) for seed in range(2)])


def test_default_fit_preserves_treatment_effect(experiment):
    images, is_cell = experiment
    model = ts.fit(images)
    labels = np.stack([model.predict(image, 3) for image in images])
    is_bright = labels == np.median(labels[3:][is_cell[3:]])
    assert is_bright[:3].mean() < 0.005
    assert is_bright[3:].mean() == pytest.approx(is_cell[3:].mean(), abs=0.03)


def test_annotated_controls_have_no_bright_cells(experiment):
    images, is_cell = experiment
    truth = 1 + is_cell * np.repeat([1, 2], 3)[:, None, None]
    hints = [synthetic.dabs(truth[index]) if index % 3 == 0 else None for index in range(6)]
    model = ts.fit(images, hints=hints)
    is_bright = np.stack([model.predict(image) for image in images]) == 3
    assert is_bright[:3].mean() < 0.005
    assert is_bright[3:].mean() == pytest.approx(is_cell[3:].mean(), abs=0.03)


def test_gain_and_offset_between_groups_are_reported(experiment):
    (finding,) = diagnose_images(experiment[0])
    assert finding.kind == "exposure" and finding.image_index >= 3
    assert float(finding.message.split("gain of ")[1].split()[0]) == pytest.approx(2, abs=0.15)


def test_bleaching_between_frames_is_reported(experiment):
    series = np.stack([gain * experiment[0][0] for gain in (1, 0.8, 0.6)])
    assert "frames differ" in diagnose_images(ts.Raster.of(series, "TYX"))[0].message


def test_only_selected_channels_are_compared(experiment):
    images = experiment[0]
    rasters = [ts.Raster.of(np.stack([images[i], images[3 * i]]), "CYX") for i in (0, 1)]
    assert "channel 1" in diagnose_images(rasters)[0].message
    assert list_kinds(rasters, channels=[0]) == []


def test_different_area_fractions_are_not_reported():
    thresholds = (-1.2, 0, 1.2, np.inf, -np.inf)
    images = [generate_cells(seed, 200, limit)[0] for seed, limit in enumerate(thresholds)]
    assert list_kinds(images[:4]) == []
    assert list_kinds([*images[:3], images[4]]) == []


@pytest.mark.parametrize("other", [np.full(SHAPE, np.nan), np.zeros(SHAPE), np.eye(3)])
def test_blank_and_tiny_images_are_not_compared(experiment, other):
    assert list_kinds([experiment[0][0], other]) == []


@pytest.mark.parametrize("match_exposure", [False, True])
def test_fluorescence_is_out_of_distribution_for_stained_tissue(tissue_model, match_exposure):
    field = generate_field(5, 4)
    emission = np.stack([0 * field, 60 * (field < -1.3), 150 * (field > 1)], axis=-1)
    fluorescence = np.random.default_rng(0).poisson(emission + 4).astype(np.uint8)
    model = tissue_model.with_exposure_matching() if match_exposure else tissue_model
    (finding,) = diagnose_images([generate_stained_tissue(7), fluorescence], model)
    assert (finding.kind, finding.image_index) == ("out_of_distribution", 1)
    assert "out of distribution" in finding.message


def test_implausible_colour_gains_are_out_of_distribution(tissue_model):
    image = generate_stained_tissue(7) * np.array([0.1, 0.1, 1])
    assert list_kinds(image, tissue_model.with_exposure_matching()) == ["out_of_distribution"]


def test_exposure_matching_resolves_exposure_finding(tissue_model, tmp_path):
    image = generate_stained_tissue(7)
    assert list_kinds(0.6 * image, tissue_model) == ["exposure"]
    tissue_model.with_exposure_matching().save(tmp_path / "model.texseg")
    model = ts.load(tmp_path / "model.texseg")
    assert model.settings.match_exposure and list_kinds(0.6 * image, model) == []
    assert np.mean(model.predict(0.6 * image, 2) == tissue_model.predict(image, 2)) > 0.97
