"""The stored format of an output directory is explicit, and that of release 0.2.0 still resumes."""

import json
import runpy
import shutil
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_texseg as ts
from napari_texseg import io, synthetic
from napari_texseg.core.errors import InputError
from napari_texseg.workflows.batch import records, run, stored_keys
from napari_texseg.workflows.batch.manifest import Manifest
from napari_texseg.workflows.labelling.image_input import ImageInput
from napari_texseg.workflows.labelling.jobs import ImageJob, SegmentationConfig

RESULTS_0_2 = Path(__file__).with_name("results_0_2")
_GENERATOR = runpy.run_path(Path(__file__).with_name("make_results_fixture.py"))
SHAPE_0_2 = _GENERATOR["SHAPE_0_2"]
build_batch_arguments_0_2 = _GENERATOR["build_batch_arguments_0_2"]
build_study_0_2 = _GENERATOR["build_study_0_2"]


@pytest.fixture
def labelled_images(tmp_path, monkeypatch):
    """Enter a copy of the 0.2.0 fixture, forbid fitting, and record which images are labelled."""
    monkeypatch.chdir(shutil.copytree(RESULTS_0_2, tmp_path / "moved"))
    monkeypatch.setattr(run, "fit_inputs", None)
    names = set()
    label_tile = ImageJob.label_tile

    def record_image(job, analysis, tile):
        names.add(job.image.ref.name)
        return label_tile(job, analysis, tile)

    monkeypatch.setattr(ImageJob, "label_tile", record_image)
    return names


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_area_lines(directory):
    """Return the lines of areas.csv without the columns that 0.2.0 did not write."""
    lines = Path(directory, "areas.csv").read_text(encoding="utf-8").splitlines()
    has_new_column = lines[0].endswith(",excluded_pixels")
    return [line.rpartition(",")[0] if has_new_column else line for line in lines]


@pytest.mark.parametrize("overwrite", [False, True])
def test_release_0_2_directory_is_resumed_without_recomputing(labelled_images, overwrite):
    arguments = build_batch_arguments_0_2()
    arguments["write"] = replace(arguments["write"], overwrite=overwrite)
    arguments["settings"] = replace(arguments["settings"], match_exposure=overwrite)
    for _ in range(2):
        report = io.run_batch("images", "results", **arguments)
        assert (report.reused_count, report.failures, report.edited) == (2, {}, ())
    assert not labelled_images
    assert read_area_lines("results") == read_area_lines(RESULTS_0_2 / "results")


def test_overwrite_refits_release_0_2_directory_without_exposure_matching(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RESULTS_0_2, tmp_path / "moved"))
    arguments = build_batch_arguments_0_2() | {"write": io.WriteOptions(overwrite=True)}
    assert io.run_batch("images", "results", **arguments).reused_count == 0
    assert not ts.load("results/model.texseg").settings.match_exposure


def test_release_0_2_directory_is_extended(labelled_images):
    Path("results/b_classes.tif").unlink()
    Image.fromarray(synthetic.halves(SHAPE_0_2, seed=3)[0]).save("images/c.png")
    arguments = build_batch_arguments_0_2()
    assert io.run_batch("images", "results", **arguments).reused_count == 1
    assert labelled_images == {"b.tif", "c.png"}
    assert read_area_lines("results")[:3] == read_area_lines(RESULTS_0_2 / "results")[:3]
    expected = tifffile.imread(RESULTS_0_2 / "results/b_classes.tif")
    assert np.mean(tifffile.imread("results/b_classes.tif") == expected) > 0.999
    assert io.run_batch("images", "results", **arguments).reused_count == 3
    arguments |= {"model": ts.load("results/model.texseg"), "settings": None}
    report = io.run_batch("images/c.png", "results", **arguments)
    assert [result.name for result in report.results] == ["c.png", "a.png", "b.tif"]


@pytest.mark.parametrize(
    "change",
    [
        {"n_classes": 3},
        {"hints": None},
        {"smallest_region": None},
        {"settings": ts.Settings(scale=9)},
        {"read": io.ReadOptions(spacing=(0.5,), unit="um")},
    ],
)
def test_release_0_2_directory_rejects_other_options(labelled_images, change):
    before = read_files("results")
    with pytest.raises(io.OutputExistsError):
        io.run_batch("images", "results", **build_batch_arguments_0_2() | change)
    assert read_files("results") == before


def test_release_0_2_study_outputs_are_reused(labelled_images):
    study = build_study_0_2()
    assert study.run("study_results").reused_count == 2
    assert not labelled_images
    assert read_area_lines("study_results") == read_area_lines(RESULTS_0_2 / "study_results")
    with pytest.raises(io.OutputExistsError):
        study.paint(1, np.ones(SHAPE_0_2, int)).run("study_results")


def test_unversioned_input_hashes_are_migrated(tmp_path):
    path = tmp_path / ".texseg-run/inputs/stamps.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"state": "hash"}))
    record = Manifest(tmp_path, overwrite=False).read_record(records.INPUT_HASH_RECORD, "stamps")
    assert record.hashes == {"state": "hash"}


def test_records_are_versioned_and_newer_versions_are_rejected(input_directory, tmp_path, model):
    output = tmp_path / "out"
    io.run_batch(input_directory, output, model, 2)
    for path in output.rglob("*.json"):
        record = json.loads(path.read_text())
        assert record["version"] == records.FORMAT_VERSION
        path.write_text(json.dumps(record | {"version": records.FORMAT_VERSION + 1}))
    before = read_files(output)
    with pytest.raises(InputError, match="Upgrade napari-texseg"):
        io.run_batch(input_directory, output, model, 2)
    assert read_files(output) == before


def test_schemas_cover_every_field():
    schemas = {
        io.ImageResult: records.IMAGE_RECORD.schema,
        io.ReadOptions: stored_keys.READ_OPTIONS,
        ts.Settings: stored_keys.SETTINGS,
    }
    for data_class, schema in schemas.items():
        stored_names = {name for name, _ in schema.keys.values()}
        assert stored_names == {field.name for field in fields(data_class)} - {"mask"}


def test_stored_keys_have_fixed_values(model):
    """A change to these values needs a new format version and a migration."""
    read = io.ReadOptions(spacing=(0.5,), crop=(1, 2, 3, 4), mask=np.ones((2, 2), np.uint8))
    annotation = ts.SparseLabels.from_array(np.eye(2, dtype=int))
    ref = io.ImageRef(RESULTS_0_2 / "images/a.png")
    image = ImageInput(ref, read, strokes=annotation, mask=annotation, edits=annotation)
    added_style = ts.Style(200, "Pore", "#000000")
    config = SegmentationConfig(model, model.classes(2), (added_style,), ts.RegionSize(4))
    builder = stored_keys.KeyBuilder({image: image}, read, lambda paths: "content")
    keys = builder.compute_result_keys("model", config)[image]
    assert [builder.compute_fit_key(ts.Settings(scale=8)), *keys] == [
        "0595e8d8b88162694a817cc9",
        "eb2dc1d9fa98e421ac959a7a",
        "da4f28f8f4051d92f4b50c14",
    ]
