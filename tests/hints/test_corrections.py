"""Tests of `TextureModel.with_corrections`."""

import numpy as np
import pytest

import napari_texseg as ts


def select_hints(hints, class_id, new_id):
    """Return the annotations of `class_id` in `hints`, relabelled as `new_id`."""
    return np.where(hints == class_id, new_id, 0).astype(np.uint8)


@pytest.fixture(scope="module")
def base_ids(mosaic):
    """Return the ids that the unsupervised model assigns to the true classes 1, 2 and 3."""
    labels = mosaic.model.predict(mosaic.image, 3)
    return [int(np.bincount(labels[mosaic.truth == true_id]).argmax()) for true_id in (1, 2, 3)]


def test_correction_that_agrees_with_base_classes_preserves_labels(mosaic, base_ids):
    base = mosaic.model.rename(base_ids[2], "Spots")
    corrected = base.with_corrections(mosaic.image, select_hints(mosaic.hints, 1, base_ids[0]), 3)
    assert corrected.classes().names == base.classes(3).names
    assert np.mean(corrected.predict(mosaic.image) == base.predict(mosaic.image, 3)) > 0.98


def test_correction_splits_merged_class_and_preserves_other_classes(mosaic, base_ids):
    merged_id = min(base_ids[:2])
    merged = mosaic.model.merge(base_ids[:2], 3).rename(base_ids[2], "Spots")
    corrected = merged.with_corrections(mosaic.image, select_hints(mosaic.hints, 2, 9))
    expected = np.array([0, merged_id, 9, base_ids[2]])[mosaic.truth]
    assert np.mean(corrected.predict(mosaic.image) == expected) > 0.93
    assert "Spots" in corrected.classes().names
    assert corrected.suggested_classes == 3


def test_correction_preserves_class_that_is_absent_from_training_image(mosaic, base_ids):
    mask = mosaic.truth != 3
    hints = select_hints(mosaic.hints, 1, base_ids[0])
    corrected = mosaic.model.with_corrections(mosaic.image, hints, 3, mask=mask)
    assert np.mean(corrected.predict(mosaic.image)[~mask] == base_ids[2]) > 0.9


def test_correction_of_loaded_model_adds_class_and_preserves_others(mosaic, tmp_path):
    path = tmp_path / "model.texseg"
    two_class_model = mosaic.model.with_hints(mosaic.image, mosaic.hints * (mosaic.hints < 3))
    two_class_model.rename(1, "Pearlite").save(path)
    flipped_hints = select_hints(mosaic.hints, 3, 3)[::-1]
    corrected = ts.load(path).with_corrections(mosaic.image[::-1], flipped_hints)
    assert corrected.classes().names == ("Pearlite", "Class 2", "Class 3")
    assert np.mean(corrected.predict(mosaic.image) == mosaic.truth) > 0.95


def test_repeated_stroke_replaces_its_previous_examples(mosaic):
    permutation = np.array([0, 2, 1, 3], np.uint8)
    corrected = mosaic.hinted.with_corrections(mosaic.image, permutation[mosaic.hints])
    assert len(corrected.learner.examples) == len(mosaic.hinted.learner.examples)
    assert np.mean(corrected.predict(mosaic.image) == permutation[mosaic.truth]) > 0.96


def test_correction_of_finer_tree_cut_preserves_subclasses(mosaic):
    base_labels = mosaic.hinted.predict(mosaic.image, 4)
    hints = mosaic.hints * (mosaic.hints == base_labels)
    corrected = mosaic.hinted.with_corrections(mosaic.image, hints, 4)
    assert corrected.class_ids() == (1, 2, 3, 4)
    assert np.mean(corrected.predict(mosaic.image) == base_labels) > 0.85


def test_with_hints_discards_corrections_and_base_classes(mosaic):
    corrected = mosaic.model.with_corrections(mosaic.image, select_hints(mosaic.hints, 1, 9), 3)
    retrained = corrected.with_hints(mosaic.image, mosaic.hints)
    assert retrained.class_ids() == (1, 2, 3)
    assert np.mean(retrained.predict(mosaic.image) == mosaic.truth) > 0.96
