"""`nearvote demo`: the main job, end to end, on a generated loan book."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from .hosting import BackendOption, embedded_client

if TYPE_CHECKING:
    from nearvote_client.wire import Array, Table

_K, _APPLICATIONS, _BATCH, _SHOWN = 25, 100_000, 5000, 5


def _loan_book(n_loans: int) -> tuple[Table, Array]:
    import numpy as np

    generator = np.random.default_rng(0)
    income = generator.lognormal(10.9, 0.45, n_loans).round(-2)
    loans = {
        "income": income,
        "amount": (income * generator.uniform(0.05, 0.7, n_loans)).round(-2),
        "credit_score": generator.normal(680, 65, n_loans).clip(300, 850).round(),
        "debt_percent": (100 * generator.beta(2, 5, n_loans)).round(),
        "years_employed": generator.gamma(2, 3, n_loans).round(),
        "late_payments": generator.poisson(0.6, n_loans),
    }
    burden = 4 * loans["amount"] / income + loans["debt_percent"] / 20
    record = (
        (680 - loans["credit_score"]) / 35
        + loans["late_payments"]
        - np.sqrt(loans["years_employed"]) / 2
    )
    defaults = burden + record - 3.5 + generator.logistic(0, 0.5, n_loans) > 0
    return loans, np.array(["repaid", "default"], object)[defaults.astype(int)]


def demo(
    rows: Annotated[
        int, typer.Option(min=100, max=50_000_000, help="Past loans to learn from.")
    ] = 1_000_000,
    backend: BackendOption = "auto",
) -> None:
    """Start a server, load a generated loan book, and stream decisions back."""
    import numpy as np
    from rich.console import Console
    from rich.table import Table

    from nearvote_client.wire import take_rows

    n_new = min(rows, _APPLICATIONS)
    loans, outcomes = _loan_book(rows + n_new)
    past, new, truth = (
        take_rows(loans, slice(rows)),
        take_rows(loans, slice(rows, None)),
        outcomes[rows:],
    )
    print("Starting a server. The first start compiles its kernels.", flush=True)
    with embedded_client(backend, None, lambda _: False) as client:
        server = client.info()
        print(f"Backend: {server.backend} ({server.device})")
        start = time.perf_counter()
        model = client.fit("loans", past, outcomes[:rows], k=_K)
        print(f"Loaded {rows:,} generated loans in {time.perf_counter() - start:.1f} s", flush=True)

        start = time.perf_counter()
        batches = (
            take_rows(new, slice(first, first + _BATCH)) for first in range(0, n_new, _BATCH)
        )
        predictions = np.concatenate(list(model.predict_stream(batches)))
        seconds = time.perf_counter() - start
        print(f"Streamed {n_new:,} decisions in {seconds:.1f} s: {n_new / seconds:,.0f} a second")
        print(
            f"Accuracy {np.mean(predictions == truth):.1%}; always saying repaid gets {np.mean(truth == 'repaid'):.1%}"
        )

        case = int(np.argmax(predictions == "default"))
        decision = model.decide(
            take_rows(new, slice(case, case + 1)), probabilities=True, neighbors=True
        )
    votes = round(decision.probabilities.max() * _K)
    print(
        f"\nOne decision: {decision.predictions[0]}, by {votes} of {_K} neighbours. The nearest {_SHOWN}:"
    )
    table = Table(box=None, pad_edge=False)
    for name in ("loan", "distance", *loans, "outcome"):
        table.add_column(name.replace("_", "\n"), justify="right")
    table.add_row(
        "new", "", *(f"{column[case]:,.0f}" for column in new.values()), "?", style="bold"
    )
    for distance, row in zip(decision.distances[0, :_SHOWN], decision.ids[0], strict=False):
        table.add_row(
            str(row),
            f"{distance:.3f}",
            *(f"{column[row]:,.0f}" for column in past.values()),
            outcomes[row],
        )
    Console().print(table)
