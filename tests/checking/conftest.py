from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def biased_labels():
    """Ground truth with three vertical bands, and labels that are biased towards class 1."""
    truth = np.repeat([[1] * 100 + [2] * 70 + [3] * 30], 150, axis=0).astype(np.uint8)
    is_mislabelled = np.random.default_rng(0).random(truth.shape) < 0.25
    return truth, np.where(is_mislabelled, 1, truth)


@pytest.fixture
def make_classes():
    """A factory for a stub of `Classes` with the given names."""

    def create_classes(*names, background=()):
        ids = tuple(range(1, len(names) + 1))
        flags = tuple(value in background for value in ids)
        colours = ("#ff0000", "#00ff00", "#0000ff", "#ffff00")[: len(ids)]
        return SimpleNamespace(ids=ids, names=names, background=flags, colours=colours)

    return create_classes


@pytest.fixture
def answer_points():
    """A function that answers the first `count` points of a check from the ground truth."""

    def set_answers(check, truths, count=None):
        truths = truths if isinstance(truths, list) else [truths]
        locations = map(check.position, range(check.n_points if count is None else count))
        return check.with_answers([truths[image][position] for image, position in locations])

    return set_answers
