"""`nearvote score`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

lazy from nearvote_client import ModelNotFoundError

from . import options as shared
from .clusters import Cluster
from .console import progress_bar, say
from .hosting import DEFAULT_DATA_DIR, Host
from .options import Files, IdOption, KOption, Name, counted, names
lazy from ..cluster import scoring as cluster_scoring
lazy from ..files.results import Wanted
lazy from ..files.scoring import Job, Outcome
lazy from ..files.sources import Sources
lazy from ..storage.store import Store


def score(
    name: Name,
    files: Files,
    output: Annotated[
        Path, typer.Option(help="A .csv, .tsv, .jsonl or .parquet file; on a cluster, a folder.")
    ],
    k: KOption = None,
    id_column: IdOption = None,
    keep: Annotated[
        str | None, typer.Option(metavar="A,B", help="Input columns to copy to the output.")
    ] = None,
    keep_all: Annotated[bool, typer.Option("--keep-all", help="Copy every input column.")] = False,
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    neighbors: Annotated[
        bool, typer.Option("--neighbors", help="Add the neighbours' ids and distances.")
    ] = False,
    coverage: Annotated[
        float | None, typer.Option(help="Such as 0.9: add intervals, or sets of classes.")
    ] = None,
    quantiles: Annotated[
        str | None, typer.Option(metavar="0.1,0.9", help="Add the neighbours' quantiles.")
    ] = None,
    novelty: Annotated[
        bool, typer.Option("--novelty", help="Add how unusual each row is, from 0 to 1.")
    ] = False,
    abstain: Annotated[
        float | None, typer.Option(help="Such as 0.99: fail rows with this novelty or more.")
    ] = None,
    prefix: Annotated[str, typer.Option(help="Put this before the names of the new columns.")] = "",
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for a server that has gone away.")
    ] = 120,
    *,
    reading: shared.Reading,
    host: Host,
    dask: Cluster,
) -> None:
    """Predict every row of files. If any row fails, the exit code is 3."""
    try:
        levels = [float(level) for level in names(quantiles)]
    except ValueError:
        raise typer.BadParameter("quantiles are numbers from 0 to 1, such as 0.1,0.9") from None
    options: dict[str, object] = {
        "k": k,
        "probabilities": probabilities,
        "neighbors": neighbors,
        "novelty": novelty,
        "coverage": coverage,
        "quantiles": levels,
        "abstain": abstain,
    }
    kept = [id_column, *names(keep)] if id_column else names(keep)
    wanted = Wanted(list(dict.fromkeys(kept)), keep_all, prefix, options)
    with reading.sources(files) as sources, progress_bar() as update:

        def report(so_far: Outcome) -> None:
            update(so_far.progress, counted(so_far.n_rows, "row"))

        if dask:
            outcome = _on_a_cluster(name, sources, output, wanted, host, dask)
        else:
            with host.model(name) as model:
                job = Job(model, sources, wanted, wait if host.server else 0)
                outcome = job.run(output, report)
    say(_summary(outcome, output, prefix))
    raise typer.Exit(3 if outcome.n_failed else 0)


def _summary(outcome: Outcome, output: Path, prefix: str) -> str:
    notes = [f"{output}: {counted(outcome.n_rows, 'row')}"]
    if outcome.n_resumed:
        notes.append(f"{outcome.n_resumed:,} were scored before an interruption")
    if outcome.n_failed:
        notes.append(f"{outcome.n_failed:,} failed, see its {prefix}error column")
    if outcome.n_empty:
        notes.append(f"skipped {counted(outcome.n_empty, 'empty row')}")
    return "; ".join(notes)


def _on_a_cluster(
    name: str, sources: Sources, output: Path, wanted: Wanted, host: Host, dask: Cluster
) -> Outcome:
    if host.server:
        raise typer.BadParameter(
            "on a cluster the workers read the model from --data-dir, and use no --server"
        )
    with closing(Store(host.data_dir or DEFAULT_DATA_DIR)) as store, dask.started() as connect:
        if name not in store.models:
            raise ModelNotFoundError(f"there is no model named {name!r}")
        uri = store.uri_of(store.models[name])
        arguments = (uri, host.backend, dask.worker_seconds, sources.options, wanted)
        job = partial(cluster_scoring.score_here, *arguments)
        outputs = cluster_scoring.plan(sources.names, output)
        return sum(cluster_scoring.score_all(connect, job, outputs), Outcome())
