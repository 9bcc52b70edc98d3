"""The stored keys and encodings of the study file, format version 1. See docs/study.md.

Each keyword of a `Record` is a stored key, and never changes once it is released. To rename an
attribute, write ``key=("attribute", field)``.
"""

import json
import math
import os
import zlib
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from ...core.errors import InputError
from ...core.legend import Style
from ...core.schema import ArrayStore, Field, ListOf, Nullable, Record, Scalar
from ...core.sparse_labels import SparseLabels
from ...file_io.images import ReadOptions
from ...file_io.refs import ImageRef
from ...measurement.spot_checks import SpotCheck
from ...segmentation.model import TextureModel
from ...segmentation.model_file.archive import pack_model, unpack_model_fields
from ..batch.filenames import get_relative_path
from ..labelling.touch_ups import RegionSize
from .document import StudyDocument, StudyImage
from .file_fields import ArchiveMember, Coerced, Converted, Number, OmitUnset

MAX_UNCOMPRESSED_BYTES = 2**30

_MAX_LIST_LENGTH = 2**24
_INTEGER = Scalar(int)
_STRING = Scalar(str)
_TEXT = Coerced(str)
_FLAG = Coerced(bool)
_NUMBERS = ListOf(Number())
_SHAPE = ListOf(Scalar(int, 1))
_STYLE = Record(Style, id=_INTEGER, name=_TEXT, colour=_STRING, background=_FLAG)
_REGION_SIZE = Record(RegionSize, size=Number(), unit=_STRING)


def build_document_schema(directory: Path, members: dict[str, bytes]) -> Record:
    """Return the schema of a `StudyDocument`.

    `directory` contains the study file, and `members` is the archive's contents by name.
    """
    return Record(
        _build_document,
        images=ListOf(_build_image_schema(directory, members), _MAX_LIST_LENGTH),
        model=Nullable(ArchiveMember(members, "model.texseg", pack_model, _decode_model)),
        n_classes=Nullable(_INTEGER),
        base=Nullable(ArchiveMember(members, "base.texseg", pack_model, _decode_model)),
        base_classes=Nullable(_INTEGER),
        only_painted=_FLAG,
        is_learned=_FLAG,
        styles=ListOf(_STYLE, _MAX_LIST_LENGTH),
        smallest_region=Nullable(_REGION_SIZE),
        check=Nullable(ArchiveMember(members, "check.json", _encode_check, _decode_check)),
        extras=Coerced(dict),
    )


def encode_json(data: object) -> bytes:
    """Return `data` as JSON, converting NumPy scalars to Python numbers."""
    return json.dumps(data, default=lambda value: np.asarray(value).item()).encode()


def _build_image_schema(directory: Path, members: dict[str, bytes]) -> Field:
    record = Record(
        partial(_build_image, directory),
        path=_STRING,
        absolute=Nullable(_STRING),
        series=Nullable(_INTEGER),
        title=_TEXT,
        read=_build_read_options_schema(directory),
        group=_TEXT,
        specimen=_TEXT,
        stamp=_TEXT,
        mask_fingerprint=Nullable(_STRING),
        strokes=Nullable(_SparseLabelsField(members)),
        mask=Nullable(_SparseLabelsField(members)),
        edits=Nullable(_SparseLabelsField(members)),
    )
    compact_record = OmitUnset(record, ("strokes", "mask", "edits", "mask_fingerprint"))
    return Converted(partial(_flatten_image, directory), compact_record)


def _build_read_options_schema(directory: Path) -> Field:
    location = Record(partial(_resolve_path, directory), path=_STRING, absolute=Nullable(_STRING))
    mask_file = Converted(lambda mask: _describe_path(directory, Path(mask).absolute()), location)
    record = Record(
        _build_read_options,
        axes=Nullable(_STRING),
        spacing=Nullable(_NUMBERS),
        unit=Nullable(_STRING),
        series=Nullable(_INTEGER),
        level=Nullable(_INTEGER),
        crop=Nullable(_NUMBERS),
        mask=Nullable(mask_file),
        keep_bar=Nullable(_FLAG),
    )
    return OmitUnset(record, tuple(record.keys))


@dataclass(frozen=True)
class _SparseLabelsField:
    """Strokes, a mask or edits: a shape, and the name of the member that contains the runs."""

    members: dict[str, bytes]

    def write(self, value: SparseLabels, key_path: str, arrays: ArrayStore) -> Any:
        *_, image_index, key = key_path.split("/")
        runs = self._build_runs_field(f"{key}/{image_index}", value.shape)
        record = Record(dict, shape=_SHAPE, runs=runs)
        return record.write({"shape": value.shape, "runs": value}, key_path, arrays)

    def read(self, data: Any, key_path: str, arrays: ArrayStore) -> Any:
        entry = Record(dict, shape=_SHAPE, runs=_STRING).read(data, key_path, arrays)
        runs = self._build_runs_field(entry["runs"], entry["shape"])
        return runs.read(entry["runs"], f"{key_path}/runs", arrays)

    def _build_runs_field(self, name: str, shape: tuple[int, ...]) -> ArchiveMember:
        return ArchiveMember(self.members, name, _encode_runs, partial(_decode_runs, shape))


