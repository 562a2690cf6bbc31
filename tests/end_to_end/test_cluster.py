"""On real Dask workers, each a process, with TLS and every listener on loopback."""

import os
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import repeat, takewhile

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest

from nearvote.cluster import builder, index
from nearvote.cluster.builder import ClusterBuilder, connecting_to
from nearvote.cluster.local import local_cluster
from nearvote_client import Client, InvalidInputError, Range, RowError, Stored, UnavailableError
from tests import reference
from tests.commands import run_command
from tests.conftest import eventually, serving
from tests.processes import server_process

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(["", "", ""]) as started:
        yield started


@contextmanager
def sharded(cluster, folder, backend="faiss", patience=60):
    with serving(
        data_dir=folder, builder=ClusterBuilder(connecting_to(cluster), backend, patience=patience)
    ) as client:
        yield client


def holders(client, name="m"):
    """The worker of each shard of the largest segment."""
    return [
        shard.worker.address
        for shard in client.server.registry.get(name).snapshot.segments[0].index._shards
    ]


def table_of(seed, n_rows):
    """Few distinct values, so that ties straddle the shards."""
    generator = np.random.default_rng(seed)
    return {
        "size": np.where(
            generator.random(n_rows) < 0.1, np.nan, generator.integers(4, size=n_rows)
        ),
        "colour": generator.choice(["red", "green", "blue"], n_rows),
        "shape": generator.integers(1, 3, (n_rows, 12)).astype("f4"),
    }


def story(client, **options):
    """Everything that a model can be asked, before and after writes."""
    labels = np.random.default_rng(1).choice(list("abc"), 1500)
    queries = table_of(2, 70)
    model = client.fit(
        "m",
        table_of(0, 1500),
        labels,
        attributes={"day": np.arange(1500) % 7},
        replace=True,
        **options,
    )
    told = [model.kneighbors(queries, 600)]
    model.upsert(table_of(3, 400), labels[:400], np.arange(400) * 5, attributes={"day": [9] * 400})
    model.delete(range(400, 700))
    told += [
        model.kneighbors(queries, 9, where={"day": Range(at_most=np.arange(70) % 10)}, radius=3)
    ]
    told += [
        model.predict_proba(queries, weights="distance"),
        model.distances(queries, [0, 1, 1499, 701]),
    ]
    told += [[(e.neighbors, e.reasons, e.shares) for e in model.explain(Stored([1, 5, 1400]))]]
    told += [model.tune(k=range(1, 8), folds=3, sample=200).trials, model.rows(sample=20).features]
    if "pca" not in options:
        told += [
            model.tune(k=[3], scales=["none"], sample=100).trials,
            model.configure(scale="minmax").version,
        ]
    return repr([*told, model.kneighbors(queries)])


@pytest.fixture
def exact_repr():
    with np.printoptions(floatmode="unique", threshold=10**9):
        yield


@pytest.mark.parametrize(
    "options", [{"metric": "cosine", "k": "auto"}, {"metric": "gower"}, {"pca": 3}], ids=str
)
def test_other_geometries_have_the_bits_of_one_node(cluster, client, tmp_path, options, exact_repr):
    with sharded(cluster, tmp_path, "cpu") as front:
        assert story(front, **options) == story(client, **options)


def test_rows_that_gather_on_the_front_move_to_the_workers(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "FRONT_BYTES", 8000)
    rows = np.random.default_rng(0).standard_normal((5600, 4), "f4")
    with sharded(cluster, tmp_path) as front:
        model = front.fit("m", rows[:5000], rows[:5000, 0])
        model.upsert(rows[5000:], rows[5000:, 0])
        inner = front.server.registry.get("m")
        eventually(
            lambda: not any(segment.has_values for segment in inner.snapshot.segments), "a move"
        )
        assert model.kneighbors(rows[::50], 1)[1][:, 0].tolist() == list(range(0, 5600, 50))


@pytest.mark.parametrize("has_names", [False, True])
def test_the_front_never_holds_the_matrix(cluster, tmp_path, has_names):
    def batches(n_batches):
        for seed in range(n_batches):
            rows = np.random.default_rng(seed).standard_normal((500, 200))
            yield (
                (
                    dict(zip(map("c{}".format, range(200)), rows.T, strict=True))
                    if has_names
                    else rows
                ),
                rows[:, 0],
            )

    def peak(n_batches):
        tracemalloc.start()
        with sharded(cluster, tmp_path) as front:
            front.fit_stream("m", batches(n_batches), replace=True, scale="standard").configure(
                scale="minmax"
            )
        traced = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return traced

    added_bytes = 40 * 500 * 200 * 8
    assert -peak(25) + peak(65) < added_bytes / 3


def test_a_bad_row_is_named_and_leaves_nothing(cluster, tmp_path):
    rows = np.zeros((6000, 200))
    rows[5900, 3] = np.nan
    with sharded(cluster, tmp_path) as front:
        with pytest.raises(RowError, match="row 5900: column 3 is missing"):
            front.fit("m", rows, rows[:, 0] > 0)
        assert front.models() == []


