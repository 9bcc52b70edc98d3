"""The output files of one image, which are filled tile by tile and committed one at a time."""

import json
import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.fingerprints import hash_document, list_files
from ...core.image.raster import Array, Raster
from ...core.label_tiles import iter_label_tiles
from ...core.legend import Classes
from ...core.parallel import Progress, scale_progress
from ...file_io.export import (
    create_pyramid_buffer,
    prepend_full_resolution,
    validate_zarr_georeference,
)
from ...file_io.images import MAX_BYTES_IN_MEMORY, ImageFile
from ...file_io.pyramid_buffer import PyramidBuffer
from ...file_io.pyramids import compute_downsampling_factors
from ...file_io.tiff_writer import write_tiff
from ...measurement import count_labels, measure, write_csv
from ...segmentation.inference.tiling import Tile
from ..labelling.driver import postprocess_labels
from ..labelling.jobs import ImageJob, LabelledTile, TileStatistics
from ..labelling.thumbnails import render_thumbnail
from .contact_sheet import encode_thumbnail
from .filenames import OUTLINES_SUFFIX, OUTPUT_SUFFIXES, POSTERIOR_SUFFIXES, REGIONS_SUFFIX
from .manifest import Manifest, remove_path
from .records import FORMAT_VERSION, IMAGE_RECORD, JOURNAL_ENTRY, JournalEntry
from .result_matching import update_location
from .stored_keys import ResultKeys
from .workers import ImageError

_MAX_TIFF_AREA = 2**28

# The entries of an image's temporary directory.
_PREDICTED_LABELS = "classes"
_FINAL_LABELS = "final"
_POSTERIORS = "posteriors"
_JOURNAL = "journal"


@dataclass(frozen=True)
class WriteOptions:
    """The outputs that a batch run writes for each image.

    Parameters
    ----------
    format
        OME-TIFF or OME-Zarr. The default is TIFF, but Zarr for planes over 16,384 x 16,384 that
        are not georeferenced.
    posteriors
        Also write each class's probability map.
    outlines
        Also write the regions' outlines, as GeoJSON for QuPath.
    regions
        Also write a table with a row for each connected region.
    overwrite
        Replace outputs that were edited, or made from other inputs.
    """

    format: Literal["auto", "tiff", "zarr"] = "auto"
    posteriors: bool = False
    outlines: bool = False
    regions: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.format not in ("auto", "tiff", "zarr"):
            raise InputError(f"format must be 'auto', 'tiff' or 'zarr', not {self.format!r}.")


def list_output_suffixes(write: WriteOptions, prefer_zarr: bool) -> list[str]:
    """Return the suffixes of the outputs that `write` requests, with the labels first.

    `prefer_zarr` selects the format if ``write.format`` is ``"auto"``.
    """
    is_zarr = write.format == "zarr" or (write.format == "auto" and prefer_zarr)
    extension = ".ome.zarr" if is_zarr else ".tif"
    is_requested = {
        f"_classes{extension}": True,
        f"_posteriors{extension}": write.posteriors,
        OUTLINES_SUFFIX: write.outlines,
        REGIONS_SUFFIX: write.regions,
    }
    return [suffix for suffix in is_requested if is_requested[suffix]]


def list_image_suffixes(write: WriteOptions, image: ImageFile) -> list[str]:
    """Return the suffixes of the outputs that `write` requests, in the format for `image`."""
    if write.format == "zarr":
        validate_zarr_georeference(image.calibration)
    exceeds_tiff_area = math.prod(image.raster.shape[-2:]) > _MAX_TIFF_AREA
    return list_output_suffixes(write, exceeds_tiff_area and image.calibration.georeference is None)


class ImageTask(NamedTuple):
    """The stem, keys and suffixes of one image's outputs."""

    stem: str
    keys: ResultKeys
    suffixes: list[str]

    @property
    def names(self) -> list[str]:
        """The file names of the outputs, with the labels first."""
        return [self.stem + suffix for suffix in self.suffixes]


