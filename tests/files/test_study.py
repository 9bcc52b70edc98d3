"""A study preserves all annotations and edits, and all of its outputs have the same labels."""

import csv
import json
import shutil
import zipfile
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr

import napari_texseg as ts
from napari_texseg import io, synthetic
from napari_texseg.cli import main
from napari_texseg.file_io import pyramid_buffer
from napari_texseg.segmentation.inference import tiling as tiling_module
from napari_texseg.workflows.batch import segmenting
from napari_texseg.workflows.study import cache, editing

SETTINGS = ts.Settings(n_clusters=8, scale=12)
LEFT = (40, 12)
RIGHT = (40, 105)


def make_stroke(shape, position, class_id):
    painted = np.zeros(shape, int)
    painted[tuple(slice(max(p - 4, 0), p + 4) for p in position)] = class_id
    return painted


def read_csv_column(path, name):
    with path.open(encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


@pytest.fixture
def study(input_directory, model):
    return ts.Study.of(input_directory, io.ReadOptions(spacing=(0.5,))).adopt(model, 2)


@pytest.fixture
def edited_study(study, texture_image):
    """A study with strokes, edits, a mask, read options, an added class and a spot check."""
    left, right = (int(study.labels(0)[position]) for position in (LEFT, RIGHT))
    strokes = make_stroke(texture_image.shape, LEFT, left) + make_stroke(
        texture_image.shape, RIGHT, right
    )
    study = study.rename(left, "=fine").with_image(0, strokes=strokes, group="control").learn()
    study, pore = study.add_class("pore")
    study = study.paint(
        1,
        make_stroke(texture_image.shape, (20, 20), pore)
        + make_stroke(texture_image.shape, (60, 60), -1),
    )
    study = study.with_image(1, mask=make_stroke(texture_image.shape, (80, 9), 1) == 0)
    study = study.with_image(2, read=io.ReadOptions(spacing=(500,), unit="nm", crop=(0, 0, 70, 99)))
    study = study.with_smallest_region(5, "um")
    return study.with_check(study.spot_check(30).with_answers([left, right, 0, pore] * 5))


def assert_studies_equal(study, other):
    assert (study.document.groups, study.classes.names) == (
        other.document.groups,
        other.classes.names,
    )
    assert study.document.check.to_dict() == other.document.check.to_dict()
    for index in range(len(study.images)):
        np.testing.assert_array_equal(study.labels(index), other.labels(index))
    np.testing.assert_equal(study.areas(), other.areas())


def test_saved_study_can_be_moved_and_run_by_command(edited_study, tmp_path, capsys):
    edited_study.save(tmp_path / "steel.texstudy")
    (tmp_path / "alone").mkdir()
    shutil.copy(tmp_path / "steel.texstudy", tmp_path / "alone")
    assert_studies_equal(edited_study, ts.Study.open(tmp_path / "alone/steel.texstudy"))
    shutil.copytree(tmp_path / "in", tmp_path / "alone/in")
    moved = ts.Study.open(tmp_path / "alone/steel.texstudy")
    assert moved[0].ref.path == tmp_path / "alone/in/a.tif" and not moved.problems()
    assert_studies_equal(edited_study, moved)

    output = tmp_path / "out"
    command = ["segment", str(tmp_path / "alone/steel.texstudy"), "-q", "-o", str(output)]
    assert main(command) == main(command) == 0
    assert "earlier run: 3 images" in capsys.readouterr().out
    np.testing.assert_array_equal(
        tifffile.imread(output / "b2_classes.tif"), edited_study.labels(1)
    )
    assert {"'=fine", "pore"} < {*read_csv_column(output / "areas.csv", "name")}
    assert {*read_csv_column(output / "areas.csv", "group")} == {"control", "in"}
    for name, table in (
        ("spot_check", edited_study.checked().report()),
        ("summary", edited_study.summary().groups),
    ):
        shares = np.array(read_csv_column(output / f"{name}.csv", "share"), float)
        np.testing.assert_allclose(shares, table["share"])
    assert (output / "differences.csv").exists()


def test_erasing_strokes_after_reopening_restores_base_model_and_names(
    edited_study, model, tmp_path
):
    edited_study.save(tmp_path / "s.texstudy")
    erased = ts.Study.open(tmp_path / "s.texstudy").with_image(0, strokes=None)
    assert edited_study.document.is_learned and not erased.document.is_learned
    erased = erased.learn().with_smallest_region(None)
    np.testing.assert_array_equal(erased.labels(0), model.predict(erased.raster(0), 2))
    assert erased.classes.names == edited_study.classes.names


def test_problems_lists_missing_and_changed_images_and_annotations_persist(
    edited_study, input_directory, tmp_path, texture_image
):
    edited_study.save(path := tmp_path / "s.texstudy")
    (input_directory / "a.tif").rename(tmp_path / "away.tif")
    (input_directory / "b2.tif").rename(tmp_path / "original.tif")
    tifffile.imwrite(input_directory / "b2.tif", texture_image)
    study = ts.Study.open(path)
    assert [message.split(".tif")[1][:12] for message in study.problems().values()] == [
        " is missing.",
        " has changed",
    ]
    report = study.run(tmp_path / "out")
    assert [r.name for r in report.results] == ["b10.tif"] and len(report.failures) == 2
    assert "spot check is not in the tables" in report.summary()
    assert study.accept(1).labels(1)[20, 20] == study.classes.ids[-1] > 200
    study.save(path)
    (tmp_path / "away.tif").rename(input_directory / "a.tif")
    (tmp_path / "original.tif").replace(input_directory / "b2.tif")
    assert_studies_equal(edited_study, ts.Study.open(path))


def test_open_rejects_corrupt_file_and_backup_is_preserved(edited_study, tmp_path):
    path = tmp_path / "s.texstudy"
    rng = np.random.default_rng(0)
    edited_study.save(path)
    edited_study.save(path)
    content = path.read_bytes()
    offsets = rng.integers(100, len(content) - 1000, 10)
    for corrupt_content in [
        b"",
        content[:-200],
        *(content[:p] + bytes(range(99)) + content[p + 99 :] for p in offsets),
    ]:
        path.write_bytes(corrupt_content)
        with pytest.raises(
            ts.InputError, match=r"(?s)Cannot read s.texstudy.*s\.previous\.texstudy"
        ):
            ts.Study.open(path)
    ts.Study.of().save(path)
    assert next(tmp_path.glob("s.unreadable*")).read_bytes() == corrupt_content
    assert_studies_equal(edited_study, ts.Study.open(tmp_path / "s.previous.texstudy"))


@pytest.mark.parametrize(
    ("corrupt_document", "message"),
    [
        (lambda data: data.update(version=2), "newer release"),
        (lambda data: data.update(n_classes=999), "corrupt"),
        (lambda data: data.pop("images"), "corrupt"),
        (lambda data: data["styles"][0].update(colour="red"), "corrupt"),
        (lambda data: data["images"][0]["strokes"].update(shape=[3, 3]), "outside its image"),
    ],
)
def test_open_rejects_invalid_document(edited_study, tmp_path, corrupt_document, message):
    edited_study.save(path := tmp_path / "s.texstudy")
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    corrupt_document(document := json.loads(members["study.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"study.json": json.dumps(document)}).items():
            archive.writestr(name, content)
    with pytest.raises(ts.InputError, match=message):
        ts.Study.open(path)


def test_failed_save_preserves_existing_file(edited_study, tmp_path, monkeypatch):
    edited_study.save(path := tmp_path / "s.texstudy")
    before = path.read_bytes()
    monkeypatch.setattr(zipfile.ZipFile, "writestr", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        edited_study.rename(1, "other").save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("seed", range(6))
def test_labels_exports_and_tables_agree_after_random_edits(
    tmp_path, texture_image, model, monkeypatch, seed
):
    rng = np.random.default_rng(seed)
    is_tiled = seed % 2
    if is_tiled:
        monkeypatch.setattr(segmenting, "MAX_SINGLE_TASK_VALUES", 0)
        monkeypatch.setattr(pyramid_buffer, "MAX_UNCOMPRESSED_PIXEL_COUNT", 0)
        monkeypatch.setattr(tiling_module, "compute_tile_shape", lambda *_: (64, 64))
    image = np.stack([texture_image, texture_image[::-1]]) if seed > 3 else texture_image
    tifffile.imwrite(tmp_path / "a.tif", image, metadata={"axes": "TYX"[-image.ndim :]})
    read = io.ReadOptions(spacing=(2,), crop=(3, 0, 96, 120))
    study = ts.Study.of(tmp_path / "a.tif", read).adopt(model, 4).add_class("pore")[0]
    for step in rng.integers(0, 5, 10):
        position = rng.integers(0, image.shape)
        class_id = int(rng.choice([*study.classes.ids, -1]))
        before = np.asarray(study.labels(0))
        if step == 0:
            study = study.with_smallest_region(rng.integers(0, 900), "µm")
        elif step == 1:
            study = study.with_model(model, int(rng.integers(2, 5)))
        elif before[*position]:
            painted = make_stroke(image.shape, position, class_id)
            study = study.paint(0, painted) if step == 2 else study.reassign(0, position, class_id)
            assert np.asarray(study.labels(0))[*position] == max(class_id, 0)
    raster = study.raster(0)
    labels = np.asarray(study.labels(0))
    predicted = np.zeros((raster.n_planes, *raster.shape), np.uint8)
    tiling = study.evaluator.get_tiling(0)
    for tile in tiling.tiles:
        predicted[tile.plane][tile.region] = tiling.analyse(tile).labels(
            study.document.config.classes
        )
    assert np.mean(predicted == model.predict(raster, study.n_classes)) > 0.999
    postprocessed = study.evaluator.postprocess_labels(0, raster.to_label_shape(predicted))
    np.testing.assert_array_equal(postprocessed, labels)
    io.export_labels(tmp_path / "export.tif", study.labels(0), raster, study.classes)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "export.tif"), labels)
    study.save(tmp_path / "s.texstudy")
    write = io.WriteOptions("zarr" if is_tiled else "tiff", regions=True, outlines=True)
    report = ts.Study.open(tmp_path / "s.texstudy").run(output := tmp_path / "out", write)
    path = output / report.results[0].labels
    np.testing.assert_array_equal(
        zarr.open_array(path / "0") if is_tiled else tifffile.imread(path), labels
    )
    table = ts.measure(raster, labels, study.classes)
    for column in ("class", "pixels", "share"):
        np.testing.assert_array_equal(report.areas()[column], table[column])
        np.testing.assert_array_equal(study.areas()[column], table[column])
    assert sum(map(int, read_csv_column(output / "a_regions.csv", "pixels"))) == np.count_nonzero(
        labels
    )


def test_adopt_and_fit_transfer_names_edits_and_answers(edited_study, model, texture_image):
    left, right = (int(edited_study.labels(0)[position]) for position in (LEFT, RIGHT))
    edited_study = edited_study.paint(2, make_stroke((80, 112), (10, 10), right))
    other = model.with_hints(
        texture_image,
        make_stroke(texture_image.shape, LEFT, 7) + make_stroke(texture_image.shape, RIGHT, left),
    )
    for study in (edited_study.adopt(other), edited_study.fit(ts.Settings(n_clusters=6, scale=14))):
        names = dict(zip(study.classes.ids, study.classes.names, strict=True))
        labels = [study.labels(index) for index in range(3)]
        assert names[labels[0][60, 20]] == names[study.document.check.answers[0]] == "=fine"
        assert labels[2][10, 10] == labels[0][60, 110] == study.document.check.answers[1]
        assert names[labels[1][20, 20]] == "pore" and labels[1][60, 60] == 0
        assert study[0].strokes[LEFT] == labels[0][60, 20]


def test_adopt_preserves_edits_and_names_of_unmatched_class(study, model, texture_image):
    left = int(study.labels(0)[LEFT])
    study = study.rename(left, "fine").paint(0, make_stroke(texture_image.shape, RIGHT, left))
    study = study.rename(3 - left, "coarse").paint(
        0, make_stroke(texture_image.shape, LEFT, 3 - left)
    )
    single = study.adopt(model, 1)
    names = dict(zip(single.classes.ids, single.classes.names, strict=True))
    assert [names[single.labels(0)[position]] for position in (LEFT, RIGHT)] == ["coarse", "fine"]


def test_learn_does_not_restore_merged_class(study, texture_image):
    strokes = sum(
        make_stroke(texture_image.shape, p, n) for n, p in enumerate([LEFT, RIGHT, (80, 110)], 1)
    )
    study = study.with_image(0, strokes=strokes).learn(only_painted=True)
    assert study.classes.ids == (1, 2, 3)
    assert study.with_model(study.model.merge([2, 3])).learn().classes.ids == (1, 2)


def test_learn_corrects_classes_without_rereading_images(
    study, input_directory, texture_image, monkeypatch
):
    (input_directory / "0 cut.tif").write_bytes((input_directory / "a.tif").read_bytes()[:900])
    study = ts.Study.of(input_directory).adopt(study.model, 2).rename(1, "kept")
    study = study.with_image(1, strokes=make_stroke(texture_image.shape, LEFT, 3)).learn()
    assert study.classes.names == ("kept", "Class 2", "Class 3")
    assert all(suggestion.image > 0 for suggestion in study.where_to_paint(3))
    monkeypatch.setattr(ts.StudyImage, "open", None)
    strokes = ts.SparseLabels.from_array(make_stroke(texture_image.shape, RIGHT, 2)).overlay_on(
        study[1].strokes
    )
    assert study.with_image(1, strokes=strokes).learn().document.base is study.document.base


def test_review_ranks_unfamiliar_image_first(study, input_directory, texture_image):
    tifffile.imwrite(input_directory / "odd.tif", np.where(np.arange(128) < 64, texture_image, 0))
    reviews = study.with_document(editing.add_images(study.document, input_directory)).review()
    assert reviews[0].ref.name == "odd.tif" and reviews[0].doubt > 2 * reviews[1].doubt
    assert all(sum(review.shares.values()) == pytest.approx(1) for review in reviews)
    assert reviews[0].thumbnail.shape == (144, 192, 3)


def test_study_of_directory_includes_subdirectories_as_groups(tmp_path, texture_image):
    for name in ("control", "treated", ".hidden"):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", texture_image)
    study = ts.Study.of(tmp_path)
    assert (study.document.groups, study.document.skipped) == (("control", "treated"), ())


def test_groups_follow_subdirectories_and_in_memory_images_need_no_file(
    tmp_path, texture_image, model
):
    for name in ("control/images", "treated/images"):
        (tmp_path / name).mkdir(parents=True)
        tifffile.imwrite(tmp_path / name / "a.tif", texture_image)
    document = ts.Study.of(tmp_path / "**/*.tif").document
    document = editing.add_in_memory_image(document, "a/b", [ts.Raster.of(texture_image)])
    study = ts.Study(document).adopt(model, 2)
    assert study.document.groups == ("control/images", "treated/images", "all")
    study = study.reassign(2, LEFT, -1)
    assert not study.run(tmp_path / "out").failures
    np.testing.assert_array_equal(
        tifffile.imread(tmp_path / "out/a_b_classes.tif"), study.labels(2)
    )
    study.save(tmp_path / "s.texstudy")
    reopened = ts.Study.open(tmp_path / "s.texstudy")
    assert "no file" in reopened.problems()[reopened[2].ref] and reopened[2].edits


def write_geojson(path, **boxes):
    features = [
        {
            "type": "Feature",
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, y], [r, y], [r, b], [x, b], [x, y]]],
            },
            "properties": {"classification": {"name": name}},
        }
        for name, (x, y, r, b) in boxes.items()
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def test_command_does_not_segment_mask_directory(input_directory, tmp_path, model):
    (tmp_path / "masks").mkdir()
    for rank, path in enumerate(sorted(input_directory.iterdir()), 1):
        rows = np.indices(tifffile.imread(path).shape)[0]
        tifffile.imwrite(tmp_path / "masks" / path.name, np.uint8(rows < 20 * rank))
    model.save(tmp_path / "m.texseg")
    flags = ["--mask", tmp_path / "masks", "--model", tmp_path / "m.texseg", "-o", tmp_path / "out"]
    assert main(["segment", "-q", *map(str, [tmp_path, *flags])]) == 0
    written = sorted((tmp_path / "out").glob("*.tif"))
    assert [tifffile.imread(path).any(axis=1).sum() for path in written] == [20, 40, 60]


