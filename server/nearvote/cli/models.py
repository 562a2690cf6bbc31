"""The commands that act on models."""

from pathlib import Path
from typing import Annotated

import typer

from .hosting import BackendOption, DataDirOption, ServerOption, connected

Name = Annotated[str, typer.Argument(help="The model's name.")]
File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A CSV or .npy file.")]
IdOption = Annotated[str | None, typer.Option("--id", metavar="COLUMN", help="The column that identifies a row.")]
KOption = Annotated[int | None, typer.Option("--k", help="How many neighbours vote.")]
WeightsOption = Annotated[str | None, typer.Option(help="uniform, distance or gaussian.")]
AggregateOption = Annotated[str | None, typer.Option(help="For regression: mean or median.")]
_TARGET_HELP = "What to predict; several as A,B. For a .npy file: a column number, or a .npy file of labels."
_SCALE_HELP = "auto, standard, minmax, robust or none."


def _names(listed: str | None) -> list[str]:
    return [name.strip() for name in listed.split(",")] if listed else []


def fit(
    name: Name,
    file: File,
    target: Annotated[str, typer.Option(metavar="COLUMN", help=_TARGET_HELP)],
    k: KOption = 5,
    task: Annotated[str | None, typer.Option(help="classify or regress.", show_default="from the target")] = None,
    id_column: IdOption = None,
    features: Annotated[str | None, typer.Option(metavar="A,B", show_default="all other columns")] = None,
    attributes: Annotated[str | None, typer.Option(metavar="A,B", help="Columns for filters only.")] = None,
    metric: Annotated[
        str, typer.Option(help="euclidean, cosine, manhattan, chebyshev, minkowski or hamming.")
    ] = "euclidean",
    p: Annotated[float, typer.Option("--p", help="Minkowski's power.")] = 2.0,
    weights: WeightsOption = "uniform",
    aggregate: AggregateOption = "mean",
    scale: Annotated[str, typer.Option(help=_SCALE_HELP)] = "auto",
    replace: Annotated[bool, typer.Option("--replace", help="Replace a model of this name.")] = False,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Create a model from a file."""
    from ..files.training import Roles, read_training_rows

    rows = read_training_rows(file, Roles(_names(target), id_column, _names(features), _names(attributes), task))
    with connected(server, data_dir, backend) as client:
        info = client.fit_stream(
            name,
            [rows],
            k=k,
            task=task,
            metric=metric,
            p=p,
            weights=weights,
            aggregate=aggregate,
            scale=scale,
            replace=replace,
        ).info()
    tasks = ", ".join(f"{task} {target}" for target, task in info.targets.items())
    print(f"{name}: {info.rows:,} rows, {info.n_features:,} features; {tasks} with k={info.k}")


def score(
    name: Name,
    file: File,
    output: Annotated[Path, typer.Option(help="The CSV file to write.")],
    k: KOption = None,
    id_column: IdOption = None,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Predict every row of a file. If any row fails, the exit code is 3."""
    from ..files.scoring import score_file

    with connected(server, data_dir, backend, name.__eq__) as client:
        n_rows, n_failed = score_file(client.model(name), file, output, id_column, k)
    print(f"{output}: {n_rows:,} rows" + (f"; {n_failed:,} failed, see its error column" if n_failed else ""))
    raise typer.Exit(3 if n_failed else 0)


def upsert(
    name: Name,
    file: File,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", show_default="the model's")] = None,
    id_column: IdOption = None,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Add a file's rows. With --id, a row replaces the one that has its id."""
    from ..files.training import Roles, read_training_rows

    with connected(server, data_dir, backend, name.__eq__) as client:
        info = (model := client.model(name)).info()
        features = [] if "" in info.features or file.suffix.lower() == ".npy" else list(info.features)
        roles = Roles(_names(target) or list(info.targets), id_column, features, info.attributes)
        receipt = model.upsert_stream([read_training_rows(file, roles, info)])
    print(f"{name}: {receipt.inserted:,} inserted, {receipt.replaced:,} replaced")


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
    scale: Annotated[str | None, typer.Option(help=f"Learn this from the present rows: {_SCALE_HELP}")] = None,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Change a model's settings, with no new upload."""
    with connected(server, data_dir, backend, name.__eq__) as client:
        receipt = client.model(name).configure(k=k, weights=weights, aggregate=aggregate, scale=scale)
    print(f"{name}: version {receipt.version}")


def models(server: ServerOption = None, data_dir: DataDirOption = None, backend: BackendOption = "auto") -> None:
    """List the models."""
    from rich.console import Console
    from rich.table import Table

    with connected(server, data_dir, backend, lambda _: True) as client:
        found = client.models()
    table = Table("name", "rows", "features", "predicts", "k", "metric", "backend", box=None)
    for info in found:
        if not info.error:
            sizes = f"{info.rows:,}", f"{info.n_features:,}"
            table.add_row(info.name, *sizes, ", ".join(info.targets), str(info.k), info.metric, info.backend)
    Console(markup=False, emoji=False, width=200).print(table if found else "There are no models.")
    for info in found:
        if info.error:
            print(info.error)


def drop(name: Name, server: ServerOption = None, data_dir: DataDirOption = None) -> None:
    """Remove a model and its data."""
    with connected(server, data_dir, "faiss") as client:  # It searches nothing, and this loads quickest.
        client.drop(name)
    print(f"dropped {name}")


COMMANDS = (fit, score, upsert, delete, configure, models, drop)
