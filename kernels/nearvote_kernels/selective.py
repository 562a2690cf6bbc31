"""Filters that few rows pass. A search would look nearly everywhere for k of them, so they are listed and verified."""

import math
from collections.abc import Callable

import numpy as np

from .index import Index
from .parallel import blocks
from .rows import NO_ROW, Array, Filter, Live, Neighbors, Queries

_PAIRS_AT_ONCE = 1 << 20
_WIDEST = np.iinfo(np.int64)


class Selective:
    """For an index on the host. It sorts a column of tags, at 16 bytes a row, when a filter first names it."""

    def __init__(self) -> None:
        self._sorted: dict[int, tuple[Array, Array]] = {}

    def search(
        self, index: Index, queries: Queries, k: int, live: Live | None, otherwise: Callable[[Queries, int], Neighbors]
    ) -> Neighbors:
        if queries.filter is None or not queries.filter.low.size:
            return otherwise(queries, k)
        n_rows, (columns, starts, counts) = len(index.rows), self._narrowest(index.rows.tags, queries.filter)
        # Listing costs in proportion to the count, and searching to k * n_rows / count.
        most = min(n_rows // 64, math.sqrt(k * n_rows / max(4, index.space.n_values + index.space.n_codes)))
        if not (is_listed := counts <= most).any():
            return otherwise(queries, k)
        answer = Neighbors.none(len(queries), k)
        if len(searched := np.flatnonzero(~is_listed)):
            answer.put(searched, otherwise(queries[searched], k))
        groups = np.where(is_listed & (counts > 0), columns * 64 + np.frexp(counts)[1], -1)  # By column and size.
        for group in np.unique(groups[groups >= 0]).tolist():
            members, order = np.flatnonzero(groups == group), self._sorted[group // 64][1]
            steps = np.arange(counts[members].max())
            for block in blocks(len(members), _PAIRS_AT_ONCE // len(steps)):
                own = members[block]
                rows = np.where(steps < counts[own, None], order.take(starts[own, None] + steps, mode="wrap"), NO_ROW)
                answer.put(own, index.verify(queries[own], rows, k, live))
        return answer

    def _narrowest(self, tags: Array, ranges: Filter) -> tuple[Array, Array, Array]:
        """For each query, the column that fewest rows pass, and their run in its order, which may wrap round."""
        starts, counts = np.zeros(ranges.low.shape, np.int64), np.full(ranges.low.shape, len(tags))
        is_named = (ranges.low > _WIDEST.min) | (ranges.high < _WIDEST.max) | ranges.outside
        for column in np.flatnonzero(is_named.any(axis=0)).tolist():
            if column not in self._sorted:
                order = np.argsort(tags[:, column], kind="stable")
                self._sorted[column] = tags[order, column], order
            rising, outside = self._sorted[column][0], ranges.outside[:, column]
            first = np.searchsorted(rising, ranges.low[:, column])
            end = np.maximum(first, np.searchsorted(rising, ranges.high[:, column], "right"))
            starts[:, column] = np.where(outside, end, first)
            counts[:, column] = np.where(outside, len(tags) - (end - first), end - first)
        columns = counts.argmin(axis=1)
        return columns, starts[np.arange(len(columns)), columns], counts.min(axis=1)
