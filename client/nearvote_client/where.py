"""Filters, as in `where={"tenant": value}`.

A value is one for all the queries, or a list with one for each.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .arrays import as_array
from .errors import InvalidInputError
from .wire import Array


@dataclass(frozen=True)
class Not:
    """Rows whose column differs from the value."""

    value: Any


@dataclass(frozen=True, kw_only=True)
class Range:
    """Rows whose number or time lies within the given bounds."""

    at_least: Any = None
    above: Any = None
    at_most: Any = None
    below: Any = None


Conditions = dict[str, dict[str, Array]]
"""{column: {field of the Condition message: values}}."""


def as_conditions(where: Mapping[str, Any], n_queries: int) -> Conditions:
    conditions: Conditions = {}
    for column, given in where.items():
        if isinstance(given, Range):
            tests = {name: bound for name, bound in vars(given).items() if bound is not None}
        elif isinstance(given, Not):
            tests = {"not_equal": given.value}
        else:
            tests = {"equal": given}
        what = f"the filter on {column!r}"
        conditions[column] = {name: as_array(value, what) for name, value in tests.items()}
        check_lengths(column, conditions[column], n_queries)
    return conditions


def check_lengths(column: str, tests: Mapping[str, Array], n_queries: int) -> None:
    if any(values.shape not in ((1,), (n_queries,)) for values in tests.values()):
        raise InvalidInputError(
            f"the filter on {column!r} needs one value, or one for each of {n_queries} queries"
        )


def for_rows(conditions: Conditions, rows: slice | Array) -> Conditions:
    """Return the conditions of some of the queries."""

    def take(values: Array) -> Array:
        return values if len(values) == 1 else values[rows]

    return {
        column: {name: take(values) for name, values in tests.items()}
        for column, tests in conditions.items()
    }
