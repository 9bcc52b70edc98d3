"""A spot check's points and answers, and their updates when the labels or the classes change."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.errors import InputError
from ..core.legend import Classes
from ..core.parallel import Progress
from .class_info import get_background_ids, get_class_name, get_names_by_id
from .current_labels import CurrentLabels
from .label_images import LabelImages, LabelInput, MaskInput, SpacingInput
from .point_sample import PointSample
from .spot_check_schema import read_spot_check_fields, write_spot_check

CANNOT_TELL = 0

_MIN_MERGED_FRACTION = 0.8
"""A removed class counts as merged into a class that has at least this fraction of its points."""


@dataclass(frozen=True, eq=False)
class SpotCheckState:
    """The points and answers of a `SpotCheck`, without its statistics.

    Attributes
    ----------
    sample, current
        The points as they were drawn, and the labels that are evaluated at them.
    n_points
        The number of points of `sample` that are in use.
    answers
        The true class at each of the first points, or 0 for "cannot tell".
    n_hints
        The number of leading answers that were used for training, and are therefore excluded.
    names, background
        The names of the current classes by ID, and the IDs that area fractions exclude.
    offered_ids
        The classes that the user could choose from at the first counted answer.
    """

    sample: PointSample = field(repr=False)
    current: CurrentLabels = field(repr=False)
    n_points: int
    answers: tuple[int, ...] = field(default=(), repr=False)
    n_hints: int = 0
    names: dict[int, str] = field(default_factory=dict)
    background: tuple[int, ...] = ()
    offered_ids: tuple[int, ...] = ()

    @property
    def points(self) -> NDArray[np.int64]:
        """A row for each point: the image index, then the position in its labels."""
        return self.sample.points[: self.n_points].copy()

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """The shape of each image's labels."""
        return self.sample.shapes

    @property
    def max_points(self) -> int:
        """The largest `n_points` that `with_more` can reach."""
        return len(self.sample.points)

    @property
    def n_counted(self) -> int:
        """The number of answers that the estimates use, including "cannot tell"."""
        return len(self.answers) - self.n_hints

    @cached_property
    def class_ids(self) -> tuple[int, ...]:
        """The IDs of the classes that are named, predicted or answered."""
        class_ids = {*self.names, *self.current.areas, *self._true_labels.tolist()}
        return tuple(sorted(class_ids - {CANNOT_TELL}))

    @cached_property
    def unverified_class_ids(self) -> tuple[int, ...]:
        """The classes that were created after the answers. Their area fractions are unknown."""
        if self.n_counted <= 0 or not self.offered_ids:
            return ()
        known_ids = {*self.offered_ids, *self.answers[self._counted_points]}
        return tuple(class_id for class_id in self.class_ids if class_id not in known_ids)

    def position(self, point: int) -> tuple[int, tuple[int, ...]]:
        """Return the location of one point.

        Parameters
        ----------
        point
            The index of the point.

        Returns
        -------
        image : int
            The index of its image.
        position : tuple of int
            Its index in that image's labels.
        """
        image, *position = self.sample.points[point].tolist()
        return image, tuple(position[-len(self.shapes[image]) :])

    def with_answers(self, answers: ArrayLike) -> Self:
        """Replace the answers.

        Parameters
        ----------
        answers
            The true class ID at each of the first points, or 0 for "cannot tell".

        Returns
        -------
        SpotCheck
            The check with `answers`.
        """
        values = np.asarray(answers)
        is_numeric = values.ndim == 1 and values.dtype.kind in "buif" and np.isfinite(values).all()
        if not is_numeric or np.any((values < 0) | (values != values.astype(np.int64))):
            raise InputError(
                'answers must be a list of non-negative class IDs, with 0 for "cannot tell", but '
                f"it is {answers!r:.60}. To stop early, pass a shorter list."
            )
        if not self.n_hints <= len(values) <= self.n_points:
            raise InputError(
                f"answers must have {self.n_hints} to {self.n_points} entries, but it has "
                f"{len(values)}. Answer the points in order, starting with the first."
            )
        offered_ids = self.offered_ids if self.n_counted else tuple(self.names)
        class_ids = tuple(values.astype(np.int64).tolist())
        return replace(self, answers=class_ids, offered_ids=offered_ids)

    def with_more(self, n_points: int) -> Self:
        """Append points to the check.

        Parameters
        ----------
        n_points
            The number of additional points.

        Returns
        -------
        SpotCheck
            The check with the same answers and more points.
        """
        available_count = self.max_points - self.n_points
        if not 0 <= n_points <= available_count:
            raise InputError(
                f"n_points must be from 0 to {available_count}, but it is {n_points}. For more "
                "points, draw a new spot check with a larger n_points."
            )
        return replace(self, n_points=self.n_points + int(n_points))

    def with_classes(self, classes: Classes) -> Self:
        """Update the class names and the background.

        Parameters
        ----------
        classes
            The result of ``model.classes(n)``.

        Returns
        -------
        SpotCheck
            The check with the names and background flags of `classes`.
        """
        return replace(self, names=get_names_by_id(classes), background=get_background_ids(classes))

    def with_labels(
        self,
        labels: LabelInput,
        classes: Classes | None = None,
        *,
        spacing: SpacingInput = None,
        mask: MaskInput = None,
        progress: Progress | None = None,
    ) -> Self:
        """Evaluate the same points and answers against new labels of the same images.

        Parameters
        ----------
        labels, classes, spacing, mask, progress
            As for `spot_check`.

        Returns
        -------
        SpotCheck
            A check whose raw area fractions, accuracy and confusion are those of `labels`. The
            adjusted area fractions use the strata of the original draw, so they remain valid.
        """
        images = LabelImages(labels, spacing, mask)
        check = replace(self, current=CurrentLabels.from_labels(self.sample, images, progress))
        return check.with_classes(classes) if classes else check

    def renumbered(self, numbers: Mapping[int, int]) -> Self:
        """Change class IDs, for example after a new fit.

        Parameters
        ----------
        numbers
            The new ID for each old ID. Other IDs are unchanged.

        Returns
        -------
        SpotCheck
            The check with the new IDs in its strata, labels and answers.
        """
        remap_ids = np.vectorize(lambda old_id: numbers.get(old_id, old_id), otypes=[np.int64])
        areas: dict[int, float] = {}
        for old_id, area in self.current.areas.items():
            new_id = int(remap_ids(old_id))
            areas[new_id] = areas.get(new_id, 0) + area
        point_labels = remap_ids(self.current.point_labels)
        return replace(
            self,
            sample=replace(self.sample, strata=remap_ids(self.sample.strata)),
            current=replace(self.current, point_labels=point_labels, areas=areas),
            answers=tuple(remap_ids(self.answers).tolist()),
            names={int(remap_ids(old_id)): name for old_id, name in self.names.items()},
            background=tuple(remap_ids(self.background).tolist()),
            offered_ids=tuple(remap_ids(self.offered_ids).tolist()),
        )

    def as_hints(self) -> tuple[Self, NDArray[np.int64]]:
        """Convert the answers into training data.

        All answers are converted, because removing only the model's errors would bias the sample.

        Returns
        -------
        check : SpotCheck
            A check that excludes those answers, and has one new point for each.
        hints : ndarray
            A row for each answer other than "cannot tell": image index, position and class ID.
        """
        rows = np.column_stack([self.sample.points[self._counted_points], self._true_labels])
        n_points = min(self.n_points + self.n_counted, self.max_points)
        check = replace(self, n_points=n_points, n_hints=len(self.answers))
        return check, rows[self._true_labels != CANNOT_TELL]

    def to_dict(self) -> dict[str, Any]:
        """Serialise the check.

        Returns
        -------
        dict
            The complete check, as JSON types.
        """
        return write_spot_check(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Validate and deserialise a check.

        Parameters
        ----------
        data
            The result of `to_dict`.

        Returns
        -------
        SpotCheck
            The check with its answers.
        """
        return cls(**read_spot_check_fields(data))

    @property
    def _counted_points(self) -> slice:
        return slice(self.n_hints, len(self.answers))

    @cached_property
    def _predicted_labels(self) -> NDArray[np.int64]:
        """The labels at the counted points. An unverified class reverts to the point's stratum."""
        current_labels = self.current.point_labels[self._counted_points]
        original_labels = self.sample.strata[self.sample.point_strata[self._counted_points]]
        is_unverified = np.isin(current_labels, self.unverified_class_ids)
        return np.where(is_unverified, self._apply_merges(original_labels), current_labels)

    @cached_property
    def _true_labels(self) -> NDArray[np.int64]:
        return self._apply_merges(np.array(self.answers[self._counted_points], np.int64))

    @property
    def _class_names(self) -> list[str]:
        return [get_class_name(self.names, class_id) for class_id in self.class_ids]

    def _apply_merges(self, class_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return `class_ids` with each removed class replaced by the class that it merged into.

        The stored answers are not changed, so that a merge can be undone.
        """
        merged_ids = class_ids.copy()
        if not self.names:
            return merged_ids
        original_labels = self.sample.strata[self.sample.point_strata]
        removed_ids = set(self.sample.strata.tolist()) - {*self.names, *self.current.areas}
        for removed_id in removed_ids:
            counts = Counter(self.current.point_labels[original_labels == removed_id].tolist())
            target_id, count = max(counts.items(), key=lambda item: item[1], default=(0, 0))
            if target_id and count >= _MIN_MERGED_FRACTION * counts.total():
                merged_ids[class_ids == removed_id] = target_id
        return merged_ids
