"""The labels, reviews and tables of one study document."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from ...core.image.raster import Array, Raster, Region
from ...core.lazy_sequence import LazySequence
from ...core.parallel import Progress, ignore_progress, imap_parallel
from ...file_io.images import DEFAULT_READ_OPTIONS, ImageFile
from ...measurement.spot_checks import SpotCheck
from ...segmentation.hints.suggestions import Suggestion
from ...segmentation.inference.tiling import Tile, Tiling
from ..batch.report import BatchReport
from ..batch.results import WriteOptions
from ..batch.run import BatchRun
from ..labelling.driver import postprocess_labels
from ..labelling.jobs import ImageJob
from .cache import StudyCache
from .document import ImageSelector, StudyDocument
from .predictions import Prediction, make_label_raster
from .review import ImageReview, create_image_review
from .tables import build_output_tables, evaluate_check
from .training import learn_strokes


@dataclass(frozen=True, eq=False)
class StudyEvaluator:
    """Computes the results of `document`, reusing those in `cache` that are current.

    Final labels, reviews and tables come from `learned`, so they always reflect the strokes. The
    other methods use the document's model as it is.
    """

    document: StudyDocument
    cache: StudyCache

    @property
    def learned(self) -> StudyEvaluator:
        """The evaluator of the document after its strokes have been learned."""
        return self if self.document.is_learned else self._after_learning

    @cached_property
    def _after_learning(self) -> StudyEvaluator:
        return StudyEvaluator(learn_strokes(self.document, self.cache), self.cache)

    def create_job(self, image: ImageSelector) -> ImageJob:
        """Return the job for `image`: its working level with its strokes and edits."""
        source = self.document[image]
        return self.document.config.create_job(source, self.cache.open_image(source))

    def get_levels(self, image: ImageSelector) -> tuple[Raster, ...]:
        """Return the pyramid levels of `image`, finest first, with its mask and pixel size."""
        return self._open_image(image).levels

    def get_read_notes(self, image: ImageSelector) -> tuple[str, ...]:
        """Return the notes on what was assumed or excluded when `image` was read."""
        return self._open_image(image).notes

    def get_tiling(self, image: ImageSelector) -> Tiling:
        """Return the tiles of the working level of `image`. Rendering and learning share them."""
        return self.cache.get_tiling(self.document[image], self.create_job(image))

    def get_hard_constraints(self, image: ImageSelector, plane: int | None = None) -> Array | None:
        """Return the strokes of `image` at its working level, for all planes or one `plane`."""
        job = self.create_job(image)
        return job.hard_constraints if plane is None else job.get_plane_hints(plane)

    def postprocess_labels(
        self,
        image: ImageSelector,
        predicted: Array,
        *,
        plane: int = 0,
        region: Region | None = None,
    ) -> Array:
        """Apply the minimum region size and the edits of `image` to `predicted`.

        With `region`, `predicted` is one tile of `plane`. See `driver.postprocess_labels`.
        """
        tile = None if region is None else Tile(plane, region)
        return postprocess_labels(self.create_job(image), predicted, tile)

    def suggest_strokes(self, count: int, progress: Progress | None = None) -> list[Suggestion]:
        """Return the `count` positions, over all images, where a stroke is most informative."""
        config = self.document.config
        inputs = self.cache.build_hint_inputs(config, self.document.images)
        suggestions = config.model.where_to_paint(
            n_places=count, progress=progress, **inputs.arguments
        )
        return [
            suggestion._replace(image=inputs.image_indices[suggestion.image])
            for suggestion in suggestions
        ]

    def compute_labels(self, image: ImageSelector, progress: Progress | None = None) -> Array:
        """Return the final labels of `image`."""
        job, prediction = self.learned._predict_image(image, progress)
        return prediction.compute_final_labels(job)

    def compute_label_raster(self, image: ImageSelector) -> Raster:
        """Return the final labels of `image` with their axes and pixel size."""
        job, prediction = self.learned._predict_image(image)
        return make_label_raster(prediction.compute_final_labels(job), job.raster)

    def get_label_rasters(self) -> Sequence[Raster]:
        """Return a sequence that computes each image's label raster on access."""
        return LazySequence(self.compute_label_raster, range(len(self.document.images)))

    def review_image(self, image: ImageSelector, progress: Progress | None = None) -> ImageReview:
        """Return the area fractions, thumbnail and estimated error of `image`."""
        index = self.document.get_image_index(image)
        job, prediction = self.learned._predict_image(index, progress)
        return create_image_review(index, self.document.groups[index], job, prediction)

    def review_images(self, progress: Progress | None = None) -> list[ImageReview]:
        """Return the review of every image, in the order of the document."""
        report_progress = progress or ignore_progress
        image_count = len(self.document.images)
        reviews = []
        for review in imap_parallel(self.learned.review_image, range(image_count)):
            reviews.append(review)
            report_progress(f"Labelling {review.ref.name}", len(reviews) / image_count)
        return reviews

    def evaluate_check(self, progress: Progress | None = None) -> SpotCheck | None:
        """Return the document's spot check, if any, evaluated against the final labels."""
        return evaluate_check(self.learned.document, self.compute_label_raster, progress)

    def run_batch(
        self,
        output_directory: Path,
        write: WriteOptions,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> BatchReport:
        """Write the final labels and the tables to `output_directory`. See `Study.run`."""
        document = self.learned.document
        config = document.config
        images = [
            replace(image, group=group)
            for image, group in zip(document.images, document.groups, strict=True)
        ]
        build_tables = partial(build_output_tables, document, self.compute_label_raster)
        run = BatchRun(images, output_directory, DEFAULT_READ_OPTIONS, write, build_tables)
        report = run.execute_run(
            config.model, lambda _: config, scheduler, progress or ignore_progress
        )
        return replace(report, skipped=document.skipped)

    def _open_image(self, image: ImageSelector) -> ImageFile:
        source = self.document[image]
        return source.slice_for_model(self.document.model, self.cache.open_image(source))

    def _predict_image(
        self, image: ImageSelector, progress: Progress | None = None
    ) -> tuple[ImageJob, Prediction]:
        job = self.create_job(image)
        return job, self.cache.get_prediction(self.document[image], job, progress)
