"""The kernel for narrow tables: depth first through the tree, nearest box first.

Leaves are on level 0 and the root is on level `n_levels`. The children of node i on level l are the
family `level_starts[l - 1] + i`. See layout/tree.py.
"""

import numpy as np
from numba.types import boolean, float64, int32, int64, uint8

from ..frame import MARGIN
from ..rows import Array
from ..space import KEY_SLACK
from . import topk
from .arguments import (
    ANSWER_TYPES,
    INPUT_TYPES,
    filter_range,
    is_eligible,
    new_batch,
    query_point,
    set_answer,
    set_inputs,
    table_at,
)
from .jit import array, compiled, entry_point, inlined
from .other_metrics import is_rounded, minkowski_key
from .simd import CACHE_LINE, lanes_at_most, lowest_bit, prefetch, store
from .structs import Pointer, Record, Struct, advance, keep_alive, pointer_to, recast, start_of
from .tree_keys import FAN_OUT, LEAF_ROWS, box_keys, leaf_hits

TREE = Struct(
    leaves=pointer_to(uint8),  # (n_leaves, n_columns, LEAF_ROWS) doubles or floats
    boxes=pointer_to(float64),  # (n_families, 2, n_columns, FAN_OUT)
    tag_boxes=pointer_to(int64),  # (n_families, 2, n_tags, FAN_OUT)
    first_copy=pointer_to(int32),  # (n_families, FAN_OUT)
    level_starts=pointer_to(int64),  # (n_levels,)
    n_levels=int64,
    is_double=boolean,  # The type of the leaves.
)
_tree_at = TREE.at

_LEVEL_BITS = 5
"""An entry of the stack holds a node's level in this many bits, and its number above them."""
_LEVEL_MASK = (1 << _LEVEL_BITS) - 1
_MOST_PREFETCHED_BYTES = 4096


@inlined
def _loosened(table: Record, bound: float) -> float:
    """Return a sum of terms above which no box or row is within the bound.

    A box's terms are summed in another order than a row's, and Gower's sum is yet to be divided.
    """
    loose_bound: float = bound * table.divisor * (1 + MARGIN) + KEY_SLACK
    return loose_bound


@inlined
def _search_leaf(
    table: Record, tree: Record, batch: Record, query: int, leaf: int, bound: float, keys: Pointer
) -> float:
    """Offer a leaf's rows to the query's heap, and return the new bound. `keys` is scratch."""
    point = query_point(table, batch, query)
    start = leaf * table.n_columns * LEAF_ROWS
    loose_bound = _loosened(table, bound)
    if tree.is_double:
        doubles = advance(recast(tree.leaves, np.float64), start)
        hits = leaf_hits(table, doubles, point, loose_bound, keys)
    else:
        floats = advance(recast(tree.leaves, np.float32), start)
        hits = leaf_hits(table, floats, point, loose_bound, keys)
    batch.verified[query] += LEAF_ROWS
    while hits:
        i = lowest_bit(hits)
        hits &= hits - 1
        if keys[i] <= _loosened(table, bound):  # An earlier hit may have lowered the bound.
            row = table.order[leaf * LEAF_ROWS + i]
            if is_eligible(table, batch, query, row):
                key = minkowski_key(table, row, point) if is_rounded(table) else keys[i]
                bound = topk.push(table, batch, query, row, key, bound)
    return bound


@inlined
def _prefetch_node(table: Record, tree: Record, level: int, node: int) -> None:
    """Start to load what a visit to the node will read: its children's boxes, or its rows."""
    if level:
        n_bytes = 2 * table.n_columns * FAN_OUT * 8
        family = tree.level_starts[level - 1] + node
        start = advance(recast(tree.boxes, np.uint8), family * n_bytes)
    else:
        n_bytes = table.n_columns * LEAF_ROWS * (8 if tree.is_double else 4)
        start = advance(tree.leaves, node * n_bytes)
    for offset in range(0, min(n_bytes, _MOST_PREFETCHED_BYTES), CACHE_LINE):
        prefetch(advance(start, offset))


@inlined
def _may_pass_filter(
    table: Record, tree: Record, batch: Record, query: int, family: int, child: int
) -> bool:
    """Say whether the tags under a node leave room for a row that passes the query's filter."""
    for tag in range(table.n_tags):
        low, high, outside = filter_range(table, batch, query, tag)
        corners = advance(tree.tag_boxes, (2 * family * table.n_tags + tag) * FAN_OUT + child)
        least_tag = corners[0]
        greatest_tag = corners[table.n_tags * FAN_OUT]
        if outside:
            if low <= least_tag and greatest_tag <= high:
                return False
        elif greatest_tag < low or high < least_tag:
            return False
    return True


