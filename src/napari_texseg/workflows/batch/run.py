"""A batch run: apply one model to many files, with atomic and resumable outputs."""

import os
import zipfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple

from ...core.errors import InputError
from ...core.fingerprints import hash_bytes
from ...core.image.raster import Array
from ...core.parallel import Progress, ignore_progress, scale_progress
from ...core.sparse_labels import SparseLabels
from ...file_io.images import (
    DEFAULT_READ_OPTIONS,
    MAX_BYTES_IN_MEMORY,
    ImageFile,
    ReadOptions,
    StrPath,
    read_mask,
)
from ...file_io.listing import list_source_files
from ...file_io.refs import ImageRef
from ...measurement import Table, write_csv
from ...segmentation.model import TextureModel, load
from ...segmentation.model_file.archive import compute_model_fingerprint
from ...segmentation.settings import Settings, resolve_settings
from ..labelling.image_input import ImageInput
from ..labelling.image_result import ImageResult
from ..labelling.jobs import ImageJob, SegmentationConfig
from ..labelling.touch_ups import RegionSize
from .contact_sheet import write_contact_sheet
from .filenames import (
    AREAS_FILENAME,
    CONTACT_SHEET_FILENAME,
    LABEL_SUFFIXES,
    MODEL_FILENAME,
    OUTPUT_SUFFIXES,
    STUDY_TABLE_FILENAMES,
)
from .fitting import count_bytes_in_memory, fit_inputs
from .inputs import Inputs, discover_images
from .manifest import Manifest
from .migrations import (
    MigrationContext,
    list_equivalent_run_keys,
    migrate_fit_record,
    migrate_result_keys,
)
from .records import FIT_RECORD, IMAGE_RECORD, OUTPUT_RECORD, FitRecord
from .report import BatchReport, format_name_list
from .result_matching import (
    assign_result_stems,
    find_duplicate_stems,
    is_input_missing,
    update_location,
)
from .results import ImageTask, WriteOptions, list_image_suffixes, list_output_suffixes
from .segmenting import segment_images
from .stored_keys import KeyBuilder, ResultKeys
from .workers import ImageError, Workers

LABELS_ONLY = WriteOptions()

type TableBuilder = Callable[[BatchReport], tuple[dict[str, Table], list[str]]]
"""Returns a study's tables by file name, and messages for the report."""

_AGGREGATE_FILENAMES = (AREAS_FILENAME, CONTACT_SHEET_FILENAME, *STUDY_TABLE_FILENAMES)


