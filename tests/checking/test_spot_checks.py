import json
import tracemalloc

import dask.array
import numpy as np
import pytest

import napari_texseg as ts
from napari_texseg.core import label_tiles

TRUE_FRACTIONS = np.array([0.5, 0.35, 0.15])


def is_within_interval(table, fractions):
    return (table["share_low"] <= fractions) & (fractions <= table["share_high"])


def test_report_matches_olofsson_estimator_and_dirichlet_interval(biased_labels):
    truth, labels = biased_labels
    rng = np.random.default_rng(1)
    # Without spatial correlation, evenly spread points have the variance of independent ones.
    order = rng.permutation(truth.size)
    truth, labels = (a.ravel()[order].reshape(a.shape) for a in (truth, labels))
    check = ts.spot_check(labels, 300)
    _, y, x = check.points.T
    table = check.report(truth[y, x])

    weights = np.bincount(labels.ravel())[1:] / labels.size
    counts = np.histogram2d(labels[y, x], truth[y, x], bins=[np.arange(1, 5)] * 2)[0]
    cells = weights[:, None] * counts / counts.sum(axis=1, keepdims=True)
    assert table["share"] == pytest.approx(cells.sum(axis=0))
    assert table["predicted_share"] == pytest.approx(weights)
    assert table["accuracy"] == pytest.approx([cells.trace()] * 3)
    assert table["precision"] == pytest.approx(cells.diagonal() / weights)
    assert table["recall"] == pytest.approx(cells.diagonal() / cells.sum(axis=0))
    confusion = check.with_answers(truth[y, x]).confusion()
    assert confusion["share"] == pytest.approx(cells.T.ravel())
    assert confusion["points"].tolist() == counts.T.ravel().tolist()
    draws = sum(w * rng.dirichlet(n + 1 / 3, 50_000) for w, n in zip(weights, counts, strict=True))
    bounds = np.stack([table["share_low"], table["share_high"]])
    assert bounds == pytest.approx(np.quantile(draws, [0.025, 0.975], axis=0), abs=0.005)


@pytest.mark.parametrize("count", [7, 40, 200])
def test_report_is_unbiased_with_nominal_coverage_for_any_prefix(
    biased_labels, answer_points, count
):
    truth, labels = biased_labels
    tables = [
        answer_points(ts.spot_check(labels, seed=s), truth, count).report() for s in range(60)
    ]
    fractions = np.array([table["share"] for table in tables])
    assert np.all(
        np.abs(fractions.mean(axis=0) - TRUE_FRACTIONS) < 3.5 * fractions.std(axis=0) / 60**0.5
    )
    assert np.mean([is_within_interval(table, TRUE_FRACTIONS) for table in tables]) >= 0.92
    expected = np.mean(truth == labels)
    assert (
        np.mean([t["accuracy_low"][0] <= expected <= t["accuracy_high"][0] for t in tables]) >= 0.9
    )


def test_with_more_extends_same_sample(biased_labels):
    small_check = ts.spot_check(biased_labels[1], 50, seed=3)
    large_check = ts.spot_check(biased_labels[1], 120, seed=3)
    assert small_check.points.shape == (50, 3)
    assert np.array_equal(small_check.with_more(70).points, large_check.points)
    assert not np.array_equal(
        ts.spot_check(biased_labels[1], 50, seed=4).points, small_check.points
    )
    assert len(ts.spot_check(biased_labels[1], 5000).points) == 5000


def test_point_order_is_independent_of_label():
    labels = np.repeat([[1] * 50 + [2] * 50], 100, axis=0)
    _, y, x = ts.spot_check(labels, 400).points.T
    assert 0.4 < np.mean(np.diff(labels[y, x]) != 0) < 0.65


def test_report_without_answers_has_raw_fractions_and_wide_intervals(biased_labels):
    table = ts.spot_check(biased_labels[1]).report([])
    assert table["share"] == pytest.approx(table["predicted_share"])
    assert np.all(table["share_high"] - table["share_low"] > 0.5)
    assert np.isnan(table["accuracy"]).all()


