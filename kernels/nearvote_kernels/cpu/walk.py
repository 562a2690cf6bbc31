"""The kernel for narrow tables: depth first through the tree, nearest box first.

A leaf holds its points column by column, so their exact keys cost no more than a screen would.
"""

import numpy as np
from numba.types import boolean, float64, int32, int64, uint8

from ..frame import MARGIN
from ..rows import Array
from ..space import KEY_SLACK, LANES
from .best import (
    BATCH_TYPES,
    SCREENED,
    begin,
    consider,
    finish,
    is_eligible,
    magnitude_or_zero,
    new_batch,
    open_batch,
    table_at,
    term,
)
from .jit import array, compiled, entry_point, inlined
from .other_metrics import combined, is_rounded, least_term, powered_key
from .structs import Pointer, Record, Struct, advance, keep_alive, recast, start_of
from .vectors import (
    Vector,
    greater,
    lanes_at_most,
    lesser,
    load,
    lowest_bit,
    prefetch,
    splat,
    store,
)

FAN_OUT = 8
LEAF_ROWS = 32

TREE = Struct(
    leaves=[uint8],  # (n_leaves, n_columns, LEAF_ROWS) floats or doubles
    boxes=[float64],
    tag_boxes=[int64],
    first_copy=[int32],
    level_starts=[int64],
    n_levels=int64,
    is_double=boolean,
)
_tree_at = TREE.at
_LEVEL_BITS = 5
_MOST_PREFETCHED = 4096


@inlined
def _loosened(table: Record, bound: float) -> float:
    """No box or sum of terms above this holds a neighbour. A box's key is summed in another order."""
    loose: float = bound * table.divisor * (1 + MARGIN) + KEY_SLACK
    return loose


@inlined
def _box_gaps(table: Record, boxes: Pointer, point: Pointer, column: int) -> Vector:
    target = splat(point[column], FAN_OUT)
    nearest = greater(target, load(advance(boxes, column * FAN_OUT), FAN_OUT))
    return (
        lesser(nearest, load(advance(boxes, (table.n_columns + column) * FAN_OUT), FAN_OUT))
        - target
    )


@inlined
def _box_keys(table: Record, tree: Record, family: int, point: Pointer) -> Vector:
    """For each child, the key of the nearest point in its box."""
    boxes, keys = advance(tree.boxes, family * 2 * table.n_columns * FAN_OUT), splat(0.0, FAN_OUT)
    if table.family == SCREENED:
        for column in range(table.n_values):
            keys = keys + term(
                table,
                _box_gaps(table, boxes, point, column) * splat(table.weights[column], FAN_OUT),
            )
    else:
        for column in range(table.n_values):
            gaps = _box_gaps(table, boxes, point, column) * splat(table.weights[column], FAN_OUT)
            keys = combined(table, keys, least_term(table, gaps))
    for c in range(table.n_codes):
        differs = lesser(
            magnitude_or_zero(_box_gaps(table, boxes, point, table.n_values + c)),
            splat(1.0, FAN_OUT),
        )
        keys = combined(table, keys, differs * splat(table.costs[c], FAN_OUT))
    return keys


@inlined
def _gaps(leaf: Pointer, point: Pointer, column: int) -> Vector:
    return load(advance(leaf, column * LEAF_ROWS), LEAF_ROWS) - splat(point[column], LEAF_ROWS)


@inlined
def _lane(table: Record, leaf: Pointer, point: Pointer, column: int) -> Vector:
    sums = splat(0.0, LEAF_ROWS)
    while column < table.n_values:
        sums = sums + term(
            table, _gaps(leaf, point, column) * splat(table.weights[column], LEAF_ROWS)
        )
        column += LANES
    return sums


@inlined
def _quarter(table: Record, leaf: Pointer, point: Pointer, lane: int) -> Vector:
    return _lane(table, leaf, point, lane) + _lane(table, leaf, point, lane + 4)


@inlined
def _leaf_hits(
    table: Record, leaf: Pointer, point: Pointer, bound: float, numeric_keys: Pointer
) -> int:
    """A bit for each row that may be within the bound. Stores their keys, before the categories."""
    if table.family == SCREENED:
        even = _quarter(table, leaf, point, 0) + _quarter(table, leaf, point, 2)
        keys = even + (_quarter(table, leaf, point, 1) + _quarter(table, leaf, point, 3))
    else:
        keys = splat(0.0, LEAF_ROWS)
        for column in range(table.n_values):
            gaps = _gaps(leaf, point, column) * splat(table.weights[column], LEAF_ROWS)
            keys = combined(table, keys, least_term(table, gaps))
            if column % 4 == 3 and not lanes_at_most(keys, bound):
                return 0
    hits: int = lanes_at_most(keys, bound)
    if not hits:
        return 0
    store(numeric_keys, keys)
    for column in range(table.n_values, table.n_columns):
        differs = lesser(magnitude_or_zero(_gaps(leaf, point, column)), splat(1.0, LEAF_ROWS))
        keys = combined(
            table, keys, differs * splat(table.costs[column - table.n_values], LEAF_ROWS)
        )
    return lanes_at_most(keys, bound) if table.n_codes else hits