def test_command_accepts_geojson_hints_and_mask(input_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_geojson(Path("drawn/a.geojson"), Stroma=(5, 30, 25, 50))
    write_geojson(Path("drawn/b2.tif.geojson"), Gland=(5, 30, 25, 50), stroma=(100, 30, 120, 50))
    write_geojson(Path("area.geojson"), Tissue=(0, 10, 128, 70))
    command = "segment in -q -o out --hints drawn --scale 12 --smallest-region 30px2 --mask "
    assert main((command + "drawn").split()) == 1
    assert "no annotation for b10.tif" in capsys.readouterr().err
    assert main((command + "area.geojson").split()) == 0
    assert read_csv_column(Path("out/areas.csv"), "name") == ["Stroma", "Gland"] * 3
    labels = tifffile.imread("out/a_classes.tif")
    truth = synthetic.halves((96, 128))[1]
    assert np.count_nonzero(labels) == 60 * 128
    assert np.mean(labels[10:70] == np.where(truth == truth[LEFT], 1, 2)[10:70]) > 0.9
    assert main(["fit", "in", "-q", "--hints", "drawn", "-o", "s.texstudy"]) == 0
    assert ts.Study.open("s.texstudy").classes.names == ("Stroma", "Gland")


def test_problems_detects_single_changed_pixel(tmp_path):
    pixels = np.zeros((2048, 2048), np.uint8)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels)
    study = ts.Study.of(path)
    for row in (200, 900, 2000):
        pixels[row, 7] = 1
        tifffile.imwrite(path, pixels)
        assert study.problems() and not (study := study.accept(0)).problems()