def _build_document(**values: Any) -> StudyDocument:
    document = StudyDocument(**values)
    # `classes` raises InputError for a class count that the model does not have.
    if document.model is not None:
        document.model.classes(document.n_classes)
    if document.base is not None:
        document.base.classes(document.base_classes)
    if document.check and len(document.check.shapes) > len(document.images):
        raise InputError(
            f"its spot check covers {len(document.check.shapes)} images, but it has only "
            f"{len(document.images)}"
        )
    return document


def _flatten_image(directory: Path, image: StudyImage) -> dict[str, Any]:
    """Return the values of the image record, which stores the fields of `image.ref` inline."""
    return _describe_path(directory, image.ref.path) | {
        "series": image.ref.series,
        "title": image.ref.title,
        "read": image.read,
        "group": image.group,
        "specimen": image.specimen,
        "stamp": image.stamp,
        "mask_fingerprint": image.mask_fingerprint,
        "strokes": image.strokes,
        "mask": image.mask,
        "edits": image.edits,
    }


def _build_image(
    directory: Path, path: str, absolute: str | None, series: int | None, title: str, **values: Any
) -> StudyImage:
    return StudyImage(ImageRef(_resolve_path(directory, path, absolute), series, title), **values)


def _build_read_options(**values: Any) -> ReadOptions:
    return ReadOptions(**{name: value for name, value in values.items() if value is not None})


def _describe_path(directory: Path, path: Path) -> dict[str, Any]:
    """Return `path` relative to `directory` and absolute. An in-memory image has only a name."""
    if not path.is_absolute():
        return {"path": str(path), "absolute": None}
    return {"path": get_relative_path(path, directory), "absolute": str(path)}


def _resolve_path(directory: Path, path: str, absolute: str | None) -> Path:
    """Return `path` below `directory` if the file moved with the study, otherwise `absolute`."""
    if absolute is None:
        return Path(path)
    moved = Path(os.path.normpath(directory.resolve() / path))
    original = Path(absolute)
    # Path.exists ignores every OSError, including that of a path from another operating system.
    if not ImageRef(original).exists():
        return moved
    if not ImageRef(moved).exists():
        return original
    is_same = ImageRef(moved).list_paths()[0].samefile(ImageRef(original).list_paths()[0])
    return original if is_same else moved


def _decode_model(content: bytes) -> TextureModel:
    return TextureModel(**unpack_model_fields(BytesIO(content)))


def _encode_check(check: SpotCheck) -> bytes:
    return encode_json(check.to_dict())


def _decode_check(content: bytes) -> SpotCheck:
    return SpotCheck.from_dict(json.loads(content))


def _encode_runs(labels: SparseLabels) -> bytes:
    start_deltas = np.diff(labels.starts, prepend=0)
    lengths = labels.stops - labels.starts
    runs = np.array([start_deltas, lengths, labels.run_values], "<i8")
    return zlib.compress(runs.tobytes(), 1)


def check_annotation_size(members: dict[str, bytes]) -> None:
    """Raise `InputError` if the annotations in `members` unpack to over the limit in total."""
    total_bytes = 0
    chunk_bytes = 2**13
    for name, content in members.items():
        if not name.startswith(("strokes/", "mask/", "edits/")):
            continue
        decompressor = zlib.decompressobj()
        for start in range(0, len(content), chunk_bytes):
            total_bytes += len(decompressor.decompress(content[start : start + chunk_bytes]))
            if total_bytes > MAX_UNCOMPRESSED_BYTES:
                raise InputError(
                    f"its annotations unpack to more than {MAX_UNCOMPRESSED_BYTES // 2**20} MB"
                )


def _decode_runs(shape: tuple[int, ...], content: bytes) -> SparseLabels:
    decompressor = zlib.decompressobj()
    runs = np.frombuffer(decompressor.decompress(content, MAX_UNCOMPRESSED_BYTES), "<i8")
    start_deltas, lengths, values = runs.reshape(3, -1)
    starts = start_deltas.cumsum()
    stops = starts + lengths
    boundaries = np.column_stack([starts, stops]).ravel()
    is_ordered = np.diff(boundaries, prepend=0, append=math.prod(shape)).min() >= 0
    is_within_row = (lengths > 0) & (starts % shape[-1] + lengths <= shape[-1])
    if not (decompressor.eof and is_ordered and is_within_row.all()):
        raise InputError(f"an annotation lies outside its image of shape {shape}")
    if ((values <= -(2**31)) | (values >= 2**31)).any():
        raise InputError("an annotation has a class ID of magnitude 2**31 or more")
    return SparseLabels(shape, starts, stops, values)
