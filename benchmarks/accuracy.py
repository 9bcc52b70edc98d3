"""Measure accuracy on the public data sets and on generated scenes.

    python benchmarks/accuracy.py DATA                  # every section
    python benchmarks/accuracy.py DATA sets seeds --sets prague --every 4

DATA holds the directories outex, prague, uhcs, metaldam and bsds, as `score.load_cases` reads them.
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import baseline
import numpy as np
from score import (
    Case,
    compute_class_scores,
    compute_iou,
    count_overlaps,
    load_cases,
    score_labels,
    summarise_scores,
)
from skimage.segmentation import mark_boundaries
from skimage.transform import resize

import napari_texseg as ts
from napari_texseg import synthetic

SETS = ("outex", "prague", "uhcs", "metaldam", "bsds")
MOSAICS = ("outex", "prague")
ZEBRAS = "253027"
Scores = dict[str, float]
Row = tuple[str, Scores]


@dataclass(frozen=True)
class BenchmarkConfig:
    """The datasets, image stride and seed count of a run."""

    data: Path
    sets: tuple[str, ...]
    image_stride: int
    seed_count: int
    figure_path: Path

    def load_datasets(self, names: Iterable[str] = SETS) -> Iterator[tuple[str, list[Case]]]:
        for name in names:
            if name in self.sets:
                yield name, list(load_cases(name, self.data))[:: self.image_stride]


def score_with_and_without_count(case: Case, settings: ts.Settings) -> tuple[Scores, Scores]:
    enough = max(settings.n_clusters, case.n_classes)  # as in the baseline
    model = ts.fit(case.image, settings=replace(settings, n_clusters=enough))
    count = min(case.n_classes, model.max_classes)
    return score_labels(case, model.predict(case.image, count)), score_labels(
        case, model.predict(case.image)
    )


def score_dataset(title: str, images: list[Case], settings: ts.Settings) -> Iterator[Row]:
    given, free = zip(
        *(score_with_and_without_count(case, settings) for case in images), strict=True
    )
    yield f"{title}, count given", summarise_scores(given)
    yield f"{title}, count not given", summarise_scores(free)


def score_default_method(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the default method on each dataset."""
    for name, images in config.load_datasets():
        yield from score_dataset(name, images, ts.Settings())


def score_paper_method(config: BenchmarkConfig) -> Iterator[Row]:
    """Score Manduchi's original method on each dataset."""
    for name, images in config.load_datasets():
        yield from score_dataset(name, images, ts.Settings.paper())


