"""One contestant on one shape, in a process of its own.

It compiles what it needs, prints READY, and waits for a line of input before it times anything.
Each result is one line of JSON, so a process that is stopped loses only what it had not finished.
"""

import argparse
import json
import statistics
import sys
import time
from itertools import count
from pathlib import Path

import numpy as np

from nearvote_kernels import Index, Queries, Rows, Space, metric_named

from ..timing import seconds
from .peers import PEERS, Search

NEARVOTE = "nearvote"
READY = "ready"
N_CHECKED = 64
"""How many queries of a batch are checked against the float64 brute force."""
_TIMED_SECONDS = 0.25


def build_index(rows: np.ndarray, metric: str = "euclidean") -> Index:
    from nearvote_kernels.cuda.backend import CudaBackend

    space = Space(metric_named(metric), np.ones(rows.shape[1]))
    return CudaBackend(checked=False).build(Rows(rows), space)


def median_seconds(search: Search, queries: np.ndarray, size: int) -> float:
    """Time batches of `size` queries for a quarter of a second, each with new queries if it can."""
    times = []
    deadline = time.perf_counter() + _TIMED_SECONDS
    for turn in count():
        batch = queries[turn % (len(queries) // size) * size :][:size]
        times.append(seconds(lambda batch=batch: search(batch)))
        if time.perf_counter() > deadline:
            break
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=[NEARVOTE, *PEERS])
    parser.add_argument("folder", type=Path, help="holds rows.npy and queries.npy")
    parser.add_argument("k", type=int)
    parser.add_argument("sizes", type=int, nargs="+")
    options = parser.parse_args()
    rows = np.load(options.folder / "rows.npy", mmap_mode="c")
    queries = np.load(options.folder / "queries.npy")

    index = None
    if options.name == NEARVOTE:
        index = build_index(rows)

        def search(batch: np.ndarray) -> np.ndarray:
            return index.search(Queries(batch), options.k).rows

    else:
        search = PEERS[options.name].build(rows, options.k)
    if index is not None or PEERS[options.name].compiles:
        for size in options.sizes:
            search(queries[:size])
    print(READY, flush=True)
    sys.stdin.readline()

    for size in options.sizes:
        result = {"size": size, "found": search(queries[:size])[:N_CHECKED].tolist()}
        result["seconds"] = median_seconds(search, queries, size)
        if index is not None:
            from .profile import device_profile

            result |= device_profile(index, Queries(queries[:size]), options.k)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
