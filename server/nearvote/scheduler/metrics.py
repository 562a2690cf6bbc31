"""Prometheus metrics. No label holds anything that a caller sent."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ..snapshot.budget import Budget

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self, budget: Budget) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.calls = Histogram(
            "nearvote_call_seconds",
            "Time in the handler.",
            ["method", "code"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.waiting = Gauge(
            "nearvote_waiting_calls", "Calls queued for a search.", ["lane"], registry=registry
        )
        self.batch_rows = Histogram(
            "nearvote_batch_rows",
            "Rows in a batch of small calls.",
            registry=registry,
            buckets=[2**i for i in range(10)],
        )
        self.searched = Counter("nearvote_searched_rows", "Query rows searched.", registry=registry)
        self.verified = Counter(
            "nearvote_verified_rows", "Float64 distances computed for them.", registry=registry
        )
        held = Gauge(
            "nearvote_memory_used_bytes",
            "Host memory held by models and uploads.",
            registry=registry,
        )
        held.set_function(lambda: budget.used_bytes)
        Gauge(
            "nearvote_memory_budget_bytes", "The most that they may hold.", registry=registry
        ).set(budget.total_bytes)
