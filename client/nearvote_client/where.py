"""Filters. In `where={"tenant": value}`, a value is one for all the queries, or a list of one for each."""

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
    for column, test in where.items():
        if isinstance(test, Range):
            parts = {name: bound for name, bound in vars(test).items() if bound is not None}
        else:
            parts = {"not_equal": test.value} if isinstance(test, Not) else {"equal": test}
        conditions[column] = {
            name: as_array(v, f"the filter on {column!r}") for name, v in parts.items()
        }
        check_lengths(column, conditions[column], n_queries)
    return conditions


def check_lengths(column: str, parts: Mapping[str, Array], n_queries: int) -> None:
    if any(values.shape not in ((1,), (n_queries,)) for values in parts.values()):
        raise InvalidInputError(
            f"the filter on {column!r} needs one value, or one for each of {n_queries} queries"
        )


def for_rows(conditions: Conditions, rows: slice | Array) -> Conditions:
    return {
        column: {
            name: values if len(values) == 1 else values[rows] for name, values in parts.items()
        }
        for column, parts in conditions.items()
    }
