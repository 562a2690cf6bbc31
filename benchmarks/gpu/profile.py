"""Where a search's time goes on the card."""

import statistics
from collections import Counter
from itertools import pairwise
from unittest import mock

import cupy
from cupy.cuda import runtime

from nearvote_kernels import Index, Queries
from nearvote_kernels.cuda.program import Program


def device_profile(index: Index, queries: Queries, k: int) -> dict:
    """Return milliseconds on the card: in all, and by kernel. No two batches overlap."""
    total = 0.0
    by_kernel = Counter()
    start = Program.start

    def start_timed(program: Program) -> None:
        nonlocal total
        stream = program.memory.stream
        # A program may be run again. These runs keep the card busy while the host gets ahead.
        start(program)
        start(program)
        whole = [stream.record()]
        start(program)
        whole.append(stream.record())
        events = [stream.record()]
        for launch in program.launches:
            launch.start()
            events.append(stream.record())
        stream.synchronize()
        total += cupy.cuda.get_elapsed_time(*whole)
        for launch, pair in zip(program.launches, pairwise(events), strict=True):
            by_kernel[launch.name] += cupy.cuda.get_elapsed_time(*pair)

    with (
        mock.patch.object(Program, "start", start_timed),
        mock.patch("nearvote_kernels.cuda.index.N_LANES", 1),
    ):
        found = index.search(queries, k)
    return {"device_ms": total, "kernel_ms": by_kernel, "verified": found.verified.mean()}


def copy_bytes_per_ms(n_bytes: int) -> float:
    """Return the card's bandwidth, counting the bytes that a copy reads and writes."""
    stream = cupy.cuda.Stream()
    source = cupy.cuda.Memory(n_bytes)
    target = cupy.cuda.Memory(n_bytes)
    events = [stream.record()]
    for _ in range(7):
        kind = runtime.memcpyDeviceToDevice
        runtime.memcpyAsync(target.ptr, source.ptr, n_bytes, kind, stream.ptr)
        events.append(stream.record())
    stream.synchronize()
    times = [cupy.cuda.get_elapsed_time(*pair) for pair in pairwise(events)]
    return 2 * n_bytes / statistics.median(times)
