"""Atomic file writes."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_parent_directory(path: Path) -> None:
    """Raise `FileNotFoundError` if the parent directory of `path` does not exist.

    The operating system's own error would name the hidden temporary file instead of `path`.
    """
    if not path.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path.name}: the directory {path.parent} does not exist. "
            "Create it first."
        )


@contextmanager
def write_file_atomically(path: str | os.PathLike[str], prefix: str = "") -> Iterator[Path]:
    """Yield a hidden temporary path, which replaces `path` only if the block succeeds."""
    path = Path(path)
    check_parent_directory(path)
    temporary_path = path.with_name(f".{prefix}{secrets.token_hex(6)}.partial")
    try:
        yield temporary_path
        if path.exists():
            shutil.copymode(path, temporary_path)
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
