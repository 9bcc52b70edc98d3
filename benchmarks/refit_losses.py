"""The loss functions and optimisers that fit the weights."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, softmax

from napari_texseg.segmentation.stages.features.image_statistics import ImageStatistics
from napari_texseg.segmentation.stages.grouping.merging import compute_merge_cost
from napari_texseg.segmentation.stages.grouping.mode_selection import (
    compute_phase_limit_margin,
    compute_phase_terms,
)
from napari_texseg.segmentation.stages.grouping.tree import compute_cumulative_gains
from napari_texseg.segmentation.stages.grouping.weights import compute_weighted_sum

Weights = dict[str, float]
MOST_CLASSES = 16
_SERIOUS = 0.04
"""A mistake that costs this part of the image counts once."""
_UNSTEADY = 20
"""How many points of score it is worth that two views of an image get the same count."""


@dataclass(frozen=True)
class Options:
    """The top-ranked candidate merges at one level: their statistics, correctness and loss.

    `max_gain` is the image fraction that the best correct merge would correct.
    """

    statistics: np.ndarray
    good: np.ndarray
    harm: np.ndarray
    max_gain: float


@dataclass(frozen=True)
class Run:
    """One merge sequence of a view. The last three fields are ordered by ascending class count."""

    dataset: str
    scene: int
    reading: str
    importance: float
    n_classes: int
    options: list[Options]
    merges: list[dict[str, float] | None]
    scores: np.ndarray

    def compute_outcome(self, count: Weights) -> tuple[float, float, int]:
        """Return the scores with the class count given and estimated, and the count error."""
        found = compute_cumulative_gains(
            [compute_merge_cost(merge, count) for merge in self.merges[::-1]]
        ).argmax()
        given = min(self.n_classes, len(self.scores)) - 1
        return self.scores[given], self.scores[found], abs(found + 1 - self.n_classes)


def fit_order(runs: Sequence[Run], start: Weights) -> Weights:
    """Fit merge-order weights so that a correct merge costs less than others and than stopping."""
    levels = [options for run in runs for options in run.options]
    importance = np.array([run.importance for run in runs for _ in run.options]) / len(runs) * 600
    level = np.repeat(np.arange(len(levels)), [len(options.good) for options in levels])
    good = np.concatenate([options.good for options in levels])
    harm = np.concatenate([options.harm for options in levels])
    blame = np.where(good, 1, np.minimum(harm / _SERIOUS, 3))
    should_stop = np.array([not options.good.any() for options in levels])
    max_gains = np.array([options.max_gain for options in levels])
    stop_blame = np.where(should_stop, 1, 0.5 * np.minimum(max_gains / _SERIOUS, 3))
    importance *= np.where(should_stop, 0.5, 1)

    def compute_loss(costs: np.ndarray) -> tuple[float, np.ndarray]:
        odds = np.exp(np.clip(-costs, -40, 40))
        every = np.bincount(level, odds * blame, len(levels)) + stop_blame
        right = np.bincount(level, odds * good, len(levels)) + should_stop
        # A softened log loss, so that levels with no right answer in reach do not steer the fit.
        hope = importance * (right / every) ** 0.15
        slope = odds * (good * (hope / right)[level] - blame * (hope / every)[level])
        return (importance - hope).sum() / 0.15, slope

    rows = np.vstack([options.statistics for options in levels])
    # The cost of stopping is fitted too, but the order has no use for it.
    stop = {"constant": -np.median(rows @ list(start.values()))}
    found = _minimise_loss(compute_loss, np.c_[rows, np.ones(len(rows))], start | stop, penalty=1)
    return {name: found[name] for name in start}


def fit_count(runs: Sequence[Run], order: Weights, start: Weights) -> Weights:
    """Fit class-count weights that maximise the expected score and agree across views."""
    rows = np.zeros((len(runs), MOST_CLASSES - 1, len(start)))
    fixed, regrets = np.full(rows.shape[:2], -50.0), np.zeros((len(runs), MOST_CLASSES))
    for index, run in enumerate(runs):
        for depth, merge in enumerate(run.merges):
            fixed[index, depth] = 0 if merge else compute_merge_cost(None, start)
            if merge:
                merge = merge | {"order": compute_weighted_sum(merge, order)}
                rows[index, depth] = [merge[name] for name in start]
        # People outline objects in photographs, so there the count has no true value.
        errors = np.abs(np.arange(len(run.scores)) + 1 - run.n_classes) * (run.dataset != "bsds")
        regrets[index, : len(errors)] = (run.scores - errors).max() - (run.scores - errors)
    importance = np.array([run.importance for run in runs])[:, None] / sum(
        r.importance for r in runs
    )
    views = [(run.scene, run.reading) for run in runs]
    like = np.flatnonzero([a == b for a, b in pairwise(views)])
    pull = (
        _UNSTEADY * importance[like] * [[runs[i].dataset not in ("bsds", "prague")] for i in like]
    )

    def compute_loss(gains: np.ndarray) -> tuple[float, np.ndarray]:
        odds = softmax(np.pad(fixed + gains, ((0, 0), (1, 0))).cumsum(axis=1), axis=1)
        costs = importance * regrets
        value = (odds * costs).sum() - (pull * odds[like] * odds[like + 1]).sum()
        costs[like] -= pull * odds[like + 1]
        costs[like + 1] -= pull * odds[like]
        slope = odds * (costs - (odds * costs).sum(axis=1, keepdims=True))
        return value, slope[:, ::-1].cumsum(axis=1)[:, -2::-1]

    return _minimise_loss(compute_loss, rows, start, penalty=5e-3)


def fit_phases(cues: ImageStatistics, gain: np.ndarray, start: Weights) -> Weights:
    """Fit a logistic regression, with each scene weighted by the absolute value of its `gain`.

    `cues` has arrays over the scenes. Scenes that a fixed limit rejects have zero weight.
    """
    terms, sign = compute_phase_terms(cues), np.sign(gain)
    max_gains = np.abs(gain) * (compute_phase_limit_margin(cues) > 0)
    max_gains /= max_gains.sum()

    def compute_loss(odds: np.ndarray) -> tuple[float, np.ndarray]:
        return max_gains @ np.logaddexp(0, -sign * odds), -max_gains * sign * expit(-sign * odds)

    return _minimise_loss(
        compute_loss, np.stack([terms[name] for name in start], axis=1), start, penalty=1e-3
    )


def fit_directions(cues: ImageStatistics, gain: np.ndarray, names: Collection[str]) -> Weights:
    """Fit the thresholds above which orientation features gain the most.

    The thresholds are soft, so that none is determined by a single scene.
    """
    values = np.array([getattr(cues, name) for name in names]) + 1e-9

    def compute_total_gain(limits: tuple[float, ...]) -> float:
        return float(gain @ expit(np.log(values.T / limits).max(axis=1) / 0.1))

    tried = product(*(np.quantile(row, np.linspace(0.1, 0.95, 35)).tolist() for row in values))
    return dict(zip(names, max(tried, key=compute_total_gain), strict=True))


def _minimise_loss(
    compute_loss: Callable[[np.ndarray], tuple[float, np.ndarray]],
    rows: np.ndarray,
    start: Weights,
    penalty: float,
) -> Weights:
    """Return weights for the last axis of `rows`, with a ridge penalty on each term."""
    flat, first = rows.reshape(-1, len(start)), np.array(list(start.values()))
    used, is_constant = flat.any(axis=1), np.array([name == "constant" for name in start])
    centre = np.where(is_constant, 0, flat[used].mean(axis=0))
    unit = np.where(is_constant, 1, flat[used].std(axis=0) + 1e-3)
    standard = (flat - centre) / unit * used[:, None]

    def compute_objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = compute_loss((standard @ weights).reshape(rows.shape[:-1]))
        ridge = penalty * weights * ~is_constant
        return value + ridge @ weights, slope.ravel() @ standard + 2 * ridge

    first = first * unit + is_constant * (first @ centre)
    found = minimize(compute_objective, first, jac=True, method="L-BFGS-B", tol=1e-6).x / unit
    return dict(zip(start, (found - is_constant * (found @ centre)).tolist(), strict=True))
