"""The sieve filter: merge each small region into the neighbour with the longest shared boundary."""

import math
from collections.abc import Iterator

import numpy as np

from ...core.run_length import label_connected_runs
from ...core.sparse_labels import Int64Array, Runs, expand_ranges, merge_runs


def sieve_regions(runs: Runs, shape: tuple[int, ...], min_pixels: float) -> Runs:
    """Return `runs` with no region below `min_pixels`, except regions without a neighbour.

    `runs` cover a whole plane of `shape`, so the result is independent of tiling. Label 0 is
    neither merged nor merged into.
    """
    while True:
        starts, stops, values = runs
        region_ids = label_connected_runs(starts, values, shape).astype(np.int64)
        sizes = np.bincount(region_ids, stops - starts)
        region_count = len(sizes)
        small_runs = np.flatnonzero((sizes[region_ids] < min_pixels) & (values != 0))
        contacts = zip(*_find_adjacent_runs(runs, shape, small_runs), strict=True)
        source_runs, neighbour_runs, contact_lengths = map(np.concatenate, contacts)

        # A region merges only into a larger one, so two regions cannot swap classes.
        size_ranks = sizes.argsort(kind="stable").argsort()
        source_ids = region_ids[source_runs]
        neighbour_ids = region_ids[neighbour_runs]
        is_larger = size_ranks[neighbour_ids] > size_ranks[source_ids]
        can_merge = (values[neighbour_runs] != 0) & is_larger
        if not can_merge.any():
            return runs

        # For each source, select the longest boundary. Ties go to the larger neighbour.
        pair_codes = source_ids[can_merge] * region_count + neighbour_ids[can_merge]
        unique_codes, pair_indices = np.unique(pair_codes, return_inverse=True)
        sources, candidates = np.divmod(unique_codes, region_count)
        boundary_lengths = np.bincount(pair_indices, contact_lengths[can_merge])
        order = np.lexsort((-size_ranks[candidates], -boundary_lengths, sources))
        best_pairs = order[np.unique(sources[order], return_index=True)[1]]

        # Follow each chain of merges to its root.
        targets = np.arange(region_count)
        targets[sources[best_pairs]] = candidates[best_pairs]
        while (targets[targets] != targets).any():
            targets = targets[targets]
        region_classes = np.zeros(region_count, np.int64)
        region_classes[region_ids] = values
        runs = merge_runs([(starts, stops, region_classes[targets[region_ids]])], shape)


def _find_adjacent_runs(runs: Runs, shape: tuple[int, ...], selected: Int64Array) -> Iterator[Runs]:
    """Yield, per direction, indices of `selected` runs, of adjacent runs, and contact lengths."""
    starts, stops, _ = runs
    for step, ends in ((-1, starts), (1, stops)):
        sources = selected[ends[selected] % shape[-1] != 0]
        yield sources, sources + step, np.ones_like(sources)
    for axis, length in enumerate(shape[:-1]):
        stride = math.prod(shape[axis + 1 :])
        for step, border_index in ((-stride, 0), (stride, length - 1)):
            sources = selected[starts[selected] // stride % length != border_index]
            shifted_starts = starts[sources] + step
            shifted_stops = stops[sources] + step
            source_indices, neighbours = expand_ranges(
                np.searchsorted(stops, shifted_starts, "right"),
                np.searchsorted(starts, shifted_stops),
            )
            overlap_starts = starts[neighbours].clip(shifted_starts[source_indices])
            overlap_stops = stops[neighbours].clip(max=shifted_stops[source_indices])
            yield sources[source_indices], neighbours, overlap_stops - overlap_starts
