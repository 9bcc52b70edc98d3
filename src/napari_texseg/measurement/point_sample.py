"""Draw random points from labels, stratified by class, in one pass and in bounded memory.

The design is that of Olofsson and others, "Good practices for estimating area and assessing
accuracy of land change", 2014. The points are ordered so that every prefix is a valid sample and
is spread evenly over the images, as in Stevens and Olsen, "Spatially balanced sampling of natural
resources", 2004.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.legend import MAX_STRATA
from ..core.parallel import Progress
from ..core.run_length import find_run_starts
from .label_images import LabelImages, LabelTile, PixelSize, are_comparable, compute_pixel_weights

MIN_SAMPLE_SIZE = 4096
"""The points that are drawn in advance, so that a check can grow after the labels have changed."""

MAX_POINTS = 2**16

EMPTY_LABELS_MESSAGE = "labels must contain at least one class, but they are 0 everywhere."

_ALLOCATION_EXPONENT = 0.75
_MIN_STRATUM_FRACTION = 0.025
_MAX_BACKGROUND_FRACTION = 0.25
_SHUFFLE_BLOCK_SIZE = 20


@dataclass(frozen=True, eq=False)
class PointSample:
    """Random points and the strata that they were drawn from. It is fixed after the draw.

    Attributes
    ----------
    shapes
        The shape of each image's labels.
    pixel_sizes
        For each image, the relative probability of drawing one of its pixels.
    strata
        The class IDs that the labels contained.
    pixel_counts
        The pixel count of each image (rows) in each stratum (columns).
    points
        A row for each point: the image index, then the position. The position in an image with
        fewer axes than the others is padded with leading zeros.
    point_strata
        Each point's index into `strata`.
    """

    shapes: tuple[tuple[int, ...], ...]
    pixel_sizes: NDArray[np.float64]
    strata: NDArray[np.int64]
    pixel_counts: NDArray[np.int64]
    points: NDArray[np.int64]
    point_strata: NDArray[np.int64]

    @cached_property
    def curve_ranks(self) -> NDArray[np.int64]:
        """Each point's rank along the Z-order curve on which the points were spread."""
        return _argsort_z_order(self.points).argsort()


class _Candidates(NamedTuple):
    """Pixels in the order of their arrival times in a Poisson process.

    The first n arrivals over any set of tiles are n independent, uniform draws from that set.
    """

    times: NDArray[np.float64]
    points: NDArray[np.int64]

    def merge_earliest(self, other: _Candidates, max_count: int) -> _Candidates:
        """Return the `max_count` earliest arrivals of this set and `other`."""
        max_time = self.times[-1] if len(self.times) == max_count else np.inf
        is_early = other.times < max_time
        times = np.concatenate([self.times, other.times[is_early]])
        column_count = max(self.points.shape[1], other.points.shape[1])
        own_points = _pad_positions(self.points, column_count)
        other_points = _pad_positions(other.points[is_early], column_count)
        points = np.concatenate([own_points, other_points])
        earliest = times.argsort(kind="stable")[:max_count]
        return _Candidates(times[earliest], points[earliest])


class _TileSample(NamedTuple):
    image: int
    shape: tuple[int, ...]
    pixel_size: PixelSize
    pixel_counts: dict[int, int]
    candidates: dict[int, _Candidates]


def draw_points(
    images: LabelImages,
    n_points: int,
    seed: int,
    background_ids: Collection[int] = (),
    progress: Progress | None = None,
) -> PointSample:
    """Draw at least `n_points` points, and at least `MIN_SAMPLE_SIZE`, from `images`."""
    sample_size = max(MIN_SAMPLE_SIZE, 1 << (n_points - 1).bit_length())
    shapes = {}
    sizes_by_image = {}
    counts = [Counter[int]() for _ in range(len(images))]
    # Whether the pixel sizes are comparable is known only after the last image, so sample with
    # both weightings.
    no_candidates = _Candidates(np.empty(0), np.empty((0, 1), np.int64))
    by_pixel = defaultdict[int, _Candidates](lambda: no_candidates)
    by_area = defaultdict[int, _Candidates](lambda: no_candidates)
    for tile in images.map_tiles(partial(_sample_tile, sample_size, seed), progress):
        shapes[tile.image] = tile.shape
        sizes_by_image[tile.image] = tile.pixel_size
        counts[tile.image].update(tile.pixel_counts)
        for class_id, candidates in tile.candidates.items():
            by_pixel[class_id] = by_pixel[class_id].merge_earliest(candidates, sample_size)
            area_weighted = candidates._replace(times=candidates.times / tile.pixel_size.size)
            by_area[class_id] = by_area[class_id].merge_earliest(area_weighted, sample_size)
        _check_stratum_count(len(by_pixel))
    if not by_pixel:
        raise InputError(EMPTY_LABELS_MESSAGE)

    class_ids = sorted(by_pixel)
    strata = np.array(class_ids, np.int64)
    pixel_counts = np.array(
        [[count[class_id] for class_id in class_ids] for count in counts], np.int64
    )
    sizes = list(sizes_by_image.values())
    weights = compute_pixel_weights(sizes)
    pools = by_area if are_comparable(sizes) else by_pixel

    rng = np.random.default_rng(seed)
    is_background = np.isin(strata, list(background_ids))
    point_strata = _allocate_points(weights @ pixel_counts, is_background, sample_size, rng)
    column_count = 1 + max(map(len, shapes.values()))
    points = np.empty((sample_size, column_count), np.int64)
    for stratum, class_id in enumerate(class_ids):
        pool = _pad_positions(pools[class_id].points, column_count)
        is_in_stratum = point_strata == stratum
        curve_ranks = _draw_balanced_permutation(sample_size, rng)[: is_in_stratum.sum()]
        points[is_in_stratum] = pool[_argsort_z_order(pool)[curve_ranks]]
    return PointSample(tuple(shapes.values()), weights, strata, pixel_counts, points, point_strata)


