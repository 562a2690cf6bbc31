"""Memory, faults and the start-up check, on a software card that can be shrunk and broken."""

import gc
import logging
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from nearvote_client import ResourceError, UnavailableError
from nearvote_kernels import (
    METRIC_NAMES,
    DeviceFaultError,
    Filter,
    Live,
    Queries,
    Rows,
    Space,
    metric_named,
    open_backend,
)
from nearvote_kernels.cuda import source
from tests import hard_data, reference, softcard
from tests.conftest import serving
from tests.processes import environment


@pytest.fixture
def card(software_card):
    gc.collect()
    total_bytes = software_card.total_bytes
    yield software_card
    software_card.total_bytes = total_bytes
    software_card.error = None


def new_backend(card, free_bytes=1 << 30):
    from nearvote_kernels.cuda.backend import CudaBackend

    card.total_bytes = card.used_bytes + free_bytes
    return CudaBackend(checked=False)


def space_of(n_values, metric="euclidean"):
    return Space(metric_named(metric, p=3), np.ones(n_values))


@pytest.mark.parametrize(
    ("n_values", "metric"),
    [(4, "euclidean"), (100, "euclidean"), (100, "cosine"), (100, "manhattan")],
)
def test_a_model_holds_its_rows_its_codes_and_little_more(card, n_values, metric):
    n_rows = 280_000  # Enough that the rows' arrays are too large for the pool of small ones.
    backend = new_backend(card)
    before = card.peak_bytes = card.used_bytes
    free = backend.device.free_bytes
    values = hard_data.gaussian(np.random.default_rng(0), n_rows, n_values)
    index = backend.build(Rows(values), space_of(n_values, metric))
    held = card.used_bytes - before
    booked = free - backend.device.free_bytes
    code_bytes = 112 if n_values == 100 and metric != "manhattan" else 0
    assert held <= values.nbytes + n_rows * (code_bytes + 18)
    assert held <= booked <= values.nbytes + 1.15 * n_rows * (code_bytes + 28)
    assert card.peak_bytes - before == held, "a build takes no scratch on the card"
    del index
    assert backend.device.free_bytes == free
    assert card.used_bytes - before < 1 << 20


def test_searches_stay_within_their_scratch(card):
    backend = new_backend(card, 64 << 20)
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 5000, 16, 400)
    index = backend.build(Rows(values), space_of(16))
    before = card.peak_bytes = card.used_bytes
    found = index.search(Queries(queries), 5)
    assert 0 < card.peak_bytes - before <= 2 * backend.device.scratch_bytes
    reference.assert_same_neighbors(found, reference.nearest(reference.keys(values, queries), 5))


def test_when_only_the_codes_fit_rows_are_verified_from_the_host(card):
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 30_000, 256, 3)
    backend = new_backend(card, int(0.45 * values.nbytes))
    before = card.used_bytes
    index = backend.build(Rows(values), space_of(256, "cosine"))
    assert card.used_bytes - before < 0.3 * values.nbytes
    assert index.rows.values is not values, "the host keeps only the pinned copy"
    expected = reference.nearest(reference.keys(values, queries, "cosine"), 5)
    reference.assert_same_neighbors(index.search(Queries(queries), 5), expected)


def test_a_model_that_does_not_fit_is_refused_and_the_others_answer(card):
    message = r"200,000 rows need 1\d\.\d MiB on the software card.* 7\.0 MiB is free"
    with serving(new_backend(card, 8 << 20)) as client:
        small = client.fit("small", [0, 9], ["A", "B"], k=1)
        with pytest.raises(ResourceError, match=message):
            client.fit("large", np.ones((200_000, 20), np.float32), np.zeros(200_000))
        assert small.predict([8]) == "B"


def test_a_fault_fails_calls_and_turns_health_to_not_serving(card):
    with (
        serving(new_backend(card)) as client,
        grpc.insecure_channel(client.server.address) as channel,
    ):
        model = client.fit("m", [0, 9], ["A", "B"], k=1)
        for card.error in (700, None):
            with pytest.raises(UnavailableError, match="has failed"):
                model.predict([8])
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
    assert status == health_pb2.HealthCheckResponse.NOT_SERVING


def test_a_slow_build_holds_up_no_other_build_or_search(card, monkeypatch):
    from nearvote_kernels.cuda import resident

    backend = new_backend(card)
    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 3000, 20, 2)
    has_begun = threading.Event()
    may_end = threading.Event()
    count_copies = resident.count_copies

    def stall_if_large(rows):
        if len(rows) == len(values):
            has_begun.set()
            assert may_end.wait(60)
        return count_copies(rows)

    monkeypatch.setattr(resident, "count_copies", stall_if_large)
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(backend.build, Rows(values), space_of(20))
        assert has_begun.wait(60)
        found = backend.build(Rows(values[:500]), space_of(20)).search(Queries(queries), 3)
        assert not slow.done()
        may_end.set()
        slow.result()
    expected = reference.nearest(reference.keys(values[:500], queries), 3)
    reference.assert_same_neighbors(found, expected)


def test_an_interrupted_search_leaves_its_lane_usable(card, monkeypatch):
    from nearvote_kernels.cuda.batch import BatchMemory

    def interrupt(*_):
        raise KeyboardInterrupt

    values, queries = hard_data.rows_and_queries(hard_data.gaussian, 3000, 20, 4)
    index = new_backend(card).build(Rows(values), space_of(20))
    with monkeypatch.context() as patch:
        patch.setattr(BatchMemory, "receive", interrupt)
        for _ in range(3):
            waits = softcard.counts["waits"]
            with pytest.raises(KeyboardInterrupt):
                index.search(Queries(queries[::-1]), 7)
            assert softcard.counts["waits"] == waits + 1
    expected = reference.nearest(reference.keys(values, queries), 3)
    reference.assert_same_neighbors(index.search(Queries(queries), 3), expected)


