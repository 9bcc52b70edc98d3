"""Measure accuracy with annotations, with the simulated user of `painting.py`.

    python benchmarks/hints.py DATA                     # every section
    python benchmarks/hints.py DATA painting --fields glas vnc --every 2

DATA holds the directories fields, outex and prague. The random forest is slow, so its scores are
stored in the file that --forest names.
"""

import argparse
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import baseline
import numpy as np
import painting
from fields import average_scores
from score import Case, load_cases, sample_strokes, score_labels
from skimage.draw import disk

import napari_texseg as ts

Scores = dict[str, float]
Row = tuple[str, Scores]
Images = list[np.ndarray]


@dataclass
class BenchmarkConfig:
    """The fields, image stride, seed count and settings of a run."""

    data: Path
    names: Sequence[str] | None
    image_stride: int
    seed_count: int
    forest_file: Path
    settings: ts.Settings

    @cached_property
    def fields(self) -> dict[str, list[Case]]:
        found = painting.load_fields(self.data / "fields")
        return {name: found[name] for name in self.names or found}

    @cached_property
    def study_fields(self) -> dict[str, list[Case]]:
        return {name: field for name, field in self.fields.items() if name not in painting.NO_STUDY}


class HintTrainer:
    """The `start` callback of `painting.py`, on the public API. It stores the last model."""

    def __init__(self, settings: ts.Settings) -> None:
        self.settings = settings

    def __call__(self, images: Images) -> Callable[[Images], painting.Predict]:
        self.images, self.cache = images, ts.HintCache()
        self.model = ts.fit(images, settings=self.settings)
        return self.fit_hints

    def fit_hints(self, painted: Images) -> painting.Predict:
        self.hinted = self.model.with_hints(self.images, painted, cache=self.cache)
        return self.create_predictor(painted)

    def create_predictor(self, painted: Images) -> painting.Predict:
        """Return a function that gives the labels of `predict` from cached analyses."""
        hinted = self.hinted

        def predict(index: int) -> np.ndarray:
            tiling = self.cache.tiling(hinted, self.images[index])
            if len(tiling.tiles) > 1:
                return hinted.predict(self.images[index], hints=painted[index])
            return tiling.analyse(tiling.tiles[0]).labels(hinted.classes(), painted[index])

        return predict


def append_mean_row(rows: Iterator[Row]) -> Iterator[Row]:
    seen = []
    for name, scores in rows:
        seen.append(scores)
        yield name, scores
    yield "mean", average_scores(seen)