def run_batch(
    inputs: Inputs,
    output: StrPath,
    model: TextureModel | None = None,
    n_classes: int | None = None,
    *,
    settings: Settings | None = None,
    read: ReadOptions = DEFAULT_READ_OPTIONS,
    write: WriteOptions = LABELS_ONLY,
    hints: Mapping[Path, Array] | None = None,
    smallest_region: RegionSize | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> BatchReport:
    """Segment image files into a directory, with ``areas.csv``, a contact sheet and the model.

    A failed image is reported and does not stop the others. Repeating a call resumes it.

    Parameters
    ----------
    inputs
        Files, directories and glob patterns.
    output
        The output directory.
    model
        The model to apply. By default one is fitted to all the images.
    n_classes
        The number of classes. The default is the model's suggestion.
    settings
        The settings of the fit. It cannot be combined with `model`.
    read, write
        How to read each image, and which outputs to write for it.
    hints
        For some of the images, an array of labels whose non-zero pixels are hard constraints.
    smallest_region
        Regions below this size are merged into a neighbour.
    scheduler
        The address of a dask.distributed scheduler whose workers see the images at the same paths.
    progress
        Called with a stage name and the completed fraction of the run. Raise from it to cancel.

    Returns
    -------
    BatchReport
        The results, the failures and the model.

    Raises
    ------
    OutputExistsError
        Before anything is written, if a file would be replaced without ``write.overwrite``.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.fromarray(ts.synthetic.halves()[0]).save("halves.png")
    >>> ts.io.run_batch("halves.png", "halves_results", n_classes=2).areas()["class"].tolist()
    [1, 2]
    """
    if model is not None and settings is not None:
        raise InputError("model and settings are mutually exclusive: a model has its own settings.")
    model_or_settings = resolve_settings(settings) if model is None else model
    refs, skipped = discover_images(inputs, read)
    hints_by_path = {Path(path).resolve(): array for path, array in (hints or {}).items()}
    unused_hint_paths = set(hints_by_path)
    dense_hints = {}
    images = []
    for ref in refs:
        image = ImageInput(ref, read)
        if (path := image.path.resolve()) in hints_by_path:
            dense_hints[ref] = hints_by_path[path]
            image = replace(image, strokes=SparseLabels.from_array(dense_hints[ref]))
            unused_hint_paths.discard(path)
        images.append(image)

    def create_config(model: TextureModel) -> SegmentationConfig:
        return SegmentationConfig(model, model.classes(n_classes), (), smallest_region)

    run = BatchRun(images, Path(output), read, write, dense_hints=dense_hints)
    report = run.execute_run(
        model_or_settings, create_config, scheduler, progress or ignore_progress
    )
    messages = [
        f"The annotations for {path} were not used, because it is not an input."
        for path in sorted(unused_hint_paths)
    ]
    return replace(report, skipped=tuple(skipped), messages=(*report.messages, *messages))


class _SavedModel(NamedTuple):
    """The model in an output directory, and its file's hash, which no release changes."""

    model: TextureModel
    file_hash: str


class BatchRun:
    """The state of one run.

    Parameters
    ----------
    images, output, write
        The images, the output directory, and the outputs to write for each image.
    read
        The read options that all results in `output` must share.
    build_tables
        Set by a study. The run then lists only `images`, and also writes the returned tables,
        whose names must be in `STUDY_TABLE_FILENAMES`.
    dense_hints
        Passed to `MigrationContext`.
    """

    def __init__(
        self,
        images: Sequence[ImageInput],
        output: Path,
        read: ReadOptions,
        write: WriteOptions,
        build_tables: TableBuilder | None = None,
        dense_hints: Mapping[ImageRef, Array] | None = None,
    ) -> None:
        requested_series = {}
        if read.series is not None:
            requested_series = {image.ref.path.name: image.ref.series for image in images}
        self._manifest = Manifest(output, write.overwrite, requested_series)
        self._read = read
        self._write = write
        self._build_tables = build_tables
        self._images = _load_mask_files(images)
        sources = dict(zip(self._images, images, strict=True))
        self._keys = KeyBuilder(sources, read, self._manifest.hash_input)
        self._migration_context = MigrationContext(self._keys, dense_hints or {}, write.overwrite)
        self._failures: dict[Path, str] = {}
        self._fit_failures: dict[Path, str] = {}
        self._fit_notes: tuple[str, ...] = ()
        self._pending_fit_record: FitRecord | None = None
        self._opened_images: dict[ImageRef, ImageFile] = {}
        self._remaining_bytes = MAX_BYTES_IN_MEMORY
        self._assigned_stems: set[str] = set()

    def execute_run(
        self,
        model: TextureModel | Settings,
        create_config: Callable[[TextureModel], SegmentationConfig],
        scheduler: str | None,
        progress: Progress,
    ) -> BatchReport:
        """Fit a model if `model` is a `Settings`, then segment the images that are not current."""
        with Workers(scheduler) as workers:
            workers.wait_until_available(progress)
            if isinstance(model, Settings):
                fit_fraction = max(1 / (1 + len(self._images)), 0.05)
                model = self._load_or_fit_model(model, scale_progress(progress, 0, fit_fraction))
                progress = scale_progress(progress, fit_fraction, 1)
            if workers.is_remote:
                # Remote workers read the files themselves.
                self._opened_images.clear()
            config = create_config(model)
            report = self._apply_model(config, workers, scale_progress(progress, 0, 0.99))
        progress("Done", 1)
        messages = [
            f"{path.name} was excluded from the fit. {cause}"
            for path, cause in self._fit_failures.items()
            if path not in self._failures
        ]
        messages += self._fit_notes
        if missing := [r.name for r in report.results if is_input_missing(r, report.output)]:
            messages.append(
                f"These inputs no longer exist, but {AREAS_FILENAME} still has their earlier "
                f"results: {format_name_list(missing)}."
            )
        return replace(report, messages=(*report.messages, *messages))

    @cached_property
    def _saved_model(self) -> _SavedModel | None:
        path = self._manifest.output / MODEL_FILENAME
        try:
            model = load(path)
        except InputError:
            return None
        with zipfile.ZipFile(path) as archive:
            return _SavedModel(model, hash_bytes(map(archive.read, archive.namelist())))

    def _load_or_fit_model(self, settings: Settings, progress: Progress) -> TextureModel:
        """Return the saved model if it is reusable, or else a new one fitted with `settings`."""
        saved = self._saved_model
        if saved is not None and self._is_fit_reusable(saved, settings):
            return saved.model
        names = [image.ref.stem + suffix for image in self._images for suffix in LABEL_SUFFIXES]
        names += [AREAS_FILENAME, CONTACT_SHEET_FILENAME, MODEL_FILENAME]
        self._manifest.check_replaceable(names)
        fitted = fit_inputs(self._images, settings, None, progress, self._opened_images)
        image_hashes = tuple(
            image_hash
            for image, image_hash in self._keys.image_hashes.items()
            if image.path not in fitted.failures
        )
        # The images that the fit has kept open use the whole memory budget.
        self._remaining_bytes = 0
        self._pending_fit_record = FitRecord(self._keys.compute_fit_key(settings), "", image_hashes)
        self._fit_failures = fitted.failures
        self._fit_notes = fitted.notes
        return fitted.model

    def _is_fit_reusable(self, saved: _SavedModel, settings: Settings) -> bool:
        """Return whether `saved` was fitted with `settings` to the images or a subset of them."""
        if self._manifest.is_corrupt(FIT_RECORD, MODEL_FILENAME):
            return saved.model.settings == settings
        record = self._manifest.read_record(FIT_RECORD, MODEL_FILENAME)
        if record is None or record.model_hash != saved.file_hash:
            return False
        record = migrate_fit_record(self._migration_context, record, settings)
        if record.key != self._keys.compute_fit_key(settings):
            return False
        fitted_hashes = set(record.image_hashes)
        input_hashes = set(self._keys.image_hashes.values())
        if self._write.overwrite:
            return fitted_hashes == input_hashes
        return fitted_hashes <= input_hashes

    def _apply_model(
        self, config: SegmentationConfig, workers: Workers, progress: Progress
    ) -> BatchReport:
        """Segment the images that are not current, and write the aggregate outputs."""
        manifest = self._manifest
        model_hash = compute_model_fingerprint(config.model)
        saved = self._saved_model
        is_model_saved = False
        if saved is not None and compute_model_fingerprint(saved.model) == model_hash:
            is_model_saved = True
            model_hash = saved.file_hash
        run_key = self._keys.compute_run_key(model_hash, config)
        run_keys = {run_key, *list_equivalent_run_keys(self._migration_context, model_hash, config)}
        tasks, jobs = self._plan_tasks(config, model_hash, workers.is_remote, progress)
        self._check_conflicts(tasks.values(), run_keys, is_model_saved)

        output_names = [name for task in tasks.values() for name in task.names]
        if not is_model_saved:
            output_names.append(MODEL_FILENAME)
        output_names += _AGGREGATE_FILENAMES
        with manifest.acquire_lock():
            quarantined = [manifest.quarantine_output(name) for name in output_names]
            if tasks:
                self._delete_stale_aggregates(run_keys)
                self._save_model(config.model, model_hash, is_model_saved)
            for image, cause in segment_images(jobs, tasks, manifest, workers, progress):
                self._failures[image.path] = cause
            reused_tasks = [task for image, task in tasks.items() if image not in jobs]
            edited = tuple(
                name
                for task in reused_tasks
                for name in task.names
                if not manifest.is_unmodified(name, task.keys.image)
            )
            report = BatchReport(
                output=manifest.output,
                model=config.model,
                n_classes=len(config.legend.ids),
                results=self._collect_results(tasks, run_keys),
                failures=self._failures,
                reused_count=len(reused_tasks),
                edited=edited,
                quarantined=tuple(path for path in quarantined if path is not None),
            )
            if report.results:
                report = self._recount_edited_labels(report, config)
                report = self._write_aggregates(report, config, run_key)
        return report

    def _plan_tasks(
        self, config: SegmentationConfig, model_hash: str, is_remote: bool, progress: Progress
    ) -> tuple[dict[ImageInput, ImageTask], dict[ImageInput, ImageJob]]:
        """Return a task for each readable image, and a job for each one that is not current."""
        manifest = self._manifest
        recorded = manifest.read_all_records(IMAGE_RECORD)
        keys = self._resolve_result_keys(config, model_hash, recorded.values())
        image_keys = {image.ref: result_keys.image for image, result_keys in keys.items()}
        stems = assign_result_stems(image_keys, recorded, manifest.output)
        self._assigned_stems = set(stems.values())

        def plan_image(image: ImageInput) -> tuple[ImageTask, ImageJob | None]:
            stem = stems[image.ref]
            create_task = partial(ImageTask, stem, keys[image])
            result = recorded.get(stem)
            if result is not None and result.key == keys[image].image:
                task = create_task(
                    list_output_suffixes(self._write, result.labels.endswith(".zarr"))
                )
                if all(manifest.is_current(name, result.key) for name in task.names):
                    return task, None
            opened = self._opened_images.pop(image.ref, None)
            if opened is None:
                opened = self._open_image(image, is_remote)
            job = config.create_job(image, opened, self._write.posteriors)
            return create_task(list_image_suffixes(self._write, opened)), job

        tasks = {}
        jobs = {}
        with Workers() as workers:
            plans = workers.map_with_errors(plan_image, self._images)
            for image, plan in zip(self._images, plans, strict=True):
                progress(f"Opening {image.ref.name}", 0)
                if isinstance(plan, ImageError):
                    self._failures[image.path] = str(plan)
                    continue
                tasks[image], job = plan
                if job is not None:
                    jobs[image] = job
        return tasks, jobs

    def _resolve_result_keys(
        self, config: SegmentationConfig, model_hash: str, recorded: Collection[ImageResult]
    ) -> dict[ImageInput, ResultKeys]:
        """Return each image's current keys, or the equivalent keys that its outputs have."""
        output_records = self._manifest.read_all_records(OUTPUT_RECORD).values()
        stored_keys = {record.key for record in output_records}
        stored_keys.update(key for result in recorded for key in (result.run_key, result.key))
        migrated = migrate_result_keys(self._migration_context, model_hash, config, stored_keys)
        return self._keys.compute_result_keys(model_hash, config) | migrated

    def _open_image(self, image: ImageInput, is_remote: bool) -> ImageFile:
        """Open `image`, eagerly while memory remains: bar detection decodes most files anyway."""
        must_be_lazy = is_remote or self._remaining_bytes <= 0
        opened = image.open(lazy=True if must_be_lazy else None)
        self._remaining_bytes -= count_bytes_in_memory(opened.raster)
        return opened

    def _check_conflicts(
        self, tasks: Collection[ImageTask], run_keys: Collection[str], is_model_saved: bool
    ) -> None:
        """Raise if the run would replace an input, or an output that it may not overwrite."""
        manifest = self._manifest
        tasks_by_name = {task.stem + suffix: task for task in tasks for suffix in OUTPUT_SUFFIXES}
        output_paths = {
            (manifest.output / name).resolve() for name in [*tasks_by_name, CONTACT_SHEET_FILENAME]
        }
        for image in self._images:
            if image.ref.path.resolve() in output_paths:
                raise InputError(
                    f"An output would replace the input '{image.ref.path}'. "
                    "Choose another output directory."
                )
        replaced = []
        for name, task in tasks_by_name.items():
            stored_key = manifest.get_output_key(name)
            if stored_key != task.keys.image and (stored_key is not None or name in task.names):
                replaced.append(name)
        aggregates = [AREAS_FILENAME, CONTACT_SHEET_FILENAME]
        aggregates += [
            name
            for name in STUDY_TABLE_FILENAMES
            if self._build_tables is not None or manifest.get_output_key(name) is not None
        ]
        for name in aggregates:
            if not any(manifest.is_unmodified(name, run_key) for run_key in run_keys):
                replaced.append(name)
        if not is_model_saved:
            replaced.append(MODEL_FILENAME)
        manifest.check_replaceable(replaced)

    def _delete_stale_aggregates(self, run_keys: Collection[str]) -> None:
        """Delete the aggregate outputs of other runs, and all study tables that a run wrote."""
        for name in _AGGREGATE_FILENAMES:
            stored_key = self._manifest.get_output_key(name)
            if stored_key is None:
                continue
            if name in STUDY_TABLE_FILENAMES or stored_key not in run_keys:
                self._manifest.delete_output(name)

    def _save_model(self, model: TextureModel, model_hash: str, is_model_saved: bool) -> None:
        """Write the record of a new fit, and `model` unless the directory already has it."""
        if self._pending_fit_record is not None:
            record = replace(self._pending_fit_record, model_hash=model_hash)
            self._manifest.write_record(FIT_RECORD, MODEL_FILENAME, record)
        if not is_model_saved:
            with self._manifest.write_output(MODEL_FILENAME, model_hash) as temporary_path:
                model.save(temporary_path)

    def _collect_results(
        self, tasks: dict[ImageInput, ImageTask], run_keys: Collection[str]
    ) -> tuple[ImageResult, ...]:
        """Return the results of `tasks`, then those of other images with one of `run_keys`."""
        manifest = self._manifest
        recorded = manifest.read_all_records(IMAGE_RECORD)
        results = []
        for image, task in tasks.items():
            if image.path in self._failures:
                continue
            result = update_location(recorded[task.stem], image.ref, manifest.output, image.group)
            if result != recorded[task.stem]:
                manifest.write_record(IMAGE_RECORD, task.stem, result)
            results.append(result)
        other_results = {
            stem: result
            for stem, result in recorded.items()
            if stem not in self._assigned_stems
            and result.run_key in run_keys
            and manifest.get_output_key(result.labels) == result.key
        }
        if other_results:
            files = {path.resolve() for result in results for path in list_source_files(result.ref)}
            for stem in find_duplicate_stems(other_results, results, files, manifest.output):
                manifest.delete_record(IMAGE_RECORD, stem)
                del other_results[stem]
        if self._build_tables is None:
            results.extend(other_results.values())
        return tuple(results)

    def _recount_edited_labels(
        self, report: BatchReport, config: SegmentationConfig
    ) -> BatchReport:
        """Return `report` with new areas for the label files that were edited after writing."""
        results = list(report.results)
        images = {image.ref: image for image in self._images}
        edited = list(report.edited)
        recounted = []
        for index, result in enumerate(results):
            path = report.output / result.labels
            if not path.exists() or self._manifest.is_unmodified(result.labels, result.key):
                continue
            # The annotation readers are slow to import, and most runs do not need them.
            from .output_labels import recount_areas

            edited.append(result.labels)
            image = images.get(result.ref) or ImageInput(result.ref, self._read)
            try:
                job = config.create_job(image, image.open(lazy=True))
                results[index] = recount_areas(result, path, job)
            except InputError:
                # The summary states that the table has the original areas.
                continue
            recounted.append(result.labels)
        return replace(
            report,
            results=tuple(results),
            edited=tuple(dict.fromkeys(edited)),
            recounted=tuple(recounted),
        )

    def _write_aggregates(
        self, report: BatchReport, config: SegmentationConfig, run_key: str
    ) -> BatchReport:
        """Write the area table, the contact sheet and any study tables, and add their messages."""
        with self._manifest.write_output(AREAS_FILENAME, run_key) as temporary_path:
            write_csv(report.areas(), temporary_path)
        with self._manifest.write_output(CONTACT_SHEET_FILENAME, run_key) as temporary_path:
            write_contact_sheet(report, config.legend, temporary_path)
        if self._build_tables is None:
            return report
        tables, messages = self._build_tables(report)
        for name, table in tables.items():
            with self._manifest.write_output(name, run_key) as temporary_path:
                write_csv(table, temporary_path)
        return replace(report, messages=tuple(messages))


def _load_mask_files(images: Sequence[ImageInput]) -> list[ImageInput]:
    """Return `images` with each mask path replaced by its array. Each file is read once."""

    @cache
    def load_mask(path: Path) -> Array | None:
        return read_mask(ReadOptions(mask=path))

    return [
        replace(image, read=replace(image.read, mask=load_mask(Path(image.read.mask))))
        if isinstance(image.read.mask, str | os.PathLike)
        else image
        for image in images
    ]
