"""Check the readers on real files, whose right values are known from other programs.

    python scripts/check_files.py DIRECTORY [--segment] [--window]

`--segment` also runs each through ``texseg segment``, and `--window` opens and segments each in
napari, which needs a screen. It saves pictures in the directory that SCREENSHOTS names, if that is
set. A file that is not in the directory fails.

The files are not ours to ship. They come from these repositories on GitHub:

    tlnagy/OMETIFF.jl               the Micro-Manager file, and companion/
    cogeotiff/rio-tiler             cog_rgb_mask.tif
    rasterio/rasterio               goes.tif, RGBA.uint16.tif
    EmelyanenkoK/SEM_scale_bar      Tescan_2.TIF, Zeiss_3.tif
    hyperspy/rosettasciio           the JEOL, DigitalMicrograph, DM3 and MRC files
    AllenCellModeling/aicspylibczi  RGB-8bit.czi
    soft-matter/pims_nd2            cluster.nd2
    Arcadia-Science/readlif         xz-example.lif
    qupath/qupath                   cells-1.jp2
    pydicom/pydicom                 CT_small.dcm
    BioImageTools/ome-zarr-examples plate-01.zarr
    Booritas/slideio-tutorial       the NDPI slide, by Manuel Stritt (CC BY 4.0)

ij_inch.tif is any picture that ImageJ saved with pixels of 0.002 inch.
"""

import argparse
import csv
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from napari_texseg import io
from napari_texseg.core.image.units import convert_length
from napari_texseg.file_io.readers.formats import is_image

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
SLIDE = "test3-DAPI-2-(387).ndpi"

# The sizes are along the spatial axes. "bar" is a range for the number of rows left out.
EXPECTED = {
    "181003_multi_pos_time_course_1_MMStack.ome.tif": {
        "images": 2,
        "shape": ("TYX", 10, 256, 256),
        "size": (5.2304, 5.2304, "µm"),
    },
    "companion": {"shape": ("ZYX", 5, 24, 18), "size": None},
    "cog_rgb_mask.tif": {"size": (0.15, 0.15, "m"), "valid": 96.9},
    "goes.tif": {"size": (20054.96, 20054.96, "m"), "valid": 78.3},
    "RGBA.uint16.tif": {"channels": 3, "valid": 48.9},
    "ij_inch.tif": {"size": (0.002, 0.002, "in")},
    "Tescan_2.TIF": {"size": (242.064, 242.064, "nm"), "bar": (179, 179)},
    "Zeiss_3.tif": {"size": (2.93, 2.93, "nm"), "bar": (66, 74)},
    "JEOL-SightX-TEM-mag-dummy.tif": {"size": (1.8208, 1.8208, "nm")},
    "test_loading_image_saved_with_DM.tif": {"size": (0.16867, 0.16867, "µm")},
    "test_STEM_image.dm3": {"shape": ("YX", 68, 68), "size": (0.2485, 0.2485, "nm")},
    "HAADFscan.mrc": {"shape": ("YX", 16, 16), "size": (56.79, 56.79, "Å"), "too small": True},
    "RGB-8bit.czi": {"shape": ("YXS", 624, 924, 3), "size": (1.0833, 1.0833, "µm")},
    "cluster.nd2": {"shape": ("TZCYX", 3, 10, 2, 31, 38), "size": (0.5, 0.1678, 0.1678, "µm")},
    "xz-example.lif": {
        "images": 3,
        "shape": ("TCYX", 20, 2, 128, 128),
        "size": (0.1403, 0.1403, "µm"),
    },
    "cells-1.jp2": {"shape": ("YXS", 261, 185, 3)},
    "CT_small.dcm": {"shape": ("YX", 128, 128), "size": (0.6615, 0.6615, "mm")},
    "plate-01.zarr": {"images": 4, "shape": ("YX", 1000, 1000), "size": (1, 1, "µm")},
    SLIDE: {},
}


def list_images(path):
    return io.collect_images([path] if is_image(path) else filter(is_image, path.iterdir()))


