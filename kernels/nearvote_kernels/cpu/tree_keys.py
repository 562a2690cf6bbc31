"""The tree's arithmetic: the keys of a family of boxes, and of a leaf of rows, a vector at a time.

A leaf holds its points column by column, so their exact keys cost no more than a screen would.
"""

from ..space import LANES
from .arguments import ORDERED_SUM
from .jit import inlined
from .keys import magnitude_or_zero, term
from .other_metrics import fold, least_term
from .simd import Vector, greater, lanes_at_most, lesser, load, splat, splat_like, store
from .structs import Pointer, Record, advance

FAN_OUT = 8
LEAF_ROWS = 32


@inlined
def _weighted(table: Record, differences: Vector, column: int) -> Vector:
    return differences * splat_like(table.weights[column], differences)


@inlined
def _mismatch_costs(table: Record, differences: Vector, code: int) -> Vector:
    """Return a category's cost in the lanes where the remainders of the codes differ, or else 0."""
    # Remainders are whole numbers, so a difference is 0, or at least 1, or NaN if one is missing.
    mismatches = lesser(magnitude_or_zero(differences), splat_like(1.0, differences))
    return mismatches * splat_like(table.costs[code], differences)


@inlined
def _box_differences(table: Record, boxes: Pointer, point: Pointer, column: int) -> Vector:
    """Return clip(q, low, high) − q in one column, for a query q and each box of a family."""
    low = load(advance(boxes, column * FAN_OUT), FAN_OUT)
    high = load(advance(boxes, (table.n_columns + column) * FAN_OUT), FAN_OUT)
    target = splat(point[column], FAN_OUT)
    return lesser(greater(target, low), high) - target


@inlined
def box_keys(table: Record, all_boxes: Pointer, family: int, point: Pointer) -> Vector:
    """Return, for each box of a family, the key of the point in it that is nearest to `point`."""
    boxes = advance(all_boxes, family * 2 * table.n_columns * FAN_OUT)
    keys = splat(0.0, FAN_OUT)
    if table.metric_kind == ORDERED_SUM:
        for column in range(table.n_values):
            differences = _box_differences(table, boxes, point, column)
            keys = keys + term(table, _weighted(table, differences, column))
    else:
        for column in range(table.n_values):
            differences = _box_differences(table, boxes, point, column)
            keys = fold(table, keys, least_term(table, _weighted(table, differences, column)))
    for code in range(table.n_codes):
        differences = _box_differences(table, boxes, point, table.n_values + code)
        keys = fold(table, keys, _mismatch_costs(table, differences, code))
    return keys


@inlined
def _leaf_differences(leaf: Pointer, point: Pointer, column: int) -> Vector:
    """Return x − q in one column, for a query q and each row x of a leaf."""
    values = load(advance(leaf, column * LEAF_ROWS), LEAF_ROWS)
    return values - splat(point[column], LEAF_ROWS)


@inlined
def _lane_sum(table: Record, leaf: Pointer, point: Pointer, lane: int) -> Vector:
    """Return each row's sum of terms over the columns lane, lane + 8, lane + 16 and so on."""
    sums = splat(0.0, LEAF_ROWS)
    column = lane
    while column < table.n_values:
        differences = _leaf_differences(leaf, point, column)
        sums = sums + term(table, _weighted(table, differences, column))
        column += LANES
    return sums


@inlined
def _lane_pair(table: Record, leaf: Pointer, point: Pointer, lane: int) -> Vector:
    return _lane_sum(table, leaf, point, lane) + _lane_sum(table, leaf, point, lane + 4)


@inlined
def _ordered_sums(table: Record, leaf: Pointer, point: Pointer) -> Vector:
    """Return each row's sum of terms, with the lanes added as ((0+4) + (2+6)) + ((1+5) + (3+7))."""
    even = _lane_pair(table, leaf, point, 0) + _lane_pair(table, leaf, point, 2)
    odd = _lane_pair(table, leaf, point, 1) + _lane_pair(table, leaf, point, 3)
    return even + odd


@inlined
def leaf_hits(
    table: Record, leaf: Pointer, point: Pointer, bound: float, numeric_keys: Pointer
) -> int:
    """Return an integer with a bit set for each row of a leaf that may be within the bound.

    If there are any, `numeric_keys` (LEAF_ROWS,) gets the rows' keys before their categories count.
    """
    if table.metric_kind == ORDERED_SUM:
        keys = _ordered_sums(table, leaf, point)
    else:
        keys = splat(0.0, LEAF_ROWS)
        for column in range(table.n_values):
            differences = _leaf_differences(leaf, point, column)
            keys = fold(table, keys, least_term(table, _weighted(table, differences, column)))
            # These metrics may have any number of columns, so it pays to give up early.
            if column % 4 == 3 and not lanes_at_most(keys, bound):
                return 0
    hits: int = lanes_at_most(keys, bound)
    if not hits:
        return 0
    store(numeric_keys, keys)
    for column in range(table.n_values, table.n_columns):
        differences = _leaf_differences(leaf, point, column)
        keys = fold(table, keys, _mismatch_costs(table, differences, column - table.n_values))
    return lanes_at_most(keys, bound) if table.n_codes else hits
