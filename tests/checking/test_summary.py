import numpy as np
import pytest
from scipy import stats

import napari_texseg as ts


def make_labels(fraction, side=20):
    return 1 + (np.arange(side * side).reshape(side, side) >= round(fraction * side * side))


def measure_images(labels):
    return [ts.measure(image, image) for image in labels]


def test_summarise_without_check_matches_student_and_welch_intervals():
    a = [0.42, 0.5, 0.55, 0.53]
    b = [0.2, 0.4, 0.3]
    labels = [
        make_labels(fraction, side) for fraction, side in zip(a + b, [20, 40] * 4, strict=False)
    ]
    summary = ts.summarise(measure_images(labels), ["a"] * 4 + ["b"] * 3)
    groups = summary.groups
    differences = summary.differences
    assert groups["share"] == pytest.approx([0.5, 0.5, 0.3, 0.7])
    assert groups["predicted_sd"][0] == pytest.approx(np.std(a, ddof=1))
    assert np.isnan(groups["images_low"]).all()
    student = stats.ttest_1samp(a, 0).confidence_interval()
    assert (groups["material_low"][0], groups["material_high"][0]) == pytest.approx(student)
    welch = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert (differences["group"][0], differences["versus"][0]) == ("b", "a")
    assert (differences["material_low"][0], differences["material_high"][0]) == pytest.approx(welch)


def test_summarise_pools_specimen_images_and_needs_two_specimens(answer_points):
    labels = [make_labels(0.2), make_labels(0.7, 40), make_labels(0.4), 0 * make_labels(0)]
    tables = measure_images(labels)
    check = answer_points(ts.spot_check(labels), labels)
    groups = ts.summarise(tables, specimens="xxyz", check=check).groups
    assert (groups["images"][0], groups["specimens"][0]) == (3, 2)
    assert groups["share"] == pytest.approx([0.5, 0.5])
    by_group = ts.summarise(tables, ["a", "a", "b", "b"], check=check)
    assert np.isfinite(by_group.groups["images_low"]).all()
    assert np.isnan(by_group.groups["material_low"]).tolist() == [False, False, True, True]
    assert np.isnan(by_group.differences["material_high"]).all()


def test_summarise_keeps_coverage_when_labels_hide_variation(answer_points):
    is_covered = []
    for seed in range(60):
        fractions = np.random.default_rng(seed).beta([[3], [4]], [[5], [2]], (2, 5))
        truths = [make_labels(fraction) for fraction in fractions.ravel()]
        labels = [make_labels(0.5)] * 10
        check = answer_points(ts.spot_check(labels, seed=seed), truths)
        summary = ts.summarise(measure_images(labels), ["a"] * 5 + ["b"] * 5, check=check)
        is_covered.append(
            [
                table[f"{interval}_low"][0] <= expected <= table[f"{interval}_high"][0]
                for interval, (a, b) in {
                    "images": fractions.mean(1),
                    "material": (3 / 8, 2 / 3),
                }.items()
                for table, expected in ((summary.groups, a), (summary.differences, b - a))
            ]
        )
    assert np.all(np.mean(is_covered, axis=0) >= 0.88), np.mean(is_covered, axis=0)
    groups = summary.groups
    assert np.all(groups["material_low"] <= groups["images_low"])


def test_summarise_keeps_narrow_interval_for_rare_class(answer_points):
    truths = [make_labels(fraction, 100) for fraction in (0, 0, 0.0001, 0, 0.001, 0, 0.02, 0)]
    labels = [make_labels(fraction, 100) for fraction in (0.01, 0, 0, 0.04, 0.01, 0, 0.02, 0)]
    for seed in range(10):
        check = answer_points(ts.spot_check(labels, 100, seed), truths)
        assert ts.summarise(measure_images(labels), check=check).groups["material_high"][0] < 0.06


def test_summarise_rejects_mismatched_lengths():
    with pytest.raises(ts.InputError, match="1 and 2"):
        ts.summarise(measure_images([make_labels(0.5)]), ["a", "b"])
