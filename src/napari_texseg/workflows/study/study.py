"""`Study`: the public interface to a study's document, editing functions and evaluator."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from ...core.errors import InputError
from ...core.image.raster import Array, Raster
from ...core.legend import Classes
from ...core.parallel import Progress
from ...core.sparse_labels import SparseLabels
from ...file_io.images import DEFAULT_READ_OPTIONS, ReadOptions, StrPath
from ...file_io.refs import ImageRef
from ...measurement import Table
from ...measurement.spot_checks import SpotCheck, spot_check
from ...measurement.summary import Summary
from ...segmentation.hints.suggestions import Suggestion
from ...segmentation.model import TextureModel
from ...segmentation.settings import Settings
from ..batch.inputs import Inputs
from ..batch.report import BatchReport, concatenate_area_tables
from ..batch.results import WriteOptions
from ..batch.run import LABELS_ONLY
from ..labelling.touch_ups import EXCLUDED_LABEL, RegionSize, find_connected_region
from . import class_editing, editing, training
from .annotations import import_annotations
from .cache import StudyCache
from .document import ImageSelector, StudyDocument, StudyImage
from .evaluator import StudyEvaluator
from .file import open_study, save_study
from .review import ImageReview, rank_reviews
from .tables import summarise_groups


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """A set of images with their model, annotations and edits. Each change returns a new study.

    Create one with `of` or `open`. ``study[image]`` returns a `StudyImage`. Labels and tables
    always reflect the strokes: pending strokes are learned first.

    Attributes
    ----------
    document
        The frozen data. It is for this package's interfaces, like `evaluator` and `with_document`.

    Examples
    --------
    >>> from PIL import Image
    >>> Image.fromarray(ts.synthetic.halves()[0]).save("halves.png")
    >>> study = ts.Study.of("halves.png").fit(n_classes=2).rename(1, "ferrite")
    >>> study.reassign(0, (10, 10), 1).reassign(0, (10, 120), 1).save("steel.texstudy")
    >>> table = ts.Study.open("steel.texstudy").areas()
    >>> str(table["name"][0]), float(table["share"][0])
    ('ferrite', 1.0)
    """

    document: StudyDocument = field(default_factory=StudyDocument)
    _cache: StudyCache = field(default_factory=StudyCache)

    def __repr__(self) -> str:
        return f"<Study: {len(self.images)} images, n_classes={self.n_classes}>"

    def __getitem__(self, image: ImageSelector) -> StudyImage:
        return self.document[image]

    @property
    def images(self) -> tuple[StudyImage, ...]:
        """Each image with its strokes, mask, edits, read options, group and specimen."""
        return self.document.images

    @property
    def model(self) -> TextureModel | None:
        """The model as of the last `fit`, `adopt`, `learn` or `with_model`."""
        return self.document.model

    @property
    def n_classes(self) -> int | None:
        """The class count at which the model's tree is cut."""
        return self.document.n_classes

    @property
    def classes(self) -> Classes:
        """The classes of the final labels: the model's, and those that only edits use."""
        return self.document.classes

    @cached_property
    def evaluator(self) -> StudyEvaluator:
        """The object that computes the results of `document`."""
        return StudyEvaluator(self.document, self._cache)

    def with_document(self, document: StudyDocument) -> Self:
        """Replace the study's data.

        Parameters
        ----------
        document
            The new data, usually the result of an editing function.

        Returns
        -------
        Study
            A study that shares this one's caches.
        """
        return type(self)(document, self._cache)

    @classmethod
    def of(cls, inputs: Inputs = (), read: ReadOptions = DEFAULT_READ_OPTIONS) -> Self:
        """Create a study of image files.

        Parameters
        ----------
        inputs
            One or more files, directories or glob patterns.
        read
            The read options for every image.

        Returns
        -------
        Study
            A study with no model.
        """
        if not inputs:
            return cls()
        return cls(editing.add_images(StudyDocument(), inputs, read))

    @classmethod
    def open(cls, path: StrPath) -> Self:
        """Read a saved study. The file contains only data, so this executes no stored code.

        Parameters
        ----------
        path
            A ``.texstudy`` file.

        Returns
        -------
        Study
            The saved study. `problems` lists its missing and changed images.
        """
        cache = StudyCache()
        return cls(open_study(Path(path), cache.file_digests), cache)

    def save(self, path: StrPath) -> Path | None:
        """Write the study atomically.

        Parameters
        ----------
        path
            The file to write. An existing one is kept as ``NAME.previous.texstudy``.

        Returns
        -------
        Path or None
            The copy of the replaced file, if that was a version that this study had not read.
        """
        return save_study(self.document, Path(path), self._cache.file_digests)

    def problems(self) -> dict[ImageRef, str]:
        """Find the images whose files are missing or have changed.

        Returns
        -------
        dict
            A message for each such image. Its annotations are preserved.
        """
        return {image.ref: problem for image in self.images if (problem := image.find_problem())}

    def accept(self, image: ImageSelector) -> Self:
        """Use an image's annotations although its file has changed.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.

        Returns
        -------
        Study
            The study with the file's current fingerprint.
        """
        current = self[image].refresh_fingerprint()
        return self.with_image(
            image, stamp=current.stamp, mask_fingerprint=current.mask_fingerprint
        )

    def with_image(self, image: ImageSelector, **changes: Any) -> Self:
        """Set fields of one image.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.
        **changes
            Fields of `StudyImage`. `strokes`, `mask` and `edits` take an array, or None to clear.

        Returns
        -------
        Study
            The study with the changed image.
        """
        return self.with_document(editing.update_image(self.document, image, **changes))

    def with_annotations(
        self, path: StrPath, use: Literal["strokes", "mask"], *, class_property: str | None = None
    ) -> Self:
        """Import strokes or masks from GeoJSON files or label images.

        Parameters
        ----------
        path
            A file, or a directory of files that are named after their images. A single mask file
            applies to all images.
        use
            Whether the annotations are added to the strokes or replace the masks.
        class_property
            The GeoJSON property that contains the class, as in `io.read_annotation`.

        Returns
        -------
        Study
            The study with the annotations and their class names.
        """
        document = import_annotations(self.document, Path(path), use, class_property)
        return self.with_document(document)

    def with_smallest_region(self, size: float | None, unit: str = "px") -> Self:
        """Set the minimum region size. Smaller regions are merged into a neighbour.

        Parameters
        ----------
        size
            An area, or a volume for 3D images. None or 0 disables the filter.
        unit
            The length unit of `size`, or ``"px"`` for full-resolution pixels.

        Returns
        -------
        Study
            The study with the new minimum.
        """
        smallest_region = RegionSize(size, unit) if size else None
        return self.with_document(replace(self.document, smallest_region=smallest_region))

    def with_check(self, check: SpotCheck | None) -> Self:
        """Store a spot check with its answers.

        Parameters
        ----------
        check
            A check of the study's first images, in order. None discards the stored check.

        Returns
        -------
        Study
            The study with `check`.
        """
        return self.with_document(editing.set_check(self.document, check))

    def with_model(self, model: TextureModel, n_classes: int | None = None) -> Self:
        """Change the class count, or switch to a merge or split of the current model.

        Parameters
        ----------
        model
            A model whose class IDs mean the same as the current ones. For others, use `adopt`.
        n_classes
            The class count. The default is the suggestion of `model`.

        Returns
        -------
        Study
            The study with `model` cut at `n_classes`.
        """
        return self.with_document(class_editing.set_model(self.document, model, n_classes))

    def rename(self, class_id: int, name: str) -> Self:
        """Set the name of a class.

        Parameters
        ----------
        class_id
            The ID of the class.
        name
            The new name.

        Returns
        -------
        Study
            The study with the renamed class.
        """
        return self.restyle(class_id, name=str(name))

    def restyle(self, class_id: int, **changes: Any) -> Self:
        """Set the name, colour or background flag of a class.

        Parameters
        ----------
        class_id
            The ID of the class. The model need not have it yet.
        **changes
            Any of `name`, `colour` (``"#rrggbb"``) and `background`.

        Returns
        -------
        Study
            The study with the changed style.
        """
        return self.with_document(class_editing.restyle_class(self.document, class_id, **changes))

    def add_class(self, name: str) -> tuple[Self, int]:
        """Add a class that only edits use, such as an artefact.

        Parameters
        ----------
        name
            The name of the class.

        Returns
        -------
        study : Study
            The study with the class.
        class_id : int
            The ID to pass to `paint` and `reassign`.
        """
        document, class_id = class_editing.add_class(self.document, name)
        return self.with_document(document), class_id

    def fit(
        self,
        settings: Settings | None = None,
        n_classes: int | None = None,
        *,
        like: Raster | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Fit a new model to all images, as `io.fit_files` does, and learn the strokes again.

        Parameters
        ----------
        settings
            The fit settings. The default is those of the current model.
        n_classes
            The class count. The default is the current count if the study has styles, strokes,
            edits or answers, and otherwise the new model's suggestion.
        like
            If pixel sizes differ, ``settings.scale`` is in pixels of this image. The default is
            the coarsest image.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        Study
            The study with the new model. Names, edits and answers transfer as in `adopt`.
        """
        document = training.fit_model(
            self.document, self._cache, settings, n_classes, like, progress
        )
        return self.with_document(document)

    def adopt(self, model: TextureModel, n_classes: int | None = None) -> Self:
        """Switch to another model, and transfer names, strokes, edits and answers to its classes.

        Classes are matched by name, otherwise by overlap. An unmatched class that is in use is
        preserved as a separate class.

        Parameters
        ----------
        model
            A fitted or loaded model.
        n_classes
            The class count. The default is the suggestion of `model`.

        Returns
        -------
        Study
            The study with `model`.
        """
        return self.with_document(training.adopt_model(self.document, model, n_classes))

    def learn(self, only_painted: bool | None = None, *, progress: Progress | None = None) -> Self:
        """Train the model on the strokes of all images.

        Parameters
        ----------
        only_painted
            If true, the painted classes replace the current ones. If false, the strokes correct
            the current classes. The default is the value from the previous call.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        Study
            The study with the trained model.
        """
        document = training.learn_strokes(self.document, self._cache, only_painted, progress)
        return self.with_document(document)

    def where_to_paint(
        self, n_places: int = 1, progress: Progress | None = None
    ) -> list[Suggestion]:
        """Suggest the positions where a stroke would be most informative.

        Parameters
        ----------
        n_places
            The maximum number of suggestions, over all images.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        list of Suggestion
            Each has an image index and a position in that image's labels.
        """
        return self.evaluator.suggest_strokes(n_places, progress)

    def raster(self, image: ImageSelector) -> Raster:
        """Return the pyramid level of an image that the model segments.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.

        Returns
        -------
        Raster
            The pixels with their mask and pixel size.
        """
        return self.evaluator.create_job(image).raster

    def labels(self, image: ImageSelector, progress: Progress | None = None) -> Array:
        """Return the final labels of an image, after the minimum region size and the edits.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        Array
            Class IDs with the label shape of `raster`. Large labels are lazy and compressed.
        """
        return self.evaluator.compute_labels(image, progress)

    def paint(self, image: ImageSelector, painted: Array) -> Self:
        """Edit the final labels of an image. Edits do not train the model.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.
        painted
            An array with the label shape of any pyramid level. A class ID sets a pixel, -1
            excludes it and 0 leaves it unchanged.

        Returns
        -------
        Study
            The study with `painted` overlaid on the existing edits.
        """
        edits = SparseLabels.from_array(painted)
        if all(edits.shape != level.label_shape for level in self.evaluator.get_levels(image)):
            raise InputError(
                f"painted must have the labels' shape {self.raster(image).label_shape}, but it "
                f"has shape {edits.shape}."
            )
        return self.with_document(editing.add_edits(self.document, image, edits))

    def reassign(
        self,
        image: ImageSelector,
        position: Sequence[float],
        class_id: int,
        labels: Array | None = None,
    ) -> Self:
        """Assign another class to one connected region of the final labels.

        Parameters
        ----------
        image
            The index, path or `ImageRef` of an image of the study.
        position
            The index of any pixel of the region.
        class_id
            The new class, or -1 to exclude the region.
        labels
            The image's final labels, to avoid computing them again.

        Returns
        -------
        Study
            The study with the region as an edit.
        """
        if labels is None:
            labels = self.labels(image)
        region = find_connected_region(labels, self.raster(image), position)
        return self.paint(image, region.remap_labels({1: class_id or EXCLUDED_LABEL}))

    def areas(self, progress: Progress | None = None) -> Table:
        """Measure the area of each class in the final labels.

        Parameters
        ----------
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        Table
            The columns of ``areas.csv``, with a row for each image, frame and class.
        """
        reviews = self.evaluator.review_images(progress)
        return concatenate_area_tables([review.result for review in reviews])

    def review(self, progress: Progress | None = None) -> list[ImageReview]:
        """Summarise each image, and rank the images by their need for inspection.

        Parameters
        ----------
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        list of ImageReview
            The outliers, then the other images by descending estimated error.
        """
        return rank_reviews(self.evaluator.review_images(progress))

    def spot_check(
        self, n_points: int = 200, seed: int = 0, progress: Progress | None = None
    ) -> SpotCheck:
        """Draw a stratified random sample of points from the final labels of all images.

        Parameters
        ----------
        n_points
            The number of points to answer.
        seed
            The seed of the random generator.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        SpotCheck
            An unanswered check. Store it with `with_check`.
        """
        labels = self.evaluator.get_label_rasters()
        classes = self.evaluator.learned.document.classes
        return spot_check(labels, n_points, seed, classes=classes, progress=progress)

    def checked(self, progress: Progress | None = None) -> SpotCheck | None:
        """Evaluate the stored spot check against the current final labels.

        Parameters
        ----------
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        SpotCheck or None
            The updated check, or None if the study has none.
        """
        return self.evaluator.evaluate_check(progress)

    def summary(self, progress: Progress | None = None) -> Summary:
        """Summarise the area fractions by group.

        Parameters
        ----------
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        Summary
            The fractions with 95% CIs, adjusted by the spot check if it covers all images.
        """
        results = [review.result for review in self.evaluator.review_images(progress)]
        return summarise_groups(self.document, results, self.checked())

    def run(
        self,
        output: StrPath,
        write: WriteOptions = LABELS_ONLY,
        *,
        scheduler: str | None = None,
        progress: Progress | None = None,
    ) -> BatchReport:
        """Write the final labels of every image, as `io.run_batch` does, and the study's tables.

        Parameters
        ----------
        output
            The output directory.
        write
            The output format and the optional outputs.
        scheduler
            The address of a dask scheduler. By default the run uses local threads.
        progress
            Called with a stage name and the completed fraction.

        Returns
        -------
        BatchReport
            The results and the failures, by image.
        """
        return self.evaluator.run_batch(Path(output), write, scheduler, progress)
