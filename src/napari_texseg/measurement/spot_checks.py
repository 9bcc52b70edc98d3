"""Spot checks: adjust area fractions with the user's answers at a sample of random points."""

from bisect import bisect_left
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.errors import InputError
from ..core.legend import Classes
from ..core.parallel import Progress
from .class_info import get_background_ids
from .current_labels import CurrentLabels
from .label_images import LabelImages, LabelInput, MaskInput, SpacingInput
from .point_sample import MAX_POINTS, draw_points
from .spot_check_state import CANNOT_TELL, SpotCheckState
from .spot_check_text import describe_check
from .stratified import EXCLUDED, FAILURE, SUCCESS, FloatArray, Ratios, Strata, divide_or_nan
from .table import Table, build_confusion_table

_MAX_REQUIRED_POINTS = 10**7
_MIN_PRECISION = 1e-3


def spot_check(
    labels: LabelInput,
    n_points: int = 200,
    seed: int = 0,
    *,
    classes: Classes | None = None,
    spacing: SpacingInput = None,
    mask: MaskInput = None,
    progress: Progress | None = None,
) -> SpotCheck:
    """Draw a stratified random sample of points at which to verify labels.

    Parameters
    ----------
    labels
        The labels of an image, a volume or a slide, which may be lazy, or a sequence of those.
        They are read once, tile by tile. Pixels with label 0 are not sampled. A `Raster` of labels
        supplies its own pixel size and mask.
    n_points
        The number of points to answer. `SpotCheck.with_more` adds more.
    seed
        The seed of the random generator.
    classes
        The result of ``model.classes(n)``. It supplies the names, the background flags and the
        absent classes.
    spacing, mask
        One value for all images, or a list with one for each. If every image has a pixel size,
        images are weighted by physical area. Otherwise all pixels have equal weight.
    progress
        Called with a stage name and the completed fraction.

    Returns
    -------
    SpotCheck
        A check with no answers.

    Examples
    --------
    >>> truth = np.repeat([[1] * 60 + [2] * 40], 100, axis=0)
    >>> labels = np.repeat([[1] * 75 + [2] * 25], 100, axis=0)
    >>> check = ts.spot_check(labels)
    >>> table = check.report([truth[y, x] for _, y, x in check.points])
    >>> table["predicted_share"].tolist(), table["share"].round(1).tolist()
    ([0.75, 0.25], [0.6, 0.4])
    """
    if not isinstance(n_points, Integral) or not 1 <= n_points <= MAX_POINTS:
        raise InputError(
            f"n_points must be an integer from 1 to {MAX_POINTS}, but it is {n_points!r}."
        )
    images = LabelImages(labels, spacing, mask)
    sample = draw_points(images, int(n_points), seed, get_background_ids(classes), progress)
    check = SpotCheck(sample, CurrentLabels.from_sample(sample), int(n_points))
    return check.with_classes(classes) if classes else check


class Accuracy(NamedTuple):
    """The correctly labelled fraction of the area, and the bounds of its 95% CI."""

    value: float
    low: float
    high: float


