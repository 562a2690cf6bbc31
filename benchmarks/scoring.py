"""From CSV files to scored Parquet, by the command line.

Run it on Linux with `python -m benchmarks.scoring`.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from nearvote_kernels import Queries, Rows, Space, metric_named, open_backend
from tests.processes import NEARVOTE, environment, server_process

from .pipeline import customers, pipeline
from .report import publish, verdict
from .timing import markdown_table, readable, seconds
from .workloads import gaussian

_TRAINING_ROWS = 100_000
_SCORED_ROWS = 1_000_000


def command(line: str) -> tuple[float, int]:
    """(Seconds, peak resident bytes) of a whole process."""
    start = time.perf_counter()
    with subprocess.Popen(
        [*NEARVOTE, *line.split()], env=environment(), stdout=subprocess.DEVNULL
    ) as process:
        peak = 0
        while process.poll() is None:
            lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peak = max(
                [peak, *(1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM"))]
            )
            time.sleep(0.02)
    assert process.returncode == 0, line
    return time.perf_counter() - start, peak


def fastest_algorithm(past: pd.DataFrame, new: pd.DataFrame) -> str:
    fitted = {
        a: pipeline(algorithm=a).fit(past.drop(columns="outcome"), past["outcome"])
        for a in ("brute", "kd_tree")
    }
    return min(fitted, key=lambda algorithm: seconds(lambda: fitted[algorithm].predict(new[:5000])))


def against_the_pipeline() -> list[list[str]]:
    past = customers(_TRAINING_ROWS, 0)
    new = customers(_SCORED_ROWS, 1).drop(columns="outcome")
    past.to_csv("past.csv", index=False)
    new.to_csv("new.csv", index=False)
    algorithm = fastest_algorithm(past, new)

    def with_scikit_learn() -> None:
        rows = pd.read_csv("past.csv", engine="pyarrow")
        fitted = pipeline(algorithm=algorithm).fit(rows.drop(columns="outcome"), rows["outcome"])
        pd.DataFrame(
            {"prediction": fitted.predict(pd.read_csv("new.csv", engine="pyarrow"))}
        ).to_parquet("peer.parquet")

    fit, _ = command("fit m past.csv --target outcome")
    score, peak = command("score m new.csv --output ours.parquet")
    peer = seconds(with_scikit_learn)
    agreed = np.mean(
        pd.read_parquet("ours.parquet")["prediction"]
        == pd.read_parquet("peer.parquet")["prediction"]
    )
    assert agreed > 0.999, "the two should differ only where distances all but tie"
    with open("large.csv", "wb") as large:
        header, _, body = Path("new.csv").read_bytes().partition(b"\n")
        large.writelines([header, b"\n", *[body] * 10])
    _, large_peak = command("score m large.csv --output ours.parquet")
    ratio = peer / (fit + score)
    times = f"{readable(fit)} + {readable(score)} against {readable(peer)} ({algorithm})"
    return [
        [
            "Fit 100,000 mixed rows and score a million, against scikit-learn",
            f"{ratio:.1f}×: {times}",
            "3×",
            verdict(ratio >= 3),
        ],
        ["Predictions that agree with it", f"{agreed:.3%}", "", ""],
        [
            "Peak memory at 1M and 10M scored rows",
            f"{peak / 1e6:.0f} MB, {large_peak / 1e6:.0f} MB",
            "flat",
            verdict(large_peak < 1.2 * peak),
        ],
    ]


def against_the_engine(n_queries: int) -> list[str]:
    rows, queries = gaussian(1_000_000, 128, n_queries)
    np.save("rows.npy", rows)
    np.save("labels.npy", np.arange(len(rows)) % 10)
    pd.DataFrame(queries).add_prefix("x").to_csv("queries.csv", index=False)
    index = open_backend("cpu").build(Rows(rows), Space(metric_named("euclidean"), np.ones(128)))
    engine = seconds(lambda: index.search(Queries(queries), 10))
    with server_process("--in-memory", "--backend", "cpu") as server:
        command(f"fit wide rows.npy --target labels.npy --k 10 --server {server.address}")
        share = (
            engine
            / command(f"score wide queries.csv --output wide.parquet --server {server.address}")[0]
        )
    name = f"{n_queries:,} CSV rows on 1M × 128, against the bare search's {readable(engine)}"
    return [name, f"{share:.0%}", "80%", verdict(share >= 0.8)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        lines = [against_the_engine(30_000), against_the_engine(150_000), *against_the_pipeline()]
    publish("scoring", text := markdown_table(["Measure", "Result", "Target", ""], lines))
    print(text)


if __name__ == "__main__":
    main()
