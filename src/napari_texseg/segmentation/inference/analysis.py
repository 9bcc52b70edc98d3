"""The features of one image region, computed once and reused for the maps of any classes."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats, as_float32, compute_argmax, upsample_nearest
from ...core.image.raster import Array, Region
from ...core.legend import Classes
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import Features
from ..stages.grouping.cluster_maps import compute_coarse_block_shape
from ..stages.labelling.likelihood import sum_class_posteriors
from ..stages.labelling.strokes import Strokes
from ..stages.labelling.upsampling import PixelPosteriors
from ..stages.mixture.posteriors import Posteriors
from .predictor import Predictor
from .solution import Solution

_IDENTITY_EXPOSURE = Exposure()


class LearnedClasses(Classes, ABC):
    """Classes that are separated by a trained classifier instead of their cluster histograms."""

    @abstractmethod
    def solve_posteriors(
        self, analysis: Analysis, strokes: Strokes | None, quick: bool
    ) -> Solution:
        """Return the calibrated posteriors of `analysis` given `strokes`, coarse if `quick`."""


@dataclass(frozen=True, eq=False)
class AnalysisCacheKey[Value]:
    """A key under which a later stage caches a `Value` in an `Analysis`. Compared by identity."""

    name: str


class _CachedSolution(NamedTuple):
    """A solution and the inputs from which it was computed."""

    classes: Classes
    strokes: Strokes | None
    solution: Solution

    def is_valid_for(self, classes: Classes, strokes: Strokes | None) -> bool:
        """Return whether `classes` and `strokes` give this solution. Styles do not affect it."""
        return (
            self.classes.counts is classes.counts
            and self.classes.smoothness == classes.smoothness
            and self.classes.ids == classes.ids
            and self.strokes == strokes
        )


class Analysis:
    """The features of one region and the maps derived from them. It is thread-safe.

    `TextureModel.analyse` creates it. Every map has the shape of `region`, and is 0 where the
    image has no data.

    Parameters
    ----------
    predictor
        The inference stages of the model.
    features
        The features of `padded_region`.
    padded_region
        `region` with its halo, in the coordinates of the plane.
    region
        The region that the maps cover.
    exposure
        The intensity normalisation with which `features` were computed.
    get_typical_intensities
        Returns a sample of the plane's intensities, of shape ``(channels, cells)``. Default: the
        intensities of `features`.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> model = ts.fit(image)
    >>> analysis = model.analyse(image)
    >>> [int(analysis.labels(model.classes(n)).max()) for n in (1, 2)]
    [1, 2]
    """

    def __init__(
        self,
        predictor: Predictor,
        features: Features,
        padded_region: Region,
        region: Region,
        exposure: Exposure = _IDENTITY_EXPOSURE,
        get_typical_intensities: Callable[[], Floats] | None = None,
    ) -> None:
        def get_region_intensities() -> Floats:
            return features.intensities.reshape(len(features.intensities), -1)

        self.get_typical_intensities = get_typical_intensities or get_region_intensities
        self.predictor = predictor
        self.features = features
        self.grid = features.grid
        self.padded_region = padded_region
        self.region = region
        self.exposure = exposure
        self.posteriors = Posteriors(predictor.clusters, features)
        self.labelling = predictor.labeller.create_labelling(self.posteriors)
        self.local_region = tuple(
            slice(span.start - padded.start, span.stop - padded.start)
            for span, padded in zip(region, padded_region, strict=True)
        )
        # Each entry includes its inputs and is replaced atomically, so neither dict needs a lock.
        self._solutions_by_quick: dict[bool, _CachedSolution] = {}
        self._cached_values: dict[AnalysisCacheKey[Any], tuple[object, object]] = {}

    def get_or_compute[Value](
        self, key: AnalysisCacheKey[Value], dependency: object, compute: Callable[[], Value]
    ) -> Value:
        """Return a value that a later stage derives from this region, computing it on a miss.

        Parameters
        ----------
        key
            Identifies the value and its type. Each key holds one value.
        dependency
            The object from which the value is derived. Passing another object invalidates it.
        compute
            Computes the value.

        Returns
        -------
        Value
            The cached or computed value.
        """
        entry = self._cached_values.get(key)
        if entry is not None and entry[0] is dependency:
            return cast(Value, entry[1])
        value = compute()
        self._cached_values[key] = (dependency, value)
        return value

    @property
    def clusters(self) -> NDArray[np.uint8]:
        """The index of the most probable cluster for each cell of `padded_region`."""
        return self.posteriors.cluster_labels

    @property
    def coarse_block(self) -> tuple[int, ...]:
        """The shape, in pixels, of a block of the coarse grid that the grouping stage uses."""
        cells_per_block = compute_coarse_block_shape(self.grid, self.posteriors.scale)
        axes = zip(cells_per_block, self.grid.cell_shape, strict=True)
        return tuple(n_cells * cell_size for n_cells, cell_size in axes)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each feature map."""
        return self.predictor.clusters.extractor.names

    def feature_map(self, index: int) -> Floats:
        """Return the map of one feature.

        Parameters
        ----------
        index
            The index in `feature_names`.

        Returns
        -------
        numpy.ndarray
            The float32 feature value of each pixel.
        """
        return self._upsample_cells(self.features.values[index])

    def cluster_map(self, index: int | slice, smoothed: bool = False) -> Floats:
        """Return the posterior of one cluster, or of several.

        Parameters
        ----------
        index
            The cluster index, or a slice of indices.
        smoothed
            Whether to smooth the posterior as the grouping stage does.

        Returns
        -------
        numpy.ndarray
            The float32 posterior of each pixel, with a leading cluster axis if `index` is a slice.
        """
        if isinstance(index, slice):
            maps = self.posteriors.maps[index]
        else:
            maps = self.posteriors.compute_cluster_posterior(index)
        if smoothed:
            maps = self.posteriors.smooth_maps(maps, self.predictor.sigma)
        return self._upsample_cells(maps)

    def get_cluster_labels(self) -> NDArray[np.uint8]:
        """Return the most probable cluster of each pixel.

        Returns
        -------
        numpy.ndarray
            The cluster index plus 1, as uint8.
        """
        return self._upsample_cells(self.clusters + np.uint8(1))

    def get_cluster_posteriors_at(self, position: tuple[int, ...]) -> Floats:
        """Return the cluster posteriors of one pixel.

        Parameters
        ----------
        position
            The pixel's coordinates relative to `region`.

        Returns
        -------
        numpy.ndarray
            One posterior for each cluster.
        """
        pixel_region = self._get_pixel_region(position)
        values = upsample_nearest(self.features.values, self.grid.cell_shape, pixel_region)
        return self.predictor.clusters.mixture.compute_posteriors(values).ravel()

    def get_class_posteriors_at(
        self, classes: Classes, position: tuple[int, ...], hints: Array | None = None
    ) -> Floats:
        """Return the class posteriors of one pixel.

        Parameters
        ----------
        classes
            The result of `TextureModel.classes`.
        position
            The pixel's coordinates relative to `region`.
        hints
            The annotations of the entire plane, as hard constraints.

        Returns
        -------
        numpy.ndarray
            One posterior for each of `classes`.
        """
        solution = self._get_solution(classes, hints)
        return solution.render_map(lambda maps: maps, self._get_pixel_region(position)).ravel()

    def labels(
        self, classes: Classes, hints: Array | None = None, quick: bool = False
    ) -> NDArray[Any]:
        """Return the most probable class of each pixel.

        Parameters
        ----------
        classes
            The result of `TextureModel.classes`.
        hints
            The annotations of the entire plane, as hard constraints.
        quick
            Whether to solve on the coarse grid, for a faster preview.

        Returns
        -------
        numpy.ndarray
            The class ids, of dtype `classes.dtype`, and 0 where there is no data.
        """
        solution = self._get_solution(classes, hints, quick)
        class_ids = np.array(classes.ids, classes.dtype)
        block_labels = class_ids.take(solution.class_indices)
        return solution.render_map(
            lambda maps: class_ids[compute_argmax(maps)], self.local_region, block_labels
        )

    def class_posteriors(self, classes: Classes, hints: Array | None = None) -> Floats:
        """Return the regularised posterior of every class.

        Parameters
        ----------
        classes
            The result of `TextureModel.classes`.
        hints
            The annotations of the entire plane, as hard constraints.

        Returns
        -------
        numpy.ndarray
            One float32 map for each of `classes`, stacked along the first axis.
        """
        return self.get_class_map(classes, slice(None), hints=hints)

    def get_class_map(
        self,
        classes: Classes,
        index: int | slice,
        regularised: bool = True,
        hints: Array | None = None,
        quick: bool = False,
    ) -> Floats:
        """Return the posterior of one class, or of several.

        Parameters
        ----------
        classes
            The result of `TextureModel.classes`.
        index
            The index in `classes.ids`, or a slice of indices.
        regularised
            If False, return the sum of the class's cluster posteriors, without the spatial prior.
            `hints` and `quick` are then ignored.
        hints
            The annotations of the entire plane, as hard constraints.
        quick
            Whether to solve on the coarse grid, for a faster preview.

        Returns
        -------
        numpy.ndarray
            The float32 posterior of each pixel, with a leading class axis if `index` is a slice.
        """
        if not regularised:
            sums = sum_class_posteriors(self.posteriors.maps, classes.counts)
            return self._upsample_cells(sums[index])
        solution = self._get_solution(classes, hints, quick)
        return solution.render_map(lambda maps: maps[index], self.local_region)

    def uncertainty(self, classes: Classes, hints: Array | None = None) -> Floats:
        """Return the probability that each label is wrong, at a boundary or over a whole region.

        Parameters
        ----------
        classes
            The result of `TextureModel.classes`.
        hints
            The annotations of the entire plane, as hard constraints.

        Returns
        -------
        numpy.ndarray
            The float32 error probability of each pixel, from 0 to 1.
        """
        solution = self._get_solution(classes, hints)
        if isinstance(classes, LearnedClasses):
            return solution.render_posterior_error(self.local_region)
        return self.predictor.uncertainty.compute_uncertainty(
            self.posteriors, classes, solution, self.local_region
        )

    def unfamiliar_share(self) -> float:
        """Return the area fraction whose features are outliers relative to the training data.

        Returns
        -------
        float
            The fraction of the valid pixels, from 0 to 1.
        """
        is_outlier = self.predictor.uncertainty.find_outlier_areas(self.posteriors)
        outlier_count = self._upsample_cells(is_outlier).sum()
        valid_count = self._upsample_cells(self.features.weight > 0).sum()
        return float(outlier_count / max(valid_count, 1))

    def _get_solution(self, classes: Classes, hints: Array | None, quick: bool = False) -> Solution:
        strokes = None if hints is None else Strokes(hints[self.padded_region])
        if not strokes:
            strokes = None
        # A cached exact solution also satisfies a request for a quick one.
        for cached_quick in (False, quick):
            cached = self._solutions_by_quick.get(cached_quick)
            if cached is not None and cached.is_valid_for(classes, strokes):
                return cached.solution
        if isinstance(classes, LearnedClasses):
            solution = classes.solve_posteriors(self, strokes, quick)
        else:
            solution = self._solve_from_histograms(classes, strokes, quick)
        if strokes is not None:
            one_hot = as_float32(np.equal.outer(classes.ids, strokes.pixel_class_ids))
            solution.overrides.append(PixelPosteriors(strokes.pixels, one_hot))
        self._solutions_by_quick[quick] = _CachedSolution(classes, strokes, solution)
        return solution

    def _solve_from_histograms(
        self, classes: Classes, strokes: Strokes | None, quick: bool
    ) -> Solution:
        block_shape = self.coarse_block if quick else self.grid.cell_shape
        hard_constraints = strokes.compute_coverage(classes.ids, block_shape) if strokes else None
        solve = self.labelling.solve_coarse if quick else self.labelling.solve_exact
        posteriors = solve(classes, hard_constraints)
        class_indices = compute_argmax(posteriors)
        overrides = []
        if not quick and max(block_shape) > 1:
            upsampler = self.predictor.labeller.borders
            overrides.append(
                upsampler.upsample_posteriors(posteriors, class_indices, self.features)
            )
        return Solution(block_shape, posteriors, class_indices, overrides, self.features.valid)

    def _get_pixel_region(self, position: tuple[int, ...]) -> Region:
        """Return the one-pixel region at `position`, relative to `padded_region`."""
        axes = zip(position, self.local_region, strict=True)
        return tuple(slice(span.start + index, span.start + index + 1) for index, span in axes)

    def _upsample_cells(self, cell_values: NDArray[Any]) -> NDArray[Any]:
        """Return `cell_values` at the pixels of `region`, and 0 at invalid pixels."""
        pixel_values = upsample_nearest(cell_values, self.grid.cell_shape, self.local_region)
        valid = self.features.valid
        return np.array(pixel_values) if valid is None else pixel_values * valid[self.local_region]
