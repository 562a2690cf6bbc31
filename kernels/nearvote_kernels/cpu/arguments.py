"""What both kernels are given: the table of rows, and a batch of queries with room for answers."""

from typing import NamedTuple

import numpy as np
from numba.types import boolean, float64, int32, int64, uint8

from ..rows import NO_ROW, Array
from .jit import array, inlined
from .structs import Pointer, Record, Struct, advance, pointer_to, recast, start_of

ORDERED_SUM, CHEBYSHEV, HAMMING, MINKOWSKI = range(4)
"""The kinds of metric. The first is a sum of squares or of magnitudes, in the fixed order."""

METRIC_KINDS = {
    "euclidean": ORDERED_SUM,
    "cosine": ORDERED_SUM,
    "manhattan": ORDERED_SUM,
    "gower": ORDERED_SUM,
    "chebyshev": CHEBYSHEV,
    "hamming": HAMMING,
    "minkowski": MINKOWSKI,
}
"""The metrics that the kernels know. Only the first kind has an int8 screen."""

TABLE = Struct(
    # The rows.
    values=pointer_to(uint8),  # (n_rows, n_values) doubles if `is_double`, or else floats
    lengths=pointer_to(float64),  # (n_rows,) only under cosine
    codes=pointer_to(int32),  # (n_rows, n_codes)
    tags=pointer_to(int64),  # (n_rows, n_tags)
    order=pointer_to(int64),  # (n_positions,) the row at each position of the layout
    # These have the same names in `Space`.
    weights=pointer_to(float64),
    origin=pointer_to(float64),
    factors=pointer_to(float64),
    costs=pointer_to(float64),
    shares=pointer_to(float64),
    divisor=float64,
    n_values=int64,
    n_codes=int64,
    n_columns=int64,  # The values, and what stands in for the codes. See layout/columns.py.
    n_tags=int64,
    degree=float64,
    metric_kind=int64,
    is_double=boolean,
    is_squared=boolean,
    is_cosine=boolean,
    skips_missing=boolean,
)
table_at = TABLE.at

BATCH = Struct(
    # The fields of `BatchInputs`.
    points=pointer_to(float64),
    codes=pointer_to(int32),
    ranges=pointer_to(int64),
    limits=pointer_to(float64),
    live=pointer_to(uint8),
    copy_limit=int64,
    has_filter=boolean,
    has_limits=boolean,
    has_live=boolean,
    # The fields of `Neighbors`. Until the search ends, each query's keys and rows are a heap.
    keys=pointer_to(float64),
    rows=pointer_to(int64),
    verified=pointer_to(int64),
    k=int64,
)
new_batch = BATCH.new


class BatchInputs(NamedTuple):
    """A batch as Python passes it, field by field: Numba takes far longer to unpack an object."""

    points: Array
    """(n_queries, n_columns) float64."""
    codes: Array
    """(n_queries, n_codes) int32."""
    ranges: Array
    """(n_queries, n_tags, 3) the filter's low, high and outside. Empty if there is no filter."""
    limits: Array
    """(n_queries,) the largest key of a neighbour. Empty if there are no limits."""
    live: Array
    """(n_rows,) bool. Empty if every row is live."""
    copy_limit: int
    """See layout/copies.py."""


INPUT_TYPES = (
    array(float64, 2),
    array(int32, 2),
    array(int64, 3),
    array(float64),
    array(boolean),
    int64,
)
"""The types of the fields of `BatchInputs`."""
ANSWER_TYPES = (array(float64, 2), array(int64, 2), array(int64))
"""The types of the fields of `Neighbors`."""


@inlined
def set_inputs(
    batch: Record,
    points: Array,
    codes: Array,
    ranges: Array,
    limits: Array,
    live: Array,
    copy_limit: int,
) -> None:
    """Point a new batch at the fields of a `BatchInputs`."""
    batch.points = start_of(points)
    batch.codes = start_of(codes)
    batch.ranges = start_of(ranges)
    batch.limits = start_of(limits)
    batch.live = recast(start_of(live), np.uint8)
    batch.copy_limit = copy_limit
    batch.has_filter = ranges.size > 0
    batch.has_limits = limits.size > 0
    batch.has_live = live.size > 0


@inlined
def set_answer(batch: Record, keys: Array, rows: Array, verified: Array) -> None:
    """Point a new batch at the fields of the `Neighbors` that it is to fill."""
    batch.keys = start_of(keys)
    batch.rows = start_of(rows)
    batch.verified = start_of(verified)
    batch.k = keys.shape[1]


@inlined
def query_point(table: Record, batch: Record, query: int) -> Pointer:
    """Return a pointer to a query's n_columns doubles."""
    return advance(batch.points, query * table.n_columns)


@inlined
def row_value(table: Record, row: int, column: int) -> float:
    """Return one of a row's values, whether the table holds floats or doubles."""
    index = row * table.n_values + column
    if table.is_double:
        return np.float64(recast(table.values, np.float64)[index])
    return np.float64(recast(table.values, np.float32)[index])


@inlined
def filter_range(table: Record, batch: Record, query: int, tag: int) -> tuple[int, int, bool]:
    """Return (low, high, outside) of a query's filter on one tag."""
    fields = advance(batch.ranges, 3 * (query * table.n_tags + tag))
    return fields[0], fields[1], fields[2] != 0


@inlined
def is_eligible(table: Record, batch: Record, query: int, row: int) -> bool:
    """Say whether a row exists, is live, and passes the query's filter."""
    if row == NO_ROW:
        return False
    if batch.has_live and not batch.live[row]:
        return False
    if batch.has_filter:
        for tag in range(table.n_tags):
            low, high, outside = filter_range(table, batch, query, tag)
            in_range = low <= table.tags[row * table.n_tags + tag] <= high
            if in_range == outside:
                return False
    return True
