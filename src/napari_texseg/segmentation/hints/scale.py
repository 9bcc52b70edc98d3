"""The texture scale of the annotation learner's filters."""

from typing import Protocol

from ..inference.predictor import Predictor
from ..settings import READINGS, Settings
from .learner import Learner


class FittedModel(Protocol):
    """The members of `TextureModel` that this package reads. Importing it would be a cycle."""

    @property
    def settings(self) -> Settings: ...
    @property
    def predictor(self) -> Predictor: ...
    @property
    def learner(self) -> Learner | None: ...
    @property
    def reading(self) -> str: ...
    @property
    def scale(self) -> float: ...


def get_hint_scale(model: FittedModel) -> float:
    """Return the scale of the learner's filters, in pixels of the fitted image's finest axis.

    A trained learner stores its scale, so prediction depends on neither `model.settings` nor
    `model.choice`. For a `model` without a learner, the result is the scale that the user set, or
    else the estimated scale before the segmentation mode's factor was applied.
    """
    if model.learner is not None:
        return model.learner.bank.pyramid.scale
    if model.settings.scale is None and model.reading in READINGS:
        return model.scale / READINGS[model.reading].scale_factor
    return model.scale
