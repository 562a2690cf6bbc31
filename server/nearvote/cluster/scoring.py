"""Scores a partitioned data set. Each worker is the front for its own files, and all of them share the shards."""

from collections.abc import Callable, Iterator
from pathlib import Path

import distributed

from nearvote_client import InvalidInputError

from ..files.results import Wanted
from ..files.scoring import Job, Outcome
from ..files.sources import ReadOptions, Sources
from ..frontends.grpc_server import private_client
from ..model.model import Model
from ..model.registry import Registry
from ..storage.log import ModelLog
from .builder import ClusterBuilder, Connect
from .index import WAIT_SECONDS


def plan(names: list[str], output: Path) -> dict[str, Path]:
    """Each input's output: the same path below the folder that the inputs share."""
    paths = [Path(name).resolve() for name in names]
    if not all(path.is_file() for path in paths):
        raise InvalidInputError("a cluster reads files that every worker can reach, not a pipe")
    root, output = (
        next(p for p in paths[0].parents if all(p in path.parents for path in paths)),
        output.resolve(),
    )
    outputs = {str(path): output / path.relative_to(root).with_suffix(".parquet") for path in paths}
    if len(set(outputs.values())) < len(outputs):
        raise InvalidInputError(
            "two inputs differ only in their extension, so they would have the same output"
        )
    if output.is_file() or any(output in path.parents for path in paths):
        raise InvalidInputError(
            f"with a cluster the output is a folder, apart from the input; {output} is not"
        )
    for stray in sorted(set(output.glob("**/*.parquet")) - set(outputs.values()))[:1]:
        raise InvalidInputError(
            f"{stray} is from another job, and would be taken for part of this one"
        )
    return outputs


def score_all(
    connect: Connect, job: Callable[[dict[str, Path]], Outcome], outputs: dict[str, Path]
) -> Iterator[Outcome]:
    """Yields each task's outcome. Dask runs the task of a lost worker again, and that carries on from its journal."""
    with connect() as client:
        client.wait_for_workers(1, timeout=120)
        workers, by_size = (
            sorted(client.nthreads()),
            sorted(outputs, key=lambda name: -Path(name).stat().st_size),
        )
        tasks = [
            client.submit(
                job,
                {n: outputs[n] for n in own},
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
            for number, worker in enumerate(workers)
            if (own := by_size[number :: len(workers)])
        ]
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
    """Runs on a worker. `uri` is the model's log, which nothing may change until the job ends."""
    # A worker's client gives up the task's place in the thread pool, which the actors need in order to start.
    registry, total = (
        Registry(ClusterBuilder(distributed.worker_client, backend_name, patience=patience)),
        Outcome(),
    )
    with private_client(registry) as client:
        registry.adopt("model", Model.restore(ModelLog.open(uri), registry.builder))
        for name, output in outputs.items():
            output.parent.mkdir(parents=True, exist_ok=True)
            with Sources([name], options) as sources:
                total += Job(client.model("model"), sources, wanted, WAIT_SECONDS).run(
                    output, lambda _: None, may_be_empty=True
                )
    return total
