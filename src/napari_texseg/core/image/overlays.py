"""Detection of pixels that are not image content: labelled scale bars and no-data values.

Both would distort the intensity range and form a class of their own, so they are treated as
missing data. Uniformity is no evidence of either: pores and saturated phases are uniform too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .raster import Pixels, Raster, Region
from .regions import get_region_shape, sample_regions
from .sentinels import find_sentinels
from .text_detection import Mask, find_text

_MAX_PIXELS = 2**24
"""In a larger plane a scale bar is negligible, and fill values are detected in sampled regions."""
_SAMPLE_SIDE = 32
_SAMPLE_COUNT = 49
_MIN_BAR_LENGTH = 24
_MAX_BAR_CANDIDATES = 16
_MIN_TEXT_RANGE = 64
_MAX_CHANNELS = 8
_TEXT_THRESHOLDS = (0.5, 0.25, 0.1, 0.0)
"""Distances from the bar's value, as fractions of the range. Low ones suit a bright background."""


@dataclass(frozen=True, eq=False)
class Overlays:
    """The overlays of one plane.

    Attributes
    ----------
    fill_values
        Pairs of a channel index and a no-data value.
    scale_bar_mask
        A YX mask that is True on scale bars and their text, or None if there is none.
    """

    fill_values: tuple[tuple[int, float], ...] = ()
    scale_bar_mask: Mask | None = None

    def update_valid_mask(
        self, pixels: NDArray[Any], region: Region, valid: Mask | None
    ) -> Mask | None:
        """Return the mask `valid` of the `pixels` in `region`, with the overlays excluded."""
        overlay_masks = [pixels[channel] == value for channel, value in self.fill_values]
        if self.scale_bar_mask is not None:
            bar_mask = self.scale_bar_mask[region[-2:]]
            overlay_masks.append(np.broadcast_to(bar_mask, pixels.shape[1:]))
        if not any(mask.any() for mask in overlay_masks):
            return valid
        is_content: Mask = ~np.logical_or.reduce(overlay_masks)
        return is_content if valid is None else is_content & valid


def find_overlays(raster: Raster, plane: int, channels: Sequence[int]) -> Overlays:
    """Return the overlays in `channels` of one `plane`. The result is memoised in `raster`."""
    if raster.keep_overlays:
        return Overlays()
    # 8-bit data has no fill values, and scale bars are detected in the first channel only.
    max_channels = 1 if raster.data.dtype.itemsize == 1 else _MAX_CHANNELS
    channels = tuple(channels[:max_channels])
    if (plane, channels) not in raster.overlay_cache:
        raster.overlay_cache[plane, channels] = _detect_overlays(raster, plane, channels)
    overlays: Overlays = raster.overlay_cache[plane, channels]
    return overlays


def _detect_overlays(raster: Raster, plane: int, channels: tuple[int, ...]) -> Overlays:
    full_region = raster.full_region
    if math.prod(raster.shape) > _MAX_PIXELS:
        regions = sample_regions(full_region, _SAMPLE_SIDE, _SAMPLE_COUNT, np.random.default_rng(0))
        blocks = [raster.read_region(plane, region, channels) for region in regions]
        return Overlays(_find_channel_fill_values(blocks, len(channels)))
    pixels, valid = raster.read_region(plane, full_region, channels)
    fill_values = _find_channel_fill_values([(pixels, valid)], len(channels))
    valid = Overlays(fill_values).update_valid_mask(pixels, full_region, valid)
    return Overlays(fill_values, _find_scale_bar_mask(np.ascontiguousarray(pixels[0]), valid))


def _find_channel_fill_values(
    blocks: Sequence[Pixels], channel_count: int
) -> tuple[tuple[int, float], ...]:
    """Return ``(channel, fill value)`` pairs for the `channel_count` channels of `blocks`."""
    pairs = []
    for channel in range(channel_count):
        samples = [
            pixels[channel].ravel() if valid is None else pixels[channel][valid]
            for pixels, valid in blocks
        ]
        values = samples[0] if len(samples) == 1 else np.concatenate(samples)
        pairs += [(channel, sentinel) for sentinel in find_sentinels(values)]
    return tuple(pairs)


