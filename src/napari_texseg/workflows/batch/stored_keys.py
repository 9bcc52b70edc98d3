"""The keys that an output directory stores, to decide whether its files are current.

Each key is the hash of a JSON document with an explicit schema. An image's key is its `LabelKey`
with content hashes in place of object identities, so it is stable across processes and machines.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...core.errors import InputError
from ...core.fingerprints import fingerprint_array, hash_document
from ...core.legend import Style
from ...core.parallel import map_parallel
from ...core.schema import ArrayStore, Field, ListOf, Nullable, Record
from ...file_io.images import DEFAULT_READ_OPTIONS, ReadOptions
from ...file_io.listing import list_source_files
from ...segmentation.model_file.schema import SETTINGS
from ...segmentation.settings import Settings
from ..labelling.image_input import ImageInput
from ..labelling.jobs import SegmentationConfig
from ..labelling.keys import FeatureKey, LabelKey, PredictionKey, build_label_key
from ..labelling.touch_ups import RegionSize
from .records import BOOLEAN, INTEGER, NUMBER, TEXT

_MAX_CLASS_COUNT = 2**31
_CLASS_IDS = ListOf(INTEGER, _MAX_CLASS_COUNT)
_STYLES = ListOf(
    Record(Style, id=INTEGER, name=TEXT, colour=TEXT, background=BOOLEAN), _MAX_CLASS_COUNT
)
_REGION_SIZE = Nullable(Record(RegionSize, size=NUMBER, unit=TEXT))
READ_OPTIONS = Record(
    ReadOptions,
    axes=Nullable(TEXT),
    spacing=Nullable(ListOf(NUMBER)),
    unit=Nullable(TEXT),
    series=Nullable(INTEGER),
    level=Nullable(INTEGER),
    crop=Nullable(ListOf(NUMBER)),
    keep_bar=BOOLEAN,
)
"""Every read option except `mask`, which is stored as a fingerprint."""
_LABEL_KEY = Record(
    LabelKey,
    prediction=Record(
        PredictionKey,
        features=Record(FeatureKey, pixels=TEXT, mask=Nullable(TEXT), predictor=TEXT),
        tree=TEXT,
        learner=TEXT,
        class_ids=_CLASS_IDS,
        strokes=Nullable(TEXT),
    ),
    added_class_ids=_CLASS_IDS,
    edits=Nullable(TEXT),
    smallest_region=_REGION_SIZE,
)


class ResultKeys(NamedTuple):
    """The key of a run's model and options, and the key of one image's outputs in that run."""

    run: str
    image: str


@dataclass(frozen=True)
class ReadFingerprint:
    """Read options without their mask, and the fingerprint of that mask's content."""

    options: ReadOptions
    mask: object


@dataclass(frozen=True)
class InputFingerprint:
    """The fingerprints of an image's stored pixels, read options and painted mask."""

    pixels: tuple[object, ...]
    read: ReadFingerprint
    painted_mask: object


