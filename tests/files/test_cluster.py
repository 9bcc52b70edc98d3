"""A scheduler and two worker processes on loopback reproduce the results of a local run."""

import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import distributed
import numpy as np
import pytest
import tifffile
import zarr

import napari_texseg as ts
from napari_texseg import io

WRITE = io.WriteOptions("zarr")
TIMEOUT_SECONDS = 300


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start_module():
    """A function that starts a Python module as a process, which is killed after the test."""
    with ExitStack() as stack:

        def start_process(*arguments):
            process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)])
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield start_process


def test_cluster_run_resumes_after_worker_and_command_are_killed(
    input_directory, tmp_path, texture_image, start_module
):
    slide = np.tile(texture_image.repeat(2, 0).repeat(2, 1), (6, 32))
    tifffile.imwrite(input_directory / "slide.tif", slide, tile=(256, 256), compression="zlib")
    model = ts.fit(slide[:192, :512], settings=ts.Settings(n_clusters=8, scale=32))
    model.save(tmp_path / "m.texseg")
    output = tmp_path / "cluster"

    def count_finished_tiles():
        tile_counts = [0]
        for journal in output.glob(".texseg-run/drafts/*/*/journal"):
            with suppress(FileNotFoundError):  # A small image's journal may just have been deleted.
                tile_counts.append(journal.read_text().count("\n"))
        return max(tile_counts)

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(
        n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback
    ) as cluster:
        address = cluster.scheduler_address
        flags = ["--no-nanny", "--no-dashboard", "--nthreads=1", "--local-directory", tmp_path]
        flags += ["--host", loopback["host"], "--dashboard-address", loopback["dashboard_address"]]
        workers = [start_module("distributed.cli.dask_worker", address, *flags) for _ in range(2)]
        expected = io.run_batch(input_directory, tmp_path / "local", model, 2, write=WRITE)
        wait_until(lambda: len(cluster.scheduler.workers) == 2)

        flags = ["--model", tmp_path / "m.texseg", "-n", 2, "--format=zarr", "--scheduler", address]
        command = start_module(
            "napari_texseg.cli", "segment", input_directory, "-o", output, *flags
        )
        wait_until(lambda: (output / "b10_classes.ome.zarr").exists())
        wait_until(lambda: count_finished_tiles() >= 2)
        command.kill()
        command.wait()
        assert not (output / "slide_classes.ome.zarr").exists()
        remaining_count = len(model.tiled(slide).regions) - count_finished_tiles()
        fractions = []

        def kill_first_worker(stage, fraction):
            if stage.startswith("Segmenting") and fraction > 0:
                fractions.append(fraction)
                workers[0].kill()

        options = {"write": WRITE, "scheduler": address, "progress": kill_first_worker}
        report = io.run_batch(input_directory, output, model, 2, **options)
        assert len(cluster.scheduler.workers) == 1

    assert (report.reused_count, len(fractions), report.failures) == (3, remaining_count, {})
    assert (output / "areas.csv").read_text() == (tmp_path / "local/areas.csv").read_text()
    for result in expected.results:
        clustered, local = (
            zarr.open_array(run_report.output / result.labels / "0")
            for run_report in (report, expected)
        )
        np.testing.assert_array_equal(clustered, local)
