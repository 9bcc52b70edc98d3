"""The learner's training examples: a few cells of each stroke, or a uniform sample of cells."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats, Indices, as_float32, sample_stratified
from ...core.image.raster import Region
from ..stages.features.grid import Grid
from ..stages.labelling.strokes import Strokes
from .feature_groups import FeatureBank
from .feature_maps import FeatureMaps
from .pyramid import convert_cell_indices, count_cells

NO_STROKE = -1
_MAX_EXAMPLES_PER_STROKE = 4
_MAX_EXAMPLES_PER_TILE = 2048
_SEGMENT_LENGTH = 24
"""A long stroke is split into segments of this many unit lengths, each counted as one stroke."""
_STROKE_GROUP_LENGTH = 144
"""Segments within this many unit lengths are too correlated to validate each other."""
_MIN_CELL_COVERAGE = 0.75
"""The fraction of a cell that a stroke must cover. A thinner stroke uses its best-covered cells."""


@dataclass(frozen=True, eq=False)
class Examples:
    """A table with one row for each cell. It stores no positions.

    Attributes
    ----------
    features
        The concatenated feature groups.
    class_ids
        The class id, or 0 if it is unknown.
    stroke_ids
        An id that the cells of one stroke segment share, or `NO_STROKE`.
    stroke_group_ids
        An id that neighbouring segments share. Cross-validation excludes them together.
    cluster_indices
        The most probable cluster.
    leaf_indices
        The leaf class of the unsupervised tree.
    """

    features: Floats
    class_ids: Indices
    stroke_ids: Indices
    stroke_group_ids: Indices
    cluster_indices: Indices
    leaf_indices: Indices

    @classmethod
    def from_cells(cls, feature_maps: FeatureMaps, cells: tuple[Indices, ...]) -> Examples:
        """Return unlabelled examples for `cells` of the fine grid of `feature_maps`."""
        fine = feature_maps.grids.fine
        raw = feature_maps.raw
        all_groups = range(len(feature_maps.bank.feature_groups))
        features = feature_maps.gather_features(cells, fine, all_groups)
        feature_cells = convert_cell_indices(cells, fine, raw.features.grid)
        tree_cells = convert_cell_indices(cells, fine, raw.tree_grid)
        n_cells = len(cells[0])
        return cls(
            features=as_float32(features.T),
            class_ids=np.zeros(n_cells, np.intp),
            stroke_ids=np.full(n_cells, NO_STROKE, np.intp),
            stroke_group_ids=np.zeros(n_cells, np.intp),
            cluster_indices=raw.posteriors.cluster_labels[feature_cells].astype(np.intp),
            leaf_indices=raw.leaf_indices[tree_cells].astype(np.intp),
        )

    @classmethod
    def from_concatenation(cls, tables: Sequence[Examples]) -> Examples:
        """Concatenate `tables`, offsetting their stroke and group ids to keep them distinct."""
        shifted_tables = []
        stroke_offset = 0
        group_offset = 0
        for table in tables:
            stroke_ids = np.where(table.is_annotated, table.stroke_ids + stroke_offset, NO_STROKE)
            group_ids = table.stroke_group_ids + group_offset
            shifted_tables.append(replace(table, stroke_ids=stroke_ids, stroke_group_ids=group_ids))
            stroke_offset += int(table.stroke_ids.max(initial=NO_STROKE)) + 1
            group_offset += int(table.stroke_group_ids.max(initial=0)) + 1
        columns = [
            np.concatenate([getattr(table, field.name) for table in shifted_tables])
            for field in fields(cls)
        ]
        return cls(*columns)

    def __len__(self) -> int:
        return len(self.class_ids)

    def __getitem__(self, rows: NDArray[Any]) -> Examples:
        return Examples(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def n_strokes(self) -> int:
        """The number of stroke segments."""
        return len(np.unique(self.stroke_ids[self.is_annotated]))

    @property
    def is_annotated(self) -> NDArray[np.bool_]:
        """The mask of the rows that come from a stroke."""
        return np.asarray(self.stroke_ids != NO_STROKE)

    def limit_size(self, max_annotated: int, max_unannotated: int) -> Examples:
        """Subsample to about `max_annotated` stroke rows and at most `max_unannotated` others."""
        annotated_rows = self.select_annotated_rows(max_annotated)
        unannotated_rows = self.select_unannotated_rows(max_unannotated)
        return self[np.concatenate([annotated_rows, unannotated_rows])]

    def select_annotated_rows(self, max_count: int) -> Indices:
        """Return the indices of up to about `max_count` rows that come from strokes."""
        rows = np.flatnonzero(self.is_annotated)
        return rows[subsample_strokes(self.class_ids[rows], self.stroke_ids[rows], max_count)]

    def select_unannotated_rows(self, max_count: int) -> Indices:
        """Return the indices of up to `max_count` evenly spaced rows that come from no stroke."""
        rows = np.flatnonzero(~self.is_annotated)
        return rows[subsample_groups(np.zeros_like(rows), max_count)]


@dataclass(frozen=True, eq=False)
class FeatureSample:
    """A feature bank and a uniform sample of cells with its features.

    `positions` has one row for each of `cells`: the image index, the plane and the pixel.
    """

    bank: FeatureBank
    cells: Examples
    positions: Indices

    @property
    def n_axes(self) -> int:
        """The number of spatial axes."""
        return int(self.positions.shape[1]) - 2


def sample_valid_cells(
    feature_maps: FeatureMaps, count: int, region: Region
) -> tuple[Indices, ...]:
    """Return up to `count` valid fine cells of `feature_maps`, stratified over `region`."""
    grid = feature_maps.grids.fine
    cell_region = tuple(
        slice(span.start // cell_size, -(-span.stop // cell_size))
        for span, cell_size in zip(region, grid.cell_shape, strict=True)
    )
    valid_fraction = feature_maps.raw.compute_valid_fraction(grid)[cell_region]
    if valid_fraction.any():
        flat_indices = sample_stratified(valid_fraction, count, np.random.default_rng(0))
    else:
        flat_indices = np.arange(0)
    cells = np.unravel_index(np.unique(flat_indices), valid_fraction.shape)
    return tuple(index + span.start for index, span in zip(cells, cell_region, strict=True))


def extract_stroke_examples(feature_maps: FeatureMaps, strokes: Strokes) -> Examples:
    """Return a few cells of `feature_maps` for each segment of `strokes`."""
    grid = feature_maps.grids.fine
    unit_length = feature_maps.bank.pyramid.unit_length
    grid_shape = count_cells(strokes.shape, grid.cell_shape)
    pixel_cells = tuple(
        index // cell_size for index, cell_size in zip(strokes.pixels, grid.cell_shape, strict=True)
    )
    flat_pixel_cells = np.ravel_multi_index(pixel_cells, grid_shape)
    columns_by_class = []
    id_offset = 0
    for class_id in sorted(strokes.ids):
        is_class = strokes.pixel_class_ids == class_id
        flat_cells, pixel_counts = np.unique(flat_pixel_cells[is_class], return_counts=True)
        coordinates = np.array(np.unravel_index(flat_cells, grid_shape))
        segment_ids, group_ids = _split_into_segments(coordinates, grid, unit_length)
        max_pixel_counts = np.zeros(segment_ids.max() + 1)
        np.maximum.at(max_pixel_counts, segment_ids, pixel_counts)
        thresholds = np.minimum(_MIN_CELL_COVERAGE * np.prod(grid.cell_shape), max_pixel_counts)
        covered = np.flatnonzero(pixel_counts >= thresholds[segment_ids])
        selected = covered[subsample_groups(segment_ids[covered], _MAX_EXAMPLES_PER_STROKE)]
        columns_by_class.append(
            [
                flat_cells[selected],
                np.full(len(selected), class_id),
                segment_ids[selected] + id_offset,
                group_ids[selected] + id_offset,
            ]
        )
        id_offset += len(max_pixel_counts)
    flat_cells, class_ids, segment_ids, group_ids = np.hstack(columns_by_class)
    rows = subsample_strokes(class_ids, segment_ids, _MAX_EXAMPLES_PER_TILE)
    examples = Examples.from_cells(feature_maps, np.unravel_index(flat_cells[rows], grid_shape))
    return replace(
        examples,
        class_ids=class_ids[rows],
        stroke_ids=segment_ids[rows],
        stroke_group_ids=group_ids[rows],
    )


def subsample_groups(group_ids: Indices, count: int | Indices) -> Indices:
    """Return the indices of up to `count` evenly spaced members of each group, sorted by group.

    `group_ids` has the group of each member. `count` is one limit, or one for each group.
    """
    order = np.argsort(group_ids, kind="stable")
    _, starts, sizes = np.unique(group_ids[order], return_index=True, return_counts=True)
    counts = np.minimum(sizes, count)
    groups = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]
    offsets = (2 * ranks + 1) * sizes[groups] // (2 * counts[groups])
    return np.asarray(order[starts[groups] + offsets])


def subsample_strokes(class_ids: Indices, stroke_ids: Indices, max_count: int) -> Indices:
    """Return up to about `max_count` indices into `class_ids` and `stroke_ids`.

    The rows per stroke are reduced first. If one is still too many, the classes are subsampled in
    proportion to their size, with a minimum for each.
    """
    for rows_per_stroke in range(_MAX_EXAMPLES_PER_STROKE, 0, -1):
        rows = subsample_groups(stroke_ids, rows_per_stroke)
        if len(rows) <= max_count:
            return rows
    _, class_sizes = np.unique(class_ids[rows], return_counts=True)
    min_per_class = min(32, max_count // (2 * len(class_sizes)) + 1)
    counts = np.maximum(max_count * class_sizes // len(rows), min_per_class)
    return rows[subsample_groups(class_ids[rows], counts)]


def _split_into_segments(cells: Indices, grid: Grid, unit_length: float) -> tuple[Indices, Indices]:
    """Return the segment id and the group id for each annotated cell, a column of `cells`.

    Each connected component is split along a lattice whose spacing on `grid` is proportional to
    `unit_length`.
    """
    from scipy.ndimage import find_objects, label

    local_cells = cells - cells.min(axis=1, keepdims=True)
    mask = np.zeros(local_cells.max(axis=1) + 1, bool)
    mask[*local_cells] = True
    component_map, _ = label(mask, np.ones((3,) * len(cells)))
    boxes = find_objects(component_map)
    corners = np.array([[span.start for span in box] for box in boxes if box])
    components = component_map[*local_cells] - 1

    def assign_ids(lattice_positions: Indices) -> Indices:
        shape = (len(corners), *(lattice_positions.max(axis=1) + 1))
        flat_indices = np.ravel_multi_index((components, *lattice_positions), shape)
        return np.unique(flat_indices, return_inverse=True)[1]

    segment_shape = np.array(grid.round_to_cells(_SEGMENT_LENGTH * unit_length))
    segment_positions = (local_cells - corners[components].T) // segment_shape[:, None]
    group_positions = segment_positions // (_STROKE_GROUP_LENGTH // _SEGMENT_LENGTH)
    return assign_ids(segment_positions), assign_ids(group_positions)
