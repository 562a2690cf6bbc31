"""`nearvote explain` and `nearvote plot`."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

lazy from nearvote_client import Explanation, InvalidInputError, Model, RowError, Stored

from .assess import ScoringOption, Validation, parse_ks
from .console import print_table, say
from .hosting import Host
from .options import KOption, Name, Reading, ids_for
lazy from .. import plots
lazy from ..files.columns import first_queries

_NEIGHBORS_SHOWN = 10
_FEATURES_SHOWN = 6

_RowOption = Annotated[str | None, typer.Option(metavar="A=1,B=x", help="A query, by its values.")]
_LikeOption = Annotated[
    str | None, typer.Option(metavar="ID", help="A stored row as the query, without itself.")
]


@dataclass(frozen=True)
class Case:
    row: _RowOption = None
    like: _LikeOption = None

    def query(self, model: Model) -> Any:
        """Return the one query that the options give, or None."""
        if self.row and self.like:
            raise typer.BadParameter("give --row or --like, not both")
        if self.like:
            return Stored(ids_for(model, [self.like]))
        if not self.row:
            return None
        cells = next(csv.reader([self.row], skipinitialspace=True))
        if not all("=" in cell for cell in cells):
            return [cells]
        pairs = [cell.split("=", 1) for cell in cells]
        return [{name.strip(): value for name, value in pairs}]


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
    with host.model(name) as model:
        query = case.query(model)
        if (query is None) == (file is None):
            raise typer.BadParameter("give one of FILE, --row and --like")
        if not file:
            _print_explanation(model.explain(query, k=k, target=target)[0])
            return
        with reading.sources([file]) as sources:
            queries = list(first_queries(sources, model.info(), limit + 1))
        _explain_each(model, queries, limit, k, target)


def _explain_each(
    model: Model, queries: list[tuple[str, Any]], limit: int, k: int | None, target: str | None
) -> None:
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
    shares = explanation.shares
    strongest = [reason.feature for reason in explanation.reasons[:3]]
    by_share = sorted(shares, key=lambda feature: -shares[feature])
    features = list(dict.fromkeys(strongest + by_share))[:_FEATURES_SHOWN]

    rows = [["this row", "", "", "", *(explanation.values[feature] for feature in features)]]
    for neighbor in explanation.neighbors[:_NEIGHBORS_SHOWN]:
        vote = f"{neighbor.weight:.0%}"
        values = [neighbor.values[feature] for feature in features]
        rows.append([neighbor.id, neighbor.label, neighbor.distance, vote, *values])
    percentages = [f"{shares[feature]:.0%}" for feature in features]
    rows.append(["share of distance", "", "", "", *percentages])
    print_table(("id", explanation.target, "distance", "vote", *features), rows)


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
    path = output or Path(f"{name}-{kind}.png")
    ks = parse_ks(k or "")
    only_k = ks[0] if ks else None
    if path.suffix.lower() not in (".png", ".svg"):
        raise typer.BadParameter("the output must end in .png or .svg")
    if kind != "k" and len(ks) > 1:
        raise typer.BadParameter(f"{kind} takes one k")
    with host.model(name) as model, validation.options(model, reading) as options:
        if kind == "regions":
            figure = plots.regions(model, x, y, case.query(model), only_k)
        elif kind == "confusion":
            figure = plots.confusion(model.evaluate(k=only_k, **options))
        else:
            held_out = model.tune(k=ks or None, scoring=scoring, **options)
            own = vars(replace(validation, folds=None, group=None, past=None, held_out=None))
            training = model.tune(k=list(held_out.scores), scoring=scoring, training=True, **own)
            title = f"{name}: {validation.describe(held_out)}"
            figure = plots.error_curve(held_out, training, title)
    try:
        figure.savefig(path)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
    say(str(path))