def test_report_estimates_class_that_is_never_predicted(biased_labels, answer_points):
    truth = biased_labels[0]
    table = answer_points(ts.spot_check(np.ones_like(truth)), truth).report()
    assert table["class"].tolist() == [1, 2, 3]
    assert is_within_interval(table, TRUE_FRACTIONS).all()
    assert table["share"] == pytest.approx(TRUE_FRACTIONS, abs=0.04)


def test_report_for_single_class_has_nonzero_interval_width():
    table = ts.spot_check(np.ones((20, 20), int), 10).report([1] * 10)
    assert (table["share"][0], table["share_high"][0]) == (1, 1)
    assert 0.6 < table["share_low"][0] < 0.9


def test_spot_check_excludes_masks_and_background(biased_labels, answer_points, make_classes):
    truth, labels = biased_labels
    mask = np.ones(truth.shape, bool)
    mask[:, :50] = False
    mask_variants = (labels, mask), (labels * mask, None), (np.ma.array(labels, mask=~mask), None)
    for check in (
        ts.spot_check(array, mask=explicit_mask) for array, explicit_mask in mask_variants
    ):
        assert check.points[:, 2].min() >= 50
        assert is_within_interval(
            answer_points(check, truth).report(), np.array([50, 70, 30]) / 150
        ).all()

    classes = make_classes("glass", "stroma", "gland", background=[1])
    table = answer_points(ts.spot_check(labels, 400, classes=classes), truth).report()
    assert table["name"].tolist() == ["glass", "stroma", "gland"]
    assert table["predicted_share"] == pytest.approx(ts.measure(truth, labels, classes)["share"])
    assert is_within_interval(table, [0, 0.7, 0.3]).all()
    assert table["share"].sum() == pytest.approx(1)


def test_spot_check_weights_images_by_physical_area(answer_points):
    truths = [np.full((40, 40), value, np.uint8) for value in (1, 2)]
    labels = [np.ones_like(truth) for truth in truths]
    rasters = [
        ts.Raster.of(labels[0], spacing=(1, 1), unit="µm"),
        ts.Raster.of(labels[1], spacing=(3000, 1000), unit="nm"),
    ]
    for check, fraction in (
        (ts.spot_check(rasters), 0.25),
        (ts.spot_check(labels, spacing=[(1, 1), (3, 1)]), 0.25),
        (ts.spot_check(labels).with_labels(rasters), 0.25),
        (ts.spot_check([rasters[1], labels[1]]), 0.5),
    ):
        assert answer_points(check, truths).report()["share"][0] == pytest.approx(
            fraction, abs=0.03
        )


def test_position_indexes_volumes_series_and_mixed_inputs(monkeypatch):
    monkeypatch.setattr(label_tiles, "_TILE_PIXELS", 300)
    rng = np.random.default_rng(0)
    arrays = [rng.integers(0, 4, shape) for shape in ((30, 20), (5, 12, 14), (9, 2, 11, 1))]
    labels = [*arrays[:2], ts.Raster.of(arrays[2], "XTYZ")]
    check = ts.spot_check(labels)
    locations = [check.position(point) for point in range(200)]
    assert {image for image, _ in locations} == {0, 1, 2}
    answers = [arrays[image][position] for image, position in locations]
    for variant in (check, check.with_labels(labels)):
        table = variant.report(answers)
        assert (table["accuracy"][0], table["cannot_tell"][0]) == (1, 0)


