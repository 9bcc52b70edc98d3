import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.synthetic import agreement, dabs, match_labels

TEXTURES = ("lamellae", "sand", "spots", "clouds")


@pytest.fixture(scope="module")
def fitted_mosaic():
    image, truth = ts.synthetic.mosaic((384, 384), 4, 1, textures=TEXTURES, thin_parts=False)
    return image, truth, ts.fit(image)


def test_fit_finds_recurring_textures_and_their_count(fitted_mosaic):
    image, truth, model = fitted_mosaic
    assert model.suggested_classes == 4
    assert agreement(truth, model.predict(image)) > 0.95


def test_segment_finds_three_classes_in_board():
    image, truth = ts.synthetic.board((768, 768), textures=TEXTURES)
    labels = ts.segment(image)
    assert labels.max() == 3
    assert agreement(truth, labels) > 0.95


@pytest.mark.parametrize("textures", [("sand", "spots", "lamellae"), ("fibres", "maze", "threads")])
def test_thin_band_keeps_its_area_beside_large_region(textures):
    image, truth = ts.synthetic.plain((640, 640), 1, textures=textures)
    labels = match_labels(truth, ts.segment(image, 3))
    assert np.mean(labels == truth) > 0.97
    assert np.sum(labels == 3) == pytest.approx(np.sum(truth == 3), rel=0.1)


def test_each_level_splits_one_class_and_larger_child_keeps_id(fitted_mosaic):
    image, _, model = fitted_mosaic
    analysis = model.analyse(image)
    for count in range(1, 4):
        merge = model.merges[-count]
        finer = model.classes(count + 1)
        assert finer.ids == tuple(range(1, count + 2))
        assert merge.absorbed == count + 1
        assert finer.shares[merge.kept - 1] >= finer.shares[count]
        labels = analysis.labels(finer)
        labels[labels == merge.absorbed] = merge.kept
        assert np.mean(labels == analysis.labels(model.classes(count))) > 0.95


def test_merge_combines_selected_classes_and_split_reverts_it(fitted_mosaic):
    image, _, model = fitted_mosaic
    labels = model.predict(image, 4)
    merged_model = model.merge([4, 2], 4)
    assert merged_model.class_ids() == (1, 2, 3)
    assert np.mean(merged_model.predict(image) == np.where(labels == 4, 2, labels)) > 0.97
    np.testing.assert_array_equal(merged_model.split(2).predict(image), labels)
    assert model.merge([1, 2], 4).class_ids() == (1, 3, 4)


def test_split_preserves_other_classes(fitted_mosaic):
    image, _, model = fitted_mosaic
    before = model.predict(image, 4)
    after = model.split(3, 4).predict(image)
    assert len(model.split(3, 4).class_ids()) == 5
    assert np.mean(after[before != 3] == before[before != 3]) > 0.97


def test_class_edits_reject_invalid_arguments(fitted_mosaic):
    model = fitted_mosaic[2]
    with pytest.raises(InputError, match="no class 7"):
        model.merge([1, 7], 4)
    with pytest.raises(InputError, match="at least two"):
        model.merge([1, 1], 4)
    paper_model = ts.fit(fitted_mosaic[0], settings=ts.Settings.paper())
    with pytest.raises(InputError, match="class_id 1 cannot be split further"):
        paper_model.split(1, paper_model.max_classes)
    with pytest.raises(InputError, match="not a colour"):
        model.recolour(1, "red")


def test_with_hints_preserves_class_ids_and_sets_min_classes(fitted_mosaic):
    image, truth, model = fitted_mosaic
    expected = np.array([0, 7, 300, 7, 2])[truth]
    hints = dabs(expected, per_class=8)
    hinted_model = model.with_hints(image, hints)
    labels = hinted_model.predict(image, hints=hints)
    assert hinted_model.predictor is model.predictor
    assert hinted_model.class_ids() == (2, 7, 300)
    assert hinted_model.class_ids(4) == (2, 7, 300, 301)
    assert labels.dtype == np.uint16
    assert np.mean(labels == expected) > 0.93
    np.testing.assert_array_equal(labels[hints > 0], hints[hints > 0])
    with pytest.raises(InputError, match="from 3 to"):
        hinted_model.predict(image, 2)


def test_hints_on_two_images_define_one_set_of_classes(fitted_mosaic):
    image, truth, _ = fitted_mosaic
    other = image[::-1, ::-1]
    other_truth = truth[::-1, ::-1]
    hints = [dabs(truth) * (truth <= 2), dabs(other_truth) * (other_truth > 2)]
    assert np.mean(ts.fit([image, other], hints=hints).predict(image) == truth) > 0.93


