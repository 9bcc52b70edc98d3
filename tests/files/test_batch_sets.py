"""Batch runs count each image once, however it is stored, and report their assumptions."""

import csv
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw

import napari_texseg as ts
from napari_texseg import io
from napari_texseg.cli import main


@pytest.fixture
def run_segment(tmp_path, model, capsys, monkeypatch):
    """A function that runs ``texseg segment`` and returns its status, output and pixel counts."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir(exist_ok=True)
    model.save("m.texseg")

    def run_command(arguments, output="out"):
        status = main(["segment", "-q", "-n", "2", "-o", output, *arguments.split()])
        pixels = {}
        if (table := tmp_path / output / "areas.csv").exists():
            for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
                key = row["image"], int(row["frame"])
                pixels[key] = pixels.get(key, 0) + int(row["pixels"])
        return status, "".join(capsys.readouterr()), pixels

    return run_command


def test_segment_processes_and_names_each_series(run_segment, texture_image, tmp_path, model):
    with tifffile.TiffWriter("in/two.ome.tif") as tiff:
        for name, image in {"large": texture_image, "small": texture_image[:40, 32:96]}.items():
            tiff.write(image, metadata={"Name": name})
    expected = {("two.ome.tif [0 large]", 0): 96 * 128, ("two.ome.tif [1 small]", 0): 40 * 64}
    assert len(run_segment("in --model m.texseg --series 1", "one")[2]) == 1
    for _ in range(2):
        status, summary, pixels = run_segment("in --model m.texseg")
        assert (status, pixels) == (0, expected)
    assert "run: 2 images" in summary
    study = ts.Study.of("in").adopt(model, 2)
    np.testing.assert_array_equal(tifffile.imread("out/two_s1_classes.tif"), study.labels(1))
    study.reassign(1, (5, 5), -1).save("s.texstudy")
    assert ts.Study.open("s.texstudy").labels(study[1].ref)[5, 5] == 0


def test_segment_reads_slice_directory_as_one_volume(run_segment, tmp_path):
    volume = ts.synthetic.volume((12, 40, 40))[0]
    for number, plane in enumerate(volume):
        tifffile.imwrite(f"in/z{number}.tif", plane)
    for _ in range(2):
        status, summary, pixels = run_segment("in --axes ZYX --n-clusters 6")
        assert (status, pixels) == (0, {("in", 0): volume.size})
    assert "run: 1 image" in summary
    expected = ts.load("out/model.texseg").predict(volume, 2, axes="ZYX")
    np.testing.assert_array_equal(tifffile.imread("out/in_classes.tif"), expected)
    ts.Study.of("in", io.ReadOptions("ZYX")).save("in/s.texstudy")
    assert not ts.Study.open("in/s.texstudy").problems()
    tifffile.imwrite("in/z7.tif", volume[0])
    assert ts.Study.open("in/s.texstudy").problems()
    assert run_segment("in --axes ZYX --n-clusters 6")[0] == 1


def test_summary_reports_information_bar_and_uncorrelated_slices(run_segment, texture_image):
    bar = Image.new("L", (128, 20))
    ImageDraw.Draw(bar).text((10, 2), "500 nm", 255, font_size=14)
    Image.fromarray(np.concatenate([texture_image, bar])).save("in/sem.png")
    stack = np.random.default_rng(0).integers(60, 200, (20, 64, 64), np.uint8)
    tifffile.imwrite("in/stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    for _ in range(2):
        _, summary, pixels = run_segment("in --model m.texseg")
        assert "sem.png: The last 20 rows are an information bar" in summary
        assert "stack.tif: Its 20 slices do not resemble" in summary
        assert pixels["sem.png", 0] == texture_image.size and len(pixels) == 21
    assert "information bar" not in run_segment("in/sem.png --model m.texseg --keep-bar", "kept")[1]


def test_colour_slide_among_grey_images_fails_alone(run_segment, texture_image):
    colour = np.dstack([texture_image, texture_image[::-1], texture_image])
    with tifffile.TiffWriter("in/slide.ome.tif") as tiff:
        tiff.write(colour, subifds=1, tile=(32, 32))
        tiff.write(colour[::2, ::2], tile=(32, 32))
    for name in "ab":
        tifffile.imwrite(f"in/{name}.tif", texture_image)
    status, summary, pixels = run_segment("in --scale 12 --n-clusters 6")
    assert (status, len(pixels)) == (1, 2) and "slide.ome.tif: The model is for" in summary


def test_summary_reports_missing_and_outlying_pixel_sizes(run_segment, texture_image):
    for name, size in (("a", 1), ("b", 1), ("c", 1), ("overview", 5), ("bare", None)):
        tifffile.imwrite(
            f"in/{name}.ome.tif", texture_image, metadata={"PhysicalSizeX": size} if size else {}
        )
    summary = run_segment("in --scale 90 --n-clusters 6")[1]
    assert "bare.ome.tif: It has no pixel size" in summary
    assert "overview.ome.tif was excluded from the fit" in summary


def read_area_fractions(output="out"):
    with Path(output, "areas.csv").open(encoding="utf-8") as file:
        return np.reshape([float(row["share"]) for row in csv.DictReader(file)], (-1, 2))


def test_intensity_normalisation_preserves_class_brightness(run_segment):
    rng = np.random.default_rng(0)
    columns = np.indices((160, 160))[1]

    def write_noise_image(path, mean_intensity):
        Path(path).parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, np.uint16(mean_intensity * rng.normal(1, 0.12, columns.shape)))

    for number in range(3):
        write_noise_image(
            f"in/{number}.tif", np.where(np.roll(columns, 40 * number, 1) < 64, 1200, 400)
        )
        write_noise_image(f"bright/{number}.tif", 900 + 350 * number)
        write_noise_image(f"groups/control{number}.tif", 400)
        write_noise_image(f"groups/treated{number}.tif", 800)
    run_segment("in")
    assert "Intensity normalisation" not in run_segment("bright --model out/model.texseg", "all")[1]
    assert (read_area_fractions("all")[:, read_area_fractions()[0].argmin()] == 1).all()
    run_segment("groups", "two")
    assert read_area_fractions("two")[:3].min(axis=0) + read_area_fractions("two")[3:].min(
        axis=0
    ) == pytest.approx(1, abs=0.01)


def test_segment_matches_channels_by_name_across_files(run_segment, texture_image):
    channels = {
        "DAPI": texture_image,
        "GFP": np.where(np.arange(128) < 64, texture_image // 3, texture_image[::-1]),
    }
    channels["RFP"] = channels["GFP"]
    for name, order in {"a": "DAPI RFP", "b": "DAPI GFP", "c": "GFP DAPI"}.items():
        metadata = {"axes": "CYX", "Channel": {"Name": order.split()}}
        tifffile.imwrite(
            f"in/{name}.ome.tif", [channels[c] for c in order.split()], metadata=metadata
        )
    status, summary, pixels = run_segment("in --scale 12")
    assert (status, len(pixels)) == (1, 2) and "a.ome.tif: The model is for the channels" in summary
    np.testing.assert_array_equal(*(tifffile.imread(f"out/{name}_classes.tif") for name in "bc"))


def test_segment_excludes_and_reports_no_data_value(run_segment):
    image, truth = ts.synthetic.halves((192, 256))
    image = image.astype(np.int16) * 4 + 100
    image[170:180, 50:200] = -9999
    tifffile.imwrite("in/a.tif", image)
    _, summary, pixels = run_segment("in")
    assert pixels["a.tif", 0] == image.size - 1500 and "1500 pixels" in summary
    labels = tifffile.imread("out/a_classes.tif")
    assert ts.synthetic.agreement(truth * (labels > 0), labels) > 0.95


def test_segment_rejects_incompatible_pixel_size_and_corrupt_model(run_segment, texture_image):
    tifffile.imwrite("in/a.tif", np.tile(texture_image, (3, 2)))
    run_segment("in --pixel-size 1 --n-clusters 6")
    status, summary, _ = run_segment("in --pixel-size 0.0003 --model out/model.texseg", "fine")
    assert status == 1 and "0.0003 µm" in summary and "1 x 1 µm" in summary
    with zipfile.ZipFile("m.texseg") as source, zipfile.ZipFile("bad.texseg", "w") as corrupt:
        for name in source.namelist():
            corrupt.writestr(
                name, re.sub(rb'("mean_step": )[^,\n]+', rb"\g<1>0", source.read(name))
            )
    status, summary, _ = run_segment("in --model bad.texseg", "bad")
    assert status == 1 and "it is corrupt" in summary


def test_image_with_incompatible_pixel_size_fails_alone(run_segment, texture_image):
    for name, size in (("a", 1), ("b", 1), ("c", 0.0003)):
        tifffile.imwrite(f"in/{name}.ome.tif", texture_image, metadata={"PhysicalSizeX": size})
    status, summary, _ = run_segment("in --n-clusters 6")
    assert (
        status == 1
        and "c.ome.tif: This image's pixel size" in summary
        and len(read_area_fractions()) == 2
    )


def test_summary_reports_class_found_only_in_outliers(run_segment, texture_image):
    for name in "abcd":
        tifffile.imwrite(f"in/{name}.tif", texture_image)
    tifffile.imwrite(
        "in/dark.tif", np.random.default_rng(0).integers(0, 4, texture_image.shape, "u1")
    )
    assert "occurs only in outliers" in run_segment("in --n-clusters 8 --scale 12")[1]


def test_summary_reports_unnamed_channels(run_segment, texture_image):
    pixels = np.stack([texture_image, texture_image[::-1]])
    options = {"axes": "CYX"}
    tifffile.imwrite("in/a.ome.tif", pixels, metadata=options | {"Channel": {"Name": ["a", "b"]}})
    tifffile.imwrite("in/b.ome.tif", pixels, metadata=options)
    assert "\nb.ome.tif: Its channels have no names" in run_segment("in --n-clusters 6")[1]
