"""The layout for narrow tables: a k-d ordering of the rows, and levels of boxes above its leaves.

The tree has no pointers. Every leaf but the last is full, and the children of node i on one level
are nodes i * fan_out onwards on the level below. One node's children are a *family*, and are stored
side by side, so that one vector operation measures the distance to all of them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..parallel import blocks, ceil_div
from ..rows import NO_ROW, Array
from .copies import NO_LIMIT, first_copies
from .kd_order import kd_order
from .points import Points, fill_padding


@dataclass(frozen=True)
class Tree:
    """The order of the rows, and the boxes around them. A backend stores the leaves' points."""

    order: Array
    """(n_leaves * leaf_rows,) the row at each position."""
    boxes: Array
    """(n_families, 2, n_columns, fan_out) the low and the high corners, in float64."""
    first_copy: Array
    """(n_families, fan_out) the lowest count of copies under each child; `NO_LIMIT` for none."""
    level_starts: Array
    """(n_levels,) the first family of each level, from the leaves up. The last has one family."""


def build_tree(points: Points, copies: Array, leaf_rows: int, fan_out: int) -> Tree:
    """Order the rows into leaves, and put boxes around them. `copies` is from `count_copies`."""
    n_rows = len(points)
    n_leaves = ceil_div(n_rows, leaf_rows)
    order = np.full(n_leaves * leaf_rows, NO_ROW)
    order[:n_rows] = kd_order(points, leaf_rows)
    leaves = order.reshape(n_leaves, leaf_rows)
    low, high = np.empty((2, n_leaves, len(points.columns)))

    def find_corners(block: slice) -> None:
        # A leaf's rows are on the first axis, so that the reductions run over long vectors.
        members = points.take(fill_padding(leaves[block]).T)
        low[block] = members.min(axis=0)
        high[block] = members.max(axis=0)

    points.each_block(find_corners, n_leaves, leaf_rows)
    # A missing value is near any other.
    low[np.isnan(low)] = -np.inf
    high[np.isnan(high)] = np.inf

    leaf_copies = first_copies(copies, leaves)
    copy_levels = _levels(leaf_copies, np.minimum, fan_out, constant_values=NO_LIMIT)
    level_sizes = [len(level) for level in copy_levels]
    return Tree(
        order=order,
        boxes=_boxes(low, high, fan_out),
        first_copy=np.concatenate(copy_levels),
        level_starts=np.cumsum([0, *level_sizes[:-1]]),
    )


def tag_boxes(tags: Array, leaves: Array, fan_out: int) -> Array:
    """Return int64 boxes (n_families, 2, n_tags, fan_out) around the tags (n_rows, n_tags).

    `leaves` (n_leaves, leaf_rows) holds the row numbers in each leaf.
    """
    n_tags = tags.shape[1]
    low, high = np.empty((2, len(leaves), n_tags), np.int64)
    for block in blocks(len(leaves), 2048 // max(1, n_tags)):
        members = tags[fill_padding(leaves[block]).T]
        low[block] = members.min(axis=0)
        high[block] = members.max(axis=0)
    return _boxes(low, high, fan_out)


def _boxes(low: Array, high: Array, fan_out: int) -> Array:
    """Return the boxes of every level, as in `Tree`, from the corners (n_leaves, n_columns).

    An absent child repeats the box before it.
    """
    all_low = np.concatenate(_levels(low, np.minimum, fan_out, mode="edge"))
    all_high = np.concatenate(_levels(high, np.maximum, fan_out, mode="edge"))
    boxes = np.stack([all_low, all_high], axis=1)
    return np.ascontiguousarray(boxes.transpose(0, 1, 3, 2))


def _levels(nodes: Array, fold: np.ufunc, fan_out: int, **padding: Any) -> list[Array]:
    """Fold the values (n_leaves, ...) of the leaves up the tree, into at least two levels.

    Each level is (n_families, fan_out, ...). `padding` tells `np.pad` how to fill a last family.
    """
    levels: list[Array] = []
    while len(nodes) > 1 or len(levels) < 2:
        n_absent = -len(nodes) % fan_out
        widths = [(0, n_absent)] + [(0, 0)] * (nodes.ndim - 1)
        padded = np.pad(nodes, widths, **padding)
        families = padded.reshape(len(padded) // fan_out, fan_out, *nodes.shape[1:])
        levels.append(families)
        nodes = fold.reduce(families, axis=1)
    return levels
