"""How many rows the kernels verify on real data. The software card can count that too."""

from nearvote_kernels import Queries
from tests import softcard

from .. import workloads
from ..report import publish
from ..timing import markdown_table
from ..truth import Truth
from .contestant import build_index

_REAL = (workloads.fashion_mnist, workloads.embeddings, workloads.flights)


def main() -> None:
    if not softcard.has_card():
        softcard.install()
    lines = []
    for workload in workloads.ON_CPU:
        data = workload.load() if workload.load in _REAL else None
        if data is None:
            continue
        rows = data[0]
        queries = data[1][:100]
        found = build_index(rows, workload.metric).search(Queries(queries), 10)
        wrong = Truth(rows, queries, 10, workload.metric).count_wrong(found.rows)
        verified = found.verified.mean()
        lines.append([workload.name, f"{verified:,.0f}", f"{verified / len(rows):.2%}", wrong])
    table = markdown_table(["Data", "Keys a query", "Share of the rows", "Wrong"], lines)
    publish("candidates", table)
    print(table)


if __name__ == "__main__":
    main()
