"""What both kernels end with: a row's float64 key, and each query's heap of its best k."""

import numpy as np
from numba import types
from numba.types import boolean, float64, int32, int64, uint8

from ..rows import MISSING_CODE, NO_ROW, Array
from ..space import LANES
from .jit import array, compiled, inlined
from .structs import Pointer, Record, Struct, advance, recast, start_of
from .vectors import Vector, greater, load, magnitude, splat, splat_like, store, sum_by_halves

SCREENED, CHEBYSHEV, HAMMING, MINKOWSKI = range(4)
"""Families of metrics. Only the first has a screen, and keys that depend on the order of their sums."""

TABLE = Struct(
    values=[uint8],  # floats or doubles
    lengths=[float64],
    codes=[int32],
    tags=[int64],
    order=[int64],
    weights=[float64],
    origin=[float64],
    factors=[float64],
    costs=[float64],
    shares=[float64],
    divisor=float64,
    n_values=int64,
    n_codes=int64,
    n_columns=int64,  # see layout/columns.py
    n_tags=int64,
    degree=float64,
    family=int64,
    is_double=boolean,
    is_squared=boolean,
    is_cosine=boolean,
    skips_missing=boolean,
)
BATCH = Struct(
    points=[float64],  # (n_queries, n_columns)
    codes=[int32],
    ranges=[int64],  # (n_queries, n_tags, 3) low, high, outside
    limits=[float64],
    live=[uint8],
    keys=[float64],  # (n_queries, k) a heap with the worst first, until `finish`
    rows=[int64],
    verified=[int64],
    k=int64,
    copy_limit=int64,
    has_filter=boolean,
    has_limits=boolean,
    has_live=boolean,
)
BATCH_TYPES = (
    *(array(float64, 2), array(int32, 2), array(int64, 3), array(float64), array(boolean)),
    *(types.int64, array(float64, 2), array(int64, 2), array(int64)),
)
"""How Python passes a batch: the arguments of `open_batch`, with an empty array for what is absent."""
table_at, new_batch = TABLE.at, BATCH.new


@inlined
def open_batch(
    batch: Record, parts: tuple[Array, Array, Array, Array, Array, int, Array, Array, Array]
) -> None:
    points, codes, ranges, limits, live, batch.copy_limit, keys, rows, verified = parts
    batch.points, batch.codes, batch.ranges = start_of(points), start_of(codes), start_of(ranges)
    batch.limits, batch.live = start_of(limits), recast(start_of(live), np.uint8)
    batch.keys, batch.rows, batch.verified = start_of(keys), start_of(rows), start_of(verified)
    batch.has_filter, batch.has_limits, batch.has_live = (
        ranges.size > 0,
        limits.size > 0,
        live.size > 0,
    )
    batch.k = keys.shape[1]


@inlined
def magnitude_or_zero(difference: Vector) -> Vector:
    """0 for NaN, which is how Gower skips a missing value."""
    return greater(magnitude(difference), splat_like(0.0, difference))


@inlined
def term(table: Record, difference: Vector) -> Vector:
    return difference * difference if table.is_squared else magnitude_or_zero(difference)


@inlined
def _fold_values(table: Record, values: Pointer, row: int, query: Pointer, spare: Pointer) -> float:
    n_values, weights = table.n_values, table.weights
    length = table.lengths[row] if table.is_cosine else 1.0
    sums = splat(0.0, LANES)
    whole = n_values - n_values % LANES
    for column in range(0, whole, LANES):
        point = load(advance(values, column), LANES)
        if table.is_cosine:
            point = point - load(advance(table.origin, column), LANES)
            point = point * load(advance(table.factors, column), LANES) / splat(length, LANES)
        difference = point - load(advance(query, column), LANES)
        sums = sums + term(table, difference * load(advance(weights, column), LANES))
    if whole < n_values:
        store(spare, splat(0.0, LANES))
        for column in range(whole, n_values):
            value = np.float64(values[column])
            if table.is_cosine:
                value = (value - table.origin[column]) * table.factors[column] / length
            spare[column - whole] = (value - query[column]) * weights[column]
        sums = sums + term(table, load(spare, LANES))
    key: float = sum_by_halves(sums)
    return key


