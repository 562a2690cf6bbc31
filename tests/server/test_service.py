"""The contract: chunking, streams, errors, health, and callers with no client library."""

import asyncio
import filecmp
import itertools
import subprocess
import sys
import threading
import time
import tracemalloc

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from nearvote.frontends.grpc_server import Server
from nearvote.model.registry import Registry
from nearvote.snapshot.segment import SegmentBuilder
from nearvote_client import (
    AsyncClient,
    Client,
    DeadlineError,
    InvalidInputError,
    ModelExistsError,
    ModelNotFoundError,
    Not,
    Range,
    ResourceError,
    UnavailableError,
    requests,
)
from nearvote_client.transport import streams
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.v1.service_pb2_grpc import NearVoteStub
from tests import reference
from tests.conftest import backend_named, eventually, serving
from tests.processes import ROOT

X, Y = np.arange(20.0).reshape(10, 2), list("ababababab")


@pytest.fixture
def stub(client):
    """It has gRPC's default limit of 4 MiB."""
    with grpc.insecure_channel(client.server.address) as channel:
        yield NearVoteStub(channel)


def test_large_uploads_queries_and_answers_are_chunked(client, stub):
    values = np.random.default_rng(0).standard_normal((1400, 500))
    ids = np.array([f"{i:0>200}" for i in range(1400)])
    model = client.fit("m", values, values[:, 0], ids=ids, k=1)
    assert np.array_equal(model.kneighbors(values)[1][:, 0], ids)
    assert model.kneighbors(values[:30], k=1000)[1].shape == (30, 1000), (
        "a small query with a 6 MB answer"
    )
    (query,) = requests.ModelRequests(model.info()).queries(values[:30], {"k": 1000})
    assert sum(answer.rows for answer in stub.NeighborsStream(iter([query]))) == 30
    with pytest.raises(grpc.RpcError, match="streaming call"):
        stub.Neighbors(query)
    assert np.array_equal(model.kneighbors(values[:9], k=1000)[1][:, 0], ids[:9]), (
        "one unary answer from pieces"
    )


def test_errors_keep_their_rows_across_chunks(client):
    queries = np.tile(X, (20_000, 1))
    queries[[3, 150_001]] = np.nan
    decisions = client.fit("m", X, Y, k=1).decide(queries, probabilities=True)
    assert list(decisions.errors) == [3, 150_001]
    assert np.flatnonzero(decisions.predictions != np.tile(Y, 20_000)).tolist() == [3, 150_001]
    assert (decisions.probabilities.shape, list(decisions.classes)) == ((200_000, 2), ["a", "b"])


def test_the_distance_matrix_comes_in_blocks(any_client):
    values = np.random.default_rng(0).standard_normal((17_000, 2))
    model = any_client.fit("m", values[:16_990], values[:16_990, 0])
    model.upsert(values[16_990:], values[16_990:, 0])
    model.upsert(values[:1], values[:1, 0], ids=[0])
    expected = np.sqrt(reference.keys(values, values[:9]))
    assert np.array_equal(model.distances(values[:9]), expected)
    assert np.array_equal(
        model.distances(values[:9], ids=[16_999, 0, 0]), expected[:, [16_999, 0, 0]]
    )
    blocks = list(model.distance_blocks(values[:9]))
    assert max(block.distances.nbytes for block in blocks) <= 1 << 20
    assert np.concatenate([b.ids for b in blocks if b.ids is not None]).tolist() == list(
        range(17_000)
    )


def test_no_queries_give_no_answers(client):
    model = client.fit("m", X, Y)
    assert (
        model.predict(X[:0]).shape,
        model.predict([]).shape,
        model.kneighbors(X[:0])[1].shape,
    ) == (
        (0,),
        (0,),
        (0, 5),
    )
    assert (model.distances(X[:0]).shape, model.distances(X, ids=[]).shape) == ((0, 10), (10, 0))
    assert [len(batch) for batch in model.predict_stream([X, X[:0], X[:1]])] == [10, 0, 1]


def test_memory_does_not_grow_with_queries_times_classes(client):
    model = client.fit("m", np.arange(100_000), np.arange(100_000), task="classify")
    tracemalloc.start()
    predictions = model.predict(np.arange(2, 1002))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predictions.tolist() == list(range(1000))
    assert peak < 80e6, "a dense vote would take 800 MB"


def test_a_stream_reads_only_a_window_ahead(client):
    taken = itertools.count()
    stream = client.fit("m", X, Y).predict_stream(X for _ in taken)
    next(stream)
    time.sleep(0.3)
    stream.close()
    assert next(taken) <= streams.STREAM_WINDOW + 1


def failing_batches(batch):
    yield batch
    yield batch
    raise ZeroDivisionError


