"""Memory, faults and the start-up check, on an emulated card that can be shrunk and broken."""

import gc
import logging

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nearvote_client import ResourceError, UnavailableError
from nearvote_kernels import DeviceFaultError, Queries, Rows, Space, metric_named, open_backend
from nearvote_kernels.cuda import source
from tests import hard_data, reference
from tests.conftest import serving


@pytest.fixture
def card(emulated):
    gc.collect()
    yield emulated.card
    emulated.card.total_bytes, emulated.card.error = 4 << 30, None


def new_backend(card, free_bytes=1 << 30):
    from nearvote_kernels.cuda.backend import CudaBackend

    card.total_bytes = card.used_bytes + free_bytes
    return CudaBackend(checked=False)


@pytest.mark.parametrize(
    ("n_values", "metric"),
    [(4, "euclidean"), (100, "euclidean"), (100, "cosine"), (100, "manhattan")],
)
def test_a_model_holds_its_rows_its_codes_and_little_more(card, n_values, metric):
    backend, before = new_backend(card, 128 << 20), card.used_bytes
    card.peak_bytes, free = 0, backend.device.free_bytes
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 30_000, n_values, 20)
    index = backend.build(Rows(values), Space(metric_named(metric), np.ones(n_values)))
    index.search(Queries(queries), 10)
    held, booked = card.used_bytes - before, free - backend.device.free_bytes
    code_bytes = 128 * (n_values == 100 and metric != "manhattan")
    assert held <= values.nbytes + 30_000 * (code_bytes + 24)
    assert held <= booked <= 1.01 * values.nbytes + 1.15 * 30_000 * (code_bytes + 48)
    assert card.peak_bytes - before <= held + backend.device.scratch_bytes
    del index
    assert (backend.device.free_bytes, card.used_bytes) == (free, before)


def test_when_only_the_codes_fit_rows_are_verified_from_the_host(card):
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 30_000, 256, 3)
    backend, before = new_backend(card, int(0.45 * values.nbytes)), card.used_bytes
    index = backend.build(Rows(values), Space(metric_named("cosine"), np.ones(256)))
    assert card.used_bytes - before < 0.3 * values.nbytes
    assert index.rows.values is not values, "the host keeps only the pinned copy"
    expected = reference.nearest(reference.keys(values, queries, "cosine"), 5)
    reference.assert_same_neighbors(index.search(Queries(queries), 5), expected)


def test_a_model_that_does_not_fit_is_refused_and_the_others_answer(card):
    with serving(new_backend(card, 8 << 20)) as client:
        small = client.fit("small", [0, 9], ["A", "B"], k=1)
        with pytest.raises(
            ResourceError, match=r"200,000 rows need 1\d\.\d MiB on the emulator.* 7\.0 MiB is free"
        ):
            client.fit("large", np.ones((200_000, 20), np.float32), np.zeros(200_000))
        assert small.predict([8]) == "B"


def test_a_fault_fails_calls_and_turns_health_to_not_serving(card, emulated):
    with (
        serving(new_backend(card)) as client,
        grpc.insecure_channel(client.server.address) as channel,
    ):
        model = client.fit("m", [0, 9], ["A", "B"], k=1)
        for card.error in (emulated.CUDARuntimeError(700), None):
            with pytest.raises(UnavailableError, match="has failed"):
                model.predict([8])
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
    assert status == health_pb2.HealthCheckResponse.NOT_SERVING


def plant(monkeypatch, file, right, wrong):
    read = source.read
    assert right in read(file)
    monkeypatch.setattr(
        source,
        "read",
        lambda name: read(name).replace(right, wrong) if name == file else read(name),
    )


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("screen_int8.cu", "rows[r].z, rows[r].w", "rows[r].w, rows[r].z"),
        (
            "screen_float.cu",
            "      __syncthreads();\n      if (first_query",
            "      if (first_query",
        ),
        (
            "key.cuh",
            "widen(load_value((const float*)values + at))",
            "(load_value((const float*)values + at) + 1e-30f) - 1e-30f",
        ),
    ],
    ids=["wrong fragment", "missing barrier", "flushed subnormals"],
)
def test_the_start_up_check_catches_a_wrong_kernel(
    emulated, monkeypatch, caplog, file, right, wrong
):
    plant(monkeypatch, file, right, wrong)
    with pytest.raises(DeviceFaultError, match="disagrees with the reference"):
        open_backend("cuda")
    with caplog.at_level(logging.ERROR):
        assert open_backend("auto").name == "cpu"
    assert "the GPU is not used" in caplog.text


def test_the_launcher_checks_what_cupy_does_not(cuda):
    import cupy

    resident = cuda.build(Rows(np.ones((2, 1))), Space(metric_named("euclidean"), [1])).resident
    kernel, lengths = resident.kernels["measure_rows"], cupy.empty(2, np.float64)
    for grid, arguments, error in [
        ((0,), (resident.table, lengths, 2), ValueError),
        ((1,), (resident.table, lengths), TypeError),
        ((1,), (resident.tree, lengths, 2), TypeError),
        ((1,), (resident.table, np.empty(2), 2), TypeError),
        ((1,), (resident.table, cupy.empty(2, np.float32), 2), TypeError),
        ((1,), (resident.table, cupy.empty(4, np.float64)[::2], 2), TypeError),
        ((1,), (resident.table, lengths, 2**63), OverflowError),
    ]:
        with pytest.raises(error):
            kernel(grid, *arguments)


def test_rows_past_two_billion_elements_are_addressed(cuda, emulated):
    """Untouched zeros take no memory, so the kernels can be shown a matrix that the emulator could not build."""
    from nearvote_kernels.cuda.launcher import Struct

    values = np.zeros((2**24 + 2, 128), np.float32)
    values[-1] = 3
    index = cuda.build(Rows(values[:1]), Space(metric_named("euclidean"), np.ones(128)))
    index.resident.table = Struct(
        "Table", **index.resident.table.values | {"values": emulated._wrap(values[:])}
    )
    assert index._key_matrix(Queries(np.ones((1, 128))), np.array([2**24, 2**24 + 1])).tolist() == [
        [128, 512]
    ]
