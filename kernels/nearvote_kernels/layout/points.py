"""The rows that a layout is built from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..parallel import blocks, run_all
from ..rows import NO_ROW, Array
from ..space import CACHED_VALUES, Space
from .columns import Columns

BLOCK_VALUES = 2 * CACHED_VALUES
"""How many values a thread works on at a time."""


@dataclass(frozen=True)
class Points:
    """Rows that are turned into `columns` only as they are taken, so that no copy is kept."""

    columns: Columns
    values: Array
    codes: Array
    lengths: Array
    """`space.lengths` of the values."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def space(self) -> Space:
        return self.columns.space

    def take(self, rows: Array | slice) -> Array:
        """Return the columns (..., n_columns) of some rows."""
        points = self.values[rows]
        if self.space.metric.unit_vectors:
            points = self.space.points(points, self.lengths[rows])
        if not self.space.n_codes:
            return points
        return self.columns.of(points, self.codes[rows])

    def each_block(self, work: Callable[[slice], None], total: int, rows_each: int = 1) -> None:
        """Call `work` on slices of `total` items, each of which stands for `rows_each` rows."""
        size = BLOCK_VALUES // (rows_each * max(8, len(self.columns)))
        run_all(work, blocks(total, size))


def fill_padding(tiles: Array) -> Array:
    """Return the row numbers `tiles` (n_tiles, tile_rows), with a tile's first row for `NO_ROW`."""
    return np.where(tiles == NO_ROW, tiles[:, :1], tiles)
