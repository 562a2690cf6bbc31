"""Scores a partitioned data set.

Each worker is the front for its own files, and all of them share the shards.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import distributed

from nearvote_client import InvalidInputError

from ..files.results import Wanted
from ..files.scoring import Job, Outcome
from ..files.sources import ReadOptions, Sources
from ..local import client_of
from ..model.model import Model
from ..model.registry import Registry
from ..storage.log import ModelLog
from .builder import ClusterBuilder, Connect
from .index import WAIT_SECONDS


def plan(names: list[str], output: Path) -> dict[str, Path]:
    """Return each input's output, at the same path below `output` as below the inputs' folder."""
    paths = [Path(name).resolve() for name in names]
    if not all(path.is_file() for path in paths):
        raise InvalidInputError("a cluster reads files that every worker can reach, not a pipe")
    root = Path(os.path.commonpath([path.parent for path in paths]))
    output = output.resolve()
    outputs = {str(path): output / path.relative_to(root).with_suffix(".parquet") for path in paths}
    if len(set(outputs.values())) < len(outputs):
        raise InvalidInputError(
            "two inputs differ only in their extension, so they would have the same output"
        )
    if output.is_file() or any(output in path.parents for path in paths):
        raise InvalidInputError(
            f"with a cluster the output is a folder, apart from the input; {output} is not"
        )
    strays = set(output.glob("**/*.parquet")) - set(outputs.values())
    if strays:
        raise InvalidInputError(
            f"{min(strays)} is from another job, and would be taken for part of this one"
        )
    return outputs


def score_all(
    connect: Connect, job: Callable[[dict[str, Path]], Outcome], outputs: dict[str, Path]
) -> Iterator[Outcome]:
    """Run `job` on each worker with its share of the `outputs`, and yield the outcomes.

    Dask runs the task of a lost worker again, and that carries on from its journal.
    """
    with connect() as client:
        client.wait_for_workers(1, timeout=120)
        workers = sorted(client.nthreads())
        largest_first = sorted(outputs, key=lambda name: -Path(name).stat().st_size)
        tasks = []
        for number, worker in enumerate(workers):
            share = {name: outputs[name] for name in largest_first[number :: len(workers)]}
            if share:
                task = client.submit(
                    job, share, workers=[worker], allow_other_workers=True, pure=False
                )
                tasks.append(task)
        for task in distributed.as_completed(tasks):  # type: ignore[no-untyped-call]
            yield task.result()


def score_here(
    uri: str,
    backend_name: str,
    patience: float,
    options: ReadOptions,
    wanted: Wanted,
    outputs: dict[str, Path],
) -> Outcome:
    """Score some files on the worker that runs this, with the model whose log is at `uri`.

    Nothing may change that log until the job ends.
    """
    # A worker's client gives up the task's place in the thread pool, which the actors need in
    # order to start.
    builder = ClusterBuilder(distributed.worker_client, backend_name, patience=patience)
    registry = Registry(builder)
    total = Outcome()
    with client_of(registry) as client:
        registry.adopt("model", Model.restore(ModelLog.open(uri), builder))
        for name, output in outputs.items():
            output.parent.mkdir(parents=True, exist_ok=True)
            with Sources([name], options) as sources:
                job = Job(client.model("model"), sources, wanted, WAIT_SECONDS)
                total += job.run(output, report=lambda _: None, may_be_empty=True)
    return total
