"""Refit the constants that select the mode, order the merges and estimate the class count.

    python benchmarks/refit.py DATA [--rounds 3] [--write]

Each round merges every scene with the latest weights, records the loss of each candidate
merge, and refits to all recorded merges. Then each field and each public set is left out
of the fit in turn, and the library is scored on it with constants that never saw it.
"""

import argparse
import multiprocessing
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import fields
import numpy as np
from accuracy import MOSAICS, score_with_and_without_count
from refit_losses import (
    MOST_CLASSES,
    Options,
    Run,
    Weights,
    fit_count,
    fit_directions,
    fit_order,
    fit_phases,
)
from refit_scenes import PUBLIC, generate_scenes
from score import Case, load_cases, score_labels

import napari_texseg as ts
from napari_texseg.core.image.regions import get_region_shape
from napari_texseg.core.parallel import ignore_progress
from napari_texseg.segmentation.pipeline import find_clusters
from napari_texseg.segmentation.sampling.patches import select_patches
from napari_texseg.segmentation.sampling.survey import survey_for_default_method
from napari_texseg.segmentation.stages.features.image_statistics import ImageStatistics
from napari_texseg.segmentation.stages.grouping import weights
from napari_texseg.segmentation.stages.grouping.cluster_maps import ClusterMaps, stack_padded
from napari_texseg.segmentation.stages.grouping.cluster_statistics import ClusterStatistics
from napari_texseg.segmentation.stages.grouping.merging import MergeLevel, iterate_merge_levels
from napari_texseg.segmentation.stages.grouping.mode_selection import (
    compute_median_statistics,
    compute_mode_margins,
)

IMPORTANCE = {"outex": 8, "prague": 20, "bsds": 6, "generated": 2, "volumes": 2, "parcels": 0.5}
IMPORTANCE |= {
    "generated-single": 2,
    "generated-directory": 6,
    "photographs": 10,
    "prague-single": 0.15,
}
"""Of a scene of each kind, where it is not 1."""
CONSTANTS = ("PHASES", "DIRECTIONS", "ORDER", "COUNT")
READINGS = ("textures", "directions")
CHANGES = (np.s_[:], np.s_[1:, 1:], np.s_[::-1])


@dataclass(frozen=True)
class TrainingView:
    """A scene's clusters in one segmentation mode, and its ground truths, on the coarse grid."""

    scene: int
    reading: str
    importance: float
    coarse: Case
    maps: ClusterMaps
    clusters: ClusterStatistics


def get_metric_name(dataset: str) -> str:
    is_mosaic = dataset.startswith(("outex", "prague")) or dataset.endswith(("single", "directory"))
    return "covering" if dataset == "bsds" else "accuracy" if is_mosaic else "miou"


def survey_scene(scene: Sequence[Case]):
    axes = "ZYX" if scene[0].dataset == "volumes" else None
    return survey_for_default_method(
        [ts.Raster.of(c.image, axes) for c in scene], ts.Settings(), ignore_progress
    )


def build_views(
    index: int, scene: Sequence[Case], cues: ImageStatistics, n_views: int
) -> Iterator[TrainingView]:
    """Return views of the scene: original, shifted, flipped, and in the unselected mode."""
    phases, directions = compute_mode_margins(cues)
    usual, other = READINGS[::-1] if directions > 0 else READINGS
    importance = IMPORTANCE.get(scene[0].dataset, 1) * (0.25 if phases > 0 else 1)
    for reading, change in [*((usual, one) for one in CHANGES[:n_views]), (other, CHANGES[0])]:
        changed = [replace(case, image=case.image[change]) for case in scene]
        look = survey_scene(changed)
        patches, truths = find_clusters(look, reading, ts.Settings(), ignore_progress), []
        cells = [patches[0].grid.cell_shape] * len(look.probes)
        places = select_patches(look.probes, cells, look.normalisation)
        for patch, place in zip(patches, places, strict=True):
            # The first look has put the images in an order of its own.
            case = next(case for case in changed if case.image is look.images[place.image].data)
            sides = zip(
                patch.labelling.coarse_maps.weight.shape[1:],
                get_region_shape(place.region),
                strict=True,
            )
            at = np.ix_(*(((np.arange(n) + 0.5) * end / n).astype(int) for n, end in sides))
            truths.append(
                np.stack([truth[change][place.region][at] for truth in case.truths])[:, None]
            )
        maps = ClusterMaps.from_patches([patch.labelling.coarse_maps for patch in patches])
        yield TrainingView(
            index,
            reading,
            importance * (1 if reading == usual else 0.3),
            Case(scene[0].dataset, "", np.empty(0), tuple(stack_padded(truths, 1))),
            replace(maps, mass=maps.mass.astype(np.float16)),
            ClusterStatistics.from_model(patches[0].predictor.clusters),
        )


