"""Write and read the model file: a ZIP archive of one JSON document and plain arrays."""

import json
import math
import zipfile
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ...core.atomic import write_file_atomically
from ...core.errors import InputError, convert_read_errors
from ...core.fingerprints import hash_bytes
from ...core.schema import ArrayStore
from ...core.version import __version__
from .migrations import MIGRATIONS
from .schema import FORMAT_VERSION, MODEL

MAX_UNPACKED_BYTES = 2**28

_FORMAT = "napari-texseg model"
_DOCUMENT = "model.json"
_MAX_DOCUMENT_BYTES = 2**22


def save_model(model: object, path: str | PathLike[str]) -> None:
    """Write `model` to `path` atomically. Equal models give identical bytes."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(pack_model(model))


def pack_model(model: object) -> bytes:
    """Return the content of the file of `model`."""
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _serialise_members(model).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def compute_model_fingerprint(model: object) -> str:
    """Return a hash of the stored content of `model` and of the package version."""
    return hash_bytes(_serialise_members(model).values())


def load_model_fields(path: str | PathLike[str]) -> dict[str, Any]:
    """Read the fields of a model from `path`. Reject a corrupt, oversized or newer file."""
    path = Path(path)
    with convert_read_errors(path), path.open("rb") as file:
        return unpack_model_fields(file)


def unpack_model_fields(file: IO[bytes]) -> dict[str, Any]:
    """Read the fields of a model from the open binary `file`."""
    if file.read(2) != b"PK":
        raise InputError(
            "it is not a model file. Create one with `texseg fit` or TextureModel.save"
        )
    with zipfile.ZipFile(file) as archive:
        document = _read_document(archive)
        try:
            names = [name for name in archive.namelist() if name.endswith(".npy")]
            arrays = {name: _read_array(archive, name) for name in names}
            model = document["model"]
            for version in range(document["version"], FORMAT_VERSION):
                model = MIGRATIONS[version](model, arrays)
            return dict(MODEL.read(model, "model", ArrayStore(arrays)))
        except InputError as error:
            raise InputError(f"it is corrupt ({str(error).rstrip('.')})") from error


def _serialise_members(model: object) -> dict[str, bytes]:
    arrays = ArrayStore()
    document = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": MODEL.write(model, "model", arrays),
    }
    members = {_DOCUMENT: json.dumps(document, indent=1, allow_nan=False).encode()}
    for name, array in arrays.by_name.items():
        buffer = BytesIO()
        np.save(buffer, array, allow_pickle=False)
        members[name] = buffer.getvalue()
    return members


def _read_document(archive: zipfile.ZipFile) -> dict[str, Any]:
    if _DOCUMENT not in archive.namelist():
        raise InputError(f"it is not a model file, as it has no {_DOCUMENT}")
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNPACKED_BYTES or archive.getinfo(_DOCUMENT).file_size > _MAX_DOCUMENT_BYTES:
        raise InputError(
            f"it is too large for a model: it unpacks to {size / 2**20:.0f} MB, and the limits are "
            f"{MAX_UNPACKED_BYTES // 2**20} MB in total and "
            f"{_MAX_DOCUMENT_BYTES // 2**20} MB for {_DOCUMENT}"
        )
    document: dict[str, Any] = json.loads(_read_member(archive, _DOCUMENT))
    if document.get("format") != _FORMAT:
        raise InputError(
            f"it is not a model file: its format is {document.get('format')!r:.40}, not {_FORMAT!r}"
        )
    if document["version"] > FORMAT_VERSION:
        raise InputError(
            f"it has format version {document['version']}, from a newer release, and this one "
            f"reads up to {FORMAT_VERSION}. Upgrade napari-texseg"
        )
    return document


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Read the member `name`, up to the size that `archive` declares for it."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(
            f"{name} must be stored or deflated, but its compression type is {member.compress_type}"
        )
    with archive.open(member) as file:
        return file.read(member.file_size)


def _read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    content = _read_member(archive, name)
    buffer = BytesIO(content)
    try:
        np.lib.format.read_magic(buffer)
        shape, _, dtype = np.lib.format.read_array_header_1_0(buffer)
    except ValueError as error:
        raise InputError(f"{name} has an invalid NPY header: {error}") from error
    # Check the size first, because NumPy allocates the size that the header declares.
    if dtype.kind not in "buif" or math.prod(shape) * dtype.itemsize != len(buffer.read()):
        raise InputError(f"{name} must be a numeric array of its declared size, {shape} of {dtype}")
    array: NDArray[Any] = np.load(BytesIO(content), allow_pickle=False)
    return array
