"""Writes beside searches, merges and restarts, against a dictionary of rows."""

import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from nearvote.snapshot.segment import SegmentBuilder
from nearvote_client import InvalidInputError, Not
from tests import reference
from tests.conftest import eventually, serving

SEEDS = st.integers(0, 2**32)


class LiveModel(RuleBasedStateMachine):
    def __init__(self, backend):
        super().__init__()
        self.backend = backend
        self.folder = tempfile.mkdtemp()
        self.stack = ExitStack()
        self.rows = {}  # A dict keeps a replaced key in its place, as the model does.
        self.client = self.stack.enter_context(serving(backend, self.folder))

    def teardown(self):
        self.stack.close()
        shutil.rmtree(self.folder)

    def draw(self, seed, count, spread=1.0):
        generator = np.random.default_rng(seed)
        values = generator.integers(-2, 3, (count, self.width)) * spread
        ids = list(map(self.name_of, generator.choice(900, count, replace=False).tolist()))
        labels = [f"class {n}" for n in generator.integers(2 + seed % 5, size=count)]
        self.rows.update(zip(ids, zip(values, labels, strict=True), strict=True))
        return values, labels, ids

    @initialize(
        seed=SEEDS, width=st.sampled_from([2, 12]), name_of=st.sampled_from([int, "'{}\"".format])
    )
    def fit(self, seed, width, name_of):
        self.width = width
        self.name_of = name_of
        values, labels, ids = self.draw(seed, 400)
        self.model = self.client.fit("m", values.astype(np.float32), labels, ids=ids, k=1)

    @rule(
        seed=SEEDS,
        count=st.sampled_from([1, 5, 300]),
        spread=st.sampled_from([1.0, 1.0, 0.1, 1e30]),
    )
    def upsert(self, seed, count, spread):
        before = len(self.rows)
        receipt = self.model.upsert(*self.draw(seed, count, spread))
        assert (receipt.inserted, receipt.replaced) == (
            len(self.rows) - before,
            count - receipt.inserted,
        )
        assert self.model.decide(np.zeros(self.width)).version == receipt.version

    @rule(seed=SEEDS, count=st.sampled_from([1, 50, 600, 900]))
    def delete(self, seed, count):
        ids = list(
            map(
                self.name_of, np.random.default_rng(seed).choice(900, count, replace=False).tolist()
            )
        )
        assert self.model.delete(ids).deleted == sum(
            self.rows.pop(each, None) is not None for each in ids
        )

    @rule()
    def restart(self):
        self.stack.close()
        self.client = self.stack.enter_context(serving(self.backend, self.folder))
        self.model = self.client.model("m")

    @invariant()
    def agrees(self):
        assert self.model.info().rows == len(self.rows)
        if not self.rows:
            return
        values, labels = map(np.array, zip(*self.rows.values(), strict=True))
        queries = np.random.default_rng(0).integers(-2, 3, (3, self.width))
        k = min(7, len(values))
        assert list(self.model.classes) == sorted(set(labels))
        for where, allowed in ((None, True), ({"label": Not("class 0")}, labels != "class 0")):
            keys, rows = reference.nearest(reference.keys(values, queries), k, allowed)
            distances, ids = self.model.kneighbors(queries, k, where=where)
            assert np.array_equal(distances, np.sqrt(keys))
            assert ids[rows >= 0].tolist() == np.array(list(self.rows))[rows[rows >= 0]].tolist()


def test_any_history_agrees_with_the_reference(backend):
    quick = settings(max_examples=settings().max_examples // 6, stateful_step_count=12)
    run_state_machine_as_test(lambda: LiveModel(backend), settings=quick)


def test_a_write_leaves_the_matrix_alone(client):
    model = client.fit("m", np.arange(5000.0), np.arange(5000.0) / 2)
    index = client.server.registry.get("m").snapshot.segments[0].index
    for i in range(20):
        model.upsert([[i]], [0.5], ids=[i])
        model.delete([100 + i])
    segments = client.server.registry.get("m").snapshot.segments
    assert (segments[0].index, len(segments)) == (index, 2)


def test_writes_during_a_merge_are_not_lost(client, monkeypatch):
    model = client.fit("m", np.arange(1000.0), ["old"] * 1000, k=1)
    build = SegmentBuilder.build
    merging = threading.Event()
    written = threading.Event()

    def slow_build(*arguments):
        if threading.current_thread().name == "nearvote-upkeep":
            merging.set()
            written.wait(60)
        return build(*arguments)

    monkeypatch.setattr(SegmentBuilder, "build", slow_build)
    model.upsert(np.arange(1000.0, 1500), ["old"] * 500)
    assert merging.wait(60)
    model.delete([3, *range(1000, 1500)])
    model.upsert([[4]], ["new"], ids=[4])
    written.set()
    eventually(
        lambda: len(client.server.registry.get("m").snapshot.segments[0].rows) != 1000, "the merge"
    )
    assert (model.info().rows, list(model.predict([4]))) == (999, ["new"])
    assert model.kneighbors([3, 1200], k=2)[1].tolist() == [[2, 4], [999, 998]]


def test_waiting_writers_share_a_commit_and_a_bad_one_fails_alone(client):
    model = client.fit("m", [0.0], ["first"], k=1)
    inner = client.server.registry.get("m")
    release = threading.Event()
    inner.save = lambda _: release.wait(60)
    with ThreadPoolExecutor(12) as pool:
        blocker = pool.submit(model.delete, [99])
        eventually(lambda: inner._has_leader and not inner._waiting, "the first commit began")
        writes = [pool.submit(model.upsert, [[i]], [str(i)], ids=[i]) for i in range(1, 10)]
        bad = pool.submit(model.upsert, [[np.nan]], ["bad"], ids=[50])
        eventually(lambda: len(inner._waiting) == 10, "the writers queued")
        clash = pool.submit(model.upsert, [[1]], ["again"], ids=[1])
        eventually(lambda: len(inner._waiting) == 11, "the last writer queued")
        release.set()
    assert (
        blocker.result().version,
        {w.result().version for w in writes},
        clash.result().version,
    ) == (2, {3}, 4)
    assert isinstance(bad.exception(), InvalidInputError)
    assert model.predict([1, 9]).tolist() == ["again", "9"]


def test_a_batch_in_many_chunks_sees_one_version(client):
    model = client.fit("m", [0.0], [0.5], k=1)
    stop = threading.Event()

    def write():
        for value in range(5000):
            if not stop.is_set():
                model.upsert([[0]], [value], ids=[0])

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        predictions = model.predict(np.zeros(600_000))
        stop.set()
    assert (writer.result(), len(set(predictions))) == (None, 1)
    assert model.info().version > 2


@pytest.mark.parametrize("scale", ["standard", "robust"])
def test_relearned_scaling_is_that_of_a_new_fit(client, scale):
    values = np.random.default_rng(0).standard_normal((700, 3)) * np.linspace(1, 50, 700)[
        :, None
    ] ** [0, 1, 2]
    model = client.fit("m", values[:400], values[:400, 0], scale=scale)
    model.upsert(values[400:], values[400:, 0])
    model.delete(range(50))
    model.configure(scale=scale, k=3)
    fresh = client.fit("fresh", values[50:], values[50:, 0], ids=range(50, 700), scale=scale, k=3)
    assert np.array_equal(model.kneighbors(values), fresh.kneighbors(values))