def test_nothing_compiles_after_the_backend_opens(cuda, software_card):
    before = softcard.counts["modules"]
    generator = np.random.default_rng(0)
    for metric in METRIC_NAMES:
        for dtype, n_values in ((np.float32, 3), (np.float64, 40)):
            values = generator.standard_normal((5000, n_values)).astype(dtype)
            tags = generator.integers(500, size=(5000, 1))
            index = cuda.build(Rows(values, tags=tags), space_of(n_values, metric))
            filtered = Queries(values[:3], filter=Filter.of(tags[:3], tags[:3]))
            index.search(filtered, 2, Live(tags[:, 0] > 9))
            index.search(Queries(values[:2]), 200)
            index.key_matrix(Queries(values[:2]), np.arange(9))
    assert softcard.counts["modules"] == before


def test_a_cold_start_loads_only_the_projects_modules(software_card, card_in_children):
    code = "import nearvote_kernels as n, tests.softcard as s; n.open_backend('cuda');"
    code += "print(s.counts['modules'])"
    output = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    assert int(output) == 1 + 2 * len(METRIC_NAMES)


def test_without_nvrtc_auto_says_why_and_uses_the_cpu(card, monkeypatch, caplog):
    import cupy
    from cuda.pathfinder import DynamicLibNotFoundError

    def fail():
        raise DynamicLibNotFoundError('Failure finding "libnvrtc.so"')

    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", fail)
    with caplog.at_level(logging.INFO):
        assert open_backend("auto").name == "cpu"
    assert "libnvrtc.so" in caplog.text


PLANTED = {
    "wrong fragment": ("screen_mma.cu", "row.z, row.w", "row.w, row.z"),
    "wrong operand": ("ptx.cuh", '"r"(b0), "r"(b1)', '"r"(b1), "r"(b0)'),
    "wrong row": ("screen_int8.cuh", "lane % 4 * 2 + i % 2", "lane % 4 * 2 + 1 - i % 2"),
    "missing barrier": (
        "screen_float.cu",
        "      __syncthreads();\n      if (first_query",
        "      if (first_query",
    ),
    "flushed subnormals": ("ptx.cuh", "cvt.f64.f32", "cvt.ftz.f64.f32"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_the_start_up_check_catches_a_wrong_kernel(card, monkeypatch, caplog, bug):
    file, right, wrong = PLANTED[bug]
    read = source.read
    assert right in read(file)
    monkeypatch.setattr(
        source, "read", lambda name: read(name).replace(right, wrong if name == file else right)
    )
    # Only what the check reaches before it fails is then compiled.
    monkeypatch.setattr("nearvote_kernels.cuda.device.Device.compile", lambda *_: None)
    with pytest.raises((DeviceFaultError, softcard.KernelError)) as raised:
        open_backend("cuda")
    if raised.type is DeviceFaultError:
        assert "disagrees with the reference" in str(raised.value)
        with caplog.at_level(logging.ERROR):
            assert open_backend("auto").name == "cpu"
        assert "the GPU is not used" in caplog.text


def test_the_launcher_checks_what_the_driver_does_not(cuda):
    import cupy

    from nearvote_kernels.cuda.launcher import zeroed
    from nearvote_kernels.cuda.memory import upload

    kernel = cuda.build(Rows(np.ones((2, 1))), space_of(1)).resident.kernels["key_matrix"]
    table = zeroed("Table")
    batch = zeroed("Batch")
    rows = upload(np.zeros(2, np.int32))
    keys = upload(np.zeros(2))
    stream = cupy.cuda.Stream()
    assert kernel.bind(stream, (1, 1), table, batch, rows, 2, keys).name == "key_matrix"
    for grid, arguments, error in [
        ((0, 1), (table, batch, rows, 2, keys), ValueError),
        ((1, 65_536), (table, batch, rows, 2, keys), ValueError),
        ((1, 1), (table, batch, rows, 2), TypeError),
        ((1, 1), (batch, table, rows, 2, keys), TypeError),
        ((1, 1), (table, batch, np.zeros(2, np.int32), 2, keys), TypeError),
        ((1, 1), (table, batch, keys, 2, keys), TypeError),
        ((1, 1), (table, batch, rows, 2**31, keys), struct.error),
    ]:
        with pytest.raises(error):
            kernel.bind(stream, grid, *arguments)


def test_rows_past_two_billion_elements_are_addressed(card):
    """Untouched memory is free, so kernels can be shown a matrix that is too slow to build."""
    from nearvote_kernels.cuda.launcher import Struct
    from nearvote_kernels.cuda.memory import Spec, allocate, copy_to

    index = new_backend(card, 16 << 30).build(Rows(np.ones((1, 128), np.float32)), space_of(128))
    values = allocate(Spec((2**24 + 2, 128), np.float32))
    copy_to(values.address + 2**24 * 512, np.array([[0] * 128, [3] * 128], np.float32))
    index.resident.table = Struct("Table", **index.resident.table.values | {"values": values})
    keys = index._key_matrix(Queries(np.ones((1, 128))), np.array([2**24, 2**24 + 1]))
    assert keys.tolist() == [[128, 512]]
