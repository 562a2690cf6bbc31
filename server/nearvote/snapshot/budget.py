"""The host memory that models may hold."""

import gc
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nearvote_client.errors import ResourceError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def default_budget() -> int:
    """Return three quarters of the machine's memory, or of the container's."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    if limit.isdigit():
        total = min(total, int(limit))
    return total * 3 // 4


class Budget:
    def __init__(self, total_bytes: int) -> None:
        self.total_bytes = total_bytes
        self.used_bytes = 0
        self._lock = threading.RLock()  # Re-entrant, since garbage collection gives bytes back.
        self.merging = threading.Lock()
        """Held during a merge, which has two copies of its rows for a while."""

    def retry_after_merge[T](self, attempt: Callable[[], T]) -> T:
        """Make an attempt, and if it finds no room, make another with no merge under way.

        The caller must hold no model's lock.
        """
        with suppress(ResourceError):
            return attempt()
        with self.merging:
            # Until a collection, any stray traceback can keep an old segment and its charge.
            gc.collect()
            return attempt()

    def take(self, n_bytes: int) -> None:
        """Count some more bytes as used, or raise. A negative number gives bytes back."""
        with self._lock:
            if n_bytes > 0 and self.used_bytes + n_bytes > self.total_bytes:
                raise ResourceError(
                    f"the memory budget is {self.total_bytes / 1e6:,.1f} MB;"
                    f" {self.used_bytes / 1e6:,.1f} MB is held,"
                    f" and this needs {n_bytes / 1e6:,.1f} MB more"
                )
            self.used_bytes += n_bytes


class Charge:
    """Bytes that count against a budget for as long as this object lives."""

    def __init__(self, budget: Budget, n_bytes: int = 0) -> None:
        self._budget = budget
        self.n_bytes = 0
        self.add(n_bytes)

    def add(self, n_bytes: int) -> None:
        self._budget.take(n_bytes)
        self.n_bytes += n_bytes

    def release(self) -> None:
        self.add(-self.n_bytes)

    __del__ = release
