"""What goes into a search and what comes out."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

NO_ROW = -1
MISSING_CODE = -1
"""To a metric that skips missing values, this code is what NaN is among numbers."""


def as_values(values: ArrayLike) -> Array:
    """Return a C-ordered matrix: float32 if that holds every value of the type, or else float64."""
    matrix = np.asarray(values)
    if matrix.ndim != 2:
        raise ValueError(f"values must be a matrix, not of shape {matrix.shape}")
    dtype = np.float32 if np.can_cast(matrix.dtype, np.float32) else np.float64
    return np.ascontiguousarray(matrix, dtype)


def _optional_matrix(name: str, array: ArrayLike | None, n_rows: int, dtype: type) -> Array:
    """Return `array` as a C-ordered matrix of `n_rows` rows. None gives one with no columns."""
    if array is None:
        return np.empty((n_rows, 0), dtype)
    matrix: Array = np.ascontiguousarray(array, dtype)
    if matrix.ndim != 2 or len(matrix) != n_rows:
        raise ValueError(f"{name} must be a matrix of {n_rows} rows, not of shape {matrix.shape}")
    return matrix


class Rows:
    """Training rows, in order of sequence number: of two rows that tie, the first wins.

    `values` (n_rows, n_values) are numbers and `codes` (n_rows, n_codes) are categories. Both count
    in the distance. `tags` (n_rows, n_tags) are only for filters. The arrays are shared with the
    caller, who must not change them.
    """

    def __init__(
        self,
        values: ArrayLike,
        codes: ArrayLike | None = None,
        sequence: ArrayLike | None = None,
        tags: ArrayLike | None = None,
    ) -> None:
        self.values = as_values(values)
        n_rows = len(self.values)
        self.codes = _optional_matrix("codes", codes, n_rows, np.int32)
        self.tags = _optional_matrix("tags", tags, n_rows, np.int64)
        self.sequence = np.arange(n_rows) if sequence is None else np.asarray(sequence, np.int64)
        if self.sequence.shape != (n_rows,) or (self.sequence[1:] <= self.sequence[:-1]).any():
            raise ValueError("sequence numbers must rise from each row to the next")

    def __len__(self) -> int:
        return len(self.values)


class Live:
    """An immutable mask (n_rows,) of the rows that have not been deleted.

    The rows numbered in `without` are deleted too. A backend may keep its own copy of the mask.
    """

    def __init__(self, mask: ArrayLike, without: ArrayLike = ()) -> None:
        self.mask = np.array(mask, np.bool_)
        self.mask[np.asarray(without, np.int64)] = False
        self.n_deleted = len(self.mask) - int(np.count_nonzero(self.mask))


class Filter(NamedTuple):
    """One range for each query and tag, as three arrays (n_queries, n_tags).

    A row passes if, for every tag, `(low <= tag <= high) != outside`.
    """

    low: Array
    high: Array
    outside: Array

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike, outside: ArrayLike = False) -> Self:
        """Make a filter from arrays that broadcast to (n_queries, n_tags)."""
        low = np.asarray(low, np.int64)
        high = np.asarray(high, np.int64)
        low, high, outside = np.broadcast_arrays(low, high, outside)
        return cls(
            np.array(low, np.int64, order="C"),
            np.array(high, np.int64, order="C"),
            np.array(outside, np.bool_, order="C"),
        )


class Queries:
    """Query rows, with `values` and `codes` as in `Rows`.

    `limits` (n_queries,) holds the largest key that a neighbour of each query may have.
    """

    __slots__ = ("codes", "filter", "limits", "values")

    def __init__(
        self,
        values: ArrayLike,
        codes: ArrayLike | None = None,
        filter: Filter | None = None,
        limits: ArrayLike | None = None,
    ) -> None:
        self.values = as_values(values)
        n_queries = len(self.values)
        self.codes = _optional_matrix("codes", codes, n_queries, np.int32)
        self.filter = filter
        self.limits = None if limits is None else np.full(n_queries, limits, np.float64)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: slice | Array) -> "Queries":
        return Queries(
            self.values[which],
            self.codes[which],
            None if self.filter is None else Filter(*(part[which] for part in self.filter)),
            None if self.limits is None else self.limits[which],
        )

    def bounds(self) -> Array:
        """Return a new array (n_queries,) of the limits, which are infinite if there are none."""
        return np.full(len(self), np.inf) if self.limits is None else self.limits.copy()


@dataclass(slots=True)
class Neighbors:
    """Each query's neighbours, nearest first.

    Where fewer than k rows qualify, the rest are `NO_ROW` with an infinite key.
    """

    keys: Array
    """(n_queries, k) float64."""
    rows: Array
    """(n_queries, k) int64 row numbers."""
    verified: Array
    """(n_queries,) how many float64 keys each query cost."""

    @classmethod
    def none(cls, n_queries: int, k: int) -> Self:
        """Return an answer in which no query has a neighbour yet."""
        shape = (n_queries, k)
        return cls(np.full(shape, np.inf), np.full(shape, NO_ROW), np.zeros(n_queries, np.int64))

    def put(self, which: slice | Array, found: "Neighbors") -> None:
        """Replace the answers of some queries, and add to their cost."""
        self.keys[which] = found.keys
        self.rows[which] = found.rows
        self.verified[which] += found.verified