def _find_scale_bar_mask(pixels: NDArray[Any], valid: Mask | None) -> Mask | None:
    """Return a YX mask of the labelled scale bars among the `valid` `pixels`, or None.

    In a volume, a scale bar must be present in every slice.
    """
    values = pixels if valid is None else pixels[valid]
    if values.size == 0:
        return None
    low = values.min()
    high = values.max()
    if low == high:
        return None
    # JPEG compression makes a bar slightly non-uniform.
    tolerance = (0.04 * high - 0.04 * low).astype(pixels.dtype)
    leading_axes = (slice(None),) * (pixels.ndim - 2)
    bar_mask = None
    for extreme, opposite in ((high, low), (low, high)):
        mask = pixels >= high - tolerance if extreme == high else pixels <= low + tolerance
        if valid is not None:
            mask &= valid
        if mask.ndim == 3:
            mask = mask.all(axis=0)
        bars = [
            region
            for region in _find_bar_regions(mask)
            if np.mean(pixels[*leading_axes, *region] == extreme) > 0.5
        ]
        # Among many candidates, prefer those near the border, where programs draw scale bars.
        bars.sort(key=partial(_compute_border_distance, shape=mask.shape))
        for bar in bars[:_MAX_BAR_CANDIDATES]:
            neighbourhood = _pad_region(bar, max(max(get_region_shape(bar)) // 2, _MIN_TEXT_RANGE))
            nearby = pixels[*leading_axes, *neighbourhood].astype(np.float64) / 2
            distance = (nearby - extreme / 2) / (opposite / 2 - extreme / 2)
            if valid is not None:
                distance[~valid[*leading_axes, *neighbourhood]] = 1
            if distance.ndim == 3:
                distance = distance.max(axis=0)
            local_bar = tuple(
                slice(inner.start - outer.start, inner.stop - outer.start)
                for inner, outer in zip(bar, neighbourhood, strict=True)
            )
            if (label := _find_bar_label(distance, local_bar)) is not None:
                if bar_mask is None:
                    bar_mask = np.zeros(mask.shape, bool)
                bar_mask[bar] = True
                bar_mask[neighbourhood] |= label
    return bar_mask


def _find_bar_label(distance: NDArray[np.float64], bar: Region) -> Mask | None:
    """Return the mask of the text that is parallel and close to `bar`, or None if there is none.

    `distance` is each pixel's difference from the bar's value, as a fraction of the image's range.
    """
    from scipy import ndimage

    height, width = get_region_shape(bar)
    if height > width:
        label = _find_bar_label(distance.T, bar[::-1])
        return None if label is None else label.T
    for threshold in _TEXT_THRESHOLDS:
        foreground = distance <= threshold
        foreground[bar] = False
        text = find_text(foreground)
        if text is None or distance[text].min() > 0.1:
            continue
        rows = np.flatnonzero(text.any(axis=1))
        gap = max(rows[0] - bar[0].stop, bar[0].start - rows[-1])
        if gap <= 3 * len(rows):
            # Anti-aliasing blends the text into the adjacent pixels.
            return np.asarray(ndimage.maximum_filter(text, 3))
    return None


def _find_bar_regions(mask: Mask) -> list[Region]:
    """Return the bounding boxes of small, elongated components of `mask` with straight edges."""
    if not (_has_bar_along_x(mask) or _has_bar_along_x(mask.T)):
        return []
    from scipy import ndimage

    opening = ndimage.maximum_filter(ndimage.minimum_filter(mask, 3), 3)
    components, _ = ndimage.label(opening)
    regions = []
    for label, region in enumerate(filter(None, ndimage.find_objects(components)), 1):
        shape = get_region_shape(region)
        long_axis = int(shape[1] >= shape[0])
        min_length = max(2.5 * min(shape), _MIN_BAR_LENGTH)
        is_elongated = min_length <= max(shape) <= 0.9 * mask.shape[long_axis]
        if not is_elongated or math.prod(shape) >= 0.05 * mask.size:
            continue
        coverage = np.pad((components[region] == label).mean(axis=long_axis), 1)
        full_lines = np.flatnonzero(coverage > 0.95)
        if len(full_lines) < 3:
            continue
        outer_coverage = max(coverage[full_lines[0] - 1], coverage[full_lines[-1] + 1])
        if outer_coverage < 0.3:
            regions.append(region)
    return regions


def _has_bar_along_x(mask: Mask) -> bool:
    """Test every sixth column of `mask` for a horizontal bar. This rejects most images cheaply."""
    columns = mask[:, ::6].copy("K")
    runs = columns[:, :-3] & columns[:, 1:-2] & columns[:, 2:-1] & columns[:, 3:]
    return bool((runs[:-2] & runs[1:-1] & runs[2:]).any())


def _compute_border_distance(region: Region, shape: Sequence[int]) -> int:
    spans = zip(region, shape, strict=True)
    return int(sum(min(span.start, length - span.stop) for span, length in spans))


def _pad_region(region: Region, margin: int) -> Region:
    return tuple(slice(max(span.start - margin, 0), span.stop + margin) for span in region)
