"""What a small sample says about the rows: which layout suits them, and where their clusters lie."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..frame import CLIP, sample_rows, unit_for
from ..rows import Array
from ..space import Space
from .columns import Columns
from .points import Points

_ALWAYS_NARROW = 10
_NEVER_NARROW = 32
_NARROW_DIMENSION = 7.5
_MAX_CELLS = 128
_CELL_ROWS = 1024
_TOLERATED_ERROR = 0.025
"""A cell is split while int8 rounding exceeds this share of the distance to a near row."""


def may_be_wide(space: Space) -> bool:
    """The screens have no place for a missing value."""
    return space.n_values + space.n_codes > _ALWAYS_NARROW and not space.metric.skips_missing


def may_be_narrow(space: Space) -> bool:
    return space.n_values + space.n_codes <= _NEVER_NARROW or space.metric.skips_missing


class Survey:
    def __init__(self, points: Points) -> None:
        """`points` has the columns for screens."""
        self._points, self._n_rows, self._n_values = points, len(points), len(points.columns)
        self._weights = points.columns.weights
        if may_be_wide(points.space):
            is_small = (
                self._n_rows < 2 * _CELL_ROWS
            )  # It will be one cell, and needs only a centre.
            rows = sample_rows(
                len(points), 15 if is_small else min(1024, (1 << 21) // self._n_values)
            )
            self._sample = points.take(rows).astype(np.float64)

    @cached_property
    def _framed(self) -> Array:
        offsets = (self._sample - np.median(self._sample, axis=0)) * self._weights
        return np.asarray((offsets * unit_for(offsets)).clip(-CLIP, CLIP))

    @cached_property
    def _nearest(self) -> Array:
        return _nearest_distances(self._framed)

    def for_tree(self) -> Points | None:
        """The points as a tree sees them, if its boxes will prune well."""
        return (
            replace(self._points, columns=Columns.remainders(self._points.space))
            if self._is_narrow()
            else None
        )

    def _is_narrow(self) -> bool:
        """Few columns, or a few more that move together."""
        space = self._points.space
        if not (may_be_wide(space) and may_be_narrow(space)):
            return may_be_narrow(space)
        if self._n_rows < 4 * _CELL_ROWS:
            return False
        # The maximum-likelihood estimate of intrinsic dimension, from ratios of neighbour distances.
        near = self._nearest[np.isfinite(self._nearest[:, -1])]
        return bool(
            len(near) and np.log(near[:, -1:] / near[:, :-1]).mean() > 1 / _NARROW_DIMENSION
        )

    def cells(self) -> tuple[Array, float]:
        """Centres (n_cells, n_values), and the unit for offsets from them."""
        fewest = max(8, _CELL_ROWS * len(self._sample) // self._n_rows)
        waiting, cells = [np.arange(len(self._sample))], list[Array]()
        while waiting:
            members = waiting.pop(0)
            has_room = len(waiting) + len(cells) + 2 <= _MAX_CELLS and len(members) >= 2 * fewest
            if has_room and (halves := self._split(members)):
                waiting += halves
            else:
                cells.append(members)
        centres = np.array([np.median(self._sample[members], axis=0) for members in cells])
        offsets = [
            self._sample[members] - centre for members, centre in zip(cells, centres, strict=True)
        ]
        return centres, unit_for(np.concatenate(offsets) * self._weights)

    def _split(self, members: Array) -> list[Array]:
        framed = self._framed[members]
        low, middle, high = np.quantile(framed, [0.02, 0.5, 0.98], axis=0)
        steps = np.abs(framed - middle).max(axis=1) / 127
        errors = steps * np.sqrt(self._n_values / 12)
        if np.mean(errors > _TOLERATED_ERROR * self._nearest[members, 0]) < 0.04:
            return []
        column = np.argmax(high - low)
        left = framed[:, column] < (low[column] + high[column]) / 2
        return [members[left], members[~left]] if 0 < left.sum() < len(left) else []


def _nearest_distances(framed: Array) -> Array:
    """Roughly, each row's distances to its eight nearest distinct rows; infinite if there are fewer."""
    squares = np.einsum("ij,ij->i", framed, framed)
    sums = squares[:, None] + squares
    keys = sums - 2 * (framed @ framed.T)
    resolution = sums * 2.0**-44
    keys = np.maximum(keys, resolution)
    # Rounding hides the distance between far-out neighbours, so only identical rows are left out.
    identity = np.unique(
        framed @ np.random.default_rng(0).random(framed.shape[1]), return_inverse=True
    )[1]
    keys[identity[:, None] == identity] = np.inf
    return np.asarray(np.sqrt(np.sort(keys, axis=1)[:, :8]))
