"""Format a spot check's result as text."""

from collections.abc import Sequence

import numpy as np

from .table import Table

_MAX_CONFUSION_COUNT = 2
_MIN_REPORTED_FRACTION = 0.005


def describe_check(
    report: Table,
    confusion: Table,
    hint_count: int,
    unsampled_fraction: float,
    unverified_ids: Sequence[int],
) -> str:
    """Return the accuracy in `report`, the largest errors in `confusion`, and any caveats."""
    definite_count = int(report["points"].sum())
    undecided_count = int(report["cannot_tell"][0])
    sentences = [_describe_accuracy(report, definite_count), *_describe_confusions(confusion)]
    if undecided_count:
        lower_shifts = report["share_low"] - report["worst_low"]
        upper_shifts = report["worst_high"] - report["share_high"]
        max_shift = np.nanmax([lower_shifts, upper_shifts])
        sentences.append(
            f'{undecided_count} of {definite_count + undecided_count} answers: "cannot tell". In '
            f"the worst case, that moves a 95% CI bound by {100 * max_shift:.1f} percentage points."
        )
    if hint_count:
        sentences.append(f"Earlier answers that became annotations and are excluded: {hint_count}.")
    if unverified_ids:
        names = ", ".join(report["name"][np.isin(report["class"], unverified_ids)])
        sentences.append(
            f"The answers are older than {names}, whose area is counted in the other classes. "
            "Draw new points to include it."
        )
    if unsampled_fraction >= _MIN_REPORTED_FRACTION:
        sentences.append(
            f"{unsampled_fraction:.0%} of the area was masked when the points were drawn, and is "
            "not checked. Draw new points to include it."
        )
    return " ".join(sentences)


def _describe_accuracy(report: Table, point_count: int) -> str:
    accuracy = report["accuracy"][0]
    if np.isnan(accuracy):
        return "There are no usable answers yet."
    interval = f"95% CI {report['accuracy_low'][0]:.0%} to {report['accuracy_high'][0]:.0%}"
    noun = "point" if point_count == 1 else "points"
    return f"{accuracy:.0%} of the area is labelled right ({interval}, {point_count} {noun})."


def _describe_confusions(confusion: Table) -> list[str]:
    is_error = confusion["true_class"] != confusion["predicted_class"]
    fractions = np.where(is_error, np.nan_to_num(confusion["share"]), 0)
    return [
        f"{fractions[row]:.0%} is {confusion['true_name'][row]} "
        f"labelled as {confusion['predicted_name'][row]}."
        for row in np.argsort(-fractions, kind="stable")[:_MAX_CONFUSION_COUNT]
        if fractions[row] > _MIN_REPORTED_FRACTION
    ]
