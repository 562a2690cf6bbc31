"""The card's settings and its counters, which tests read and change."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

MAX_WATCHES = 8
_MAX_SHARED_BYTES = {75: 64 << 10, 80: 163 << 10, 90: 227 << 10}


class KernelError(AssertionError):
    """A misuse of the card. It is no CUDA error, so that the product cannot recover and hide it."""


@dataclass(slots=True)
class Card:
    capability: int
    name: str = "the software card"
    n_processors: int = 2
    total_bytes: int = 4 << 30
    used_bytes: int = 0
    peak_bytes: int = 0
    pinned_bytes: int = 0
    error: int | None = None
    """A CUDA status, which every wait raises while it is set."""
    execute: bool = True
    """If false, launches and copies are only counted, and fresh memory holds zeros."""
    seed: int = 0
    """It decides the order of the next launch's threads, and each launch adds one to it."""

    @property
    def max_shared_bytes(self) -> int:
        return _MAX_SHARED_BYTES[self.capability]


@dataclass(frozen=True, eq=False)
class Watch:
    name: str
    address: int
    n_bytes: int


card = Card(
    capability=int(os.environ.get("SOFTCARD_CAPABILITY", "90")),
    seed=int(os.environ.get("SOFTCARD_SEED", "0")),
)

counts: Counter[str] = Counter()
"""Of launches, each kernel by name, waits, allocations, copies, modules and multiply_adds."""

watches: list[Watch] = []


@contextmanager
def watch(name: str, address: int, n_bytes: int) -> Iterator[None]:
    """Add to `counts[name]` the bytes of this range that are read by kernels launched inside."""
    if len(watches) == MAX_WATCHES:
        raise ValueError(f"at most {MAX_WATCHES} ranges can be watched at once")
    watched = Watch(name, int(address), int(n_bytes))
    watches.append(watched)
    try:
        yield
    finally:
        watches.remove(watched)