def merge_view(view: TrainingView, order: Weights) -> Run:
    """Merge the classes of `view` with the weights `order`, and score each candidate merge."""
    case, maps = view.coarse, replace(view.maps, mass=view.maps.mass.astype(np.float32))
    merges = iterate_merge_levels(maps, view.clusters, 1.25, order, weights.COUNT)
    levels = [level for level in merges if len(level.counts) <= MOST_CLASSES][::-1]
    labels = [0 * levels[0].labels, *(level.labels for level in levels)]
    return Run(
        case.dataset,
        view.scene,
        view.reading,
        view.importance,
        case.n_classes,
        [score_merges(level, case, order) for level in levels if level.statistics],
        [level.merge for level in levels],
        np.array([score_labels(case, found)[get_metric_name(case.dataset)] for found in labels]),
    )


def score_merges(level: MergeLevel, case: Case, order: Weights) -> Options:
    """Return, for each pair of classes, the ground-truth score that its merge would lose."""
    count, harms, max_gains = len(level.counts), [], []
    first, second = np.triu_indices(count, 1)
    for truth in case.truths:
        keys = truth.ravel().astype(int) * count + level.labels.ravel()
        table = np.bincount(keys, minlength=(int(truth.max()) + 1) * count).reshape(-1, count)[1:]
        if get_metric_name(case.dataset) == "miou":  # which makes more of small classes
            table = table / np.maximum(table.sum(axis=1, keepdims=True), 0.02 * table.sum()) ** 0.6
        right, after = table.max(axis=0), (table[:, first] + table[:, second]).max(axis=0)
        harms.append((right[first] + right[second] - after) / table.sum())
        max_gains.append(np.minimum(right[first], right[second]) / table.sum())
    harm, max_gain = np.mean(harms, axis=0), np.mean(max_gains, axis=0)
    statistics = {name: matrix[first, second] for name, matrix in level.statistics.items()}
    # People outline objects in photographs, so only classes that touch can be judged there.
    outlines = case.dataset == "bsds"
    judged = statistics["smaller_contact"] > np.log(0.06) if outlines else np.ones(len(harm), bool)
    good = harm <= (0.35 if outlines else 0.15) * max_gain
    by_cost = np.argsort(weights.compute_weighted_sum(statistics, order))
    close = np.r_[by_cost[(good & judged)[by_cost]][:8], by_cost[(~good & judged)[by_cost]][:16]]
    rows = np.stack([statistics[name][close] for name in order], axis=1)
    return Options(rows, good[close], harm[close], (max_gain * good * judged).max())


def compute_phase_gain(case: Case) -> float:
    """Return the gain of the phases mode, averaged over given and estimated counts; none in 3D."""
    if case.dataset == "volumes":
        return 0
    rows = score_with_and_without_count(case, ts.Settings(reading="phases"))
    return np.mean([row[get_metric_name(case.dataset)] for row in rows])


def measure_scene(
    index: int, scene: Sequence[Case], real: set[str]
) -> tuple[list[TrainingView], tuple | None]:
    """Return the views of `scene`, and its entry in `Training.lone` if it is a single image."""
    look, name = survey_scene(scene), scene[0].dataset
    cues = compute_median_statistics(look.probes, look.normalisation, look.scale)
    n_views = 1 if len(scene) > 1 else 3 if name in real else 2 if name in PUBLIC else 1
    lone = (name, cues, compute_phase_gain(scene[0])) if len(scene) == 1 else None
    return list(build_views(index, scene, cues, n_views)), lone


def map_processes(work: Callable, jobs: Sequence[tuple], chunk: int = 4) -> list:
    """Return ``work(*job)`` for each job, from processes that inherit the current weights."""
    with multiprocessing.get_context("fork").Pool() as pool:
        return pool.starmap(work, jobs, chunk)


