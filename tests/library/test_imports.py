"""Import behaviour, tested in subprocesses."""

import os
import subprocess
import sys
from pathlib import Path

GUI = {"napari", "magicgui", "qtpy", "PyQt6", "PySide6", "vispy"}


def list_imported_packages(code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return {name.partition(".")[0] for name in process.stdout.split()}


def test_package_import_defers_heavy_dependencies():
    loaded = list_imported_packages("import napari_texseg")
    assert "napari_texseg" in loaded
    assert not loaded & {*GUI, "numba", "scipy", "dask"}


def test_concurrent_segment_works_under_workqueue_layer_without_qt():
    code = """
from concurrent.futures import ThreadPoolExecutor
import napari_texseg as ts

image, _ = ts.synthetic.halves()
first, *others = ThreadPoolExecutor(3).map(ts.segment, [image] * 3)
assert first.max() == 2 and all((labels == first).all() for labels in others)
"""
    assert not list_imported_packages(code, NUMBA_THREADING_LAYER="workqueue") & {*GUI, "sklearn"}


def test_reading_a_plain_tiff_loads_no_other_reader(tmp_path):
    code = f"""
import numpy as np, tifffile
from napari_texseg import io

path, pixels = {str(tmp_path / "a.tif")!r}, np.random.default_rng(0).random((5, 99, 99))
tifffile.imwrite(path, pixels, compression="zlib", metadata={{"axes": "TYX"}})
io.read_calibration(*io.collect_images([path]))
io.read_image(path)
"""
    readers = {"rasterio", "zarr", "dask", "h5py", "nd2", "liffile", "mrcfile", "pydicom"}
    assert not list_imported_packages(code) & readers


def test_every_benchmark_can_be_imported():
    directory = Path(__file__).parents[2] / "benchmarks"
    names = ", ".join(path.stem for path in sorted(directory.glob("*.py")))
    subprocess.run([sys.executable, "-c", f"import {names}"], cwd=directory, check=True)
