"""Fingerprints of files, arrays and plain values.

Studies and output directories store these values, so a function's result for a given input must
never change.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from .image.raster import Array
from .sparse_labels import SparseLabels

SMALL_FILE_BYTES = 2**23
"""Files up to this size are hashed in full whenever their fingerprint is needed."""

_BLOCK_BYTES = 2**18
_KEY_LENGTH = 24


def hash_values(*values: object) -> str:
    """Return a short hash of the ``repr`` of `values`, which must be of built-in types."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:_KEY_LENGTH]


def hash_document(document: object) -> str:
    """Return a short hash of a JSON-serialisable `document`, independent of its key order."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_KEY_LENGTH]


def hash_bytes(blocks: Iterable[bytes]) -> str:
    """Return the SHA-256 hash of the concatenated `blocks`."""
    hasher = hashlib.sha256()
    for block in blocks:
        hasher.update(block)
    return hasher.hexdigest()


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths`, with each directory expanded recursively in sorted order."""
    files: list[Path] = []
    for path in paths:
        entries = sorted(path.rglob("*")) if path.is_dir() else [path]
        files.extend(entry for entry in entries if not entry.is_dir())
    return files


def hash_file_contents(files: Iterable[Path], max_bytes: float = math.inf) -> str:
    """Return the SHA-256 hash of the concatenated contents of `files`.

    If their total size exceeds `max_bytes`, hash their sizes and evenly spaced blocks instead.
    """
    sizes = {file: file.stat().st_size for file in files}
    block_stride = max(math.ceil(sum(sizes.values()) / max_bytes), 1)
    byte_stride = _BLOCK_BYTES * block_stride
    is_sampled = block_stride > 1
    hasher = hashlib.sha256()
    if is_sampled:
        hasher.update(repr(list(sizes.values())).encode())
    file_start = 0
    for file, size in sizes.items():
        first_offset = -file_start % byte_stride if is_sampled else 0
        if offsets := range(first_offset, size, byte_stride):
            with file.open("rb") as stream:
                for offset in offsets:
                    stream.seek(offset)
                    hasher.update(stream.read(_BLOCK_BYTES))
        file_start += size
    return hasher.hexdigest()


def get_file_state(path: Path) -> tuple[int, int, int, int]:
    """Return the inode, size, mtime and ctime of `path`, which change whenever its content does."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def hash_file_states(files: Iterable[Path]) -> str:
    """Return a hash of the metadata of `files`, without reading their contents.

    It includes the ctime, which a program cannot reset as it can the mtime.
    """
    return hash_values([get_file_state(file) for file in files])


def fingerprint_output(path: Path) -> str:
    """Return a cheap fingerprint of the file or directory `path`.

    A small file is hashed by content, so a copy has the same fingerprint. Anything else is
    identified by its total size and latest mtime.
    """
    if path.is_file() and path.stat().st_size <= SMALL_FILE_BYTES:
        return hash_file_contents([path])
    statuses = [file.stat() for file in list_files([path])]
    total_size = sum(status.st_size for status in statuses)
    latest_mtime = max((status.st_mtime_ns for status in statuses), default=0)
    return hash_values(total_size, latest_mtime)


def fingerprint_array(array: Array | None) -> str | tuple[tuple[int, ...], str] | None:
    """Return a fingerprint of the shape and values of `array`, or None for None."""
    if array is None:
        return None
    if isinstance(array, SparseLabels):
        return array.digest
    values = np.ascontiguousarray(array)
    return values.shape, hashlib.sha256(values.data).hexdigest()


def get_changed_fields(options: Any) -> dict[str, Any]:
    """Return the fields of the dataclass instance `options` that differ from their defaults."""
    values = {field: getattr(options, field.name) for field in fields(options)}
    return {field.name: value for field, value in values.items() if value != field.default}
