"""Distribute the images of a run among the workers, and write their results."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from ...core.parallel import Progress, ignore_progress, scale_progress
from ...file_io.pyramid_buffer import count_pixels
from ...segmentation.inference.tiling import Tile
from ..labelling.driver import LabellingJob, TileCollector, run_labelling
from ..labelling.image_input import ImageInput
from ..labelling.jobs import ImageJob, LabelledTile
from .manifest import Manifest
from .results import ImageTask, ResultWriter
from .workers import ImageError, Workers

MAX_SINGLE_TASK_VALUES = 2**22
"""An image with at most this many output values goes to one worker. A larger one is tiled."""

type _LabelledImage = tuple[list[tuple[Tile, LabelledTile]], NDArray[np.uint8]]
"""All labelled tiles of an image, and its preview."""


def segment_images(
    jobs: dict[ImageInput, ImageJob],
    tasks: Mapping[ImageInput, ImageTask],
    manifest: Manifest,
    workers: Workers,
    progress: Progress,
) -> Iterator[tuple[ImageInput, str]]:
    """Run `jobs` and write the outputs of `tasks`. Yield each failed image with the cause."""
    small_jobs = {
        image: job for image, job in jobs.items() if job.n_values <= MAX_SINGLE_TASK_VALUES
    }
    small_outcomes = workers.map_with_errors(_label_small_image, small_jobs.values())
    total_pixels = sum(count_pixels(job.raster) for job in jobs.values())
    done_pixels = 0
    # The union lists the small jobs first, in the order of `small_outcomes`.
    for image, job in (small_jobs | jobs).items():
        start_fraction = done_pixels / total_pixels
        done_pixels += count_pixels(job.raster)
        image_progress = scale_progress(progress, start_fraction, done_pixels / total_pixels)
        image_progress(_format_stage(job), 0)
        try:
            if image in small_jobs:
                _write_small_image(job, tasks[image], manifest, next(small_outcomes))
            else:
                _segment_large_image(job, tasks[image], manifest, workers, image_progress)
        except ImageError as error:
            yield image, str(error)


def _label_small_image(job: ImageJob) -> _LabelledImage:
    """Load and label the whole image of `job`. This runs on a worker."""
    job = job.load_pixels()
    collector = TileCollector[LabelledTile]()
    run_labelling(LabellingJob(job.create_tiling(), job.label_tile), collector)
    return collector.items, job.create_preview()


def _write_small_image(
    job: ImageJob, task: ImageTask, manifest: Manifest, outcome: _LabelledImage | ImageError
) -> None:
    if isinstance(outcome, ImageError):
        raise outcome
    tiles, preview = outcome
    writer = ResultWriter(job, task, manifest)
    for tile, result in tiles:
        writer.write_tile(tile, result)
    writer.write_outputs(preview, ignore_progress)


def _segment_large_image(
    job: ImageJob, task: ImageTask, manifest: Manifest, workers: Workers, progress: Progress
) -> None:
    """Label the image of `job` tile by tile on `workers`, and write its outputs."""
    if not workers.is_remote:
        # Remote workers read their own tiles instead.
        job = workers.run_task(ImageJob.load_pixels, job)
    tiling = workers.run_task(ImageJob.create_tiling, job)
    writer = ResultWriter(job, task, manifest)
    run_labelling(
        LabellingJob(tiling, job.label_tile, _format_stage(job)),
        writer,
        mapper=workers.map,
        progress=scale_progress(progress, 0, 0.9),
    )
    preview = workers.run_task(ImageJob.create_preview, job)
    writer.write_outputs(preview, scale_progress(progress, 0.9, 1))


def _format_stage(job: ImageJob) -> str:
    level = f" at level {job.level}" if len(job.image.levels) > 1 else ""
    return f"Segmenting {job.image.ref.name}{level}"
