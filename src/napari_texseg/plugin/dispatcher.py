"""Delivery of calls from worker threads to Qt's main thread."""

from collections.abc import Callable
from functools import cache

from qtpy.QtCore import QObject, Qt, Signal  # type: ignore[attr-defined]


class MainThreadDispatcher(QObject):
    """Runs on the main thread the calls that any thread dispatches.

    superqt's `ensure_main_thread` is not used because it creates a QObject for each call, and
    PySide6 crashes when a worker thread frees that object.
    """

    _dispatched = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._dispatched.connect(self._run_call, Qt.ConnectionType.QueuedConnection)

    def dispatch_call(self, call: Callable[[], object]) -> None:
        """Queue `call` for the main thread's event loop."""
        self._dispatched.emit(call)

    def _run_call(self, call: Callable[[], object]) -> None:
        call()


@cache
def get_dispatcher() -> MainThreadDispatcher:
    """Return the process-wide dispatcher. The first call must be on the main thread."""
    return MainThreadDispatcher()
