"""Run tasks on the local thread pool or on a dask.distributed cluster."""

import logging
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from typing import Any, Self

from ...core.errors import InputError
from ...core.parallel import Progress, imap_parallel

_PENDING_TASKS_PER_THREAD = 4
_CONNECTION_TIMEOUT_SECONDS = 10
_POLL_INTERVAL_SECONDS = 0.2


class ImageError(InputError):
    """The failure of one image, which does not stop the others."""


class Workers:
    """An ordered parallel map, on local threads or on the cluster at the address `scheduler`.

    Workers only compute, and only the caller writes files. A worker's death therefore loses no
    finished work, and no worker writes after the caller has died.
    """

    def __init__(self, scheduler: str | None = None) -> None:
        self._client = None if scheduler is None else _connect_client(scheduler)
        self._generators: list[Generator[Any]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for generator in self._generators:
            generator.close()
        if self._client is not None:
            self._client.close()

    @property
    def is_remote(self) -> bool:
        """Whether tasks run outside this process, and so must be picklable."""
        return self._client is not None

    def wait_until_available(self, progress: Progress) -> None:
        """Block until the cluster has a worker. Log a warning, and call `progress`, meanwhile."""
        if self._client is None or self._client.nthreads():
            return
        address = self._client.scheduler.address
        stage = f"Waiting for a worker to join {address}"
        logging.getLogger(__name__).warning("%s. Start one with: dask worker %s", stage, address)
        while not self._client.nthreads():
            progress(stage, 0)
            time.sleep(_POLL_INTERVAL_SECONDS)

    def map_with_errors[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result | ImageError]:
        """Yield ``function(item)`` for each of `items`, or an `ImageError` if the call fails."""

        def generate_outcomes() -> Generator[Result | ImageError]:
            guarded_function = partial(_call_capturing_error, function)
            if self.is_remote:
                yield from _map_remote(self._client, guarded_function, items)
            else:
                yield from imap_parallel(guarded_function, items)

        self._generators.append(generate_outcomes())
        return self._generators[-1]

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield ``function(item)`` for each of `items`. Raise `ImageError` at the first failure."""
        outcomes = self.map_with_errors(function, items)
        for outcome in outcomes:
            if isinstance(outcome, ImageError):
                outcomes.close()
                raise outcome
            yield outcome

    def run_task[Item, Result](self, function: Callable[[Item], Result], item: Item) -> Result:
        """Return ``function(item)``, computed on a worker. Raise `ImageError` if it fails."""
        (result,) = self.map(function, [item])
        return result


def _map_remote[Item, Result](
    client: Any, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield ``function(item)`` in order, with a bounded number of pending tasks on `client`.

    ``Executor.map(buffersize=...)`` does not fit: its bound cannot follow the worker count, and it
    ends at the first task whose workers died.
    """
    pending: deque[Any] = deque()
    for item in items:
        pending.append(client.submit(function, item, pure=False))
        thread_count = max(sum(client.nthreads().values()), 1)
        while len(pending) > _PENDING_TASKS_PER_THREAD * thread_count:
            yield _wait_for_outcome(pending.popleft())
    while pending:
        yield _wait_for_outcome(pending.popleft())


def _wait_for_outcome(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker:
        return ImageError("Every worker that ran one of its tasks died. Increase worker memory.")
    except Exception as error:
        raise ConnectionError(
            f"The cluster failed ({error!r}). Check that the scheduler is running, and that it and "
            "the workers have this release of napari-texseg. Repeat the command to resume."
        ) from error


def _connect_client(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "scheduler requires dask.distributed: pip install 'napari-texseg[cluster]'"
        ) from None
    try:
        return Client(scheduler, set_as_default=False, timeout=_CONNECTION_TIMEOUT_SECONDS)
    except OSError as error:
        raise InputError(
            f"Cannot connect to scheduler '{scheduler}'. Start one with `dask scheduler`."
        ) from error


def _call_capturing_error[Item, Result](
    function: Callable[[Item], Result], item: Item
) -> Result | ImageError:
    """Return ``function(item)``, or an `ImageError` that tells bad input from a bug."""
    try:
        return function(item)
    except InputError as error:
        return ImageError(str(error))
    except (OSError, MemoryError) as error:
        return ImageError(f"{type(error).__name__}: {error}")
    except Exception as error:
        return ImageError(f"Internal error, please report it: {type(error).__name__}: {error}")
