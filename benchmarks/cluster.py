"""What sharding costs and gains: `python -m benchmarks.cluster`. Linux only."""

import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from nearvote_client import Client, Model
from tests.processes import server_process

from .report import publish, verdict
from .timing import markdown_table, race, readable
from .workloads import gaussian

_ROWS = 1_000_000


@contextmanager
def served(*options: str, threads: int) -> Iterator[Client]:
    """The workers share the threads out."""
    with (
        tempfile.TemporaryDirectory() as folder,
        server_process(
            "--data-dir", folder, "--backend", "cpu", *options, NEARVOTE_THREADS=str(threads)
        ) as server,
        Client(server.address) as client,
    ):
        client.pid = server.pid
        yield client


def fitted(client: Client, n_rows: int, n_values: int) -> Model:
    return client.fit(
        "m", gaussian(n_rows, n_values, 0)[0], np.arange(n_rows) % 10, k=10, replace=True
    )


def front_memory(n_values: int) -> float:
    """Without the pages of the spool file, which the kernel takes back when it needs them."""

    def held() -> float:
        return (
            int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{client.pid}/status").read_text())[1])
            / 1000
        )

    def watch() -> None:
        while not done.wait(0.02):
            seen.append(held())

    with served("--devices", "0,1", threads=2) as client:
        seen = []
        done = threading.Event()
        threading.Thread(target=watch).start()
        try:
            fitted(client, _ROWS, n_values).predict(np.zeros((100, n_values)))
        finally:
            done.set()
        return max(seen)


def main() -> None:
    with ExitStack() as stack:
        terms = {"alone": ((), 2), "one": (("--devices", "0"), 1), "two": (("--devices", "0,1"), 2)}
        clients = {
            name: stack.enter_context(served(*options, threads=n))
            for name, (options, n) in terms.items()
        }
        lines = []
        for n_rows, n_values in ((20_000, 8), (_ROWS, 128)):
            calls = {
                name: fitted(client, n_rows, n_values).kneighbors
                for name, client in clients.items()
            }
            queries = gaussian(7, n_values, 2000)[1] * 1.1
            assert np.array_equal(calls["alone"](queries[:200]), calls["two"](queries[:200])), (
                "sharding changed an answer"
            )
            single = race(calls, queries[:, None], rounds=9)
            added = single["two"] - single["alone"]
            result = f"{added * 1000:.1f} ms, to {readable(single['alone'])}"
            lines.append(
                [
                    f"Two shards add to a call on {n_rows:,} × {n_values}",
                    result,
                    "5 ms",
                    verdict(added <= 0.005),
                ]
            )
        bulk = race(calls, [queries], rounds=7)
        gain = bulk["one"] / bulk["two"]
        lines.append(
            [
                "Two one-core workers against one, in bulk on that",
                f"{gain:.2f}×; two threads with no Dask reach {bulk['one'] / bulk['alone']:.2f}×",
                "1.7×",
                verdict(gain >= 1.7),
            ]
        )
    small = front_memory(64)
    large = front_memory(640)
    result = f"{small:.0f} MB, {large:.0f} MB"
    lines.append(
        [
            "Front's peak memory, fitting 1M rows of 256 MB and of 2,560 MB",
            result,
            "flat",
            verdict(large < 1.2 * small),
        ]
    )
    publish("cluster", text := markdown_table(["Measure", "Result", "Target", ""], lines))
    print(text)


if __name__ == "__main__":
    main()
