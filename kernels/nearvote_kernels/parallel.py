"""The package's threads. NumPy, Numba and CuPy all release the GIL while they work."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def _count_threads() -> int:
    if hasattr(os, "sched_getaffinity"):
        n_cores = len(os.sched_getaffinity(0))
    else:
        n_cores = os.cpu_count() or 1
    return max(1, int(os.environ.get("NEARVOTE_THREADS", n_cores)))


N_THREADS = _count_threads()
_pool = ThreadPoolExecutor(N_THREADS, "nearvote-search")


def ceil_div(total: int, size: int) -> int:
    """Return how many groups of `size` it takes to hold `total` items."""
    return -(-total // size)


def blocks(total: int, size: int) -> list[slice]:
    """Cut `range(total)` into slices of `size` items, or of one. The last may be shorter."""
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def run_all[Item](
    work: Callable[[Item], object], items: Sequence[Item], threads: int = N_THREADS
) -> None:
    """Call `work` on each item, on up to `threads` threads, and wait for all of them.

    The caller is one of the threads, so nested and concurrent calls cannot starve.
    """
    pending = iter(items)

    def drain() -> None:
        for item in pending:
            work(item)

    n_workers = min(threads, len(items)) - 1
    workers = [_pool.submit(drain) for _ in range(n_workers)]
    try:
        drain()
    finally:
        for worker in workers:
            if not worker.cancel():
                worker.result()
