"""The commands that list, change and remove models."""

from dataclasses import replace
from typing import Annotated

import typer

from . import options as shared
from .console import print_table, say
from .hosting import Host
from .options import AggregateOption, KOption, Name, WeightsOption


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
    weights: WeightsOption = None,
    aggregate: AggregateOption = None,
    scale: Annotated[
        str | None, typer.Option(help=f"Learn this from the present rows: {shared.SCALES}")
    ] = None,
    metric: Annotated[str | None, typer.Option(help=shared.METRICS)] = None,
    class_weights: shared.ClassWeightsOption = None,
    *,
    host: Host,
) -> None:
    """Change a model's settings, with no new upload."""
    with host.model(name) as model:
        receipt = model.configure(
            k=k,
            weights=weights,
            aggregate=aggregate,
            scale=scale,
            metric=metric,
            class_weights=shared.class_weights_of(class_weights),
        )
    print(f"{name}: version {receipt.version}")


def models(host: Host) -> None:
    """List the models."""
    with host.client(lambda _: True) as client:
        found = client.models()
    rows = [
        (
            info.name,
            f"{info.rows:,}",
            f"{info.n_features:,}",
            ", ".join(info.targets),
            info.k,
            info.metric,
            info.backend,
        )
        for info in found
        if not info.error
    ]
    if rows:
        print_table(("name", "rows", "features", "predicts", "k", "metric", "backend"), rows)
    for line in [info.error for info in found if info.error] if found else ["There are no models."]:
        say(line)


def drop(name: Name, host: Host) -> None:
    """Remove a model and its data."""
    with replace(
        host, backend="faiss"
    ).client() as client:  # It searches nothing, and this loads quickest.
        client.drop(name)
    print(f"dropped {name}")
