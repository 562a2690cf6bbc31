"""Filters that few rows pass.

A search would look nearly everywhere for k such rows, so they are listed and verified instead.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .index import Index
from .parallel import blocks
from .rows import NO_ROW, Array, Filter, Live, Neighbors, Queries

_PAIRS_AT_ONCE = 1 << 20
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True)
class Runs:
    """For each query, the rows that pass its filter on one column of tags.

    They are a run of `Prefilter.order(column)`, which may wrap round its end.
    """

    column: int
    starts: Array
    counts: Array


@dataclass(frozen=True)
class _SortedColumn:
    tags: Array
    """(n_rows,) one column of tags, in rising order."""
    rows: Array
    """(n_rows,) the row that each came from."""


class Prefilter:
    """Lists the rows of one index that pass a filter, and verifies them.

    It sorts a column of tags, at 16 bytes a row, when a filter first names that column. This class
    verifies the listed rows on the host. A backend may override that.
    """

    def __init__(self) -> None:
        self._sorted: dict[int, _SortedColumn] = {}

    def search(
        self,
        index: Index,
        queries: Queries,
        k: int,
        live: Live | None,
        otherwise: Callable[[Queries, int], Neighbors],
    ) -> Neighbors:
        """Answer the selective queries, and pass the rest to `otherwise`."""
        if queries.filter is None or not queries.filter.low.size:
            return otherwise(queries, k)
        starts, counts = self._runs(index.rows.tags, queries.filter)
        fewest = counts.min(axis=1)
        is_listed = fewest <= self.most_listed(index, k)
        if not is_listed.any():
            return otherwise(queries, k)

        answer = Neighbors.none(len(queries), k)
        searched = np.flatnonzero(~is_listed)
        if len(searched):
            answer.put(searched, otherwise(queries[searched], k))
        listed = np.flatnonzero(is_listed & (fewest > 0))
        narrowest = counts[listed].argmin(axis=1)
        for column in np.unique(narrowest).tolist():
            which = listed[narrowest == column]
            runs = Runs(column, starts[which, column], counts[which, column])
            answer.put(which, self.verify_runs(index, queries[which], runs, k, live))
        return answer

    def order(self, column: int) -> Array:
        """Return the rows (n_rows,) in rising order of a column that a filter has named."""
        return self._sorted[column].rows

    def most_listed(self, index: Index, k: int) -> float:
        """Return the count of passing rows up to which listing is cheaper than searching."""
        # Listing costs in proportion to the count, and searching to k * n_rows / count.
        n_rows = len(index.rows)
        n_columns = max(4, index.space.n_features)
        return min(n_rows // 64, math.sqrt(k * n_rows / n_columns))

    def verify_runs(
        self, index: Index, queries: Queries, runs: Runs, k: int, live: Live | None
    ) -> Neighbors:
        """Return the best k rows of each query's run."""
        answer = Neighbors.none(len(queries), k)
        order = self.order(runs.column)
        # Runs of like size go together, so that little of each block is padding.
        magnitudes = np.frexp(runs.counts)[1]
        for magnitude in np.unique(magnitudes).tolist():
            members = np.flatnonzero(magnitudes == magnitude)
            steps = np.arange(runs.counts[members].max())
            for block in blocks(len(members), _PAIRS_AT_ONCE // len(steps)):
                which = members[block]
                rows = order.take(runs.starts[which, None] + steps, mode="wrap")
                rows[steps >= runs.counts[which, None]] = NO_ROW
                answer.put(which, index.verify(queries[which], rows, k, live))
        return answer

    def _runs(self, tags: Array, ranges: Filter) -> tuple[Array, Array]:
        """Return the start and the length (n_queries, n_tags) of each run of passing rows."""
        starts = np.zeros(ranges.low.shape, np.int64)
        counts = np.full(ranges.low.shape, len(tags))
        is_named = (ranges.low > _INT64.min) | (ranges.high < _INT64.max) | ranges.outside
        for column in np.flatnonzero(is_named.any(axis=0)).tolist():
            if column not in self._sorted:
                order = np.argsort(tags[:, column], kind="stable")
                self._sorted[column] = _SortedColumn(tags[order, column], order)
            rising = self._sorted[column].tags
            first = np.searchsorted(rising, ranges.low[:, column])
            end = np.maximum(first, np.searchsorted(rising, ranges.high[:, column], "right"))
            outside = ranges.outside[:, column]
            starts[:, column] = np.where(outside, end, first)
            counts[:, column] = np.where(outside, len(tags) - (end - first), end - first)
        return starts, counts