def test_save_rejects_image_path_and_missing_directory(study, input_directory):
    with pytest.raises(ts.InputError, match="an image"):
        study.save(input_directory / "a.tif")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        study.save(input_directory / "none/s.texstudy")


def test_command_flag_overrides_only_its_own_setting(study, tmp_path):
    study.save(path := tmp_path / "s.texstudy")
    for seed, flags in enumerate([[], ["--seed", "1"]]):
        assert main(["fit", str(path), "-qo", str(tmp_path / f"{seed}.texseg"), *flags]) == 0
        settings = ts.load(tmp_path / f"{seed}.texseg").settings
        assert settings == ts.Settings(n_clusters=8, scale=12, seed=seed)


def test_run_tables_reflect_externally_edited_labels(edited_study, tmp_path):
    edited_study.run(output := tmp_path / "out")
    before = read_csv_column(output / "summary.csv", "predicted_mean")
    labels = tifffile.imread(output / "a_classes.tif")
    labels[:40] = 1
    labels[40:44] = 9
    tifffile.imwrite(output / "a_classes.tif", labels)
    table = edited_study.run(output).areas()
    is_first_image = table["image"] == "a.tif"
    np.testing.assert_array_equal(
        table["pixels"][is_first_image],
        [(labels == n).sum() for n in table["class"][is_first_image]],
    )
    assert read_csv_column(output / "summary.csv", "predicted_mean") != before


