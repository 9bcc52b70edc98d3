"""Tables as dictionaries of columns, and their CSV output."""

import csv
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.atomic import write_file_atomically
from ..core.errors import InputError

type Table = dict[str, NDArray[Any]]
"""Columns of equal length, by name. ``pandas.DataFrame(table)`` accepts it directly."""

_FORMULA_PREFIXES = ("=", "+", "-", "@")


def concatenate_tables(tables: Sequence[Table]) -> Table:
    """Stack the rows of `tables`. A numeric column that a table lacks is NaN in its rows."""
    column_names = dict.fromkeys(name for table in tables for name in table)
    fill_columns = [np.full(_count_rows(table), np.nan) for table in tables]
    return {
        name: np.concatenate(
            [table.get(name, fill) for table, fill in zip(tables, fill_columns, strict=True)]
        )
        for name in column_names
    }


def build_confusion_table(
    ids: Sequence[int], names: Sequence[str], matrices: Mapping[str, NDArray[Any]]
) -> Table:
    """Return a row for each pair of `ids`, and a column for each of `matrices`.

    In a matrix, the row is the true class and the column is the predicted class.
    """
    true_indices, predicted_indices = np.indices((len(ids), len(ids))).reshape(2, -1)
    return {
        "true_class": np.array(ids, int)[true_indices],
        "true_name": np.array(names, str)[true_indices],
        "predicted_class": np.array(ids, int)[predicted_indices],
        "predicted_name": np.array(names, str)[predicted_indices],
        **{name: matrix.ravel() for name, matrix in matrices.items()},
    }


def write_csv(table: Mapping[str, ArrayLike], path: str | os.PathLike[str]) -> None:
    """Write a table atomically as a UTF-8 CSV file.

    NaN becomes an empty cell. Text that a spreadsheet would evaluate as a formula gets a leading
    apostrophe.

    Parameters
    ----------
    table
        Columns of equal length, by name.
    path
        The file to write or replace.

    Examples
    --------
    >>> ts.write_csv(ts.measure(*ts.synthetic.halves()), "areas.csv")
    """
    columns = [np.asarray(column).tolist() for column in table.values()]
    lengths = sorted({len(column) for column in columns})
    if len(lengths) > 1:
        raise InputError(f"table must have columns of equal length, but they have {lengths} rows.")
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_format_cell, table))
        writer.writerows(map(_format_cell, row) for row in zip(*columns, strict=True))


def _count_rows(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value
