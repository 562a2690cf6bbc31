"""`nearvote score`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options as shared
from .console import progress_bar, say
from .hosting import Host
from .options import Files, IdOption, KOption, Name, counted, names


def score(
    name: Name,
    files: Files,
    output: Annotated[Path, typer.Option(help="A .csv, .tsv, .jsonl or .parquet file; text may end in .gz.")],
    k: KOption = None,
    id_column: IdOption = None,
    keep: Annotated[str | None, typer.Option(metavar="A,B", help="Input columns to copy to the output.")] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every input column.")] = False,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add a column for each class.")] = False,
    neighbors: Annotated[bool, typer.Option("--neighbors", help="Add the neighbours' ids and distances.")] = False,
    coverage: Annotated[float | None, typer.Option(help="Such as 0.9: add intervals, or sets of classes.")] = None,
    quantiles: Annotated[str | None, typer.Option(metavar="0.1,0.9", help="Add the neighbours' quantiles.")] = None,
    novelty: Annotated[bool, typer.Option("--novelty", help="Add how unusual each row is, from 0 to 1.")] = False,
    abstain: Annotated[float | None, typer.Option(help="Such as 0.99: fail rows with this novelty or more.")] = None,
    prefix: Annotated[str, typer.Option(help="Put this before the names of the new columns.")] = "",
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a server that has gone away.")] = 120,
    *,
    reading: shared.Reading,
    host: Host,
) -> None:
    """Predict every row of files. If any row fails, the exit code is 3."""
    from ..files.results import Wanted
    from ..files.scoring import Job

    try:
        levels = [float(level) for level in names(quantiles)]
    except ValueError:
        raise typer.BadParameter("quantiles are numbers from 0 to 1, such as 0.1,0.9") from None
    options: dict[str, object] = {"k": k, "probabilities": probabilities, "neighbors": neighbors, "novelty": novelty}
    options |= {"coverage": coverage, "quantiles": levels, "abstain": abstain}
    wanted = Wanted(list(dict.fromkeys([*filter(None, [id_column]), *names(keep)])), keep_all, prefix, options)
    with (
        reading.sources(files) as sources,
        host.model(name) as model,
        progress_bar() as update,
    ):
        job = Job(model, sources, wanted, wait if host.server else 0)
        outcome = job.run(output, lambda so_far: update(so_far.progress, counted(so_far.n_rows, "row")))
    notes = {
        f"{outcome.n_resumed:,} were scored before an interruption": outcome.n_resumed,
        f"{outcome.n_failed:,} failed, see its {prefix}error column": outcome.n_failed,
        f"skipped {counted(outcome.n_empty, 'empty row')}": outcome.n_empty,
    }
    say("; ".join([f"{output}: {counted(outcome.n_rows, 'row')}", *(note for note, count in notes.items() if count)]))
    raise typer.Exit(3 if outcome.n_failed else 0)
