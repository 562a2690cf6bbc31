"""`nearvote demo`: the main job, end to end, on a generated loan book."""

import time
from typing import Annotated

import typer
lazy import numpy as np
lazy from rich.console import Console
lazy from rich.table import Table as RichTable

lazy from nearvote_client import Decisions, Model
lazy from nearvote_client.wire import Array, Table, row_blocks, take_rows

from .hosting import BackendOption
lazy from .. import local

_K = 25
_APPLICATIONS = 100_000
_BATCH_ROWS = 5000
_SHOWN = 5


def _loan_book(n_loans: int) -> tuple[Table, Array]:
    """Return generated loans, and whether each was repaid."""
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
    """Load a generated loan book, and stream decisions from it."""
    n_new = min(rows, _APPLICATIONS)
    loans, outcomes = _loan_book(rows + n_new)
    past = take_rows(loans, slice(rows))
    new = take_rows(loans, slice(rows, None))

    print("Starting. The first start compiles its kernels.", flush=True)
    with local.open(backend=backend) as client:
        info = client.info()
        print(f"Backend: {info.backend} ({info.device})")
        start = time.perf_counter()
        model = client.fit("loans", past, outcomes[:rows], k=_K)
        print(f"Loaded {rows:,} generated loans in {time.perf_counter() - start:.1f} s", flush=True)

        predictions = _stream_decisions(model, new, truth=outcomes[rows:])
        first_default = int(np.argmax(predictions == "default"))
        case = take_rows(new, slice(first_default, first_default + 1))
        decision = model.decide(case, probabilities=True, neighbors=True)
    _print_decision(decision, case, past, outcomes)


def _stream_decisions(model: Model, loans: Table, truth: Array) -> Array:
    n_loans = len(truth)
    start = time.perf_counter()
    batches = (take_rows(loans, rows) for rows in row_blocks(n_loans, _BATCH_ROWS))
    predictions = np.concatenate(list(model.predict_stream(batches)))
    seconds = time.perf_counter() - start
    print(f"Streamed {n_loans:,} decisions in {seconds:.1f} s: {n_loans / seconds:,.0f} a second")
    accuracy = np.mean(predictions == truth)
    baseline = np.mean(truth == "repaid")
    print(f"Accuracy {accuracy:.1%}; always saying repaid gets {baseline:.1%}")
    return predictions


def _print_decision(decision: Decisions, case: Table, past: Table, outcomes: Array) -> None:
    votes = round(decision.probabilities.max() * _K)
    verdict = f"{decision.predictions[0]}, by {votes} of {_K} neighbours"
    print(f"\nOne decision: {verdict}. The nearest {_SHOWN}:")
    table = RichTable(box=None, pad_edge=False)
    for name in ("loan", "distance", *past, "outcome"):
        table.add_column(name.replace("_", "\n"), justify="right")
    own_values = [f"{column[0]:,.0f}" for column in case.values()]
    table.add_row("new", "", *own_values, "?", style="bold")
    for distance, row in zip(decision.distances[0, :_SHOWN], decision.ids[0], strict=False):
        values = [f"{column[row]:,.0f}" for column in past.values()]
        table.add_row(str(row), f"{distance:.3f}", *values, outcomes[row])
    Console().print(table)
