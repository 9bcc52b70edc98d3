"""The exceptions for invalid input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """An argument, an image or a file is invalid. Any other `ValueError` indicates a bug."""


class UnreadableFileError(InputError):
    """A file is missing, corrupt or in an unexpected format."""


@contextmanager
def convert_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception in the block to an `UnreadableFileError` that names `path`.

    Every exception type is caught, because decoders raise arbitrary types on corrupt data.
    """
    try:
        yield
    except UnreadableFileError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        is_system_error = getattr(error, "errno", None) is not None
        if not isinstance(error, InputError) and not is_system_error:
            cause = f"it is corrupt or truncated ({cause})"
        raise UnreadableFileError(f"Cannot read {path.name}: {cause}.") from error