def _check_stratum_count(count: int) -> None:
    if count > MAX_STRATA:
        raise InputError(
            f"labels must contain at most {MAX_STRATA} distinct values, but they contain at least "
            f"{count}. Use one value for each class, not for each object."
        )


def _sample_tile(sample_size: int, seed: int, tile: LabelTile) -> _TileSample:
    """Draw `sample_size` candidates of each class in `tile`, independently of the tile order."""
    origin = [span.start for span in tile.region]
    rng = np.random.default_rng([seed, 1 + tile.image, tile.plane, *origin])
    run_starts = find_run_starts(tile.labels)
    run_values = tile.labels.ravel()[run_starts]
    run_lengths = np.diff(run_starts, append=tile.labels.size)
    class_ids = np.unique(run_values[run_values > 0])
    _check_stratum_count(len(class_ids))

    pixel_counts = {}
    candidates = {}
    for class_id in map(int, class_ids):
        class_runs = np.flatnonzero(run_values == class_id)
        cumulative_lengths = np.cumsum(run_lengths[class_runs])
        pixel_count = cumulative_lengths[-1]
        ranks = rng.integers(pixel_count, size=sample_size)
        run_indices = np.searchsorted(cumulative_lengths, ranks, side="right")
        runs = class_runs[run_indices]
        distances_to_run_end = cumulative_lengths[run_indices] - ranks
        flat_indices = run_starts[runs] + run_lengths[runs] - distances_to_run_end
        times = np.cumsum(rng.standard_exponential(sample_size)) / pixel_count
        points = np.insert(tile.to_image_positions(flat_indices), 0, tile.image, axis=1)
        pixel_counts[class_id] = int(pixel_count)
        candidates[class_id] = _Candidates(times, points)
    pixel_size = PixelSize.from_raster(tile.raster)
    return _TileSample(tile.image, tile.raster.label_shape, pixel_size, pixel_counts, candidates)


def _pad_positions(points: NDArray[np.int64], column_count: int) -> NDArray[np.int64]:
    """Insert zeros after the image index of `points`, up to `column_count` columns."""
    missing_count = column_count - points.shape[1]
    return np.insert(points, [1] * missing_count, 0, axis=1) if missing_count else points


def _allocate_points(
    areas: NDArray[Any], is_background: NDArray[np.bool_], count: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Return the strata of `count` points, such that every prefix has the same allocation.

    Strata with small `areas` are oversampled, so that their errors are observed too.
    """
    weights = areas**_ALLOCATION_EXPONENT
    if is_background.any() and not is_background.all():
        foreground_weight = weights[~is_background].sum()
        max_weight = foreground_weight * _MAX_BACKGROUND_FRACTION / (1 - _MAX_BACKGROUND_FRACTION)
        weights[is_background] *= min(1, max_weight / weights[is_background].sum())
    fractions = np.maximum(weights / weights.sum(), _MIN_STRATUM_FRACTION)
    # Adams's method of apportionment: each stratum gets one point before any gets two.
    quotients = np.arange(count) / fractions[:, None]
    point_strata = quotients.ravel().argsort(kind="stable")[:count] // count
    # Shuffle within blocks, because a periodic order would reveal each point's label to the user.
    blocks = np.maximum(np.arange(count) - len(fractions), -1) // _SHUFFLE_BLOCK_SIZE
    return np.asarray(point_strata[np.lexsort([rng.random(count), blocks])], np.int64)


def _argsort_z_order(points: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the indices that sort `points` by image, then along the Z-order (Morton) curve."""
    bit_count = int(points[:, 1:].max()).bit_length()
    keys = [(column >> bit & 1).astype(bool) for bit in range(bit_count) for column in points.T[1:]]
    return np.asarray(np.lexsort([*keys, points[:, 0]]))


def _draw_balanced_permutation(size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Return a random permutation of ``range(size)`` in which every prefix is evenly spread.

    This is the van der Corput sequence with Owen scrambling. `size` must be a power of two.
    """
    permutation = np.zeros(1, np.int64)
    while len(permutation) < size:
        first_half = 2 * permutation + rng.integers(2, size=len(permutation))
        permutation = np.concatenate([first_half, first_half ^ 1])
    return permutation