def test_spot_check_reads_lazy_slide_once_in_bounded_memory():
    reads = []

    def read_chunk(block_id):
        reads.append(block_id)
        return np.full((1024, 1024), 1 + (block_id[1] >= 12), np.uint8)

    chunks = ((1024,) * 16,) * 2
    meta = np.empty((0, 0), np.uint8)
    slide = dask.array.map_blocks(read_chunk, chunks=chunks, dtype=np.uint8, meta=meta)
    tracemalloc.start()
    check = ts.spot_check(slide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(reads) == len(set(reads)) == 256
    assert peak < slide.size / 2
    table = check.report(1 + (check.points[:, 2] >= 12 * 1024))
    assert table["share"] == pytest.approx([0.75, 0.25])
    assert np.histogram(check.points[:, 1], 4, (0, 16384))[0].min() > 35


def test_report_bounds_effect_of_cannot_tell_answers(biased_labels, answer_points):
    truth, labels = biased_labels
    # Most answers for class 3 are "cannot tell", so its area fraction is underestimated.
    partial_truth = np.where((truth == 3) & (np.arange(150)[:, None] > 20), 0, truth)
    check = answer_points(ts.spot_check(np.minimum(labels, 2)), partial_truth)
    table = check.report()
    assert table["cannot_tell"][0] == check.answers.count(0) == 200 - table["points"].sum()
    assert table["share_high"][2] < TRUE_FRACTIONS[2] < table["worst_high"][2]
    assert f'{check.answers.count(0)} of 200 answers: "cannot tell"' in check.describe()


def test_with_labels_preserves_adjusted_fractions(biased_labels, answer_points):
    truth, labels = biased_labels
    before = answer_points(ts.spot_check(labels), truth)
    after = before.with_labels(truth)
    for column in ("share", "share_low", "share_high"):
        assert after.report()[column] == pytest.approx(before.report()[column])
    assert after.report()["predicted_share"] == pytest.approx(TRUE_FRACTIONS)
    assert before.accuracy().high < after.accuracy().low < after.accuracy().value == 1
    assert answer_points(after.with_more(100), truth).accuracy().value == 1
    with pytest.raises(ts.InputError, match="drawn from"):
        before.with_labels(truth[1:])


def test_answers_follow_merge_undo_and_renumbering(biased_labels, answer_points, make_classes):
    truth, labels = biased_labels
    check = answer_points(ts.spot_check(labels, classes=make_classes("a", "b", "c")), truth)
    fractions = check.report()["share"]
    merged = check.with_labels(np.minimum(labels, 2), make_classes("a", "b"))
    assert merged.report()["share"] == pytest.approx([fractions[0], fractions[1:].sum()])
    undone = merged.with_labels(labels, make_classes("a", "b", "c"))
    assert undone.report()["share"] == pytest.approx(fractions)
    renumbered = check.renumbered({1: 3, 3: 1})
    assert renumbered.report()["share"] == pytest.approx(fractions[::-1])
    assert renumbered.report()["name"].tolist() == ["c", "b", "a"]
    assert renumbered.accuracy() == check.accuracy()


def test_report_is_nan_for_class_created_after_answers(biased_labels, answer_points, make_classes):
    truth = biased_labels[0]
    coarse = np.minimum(biased_labels[0], 2)
    check = answer_points(ts.spot_check(coarse, classes=make_classes("a", "b")), coarse)
    split = ts.SpotCheck.from_dict(check.with_labels(truth, make_classes("a", "b", "c")).to_dict())
    np.testing.assert_allclose(split.report()["share"], [0.5, 0.5, np.nan])
    assert split.accuracy().value == 1
    assert "older than c" in split.describe()
    groups = ts.summarise([ts.measure(truth, truth)], check=split).groups
    np.testing.assert_allclose(groups["share"], [0.5, 0.5, np.nan])


def test_with_labels_accounts_for_changed_mask(biased_labels, answer_points):
    truth, labels = biased_labels
    cropped = labels * (np.arange(200) >= 50)
    masked = answer_points(ts.spot_check(labels, 400), truth).with_labels(cropped)
    assert is_within_interval(masked.report(), np.array([50, 70, 30]) / 150).all()
    assert "25% of the area was masked" in ts.spot_check(cropped).with_labels(labels).describe()


def test_as_hints_excludes_converted_answers(biased_labels, answer_points):
    truth, labels = biased_labels
    check, hints = answer_points(ts.spot_check(labels, 100), truth, 40).as_hints()
    assert np.array_equal(hints[:, :3], check.points[:40])
    assert np.array_equal(hints[:, 3], truth[hints[:, 1], hints[:, 2]])
    assert (check.n_counted, check.n_points, check.report()["points"].sum()) == (0, 140, 0)
    check = answer_points(check, truth)
    other = check.with_answers([3] * 40 + list(check.answers[40:]))
    assert np.array_equal(check.report()["share"], other.report()["share"])
    assert check.report()["points"].sum() == len(check.as_hints()[1]) == 100


def test_points_needed_achieves_requested_precision(biased_labels, answer_points):
    truth, labels = biased_labels
    check = answer_points(ts.spot_check(labels, 150), truth)
    assert check.points_needed(0.2) == 0
    table = answer_points(check.with_more(check.points_needed(0.025)), truth).report()
    assert np.max(table["share_high"] - table["share_low"]) / 2 == pytest.approx(0.025, rel=0.25)


def test_from_dict_round_trips_json_and_rejects_corrupt_data(
    biased_labels, answer_points, make_classes
):
    check = ts.spot_check(biased_labels[1], classes=make_classes("a", "b", "c", background=[2]))
    check = answer_points(
        answer_points(check, biased_labels[0], 30).as_hints()[0], biased_labels[0], 90
    )
    data = json.loads(json.dumps(check.to_dict()))
    np.testing.assert_equal(ts.SpotCheck.from_dict(data).report(), check.report())
    outside = data["sample"] | {"shapes": [[5, 5]]}
    for corruption in (
        {"sample": outside},
        {"answers": "x"},
        {"n_points": 10**9},
        {"current": None},
    ):
        with pytest.raises(ts.InputError, match="corrupt"):
            ts.SpotCheck.from_dict(data | corruption)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ts.spot_check(0 * a), "0 everywhere"),
        (lambda a: ts.spot_check(a / 2), "not integers"),
        (lambda a: ts.spot_check([]), "empty"),
        (lambda a: ts.spot_check(a[0]), "at least 2 axes"),
        (lambda a: ts.spot_check(a, 0), "must be an integer"),
        (lambda a: ts.spot_check(np.arange(900).reshape(30, 30)), "not for each object"),
        (lambda a: ts.spot_check(a, 5).report([1] * 6), "0 to 5 entries, but it has 6"),
        (lambda a: ts.spot_check(a).report([1, -1]), "class IDs"),
        (lambda a: ts.spot_check(a).report([1, None]), "class IDs"),
        (lambda a: ts.spot_check(a).points_needed(3), "fraction"),
    ],
)
def test_spot_check_rejects_invalid_arguments(biased_labels, call, message):
    with pytest.raises(ts.InputError, match=message):
        call(biased_labels[1])


@pytest.mark.parametrize("position", [(1, 0, 2, 0), (0, 17, 0, 39), (1, 29, 4, 20)])
def test_close_up_is_centred_on_point(position):
    image = np.random.default_rng(0).integers(0, 100, (2, 30, 5, 40))
    image[position] = 5000
    picture = ts.close_up(ts.Raster.of(image, "TYZX"), position, 20)
    assert picture.shape == (21, 21, 3)
    assert picture[10, 10].tolist() == [255] * 3
    fine = np.zeros((1200, 1600, 3), np.uint8)
    fine[:600] = 200
    fine[800:804, 400:404] = (0, 200, 0)
    levels = [ts.Raster.of(fine[::step, ::step]) for step in (1, 2, 4)]
    for width, side in ((50, 201), (400, 401)):
        picture = ts.close_up(levels, (200, 100), width, shape=(300, 400))
        assert picture.shape[0] == side
        assert picture[side // 2, side // 2].tolist() == [0, 255, 0]
