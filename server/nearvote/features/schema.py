"""Which columns are features, and how a table becomes a matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import Array, Table
from nearvote_kernels import MAX_FEATURES, Space


@dataclass(frozen=True)
class Schema:
    features: dict[str, int]
    """Each feature's width: 0 for a plain column. A bare matrix is named ""."""

    @classmethod
    def of(cls, table: Table) -> Self:
        if "" in table and len(table) > 1:
            raise InvalidInputError("a column has no name")
        if not table or any(column.shape[1:] == (0,) for column in table.values()):
            raise InvalidInputError("there are no features")
        schema = cls({name: c.shape[1] if c.ndim == 2 else int(not name) for name, c in table.items()})
        if schema.n_values > MAX_FEATURES:
            raise InvalidInputError(f"there are {schema.n_values:,} features; the limit is {MAX_FEATURES:,}")
        return schema

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *(max(1, width) for width in self.features.values())])

    @cached_property
    def n_values(self) -> int:
        return int(self._starts[-1])

    def is_plain(self) -> Array:
        """For each value, whether it is a named column of its own."""
        return np.repeat([width == 0 for width in self.features.values()], np.diff(self._starts))

    def matrix(self, table: Table) -> Array:
        """The features as (rows, n_values), in float32 only if that changes no value."""
        columns = self._matching(table)
        for name, column in columns.items():
            if column.dtype.kind not in "fib":
                holds = "times" if column.dtype.kind == "M" else "text"
                raise InvalidInputError(f"{_column(name)} holds {holds}, and features must be numbers")
        parts = [column if column.ndim == 2 else column[:, None] for column in columns.values()]
        if (width := sum(part.shape[1] for part in parts)) != self.n_values:
            if not parts or len(parts[0]):
                raise InvalidInputError(f"the model has {self.n_values} features, and the rows have {width}")
            return np.empty((0, self.n_values), np.float32)
        dtype = np.float32 if all(np.can_cast(part.dtype, np.float32) for part in parts) else np.float64
        if len(parts) == 1:
            return parts[0].astype(dtype, copy=False)
        return np.concatenate(parts, axis=1, out=np.empty((len(parts[0]), width), dtype))

    def _matching(self, table: Table) -> Table:
        """The model's columns by name. If either side is a bare matrix, all of them by position."""
        if "" in table or "" in self.features:
            return table
        if missing := [name for name in self.features if name not in table]:
            more = f" (and {len(missing) - 5} more)" if len(missing) > 5 else ""
            raise InvalidInputError(f"the rows have no column {', '.join(map(repr, missing[:5]))}{more}")
        for name, width in self.features.items():
            given = table[name].shape[1] if table[name].ndim == 2 else 1
            if given != max(1, width) and len(table[name]):
                raise InvalidInputError(f"{_column(name)} has {given} values a row, not {max(1, width)}")
        return {name: table[name] for name in self.features}

    def faults(self, values: Array, space: Space) -> dict[int, RowError]:
        """The rows that have no distance, and why."""
        return {
            row: RowError(row, f"{'the row' if column is None else self._describe(column)} {reason}")
            for row, (column, reason) in space.faults(values).items()
        }

    def require_sound(self, values: Array, space: Space) -> None:
        # A block at a time, so that a million bad rows do not make a million messages.
        for start in range(0, len(values), 16_384):
            for row, error in self.faults(values[start : start + 16_384], space).items():
                raise RowError(start + row, error.reason)

    def _describe(self, column: int) -> str:
        feature = int(np.searchsorted(self._starts, column, "right")) - 1
        name, offset = list(self.features)[feature], column - self._starts[feature]
        if not name:
            return f"column {offset}"
        return f"value {offset} of {_column(name)}" if self.features[name] else _column(name)


def _column(name: str) -> str:
    return f"column {name!r}" if name else "the matrix"
