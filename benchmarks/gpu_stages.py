"""The stages of `make gpu-check` that run kernels. Each prints one JSON line a result, so a timeout loses none."""

import json
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np

from nearvote_kernels import Queries, Rows, Space, metric_named, open_backend
from tests import emulator

from .gpu_peers import build_peers
from .timing import race, seconds
from .truth import Truth
from .workloads import gaussian

IS_REHEARSAL = "--rehearse" in sys.argv
_SHAPES = ((1_000_000, 128), (10_000_000, 96), (1_000_000, 768), (10_000_000, 16))
_CHECKED = 64
"""How many queries of a batch are checked against the float64 brute force."""


def sized(full: int, tiny: int) -> int:
    return tiny if IS_REHEARSAL else full


def report(measure: str, result: str, is_met: bool | None = None, **details: object) -> None:
    print(json.dumps({"measure": measure, "result": result, "met": is_met, **details}), flush=True)


def build(rows: np.ndarray) -> object:
    from nearvote_kernels.cuda.backend import CudaBackend

    return CudaBackend(checked=False).build(
        Rows(rows), Space(metric_named("euclidean"), np.ones(rows.shape[1]))
    )


def small_shapes() -> None:
    """The start-up check launches every kernel, which makes it the job for compute-sanitizer."""
    report("Start-up check", open_backend("cuda").description, True)


def huge() -> None:
    block, queries = gaussian(sized(1_000_000, 100), 128, 4)
    rows = np.concatenate([block + np.float32(shift / 8) for shift in range(17)])
    queries = np.concatenate([queries, rows[-4:] + np.float32(0.01)])
    wrong = Truth(rows, queries, 10).count_wrong(build(rows).search(Queries(queries), 10).rows)
    report(f"{rows.size:,} elements", f"{wrong} wrong", wrong == 0)
    assert wrong == 0


def timed_on_device(work: Callable[[], object]) -> tuple[object, object]:
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    start.record()
    work()
    end.record()
    return start, end


def milliseconds(events: tuple[object, object]) -> float:
    import cupy

    events[1].synchronize()
    return cupy.cuda.get_elapsed_time(*events)


def profile(index: object, search: Callable[[], object]) -> Counter:
    """Milliseconds on the device, by kernel. It uses one stream, so that no two kernels overlap."""
    launches, totals = [], Counter()

    def recorded(name: str, kernel: Callable, *arguments: object, **options: object) -> None:
        launches.append((name, timed_on_device(partial(kernel, *arguments, **options))))

    kernels = index.resident.kernels
    recording = {name: partial(recorded, name, kernel) for name, kernel in kernels.items()}
    with mock.patch.dict(kernels, recording), mock.patch("nearvote_kernels.cuda.index.N_LANES", 1):
        search()
    for name, events in launches:
        totals[name] += milliseconds(events)
    return totals


def copy_bytes_per_ms() -> float:
    import cupy

    source, target = (cupy.zeros(sized(1 << 28, 16), np.float32) for _ in range(2))
    taken = statistics.median(
        milliseconds(timed_on_device(lambda: target.__setitem__(..., source))) for _ in range(5)
    )
    return 8 * source.size / taken


def compare(
    name: str, index: object, peers: dict, queries: np.ndarray, k: int, truth: Truth
) -> Counter:
    searches = {"nearvote": lambda batch, k: index.search(Queries(batch), k).rows} | peers
    wrong, failures = {}, {}
    for contestant, search in searches.items():
        try:
            wrong[contestant] = truth.count_wrong(search(queries, k)[:_CHECKED])
        except Exception as error:
            if contestant == "nearvote":
                raise
            failures[contestant] = repr(error)[:200]
    running = {contestant: partial(searches[contestant], k=k) for contestant in wrong}
    times = race(running, [queries] * sized(60, 1), rounds=sized(2, 1), settle=0)
    rivals = {peer: times[peer] for peer in ("torch", "FlashLib", "FlashLib CuTe") if peer in times}
    speedup = min(rivals.values(), default=0) / times["nearvote"]
    # A peer that refuses a shape has lost it, but one that is not installed has not been beaten.
    is_met = speedup >= 2 and "FlashLib" in peers and wrong["nearvote"] == 0
    kernels = profile(index, partial(running["nearvote"], queries))
    others = "; ".join(f"{peer} {1e3 * times[peer]:.3g} ms, {wrong[peer]} wrong" for peer in wrong)
    result = f"{speedup:.1f}× ({others})" if rivals else f"no peer ran ({others})"
    report(
        f"{name}, {len(queries):,} queries, k = {k:,}",
        result,
        is_met,
        seconds=times,
        wrong=wrong,
        failures=failures,
        kernel_ms=kernels,
    )
    assert wrong["nearvote"] == 0
    return kernels


def speed() -> None:
    bandwidth, many = copy_bytes_per_ms(), sized(10_000, 65)
    for n_rows, n_values in _SHAPES:
        rows, queries = gaussian(sized(n_rows, 150), n_values, many)
        name, index, peers = f"{len(rows):,} × {n_values}", build(rows), build_peers(rows)
        truth = Truth(rows, queries[:_CHECKED], 10)
        on_device = {
            size: compare(name, index, peers, queries[:size], 10, truth).total()
            for size in (1, 64, many)
        }
        if n_values == 96:
            share = rows.size / on_device[1] / bandwidth
            report(f"{name}, one query, share of copy bandwidth", f"{share:.0%}", share >= 0.7)
        if n_values == 128:
            report(
                f"{name}, {many:,} queries on the device",
                f"{on_device[many]:.2f} ms",
                on_device[many] <= 6,
            )
            truth = Truth(rows, queries[:_CHECKED], large_k := sized(1000, 100))
            for size in (1, 64, many):
                compare(name, index, peers, queries[:size], large_k, truth)


def service() -> None:
    from nearvote_client import Client
    from tests.processes import NEARVOTE, server_process

    emulated = [
        sys.executable,
        "-c",
        "from tests import emulator; emulator.install(); import nearvote.__main__",
    ]
    rows, queries = gaussian(sized(1_000_000, 150), 128, sized(200_000, 70))
    with (
        server_process(
            "--in-memory", "--backend", "cuda", command=emulated if IS_REHEARSAL else NEARVOTE
        ) as server,
        Client(server.address) as client,
    ):
        model = client.fit("m", rows, np.arange(len(rows)) % 10, k=10)
        wrong = Truth(rows, queries[:_CHECKED], 10).count_wrong(
            model.kneighbors(queries[:_CHECKED])[1]
        )
        report("gRPC, wrong neighbours", str(wrong), wrong == 0)
        assert wrong == 0
        batches = np.array_split(queries, sized(100, 2))
        rate = len(queries) / seconds(lambda: list(model.predict_stream(batches)))
        report("gRPC, streamed rows a second", f"{rate:,.0f}", rate >= 300_000)
        median = statistics.median(
            seconds(partial(model.predict, query)) for query in queries[: sized(1000, 3)]
        )
        report("gRPC, one row at p50", f"{1e3 * median:.2f} ms", median < 1.5e-3)


if __name__ == "__main__":
    if IS_REHEARSAL:
        emulator.install()
    {stage.__name__: stage for stage in (small_shapes, huge, speed, service)}[sys.argv[1]]()
