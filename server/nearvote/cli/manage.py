"""The commands that list, change and remove models."""

from typing import Annotated

import typer

from . import options as shared
from .console import print_table, say
from .hosting import BackendOption, DataDirOption, ServerOption, connected
from .options import AggregateOption, KOption, Name, WeightsOption


def delete(
    name: Name,
    ids: Annotated[list[str], typer.Argument(help="The ids of the rows.")],
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Delete rows by id."""
    with connected(server, data_dir, backend, name.__eq__) as client:
        model = client.model(name)
        parse = str if model.info().dtypes[None].kind == "O" else int
        try:
            wanted = set(map(parse, ids))
        except ValueError:
            raise typer.BadParameter("this model's ids are integers") from None
        receipt = model.delete(wanted)
    print(f"{name}: {receipt.deleted:,} deleted, {len(wanted) - receipt.deleted:,} not found")


def configure(
    name: Name,
    k: KOption = None,
    weights: WeightsOption = None,
    aggregate: AggregateOption = None,
    scale: Annotated[str | None, typer.Option(help=f"Learn this from the present rows: {shared.SCALES}")] = None,
    class_weights: shared.ClassWeightsOption = None,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Change a model's settings, with no new upload."""
    with connected(server, data_dir, backend, name.__eq__) as client:
        receipt = client.model(name).configure(
            k=k, weights=weights, aggregate=aggregate, scale=scale, class_weights=shared.class_weights_of(class_weights)
        )
    print(f"{name}: version {receipt.version}")


def models(server: ServerOption = None, data_dir: DataDirOption = None, backend: BackendOption = "auto") -> None:
    """List the models."""
    with connected(server, data_dir, backend, lambda _: True) as client:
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


def drop(name: Name, server: ServerOption = None, data_dir: DataDirOption = None) -> None:
    """Remove a model and its data."""
    with connected(server, data_dir, "faiss") as client:  # It searches nothing, and this loads quickest.
        client.drop(name)
    print(f"dropped {name}")
