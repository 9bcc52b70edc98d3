"""The fitted model. It stores learned parameters only, and no pixel positions."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image.collection import RasterList
from ..core.image.raster import Array, Raster, Region
from ..core.legend import Classes, Style
from ..core.parallel import Progress, ignore_progress, limit_blas_threads
from .hints.cache import HintCache, ImageSet
from .hints.classes import ClassParts, HintedClasses
from .hints.learner import Learner
from .hints.pyramid import Grids, compute_margin
from .hints.scale import get_hint_scale
from .hints.suggestions import Suggestion, suggest_locations
from .hints.summary import summarise_learner
from .hints.training import Trainer
from .inference.analysis import Analysis
from .inference.assembly import MapAssembler
from .inference.halos import Margin, compute_halo
from .inference.predictor import Predictor
from .inference.tiling import Tile, Tiling
from .methods import METHODS
from .model_file.archive import load_model_fields, save_model
from .settings import Settings
from .stages.features.exposure import Exposure
from .stages.features.extractor import FeatureExtractor
from .stages.grouping.mode_selection import ModeSelection, Ties, describe_mode
from .stages.grouping.tree import ClassTree, Merge

type Spacing = Sequence[float] | None
type ImageLike = Array | Raster
type PerImage[Value] = Value | Sequence[Value | None] | None
"""One value for all images, or a sequence with one entry per image."""
type _ClassMapFunction = Callable[[Analysis, Classes, Array | None], NDArray[Any]]

_FLOAT32 = np.dtype(np.float32)


@dataclass(frozen=True, eq=False)
class TextureModel:
    """A mixture of texture clusters and the tree of classes over them.

    Create one with `fit` or `load`. A model is immutable: each correction returns a new model.

    Attributes
    ----------
    settings
        The options of the fit, as the user gave them.
    predictor
        The feature extractor, the mixture and the labelling parameters.
    tree
        The hierarchy of classes.
    styles
        The name, colour and background flag of each class that was restyled.
    learner
        The classifier trained on annotations, or None.
    choice
        The selected segmentation mode, or None for a model of format 1.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> model = ts.fit(image).rename(1, "Pearlite")
    >>> model.classes(2).names, model.predict(image, 2).shape
    (('Pearlite', 'Class 2'), (128, 128))
    """

    settings: Settings
    predictor: Predictor
    tree: ClassTree
    styles: tuple[Style, ...] = ()
    learner: Learner | None = None
    choice: ModeSelection | None = None

    @property
    def scale(self) -> float:
        """The texture scale, set or estimated, in pixels of the fitted image's finest axis."""
        return self._extractor.scale

    @property
    def reading(self) -> str:
        """The segmentation mode: a key of `READINGS`, or ``"paper"``."""
        if self.choice is not None:
            return self.choice.reading
        if self.settings.method == "paper":
            return "paper"
        return "textures" if self._extractor.gabor.rotation_invariant else "directions"

    @property
    def ties(self) -> Ties:
        """The runner-up segmentation mode and class count. Each is None unless nearly tied."""
        return Ties(self.choice.tied_reading if self.choice else None, self.tree.tied_count)

    def describe(self) -> str:
        """Describe the segmentation mode, the texture scale and any near ties.

        Returns
        -------
        str
            A few sentences.
        """
        return describe_mode(self.reading, self.scale, self.ties)

    @property
    def spacing(self) -> tuple[float, ...] | None:
        """The pixel size of the fitted image along each spatial axis, or None if unknown."""
        return self._extractor.signature.spacing

    @property
    def unit(self) -> str | None:
        """The unit of `spacing`."""
        return self._extractor.signature.unit

    @property
    def n_clusters(self) -> int:
        """The number of Gaussians in the mixture."""
        return len(self.predictor.clusters.mixture.weights)

    @property
    def min_classes(self) -> int:
        """The minimum number of classes: 1, or the number of annotated classes."""
        return self.tree.min_classes

    @property
    def max_classes(self) -> int:
        """The maximum number of classes."""
        return len(self.tree.ids)

    @property
    def suggested_classes(self) -> int:
        """The default number of classes, set by the fit or by the last correction."""
        return self.tree.suggested_count

    @property
    def merges(self) -> tuple[Merge, ...]:
        """The merges from `max_classes` down to `min_classes`, each with its cost."""
        return self.tree.merges

    @property
    def is_hinted(self) -> bool:
        """Whether the model classifies with a learner that was trained on annotations."""
        return self.learner is not None

    @property
    def hint_summary(self) -> str | None:
        """A one-line summary of the features that the learner selected, or None without one."""
        is_colour = self._extractor.normalisation.is_colour
        return summarise_learner(self.learner, is_colour) if self.learner else None

    def classes(self, n_classes: int | None = None) -> Classes:
        """Return the classes of one cut of the tree.

        Parameters
        ----------
        n_classes
            The number of classes. Default: `suggested_classes`.

        Returns
        -------
        Classes
            The ids, names, colours, background flags, area fractions and clusters.
        """
        classes = Classes.from_tree_cut(
            self.tree.cut_tree(n_classes), self.tree.smoothness, self.styles
        )
        if self.learner is None:
            return classes
        parts = ClassParts.from_tree(self.learner, self.tree, n_classes)
        return HintedClasses(**vars(classes), learner=self.learner, parts=parts)

    def class_ids(self, n_classes: int | None = None) -> tuple[int, ...]:
        """Return the class ids that occur in the labels.

        Parameters
        ----------
        n_classes
            The number of classes. Default: `suggested_classes`.

        Returns
        -------
        tuple of int
            The ids, in the order of `classes` and `class_posteriors`.
        """
        return self.classes(n_classes).ids

    def predict(
        self,
        image: ImageLike,
        n_classes: int | None = None,
        *,
        axes: str | None = None,
        spacing: Spacing = None,
        mask: Array | None = None,
        hints: Array | None = None,
        progress: Progress | None = None,
    ) -> Array:
        """Assign a class to each pixel of `image`.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        n_classes
            The number of classes. Default: `suggested_classes`.
        axes, spacing, mask
            As for `Raster.of`.
        hints
            Integer annotations of the labels' shape, 0 where unannotated. Annotated pixels keep
            their class.
        progress
            Called with a stage name and the completed fraction. Raise from it to cancel.

        Returns
        -------
        Array
            The class ids, in the image's shape without the channel axis. Pixels without data are
            0. A dask or zarr image gives a lazy dask array.
        """
        raster = Raster.of(image, axes, spacing, mask)
        classes = self.classes(n_classes)
        return self._compute_map(
            Analysis.labels, raster, classes, hints, classes.dtype, (), progress
        )

    def class_posteriors(
        self,
        image: ImageLike,
        n_classes: int | None = None,
        *,
        axes: str | None = None,
        spacing: Spacing = None,
        mask: Array | None = None,
        hints: Array | None = None,
    ) -> Array:
        """Compute the posterior probability of each class at each pixel.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        n_classes
            The number of classes. Default: `suggested_classes`.
        axes, spacing, mask
            As for `Raster.of`.
        hints
            Integer annotations of the labels' shape, 0 where unannotated. Annotated pixels keep
            their class.

        Returns
        -------
        Array
            One float32 map for each of `class_ids`. The maps sum to 1 where there is data. A dask
            or zarr image gives a lazy dask array.
        """
        raster = Raster.of(image, axes, spacing, mask)
        classes = self.classes(n_classes)
        leading_shape = (len(classes.ids),)
        return self._compute_map(
            Analysis.class_posteriors, raster, classes, hints, _FLOAT32, leading_shape
        )

    def uncertainty(
        self,
        image: ImageLike,
        n_classes: int | None = None,
        *,
        axes: str | None = None,
        spacing: Spacing = None,
        mask: Array | None = None,
        hints: Array | None = None,
    ) -> Array:
        """Estimate the probability that each pixel's label is wrong.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        n_classes
            The number of classes. Default: `suggested_classes`.
        axes, spacing, mask
            As for `Raster.of`.
        hints
            Integer annotations of the labels' shape, 0 where unannotated. Annotated pixels keep
            their class.

        Returns
        -------
        Array
            A float32 map of the labels' shape, with values from 0 to 1. A dask or zarr image
            gives a lazy dask array.
        """
        raster = Raster.of(image, axes, spacing, mask)
        classes = self.classes(n_classes)
        return self._compute_map(Analysis.uncertainty, raster, classes, hints, _FLOAT32, ())

    def cluster_posteriors(
        self,
        image: ImageLike,
        *,
        axes: str | None = None,
        spacing: Spacing = None,
        mask: Array | None = None,
    ) -> Array:
        """Compute the posterior probability of each cluster at each pixel.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        axes, spacing, mask
            As for `Raster.of`.

        Returns
        -------
        Array
            One float32 map for each cluster. The maps sum to 1 where there is data. A dask or
            zarr image gives a lazy dask array.
        """
        tiling = self.tiled(Raster.of(image, axes, spacing, mask))
        assembler = MapAssembler(tiling, _compute_cluster_maps, _FLOAT32, (self.n_clusters,))
        return assembler.assemble_map(ignore_progress)

    def tiled(
        self, image: ImageLike, keep_pixels: int = 0, chunk: tuple[int, ...] | None = None
    ) -> Tiling:
        """Divide `image` into the tiles that `predict` processes.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        keep_pixels
            The maximum total number of pixels whose analyses are cached.
        chunk
            If given, the tile shape is an integer multiple of this shape.

        Returns
        -------
        Tiling
            The tiling. It is valid for this model and for its corrections.
        """
        raster = Raster.of(image)
        return Tiling(self.predictor, raster, keep_pixels, chunk, self._get_margin(raster))

    def analyse(
        self,
        image: ImageLike,
        plane: int = 0,
        region: Region | None = None,
        *,
        exposure: Exposure | None = None,
    ) -> Analysis:
        """Extract the features of a region once, so that many maps can be computed from them.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        plane
            The index of the plane.
        region
            One slice for each spatial axis. Default: the assembler plane.
        exposure
            The plane's intensity normalisation. Default: estimated from the plane.

        Returns
        -------
        Analysis
            The analysis. It is valid for this model and for its corrections.
        """
        raster = Raster.of(image)
        tile = Tile(plane, _clip_region(region or raster.full_region, raster.shape))
        return self.tiled(raster).analyse(tile, exposure)

    def exposure(self, image: ImageLike, plane: int = 0) -> Exposure:
        """Estimate the intensity normalisation of one plane.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.
        plane
            The index of the plane.

        Returns
        -------
        Exposure
            The gain, offset and illumination slope. Pass it to `analyse` for each region of the
            plane. It is the identity unless ``settings.match_exposure`` is set.
        """
        return self.tiled(image).get_exposure(plane)

    def with_exposure_matching(self) -> TextureModel:
        """Enable intensity normalisation without fitting again.

        Returns
        -------
        TextureModel
            A model with the same classes and training, which normalises each plane to the
            exposure of its training images before labelling it.
        """
        if self.predictor.exposure is not None:
            return self
        return replace(
            self,
            settings=replace(self.settings, match_exposure=True),
            predictor=replace(self.predictor, exposure=METHODS[self.reading].exposure_thresholds),
        )

    def halo(self, image: ImageLike) -> tuple[int, ...]:
        """Return the radius of the neighbourhood that a label depends on.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.

        Returns
        -------
        tuple of int
            The radius in pixels along each spatial axis.
        """
        raster = Raster.of(image)
        return compute_halo(self.predictor, raster, self._get_margin(raster))

    def cell(self, image: ImageLike) -> tuple[int, ...]:
        """Return the shape of a cell: the block of pixels that share one feature vector.

        Parameters
        ----------
        image
            The image: an array, or a `Raster`.

        Returns
        -------
        tuple of int
            The size in pixels along each spatial axis.
        """
        return self._extractor.create_grid(Raster.of(image)).cell_shape

    def with_hints(
        self,
        images: ImageLike | Sequence[ImageLike],
        painted: PerImage[Array],
        *,
        axes: PerImage[str] = None,
        spacing: PerImage[Sequence[float]] = None,
        mask: PerImage[Array] = None,
        cache: HintCache | None = None,
        keys: Sequence[Hashable] | None = None,
        progress: Progress | None = None,
    ) -> TextureModel:
        """Train a model with one class for each annotated value, discarding earlier annotations.

        Parameters
        ----------
        images
            One image, or a sequence of images. Each is an array or a `Raster`.
        painted
            Integer annotations of the labels' shape, or a list with one entry per image. An
            unannotated image has None or all zeros.
        axes, spacing, mask
            As for `Raster.of`. With a sequence of images, each may be a list with one entry per
            image.
        cache
            Stores intermediate results between calls, so that retraining is fast.
        keys
            A cache key for each image, which must change when its pixels or mask change. Default:
            the identity of the array.
        progress
            Called with a stage name and the completed fraction. Raise from it to cancel.

        Returns
        -------
        TextureModel
            The trained model.

        Examples
        --------
        >>> image, truth = ts.synthetic.halves()
        >>> ts.fit(image).with_hints(image, 3 * ts.synthetic.dabs(truth)).class_ids()
        (3, 6)
        """
        rasters = RasterList(images, axes, spacing, mask, painted)
        with limit_blas_threads():
            trainer = self._create_trainer(rasters, cache, keys, progress)
            learner, tree = trainer.train_from_scratch()
        styles = tuple(style for style in self.styles if style.id in tree.ids)
        return replace(self, tree=tree, styles=styles, learner=learner)

    def with_corrections(
        self,
        images: ImageLike | Sequence[ImageLike],
        painted: PerImage[Array],
        n_classes: int | None = None,
        *,
        axes: PerImage[str] = None,
        spacing: PerImage[Sequence[float]] = None,
        mask: PerImage[Array] = None,
        cache: HintCache | None = None,
        keys: Sequence[Hashable] | None = None,
        progress: Progress | None = None,
    ) -> TextureModel:
        """Correct the classes of one cut of the tree with annotations on misclassified pixels.

        A value that is not a class id adds a class. Unannotated classes keep their ids and names,
        and the training examples of earlier annotations are retained.

        Parameters
        ----------
        images
            One image, or a sequence of images. Each is an array or a `Raster`.
        painted
            Integer annotations of the labels' shape, or a list with one entry per image. An
            unannotated image has None or all zeros.
        n_classes
            The number of classes. Default: `suggested_classes`.
        axes, spacing, mask
            As for `Raster.of`. With a sequence of images, each may be a list with one entry per
            image.
        cache
            Stores intermediate results between calls, so that retraining is fast.
        keys
            A cache key for each image, which must change when its pixels or mask change. Default:
            the identity of the array.
        progress
            Called with a stage name and the completed fraction. Raise from it to cancel.

        Returns
        -------
        TextureModel
            The corrected model.

        Examples
        --------
        >>> image, _ = ts.synthetic.halves()
        >>> painted = np.zeros(image.shape, np.uint8)
        >>> painted[10:18, 10:18] = 3
        >>> model = ts.fit(image).rename(2, "Ferrite")
        >>> model.with_corrections(image, painted, 2).classes().names
        ('Class 1', 'Ferrite', 'Class 3')
        """
        rasters = RasterList(images, axes, spacing, mask, painted)
        base_ids = self.class_ids(n_classes)
        with limit_blas_threads():
            trainer = self._create_trainer(rasters, cache, keys, progress)
            learner, tree = trainer.train_corrections(n_classes)
        styles = tuple(style for style in self.styles if style.id in (*base_ids, *learner.ids))
        return replace(self, tree=tree, styles=styles, learner=learner)

    def where_to_paint(
        self,
        images: ImageLike | Sequence[ImageLike],
        painted: PerImage[Array] = None,
        n_places: int = 1,
        *,
        axes: PerImage[str] = None,
        spacing: PerImage[Sequence[float]] = None,
        mask: PerImage[Array] = None,
        cache: HintCache | None = None,
        keys: Sequence[Hashable] | None = None,
        progress: Progress | None = None,
    ) -> list[Suggestion]:
        """Suggest the unannotated locations where an annotation would be most informative.

        Parameters
        ----------
        images
            One image, or a sequence of images. Each is an array or a `Raster`.
        painted
            Integer annotations of the labels' shape, or a list with one entry per image. An
            unannotated image has None or all zeros.
        n_places
            The maximum number of suggestions.
        axes, spacing, mask
            As for `Raster.of`. With a sequence of images, each may be a list with one entry per
            image.
        cache
            Stores intermediate results between calls, so that retraining is fast.
        keys
            A cache key for each image, which must change when its pixels or mask change. Default:
            the identity of the array.
        progress
            Called with a stage name and the completed fraction. Raise from it to cancel.

        Returns
        -------
        list of Suggestion
            The locations, best first. See `Suggestion` for an example.
        """
        rasters = RasterList(images, axes, spacing, mask, painted)
        trainer = self._create_trainer(rasters, cache, keys, progress)
        with limit_blas_threads():
            sample = trainer.get_sample(self.learner.bank if self.learner else None)
            return suggest_locations(trainer.images, sample, self.learner, n_places)

    def merge(self, ids: Iterable[int], n_classes: int | None = None) -> TextureModel:
        """Merge several classes into one, which takes the lowest of their ids.

        Parameters
        ----------
        ids
            The ids of the classes to merge.
        n_classes
            The number of classes. Default: `suggested_classes`.

        Returns
        -------
        TextureModel
            The model with the merged class.
        """
        return replace(self, tree=self.tree.merge_classes(ids, n_classes))

    def split(self, class_id: int, n_classes: int | None = None) -> TextureModel:
        """Split one class into two.

        Parameters
        ----------
        class_id
            The id of the class.
        n_classes
            The number of classes. Default: `suggested_classes`.

        Returns
        -------
        TextureModel
            The model with one more class.
        """
        tree = self.tree.split_class(class_id, n_classes, self.predictor.clusters.mixture.means)
        learner = self.learner and self.learner.update_leaves(tree, class_id)
        return replace(self, tree=tree, learner=learner)

    def rename(self, class_id: int, name: str) -> TextureModel:
        """Set the name of a class.

        Parameters
        ----------
        class_id
            The id of the class.
        name
            The new name.

        Returns
        -------
        TextureModel
            The model with the renamed class.
        """
        return self._replace_style(class_id, name=str(name))

    def recolour(self, class_id: int, colour: str) -> TextureModel:
        """Set the colour of a class.

        Parameters
        ----------
        class_id
            The id of the class.
        colour
            The new colour, as ``"#rrggbb"``.

        Returns
        -------
        TextureModel
            The model with the recoloured class.
        """
        return self._replace_style(class_id, colour=colour)

    def mark_background(self, class_id: int, background: bool = True) -> TextureModel:
        """Exclude a class from area fractions. It keeps its id in the labels.

        Parameters
        ----------
        class_id
            The id of the class.
        background
            False includes the class again.

        Returns
        -------
        TextureModel
            The model with the changed background flag.
        """
        return self._replace_style(class_id, background=bool(background))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model atomically as a ZIP archive of JSON and NumPy arrays.

        Parameters
        ----------
        path
            The output file, by convention with the suffix ``.texseg``.
        """
        save_model(self, path)

    @property
    def _extractor(self) -> FeatureExtractor:
        return self.predictor.clusters.extractor

    def _get_margin(self, raster: Raster) -> Margin | None:
        if self.learner is None:
            return None
        pitch = self._extractor.signature.compute_pitch(raster)
        return compute_margin(pitch, get_hint_scale(self))

    def _create_trainer(
        self,
        rasters: RasterList,
        cache: HintCache | None,
        keys: Sequence[Hashable] | None,
        progress: Progress | None,
    ) -> Trainer:
        images = ImageSet.from_rasters(self, rasters, cache, keys)
        return Trainer(images, self.settings, self.tree, self.learner, progress or ignore_progress)

    def _replace_style(self, class_id: int, **changes: Any) -> TextureModel:
        class_id = self.tree.validate_class_id(class_id)
        styles = {style.id: style for style in self.styles}
        previous = styles.pop(class_id, Style.create_default(class_id))
        return replace(self, styles=(*styles.values(), replace(previous, **changes)))

    def _compute_map(
        self,
        compute: _ClassMapFunction,
        raster: Raster,
        classes: Classes,
        hints: Array | None,
        dtype: np.dtype[Any],
        leading_shape: tuple[int, ...],
        progress: Progress | None = None,
    ) -> Array:
        planes = None if hints is None else raster.to_planes(hints)
        assembler = MapAssembler(
            self.tiled(raster),
            partial(_compute_class_map, compute, classes),
            dtype,
            leading_shape,
            planes,
        )
        return assembler.assemble_map(progress or ignore_progress)


def load(path: str | PathLike[str]) -> TextureModel:
    """Read a model that `TextureModel.save` wrote. Loading executes no code from the file.

    Parameters
    ----------
    path
        The model file.

    Returns
    -------
    TextureModel
        The model.

    Raises
    ------
    InputError
        If the file is not a model file, is corrupt or too large, or has a newer format.

    Examples
    --------
    >>> ts.fit(ts.synthetic.halves()[0]).save("steel.texseg")
    >>> ts.load("steel.texseg").suggested_classes
    2
    """
    return TextureModel(**load_model_fields(path))


def with_suggested_classes(model: TextureModel, n_classes: int) -> TextureModel:
    """Return a copy of `model` whose `suggested_classes` is `n_classes`."""
    return replace(model, tree=model.tree.with_suggested_count(n_classes))


def get_max_downsampling(model: TextureModel, raster: Raster) -> int:
    """Return the largest factor by which `raster` can be downsampled in Y and X for `model`.

    The model's filters bin the pixels by at least this factor, so they lose no information.
    """
    grids = [model.predictor.clusters.extractor.create_grid(raster)]
    if model.learner is not None:
        grids.append(Grids.from_scale(grids[0].pitch, get_hint_scale(model)).fine)
    return min(factor for grid in grids for factor in grid.binning[-2:])


def _clip_region(region: Region, shape: tuple[int, ...]) -> Region:
    """Return `region` with explicit bounds inside `shape`. Raise `InputError` if it is empty."""
    ranges = [range(length)[span] for span, length in zip(region, shape, strict=False)]
    if len(region) != len(shape) or not all(ranges):
        raise InputError(
            f"region must have one non-empty slice for each axis of a plane of shape {shape}, "
            f"but it is {region}."
        )
    return tuple(slice(indices.start, indices.stop) for indices in ranges)


def _compute_class_map(
    compute: _ClassMapFunction, classes: Classes, analysis: Analysis, hints: Array | None
) -> NDArray[Any]:
    return np.asarray(compute(analysis, classes, hints))


def _compute_cluster_maps(analysis: Analysis, hints: Array | None) -> NDArray[Any]:
    return analysis.cluster_map(slice(None))
