"""The layout for narrow tables: a k-d ordering of the rows, and levels of boxes above its leaves.

The tree has no pointers. Every leaf but the last is full, and the children of node i on one level
are nodes i * fan_out onwards on the level below.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..frame import CLIP, sample_rows, unit_for
from ..parallel import blocks, run_all
from ..rows import NO_ROW, Array
from .copies import NO_LIMIT, first_copies
from .points import Points

_SAMPLED = 32
"""Rows of a node that are looked at to choose its column."""


@dataclass(frozen=True)
class Tree:
    order: Array
    """(n_leaves * leaf_rows,) the row at each position."""
    boxes: Array
    """(n_families, 2, n_values, fan_out) float64 low and high corners. A family is one node's children."""
    first_copy: Array
    """(n_families, fan_out) the lowest count of copies under each child; `NO_LIMIT` where there is none."""
    level_starts: Array
    """The first family of each level, from the leaves up. The last level has one family."""


def build_tree(points: Points, copies: Array, leaf_rows: int, fan_out: int) -> Tree:
    n_rows, n_values = points.values.shape
    n_leaves = -(-n_rows // leaf_rows)
    order = np.full(n_leaves * leaf_rows, NO_ROW)
    order[:n_rows] = _kd_order(points, leaf_rows) if n_values else np.arange(n_rows)
    leaves = order.reshape(n_leaves, leaf_rows)
    low, high = np.empty((2, n_leaves, n_values))

    def bound(block: slice) -> None:
        # Rows come first, so that the reductions run over long vectors.
        members = points.take(np.where(leaves[block] == NO_ROW, order[n_rows - 1], leaves[block]).T)
        low[block], high[block] = points.to_host(members.min(axis=0)), points.to_host(members.max(axis=0))

    if n_values:
        points.each_block(bound, n_leaves, leaf_rows)
    first = first_copies(copies, leaves)
    boxes, firsts = list[Array](), list[Array]()
    while len(first) > 1 or len(boxes) < 2:
        low, high = _families(low, fan_out, mode="edge"), _families(high, fan_out, mode="edge")
        first = _families(first, fan_out, constant_values=NO_LIMIT)
        boxes.append(np.stack([low, high], axis=1).transpose(0, 1, 3, 2))
        firsts.append(first)
        low, high, first = low.min(axis=1), high.max(axis=1), first.min(axis=1)
    starts = np.cumsum([0] + [len(level) for level in firsts[:-1]])
    return Tree(order, np.ascontiguousarray(np.concatenate(boxes)), np.concatenate(firsts), starts)


def _families(nodes: Array, fan_out: int, **padding: Any) -> Array:
    widths = [(0, -len(nodes) % fan_out)] + [(0, 0)] * (nodes.ndim - 1)
    padded: Array = np.pad(nodes, widths, **padding)
    return padded.reshape(len(padded) // fan_out, fan_out, *nodes.shape[1:])


def _kd_order(points: Points, leaf_rows: int) -> Array:
    """Halve the rows on the host until a slab fits a block, then finish each slab where the rows are."""
    n_rows, n_values = points.values.shape
    sample = points.to_host(points.take(sample_rows(n_rows, 256))).astype(np.float64)
    weights = points.space.weights
    weights = (weights * unit_for((sample - np.median(sample, axis=0)) * weights)).clip(0, CLIP**8)
    order = np.arange(n_rows)
    node_rows = leaf_rows << (-(-n_rows // leaf_rows) - 1).bit_length()

    def halve_large(node: slice) -> None:
        rows = order[node]
        if len(rows) > node_rows // 2:
            sampled = points.to_host(points.take(rows[:: max(1, len(rows) // 1024)]))
            column = int(_widest_columns(sampled[:, None], weights)[0])
            keys = np.empty(len(rows), points.take(slice(0, 0)).dtype)
            for block in blocks(len(rows), points.block_values // n_values):
                keys[block] = points.to_host(points.take(rows[block])[:, column])
            order[node] = rows[np.argpartition(keys, node_rows // 2)]

    def finish(slab: slice) -> None:
        within = _order_slab(points, points.take(order[slab]), weights, node_rows, leaf_rows)
        order[slab] = order[slab][points.to_host(within)]

    while node_rows > leaf_rows and node_rows * max(4, n_values) > 4 * points.block_values:
        run_all(halve_large, blocks(n_rows, node_rows), points.threads)
        node_rows //= 2
    run_all(finish, blocks(n_rows, node_rows), points.threads)
    return order


def _order_slab(points: Points, slab: Array, weights: Array, node_rows: int, leaf_rows: int) -> Array:
    """Halve all the nodes of a level at once, down to the leaves."""
    xp = points.xp
    n_rows, n_values = slab.shape
    order: Array = xp.arange(n_rows)
    weights, flat = xp.asarray(weights), slab.reshape(-1)
    while node_rows > leaf_rows:
        whole = n_rows // node_rows * node_rows
        for part, width in ((slice(0, whole), node_rows), (slice(whole, n_rows), n_rows - whole)):
            if part.stop > part.start and width > node_rows // 2:
                nodes = order[part].reshape(-1, width)
                columns = _widest_columns(slab[nodes[:, :: max(1, width // _SAMPLED)].T], weights)
                ranks = xp.argpartition(flat[nodes * n_values + columns[:, None]], node_rows // 2, axis=1)
                order[part] = order[part][(ranks + xp.arange(len(nodes))[:, None] * width).reshape(-1)]
        node_rows //= 2
    return order


def _widest_columns(samples: Array, weights: Array) -> Array:
    """For samples (n_sampled, n_nodes, n_values), the column over which each node spreads most."""
    offsets = samples.astype(np.float64)
    offsets -= offsets.mean(axis=0)
    widest: Array = (abs(offsets).sum(axis=0) * weights).argmax(axis=1)
    return widest
