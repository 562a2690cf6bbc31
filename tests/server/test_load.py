"""Batching, fairness, overload and draining.

A gate holds searches up, so that nothing here depends on speed.
"""

import json
import signal
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nearvote.frontends import grpc_handlers
from nearvote.scheduler import interactive
from nearvote.snapshot.snapshot import Snapshot
from nearvote_client import (
    Client,
    InvalidInputError,
    NearvoteError,
    ResourceError,
    RowError,
    UnavailableError,
)
from tests import reference
from tests.conftest import eventually, serving
from tests.processes import server_process

ROWS = np.random.default_rng(0).standard_normal((300, 3))


@pytest.fixture
def gate(monkeypatch):
    """Searches wait until it is set. `seen` has each one's (rows in the model, queries)."""
    opened = threading.Event()
    search = Snapshot.search
    opened.seen = []

    def held(snapshot, queries, *arguments):
        opened.seen.append((snapshot.n_rows, len(queries)))
        assert opened.wait(60)
        return search(snapshot, queries, *arguments)

    monkeypatch.setattr(Snapshot, "search", held)
    return opened


def sample(client, name, **labels):
    return client.server.metrics.registry.get_sample_value(name, labels)


def queue_up(client, gate, pool, calls):
    """The first is held in its search, and the others wait in order."""
    futures = []
    for number, call in enumerate(calls):
        futures.append(pool.submit(call))
        eventually(
            lambda n=number: (
                gate.seen and sample(client, "nearvote_waiting_calls", lane="interactive") == n
            ),
            "queued",
        )
    return futures