@inlined
def _open_leaf(
    table: Record, tree: Record, batch: Record, query: int, leaf: int, bound: float, spare: Pointer
) -> float:
    point, start = (
        advance(batch.points, query * table.n_columns),
        leaf * table.n_columns * LEAF_ROWS,
    )
    loose = _loosened(table, bound)
    if tree.is_double:
        hits = _leaf_hits(
            table, advance(recast(tree.leaves, np.float64), start), point, loose, spare
        )
    else:
        hits = _leaf_hits(
            table, advance(recast(tree.leaves, np.float32), start), point, loose, spare
        )
    batch.verified[query] += LEAF_ROWS
    while hits:
        i = lowest_bit(hits)
        hits &= hits - 1
        if spare[i] <= _loosened(table, bound):
            row = table.order[leaf * LEAF_ROWS + i]
            if is_eligible(table, batch, query, row):
                key = powered_key(table, row, point) if is_rounded(table) else spare[i]
                bound = consider(table, batch, query, row, key, bound)
    return bound


@inlined
def _prefetch_node(table: Record, tree: Record, level: int, node: int) -> None:
    if level:
        n_bytes = 16 * table.n_columns * FAN_OUT
        start = advance(
            recast(tree.boxes, np.uint8), (tree.level_starts[level - 1] + node) * n_bytes
        )
    else:
        n_bytes = (8 if tree.is_double else 4) * table.n_columns * LEAF_ROWS
        start = advance(tree.leaves, node * n_bytes)
    for offset in range(0, min(n_bytes, _MOST_PREFETCHED), 64):
        prefetch(advance(start, offset))


@inlined
def _may_pass(
    table: Record, tree: Record, batch: Record, query: int, family: int, child: int
) -> bool:
    """Whether the tags under a node leave room for a row that passes the query's filter."""
    for t in range(table.n_tags):
        allowed = advance(batch.ranges, 3 * (query * table.n_tags + t))
        corner = advance(tree.tag_boxes, (2 * family * table.n_tags + t) * FAN_OUT + child)
        low, high = corner[0], corner[table.n_tags * FAN_OUT]
        if (
            allowed[0] <= low and high <= allowed[1]
            if allowed[2]
            else high < allowed[0] or allowed[1] < low
        ):
            return False
    return True


@compiled()
def _walk_one(
    table: Record,
    tree: Record,
    batch: Record,
    query: int,
    nodes: Pointer,
    boxes: Pointer,
    spare: Pointer,
) -> None:
    """`nodes` and `boxes` are a stack of (node, level) and of box keys. Leaves are on level 0."""
    point = advance(batch.points, query * table.n_columns)
    bound = begin(batch, query)
    nodes[0], boxes[0], size = tree.n_levels, 0.0, 1
    while size:
        size -= 1
        loose_bound = _loosened(table, bound)
        if boxes[size] > loose_bound:
            continue
        node, level = nodes[size] >> _LEVEL_BITS, nodes[size] & (1 << _LEVEL_BITS) - 1
        if level == 0:
            bound = _open_leaf(table, tree, batch, query, node, bound, spare)
            continue
        family, first_sibling = tree.level_starts[level - 1] + node, size
        keys = _box_keys(table, tree, family, point)
        store(spare, keys)
        children = lanes_at_most(keys, loose_bound)
        while children:
            child = lowest_bit(children)
            children &= children - 1
            if tree.first_copy[family * FAN_OUT + child] >= batch.copy_limit:
                continue
            if batch.has_filter and not _may_pass(table, tree, batch, query, family, child):
                continue
            if bound < np.inf:
                _prefetch_node(table, tree, level - 1, node * FAN_OUT + child)
            place = size
            while place > first_sibling and boxes[place - 1] <= spare[child]:
                nodes[place], boxes[place] = nodes[place - 1], boxes[place - 1]
                place -= 1
            nodes[place], boxes[place] = (
                (node * FAN_OUT + child) << _LEVEL_BITS | level - 1,
                spare[child],
            )
            size += 1
    finish(batch, query)


@entry_point(int64, int64, array(int64), *BATCH_TYPES)
def walk(
    table_address: int,
    tree_address: int,
    which: Array,
    points: Array,
    codes: Array,
    ranges: Array,
    limits: Array,
    live: Array,
    copy_limit: int,
    keys: Array,
    rows: Array,
    verified: Array,
) -> None:
    """Answer the queries listed in `which`, or all if it is empty."""
    table, tree, batch = table_at(table_address), _tree_at(tree_address), new_batch()
    open_batch(batch, (points, codes, ranges, limits, live, copy_limit, keys, rows, verified))
    depth = FAN_OUT * (tree.n_levels + 1)
    scratch = np.empty(2 * depth + LEAF_ROWS)
    boxes = start_of(scratch)
    nodes, spare = recast(advance(boxes, depth), np.int64), advance(boxes, 2 * depth)
    for i in range(len(which) or len(points)):
        _walk_one(table, tree, batch, which[i] if len(which) else i, nodes, boxes, spare)
    keep_alive(scratch)


@entry_point(int64, int64, array(float64, 2), array(int64))
def find_homes(table_address: int, tree_address: int, points: Array, homes: Array) -> None:
    """Each query's nearest family of leaves. Queries taken in that order find their boxes in the cache."""
    table, tree = table_at(table_address), _tree_at(tree_address)
    keys = np.empty(FAN_OUT)
    for query in range(len(points)):
        node, point = 0, advance(start_of(points), query * table.n_columns)
        for level in range(tree.n_levels - 1, 0, -1):
            # An absent child repeats the box before it, so it is never the first of the nearest.
            store(start_of(keys), _box_keys(table, tree, tree.level_starts[level] + node, point))
            nearest = 0
            for child in range(1, FAN_OUT):
                nearest = child if keys[child] < keys[nearest] else nearest
            node = node * FAN_OUT + nearest
        start_of(homes)[query] = node
