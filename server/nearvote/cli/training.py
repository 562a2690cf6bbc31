"""The commands that send training rows."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

lazy from nearvote_client import Model, ModelInfo

from . import options as shared
from .console import say
from .hosting import Host
from .options import Files, IdOption, Name, SettingOptions, counted, names
lazy from ..files.training import Roles, TrainingFiles

_TARGET_HELP = (
    "What to predict; several as A,B. For a .npy file: a column number, or a .npy file of labels."
)
_IGNORED = frozendict(
    {
        "identifier": "ignored, since they only identify a row",
        "constant": "ignored, since they are constant",
        "empty": "ignored, since they are empty",
        "unlisted": "ignored",
    }
)


def fit(
    name: Name,
    files: Files,
    target: Annotated[str, typer.Option(metavar="COLUMN", help=_TARGET_HELP)],
    k: Annotated[
        str, typer.Option("--k", help="How many neighbours vote: a number, auto or sqrt.")
    ] = "5",
    task: Annotated[
        str | None, typer.Option(help="classify or regress.", show_default="from the target")
    ] = None,
    id_column: IdOption = None,
    features: Annotated[
        str | None, typer.Option(metavar="A,B", show_default="all that carry information")
    ] = None,
    categories: Annotated[
        str | None, typer.Option(metavar="A,B", help="Treat these as categories.")
    ] = None,
    attributes: Annotated[
        str | None, typer.Option(metavar="A,B", help="Columns for filters only.")
    ] = None,
    metric: Annotated[str, typer.Option(help=shared.METRICS)] = "euclidean",
    p: Annotated[float, typer.Option("--p", help="Minkowski's power.")] = 2.0,
    scale: Annotated[str, typer.Option(help=shared.SCALES)] = "auto",
    feature_weights: Annotated[
        str | None, typer.Option(metavar="A=2,B=0.5", help="They multiply differences.")
    ] = None,
    row_weights: shared.RowWeightsOption = None,
    pca: Annotated[
        int | None, typer.Option(min=1, help="Keep this many principal components of the numbers.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Replace a model of this name.")
    ] = False,
    label_case: shared.LabelCaseOption = None,
    *,
    settings: SettingOptions,
    reading: shared.Reading,
    host: Host,
) -> None:
    """Create a model from files."""
    roles = Roles(
        names(target),
        id_column,
        row_weights,
        names(features),
        names(categories),
        names(attributes),
        task,
        label_case,
    )
    with reading.sources(files, read_twice=True) as sources:
        rows = TrainingFiles(sources, roles)
        with host.client() as client, rows.naming_lines():
            model = client.fit_stream(
                name,
                rows.batches(),
                k=int(k) if k.isdecimal() else k,
                task=task,
                metric=metric,
                p=p,
                scale=scale,
                features=roles.features,
                categories=roles.categories,
                feature_weights=shared.named_weights(feature_weights),
                pca=pca,
                replace=replace,
                **settings.values,
            )
            info = model.info()
    tasks = ", ".join(f"{task} {target}" for target, task in info.targets.items())
    size = f"{counted(info.rows, 'row')}, {counted(info.n_features, 'feature')}"
    say(f"{name}: {size}; {tasks} with k={info.k}")
    by_role = _columns_by_role(info)
    by_role["id"] = [id_column] if id_column else []
    by_role["row weight"] = [row_weights] if row_weights else []
    by_role["attribute"] = list(roles.attributes)
    for role, columns in by_role.items():
        if any(columns):
            say(f"  {_IGNORED.get(role, role)}: {', '.join(columns)}")
    _say_what_was_left(info.left_out, rows.n_empty)


def _columns_by_role(info: ModelInfo) -> dict[str, list[str]]:
    """Return the columns with each role, those in use first."""
    columns = defaultdict(list)
    for name, role in sorted(info.roles.items(), key=lambda item: item[1] in _IGNORED):
        size = info.categories.get(name) or info.features.get(name)
        columns[role].append(f"{name or 'the matrix'} ({size:,})" if size else name)
    return columns


def _say_what_was_left(n_unlabelled: int, n_empty: int) -> None:
    if n_unlabelled:
        say(f"  left out: {counted(n_unlabelled, 'row')} with no target")
    if n_empty:
        say(f"  skipped: {counted(n_empty, 'empty row')}")


@contextmanager
def labelled_rows(
    model: Model,
    files: list[str],
    reading: shared.Reading,
    target: str | None = None,
    id_column: str | None = None,
    row_weights: str | None = None,
    label_case: str | None = None,
    with_attributes: bool = True,
) -> Iterator[TrainingFiles]:
    """Open files that have the columns that a model was fitted on."""
    info = model.info()
    classes = model.classes if len(info.class_counts) == 1 else ()
    attributes = info.attributes if with_attributes else []
    roles = Roles(
        names(target) or list(info.targets),
        id_column,
        row_weights,
        attributes=attributes,
        label_case=label_case,
    )
    with reading.sources(files, read_twice=True) as sources:
        rows = TrainingFiles(sources, roles, info, classes)
        with rows.naming_lines():
            yield rows


def upsert(
    name: Name,
    files: Files,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", show_default="the model's")
    ] = None,
    id_column: IdOption = None,
    row_weights: shared.RowWeightsOption = None,
    label_case: shared.LabelCaseOption = None,
    *,
    reading: shared.Reading,
    host: Host,
) -> None:
    """Add the rows of files. With --id, a row replaces the one that has its id."""
    with (
        host.model(name) as model,
        labelled_rows(model, files, reading, target, id_column, row_weights, label_case) as rows,
    ):
        receipt = model.upsert_stream(rows.batches())
    say(f"{name}: {receipt.inserted:,} inserted, {receipt.replaced:,} replaced")
    _say_what_was_left(receipt.left_out, rows.n_empty)