class SpotCheck(SpotCheckState):
    """Random points, their answers and the resulting estimates, from `spot_check`.

    It is frozen: each change returns a new check. Answer the points in order and stop at any
    time, because every prefix is a valid sample.
    """

    def report(self, answers: ArrayLike | None = None) -> Table:
        """Estimate the adjusted area fraction of each class.

        Parameters
        ----------
        answers
            As for `with_answers`. The default is the stored answers.

        Returns
        -------
        Table
            A row for each class. ``share``, ``share_low`` and ``share_high`` are the adjusted area
            fraction and its 95% CI, and ``predicted_share`` is the raw fraction. ``worst_low`` and
            ``worst_high`` are the bounds if no "cannot tell" answer, or every one, were this
            class. ``points`` counts its answers. ``precision`` is the correct fraction of its
            predicted area, and ``recall`` is the detected fraction of its true area.
            ``cannot_tell`` and ``accuracy``, with its CI, refer to the entire check.
        """
        if answers is not None:
            return self.with_answers(answers).report()
        class_ids = np.array(self.class_ids)
        is_foreground = ~np.isin(class_ids, self.background)
        estimate = self.build_share_ratios().compute_estimate()

        worst_low = estimate.low
        worst_high = estimate.high
        undecided_count = np.count_nonzero(self._true_labels == CANNOT_TELL)
        if undecided_count:
            lowest = self.build_share_ratios(undecided_outcome=FAILURE).compute_estimate()
            highest = self.build_share_ratios(undecided_outcome=SUCCESS).compute_estimate()
            worst_low = np.fmin(worst_low, lowest.low)
            worst_high = np.fmax(worst_high, highest.high)

        raw_areas = np.array([self.current.areas.get(class_id, 0.0) for class_id in self.class_ids])
        raw_areas = raw_areas * is_foreground
        nan_if_unverified = np.where(np.isin(class_ids, self.unverified_class_ids), np.nan, 0)
        fractions = {
            "predicted_share": divide_or_nan(raw_areas, raw_areas.sum()),
            "share": estimate.value + nan_if_unverified,
            "share_low": estimate.low + nan_if_unverified,
            "share_high": estimate.high + nan_if_unverified,
            "worst_low": worst_low + nan_if_unverified,
            "worst_high": worst_high + nan_if_unverified,
        }
        confusion = self._estimate_confusion_areas()
        accuracy = self.accuracy()
        return {
            "class": class_ids,
            "name": np.array(self._class_names, str),
            "background": ~is_foreground,
            **{name: np.where(is_foreground, column, 0) for name, column in fractions.items()},
            "points": np.sum(self._true_labels == class_ids[:, None], axis=1),
            "precision": divide_or_nan(confusion.diagonal(), confusion.sum(axis=0)),
            "recall": divide_or_nan(confusion.diagonal(), confusion.sum(axis=1)),
            "cannot_tell": np.full(len(class_ids), undecided_count),
            "accuracy": np.full(len(class_ids), accuracy.value),
            "accuracy_low": np.full(len(class_ids), accuracy.low),
            "accuracy_high": np.full(len(class_ids), accuracy.high),
        }

    def accuracy(self) -> Accuracy:
        """Estimate the correctly labelled fraction of the area, excluding correct background.

        Returns
        -------
        Accuracy
            The estimate and the bounds of its 95% CI.
        """
        true_labels = self._true_labels
        predicted_labels = self._predicted_labels
        outcomes = np.where(true_labels == predicted_labels, SUCCESS, FAILURE)
        is_true_background = np.isin(true_labels, self.background)
        outcomes[is_true_background & np.isin(predicted_labels, self.background)] = EXCLUDED
        ratios = self._build_ratios(
            outcomes[None],
            is_definite=true_labels != CANNOT_TELL,
            prior=np.array([0.5, 0.5, 0]),
            default_proportions=np.zeros(3),
        )
        estimate = ratios.compute_estimate()
        return Accuracy(float(estimate.value[0]), float(estimate.low[0]), float(estimate.high[0]))

    def confusion(self) -> Table:
        """Estimate the confusion matrix.

        Returns
        -------
        Table
            A row for each pair of a true and a predicted class, with its point count and its
            fraction of the area.
        """
        class_ids = np.array(self.class_ids)
        is_true_class = self._true_labels == class_ids[:, None]
        is_predicted_class = self._predicted_labels[:, None] == class_ids
        areas = self._estimate_confusion_areas()
        matrices = {
            "points": is_true_class.astype(int) @ is_predicted_class,
            "share": divide_or_nan(areas, areas.sum()),
        }
        return build_confusion_table(self.class_ids, self._class_names, matrices)

    def points_needed(self, precision: float) -> int:
        """Estimate how many more answers narrow every area fraction's 95% CI to ± `precision`.

        Parameters
        ----------
        precision
            The half-width as a fraction: 0.03 means three percentage points.

        Returns
        -------
        int
            The number of additional points.
        """
        if not _MIN_PRECISION <= precision < 1:
            raise InputError(
                f"precision must be a fraction from {_MIN_PRECISION} to below 1, such as 0.03, "
                f"but it is {precision}."
            )
        ratios = self.build_share_ratios()
        point_strata = self.sample.point_strata
        definite_rate = (np.count_nonzero(self._true_labels) + 1) / (self.n_counted + 1)
        stratum_counts = np.bincount(point_strata, minlength=len(self.sample.strata))
        stratum_rates = definite_rate * stratum_counts / len(point_strata)

        def is_sufficient(point_count: int) -> bool:
            return ratios.predict_half_width(point_count * stratum_rates) <= precision

        return bisect_left(range(_MAX_REQUIRED_POINTS), True, key=is_sufficient)

    def describe(self) -> str:
        """Format the result as text.

        Returns
        -------
        str
            A few sentences on the accuracy, the largest errors and any caveats.
        """
        return describe_check(
            self.report(),
            self.confusion(),
            self.n_hints,
            self.current.unsampled_fraction,
            self.unverified_class_ids,
        )

    def build_share_ratios(
        self, pixel_weights: FloatArray | None = None, undecided_outcome: int | None = None
    ) -> Ratios:
        """Build the ratio estimator of each class's area fraction.

        Parameters
        ----------
        pixel_weights
            The weight of one pixel of each image. The default is its size.
        undecided_outcome
            The outcome to assign to each "cannot tell" answer. By default they are excluded, which
            assumes that they are like the other points of their stratum.

        Returns
        -------
        Ratios
            One ratio for each of `class_ids`.
        """
        class_ids = np.array(self.class_ids)[:, None]

        def compute_outcomes(labels: NDArray[Any]) -> NDArray[Any]:
            outcomes = np.where(labels == class_ids, SUCCESS, FAILURE)
            return np.where(np.isin(labels, self.background), EXCLUDED, outcomes)

        outcomes = compute_outcomes(self._true_labels)
        is_definite = self._true_labels != CANNOT_TELL
        if undecided_outcome is not None:
            outcomes[:, ~is_definite] = undecided_outcome
            is_definite = np.ones_like(is_definite)
        background_count = np.count_nonzero(np.isin(class_ids, self.background))
        # Allow for one other class even if only one was observed.
        other_count = max(len(class_ids) - background_count - 1, 1)
        prior = np.array([1, other_count, background_count], float)
        default_proportions = np.eye(3)[compute_outcomes(self._apply_merges(self.sample.strata))]
        return self._build_ratios(
            outcomes, is_definite, prior / prior.sum(), default_proportions, pixel_weights
        )

    def _build_ratios(
        self,
        outcomes: NDArray[Any],
        is_definite: NDArray[np.bool_],
        prior: FloatArray,
        default_proportions: FloatArray,
        pixel_weights: FloatArray | None = None,
    ) -> Ratios:
        strata, is_used = self._build_strata(is_definite, pixel_weights)
        # Points that were masked after the draw estimate the masked fraction of their stratum.
        outcomes = np.where(self._predicted_labels == 0, EXCLUDED, outcomes)
        return Ratios(strata, outcomes[:, is_used], prior, default_proportions)

    def _build_strata(
        self, is_definite: NDArray[np.bool_], pixel_weights: FloatArray | None = None
    ) -> tuple[Strata, NDArray[np.bool_]]:
        """Return the weighted strata, and a mask of the counted points that they contain."""
        sample = self.sample
        counted = self._counted_points
        if pixel_weights is None:
            pixel_weights = self.current.pixel_sizes
        point_images = sample.points[counted, 0]
        point_weights = (pixel_weights / sample.pixel_sizes)[point_images]
        is_used = (is_definite | (self._predicted_labels == 0)) & (point_weights > 0)
        strata = Strata(
            image_areas=pixel_weights[:, None] * sample.pixel_counts,
            point_images=point_images[is_used],
            point_strata=sample.point_strata[counted][is_used],
            point_weights=point_weights[is_used],
            curve_ranks=sample.curve_ranks[counted][is_used],
            pool_size=self.max_points,
        )
        return strata, is_used

    def _estimate_confusion_areas(self) -> FloatArray:
        """Return the estimated area of each true class (rows) with each predicted class."""
        class_ids = np.array(self.class_ids)
        strata, is_used = self._build_strata(self._true_labels != CANNOT_TELL)
        is_true_class = self._true_labels[is_used] == class_ids[:, None]
        is_predicted_class = self._predicted_labels[is_used, None] == class_ids
        true_areas = is_true_class * strata.compute_point_areas()
        return np.asarray(true_areas @ is_predicted_class, float)
