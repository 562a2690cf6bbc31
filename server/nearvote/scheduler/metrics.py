"""Prometheus metrics. No label holds anything that a caller sent."""

from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..snapshot.budget import Budget

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
_ROWS = tuple(2**power for power in range(10))


class Metrics:
    def __init__(self, budget: Budget) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = partial(Counter, registry=self.registry)
        gauge = partial(Gauge, registry=self.registry)
        histogram = partial(Histogram, registry=self.registry)

        self.calls = histogram(
            "nearvote_call_seconds", "Time in the handler.", ["method", "code"], buckets=_SECONDS
        )
        self.waiting = gauge("nearvote_waiting_calls", "Calls queued for a search.", ["lane"])
        self.batch_rows = histogram(
            "nearvote_batch_rows", "Rows in a batch of small calls.", buckets=_ROWS
        )
        self.searched = counter("nearvote_searched_rows", "Query rows searched.")
        self.verified = counter("nearvote_verified_rows", "Float64 distances computed for them.")

        used = gauge("nearvote_memory_used_bytes", "Host memory held by models and uploads.")
        used.set_function(lambda: budget.used_bytes)
        allowed = gauge("nearvote_memory_budget_bytes", "The most that they may hold.")
        allowed.set(budget.total_bytes)
