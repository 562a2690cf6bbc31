"""Finds a model's features among the columns of a table: by name, or else by position."""

from collections.abc import Collection, Iterable

import numpy as np

from nearvote_client.arrays import as_text
from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array, Table

from .roles import Feature

_MOST_NAMED = 5
"""How many absent columns an error names."""


def spans_of(features: Iterable[Feature]) -> dict[str, slice]:
    """Return where each feature lies in a matrix that has them side by side."""
    spans = {}
    start = 0
    for feature in features:
        spans[feature.name] = slice(start, start + feature.n_columns)
        start += feature.n_columns
    return spans


def match_columns(
    table: Table, features: dict[str, Feature], all_columns: Collection[Feature]
) -> Table:
    """Return a column of the table for each of the `features`, under the feature's own name.

    If either side has no names, they are matched by position. The table may then have just the
    features, or `all_columns` that the fit was given.
    """
    if not table:
        raise InvalidInputError("the rows have no columns")
    matched = match_names(features, table)
    if "" in table or "" in features or (not matched and _is_numbered(table)):
        parts = [column if column.ndim == 2 else column[:, None] for column in table.values()]
        return _match_by_position(parts, features.values(), all_columns)

    absent = [name for name in features if name not in matched]
    if absent:
        names = ", ".join(map(repr, absent[:_MOST_NAMED]))
        if len(absent) > _MOST_NAMED:
            names += f" (and {len(absent) - _MOST_NAMED} more)"
        raise InvalidInputError(f"the rows have no column {names}")
    columns = {name: table[spelling] for name, spelling in matched.items()}
    for name, column in columns.items():
        n_expected = features[name].n_columns
        n_given = column.shape[1] if column.ndim == 2 else 1
        if n_given != n_expected and len(column):
            raise InvalidInputError(f"column {name!r} has {n_given} values a row, not {n_expected}")
    return columns


def _is_numbered(table: Table) -> bool:
    return list(table) == [str(i) for i in range(len(table))]


def _match_by_position(
    parts: list[Array], features: Collection[Feature], all_columns: Collection[Feature]
) -> Table:
    """Share out the columns of `parts`, which are matrices (n_rows, any width) side by side."""
    if not len(parts[0]):
        return {feature.name: np.empty((0, feature.n_columns)) for feature in features}
    given_widths = [part.shape[1] for part in parts]
    for layout in (features, all_columns):
        widths = [feature.n_columns for feature in layout]
        if given_widths == widths:
            return {feature.name: part for feature, part in zip(layout, parts, strict=True)}
        if sum(given_widths) == sum(widths):
            matrix = _side_by_side(parts)
            return {name: matrix[:, span] for name, span in spans_of(layout).items()}
    n_features = sum(feature.n_columns for feature in features)
    raise InvalidInputError(
        f"the model has {n_features} features, and the rows have {sum(given_widths)}"
    )


def _side_by_side(parts: list[Array]) -> Array:
    """Join matrices into one, as text if they are not all numbers."""
    if len(parts) == 1:
        return parts[0]
    if any(part.dtype.kind not in "fib" for part in parts):
        parts = [as_text(part.ravel()).reshape(part.shape) for part in parts]
    return np.concatenate(parts, axis=1)
