"""Migrations for output directories of earlier releases. No other module knows their formats.

=======  =======  ===========================================================================
Version  Release  Format
=======  =======  ===========================================================================
1        0.1.0    No ``"version"``. Image records have no exposure, series, notes or group.
2        0.2.0    No ``"version"``. Keys are hashes of ``repr`` strings.
3        current  `records` and `stored_keys`
=======  =======  ===========================================================================

A migration has two parts. It upgrades each record in memory when the record is read. Keys are
hashes and cannot be converted, so it also recomputes its version's keys from the current inputs.
A result whose key matches keeps that key. Migrating never writes, so a directory may mix versions,
and a run that is rejected or interrupted leaves it valid.
"""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from ...core.errors import InputError
from ...core.fingerprints import (
    fingerprint_array,
    fingerprint_output,
    get_changed_fields,
    hash_values,
)
from ...core.image.raster import Array
from ...file_io.refs import ImageRef
from ...segmentation.settings import Settings
from ..labelling.image_input import ImageInput
from ..labelling.jobs import SegmentationConfig
from .records import FORMAT_VERSION, IMAGE_RECORD, INPUT_HASH_RECORD, FitRecord
from .stored_keys import KeyBuilder, ReadFingerprint, ResultKeys

type RecordData = dict[str, Any]


class NewerFormatError(InputError):
    """An output directory was written by a newer release."""


@dataclass(frozen=True)
class MigrationContext:
    """The inputs from which earlier versions computed their keys.

    Attributes
    ----------
    keys
        The run's fingerprints and current keys.
    dense_hints
        The hints as the caller passed them, before run-length encoding.
    overwrite
        Whether the run may replace outputs.
    """

    keys: KeyBuilder
    dense_hints: Mapping[ImageRef, Array]
    overwrite: bool


class Migration(Protocol):
    """One earlier version. A key is None if no result of that version can be reused."""

    def upgrade_record(
        self, topic: str, data: RecordData, requested_series: Mapping[str, int | None]
    ) -> RecordData:
        """Return the record `data` in the next version's format."""

    def compute_fit_key(self, context: MigrationContext, settings: Settings) -> str:
        """Return this version's key of a fit with `settings`."""

    def compute_image_hash(self, context: MigrationContext, image: ImageInput) -> str:
        """Return the hash by which this version listed `image` in a fit record."""

    def compute_run_key(
        self, context: MigrationContext, model_hash: str, config: SegmentationConfig
    ) -> str | None:
        """Return this version's key of a run with `config`."""

    def compute_image_key(
        self, context: MigrationContext, run_key: str, image: ImageInput
    ) -> str | None:
        """Return this version's key of the outputs of `image`."""


def migrate_record(
    topic: str, data: RecordData, requested_series: Mapping[str, int | None]
) -> RecordData:
    """Return the record `data` of `topic` in the current format.

    `requested_series` maps file names to the series that the run was explicitly asked for.
    """
    version = _detect_version(topic, data)
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"The output directory has format version {version}, but this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade napari-texseg, or choose another directory."
        )
    for source_version in range(version, FORMAT_VERSION):
        data = _MIGRATIONS[source_version].upgrade_record(topic, data, requested_series)
    return data


def migrate_fit_record(
    context: MigrationContext, record: FitRecord, settings: Settings
) -> FitRecord:
    """Return `record` with the current key and image hashes, if it is an old fit of `settings`.

    Versions 1 and 2 had ``match_exposure=True`` by default. So that the same command resumes
    them, such a fit also matches ``match_exposure=False``, unless the run may overwrite.
    """
    candidates = [settings]
    if settings.method != "paper" and not context.overwrite:
        candidates.append(replace(settings, match_exposure=True))
    for migration in _MIGRATIONS.values():
        if all(record.key != migration.compute_fit_key(context, old) for old in candidates):
            continue
        current_hashes: dict[str, list[str]] = {}
        for image, image_hash in context.keys.image_hashes.items():
            if image_hash:
                old_hash = migration.compute_image_hash(context, image)
                current_hashes.setdefault(old_hash, []).append(image_hash)
        image_hashes = tuple(
            image_hash
            for old_hash in record.image_hashes
            for image_hash in current_hashes.get(old_hash, [old_hash])
        )
        return FitRecord(context.keys.compute_fit_key(settings), record.model_hash, image_hashes)
    return record


