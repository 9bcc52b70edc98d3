"""Axis-aligned regions of a plane: tiling, positioning and sampling."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..parallel import split_range
from .raster import Region


def split_into_tiles(shape: Sequence[int], tile_shape: Sequence[int]) -> list[Region]:
    """Return the regions of `tile_shape` that cover `shape`, in row-major order."""
    slices_per_axis = [
        split_range(length, size) for length, size in zip(shape, tile_shape, strict=True)
    ]
    return list(itertools.product(*slices_per_axis))


def get_region_shape(region: Region) -> tuple[int, ...]:
    """Return the length of `region` along each axis."""
    return tuple(span.stop - span.start for span in region)


def centre_region(region: Region, sides: Sequence[int], shape: Sequence[int]) -> Region:
    """Return a region of size `sides` centred on `region`, shifted and clipped to fit `shape`."""
    slices = []
    for span, side, length in zip(region, sides, shape, strict=True):
        centred_start = (span.start + span.stop - side) // 2
        start = max(min(centred_start, length - side), 0)
        slices.append(slice(start, min(start + side, length)))
    return tuple(slices)


def split_region_evenly(extent: Region, max_shape: tuple[int, ...]) -> list[Region]:
    """Partition `extent` into regions of nearly equal shape, none larger than `max_shape`."""
    slices_per_axis = []
    for span, max_length in zip(extent, max_shape, strict=True):
        slice_count = math.ceil((span.stop - span.start) / max_length)
        edges = np.linspace(span.start, span.stop, slice_count + 1).astype(int).tolist()
        slices_per_axis.append([slice(start, stop) for start, stop in itertools.pairwise(edges)])
    return list(itertools.product(*slices_per_axis))


def sample_regions(extent: Region, side: int, count: int, rng: np.random.Generator) -> list[Region]:
    """Draw one region of length `side` with `rng` from each of about `count` strata of `extent`."""
    extent_shape = get_region_shape(extent)
    stratum_side = side
    while math.prod(math.ceil(length / stratum_side) for length in extent_shape) > count:
        stratum_side += 1 + stratum_side // 32
    regions = []
    for stratum in split_region_evenly(extent, (stratum_side,) * len(extent)):
        slices = []
        for span in stratum:
            max_start = max(span.start, span.stop - side)
            start = int(rng.integers(span.start, max_start + 1))
            slices.append(slice(start, min(start + side, span.stop)))
        regions.append(tuple(slices))
    return regions
