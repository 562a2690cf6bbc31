"""The interface that every backend implements, and the exact steps that they share on the host."""

from abc import ABC, abstractmethod

import numpy as np

from .parallel import blocks, run_all
from .rows import NO_ROW, Array, Live, Neighbors, Queries, Rows
from .space import CACHED_VALUES, MAX_FEATURES, Space

MAX_K = 65_536


class Backend(ABC):
    """Builds indexes for one kind of hardware.

    Once open, it has loaded and compiled everything, so no request waits for that.
    """

    name: str
    description: str
    """What it runs on, for logs."""

    def build(self, rows: Rows, space: Space) -> "Index":
        """Return an index of the rows, in which `space.faults` must find nothing."""
        if (rows.values.shape[1], rows.codes.shape[1]) != (space.n_values, space.n_codes):
            raise ValueError("the rows and the space have different columns")
        if space.n_features > MAX_FEATURES:
            raise ValueError(f"{space.n_features:,} features; the limit is {MAX_FEATURES:,}")
        if not len(rows):
            raise ValueError("there are no rows")
        return self._build(rows, space)

    @abstractmethod
    def _build(self, rows: Rows, space: Space) -> "Index": ...

    @abstractmethod
    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        """Return the host memory that an index of `n_rows` such rows holds, besides the rows."""


class Index(ABC):
    """Immutable rows, ready to be searched from any number of threads.

    `lengths` is `space.lengths` of the rows.
    """

    backend_name: str

    def __init__(self, rows: Rows, space: Space, lengths: Array) -> None:
        self.rows = rows
        self.space = space
        self.lengths = lengths

    def search(self, queries: Queries, k: int, live: Live | None = None) -> Neighbors:
        """Return the k nearest live rows that pass each query's filter and limit.

        `space.faults` must find nothing in the queries.
        """
        self._check(queries)
        if not 1 <= k <= MAX_K:
            raise ValueError(f"k must be from 1 to {MAX_K:,}, not {k}")
        if live is not None and live.mask.shape != (len(self.rows),):
            raise ValueError("the live mask must have one entry for each row")
        if not len(queries.values):
            return Neighbors.none(0, k)
        return self._search(queries, k, live)

    @abstractmethod
    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors: ...

    def key_matrix(self, queries: Queries, rows: Array) -> Array:
        """Return the keys (n_queries, len(rows)) of each query against each of the given rows."""
        self._check(queries)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self.rows):
            raise ValueError("a row number is out of range")
        if not (len(queries) and len(rows)):
            return np.empty((len(queries), len(rows)))
        return self._key_matrix(queries, np.ascontiguousarray(rows, np.int64))

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        return self.host_keys(queries, np.broadcast_to(rows, (len(queries), len(rows))))

    def _check(self, queries: Queries) -> None:
        space = self.space
        if queries.values.shape[1] != space.n_values or queries.codes.shape[1] != space.n_codes:
            raise ValueError("the queries and the rows have different columns")
        if queries.filter is not None:
            n_tags = self.rows.tags.shape[1]
            if queries.filter.low.shape != (len(queries), n_tags):
                raise ValueError("a filter needs one range for each query and tag")

    def values_at(self, rows: Array) -> Array:
        """Return the values (*rows.shape, n_values) of the given rows."""
        return self.rows.values.take(rows, axis=0)

    def points(self, rows: Array) -> Array:
        """Return the points (*rows.shape, n_values) of the given rows. See `Space`."""
        lengths = self.lengths[rows] if len(self.lengths) else None
        return self.space.points(self.rows.values[rows], lengths)

    def host_keys(self, queries: Queries, candidates: Array) -> Array:
        """Return the key of each query against each of its own candidates, computed in NumPy.

        `candidates` holds row numbers. It and the result are (n_queries, n_candidates).
        """
        keys = np.empty(candidates.shape)
        query_points = self.space.points(queries.values)

        def fill(piece: tuple[slice, slice]) -> None:
            which, _ = piece
            rows = candidates[piece]
            keys[piece] = self.space.keys(
                self.points(rows), self.rows.codes[rows], query_points[which], queries.codes[which]
            )

        n_queries, n_candidates = candidates.shape
        n_pairs = max(1, CACHED_VALUES // max(4, self.space.n_features))
        pieces = [
            (query_block, candidate_block)
            for query_block in blocks(n_queries, n_pairs // n_candidates)
            for candidate_block in blocks(n_candidates, n_pairs)
        ]
        run_all(fill, pieces)
        return keys

    def verify(self, queries: Queries, candidates: Array, k: int, live: Live | None) -> Neighbors:
        """Return each query's best k candidates that are live and pass its filter and limit.

        `candidates` (n_queries, n_candidates) holds row numbers, among which `NO_ROW` is ignored.
        """
        keys = self.host_keys(queries, candidates)
        is_row = candidates != NO_ROW
        passed = is_row & (keys <= queries.bounds()[:, None])
        if live is not None:
            passed &= live.mask[candidates]
        if queries.filter is not None:
            low, high, outside = (part[:, None] for part in queries.filter)
            tags = self.rows.tags[candidates]
            in_range = (low <= tags) & (tags <= high)
            passed &= (in_range != outside).all(axis=2)
        found = Neighbors(
            keys=np.where(passed, keys, np.inf),
            rows=np.where(passed, candidates, NO_ROW),
            verified=np.count_nonzero(is_row, axis=1),
        )
        return merge([found], k)


def merge(parts: list[Neighbors], k: int) -> Neighbors:
    """Return the best k of several answers to the same queries, over different rows."""
    verified = np.sum([part.verified for part in parts], axis=0)
    n_missing = k - sum(part.keys.shape[1] for part in parts)
    if n_missing > 0:
        parts = [*parts, Neighbors.none(len(verified), n_missing)]
    keys = np.concatenate([part.keys for part in parts], axis=1)
    rows = np.concatenate([part.rows for part in parts], axis=1)
    each_query = np.arange(len(keys))[:, None]
    best = best_columns(keys, rows, k)
    return Neighbors(keys[each_query, best], rows[each_query, best], verified)


def best_columns(keys: Array, ranks: Array, k: int) -> Array:
    """Return the columns (n_queries, k) of each query's k lowest (key, rank), in order.

    `keys` and `ranks` are (n_queries, n_candidates).
    """
    if keys.shape[1] <= 8 * k + 64:
        return np.lexsort((ranks, keys))[:, :k]
    # Sorting is the cost here, so first drop what is beyond the k-th key in every query.
    kth_keys = np.partition(keys, k - 1, axis=1)[:, k - 1 : k]
    is_near = (keys <= kth_keys) & (keys < np.inf)
    n_kept = max(k, int(is_near.sum(axis=1).max()))
    kept = np.argpartition(keys, n_kept - 1, axis=1)[:, :n_kept]
    each_query = np.arange(len(keys))[:, None]
    order = np.lexsort((ranks[each_query, kept], keys[each_query, kept]))
    return kept[each_query, order[:, :k]]
