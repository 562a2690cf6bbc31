"""Rows that passed the screen and wait to be verified, in one list for each query.

Verifying a row costs a cache miss, and most that pass early are overtaken later. So each waits
with a lower and an upper bound on its screen distance, the k-th least upper bound stands in for the
k-th distance, and only the rows that are still in reach at the end are verified.
"""

import numpy as np
from numba.types import float64, int64

from ..frame import MARGIN
from ..rows import Array
from ..space import KEY_SLACK, LANES
from . import topk
from .arguments import query_point
from .jit import compiled, inlined
from .keys import numeric_key
from .simd import CACHE_LINE, prefetch
from .structs import Pointer, Record, Struct, advance, pointer_to, start_of

_SHORTLISTS = Struct(
    queries=pointer_to(int64),  # (n_lists,) the query that each list is for
    bounds=pointer_to(float64),  # (n_lists,) no neighbour has a higher key
    reaches=pointer_to(float64),  # (n_lists,) no neighbour has a greater screen distance
    sizes=pointer_to(int64),  # (n_lists,)
    positions=pointer_to(int64),  # (n_lists, capacity) where each waiting row is in the layout
    intervals=pointer_to(float64),  # (n_lists, capacity, 2) its lower and upper bound
    least_uppers=pointer_to(float64),  # (n_lists, k) a heap of the least upper bounds
    no_rows=pointer_to(int64),  # (k,) zeros, where that heap's functions expect row numbers
    spare=pointer_to(float64),  # (LANES,) for `numeric_key`
    capacity=int64,
    unit=float64,  # The frame's.
)
new_shortlists = _SHORTLISTS.new

_LOWER, _UPPER = range(2)
_ROWS_AHEAD = 4
"""How far prefetching runs ahead of verification."""
_MOST_PREFETCHED_BYTES = 1024


@compiled()
def allocate(lists: Record, queries: Array, k: int, unit: float) -> tuple[Array, ...]:
    """Set up a list for each of the `queries`. The caller must keep the returned arrays alive."""
    n_lists = len(queries)
    lists.queries = start_of(queries)
    lists.capacity = 6 * k + 256
    lists.unit = unit

    doubles = np.empty((3, max(n_lists, LANES)))
    lists.bounds = start_of(doubles[0])
    lists.reaches = start_of(doubles[1])
    lists.spare = start_of(doubles[2])
    integers = np.zeros(n_lists + k, np.int64)
    lists.sizes = start_of(integers)
    lists.no_rows = advance(lists.sizes, n_lists)
    positions = np.empty(n_lists * lists.capacity, np.int64)
    lists.positions = start_of(positions)
    intervals = np.empty(n_lists * lists.capacity * 2)
    lists.intervals = start_of(intervals)
    least_uppers = np.full(n_lists * k, np.inf)
    lists.least_uppers = start_of(least_uppers)
    return doubles, integers, positions, intervals, least_uppers


@inlined
def _reach_of(table: Record, lists: Record, key: float) -> float:
    """Return the screen distance that no row with at most this key exceeds, as `reach_of`."""
    distance = np.sqrt(key + KEY_SLACK) if table.is_squared else key + KEY_SLACK
    reach: float = distance * lists.unit * (1 + MARGIN)
    return reach


@inlined
def _positions_of(lists: Record, list_id: int) -> Pointer:
    return advance(lists.positions, list_id * lists.capacity)


@inlined
def _intervals_of(lists: Record, list_id: int) -> Pointer:
    return advance(lists.intervals, 2 * list_id * lists.capacity)


@inlined
def start(table: Record, batch: Record, lists: Record, list_id: int) -> None:
    """Empty the heap of a list's query, and give the list its first bound and reach."""
    bound = topk.clear(batch, lists.queries[list_id])
    lists.bounds[list_id] = bound
    lists.reaches[list_id] = _reach_of(table, lists, bound)


