"""How many rows the CUDA kernels verify on real data. It is a count, so the emulator gives it too."""

import numpy as np

from nearvote_kernels import Queries, Rows, Space, metric_named, open_backend
from tests import emulator

from . import workloads
from .report import publish
from .timing import markdown_table
from .truth import Truth


def main() -> None:
    if not emulator.has_card():
        emulator.install()
    backend, lines = open_backend("cuda"), []
    for workload in workloads.ON_CPU:
        if workload.load in (workloads.fashion_mnist, workloads.embeddings, workloads.flights) and (
            data := workload.load()
        ):
            rows, queries = data[0], data[1][:100]
            index = backend.build(
                Rows(rows), Space(metric_named(workload.metric), np.ones(rows.shape[1]))
            )
            found = index.search(Queries(queries), 10)
            wrong, verified = (
                Truth(rows, queries, 10, workload.metric).count_wrong(found.rows),
                found.verified.mean(),
            )
            lines.append(
                [
                    workload.name,
                    f"{len(rows):,}",
                    f"{verified:,.0f}",
                    f"{verified / len(rows):.2%}",
                    wrong,
                ]
            )
    table = markdown_table(["Data", "Rows", "Candidates verified a query", "Share", "Wrong"], lines)
    publish(
        "candidates",
        text := f"Counted on {backend.device.name}, with 100 queries and k = 10.\n\n{table}",
    )
    print(text)


if __name__ == "__main__":
    main()