@dataclass
class Training:
    """The training data. `lone` has each single image's dataset, statistics and phase gain."""

    fields: set[str]
    views: list[TrainingView]
    lone: dict[int, tuple[str, ImageStatistics, float]]
    runs: list[Run]

    @classmethod
    def of(cls, data: Path) -> Training:
        training = cls(real := set(fields.load_fields(data)), [], {}, [])
        jobs = [(index, scene, real) for index, scene in enumerate(generate_scenes(data))]
        for index, (views, lone) in enumerate(map_processes(measure_scene, jobs)):
            training.views += views
            training.lone |= {index: lone} if lone else {}
        return training

    def fit(self, without: str | None = None) -> None:
        """Set the library's weights to those fitted on all datasets except `without`."""
        runs = [run for run in self.runs if run.dataset.split("-")[0] != without]
        latest = runs[-sum(v.coarse.dataset.split("-")[0] != without for v in self.views) :]
        weights.ORDER.update(fit_order(runs, weights.ORDER))
        weights.COUNT.update(fit_count(latest, weights.ORDER, weights.COUNT))
        found: dict[int, dict[str, list[float]]] = {}
        for run in runs:
            outcome = run.compute_outcome(weights.COUNT)[:2]
            found.setdefault(run.scene, {}).setdefault(run.reading, []).extend(outcome)
        lone = [(*self.lone[index], found[index]) for index in self.lone if index in found]
        names, seen, phases, by_texture = zip(*lone, strict=True)
        cues = ImageStatistics(*np.transpose(seen))
        is_real = np.isin(names, [*self.fields, *PUBLIC])
        textures, directions = (
            np.array([np.mean(scores[name]) for scores in by_texture]) for name in READINGS
        )
        gain = np.where(is_real, 1, 0.3) * (phases - (textures + directions) / 2)
        # Missing plain phases counts double: a user could have had them from k-means.
        weights.PHASES.update(fit_phases(cues, gain + np.maximum(gain, 0), weights.PHASES))
        # Generated textures hardly bend, and people outline photographs by their objects.
        counted = np.isin(names, [*self.fields, *MOSAICS]) & (compute_mode_margins(cues)[0] <= 0)
        gain = counted * (directions - textures)
        weights.DIRECTIONS.update(fit_directions(cues, gain, weights.DIRECTIONS))


def write_weights() -> None:
    path = Path(weights.__file__)
    text = path.read_text(encoding="utf-8")
    for name in CONSTANTS:
        rows = "".join(f'    "{key}": {v:.5g},\n' for key, v in getattr(weights, name).items())
        text = re.sub(name + r" = \{.*?\}", f"{name} = {{\n{rows}}}", text, flags=re.DOTALL)
    path.write_text(text, encoding="utf-8")


def score_held_out_field(name: str, constants: list[Weights], data: Path) -> list[fields.Scores]:
    """Score the field or dataset `name` with `constants`, and return one row for each table."""
    for table, values in zip(CONSTANTS, constants, strict=True):
        getattr(weights, table).update(values)
    if name not in PUBLIC:
        return [section(fields.load_fields(data)[name]) for section in fields.SECTIONS.values()]
    both = zip(
        *(score_with_and_without_count(case, ts.Settings()) for case in load_cases(name, data)),
        strict=True,
    )
    given, found = (fields.average_scores(each)[get_metric_name(name)] for each in both)
    return [{"given": given, "not given": found}]


def report_cross_validation(training: Training, data: Path) -> None:
    names, jobs = [*fields.load_fields(data), *PUBLIC], []
    for name in names:
        training.fit(without=name)
        jobs.append((name, [dict(getattr(weights, table)) for table in CONSTANTS], data))
    rows = dict(zip(names, map_processes(score_held_out_field, jobs, 1), strict=True))
    public = {name: rows.pop(name)[0] for name in PUBLIC}
    for index, section in enumerate(fields.SECTIONS.values()):
        fields.print_table(section.__doc__, {name: found[index] for name, found in rows.items()})
    fields.print_table("The public sets", public, mean=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "data", type=Path, help="the directory that holds the public sets and fields"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--write", action="store_true", help="replace the package's constants")
    options = parser.parse_args()
    training = Training.of(options.data)
    for done in range(1, options.rounds + 1):
        training.runs += map_processes(merge_view, [(v, weights.ORDER) for v in training.views])
        training.fit()
        print(f"Round {done} of {options.rounds} is done.", flush=True)
    if options.write:
        write_weights()
    report_cross_validation(training, options.data)


if __name__ == "__main__":
    main()
