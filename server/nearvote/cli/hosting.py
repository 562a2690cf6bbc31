"""Where a command's models live: on a server, or in this process."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

import typer

if TYPE_CHECKING:
    from nearvote_client import Client

    from ..service.server import Server

DEFAULT_DATA_DIR = "nearvote-data"

BackendOption = Annotated[
    Literal["auto", "cuda", "cpu", "faiss"], typer.Option(help="auto takes the GPU if there is one.")
]
DataDirOption = Annotated[
    str | None,
    typer.Option(help="A directory, or an object store URI such as s3://bucket/path.", show_default=DEFAULT_DATA_DIR),
]
ServerOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Use a running server, instead of the data directory.")
]


def start_server(
    address: str,
    backend: str,
    data_dir: str | None,
    memory_bytes: int | None = None,
    wanted: Callable[[str], bool] = lambda _: True,
) -> "Server":
    """With no `data_dir`, models live in memory."""
    from nearvote_kernels import open_backend

    from ..model.registry import Registry
    from ..service.server import Server

    store = None
    if data_dir is not None:
        from ..storage.store import Store

        store = Store(data_dir)
    try:
        registry = Registry(open_backend(backend), store, memory_bytes, wanted)
    except BaseException:
        if store:
            store.close()
        raise
    return Server(registry, address)


@contextmanager
def private_client(backend: str, data_dir: str | None, wanted: Callable[[str], bool]) -> Iterator["Client"]:
    """A server in this process, on a socket that other users cannot reach."""
    from nearvote_client import Client

    with (
        tempfile.TemporaryDirectory() as folder,
        start_server(f"unix:{folder}/socket", backend, data_dir, wanted=wanted) as server,
        Client(server.address) as client,
    ):
        yield client


@contextmanager
def connected(
    server: str | None, data_dir: str | None, backend: str, wanted: Callable[[str], bool] = lambda _: False
) -> Iterator["Client"]:
    from nearvote_client import Client

    if server and data_dir:
        raise typer.BadParameter("give --server or --data-dir, not both")
    with Client(server) if server else private_client(backend, data_dir or DEFAULT_DATA_DIR, wanted) as client:
        yield client
