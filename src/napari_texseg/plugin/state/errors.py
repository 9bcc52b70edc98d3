"""The error for actions that the present state of the session does not allow."""

from ...core.errors import InputError


class UnavailableError(InputError):
    """An action is not available yet, for example because there is no result or work is running."""
