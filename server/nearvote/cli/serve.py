"""`nearvote serve` and `nearvote health`."""

import logging
import signal
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
lazy from grpc_health.v1 import health_pb2, health_pb2_grpc

lazy from nearvote_client.errors import translated
lazy from nearvote_client.transport.connection import Connection, is_loopback
lazy from nearvote_kernels import open_backend

from .clusters import Cluster
from .hosting import DEFAULT_DATA_DIR, BackendOption, DataDirOption, Remote
from .logs import start_logging
lazy from ..cluster.builder import ClusterBuilder
lazy from ..frontends.grpc_server import Access, Server, ServerOptions
lazy from ..model.registry import Registry
lazy from ..snapshot.segment import SegmentBuilder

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
    if in_memory and data_dir:
        raise typer.BadParameter("give --data-dir or --in-memory, not both")
    if in_memory and dask:
        raise typer.BadParameter(
            "workers load their shards from --data-dir, so a cluster cannot be --in-memory"
        )
    if not (is_loopback(host) or api_keys or client_ca or insecure):
        raise typer.BadParameter(
            f"anyone who reaches {host} could read or drop models:"
            " pass --api-keys, --client-ca or --insecure"
        )
    log_format = log_format or ("text" if sys.stderr.isatty() else "json")
    start_logging(as_json=log_format == "json")
    if api_keys and not (tls_cert or is_loopback(host)):
        _log.warning(
            "there is no TLS, so API keys arrive in clear text unless a proxy in front provides it"
        )
    access = Access(api_keys, tls_cert, tls_key, client_ca)
    options = ServerOptions(access, audit_log, metrics_host, metrics_port, idle_seconds)
    address = f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"
    location = None if in_memory else data_dir or DEFAULT_DATA_DIR
    memory_bytes = memory_mb and memory_mb * 10**6
    with dask.started() if dask else nullcontext() as connect:

        def make_builder(folder: Path | None) -> SegmentBuilder:
            if connect is None:
                return SegmentBuilder(open_backend(backend), memory_bytes)
            return ClusterBuilder(connect, backend, memory_bytes, folder, dask.worker_seconds)

        server = Server(Registry.open(location, make_builder), address, options)
        _serve_until_signalled(server, drain_seconds)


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
    with Connection(**remote.connection_options()).channel() as channel, translated():
        stub = health_pb2_grpc.HealthStub(channel)
        reply = stub.Check(health_pb2.HealthCheckRequest(), timeout=5)
    print(reply.ServingStatus.Name(reply.status))
    raise typer.Exit(reply.status != reply.SERVING)
