"""Read Zeiss CZI files. Each scene is an image, with its tiles stitched.

czifile parses the directory and decodes subblocks, and this module composites them. `CziImage` is
not used: it rescales channels of different pixel types, raises for a region inside a mosaic's gap,
and splits a pyramid level in two if an edge subblock has a rounded size along both axes.
"""

import itertools
import math
import weakref
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from czifile import CziDirectoryEntryDV, CziFile, CziSubBlockSegmentData
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image.lazy import LazyArray
from ...core.image.raster import Region
from ...core.image.regions import get_region_shape
from ..calibration import convert_to_micrometres
from ..refs import ImageRef
from .stored import FileArray, StoredImage, build_stored_image, open_cached

_PLANE_AXES = "BVHIRTZC"
_MAX_COARSEST_SIZE = 1024


class _Subblock(NamedTuple):
    """A directory entry with its Y and X geometry. `start` and `size` are in level-0 pixels."""

    entry: CziDirectoryEntryDV
    start: tuple[int, int]
    size: tuple[int, int]
    stored_size: tuple[int, int]

    @property
    def is_full_resolution(self) -> bool:
        # Some writers leave `pyramid_type` at 0. It only decides for a subblock 1 pixel wide.
        if self.entry.pyramid_type and self.stored_size[0] < self.size[0]:
            return False
        return self.stored_size[1] >= self.size[1]

    def matches_factor(self, factor: int) -> bool:
        """Return whether `stored_size` is ``size / factor``, rounded up or down."""
        sizes = zip(self.size, self.stored_size, strict=True)
        return all(abs(size - stored * factor) < factor for size, stored in sizes)


class _Layer:
    """The subblocks of one plane at one downsampling factor, in drawing order."""

    def __init__(self, subblocks: list[_Subblock]) -> None:
        self.subblocks = sorted(subblocks, key=lambda subblock: subblock.entry.mosaic_index)
        self.starts = np.array([subblock.start for subblock in self.subblocks])
        self.stops = self.starts + [subblock.size for subblock in self.subblocks]

    def find_subblocks(self, rows: NDArray[Any], columns: NDArray[Any]) -> list[_Subblock]:
        """Return the subblocks that intersect the ascending level-0 `rows` and `columns`."""
        intersects = (self.starts <= (rows[-1], columns[-1])) & (self.stops > (rows[0], columns[0]))
        return [self.subblocks[index] for index in np.flatnonzero(intersects.all(1))]


class _Scene:
    """The subblocks of one scene, indexed by plane coordinates and then by downsampling factor."""

    def __init__(self, subblocks: list[_Subblock]) -> None:
        tiles = [subblock for subblock in subblocks if subblock.is_full_resolution]
        coordinates: dict[str, set[int]] = defaultdict(set)
        for tile in tiles:
            for axis, indices in _get_plane_ranges(tile.entry).items():
                coordinates[axis].update(indices)
        self.coordinates = {
            axis: sorted(coordinates[axis]) for axis in _PLANE_AXES if axis in coordinates
        }
        self.boxes = np.unique([(*tile.start, *tile.size) for tile in tiles], axis=0)
        self.boxes[:, 2:] += self.boxes[:, :2]  # top, left, bottom and right
        self.origin = self.boxes[:, :2].min(0)
        self.size = self.boxes[:, 2:].max(0) - self.origin
        self.dtype = np.result_type(*{tile.entry.pixel_type.dtype for tile in tiles})
        self.sample_count = min(max(tile.entry.pixel_type.samples for tile in tiles), 3)

        levels = {1: tiles} | _group_by_factor(
            [subblock for subblock in subblocks if not subblock.is_full_resolution]
        )
        self.planes: dict[tuple[int, ...], dict[int, _Layer]] = defaultdict(dict)
        for factor, members in levels.items():
            for plane, group in self._group_by_plane(members).items():
                self.planes[plane][factor] = _Layer(group)
        self.factors = sorted(levels)
        while len(levels) > 1 and self.size.max() > _MAX_COARSEST_SIZE * self.factors[-1]:
            self.factors.append(2 * self.factors[-1])

    def _group_by_plane(self, subblocks: list[_Subblock]) -> dict[tuple[int, ...], list[_Subblock]]:
        groups = defaultdict(list)
        for subblock in subblocks:
            # A subblock with no coordinate along an axis belongs to every plane along it.
            ranges = _get_plane_ranges(subblock.entry)
            indices = (ranges.get(axis, values) for axis, values in self.coordinates.items())
            for plane in itertools.product(*indices):
                groups[plane].append(subblock)
        return groups


