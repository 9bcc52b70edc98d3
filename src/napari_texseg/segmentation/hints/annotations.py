"""Extraction of training examples from the annotated tiles of a set of images."""

import numpy as np

from ...core.errors import InputError
from ...core.fingerprints import fingerprint_array
from ...core.image.raster import Array
from ...core.parallel import Progress
from ...core.sparse_labels import SparseLabels
from ..inference.analysis import Analysis
from ..inference.tiling import Tile, Tiling
from ..settings import MAX_HINTED_CLASSES
from ..stages.labelling.strokes import Strokes
from .cache import ImageExamples, ImageSet, TileExamples
from .examples import Examples, extract_stroke_examples, subsample_groups
from .feature_groups import FeatureBank
from .feature_maps import get_feature_maps
from .pyramid import count_cells

_MAX_TILES_PER_IMAGE = 128
_MAX_EXAMPLES_PER_IMAGE = 4096


def collect_annotated_examples(images: ImageSet, bank: FeatureBank, progress: Progress) -> Examples:
    """Return the examples of all annotations on valid pixels of `images`, with features of `bank`.

    Reports to `progress`. Raises InputError if no valid pixel is annotated.
    """
    images.cache.retain_examples(images.keys)
    examples_by_image = []
    for index, hints in enumerate(images.rasters.hints):
        progress("Reading annotations", index / len(images.keys))
        if hints is None or (_is_in_memory(hints) and not has_annotations(hints)):
            continue
        tiles = _get_image_examples(images, index, hints, bank).tiles
        if tiles:
            examples = Examples.from_concatenation([tile.examples for tile in tiles.values()])
            examples_by_image.append(examples.limit_size(_MAX_EXAMPLES_PER_IMAGE, 0))
    if not examples_by_image:
        check_class_count(0)
    return Examples.from_concatenation(examples_by_image)


def has_annotations(hints: Array | None) -> bool:
    """Return whether `hints` has any non-zero pixel."""
    if hints is None:
        return False
    if isinstance(hints, SparseLabels):
        return bool(hints)
    return bool(np.any(hints))


def check_class_count(n_classes: int) -> None:
    """Raise InputError unless `n_classes` is from 1 to `MAX_HINTED_CLASSES`."""
    if not 0 < n_classes <= MAX_HINTED_CLASSES:
        raise InputError(
            f"The hints mark {n_classes} classes on valid pixels, but must mark from 1 to "
            f"{MAX_HINTED_CLASSES}. Annotate with one label value for each class, "
            "not for each object."
        )


def _is_in_memory(hints: Array) -> bool:
    return isinstance(hints, np.ndarray | SparseLabels)


def _fingerprint_hints(hints: Array) -> object:
    """Return a fingerprint of `hints`, or None for a lazy array, which would have to be read."""
    if not _is_in_memory(hints):
        return None
    return hints.dtype, fingerprint_array(hints)


def _get_image_examples(
    images: ImageSet, index: int, hints: Array, bank: FeatureBank
) -> ImageExamples:
    """Return the examples of `hints` for the image at `index`, reusing the cached tiles."""
    key = images.keys[index]
    fingerprint = _fingerprint_hints(hints)
    cached = images.cache.image_examples.get(key)
    cached_tiles = {}
    if cached is not None and cached.bank is bank:
        if fingerprint is not None and cached.fingerprint == fingerprint:
            return cached
        cached_tiles = cached.tiles
    tiles = _update_tile_examples(images.get_tiling(index), hints, bank, cached_tiles)
    examples = ImageExamples(bank, fingerprint, tiles)
    images.cache.image_examples[key] = examples
    return examples


def _update_tile_examples(
    tiling: Tiling,
    hints: Array,
    bank: FeatureBank,
    cached_tiles: dict[tuple[int, ...], TileExamples],
) -> dict[tuple[int, ...], TileExamples]:
    """Return the examples of each annotated tile, from `cached_tiles` if its `hints` are equal."""
    raster = tiling.raster

    def extract_examples(analysis: Analysis, tile: Tile) -> TileExamples | None:
        tile_hints = raster.read_labels(hints, *tile)
        padded_hints = np.zeros(analysis.features.channels.shape[1:], tile_hints.dtype)
        padded_hints[analysis.local_region] = tile_hints
        valid = analysis.features.valid
        strokes = Strokes(padded_hints if valid is None else padded_hints * valid)
        if not strokes:
            return None
        check_class_count(len(strokes.ids))
        examples = extract_stroke_examples(get_feature_maps(bank, analysis), strokes)
        return TileExamples(_fingerprint_hints(tile_hints), examples)

    examples_by_corner = {}
    changed_tiles = []
    for tile in _find_annotated_tiles(tiling, hints):
        cached = cached_tiles.get(tile.corner)
        if cached and cached.fingerprint == _fingerprint_hints(raster.read_labels(hints, *tile)):
            examples_by_corner[tile.corner] = cached
        else:
            changed_tiles.append(tile)
    results = tiling.map(extract_examples, changed_tiles)
    for tile, result in zip(changed_tiles, results, strict=True):
        if result is not None:
            examples_by_corner[tile.corner] = result
    return dict(sorted(examples_by_corner.items()))


def _find_annotated_tiles(tiling: Tiling, hints: Array) -> list[Tile]:
    """Return the tiles of `tiling` that have `hints`, subsampled per class above the limit."""
    raster = tiling.raster
    tiles = tiling.tiles
    if isinstance(hints, SparseLabels) and tuple(hints.shape) == raster.label_shape:
        # Sparse labels store their coordinates, so a large image need not be scanned.
        planes, *pixels = raster.to_plane_positions(hints.nonzero())
        tile_counts = (raster.n_planes, *count_cells(raster.shape, tiling.shape))
        positions = [index // side for index, side in zip(pixels, tiling.shape, strict=True)]
        tile_indices = np.unique(np.ravel_multi_index((planes, *positions), tile_counts))
        tiles = [tiles[index] for index in tile_indices]
    tiles = [tile for tile in tiles if raster.read_labels(hints, *tile).any()]
    if len(tiles) <= _MAX_TILES_PER_IMAGE:
        return tiles
    tile_class_pairs = [
        (index, class_id)
        for index, tile in enumerate(tiles)
        for class_id in Strokes(raster.read_labels(hints, *tile)).ids
    ]
    tile_indices, class_ids = np.array(tile_class_pairs).T
    n_classes = len(np.unique(class_ids))
    check_class_count(n_classes)
    selected_pairs = subsample_groups(class_ids, _MAX_TILES_PER_IMAGE // n_classes)
    return [tiles[index] for index in np.unique(tile_indices[selected_pairs])]
