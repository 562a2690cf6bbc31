"""Latencies in buckets 1% wide, so that memory does not grow with a run's length."""

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

_STEP = math.log(1.01)
_PERCENTILES = (50, 90, 99, 99.9)
_BARS, _BAR_WIDTH = 12, 40


@dataclass
class Tally:
    seconds: float = 0.0
    answered: Counter[int] = field(default_factory=Counter)
    failed: Counter[int] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    """By status code. ROW_ERROR is an answer with a failed row, and NOT_SENT a call that found no free caller."""

    def count(self, latency: float, error: str = "") -> None:
        (self.failed if error else self.answered)[
            math.ceil(math.log(max(latency, 1e-6)) / _STEP)
        ] += 1
        if error:
            self.errors[error] += 1

    def __add__(self, other: "Tally") -> "Tally":
        counts = (
            self.answered + other.answered,
            self.failed + other.failed,
            self.errors + other.errors,
        )
        return Tally(max(self.seconds, other.seconds), *counts)

    def summary(self, rows_a_call: int = 1) -> dict[str, float]:
        """Rates and percentiles are of the answered calls."""
        n_answered, n_errors = self.answered.total(), self.errors.total()
        summary = {
            "seconds": self.seconds,
            "calls": n_answered,
            "calls_per_second": n_answered / self.seconds,
            "rows_per_second": n_answered * rows_a_call / self.seconds,
            "error_share": n_errors / (n_answered + n_errors or 1),
        }
        if self.answered:
            summary |= {f"p{level}_ms": _percentile(self.answered, level) for level in _PERCENTILES}
            summary["max_ms"] = _percentile(self.answered, 100)
        return summary | ({"error_p50_ms": _percentile(self.failed, 50)} if self.failed else {})

    def lines(self, rows_a_call: int) -> list[str]:
        summary = self.summary(rows_a_call)
        totals = "{calls:,} calls in {seconds:.1f} s: {calls_per_second:,.1f} calls/s, {rows_per_second:,.0f} rows/s"
        latencies = [
            f"{name[:-3]} {value:,.2f} ms"
            for name, value in summary.items()
            if name.endswith("_ms")
        ]
        errors = (
            ", ".join(f"{code} {count:,}" for code, count in self.errors.most_common()) or "none"
        )
        return [
            totals.format_map(summary),
            "  ".join(latencies),
            *self._histogram(),
            f"errors: {errors}",
        ]

    def _histogram(self) -> list[str]:
        if not self.answered:
            return []
        low, bars = min(self.answered), Counter[int]()
        span = (max(self.answered) - low) // _BARS + 1
        for bucket, count in self.answered.items():
            bars[(bucket - low) // span] += count
        return [
            f"  to {_milliseconds(low + (bar + 1) * span - 1):9,.2f} ms {bars[bar]:9,} "
            + "#" * math.ceil(_BAR_WIDTH * bars[bar] / max(bars.values()))
            for bar in range(max(bars) + 1)
        ]


def _milliseconds(bucket: int) -> float:
    return 1000 * math.exp(bucket * _STEP)


def _percentile(counts: Counter[int], level: float) -> float:
    buckets, wanted = sorted(counts), counts.total() * level / 100
    running = accumulate(counts[bucket] for bucket in buckets)
    return _milliseconds(
        next(bucket for bucket, so_far in zip(buckets, running, strict=True) if so_far >= wanted)
    )
