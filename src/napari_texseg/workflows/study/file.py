"""Save and open the study file: a ZIP archive of a JSON document, models and annotations."""

import json
import logging
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import locket

from ...core.atomic import check_parent_directory, write_file_atomically
from ...core.errors import InputError, UnreadableFileError, convert_read_errors
from ...core.fingerprints import hash_bytes, hash_file_contents
from ...core.schema import ArrayStore
from ...core.version import __version__
from ...file_io.readers.formats import is_image
from .document import StudyDocument
from .file_schema import (
    MAX_UNCOMPRESSED_BYTES,
    build_document_schema,
    check_annotation_size,
    encode_json,
)

FORMAT_VERSION = 1

_FORMAT_NAME = "napari-texseg study"
_DOCUMENT_MEMBER = "study.json"
_HEADER = {"format": _FORMAT_NAME, "version": FORMAT_VERSION, "written_by": __version__}
_ROOT_KEY_PATH = "study"


def save_study(document: StudyDocument, path: Path, digests: dict[Path, str]) -> Path | None:
    """Write `document` to `path` atomically, and keep a backup of the file that it replaces.

    `digests` has the hash of each file as the caller last read or wrote it, and is updated. Any
    other version at `path` is copied to a conflict file, whose path is returned.
    """
    if path.is_dir() or is_image(path):
        raise InputError(
            f"path must name a study file such as steel.texstudy, but '{path}' is a directory or "
            "an image."
        )
    members: dict[str, bytes] = {}
    schema = build_document_schema(path.parent, members)
    data = _HEADER | schema.write(document, _ROOT_KEY_PATH, ArrayStore())
    members = {_DOCUMENT_MEMBER: encode_json(data)} | members
    check_parent_directory(path)
    conflict_path = None
    # The lock excludes this user's other saves, so any temporary file with `prefix` is stale.
    prefix = hash_bytes([bytes(path.resolve()), bytes(Path.home())])[:16]
    lock = locket.lock_file(Path(tempfile.gettempdir(), f"texseg-{prefix}.lock"))
    with lock, write_file_atomically(path, prefix) as temporary_path:
        for stale_path in path.parent.glob(f".{prefix}*.partial"):
            stale_path.unlink(missing_ok=True)
        with zipfile.ZipFile(temporary_path, "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content)
        digest = hash_file_contents([temporary_path])
        if path.exists():
            conflict_path = _back_up_file(path, prefix, {digest, digests.get(path.resolve())})
    digests[path.resolve()] = digest
    if conflict_path:
        logging.getLogger(__name__).warning(describe_conflict(path, conflict_path))
    return conflict_path


def describe_conflict(path: Path, conflict_path: Path) -> str:
    """Return the message for a save to `path` that copied another version to `conflict_path`."""
    return f"Saved {path.name}. It contained another version, which is kept as {conflict_path}."


def open_study(path: Path, digests: dict[Path, str]) -> StudyDocument:
    """Read the study at `path`. Raise `UnreadableFileError` if it is corrupt or too new."""
    try:
        with convert_read_errors(path):
            # Hash first, so that a concurrent save causes a conflict instead of a loss.
            digests[path.resolve()] = hash_file_contents([path])
            return _read_document(path)
    except UnreadableFileError as error:
        backup_path = _get_backup_path(path)
        if not backup_path.exists():
            raise
        raise UnreadableFileError(f"{error} The previous save is {backup_path.name}.") from error


def _read_document(path: Path) -> StudyDocument:
    data, members = _read_archive(path)
    check_annotation_size(members)
    body = {key: value for key, value in data.items() if key not in _HEADER}
    schema = build_document_schema(path.absolute().parent, members)
    try:
        document: StudyDocument = schema.read(body, _ROOT_KEY_PATH, ArrayStore())
    except InputError as error:
        raise InputError(f"it is corrupt ({str(error).rstrip('.')})") from error
    return document


def _read_archive(path: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the JSON document and all members of the archive at `path`, checking the header."""
    with zipfile.ZipFile(path) as archive:
        if _DOCUMENT_MEMBER not in archive.namelist():
            raise InputError(f"it is not a study, because it contains no {_DOCUMENT_MEMBER}")
        if sum(info.file_size for info in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES // 2**20} MB")
        members = {}
        for info in archive.infolist():
            with archive.open(info) as stream:
                members[info.filename] = stream.read(info.file_size)
    data = json.loads(members[_DOCUMENT_MEMBER])
    if data["format"] != _FORMAT_NAME:
        raise InputError(f"its format must be {_FORMAT_NAME!r}, but it is {data['format']!r:.40}")
    if data["version"] > FORMAT_VERSION:
        raise InputError(
            f"it has format version {data['version']}, from a newer release, but this release "
            f"reads versions up to {FORMAT_VERSION}. Upgrade napari-texseg"
        )
    return data, members


def _get_backup_path(path: Path) -> Path:
    return path.with_suffix(f".previous{path.suffix}")


def _back_up_file(path: Path, prefix: str, known_digests: set[str | None]) -> Path | None:
    """Copy `path`. An unreadable file gets a unique name, so it never replaces a valid backup."""
    conflict_path = None
    try:
        with convert_read_errors(path):
            _read_archive(path)
        backup_path = _get_backup_path(path)
        if (digest := hash_file_contents([path])) not in known_digests:
            conflict_path = path.with_suffix(f".conflict-{digest[:12]}{path.suffix}")
    except UnreadableFileError:
        backup_path = path.with_suffix(f".unreadable-{path.stat().st_mtime_ns}{path.suffix}")
    for copy_path in filter(None, (conflict_path, backup_path)):
        with write_file_atomically(copy_path, prefix) as temporary_path:
            shutil.copy(path, temporary_path)
    return conflict_path
