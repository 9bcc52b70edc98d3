"""Measure the coverage and the width of the 95% confidence intervals.

`python benchmarks/intervals.py fields DATA` spot-checks the labels that the simulated user of
painting.py leaves on each real field. `python benchmarks/intervals.py groups` draws specimens from
known populations, and checks the summary by group.
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import painting
from fields import average_scores
from hints import HintTrainer, append_mean_row
from score import Case

import napari_texseg as ts

Row = tuple[str, dict[str, float]]

# Dirichlet weights of the three classes' shares, in the two groups.
POPULATIONS = {
    "alike": ([30, 20, 10], [20, 30, 10]),
    "varied": ([3, 2, 1], [1.5, 3, 1.5]),
    "rare class": ([12, 7, 1], [10, 8, 2]),
    "unequal spread": ([50, 30, 20], [2, 2, 1]),
}


def compute_study_labels(field: Sequence[Case], cache: Path | None) -> list[np.ndarray]:
    """Return the labels of `field` after a simulated study, read from `cache` if present."""
    if cache and cache.exists():
        return list(np.load(cache).values())
    labels, _ = painting.simulate_study(field, HintTrainer(ts.Settings()))
    if cache:
        cache.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(cache, *labels)
    return labels


def check_field(
    truths: list[np.ndarray], labels: list[np.ndarray], n_points: int, seeds: int
) -> dict[str, float]:
    labels = [found * (truth > 0) for truth, found in zip(truths, labels, strict=True)]
    truth, found = (np.concatenate([a[a > 0] for a in arrays]) for arrays in (truths, labels))
    true_shares, raw = (np.bincount(a, minlength=256) / truth.size for a in (truth, found))
    ids, accuracy = np.flatnonzero(true_shares), np.mean(truth == found)
    plain = 2 * 1.96 * np.sqrt(true_shares * (1 - true_shares) / n_points)
    rows = []
    for seed in range(seeds):
        check = ts.spot_check(labels, n_points, seed)
        table = check.report([truths[image][y, x] for image, y, x in check.points])
        share, low, high = (
            np.bincount(table["class"], table[name], 256)
            for name in ("share", "share_low", "share_high")
        )
        rows.append(
            {
                "held": 100 * np.mean(((low <= true_shares) & (true_shares <= high))[ids]),
                "width": (high - low)[ids].sum() / plain.sum(),
                "error": 50 * np.abs(share - true_shares).sum(),
                "raw_error": 50 * np.abs(raw - true_shares).sum(),
                "accuracy_held": 100
                * (table["accuracy_low"][0] <= accuracy <= table["accuracy_high"][0]),
            }
        )
    return average_scores(rows)


def evaluate_real_fields(options: argparse.Namespace) -> Iterator[Row]:
    for name, field in painting.load_fields(options.data / "fields").items():
        if name not in painting.NO_STUDY:
            labels = compute_study_labels(field, options.cache and options.cache / f"{name}.npz")
            truths = [case.truths[0] for case in field]
            yield name, check_field(truths, labels, options.points, options.seeds)


def generate_specimen(
    weights: Sequence[float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ground truth and labels of one image with a random size and confusion rates."""
    side = rng.integers(30, 60)
    truth = rng.choice(3, (side, side), p=rng.dirichlet(weights))
    wrong = rng.random(truth.shape) < rng.uniform(0.05, 0.35)
    mistakes = rng.choice(3, truth.shape, p=rng.dirichlet([4, 1, 1]))
    return truth + 1, np.where(wrong, mistakes, truth) + 1


def check_groups(population: Sequence, n: int, n_points: int, seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, n])
    images = (generate_specimen(weights, rng) for weights in population for _ in range(n))
    truths, labels = zip(*images, strict=True)
    check = ts.spot_check(labels, n_points, seed)
    check = check.with_answers([truths[image][y, x] for image, y, x in check.points])
    tables = [ts.measure(image, image) for image in labels]
    summary = ts.summarise(tables, np.repeat(["a", "b"], n), check=check)
    shares = [np.bincount(truth.ravel(), minlength=4)[1:] / truth.size for truth in truths]
    means = {
        "images": np.reshape(shares, (2, n, 3)).mean(axis=1),
        "material": population / np.sum(population, axis=1, keepdims=True),
    }
    row = {}
    for kind, (a, b) in means.items():
        for name, table, true in (
            (kind, summary.groups, np.concatenate([a, b])),
            (f"{kind}_difference", summary.differences, b - a),
        ):
            low, high = table[f"{kind}_low"], table[f"{kind}_high"]
            row[name] = 100 * np.mean((low <= true) & (true <= high))
    width = summary.groups["material_high"] - summary.groups["material_low"]
    return row | {"material_width": 100 * width.mean()}


def evaluate_simulated_groups(options: argparse.Namespace) -> Iterator[Row]:
    for (name, population), n in itertools.product(POPULATIONS.items(), (3, 5, 10)):
        rows = [check_groups(population, n, options.points, seed) for seed in range(options.seeds)]
        yield f"{name}, {n} a group", average_scores(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", choices=("fields", "groups"))
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument(
        "--cache", type=Path, help="a directory in which to keep the fields' labels"
    )
    parser.add_argument("--points", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=200)
    options = parser.parse_args()
    if options.section == "fields" and options.data is None:
        parser.error("fields needs the directory of data")

    section = evaluate_real_fields if options.section == "fields" else evaluate_simulated_groups
    for title, row in append_mean_row(section(options)):
        print(f"{title:28}", *(f" {key} {value:.3g}" for key, value in row.items()), flush=True)


if __name__ == "__main__":
    main()
