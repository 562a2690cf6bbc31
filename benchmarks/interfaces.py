"""Every feature through every remote interface, on a durable server.

Run it with `python -m benchmarks.interfaces [ROWS ...]`.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tritonclient.grpc as triton

from nearvote_client import AsyncClient, Client, Range
from nearvote_kernels import Queries, Rows, Space, metric_named, open_backend
from tests.processes import NEARVOTE, server_process

from .report import publish
from .timing import markdown_table, readable, seconds
from .workloads import skewed

_N_VALUES = 6
_N_QUERIES = 10_000
_K = 10
BUILD = "Bare index build"
SEARCH = "Bare search of 10,000 rows"
Timings = Iterator[tuple[str, float, str | None]]
"""(What, seconds, the bare operation to compare it with.)"""


def typical(call: Callable[[], object]) -> float:
    first = seconds(call)
    return (
        first
        if first > 1
        else statistics.median(seconds(call) for _ in range(5 if first > 0.02 else 25))
    )


def bare(rows: np.ndarray, queries: np.ndarray) -> Timings:
    backend = open_backend("cpu")
    space = Space(metric_named("euclidean"), np.ones(_N_VALUES))
    yield BUILD, typical(lambda: backend.build(Rows(rows), space)), None
    index = backend.build(Rows(rows), space)
    yield SEARCH, typical(lambda: index.search(Queries(queries), _K)), None


def through_the_client(client: Client, rows: np.ndarray, queries: np.ndarray) -> Timings:
    n_rows = len(rows)
    labels = np.digitize(rows[:, 0], [-1, 1])
    attributes = {
        "tenant": np.arange(n_rows) % 50,
        "day": np.arange(n_rows) * 1000 // n_rows,
        "user": np.arange(n_rows) // 20,
    }
    yield (
        "Fit",
        typical(lambda: client.fit("m", rows, labels, k=_K, attributes=attributes, replace=True)),
        BUILD,
    )
    model = client.model("m")
    each = np.arange(_N_QUERIES)
    calls = {
        "Predict": lambda: model.predict(queries),
        "Predict as a stream of ten": lambda: list(model.predict_stream(np.split(queries, 10))),
        "Probabilities": lambda: model.predict_proba(queries),
        "Neighbours": lambda: model.kneighbors(queries),
        "Filter on one of 50 tenants": lambda: model.predict(queries, where={"tenant": each % 50}),
        "Filter on a user with 20 rows": lambda: model.predict(queries, where={"user": each % 50}),
        "Filter as of a day": lambda: model.predict(
            queries, where={"day": Range(at_most=20 + each % 980)}
        ),
        "Class sets": lambda: model.predict_set(queries),
        "Explain": lambda: model.explain(queries),
        "Tune k = 1..30 on up to 10,000 rows": lambda: model.tune(sample=_N_QUERIES),
    }
    yield from ((name, typical(call), SEARCH) for name, call in calls.items())
    yield "Predict one row", typical(lambda: model.predict(queries[0])), None
    own = {name: column[:1000] for name, column in attributes.items()}
    yield (
        "Upsert one row",
        typical(lambda: model.upsert(queries[:1], [0], [0], attributes=dict.fromkeys(own, (0,)))),
        None,
    )
    yield (
        "Upsert 1,000 rows",
        typical(lambda: model.upsert(queries[:1000], labels[:1000], attributes=own)),
        None,
    )
    yield (
        "Delete 100 rows",
        typical(lambda: model.delete(np.random.default_rng().choice(n_rows, 100, False))),
        None,
    )
    yield "Predict after those writes", typical(calls["Predict"]), SEARCH


def other_interfaces(address: str, folder: Path, queries: np.ndarray) -> Timings:
    async def awaited() -> float:
        async with AsyncClient(address) as client:
            model = await client.model("m")
            times = []
            for _ in range(5):
                start = time.perf_counter()
                await model.predict(queries)
                times.append(time.perf_counter() - start)
            return statistics.median(times)

    yield "Predict, asyncio client", asyncio.run(awaited()), SEARCH
    with triton.InferenceServerClient(address) as remote:
        inputs = [triton.InferInput("input", queries.shape, "FP64").set_data_from_numpy(queries)]
        yield "Predict, Open Inference Protocol", typical(lambda: remote.infer("m", inputs)), SEARCH
    pd.DataFrame(queries).to_csv(folder / "in.csv", index=False)
    command = [*NEARVOTE, "score", "m", "in.csv", "--output", "out.csv", "--server", address]
    yield (
        "`nearvote score`, whole process",
        typical(lambda: subprocess.check_output(command, cwd=folder)),
        None,
    )


def mixed(client: Client, rows: np.ndarray, queries: np.ndarray) -> Timings:
    def table(values: np.ndarray) -> dict[str, np.ndarray]:
        columns = {f"x{i}": values[:, i] for i in range(3)} | {
            "gappy": np.where(values[:, 3] > 4, np.nan, values[:, 3])
        }
        words = np.array([f"town {i}" for i in range(40)], object)
        return columns | {
            "town": words[values[:, 4].astype(int) % 40],
            "kind": words[(values[:, 5] > 0) * 1],
        }

    past = table(rows)
    new = table(queries)
    labels = np.array(["no", "yes"], object)[(rows[:, 0] > 0) * 1]
    yield (
        "Fit a mixed table with text labels",
        typical(lambda: client.fit("t", past, labels, k=_K, replace=True)),
        BUILD,
    )
    model = client.model("t")
    yield "Predict from it", typical(lambda: model.predict(new)), SEARCH
    client.drop("t")


def measure(rows: np.ndarray, queries: np.ndarray, *options: str) -> Timings:
    with tempfile.TemporaryDirectory() as folder:
        options = "--data-dir", f"{folder}/data", "--backend", "cpu", *options
        with server_process(*options) as server, Client(server.address) as client:
            yield from through_the_client(client, rows, queries)
            yield from other_interfaces(server.address, Path(folder), queries)
            yield from mixed(client, rows, queries)
        start = time.perf_counter()
        with server_process(*options):
            yield "Restart", time.perf_counter() - start, None


def main(sizes: list[int]) -> None:
    tables = {"One process": {}, "Two Dask workers": {}}
    for n_rows in sizes or (1000, 1_000_000, 10_000_000):
        rows, queries = skewed(n_rows, _N_VALUES, _N_QUERIES)
        bases = {name: taken for name, taken, _ in bare(rows, queries)}
        for name, taken in bases.items():
            tables["One process"].setdefault(name, []).append(readable(taken))
        for table, options in zip(tables.values(), ((), ("--devices", "0,1")), strict=True):
            for name, taken, base in measure(rows, queries, *options):
                table.setdefault(name, []).append(
                    readable(taken) + (f" ({taken / bases[base]:.1f}×)" if base else "")
                )
                print(f"{n_rows:,} rows", *options, name, table[name][-1], flush=True)
    lines = [
        [name, *cells, *tables["Two Dask workers"].get(name, [""] * len(cells))]
        for name, cells in tables["One process"].items()
    ]
    names = [f"{n:,}" for n in sizes] or ["1k", "1M", "10M"]
    text = markdown_table(
        ["", *(f"{n} rows" for n in names), *(f"{n}, two workers" for n in names)], lines
    )
    for name, code in (
        ("nearvote --help", [*NEARVOTE[1:], "--help"]),
        ("import nearvote_client", ["-c", "import nearvote_client"]),
    ):
        taken = typical(lambda code=code: subprocess.check_output([sys.executable, *code]))
        text += f"\n\n`{name}` takes {readable(taken)}."
    if not sizes:
        publish("interfaces", text)
    print(text)


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])))
