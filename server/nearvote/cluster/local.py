"""A Dask cluster on this machine, which other users of the machine cannot join."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import distributed

from nearvote_kernels.parallel import N_THREADS

_LOOPBACK = "127.0.0.1"
_CONFIG = frozendict[str, Any](
    {
        # Dask always opens an HTTP port, and no certificate guards it. So it gets no pages.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
)


@contextmanager
def local_cluster(devices: list[str]) -> Iterator[Any]:
    """Run a cluster with one worker process for each device.

    A worker is restarted if it dies, and ends with this process.
    """
    logging.getLogger("distributed").setLevel(logging.WARNING)
    security = distributed.Security.temporary()  # type: ignore[no-untyped-call]
    network = {
        "host": _LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard_address": f"{_LOOPBACK}:0",
    }
    n_threads = max(1, N_THREADS // len(devices))
    workers = {
        number: {"cls": distributed.Nanny, "options": network | _worker_options(device, n_threads)}
        for number, device in enumerate(devices)
    }
    scheduler = {"cls": distributed.Scheduler, "options": network | {"port": 0, "dashboard": False}}
    with dask.config.set(_CONFIG):
        cluster = distributed.SpecCluster(  # type: ignore[no-untyped-call]
            workers, scheduler, security=security, silence_logs=logging.WARNING
        )
        with cluster:
            yield cluster


def _worker_options(device: str, n_search_threads: int) -> dict[str, Any]:
    return {
        "env": {"CUDA_VISIBLE_DEVICES": device, "NEARVOTE_THREADS": str(n_search_threads)},
        "nthreads": 2,
        "memory_limit": 0,  # The actor has a budget of its own.
        "silence_logs": logging.WARNING,
    }
