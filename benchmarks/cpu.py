"""The cpu backend against the fastest peer: `python -m benchmarks.cpu [PART OF A NAME ...]`."""

import statistics
import sys
import time
import tracemalloc
from dataclasses import dataclass

import faiss
import numpy as np

from nearvote_client import Client
from nearvote_kernels import Backend, Queries, Rows, Space, metric_named, open_backend
from tests.processes import server_process

from . import workloads
from .cpu_peers import Search, build_peers
from .report import DOCS, publish, verdict
from .timing import markdown_table, race, readable, seconds
from .truth import Truth
from .workloads import Workload

LOCAL = "in process"
REMOTE = "gRPC"


@dataclass
class Race:
    """Seconds a query."""

    times: dict[str, float]

    @property
    def peer(self) -> str:
        return min(self.times.keys() - {LOCAL, REMOTE}, key=self.times.get)

    def speedup(self, ours: str = LOCAL) -> float:
        return self.times[self.peer] / self.times[ours]

    def cells(self) -> list[str]:
        peer = f"{self.peer}, {readable(self.times[self.peer])}"
        return [
            peer,
            readable(self.times[LOCAL]),
            f"**{self.speedup():.1f}×**",
            f"{self.speedup(REMOTE):.2g}×",
        ]


@dataclass
class Result:
    workload: Workload
    bulk: Race
    single: Race
    wrong: dict[str, int]
    verified: float

    def targets(self) -> tuple[float, float]:
        """The least speed-up wanted in bulk, and for one row."""
        if self.workload.group == workloads.WIDE:
            return 2, 8 if self.single.times[self.single.peer] > 5e-3 else 1
        return (2, 2) if self.workload.group in (workloads.NARROW, workloads.MANHATTAN) else (1, 1)


def contenders(peers: dict[str, Search], probe: np.ndarray) -> dict[str, Search]:
    """Those that a short trial does not rule out."""
    trials = {
        name: min(seconds(lambda s=search: s(probe)) for _ in range(2))
        for name, search in peers.items()
    }
    return {name: peers[name] for name, taken in trials.items() if taken < 4 * min(trials.values())}


def measure(
    workload: Workload, rows: np.ndarray, queries: np.ndarray, backend: Backend, client: Client
) -> Result:
    k = workload.k
    space = Space(metric_named(workload.metric), np.ones(rows.shape[1]))
    index = backend.build(Rows(rows), space)
    model = client.fit(
        "m", rows, np.zeros(len(rows), bool), metric=workload.metric, k=k, replace=True
    )

    def local(batch: np.ndarray) -> np.ndarray:
        """With the input check and the roots, which the peers' calls include."""
        assert not space.faults(batch)
        found = index.search(Queries(batch), k)
        space.distances(found.keys)
        return found.rows

    ours = {LOCAL: local, REMOTE: lambda batch: model.kneighbors(batch)[1]}
    peers = build_peers(rows, k, workload.metric)
    answers = {}
    in_bulk = {
        name: lambda batch, name=name, search=search: answers.update({name: search(batch)})
        for name, search in (ours | contenders(peers, queries[:64])).items()
    }
    bulk = {name: taken / len(queries) for name, taken in race(in_bulk, [queries]).items()}
    single = race(ours | contenders(peers, queries[:1]), [query[None] for query in queries])
    truth = Truth(rows, queries, k, workload.metric)
    wrong = {name: truth.count_wrong(found) for name, found in answers.items()}
    wrong[LOCAL] += truth.count_wrong(
        np.concatenate([local(query[None]) for query in queries[:50]])
    )
    return Result(
        workload,
        Race(bulk),
        Race(single),
        wrong,
        index.search(Queries(queries[:500]), k).verified.mean(),
    )


