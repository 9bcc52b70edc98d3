"""Format the library's tables as a few text columns that fit in the dock."""

import math
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

import napari_texseg as ts

Columns = dict[str, list[str]]

IMAGES_CI_COLUMN = "95% CI\n(these images)"
SPECIMENS_CI_COLUMN = "95% CI\n(between specimens)"

_UNKNOWN = "–"


def format_fractions(report: ts.Table) -> Columns:
    """Format the raw and adjusted area fractions of a spot check `report`."""
    report = exclude_background(report)
    columns = {
        "class": report["name"].tolist(),
        "raw %": _format_percentages(report["predicted_share"]),
        "adjusted %": _format_percentages(report["share"]),
        "95% CI": _format_intervals(report, "share"),
    }
    if any(report["cannot_tell"]):
        columns["at worst"] = _format_intervals(report, "worst")
    return columns


def format_overlaps(table: ts.Table) -> Columns:
    """Format the per-class metrics of a comparison `table`."""
    return {
        "class": table["name"].tolist(),
        "IoU %": _format_percentages(table["iou"]),
        "yours %": _format_percentages(table["annotated_share"]),
        "found %": _format_percentages(table["predicted_share"]),
        "error": _format_percentages(table["share_error"], "+"),
    }


def format_confusion(table: ts.Table) -> Columns:
    """Format `table` as area percentages, with true classes as rows and predicted as columns."""
    count = math.isqrt(len(table["share"]))
    names = table["predicted_name"][:count].tolist()
    cells = table["share"].reshape(count, count)
    titles = [
        name if names.count(name) == 1 else f"{name} ({number})"
        for name, number in zip(names, table["predicted_class"], strict=False)
    ]
    columns = {
        f"as {title}": _format_percentages(cells[:, index]) for index, title in enumerate(titles)
    }
    return {"truly (% of area)": titles} | columns


def format_group_means(groups: ts.Table) -> Columns:
    """Format the mean area fractions of `groups`, with both confidence intervals."""
    columns = {
        "class": groups["name"].tolist(),
        "mean %": _format_percentages(groups["share"]),
        IMAGES_CI_COLUMN: _format_intervals(groups, "images"),
        SPECIMENS_CI_COLUMN: _format_intervals(groups, "material"),
        "SD": _format_percentages(groups["predicted_sd"]),
    }
    return _insert_headings(
        columns, [f"{row['group']} (n = {row['specimens']})" for row in convert_to_rows(groups)]
    )


def format_differences(table: ts.Table) -> Columns:
    """Format the group differences in `table`, in percentage points."""
    if not table:
        return {}
    columns = {
        "class": table["name"].tolist(),
        "diff.": _format_percentages(table["difference"], "+"),
        IMAGES_CI_COLUMN: _format_intervals(table, "images", " to "),
        SPECIMENS_CI_COLUMN: _format_intervals(table, "material", " to "),
    }
    return _insert_headings(
        columns, [f"{row['group']} less {row['versus']}" for row in convert_to_rows(table)]
    )


def exclude_background(table: ts.Table) -> ts.Table:
    """Return the rows of `table` whose class is not background."""
    return {name: column[~table["background"]] for name, column in table.items()}


def convert_to_rows(table: ts.Table) -> list[dict[str, Any]]:
    return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]


def _insert_headings(columns: Columns, headings: list[str]) -> Columns:
    """Insert a heading row wherever `headings` changes. An extra column would be too wide."""
    lines = []
    for heading, part in groupby(zip(headings, *columns.values(), strict=True), itemgetter(0)):
        lines += [(heading, *[""] * (len(columns) - 1)), *(line[1:] for line in part)]
    return dict(zip(columns, map(list, zip(*lines, strict=True)), strict=True))


def _format_percentages(values: Iterable[float], sign: str = "") -> list[str]:
    return [_UNKNOWN if np.isnan(value) else f"{100 * value:{sign}.1f}" for value in values]


def _format_intervals(table: ts.Table, name: str, dash: str = "–") -> list[str]:
    ends = zip(
        _format_percentages(table[f"{name}_low"]),
        _format_percentages(table[f"{name}_high"]),
        strict=True,
    )
    return [_UNKNOWN if low == _UNKNOWN else low + dash + high for low, high in ends]
