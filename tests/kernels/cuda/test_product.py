"""The service, the estimators and a cluster on the `cuda` backend give the CPU's answers."""

import numpy as np
import pytest

from nearvote import KNeighborsClassifier
from nearvote_client import Client, Range
from tests import hard_data, reference
from tests.conftest import eventually, serving
from tests.processes import server_process


def loans(seed, n_rows):
    generator = np.random.default_rng(seed)
    income = np.exp(generator.normal(10, 1, n_rows))
    return {
        "income": np.where(generator.random(n_rows) < 0.1, np.nan, income),
        "home": generator.choice(["own", "rent", "other"], n_rows),
        "history": generator.standard_normal((n_rows, 14), np.float32),
    }


def answers_of(client):
    """Fit, write and ask, and return every array that comes back."""
    labels = np.random.default_rng(1).choice(["good", "bad"], 3000)
    model = client.fit("m", loans(0, 3000), labels, k=7, attributes={"day": np.arange(3000)})
    model.delete(np.arange(0, 3000, 9))
    queries = loans(2, 40)
    return [
        model.predict_proba(queries),
        *model.kneighbors(queries),
        *model.kneighbors(queries, where={"day": Range(below=40)}),
    ]


def assert_answers_as_the_cpu(client):
    with serving("cpu") as on_cpu:
        for found, expected in zip(answers_of(client), answers_of(on_cpu), strict=True):
            assert np.array_equal(found, expected)


def test_a_server_process(card_in_children):
    with (
        server_process("--in-memory", "--backend", "cuda") as server,
        Client(server.address, timeout=300) as client,
    ):
        assert client.info().backend == "cuda"
        assert_answers_as_the_cpu(client)


@pytest.mark.xdist_group("cluster")
def test_a_cluster_of_two_workers(card_in_children, tmp_path, monkeypatch):
    from nearvote.cluster import builder
    from nearvote.cluster.local import local_cluster

    monkeypatch.setattr(builder, "FRONT_BYTES", 0)
    with local_cluster(["0", "0"]) as cluster:
        sharding = builder.ClusterBuilder(builder.connecting_to(cluster), "cuda", patience=240)
        eventually(lambda: len(sharding._workers.alive()) == 2, "both workers are ready")
        with serving(data_dir=tmp_path, builder=sharding) as client:
            assert_answers_as_the_cpu(client)
            assert len(client.server.registry.get("m").snapshot.segments[0].index._shards) == 2


def test_an_estimator_takes_cupy_arrays(cuda):
    import cupy

    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 2000, 20, 9)
    labels = np.arange(2000) % 3
    model = KNeighborsClassifier(1, backend="cuda").fit(cupy.asarray(values), cupy.asarray(labels))
    keys, rows = reference.nearest(reference.keys(values, queries), 1)
    distances, found = model.kneighbors(cupy.asarray(queries))
    assert np.array_equal(found, rows)
    assert np.array_equal(distances, np.sqrt(keys))
    assert np.array_equal(model.predict(cupy.asarray(queries)), labels[rows[:, 0]])
