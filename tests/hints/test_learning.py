"""Tests of training on annotations, on one image and across several."""

import pickle

import dask.array
import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg.core.errors import InputError
from napari_texseg.core.sparse_labels import SparseLabels
from napari_texseg.synthetic import dabs, generate_texture
from napari_texseg.synthetic.textures import generate_smooth_noise


def compute_accuracy(labels, truth):
    return np.mean(np.asarray(labels) == truth)


def join_halves(left, right):
    """Return an image of the left half of `left` and the right half of `right`, and its truth."""
    truth = np.repeat([1, 2], left.shape[1] // 2)[None].repeat(len(left), 0)
    return np.where(truth == 1, left, right), truth


@pytest.fixture(scope="module")
def phases():
    """Return a noisy image of two fine phases that differ in brightness, and its truth."""
    rng = np.random.default_rng(0)
    truth = 1 + (generate_smooth_noise((192, 192), rng, 3) > 0.2)
    return truth + rng.normal(0, 0.25, truth.shape), truth


def test_with_hints_separates_textures(mosaic):
    assert compute_accuracy(mosaic.hinted.predict(mosaic.image), mosaic.truth) > 0.96
    assert "texture" in mosaic.hinted.hint_summary
    assert mosaic.model.hint_summary is None


def test_with_hints_separates_fine_phases_without_refitting(phases):
    image, truth = phases
    hinted = ts.fit(image).with_hints(image, dabs(truth))
    assert compute_accuracy(hinted.predict(image), truth) > 0.9
    assert hinted.hint_summary.startswith("The classes are separated by brightness")


def test_hints_separate_thin_lines_from_wide_textures():
    textures = [generate_texture(name, (192, 192), 1) for name in ("sand", "lamellae")]
    image, truth = join_halves(*textures)
    for first_row in (20, 21, 22):
        image[first_row::40] = -4
    truth[image == -4] = 3
    labels = ts.segment(image, hints=dabs(truth))
    for class_id in (1, 2, 3):
        assert compute_accuracy(labels[truth == class_id], class_id) > 0.9
    assert compute_accuracy(truth[labels == 3], 3) > 0.7


def test_fit_with_hints_equals_fit_followed_by_with_hints(mosaic):
    model = ts.fit(mosaic.image, hints=mosaic.hints)
    np.testing.assert_array_equal(
        model.class_posteriors(mosaic.image), mosaic.hinted.class_posteriors(mosaic.image)
    )


def test_seed_does_not_affect_hinted_posteriors(mosaic):
    model = ts.fit(mosaic.image, hints=mosaic.hints, settings=ts.Settings(seed=7))
    np.testing.assert_array_equal(
        model.class_posteriors(mosaic.image), mosaic.hinted.class_posteriors(mosaic.image)
    )


def test_ignore_brightness_excludes_brightness_features():
    sand = generate_texture("sand", (128, 192), 1)
    image, truth = join_halves(sand, sand + 3)
    sensitive = ts.fit(image, hints=dabs(truth), settings=ts.Settings(ignore_brightness=False))
    invariant = ts.fit(image, hints=dabs(truth), settings=ts.Settings(ignore_brightness=True))
    test_image = generate_texture("sand", (128, 192), 2)
    assert compute_accuracy(sensitive.predict(image), truth) > 0.97
    assert "brightness" not in invariant.hint_summary
    assert compute_accuracy(invariant.predict(test_image), invariant.predict(test_image + 3)) > 0.97


def test_rotation_invariant_excludes_orientation_features():
    stripes = np.sin(np.arange(192) * 0.9) + np.random.default_rng(0).normal(0, 0.3, (192, 192))
    image, truth = join_halves(stripes, stripes.T)
    sensitive = ts.fit(image, hints=dabs(truth), settings=ts.Settings(rotation_invariant=False))
    invariant = ts.fit(image, hints=dabs(truth), settings=ts.Settings(rotation_invariant=True))
    assert compute_accuracy(sensitive.predict(stripes.T), 2) > 0.95
    assert compute_accuracy(sensitive.predict(stripes), 1) > 0.95
    assert compute_accuracy(invariant.predict(stripes), invariant.predict(stripes.T).T) > 0.9


def test_with_hints_accepts_images_that_lack_some_classes():
    names = ("lamellae", "sand", "spots")
    training = [generate_texture(name, (128, 128), 0) for name in names]
    unannotated = [generate_texture(name, (128, 128), 1) for name in names]
    halves, truth = join_halves(training[0], training[1])
    images = [halves, training[2], *unannotated]
    spot_hints = np.zeros_like(truth)
    spot_hints[60:68, 60:68] = 3
    hints = [dabs(truth), spot_hints, None, None, np.zeros_like(truth)]
    hinted = ts.fit(images).with_hints(images, hints)
    assert compute_accuracy(hinted.predict(halves), truth) > 0.95
    for class_id, image in enumerate(unannotated, 1):
        assert compute_accuracy(hinted.predict(image), class_id) > 0.9


def test_single_class_hints_on_second_image_preserve_accuracy_on_both(mosaic):
    textures = ("lamellae", "sand", "spots")
    second, truth = ts.synthetic.mosaic((256, 256), 3, seed=3, textures=textures, thin_parts=False)
    images = [mosaic.image, second]
    hints = [mosaic.hints, dabs(truth) * (truth == 2)]
    hinted = ts.fit(images).with_hints(images, hints)
    assert compute_accuracy(hinted.predict(mosaic.image, hints=mosaic.hints), mosaic.truth) > 0.95
    assert compute_accuracy(hinted.predict(second, hints=hints[1]) == 2, truth == 2) > 0.9


def test_single_class_hints_do_not_label_all_of_a_brighter_image():
    rng = np.random.default_rng(0)
    images = []
    truths = []
    for brightness in (0, 0.25):
        truths.append(1 + (generate_smooth_noise((192, 192), rng, 16) > 0))
        textures = [generate_smooth_noise((192, 192), rng, sigma) for sigma in (1, 1.4)]
        images.append(brightness + np.choose(truths[-1] - 1, textures))
    hints = [dabs(truths[0]), dabs(truths[1]) * (truths[1] == 2)]
    model = ts.fit(images, settings=ts.Settings(match_exposure=False))
    labels = model.with_hints(images, hints).predict(images[1], hints=hints[1])
    assert compute_accuracy(labels, truths[1]) > 0.9


def test_single_annotated_pixel_gives_one_class(mosaic):
    hints = np.zeros_like(mosaic.hints)
    hints[100, 100] = 7
    assert (mosaic.model.with_hints(mosaic.image, hints).predict(mosaic.image) == 7).all()


def test_learner_size_is_bounded_for_fully_annotated_image():
    rng = np.random.default_rng(0)
    truth = 1 + (generate_smooth_noise((640, 640), rng, 3) > 0.2)
    image = truth + rng.normal(0, 0.25, truth.shape)
    hinted = ts.fit(image).with_hints(image, truth)
    assert len(hinted.learner.examples) < 4500
    assert len(hinted.learner.centre_indices) < 450
    assert compute_accuracy(hinted.predict(image), truth) > 0.94


def test_finer_tree_cut_is_nested_in_hinted_classes(mosaic):
    labels = mosaic.hinted.predict(mosaic.image, 3)
    finer_labels = mosaic.hinted.predict(mosaic.image, 7)
    contingency = np.bincount((4 * finer_labels + labels).ravel(), minlength=32).reshape(-1, 4)
    assert len(np.unique(finer_labels)) > 4
    assert contingency.max(axis=1).sum() > 0.995 * labels.size


def test_hinted_classes_support_merge_and_split(mosaic):
    labels = mosaic.hinted.predict(mosaic.image)
    merged_labels = mosaic.hinted.merge([1, 3]).predict(mosaic.image)
    assert compute_accuracy(merged_labels, np.where(labels == 3, 1, labels)) > 0.99
    max_classes = mosaic.hinted.max_classes
    split_labels = mosaic.hinted.split(1, max_classes).predict(mosaic.image)
    assert split_labels.max() == max_classes + 1
    assert compute_accuracy(split_labels[labels == 2] == 1, False) > 0.999


def test_hinted_uncertainty_is_one_minus_max_posterior(mosaic):
    posteriors = mosaic.hinted.class_posteriors(mosaic.image)
    labels = mosaic.hinted.predict(mosaic.image)
    uncertainty = mosaic.hinted.uncertainty(mosaic.image)
    np.testing.assert_allclose(posteriors.sum(axis=0), 1, atol=1e-4)
    np.testing.assert_allclose(uncertainty, 1 - posteriors.max(axis=0), atol=1e-5)
    np.testing.assert_array_equal(labels, posteriors.argmax(axis=0) + 1)
    assert uncertainty[labels != mosaic.truth].mean() > 3 * uncertainty.mean()


def test_hints_on_one_slice_segment_volume():
    image, truth = ts.synthetic.volume((32, 96, 96))
    hints = np.zeros_like(truth)
    hints[16] = dabs(truth[16])
    labels = ts.segment(image, axes="ZYX", hints=hints)
    assert compute_accuracy(labels, truth) > 0.92


def test_hints_separate_classes_that_differ_in_one_dim_channel():
    image, truth = ts.synthetic.dim_channel((128, 128))
    assert compute_accuracy(ts.segment(image, axes="CYX", hints=dabs(truth)), truth) > 0.9


def test_masked_pixels_are_unlabelled_and_do_not_affect_labels(mosaic):
    mask = np.ones(mosaic.truth.shape, bool)
    mask[90:150, 60:200] = False
    hinted = mosaic.model.with_hints(mosaic.image, mosaic.hints, mask=mask)
    labels = hinted.predict(mosaic.image, mask=mask)
    assert not labels[~mask].any()
    assert compute_accuracy(labels[mask], mosaic.truth[mask]) > 0.95
    np.testing.assert_array_equal(hinted.predict(mosaic.image * mask, mask=mask), labels)
    with pytest.raises(InputError, match="0 classes on valid pixels"):
        mosaic.model.with_hints(mosaic.image, 1 * ~mask, mask=mask)


@pytest.mark.parametrize("content", ["textures", "phases"])
def test_hinted_region_labels_equal_full_image_labels(content, mosaic, phases):
    if content == "textures":
        image = mosaic.image
        truth = mosaic.truth
        hinted = mosaic.hinted
    else:
        image, truth = phases
        hinted = ts.fit(image, hints=dabs(truth))
    padding = (0, 560 - len(image))
    image = np.pad(image, padding, "symmetric")
    hints = dabs(np.pad(truth, padding, "symmetric"))
    region = np.s_[203:330, 177:420]
    region_labels = hinted.analyse(image, 0, region).labels(hinted.classes(), hints)
    assert compute_accuracy(region_labels, hinted.predict(image, hints=hints)[region]) >= 0.9995


def test_lazy_image_with_lazy_or_sparse_hints_gives_same_labels(mosaic):
    image = dask.array.from_array(mosaic.image, 100)
    expected = mosaic.hinted.predict(mosaic.image)
    for hints in (dask.array.from_array(mosaic.hints, 100), SparseLabels.from_array(mosaic.hints)):
        hinted = pickle.loads(pickle.dumps(mosaic.model.with_hints(image, hints)))
        np.testing.assert_array_equal(hinted.predict(image).compute(), expected)


def test_save_and_load_preserve_hinted_posteriors(mosaic, tmp_path):
    path = tmp_path / "model.texseg"
    mosaic.hinted.save(path)
    expected = mosaic.hinted.class_posteriors(mosaic.image, 5)
    np.testing.assert_array_equal(ts.load(path).class_posteriors(mosaic.image, 5), expected)


def test_quick_labels_approximate_exact_labels(mosaic):
    analysis = mosaic.model.analyse(mosaic.image)
    classes = mosaic.hinted.classes()
    quick_labels = analysis.labels(classes, mosaic.hints, quick=True)
    exact_labels = analysis.labels(classes, mosaic.hints)
    assert compute_accuracy(quick_labels, exact_labels) > 0.95
    expected = mosaic.hinted.predict(mosaic.image, hints=mosaic.hints)
    np.testing.assert_array_equal(exact_labels, expected)


def test_where_to_paint_suggests_unannotated_texture_first():
    textures = [generate_texture(name, (128, 128), 0) for name in ("lamellae", "sand", "spots")]
    halves, truth = join_halves(textures[0], textures[1])
    frames = np.stack([halves, halves[::-1], textures[2]])
    hints = np.stack([dabs(truth), np.zeros_like(truth), np.zeros_like(truth)])
    hinted = ts.fit(frames, axes="TYX", hints=hints)
    suggestions = hinted.where_to_paint(frames, hints, 5, axes="TYX")
    assert suggestions[0].position[0] == 2
    assert len(set(suggestions)) == 5
    for suggestion in suggestions:
        assert not hints[suggestion.position]
        assert all(8 <= index < 120 for index in suggestion.position[1:])


def test_stroke_imbalance_does_not_bias_posteriors_of_unseen_textures():
    truth = np.ones((192, 192), np.uint8)
    truth[:, 96:] = 2
    image = ts.synthetic.paint(truth, textures=("lamellae", "sand"))[0]
    unseen = ts.synthetic.paint(truth, 1, textures=("maze", "spots"))[0]
    model = ts.fit([image, unseen])

    def compute_mean_posterior(stroke_count):
        hints = np.where(truth == 1, dabs(truth, stroke_count), dabs(truth, 3))
        return model.with_hints([image, unseen], [hints, None]).class_posteriors(unseen)[0].mean()

    assert compute_mean_posterior(20) < compute_mean_posterior(3) + 0.02
