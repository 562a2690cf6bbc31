"""`nearvote score`."""

from pathlib import Path
from typing import Annotated

import typer

from . import options as shared
from .console import progress_bar, say
from .hosting import BackendOption, DataDirOption, ServerOption, connected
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
    prefix: Annotated[str, typer.Option(help="Put this before the names of the new columns.")] = "",
    wait: Annotated[float, typer.Option(min=0, help="Seconds to wait for a server that has gone away.")] = 120,
    file_format: shared.FormatOption = None,
    sheet: shared.SheetOption = None,
    decimal: shared.DecimalOption = None,
    dates: shared.DatesOption = None,
    server: ServerOption = None,
    data_dir: DataDirOption = None,
    backend: BackendOption = "auto",
) -> None:
    """Predict every row of files. If any row fails, the exit code is 3."""
    from ..files.results import Wanted
    from ..files.scoring import Job
    from ..files.sources import ReadOptions, Sources

    options = {"k": k, "probabilities": probabilities, "neighbors": neighbors}
    wanted = Wanted(list(dict.fromkeys([*filter(None, [id_column]), *names(keep)])), keep_all, prefix, options)
    with (
        Sources(files, ReadOptions(file_format, sheet, decimal, dates)) as sources,
        connected(server, data_dir, backend, name.__eq__) as client,
        progress_bar() as update,
    ):
        job = Job(client.model(name), sources, wanted, wait if server else 0)
        outcome = job.run(output, lambda so_far: update(so_far.progress, counted(so_far.n_rows, "row")))
    notes = {
        f"{outcome.n_resumed:,} were scored before an interruption": outcome.n_resumed,
        f"{outcome.n_failed:,} failed, see its {prefix}error column": outcome.n_failed,
        f"skipped {counted(outcome.n_empty, 'empty row')}": outcome.n_empty,
    }
    say("; ".join([f"{output}: {counted(outcome.n_rows, 'row')}", *(note for note, count in notes.items() if count)]))
    raise typer.Exit(3 if outcome.n_failed else 0)
