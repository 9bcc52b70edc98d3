"""The tiles of one image under one fitted model, and their position relative to the viewport."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import napari_texseg as ts

from ...file_io.pyramid_buffer import is_large_shape
from .cache_keys import get_feature_key


@dataclass(frozen=True)
class Viewport:
    """The visible `plane`, and the box from `low` to `high` in fractions of the image's shape."""

    plane: int = 0
    low: tuple[float, ...] = (0.0,)
    high: tuple[float, ...] = (1.0,)

    def resolve_for(self, raster: ts.Raster) -> Viewport:
        """Return this viewport if it matches the axes of `raster`, else the whole first plane."""
        is_compatible = self.plane < raster.n_planes and len(self.low) == len(raster.shape)
        return self if is_compatible else Viewport()


class TiledImage:
    """The tiles of the image `ref` of `study`. They stay valid when classes are edited.

    It is safe to use from any thread. A tile is identified by its index in `tiles`. The tile at the
    centre of `viewport` is analysed on construction.
    """

    def __init__(self, study: ts.Study, ref: ts.io.ImageRef, viewport: Viewport) -> None:
        # Deferred, so that the dock opens without importing the method.
        from ...segmentation.diagnostics import diagnose_labelled_image

        self.ref = ref
        self.levels = study.evaluator.get_levels(ref)
        self.tiling = study.evaluator.get_tiling(ref)
        self.raster = self.tiling.raster
        self.pyramid_level = [level.shape for level in self.levels].index(self.raster.shape)
        self.is_large = is_large_shape(self.raster.label_shape)
        self.tiles = self.tiling.tiles
        self._feature_key = get_feature_key(study, ref)
        self._read_notes = study.evaluator.get_read_notes(ref)
        self._planes = np.array([tile.plane for tile in self.tiles])
        self._starts = np.array([[span.start for span in tile.region] for tile in self.tiles])
        self._stops = np.array([[span.stop for span in tile.region] for tile in self.tiles])
        central_tile = self.tiles[self.find_central_tile(viewport)]
        analysis = self.tiling.analyse(central_tile)
        self.feature_names = analysis.feature_names
        findings = diagnose_labelled_image(
            self.raster,
            study.document.config.model,
            analysis.unfamiliar_share(),
            [analysis.exposure],
        )
        self._finding_messages = [finding.message for finding in findings]
        self._reported_planes: Sequence[int] = (
            [central_tile.plane] if self.is_large else range(self.raster.n_planes)
        )

    def is_valid_for(self, study: ts.Study) -> bool:
        """Return whether `study` has this image with the same pixels, mask and predictor."""
        if not contains_image(study, self.ref):
            return False
        return get_feature_key(study, self.ref) == self._feature_key

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """What was assumed, excluded or normalised. It is fast once the planes are labelled."""
        notes = [*self._read_notes, *self._finding_messages]
        planes = self._reported_planes
        exposures = [self.tiling.get_exposure(plane) for plane in planes]
        large = [exposure for exposure in exposures if exposure.is_large]
        if large:
            frames = f" in {len(large)} of {len(planes)} frames, the last" if planes[1:] else ""
            notes.append(f"Intensity normalisation was applied{frames} for {large[-1].describe()}.")
        if len(self.levels) > 1:
            shape_text = " × ".join(map(str, self.raster.shape))
            notes.append(f"Level {self.pyramid_level}, {shape_text}.")
        return tuple(notes)

    def find_tile(self, plane: int, position: NDArray[Any]) -> ts.Tile | None:
        """Return the tile of `plane` that contains `position`, or None."""
        contains = ((self._starts <= position) & (position < self._stops)).all(axis=1)
        indices = np.flatnonzero(contains & (self._planes == plane))
        return self.tiles[int(indices[0])] if indices.size else None

    def rank_tiles(self, viewport: Viewport) -> tuple[NDArray[np.bool_], NDArray[np.floating]]:
        """Return for each tile whether it is in `viewport`, and its distance from the centre.

        Every tile of a nearer plane has a smaller distance than any tile of a farther plane.
        """
        viewport = viewport.resolve_for(self.raster)
        low = np.multiply(viewport.low, self.raster.shape)
        high = np.multiply(viewport.high, self.raster.shape)
        overlaps = ((self._starts <= high) & (low <= self._stops)).all(axis=1)
        distances = np.linalg.norm(self._starts + self._stops - low - high, axis=1)
        plane_distances = np.abs(self._planes - viewport.plane)
        is_visible = overlaps & (plane_distances == 0)
        return is_visible, distances + plane_distances * (distances.max() + 1)

    def find_central_tile(self, viewport: Viewport) -> int:
        """Return the index of the tile nearest to the centre of `viewport`."""
        _, distances = self.rank_tiles(viewport)
        return int(distances.argmin())


def contains_image(study: ts.Study, ref: ts.io.ImageRef | None) -> bool:
    """Return whether `study` has an image whose reference equals `ref`."""
    return any(image.ref == ref for image in study.images)


def split_plane_coordinates(
    raster: ts.Raster, pixels: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Split `pixels`, rows of label coordinates of `raster`, into plane indices and positions."""
    planes = np.zeros(len(pixels), np.intp)
    for letter, length, column in zip(raster.label_axes, raster.label_shape, pixels.T, strict=True):
        if letter == "T":
            planes = planes * length + np.clip(np.rint(column), 0, length - 1).astype(np.intp)
    spatial_columns = [raster.label_axes.index(axis) for axis in raster.spatial_axes]
    return planes, pixels[:, spatial_columns]
