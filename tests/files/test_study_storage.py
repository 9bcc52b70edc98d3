"""Saves of one study file from several writers, and relinking."""

import zipfile
import zlib

import numpy as np
import pytest
import tifffile

import napari_texseg as ts


def test_save_keeps_unread_version_and_removes_no_work(tmp_path):
    path = tmp_path / "s.texstudy"
    ts.Study().save(path)
    first = ts.Study.open(path)
    second = ts.Study.open(path)
    assert first.with_smallest_region(1).save(path) is None
    conflict_path = second.with_smallest_region(2).save(path)
    assert second.with_smallest_region(3).save(path) is None
    assert ts.Study.open(conflict_path).document.smallest_region.size == 1
    assert ts.Study.open(path).document.smallest_region.size == 3


def test_relinking_keeps_groups(tmp_path):
    paths = [tmp_path / name / "image.tif" for name in ("data/a", "data/b", "moved")]
    for path in paths:
        path.parent.mkdir(parents=True)
        tifffile.imwrite(path, np.zeros((8, 8), np.uint8))
    study = ts.Study.of(paths[:2]).with_image(0, ref=ts.io.ImageRef(paths[2]))
    assert study.document.groups == ("a", "b")


def test_changed_or_deleted_mask_file_is_reported(tmp_path):
    mask_path = tmp_path / "mask.tif"
    for path in (mask_path, tmp_path / "image.tif"):
        tifffile.imwrite(path, np.ones((8, 8), np.uint8))
    study = ts.Study.of(tmp_path / "image.tif", ts.io.ReadOptions(mask=mask_path))
    study.save(tmp_path / "s.texstudy")
    study = ts.Study.open(tmp_path / "s.texstudy")
    assert not study.problems()
    tifffile.imwrite(mask_path, np.eye(8, dtype=np.uint8))
    assert "has changed" in study.problems()[study[0].ref]
    assert not study.accept(0).problems()
    mask_path.unlink()
    assert "is missing" in study.problems()[study[0].ref]


def test_total_unpacked_annotation_size_is_limited(tmp_path):
    path = tmp_path / "s.texstudy"
    ts.Study().save(path)
    content = zlib.compress(bytes(2**24))
    with zipfile.ZipFile(path, "a") as archive:
        for index in range(65):
            archive.writestr(f"strokes/{index}", content)
    with pytest.raises(ts.InputError, match="unpack to more than"):
        ts.Study.open(path)
