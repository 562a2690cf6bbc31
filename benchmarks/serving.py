"""The server under load, beside plain_server.py: `python -m benchmarks.serving`. Linux only."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from nearvote_client import Client, Model
from nearvote_client.loadtest import Load, requests_for, run
from nearvote_client.transport.connection import Connection, method_path
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import read_array
from tests.processes import server_process

from .plain_server import K, labelled_rows
from .report import publish, verdict
from .timing import markdown_table

TARGETS = {(1_000_000, 128): (8, 30, 2.5), (300_000, 9): (2, 3, 10)}
_BULK_ROWS = 2000


@contextmanager
def plain_server(shape: tuple[int, int]) -> Iterator[Connection]:
    command = [sys.executable, "-m", "benchmarks.plain_server", *map(str, shape)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Connection(process.stdout.readline().strip(), retry=False)


def agreement(peer: Connection, model: Model, queries: np.ndarray) -> float:
    with peer.channel() as channel:
        answer = channel.unary_unary(method_path("Predict"))(
            requests_for(model, 500, source=queries)[0][0]
        )
    return np.mean(
        read_array(pb.Answer.FromString(answer).predictions.columns[0].values)
        == model.predict(queries[:500])
    )


def compare(
    servers: list[Connection], model: Model, queries: np.ndarray, targets: tuple[float, ...]
) -> list[list[str]]:
    lines = []
    cases = (
        ("One caller, p50", 1, Load(2, 1), "p50_ms", "{:.2f} ms"),
        ("32 callers", 1, Load(3, 32, timeout=60), "calls_per_second", "{:,.0f} calls/s"),
        (
            "Bulk",
            _BULK_ROWS,
            Load(3, 2, stream=True, timeout=120),
            "rows_per_second",
            "{:,.0f} rows/s",
        ),
    )
    for (name, n_rows, load, figure, form), target in zip(cases, targets, strict=True):
        requests = requests_for(model, n_rows, source=queries)
        rounds = [
            [run(server, requests, load).summary(n_rows) for server in servers] for _ in range(3)
        ]
        assert not any(summary["error_share"] for summaries in rounds for summary in summaries)
        ours, theirs = (
            statistics.median(summary[figure] for summary in own)
            for own in zip(*rounds, strict=True)
        )
        ratio = theirs / ours if figure == "p50_ms" else ours / theirs
        cells = (
            form.format(theirs),
            form.format(ours),
            f"**{ratio:.1f}×**",
            f"{target}×, {verdict(ratio >= target)}",
        )
        lines.append([name, *cells])
    return lines


def seconds_until_idle(process: subprocess.Popen) -> float:
    def busy_seconds() -> float:
        return sum(
            map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])
        ) / os.sysconf("SC_CLK_TCK")

    start = time.perf_counter()
    while True:
        before = busy_seconds()
        since = time.perf_counter()
        time.sleep(0.2)
        if busy_seconds() - before < 0.03:
            return since - start


def overloaded(
    server: Connection, process: subprocess.Popen, model: Model, queries: np.ndarray
) -> list[list[str]]:
    lines = []
    for n_rows in (1, 16):
        requests = requests_for(model, n_rows, source=queries)
        peak = max(
            run(server, requests, Load(3, callers)).summary()["calls_per_second"]
            for callers in (32, 128)
        )
        tally = run(server, requests, Load(6, 256, timeout=0.2))
        idle = seconds_until_idle(process)
        summary = tally.summary()
        share = summary["calls_per_second"] / peak
        late = tally.errors["DEADLINE_EXCEEDED"]
        result = f"{share:.0%} of peak in time;"
        result += f" {tally.errors['RESOURCE_EXHAUSTED']:,} refused, {late:,} late"
        if tally.failed:
            result += f", errors in {summary['error_p50_ms']:.0f} ms at p50"
        is_met = share >= 0.7 and late < 0.05 * summary["calls"]
        name = f"256 callers of {n_rows} row{'s' if n_rows > 1 else ''}, 200 ms deadline"
        lines += [
            [name, result, "70%, and under 5% late", verdict(is_met)],
            ["Idle after it", f"{idle:.1f} s", "1 s", verdict(idle <= 1)],
        ]
    return lines


def beside_bulk(server: Connection, model: Model, queries: np.ndarray) -> list[str]:
    one, many = (requests_for(model, n_rows, source=queries) for n_rows in (1, _BULK_ROWS))
    with ThreadPoolExecutor(1) as pool:
        bulk = pool.submit(run, server, many, Load(12, 2, stream=True, timeout=120, processes=2))
        time.sleep(1.5)
        p99 = run(server, one, Load(10, 64, rate=30)).summary()["p99_ms"]
    result = (
        f"{p99:.0f} ms, beside {bulk.result().summary(_BULK_ROWS)['rows_per_second']:,.0f} rows/s"
    )
    return ["p99 of 30 calls a second beside a bulk job", result, "50 ms", verdict(p99 <= 50)]


def main() -> None:
    compared = []
    stressed = []
    agreed = []
    for shape, targets in TARGETS.items():
        rows, labels, queries = labelled_rows(*shape)
        with (
            server_process("--in-memory", "--backend", "cpu") as process,
            Client(process.address) as client,
        ):
            model = client.fit("m", rows, labels, k=K)
            ours = Connection(process.address, retry=False)
            with plain_server(shape) as peer:
                agreed.append(agreement(peer, model, queries))
                compared += [
                    [f"{shape[0]:,} × {shape[1]}", *line]
                    for line in compare([ours, peer], model, queries, targets)
                ]
            if not stressed:
                stressed = [
                    *overloaded(ours, process, model, queries),
                    beside_bulk(ours, model, queries),
                ]
    text = markdown_table(
        ["Data", "Load", "grpcio and Faiss", "nearvote", "Speed-up", "Target"], compared
    )
    text += f"\n\nThe two agree on {min(agreed):.1%} of 500 predictions.\n\n"
    text += markdown_table(["1M × 128", "Result", "Target", ""], stressed)
    publish("serving", text)
    print(text)


if __name__ == "__main__":
    main()
