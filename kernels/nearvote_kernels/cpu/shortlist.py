"""Rows that passed the screen and wait to be verified.

Verifying a row costs a cache miss, and most that pass early are overtaken later. So each waits
with its lower and upper bounds, the k-th upper bound stands in for the k-th distance, and only
those still in reach at the end are verified.
"""

import numpy as np
from numba.types import float64, int64

from ..frame import MARGIN
from ..space import KEY_SLACK
from .best import begin, consider, numeric_key, replace_worst
from .jit import compiled, inlined
from .structs import Record, Struct, advance
from .vectors import prefetch

SHORTLISTS = Struct(
    queries=[int64],  # (n_lists) the query that each list is for
    bounds=[float64],  # (n_lists) no neighbour has a higher key
    reaches=[float64],  # (n_lists) nor a greater screen distance
    sizes=[int64],  # (n_lists)
    positions=[int64],  # (n_lists, capacity)
    spans=[float64],  # (n_lists, capacity, 2) the lower and upper bound
    uppers=[float64],  # (n_lists, k) a heap of the least upper bounds
    unused_rows=[int64],  # (k) the heap's second key
    spare=[float64],  # (8)
    capacity=int64,
    unit=float64,
)
_LOOK_AHEAD = 4


@inlined
def _reach_of(table: Record, lists: Record, key: float) -> float:
    """As frame.reach_of."""
    root = np.sqrt(key + KEY_SLACK) if table.is_squared else key + KEY_SLACK
    reach: float = root * lists.unit * (1 + MARGIN)
    return reach


@inlined
def open_list(table: Record, batch: Record, lists: Record, own: int) -> None:
    lists.bounds[own] = begin(batch, lists.queries[own])
    lists.reaches[own], lists.sizes[own] = _reach_of(table, lists, lists.bounds[own]), 0
    for i in range(own * batch.k, (own + 1) * batch.k):
        lists.uppers[i] = np.inf


@inlined
def add(
    table: Record, batch: Record, lists: Record, own: int, position: int, lower: float, upper: float
) -> None:
    """Add an eligible row. A category mismatch would put it past `upper`, so with categories that is not used."""
    uppers = advance(lists.uppers, own * batch.k)
    if upper < uppers[0] and not table.n_codes:
        replace_worst(uppers, lists.unused_rows, batch.k, upper, 0)
        lists.reaches[own] = min(
            lists.reaches[own], uppers[0] * (1 + MARGIN) + _reach_of(table, lists, 0.0)
        )
    at = own * lists.capacity + lists.sizes[own]
    lists.positions[at], lists.spans[2 * at], lists.spans[2 * at + 1] = position, lower, upper
    lists.sizes[own] += 1
    if lists.sizes[own] == lists.capacity:
        settle(table, batch, lists, own, lists.capacity // 2)


@compiled()
def settle(table: Record, batch: Record, lists: Record, own: int, most_left: int) -> None:
    """Drop the rows that are out of reach. If more than `most_left` remain, verify them all."""
    positions, spans = (
        advance(lists.positions, own * lists.capacity),
        advance(lists.spans, 2 * own * lists.capacity),
    )
    size, reach = 0, lists.reaches[own]
    for i in range(lists.sizes[own]):
        positions[size], spans[2 * size], spans[2 * size + 1] = (
            positions[i],
            spans[2 * i],
            spans[2 * i + 1],
        )
        size += spans[2 * i] <= reach
    lists.sizes[own] = size
    if size <= most_left:
        return
    # The k with the least upper bounds go first, and bring the reach down to nearly its last value.
    n_likely, kth_upper = 0, lists.uppers[own * batch.k]
    for i in range(size):
        if spans[2 * i + 1] <= kth_upper:
            positions[i], positions[n_likely] = positions[n_likely], positions[i]
            spans[2 * i], spans[2 * n_likely] = spans[2 * n_likely], spans[2 * i]
            n_likely += 1
    _verify(table, batch, lists, own, 0, n_likely)
    _verify(table, batch, lists, own, n_likely, size)
    lists.sizes[own] = 0


@compiled()
def _verify(table: Record, batch: Record, lists: Record, own: int, first: int, last: int) -> None:
    rows, spans = (
        advance(lists.positions, own * lists.capacity),
        advance(lists.spans, 2 * own * lists.capacity),
    )
    end, reach = first, lists.reaches[own]
    for i in range(first, last):
        rows[end] = rows[i]
        end += spans[2 * i] <= reach
    for i in range(first, end):
        rows[i] = table.order[rows[i]]
    query, row_bytes = lists.queries[own], table.n_values * (8 if table.is_double else 4)
    point, bound = advance(batch.points, query * table.n_columns), lists.bounds[own]
    for i in range(first - _LOOK_AHEAD, end):
        if i + _LOOK_AHEAD < end:
            for offset in range(0, min(row_bytes + 63, 1024), 64):
                prefetch(advance(table.values, rows[i + _LOOK_AHEAD] * row_bytes + offset))
        if i >= first:
            bound = consider(
                table, batch, query, rows[i], numeric_key(table, rows[i], point, lists.spare), bound
            )
    batch.verified[query] += end - first
    lists.bounds[own], lists.reaches[own] = bound, min(reach, _reach_of(table, lists, bound))
