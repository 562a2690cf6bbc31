"""A row's float64 key, with the same bits as `Space.keys`."""

import numpy as np

from ..rows import MISSING_CODE
from ..space import LANES
from .arguments import CHEBYSHEV, query_point, row_value
from .jit import compiled, inlined
from .simd import Vector, greater, load, magnitude, splat, splat_like, store, sum_by_halves
from .structs import Pointer, Record, advance, recast


@inlined
def magnitude_or_zero(differences: Vector) -> Vector:
    """Return each lane's absolute value, or 0 for NaN, which is how Gower skips a missing value."""
    return greater(magnitude(differences), splat_like(0.0, differences))


@inlined
def term(table: Record, differences: Vector) -> Vector:
    """Return what weighted differences add to a key of the kind `ORDERED_SUM`."""
    if table.is_squared:
        return differences * differences
    return magnitude_or_zero(differences)


@inlined
def _sum_terms(table: Record, values: Pointer, row: int, point: Pointer, spare: Pointer) -> float:
    """Sum term((x − q) * weight) over a row's `values` x and a query's `point` q.

    Under cosine, x is first made (x − origin) * factor / length. Column j is added to lane j % 8.
    """
    n_values = table.n_values
    weights = table.weights
    length = table.lengths[row] if table.is_cosine else 1.0
    sums = splat(0.0, LANES)
    n_whole = n_values - n_values % LANES
    for column in range(0, n_whole, LANES):
        x = load(advance(values, column), LANES)
        if table.is_cosine:
            x = x - load(advance(table.origin, column), LANES)
            x = x * load(advance(table.factors, column), LANES) / splat(length, LANES)
        differences = x - load(advance(point, column), LANES)
        sums = sums + term(table, differences * load(advance(weights, column), LANES))
    if n_whole < n_values:
        # A vector load would read past the row, so the last columns go through `spare`.
        store(spare, splat(0.0, LANES))
        for column in range(n_whole, n_values):
            value = np.float64(values[column])
            if table.is_cosine:
                value = (value - table.origin[column]) * table.factors[column] / length
            spare[column - n_whole] = (value - point[column]) * weights[column]
        sums = sums + term(table, load(spare, LANES))
    key: float = sum_by_halves(sums)
    return key


@compiled()
def numeric_key(table: Record, row: int, point: Pointer, spare: Pointer) -> float:
    """Return a row's key before its categories count. `spare` has room for `LANES` doubles."""
    start = row * table.n_values
    if table.is_double:
        doubles = advance(recast(table.values, np.float64), start)
        return _sum_terms(table, doubles, row, point, spare)
    floats = advance(recast(table.values, np.float32), start)
    return _sum_terms(table, floats, row, point, spare)


@inlined
def full_key(table: Record, batch: Record, query: int, row: int, key: float) -> float:
    """Return a row's whole key, given the `key` of its numbers alone."""
    if table.skips_missing:
        return _mean_over_present(table, batch, query, row, key)
    for column in range(table.n_codes):
        row_code = table.codes[row * table.n_codes + column]
        query_code = batch.codes[query * table.n_codes + column]
        if row_code != query_code:
            cost = table.costs[column]
            key = max(key, cost) if table.metric_kind == CHEBYSHEV else key + cost
    return key


@compiled()
def _mean_over_present(table: Record, batch: Record, query: int, row: int, key: float) -> float:
    """Finish Gower's key: add the categories, and divide by the shares of what both rows have."""
    point = query_point(table, batch, query)
    total_shares = 0.0
    for column in range(table.n_values):
        if not np.isnan(row_value(table, row, column) - point[column]):
            total_shares += table.shares[column]
    for column in range(table.n_codes):
        row_code = table.codes[row * table.n_codes + column]
        query_code = batch.codes[query * table.n_codes + column]
        if row_code != MISSING_CODE and query_code != MISSING_CODE:
            total_shares += table.shares[table.n_values + column]
            key += table.costs[column] * (row_code != query_code)  # A branch would be mispredicted.
    return key / total_shares if total_shares > 0 else 1.0
