"""Select the patches of a fit: half of them typical, and half as dissimilar as possible."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ...core.arrays import combine_maps
from ...core.image.probes import MAX_IMAGES, Probe, SampleRegion
from ...core.image.raster import Pixels, Region
from ...core.image.regions import get_region_shape
from ..stages.features.normalisation import Normalisation

# The keys are the number of spatial axes.
_PATCH_SIDE_CELLS = {2: 128, 3: 40}
_MAX_PATCH_SIDE_PIXELS = {2: 4096, 3: 256}
_CELL_BUDGET_RANGE = {2: (2**17, 600_000), 3: (1_200_000, 1_200_000)}
"""The minimum and maximum number of cells that are sampled from larger data."""
_SAMPLE_FRACTION = 1 / 12
_MAX_FULL_PLANE_CELLS = 2**18
"""One plane with up to this many cells is not subsampled."""


def select_patches(
    probes: Sequence[Probe],
    cell_shapes: Sequence[tuple[int, ...]],
    normalisation: Normalisation,
    sample_fraction: float = _SAMPLE_FRACTION,
) -> list[SampleRegion]:
    """Return the regions to fit to: the whole planes if they are within the cell budget.

    `cell_shapes` has one entry for each of `probes`. Within `_CELL_BUDGET_RANGE`, the budget is the
    maximum of `sample_fraction` of the data, one patch per plane, and one whole plane.
    """
    extents: dict[tuple[int, int], Region] = {}
    shapes_in_cells = {}
    for probe, cell_shape in zip(probes, cell_shapes, strict=True):
        plane_key = probe.sample_region.image, probe.sample_region.plane
        extents[plane_key] = _align_to_cells(probe.extent, cell_shape)
        shapes_in_cells[plane_key] = np.divide(get_region_shape(extents[plane_key]), cell_shape)
    n_axes = len(cell_shapes[0])
    # Patches are padded to a common shape, so the largest plane determines the cost.
    plane_cell_count = float(np.max(list(shapes_in_cells.values()), 0).prod())
    max_pixel_count = max(math.prod(get_region_shape(extent)) for extent in extents.values())
    total_cell_count = len(extents) * plane_cell_count
    requested_count = max(
        sample_fraction * total_cell_count,
        len(extents) * _PATCH_SIDE_CELLS[n_axes] ** n_axes,
        min(plane_cell_count, _MAX_FULL_PLANE_CELLS),
    )
    budget = np.clip(requested_count, *_CELL_BUDGET_RANGE[n_axes])
    if total_cell_count <= budget and max_pixel_count <= _MAX_PATCH_SIDE_PIXELS[n_axes] ** n_axes:
        return [SampleRegion(*plane_key, extent) for plane_key, extent in extents.items()]

    patches: dict[tuple[int, ...], SampleRegion] = {}
    for index in _order_by_diversity(probes, normalisation):
        location = probes[index].sample_region
        extent = extents[location.image, location.plane]
        region = _find_enclosing_patch(location.region, extent, cell_shapes[index])
        key = (location.image, location.plane, *(span.start for span in region))
        if key not in patches:
            patches[key] = SampleRegion(location.image, location.plane, region)
            budget -= math.prod(get_region_shape(region)) // math.prod(cell_shapes[index])
            if budget <= 0 or len(patches) == 2 * MAX_IMAGES:
                break
    return [patches[key] for key in sorted(patches)]


def _align_to_cells(extent: Region, cell_shape: tuple[int, ...]) -> Region:
    """Round the start of `extent` down to a multiple of `cell_shape`."""
    return tuple(
        slice(span.start // size * size, span.stop)
        for span, size in zip(extent, cell_shape, strict=True)
    )


def _find_enclosing_patch(probe: Region, extent: Region, cell_shape: tuple[int, ...]) -> Region:
    """Divide `extent` into equal patches, and return the one that contains `probe`'s centre."""
    n_axes = len(cell_shape)
    patch = []
    for span, bounds, cell_size in zip(probe, extent, cell_shape, strict=True):
        length = bounds.stop - bounds.start
        max_side = max(_MAX_PATCH_SIDE_PIXELS[n_axes], 16 * cell_size)
        target_side = min(_PATCH_SIDE_CELLS[n_axes] * cell_size, max_side)
        patch_count = max(1, round(length / target_side))
        side = math.ceil(length / patch_count / cell_size) * cell_size
        centre = (span.start + span.stop) // 2
        start = bounds.start + (centre - bounds.start) // side * side
        patch.append(slice(start, min(start + side, bounds.stop)))
    return tuple(patch)


def _order_by_diversity(probes: Sequence[Probe], normalisation: Normalisation) -> Iterator[int]:
    """Yield the indices of `probes`, alternating farthest-point and distance-weighted sampling.

    Rare textures come early, and a large uniform background takes few of the first positions.
    """
    descriptors = np.array([_compute_descriptor(probe.pixels, normalisation) for probe in probes])
    rng = np.random.default_rng(0)
    min_distances = np.full(len(probes), np.inf)
    index = int(np.linalg.norm(descriptors - np.median(descriptors, axis=0), axis=1).argmin())
    for count in range(1, len(probes)):
        yield index
        distances = np.linalg.norm(descriptors - descriptors[index], axis=1) + 1e-6
        min_distances = np.minimum(min_distances, distances)
        min_distances[index] = 0
        if count % 2:
            index = int(min_distances.argmax())
        else:
            index = int(rng.choice(len(probes), p=min_distances / min_distances.sum()))
    yield index


def _compute_descriptor(pixels: Pixels, normalisation: Normalisation) -> list[float]:
    """Return the mean intensities of `pixels` and their log mean differences at lags 1 and 4."""
    values, valid = pixels
    channels = normalisation.normalise_pixels(values)
    if valid is not None:
        channels[:, ~valid] = channels[:, valid].mean(axis=1, keepdims=True)
    normalisation.clip_channels(channels)
    channel_means = channels.reshape(len(channels), -1).mean(1)
    descriptor: list[float] = (normalisation.mixing_matrix @ channel_means).tolist()
    texture_channels = combine_maps(normalisation.texture_matrix, channels)
    for channel, lag in itertools.product(texture_channels, (1, 4)):
        # Every fourth line suffices to estimate the mean.
        for axis in range(channel.ndim):
            differences = np.abs(np.diff(channel.swapaxes(0, axis)[::lag, ..., ::4], axis=0))
            descriptor.append(math.log(differences.sum() / max(differences.size, 1) + 0.01))
    return descriptor