def test_calls_with_different_options_share_a_search_and_a_bad_one_fails_alone(client, gate):
    model = client.fit("m", ROWS, ROWS[:, 0] > 0, attributes={"odd": np.arange(300) % 2})
    queries = ROWS[:4] + 0.1
    keys = reference.keys(ROWS, ROWS[:4] + 0.1)
    calls = [
        lambda: model.predict(queries[0]),
        lambda: model.kneighbors(queries[0], 3)[1].tolist(),
        lambda: model.predict([[1.0, np.nan, 0.0]]),
        lambda: model.kneighbors(queries[1], 9, where={"odd": 1})[1].tolist(),
        lambda: model.predict([[1.0, 2.0]]),
        lambda: model.kneighbors(queries[2:], 3)[1].tolist(),
        lambda: model.predict(queries[3], where={"even": 1}),
        lambda: model.predict(queries[3], k=1).tolist(),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        futures = queue_up(client, gate, pool, calls)
        gate.set()
    assert [type(futures[i].exception()) for i in (2, 4, 6)] == [
        RowError,
        InvalidInputError,
        InvalidInputError,
    ]
    assert [futures[i].result() for i in (1, 3, 5, 7)] == [
        reference.nearest(keys[:1], 3)[1].tolist(),
        reference.nearest(keys[1:2], 9, np.arange(300) % 2 == 1)[1].tolist(),
        reference.nearest(keys[2:], 3)[1].tolist(),
        [ROWS[keys[3].argmin(), 0] > 0],
    ]
    assert gate.seen == [(300, 1), (300, 5)]


def test_models_take_turns(client, gate, monkeypatch):
    monkeypatch.setattr(interactive, "_BATCH_ROWS", (2, 2))
    busy, quiet = (client.fit(f"m{n}", ROWS[:n], ROWS[:n, 0]) for n in (300, 100))
    with ThreadPoolExecutor(8) as pool:
        queue_up(
            client,
            gate,
            pool,
            [lambda: busy.predict(ROWS[0])] * 7 + [lambda: quiet.predict(ROWS[0])],
        )
        gate.set()
    assert gate.seen == [(300, 1), (100, 1), (300, 2), (300, 2), (300, 2)]


def test_overload_is_refused_and_expired_work_is_dropped(client, gate, monkeypatch):
    monkeypatch.setattr(interactive, "MAX_WAITING_ROWS", 2)
    model = client.fit("m", ROWS, ROWS[:, 0])
    with ThreadPoolExecutor(3) as pool:
        calls = [lambda t=timeout: model.predict(ROWS[0], timeout=t) for timeout in (60, 60, 2)]
        *answered, expired = queue_up(client, gate, pool, calls)
        with pytest.raises(ResourceError, match="overloaded"):
            model.predict(ROWS[0])
        assert isinstance(expired.exception(), TimeoutError)
        time.sleep(0.2)
        gate.set()
    assert [future.exception() for future in answered] == [None, None]
    assert gate.seen == [(300, 1), (300, 1)]


def test_a_call_that_would_miss_its_deadline_is_refused(client, gate):
    model = client.fit("m", ROWS, ROWS[:, 0])
    threading.Timer(1, gate.set).start()
    model.predict(ROWS[0])  # It teaches the server that a row takes a second.
    gate.clear()
    gate.seen.clear()
    with ThreadPoolExecutor(1) as pool:
        queue_up(client, gate, pool, [lambda: model.predict(ROWS[:20])])
        with pytest.raises(ResourceError, match="would wait about"):
            model.predict(ROWS[0], timeout=5)
        gate.set()


def test_small_calls_pass_a_bulk_job(client, gate):
    model = client.fit("m", ROWS, ROWS[:, 0])
    with ThreadPoolExecutor(3) as pool:
        for queries in (ROWS, ROWS, ROWS[0]):
            pool.submit(model.predict, queries)
        eventually(
            lambda: (300, 1) in gate.seen, "the small call's search, with the bulk lane held"
        )
        gate.set()


def test_streams_are_limited_and_idle_ones_end(monkeypatch):
    monkeypatch.setattr(grpc_handlers, "MAX_STREAMS", 1)
    finished = threading.Event()

    def abandoned():
        yield ROWS[:1]
        finished.wait(60)

    with serving(idle_seconds=2) as client:
        model = client.fit("m", ROWS, ROWS[:, 0])
        next(stream := model.predict_stream(abandoned()))
        with pytest.raises(ResourceError, match="1 streams are open"):
            list(model.predict_stream([ROWS]))
        with pytest.raises(NearvoteError):
            next(stream)
        finished.set()
        eventually(
            lambda: sample(
                client, "nearvote_call_seconds_count", method="PredictStream", code="CANCELLED"
            ),
            "end",
        )
        assert len(list(model.predict_stream([ROWS]))) == 1


def test_a_call_outlasts_a_short_outage_unless_told_not_to(client, monkeypatch):
    client.fit("m", ROWS, ROWS[:, 0])
    get = client.server.registry.get
    failures = [1, 1, 1]

    def unsteady(name):
        if failures and failures.pop():
            raise UnavailableError("not now")
        return get(name)

    monkeypatch.setattr(client.server.registry, "get", unsteady)
    with Client(client.server.address, retry=False) as impatient, pytest.raises(UnavailableError):
        impatient.model("m")
    assert (client.model("m").info().rows, failures) == (300, [])


def test_metrics_logs_and_draining():
    with server_process("--in-memory", "--backend", "faiss", NEARVOTE_METRICS_PORT="0") as process:
        with Client(process.address, retry=False) as client:
            model = client.fit("m", {"town": ["Sesame", "Elm"], "size": [1, 2]}, ["a", "b"], k=1)
            model.decide([{"town": "Sesame", "size": "Hushhush"}, {"town": "Elm", "size": 2}])
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            metrics = (
                direct.open(f"http://127.0.0.1:{process.metrics_port}/metrics").read().decode()
            )

            def batches():
                yield {"town": ["Elm"], "size": [2]}
                started.wait(60)
                process.send_signal(signal.SIGTERM)
                eventually(is_refusing, "new calls being refused")
                yield {"town": ["Sesame"], "size": [1]}

            def is_refusing():
                try:
                    return not client.info()
                except UnavailableError:
                    return True

            started = threading.Event()
            stream = model.predict_stream(batches())
            first = next(stream)
            started.set()
            assert np.concatenate([first, *stream]).tolist() == ["b", "a"]
        assert process.wait(60) == 0
    assert 'nearvote_call_seconds_count{code="OK",method="Predict"} 1.0' in metrics
    assert all(
        f"nearvote_{name}" in metrics
        for name in ("waiting", "batch_rows", "memory_used", "verified_rows")
    )
    assert [json.loads(line)["message"] for line in process.log.splitlines()][-2:] == [
        "fitted m: 2 rows",
        "draining",
    ]
    assert not any(word in process.log + metrics for word in ("Sesame", "Hushhush"))


def test_distances_wait_for_their_turn_in_the_bulk_lane(client, gate):
    model = client.fit("m", ROWS, ROWS[:, 0])
    with ThreadPoolExecutor(2) as pool:
        pool.submit(model.predict, ROWS)
        eventually(lambda: gate.seen, "the bulk search")
        matrix = pool.submit(model.distances, ROWS[:2])
        eventually(lambda: sample(client, "nearvote_waiting_calls", lane="bulk") == 1, "queued")
        gate.set()
    assert np.array_equal(matrix.result(), np.sqrt(reference.keys(ROWS, ROWS[:2])))
