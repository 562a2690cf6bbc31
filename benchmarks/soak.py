"""Mixed reads, writes, cancels and bad input, with every answer checked.

Run it with `python -m benchmarks.soak [MINUTES]`.
"""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import repeat

import numpy as np

from nearvote_client import Client, DeadlineError, InvalidInputError, Model, ResourceError
from tests import reference
from tests.processes import server_process

from .live import memory
from .report import publish, verdict
from .workloads import gaussian

_N_ROWS = 50_000
_N_VALUES = 24
_OWN_ROWS = 2000
_K = 7
ROWS, QUERIES = gaussian(_N_ROWS, _N_VALUES, 600)
Step = Callable[[np.random.Generator], None]


def reader(model: Model, most_rows: int) -> Step:
    truth = reference.nearest(reference.keys(ROWS, QUERIES), _K)[1]

    def read(chance: np.random.Generator) -> None:
        which = chance.integers(len(QUERIES), size=chance.integers(most_rows) + 1)
        k = int(chance.integers(_K)) + 1
        assert np.array_equal(
            model.kneighbors(QUERIES[which], k, where={"owner": 0})[1], truth[which, :k]
        )

    return read


def writer(model: Model, owner: int) -> Step:
    """It keeps a copy of its own rows, and reads them back after each write."""
    rows = np.zeros((_OWN_ROWS, _N_VALUES), np.float32)
    is_live = np.zeros(_OWN_ROWS, bool)

    def write(chance: np.random.Generator) -> None:
        own = chance.choice(_OWN_ROWS, chance.integers(1, 200), replace=False)
        ids = own + owner * _N_ROWS
        is_live[own] = chance.random() < 0.7
        if is_live[own[0]]:
            rows[own] = chance.standard_normal((len(own), _N_VALUES))
            model.upsert(rows[own], own % 3, ids, attributes={"owner": [owner] * len(own)})
        else:
            model.delete(ids)
        expected = np.sqrt(reference.nearest(reference.keys(rows, QUERIES[:2]), _K, is_live)[0])
        assert np.array_equal(
            model.kneighbors(QUERIES[:2], _K, where={"owner": owner})[0], expected
        )

    return write


def canceller(model: Model) -> Step:
    def broken_upload():
        yield from repeat((ROWS[:9000], np.zeros(9000, int), None, {"owner": [0] * 9000}), 2)
        raise InterruptedError

    def cancel(chance: np.random.Generator) -> None:
        with closing(model.predict_stream(repeat(QUERIES))) as stream:
            next(stream)
        with suppress(DeadlineError, ResourceError):
            model.predict(QUERIES[: chance.integers(1, 600)], timeout=chance.random() / 200)
        with suppress(InterruptedError):
            model.upsert_stream(broken_upload())

    return cancel


def blunderer(model: Model) -> Step:
    blunders = [
        lambda: model.predict(np.full((3, _N_VALUES), np.nan)),
        lambda: model.predict(QUERIES[:, :5]),
        lambda: model.predict(QUERIES[0], k=10**6),
        lambda: model.upsert(
            np.full((500, _N_VALUES), np.inf), [0] * 500, attributes={"owner": [0] * 500}
        ),
    ]

    def blunder(chance: np.random.Generator) -> None:
        with suppress(InvalidInputError):
            blunders[chance.integers(len(blunders))]()
            raise AssertionError("bad input was accepted")

    return blunder


def main(minutes: float) -> None:
    counts = Counter()

    def keep_going(seed: int, step: Step) -> None:
        chance = np.random.default_rng(seed)
        while time.monotonic() < end:
            step(chance)
            counts[step.__name__] += 1
            time.sleep(0.01)

    with (
        tempfile.TemporaryDirectory() as folder,
        server_process("--data-dir", folder) as server,
        Client(server.address, timeout=60) as client,
    ):
        model = client.fit(
            "m", ROWS, np.arange(_N_ROWS) % 3, attributes={"owner": np.zeros(_N_ROWS, int)}
        )
        steps = [reader(model, 4), reader(model, 400), writer(model, 1), writer(model, 2)]
        steps += [canceller(model), blunderer(model)]
        end = time.monotonic() + 60 * minutes
        held = []
        with ThreadPoolExecutor(len(steps)) as pool:
            outcomes = pool.map(keep_going, range(len(steps)), steps)
            for _ in range(100):
                time.sleep(0.6 * minutes)
                held.append(memory(server)[1] / 1e6)
            list(outcomes)
    fifths = np.median(np.reshape(held, (5, -1)), axis=1)
    done = ", ".join(f"{count:,} {name}s" for name, count in sorted(counts.items()))
    text = f"In {minutes:g} minutes: {done}, and no wrong answer.\n"
    text += "Resident memory in each fifth of the run was"
    text += f" {', '.join(f'{each:.0f}' for each in fifths)} MB."
    is_steady = fifths[-1] < 1.1 * fifths[1]
    text += f" The target, under 10% of growth after the first, is {verdict(is_steady)}."
    publish("soak", text)
    print(text)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)
