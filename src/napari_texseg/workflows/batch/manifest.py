"""The manifest of an output directory, which makes runs resumable and prevents data loss."""

import itertools
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import locket

from ...core.atomic import write_file_atomically
from ...core.errors import InputError
from ...core.fingerprints import (
    SMALL_FILE_BYTES,
    fingerprint_output,
    hash_file_contents,
    hash_file_states,
    hash_values,
    list_files,
)
from ...file_io.errors import OutputExistsError
from .filenames import MANIFEST_DIRECTORY
from .migrations import NewerFormatError, migrate_record
from .records import INPUT_HASH_RECORD, OUTPUT_RECORD, InputHashRecord, OutputRecord, RecordType

_INPUT_HASH_RECORD_NAME = "stamps"
_MAX_LISTED_CONFLICTS = 3


class Manifest:
    """The records and temporary files of an output directory, in a hidden subdirectory of it.

    Every output file has an `OutputRecord`, which is written just before the file is renamed into
    the directory.

    Parameters
    ----------
    output
        The output directory, which need not exist.
    overwrite
        Whether modified or unrelated outputs may be replaced.
    requested_series
        Passed to `migrate_record`.
    """

    def __init__(
        self,
        output: Path,
        overwrite: bool,
        requested_series: Mapping[str, int | None] | None = None,
    ) -> None:
        if output.exists() and not output.is_dir():
            raise InputError(f"output must be a directory, but '{output}' is a file.")
        self.output = output
        self.overwrite = overwrite
        self.directory = output / MANIFEST_DIRECTORY
        self._requested_series = requested_series or {}
        record = self.read_record(INPUT_HASH_RECORD, _INPUT_HASH_RECORD_NAME)
        self._input_hashes = {} if record is None else dict(record.hashes)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the directory against other runs. The lock is released even if the process dies."""
        self.directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                with suppress(OSError):  # Some network file systems do not support locks.
                    stack.enter_context(locket.lock_file(self.directory / "lock", timeout=0))
            except locket.LockError:
                raise InputError(
                    f"Another run is writing to output directory '{self.output}'. Wait until it "
                    "finishes, or choose another directory."
                ) from None
            if self._input_hashes:
                record = InputHashRecord(self._input_hashes)
                self.write_record(INPUT_HASH_RECORD, _INPUT_HASH_RECORD_NAME, record)
            yield

    def hash_input(self, paths: tuple[Path, ...]) -> str:
        """Return the content hash of `paths`. That of a large input is cached until it changes."""
        files = list_files(paths)
        if sum(file.stat().st_size for file in files) <= SMALL_FILE_BYTES:
            return hash_file_contents(files)
        state = hash_file_states(files)
        if self.overwrite or state not in self._input_hashes:
            self._input_hashes[state] = hash_file_contents(files)
        return self._input_hashes[state]

    def is_current(self, name: str, key: str) -> bool:
        """Return whether the output `name` exists, was made from `key`, and is to be reused."""
        if self.overwrite:
            return self.is_unmodified(name, key)
        return (self.output / name).exists() and self.get_output_key(name) == key

    def is_unmodified(self, name: str, key: str) -> bool:
        """Return whether the output `name` was made from `key` and has not changed since."""
        path = self.output / name
        record = self.read_record(OUTPUT_RECORD, name)
        if record is None or record.key != key or not path.exists():
            return False
        return record.fingerprint == fingerprint_output(path)

    def get_output_key(self, name: str) -> str | None:
        """Return the key of the last output called `name`, or None if it has no valid record."""
        record = self.read_record(OUTPUT_RECORD, name)
        return None if record is None else record.key

    def check_replaceable(self, names: Iterable[str]) -> None:
        """Raise OutputExistsError if one of `names` exists and may not be replaced or moved."""
        conflicts = [
            name
            for name in names
            if os.path.lexists(self.output / name) and not self.is_corrupt(OUTPUT_RECORD, name)
        ]
        if not conflicts or self.overwrite:
            return
        listing = ", ".join(conflicts[:_MAX_LISTED_CONFLICTS])
        if len(conflicts) > _MAX_LISTED_CONFLICTS:
            listing += f" and {len(conflicts) - _MAX_LISTED_CONFLICTS} more"
        raise OutputExistsError(
            f"Output directory '{self.output}' already contains {listing}, edited or made from "
            "other images, another model or other options. Choose another directory, or allow "
            "overwriting (--overwrite)."
        )

    def quarantine_output(self, name: str) -> str | None:
        """Move the output `name` to a subdirectory if its record is corrupt, as it may be edited.

        Return its new path relative to the output directory, or None if it was not moved.
        """
        if not (self.is_corrupt(OUTPUT_RECORD, name) and os.path.lexists(self.output / name)):
            return None
        candidates = (self.output / f"set_aside_{number}" for number in itertools.count(1))
        directory = next(path for path in candidates if not os.path.lexists(path / name))
        # The empty manifest stops input discovery from reporting the subdirectory as skipped.
        (directory / MANIFEST_DIRECTORY).mkdir(parents=True, exist_ok=True)
        (self.output / name).rename(directory / name)
        return f"{directory.name}/{name}"

    def prepare_temporary_path(self, name: str, key: str) -> Path:
        """Return the temporary path for `name` and `key`, and delete those for other keys.

        The path is deterministic, so a later run with the same `key` can resume from it.
        """
        directory = self.directory / "drafts" / hash_values(name)
        for path in directory.glob("*"):
            if path.name != key:
                remove_path(path)
        directory.mkdir(parents=True, exist_ok=True)
        return directory / key

    @contextmanager
    def write_output(self, name: str, key: str) -> Iterator[Path]:
        """Yield a temporary path to write, and commit it as the output `name` on success."""
        temporary_path = self.prepare_temporary_path(name, key)
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            self.commit_output(temporary_path, name, key)
        finally:
            remove_path(temporary_path.parent)

    def commit_output(self, temporary_path: Path, name: str, key: str) -> None:
        """Record the finished file or directory `temporary_path`, and rename it to `name`."""
        self.delete_output(name)
        record = OutputRecord(key, fingerprint_output(temporary_path))
        self.write_record(OUTPUT_RECORD, name, record)
        temporary_path.rename(self.output / name)

    def delete_output(self, name: str) -> None:
        """Delete the output `name`, renaming it first so that no partial directory can remain."""
        if os.path.lexists(self.output / name):
            trash_path = self.directory / "old"
            remove_path(trash_path)
            (self.output / name).rename(trash_path)
            remove_path(trash_path)

    def write_record[Value](self, record_type: RecordType[Value], name: str, value: Value) -> None:
        """Atomically write `value` as the record `name`."""
        path = get_record_path(self.output, record_type, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(record_type.serialise_value(value)))

    def read_record[Value](self, record_type: RecordType[Value], name: str) -> Value | None:
        """Return the record `name`, migrated if necessary, or None if it is missing or corrupt."""
        try:
            data = json.loads(get_record_path(self.output, record_type, name).read_bytes())
        except OSError, json.JSONDecodeError, UnicodeDecodeError:
            return None
        if not isinstance(data, dict):
            return None
        try:
            data = migrate_record(record_type.topic, data, self._requested_series)
            return record_type.deserialise_value(data)
        except NewerFormatError:
            raise
        except InputError:
            return None

    def read_all_records[Value](self, record_type: RecordType[Value]) -> dict[str, Value]:
        """Return the valid records of `record_type`, sorted by name."""
        names = sorted(path.stem for path in (self.directory / record_type.topic).glob("*.json"))
        records = {name: self.read_record(record_type, name) for name in names}
        return {name: record for name, record in records.items() if record is not None}

    def is_corrupt(self, record_type: RecordType[Any], name: str) -> bool:
        """Return whether the record `name` exists but is unreadable, as after a power failure."""
        path = get_record_path(self.output, record_type, name)
        return os.path.lexists(path) and self.read_record(record_type, name) is None

    def delete_record(self, record_type: RecordType[Any], name: str) -> None:
        """Delete the record `name` if it exists."""
        remove_path(get_record_path(self.output, record_type, name))


def get_record_path(output: Path, record_type: RecordType[Any], name: str) -> Path:
    """Return the path of the record `name` in the output directory `output`."""
    return output / MANIFEST_DIRECTORY / record_type.topic / f"{name}.json"


def remove_path(path: Path) -> None:
    """Delete the file or directory `path` if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
