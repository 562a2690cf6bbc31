"""`nearvote tune` and `nearvote evaluate`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np

lazy from nearvote_client import Evaluation, Model, Tuning

from . import options as shared
from .console import print_table, progress_bar, say, show
from .hosting import Host
from .options import KOption, Name, Reading, SettingOptions, counted, names
from .training import labelled_rows
lazy from ..files.output import save_table

_SHOWN = 10
_LONGEST_SPAN = 100_000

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
        """Yield the options for `tune` or `evaluate`, with a progress bar."""
        with ExitStack() as stack:
            options = dict(vars(self))
            if self.held_out:
                rows = labelled_rows(model, [self.held_out], reading, with_attributes=False)
                options["held_out"] = stack.enter_context(rows).batches()
            update = stack.enter_context(progress_bar())
            yield options | {"progress": lambda share: update(share, "searching")}

    def describe(self, result: Tuning | Evaluation) -> str:
        if self.folds:
            way = f"{self.folds} folds"
        elif self.group:
            way = f"leaving out each {self.group}"
        elif self.past:
            way = f"past only, by {self.past}"
        elif self.held_out:
            way = f"held out in {self.held_out}"
        else:
            way = "each left out in turn"
        text = f"{counted(result.rows, 'row')}, {way}"
        if result.skipped:
            text += f"; {result.skipped:,} more had no neighbours or no target"
        return text


def parse_ks(listed: str) -> list[int]:
    """Read a list such as "1,5,10-20"."""
    ks: list[int] = []
    for part in names(listed):
        try:
            ends = [int(end) for end in part.replace("..", "-").split("-", 1)]
        except ValueError:
            raise typer.BadParameter(
                f"expected values of k such as 1,5,10-20 and got {listed!r}"
            ) from None
        ks += range(ends[0], min(ends[-1], ends[0] + _LONGEST_SPAN) + 1)
    return ks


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
            report = model.tune(
                k=parse_ks(k),
                scoring=scoring,
                weights=names(weights),
                metrics=names(metrics),
                scales=names(scales),
                **options,
            )
        best = report.best
        info = model.info()
        changes: dict[str, Any] = {"k": best.k, "weights": best.weights}
        if (best.metric, best.scale) != (info.metric, info.scale):
            changes |= {"metric": best.metric, "scale": best.scale}
        if apply:
            model.configure(**changes)
    say(f"{report.scoring} on {validation.describe(report)}")
    _print_trials(report)
    score = f"{show(best.score)} ± {show(best.error)}"
    flags = " ".join(f"--{option} {value}" for option, value in changes.items())
    say(f"Best: {score} with {flags}; the baseline is {show(report.baseline)}.")
    if apply:
        say("The model now has these settings.")
    else:
        say("To use them, run this again with --apply.")


def _print_trials(report: Tuning) -> None:
    """Print a row for each k, and a column for each mix of the other settings that were varied."""
    varied = [
        setting
        for setting in ("weights", "metric", "scale")
        if len({getattr(trial, setting) for trial in report.trials}) > 1
    ]
    scores: dict[int, dict[str, float]] = {}
    for trial in report.trials:
        column = " ".join(getattr(trial, setting) for setting in varied) or report.scoring
        scores.setdefault(trial.k, {})[column] = trial.score
    header = ["k", *scores[report.best.k]]
    print_table(header, [[k, *by_column.values()] for k, by_column in scores.items()])


def evaluate(
    name: Name,
    k: KOption = None,
    output: Annotated[
        Path | None, typer.Option(help="Write the contradicted rows, or every residual, here.")
    ] = None,
    *,
    settings: SettingOptions,
    validation: Validation,
    reading: Reading,
    host: Host,
) -> None:
    """Score a model, and list the rows that their neighbours contradict."""
    if output and validation.held_out and output.resolve() == Path(validation.held_out).resolve():
        raise typer.BadParameter("the output would overwrite the held-out file")
    with host.model(name) as model, validation.options(model, reading) as options:
        result = model.evaluate(k=k, **settings.values, **options)
    say(f"{result.target} on {validation.describe(result)}")
    figures = [
        (scoring, score, result.errors[scoring], result.baselines[scoring])
        for scoring, score in result.scores.items()
    ]
    print_table(("", "score", "±", "baseline"), figures)
    say()
    if result.residuals is None:
        _print_classes(result)
    else:
        levels = np.quantile(result.residuals, [0.05, 0.25, 0.5, 0.75, 0.95])
        print_table(("residuals", "5%", "25%", "50%", "75%", "95%"), [("", *levels)])
    doubtful = result.contradicted
    say()
    say(f"Rows that their neighbours contradict: {len(doubtful['id']):,}")
    if len(doubtful["id"]):
        columns = [column[:_SHOWN].tolist() for column in doubtful.values()]
        print_table(list(doubtful), zip(*columns, strict=True))
    if output:
        save_table(result.cases, output)


def _print_classes(result: Evaluation) -> None:
    """Print each class's figures, and if the classes are few, the confusion matrix too."""
    header = list(result.classes)
    columns = [column.tolist() for column in result.classes.values()]
    labels = result.classes["label"].tolist()
    if len(labels) <= _SHOWN and result.confusion is not None:
        header += [f"as {label}" for label in labels]
        columns += result.confusion.T.tolist()
    print_table(header, zip(*columns, strict=True))