def check_reading(path, expected):
    images = [io.read_image(ref) for ref in list_images(path)]
    assert len(images) == expected.get("images", 1), f"{len(images)} images"
    for image in images:
        np.asarray(image.levels[-1].data)
    raster, coarsest = images[0].raster, images[0].levels[-1]
    shape = (raster.axes, *raster.data.shape)
    assert shape == expected.get("shape", shape), f"the shape is {shape}"
    assert raster.n_channels == expected.get("channels", raster.n_channels), "wrong channels"
    if expected.get("size"):
        *sizes, unit = expected["size"]
        found = [convert_length(size, raster.unit, unit) for size in raster.spacing or ()]
        is_right = len(found) == len(sizes) and np.allclose(found, sizes, rtol=2e-3, atol=0)
        assert is_right, f"the size is {found} {unit}"
    elif "size" in expected:
        assert raster.spacing is None, f"the size is {raster.spacing}"
    level = coarsest if math.prod(raster.shape) > 2**22 else raster
    valid = level.read_region(0, level.full_region)[1]
    valid = np.ones(level.shape, bool) if valid is None else valid
    if "bar" in expected:
        rows = int(valid.all(1).sum())
        assert not valid[rows:].any(), "rows above the bar are left out"
        assert expected["bar"][0] <= len(valid) - rows <= expected["bar"][1], (
            f"{rows} rows are left"
        )
    else:
        share = 100 * valid.mean()
        assert abs(share - expected.get("valid", 100)) < 0.06, f"{share:.1f}% is valid"
    size = " x ".join(f"{n:.6g}" for n in raster.spacing or ()) or "no size"
    return f"{len(images)} of {shape}, {size} {raster.unit or ''}, {valid.mean():.1%} valid"


def check_command(path, expected):
    flags = ["-n", "2", *(["--scale", "200"] if path.name == SLIDE else [])]
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "napari_texseg.cli", "segment", path, "-q", "-o", output]
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr.strip()
        with Path(output, "areas.csv").open(encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    names = {row["image"] for row in rows}
    assert len(names) == expected.get("images", 1), f"areas.csv lists {names}"
    unfamiliar = max(float(row["unfamiliar_share"]) for row in rows)
    assert path.name != SLIDE or unfamiliar < 0.05, f"{unfamiliar:.0%} is unfamiliar"
    return f"{len(names)} in areas.csv, {unfamiliar:.0%} unfamiliar"


def check_dock(path, expected):
    """Open a file as a drop on napari does, press Run, and step through its images."""
    import napari
    from qtpy.QtTest import QTest

    from napari_texseg.plugin import dock
    from napari_texseg.plugin.launch import open_dock
    from napari_texseg.plugin.state import history

    # The window saves its work, which must not land among the user's own studies.
    history.get_data_directory = lambda: Path(TEMPORARY_DIRECTORY.name)
    viewer, errors = napari.Viewer(), []
    widget = open_dock(viewer)
    controller, session = widget.controller, widget.controller.session
    session.failed.connect(errors.append)

    def wait_until_idle():
        QTest.qWait(100)
        while session.busy:
            QTest.qWait(20)
        if errors:
            raise errors[0]

    try:
        viewer.open(str(path), plugin="napari-texseg")
        wait_until_idle()
        widget.get_view(dock.RunBar).run.native.click()
        wait_until_idle()
        refs = list_images(path)
        assert len(session.study.images) == len(refs), f"{len(session.study.images)} images"
        for index, ref in enumerate(refs):
            controller.show_image(index)
            wait_until_idle()
            file, shown = io.read_image(ref).raster, session.study.evaluator.get_levels(index)[0]
            assert (shown.spacing or ())[-2:] == (file.spacing or ())[-2:], (
                f"the size is {shown.spacing}"
            )
            layer = controller.results.get_layer("classes")
            labelled = np.mean(np.asarray(layer.data) > 0)
            assert labelled > 0, "nothing is labelled"
            assert file.mask is None or labelled < np.mean(file.mask) + 0.001, "the mask is lost"
        if directory := os.environ.get("SCREENSHOTS"):
            viewer.screenshot(f"{directory}/{path.name}.png", canvas_only=False, flash=False)
        return f"{len(refs)} in the window, {labelled:.1%} labelled"
    finally:
        viewer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--segment", action="store_true")
    parser.add_argument("--window", action="store_true")
    parser.add_argument("--only", default="", help="take the files whose names hold this")
    options = parser.parse_args()
    checks = [check_reading, *[check_command] * options.segment, *[check_dock] * options.window]
    n_wrong = 0
    for name, expected in EXPECTED.items():
        selected = checks[:1] if expected.get("too small") else checks
        for check in selected if options.only in name else []:
            try:
                print(f"right  {name}: {check(options.directory / name, expected)}", flush=True)
            except (AssertionError, OSError, ValueError) as error:
                n_wrong += 1
                print(f"WRONG  {name}: {check.__name__}: {error}", flush=True)
    sys.exit(f"{n_wrong} checks failed." if n_wrong else 0)


if __name__ == "__main__":
    main()
