"""The layout for narrow tables: a k-d ordering of the rows, and levels of boxes above its leaves.

The tree has no pointers. Every leaf but the last is full, and the children of node i on one level
are nodes i * fan_out onwards on the level below.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..frame import CLIP, sample_rows, unit_for
from ..parallel import blocks, run_all
from ..rows import NO_ROW, Array
from .copies import NO_LIMIT, first_copies
from .points import BLOCK_VALUES, Points

_SAMPLED = 32
"""Rows of a node that are looked at to choose its column."""
_CATEGORY_SPREAD = 3.0
"""A mismatch counts for more than a difference of that size, since splitting on it leaves a gap."""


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
    n_rows, n_values = len(points), len(points.columns)
    n_leaves = -(-n_rows // leaf_rows)
    order = np.full(n_leaves * leaf_rows, NO_ROW)
    order[:n_rows] = _kd_order(points, leaf_rows)
    leaves = order.reshape(n_leaves, leaf_rows)
    low, high = np.empty((2, n_leaves, n_values))

    def bound(block: slice) -> None:
        # Rows come first, so that the reductions run over long vectors.
        members = points.take(np.where(leaves[block] == NO_ROW, order[n_rows - 1], leaves[block]).T)
        low[block], high[block] = members.min(axis=0), members.max(axis=0)

    points.each_block(bound, n_leaves, leaf_rows)
    low[np.isnan(low)], high[np.isnan(high)] = -np.inf, np.inf  # A missing value is near any other.
    firsts = _levels(first_copies(copies, leaves), np.minimum, fan_out, constant_values=NO_LIMIT)
    starts = np.cumsum([0] + [len(level) for level in firsts[:-1]])
    return Tree(order, _boxes(low, high, fan_out), np.concatenate(firsts), starts)


def tag_boxes(tags: Array, leaves: Array, fan_out: int) -> Array:
    """As `Tree.boxes`, of the tags. `leaves` (n_leaves, leaf_rows) has their rows."""
    low, high = np.empty((2, len(leaves), tags.shape[1]), np.int64)
    for block in blocks(len(leaves), 2048 // max(1, tags.shape[1])):
        members = tags[np.where(leaves[block] == NO_ROW, leaves[block, :1], leaves[block]).T]
        low[block], high[block] = members.min(axis=0), members.max(axis=0)
    return _boxes(low, high, fan_out)


def _boxes(low: Array, high: Array, fan_out: int) -> Array:
    corners = (
        _levels(low, np.minimum, fan_out, mode="edge"),
        _levels(high, np.maximum, fan_out, mode="edge"),
    )
    return np.ascontiguousarray(
        np.stack(list(map(np.concatenate, corners)), axis=1).transpose(0, 1, 3, 2)
    )


def _levels(nodes: Array, fold: np.ufunc, fan_out: int, **padding: Any) -> list[Array]:
    """The families of each level, from a value for each leaf."""
    levels = list[Array]()
    while len(nodes) > 1 or len(levels) < 2:
        levels.append(_families(nodes, fan_out, **padding))
        nodes = fold.reduce(levels[-1], axis=1)
    return levels


def _families(nodes: Array, fan_out: int, **padding: Any) -> Array:
    widths = [(0, -len(nodes) % fan_out)] + [(0, 0)] * (nodes.ndim - 1)
    padded: Array = np.pad(nodes, widths, **padding)
    return padded.reshape(len(padded) // fan_out, fan_out, *nodes.shape[1:])


def _kd_order(points: Points, leaf_rows: int) -> Array:
    """Halve the rows until a slab fits the cache, then finish each slab by itself."""
    n_rows, n_columns, n_values = len(points), len(points.columns), points.space.n_values
    take = _without_gaps(points)
    sample = take(sample_rows(n_rows, 256)).astype(np.float64)
    weights = points.columns.weights * np.where(
        np.arange(n_columns) < n_values, 1, _CATEGORY_SPREAD
    )
    weights = (weights * unit_for((sample - np.median(sample, axis=0)) * weights)).clip(0, CLIP**8)
    order = np.arange(n_rows)
    node_rows = leaf_rows << (-(-n_rows // leaf_rows) - 1).bit_length()

    def halve_large(node: slice) -> None:
        rows = order[node]

        def gather(columns: Array) -> Array:
            parts = [rows[block] for block in blocks(len(rows), BLOCK_VALUES // n_columns)]
            return np.concatenate([np.array(take(part)[:, columns[0]]) for part in parts])[None]

        if len(rows) > node_rows // 2:
            sampled = take(rows[:: max(1, len(rows) // 1024)])
            keys = _split_keys(sampled[:, None], weights, n_values, gather)[0]
            order[node] = rows[np.argpartition(keys, node_rows // 2)]

    def finish(slab: slice) -> None:
        within = _order_slab(points, take(order[slab]), weights, node_rows, leaf_rows)
        order[slab] = order[slab][within]

    while node_rows > leaf_rows and node_rows * max(4, n_columns) > 4 * BLOCK_VALUES:
        run_all(halve_large, blocks(n_rows, node_rows))
        node_rows //= 2
    run_all(finish, blocks(n_rows, node_rows))
    return order


def _without_gaps(points: Points) -> Callable[[Array], Array]:
    """`points.take`, with missing values moved far out, so that they end up in leaves of their own."""
    if not points.space.metric.skips_missing:
        return points.take
    sample = np.nan_to_num(points.take(sample_rows(len(points), 256)).astype(np.float64))
    far = sample.max(axis=0) + np.ptp(sample, axis=0)

    def take(rows: Array) -> Array:
        columns = points.take(rows)
        return np.where(np.isnan(columns), far, columns)

    return take


def _order_slab(
    points: Points, slab: Array, weights: Array, node_rows: int, leaf_rows: int
) -> Array:
    """Halve all the nodes of a level at once, down to the leaves."""
    n_rows, n_columns = slab.shape
    order: Array = np.arange(n_rows)
    flat = slab.reshape(-1)

    def halved(nodes: Array) -> Array:
        samples, starts = slab[nodes[:, :: max(1, nodes.shape[1] // _SAMPLED)].T], nodes * n_columns
        keys = _split_keys(
            samples, weights, points.space.n_values, lambda columns: flat[starts + columns[:, None]]
        )
        ranks = (
            np.argpartition(keys, node_rows // 2, axis=1)
            + np.arange(len(nodes))[:, None] * nodes.shape[1]
        )
        return nodes.reshape(-1)[ranks.reshape(-1)]  # type: ignore[no-any-return]

    while node_rows > leaf_rows:
        whole = n_rows // node_rows * node_rows
        for part, width in ((slice(0, whole), node_rows), (slice(whole, n_rows), n_rows - whole)):
            if part.stop > part.start and width > node_rows // 2:
                order[part] = halved(order[part].reshape(-1, width))
        node_rows //= 2
    return order


def _split_keys(
    samples: Array, weights: Array, n_values: int, gather: Callable[[Array], Array]
) -> Array:
    """What to halve each node by: the column over which its samples (n_sampled, n_nodes, n_columns) spread most.

    `gather` takes a column for each node, and gives the values (n_nodes, node_rows) there.
    """
    offsets = samples.astype(np.float64)
    offsets -= offsets.mean(axis=0)
    offsets[..., n_values:] = samples[..., n_values:] != samples[::-1, :, n_values:]
    spreads = abs(offsets).sum(axis=0) * weights
    widest = spreads.argmax(axis=1)
    if n_values in (0, len(weights)):
        return gather(widest)
    # A category that straddles the middle is cut along the widest number, so that its two parts do not overlap.
    keys = gather(spreads[:, :n_values].argmax(axis=1)).astype(np.float64)
    keys -= keys.min(axis=1)[:, None]
    keys /= keys.max(axis=1)[:, None] * 2 + 1e-300
    keys += gather(widest) * (widest >= n_values)[:, None]
    return keys
