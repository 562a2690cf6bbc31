"""A query's filters, as one range of tags for each field."""

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.where import Conditions
from nearvote_client.wire import Array
from nearvote_kernels import Filter

from .fields import Field, conform, kind_of

_LOWEST = np.iinfo(np.int64).min
_HIGHEST = np.iinfo(np.int64).max
_LARGEST_INTEGER = 2.0**63 - 1024
"""The largest float64 that an int64 holds."""


def open_filter(n_queries: int, n_fields: int) -> Filter:
    """Return a filter that every row passes."""
    shape = (n_queries, n_fields)
    return Filter(np.full(shape, _LOWEST), np.full(shape, _HIGHEST), np.zeros(shape, np.bool_))


def as_filter(conditions: Conditions, fields: tuple[Field, ...], n_queries: int) -> Filter | None:
    """Return the conditions as ranges (n_queries, n_fields) of tags, or None if there are none."""
    if not conditions:
        return None
    names = [field.name for field in fields]
    ranges = open_filter(n_queries, len(fields))
    for name, tests in conditions.items():
        if name not in names:
            known = ", ".join(map(repr, names))
            raise InvalidInputError(f"cannot filter on {name!r}; the model has {known}")
        column = names.index(name)
        low, high = _range(fields[column], tests)
        ranges.low[:, column] = low
        ranges.high[:, column] = high
        ranges.outside[:, column] = "not_equal" in tests
    return ranges


def _range(field: Field, tests: dict[str, Array]) -> tuple[Array, Array]:
    """Return the lowest and the highest tag that pass the tests, each (n_queries,) or (1,).

    For "not_equal" it is the range that must be avoided.
    """
    is_equality = "equal" in tests or "not_equal" in tests
    if not tests or (is_equality and len(tests) > 1):
        raise InvalidInputError(
            f"the filter on {field.name!r} needs an equality or bounds, and not both"
        )
    if field.kind == "text" and not is_equality:
        raise InvalidInputError(f"{field.name!r} holds text, which has no range")
    low = np.array([_LOWEST])
    high = np.array([_HIGHEST])
    is_empty = np.array([False])  # Where a step past the last tag has wrapped round.
    for test, values in tests.items():
        floor, ceiling = _nearest_tags(field, values)
        if test == "above":
            low = np.maximum(low, floor + 1)
            is_empty = is_empty | (floor == _HIGHEST)
        elif test == "below":
            high = np.minimum(high, ceiling - 1)
            is_empty = is_empty | (ceiling == _LOWEST)
        elif test == "at_least":
            low = np.maximum(low, ceiling)
        elif test == "at_most":
            high = np.minimum(high, floor)
        else:
            low = np.maximum(low, ceiling)
            high = np.minimum(high, floor)
    return np.where(is_empty, _HIGHEST, low), np.where(is_empty, _LOWEST, high)


def _nearest_tags(field: Field, values: Array) -> tuple[Array, Array]:
    """Return the tags at or below each value, and those at or above it.

    The two differ only where a fraction is compared with a field of integers.
    """
    if kind_of(values) == "numbers":
        limit = np.finfo(np.float64).max if field.kind == "numbers" else _LARGEST_INTEGER
        values = values.astype(np.float64).clip(-limit, limit)  # An infinite bound is no bound.
        if field.kind == "integers" and not np.isnan(values).any():
            return np.floor(values).astype(np.int64), np.ceil(values).astype(np.int64)
    conformed = conform(values, field.kind, f"the filter on {field.name!r}")
    tags = field.encode(conformed, learn=False)
    return tags, tags