def list_equivalent_run_keys(
    context: MigrationContext, model_hash: str, config: SegmentationConfig
) -> list[str]:
    """Return the keys that earlier versions gave to a run with `config`."""
    keys = (
        migration.compute_run_key(context, model_hash, config) for migration in _MIGRATIONS.values()
    )
    return [key for key in keys if key is not None]


def migrate_result_keys(
    context: MigrationContext,
    model_hash: str,
    config: SegmentationConfig,
    stored_keys: Collection[str],
) -> dict[ImageInput, ResultKeys]:
    """Return the old keys of the images whose results are among the directory's `stored_keys`."""
    result_keys: dict[ImageInput, ResultKeys] = {}
    for migration in _MIGRATIONS.values():
        run_key = migration.compute_run_key(context, model_hash, config)
        if run_key is None or run_key not in stored_keys:
            continue
        for image, image_hash in context.keys.image_hashes.items():
            image_key = migration.compute_image_key(context, run_key, image) if image_hash else None
            if image_key is not None and image_key in stored_keys:
                result_keys.setdefault(image, ResultKeys(run_key, image_key))
    return result_keys


def _detect_version(topic: str, data: RecordData) -> int:
    if "version" in data:
        version = data["version"]
        if type(version) is not int or version < min(_MIGRATIONS):
            raise InputError(f"{topic}/version must be a positive integer, not {version!r:.40}")
        return version
    # Versions 1 and 2 differ only in image records, where version 2 added the column "gain".
    areas = data.get("areas")
    if topic == IMAGE_RECORD.topic and isinstance(areas, dict) and "gain" not in areas:
        return 1
    return 2


@dataclass(frozen=True, repr=False)
class _FrozenRepr:
    """An object whose ``repr`` is that of a dataclass in an earlier release."""

    class_name: str
    values: Mapping[str, object]

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.values.items())
        return f"{self.class_name}({arguments})"


# The options of version 1 with their defaults, in the order in which they were hashed. An option
# that was added later and is set is appended, so the key then matches no old result.
_VERSION_1_SETTINGS = {
    "method": "default",
    "scale": None,
    "rotation_invariant": False,
    "ignore_brightness": False,
    "channels": None,
    "n_clusters": 48,
    "sigma": None,
    "match_exposure": True,
    "seed": 0,
}
_VERSION_1_READ_OPTIONS = dict.fromkeys(
    ["axes", "spacing", "unit", "series", "level", "crop", "mask"]
)
_VERSION_1_NOTE = "Segmented by an older release. Use --overwrite to recompute it."


class _Version1Migration:
    """The format of release 0.1.0."""

    def upgrade_record(
        self, topic: str, data: RecordData, requested_series: Mapping[str, int | None]
    ) -> RecordData:
        areas = data.get("areas")
        if topic != IMAGE_RECORD.topic or not isinstance(areas, dict):
            return data
        if not isinstance(areas.get("class"), list):
            raise InputError(f"{topic}/areas must have the column 'class', not {areas!r:.40}")
        unknown_exposure = [math.nan] * len(areas["class"])
        defaults = {"series": requested_series.get(str(data.get("name"))), "group": ""}
        upgraded = defaults | {"relative": ""} | data
        upgraded["areas"] = areas | {"gain": unknown_exposure, "offset": unknown_exposure}
        upgraded["notes"] = [_VERSION_1_NOTE]
        return upgraded

    def compute_fit_key(self, context: MigrationContext, settings: Settings) -> str:
        values = _VERSION_1_SETTINGS | _get_changed_settings(settings)
        return hash_values(_FrozenRepr("Settings", values), self._compute_read_key(context))

    def compute_image_hash(self, context: MigrationContext, image: ImageInput) -> str:
        return fingerprint_output(image.ref.path)

    def compute_run_key(
        self, context: MigrationContext, model_hash: str, config: SegmentationConfig
    ) -> str | None:
        if config.added_styles or config.smallest_region is not None:
            return None
        return hash_values(model_hash, config.classes.ids, self._compute_read_key(context))

    def compute_image_key(
        self, context: MigrationContext, run_key: str, image: ImageInput
    ) -> str | None:
        hints = context.dense_hints.get(image.ref)
        has_newer_annotations = image.edits or image.mask or (image.strokes and hints is None)
        # This version's labels differ from the current ones, so overwriting recomputes them.
        if context.overwrite or has_newer_annotations or image.held is not None:
            return None
        return hash_values(run_key, fingerprint_output(image.ref.path), fingerprint_array(hints))

    def _compute_read_key(self, context: MigrationContext) -> str:
        read = context.keys.read
        mask_fingerprint = context.keys.read_fingerprint.mask
        if isinstance(read.mask, str | os.PathLike):
            mask_fingerprint = fingerprint_output(Path(read.mask))
        values = _VERSION_1_READ_OPTIONS | get_changed_fields(replace(read, mask=None))
        return hash_values(_FrozenRepr("ReadOptions", values), mask_fingerprint)


