"""The interface that every backend implements, and the exact steps that they share on the host."""

from abc import ABC, abstractmethod

import numpy as np

from .parallel import blocks, run_all
from .rows import NO_ROW, Array, Live, Neighbors, Queries, Rows
from .space import CACHED_VALUES, MAX_FEATURES, Space

MAX_K = 65_536


class Backend(ABC):
    """Once open, it has loaded and compiled everything, so no request waits for that."""

    name: str
    description: str
    """What it runs on, for logs."""

    def build(self, rows: Rows, space: Space) -> "Index":
        """Index rows in which `space.faults` finds nothing."""
        if (rows.values.shape[1], rows.codes.shape[1]) != (space.n_values, space.n_codes):
            raise ValueError("the rows and the space have different columns")
        if space.n_values + space.n_codes > MAX_FEATURES:
            raise ValueError(
                f"{space.n_values + space.n_codes:,} features; the limit is {MAX_FEATURES:,}"
            )
        if not len(rows):
            raise ValueError("there are no rows")
        return self._build(rows, space)

    @abstractmethod
    def _build(self, rows: Rows, space: Space) -> "Index": ...

    @abstractmethod
    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        """The host memory that an index of `n_rows` such rows holds, besides the rows."""


class Index(ABC):
    """Immutable rows, ready to be searched from any number of threads."""

    backend_name: str

    def __init__(self, rows: Rows, space: Space, lengths: Array) -> None:
        self.rows = rows
        self.space = space
        self.lengths = lengths

    def search(self, queries: Queries, k: int, live: Live | None = None) -> Neighbors:
        """The k nearest live rows that pass each query's filter and limit.

        `space.faults` must find nothing in the queries.
        """
        self._check(queries)
        if not 1 <= k <= MAX_K:
            raise ValueError(f"k must be from 1 to {MAX_K:,}, not {k}")
        if live is not None and live.mask.shape != (len(self.rows),):
            raise ValueError("the live mask must have one entry for each row")
        return self._search(queries, k, live) if len(queries.values) else Neighbors.none(0, k)

    @abstractmethod
    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors: ...

    def key_matrix(self, queries: Queries, rows: Array) -> Array:
        """The key of each query against each of the given rows: (n_queries, len(rows))."""
        self._check(queries)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self.rows):
            raise ValueError("a row number is out of range")
        if not (len(queries) and len(rows)):
            return np.empty((len(queries), len(rows)))
        return self._key_matrix(queries, np.ascontiguousarray(rows, np.int64))

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        return self.host_keys(queries, np.broadcast_to(rows, (len(queries), len(rows))))

    def _check(self, queries: Queries) -> None:
        if (
            queries.values.shape[1] != self.space.n_values
            or queries.codes.shape[1] != self.space.n_codes
        ):
            raise ValueError("the queries and the rows have different columns")
        if queries.filter is not None and queries.filter.low.shape != (
            len(queries),
            self.rows.tags.shape[1],
        ):
            raise ValueError("a filter needs one range for each query and tag")

    def values_at(self, rows: Array) -> Array:
        return self.rows.values.take(rows, axis=0)

    def points(self, rows: Array) -> Array:
        lengths = self.lengths[rows] if len(self.lengths) else None
        return self.space.points(self.rows.values[rows], lengths)

    def host_keys(self, queries: Queries, candidates: Array) -> Array:
        """The key of each query against its own row of `candidates` (n_queries, width), in NumPy."""
        keys = np.empty(candidates.shape)
        query_points = self.space.points(queries.values)
        n_pairs = max(1, CACHED_VALUES // max(4, self.space.n_values + self.space.n_codes))

        def fill(piece: tuple[slice, slice]) -> None:
            rows, which = candidates[piece], piece[0]
            keys[piece] = self.space.keys(
                self.points(rows), self.rows.codes[rows], query_points[which], queries.codes[which]
            )

        n_queries, width = candidates.shape
        run_all(
            fill,
            [(a, b) for a in blocks(n_queries, n_pairs // width) for b in blocks(width, n_pairs)],
        )
        return keys

    def verify(self, queries: Queries, candidates: Array, k: int, live: Live | None) -> Neighbors:
        """The best k of each query's candidates, among which `NO_ROW` is ignored."""
        keys = self.host_keys(queries, candidates)
        passed = (candidates != NO_ROW) & (keys <= queries.bounds()[:, None])
        if live is not None:
            passed &= live.mask[candidates]
        if queries.filter is not None:
            low, high, outside = (part[:, None] for part in queries.filter)
            tags = self.rows.tags[candidates]
            passed &= (((low <= tags) & (tags <= high)) != outside).all(axis=2)
        found = Neighbors(
            np.where(passed, keys, np.inf),
            np.where(passed, candidates, NO_ROW),
            np.count_nonzero(candidates != NO_ROW, axis=1),
        )
        return merge([found], k)


def merge(parts: list[Neighbors], k: int) -> Neighbors:
    """The best k of several answers to the same queries, over different rows."""
    verified = np.sum([part.verified for part in parts], axis=0)
    if (missing := k - sum(part.keys.shape[1] for part in parts)) > 0:
        parts = [*parts, Neighbors.none(len(verified), missing)]
    keys = np.concatenate([part.keys for part in parts], axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    each, best = np.arange(len(keys))[:, None], best_columns(keys, rows, k)
    return Neighbors(keys[each, best], rows[each, best], verified)


def best_columns(keys: Array, ranks: Array, k: int) -> Array:
    """For each row of `keys`, the columns of its k lowest (key, rank), in order."""
    if keys.shape[1] <= 8 * k + 64:
        return np.lexsort((ranks, keys))[:, :k]
    # Sorting is the cost here, so first drop what is beyond the k-th key in every query.
    near = (keys <= np.partition(keys, k - 1, axis=1)[:, k - 1 : k]) & (keys < np.inf)
    width = max(k, int(near.sum(axis=1).max()))
    each, kept = np.arange(len(keys))[:, None], np.argpartition(keys, width - 1, axis=1)[:, :width]
    return kept[each, np.lexsort((ranks[each, kept], keys[each, kept]))[:, :k]]
