"""A background thread on which a new request supersedes an earlier one with the same key."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from psygnal import Signal

if TYPE_CHECKING:
    from ...core.parallel import Progress

type Dispatch = Callable[[Callable[[], object]], object]
"""Queues a call for the main thread."""

_MIN_ESTIMATE_SECONDS = 3
_MIN_ESTIMATE_FRACTION = 0.02


class RequestCancelled(BaseException):
    """Unwinds a cancelled or superseded request. ``except Exception`` does not catch it."""


class Worker:
    """Runs requests in order on one thread. Its methods and signals belong to the main thread.

    A request supersedes the pending one with the same key. A cancelled or superseded request stops
    at its next progress report, and its remaining callbacks are discarded.

    Parameters
    ----------
    dispatch
        Queues a call for the main thread.
    """

    changed = Signal()
    """Emitted when a request starts, reports progress or ends."""
    failed = Signal(Exception)
    """Emitted with the exception that a request raised."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.stage = ""
        self.fraction = 0.0
        self.executor = ThreadPoolExecutor(1, "texseg-worker")
        self._dispatch = dispatch
        self._start_time = 0.0
        self._tokens: dict[str, object] = {}

    @property
    def elapsed_seconds(self) -> float:
        """The time since the last request was started."""
        return time.monotonic() - self._start_time

    @property
    def remaining_seconds(self) -> float | None:
        """The estimated remaining time, or None if it is too early for an estimate."""
        elapsed = self.elapsed_seconds
        if elapsed > _MIN_ESTIMATE_SECONDS and self.fraction > _MIN_ESTIMATE_FRACTION:
            return elapsed / self.fraction - elapsed
        return None

    def is_busy(self, key: str | None = None) -> bool:
        """Return whether the request with `key`, or by default any request, is pending."""
        return bool(self._tokens) if key is None else key in self._tokens

    def start[Result](
        self,
        work: Callable[[Progress], Result],
        on_result: Callable[[Result], object],
        stage: str = "",
        key: str = "",
    ) -> None:
        """Run `work` on the thread, and pass its result to `on_result` on the main thread.

        `stage` is the initial progress text. The request supersedes any other with the same `key`.
        """
        token = object()
        self._tokens[key] = token

        def is_current() -> bool:
            return self._tokens.get(key) is token

        def dispatch_if_current(callback: Callable[..., None], *args: object) -> None:
            if not is_current():
                raise RequestCancelled
            # Check again on the main thread, since the request may be cancelled in between.
            self._dispatch(lambda: callback(*args) if is_current() else None)

        def run_request() -> None:
            if not is_current():
                return
            try:
                result = work(partial(dispatch_if_current, self._set_progress))
            except Exception as error:
                dispatch_if_current(self._finish_request, key, self.failed.emit, error)
            else:
                dispatch_if_current(self._finish_request, key, on_result, result)

        self._start_time = time.monotonic()
        self.executor.submit(run_request)
        self._set_progress(stage, 0.0)

    def cancel(self, key: str | None = None) -> None:
        """Cancel the request with `key`, or by default all requests."""
        if not self.is_busy(key):
            return
        if key is None:
            self._tokens.clear()
        else:
            del self._tokens[key]
        self.changed.emit()

    def _set_progress(self, stage: str, fraction: float) -> None:
        self.stage = stage
        self.fraction = fraction
        self.changed.emit()

    def _finish_request(self, key: str, callback: Callable[[Any], object], value: object) -> None:
        del self._tokens[key]
        try:
            callback(value)
        finally:
            self.changed.emit()
