"""`nearvote-loadtest`: puts a model under load, and reports the latencies.

This is its command line. queries.py prepares the calls, callers.py sends them, and tally.py counts.
"""

import argparse
import json
import math
import os
import sys
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from ..errors import NearvoteError
from ..sync import Client
from ..transport.connection import DEFAULT_ADDRESS, Connection
from .callers import Load, run
from .queries import requests_for
from .tally import Tally

__all__ = ["Load", "Tally", "main", "requests_for", "run"]

_MISSED_A_THRESHOLD = 3


def _within(kind: type, low: float, high: float) -> Callable[[str], float]:
    """Return an argument type that reads a number between two bounds."""

    def number(text: str) -> float:
        value: float = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:,g} to {high:,g}")
        return value

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nearvote-loadtest",
        description="Put a model under load for a fixed time."
        " If a threshold is missed, the exit code is 3.",
    )
    parser.add_argument("name", help="the model")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    _add_load_options(parser)
    _add_query_options(parser)
    _add_thresholds(parser)
    _add_connection_options(parser)
    return parser


def _add_load_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("load").add_argument
    add("--seconds", type=_within(float, 0.01, 86_400), default=10, help="default: 10")
    add(
        "--callers",
        type=_within(int, 1, 10_000),
        help="calls open at once; default: 8, or 256 with --rate",
    )
    add(
        "--rate",
        type=_within(float, 0.01, 1e6),
        help="calls a second, timed from when each was due",
    )
    add(
        "--stream",
        action="store_true",
        help="each caller keeps one stream, instead of making unary calls",
    )
    add(
        "--processes",
        type=_within(int, 1, 256),
        default=1,
        help="which share the callers and the rate",
    )
    add(
        "--timeout",
        type=_within(float, 0.001, 600),
        default=10,
        help="each call's deadline; default: 10 seconds",
    )
    add(
        "--backoff",
        type=_within(float, 0, 60),
        default=0.1,
        help="without --rate, seconds to rest after an error",
    )


def _add_query_options(parser: argparse.ArgumentParser) -> None:
    title = "queries (by default, random values that fit the model's schema)"
    add = parser.add_argument_group(title).add_argument
    add("--queries", type=Path, metavar="FILE", help="a CSV, JSON Lines or .npy file")
    add("--stored", action="store_true", help="a sample of the model's own rows")
    add("--rows", type=_within(int, 1, 100_000), default=1, help="in each call; default: 1")
    add("--k", type=int, help="default: the model's")


def _add_thresholds(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("thresholds").add_argument
    amount = _within(float, 0, math.inf)
    share = _within(float, 0, 1)
    add("--max-p50", type=amount, metavar="MS")
    add("--max-p99", type=amount, metavar="MS")
    add("--min-rate", type=amount, metavar="CALLS", help="answered in a second")
    add("--max-errors", type=share, default=0, metavar="SHARE", help="such as 0.01; default: 0")


def _add_connection_options(parser: argparse.ArgumentParser) -> None:
    title = "connection (each may be a variable, such as NEARVOTE_API_KEY)"
    add = parser.add_argument_group(title).add_argument
    address = os.environ.get("NEARVOTE_SERVER", DEFAULT_ADDRESS)
    add("--server", dest="address", metavar="HOST:PORT", default=address)
    for name in ("api_key", "ca", "client_cert", "client_key"):
        add(f"--{name.replace('_', '-')}", default=os.environ.get(f"NEARVOTE_{name.upper()}"))
    for name in ("tls", "insecure"):
        variable = os.environ.get(f"NEARVOTE_{name.upper()}", "").lower()
        add(f"--{name}", action="store_true", default=variable in ("1", "true", "yes", "on"))


def _misses(summary: dict[str, float], given: argparse.Namespace) -> list[str]:
    """Return a sentence for each threshold that a run missed."""
    highest = {"p50_ms": given.max_p50, "p99_ms": given.max_p99, "error_share": given.max_errors}
    misses = []
    for name, most in highest.items():
        value = summary.get(name, math.inf)
        if most is not None and value > most:
            misses.append(f"{name} is {value:.4g}, above {most:g}")
    rate = summary["calls_per_second"]
    if given.min_rate is not None and rate < given.min_rate:
        misses.append(f"calls_per_second is {rate:.4g}, below {given.min_rate:g}")
    return misses


def main(arguments: list[str] | None = None) -> None:
    given = _parser().parse_args(arguments)
    given.retry = False
    if given.callers is None:
        given.callers = 256 if given.rate else 8
    connection = {field.name: getattr(given, field.name) for field in fields(Connection)}
    load = Load(**{field.name: getattr(given, field.name) for field in fields(Load)})
    try:
        with Client(**connection, timeout=60) as client:
            model = client.model(given.name)
            requests = requests_for(model, given.rows, given.k, given.queries, given.stored)
        tally = run(Connection(**connection), requests, load)
    except NearvoteError as error:
        sys.exit(f"error: {error}")
    summary = tally.summary(given.rows)
    misses = _misses(summary, given)
    if given.json:
        print(json.dumps(summary | {"errors": tally.errors, "missed": misses}))
    else:
        print(*tally.lines(given.rows), *(f"missed: {miss}" for miss in misses), sep="\n")
    sys.exit(_MISSED_A_THRESHOLD if misses else 0)
