"""`nearvote.open` beside the bare search and beside gRPC: `python -m benchmarks.in_process`."""

from collections.abc import Callable

import numpy as np

import nearvote
from nearvote.prediction.settings import Settings
from nearvote.prediction.vote import Ballot, weigh
from nearvote_client import Client
from nearvote_kernels import Queries, Rows, Space, metric_named, open_backend
from tests.processes import server_process

from .plain_server import K, labelled_rows
from .report import publish, verdict
from .timing import markdown_table, race, readable

_NARROW = (300_000, 9)
_WIDE = (1_000_000, 128)
_BULK_TARGET = 1.1
_ONE_ROW_TARGET = 0.5


def bare_predictor(rows: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the kernels' search and the vote, with nothing around them."""
    space = Space(metric_named("euclidean"), np.ones(rows.shape[1]))
    index = open_backend("cpu").build(Rows(rows), space)
    classes, positions = np.unique(labels, return_inverse=True)
    settings = Settings(k=K)

    def predict(queries: np.ndarray) -> np.ndarray:
        found = index.search(Queries(queries), K)
        distances = space.distances(found.keys)
        ballot = Ballot(positions[found.rows], len(classes), distances, settings.ties)
        return classes[ballot.vote(weigh(distances, settings)).winners]

    return predict


def line(name: str, peer: str, times: dict[str, float], target: float) -> list[str]:
    ratio = times["open"] / times[peer]
    theirs = f"{readable(times[peer])}, {peer}"
    judged = f"{target}×, {verdict(ratio <= target)}"
    return [name, theirs, readable(times["open"]), f"**{ratio:.2f}×**", judged]


def in_bulk(client: Client, shape: tuple[int, int]) -> list[str]:
    rows, labels, queries = labelled_rows(*shape)
    model = client.fit("m", rows, labels, k=K, replace=True)
    bare = bare_predictor(rows, labels)
    assert np.array_equal(model.predict(queries), bare(queries))
    times = race({"bare": bare, "open": model.predict}, [queries] * 9, rounds=9)
    name = f"{len(queries):,} queries on {shape[0]:,} × {shape[1]}"
    return line(name, "bare", times, _BULK_TARGET)


def one_row(client: Client) -> list[str]:
    rows, labels, queries = labelled_rows(*_NARROW)
    with (
        server_process("--in-memory", "--backend", "cpu") as process,
        Client(process.address) as remote,
    ):
        contestants = {
            "gRPC": remote.fit("m", rows, labels, k=K).predict,
            "open": client.fit("m", rows, labels, k=K, replace=True).predict,
        }
        times = race(contestants, list(queries), rounds=9)
    return line(f"One query on {_NARROW[0]:,} × {_NARROW[1]}", "gRPC", times, _ONE_ROW_TARGET)


def main() -> None:
    with nearvote.open(backend="cpu") as client:
        lines = [one_row(client), in_bulk(client, _NARROW), in_bulk(client, _WIDE)]
    text = markdown_table(["Predict", "Beside", "`nearvote.open`", "Ratio", "Target"], lines)
    publish("in process", text)
    print(text)


if __name__ == "__main__":
    main()