def score_baseline(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the baseline implementation on Outex (slow)."""
    for name, images in config.load_datasets(["outex"]):
        yield (
            name,
            summarise_scores(
                [score_labels(c, baseline.segment(c.image, c.n_classes)) for c in images]
            ),
        )


def score_upscaled(config: BenchmarkConfig) -> Iterator[Row]:
    """Score mosaics that are upscaled by a factor of 2."""

    def upscale_case(case: Case) -> Case:
        shape = [2 * length for length in case.image.shape[:2]]
        image = resize(case.image, shape, order=3, preserve_range=True).round()
        truths = tuple(truth.repeat(2, 0).repeat(2, 1) for truth in case.truths)
        return replace(case, image=image.astype(case.image.dtype), truths=truths)

    for name, images in config.load_datasets(MOSAICS):
        yield from score_dataset(name, [upscale_case(case) for case in images], ts.Settings())


def score_rotated(config: BenchmarkConfig) -> Iterator[Row]:
    """Score mosaics that are rotated by 90°."""
    for name, images in config.load_datasets(MOSAICS):
        images = [
            replace(case, image=np.rot90(case.image), truths=tuple(map(np.rot90, case.truths)))
            for case in images
        ]
        yield from score_dataset(name, images, ts.Settings())


def build_zebra_mask(case: Case) -> np.ndarray:
    """Return the mask of pixels that most ground truths of `case` put in a high-contrast region."""
    grey = case.image.mean(axis=-1)
    contrast = np.hypot(*np.gradient(grey))
    votes = []
    for truth in case.truths:
        means = np.bincount(truth.ravel(), contrast.ravel()) / np.bincount(truth.ravel()).clip(1)
        votes.append(means[truth] > 1.25 * contrast.mean())
    return np.mean(votes, axis=0) > 0.5


def score_zebras(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the zebras against the background, with 2 classes."""
    case = next(case for case in load_cases("bsds", config.data) if case.name == ZEBRAS)
    outline = build_zebra_mask(case)
    small = resize(case.image, (148, 222)), resize(outline, (148, 222), order=0)
    for title, settings, (image, truth), bar in (
        ("paper, 148 x 222", ts.Settings.paper(), small, 0.7),
        ("default, full size", ts.Settings(), (case.image, outline), 0.75),
    ):
        ious = []
        for seed in range(config.seed_count):
            # The default draws nothing at random, so its origin is moved as well.
            part = np.s_[seed:, seed:] if settings.method == "default" else np.s_[:]
            labels = ts.segment(image[part], 2, settings=replace(settings, seed=seed))
            ious.append(compute_iou(count_overlaps(truth[part] + 1, labels))[1].max())
        passed = {f"seeds of {config.seed_count} from {bar} up": np.sum(np.array(ious) >= bar)}
        yield title, {"median iou": np.median(ious), "least": min(ious)} | passed


def list_texture_sets(config: BenchmarkConfig) -> dict[str, object]:
    """Return sets of three textures: photographs, then None for each seeded synthetic set."""
    generated = {f"generated {seed}": None for seed in range(1, min(config.seed_count, 5))}
    return {"photographs": ("grass", "gravel", "brick")} | generated


def score_checkerboard(config: BenchmarkConfig) -> Iterator[Row]:
    """Score a checkerboard of 16 squares and 3 textures, with the class count estimated."""
    for seed, (title, textures) in enumerate(list_texture_sets(config).items()):
        image, truth = synthetic.board(seed=seed, textures=textures)
        model = ts.fit(image)
        accuracy = compute_class_scores(truth, model.predict(image))["accuracy"]
        yield title, {"accuracy": accuracy, "classes": model.suggested_classes}


def score_thin_band(config: BenchmarkConfig) -> Iterator[Row]:
    """Score islands and a 24-pixel band on a background, with the class count estimated."""
    for seed, (title, textures) in enumerate(list_texture_sets(config).items()):
        image, truth = synthetic.plain(seed=seed, textures=textures)
        labels = ts.segment(image)
        table = count_overlaps(truth, labels)
        found = table.sum(0)[compute_iou(table)[2].argmax()] / table[2].sum()
        miou = compute_class_scores(truth, labels)["miou"]
        yield title, {"miou": miou, "band area / true": found, "classes": table.shape[1]}


def score_synthetic_mosaics(config: BenchmarkConfig) -> Iterator[Row]:
    """Score synthetic mosaics with thin regions and repeated textures."""
    for title, colour in (("grey", False), ("colour", True)):
        scenes = [
            synthetic.mosaic(n_classes=3 + s % 6, seed=s, colour=colour)
            for s in range(config.seed_count)
        ]
        images = [Case("generated", "", image, (truth,)) for image, truth in scenes]
        yield from score_dataset(title, images, ts.Settings())


def score_volume(config: BenchmarkConfig) -> Iterator[Row]:
    """Score a volume of three textures, of which two differ only along Z."""
    for step in (1, 4):
        image, truth = synthetic.volume(z_step=step)
        model = ts.fit(image, axes="ZYX", spacing=(step, 1, 1))
        labels = model.predict(image, 3, axes="ZYX", spacing=(step, 1, 1))
        accuracy = 100 * synthetic.agreement(truth, labels)
        yield f"{image.shape}", {"accuracy": accuracy, "suggested": model.suggested_classes}


def score_multichannel(config: BenchmarkConfig) -> Iterator[Row]:
    """Score regions that differ only in one low-intensity channel."""
    for count in (6, 40):
        image, truth = synthetic.dim_channel(n_channels=count)
        labels = ts.segment(image, 3, axes="CYX")
        yield f"{count} channels", {"accuracy": 100 * synthetic.agreement(truth, labels)}


def score_rare_texture(config: BenchmarkConfig) -> Iterator[Row]:
    """Score a texture that covers 2% of a 4096 x 4096 image, with the class count estimated."""
    y, x = np.indices((4096, 4096), sparse=True)
    truth = np.where(x + 300 * np.sin(y / 500) < 2200, np.uint8(1), np.uint8(2))
    truth[np.pi * ((y - 2900) ** 2 + (x - 1100) ** 2) < 0.02 * truth.size] = 3
    for seed, (title, textures) in enumerate(list_texture_sets(config).items()):
        table = count_overlaps(
            truth, ts.segment(synthetic.paint(truth, seed, textures=textures)[0])
        )
        yield title, {"its iou": compute_iou(table)[2].max(), "classes": table.shape[1]}


def score_uncertainty(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the error rate of the most uncertain decile of pixels, relative to the overall rate."""
    for name, images in config.load_datasets(["prague"]):
        rates = []
        for case in images:
            model, truth = ts.fit(case.image), case.truths[0]
            count = min(case.n_classes, model.max_classes)
            wrong = (
                synthetic.match_labels(truth, model.predict(case.image, count)) != truth
            ).ravel()
            order = model.uncertainty(case.image, count).argsort(axis=None, kind="stable")
            rates.append((wrong[order[-len(order) // 10 :]].mean(), wrong.mean()))
        top, overall = np.transpose(rates)
        yield name, {"pooled": top.sum() / overall.sum(), "mean of images": np.mean(top / overall)}


def perturb_illumination(image: np.ndarray) -> dict[str, np.ndarray]:
    pixels = np.atleast_3d(image).astype(np.float32)
    ramp = np.linspace(1, 0.7, image.shape[1])[:, None]
    changes = {"gain 0.7": 0.7 * pixels, "gain 1.4": 1.4 * pixels, "ramp": ramp * pixels}
    changes["offset"] = pixels + pixels.std()
    changes["cast"] = pixels * (1.15, 1, 0.8)[: pixels.shape[-1]]
    return {title: changed.reshape(image.shape) for title, changed in changes.items()}


def score_exposure_invariance(config: BenchmarkConfig) -> Iterator[Row]:
    """Score label agreement after illumination changes and after cropping to half the width."""
    for name, images in config.load_datasets():
        rows = []
        for case in images:
            model = ts.fit(case.image, settings=ts.Settings(match_exposure=True))
            labels, half = model.predict(case.image), np.s_[:, : case.image.shape[1] // 2]
            same = {
                k: model.predict(v) == labels for k, v in perturb_illumination(case.image).items()
            }
            same["half"] = model.predict(case.image[half]) == labels[half]
            rows.append({title: 100 * pixels.mean() for title, pixels in same.items()})
        yield name, summarise_scores(rows) | {"least": min(min(row.values()) for row in rows)}


def score_tile_consistency(config: BenchmarkConfig) -> Iterator[Row]:
    """Score label agreement between a region with its halo and the full image."""
    rng = np.random.default_rng(0)
    for name, images in config.load_datasets():
        same = []
        for case in images:
            model = ts.fit(case.image)
            starts = rng.integers(np.array(case.image.shape[:2]) - 101).tolist()
            region = tuple(slice(start, start + 101) for start in starts)
            part = model.analyse(case.image, region=region).labels(model.classes())
            same.append(100 * np.mean(part == model.predict(case.image)[region]))
        yield name, {"mean": np.mean(same), "least": min(same)}


def report_worst_cases(config: BenchmarkConfig) -> Iterator[Row]:
    """Plot the ten lowest scores across the datasets, with the class count estimated."""
    chosen, results = list(config.load_datasets()), []
    for name, images in chosen:
        measure = {"bsds": "covering", "uhcs": "miou", "metaldam": "miou"}.get(name, "accuracy")
        found = [(case, ts.segment(case.image)) for case in images]
        scored = [
            (score_labels(case, labels)[measure], measure, case, labels) for case, labels in found
        ]
        results += sorted(scored, key=lambda result: result[0])[: 10 // len(chosen)]
    plot_worst_cases(results, config.figure_path)
    for value, measure, case, _ in results:
        yield f"{case.dataset} {case.name}", {measure: value}


def plot_worst_cases(results: list[tuple[float, str, Case, np.ndarray]], picture: Path) -> None:
    """Plot each image of `results` with its ground truth, above its predicted labels."""
    from matplotlib.figure import Figure

    figure = Figure((20, 15), layout="constrained")
    panels = iter(figure.subplots(4, 5).reshape(2, 2, 5).transpose(0, 2, 1).reshape(10, 2))
    for value, measure, case, labels in results:
        above, below = next(panels)
        above.imshow(mark_boundaries(case.image, case.truths[0], mode="thick"))
        above.set(title=f"{case.dataset} {case.name}, with its truth", xticks=[], yticks=[])
        below.imshow(labels, cmap="tab20", vmin=0.5, vmax=20.5, interpolation="nearest")
        below.set(title=f"{measure} {value:.1f}", xticks=[], yticks=[])
    figure.savefig(picture)


SECTIONS = {
    "sets": score_default_method,
    "paper": score_paper_method,
    "enlarged": score_upscaled,
    "turned": score_rotated,
    "zebras": score_zebras,
    "board": score_checkerboard,
    "band": score_thin_band,
    "generated": score_synthetic_mosaics,
    "volume": score_volume,
    "channels": score_multichannel,
    "rare": score_rare_texture,
    "uncertainty": score_uncertainty,
    "exposure": score_exposure_invariance,
    "locality": score_tile_consistency,
    "worst": report_worst_cases,
    "stock": score_baseline,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name:12} {section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help="from the list below (default: all)")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument(
        "--every", dest="image_stride", type=int, default=1, help="use every n-th image"
    )
    parser.add_argument(
        "--seeds", dest="seed_count", type=int, default=10, help="maximum seed count"
    )
    parser.add_argument("--picture", dest="figure_path", type=Path, default=Path("worst.png"))
    options = vars(parser.parse_args())
    names = options.pop("sections") or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(unknown)}; --help lists them")
    for name in names:
        print(f"\n## {SECTIONS[name].__doc__}")
        for title, scores in SECTIONS[name](BenchmarkConfig(**options)):
            figures = "  ".join(f"{key} {value:.4g}" for key, value in scores.items())
            print(f"{title:28} {figures}", flush=True)


if __name__ == "__main__":
    main()
