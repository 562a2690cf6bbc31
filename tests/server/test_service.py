"""The contract on the wire: chunks, limits, health, and callers with no client library."""

import filecmp
import subprocess
import sys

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
    ResourceError,
    UnavailableError,
    requests,
)
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.v1.service_pb2_grpc import NearVoteStub
from tests.conftest import backend_named, eventually, serving
from tests.processes import ROOT

X = np.arange(20.0).reshape(10, 2)
Y = list("ababababab")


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


def test_an_upload_with_no_last_message_changes_nothing(client, stub):
    (message,) = requests.fit("m", [(X, Y)], {})
    message.last = False
    with pytest.raises(grpc.RpcError, match="nothing was changed"):
        stub.Fit(iter([message]))
    assert client.models() == []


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


def test_the_stubs_match_the_contract(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto" / "generate.py", tmp_path], check=True)
    fresh = list(tmp_path.rglob("*.py*"))
    assert len(fresh) == 9
    assert all(
        filecmp.cmp(path, ROOT / "client" / path.relative_to(tmp_path), shallow=False)
        for path in fresh
    )
