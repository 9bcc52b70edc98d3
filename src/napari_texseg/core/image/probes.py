"""Probes: small pixel samples, spread evenly over any amount of data.

They are used to estimate the intensity range and the texture scale.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..parallel import Progress
from .raster import Pixels, Raster, Region, is_lazy
from .regions import get_region_shape, sample_regions, split_into_tiles, split_region_evenly
from .signature import ImageSignature

MAX_IMAGES = 64
_MAX_PROBES = 256
_PROBE_SIDE_BY_NDIM = {2: 128, 3: 24}
_MAX_PROBE_VALUES = 16_000_000


@dataclass(frozen=True)
class SampleRegion:
    """A region of one plane of one image. `image` and `plane` are indices."""

    image: int
    plane: int
    region: Region


@dataclass(frozen=True, eq=False)
class Probe:
    """The pixels of a sample region, with the data extent and the pixel pitch of its plane."""

    sample_region: SampleRegion
    pixels: Pixels
    extent: Region
    pitch: tuple[float, ...]


def probe_images(
    images: Sequence[Raster], signature: ImageSignature, progress: Progress
) -> list[Probe]:
    """Read equally many probes from up to `MAX_IMAGES` of `images`, as `signature` specifies."""
    image_indices = select_spaced_indices(len(images), MAX_IMAGES)
    probes: list[Probe] = []
    for completed_count, index in enumerate(image_indices):
        progress("Sampling", completed_count / len(image_indices))
        probes += probe_image(images[index], signature, _MAX_PROBES // len(image_indices), index)
    if not probes:
        raise InputError(
            "The images contain no valid pixel: all are masked, transparent or not finite. "
            "Check mask, which must be non-zero at valid pixels."
        )
    return probes


def probe_image(
    raster: Raster, signature: ImageSignature, count: int, index: int = 0
) -> list[Probe]:
    """Read about `count` probes with valid pixels from the planes of `raster`.

    `signature` selects the channels. `index` is the image's index, which seeds the sampling.
    """
    pitch = signature.compute_pitch(raster)
    ndim = len(raster.shape)
    side = _PROBE_SIDE_BY_NDIM[ndim]
    values_per_probe = side**ndim * raster.n_channels
    max_probes = min(_MAX_PROBE_VALUES // values_per_probe, _MAX_PROBES)
    count = max(1, count * max_probes // _MAX_PROBES)

    def read_probes(plane: int, regions: list[Region], extent: Region) -> Iterator[Probe]:
        for region in regions:
            pixels, valid = signature.read_region(raster, plane, region)
            if valid is None or valid.any():
                sample_region = SampleRegion(index, plane, region)
                yield Probe(sample_region, (pixels.copy(), valid), extent, pitch)

    planes = select_spaced_indices(raster.n_planes, max(1, count // 2))
    probes: list[Probe] = []
    for position, plane in enumerate(planes):
        extent = find_data_extent(raster, plane)
        rng = np.random.default_rng((index, position))
        regions = sample_regions(extent, side, count // len(planes), rng)
        probes += read_probes(plane, regions, extent)
    if probes:
        return probes

    # No probe contains a valid pixel, so scan all tiles and probe the first that has one.
    tiles = split_into_tiles(raster.shape, (8 * side,) * ndim)
    for plane, tile in itertools.product(range(raster.n_planes), tiles):
        if any(read_probes(plane, [tile], tile)):
            regions = split_region_evenly(tile, (side,) * ndim)
            return list(read_probes(plane, regions, raster.full_region))
    return []


def group_probes_by_plane(probes: Sequence[Probe], max_planes: int) -> list[list[Probe]]:
    """Group consecutive `probes` by plane, and return up to `max_planes` evenly spaced groups."""
    groups = itertools.groupby(
        probes, lambda probe: (probe.sample_region.image, probe.sample_region.plane)
    )
    planes = [list(group) for _, group in groups]
    return [planes[index] for index in select_spaced_indices(len(planes), max_planes)]


def select_spaced_indices(length: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices in ``range(length)``."""
    count = min(length, max_count)
    return [(2 * index + 1) * length // (2 * count) for index in range(count)]


def find_data_extent(raster: Raster, plane: int) -> Region:
    """Return `find_bounding_region` of the mask of `plane`, if `raster` has one in memory.

    Otherwise return the full plane.
    """
    if raster.mask is None or is_lazy(raster.mask):
        return raster.full_region
    return find_bounding_region(raster.read_mask(plane, raster.full_region))


def find_bounding_region(mask: NDArray[np.bool_]) -> Region:
    """Return the bounding box of `mask` if it covers under 60% of it, else the full region."""
    full_region = tuple(slice(0, length) for length in mask.shape)
    slices = []
    for axis in range(mask.ndim):
        other_axes = tuple(other for other in range(mask.ndim) if other != axis)
        indices = np.flatnonzero(mask.any(axis=other_axes))
        if len(indices) == 0:
            return full_region
        slices.append(slice(int(indices[0]), int(indices[-1]) + 1))
    bounding_box = tuple(slices)
    # If the fit covers the full plane, `segment` reuses its features instead of filtering again.
    if math.prod(get_region_shape(bounding_box)) < 0.6 * mask.size:
        return bounding_box
    return full_region
