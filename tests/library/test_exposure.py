"""Intensity normalisation under changes of gain, offset, colour cast and illumination slope."""

from dataclasses import replace

import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg import Exposure, synthetic
from napari_texseg.segmentation.exposure import sample
from napari_texseg.segmentation.exposure.likelihood import ExposureLikelihood
from napari_texseg.synthetic import agreement

MATCHING = ts.Settings(match_exposure=True)


def apply_ramp(image, axis):
    light = np.linspace(1, 0.7, image.shape[axis])
    return image * light.reshape(-1, *[1] * (image.ndim - axis - 1))


CHANGES = {
    "gain 0.7": lambda image: 0.7 * image,
    "gain 1.4": lambda image: 1.4 * image,
    "offset": lambda image: image + 40.0,
    "cast": lambda image: image * (np.array([1.2, 1, 0.8]) if image.ndim == 3 else 1.2),
    "ramp across": lambda image: apply_ramp(image, 1),
    "ramp down, dimmer": lambda image: 0.8 * apply_ramp(image, 0),
}


@pytest.fixture(scope="module", params=["grey", "colour"])
def intensity_scene(request):
    """Return one texture at three intensities, which any uncorrected exposure change confuses."""
    truth = synthetic.mosaic((256, 256), 3, seed=2, thin_parts=False)[1]
    image = np.array([0, 80, 110, 150])[truth] * (
        1 + 0.2 * synthetic.generate_texture("sand", truth.shape)
    )
    if request.param == "colour":
        image = image[..., None] * (1, 0.9, 0.7) + np.random.default_rng(0).normal(
            0, 3, (256, 256, 3)
        )
    model = ts.fit(image, settings=MATCHING)
    assert agreement(truth, model.predict(image, 3)) > 0.95
    return image, model


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, :140]], ids=["whole", "other fractions"])
def test_predict_is_invariant_to_exposure_change(intensity_scene, change, part):
    image, model = intensity_scene
    assert np.mean(model.predict(change(image[part]), 3) == model.predict(image[part], 3)) >= 0.95


def test_match_exposure_false_disables_normalisation(intensity_scene):
    image, _ = intensity_scene
    model = ts.fit(image, settings=ts.Settings(match_exposure=False))
    assert np.mean(model.predict(0.7 * image, 3) == model.predict(image, 3)) < 0.7


def test_exposure_is_identity_for_different_area_fractions(intensity_scene):
    image, model = intensity_scene
    rng = np.random.default_rng(0)
    corners = rng.integers(256 - 80, size=(12, 2))
    crops = [
        image,
        image[:128],
        image[:, 128:],
        *(image[y : y + 80, x : x + 80] for y, x in corners),
    ]
    assert [model.exposure(crop) for crop in crops] == [Exposure()] * len(crops)


@pytest.mark.parametrize("missing", [np.s_[:0], np.s_[:, 100:]], ids=["whole", "masked"])
def test_exposure_of_large_plane_is_estimated_from_montage(intensity_scene, missing, monkeypatch):
    monkeypatch.setitem(sample._BOX_COUNT, 2, 16)
    image, model = intensity_scene
    large = np.tile(image, (2, 3, 1)[: image.ndim])
    large[missing] = np.nan
    assert not sample.is_small_plane(
        ts.Raster.of(large), model.predictor.clusters.extractor.create_grid(ts.Raster.of(large))
    )
    assert model.exposure(large) == Exposure()
    estimated = model.exposure(1.3 * apply_ramp(large, 0))
    assert estimated.slope[0] == pytest.approx(-0.3 / 0.85, abs=0.1)
    labels = model.predict(large, 3)
    assert agreement(labels, model.predict(1.3 * apply_ramp(large, 0), 3)) >= 0.95


def test_analyse_region_uses_exposure_of_whole_plane(intensity_scene):
    image, model = intensity_scene
    ramped = apply_ramp(image, 1)
    region = np.s_[0:60, 201:256]
    part = model.analyse(ramped, region=region).labels(model.classes(3))
    assert np.mean(part == model.predict(ramped, 3)[region]) >= 0.999


