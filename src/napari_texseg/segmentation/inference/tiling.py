"""The loop over tiles that the library, batch runs and the GUI share."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ...core.cache import BoundedCache
from ...core.image.raster import Raster, Region
from ...core.image.regions import split_into_tiles
from ...core.parallel import imap_parallel, limit_blas_threads
from ..exposure.intensities import IntensitySampler
from ..exposure.matching import ExposureSearch
from ..exposure.sample import PlaneSample, is_small_plane
from ..stages.features.exposure import Exposure
from ..stages.features.extractor import Features
from ..stages.mixture.marginal import marginalise_for_pitch
from .analysis import Analysis
from .halos import Margin, compute_halo, compute_padded_region, compute_tile_shape
from .predictor import Predictor


class Tile(NamedTuple):
    """A region of one plane.

    Attributes
    ----------
    plane
        The flat index of the plane.
    region
        One slice for each spatial axis.

    Examples
    --------
    >>> from napari_texseg.segmentation.inference.tiling import Tile
    >>> Tile(0, (slice(0, 64), slice(64, 128))).corner
    (0, 0, 64)
    """

    plane: int
    region: Region

    @property
    def corner(self) -> tuple[int, ...]:
        """The plane index followed by the first pixel's coordinates, for use as a sortable key."""
        return (self.plane, *(span.start for span in self.region))


