"""Write frozen studies, with their synthetic images and their expected results.

This script targets the API of release 0.2.0, which wrote the fixtures. They are never rewritten.
Pass a fixture name, run it in an empty directory with a neutral path (a study stores absolute
paths), and copy that directory to ``studies/<fixture name>``.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import napari_texseg as ts

SHAPE = 64, 96
SETTINGS = ts.Settings(n_clusters=6, scale=10)


def make_squares(*squares, shape=SHAPE):
    """Return labels with an 8 x 8 square for each ``(row, column, class_id)`` in `squares`."""
    labels = np.zeros(shape, int)
    for row, column, class_id in squares:
        labels[..., row : row + 8, column : column + 8] = class_id
    return labels


def write_format_1():
    """Write a study whose classes come from its strokes only."""
    Path("images").mkdir()
    for seed, name in enumerate("abc"):
        Image.fromarray(ts.synthetic.halves(SHAPE, seed)[0]).save(f"images/{name}.png")
    Image.fromarray(make_squares((0, 0, 1)) == 0).save("mask.png")

    study = ts.Study.of("images", ts.io.ReadOptions(spacing=(0.5,), unit="µm")).fit(SETTINGS, 2)
    strokes = make_squares((20, 10, 1), (30, 70, 2))
    study = study.with_image(0, strokes=strokes, group="control", specimen="S1")
    study = study.with_image(1, mask=make_squares((50, 80, 1)) == 0)
    read = ts.io.ReadOptions(spacing=(500,), unit="nm", crop=(0, 0, 60, 90), mask="mask.png")
    study = study.with_image(2, read=read).learn(only_painted=True)
    study, pore = study.rename(1, "Perlit, 5 µm").restyle(2, colour="#123456").add_class("pore")
    study = study.restyle(pore, background=True).paint(1, make_squares((8, 8, pore), (40, 40, -1)))
    study = study.with_smallest_region(5, "µm")
    study = study.with_check(study.spot_check(30).with_answers([1, 2, 0, pore] * 5))
    replace(study, extras={"image": 1}).save("steel.texstudy")

    image_indices = {"strokes": 0, "mask": 1, "edits": 1}
    np.savez_compressed(
        "results.npz",
        labels=[study.labels(index) for index in range(3)],
        areas=study.areas()["area"],
        shares=study.checked().report()["share"],
        styles=json.dumps([vars(style) for style in study.classes.styles]),
        **{layer: getattr(study[index], layer) for layer, index in image_indices.items()},
    )


def write_release_0_2_0():
    """Write a study that sets every stored key, and one with no model."""
    images = [ts.synthetic.halves(SHAPE, seed)[0] for seed in range(6)]
    Path("control").mkdir()
    Path("treated").mkdir()
    Image.fromarray(images[0]).save("control/a.png")
    Image.fromarray(images[1]).save("control/b.png")
    with tifffile.TiffWriter("treated/scenes.ome.tif") as writer:
        writer.write(images[2], metadata={"axes": "YX", "Name": "left"})
        writer.write(images[3], metadata={"axes": "YX", "Name": "right"})
    tifffile.imwrite("treated/frames.tif", np.stack(images[4:]), metadata={"axes": "ZYX"})
    Image.fromarray(make_squares((0, 0, 1)) == 0).save("mask.png")

    read = ts.io.ReadOptions(spacing=(0.5,), unit="µm")
    study = ts.Study.of(["control", "treated/scenes.ome.tif", "treated/frames.tif"], read)
    frames = study.index("treated/frames.tif")
    study = study.with_image(frames, read=replace(read, axes="TYX", level=0, keep_bar=True))
    left, right = (i for i, image in enumerate(study.images) if image.ref.series is not None)
    nanometres = ts.io.ReadOptions(spacing=(500.0, 500.0), unit="nm", series=0, crop=(2, 0, 60, 90))
    study = study.with_image(left, read=nanometres, specimen="T1")
    study = study.with_image(right, mask=make_squares((50, 80, 1)) == 0, specimen="T1")
    study = study.with_image(1, read=replace(read, mask="mask.png"), group="control", specimen="Ü2")
    study.hold("layer", [ts.Raster.of(images[0])]).with_image(
        -1, strokes=make_squares((20, 10, 1)), mask=np.zeros(SHAPE, bool)
    ).rename(1, "ferrite").save("unfitted.texstudy")

    study = study.fit(SETTINGS, 2)
    first, second = (int(study.labels(0)[position]) for position in ((24, 14), (34, 74)))
    study = study.with_image(0, strokes=make_squares((20, 10, first), (30, 70, second))).learn()
    study = study.rename(first, "ferrite").restyle(second, name="=Perlit", colour="#123456")
    study, pore = study.add_class("pore")
    study, scratch = study.add_class("scratch")
    study = study.restyle(scratch, colour="#abcdef", background=True)
    study = study.paint(1, make_squares((8, 8, pore), (40, 40, -1), (30, 70, first)))
    study = study.paint(frames, make_squares((8, 60, scratch), shape=(2, *SHAPE)))
    study = study.with_smallest_region(30)

    check = study.spot_check(60, seed=1)
    labels = [study.labels(index) for index in range(len(study.images))]
    points = map(check.position, range(60))
    answers = [int(labels[image][position]) for image, position in points]
    answers[:4] = [answer if answer in (first, second) else 0 for answer in answers[:4]]
    answers[20::9] = [0, first, second, pore, 0]
    study = study.with_check(check.with_answers(answers[:4])).with_answers_as_hints().learn()
    study = study.with_check(study.checked().with_answers(answers))
    replace(study, extras={"image": 2, "notes": ["a", {"b": None}]}).save("complete.texstudy")

    summary, check = study.summary(), study.checked()
    tables = {
        "areas": study.areas(),
        "groups": summary.groups,
        "differences": summary.differences,
        "specimens": summary.specimens,
        "report": check.report(),
        "confusion": check.confusion(),
    }
    arrays = {
        f"{name}/{column}": values
        for name, table in tables.items()
        for column, values in table.items()
    }
    for index in range(len(study.images)):
        arrays[f"labels/{index}"] = study.labels(index)
    np.savez_compressed("results.npz", **arrays)


if __name__ == "__main__":
    {"format_1": write_format_1, "release_0_2_0": write_release_0_2_0}[sys.argv[1]]()
