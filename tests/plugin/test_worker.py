"""The background worker, with a queue in place of Qt's event loop."""

import queue
import threading

import pytest

from napari_texseg.plugin.state.worker import Worker

TIMEOUT_SECONDS = 10


@pytest.fixture
def call_queue():
    return queue.SimpleQueue()


def run_calls_until_idle(call_queue, worker):
    while worker.is_busy():
        call = call_queue.get(timeout=TIMEOUT_SECONDS)
        call()


def test_worker_delivers_only_latest_request_with_same_key(call_queue):
    worker = Worker(call_queue.put)
    started = threading.Event()
    gate = threading.Event()
    results = []
    superseded_calls = []

    def wait_for_gate(progress):
        started.set()
        gate.wait(TIMEOUT_SECONDS)

    worker.start(wait_for_gate, results.append)
    assert started.wait(TIMEOUT_SECONDS)
    worker.start(superseded_calls.append, results.append)
    worker.start(lambda _: threading.current_thread(), results.append)
    gate.set()
    run_calls_until_idle(call_queue, worker)
    assert superseded_calls == []
    assert len(results) == 1
    assert results[0] is not threading.current_thread()


def test_worker_runs_requests_with_distinct_keys_in_order(call_queue):
    worker = Worker(call_queue.put)
    results = []
    for key in "abc":
        worker.start(lambda _, key=key: key, results.append, key=key)
    worker.cancel("b")
    run_calls_until_idle(call_queue, worker)
    assert results == ["a", "c"]


def test_cancel_stops_work_that_catches_every_exception(call_queue):
    worker = Worker(call_queue.put)
    started = threading.Event()
    cancelled = threading.Event()
    results = []

    def report_and_catch(progress):
        progress("Working", 0.1)
        started.set()
        cancelled.wait(TIMEOUT_SECONDS)
        try:
            progress("Working", 0.5)
        except Exception:
            results.append("caught")
        results.append("continued")

    worker.start(report_and_catch, results.append)
    assert started.wait(TIMEOUT_SECONDS)
    worker.cancel()
    cancelled.set()
    worker.executor.submit(int).result(TIMEOUT_SECONDS)
    while not call_queue.empty():
        call = call_queue.get()
        call()
    assert not worker.is_busy()
    assert results == []
