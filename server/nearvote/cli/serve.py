"""`nearvote serve`."""

import logging
import signal
import threading
from typing import Annotated

import typer

from .hosting import DEFAULT_DATA_DIR, BackendOption, DataDirOption, start_server

_DRAIN_SECONDS = 10

_log = logging.getLogger("nearvote")


def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs --insecure.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 50051,
    data_dir: DataDirOption = None,
    in_memory: Annotated[bool, typer.Option("--in-memory", help="Store nothing: models end with the server.")] = False,
    backend: BackendOption = "auto",
    memory_mb: Annotated[
        int | None, typer.Option(min=1, help="Host memory for models.", show_default="75% of the machine's")
    ] = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Let anyone who reaches the host use it.")] = False,
) -> None:
    """Serve models over gRPC."""
    if in_memory and data_dir:
        raise typer.BadParameter("give --data-dir or --in-memory, not both")
    if host not in ("127.0.0.1", "::1", "localhost") and not insecure:
        raise typer.BadParameter(
            f"the server has no authentication, so anyone who reaches {host} could read and drop its models;"
            " pass --insecure if that is intended"
        )
    _log.setLevel(logging.INFO)
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    location = None if in_memory else data_dir or DEFAULT_DATA_DIR
    server = start_server(address, backend, location, memory_mb and memory_mb * 10**6)
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    _log.info("serving on %s", server.address)
    while not stopping.wait(0.2):  # A signal that lands on another thread does not wake this one.
        pass
    server.stop(_DRAIN_SECONDS)
