"""Draw the paper's figure for any image: clusters, 2, 3 and 4 classes, and ΔD.

    python scripts/paper_figure.py photo.jpg --width 222 --output figure.png

It needs matplotlib, which the "benchmarks" extra installs.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage.transform import rescale

import napari_texseg as ts


def read_first_plane(path: Path | None) -> np.ndarray:
    """Return the first plane of `path` as grey or RGB, averaging any other channels."""
    raster = ts.io.read_image(path).raster if path else ts.Raster.of(ts.samples.striped_scene())
    region = (
        (slice(0, 1), *raster.full_region[1:]) if len(raster.shape) == 3 else raster.full_region
    )
    pixels = raster.read_region(0, region)[0].reshape(-1, *raster.shape[-2:]).astype(np.float32)
    return np.moveaxis(pixels, 0, -1) if raster.is_colour else pixels.mean(axis=0)


def draw_figure(image: np.ndarray, settings: ts.Settings) -> Figure:
    model = ts.fit(image, settings=settings)
    analysis = model.analyse(image)
    figure = Figure((13, 7), layout="constrained")
    photo, *maps, plot = figure.subplots(2, 3).ravel()
    low, high = np.nanmin(image), np.nanmax(image)
    photo.imshow((image - low) / ((high - low) or 1), cmap="gray")
    photo.set(title="(a) Image", xticks=[], yticks=[])

    labels = {f"(b) {model.n_clusters} clusters": analysis.get_cluster_labels()}
    for letter, count in zip("cde", range(2, model.max_classes + 1), strict=False):
        labels[f"({letter}) {count} classes"] = analysis.labels(model.classes(count))
    for panel, (title, values) in zip(maps, labels.items(), strict=False):
        panel.imshow((values - 1) % 10, cmap="tab10", vmin=-0.5, vmax=9.5, interpolation="nearest")
        panel.set(title=title, xticks=[], yticks=[])

    counts = model.max_classes - 1 - np.arange(len(model.merges))
    plot.plot(counts, [merge.cost for merge in model.merges], "o-")
    plot.set(title="(f) Loss of descriptiveness", xlabel="Classes left", ylabel="ΔD", xticks=counts)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path, nargs="?", help="default: the striped sample")
    parser.add_argument("--output", type=Path, default=Path("paper_figure.png"))
    parser.add_argument("--width", type=int, help="resize first; the paper's image is 222 wide")
    parser.add_argument("--sigma", type=float, default=ts.Settings.paper().sigma)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    image = read_first_plane(options.image)
    if options.width:
        channel_axis = -1 if image.ndim == 3 else None
        image = rescale(image, options.width / image.shape[1], channel_axis=channel_axis)
    settings = ts.Settings.paper(sigma=options.sigma, seed=options.seed)
    draw_figure(image, settings).savefig(options.output)


if __name__ == "__main__":
    main()
