"""`nearvote explain` and `nearvote plot`."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .assess import ScoringOption, Validation, parse_ks
from .console import print_table, say
from .hosting import Host
from .options import KOption, Name, Reading, ids_for

if TYPE_CHECKING:
    from nearvote_client import Explanation, Model

_NEIGHBORS_SHOWN, _FEATURES_SHOWN = 10, 6


@dataclass(frozen=True)
class Case:
    row: Annotated[str | None, typer.Option(metavar="A=1,B=x", help="A query, by its values.")] = (
        None
    )
    like: Annotated[
        str | None, typer.Option(metavar="ID", help="A stored row as the query, without itself.")
    ] = None

    def query(self, model: Model) -> Any:
        from nearvote_client import Stored

        if self.row and self.like:
            raise typer.BadParameter("give --row or --like, not both")
        if self.like:
            return Stored(ids_for(model, [self.like]))
        cells = next(csv.reader([self.row or ""], skipinitialspace=True))
        if all("=" in cell for cell in cells):
            return (
                [
                    {
                        name.strip(): value
                        for name, _, value in (cell.partition("=") for cell in cells)
                    }
                ]
                if cells
                else None
            )
        return [cells]


def explain(
    name: Name,
    file: Annotated[str | None, typer.Argument(help="Queries. Or give --row or --like.")] = None,
    k: KOption = None,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="If the model has several.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, help="Explain this many rows of the file.")] = 10,
    *,
    case: Case,
    reading: Reading,
    host: Host,
) -> None:
    """Say why rows get their predictions, and show their neighbours."""
    from ..files.columns import first_queries

    with host.model(name) as model:
        if ((query := case.query(model)) is None) == (file is None):
            raise typer.BadParameter("give one of FILE, --row and --like")
        if not file:
            _print_explanation(model.explain(query, k=k, target=target)[0])
            return
        with reading.sources([file]) as sources:
            _explain_each(
                model, list(first_queries(sources, model.info(), limit + 1)), limit, k, target
            )


def _explain_each(
    model: Model, queries: list[tuple[str, Any]], limit: int, k: int | None, target: str | None
) -> None:
    from nearvote_client import RowError

    has_failed = False
    for place, query in queries[:limit]:
        say(f"{place}:")
        try:
            _print_explanation(model.explain(query, k=k, target=target)[0])
        except RowError as error:
            say(f"error: {error.reason}")
            has_failed = True
        say()
    if len(queries) > limit:
        say("The file has more rows; raise --limit to see them.")
    raise typer.Exit(3 if has_failed else 0)


def _print_explanation(explanation: Explanation) -> None:
    for sentence in explanation.sentences():
        say(sentence)
    by_share = sorted(explanation.shares, key=lambda feature: -explanation.shares[feature])
    features = list(
        dict.fromkeys([*(reason.feature for reason in explanation.reasons[:3]), *by_share])
    )[:_FEATURES_SHOWN]
    rows = [
        (
            each.id,
            each.label,
            each.distance,
            f"{each.weight:.0%}",
            *(each.values[feature] for feature in features),
        )
        for each in explanation.neighbors[:_NEIGHBORS_SHOWN]
    ]
    own = ("this row", "", "", "", *(explanation.values[feature] for feature in features))
    shares = (
        "share of distance",
        "",
        "",
        "",
        *(f"{explanation.shares[feature]:.0%}" for feature in features),
    )
    print_table(("id", explanation.target, "distance", "vote", *features), [own, *rows, shares])


def plot(
    name: Name,
    kind: Annotated[
        Literal["k", "regions", "confusion"], typer.Argument(help="k is the error against k.")
    ] = "k",
    output: Annotated[
        Path | None, typer.Option(help="A .png or .svg file.", show_default="NAME-KIND.png")
    ] = None,
    k: Annotated[
        str | None, typer.Option("--k", help="For the kind k, a range such as 1-30.")
    ] = None,
    scoring: ScoringOption = None,
    x: Annotated[str | None, typer.Option("--x", metavar="COLUMN", help="For regions.")] = None,
    y: Annotated[str | None, typer.Option("--y", metavar="COLUMN", help="For regions.")] = None,
    *,
    case: Case,
    validation: Validation,
    reading: Reading,
    host: Host,
) -> None:
    """Draw the error against k, the decision regions, or the confusion matrix."""
    from nearvote_client import InvalidInputError

    from .. import plots

    path, ks = output or Path(f"{name}-{kind}.png"), parse_ks(k or "")
    if path.suffix.lower() not in (".png", ".svg"):
        raise typer.BadParameter("the output must end in .png or .svg")
    if kind != "k" and len(ks) > 1:
        raise typer.BadParameter(f"{kind} takes one k")
    with host.model(name) as model, validation.options(model, reading) as options:
        if kind == "regions":
            figure = plots.regions(model, x, y, case.query(model), next(iter(ks), None))
        elif kind == "confusion":
            figure = plots.confusion(model.evaluate(k=next(iter(ks), None), **options))
        else:
            held_out = model.tune(k=ks or None, scoring=scoring, **options)
            own = vars(replace(validation, folds=None, group=None, past=None, held_out=None))
            training = model.tune(k=list(held_out.scores), scoring=scoring, training=True, **own)
            figure = plots.error_curve(
                held_out, training, f"{name}: {validation.describe(held_out)}"
            )
    try:
        figure.savefig(path)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
    say(str(path))
