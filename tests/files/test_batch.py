"""Batch runs reproduce the library's labels, resume after interruptions, and lose no data."""

import csv
import errno
import os

import numpy as np
import pytest
import tifffile
import yaozarrs
import zarr
from PIL import Image
from scipy.ndimage import gaussian_filter

import napari_texseg as ts
from napari_texseg import io, synthetic
from napari_texseg.core.errors import InputError
from napari_texseg.segmentation.inference import tiling as tiling
from napari_texseg.workflows.batch import results, run, segmenting
from napari_texseg.workflows.batch.inputs import find_image_paths
from napari_texseg.workflows.labelling import jobs

OVERWRITE = io.WriteOptions(overwrite=True)


def read_area_rows(output):
    with (output / "areas.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_file_contents(output):
    return {path.name: path.read_bytes() for path in output.iterdir() if path.is_file()}


def create_interrupting_progress(max_fraction):
    def report_progress(stage, fraction):
        if fraction > max_fraction:
            raise KeyboardInterrupt

    return report_progress


@pytest.fixture
def force_tiling(monkeypatch):
    """Make small images use the tiled code path of large images."""
    monkeypatch.setattr(segmenting, "MAX_SINGLE_TASK_VALUES", 0)
    monkeypatch.setattr(
        tiling, "compute_tile_shape", lambda predictor, raster, *_: (32,) * len(raster.shape)
    )
    monkeypatch.setattr(jobs, "CHUNK_SHAPES", {2: (32, 32), 3: (32, 32, 32)})


def test_run_batch_fits_one_model_and_writes_one_table(input_directory, tmp_path):
    fractions = []
    output = tmp_path / "out"
    write = io.WriteOptions(posteriors=True, regions=True)
    io.run_batch(
        input_directory,
        output,
        n_classes=2,
        write=write,
        progress=lambda _, fraction: fractions.append(fraction),
    )
    assert fractions == sorted(fractions) and fractions[-1] == 1
    model = ts.load(output / "model.texseg")
    rows = read_area_rows(output)
    assert [row["image"] for row in rows[::2]] == ["a.tif", "b2.tif", "b10.tif"]
    for row in rows:
        image = tifffile.imread(input_directory / row["image"])
        stem = row["image"][:-4]
        labels = tifffile.imread(output / f"{stem}_classes.tif")
        np.testing.assert_array_equal(labels, model.predict(image, 2), strict=True)
        assert int(row["pixels"]) == np.sum(labels == int(row["class"])) > 0.3 * labels.size
    posteriors = tifffile.imread(output / "b10_posteriors.tif")
    np.testing.assert_allclose(posteriors, model.class_posteriors(image, 2), atol=1e-6)
    assert (output / "a_regions.csv").read_text().count("\n") >= 3


def test_run_batch_applies_crop_units_and_hints_to_frames(tmp_path, model, texture_image):
    path = tmp_path / "film.tif"
    stack = np.stack([texture_image, texture_image[:, ::-1]])
    metadata = {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(path, stack, imagej=True, resolution=(2, 2), metadata=metadata)
    hints = np.zeros(stack.shape, int)
    hints[1, 20, 20:24] = [1, 2, 1, 2]
    read = io.ReadOptions(crop=(10, 0, 90, 100))
    io.run_batch(path, tmp_path / "out", model, 2, read=read, hints={path: hints})
    labels = tifffile.imread(tmp_path / "out/film_classes.tif")
    rows = read_area_rows(tmp_path / "out")
    assert labels[:, 10:90, :100].all() and np.count_nonzero(labels) == 2 * 8000
    assert labels[1, 20, 20:24].tolist() == [1, 2, 1, 2]
    assert [(row["frame"], row["unit"]) for row in rows[::2]] == [("0", "um^2"), ("1", "um^2")]
    assert sum(float(row["area"]) for row in rows) == 2 * 8000 * 0.25


def test_run_batch_uses_one_physical_scale_across_pixel_sizes(tmp_path, texture_image):
    fine = texture_image.repeat(2, 0).repeat(2, 1)
    for name, image, size, unit in (("a", fine, 250, "nm"), ("b", texture_image, 0.5, "µm")):
        metadata = {"PhysicalSizeX": size, "PhysicalSizeXUnit": unit}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", image, metadata=metadata)
    report = io.run_batch(tmp_path, tmp_path / "out", n_classes=2)
    assert not report.failures
    areas = report.areas()["area"]
    np.testing.assert_allclose(areas[:2], areas[2:], rtol=0.03)
    reference = io.read_image(tmp_path / "a.ome.tif").raster
    settings = ts.Settings(scale=24)
    assert io.fit_files(tmp_path, settings, like=reference).model.scale == 12


def test_run_batch_reports_invalid_files_and_continues(input_directory, tmp_path, texture_image):
    original_bytes = (input_directory / "a.tif").read_bytes()
    (input_directory / "0 cut.tif").write_bytes(original_bytes[:5000])
    tifffile.imwrite(
        input_directory / "0 empty.tif", np.full(texture_image.shape, np.nan, np.float32)
    )
    tifffile.imwrite(
        input_directory / "0 two.tif", np.stack([texture_image] * 2), metadata={"axes": "CYX"}
    )
    Image.fromarray(texture_image).convert("RGB").save(input_directory / "grey as colour.png")
    report = io.run_batch(input_directory, tmp_path / "out", n_classes=2)
    assert {path.stem for path in report.failures} == {"0 cut", "0 empty", "0 two"}
    assert len(report.results) == 4 and "0 cut.tif" in report.summary()
    (input_directory / "0 cut.tif").write_bytes(original_bytes)
    second_report = io.run_batch(input_directory, tmp_path / "out", n_classes=2)
    assert (len(second_report.results), second_report.reused_count) == (5, 4)


@pytest.mark.parametrize("is_in_fit", [False, True])
@pytest.mark.parametrize("artefact", ["blur", "pen"])
def test_outliers_are_reported_and_listed_first_on_contact_sheet(tmp_path, artefact, is_in_fit):
    images = [np.roll(synthetic.halves((128, 256))[0], 19 * i, (0, 1)) for i in range(6)]
    for index, image in enumerate(images[1:]):
        tifffile.imwrite(tmp_path / f"{index}.tif", image)
    model = None if is_in_fit else io.fit_files(tmp_path).model
    outlier = gaussian_filter(images[0], 3) if artefact == "blur" else images[0]
    outlier[40:70] *= artefact != "pen"
    tifffile.imwrite(tmp_path / "odd.tif", outlier)
    report = io.run_batch(tmp_path, tmp_path / "out", model, 2)
    assert [result.name for result in report.outliers] == ["odd.tif"]
    assert "Outlier: odd.tif" in report.summary()
    sheet = np.asarray(Image.open(tmp_path / "out/contact_sheet.png"))
    rows, columns = np.nonzero((sheet == (0xC0, 0, 0)).all(axis=-1))
    assert rows.max() < 80 and columns.max() < 400


def test_run_batch_disambiguates_stems_and_escapes_csv_formulas(tmp_path, model, texture_image):
    for name in ("x/=1+1.png", "x/=1+1.tif", "y/=1+1.tif", "y/b.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(texture_image).save(tmp_path / name)
    output = tmp_path / "out"
    io.run_batch(
        [tmp_path / "x", tmp_path / "y/*", tmp_path / "y/b.png"], output, model.rename(1, "=2+2"), 2
    )
    stems = {path.name.removesuffix("_classes.tif") for path in output.glob("*.tif")}
    assert stems == {"=1+1_png", "x_=1+1_tif", "y_=1+1_tif", "b"}
    rows = read_area_rows(output)
    assert len({row["image"] for row in rows}) == 4
    assert (rows[0]["image"], rows[0]["name"]) == ("'=1+1.png", "'=2+2")


def test_input_discovery_excludes_outputs(input_directory, model, texture_image):
    tifffile.imwrite(input_directory / "rock_classes.tif", texture_image)
    inputs = find_image_paths(input_directory)
    assert len(inputs) == 4
    for output_format in ("tiff", "zarr"):
        io.run_batch(
            input_directory,
            input_directory,
            model,
            2,
            write=io.WriteOptions(output_format, posteriors=True),
        )
    assert find_image_paths(input_directory) == inputs
    assert set(
        find_image_paths([*input_directory.glob("*.tif"), *input_directory.glob("*.png")])
    ) == set(inputs)
    tifffile.imwrite(input_directory / "rock.tif", texture_image)
    with pytest.raises(InputError, match="would replace the input"):
        io.run_batch(input_directory, input_directory, model, 2, write=OVERWRITE)


@pytest.mark.parametrize(
    "name", ["a_classes.tif", "areas.csv", "model.texseg", "contact_sheet.png"]
)
@pytest.mark.parametrize("has_model", [False, True])
def test_run_batch_rejects_existing_file_before_writing(
    input_directory, tmp_path, model, name, has_model
):
    (output := tmp_path / "out").mkdir()
    (output / name).write_text("mine")
    with pytest.raises(io.OutputExistsError, match=name):
        io.run_batch(input_directory, output, model if has_model else None)
    assert read_file_contents(output) == {name: b"mine"}


def test_run_batch_rejects_outputs_of_other_models_options_or_images(
    input_directory, tmp_path, model, texture_image
):
    output = tmp_path / "out"
    io.run_batch(input_directory, output, model, 2, write=io.WriteOptions(posteriors=True))
    before = read_file_contents(output)
    for change in (
        {"n_classes": 3},
        {"model": model.rename(1, "Other")},
        {"model": None},
        {"read": io.ReadOptions(spacing=(2,))},
        {"read": io.ReadOptions(mask=texture_image > 0)},
        {"hints": {input_directory / "a.tif": np.ones(texture_image.shape, int)}},
    ):
        with pytest.raises(io.OutputExistsError):
            io.run_batch(input_directory, output, **{"model": model, "n_classes": 2} | change)
    tifffile.imwrite(input_directory / "a.tif", texture_image[::-1])
    with pytest.raises(io.OutputExistsError, match=r"a_classes\.tif"):
        io.run_batch(input_directory, output, model, 2)
    assert read_file_contents(output) == before
    io.run_batch(input_directory / "a.tif", output, model, 3, write=OVERWRITE)
    assert [row["image"] for row in read_area_rows(output)] == ["a.tif"] * 3
    assert not (output / "a_posteriors.tif").exists()


def test_run_batch_preserves_edited_labels_and_extends_table(input_directory, tmp_path, model):
    output = tmp_path / "out"
    io.run_batch(input_directory / "a.tif", output, model, 2)
    (output / "a_classes.tif").write_text("edited")
    io.run_batch(input_directory / "b2.tif", output, model, 2)
    assert {row["image"] for row in read_area_rows(output)} == {"a.tif", "b2.tif"}
    io.run_batch(input_directory, output, model, 2, write=io.WriteOptions(outlines=True))
    assert (output / "a_classes.tif").read_text() == "edited"
    assert "a_classes.tif was changed" in io.run_batch(input_directory, output, model, 2).summary()
    (output / "areas.csv").write_text("edited")
    with pytest.raises(io.OutputExistsError, match=r"areas\.csv"):
        io.run_batch(input_directory, output, model, 2)
    assert io.run_batch(input_directory, output, model, 2, write=OVERWRITE).reused_count == 2
    assert tifffile.imread(output / "a_classes.tif").max() == 2


def test_disk_full_error_leaves_no_partial_file(input_directory, tmp_path, monkeypatch):
    write_tiff = results.write_tiff
    written = []

    def write_until_disk_full(path, *arguments):
        write_tiff(path, *arguments)
        written.append(path)
        if len(written) == 2:
            os.truncate(path, 100)
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(results, "write_tiff", write_until_disk_full)
    with pytest.raises(OSError, match="No space"):
        io.run_batch(input_directory, tmp_path / "out")
    assert set(read_file_contents(tmp_path / "out")) == {"a_classes.tif", "model.texseg"}
    monkeypatch.setattr(run, "fit_inputs", None)
    report = io.run_batch(input_directory, tmp_path / "out")
    assert (len(report.results), report.reused_count) == (3, 1)


@pytest.mark.parametrize("output_format", ["zarr", "tiff"])
def test_interrupted_run_resumes_at_next_tile(
    input_directory, tmp_path, model, texture_image, force_tiling, monkeypatch, output_format
):
    monkeypatch.setattr(results, "MAX_BYTES_IN_MEMORY", 0)
    options = {
        "model": model,
        "n_classes": 2,
        "write": io.WriteOptions(output_format, posteriors=True),
    }
    output = tmp_path / "out"
    label_tile = jobs.ImageJob.label_tile
    labelled_tiles = []

    def record_tile(job, analysis, tile):
        labelled_tiles.append(tile)
        return label_tile(job, analysis, tile)

    with pytest.raises(KeyboardInterrupt):
        io.run_batch(
            input_directory / "a.tif", output, progress=create_interrupting_progress(0.5), **options
        )
    assert not list(output.glob("a_*"))
    monkeypatch.setattr(jobs.ImageJob, "label_tile", record_tile)
    report = io.run_batch(input_directory / "a.tif", output, **options)
    assert 0 < len(labelled_tiles) < 6
    if output_format == "zarr":
        yaozarrs.validate_zarr_store(str(output / "a_posteriors.ome.zarr"))
    labels, posteriors = (
        zarr.open_array(path / "0")[:] if path.is_dir() else tifffile.imread(path)
        for path in sorted(output.glob("a_*"))
    )
    assert np.mean(labels == model.predict(texture_image, 2)) >= 0.9995
    np.testing.assert_array_equal(posteriors.argmax(axis=0) + 1, labels)
    assert report.areas()["pixels"].tolist() == np.bincount(labels.ravel())[1:].tolist()


def test_run_batch_tiles_volume(tmp_path, force_tiling):
    volume = synthetic.volume((20, 40, 40))[0]
    tifffile.imwrite(tmp_path / "v.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    write = io.WriteOptions(posteriors=True, outlines=True, regions=True)
    report = io.run_batch(tmp_path / "v.tif", tmp_path / "out", n_classes=2, write=write)
    labels = tifffile.imread(tmp_path / "out/v_classes.tif")
    assert np.mean(labels == report.model.predict(volume, 2, axes="ZYX")) >= 0.9995
    with tifffile.TiffFile(tmp_path / "out/v_posteriors.tif") as tiff:
        assert (tiff.series[0].axes, tiff.series[0].shape) == ("CZYX", (2, *volume.shape))


@pytest.mark.parametrize("metadata", [{"PhysicalSizeX": 0.25}, {}])
def test_run_batch_selects_pyramid_level_from_texture_scale(tmp_path, texture_image, metadata):
    with tifffile.TiffWriter(tmp_path / "s.ome.tif") as tiff:
        for zoom, options in ((4, {"subifds": 3, "metadata": metadata}), (2, {}), (1, {})):
            tiff.write(texture_image.repeat(zoom, 0).repeat(zoom, 1), tile=(64, 64), **options)
        tiff.write(texture_image[::2, ::2], tile=(64, 64))
    read = io.ReadOptions(crop=(0, 0, 320, 512))
    settings = ts.Settings(scale=64, n_clusters=8)
    report = io.run_batch(
        tmp_path / "s.ome.tif", tmp_path / "out", None, 2, settings=settings, read=read
    )
    assert "level 2 of 0 to 3" in report.summary()
    assert report.areas()["area"].sum() == 320 * 512 * metadata.get("PhysicalSizeX", 1) ** 2
    labels = io.read_image(tmp_path / "out/s_classes.tif").raster
    full = io.read_image(tmp_path / "s.ome.tif", read, lazy=False).raster
    assert labels.spacing == full.spacing
    assert np.mean(labels.data == report.model.predict(full, 2)) > 0.97


def test_run_batch_rejects_locked_output_directory(input_directory, tmp_path, model):
    errors = []

    def start_second_run(stage, fraction):
        if stage == "Segmenting a.tif":
            with pytest.raises(InputError, match="Another run") as error:
                io.run_batch(input_directory, tmp_path / "out", model, 2)
            errors.append(error)

    report = io.run_batch(input_directory, tmp_path / "out", model, 2, progress=start_second_run)
    assert errors and len(report.results) == 3


def test_corrupt_tile_fails_only_its_image(
    input_directory, tmp_path, model, texture_image, force_tiling
):
    tifffile.imwrite(input_directory / "a.tif", texture_image, tile=(32, 32), compression="zlib")
    with (input_directory / "a.tif").open("r+b") as file:
        file.seek(-500, os.SEEK_END)
        file.write(bytes(100))
    report = io.run_batch(input_directory, tmp_path / "out", model, 2)
    assert "Cannot read a.tif" in report.failures[input_directory / "a.tif"]
    assert len(report.results) == 2
