"""Generate a frozen output directory with the installed release. A fixture is never regenerated.

``results_0_1`` was generated with release 0.1.0 and ``results_0_2`` with release 0.2.0. Run this in
an empty directory with the fixture's name as the argument, then delete that directory: records
store absolute image paths, and the tests check that the images are recognised after a move.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import napari_texseg as ts
from napari_texseg.cli import main

SHAPE_0_2 = (24, 96)


def write_results_0_1():
    Path("images").mkdir()
    for seed, name in enumerate(["a.png", "a.tif", "b.tif"]):
        Image.fromarray(ts.synthetic.halves((48, 64), seed=seed)[0]).save(Path("images", name))
    main(["segment", "images", "-o", "results", "-n", "2", "--scale", "10", "--n-clusters", "6"])


def write_results_0_2():
    Path("images").mkdir()
    for seed, name in enumerate(["a.png", "b.tif"]):
        Image.fromarray(ts.synthetic.halves(SHAPE_0_2, seed=seed)[0]).save(Path("images", name))
    mask = np.full(SHAPE_0_2, 255, np.uint8)
    mask[:6, :10] = 0
    Image.fromarray(mask).save("mask.png")
    ts.io.run_batch("images", "results", **build_batch_arguments_0_2())
    build_study_0_2().run("study_results")


def build_batch_arguments_0_2():
    """Return the options of ``results_0_2/results``: a fit with a mask file, a crop and hints."""
    hints = np.zeros(SHAPE_0_2, np.int16)
    hints[12, 20:24] = 2
    return {
        "n_classes": 2,
        "settings": ts.Settings(scale=8, n_clusters=6, reading="textures"),
        "read": ts.io.ReadOptions(
            spacing=(0.5,), unit="um", crop=(1, 2, 23, 94), mask="mask.png", keep_bar=True
        ),
        "write": ts.io.WriteOptions(regions=True),
        "hints": {Path("images/b.tif"): hints},
        "smallest_region": ts.RegionSize(0.5, "um"),
    }


def build_study_0_2():
    """Return the study of ``results_0_2/study_results``: an added class, edits and a mask."""
    study = ts.Study.of("images", ts.io.ReadOptions(spacing=(0.5,), unit="um"))
    study, class_id = study.adopt(ts.load("results/model.texseg"), 2).add_class("Pore")
    edits = np.zeros(SHAPE_0_2, int)
    edits[4:9, 30:40] = class_id
    edits[20:, 90:] = -1
    mask = np.ones(SHAPE_0_2, np.uint8)
    mask[:, :5] = 0
    return study.paint(0, edits).with_image(1, mask=mask).with_smallest_region(4)


if __name__ == "__main__":
    {"results_0_1": write_results_0_1, "results_0_2": write_results_0_2}[sys.argv[1]]()
