"""What tuning and explaining cost, through gRPC: `python -m benchmarks.evidence`."""

import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

from nearvote_client import Client
from tests.processes import server_process

from .report import publish, verdict
from .timing import markdown_table, race, readable, seconds
from .workloads import gaussian

_KS = range(1, 51)


def labelled(n_rows: int, n_values: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(rows, three noisy classes, queries)."""
    rows, queries = gaussian(n_rows, n_values, 1000)
    return (
        rows,
        np.digitize(rows[:, 0] + np.random.default_rng(1).normal(0, 0.5, n_rows), [-0.5, 0.5]),
        queries,
    )


def cost(what: str, times: dict[str, float], most: float) -> list[str]:
    ratio = times["ours"] / times["base"]
    return [
        what,
        f"{ratio:.2f}× of {readable(times['base'])}",
        f"at most {most}×",
        verdict(ratio <= most),
    ]


def tuning(client: Client, n_values: int, against_grid_search: bool) -> list[list[str]]:
    rows, labels, _ = labelled(50_000, n_values)
    model = client.fit("m", rows, labels, replace=True)
    contestants = {
        "ours": lambda _: model.tune(k=_KS, sample=0),
        "base": lambda _: model.kneighbors(rows, 50),
    }
    lines = [
        cost(
            f"Tune k = 1..50 on 50k × {n_values}, in searches at k = 50",
            times := race(contestants, [0]),
            1.5,
        )
    ]
    if against_grid_search:
        search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": _KS}, refit=False)
        ratio = (taken := seconds(lambda: search.fit(rows, labels))) / times["ours"]
        result = f"{ratio:.0f}× faster than {readable(taken)}"
        lines.append(
            [
                "The same, against `GridSearchCV` with five folds",
                result,
                "30×",
                verdict(ratio >= 30),
            ]
        )
    return lines


def explaining(client: Client, n_rows: int, n_values: int) -> list[list[str]]:
    rows, labels, queries = labelled(n_rows, n_values)
    model = client.fit("m", rows, labels, k=10, replace=True)
    contestants = {"ours": model.explain, "base": model.predict}
    return [
        cost(
            f"Explain {what} on {n_rows // 1000:,}k × {n_values}, in predictions",
            race(contestants, batches),
            2.5,
        )
        for what, batches in (("one row", queries[:, None]), ("1,000 rows", [queries]))
    ]


def main() -> None:
    with (
        server_process("--in-memory", "--backend", "cpu") as server,
        Client(server.address) as client,
    ):
        lines = tuning(client, 20, True) + tuning(client, 4, False)
        lines += explaining(client, 1_000_000, 128) + explaining(client, 300_000, 9)
    publish("evidence", text := markdown_table(["Measure", "Result", "Target", ""], lines))
    print(text)


if __name__ == "__main__":
    main()
