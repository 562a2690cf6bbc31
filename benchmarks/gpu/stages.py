"""The stages of `make gpu-check` that need no peer.

Each prints one line of JSON a result, so a stage that is stopped loses none that it had.
"""

import json
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from nearvote_kernels import Queries, open_backend
from tests import softcard
from tests.gpu_buffers import separate_buffers

from ..timing import seconds
from ..truth import Truth
from ..workloads import gaussian
from .contestant import N_CHECKED, build_index
from .processes import Child


def sized(full: int, tiny: int) -> int:
    return tiny if softcard.is_installed() else full


def report(measure: str, result: str, is_met: bool | None = None, **details: object) -> None:
    print(json.dumps({"measure": measure, "result": result, "met": is_met, **details}), flush=True)


def check_exact(measure: str, truth: Truth, found: np.ndarray) -> None:
    wrong = truth.count_wrong(found)
    report(measure, f"{wrong} wrong", wrong == 0)
    assert wrong == 0


def bandwidth() -> None:
    from .profile import copy_bytes_per_ms

    rate = copy_bytes_per_ms(sized(1 << 30, 1 << 10))
    report("Copy bandwidth", f"{rate / 1e9:.2f} TB/s", bytes_per_ms=rate)


def every_kernel() -> None:
    """The job for compute-sanitizer: the start-up check, then a search of several stages."""
    separate_buffers()
    open_backend("cuda")
    rows, queries = gaussian(sized(150_000, 3000), 136, 200)
    index = build_index(rows)
    truth = Truth(rows, queries[:N_CHECKED], 10)
    for size in (1, 200):
        assert truth.count_wrong(index.search(Queries(queries[:size]), 10).rows[:N_CHECKED]) == 0


def huge() -> None:
    block, queries = gaussian(sized(1_000_000, 100), 128, 4)
    rows = np.concatenate([block + np.float32(shift / 8) for shift in range(17)])
    queries = np.concatenate([queries, rows[-4:] + np.float32(0.01)])
    found = build_index(rows).search(Queries(queries), 10).rows
    check_exact(f"{rows.size:,} elements", Truth(rows, queries, 10), found)


def one_search() -> None:
    """The job for Nsight Compute. Its arguments: the data's folder, k and the batch size."""
    folder, k, size = Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
    index = build_index(np.load(folder / "rows.npy", mmap_mode="c"))
    index.search(Queries(np.load(folder / "queries.npy")[:size]), k)


def server() -> None:
    from tests.conftest import serving

    with serving("cuda") as client:
        print("serving", client.server.address, flush=True)
        sys.stdin.readline()


def service() -> None:
    from nearvote_client import Client

    child = Child([sys.executable, "-m", __spec__.name, "server"])
    rows, queries = gaussian(sized(1_000_000, 150), 128, sized(400_000, 70))
    truth = Truth(rows, queries[:N_CHECKED], 10)
    lines = child.lines(time.monotonic() + 240)
    address = next((line.split()[1] for line in lines if line.startswith("serving ")), None)
    assert address, child.log
    with Client(address) as client:
        start = time.perf_counter()
        model = client.fit("m", rows, np.arange(len(rows)) % 10, k=10)
        report("gRPC, fit", f"{time.perf_counter() - start:.1f} s")
        check_exact("gRPC, neighbours", truth, model.kneighbors(queries[:N_CHECKED])[1])
        batches = np.array_split(queries, sized(200, 2))
        rate = len(queries) / seconds(lambda: list(model.predict_stream(batches)))
        report("gRPC, streamed rows a second", f"{rate:,.0f}", rate >= 300_000)
        times = [seconds(partial(model.predict, query)) for query in queries[: sized(1000, 3)]]
        median = statistics.median(times)
        report("gRPC, one row at p50", f"{1e3 * median:.2f} ms", median < 1.5e-3)
    child.stop()


if __name__ == "__main__":
    stages = (bandwidth, every_kernel, huge, one_search, server, service)
    {stage.__name__: stage for stage in stages}[sys.argv[1]]()
