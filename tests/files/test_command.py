"""The command matches the library, imports little, and reports invalid input."""

import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
import tifffile

import napari_texseg as ts
from napari_texseg import io, samples, synthetic
from napari_texseg.cli import main


def run_texseg(*arguments):
    return main([str(argument) for argument in arguments])


def list_imported_modules(*arguments):
    script = (
        "import sys, atexit; atexit.register(lambda: print('\\n', *sys.modules));"
        "from napari_texseg.cli import main; sys.exit(main())"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return set(process.stdout.splitlines()[-1].split())


def test_segment_avoids_heavy_imports(input_directory, tmp_path):
    heavy_modules = {
        "dask",
        "zarr",
        "matplotlib",
        "pandas",
        "skimage.io",
        "napari",
        "qtpy",
        "shapely",
    }
    assert not list_imported_modules("segment", "--help") & {
        *heavy_modules,
        "numba",
        "scipy",
        "tifffile",
    }
    assert (
        not list_imported_modules("segment", input_directory / "a.tif", "-o", tmp_path / "out")
        & heavy_modules
    )


def test_segment_accepts_builtin_sample(tmp_path, capsys):
    image, truth = samples.mosaic()
    assert run_texseg("segment", "--sample", "mosaic", "-o", tmp_path, "-n", truth.max()) == 0
    labels = tifffile.imread(tmp_path / "mosaic_classes.tif")
    assert np.mean(labels == ts.segment(image, int(truth.max()))) > 0.999
    assert synthetic.agreement(truth, labels) > 0.7
    assert "left" in capsys.readouterr().err


def test_every_setting_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        run_texseg("fit", "--help")
    text = capsys.readouterr().out
    assert all(f"--{option.name.replace('_', '-')}" in text for option in fields(ts.Settings))


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--paper --sigma 9", ts.Settings.paper(sigma=9)),
        (
            "--scale 10 --rotation-invariant --no-match-exposure --channels 0 --n-clusters 6",
            ts.Settings(
                scale=10, rotation_invariant=True, match_exposure=False, channels=(0,), n_clusters=6
            ),
        ),
    ],
)
def test_fitted_model_keeps_flags_and_is_applied_by_segment(
    input_directory, tmp_path, texture_image, flags, settings
):
    path = tmp_path / "new/m.texseg"
    read_flags = ["--pixel-size", "20", "--unit", "nm"]
    assert run_texseg("fit", input_directory, "--output", path, *flags.split(), *read_flags) == 0
    model = ts.load(path)
    assert (model.settings, model.spacing, model.unit) == (settings, (20, 20), "nm")
    assert (
        run_texseg(
            "segment", input_directory / "a.tif", "-o", path.parent, "--model", path, "-n", 2
        )
        == 0
    )
    labels = tifffile.imread(path.parent / "a_classes.tif")
    np.testing.assert_array_equal(labels, model.predict(texture_image, 2))


def test_segment_requires_axes_for_ambiguous_stack(tmp_path, texture_image, capsys):
    tifffile.imwrite(tmp_path / "s.tif", np.stack([texture_image] * 2))
    assert run_texseg("segment", tmp_path / "s.tif", "-o", tmp_path / "out") == 1
    assert "axes" in capsys.readouterr().err
    assert run_texseg("segment", tmp_path / "s.tif", "-o", tmp_path / "out", "--axes", "tyx") == 0
    assert io.read_image(tmp_path / "out/s_classes.tif").raster.axes == "TYX"


def test_truncated_file_sets_exit_status_without_stopping_run(input_directory, tmp_path, capsys):
    (input_directory / "cut.tif").write_bytes((input_directory / "a.tif").read_bytes()[:900])
    assert run_texseg("segment", input_directory, "-o", tmp_path / "out") == 1
    assert "cut.tif" in capsys.readouterr().err
    assert len(list(tmp_path.glob("out/*_classes.tif"))) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment -o out", "No image"),
        ("segment nothing.tif -o out", "is not a file"),
        ("segment in -o in/a.tif", "is a file"),
        ("segment in -o out --scale 1", "from 2"),
        ("segment in -o out --pixel-size 0,5", "above zero"),
        ("segment in -o out --level 3", "no pyramid level 3"),
        ("segment in -o out --mask none.png", "Cannot read none.png"),
        ("segment in -o out --model in/a.tif", "not a model file"),
        ("segment in -o out --model m.texseg --paper", "own settings"),
        ("segment in -o out --model m.texseg --classes 99", "at most"),
        ("fit in -o m.texseg", "exists"),
        ("fit in -o in/a.tif --overwrite", "an input"),
        ("view nothing.tif", "does not exist"),
    ],
)
def test_invalid_arguments_report_cause(
    input_directory, tmp_path, model, monkeypatch, capsys, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    model.save("m.texseg")
    assert run_texseg(*arguments.split()) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_alternatives_writes_sheet_whose_modes_fit_accepts(input_directory, tmp_path, capsys):
    sheet = tmp_path / "sheet.png"
    model = tmp_path / "taken.texseg"
    assert run_texseg("alternatives", input_directory, "-o", sheet) == 0
    names = [arguments.split(":")[0] for arguments in capsys.readouterr().out.splitlines()[1:]]
    assert "phases" in names[1:]
    assert io.read_image(sheet).raster.shape[0] > 100 * len(names)
    assert run_texseg("alternatives", input_directory, "-o", sheet) == 1
    assert "exists" in capsys.readouterr().err
    assert run_texseg("fit", input_directory, "-o", model, "--reading", "phases") == 0
    assert ts.load(model).describe() in capsys.readouterr().out
    assert ts.load(model).reading == "phases"


def test_internal_value_error_is_not_reported_as_invalid_input(
    input_directory, tmp_path, monkeypatch
):
    def raise_value_error(*arguments):
        raise ValueError("operands could not be broadcast")

    monkeypatch.setattr("napari_texseg.workflows.batch.run.fit_inputs", raise_value_error)
    with pytest.raises(ValueError, match="broadcast"):
        run_texseg("segment", input_directory, "-o", tmp_path / "out")


def test_internal_error_in_one_image_is_labelled_as_internal(
    input_directory, tmp_path, model, monkeypatch, capsys
):
    def raise_value_error(*arguments):
        raise ValueError("operands could not be broadcast")

    model.save(tmp_path / "m.texseg")
    monkeypatch.setattr(
        "napari_texseg.workflows.labelling.jobs.ImageJob.label_tile", raise_value_error
    )
    flags = ["-o", tmp_path / "out", "--model", tmp_path / "m.texseg"]
    assert run_texseg("segment", input_directory, *flags) == 1
    assert "Internal error, please report it: ValueError" in capsys.readouterr().err
