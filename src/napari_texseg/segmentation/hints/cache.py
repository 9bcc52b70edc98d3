"""The cache of intermediate training results, so that a new annotation refilters no image."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.cache import BoundedCache
from ...core.errors import InputError
from ...core.image.collection import RasterList
from ...core.image.raster import Array, Raster
from ..inference.predictor import Predictor
from ..inference.tiling import Tiling
from .examples import Examples, FeatureSample
from .feature_groups import FeatureBank
from .pyramid import compute_margin
from .scale import FittedModel, get_hint_scale

_MAX_CACHED_PIXELS = 7_000_000
"""The analyses and feature maps of this many pixels take about 1 GB."""
_MAX_CACHED_IMAGES = 16


class IdentityKey:
    """A key that compares `objects` by identity, and holds strong references to them."""

    def __init__(self, *objects: object) -> None:
        self.objects = objects

    def __hash__(self) -> int:
        return hash(self._object_ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdentityKey) and self._object_ids == other._object_ids

    @property
    def _object_ids(self) -> tuple[int, ...]:
        return tuple(map(id, self.objects))


class TileExamples(NamedTuple):
    """The examples of one tile, and the fingerprint of the annotations that they come from."""

    fingerprint: object
    examples: Examples


class ImageExamples(NamedTuple):
    """The examples of one image by `Tile.corner`, and the inputs that they come from.

    `fingerprint` is that of the annotations, or None if they are lazy and have none.
    """

    bank: FeatureBank
    fingerprint: object
    tiles: dict[tuple[int, ...], TileExamples]


class TrainingCache:
    """The contents of a `HintCache` for one `predictor`.

    Attributes
    ----------
    image_examples
        The annotated examples of the images in use, by image key.
    initial_samples, correction_samples
        The last sample to which a feature bank was fitted, without and with base classes.
    samples_by_bank
        Recent samples by their image keys and feature bank, including those two.
    stripped_banks
        The last feature bank from which the base classes were removed, by the original bank.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.image_examples: dict[Hashable, ImageExamples] = {}
        self.initial_samples = BoundedCache[Hashable, FeatureSample](1)
        self.correction_samples = BoundedCache[Hashable, FeatureSample](1)
        self.samples_by_bank = BoundedCache[Hashable, FeatureSample](3)
        self.stripped_banks = BoundedCache[IdentityKey, FeatureBank](1)
        self._tilings = BoundedCache[Hashable, Tiling](_MAX_CACHED_PIXELS, _get_tiling_size)
        self._tiling_keys: list[Hashable] = []
        self._lock = threading.Lock()

    def get_or_create_tiling(self, key: Hashable, create: Callable[[], Tiling]) -> Tiling:
        """Return the tiling of the image `key`, calling `create` on a miss."""
        with self._lock:
            tiling = self._tilings.get(key)
        if tiling is None:
            tiling = create()
        with self._lock:
            tilings = self._get_tilings()
            # Another thread may have stored a tiling for this key in the meantime.
            tiling = tilings.pop(key, tiling)
            tilings[key] = tiling
            # A tiling grows as its tiles are analysed, but the cache measures a value only when it
            # is stored. So store all of them again, from the least to the most recently used.
            self._tilings.clear()
            for recent_key in list(tilings)[-_MAX_CACHED_IMAGES:]:
                self._tilings.put(recent_key, tilings[recent_key])
            self._tiling_keys = [
                recent_key for recent_key in tilings if self._tilings.get(recent_key) is not None
            ]
        return tiling

    def retain_examples(self, keys: Sequence[Hashable]) -> None:
        """Remove the examples of all images whose key is not in `keys`."""
        for unused_key in set(self.image_examples).difference(keys):
            self.image_examples.pop(unused_key, None)

    def _get_tilings(self) -> dict[Hashable, Tiling]:
        """Return the cached tilings by key, from the least to the most recently used."""
        entries = ((key, self._tilings.get(key)) for key in self._tiling_keys)
        return {key: tiling for key, tiling in entries if tiling is not None}


