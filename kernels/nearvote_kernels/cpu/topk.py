"""Each query's best k rows, kept in its part of the answer as a binary heap with the worst on top.

A query's *bound* is a key that none of its neighbours exceeds: its limit, or the top of its heap.
"""

import numpy as np

from ..rows import NO_ROW
from .jit import compiled, inlined
from .keys import full_key
from .structs import Pointer, Record, advance


@inlined
def _precedes(key: float, row: int, other_key: float, other_row: int) -> bool:
    """Say whether (key, row) < (other_key, other_row), without a branch."""
    return (key < other_key) | ((key == other_key) & (row < other_row))


@inlined
def replace_worst(keys: Pointer, rows: Pointer, size: int, key: float, row: int) -> None:
    """Put (key, row) in the place of the top of a heap of `size` entries, and sift it down."""
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size:
            # Take the worse child. A branch here would be mispredicted half the time.
            child += _precedes(keys[child], rows[child], keys[child + 1], rows[child + 1])
        if not _precedes(key, row, keys[child], rows[child]):
            break
        keys[parent] = keys[child]
        rows[parent] = rows[child]
        parent = child
    keys[parent] = key
    rows[parent] = row


@inlined
def clear(batch: Record, query: int) -> float:
    """Empty a query's heap, and return its first bound."""
    for i in range(query * batch.k, (query + 1) * batch.k):
        batch.keys[i] = np.inf
        batch.rows[i] = NO_ROW
    batch.verified[query] = 0
    bound: float = batch.limits[query] if batch.has_limits else np.inf
    return bound


@inlined
def push(
    table: Record, batch: Record, query: int, row: int, numeric_key: float, bound: float
) -> float:
    """Keep an eligible row if it is among the query's best so far, and return the new bound.

    `numeric_key` is the row's key before its categories count.
    """
    key = full_key(table, batch, query, row, numeric_key)
    keys = advance(batch.keys, query * batch.k)
    rows = advance(batch.rows, query * batch.k)
    if key <= bound and _precedes(key, row, keys[0], rows[0]):
        replace_worst(keys, rows, batch.k, key, row)
        bound = min(bound, keys[0])
    return bound


@compiled()
def sort(batch: Record, query: int) -> None:
    """Turn a query's heap into its answer, nearest first, by moving the top to the end k times."""
    keys = advance(batch.keys, query * batch.k)
    rows = advance(batch.rows, query * batch.k)
    for last in range(batch.k - 1, 0, -1):
        key = keys[last]
        row = rows[last]
        keys[last] = keys[0]
        rows[last] = rows[0]
        replace_worst(keys, rows, last, key, row)
