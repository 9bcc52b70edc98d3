"""The report of a batch run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ...measurement.table import Table, concatenate_tables
from ...segmentation.model import TextureModel
from ..labelling.image_result import ImageResult
from .outliers import find_outliers

_MAX_LISTED_NAMES = 20


@dataclass(frozen=True)
class BatchReport:
    """The outcome of `run_batch`.

    Attributes
    ----------
    output, model, n_classes
        The output directory, the model that was applied, and the number of classes.
    results
        Every image in the output directory that was segmented with this model and these options.
    failures
        The error message for each image that failed.
    reused_count
        The number of inputs whose outputs an earlier run had written.
    edited
        The outputs that were modified after they were written, and were not replaced.
    skipped
        The entries of the input directories and patterns that are not images.
    quarantined
        The new paths of outputs that had corrupt records and were recomputed.
    messages
        Additional sentences for the summary, such as the result of a study's spot check.
    recounted
        The label files in `edited` whose present content the area table measures.
    """

    output: Path
    model: TextureModel = field(repr=False)
    n_classes: int
    results: tuple[ImageResult, ...]
    failures: dict[Path, str]
    reused_count: int
    edited: tuple[str, ...]
    skipped: tuple[Path, ...] = ()
    quarantined: tuple[str, ...] = ()
    messages: tuple[str, ...] = ()
    recounted: tuple[str, ...] = ()

    @cached_property
    def outlier_reasons(self) -> dict[str, str]:
        """The reason for each outlier by label file name, the most extreme first."""
        reasons = find_outlier_results(self.results)
        return {self.results[index].labels: reason for index, reason in reasons.items()}

    @property
    def outliers(self) -> list[ImageResult]:
        """The outlier images, such as blurred or pen-marked ones, the most extreme first."""
        results = {result.labels: result for result in self.results}
        return [results[filename] for filename in self.outlier_reasons]

    def get_titles(self) -> dict[str, str]:
        """Return the display name of each image.

        Returns
        -------
        dict
            Maps each label file name to the image's name, or to its path if names repeat.
        """
        filenames = (result.labels for result in self.results)
        return dict(zip(filenames, _list_titles(self.results), strict=True))

    def areas(self) -> Table:
        """Return the table of ``areas.csv``.

        Returns
        -------
        Table
            A row for each image, frame and class.
        """
        return concatenate_area_tables(self.results)

    def summary(self) -> str:
        """Return a plain-text summary of the run.

        Returns
        -------
        str
            One line each for the model, assumptions, outliers and failures.
        """
        titles = self.get_titles()
        image_count = _format_count(len(self.results), "image", "images")
        class_count = _format_count(self.n_classes, "class", "classes")
        lines = [
            f"{image_count} in {class_count}, at a texture scale of {self.model.scale:.3g} px: "
            f"see {self.output}",
            self.model.describe(),
        ]
        if self.reused_count:
            reused_count = _format_count(self.reused_count, "image", "images")
            lines.append(f"Reused from an earlier run: {reused_count}.")
        lines += [
            f"{titles[result.labels]} was segmented at pyramid level {result.level} of 0 to "
            f"{result.n_levels - 1}."
            for result in self.results
            if result.n_levels > 1
        ]
        for name in self.edited:
            basis = "counts your changes" if name in self.recounted else "has the original areas"
            lines.append(
                f"{name} was changed after it was written. It was not replaced, and the table "
                f"{basis}. Use --overwrite to recompute it."
            )
        lines += [
            f"An output had a corrupt record and was recomputed. The previous file is {name}."
            for name in self.quarantined
        ]
        titles_by_note = defaultdict(list)
        for result in self.results:
            for note in result.notes:
                titles_by_note[note].append(titles[result.labels])
        lines += [f"{format_name_list(names)}: {note}" for note, names in titles_by_note.items()]
        lines += describe_skipped_paths(self.skipped)
        lines += self.messages
        lines += [
            f"Outlier: {titles[filename]}, {reason}."
            for filename, reason in self.outlier_reasons.items()
        ]
        lines += self._describe_outlier_classes()
        lines += [f"Failed: {path}: {cause}" for path, cause in self.failures.items()]
        return "\n".join(lines)

    def _describe_outlier_classes(self) -> list[str]:
        """Return a warning for each class that the fit assigned to outlier images alone."""
        if not self.outlier_reasons:
            return []
        total_pixels = Counter[str]()
        outlier_pixels = Counter[str]()
        for result in self.results:
            for name, pixels in zip(result.areas["name"], result.areas["pixels"], strict=True):
                total_pixels[name] += pixels
                if result.labels in self.outlier_reasons:
                    outlier_pixels[name] += pixels
        return [
            f"{name} occurs only in outliers. If those images are faulty, fit again without them."
            for name, pixels in total_pixels.items()
            if outlier_pixels[name] > 0.99 * pixels
        ]


def find_outlier_results(results: Sequence[ImageResult]) -> dict[int, str]:
    """Return the index of each outlier in `results` with the reason, the most extreme first."""
    return find_outliers(
        np.array([result.unfamiliar_share for result in results]),
        np.array([result.cluster_shares for result in results]),
    )


def concatenate_area_tables(results: Sequence[ImageResult]) -> Table:
    """Return the area table of `results`, with a row for each image, frame and class."""
    has_groups = any(result.group for result in results)
    tables = []
    for title, result in zip(_list_titles(results), results, strict=True):
        row_count = len(result.areas["class"])
        table = {"image": np.full(row_count, title), **result.to_table()}
        if has_groups:
            table["group"] = np.full(row_count, result.group)
        tables.append(table)
    return concatenate_tables(tables)


def describe_skipped_paths(skipped: Sequence[Path]) -> list[str]:
    """Return one sentence for the files in `skipped` and one for its directories, if any."""
    lines = []
    if files := [path.name for path in skipped if not path.is_dir()]:
        lines.append(f"Skipped, not a known image format: {format_name_list(files)}.")
    if directories := [path.name for path in skipped if path.is_dir()]:
        lines.append(f"Subdirectories not searched: {format_name_list(directories)}.")
    return lines


def format_name_list(names: Sequence[str]) -> str:
    """Return `names` separated by commas, truncated after `_MAX_LISTED_NAMES`."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        text += f" and {len(names) - _MAX_LISTED_NAMES} more"
    return text


def _list_titles(results: Sequence[ImageResult]) -> list[str]:
    name_counts = Counter(result.name for result in results)
    return [
        result.name
        if name_counts[result.name] == 1
        else str(Path(result.path).parent / result.name)
        for result in results
    ]


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"
