"""A Dask cluster on this machine, which other users of the machine cannot join."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
import distributed

from nearvote_kernels.parallel import N_THREADS

_LOOPBACK = "127.0.0.1"
_CONFIG: dict[str, Any] = {
    # Dask always opens an HTTP port, and no certificate guards it. So it gets no pages.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def local_cluster(devices: list[str]) -> Iterator[Any]:
    """One worker process for each device. They are restarted if they die, and end with this process."""
    logging.getLogger("distributed").setLevel(logging.WARNING)
    security = distributed.Security.temporary()  # type: ignore[no-untyped-call]
    common = {
        "host": _LOOPBACK,
        "protocol": "tls",
        "security": security,
        "dashboard_address": f"{_LOOPBACK}:0",
    }
    threads = str(max(1, N_THREADS // len(devices)))
    workers = {
        number: {
            "cls": distributed.Nanny,
            "options": common
            | {"env": {"CUDA_VISIBLE_DEVICES": device, "NEARVOTE_THREADS": threads}}
            | {"nthreads": 2, "memory_limit": 0, "silence_logs": logging.WARNING},
        }
        for number, device in enumerate(devices)
    }
    scheduler = {"cls": distributed.Scheduler, "options": common | {"port": 0, "dashboard": False}}
    with (
        dask.config.set(_CONFIG),
        distributed.SpecCluster(
            workers, scheduler, security=security, silence_logs=logging.WARNING
        ) as cluster,  # type: ignore[no-untyped-call]
    ):
        yield cluster