class _Document:
    """An open file with its metadata and its scenes, in the order of their S indices."""

    def __init__(self, path: Path) -> None:
        self.file = CziFile(path)
        weakref.finalize(self, self.file.close)
        self.file.set_lock(True)  # threads share the file position
        self.metadata = ElementTree.fromstring(self.file.metadata() or "<ImageDocument/>")
        groups = defaultdict(list)
        for entry in self.file.subblock_directory:
            y = entry.dims.index("Y")
            x = entry.dims.index("X")
            geometry = (
                (values[y], values[x]) for values in (entry.start, entry.shape, entry.stored_shape)
            )
            groups[entry.scene_index].append(_Subblock(entry, *geometry))
        self.scenes = {
            scene_index: _Scene(subblocks)
            for scene_index, subblocks in sorted(groups.items())
            if any(subblock.is_full_resolution for subblock in subblocks)
        }


def list_series(path: Path) -> list[ImageRef]:
    """List the scenes in `path`."""
    document = open_cached(_Document, path)
    elements = document.metadata.iterfind(".//Dimensions/S//Scene")
    names = {element.get("Index"): element.get("Name") for element in elements}
    return [
        ImageRef(path, position, names.get(str(key)) or "")
        for position, key in enumerate(document.scenes)
    ]


def open_image(path: Path, series: int) -> StoredImage:
    """Open scene `series` of `path`. Pixels outside all tiles are masked."""
    document = open_cached(_Document, path)
    scene_index, scene = list(document.scenes.items())[series]
    plane_counts = [len(values) for values in scene.coordinates.values()]
    levels = [
        FileArray(
            path,
            (*plane_counts, *(scene.size // factor).tolist(), scene.sample_count),
            scene.dtype,
            partial(_read_region, scene_index, factor),
            len(plane_counts),
        )
        for factor in scene.factors
        if factor <= scene.size.min()
    ]
    metadata = document.metadata
    lengths = {
        entry.get("Id", ""): convert_to_micrometres(entry.findtext("Value"))
        for entry in metadata.iterfind("./Metadata/Scaling/Items/Distance")
        if entry.get("Id") in ("Z", "Y", "X")
    }
    channels = metadata.iterfind("./Metadata/Information/Image/Dimensions/Channels/Channel")
    names = (channel.get("Name") for channel in channels)
    image = build_stored_image(levels, [*scene.coordinates, *"YXS"], lengths, names)
    relative_boxes = (scene.boxes - np.tile(scene.origin, 2)) / np.tile(scene.size, 2)
    create_mask = partial(TileMask, relative_boxes)
    return (
        image.replace_calibration(valid_mask_factory=create_mask) if len(scene.boxes) > 1 else image
    )


class TileMask(LazyArray):
    """True inside any of `boxes`: rows of top, left, bottom and right as fractions of `shape`."""

    def __init__(self, boxes: NDArray[Any], shape: tuple[int, ...]) -> None:
        super().__init__(shape, bool)
        self.boxes = np.rint(boxes * np.tile(shape, 2)).astype(int)

    def read_region(self, region: Region) -> NDArray[Any]:
        block = np.zeros(get_region_shape(region), bool)
        starts = [span.start for span in region] * 2
        boxes = np.clip(self.boxes - starts, 0, block.shape * 2)
        for top, left, bottom, right in boxes[(boxes[:, :2] < boxes[:, 2:]).all(1)]:
            block[top:bottom, left:right] = True
        return block


def _get_plane_ranges(entry: CziDirectoryEntryDV) -> dict[str, range]:
    """Return the coordinates that `entry` covers along each axis other than Y, X and samples."""
    extents = zip(entry.dims, entry.start, entry.stop, strict=True)
    return {axis: range(start, stop) for axis, start, stop in extents if axis in _PLANE_AXES}


def _group_by_factor(subblocks: list[_Subblock]) -> dict[int, list[_Subblock]]:
    """Group pyramid subblocks by their downsampling factor, which the directory does not store.

    Rounding makes ``size / stored_size`` inexact for small subblocks, so the largest define the
    factors. One so small that it matches several factors is added to each of their levels.
    """
    levels: dict[int, list[_Subblock]] = defaultdict(list)
    for subblock in sorted(subblocks, key=lambda subblock: -max(subblock.stored_size)):
        factors = [factor for factor in levels if subblock.matches_factor(factor)]
        if not factors:
            ratio = max(subblock.size) / max(subblock.stored_size)
            nearest = max(round(ratio), 2)
            base = min(levels, default=nearest)
            power = base ** max(round(math.log(ratio, base)), 1)
            factors = [power if subblock.matches_factor(power) else nearest]
        for factor in factors:
            levels[factor].append(subblock)
    return levels


def _read_region(
    scene_index: int, factor: int, path: Path, index: tuple[int, ...], region: Region
) -> NDArray[Any]:
    """Composite `region`, in pixels of the level `factor`, of one plane. Gaps are 0.

    If the plane has no subblocks at `factor`, its next finer level is subsampled.
    """
    document = open_cached(_Document, path)
    scene = document.scenes[scene_index]
    plane = {
        axis: values[position]
        for (axis, values), position in zip(scene.coordinates.items(), index, strict=True)
    }
    output = np.zeros((*get_region_shape(region[:2]), scene.sample_count), scene.dtype)
    layers = scene.planes.get(tuple(plane.values()), {})
    if stored_factor := max((stored for stored in layers if stored <= factor), default=0):
        rows, columns = (
            origin + (np.arange(span.start, span.stop) + 0.5) * factor
            for origin, span in zip(scene.origin, region[:2], strict=True)
        )
        for subblock in layers[stored_factor].find_subblocks(rows, columns):
            pixels = _decode_subblock(document.file, subblock.entry, plane)
            _draw_subblock(output, (rows, columns), subblock, pixels, stored_factor)
    return output[..., region[2]]


def _decode_subblock(
    file: CziFile, entry: CziDirectoryEntryDV, plane: dict[str, int]
) -> NDArray[Any]:
    """Return the YXS pixels of `entry` in `plane`, without alpha. czifile converts BGR to RGB."""
    segment = entry.read_segment_data(file)
    if not isinstance(segment, CziSubBlockSegmentData):
        raise InputError(f"its directory lists a deleted subblock at offset {entry.file_position}")
    index = tuple(
        slice(None) if axis in "YXS" else plane.get(axis, start) - start
        for axis, start in zip(entry.dims, entry.start, strict=True)
    )
    pixels = segment.data(copy=False)[index][..., :3]
    return pixels if entry.dims.index("Y") < entry.dims.index("X") else pixels.swapaxes(0, 1)


def _draw_subblock(
    output: NDArray[Any],
    centres: tuple[NDArray[Any], NDArray[Any]],
    subblock: _Subblock,
    pixels: NDArray[Any],
    factor: int,
) -> None:
    """Copy the nearest of `pixels` to each pixel of `output` whose centre is in `subblock`.

    `centres` are the level-0 coordinates of the rows and the columns of `output`.
    """
    target = []
    is_exact = subblock.matches_factor(factor)
    for axis, (start, size) in enumerate(zip(subblock.start, subblock.size, strict=True)):
        first, stop = np.searchsorted(centres[axis], (start, start + size))
        if first == stop:
            return
        target.append(slice(first, stop))
        step = factor if is_exact else size / subblock.stored_size[axis]
        indices = ((centres[axis][first:stop] - start) / step).astype(np.intp)
        indices = np.minimum(indices, pixels.shape[axis] - 1)
        if (np.diff(indices) == 1).all():  # a slice avoids a copy
            pixels = pixels[(slice(None),) * axis + (slice(indices[0], indices[-1] + 1),)]
        else:
            pixels = pixels.take(indices, axis)
    output[tuple(target)] = pixels