def test_a_killed_and_a_paused_worker_cause_no_wrong_answer_and_no_lost_row(cluster, tmp_path):
    generator = np.random.default_rng(0)
    rows = generator.integers(5, size=(3000, 14)).astype("f4")
    queries = generator.integers(5, size=(20, 14))
    versions = {1: (rows.copy(), np.ones(3000, bool))}
    stopping = threading.Event()

    def write():
        is_live = np.ones(3000, bool)
        while not stopping.wait(0.05):
            ids = generator.choice(3000, 5, replace=False)
            is_live[ids] = generator.random() < 0.8
            rows[ids] = queries[generator.integers(20, size=5)]
            receipt = (
                model.upsert(rows[ids], ids % 3, ids) if is_live[ids[0]] else model.delete(ids)
            )
            versions[receipt.version] = rows.copy(), is_live.copy()

    def read():
        while not stopping.is_set():
            try:
                batches = takewhile(lambda _: not stopping.is_set(), repeat(queries))
                answers.extend(model.decide_stream(batches, neighbors=True))
            except UnavailableError:
                continue

    def answers_go_on_without(address):
        eventually(lambda: address not in holders(front), "a reload")
        n_answers = len(answers)
        eventually(lambda: len(answers) > n_answers + 20, "more answers")

    with sharded(cluster, tmp_path, patience=3) as front, ThreadPoolExecutor(2) as pool:
        model = front.fit("m", rows, np.arange(3000) % 3, k=7)
        answers = []
        killed, paused, _ = [(n.worker_address, n.pid) for n in cluster.workers.values()]
        jobs = pool.submit(write), pool.submit(read)
        try:
            eventually(lambda: len(answers) > 5, "answers")
            os.kill(killed[1], signal.SIGKILL)
            answers_go_on_without(killed[0])
            os.kill(paused[1], signal.SIGSTOP)
            answers_go_on_without(paused[0])
        finally:
            os.kill(paused[1], signal.SIGCONT)
            stopping.set()
        assert [job.result() for job in jobs] == [None, None]
        eventually(
            lambda: len(set(holders(front))) == len(holders(front)) == 3,
            "both workers getting shards again",
        )
        last_rows, is_live = versions[max(versions)]
        assert np.array_equal(
            model.rows().features[""][np.argsort(model.rows().ids)], last_rows[is_live]
        )
    for version, distances in {(a.version, a.distances.tobytes()) for a in answers}:
        keys = reference.nearest(
            reference.keys(versions[version][0], queries), 7, versions[version][1]
        )[0]
        assert distances == np.sqrt(keys).tobytes()


def test_scoring_a_partitioned_data_set(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "nearvote.cli.clusters.Cluster.started", lambda _: nullcontext(connecting_to(cluster))
    )
    table = pd.DataFrame(
        {"x": np.arange(900) % 97 / 7, "year": 2020 + np.arange(900) % 4, "ref": np.arange(900)}
    )
    table.assign(y=table.x + table.year).to_csv("past.csv", index=False)
    table.to_parquet("new", partition_cols=["year"])
    table[:0].to_parquet("new/year=2020/empty.parquet")
    run_command("fit m past.csv --target y --features x,year --k 3")
    run_command("score m new --output alone.parquet --id ref")
    assert "900 rows" in run_command(
        "score m new --output out --id ref --cluster any --backend faiss"
    )
    together, alone = (
        pd.read_parquet(name).sort_values("ref") for name in ("out", "alone.parquet")
    )
    assert (together.prediction.tolist(), together.year.tolist()) == (
        alone.prediction.tolist(),
        table.year.tolist(),
    )
    with pytest.raises(InvalidInputError, match="from another job"):
        run_command("score m new/year=2021 --output out --cluster any")


def test_one_two_and_three_shards_agree_and_none_is_unavailable(
    cluster, client, tmp_path, monkeypatch, exact_repr
):
    """It takes the cluster apart, so it is the last to use it."""
    expected = story(client)
    queries = table_of(4, 30)
    for n_workers in (3, 2, 1):
        cluster.scale(n_workers)
        eventually(lambda n=n_workers: len(cluster.scheduler.workers) == n, "scaling")
        with sharded(cluster, tmp_path) as front:
            if n_workers < 3:
                assert repr(front.model("m").kneighbors(queries)) == repr(
                    client.model("m").kneighbors(queries)
                )
            assert (story(front), len(holders(front))) == (expected, n_workers)
    monkeypatch.setattr(index, "WAIT_SECONDS", 1)
    with sharded(cluster, tmp_path) as front:
        cluster.scale(0)
        eventually(lambda: not cluster.scheduler.workers, "scaling")
        assert front.model("m").delete([1]).deleted == 1
        with pytest.raises(UnavailableError, match="worker was lost"):
            front.model("m").predict(queries)


def test_devices_start_a_private_cluster(tmp_path):
    with server_process("--data-dir", tmp_path, "--devices", "0", "--backend", "faiss") as process:
        with Client(process.address) as client:
            assert client.fit("m", [1, 5], ["a", "b"], k=1).predict([4]).tolist() == ["b"]
        family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
        listening = [
            c.laddr for member in family for c in member.net_connections() if c.status == "LISTEN"
        ]
        assert {address.ip.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
        worker = next(
            word for word in process.log.replace('"', " ").split() if word.startswith("tls://")
        )
        with pytest.raises(OSError, match="TLS certificate does not match"):
            distributed.Client(worker, security=distributed.Security.temporary(), timeout=1)
    assert (process.returncode, psutil.wait_procs(family, 30)[1]) == (0, [])