class ResultWriter:
    """The `LabelStore` of a batch run, which then writes the image's output files.

    Large results and Zarr outputs are buffered in a temporary directory with a journal of the
    finished tiles, so that an interrupted run resumes at the next tile.
    """

    def __init__(self, job: ImageJob, task: ImageTask, manifest: Manifest) -> None:
        self._job = job
        self._task = task
        self._manifest = manifest
        self._statistics: dict[tuple[int, ...], TileStatistics] = {}
        self._directory: Path | None = None
        byte_count = job.n_values * (4 if job.with_posteriors else 1)
        if byte_count > MAX_BYTES_IN_MEMORY or task.suffixes[0].endswith(".zarr"):
            self._directory = manifest.prepare_temporary_path(task.stem, self._compute_layout_key())
            self._restore_directory(self._directory)
        self._labels = self._create_buffer(_PREDICTED_LABELS, job.config.legend)
        self._posteriors = None
        if job.with_posteriors:
            self._posteriors = self._create_buffer(_POSTERIORS, job.config.classes)

    def has_tile(self, tile: Tile) -> bool:
        """Return whether `tile` was written, by this run or an interrupted one."""
        return tile.corner in self._statistics

    def write_tile(self, tile: Tile, result: LabelledTile) -> None:
        """Write the pixels of `result`, and only then record `tile` in the journal."""
        self._labels.write_region(tile.plane, tile.region, result.labels)
        if self._posteriors is not None and result.posteriors is not None:
            self._posteriors.write_region(tile.plane, tile.region, result.posteriors)
        self._statistics[tile.corner] = result.statistics
        if self._directory is not None:
            entry = JOURNAL_ENTRY.serialise_value(JournalEntry(tile.corner, result.statistics))
            with (self._directory / _JOURNAL).open("a") as journal:
                journal.write("\n" + json.dumps(entry))

    def write_outputs(self, preview: NDArray[np.uint8], progress: Progress) -> None:
        """Post-process the labels, and write the image's record and its missing outputs."""
        job = self._job
        task = self._task
        manifest = self._manifest
        statistics = list(self._statistics.values())
        if not any(tile.counts.keys() - {0} for tile in statistics):
            raise ImageError("The image has no valid pixel. Check the crop and the mask.")
        final_counts = self._postprocess_labels() if job.needs_postprocessing else None
        pyramid_progress = scale_progress(progress, 0, 0.5)
        label_levels = self._labels.finalise_levels(pyramid_progress)
        posterior_levels = []
        if self._posteriors is not None:
            posterior_levels = self._posteriors.finalise_levels(pyramid_progress)
        for suffix in OUTPUT_SUFFIXES:
            if manifest.get_output_key(task.stem + suffix) not in (None, task.keys.image):
                manifest.delete_output(task.stem + suffix)
        thumbnail = render_thumbnail(preview, label_levels, job.config.legend)
        result = replace(
            job.build_result(statistics, final_counts),
            thumbnail=encode_thumbnail(thumbnail),
            labels=task.names[0],
            run_key=task.keys.run,
            key=task.keys.image,
        )
        result = update_location(result, job.image.ref, manifest.output, group="")
        manifest.write_record(IMAGE_RECORD, task.stem, result)
        # The labels are committed last, because the other outputs read their temporary files.
        for suffix in reversed(task.suffixes):
            if not manifest.is_current(task.stem + suffix, task.keys.image):
                levels = posterior_levels if suffix in POSTERIOR_SUFFIXES else label_levels
                self._write_output(suffix, levels, scale_progress(progress, 0.5, 1))
        if self._directory is not None:
            remove_path(self._directory.parent)

    def _compute_layout_key(self) -> str:
        """Return a key for everything that a temporary directory must match to be resumed."""
        tile_bounds = [
            [(int(span.start), int(span.stop)) for span in region]
            for region in self._job.create_tiling().regions
        ]
        document = {
            "version": FORMAT_VERSION,
            "key": self._task.keys.image,
            "posteriors": self._job.with_posteriors,
            "tiles": tile_bounds,
        }
        return hash_document(document)

    def _create_buffer(self, name: str, classes: Classes) -> PyramidBuffer:
        directory = None if self._directory is None else self._directory / name
        map_count = len(classes.ids) if name == _POSTERIORS else None
        dtype = np.dtype(np.float32) if name == _POSTERIORS else classes.dtype
        source = self._job.image.calibration
        return create_pyramid_buffer(
            directory, self._job.raster, classes, dtype, map_count, source=source
        )

    def _convert_to_label_axes(self, labels: Raster) -> Array:
        """Return a buffer's `labels` with the label axes of the image."""
        return self._job.raster.to_label_shape(labels.to_planes(labels.data))

    def _postprocess_labels(self) -> list[Counter[int]]:
        """Write the final labels and return each plane's counts.

        They get a buffer of their own, so that an interruption cannot corrupt the prediction.
        """
        raster = self._job.raster
        predicted = self._convert_to_label_axes(self._labels.raster)
        final_labels = postprocess_labels(self._job, predicted)
        self._labels = self._create_buffer(_FINAL_LABELS, self._job.config.legend)
        counts = [Counter[int]() for _ in range(raster.n_planes)]
        for plane, plane_counts in enumerate(counts):
            for region, block in iter_label_tiles(raster, final_labels, plane):
                self._labels.write_region(plane, region, block)
                plane_counts.update(count_labels(block))
        return counts

    def _write_output(self, suffix: str, levels: list[Raster], progress: Progress) -> None:
        """Write the output with `suffix` from the pyramid `levels` of labels or posteriors."""
        job = self._job
        name = self._task.stem + suffix
        key = self._task.keys.image
        is_posteriors = suffix in POSTERIOR_SUFFIXES
        if self._directory is not None and suffix.endswith(".zarr"):
            label_store = _FINAL_LABELS if job.needs_postprocessing else _PREDICTED_LABELS
            store = self._directory / (_POSTERIORS if is_posteriors else label_store)
            self._manifest.commit_output(store, name, key)
            return
        classes = job.config.classes if is_posteriors else job.config.legend
        calibration = job.image.calibration
        with self._manifest.write_output(name, key) as path:
            if suffix == OUTLINES_SUFFIX:
                from ...file_io.outlines import write_outlines

                factors = compute_downsampling_factors(job.image.raster, levels[0])
                write_outlines(path, levels[0], classes, factors, progress, source=calibration)
            elif suffix == REGIONS_SUFFIX:
                labels = self._convert_to_label_axes(levels[0])
                write_csv(measure(job.raster, labels, classes, regions=True), path)
            else:
                all_levels = prepend_full_resolution(levels, job.image.raster)
                write_tiff(path, all_levels, classes, calibration, progress)

    def _restore_directory(self, directory: Path) -> None:
        """Load the journal in `directory`, or clear the directory if it is incomplete."""
        for partial_chunk in list(directory.rglob("*.partial")):
            partial_chunk.unlink()
        stores = [_PREDICTED_LABELS]
        if self._job.with_posteriors:
            stores.append(_POSTERIORS)
        has_all_stores = all((directory / store).exists() for store in stores)
        # A power failure can leave empty files.
        if not has_all_stores or not all(file.stat().st_size for file in list_files([directory])):
            remove_path(directory)
            directory.mkdir()
        journal = directory / _JOURNAL
        if not journal.exists():
            return
        for line in journal.read_bytes().splitlines():
            try:
                entry = JOURNAL_ENTRY.deserialise_value(json.loads(line))
            except json.JSONDecodeError, UnicodeDecodeError, InputError:
                # The line is empty, or was truncated by an interruption.
                continue
            self._statistics[entry.corner] = entry.statistics
