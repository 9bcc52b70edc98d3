"""Measure the default method, with no settings and no hints, on real images of many fields.

    python benchmarks/fields.py DATA                  # every section
    python benchmarks/fields.py DATA scores --fields glas vnc

DATA holds the directory `fields`, with a directory of images for each. The constants were fitted to
these images. `refit.py` runs the same sections with constants fitted without the field.
"""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from accuracy import plot_worst_cases
from scipy.ndimage import gaussian_filter
from score import Case, compute_class_scores, load_cases, score_labels
from skimage.color import rgb2lab
from sklearn.cluster import KMeans

import napari_texseg as ts
from napari_texseg import synthetic

Scores = dict[str, float]
UNNUMBERED = {"rwtd"}
"""Here a class's number means nothing from one image to the next."""


def load_fields(data: Path) -> dict[str, list[Case]]:
    root = data / "fields"
    return {
        directory.name: list(load_cases(directory.name, root))
        for directory in sorted(root.iterdir())
    }


def average_scores(rows: Iterable[Scores]) -> Scores:
    rows = list(rows)
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: float(np.mean([row[key] for row in rows if key in row])) for key in keys}


def segment_with_kmeans(case: Case) -> np.ndarray:
    """Return k-means labels of CIE Lab or grey values, smoothed with a sigma of 2 pixels."""
    colours = rgb2lab(case.image) if case.image.ndim == 3 else case.image[..., None].astype(float)
    pixels = gaussian_filter(colours, (2, 2, 0)).reshape(-1, colours.shape[-1])
    fitted = KMeans(case.n_classes, n_init=4, random_state=0).fit(pixels[::13])
    return fitted.predict(pixels).reshape(case.image.shape[:2])


def score_with_and_without_count(case: Case, model: ts.TextureModel) -> tuple[float, float]:
    """Return the miou of `model` with the class count given and with it estimated."""
    analysis, given = model.analyse(case.image), min(case.n_classes, model.max_classes)
    return tuple(
        score_labels(case, analysis.labels(model.classes(n)))["miou"] for n in (given, None)
    )


def score_field(images: Sequence[Case]) -> Scores:
    """Score the miou of the default, of the best alternative, and of k-means on colour."""
    rows = []
    for case in images:
        models = ts.alternatives(case.image)
        given, found = np.transpose([score_with_and_without_count(case, model) for model in models])
        row = {"given": given[0], "not given": found[0], "best": given.max()}
        row["k-means"] = score_labels(case, segment_with_kmeans(case))["miou"]
        rows.append(row | {"offered": len(models), "phases": models[0].reading == "phases"})
    return average_scores(rows)


def score_stability(images: Sequence[Case]) -> Scores:
    """Score agreement of class count and labels after a new seed, a 1-pixel shift and a flip."""
    rows = []
    for case in images:
        labels, image = ts.segment(case.image), case.image
        for change, before, after in (
            ("seed", labels, ts.segment(image, settings=ts.Settings(seed=1))),
            ("shift", labels[1:, 1:], ts.segment(image[1:, 1:])),
            ("flip", labels[:, ::-1], ts.segment(image[:, ::-1])),
        ):
            count = 100 * (len(np.unique(before)) == len(np.unique(after)))
            pixels = compute_class_scores(before, after)["accuracy"]
            rows.append({"count": count, "pixels": pixels})
            rows.append({f"{change}: count": count, f"{change}: pixels": pixels})
    return average_scores(rows)


def count_dataset_classes(images: Sequence[Case]) -> int:
    """Return the number of classes that cover at least 1% of the pixels of `images`."""
    sizes = np.bincount(np.concatenate([case.truths[0][case.truths[0] > 0] for case in images]))
    return int((sizes >= 0.01 * sizes.sum()).sum())


def score_class_counts(images: Sequence[Case]) -> Scores:
    """Score the class count of all `images`, of their reverse order, and of copies of one."""
    pixels = [case.image for case in images]
    model, reverse = ts.fit(pixels), ts.fit(pixels[::-1])
    same = 100 * np.mean(model.predict(pixels[0]) == reverse.predict(pixels[0]))
    copies = [ts.fit(pixels[:1] * n).suggested_classes for n in (1, 4, 16)]
    row = {"classes": model.suggested_classes, "reversed": same, "copies: range": np.ptp(copies)}
    if images[0].dataset in UNNUMBERED:
        return row
    return row | {"error": abs(model.suggested_classes - count_dataset_classes(images))}


def generate_dataset(n_textures: int, seed: int) -> list[Case]:
    """Return ten images with `n_textures` textures in total, and one to three in each."""
    rng, size = np.random.default_rng([seed, n_textures]), min(3 - seed % 3, n_textures)
    kinds = rng.permutation(synthetic.textures.KINDS)[:n_textures]
    textures = [128 + 32 * synthetic.generate_texture(kind, (512, 512), rng) for kind in kinds]
    found = []
    for index in range(10):
        own = (np.arange(size) + index) % n_textures
        cut = [synthetic.textures.crop_randomly(textures[i], (256, 256), rng) for i in own]
        image, truth = synthetic.mosaic((256, 256), size, seed + index, textures=cut)
        found.append(Case("generated-directory", "", image, (np.uint8(own + 1)[truth - 1],)))
    return found


def score_synthetic_counts() -> dict[str, Scores]:
    """Score the estimated class count of synthetic datasets."""
    return {
        f"{n} textures": {
            f"directory {seed}": ts.fit(
                [c.image for c in generate_dataset(n, seed)]
            ).suggested_classes
            for seed in range(100, 106)
        }
        for n in (2, 6, 10)
    }


SECTIONS: dict[str, Callable[[Sequence[Case]], Scores]] = {
    "scores": score_field,
    "steadiness": score_stability,
    "counts": score_class_counts,
}


def print_table(title: str | None, rows: Mapping[str, Scores], mean: bool = True) -> None:
    """Print a table with a row for each field, and their mean."""
    overall = average_scores(rows.values())
    print(f"\n## {title}\n{'':12}" + "".join(f"{key:>14}" for key in overall))
    for name, row in (dict(rows) | ({"mean": overall} if mean else {})).items():
        print(
            f"{name:12}" + "".join(f"{row.get(key, np.nan):14.1f}" for key in overall), flush=True
        )


def main() -> None:
    every = (*SECTIONS, "generated", "worst")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=f"from {', '.join(every)} (default: all)")
    parser.add_argument("--fields", nargs="+")
    parser.add_argument("--picture", type=Path, default=Path("worst.png"))
    options = parser.parse_args()
    if unknown := set(options.sections) - set(every):
        parser.error(f"there is no section {', '.join(unknown)}")
    chosen = {n: c for n, c in load_fields(options.data).items() if n in (options.fields or [n])}
    for name in options.sections or every:
        if name == "generated":
            print_table(score_synthetic_counts.__doc__, score_synthetic_counts(), mean=False)
        elif name == "worst":
            found = [(case, ts.segment(case.image)) for each in chosen.values() for case in each]
            results = [
                (score_labels(case, labels)["miou"], "miou", case, labels) for case, labels in found
            ]
            plot_worst_cases(sorted(results, key=lambda result: result[0])[:10], options.picture)
        else:
            print_table(
                SECTIONS[name].__doc__, {n: SECTIONS[name](each) for n, each in chosen.items()}
            )


if __name__ == "__main__":
    main()
