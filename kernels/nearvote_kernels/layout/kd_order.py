"""The order of the rows in a k-d tree: halve them along their widest column, and again each half.

A node is a run of `node_rows` positions, which is the size of a leaf times a power of two. Only the
last node of a level can be short, and it is split only if it reaches into its second half.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..frame import CLIP, sample_rows, unit_for
from ..parallel import blocks, ceil_div, run_all
from ..rows import Array
from .points import BLOCK_VALUES, Points

_SAMPLED = 32
"""How many rows of a small node are looked at to choose its column."""
_CATEGORY_SPREAD = 3.0
"""A mismatch counts for more than a difference of that size, since splitting on it leaves a gap."""


def kd_order(points: Points, leaf_rows: int) -> Array:
    """Return the row numbers (n_rows,) in an order in which each run of `leaf_rows` is compact."""
    splitter = _Splitter(points)
    n_rows = len(points)
    n_levels = (ceil_div(n_rows, leaf_rows) - 1).bit_length()
    node_rows = leaf_rows << n_levels
    # Halve one level at a time until a node fits the cache, and then finish each node by itself.
    cached_rows = 4 * BLOCK_VALUES // max(4, len(points.columns))
    while node_rows > max(leaf_rows, cached_rows):
        run_all(partial(splitter.halve, node_rows), blocks(n_rows, node_rows))
        node_rows //= 2
    run_all(partial(splitter.split_into_leaves, node_rows, leaf_rows), blocks(n_rows, node_rows))
    return splitter.order


class _Splitter:
    """Rearranges `order` in place. Threads may work on different nodes at once."""

    def __init__(self, points: Points) -> None:
        self.order = np.arange(len(points))
        self._n_values = points.space.n_values
        self._n_columns = len(points.columns)
        self._take = _with_missing_far_out(points)

        is_number = np.arange(self._n_columns) < self._n_values
        weights = points.columns.weights * np.where(is_number, 1, _CATEGORY_SPREAD)
        sample = self._take(sample_rows(len(points), 256)).astype(np.float64)
        unit = unit_for((sample - np.median(sample, axis=0)) * weights)
        self._weights = (weights * unit).clip(0, CLIP**8)

    def halve(self, node_rows: int, node: slice) -> None:
        """Split one large node in two, without ever holding all its points."""
        rows = self.order[node]
        half = node_rows // 2
        if len(rows) <= half:
            return

        def gather(columns: Array) -> Array:
            values = [
                self._take(rows[block])[:, columns[0]].copy()  # A view would keep every column.
                for block in blocks(len(rows), BLOCK_VALUES // self._n_columns)
            ]
            return np.concatenate(values)[None]

        sample = self._take(rows[:: max(1, len(rows) // 1024)])
        keys = self._split_keys(sample[:, None], gather)[0]
        self.order[node] = rows[np.argpartition(keys, half)]

    def split_into_leaves(self, node_rows: int, leaf_rows: int, node: slice) -> None:
        """Split one node that fits the cache all the way down, a whole level at a time."""
        rows = self.order[node]
        points = self._take(rows)
        order = np.arange(len(rows))
        while node_rows > leaf_rows:
            half = node_rows // 2
            n_left_over = len(rows) % node_rows
            n_whole = len(rows) - n_left_over
            if n_whole:
                whole_nodes = order[:n_whole].reshape(-1, node_rows)
                order[:n_whole] = self._halve_all(points, whole_nodes, half)
            if n_left_over > half:
                short_node = order[None, n_whole:]
                order[n_whole:] = self._halve_all(points, short_node, half)
            node_rows = half
        self.order[node] = rows[order]

    def _halve_all(self, points: Array, nodes: Array, half: int) -> Array:
        """Return `nodes` flattened, with the lower `half` rows of each node first.

        `nodes` (n_nodes, node_rows) holds numbers of rows of `points` (n_rows, n_columns).
        """
        n_nodes, node_rows = nodes.shape
        flat_points = points.reshape(-1)
        row_starts = nodes * self._n_columns

        def gather(columns: Array) -> Array:
            return np.asarray(flat_points[row_starts + columns[:, None]])

        sampled_rows = nodes[:, :: max(1, node_rows // _SAMPLED)]
        keys = self._split_keys(points[sampled_rows.T], gather)
        node_starts = np.arange(n_nodes)[:, None] * node_rows
        places = np.argpartition(keys, half, axis=1) + node_starts
        return np.asarray(nodes.reshape(-1)[places.reshape(-1)])

    def _split_keys(self, samples: Array, gather: Callable[[Array], Array]) -> Array:
        """Return the keys (n_nodes, node_rows) by which to halve each node.

        They come from the column in which the node's `samples` (n_sampled, n_nodes, n_columns)
        spread most. `gather` takes a column for each node, and returns its rows' values there.
        """
        n_values = self._n_values
        # Numbers spread about their mean, and categories by differing from another sample's.
        offsets = samples.astype(np.float64)
        offsets -= offsets.mean(axis=0)
        offsets[..., n_values:] = samples[..., n_values:] != samples[::-1, :, n_values:]
        spreads = abs(offsets).sum(axis=0) * self._weights
        widest = spreads.argmax(axis=1)
        is_mixed = 0 < n_values < self._n_columns
        if not is_mixed:
            return gather(widest)

        # A category that straddles the middle is cut along the widest number, so that its two
        # parts do not overlap. Scaled to lie from 0 to 1/2, that number only breaks ties.
        widest_number = spreads[:, :n_values].argmax(axis=1)
        keys = gather(widest_number).astype(np.float64)
        keys -= keys.min(axis=1)[:, None]
        keys /= keys.max(axis=1)[:, None] * 2 + 1e-300
        is_category = widest >= n_values
        keys += gather(widest) * is_category[:, None]
        return keys


def _with_missing_far_out(points: Points) -> Callable[[Array], Array]:
    """Return a `points.take` that moves missing values far out, into leaves of their own."""
    if not points.space.metric.skips_missing:
        return points.take
    sample = np.nan_to_num(points.take(sample_rows(len(points), 256)).astype(np.float64))
    far = sample.max(axis=0) + np.ptp(sample, axis=0)

    def take(rows: Array) -> Array:
        columns = points.take(rows)
        return np.where(np.isnan(columns), far, columns)

    return take
