"""`nearvote serve` and `nearvote health`."""

import logging
import signal
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .clusters import Cluster
from .hosting import (
    DEFAULT_DATA_DIR,
    BackendOption,
    DataDirOption,
    Remote,
    local_builder,
    open_registry,
)
from .logs import start_logging

if TYPE_CHECKING:
    from ..frontends.grpc_server import Server
    from ..snapshot.segment import SegmentBuilder

_log = logging.getLogger("nearvote")


def _security(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Security")


def serve(
    host: Annotated[
        str, typer.Option(help="Any but loopback needs --api-keys or --client-ca.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 50051,
    data_dir: DataDirOption = None,
    in_memory: Annotated[
        bool, typer.Option("--in-memory", help="Store nothing: models end with the server.")
    ] = False,
    backend: BackendOption = "auto",
    memory_mb: Annotated[
        int | None,
        typer.Option(min=1, help="Host memory for models.", show_default="75% of the machine's"),
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve Prometheus metrics here.")
    ] = None,
    metrics_host: Annotated[
        str, typer.Option(help="Metrics have no authentication.")
    ] = "127.0.0.1",
    audit_log: Annotated[
        Path | None, typer.Option(help="Append every decision to this JSON Lines file.")
    ] = None,
    log_format: Annotated[
        Literal["json", "text"] | None, typer.Option(show_default="text on a terminal")
    ] = None,
    drain_seconds: Annotated[
        float, typer.Option(min=0, help="How long SIGTERM lets open calls run.")
    ] = 20,
    idle_seconds: Annotated[
        float, typer.Option(min=1, help="End a stream that is idle for this long.")
    ] = 600,
    api_keys: Annotated[
        Path | None, _security("A file with a key and its scopes on each line.")
    ] = None,
    tls_cert: Annotated[Path | None, _security("The server's certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, _security("Its private key.")] = None,
    client_ca: Annotated[
        Path | None, _security("Admit only clients with a certificate from this authority.")
    ] = None,
    insecure: Annotated[
        bool, _security("Let anyone who reaches the host use it.", "--insecure")
    ] = False,
    *,
    dask: Cluster,
) -> None:
    """Serve models over gRPC."""
    from nearvote_client.transport.connection import is_loopback

    from ..frontends.grpc_server import Server, ServerOptions
    from ..service.auth import Access

    if in_memory and data_dir:
        raise typer.BadParameter("give --data-dir or --in-memory, not both")
    if in_memory and dask:
        raise typer.BadParameter(
            "workers load their shards from --data-dir, so a cluster cannot be --in-memory"
        )
    if not (is_loopback(host) or api_keys or client_ca or insecure):
        raise typer.BadParameter(
            f"anyone who reaches {host} could read or drop models: pass --api-keys, --client-ca or --insecure"
        )
    start_logging(as_json=log_format == "json" if log_format else not sys.stderr.isatty())
    if api_keys and not (tls_cert or is_loopback(host)):
        _log.warning(
            "there is no TLS, so API keys arrive in clear text unless a proxy in front provides it"
        )
    options = ServerOptions(
        Access(api_keys, tls_cert, tls_key, client_ca),
        audit_log,
        metrics_host,
        metrics_port,
        idle_seconds,
    )
    address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
    location = None if in_memory else data_dir or DEFAULT_DATA_DIR
    memory_bytes = memory_mb and memory_mb * 10**6
    with dask.started() if dask else nullcontext() as connect:

        def make_builder(folder: Path | None) -> SegmentBuilder:
            if connect is None:
                return local_builder(backend, memory_bytes)
            from ..cluster.builder import ClusterBuilder

            return ClusterBuilder(connect, backend, memory_bytes, folder, dask.worker_seconds)

        _serve_until_signalled(
            Server(open_registry(make_builder, location), address, options), drain_seconds
        )


def _serve_until_signalled(server: Server, drain_seconds: float) -> None:
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    _log.info("serving", extra={"address": server.address, "metrics_port": server.metrics_port})
    while not stopping.wait(0.2):  # A signal that lands on another thread does not wake this one.
        pass
    _log.info("draining")
    server.stop(drain_seconds)


def health(*, remote: Remote) -> None:
    """Ask a server whether it is serving. If not, the exit code is 1."""
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    from nearvote_client.errors import translated
    from nearvote_client.transport.connection import Connection

    with Connection(**remote.terms()).channel() as channel, translated():
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), timeout=5
        )
    print(reply.ServingStatus.Name(reply.status))
    raise typer.Exit(reply.status != reply.SERVING)
