"""A batch run and the command report what they excluded, assumed or are waiting for."""

import csv
import json
from pathlib import Path

import distributed
import numpy as np
import pytest
import tifffile

import napari_texseg as ts
from napari_texseg.cli import main


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    pixels = ts.synthetic.halves()[0].astype(np.float32)
    tifffile.imwrite("images/a.tif", pixels)
    return pixels


def run_segment(*arguments, output="results"):
    assert main(["segment", *arguments, "--quiet", "--output", output]) == 0
    with Path(output, "areas.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_summary_names_deleted_input(image):
    tifffile.imwrite("images/b.tif", image[::-1])
    assert "no longer exist" not in ts.io.run_batch("images", "results").summary()
    Path("images/b.tif").unlink()
    report = ts.io.run_batch("images", "results", ts.load("results/model.texseg"))
    assert "no longer exist, but areas.csv still has their earlier results: b.tif." in (
        report.summary()
    )


def test_excluded_pixels_are_counted_and_keep_bar_includes_them(image):
    image[:10] = -9999
    tifffile.imwrite("images/a.tif", image)
    assert {row["excluded_pixels"] for row in run_segment("images")} == {str(image[:10].size)}
    rows = run_segment("images", "--keep-bar", output="included")
    assert {row["excluded_pixels"] for row in rows} == {"0"}


@pytest.mark.parametrize("arguments", [["segment", "-o", "results"], ["fit", "-o", "m.texseg"]])
@pytest.mark.parametrize("gain", [1, 2])
def test_fit_reports_exposure_difference(image, capsys, arguments, gain):
    tifffile.imwrite("images/b.tif", gain * image[::-1])
    assert main([*arguments, "images", "--quiet"]) == 0
    assert ("rerun with --match-exposure" in capsys.readouterr().out) == (gain != 1)


def test_match_exposure_flag_normalises_under_saved_model(image, capsys):
    ts.fit(image).save("m.texseg")
    tifffile.imwrite("dim.tif", 0.5 * image)
    assert float(run_segment("dim.tif", "--model", "m.texseg")[0]["gain"]) == 1
    assert "rerun with --match-exposure" in capsys.readouterr().out
    rows = run_segment("dim.tif", "--model", "m.texseg", "--match-exposure", output="matched")
    assert float(rows[0]["gain"]) == pytest.approx(0.5, abs=0.05)


def test_channel_pattern_is_one_image(image):
    for channel, pixels in {"dapi": image, "gfp": image[::-1]}.items():
        tifffile.imwrite(f"well_{channel}.tif", pixels)
    report = ts.io.run_batch("*_{channel}.tif", "results")
    assert (len(report.results), report.failures) == (1, {})
    assert "no longer exist" not in report.summary()


def test_class_property_flag_selects_geojson_property(image):
    features = [
        {
            "type": "Feature",
            "properties": {"rock": rock, "cover": cover},
            "geometry": {
                "type": "Polygon",
                "coordinates": [[[x, 9], [x + 20, 9], [x + 20, 99], [x, 99], [x, 9]]],
            },
        }
        for x, rock, cover in [(9, "shale", "bare"), (99, "granite", "moss")]
    ]
    Path("a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    rows = run_segment("images/a.tif", "--hints", "a.geojson", "--class-property", "cover")
    assert {row["name"] for row in rows} == {"bare", "moss"}


def test_run_reports_waiting_for_worker(image, caplog):
    def cancel_run(stage, fraction):
        raise InterruptedError(stage)

    options = {"n_workers": 0, "processes": False, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.LocalCluster(**options, protocol="tcp") as cluster:
        address = cluster.scheduler_address
        with pytest.raises(InterruptedError, match="Waiting for a worker"):
            ts.io.run_batch("images", "results", scheduler=address, progress=cancel_run)
    assert f"dask worker {address}" in caplog.text