@inlined
def _insert_sorted(
    entries: Pointer, keys: Pointer, first: int, size: int, entry: int, key: float
) -> None:
    """Add an entry to a stack of `size`, keeping the keys from `first` upwards in falling order."""
    place = size
    while place > first and keys[place - 1] <= key:
        entries[place] = entries[place - 1]
        keys[place] = keys[place - 1]
        place -= 1
    entries[place] = entry
    keys[place] = key


@compiled()
def _walk_one(
    table: Record,
    tree: Record,
    batch: Record,
    query: int,
    stack: Pointer,
    stack_keys: Pointer,
    keys: Pointer,
) -> None:
    """Answer one query.

    `stack` holds the nodes that are still to be visited, and `stack_keys` the keys of their boxes.
    `keys` is scratch for LEAF_ROWS doubles.
    """
    point = query_point(table, batch, query)
    bound = topk.clear(batch, query)
    stack[0] = tree.n_levels  # The root, which is node 0 of its level.
    stack_keys[0] = 0.0
    size = 1
    while size:
        size -= 1
        loose_bound = _loosened(table, bound)
        if stack_keys[size] > loose_bound:
            continue
        node = stack[size] >> _LEVEL_BITS
        level = stack[size] & _LEVEL_MASK
        if level == 0:
            bound = _search_leaf(table, tree, batch, query, node, bound, keys)
            continue

        family = tree.level_starts[level - 1] + node
        child_keys = box_keys(table, tree.boxes, family, point)
        store(keys, child_keys)
        near_children = lanes_at_most(child_keys, loose_bound)
        first_sibling = size
        while near_children:
            child = lowest_bit(near_children)
            near_children &= near_children - 1
            # This also skips an absent child.
            if tree.first_copy[family * FAN_OUT + child] >= batch.copy_limit:
                continue
            if batch.has_filter and not _may_pass_filter(table, tree, batch, query, family, child):
                continue
            child_node = node * FAN_OUT + child
            if bound < np.inf:  # Until then every child is near, and few will be visited.
                _prefetch_node(table, tree, level - 1, child_node)
            entry = (child_node << _LEVEL_BITS) | (level - 1)
            _insert_sorted(stack, stack_keys, first_sibling, size, entry, keys[child])
            size += 1
    topk.sort(batch, query)


@entry_point(int64, int64, array(int64), *INPUT_TYPES, *ANSWER_TYPES)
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
    """Answer the queries listed in `which`, or all of them if it is empty.

    The arguments after `which` are the fields of a `BatchInputs`, and of the `Neighbors` to fill.
    """
    table = table_at(table_address)
    tree = _tree_at(tree_address)
    batch = new_batch()
    set_inputs(batch, points, codes, ranges, limits, live, copy_limit)
    set_answer(batch, keys, rows, verified)

    stack_size = FAN_OUT * (tree.n_levels + 1)
    scratch = np.empty(2 * stack_size + LEAF_ROWS)
    stack_keys = start_of(scratch)
    stack = recast(advance(stack_keys, stack_size), np.int64)
    node_keys = advance(stack_keys, 2 * stack_size)
    n_queries = len(which) or len(points)
    for i in range(n_queries):
        query = which[i] if len(which) else i
        _walk_one(table, tree, batch, query, stack, stack_keys, node_keys)
    keep_alive(scratch)


@entry_point(int64, int64, array(float64, 2), array(int64))
def nearest_families(table_address: int, tree_address: int, points: Array, found: Array) -> None:
    """Fill `found` (n_queries,) with the family of leaves that each point's walk reaches first.

    Queries that are taken in that order find their boxes in the cache.
    """
    table = table_at(table_address)
    tree = _tree_at(tree_address)
    keys = np.empty(FAN_OUT)
    for query in range(len(points)):
        point = advance(start_of(points), query * table.n_columns)
        node = 0
        for level in range(tree.n_levels, 1, -1):
            family = tree.level_starts[level - 1] + node
            store(start_of(keys), box_keys(table, tree.boxes, family, point))
            # An absent child repeats the box before it, so it is never the first of the nearest.
            nearest = 0
            for child in range(1, FAN_OUT):
                if keys[child] < keys[nearest]:
                    nearest = child
            node = node * FAN_OUT + nearest
        start_of(found)[query] = node
