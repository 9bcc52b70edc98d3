"""The bounded in-memory cache. Every cache that evicts entries is an instance of it."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

from cachetools import LRUCache


class BoundedCache[Key: Hashable, Value]:
    """A thread-safe LRU cache. It is pickled without its entries.

    Parameters
    ----------
    max_size
        The limit of the total size of the values. A larger value is not stored.
    get_size
        Returns the size of a value when it is stored. By default each value has size 1.
    """

    def __init__(self, max_size: float, get_size: Callable[[Value], float] | None = None) -> None:
        self.max_size = max_size
        self._get_size = get_size
        self._entries: LRUCache[Key, Value] = LRUCache(max_size, get_size)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.max_size, self._get_size)

    @property
    def total_size(self) -> float:
        """The sum of the sizes of the stored values."""
        return self._entries.currsize

    def get(self, key: Key) -> Value | None:
        """Return the value of `key` and mark it as most recently used, or return None."""
        with self._lock:
            return self._entries.get(key)

    def put(self, key: Key, value: Value) -> None:
        """Store `value`, evicting the least recently used entries as needed."""
        with self._lock:
            self._entries.pop(key, None)
            if self._entries.getsizeof(value) <= self.max_size:
                self._entries[key] = value

    def get_or_compute(self, key: Key, compute: Callable[[], Value]) -> Value:
        """Return the value of `key`, storing ``compute()`` on a miss.

        `compute` runs without the lock, so concurrent misses of one key may each call it.
        """
        with self._lock:
            if key in self._entries:
                return self._entries[key]
        value = compute()
        self.put(key, value)
        return value

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()