class KeyBuilder:
    """Builds the keys of one run.

    Parameters
    ----------
    sources
        Maps each image of the run to the image as it was given, whose ``read.mask`` may be a path.
    read
        The read options that all results in the output directory share.
    hash_input
        Returns the content hash of a tuple of files or directories.

    Attributes
    ----------
    fingerprints
        Each image's fingerprint, or None if its files cannot be read.
    image_hashes
        The hash of each fingerprint, or an empty string for None.
    """

    def __init__(
        self,
        sources: Mapping[ImageInput, ImageInput],
        read: ReadOptions,
        hash_input: Callable[[tuple[Path, ...]], str],
    ) -> None:
        self._hash_input = cache(hash_input)
        self.read = read
        self.read_fingerprint = self._fingerprint_read_options(read)
        fingerprints = map_parallel(self._fingerprint_input, sources.values())
        self.fingerprints = dict(zip(sources, fingerprints, strict=True))
        self.image_hashes = {
            image: _hash_input_fingerprint(fingerprint)
            for image, fingerprint in self.fingerprints.items()
        }

    def compute_fit_key(self, settings: Settings) -> str:
        """Return the key of a fit with `settings` and the run's read options."""
        document = {
            "settings": _serialise_changes(SETTINGS, settings, Settings()),
            "read": _serialise_read_fingerprint(self.read_fingerprint),
        }
        return hash_document(document)

    def compute_run_key(self, model_hash: str, config: SegmentationConfig) -> str:
        """Return the key of `config` and the run's read options. It includes the class styles."""
        document = {
            "model": model_hash,
            "class_ids": _serialise_value(_CLASS_IDS, config.classes.ids),
            "added_styles": _serialise_value(_STYLES, config.added_styles),
            "smallest_region": _serialise_value(_REGION_SIZE, config.smallest_region),
            "read": _serialise_read_fingerprint(self.read_fingerprint),
        }
        return hash_document(document)

    def compute_result_keys(
        self, model_hash: str, config: SegmentationConfig
    ) -> dict[ImageInput, ResultKeys]:
        """Return each image's keys under `config`, whose model file has `model_hash`."""
        run_key = self.compute_run_key(model_hash, config)
        keys = {}
        for image, image_hash in self.image_hashes.items():
            label_key = _substitute_hashes(build_label_key(image, config), image_hash, model_hash)
            document = {"run": run_key, "labels": _serialise_value(_LABEL_KEY, label_key)}
            keys[image] = ResultKeys(run_key, hash_document(document))
        return keys

    def _fingerprint_input(self, image: ImageInput) -> InputFingerprint | None:
        pixels: tuple[object, ...]
        try:
            if image.held is None:
                pixels = (self._hash_input(tuple(list_source_files(image.ref))), image.ref.series)
            else:
                finest = image.held[0]
                coarsest = image.held[-1]
                content = (fingerprint_array(coarsest.data), fingerprint_array(coarsest.mask))
                pixels = (content, finest.axes, finest.spacing, finest.unit)
        except OSError, InputError:
            # The failure is reported when the image is opened.
            return None
        read = self._fingerprint_read_options(image.read)
        return InputFingerprint(pixels, read, fingerprint_array(image.mask))

    def _fingerprint_read_options(self, read: ReadOptions) -> ReadFingerprint:
        options = replace(read, mask=None)
        if isinstance(read.mask, str | os.PathLike):
            return ReadFingerprint(options, self._hash_input((Path(read.mask),)))
        return ReadFingerprint(options, fingerprint_array(read.mask))


def _substitute_hashes(key: LabelKey, image_hash: str, model_hash: str) -> LabelKey:
    """Return `key` with content hashes in place of the parts that are compared by identity."""
    features = replace(key.prediction.features, pixels=image_hash, predictor=model_hash)
    prediction = replace(key.prediction, features=features, tree=model_hash, learner=model_hash)
    return replace(key, prediction=prediction)


def _hash_input_fingerprint(fingerprint: InputFingerprint | None) -> str:
    if fingerprint is None:
        return ""
    document = {
        "pixels": fingerprint.pixels,
        "read": _serialise_read_fingerprint(fingerprint.read),
        "painted_mask": fingerprint.painted_mask,
    }
    return hash_document(document)


def _serialise_read_fingerprint(read: ReadFingerprint) -> dict[str, Any]:
    options = _serialise_changes(READ_OPTIONS, read.options, DEFAULT_READ_OPTIONS)
    return options | {"mask": read.mask}


def _serialise_changes(schema: Record, options: object, defaults: object) -> dict[str, Any]:
    """Return the entries of `options` that differ from `defaults`, so a new one changes no key."""
    default_entries = _serialise_value(schema, defaults)
    entries = _serialise_value(schema, options)
    return {key: entry for key, entry in entries.items() if entry != default_entries[key]}


def _serialise_value(schema: Field, value: object) -> Any:
    return schema.write(value, "key", ArrayStore())
