"""Prefetch the close-up images of a spot check's points."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import napari_texseg as ts

from ...core.cache import BoundedCache
from ...core.errors import InputError
from ...core.image.display import Contrast
from ..state.worker import Worker

CONTEXT_WIDTH_FACTOR = 4
"""The width of the context image divided by that of the detail image."""

_PREFETCH_AHEAD = 12
_PREFETCH_BEHIND = 3
_MAX_OPEN_IMAGES = 2
_TASK_KEY = "close-ups"


class DisplayOptions(NamedTuple):
    """The width of a close-up in label pixels, its channel, and its offset along Z."""

    width: int
    channel: int | None = None
    slice_offset: int = 0


class PointImages(NamedTuple):
    """The detail and context images of a point, or the error that prevented reading them."""

    detail: NDArray[np.uint8] | None
    context: NDArray[np.uint8] | None
    n_channels: int = 1
    is_volume: bool = False
    error_message: str = ""


class _Request(NamedTuple):
    image_key: object
    position: tuple[int, ...]
    options: DisplayOptions


class CloseUpLoader:
    """Loads close-ups on `worker`, and calls `on_loaded` on the main thread after each one."""

    def __init__(self, worker: Worker, on_loaded: Callable[[], object]) -> None:
        self._worker = worker
        self._on_loaded = on_loaded
        self._loaded: dict[_Request, PointImages] = {}
        self._pending: _Request | None = None
        self._pyramids = BoundedCache[ts.StudyImage, Sequence[ts.Raster]](_MAX_OPEN_IMAGES)
        self._contrasts: dict[tuple[object, int | None], Contrast] = {}

    def get_images(
        self, study: ts.Study, point: int, options: DisplayOptions
    ) -> PointImages | None:
        """Return the images of `point` if they are loaded, and start loading the next ones."""
        check = study.document.check
        assert check is not None
        following = range(point, point + _PREFETCH_AHEAD)
        preceding = range(point - 1, point - 1 - _PREFETCH_BEHIND, -1)
        requests = {}
        for index in (*following, *preceding):
            if 0 <= index < check.n_points:
                image_index, position = check.position(index)
                point_options = options if index == point else options._replace(slice_offset=0)
                request = _Request(study[image_index].pixel_key, position, point_options)
                requests[request] = image_index
        # The loaded images are a sliding window around `point`.
        self._loaded = {key: self._loaded[key] for key in requests if key in self._loaded}
        missing = next((key for key in requests if key not in self._loaded), None)
        if missing and not (missing == self._pending and self._worker.is_busy(_TASK_KEY)):
            self._pending = missing
            image_index = requests[missing]
            load = partial(
                self._load_images, study[image_index], check.shapes[image_index], missing
            )
            self._worker.start(load, partial(self._store_images, missing), key=_TASK_KEY)
        return self._loaded.get(next(iter(requests))) if point < check.n_points else None

    def clear(self) -> None:
        """Cancel loading, and release the loaded images and the open files."""
        self._worker.cancel(_TASK_KEY)
        self._loaded.clear()
        self._pyramids.clear()

    def _store_images(self, request: _Request, images: PointImages) -> None:
        self._loaded[request] = images
        self._on_loaded()

    def _load_images(
        self, image: ts.StudyImage, shape: tuple[int, ...], request: _Request, _: ts.Progress
    ) -> PointImages:
        """Render the close-ups of `request`. `shape` is that of the labels of `image`."""
        options = request.options
        position = list(request.position)
        try:
            if problem := image.find_problem():
                raise InputError(problem)
            levels = self._pyramids.get_or_compute(image, lambda: image.open(lazy=True).levels)
            finest = levels[0]
            is_volume = len(finest.shape) == 3
            if is_volume:
                z_axis = finest.label_axes.index("Z")
                slice_index = position[z_axis] + options.slice_offset
                position[z_axis] = min(max(slice_index, 0), shape[z_axis] - 1)
            key = (image.pixel_key, options.channel)
            if key not in self._contrasts:
                channels = None if options.channel is None else [options.channel]
                self._contrasts[key] = Contrast.from_raster(levels[-1], channels)
            detail, context = (
                ts.close_up(levels, position, width, shape=shape, contrast=self._contrasts[key])
                for width in (options.width, CONTEXT_WIDTH_FACTOR * options.width)
            )
        except (OSError, InputError) as error:
            return PointImages(None, None, error_message=str(error))
        return PointImages(detail, context, 1 if finest.is_colour else finest.n_channels, is_volume)