@pytest.mark.parametrize("invalid_id", [-1, 0.5, np.nan])
def test_with_hints_rejects_invalid_class_ids(fitted_mosaic, invalid_id):
    image, truth, model = fitted_mosaic
    with pytest.raises(InputError, match="hints must contain integers"):
        model.with_hints(image, np.where(dabs(truth) > 0, invalid_id, 0))


def test_rotation_invariant_merges_rotated_copies_of_texture():
    lamellae = 128 + 32 * ts.synthetic.generate_texture("lamellae", (320, 320), 1)
    truth = np.repeat([1, 2, 3], 128)[None].repeat(320, 0)
    image, _ = ts.synthetic.paint(truth, textures=[lamellae, np.rot90(lamellae), "sand"])
    assert agreement(truth, ts.segment(image)) > 0.95
    invariant_labels = ts.segment(image, settings=ts.Settings(rotation_invariant=True))
    assert agreement(np.maximum(truth, 2), invariant_labels) > 0.95


def test_ignore_brightness_merges_dimmed_copy_of_texture():
    truth = np.repeat([1, 2, 3], 128)[None].repeat(320, 0)
    image, _ = ts.synthetic.paint(np.maximum(truth - 1, 1), textures=TEXTURES)
    image = image * np.where(truth == 1, 0.5, 1)
    assert agreement(truth, ts.segment(image, 3)) > 0.95
    invariant_labels = ts.segment(image, 2, settings=ts.Settings(ignore_brightness=True))
    assert agreement(np.maximum(truth, 2), invariant_labels) > 0.93


def test_rotation_invariant_features_distinguish_polarity():
    spots = 32 * ts.synthetic.generate_texture("spots", (256, 256), 1)
    truth = np.repeat([1, 2], 128)[None].repeat(256, 0)
    image = np.where(truth == 1, spots, -spots)
    labels = ts.segment(image, 2, settings=ts.Settings(rotation_invariant=True))
    assert agreement(truth, labels) > 0.95


def test_segment_distinguishes_varying_hue_from_constant_hue():
    rng = np.random.default_rng(0)
    truth = np.repeat([1, 2], 128)[None].repeat(256, 0)
    hue_noise = 10 * ts.synthetic.textures.generate_smooth_noise(truth.shape, rng, 2) * (truth == 2)
    grey = 128 + 32 * ts.synthetic.generate_texture("sand", truth.shape, 1)
    image = grey[..., None] + hue_noise[..., None] * (1, -0.51, 0) + rng.normal(0, 1, (256, 256, 3))
    assert agreement(truth, ts.segment(image, 2)) > 0.95


@pytest.fixture(scope="module")
def phases():
    rng = np.random.default_rng(0)
    truth = 1 + (ts.synthetic.textures.generate_smooth_noise((256, 256), rng, 3) > 0.2)
    return truth + rng.normal(0, 0.25, truth.shape), truth


def test_small_scale_separates_fine_phases(phases):
    image, truth = phases
    assert agreement(truth, ts.segment(image, 2, settings=ts.Settings(scale=4))) > 0.9


def test_cluster_map_matches_cluster_posteriors(fitted_mosaic):
    image, _, model = fitted_mosaic
    analysis = model.analyse(image)
    posteriors = model.cluster_posteriors(image)
    for index in (0, 17, -1):
        np.testing.assert_allclose(analysis.cluster_map(index), posteriors[index], atol=2e-3)


def test_segment_matches_fit_and_predict_with_projected_features():
    image, _ = ts.synthetic.dim_channel((128, 128))
    model = ts.fit(image, axes="CYX")
    assert model.predictor.clusters.extractor.projection is not None
    assert np.mean(ts.segment(image, 3, axes="CYX") == model.predict(image, 3, axes="CYX")) > 0.999


def test_uncertainty_is_high_at_misclassified_pixels(fitted_mosaic):
    image, truth, model = fitted_mosaic
    is_misclassified = match_labels(truth, model.predict(image, 4)) != truth
    uncertainty = model.uncertainty(image, 4)
    assert (
        is_misclassified[uncertainty >= np.quantile(uncertainty, 0.9)].mean()
        > 4 * is_misclassified.mean()
    )


@pytest.mark.parametrize(
    "overrides",
    [{"scale": 1}, {"scale": np.nan}, {"n_clusters": 2.5}, {"method": "best"}, {"seed": None}],
)
def test_settings_reject_out_of_range_values(overrides):
    with pytest.raises(InputError, match=next(iter(overrides))):
        ts.Settings(**overrides)