def test_the_callers_own_error_comes_back_and_nothing_is_stored(client):
    model = client.fit("m", X, Y)
    for call in (
        lambda: list(model.predict_stream(failing_batches(X))),
        lambda: model.upsert_stream(failing_batches((X, Y))),
        lambda: client.fit_stream("m", failing_batches((X, Y)), replace=True),
    ):
        with pytest.raises(ZeroDivisionError):
            call()
    assert (model.info().rows, model.info().version) == (10, 1)
    eventually(
        lambda: client.info().memory_used_bytes == model.info().bytes, "the uploads were released"
    )


def test_an_upload_with_no_last_message_changes_nothing(client, stub):
    (message,) = requests.fit("m", [(X, Y)], {})
    message.last = False
    with pytest.raises(grpc.RpcError, match="nothing was changed"):
        stub.Fit(iter([message]))
    assert client.models() == []


def test_replacing_must_be_asked_for_and_the_old_model_answers_until_the_swap(client):
    model = client.fit("m", X, Y, k=1)
    with pytest.raises(ModelExistsError):
        client.fit("m", X, Y)
    during = []

    def batches():
        for _ in range(3):
            yield X, ["new"] * 10
            during.extend(model.predict(X[:1]))

    client.fit_stream("m", batches(), replace=True)
    assert (during, model.predict(X[:1])) == (["a"] * 3, "new")
    client.drop("m", request_id="once")
    with pytest.raises(ModelNotFoundError, match="'m'"):
        model.predict(X)
    client.fit("m", X, Y, request_id="again")
    client.fit("m", X, Y, request_id="again")
    client.drop("m", request_id="once")
    assert [info.name for info in client.models()] == ["m"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c, m: c.fit("../up", X, Y), "cannot name a model"),
        (lambda c, m: c.fit("n", X[:0], Y[:0]), "no rows"),
        (lambda c, m: c.fit("n", X, Y[:9]), "numbers of rows differ"),
        (lambda c, m: c.fit("n", X, Y, ids=[1] * 10), "id 1 is given more than once"),
        (lambda c, m: c.fit("n", X, Y, ids=[0.5] * 10), "must be an integer"),
        (lambda c, m: c.fit("n", X, [None] * 10), "none has a target"),
        (lambda c, m: c.fit("n", X, Y, ids=[*Y[:9], None]), "row 9: the id is missing"),
        (lambda c, m: c.fit("n", X, Y, task="regress"), "must be numbers, not text"),
        (lambda c, m: c.fit("n", np.ones((1, 65_537)), ["a"]), "limit is 65,536"),
        (lambda c, m: c.fit("n", X, Y, metric="l7"), "unknown metric"),
        (lambda c, m: c.fit("n", X, Y, scale="big"), "unknown scale"),
        (lambda c, m: c.fit("n", X, Y, k=0), "k must be from 1"),
        (lambda c, m: c.fit("n", X, Y, k=2.5), "k cannot be 2.5"),
        (lambda c, m: c.fit("n", X, Y, neighbours=3), "no option 'neighbours'"),
        (lambda c, m: m.predict([[1, 2, 3]]), "has 2 features, and the rows have 3"),
        (lambda c, m: m.predict([[1, 2], [3]]), "differ in length"),
        (lambda c, m: m.predict({"age": [1], "incme": [2]}), "no column 'income'"),
        (lambda c, m: m.predict(X, weights="heavy"), "unknown weights"),
        (lambda c, m: m.predict(X, radius=-1), "radius"),
        (lambda c, m: m.predict(X, where={"shop": 1}), "cannot filter on 'shop'"),
        (lambda c, m: m.predict(X, where={"label": Not(["a", "b"])}), "one for each of 10"),
        (lambda c, m: m.predict(X, where={"label": Range(below="b")}), "has no range"),
        (lambda c, m: m.distances(X, ids=[99]), "no row with the id 99"),
        (
            lambda c, m: m.upsert([[1, 2], [1, np.inf]], ["a", "b"]),
            "row 1: column 'income' is infinite",
        ),
        (lambda c, m: m.upsert(X, range(10)), "must be text, not integers"),
        (lambda c, m: m.delete(["1"]), "must be integers, not text"),
        (lambda c, m: m.configure(k=3, scale="big"), "unknown scale"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(client, call, message):
    model = client.fit("m", {"age": X[:, 0], "income": X[:, 1]}, Y)
    before = client.models()
    with pytest.raises(InvalidInputError, match=message):
        call(client, model)
    assert client.models() == before


def test_the_memory_budget_refuses_only_what_would_not_fit():
    values = np.random.default_rng(0).standard_normal((10_000, 250), np.float32)
    with serving("faiss", memory_bytes=100_000_000) as client:
        model = client.fit("m", values, values[:, 0], k=1)
        each = model.info().bytes
        assert 2 * values.nbytes < each < 2.05 * values.nbytes, "the rows, and Faiss's centred copy"

        for _ in range(3):
            model.upsert(values, values[:, 0])
        with pytest.raises(ResourceError, match=r"budget is 100\.0 MB"):
            model.upsert(values, values[:, 0])
        assert (model.info().rows, model.predict(values[:1])) == (40_000, values[0, 0])
        model.delete(range(40_000))
        eventually(
            lambda: client.info().memory_used_bytes == 0, "deleted rows gave their bytes back"
        )


def test_deadlines_and_dead_servers(client):
    model, never = client.fit("m", X, Y), threading.Event()
    with pytest.raises(DeadlineError):
        list(model.predict_stream((X for _ in range(2) if never.wait(1) or True), timeout=0.05))
    with serving() as other:
        address = other.server.address
    with Client(address) as stale, pytest.raises(UnavailableError):
        stale.models()


def test_a_second_server_cannot_share_the_port(client):
    with pytest.raises(UnavailableError, match="cannot listen"):
        Server(Registry(SegmentBuilder(backend_named("faiss"))), client.server.address)


def test_plain_json_rows(client, stub):
    client.fit("m", {"age": [30, 60], "income": [60, 30]}, ["A", "B"], k=1, scale="none")
    rows = [
        {"fields": {"income": 60, "age": 33}},
        {"fields": {"incme": 60, "age": 30}},
        {"fields": {"age": None, "income": 30}},
    ]
    query = {"model": "m", "rows": rows, "withProbabilities": True, "withNeighbors": True}
    first, second, third = json_format.MessageToDict(
        stub.Predict(json_format.ParseDict(query, pb.Query()))
    )["plain"]
    label = {"text": "A"}
    assert first == {
        "predictions": [
            {
                "target": "label",
                "value": label,
                "probabilities": [{"label": label, "probability": 1}],
            }
        ],
        "neighbors": [{"id": {"integer": "0"}, "distance": 3}],
    }
    assert "no key 'income'" in second["error"]
    assert (third["predictions"][0]["value"], third["missing"]) == ({"text": "B"}, ["age"])
    query = {"model": "m", "rows": [{"values": [60, 30]}, {"values": [60]}]}
    first, second = stub.Predict(json_format.ParseDict(query, pb.Query())).plain
    assert (first.predictions[0].value.text, second.error) == (
        "B",
        "the model has 2 features, and the row has 1",
    )


def test_health_reflection_and_limits(client):
    with grpc.insecure_channel(client.server.address) as channel:
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
        described = ProtoReflectionDescriptorDatabase(channel).FindFileContainingSymbol(
            "nearvote.v1.NearVote"
        )
    assert (status, described.package) == (health_pb2.HealthCheckResponse.SERVING, "nearvote.v1")
    info = client.info()
    assert (info.backend, info.durable, info.limits["k"], info.limits["features"]) == (
        "faiss",
        False,
        65_536,
        65_536,
    )


def test_the_async_client(client):
    async def batches():
        for size in (10, 1):
            yield X[:size]

    async def main():
        async with AsyncClient(client.server.address, timeout=60) as connected:
            model = await connected.fit("m", X, Y, k=1)
            assert (
                (await model.upsert([[99, 99]], ["c"])).inserted
                == (await model.delete([1])).deleted
                == 1
            )
            await model.configure(k=2, weights="distance")
            twin, large = client.model("m"), np.tile(X, (10_000, 1))
            assert (await model.info(), await connected.models()) == (twin.info(), client.models())
            assert np.array_equal(await model.classes, ["a", "b", "c"])
            for method in ("predict", "predict_proba", "kneighbors", "distances"):
                for queries in (X, large):
                    assert np.array_equal(
                        await getattr(model, method)(queries), getattr(twin, method)(queries)
                    )
            assert [len(labels) async for labels in model.predict_stream(batches())] == [10, 1]
            with pytest.raises(ZeroDivisionError):
                [labels async for labels in model.predict_stream(failing_batches(X))]
            with pytest.raises(ZeroDivisionError):
                await model.upsert_stream(failing_batches((X, Y)))
            with pytest.raises(ModelExistsError):
                await connected.fit("m", np.tile(large, (5, 1)), np.zeros(500_000))
            with pytest.raises(InvalidInputError, match="k is 99"):
                await model.predict(large, k=99)
            await connected.drop("m")
            with pytest.raises(ModelNotFoundError):
                await connected.model("m")

    asyncio.run(main())


def test_the_stubs_match_the_contract(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto" / "generate.py", tmp_path], check=True)
    fresh = list(tmp_path.rglob("*.py*"))
    assert len(fresh) == 9
    assert all(
        filecmp.cmp(path, ROOT / "client" / path.relative_to(tmp_path), shallow=False)
        for path in fresh
    )