_VERSION_2_SETTING_NAMES = (*_VERSION_1_SETTINGS, "reading")
_VERSION_2_READ_OPTION_NAMES = (*_VERSION_1_READ_OPTIONS, "keep_bar")


class _Version2Migration:
    """The format of release 0.2.0. Its keys include only the options that are set."""

    def upgrade_record(
        self, topic: str, data: RecordData, requested_series: Mapping[str, int | None]
    ) -> RecordData:
        return {"hashes": data} if topic == INPUT_HASH_RECORD.topic else data

    def compute_fit_key(self, context: MigrationContext, settings: Settings) -> str:
        values = _order_entries(_get_changed_settings(settings), _VERSION_2_SETTING_NAMES)
        return hash_values(values, self._get_read_values(context.keys.read_fingerprint))

    def compute_image_hash(self, context: MigrationContext, image: ImageInput) -> str:
        fingerprint = context.keys.fingerprints[image]
        if fingerprint is None:
            return ""
        read_values = self._get_read_values(fingerprint.read)
        return hash_values(fingerprint.pixels, read_values, fingerprint.painted_mask)

    def compute_run_key(
        self, context: MigrationContext, model_hash: str, config: SegmentationConfig
    ) -> str | None:
        added_styles = tuple(
            _FrozenRepr(
                "Style",
                {
                    "id": style.id,
                    "name": style.name,
                    "colour": style.colour,
                    "background": style.background,
                },
            )
            for style in config.added_styles
        )
        region_size = None
        if (region := config.smallest_region) is not None:
            region_size = _FrozenRepr("RegionSize", {"size": region.size, "unit": region.unit})
        read_values = self._get_read_values(context.keys.read_fingerprint)
        return hash_values(model_hash, config.classes.ids, (added_styles, region_size), read_values)

    def compute_image_key(
        self, context: MigrationContext, run_key: str, image: ImageInput
    ) -> str | None:
        annotations = (fingerprint_array(image.strokes), fingerprint_array(image.edits))
        return hash_values(run_key, self.compute_image_hash(context, image), annotations)

    def _get_read_values(self, read: ReadFingerprint) -> dict[str, Any]:
        values = get_changed_fields(read.options)
        if read.mask is not None:
            values["mask"] = read.mask
        return _order_entries(values, _VERSION_2_READ_OPTION_NAMES)


def _get_changed_settings(settings: Settings) -> dict[str, Any]:
    """Return the fields of `settings` that differ from the defaults of versions 1 and 2."""
    values = get_changed_fields(settings)
    values.pop("match_exposure", None)
    return values if settings.match_exposure else values | {"match_exposure": False}


def _order_entries(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Return `values` in the order of `names`, followed by any other entries."""
    return {name: values[name] for name in names if name in values} | values


_MIGRATIONS: dict[int, Migration] = {1: _Version1Migration(), 2: _Version2Migration()}
