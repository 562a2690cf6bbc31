"""A query's filters, as one range of tags for each field."""

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.where import Conditions
from nearvote_client.wire import Array
from nearvote_kernels import Filter

from .fields import Field, conform, kind_of

_LOWEST, _HIGHEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max


def open_filter(n_queries: int, n_fields: int) -> Filter:
    """Every row passes it."""
    shape = n_queries, n_fields
    return Filter(np.full(shape, _LOWEST), np.full(shape, _HIGHEST), np.zeros(shape, np.bool_))


def as_filter(conditions: Conditions, fields: tuple[Field, ...], n_queries: int) -> Filter | None:
    if not conditions:
        return None
    names, ranges = [field.name for field in fields], open_filter(n_queries, len(fields))
    for name, tests in conditions.items():
        if name not in names:
            raise InvalidInputError(
                f"cannot filter on {name!r}; the model has {', '.join(map(repr, names))}"
            )
        column = names.index(name)
        ranges.low[:, column], ranges.high[:, column] = _range(fields[column], tests)
        ranges.outside[:, column] = "not_equal" in tests
    return ranges


def _range(field: Field, tests: dict[str, Array]) -> tuple[Array, Array]:
    is_equality = bool(tests.keys() & {"equal", "not_equal"})
    if not tests or (is_equality and len(tests) > 1):
        raise InvalidInputError(
            f"the filter on {field.name!r} needs an equality or bounds, and not both"
        )
    if field.kind == "text" and not is_equality:
        raise InvalidInputError(f"{field.name!r} holds text, which has no range")
    low, high, is_empty = np.array([_LOWEST]), np.array([_HIGHEST]), np.array([False])
    for test, values in tests.items():
        floor, ceiling = _nearest_tags(field, values)
        if test == "above":
            low, is_empty = np.maximum(low, floor + 1), is_empty | (floor == _HIGHEST)
        elif test == "below":
            high, is_empty = np.minimum(high, ceiling - 1), is_empty | (ceiling == _LOWEST)
        else:
            low = low if test == "at_most" else np.maximum(low, ceiling)
            high = high if test == "at_least" else np.minimum(high, floor)
    return np.where(is_empty, _HIGHEST, low), np.where(is_empty, _LOWEST, high)


def _nearest_tags(field: Field, values: Array) -> tuple[Array, Array]:
    """The tags at or below and at or above each value. They differ for a fraction among integers."""
    if kind_of(values) == "numbers":
        limit = np.finfo(np.float64).max if field.kind == "numbers" else 2.0**63 - 1024
        values = values.astype(np.float64).clip(-limit, limit)  # An infinite bound is no bound.
        if field.kind == "integers" and not np.isnan(values).any():
            return np.floor(values).astype(np.int64), np.ceil(values).astype(np.int64)
    tags = field.encode(conform(values, field.kind, f"the filter on {field.name!r}"), learn=False)
    return tags, tags
