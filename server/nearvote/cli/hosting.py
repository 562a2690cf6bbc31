"""Where a command's models live: on a server, or in this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

lazy from nearvote_client import Client, Model

lazy from .. import local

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

    def connection_options(self) -> dict[str, Any]:
        """Return these as the arguments of a `Connection`."""
        options = {field.name: getattr(self, field.name) for field in fields(Remote)}
        del options["server"]
        if self.server:
            options["address"] = self.server
        return options


@dataclass(frozen=True)
class Host(Remote):
    data_dir: DataDirOption = None
    backend: BackendOption = "auto"

    def client(self) -> Client:
        """Return a client of the server, or if there is none, of the data directory."""
        if self.server and self.data_dir:
            raise typer.BadParameter(
                "give --server or --data-dir, not both; each may come from its variable"
            )
        if self.server:
            return Client(**self.connection_options())
        return local.open(self.data_dir or DEFAULT_DATA_DIR, self.backend)

    @contextmanager
    def model(self, name: str) -> Iterator[Model]:
        with self.client() as client:
            yield client.model(name)
