"""What a small sample says about the rows: which layout suits them, and where they cluster."""

from collections import deque
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..frame import CLIP, sample_rows, unit_for
from ..rows import Array
from ..space import Space
from .columns import Columns
from .points import Points
from .tiles import LEVELS

_ALWAYS_NARROW = 10
_NEVER_NARROW = 32
_NARROW_DIMENSION = 7.5
"""Between those two counts of features, a table is narrow up to this intrinsic dimension."""
_MAX_CELLS = 128
_CELL_ROWS = 1024
_TOLERATED_ERROR = 0.025
"""A row is coded too coarsely if int8 rounding exceeds this share of the distance to a near row."""
_TOLERATED_SHARE = 0.04
"""A cell is split if this share of its rows is coded too coarsely."""


def may_be_wide(space: Space) -> bool:
    """Say whether rows of this space can get the tile layout, which has no missing values."""
    return space.n_features > _ALWAYS_NARROW and not space.metric.skips_missing


def may_be_narrow(space: Space) -> bool:
    """Say whether rows of this space can get a tree."""
    return space.n_features <= _NEVER_NARROW or space.metric.skips_missing


class Survey:
    """A sample of `points`, which must have the columns of `Columns.for_screens`."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._n_rows = len(points)
        self._n_columns = len(points.columns)
        self._weights = points.columns.weights
        if may_be_wide(points.space):
            rows = sample_rows(self._n_rows, self._sample_size())
            self._sample = points.take(rows).astype(np.float64)

    def _sample_size(self) -> int:
        if self._n_rows < 2 * _CELL_ROWS:
            return 15  # The rows will be one cell, which needs only a centre.
        return min(1024, (1 << 21) // self._n_columns)

    @cached_property
    def _framed(self) -> Array:
        """The sample (n_sampled, n_columns) in a frame about its median."""
        offsets = (self._sample - np.median(self._sample, axis=0)) * self._weights
        return np.asarray((offsets * unit_for(offsets)).clip(-CLIP, CLIP))

    @cached_property
    def _nearest(self) -> Array:
        return _nearest_distances(self._framed)

    def for_tree(self) -> Points | None:
        """Return the points as a tree sees them, or None if its boxes would prune badly."""
        if not self._is_narrow():
            return None
        return replace(self._points, columns=Columns.remainders(self._points.space))

    def _is_narrow(self) -> bool:
        """Say whether there are few columns, or a few more that move together."""
        space = self._points.space
        if not may_be_wide(space):
            return True
        if not may_be_narrow(space) or self._n_rows < 4 * _CELL_ROWS:
            return False
        distances = self._nearest[np.isfinite(self._nearest[:, -1])]
        if not len(distances):
            return False
        # With r(j) the distance to the j-th of k neighbours, the maximum-likelihood estimate of
        # the intrinsic dimension is 1 / mean(log(r(k) / r(j))).
        log_ratios = np.log(distances[:, -1:] / distances[:, :-1])
        return bool(log_ratios.mean() > 1 / _NARROW_DIMENSION)

    def cells(self) -> tuple[Array, float]:
        """Return the cells' centres (n_cells, n_columns), and the unit for offsets from them."""
        cells = [self._sample[members] for members in self._cluster()]
        centres = np.array([np.median(cell, axis=0) for cell in cells])
        offsets = [cell - centre for cell, centre in zip(cells, centres, strict=True)]
        return centres, unit_for(np.concatenate(offsets) * self._weights)

    def _cluster(self) -> list[Array]:
        """Split the sample in two again and again, and return the sampled rows of each cell."""
        fewest_members = max(8, _CELL_ROWS * len(self._sample) // self._n_rows)
        waiting = deque([np.arange(len(self._sample))])
        cells: list[Array] = []
        while waiting:
            members = waiting.popleft()
            has_room = len(waiting) + len(cells) + 2 <= _MAX_CELLS
            is_large = len(members) >= 2 * fewest_members
            halves = self._split(members) if has_room and is_large else []
            if halves:
                waiting.extend(halves)
            else:
                cells.append(members)
        return cells

    def _split(self, members: Array) -> list[Array]:
        """Return a cell's two halves, cut along its widest column, or none if it is good enough."""
        framed = self._framed[members]
        low, middle, high = np.quantile(framed, [0.02, 0.5, 0.98], axis=0)
        # Rounding to a step s leaves an error of variance s² / 12 in each column.
        steps = np.abs(framed - middle).max(axis=1) / LEVELS
        errors = steps * np.sqrt(self._n_columns / 12)
        is_coarse = errors > _TOLERATED_ERROR * self._nearest[members, 0]
        if np.mean(is_coarse) < _TOLERATED_SHARE:
            return []
        column = np.argmax(high - low)
        is_left = framed[:, column] < (low[column] + high[column]) / 2
        if is_left.all() or not is_left.any():
            return []
        return [members[is_left], members[~is_left]]


def _nearest_distances(framed: Array) -> Array:
    """Return rough distances (n_rows, 8) from each row to the nearest rows that differ from it.

    They are infinite where there are fewer than eight such rows.
    """
    squares = np.einsum("ij,ij->i", framed, framed)
    sums = squares[:, None] + squares
    keys = sums - 2 * (framed @ framed.T)
    resolution = sums * 2.0**-44
    keys = np.maximum(keys, resolution)
    # Rounding hides the distance between far-out neighbours, so only identical rows are left out.
    hashes = framed @ np.random.default_rng(0).random(framed.shape[1])
    _, groups = np.unique(hashes, return_inverse=True)
    keys[groups[:, None] == groups] = np.inf
    return np.asarray(np.sqrt(np.sort(keys, axis=1)[:, :8]))