@compiled()
def numeric_key(table: Record, row: int, query: Pointer, spare: Pointer) -> float:
    """The key of space.py, bit for bit, before the categories. `spare` has room for 8 doubles."""
    start = row * table.n_values
    if table.is_double:
        return _fold_values(
            table, advance(recast(table.values, np.float64), start), row, query, spare
        )
    return _fold_values(table, advance(recast(table.values, np.float32), start), row, query, spare)


@inlined
def is_eligible(table: Record, batch: Record, query: int, row: int) -> bool:
    if row == NO_ROW or (batch.has_live and not batch.live[row]):
        return False
    if batch.has_filter:
        for t in range(table.n_tags):
            allowed = advance(batch.ranges, 3 * (query * table.n_tags + t))
            if (allowed[0] <= table.tags[row * table.n_tags + t] <= allowed[1]) == (
                allowed[2] != 0
            ):
                return False
    return True


@inlined
def _precedes(key: float, row: int, other_key: float, other_row: int) -> bool:
    return (key < other_key) | ((key == other_key) & (row < other_row))


@inlined
def replace_worst(keys: Pointer, rows: Pointer, size: int, key: float, row: int) -> None:
    parent = 0
    while 2 * parent + 1 < size:
        child = 2 * parent + 1
        if child + 1 < size:
            child += _precedes(keys[child], rows[child], keys[child + 1], rows[child + 1])
        if not _precedes(key, row, keys[child], rows[child]):
            break
        keys[parent], rows[parent] = keys[child], rows[child]
        parent = child
    keys[parent], rows[parent] = key, row


@inlined
def begin(batch: Record, query: int) -> float:
    """Empty a query's heap. Returns its first bound."""
    for i in range(query * batch.k, (query + 1) * batch.k):
        batch.keys[i], batch.rows[i] = np.inf, NO_ROW
    batch.verified[query] = 0
    bound: float = batch.limits[query] if batch.has_limits else np.inf
    return bound


@compiled()
def _mean_over_present(table: Record, batch: Record, query: int, row: int, key: float) -> float:
    shared = 0.0
    for c in range(table.n_values):
        at = row * table.n_values + c
        value = (
            recast(table.values, np.float64)[at]
            if table.is_double
            else recast(table.values, np.float32)[at]
        )
        if not np.isnan(value - batch.points[query * table.n_columns + c]):
            shared += table.shares[c]
    for c in range(table.n_codes):
        code, query_code = (
            table.codes[row * table.n_codes + c],
            batch.codes[query * table.n_codes + c],
        )
        if code != MISSING_CODE and query_code != MISSING_CODE:
            shared += table.shares[table.n_values + c]
            key += table.costs[c] * (code != query_code)
    return key / shared if shared > 0 else 1.0


@inlined
def consider(table: Record, batch: Record, query: int, row: int, key: float, bound: float) -> float:
    """Add the categories to an eligible row's key, and keep it if it is among the best. Returns the new bound."""
    if table.skips_missing:
        key = _mean_over_present(table, batch, query, row, key)
    else:
        for c in range(table.n_codes):
            if table.codes[row * table.n_codes + c] != batch.codes[query * table.n_codes + c]:
                key = (
                    max(key, table.costs[c]) if table.family == CHEBYSHEV else key + table.costs[c]
                )
    keys, rows = advance(batch.keys, query * batch.k), advance(batch.rows, query * batch.k)
    if key <= bound and _precedes(key, row, keys[0], rows[0]):
        replace_worst(keys, rows, batch.k, key, row)
        bound = min(bound, keys[0])
    return bound


@compiled()
def finish(batch: Record, query: int) -> None:
    """Sort a query's heap, nearest first."""
    keys, rows = advance(batch.keys, query * batch.k), advance(batch.rows, query * batch.k)
    for size in range(batch.k - 1, 0, -1):
        key, row = keys[size], rows[size]
        keys[size], rows[size] = keys[0], rows[0]
        replace_worst(keys, rows, size, key, row)
