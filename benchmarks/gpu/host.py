"""The host's share of a search, on a software card that does no work. It needs no GPU."""

import statistics
from collections import Counter
from functools import partial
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


def unwritten_answers(allocate, n_bytes: int) -> np.ndarray:
    """No kernel runs, so answers must read as complete by themselves. These bytes are NaN."""
    memory = allocate(n_bytes)
    memory[...] = 0xFF
    return memory


def main() -> None:
    softcard.install()
    from nearvote_kernels.cuda import lane

    softcard.card.execute = False
    softcard.card.total_bytes = 80 << 30
    softcard.card.n_processors = 132
    lines = []
    with mock.patch.object(lane, "pinned_bytes", partial(unwritten_answers, lane.pinned_bytes)):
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
