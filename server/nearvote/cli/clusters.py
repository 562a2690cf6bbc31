"""The options that put a command on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from .options import names
lazy from ..cluster.builder import Connect, connecting_to
lazy from ..cluster.local import local_cluster


def _option(text: str, **more: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Using a Dask cluster", **more)


@dataclass(frozen=True)
class Cluster:
    cluster: Annotated[str | None, _option("The scheduler's address.", metavar="ADDRESS")] = None
    devices: Annotated[
        str | None, _option("Start a private cluster, one worker a GPU.", metavar="0,1")
    ] = None
    worker_seconds: Annotated[
        float, _option("A worker that is silent for this long is lost.", min=1)
    ] = 10

    def __bool__(self) -> bool:
        return bool(self.cluster or self.devices)

    @contextmanager
    def started(self) -> Iterator[Connect]:
        """Yield a way to connect to the cluster, which this starts if it is a private one."""
        if self.cluster and self.devices:
            raise typer.BadParameter("give --cluster or --devices, not both")
        if not find_spec("distributed"):
            raise typer.BadParameter(
                "a cluster needs Dask: install nearvote with the `cluster` extra"
            )
        if self.cluster:
            yield connecting_to(self.cluster)
            return
        with local_cluster(names(self.devices)) as cluster:
            yield connecting_to(cluster)
