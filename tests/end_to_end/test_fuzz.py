"""Valid requests, spoiled at random, must get an answer or a clean refusal.

`FUZZ_ROUNDS` sets how many.
"""

import contextlib
import datetime
import math
import os
import random
from collections import Counter

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor

from nearvote_client import Range, Stored, requests
from nearvote_client.transport.connection import method_path
from nearvote_client.v1 import inference_pb2 as oip
from nearvote_client.v1 import service_pb2 as pb

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 250))
DAYS = [datetime.date(2024, 1, 1 + i) for i in range(12)]
X = {"n": np.arange(12) / 2, "c": list("abc") * 4, "v": np.arange(24.0).reshape(12, 2), "d": DAYS}
Y = {"kind": list("xy") * 6, "amount": np.arange(12) / 3}
ATTRIBUTES = {"day": np.arange(12)}
ODD = {
    int: [0, 1, -1, 2, 3, 5, 6, 12, 24, 2**20, 2**31, 2**62, -(2**63)],
    float: [0, -1, 0.5, 1e308, 1e-320, math.inf, math.nan],
    str: [
        "",
        "n",
        "c",
        "kind",
        "amount",
        "day",
        "0",
        "\0",
        "é" * 300,
        "gower",
        "cosine",
        "classify",
        "regress",
        "BYTES",
    ],
    bytes: [b"", b"\xff" * 48, b"\xff" * 96, b"\x7f" * 96, bytes(96), bytes(12)],
    bool: [False, True],
}


def first_message(batch):
    return next(iter(batch))


def seeds(model):
    build = requests.ModelRequests(model.info())
    batch = [(X, Y, np.arange(12), ATTRIBUTES, np.ones(12))]
    fit = next(requests.fit("other", batch, {"replace": True, "feature_weights": {"n": 2}, "k": 3}))
    plain = pb.Query(model="m", with_neighbors=True, with_probabilities=True, coverage=0.5)
    plain.rows.add().fields.update({"n": 1, "c": "a", "v": [1, 2], "d": "2024-01-01"})
    infer = oip.ModelInferRequest(model_name="m", raw_input_contents=[bytes(80)])
    infer.inputs.add(name="x", datatype="FP64", shape=[2, 5])
    distances = pb.DistancesRequest()
    for part in build.distances(X, [1, 2]):
        distances.MergeFrom(part)
    return {
        "Fit": [fit],
        "Upsert": [next(build.upsert(batch, None))],
        "Delete": [next(build.delete([99, 98], None))],
        "Configure": [build.configure(None, {"k": 3, "scale": "robust"})],
        "Predict": [
            plain,
            first_message(
                build.queries(
                    X, {"k": 3, "explain": "", "where": {"day": Range(at_most=7)}, "radius": 9}
                )
            ),
            first_message(
                build.queries(
                    Stored([1, 2]), {"quantiles": [0.5], "novelty": True, "class_weights": {"x": 2}}
                )
            ),
        ],
        "NeighborsStream": [first_message(build.queries(X, {"k": 2}))],
        "Distances": [distances],
        "GetRows": [build.rows([1], 0, 0), build.rows(None, 3, 1)],
        "Tune": [next(build.tune({"k": [1, 2], "folds": 3, "metrics": ["manhattan"]}))],
        "Evaluate": [
            next(build.assess({"held_out": (X, Y)}, {})),
            next(build.assess({"past": "day"}, {})),
        ],
        "ModelInfer": [infer],
    }


def spoil(message, chance):
    """Changes one field, somewhere inside."""
    present = [field for field, _ in message.ListFields()]
    field = chance.choice(
        present if present and chance.random() < 0.8 else message.DESCRIPTOR.fields
    )
    value = getattr(message, field.name)
    if chance.random() < 0.1 or (field.message_type and field.message_type.GetOptions().map_entry):
        message.ClearField(field.name)
    elif field.message_type:
        is_list = hasattr(value, "add")
        spoil(
            (chance.choice(value) if value and chance.random() < 0.9 else value.add())
            if is_list
            else value,
            chance,
        )
    else:
        kinds = {
            FieldDescriptor.TYPE_STRING: str,
            FieldDescriptor.TYPE_BYTES: bytes,
            FieldDescriptor.TYPE_BOOL: bool,
        }
        odd = chance.choice(
            ODD[(kinds | {FieldDescriptor.TYPE_DOUBLE: float}).get(field.type, int)]
        )
        with contextlib.suppress(ValueError):  # It does not fit the field.
            if not hasattr(value, "append"):
                setattr(message, field.name, odd)
            elif value and chance.random() < 0.7:
                value[chance.randrange(len(value))] = odd
            else:
                value.append(odd)


def spoiled(seed, chance):
    message = type(seed).FromString(seed.SerializeToString())
    for _ in range(chance.randrange(4)):
        spoil(message, chance)
    for part in (message, getattr(message, "header", None)):
        if hasattr(part, "request_id"):
            part.request_id = ""
    content = bytearray(message.SerializeToString())
    for _ in range(chance.choice([0, 0, 1, 3]) if content else 0):
        content[chance.randrange(len(content))] = chance.randrange(256)
    return bytes(
        content[: chance.randrange(len(content) + 1)] if chance.random() < 0.05 else content
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_spoiled_requests_are_refused_cleanly(client, caplog):
    model = client.fit("m", X, Y, attributes=ATTRIBUTES, row_weights=np.ones(12))
    chance = random.Random(0)
    codes = Counter()
    unclean = set()
    with grpc.insecure_channel(client.server.address) as channel:
        for method, messages in seeds(model).items():
            client.fit("m", X, Y, attributes=ATTRIBUTES, row_weights=np.ones(12), replace=True)
            path = (
                "/inference.GRPCInferenceService/ModelInfer"
                if method == "ModelInfer"
                else method_path(method)
            )
            for _ in range(ROUNDS):
                call = channel.unary_stream(path)(
                    spoiled(chance.choice(messages), chance), timeout=60
                )
                with contextlib.suppress(grpc.RpcError):
                    list(call)
                codes[call.code().name] += 1
                # A spoiled name, or a fit that has lost `replace`, is still a well-formed request.
                if call.code().name not in (
                    "OK",
                    "INVALID_ARGUMENT",
                    "NOT_FOUND",
                    "ALREADY_EXISTS",
                ):
                    unclean.add((method, call.details()))
    assert not unclean, {getattr(record, "traceback", "")[-500:] for record in caplog.records}
    assert min(codes["OK"], codes["INVALID_ARGUMENT"]) > ROUNDS