def test_results_reflect_pending_strokes(edited_study, tmp_path):
    pending = edited_study.with_image(2, strokes=make_stroke((80, 112), (40, 20), 3))
    learned = pending.learn()
    assert not pending.document.is_learned and np.count_nonzero(learned.labels(2) == 3) > 64
    np.testing.assert_array_equal(pending.labels(2), learned.labels(2))
    np.testing.assert_equal(pending.areas(), learned.areas())
    np.testing.assert_equal(pending.areas(), pending.run(tmp_path / "out").areas())
    np.testing.assert_equal(pending.summary().groups, learned.summary().groups)
    np.testing.assert_equal(pending.checked().report(), learned.checked().report())
    assert pending.spot_check(30).to_dict() == learned.spot_check(30).to_dict()
    assert pending.evaluator.review_image(2).shares == learned.evaluator.review_image(2).shares


def test_apply_annotation_rejects_unknown_use(study, texture_image):
    with pytest.raises(ts.InputError, match='"strokes" or "mask"'):
        editing.apply_annotation(
            study.document, 0, io.Annotation(make_stroke(texture_image.shape, LEFT, 1), {}), "masks"
        )


def test_format_1_study_opens_with_all_data(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "studies/format_1", tmp_path / "moved")
    expected = np.load(directory / "results.npz")
    opened = ts.Study.open(directory / "steel.texstudy")
    opened.save(directory / "again.texstudy")
    for study in (opened, ts.Study.open(directory / "again.texstudy")):
        assert not study.problems() and study.document.is_learned and study.document.only_painted
        assert (study.document.groups, study[0].specimen) == (("control", "images", "images"), "S1")
        assert (study.document.smallest_region, study.document.extras) == (
            ts.RegionSize(5, "µm"),
            {"image": 1},
        )
        assert study.document.base_classes == 2 and not study.document.base.is_hinted
        assert [astuple(style) for style in study.classes.styles] == [
            tuple(style.values()) for style in json.loads(str(expected["styles"]))
        ]
        for layer, index in {"strokes": 0, "mask": 1, "edits": 1}.items():
            np.testing.assert_array_equal(getattr(study[index], layer), expected[layer])
        labels = np.array([study.labels(index) for index in range(3)])
        assert np.mean(labels == expected["labels"]) > 0.999
        np.testing.assert_allclose(study.areas()["area"], expected["areas"], rtol=0.01)
        assert study.document.check.answers == (1, 2, 0, 201) * 5
        np.testing.assert_allclose(study.checked().report()["share"], expected["shares"])