def score_painting(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the simulated user on single images and on studies, then calibration by decile."""
    tenths = np.zeros((3, 10))

    def generate_rows() -> Iterator[Row]:
        for name, field in config.fields.items():
            painter = HintTrainer(config.settings)
            scores = average_scores(
                [painting.simulate_session(case, painter) for case in field[:: config.image_stride]]
            )
            if name in config.study_fields:
                scores |= painting.score_study(field, painter)
                for case in field[1::2]:
                    tenths[:] += bin_calibration(painter.hinted, case)
            yield name, scores

    yield from append_mean_row(generate_rows())
    for tenth, (pixels, claimed, right) in enumerate(tenths.T):
        if pixels:
            shares = np.array([pixels / tenths[0].sum(), claimed / pixels, right / pixels])
            scores = dict(zip(("pixels", "claimed", "right"), 100 * shares, strict=True))
            yield f"from {tenth / 10}", scores


def bin_calibration(model: ts.TextureModel, case: Case) -> np.ndarray:
    """Return the pixel count, posterior sum and correct count by decile of the top posterior."""
    posteriors, known = model.class_posteriors(case.image), case.truths[0] > 0
    right = (np.take(model.class_ids(), posteriors.argmax(axis=0)) == case.truths[0])[known]
    chance = posteriors.max(axis=0)[known]
    tenth = np.minimum(10 * chance, 9).astype(int)
    return np.array([np.bincount(tenth, weights, 10) for weights in (None, chance, right)])


def score_image_orders(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the simulated user on studies, averaged over the choice of the first image."""

    def score_field(field: list[Case]) -> Scores:
        turned = (
            field[first:] + field[:first] for first in range(0, len(field), config.image_stride)
        )
        return average_scores(
            [painting.score_study(order, HintTrainer(config.settings)) for order in turned]
        )

    yield from append_mean_row(
        (name, score_field(field)) for name, field in config.study_fields.items()
    )


def score_forest(config: BenchmarkConfig) -> Iterator[Row]:
    """Score a random forest with the same simulated user on single images."""
    path = config.forest_file
    known = json.loads(path.read_text()) if path.exists() else {}

    def create_trainer(images: Images) -> Callable[[Images], painting.Predict]:
        features = baseline.compute_forest_features(images[0])
        return lambda painted: lambda _: baseline.predict_forest_labels(features, painted[0])

    def score_case(case: Case) -> Scores:
        if (key := f"{case.dataset}/{case.name}") not in known:
            known[key] = painting.simulate_session(case, create_trainer)
            path.write_text(json.dumps(known))
        return known[key]

    yield from append_mean_row(
        (name, average_scores([score_case(case) for case in field[:: config.image_stride]]))
        for name, field in config.fields.items()
    )


def score_mosaics(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the mosaics with five strokes on each class."""
    for name in ("outex", "prague"):
        rows = [
            score_labels(
                case, ts.segment(case.image, hints=sample_strokes(case), settings=config.settings)
            )
            for case in list(load_cases(name, config.data))[:: config.image_stride]
        ]
        yield name, {"accuracy": average_scores(rows)["accuracy"]}


def paint_disk(painted: np.ndarray, truth: np.ndarray, position: tuple[int, ...]) -> None:
    brush = disk(position, 4, shape=truth.shape)
    painted[brush] = np.where(truth[brush] == truth[position], truth[position], painted[brush])


def score_suggestions(
    config: BenchmarkConfig, rounds: int = 8, points_per_round: int = 3
) -> Iterator[Row]:
    """Score `unseen` after strokes on the first image and 24 at suggested or random positions."""

    def score_unpainted(
        field: list[Case], painter: HintTrainer, rng: np.random.Generator | None
    ) -> float:
        truths, others = [case.truths[0] for case in field[::2]], field[1::2]
        painted = [sample_strokes(field[0]), *map(np.zeros_like, truths[1:])]
        images, cache, model = painter.images[::2], painter.cache, painter.model
        for _ in range(rounds):
            if rng is None:
                hinted = model.with_hints(images, painted, cache=cache)
                proposed = hinted.where_to_paint(
                    images, painted, 20 * points_per_round, cache=cache
                )
                spots = [(place.image, place.position) for place in proposed]
            else:
                chosen = rng.integers(len(images), size=20 * points_per_round)
                spots = [(i, tuple(rng.integers(truths[i].shape))) for i in chosen]
            # The user passes over places that have no truth.
            for index, position in [(i, p) for i, p in spots if truths[i][p]][:points_per_round]:
                paint_disk(painted[index], truths[index], position)
        painter.hinted = model.with_hints(images, painted, cache=cache)
        predict = painter.create_predictor([None] * len(field))
        labels = np.concatenate([predict(i).ravel() for i in range(1, len(field), 2)])
        return painting.compute_miou(
            np.concatenate([case.truths[0].ravel() for case in others]), labels
        )

    def generate_rows() -> Iterator[Row]:
        for name, field in config.study_fields.items():
            (painter := HintTrainer(config.settings))([case.image for case in field])
            chance = [
                score_unpainted(field, painter, np.random.default_rng(s))
                for s in range(config.seed_count)
            ]
            yield (
                name,
                {
                    "proposed": score_unpainted(field, painter, None),
                    "random": float(np.mean(chance)),
                },
            )

    yield from append_mean_row(generate_rows())


def score_corrections(config: BenchmarkConfig) -> Iterator[Row]:
    """Score the miou of an unsupervised result after 0, 5, 10 and 30 corrective strokes."""

    def score_case(case: Case) -> Scores:
        model, cache = ts.fit(case.image, settings=config.settings), ts.HintCache()
        count, truth = min(case.n_classes, model.max_classes), case.truths[0]
        labels = model.predict(case.image, count)
        # The user takes each class on screen for the true one that it overlaps best.
        truth = ts.synthetic.match_labels(labels, truth)
        painted, curve = np.zeros_like(truth), [painting.compute_miou(truth, labels)]
        for _ in range(6):
            painted = painting.add_corrections(truth, labels, painted)
            hinted = model.with_corrections(case.image, painted, count, cache=cache)
            tiling = cache.tiling(hinted, case.image)
            labels = tiling.analyse(tiling.tiles[0]).labels(hinted.classes(), painted)
            curve.append(painting.compute_miou(truth, labels))
        steps = {f"{5 * turn} dabs": curve[turn] for turn in (0, 1, 2, 6)}
        return steps | {"setback": max(0.0, -np.diff(curve).min())}

    yield from append_mean_row(
        (name, average_scores([score_case(case) for case in field[:: config.image_stride]]))
        for name, field in config.fields.items()
    )


SECTIONS = {
    "painting": score_painting,
    "starts": score_image_orders,
    "forest": score_forest,
    "mosaics": score_mosaics,
    "places": score_suggestions,
    "corrections": score_corrections,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
    parser.add_argument("--fields", nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take every n-th single image")
    parser.add_argument("--seeds", type=int, default=3, help="how often to draw random places")
    parser.add_argument("--forest", type=Path, default=Path("forest.json"))
    given = parser.parse_args()
    settings = ts.Settings()
    config = BenchmarkConfig(
        given.data, given.fields, given.every, given.seeds, given.forest, settings
    )
    for section in map(SECTIONS.__getitem__, given.sections or SECTIONS):
        print(f"\n{section.__doc__}")
        for name, scores in section(config):
            cells = (f"{key} {value:5.2f}" for key, value in scores.items())
            print(f"{name:11}", *cells, sep="  ", flush=True)


if __name__ == "__main__":
    main()
