"""Freeze a released model format: small models, each with an image and its predicted labels.

Run this with the release that first wrote the format. It adds missing fixtures, and never
overwrites an existing one.

    python tests/files/make_model_fixture.py tests/files/models/format_N
"""

import json
import sys
from pathlib import Path

import numpy as np

import napari_texseg as ts
from napari_texseg import synthetic


def generate_cases():
    """Yield a name, a model, the image to apply it to, and the keywords of `predict`."""

    def fit_model(image, axes=None, spacing=None, **settings):
        settings = ts.Settings(**{"n_clusters": 12, "match_exposure": True} | settings)
        return ts.fit(image, axes=axes, spacing=spacing, settings=settings)

    grey, truth = synthetic.mosaic((144, 160), 3, seed=1)
    colour, _ = synthetic.mosaic((128, 128), 3, seed=2, colour=True)
    channels, _ = synthetic.dim_channel((64, 80))
    volume, _ = synthetic.volume((64, 48, 48), z_step=2)
    three_classes = {"n_classes": 3}
    volume_keywords = {"axes": "ZYX", "spacing": (2.0, 1.0, 1.0)}
    yield "grey", fit_model(grey, n_clusters=48), grey, {}
    yield "colour", fit_model(colour), colour, three_classes
    yield "many_channels", fit_model(channels, "CYX"), channels, three_classes | {"axes": "CYX"}
    yield "volume", fit_model(volume, **volume_keywords), volume, three_classes | volume_keywords
    yield "paper", ts.fit(grey, settings=ts.Settings.paper()), grey, three_classes
    yield "paper_coarse", ts.fit(grey, settings=ts.Settings.paper(scale=32)), grey, three_classes
    yield "fine_scale", fit_model(colour, scale=5), colour, three_classes
    yield "coarse_scale", fit_model(colour, scale=40), colour, three_classes
    yield "ignoring_orientation", fit_model(colour, rotation_invariant=True), colour, three_classes
    yield "ignoring_brightness", fit_model(colour, ignore_brightness=True), colour, three_classes
    painted = synthetic.dabs(np.array([0, 2, 7, 300])[truth])
    yield "hinted", fit_model(grey).with_hints(grey, painted).rename(7, "Ferrit"), grey, {}
    merged = fit_model(grey).merge([2, 4], 4).rename(1, "Perlit, streifig").recolour(2, "#123456")
    yield "merged_and_renamed", merged.mark_background(3), grey, {}
    yield "another_exposure", fit_model(grey), (0.7 * grey + 20).astype(np.float32), three_classes
    coarser = three_classes | {"spacing": (1.5, 1.5)}
    yield "coarser_pixels", fit_model(grey, spacing=(1, 1)), grey, coarser

    small, small_truth = synthetic.mosaic((96, 96), 3, seed=2, colour=True)
    for reading in ("textures", "regions"):
        yield f"reading_{reading}", fit_model(grey, reading=reading), grey, three_classes
    # The annotation adds a class, and the split gives the learner more leaves than classes.
    corrections = np.where(synthetic.dabs(small_truth) == 1, 9, 0)
    corrected = fit_model(small, reading="textures").with_corrections(small, corrections, 2)
    yield "corrected", corrected.split(2).mark_background(9), small, {}
    named = ts.Raster.of(small, "YXC", (0.5, 0.5), unit="µm", channel_names=["DAPI", "GFP", "Cy5"])
    named_keywords = three_classes | {"axes": "YXC", "spacing": (0.5, 0.5)}
    yield "named_channels", fit_model(named, channels=(0, 2)), small, named_keywords
    # Ties are rare, so use the first of a series of images that has one.
    images = (synthetic.mosaic((96, 96), 3, seed=seed)[0] for seed in range(100))
    tied_image = next(image for image in images if fit_model(image).ties.reading)
    yield "tied_reading", fit_model(tied_image), tied_image, three_classes


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(exist_ok=True)
    for name, model, image, keywords in generate_cases():
        if (output_directory / f"{name}.texseg").exists():
            continue
        model.save(output_directory / f"{name}.texseg")
        classes = model.classes(keywords.get("n_classes"))
        legend = {key: getattr(classes, key) for key in ("ids", "names", "colours", "background")}
        np.savez_compressed(
            output_directory / f"{name}.npz",
            image=image,
            labels=model.predict(image, **keywords),
            uncertainty=model.uncertainty(image, **keywords)[..., ::4, ::4],
            keywords=json.dumps(keywords),
            classes=json.dumps(legend),
        )
