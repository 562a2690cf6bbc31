"""Durable writes and restarts, through gRPC.

Run it on Linux with `python -m benchmarks.live [MILLIONS OF ROWS]`.
"""

import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from nearvote_client import Client, Model
from tests.processes import server_process

from .report import publish, verdict
from .timing import markdown_table, readable, seconds
from .workloads import gaussian

_STEADY_WRITES = 20
"""A second. Each replaces a random row, so every purge has files to rewrite."""
_CONSTANT_BYTES = 200e6


def memory(process: object) -> tuple[int, int]:
    """(Peak, present) resident bytes."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return tuple(
        1024 * int(re.search(rf"{name}:\s+(\d+)", status)[1]) for name in ("VmHWM", "VmRSS")
    )


def repeat(call: Callable[[], object], duration: float, interval: float = 0) -> list[float]:
    deadline = time.perf_counter() + duration
    times = []
    while time.perf_counter() < deadline:
        times.append(seconds(call))
        time.sleep(max(0, interval - times[-1]))
    return times


def write_rate(upsert: Callable[[], object], n_writers: int) -> float:
    with ThreadPoolExecutor(n_writers) as pool:
        start = time.perf_counter()
        count = sum(pool.map(lambda _: len(repeat(upsert, 3)), range(n_writers)))
        return count / (time.perf_counter() - start)


def memory_line(when: str, peak: int, steady: int) -> list[str]:
    result = f"{peak / steady:.2f}× of {steady / 1e9:.2f} GB"
    return [
        f"Peak memory during {when}",
        result,
        "1.3× + 0.2 GB",
        verdict(peak <= 1.3 * steady + _CONSTANT_BYTES),
    ]


def while_serving(model: Model, n_rows: int, queries: np.ndarray) -> list[list[str]]:
    generator = np.random.default_rng(0)

    def upsert() -> None:
        model.upsert(
            queries[generator.integers(len(queries), size=1)],
            [1],
            ids=generator.integers(n_rows, size=1),
        )

    idle = np.quantile(repeat(lambda: model.predict(queries[0]), 6), 0.99)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(repeat, upsert, 15, 1 / _STEADY_WRITES)
        busy = np.quantile(repeat(lambda: model.predict(queries[0]), 15), 0.99)
        one_write = np.median(writer.result())
    alone = write_rate(upsert, 1)
    together = write_rate(upsert, 32)
    return [
        [
            "One-row upsert, alone and beside queries",
            f"{readable(1 / alone)}, {readable(one_write)}",
            "",
            "",
        ],
        [
            "32 writers against one",
            f"{together / alone:.1f}× ({together:,.0f} a second)",
            "10×",
            verdict(together >= 10 * alone),
        ],
        [
            f"Query p99 during {_STEADY_WRITES} writes a second and compaction",
            f"{busy / idle:.2f}× of {readable(idle)}",
            "2×",
            verdict(busy <= 2 * idle),
        ],
    ]


def main(millions: int) -> None:
    n_rows = millions * 1_000_000
    with tempfile.TemporaryDirectory() as folder:
        options = "--data-dir", folder, "--backend", "cpu"
        with server_process(*options) as server, Client(server.address) as client:
            rows, queries = gaussian(n_rows, 128, 1000)
            rate = n_rows / seconds(partial(client.fit, "m", rows, np.arange(n_rows) % 10, k=10))
            del rows
            lines = [
                [
                    "Durable upload, rows a second",
                    f"{rate:,.0f}",
                    "300,000",
                    verdict(rate >= 300_000),
                ]
            ]
            time.sleep(1)
            lines.append(memory_line("upload", *memory(server)))
            lines += while_serving(model := client.model("m"), n_rows, queries)
            before = model.kneighbors(queries[:20])
        start = time.perf_counter()
        with server_process(*options) as server, Client(server.address) as client:
            ready = time.perf_counter() - start
            limit = 5 * millions
            lines.append(
                ["Restart to ready", readable(ready), f"{limit} s", verdict(ready <= limit)]
            )
            time.sleep(1)
            lines.append(memory_line("restart", *memory(server)))
            assert np.array_equal(client.model("m").kneighbors(queries[:20]), before), (
                "a restart changed the answers"
            )
    publish(
        f"live {millions}M",
        text := markdown_table([f"{millions}M × 128", "Result", "Target", ""], lines),
    )
    print(text)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
