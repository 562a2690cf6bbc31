"""Latencies in buckets 1% wide, so that memory does not grow with a run's length."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

_STEP = math.log(1.01)
_PERCENTILES = (50, 90, 99, 99.9)
_BARS = 12
_BAR_WIDTH = 40


@dataclass
class Tally:
    seconds: float = 0.0
    answered: Counter[int] = field(default_factory=Counter)
    """The calls in each bucket."""
    failed: Counter[int] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    """By status code, or ROW_ERROR for a failed row, or NOT_SENT if no caller was free."""

    def count(self, latency: float, error: str = "") -> None:
        bucket = math.ceil(math.log(max(latency, 1e-6)) / _STEP)
        if error:
            self.failed[bucket] += 1
            self.errors[error] += 1
        else:
            self.answered[bucket] += 1

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            max(self.seconds, other.seconds),
            self.answered + other.answered,
            self.failed + other.failed,
            self.errors + other.errors,
        )

    def summary(self, rows_a_call: int = 1) -> dict[str, float]:
        """Return the figures by name. Rates and percentiles are of the answered calls."""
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
        if self.failed:
            summary["error_p50_ms"] = _percentile(self.failed, 50)
        return summary

    def lines(self, rows_a_call: int) -> list[str]:
        summary = self.summary(rows_a_call)
        totals = (
            "{calls:,} calls in {seconds:.1f} s:"
            " {calls_per_second:,.1f} calls/s, {rows_per_second:,.0f} rows/s"
        ).format_map(summary)
        latencies = [
            f"{name.removesuffix('_ms')} {value:,.2f} ms"
            for name, value in summary.items()
            if name.endswith("_ms")
        ]
        errors = ", ".join(f"{code} {count:,}" for code, count in self.errors.most_common())
        return [totals, "  ".join(latencies), *self._histogram(), f"errors: {errors or 'none'}"]

    def _histogram(self) -> list[str]:
        if not self.answered:
            return []
        lowest = min(self.answered)
        buckets_a_bar = (max(self.answered) - lowest) // _BARS + 1
        bars = Counter[int]()
        for bucket, count in self.answered.items():
            bars[(bucket - lowest) // buckets_a_bar] += count
        lines = []
        for bar in range(max(bars) + 1):
            top = _milliseconds(lowest + (bar + 1) * buckets_a_bar - 1)
            length = math.ceil(_BAR_WIDTH * bars[bar] / max(bars.values()))
            lines.append(f"  to {top:9,.2f} ms {bars[bar]:9,} {'#' * length}")
        return lines


def _milliseconds(bucket: int) -> float:
    return 1000 * math.exp(bucket * _STEP)


def _percentile(counts: Counter[int], level: float) -> float:
    buckets = sorted(counts)
    running = list(accumulate(counts[bucket] for bucket in buckets))
    return _milliseconds(buckets[bisect_left(running, counts.total() * level / 100)])
