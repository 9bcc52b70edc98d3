"""A study's spot check and group summary, evaluated against its final labels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...core.errors import InputError
from ...core.image.lazy import ResampledArray
from ...core.image.raster import Raster
from ...core.lazy_sequence import LazySequence
from ...core.parallel import Progress
from ...measurement import Table
from ...measurement.spot_checks import SpotCheck
from ...measurement.summary import Summary, summarise
from ..batch.filenames import (
    CONFUSION_FILENAME,
    DIFFERENCES_FILENAME,
    SPOT_CHECK_FILENAME,
    SUMMARY_FILENAME,
)
from ..batch.output_labels import read_output_labels
from ..batch.report import BatchReport
from ..labelling.image_result import ImageResult
from .document import StudyDocument
from .predictions import make_label_raster

type LabelLoader = Callable[[int], Raster]
"""Returns the final labels of the image with a given index."""


def evaluate_check(
    document: StudyDocument, load_labels: LabelLoader, progress: Progress | None = None
) -> SpotCheck | None:
    """Return the spot check of `document`, if any, evaluated against `load_labels`."""
    if document.check is None:
        return None
    shapes = document.check.shapes
    for image in document.images[: len(shapes)]:
        problem = image.find_problem()
        if problem:
            raise InputError(f"The spot check requires all of its images. {problem}")

    def load_resampled_labels(index: int) -> Raster:
        return _resample_labels(load_labels(index), shapes[index])

    labels = LazySequence(load_resampled_labels, range(len(shapes)))
    return document.check.with_labels(labels, document.classes, progress=progress)


def summarise_groups(
    document: StudyDocument, results: Sequence[ImageResult], check: SpotCheck | None
) -> Summary:
    """Return the area fractions by group. `check` adjusts them only if it covers all `results`."""
    if check and len(check.shapes) != len(results):
        check = None
    tables = [result.to_table() for result in results]
    groups = [result.group for result in results]
    specimens = [document[result.ref].specimen or index for index, result in enumerate(results)]
    return summarise(tables, groups, check=check, specimens=specimens)


def build_output_tables(
    document: StudyDocument, load_labels: LabelLoader, report: BatchReport
) -> tuple[dict[str, Table], list[str]]:
    """Return the study's tables by filename, and notes for the text summary of `report`."""

    def read_labels(index: int) -> Raster:
        # Reading the output file is much faster than predicting the labels again.
        filename = report.results[index].labels
        if filename in report.edited and filename not in report.recounted:
            return load_labels(index)
        image = document[index]
        job = document.config.create_job(image, image.open(lazy=True))
        return make_label_raster(read_output_labels(report.output / filename, job), job.raster)

    check = None
    notes = []
    if document.check and document.check.n_counted:
        if report.failures:
            notes.append("The spot check is not in the tables. Some images failed.")
        else:
            try:
                check = evaluate_check(document, read_labels)
            except InputError as error:
                notes.append(f"The spot check is not in the tables. {error}")

    summary = summarise_groups(document, report.results, check)
    tables = {SUMMARY_FILENAME: summary.groups}
    if len({result.group for result in report.results}) > 1:
        tables[DIFFERENCES_FILENAME] = summary.differences
    if check:
        tables[SPOT_CHECK_FILENAME] = check.report()
        tables[CONFUSION_FILENAME] = check.confusion()
        notes.append(check.describe())
        if len(check.shapes) < len(document.images):
            notes.append(
                f"The spot check covers only the first {len(check.shapes)} images, so it does not "
                "adjust the summary. Draw a new spot check."
            )
    return tables, notes


def _resample_labels(labels: Raster, shape: tuple[int, ...]) -> Raster:
    """Resample `labels` to the `shape` of a spot check. A new fit may use another pyramid level."""
    if labels.label_shape == shape or len(shape) != len(labels.label_shape):
        return labels
    resampled = Raster(ResampledArray(labels.data, shape), labels.axes)
    axes = zip(labels.spacing or (1, 1, 1), labels.shape, resampled.shape, strict=False)
    spacing = tuple(size * old_length / new_length for size, old_length, new_length in axes)
    return replace(resampled, spacing=spacing, unit=labels.unit or "px")