class HintCache:
    """Intermediate results that are reused between annotations. It never changes a result.

    Pass it as `cache` to `TextureModel.with_hints`, `with_corrections` and `where_to_paint`. It
    holds the results for one fit, and is cleared when it is used with another. It is thread-safe.

    Examples
    --------
    >>> image, truth = ts.synthetic.halves()
    >>> model = ts.fit(image)
    >>> cache = ts.HintCache()
    >>> hinted = model.with_hints(image, ts.synthetic.dabs(truth), cache=cache)
    >>> tiling = cache.tiling(hinted, image)
    >>> tiling.analyse(tiling.tiles[0]).labels(hinted.classes()).shape
    (128, 128)
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._contents: TrainingCache | None = None

    def __reduce__(self) -> tuple[type[HintCache], tuple[()]]:
        return HintCache, ()

    def tiling(self, model: FittedModel, image: Array | Raster, key: Hashable = None) -> Tiling:
        """Return the tiling that training uses for an image, with its cached analyses.

        Parameters
        ----------
        model
            A fitted model. The tiling is also valid for all its corrections.
        image
            The image.
        key
            Identifies the image, and must change whenever its pixels or its mask do. Default: the
            identity of `image`.

        Returns
        -------
        Tiling
            The cached tiling, or a new one.
        """
        if key is None:
            key = IdentityKey(image)
        return self.get_or_load_tiling(model, key, lambda: image)

    def get_or_load_tiling(
        self, model: FittedModel, key: Hashable, load: Callable[[], Array | Raster]
    ) -> Tiling:
        """Return the same result as `tiling`, but load the image only on a cache miss.

        Parameters
        ----------
        model
            A fitted model.
        key
            Identifies the image, and must change whenever its pixels or its mask do.
        load
            Returns the image.

        Returns
        -------
        Tiling
            The cached tiling, or a new one.
        """
        contents = self.get_contents(model)
        return contents.get_or_create_tiling(key, lambda: _create_tiling(model, Raster.of(load())))

    def get_contents(self, model: FittedModel) -> TrainingCache:
        """Return the cached results for a model, discarding those of any other fit.

        Parameters
        ----------
        model
            A fitted model. Its corrections share the results.

        Returns
        -------
        TrainingCache
            The mutable contents, which are empty for a new fit.
        """
        with self._lock:
            if self._contents is None or self._contents.predictor is not model.predictor:
                self._contents = TrainingCache(model.predictor)
            return self._contents


@dataclass(frozen=True, eq=False)
class ImageSet:
    """The images of one training call. Each is read only on a cache miss."""

    model: FittedModel
    rasters: RasterList
    cache: TrainingCache
    keys: tuple[Hashable, ...] = field(repr=False)

    @classmethod
    def from_rasters(
        cls,
        model: FittedModel,
        rasters: RasterList,
        cache: HintCache | None,
        keys: Sequence[Hashable] | None,
    ) -> ImageSet:
        """Return `rasters` for training `model`, stored in `cache` under one of `keys` each.

        Without `keys`, each image is identified by the identity of its array and its mask.
        """
        if keys is None:
            keys = range(len(rasters))
            if cache is not None:
                keys = [_build_image_key(*rasters.get_raw_arguments(i)) for i in range(len(keys))]
        if len(keys) != len(rasters):
            raise InputError(
                f"keys must have one entry for each image, but there are {len(rasters)} images "
                f"and {len(keys)} keys."
            )
        if cache is None:
            cache = HintCache()
        return cls(model, rasters, cache.get_contents(model), tuple(keys))

    def get_tiling(self, index: int) -> Tiling:
        """Return the tiling of the image at `index`."""
        return self.cache.get_or_create_tiling(
            self.keys[index], lambda: _create_tiling(self.model, self.rasters[index])
        )


def _create_tiling(model: FittedModel, raster: Raster) -> Tiling:
    """Return a tiling of `raster` with the learner's margin, which caches at least one tile."""
    pitch = model.predictor.clusters.extractor.signature.compute_pitch(raster)
    margin = compute_margin(pitch, get_hint_scale(model))
    tiling = Tiling(model.predictor, raster, margin=margin)
    tiling.max_cached_pixels = max(_MAX_CACHED_PIXELS, tiling.padded_tile_pixel_count)
    return tiling


def _get_tiling_size(tiling: Tiling) -> int:
    """Return the cached pixels of `tiling`, capped so that the most recent tiling always fits."""
    return min(tiling.cached_pixel_count, _MAX_CACHED_PIXELS)


def _build_image_key(image: object, axes: Any, spacing: Any, mask: object) -> Hashable:
    if axes is None and spacing is None and mask is None:
        return IdentityKey(image)
    return IdentityKey(image, mask), axes, None if spacing is None else tuple(spacing)
