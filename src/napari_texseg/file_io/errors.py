"""Errors raised when results are written."""

from ..core.errors import InputError


class OutputExistsError(InputError):
    """An output file exists, and `overwrite` is not set."""