class Tiling:
    """The tiles of an image for a model and all its corrections. It is thread-safe.

    `TextureModel.tiled` creates it. Pickling omits the cached analyses and exposures.

    Parameters
    ----------
    predictor
        The inference stages of the model.
    raster
        The image.
    max_cached_pixels
        The capacity of the LRU cache of analyses, in pixels including halos.
    chunk
        If given, each tile side that does not span the image is rounded to a multiple of it.
    margin
        The additional padding that a model trained on annotations requires.

    Examples
    --------
    >>> image, _ = ts.synthetic.halves()
    >>> model = ts.fit(image)
    >>> labels = model.tiled(image).map(lambda analysis, tile: analysis.labels(model.classes()))
    >>> [tile_labels.shape for tile_labels in labels]
    [(128, 128)]
    """

    def __init__(
        self,
        predictor: Predictor,
        raster: Raster,
        max_cached_pixels: int = 0,
        chunk: tuple[int, ...] | None = None,
        margin: Margin | None = None,
    ) -> None:
        pitch = predictor.clusters.extractor.signature.compute_pitch(raster)
        clusters = marginalise_for_pitch(predictor.clusters, pitch)
        clusters.extractor.check_pixel_size(raster)
        self.predictor = replace(predictor, clusters=clusters)
        self.raster = raster
        self.margin = margin
        self.shape = compute_tile_shape(predictor, raster, margin)
        if chunk is not None:
            self.shape = tuple(map(_align_tile_side, self.shape, chunk, raster.shape, strict=True))
        self._intensity_sampler = IntensitySampler(clusters.extractor, raster)
        self._exposures: dict[int, Exposure] = {}
        self._analyses = _create_analysis_cache(max_cached_pixels)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_exposures": {}}

    @property
    def regions(self) -> list[Region]:
        """The tile regions of one plane, in row-major order."""
        return split_into_tiles(self.raster.shape, self.shape)

    @property
    def tiles(self) -> list[Tile]:
        """The tiles of all planes."""
        regions = self.regions
        return [Tile(plane, region) for plane in range(self.raster.n_planes) for region in regions]

    @property
    def max_cached_pixels(self) -> int:
        """The capacity of the cache of analyses, in pixels. Assigning it clears the cache."""
        return int(self._analyses.max_size)

    @max_cached_pixels.setter
    def max_cached_pixels(self, pixel_count: int) -> None:
        self._analyses = _create_analysis_cache(pixel_count)

    @property
    def cached_pixel_count(self) -> int:
        """The number of pixels in the cached analyses, including halos."""
        return int(self._analyses.total_size)

    @property
    def padded_tile_pixel_count(self) -> int:
        """An upper bound on the number of pixels in one analysis."""
        halo = compute_halo(self.predictor, self.raster, self.margin)
        return math.prod(side + 3 * radius for side, radius in zip(self.shape, halo, strict=True))

    def map[Result](
        self,
        work: Callable[[Analysis, Tile], Result],
        tiles: Iterable[Tile] | None = None,
        mapper: Callable[[Any, Any], Iterable[Any]] = imap_parallel,
    ) -> Iterator[Result]:
        """Apply `work` to each tile, with only a few analyses in memory at a time.

        Parameters
        ----------
        work
            Called as ``work(analysis, tile)``.
        tiles
            The tiles to process. Default: all tiles.
        mapper
            Called as ``mapper(function, items)`` to distribute the calls, for example over a
            cluster. Default: a thread pool.

        Yields
        ------
        Result
            The results of `work`, in the order of `tiles`.
        """
        tiles = self.tiles if tiles is None else list(tiles)
        # The tiles of a plane share one exposure. For a single-tile plane, it is cheaper to
        # estimate it during the analysis.
        tiled_planes = {tile.plane for tile in tiles if tile.region != self.raster.full_region}
        pending_planes = sorted(tiled_planes - self._exposures.keys())
        exposures = mapper(self.get_exposure, pending_planes)
        self._exposures.update(zip(pending_planes, exposures, strict=True))
        if self.margin is not None:
            # They also share its intensity sample, which is pickled with the tiling for workers.
            for plane in tiled_planes:
                self._intensity_sampler.get_intensities(plane, self._exposures[plane])
        jobs = [(tile, self._exposures.get(tile.plane)) for tile in tiles]
        yield from mapper(partial(self.process_tile, work), jobs)

    def process_tile[Result](
        self, work: Callable[[Analysis, Tile], Result], job: tuple[Tile, Exposure | None]
    ) -> Result:
        """Analyse one tile and apply `work` to it.

        Parameters
        ----------
        work
            Called as ``work(analysis, tile)``.
        job
            The tile, and the exposure of its plane or None to estimate it.

        Returns
        -------
        Result
            The result of `work`.
        """
        tile, exposure = job
        with limit_blas_threads():
            return work(self.analyse(tile, exposure), tile)

    def get_exposure(self, plane: int, cached_features: Features | None = None) -> Exposure:
        """Return the intensity normalisation of a plane, estimating it on first use.

        Parameters
        ----------
        plane
            The flat index of the plane.
        cached_features
            The features of a small plane without normalisation, if they are already computed.

        Returns
        -------
        Exposure
            The identity if the plane needs no normalisation or the model disables it.
        """
        if plane not in self._exposures:
            with limit_blas_threads():
                self._exposures[plane] = self._estimate_exposure(plane, cached_features)
        return self._exposures[plane]

    def get_cached_analysis(self, tile: Tile) -> Analysis | None:
        """Look up the analysis of a tile without computing it.

        Parameters
        ----------
        tile
            The tile to look up.

        Returns
        -------
        Analysis or None
            None if it is not cached.
        """
        analysis = self._analyses.get(tile.corner)
        if analysis is None or analysis.region != tile.region:
            return None
        return analysis

    def analyse(self, tile: Tile, exposure: Exposure | None = None) -> Analysis:
        """Compute the features of a tile with its halo, or return them from the cache.

        Parameters
        ----------
        tile
            The tile to analyse.
        exposure
            The intensity normalisation of its plane. Default: estimated from the plane.

        Returns
        -------
        Analysis
            The analysis of `tile.region`.
        """
        analysis = self.get_cached_analysis(tile)
        if analysis is None:
            padded = compute_padded_region(self.predictor, self.raster, tile.region, self.margin)
            analysis = self._compute_analysis(tile, padded, exposure)
            self._analyses.put(tile.corner, analysis)
        return analysis

    def analyse_patch(self, tile: Tile) -> Analysis:
        """Compute the features of any region, without a halo.

        Parameters
        ----------
        tile
            The plane and the region.

        Returns
        -------
        Analysis
            The analysis, which is cached only if the region is an entire single-tile plane.
        """
        if tile.region == self.raster.full_region and self.shape == self.raster.shape:
            return self.analyse(tile)
        return self._compute_analysis(tile, tile.region, None)

    def _estimate_exposure(self, plane: int, cached_features: Features | None) -> Exposure:
        thresholds = self.predictor.exposure
        clusters = self.predictor.clusters
        if thresholds is None:
            return Exposure()
        sample = PlaneSample.from_plane(clusters.extractor, self.raster, plane)
        if sample is None:
            return Exposure()
        match = ExposureSearch(thresholds, clusters, sample).find_best_match(cached_features)
        return match.exposure or Exposure()

    def _compute_analysis(
        self, tile: Tile, padded_region: Region, exposure: Exposure | None
    ) -> Analysis:
        raster = self.raster
        extractor = self.predictor.clusters.extractor
        extract_features = partial(extractor.extract_from_region, raster, tile.plane, padded_region)
        if exposure is None:
            exposure = self._exposures.get(tile.plane)
        features = None
        with limit_blas_threads():
            if exposure is None:
                grid = extractor.create_grid(raster)
                if padded_region == raster.full_region and is_small_plane(raster, grid):
                    # Most planes need no normalisation, so these features can usually be reused.
                    features = extract_features(Exposure())
                exposure = self.get_exposure(tile.plane, features)
            # The identity exposure is falsy.
            if features is None or exposure:
                features = extract_features(exposure)
        get_intensities = partial(self._intensity_sampler.get_intensities, tile.plane, exposure)
        return Analysis(
            self.predictor, features, padded_region, tile.region, exposure, get_intensities
        )


def _align_tile_side(side: int, chunk_size: int, image_length: int) -> int:
    """Round `side` to a positive multiple of `chunk_size`, unless it spans `image_length`."""
    if side >= image_length:
        return side
    return max(round(side / chunk_size), 1) * chunk_size


def _create_analysis_cache(max_pixels: int) -> BoundedCache[tuple[int, ...], Analysis]:
    return BoundedCache(max_pixels, _count_padded_pixels)


def _count_padded_pixels(analysis: Analysis) -> int:
    return int(analysis.features.channels[0].size)
