"""`nearvote-loadtest`: the command line (here), its queries, the callers, and the tally of what they saw."""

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
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low:,g} to {high:,g}")
        return value  # type: ignore[no-any-return]

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "nearvote-loadtest",
        description="Put a model under load for a fixed time. If a threshold is missed, the exit code is 3.",
    )
    parser.add_argument("name", help="the model")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")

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

    add = parser.add_argument_group(
        "queries (by default, random values that fit the model's schema)"
    ).add_argument
    add("--queries", type=Path, metavar="FILE", help="a CSV, JSON Lines or .npy file")
    add("--stored", action="store_true", help="a sample of the model's own rows")
    add("--rows", type=_within(int, 1, 100_000), default=1, help="in each call; default: 1")
    add("--k", type=int, help="default: the model's")

    add = parser.add_argument_group("thresholds").add_argument
    add("--max-p50", type=_within(float, 0, math.inf), metavar="MS")
    add("--max-p99", type=_within(float, 0, math.inf), metavar="MS")
    add(
        "--min-rate", type=_within(float, 0, math.inf), metavar="CALLS", help="answered in a second"
    )
    add(
        "--max-errors",
        type=_within(float, 0, 1),
        default=0,
        metavar="SHARE",
        help="such as 0.01; default: 0",
    )

    add = parser.add_argument_group(
        "connection (each may be a variable, such as NEARVOTE_API_KEY)"
    ).add_argument
    add(
        "--server",
        dest="address",
        metavar="HOST:PORT",
        default=os.environ.get("NEARVOTE_SERVER", DEFAULT_ADDRESS),
    )
    for name in ("api_key", "ca", "client_cert", "client_key"):
        add(f"--{name.replace('_', '-')}", default=os.environ.get(f"NEARVOTE_{name.upper()}"))
    for name in ("tls", "insecure"):
        is_set = os.environ.get(f"NEARVOTE_{name.upper()}", "").lower() in (
            "1",
            "true",
            "yes",
            "on",
        )
        add(f"--{name}", action="store_true", default=is_set)
    return parser


def _misses(summary: dict[str, float], given: argparse.Namespace) -> list[str]:
    highest = {"p50_ms": given.max_p50, "p99_ms": given.max_p99, "error_share": given.max_errors}
    misses = [
        f"{name} is {summary.get(name, math.inf):.4g}, above {most:g}"
        for name, most in highest.items()
        if most is not None and summary.get(name, math.inf) > most
    ]
    if given.min_rate is not None and summary["calls_per_second"] < given.min_rate:
        misses.append(
            f"calls_per_second is {summary['calls_per_second']:.4g}, below {given.min_rate:g}"
        )
    return misses


def main(arguments: list[str] | None = None) -> None:
    given = _parser().parse_args(arguments)
    given.callers, given.retry = given.callers or (256 if given.rate else 8), False
    terms = {field.name: getattr(given, field.name) for field in fields(Connection)}
    try:
        with Client(**terms, timeout=60) as client:
            requests = requests_for(
                client.model(given.name), given.rows, given.k, given.queries, given.stored
            )
        load = Load(**{field.name: getattr(given, field.name) for field in fields(Load)})
        tally = run(Connection(**terms), requests, load)
    except NearvoteError as error:
        sys.exit(f"error: {error}")
    misses = _misses(summary := tally.summary(given.rows), given)
    if given.json:
        print(json.dumps(summary | {"errors": tally.errors, "missed": misses}))
    else:
        print(*tally.lines(given.rows), *(f"missed: {miss}" for miss in misses), sep="\n")
    sys.exit(_MISSED_A_THRESHOLD if misses else 0)
