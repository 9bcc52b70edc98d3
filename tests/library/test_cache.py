"""Eviction, size accounting, pickling and thread safety of `BoundedCache`."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from napari_texseg.core.cache import BoundedCache

TIMEOUT_SECONDS = 30


def test_put_evicts_least_recently_used_entry():
    cache = BoundedCache(2)
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.get("a") == 1
    cache.put("c", 3)
    assert [cache.get(key) for key in "abc"] == [1, None, 3]


def test_put_evicts_until_total_size_is_within_limit():
    cache = BoundedCache(6, len)
    for key in "abc":
        cache.put(key, "xx")
    cache.put("d", "xxx")
    assert [cache.get(key) for key in "abcd"] == [None, None, "xx", "xxx"]
    assert cache.total_size == 5


def test_put_of_oversized_value_removes_only_the_stale_entry():
    cache = BoundedCache(4, len)
    cache.put("a", "x")
    cache.put("b", "x")
    cache.put("a", "xxxxx")
    assert [cache.get(key) for key in "ab"] == [None, "x"]
    assert cache.total_size == 1


def test_get_or_compute_caches_none():
    cache = BoundedCache(1)
    calls = []
    for _ in range(2):
        assert cache.get_or_compute("a", lambda: calls.append("a")) is None
    assert calls == ["a"]


def test_get_or_compute_returns_value_when_max_size_is_zero():
    cache = BoundedCache(0)
    assert cache.get_or_compute("a", lambda: 1) == 1
    assert cache.get("a") is None


def test_get_or_compute_stores_nothing_on_exception():
    cache = BoundedCache(1)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_compute("a", lambda: 1 / 0)
    assert cache.get_or_compute("a", lambda: 2) == 2


def test_get_or_compute_releases_lock_during_computation():
    cache = BoundedCache(2)
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    with ThreadPoolExecutor(2) as executor:
        results = executor.map(lambda key: cache.get_or_compute(key, barrier.wait), "ab")
        assert sorted(results) == [0, 1]


def test_clear_removes_all_entries():
    cache = BoundedCache(2)
    cache.put("a", 1)
    cache.clear()
    assert cache.get("a") is None
    assert cache.total_size == 0


def test_pickle_preserves_configuration_and_drops_entries():
    cache = BoundedCache(4, len)
    cache.put("a", "xx")
    restored = pickle.loads(pickle.dumps(cache))
    assert restored.get("a") is None
    restored.put("b", "xxx")
    assert (restored.max_size, restored.total_size) == (4, 3)
