"""Studies that release 0.2.0 wrote open with all their data, and are saved with the same keys."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import napari_texseg as ts

FIXTURES = Path(__file__).parent / "studies"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(FIXTURES / "release_0_2_0", tmp_path / "moved")


def read_members(path):
    """Return the members of the study at `path`, without machine- or release-specific values."""

    def drop_volatile_keys(record):
        record.pop("written_by", None)
        if "absolute" in record:
            record["absolute"] = record["absolute"] is not None
        return record

    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["study.json"] = json.loads(members["study.json"], object_hook=drop_volatile_keys)
    return members


@pytest.mark.parametrize(
    "name", ["format_1/steel", "release_0_2_0/complete", "release_0_2_0/unfitted"]
)
def test_save_writes_same_members_and_keys_as_release(tmp_path, name):
    path = shutil.copytree(FIXTURES, tmp_path / "moved") / f"{name}.texstudy"
    expected = read_members(path)
    study = ts.Study.open(path)
    study.save(path)
    actual = read_members(path)
    assert actual == expected
    # Comparing the text also detects a change between int and float.
    assert json.dumps(actual["study.json"]) == json.dumps(expected["study.json"])
    if "check.json" in expected:
        assert json.dumps(study.document.check.to_dict()).encode() == expected["check.json"]


def test_complete_study_has_all_stored_fields(directory):
    study = ts.Study.open(directory / "complete.texstudy")
    document = study.document
    assert not study.problems()
    assert document.groups == ("control", "control", "treated", "treated", "treated")
    assert [image.specimen for image in study.images] == ["", "Ü2", "T1", "T1", ""]
    assert (study[3].ref.series, study[3].ref.title) == (1, "right")
    assert study[1].read.mask == directory / "mask.png"
    read = study[2].read
    assert (read.spacing, read.unit) == ((500.0, 500.0), "nm")
    assert (read.series, read.crop) == (0, (2, 0, 60, 90))
    assert (study[4].read.axes, study[4].read.level, study[4].read.keep_bar) == ("TYX", 0, True)
    assert set(study.classes.names) == {"ferrite", "=Perlit", "pore", "scratch"}
    assert study.classes.styles[-1] == ts.Style(202, "scratch", "#abcdef", background=True)
    assert document.smallest_region == ts.RegionSize(30)
    assert (document.base_classes, document.only_painted, document.is_learned) == (2, False, True)
    assert (document.check.n_hints, document.check.n_counted) == (4, 56)
    assert document.extras == {"image": 2, "notes": ["a", {"b": None}]}


def test_complete_study_reproduces_labels_and_tables(directory):
    study = ts.Study.open(directory / "complete.texstudy")
    expected = dict(np.load(directory / "results.npz"))
    for index in range(len(study.images)):
        assert np.mean(study.labels(index) == expected.pop(f"labels/{index}")) > 0.999
    summary = study.summary()
    check = study.checked()
    tables = {
        "areas": study.areas(),
        "groups": summary.groups,
        "differences": summary.differences,
        "specimens": summary.specimens,
        "report": check.report(),
        "confusion": check.confusion(),
    }
    for key, expected_column in expected.items():
        table_name, column_name = key.split("/")
        column = tables[table_name][column_name]
        if column_name in ("pixels", "area"):
            # Floating-point differences between processors can change a few labels.
            np.testing.assert_allclose(column, expected_column, atol=6, err_msg=key)
        elif expected_column.dtype.kind == "f":
            np.testing.assert_allclose(column, expected_column, atol=0.002, err_msg=key)
        else:
            np.testing.assert_array_equal(column, expected_column, err_msg=key)


def test_unfitted_study_preserves_annotations_of_in_memory_image(directory):
    study = ts.Study.open(directory / "unfitted.texstudy")
    image = study[-1]
    assert study.model is None
    assert not study.document.is_learned
    assert [style.name for style in study.document.styles] == ["ferrite"]
    assert list(study.problems()) == [image.ref]
    assert np.count_nonzero(image.strokes) == 64
    assert image.mask is not None
    assert not np.asarray(image.mask).any()
