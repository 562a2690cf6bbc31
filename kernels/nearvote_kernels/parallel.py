"""The package's threads. NumPy, Numba and CuPy all release the GIL while they work."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor


def _count_threads() -> int:
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(1, int(os.environ.get("NEARVOTE_THREADS", cores)))


N_THREADS = _count_threads()
_pool = ThreadPoolExecutor(N_THREADS, "nearvote-search")


def blocks(total: int, size: int) -> list[slice]:
    size = max(1, size)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def run_all[Item](
    work: Callable[[Item], object], items: Sequence[Item], threads: int = N_THREADS
) -> None:
    """Call `work` on each item. The caller works too, so nested and concurrent calls cannot starve."""
    pending = iter(items)

    def drain() -> None:
        for item in pending:
            work(item)

    helpers = [_pool.submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
