"""Where a command's models live: on a server, or in this process."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    from nearvote_client import Client, Model

    from ..model.registry import Registry
    from ..snapshot.segment import SegmentBuilder

DEFAULT_DATA_DIR = "nearvote-data"

BackendOption = Annotated[
    Literal["auto", "cuda", "cpu", "faiss"],
    typer.Option(help="auto takes the GPU if there is one."),
]
DataDirOption = Annotated[
    str | None,
    typer.Option(
        help="A directory, or an object store URI such as s3://bucket/path.",
        show_default=DEFAULT_DATA_DIR,
    ),
]


def open_registry(
    make_builder: Callable[[Path | None], SegmentBuilder],
    data_dir: str | None,
    wanted: Callable[[str], bool] = lambda _: True,
) -> Registry:
    """With no `data_dir`, models live in memory. `make_builder` is given the data directory, if it is a local one."""
    from ..model.registry import Registry

    with ExitStack() as on_failure:
        store = None
        if data_dir is not None:
            from ..storage.store import Store

            store = on_failure.enter_context(closing(Store(data_dir)))
        builder = on_failure.enter_context(closing(make_builder(store.folder if store else None)))
        registry = Registry(builder, store, wanted)
        on_failure.pop_all()
    return registry


def local_builder(backend: str, memory_bytes: int | None = None) -> SegmentBuilder:
    from nearvote_kernels import open_backend

    from ..snapshot.segment import SegmentBuilder

    return SegmentBuilder(open_backend(backend), memory_bytes)


def embedded_client(
    backend: str, data_dir: str | None, wanted: Callable[[str], bool]
) -> AbstractContextManager[Client]:
    from ..frontends.grpc_server import private_client

    return private_client(open_registry(lambda _: local_builder(backend), data_dir, wanted))


def _remote(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Using a server", **more)


@dataclass(frozen=True)
class Remote:
    server: Annotated[str | None, _remote("A running server.", metavar="HOST:PORT")] = None
    api_key: Annotated[
        str | None, _remote("Prefer the variable: other users can see a command line.")
    ] = None
    tls: Annotated[bool, _remote("Trust the usual public authorities.", "--tls")] = False
    ca: Annotated[Path | None, _remote("Use TLS, and trust this authority.")] = None
    client_cert: Annotated[Path | None, _remote("For mutual TLS.")] = None
    client_key: Annotated[Path | None, _remote("Its private key.")] = None
    insecure: Annotated[
        bool, _remote("Send the API key in clear text to another host.", "--insecure")
    ] = False

    def terms(self) -> dict[str, Any]:
        """Those of a `Connection`."""
        given = {field.name: getattr(self, field.name) for field in fields(Remote)}
        return given | {"address": server} if (server := given.pop("server")) else given


@dataclass(frozen=True)
class Host(Remote):
    data_dir: DataDirOption = None
    backend: BackendOption = "auto"

    @contextmanager
    def client(self, wanted: Callable[[str], bool] = lambda _: False) -> Iterator[Client]:
        """Without a server, only the `wanted` models are loaded."""
        from nearvote_client import Client

        if self.server and self.data_dir:
            raise typer.BadParameter(
                "give --server or --data-dir, not both; each may come from its variable"
            )
        embedded = self.backend, self.data_dir or DEFAULT_DATA_DIR, wanted
        with Client(**self.terms()) if self.server else embedded_client(*embedded) as client:
            yield client

    @contextmanager
    def model(self, name: str) -> Iterator[Model]:
        with self.client(name.__eq__) as client:
            yield client.model(name)
