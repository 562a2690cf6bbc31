"""`nearvote tune` and `nearvote evaluate`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from . import options as shared
from .console import print_table, progress_bar, say, show
from .hosting import Host
from .options import KOption, Name, Reading, counted, names
from .training import labelled_rows

if TYPE_CHECKING:
    from nearvote_client import Evaluation, Model, Tuning

_SHOWN = 10

KsOption = Annotated[str, typer.Option("--k", help="Such as 1-30, or 1,5,10-20.")]
ScoringOption = Annotated[
    str | None,
    typer.Option(
        help="accuracy, balanced_accuracy, f1, roc_auc or log_loss; rmse, mae or r2.",
        show_default="the first",
    ),
]


def _validation(text: str, **more: Any) -> Any:
    return typer.Option(
        help=text, rich_help_panel="Validation (by default, each row is left out in turn)", **more
    )


@dataclass(frozen=True)
class Validation:
    folds: Annotated[int | None, _validation("Leave out one of this many folds.")] = None
    group: Annotated[
        str | None, _validation("Leave out the rows that share this attribute.", metavar="COLUMN")
    ] = None
    past: Annotated[
        str | None,
        _validation("Use only rows that are earlier in this attribute.", metavar="COLUMN"),
    ] = None
    held_out: Annotated[
        str | None, _validation("Predict the rows of this file.", metavar="FILE")
    ] = None
    sample: Annotated[
        int | None, _validation("Predict this many rows; 0 is all.", show_default="20000")
    ] = None
    seed: Annotated[int, _validation("For the sample and the folds.")] = 0
    target: Annotated[str | None, _validation("If the model has several.", metavar="COLUMN")] = None

    @contextmanager
    def options(self, model: Model, reading: Reading) -> Iterator[dict[str, Any]]:
        with ExitStack() as stack:
            options = dict(vars(self))
            if self.held_out:
                rows = labelled_rows(model, [self.held_out], reading, with_attributes=False)
                options["held_out"] = stack.enter_context(rows).batches()
            update = stack.enter_context(progress_bar())
            yield options | {"progress": lambda share: update(share, "searching")}

    def describe(self, result: Tuning | Evaluation) -> str:
        ways = {f"{self.folds} folds": self.folds, f"leaving out each {self.group}": self.group}
        ways |= {
            f"past only, by {self.past}": self.past,
            f"held out in {self.held_out}": self.held_out,
        }
        way = next((text for text, is_chosen in ways.items() if is_chosen), "each left out in turn")
        skipped = f"; {result.skipped:,} more had no neighbours or no target" * bool(result.skipped)
        return f"{counted(result.rows, 'row')}, {way}{skipped}"


def parse_ks(listed: str) -> list[int]:
    try:
        spans = [
            [int(end) for end in part.replace("..", "-").split("-", 1)] for part in names(listed)
        ]
    except ValueError:
        raise typer.BadParameter(
            f"expected values of k such as 1,5,10-20 and got {listed!r}"
        ) from None
    return [k for span in spans for k in range(span[0], min(span[-1], span[0] + 100_000) + 1)]


def tune(
    name: Name,
    k: KsOption = "1-30",
    scoring: ScoringOption = None,
    weights: Annotated[
        str, typer.Option(metavar="A,B", help="Of uniform, distance and gaussian.")
    ] = "all",
    metrics: Annotated[
        str | None, typer.Option(metavar="A,B", help=shared.METRICS, show_default="the model's")
    ] = None,
    scales: Annotated[
        str | None, typer.Option(metavar="A,B", help=shared.SCALES, show_default="the model's")
    ] = None,
    apply: Annotated[
        bool, typer.Option("--apply", help="Give the model the best settings.")
    ] = False,
    *,
    validation: Validation,
    reading: Reading,
    host: Host,
) -> None:
    """Score each k and weighting, beside the trivial baseline."""
    with host.model(name) as model:
        with validation.options(model, reading) as options:
            options |= {
                "weights": names(weights),
                "metrics": names(metrics),
                "scales": names(scales),
            }
            report = model.tune(k=parse_ks(k), scoring=scoring, **options)
        best, info = report.best, model.info()
        changes = {"k": best.k, "weights": best.weights}
        changes |= (
            {"metric": best.metric, "scale": best.scale}
            if best[2:4] != (info.metric, info.scale)
            else {}
        )
        if apply:
            model.configure(**changes)  # type: ignore[arg-type]
    say(f"{report.scoring} on {validation.describe(report)}")
    varied = [i for i in (1, 2, 3) if len({trial[i] for trial in report.trials}) > 1]
    scores = {
        (t.k, " ".join(str(t[i]) for i in varied) or report.scoring): t.score for t in report.trials
    }
    ks, columns = (list(dict.fromkeys(part)) for part in zip(*scores, strict=True))
    print_table(
        ["k", *columns], [[each, *(scores[each, column] for column in columns)] for each in ks]
    )
    settings = " ".join(f"--{option} {value}" for option, value in changes.items())
    say(
        f"Best: {show(best.score)} ± {show(best.error)} with {settings}; the baseline is {show(report.baseline)}."
    )
    say(
        "The model now has these settings."
        if apply
        else "To use them, run this again with --apply."
    )


def evaluate(
    name: Name,
    k: KOption = None,
    weights: shared.WeightsOption = None,
    class_weights: shared.ClassWeightsOption = None,
    output: Annotated[
        Path | None, typer.Option(help="Write the contradicted rows, or every residual, here.")
    ] = None,
    *,
    validation: Validation,
    reading: Reading,
    host: Host,
) -> None:
    """Score a model, and list the rows that their neighbours contradict."""
    if output and validation.held_out and output.resolve() == Path(validation.held_out).resolve():
        raise typer.BadParameter("the output would overwrite the held-out file")
    with host.model(name) as model, validation.options(model, reading) as options:
        result = model.evaluate(
            k=k, weights=weights, class_weights=shared.class_weights_of(class_weights), **options
        )
    say(f"{result.target} on {validation.describe(result)}")
    figures = [
        (each, score, result.errors[each], result.baselines[each])
        for each, score in result.scores.items()
    ]
    print_table(("", "score", "±", "baseline"), figures)
    say()
    if result.classes:
        _print_classes(result)
    elif (residuals := result.residuals) is not None:
        import numpy as np

        print_table(
            ("residuals", "5%", "25%", "50%", "75%", "95%"),
            [("", *np.quantile(residuals, [0.05, 0.25, 0.5, 0.75, 0.95]))],
        )
    doubtful = result.contradicted
    say()
    say(f"Rows that their neighbours contradict: {len(doubtful['id']):,}")
    if len(doubtful["id"]):
        print_table(
            list(doubtful),
            zip(*(column[:_SHOWN].tolist() for column in doubtful.values()), strict=True),
        )
    if output:
        from ..files.output import save_table

        save_table(result.cases, output)


def _print_classes(result: Evaluation) -> None:
    rows = list(zip(*(column.tolist() for column in result.classes.values()), strict=True))
    if len(rows) <= _SHOWN and (matrix := result.confusion) is not None:
        header = [*result.classes, *(f"as {row[0]}" for row in rows)]
        print_table(
            header, [(*row, *counts) for row, counts in zip(rows, matrix.tolist(), strict=True)]
        )
    else:
        print_table(list(result.classes), rows)