def fit_figures(backend: Backend) -> str:
    rows, queries = workloads.gaussian(1_000_000, 128, 2000)
    space = Space(metric_named("euclidean"), np.ones(128))
    flat = faiss.IndexFlatL2(128)
    flat.add(rows)
    times = race(
        {"fit": lambda _: backend.build(Rows(rows), space), "faiss": lambda q: flat.search(q, 10)},
        [queries],
        2,
    )
    tracemalloc.start()
    index = backend.build(Rows(rows), space)
    held = 1 + tracemalloc.get_traced_memory()[0] / index.rows.values.nbytes
    tracemalloc.stop()
    start = time.perf_counter()
    with server_process("--in-memory", "--backend", "cpu"):
        ready = time.perf_counter() - start
    ratio = times["fit"] / times["faiss"]
    lines = [
        [
            "Fit 1M × 128, in units of 2,000 Faiss queries",
            f"{ratio:.2f} ({readable(times['fit'])})",
            1,
            verdict(ratio <= 1),
        ],
        ["Memory held, in units of the matrix", f"{held:.2f}", 1.5, verdict(held <= 1.5)],
        ["Second start of the server", readable(ready), "3 s", verdict(ready <= 3)],
    ]
    return markdown_table(["Measure", "Result", "At most", "Target"], lines)


def tables(results: list[Result]) -> str:
    speed = ["Fastest peer, a query", "nearvote", "Speed-up", "Through gRPC", "Target"]
    bulk = []
    single = []
    for result in results:
        name = result.workload.name
        (bulk_target, single_target) = result.targets()
        name += " (not tuned on)" * (result.workload.group == workloads.UNTUNED)
        peers = ", ".join(
            f"{peer} {count}" for peer, count in result.wrong.items() if peer not in (LOCAL, REMOTE)
        )
        checks = f"{result.verified:,.0f}", result.wrong[LOCAL] + result.wrong[REMOTE], peers
        bulk.append(
            [
                name,
                *result.bulk.cells(),
                f"{bulk_target}×, {verdict(result.bulk.speedup() >= bulk_target)}",
                *checks,
            ]
        )
        single.append(
            [
                name,
                *result.single.cells(),
                f"{single_target}×, {verdict(result.single.speedup() >= single_target)}",
            ]
        )
    text = "**In bulk**\n\n" + markdown_table(
        ["Data", *speed, "Rows verified", "Wrong", "Peers' wrong"], bulk
    )
    wide = [result.bulk.speedup() for result in results if result.workload.group == workloads.WIDE]
    if wide:
        mean = statistics.geometric_mean(wide)
        text += f"\n\nThe geometric mean of the first {len(wide)} is {mean:.1f}×;"
        text += f" the target of 3× is {verdict(mean >= 3)}."
    return text + "\n\n**One row at a time**\n\n" + markdown_table(["Data", *speed], single)


def draw(results: list[Result]) -> None:
    from matplotlib.figure import Figure

    shown = [result for result in results if result.workload.group != workloads.CORNERS]
    axes = (figure := Figure((8, 0.42 * len(shown) + 1), layout="constrained")).subplots()
    for offset, label, color, part in (
        (-0.2, "in bulk", "#1f6fb2", "bulk"),
        (0.2, "one row", "#e8a33d", "single"),
    ):
        speedups = [getattr(result, part).speedup() for result in shown]
        axes.bar_label(
            axes.barh(np.arange(len(shown)) + offset, speedups, 0.4, label=label, color=color),
            fmt=" %.1f×",
        )
    axes.set_yticks(range(len(shown)), [result.workload.name for result in shown])
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times faster than the best of Faiss, scikit-learn and SciPy (CPU, in process)")
    axes.margins(x=0.08)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "cpu-speed.png", dpi=100)


def main(wanted: list[str]) -> None:
    backend = open_backend("cpu")
    results = []
    with (
        server_process("--in-memory", "--backend", "cpu") as server,
        Client(server.address) as client,
    ):
        for workload in workloads.ON_CPU:
            if wanted and not any(part in workload.name for part in wanted):
                continue
            if (data := workload.load()) is None:
                print(f"{workload.name}: not installed")
                continue
            result = measure(workload, *data, backend, client)
            results.append(result)
            print(
                f"{workload.name}: {result.bulk.speedup():.1f}× in bulk,",
                f"{result.single.speedup():.1f}× for one row",
                flush=True,
            )
    text = f"Backend: {backend.description}. Faiss {faiss.__version__}.\n\n{tables(results)}"
    if not wanted:
        publish("cpu", text := f"{text}\n\n{fit_figures(backend)}")
        draw(results)
    print(text)
    if any(result.wrong[LOCAL] or result.wrong[REMOTE] for result in results):
        sys.exit("nearvote returned wrong neighbours")


if __name__ == "__main__":
    main(sys.argv[1:])
