"""The commands that list, change and remove models."""

from dataclasses import replace
from typing import Annotated

import typer

from . import options as shared
from .console import print_table, say
from .hosting import Host
from .options import KOption, Name, SettingOptions


def delete(
    name: Name,
    ids: Annotated[list[str], typer.Argument(help="The ids of the rows.")],
    *,
    host: Host,
) -> None:
    """Delete rows by id."""
    with host.model(name) as model:
        wanted = set(shared.ids_for(model, ids))
        receipt = model.delete(wanted)
    print(f"{name}: {receipt.deleted:,} deleted, {len(wanted) - receipt.deleted:,} not found")


def configure(
    name: Name,
    k: KOption = None,
    scale: Annotated[
        str | None, typer.Option(help=f"Learn this from the present rows: {shared.SCALES}")
    ] = None,
    metric: Annotated[str | None, typer.Option(help=shared.METRICS)] = None,
    *,
    settings: SettingOptions,
    host: Host,
) -> None:
    """Change a model's settings, with no new upload."""
    with host.model(name) as model:
        receipt = model.configure(k=k, scale=scale, metric=metric, **settings.values)
    print(f"{name}: version {receipt.version}")


def models(host: Host) -> None:
    """List the models."""
    with host.client() as client:
        found = client.models()
    if not found:
        say("There are no models.")
    rows = []
    for info in found:
        if not info.error:
            sizes = (f"{info.rows:,}", f"{info.n_features:,}")
            targets = ", ".join(info.targets)
            rows.append((info.name, *sizes, targets, info.k, info.metric, info.backend))
    if rows:
        print_table(("name", "rows", "features", "predicts", "k", "metric", "backend"), rows)
    for info in found:
        if info.error:
            say(info.error)


def drop(name: Name, host: Host) -> None:
    """Remove a model and its data."""
    # It searches nothing, and this backend loads quickest.
    with replace(host, backend="faiss").client() as client:
        client.drop(name)
    print(f"dropped {name}")
