"""The caches that all versions of one study share. `labelling.keys` defines what is current."""

import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from ...core.cache import BoundedCache
from ...core.errors import InputError
from ...core.fingerprints import hash_file_states
from ...core.image.raster import Raster
from ...core.lazy_sequence import LazySequence
from ...core.parallel import Progress
from ...file_io.images import ImageFile
from ...file_io.refs import ImageRef
from ...segmentation.hints.cache import HintCache
from ...segmentation.inference.tiling import Tiling
from ..labelling.jobs import ImageJob, SegmentationConfig
from ..labelling.keys import FeatureKey, PredictionKey, build_feature_key, build_prediction_key
from .document import StudyImage
from .predictions import Prediction, predict_image

_MAX_OPEN_IMAGES = 3
_MAX_UNPAINTED_IMAGES = 64
_MAX_LABEL_SHAPES = 4096

_MAX_PREDICTION_BYTES = 2**30
"""Compressed labels use tens of kilobytes per megapixel, so this fits thousands of images."""


class HintInputs(NamedTuple):
    """The study indices of the training images, and the keyword arguments for `with_hints`."""

    image_indices: list[int]
    arguments: dict[str, Any]


class _PredictionEntry(NamedTuple):
    key: PredictionKey
    prediction: Prediction


class _ShapeEntry(NamedTuple):
    """An image's label shape at the working level, or the error that prevents labelling it."""

    key: tuple[FeatureKey, tuple[int, ...] | None]
    shape: tuple[int, ...] = ()
    error: str | None = None


class StudyCache:
    """Opened images, analyses and predictions. It is thread-safe."""

    def __init__(self) -> None:
        self._images = BoundedCache[FeatureKey, ImageFile](_MAX_OPEN_IMAGES)
        # One entry per image: a key references its model, which stale entries would keep alive.
        self._predictions = BoundedCache[ImageRef, _PredictionEntry](
            _MAX_PREDICTION_BYTES, _get_entry_size
        )
        self._shapes = BoundedCache[ImageRef, _ShapeEntry](_MAX_LABEL_SHAPES)
        self._hints = HintCache()
        # The hash of each study file as it was last read or written.
        self.file_digests: dict[Path, str] = {}

    def open_image(self, image: StudyImage) -> ImageFile:
        """Return the opened `image`, reading it only if it is not cached."""
        return self._images.get_or_compute(_build_pixel_key(image), image.open)

    def get_tiling(self, image: StudyImage, job: ImageJob) -> Tiling:
        """Return the tiles of the `job` for `image`, with their cached analyses."""
        return self._hints.tiling(job.config.model, job.raster, _build_pixel_key(image))

    def get_prediction(
        self, image: StudyImage, job: ImageJob, progress: Progress | None = None
    ) -> Prediction:
        """Return the prediction of the `job` for `image`, computing it if it is not current."""
        key = build_prediction_key(image, job.config, _get_file_state(image))
        entry = self._predictions.get(image.ref)
        if entry is None or entry.key != key:
            entry = _PredictionEntry(key, predict_image(job, progress))
            self._predictions.put(image.ref, entry)
        return entry.prediction

    def build_hint_inputs(
        self, config: SegmentationConfig, images: Sequence[StudyImage]
    ) -> HintInputs:
        """Select the training images for the model in `config`.

        They are all `images` with strokes, and at most `_MAX_UNPAINTED_IMAGES` evenly spaced
        others that the model accepts.
        """
        step = math.ceil(len(images) / _MAX_UNPAINTED_IMAGES)
        indices = []
        strokes = []
        for index, image in enumerate(images):
            if not image.strokes and index % step != 0:
                continue
            entry = self._get_label_shape(config, image)
            if entry.error is None:
                indices.append(index)
                strokes.append(image.strokes.resize_to(entry.shape) if image.strokes else None)
            elif image.strokes:
                raise InputError(entry.error)

        def load_raster(image: StudyImage) -> Raster:
            return config.create_job(image, self.open_image(image)).raster

        selected = [images[index] for index in indices]
        arguments = {
            "images": LazySequence(load_raster, selected),
            "painted": strokes,
            "keys": [_build_pixel_key(image) for image in selected],
            "cache": self._hints,
        }
        return HintInputs(indices, arguments)

    def _get_label_shape(self, config: SegmentationConfig, image: StudyImage) -> _ShapeEntry:
        feature_key = build_feature_key(image, config.model, _get_file_state(image))
        key = (feature_key, image.strokes.shape if image.strokes else None)
        entry = self._shapes.get(image.ref)
        if entry is not None and entry.key == key:
            return entry
        try:
            # An image without strokes must not evict one that training is about to read.
            opened = self.open_image(image) if image.strokes else image.open()
            tiling = config.create_job(image, opened).create_tiling()
            entry = _ShapeEntry(key, shape=tiling.raster.label_shape)
        except InputError as error:
            entry = _ShapeEntry(key, error=str(error))
        self._shapes.put(image.ref, entry)
        return entry


def _get_entry_size(entry: _PredictionEntry) -> int:
    return entry.prediction.nbytes


def _build_pixel_key(image: StudyImage) -> FeatureKey:
    """Return the key of the pixels and the mask of `image`, independent of any model."""
    return build_feature_key(image, None, _get_file_state(image))


def _get_file_state(image: StudyImage) -> str | None:
    """Return a value that changes when the file of `image` or its mask file is rewritten."""
    files = [] if image.held else list(image.ref.list_paths())
    if isinstance(image.read.mask, str | PathLike):
        files.append(Path(image.read.mask))
    try:
        return hash_file_states(files)
    except OSError:
        return None
