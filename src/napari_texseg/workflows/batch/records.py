"""The schemas of the JSON records in an output directory's manifest.

Each record stores `FORMAT_VERSION` under ``"version"``. A change to a schema here, or to a key in
`stored_keys`, needs a new version and an entry in `migrations`.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...core.errors import InputError
from ...core.schema import ArrayStore, ListOf, Nullable, Record, Scalar
from ...segmentation.stages.features.exposure import Exposure
from ..labelling.image_result import ImageResult
from ..labelling.jobs import TileStatistics

FORMAT_VERSION = 3

TEXT = Scalar(str)
INTEGER = Scalar(int)
NUMBER = Scalar(float)
BOOLEAN = Scalar(bool)

_MAX_LIST_LENGTH = 2**31
_REQUIRED_AREA_COLUMNS = {"frame", "class", "name", "pixels", "gain", "offset"}


@dataclass(frozen=True)
class OutputRecord:
    """The key of the inputs that an output file was made from, and the file's fingerprint."""

    key: str
    fingerprint: str


@dataclass(frozen=True)
class FitRecord:
    """The key of a fit's options, the hash of its model, and the hashes of its images."""

    key: str
    model_hash: str
    image_hashes: tuple[str, ...]


@dataclass(frozen=True)
class InputHashRecord:
    """The content hashes of large inputs, keyed by the hash of their file metadata."""

    hashes: Mapping[str, str]


@dataclass(frozen=True)
class JournalEntry:
    """A finished tile of a partly labelled image. `corner` is `Tile.corner`."""

    corner: tuple[int, ...]
    statistics: TileStatistics


@dataclass(frozen=True)
class RecordType[Value]:
    """A kind of record: its subdirectory of the manifest, and its schema."""

    topic: str
    schema: Record

    def serialise_value(self, value: Value) -> dict[str, Any]:
        """Return `value` as versioned JSON data."""
        return {"version": FORMAT_VERSION} | self.schema.write(value, self.topic, ArrayStore())

    def deserialise_value(self, data: Mapping[str, Any]) -> Value:
        """Return the value in `data` of the current version. Raise InputError if it is invalid."""
        entries = {key: entry for key, entry in data.items() if key != "version"}
        value: Value = self.schema.read(entries, self.topic, ArrayStore())
        return value


class _AreaColumns:
    """A schema field for named columns of equal length. A number may be NaN."""

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return value

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        is_valid = (
            isinstance(data, dict)
            and data.keys() >= _REQUIRED_AREA_COLUMNS
            and all(isinstance(column, list) for column in data.values())
            and len({len(column) for column in data.values()}) == 1
        )
        if not is_valid:
            raise InputError(f"{key_path} must be the area table's columns, not {data!r:.40}")
        return data


class _TextMapping:
    """A schema field for a mapping from strings to strings."""

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        return dict(value)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        if not isinstance(data, dict) or not all(isinstance(text, str) for text in data.values()):
            raise InputError(f"{key_path} must map strings to strings, not {data!r:.40}")
        return data


class _LabelCounts:
    """A schema field for a `Counter` of labels, stored as ``{"label": ..., "count": ...}`` rows."""

    _ROWS = ListOf(Record(dict, label=INTEGER, count=INTEGER), _MAX_LIST_LENGTH)

    def write(self, value: Any, key_path: str, arrays: ArrayStore) -> Any:
        rows = [{"label": label, "count": count} for label, count in value.items()]
        return self._ROWS.write(rows, key_path, arrays)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        rows = self._ROWS.read(data, key_path, arrays)
        return Counter({row["label"]: row["count"] for row in rows})


_NUMBERS = ListOf(NUMBER, _MAX_LIST_LENGTH)
_TEXTS = ListOf(TEXT, _MAX_LIST_LENGTH)

OUTPUT_RECORD = RecordType[OutputRecord](
    "receipts", Record(OutputRecord, key=TEXT, stamp=("fingerprint", TEXT))
)
FIT_RECORD = RecordType[FitRecord](
    "fit", Record(FitRecord, key=TEXT, model=("model_hash", TEXT), stamps=("image_hashes", _TEXTS))
)
INPUT_HASH_RECORD = RecordType[InputHashRecord](
    "inputs", Record(InputHashRecord, hashes=_TextMapping())
)
IMAGE_RECORD = RecordType[ImageResult](
    "images",
    Record(
        ImageResult,
        name=TEXT,
        path=TEXT,
        level=INTEGER,
        n_levels=INTEGER,
        unfamiliar_share=NUMBER,
        cluster_shares=_NUMBERS,
        areas=_AreaColumns(),
        series=Nullable(INTEGER),
        notes=_TEXTS,
        group=TEXT,
        labels=TEXT,
        relative=("relative_path", TEXT),
        thumbnail=TEXT,
        run=("run_key", TEXT),
        key=TEXT,
    ),
)
JOURNAL_ENTRY = RecordType[JournalEntry](
    "journal",
    Record(
        JournalEntry,
        corner=ListOf(INTEGER),
        statistics=Record(
            TileStatistics,
            plane=INTEGER,
            counts=_LabelCounts(),
            cluster_counts=_NUMBERS,
            unfamiliar_count=NUMBER,
            excluded_count=INTEGER,
            exposure=Record(Exposure, gain=_NUMBERS, offset=_NUMBERS, slope=_NUMBERS, size=NUMBER),
        ),
    ),
)