@inlined
def add(
    table: Record,
    batch: Record,
    lists: Record,
    list_id: int,
    position: int,
    lower: float,
    upper: float,
) -> None:
    """Add an eligible row whose screen distance is from `lower` to `upper`."""
    least_uppers = advance(lists.least_uppers, list_id * batch.k)
    # A screen can miss a category's mismatch, so with categories `upper` proves nothing.
    if upper < least_uppers[0] and not table.n_codes:
        topk.replace_worst(least_uppers, lists.no_rows, batch.k, upper, 0)
        reach = least_uppers[0] * (1 + MARGIN) + _reach_of(table, lists, 0.0)
        lists.reaches[list_id] = min(lists.reaches[list_id], reach)
    entry = list_id * lists.capacity + lists.sizes[list_id]
    lists.positions[entry] = position
    lists.intervals[2 * entry + _LOWER] = lower
    lists.intervals[2 * entry + _UPPER] = upper
    lists.sizes[list_id] += 1
    if lists.sizes[list_id] == lists.capacity:
        shrink(table, batch, lists, list_id, lists.capacity // 2)


@compiled()
def shrink(table: Record, batch: Record, lists: Record, list_id: int, most_left: int) -> None:
    """Drop the rows that are out of reach. If more than `most_left` remain, verify them all."""
    positions = _positions_of(lists, list_id)
    intervals = _intervals_of(lists, list_id)
    reach = lists.reaches[list_id]
    size = 0
    for i in range(lists.sizes[list_id]):
        position = positions[i]
        lower = intervals[2 * i + _LOWER]
        upper = intervals[2 * i + _UPPER]
        # Every row is copied, and one that is out of reach is overwritten. That needs no branch.
        positions[size] = position
        intervals[2 * size + _LOWER] = lower
        intervals[2 * size + _UPPER] = upper
        size += lower <= reach
    lists.sizes[list_id] = size
    if size <= most_left:
        return

    # The k with the least upper bounds go first, and bring the reach down to nearly its last value.
    kth_upper = lists.least_uppers[list_id * batch.k]
    n_likely = 0
    for i in range(size):
        if intervals[2 * i + _UPPER] <= kth_upper:
            _swap(positions, i, n_likely)
            _swap(intervals, 2 * i + _LOWER, 2 * n_likely + _LOWER)
            n_likely += 1
    _verify(table, batch, lists, list_id, 0, n_likely)
    _verify(table, batch, lists, list_id, n_likely, size)
    lists.sizes[list_id] = 0


@inlined
def _swap(items: Pointer, i: int, j: int) -> None:
    items[i], items[j] = items[j], items[i]


@compiled()
def _verify(
    table: Record, batch: Record, lists: Record, list_id: int, first: int, stop: int
) -> None:
    """Offer the entries from `first` to `stop` to the query's heap, if they are still in reach."""
    entries = _positions_of(lists, list_id)
    intervals = _intervals_of(lists, list_id)
    reach = lists.reaches[list_id]
    end = first
    for i in range(first, stop):
        entries[end] = entries[i]
        end += intervals[2 * i + _LOWER] <= reach
    # From here on, the entries from `first` to `end` are rows, and no longer positions.
    for i in range(first, end):
        entries[i] = table.order[entries[i]]

    query = lists.queries[list_id]
    point = query_point(table, batch, query)
    bound = lists.bounds[list_id]
    row_bytes = table.n_values * (8 if table.is_double else 4)
    prefetched_bytes = min(row_bytes + CACHE_LINE - 1, _MOST_PREFETCHED_BYTES)
    for i in range(first - _ROWS_AHEAD, end):
        if i + _ROWS_AHEAD < end:
            coming_row = advance(table.values, entries[i + _ROWS_AHEAD] * row_bytes)
            for offset in range(0, prefetched_bytes, CACHE_LINE):
                prefetch(advance(coming_row, offset))
        if i >= first:
            row = entries[i]
            key = numeric_key(table, row, point, lists.spare)
            bound = topk.push(table, batch, query, row, key, bound)
    batch.verified[query] += end - first
    lists.bounds[list_id] = bound
    lists.reaches[list_id] = min(reach, _reach_of(table, lists, bound))
