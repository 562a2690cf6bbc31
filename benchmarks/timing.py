"""Timing on a noisy machine: contestants take turns, and each keeps its median."""

import statistics
import time
from collections.abc import Callable, Sequence


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(
    contestants: dict[str, Callable], inputs: Sequence, rounds: int = 3, settle: float = 0.1
) -> dict[str, float]:
    """Median seconds a call. In a round, each contestant gets a quarter second or one call."""
    times = {name: [] for name in contestants}
    for turn in range(rounds):
        for name, call in contestants.items():
            time.sleep(settle)  # OpenMP and BLAS threads spin for a while after their last job.
            deadline = time.perf_counter() + 0.25
            for item in inputs[turn % len(inputs) :: rounds]:
                start = time.perf_counter()
                call(item)
                end = time.perf_counter()
                times[name].append(end - start)
                if end > deadline:
                    break
    return {name: statistics.median(taken) for name, taken in times.items()}


def readable(duration: float) -> str:
    unit, size = ("s", 1) if duration >= 1 else ("ms", 1e-3) if duration >= 1e-3 else ("µs", 1e-6)
    return f"{duration / size:.{1 if duration < 100 * size else 0}f} {unit}"


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
