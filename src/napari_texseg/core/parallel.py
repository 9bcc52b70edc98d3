"""The thread pool that all stages share. Results never depend on the thread count."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .errors import InputError

type Progress = Callable[[str, float], None]
"""A callback ``progress(stage, fraction)``, run on the calling thread. Raise from it to cancel."""

_MAX_DEFAULT_THREADS = 8

_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limit = ExitStack()
_blas_reference_count = 0


def ignore_progress(stage: str, fraction: float) -> None:
    """Discard a progress report of `stage` and `fraction`. This is the default `Progress`."""


def scale_progress(progress: Progress | None, start: float, stop: float) -> Progress:
    """Return a callback that maps fractions 0 to 1 onto `start` to `stop` of `progress`."""
    report = progress or ignore_progress
    return lambda stage, fraction: report(stage, start + fraction * (stop - start))


@cache
def get_thread_count() -> int:
    """Return ``TEXSEG_THREADS`` if it is set, else the number of usable CPUs, at most 8."""
    configured = os.environ.get("TEXSEG_THREADS")
    if configured is None:
        return min(os.process_cpu_count() or 1, _MAX_DEFAULT_THREADS)
    try:
        thread_count = int(configured)
    except ValueError:
        raise InputError(f"TEXSEG_THREADS must be an integer, but it is {configured!r}.") from None
    return max(1, thread_count)


def _mark_worker_thread() -> None:
    _thread_state.is_worker = True


@cache
def _get_pool() -> ThreadPoolExecutor:
    # glibc returns a freed array to the operating system unless a larger one was freed before.
    # The resulting page faults cost the threads a fifth of their time, so free a large one now.
    np.empty(2**25 - 2**16, np.uint8)
    return ThreadPoolExecutor(get_thread_count(), "texseg", _mark_worker_thread)


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)

_get_blas_controller = cache(ThreadpoolController)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. The limit is process-wide, so it is reference-counted."""
    global _blas_reference_count
    with _blas_lock:
        if _blas_reference_count == 0:
            _blas_limit.enter_context(_get_blas_controller().limit(limits=1, user_api="blas"))
        _blas_reference_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            _blas_reference_count -= 1
            if _blas_reference_count == 0:
                _blas_limit.close()


class _TaskGroup(Executor):
    """An executor over the shared pool. On exit it cancels queued tasks and joins running ones."""

    def __init__(self) -> None:
        self._futures: set[Future[Any]] = set()

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future = _get_pool().submit(fn, *args, **kwargs)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def __exit__(self, *exception_info: object) -> None:
        wait([future for future in self._futures.copy() if not future.cancel()])


def imap_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], prefetch_count: int = 4
) -> Iterator[Result]:
    """Yield ``function(item)`` for each of `items`, in order, computed on the thread pool.

    At most `prefetch_count` items per thread are submitted before their results are consumed.
    A call from a worker thread runs serially, because waiting for the pool could deadlock.
    """
    has_single_item = isinstance(items, Sized) and len(items) < 2
    with limit_blas_threads():
        if has_single_item or get_thread_count() == 1 or hasattr(_thread_state, "is_worker"):
            yield from map(function, items)
            return
        with _TaskGroup() as tasks:
            yield from tasks.map(function, items, buffersize=prefetch_count * get_thread_count())


def map_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    """Return ``[function(item) for item in items]``, computed on the thread pool."""
    return list(imap_parallel(function, list(items)))


def split_range(length: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices of `chunk_size` elements that cover ``range(length)``."""
    return [slice(start, min(start + chunk_size, length)) for start in range(0, length, chunk_size)]
