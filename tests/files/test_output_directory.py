"""An output directory lists each image once, despite moved inputs and corrupt records."""

import csv
import hashlib
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import napari_texseg as ts
from napari_texseg import io, synthetic
from napari_texseg.cli import main
from napari_texseg.file_io.readers import pictures
from napari_texseg.workflows.batch import run

RESULTS_0_1 = Path(__file__).with_name("results_0_1")


@pytest.fixture(params=["library", "command"])
def run_segment(request, tmp_path, model, capsys, monkeypatch):
    """A function that runs a batch into ``out``, and returns its summary or raises its error."""
    monkeypatch.chdir(tmp_path)
    model.save("m.texseg")

    def run_with_library(inputs, overwrite=False):
        return io.run_batch(
            inputs, "out", model, 2, write=io.WriteOptions(overwrite=overwrite)
        ).summary()

    def run_with_command(inputs, overwrite=False):
        flags = ["-q", "-o", "out", "-n", "2", "--model", "m.texseg"] + ["--overwrite"] * overwrite
        main(["segment", str(inputs), *flags])
        if (text := "".join(capsys.readouterr())).startswith("texseg:"):
            raise io.OutputExistsError(text)
        return text

    return run_with_library if request.param == "library" else run_with_command


def read_class_1_rows(output="out"):
    with Path(output, "areas.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["class"] == "1"]


def list_table_images(output="out"):
    return sorted(
        row["image"].removeprefix(f"{Path.cwd()}{os.sep}") for row in read_class_1_rows(output)
    )


def read_file_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_inputs_with_equal_names_get_distinct_stems(input_directory, run_segment, texture_image):
    run_segment("in/**/*.tif")
    before = read_file_contents(Path("out"))
    (input_directory / "day2").mkdir()
    tifffile.imwrite(input_directory / "day2/a.tif", texture_image[::-1])
    shutil.copy(input_directory / "b2.tif", input_directory / "day2")
    expected = ["b10.tif", "in/a.tif", "in/b2.tif", "in/day2/a.tif", "in/day2/b2.tif"]
    for inputs, reused_count in (("in/**/*.tif", 3), ("in/**/*.tif", 5), ("in/day2", 2), ("in", 3)):
        assert f"run: {reused_count} images" in run_segment(inputs)
        assert list_table_images() == expected
    assert read_file_contents(Path("out"))["a_classes.tif"] == before["a_classes.tif"]


def test_renamed_input_and_stem_collision_are_listed_once(
    input_directory, run_segment, texture_image
):
    run_segment("in")
    (input_directory / "b2.tif").rename(input_directory / "c.tif")
    Image.fromarray(texture_image[::-1]).save(input_directory / "a.png")
    for inputs in ("in", "in/a.png", "in"):
        run_segment(inputs)
        assert list_table_images() == ["a.png", "a.tif", "b10.tif", "c.tif"]
    assert Path("out/c_classes.tif").exists() and Path("out/a_png_classes.tif").exists()


def test_moved_inputs_reuse_their_results(input_directory, run_segment):
    run_segment("in")
    input_directory.rename("moved")
    assert "run: 3 images" in run_segment("moved")
    shutil.copytree("moved", "copied")
    assert "run: 3 images" in run_segment("copied")
    assert list_table_images() == ["a.tif", "b10.tif", "b2.tif"]


def test_large_input_change_is_detected_despite_equal_size_and_mtime(
    input_directory, run_segment, texture_image
):
    def write_padded_image(image):
        tifffile.imwrite(path := input_directory / "a.tif", image)
        with path.open("ab") as file:
            file.write(bytes(9 * 2**20))
        os.utime(path, ns=(10**18, 10**18))

    write_padded_image(texture_image)
    run_segment("in/a.tif")
    before = tifffile.imread("out/a_classes.tif")
    assert "run: 1 image" in run_segment("in/a.tif")
    write_padded_image(texture_image[::-1, ::-1])
    with pytest.raises(io.OutputExistsError):
        run_segment("in/a.tif")
    run_segment("in/a.tif", overwrite=True)
    assert np.mean(tifffile.imread("out/a_classes.tif") == before[::-1, ::-1]) > 0.9


def test_every_input_file_is_segmented_or_reported(input_directory, run_segment, texture_image):
    shutil.copy(input_directory / "a.tif", input_directory / "b.tif.001")
    for name in ("c.gif", "d.pgm"):
        Image.fromarray(texture_image).save(input_directory / name)
    (input_directory / "notes.xyz").write_text("not an image")
    (input_directory / "day2").mkdir()
    summary = run_segment("in")
    assert all(
        (name in list_table_images()) != (name in summary)
        for name in ("b.tif.001", "c.gif", "d.pgm")
    )
    assert "notes.xyz." in summary and "not searched: day2." in summary


@pytest.mark.parametrize("letter", ["x", "ä"])
def test_maximum_length_file_names_are_supported(input_directory, run_segment, letter):
    stem = letter * (248 // len(letter.encode()))
    for name in ("a", "b2"):
        (input_directory / f"{name}.tif").rename(input_directory / f"{stem}{name}.tif")
    run_segment("in")
    assert "run: 3 images" in run_segment("in")
    assert len(list_table_images()) == len(list(Path("out").glob("*_classes.tif"))) == 3


@pytest.mark.parametrize("corrupt_content", [b"", b"\0\0\xff", b"[1]"])
def test_corrupt_records_neither_stop_run_nor_lose_edits(
    input_directory, tmp_path, corrupt_content
):
    settings = ts.Settings(n_clusters=8, scale=12)
    io.run_batch(input_directory, tmp_path / "first", None, 2, settings=settings)
    (tmp_path / "first/a_classes.tif").write_text("edited")
    record_paths = [
        path.relative_to(tmp_path / "first") for path in (tmp_path / "first").rglob("*.json")
    ]
    for number, corrupt_paths in enumerate(
        [record_paths] if corrupt_content else [record_paths, *([name] for name in record_paths)]
    ):
        output = shutil.copytree(tmp_path / "first", tmp_path / str(number))
        for record in corrupt_paths:
            (output / record).write_bytes(corrupt_content)
        report = io.run_batch(input_directory, output, None, 2, settings=settings)
        assert (
            read_class_1_rows(output) == read_class_1_rows(tmp_path / "first")
            and not report.failures
        )
        assert b"edited" in [path.read_bytes() for path in output.rglob("a_classes.tif")]
        assert all(name in report.summary() for name in report.quarantined)
        assert io.run_batch(input_directory, output, None, 2, settings=settings).reused_count == 3


@pytest.mark.parametrize("model", [True], indirect=True, ids=["match_exposure"])
def test_intensity_normalisation_appears_in_table_and_summary(
    input_directory, run_segment, texture_image
):
    tifffile.imwrite(input_directory / "dim.tif", texture_image * np.float32(0.5) + 10)
    summary = run_segment("in")
    exposures = {
        row["image"]: (float(row["gain"]), float(row["offset"])) for row in read_class_1_rows()
    }
    assert exposures["a.tif"] == (1, 0)
    assert exposures["dim.tif"][0] == pytest.approx(0.5, abs=0.05)
    assert exposures["dim.tif"][1] == pytest.approx(10, abs=6)
    assert "dim.tif: Intensity normalisation was applied" in summary and "a.tif" not in summary


@pytest.mark.parametrize("with_model", [False, True])
def test_release_0_1_directory_is_resumed_and_extended(tmp_path, monkeypatch, with_model):
    monkeypatch.chdir(shutil.copytree(RESULTS_0_1, tmp_path / "moved"))
    monkeypatch.setattr(run, "fit_inputs", None)
    output = Path("results")
    original_rows = read_class_1_rows("results")
    flags = "--model results/model.texseg" if with_model else "--scale 10 --n-clusters 6"
    arguments = f"segment images -q -o results -n 2 {flags}".split()
    (output / "a_png_classes.tif").write_text("edited")
    before = read_file_contents(output)
    for other in (["-n", "3"], ["--pixel-size", "2"], ["--smallest-region", "9"]):
        assert main(arguments + other) == 1 and read_file_contents(output) == before
    (output / "b_classes.tif").unlink()
    Image.fromarray(synthetic.halves((48, 64), seed=3)[0]).save("images/b.png")
    for _ in range(2):
        assert main(arguments) == 0
        assert list_table_images(output) == ["a.png", "a.tif", "b.png", "b.tif"]
    for name in ("a_png_classes.tif", "a_tif_classes.tif", "model.texseg"):
        assert (output / name).read_bytes() == before[name]
    assert all(
        old.items() <= new.items()
        for old, new in zip(original_rows[:2], read_class_1_rows(output), strict=False)
    )
    recomputed, frozen = (
        tifffile.imread(root / "results/b_classes.tif") for root in (Path(), RESULTS_0_1)
    )
    assert np.mean(recomputed == frozen) > 0.999


@pytest.mark.parametrize("editor", ["tifffile", "Pillow", "colours"])
def test_area_table_counts_edited_labels(input_directory, run_segment, editor):
    run_segment("in")
    before = read_class_1_rows()
    path = Path("out/a_classes.tif")
    with Image.open(path) as opened:
        labels = opened.copy()
    labels.paste(1, (0, 0, 128, 50))
    if editor == "tifffile":
        tifffile.imwrite(path, np.array(labels))
    else:
        labels.convert("RGB" if editor == "colours" else "P").save(path)
    for inputs in ("in", "in/b2.tif"):
        assert "counts your changes" in run_segment(inputs)
        (row,) = (row for row in read_class_1_rows() if row["image"] == "a.tif")
        assert int(row["pixels"]) == np.sum(np.array(labels) == 1) > int(before[0]["pixels"])
    run_segment("in", overwrite=True)
    assert read_class_1_rows() == before


def test_release_0_1_result_with_hints_is_reused(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RESULTS_0_1, tmp_path / "moved"))
    hints = np.zeros((48, 64), np.int16)
    hints[5, 5] = 2
    record_paths = [
        Path("results/.texseg-run", name)
        for name in ("images/b.json", "receipts/b_classes.tif.json")
    ]
    record = json.loads(record_paths[0].read_text())
    # Compute the key independently, with the formula of release 0.1.0.
    hashes = [
        hashlib.sha256(content).hexdigest()
        for content in (Path("images/b.tif").read_bytes(), hints)
    ]
    parts = (record["run"], hashes[0], (hints.shape, hashes[1]))
    key = hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
    for path in record_paths:
        path.write_text(path.read_text().replace(record["key"], key))
    model = ts.load("results/model.texseg")
    report = io.run_batch("images", "results", model, 2, hints={"images/b.tif": hints, "c": hints})
    assert report.reused_count == 3 and "c were not used" in report.summary()
    with pytest.raises(io.OutputExistsError):
        io.run_batch("images", "results", model, 2, hints={"images/b.tif": hints // 2})


def test_png_input_is_decoded_once(tmp_path, run_segment, texture_image, monkeypatch):
    for name in "abc":
        Image.fromarray(texture_image).save(tmp_path / f"{name}.png")
    decoded = []
    decode = pictures.EncodedPicture.decode
    monkeypatch.setattr(
        pictures, "_decode_cached", lambda encoded: decoded.append(encoded) or decode(encoded)
    )
    run_segment("*.png")
    assert len(decoded) == 3


def test_blank_frame_is_excluded_from_fit(input_directory, tmp_path, texture_image):
    tifffile.imwrite(input_directory / "blank.tif", texture_image * 0)
    settings = ts.Settings(n_clusters=8, scale=12)
    report = io.run_batch(input_directory, tmp_path / "out", None, 2, settings=settings)
    assert "blank.tif was excluded from the fit" in report.summary()
    assert float(read_class_1_rows(tmp_path / "out")[0]["share"]) == pytest.approx(0.5, abs=0.05)