def test_exposure_corrects_attenuation_along_z():
    image, _ = synthetic.volume((48, 64, 64))
    model = ts.fit(image, axes="ZYX", settings=MATCHING)
    faded = ts.Raster.of(apply_ramp(image, 0), "ZYX")
    along_z, *across = model.exposure(faded).slope
    assert along_z < -0.1 < -np.abs(across).max()
    assert np.mean(model.predict(faded, 3) == model.predict(image, 3, axes="ZYX")) >= 0.95


@pytest.mark.parametrize("gains", [(1, 0.85, 0.7, 0.55), (1, 257, 1)], ids=["bleaching", "types"])
def test_segment_gives_consistent_classes_under_exposure_drift(intensity_scene, gains):
    image, model = intensity_scene
    truth = model.predict(image, 3)
    axes = "TYXS"[: image.ndim + 1]
    series = np.stack([gain * image for gain in gains])
    labels = ts.segment(series, axes=axes, settings=MATCHING)
    assert agreement(np.broadcast_to(truth, labels.shape), labels) >= 0.95


def test_exposure_does_not_map_unknown_texture_to_fitted_class(grey):
    image, _ = synthetic.paint(np.ones((128, 128), int), textures=["dunes"])
    assert ts.fit(grey.image, settings=MATCHING).analyse(image).unfamiliar_share() > 0.9


@pytest.mark.parametrize(
    "settings",
    [ts.Settings(), ts.Settings(rotation_invariant=True), ts.Settings(ignore_brightness=True)],
    ids=["default", "any angle", "any brightness"],
)
def test_likelihood_change_matches_refiltered_features(colour, settings):
    clusters = ts.fit(colour.image, settings=settings).predictor.clusters
    plane_sample = sample.PlaneSample.from_plane(clusters.extractor, ts.Raster.of(colour.image), 0)
    before = ExposureLikelihood(
        clusters,
        plane_sample.sample_cells(plane_sample.extract_features(clusters.extractor, Exposure())),
        Exposure(),
    )
    change = np.array([0.1, 0.06, 0.08, 0.1, -0.05, 0, 0, 0])
    exposure = replace(before.to_exposure(change), slope=())
    after = ExposureLikelihood(
        clusters,
        plane_sample.sample_cells(plane_sample.extract_features(clusters.extractor, exposure)),
        exposure,
    )

    def compute_score(likelihood, change):
        return likelihood.run_em_step(change, clusters.mixture.weights).score

    start = compute_score(before, 0 * change)
    predicted = compute_score(before, change) - change[:3].mean()
    assert predicted - start == pytest.approx(compute_score(after, 0 * change) - start, rel=0.25)


@pytest.mark.parametrize("fill", [np.nan, 0, 90])
def test_blank_frame_has_identity_exposure_and_does_not_affect_others(intensity_scene, fill):
    image, model = intensity_scene
    blank = np.full_like(image, fill)
    assert model.exposure(blank) == Exposure()
    series = np.stack([image, blank, 0.8 * image])
    labels = ts.segment(series, 4, axes="TYXS"[: image.ndim + 1], settings=MATCHING)
    assert agreement(labels[0], labels[2]) >= 0.95


@pytest.mark.parametrize("shape", [(2, 2), (3, 256), (17, 9)])
def test_exposure_is_identity_for_too_few_cells(intensity_scene, shape):
    image, model = intensity_scene
    assert model.exposure(image[: shape[0], : shape[1]]) == Exposure()


def test_exposure_at_coarse_scale_is_estimated_from_binned_pixels(colour, monkeypatch):
    image = colour.image.repeat(3, axis=0).repeat(3, axis=1)[:-1, :-2]
    model = ts.fit(image, settings=ts.Settings(scale=48, match_exposure=True))
    monkeypatch.setitem(sample._BOX_COUNT, 2, 4)
    assert model.exposure(image) == Exposure()
    assert np.mean(model.predict(0.7 * image + 60, 3) == model.predict(image, 3)) >= 0.95