def test_rewritten_mask_file_invalidates_labels(input_directory, model, texture_image, tmp_path):
    path = tmp_path / "mask.tif"
    mask = np.ones(texture_image.shape, np.uint8)
    tifffile.imwrite(path, mask)
    study = ts.Study.of(input_directory, io.ReadOptions(mask=path)).adopt(model, 2)
    assert np.all(study.labels(0))
    mask[:30] = 0
    tifffile.imwrite(path, mask)
    with pytest.raises(ts.InputError, match="mask"):
        study.labels(0)
    np.testing.assert_array_equal(np.asarray(study.accept(0).labels(0)) > 0, mask)


def test_predictions_are_reused_until_their_inputs_change(study, texture_image, monkeypatch):
    predicted_names = []
    predict_image = cache.predict_image

    def record_prediction(job, progress):
        predicted_names.append(job.image.ref.name)
        return predict_image(job, progress)

    monkeypatch.setattr(cache, "predict_image", record_prediction)
    study.areas()
    assert len(predicted_names) == 3
    study = study.rename(1, "ferrite").paint(0, make_stroke(texture_image.shape, LEFT, 2))
    study.with_smallest_region(20).areas()
    assert len(predicted_names) == 3
    study.with_image(0, mask=make_stroke(texture_image.shape, LEFT, 1) == 0).areas()
    assert predicted_names[3:] == ["a.tif"]


def test_labels_are_correct_if_prediction_exceeds_cache_limit(study, model, monkeypatch):
    monkeypatch.setattr(cache, "_MAX_PREDICTION_BYTES", 1)
    uncached = ts.Study(study.document)
    np.testing.assert_array_equal(uncached.labels(0), model.predict(study.raster(0), 2))


def test_fit_rejects_dict_as_settings(study):
    with pytest.raises(ts.InputError, match="settings"):
        study.fit({"scale": 12})
