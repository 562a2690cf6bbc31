"""The host's share of a search, on a software card that does no work. It needs no GPU."""

import statistics
from collections import Counter
from unittest import mock

import numpy as np

from nearvote_kernels import Index, Queries
from tests import hard_data, softcard

from ..report import publish, verdict
from ..timing import markdown_table, readable, seconds
from .contestant import build_index

_K = 10


def measure(name: str, index: Index, batch: np.ndarray, most_seconds: float) -> list[object]:
    def search() -> None:
        index.search(Queries(batch), _K)

    for _ in range(20):  # Each lane grows its scratch, and packs its launches.
        search()
    before = Counter(softcard.counts)
    search()
    calls = softcard.counts - before
    taken = statistics.median(seconds(search) for _ in range(2000 if len(batch) == 1 else 200))
    is_met = taken <= most_seconds
    if len(batch) == 1:
        is_met &= calls["launches"] <= 6 and calls["waits"] == 1 and not calls["allocations"]
    counts = [calls[kind] for kind in ("launches", "waits", "allocations")]
    target = f"{readable(most_seconds)}: {verdict(is_met)}"
    return [name, f"{len(batch):,}", readable(taken), *counts, target]


def main() -> None:
    softcard.install()
    from nearvote_kernels.cuda.batch import BatchMemory

    receive = BatchMemory.receive

    def receive_as_complete(memory, answer, retry_bounds, where) -> None:
        """No kernel has run to say that nothing overflowed."""
        receive(memory, answer, retry_bounds, where)
        retry_bounds[where] = -1

    softcard.card.execute = False
    softcard.card.total_bytes = 80 << 30
    softcard.card.n_processors = 132
    lines = []
    with mock.patch.object(BatchMemory, "receive", receive_as_complete):
        for name, make in (("Gaussian", hard_data.gaussian), ("Clustered", hard_data.far_clusters)):
            rows, queries = hard_data.rows_and_queries(make, 1_000_000, 128, 10_000)
            index = build_index(rows)
            lines += [
                measure(name, index, queries[:1], 100e-6),
                measure(name, index, queries, 2e-3),
            ]
    header = ["1M × 128", "Queries", "On the host", "Launches", "Waits", "Allocations", "Target"]
    table = markdown_table(header, lines)
    publish("gpu-host", table)
    print(table)


if __name__ == "__main__":
    main()
