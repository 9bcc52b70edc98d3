"""The area fraction of each class in each group of images, and the differences between groups."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.legend import Style
from .group_intervals import build_difference_columns, build_group_columns, estimate_group
from .spot_checks import SpotCheck
from .stratified import FloatArray, divide_or_nan
from .table import Table, concatenate_tables

DEFAULT_GROUP = "all"


@dataclass(frozen=True, eq=False)
class Summary:
    """The tables from `summarise`. An interval that the data cannot determine is NaN.

    Attributes
    ----------
    groups
        A row for each group and class. ``predicted_mean`` and ``predicted_sd`` describe the
        specimens' raw area fractions. ``share`` is their mean, adjusted by the spot check if there
        is one. ``images_low`` to ``images_high`` is the 95% CI for these images, and requires a
        spot check. ``material_low`` to ``material_high`` is the 95% CI between specimens, and
        requires two specimens.
    differences
        A row for each pair of groups and class: the area fraction in ``group`` minus that in
        ``versus``, with the same two intervals.
    specimens
        A row for each specimen and class, with its raw area fraction.
    """

    groups: Table
    differences: Table
    specimens: Table


def summarise(
    tables: Sequence[Table],
    groups: Sequence[str] | None = None,
    *,
    check: SpotCheck | None = None,
    specimens: Sequence[Hashable] | None = None,
) -> Summary:
    """Summarise area fractions by group. All specimens have equal weight, regardless of size.

    Parameters
    ----------
    tables
        One table from `measure` for each image, in the order of the images of `check`.
    groups
        The name of each image's group. By default there is one group.
    check
        A spot check of the same images. Without it, no interval includes the segmentation's bias.
    specimens
        The specimen that each image shows. The images of one specimen are pooled. By default each
        image is a separate specimen.

    Returns
    -------
    Summary
        Tables by group, by pair of groups and by specimen.

    Examples
    --------
    >>> widths = 2, 3, 4, 6, 7, 8
    >>> labels = [np.repeat([[1] * n + [2] * (10 - n)], 10, axis=0) for n in widths]
    >>> tables = [ts.measure(image, image) for image in labels]
    >>> summary = ts.summarise(tables, ["control"] * 3 + ["treated"] * 3)
    >>> summary.differences["difference"].round(2).tolist()
    [0.4, -0.4]
    """
    image_groups = np.array([DEFAULT_GROUP] * len(tables) if groups is None else groups, str)
    if specimens is None:
        specimens = range(len(tables))
    _check_image_counts(len(tables), len(image_groups), len(specimens), check)
    if check and not check.n_counted:
        check = None

    names, pixel_counts = _count_foreground_pixels(tables, check)
    pixel_sizes = check.current.pixel_sizes if check else _compute_pixel_sizes(tables)
    class_ids = list(names)
    class_columns = {"class": np.array(class_ids, int), "name": np.array([*names.values()], str)}
    has_foreground = pixel_counts.any(axis=1)

    estimates = {}
    group_tables = []
    specimen_tables = []
    for group in dict.fromkeys(image_groups[has_foreground].tolist()):
        images = np.flatnonzero((image_groups == group) & has_foreground).tolist()
        group_specimens = list(dict.fromkeys(specimens[image] for image in images))
        membership = np.zeros((len(group_specimens), len(tables)))
        for image in images:
            membership[group_specimens.index(specimens[image]), image] = 1
        areas = (membership * pixel_sizes) @ pixel_counts
        raw_fractions = areas / areas.sum(axis=1, keepdims=True)
        pixel_weights = pixel_sizes * (1 / areas.sum(axis=1) @ membership)
        estimate = estimate_group(raw_fractions, membership, pixel_weights, class_ids, check)
        estimates[group] = estimate

        sample_sizes = {"images": len(images), "specimens": len(group_specimens)}
        columns = build_group_columns(raw_fractions, estimate)
        group_tables.append(
            _broadcast_columns({"group": group}, class_columns, sample_sizes, columns)
        )
        for specimen, fractions in zip(group_specimens, raw_fractions, strict=True):
            keys = {"group": group, "specimen": str(specimen)}
            specimen_tables.append(
                _broadcast_columns(keys, class_columns, {"predicted_share": fractions})
            )

    difference_tables = []
    for reference, group in itertools.combinations(estimates, 2):
        keys = {"group": group, "versus": reference}
        columns = build_difference_columns(estimates[group], estimates[reference])
        difference_tables.append(_broadcast_columns(keys, class_columns, columns))
    return Summary(
        groups=concatenate_tables(group_tables),
        differences=concatenate_tables(difference_tables),
        specimens=concatenate_tables(specimen_tables),
    )


def _check_image_counts(
    table_count: int, group_count: int, specimen_count: int, check: SpotCheck | None
) -> None:
    if table_count == 0:
        raise InputError("tables must contain at least one table, but it is empty.")
    counts = {"groups": group_count, "specimens": specimen_count}
    if check:
        counts["check"] = len(check.shapes)
    for name, count in counts.items():
        if count != table_count:
            raise InputError(
                f"tables and {name} must cover the same number of images, but they cover "
                f"{table_count} and {count}."
            )


def _count_foreground_pixels(
    tables: Sequence[Table], check: SpotCheck | None
) -> tuple[dict[int, str], NDArray[Any]]:
    """Return the foreground class names by ID, and their pixel counts (columns) in `tables`."""
    rows = concatenate_tables(tables)
    table_ids = rows["class"].tolist()
    background_ids = set(rows["class"][rows["background"]].tolist())
    names = {}
    if check:
        expected_ids = set(check.background) & set(table_ids)
        if background_ids != expected_ids:
            raise InputError(
                "tables and check must have the same background classes, but they have "
                f"{sorted(background_ids)} and {sorted(expected_ids)}. Update the check with "
                "`check.with_classes(classes)`."
            )
        background_ids.update(check.background)
        names = {class_id: Style.create_default(class_id).name for class_id in check.class_ids}
        names |= check.names
    names |= dict(zip(table_ids, rows["name"].tolist(), strict=True))

    class_ids = sorted(names.keys() - background_ids)
    pixel_counts = np.array(
        [
            [table["pixels"][table["class"] == class_id].sum() for class_id in class_ids]
            for table in tables
        ]
    )
    if not pixel_counts.any():
        raise InputError("tables must contain foreground pixels, but they contain only background.")
    return {class_id: names[class_id] for class_id in class_ids}, pixel_counts


def _compute_pixel_sizes(tables: Sequence[Table]) -> FloatArray:
    """Return the pixel size of each of `tables`, or ones if their units differ."""
    units = {unit for table in tables for unit in table.get("unit", ())}
    if len(units) != 1:
        return np.ones(len(tables))
    sizes = []
    for table in tables:
        total_size = np.sum(table.get("area", table.get("volume", 0)))
        sizes.append(divide_or_nan(total_size, table["pixels"].sum()))
    return np.where(np.array(sizes) > 0, sizes, 1)


def _broadcast_columns(*column_sets: dict[str, Any]) -> Table:
    """Merge `column_sets` into one table, repeating each scalar in all rows."""
    columns = {name: value for column_set in column_sets for name, value in column_set.items()}
    return dict(zip(columns, np.broadcast_arrays(*columns.values()), strict=True))
