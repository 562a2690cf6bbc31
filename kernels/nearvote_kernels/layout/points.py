"""The rows that a layout is built from."""

from collections.abc import Callable
from dataclasses import dataclass

from ..parallel import blocks, run_all
from ..rows import Array
from ..space import CACHED_VALUES, Space
from .columns import Columns

BLOCK_VALUES = 2 * CACHED_VALUES
"""How many values a thread works on at a time."""


@dataclass(frozen=True)
class Points:
    columns: Columns
    values: Array
    codes: Array
    lengths: Array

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
        return self.columns.of(points, self.codes[rows]) if self.space.n_codes else points

    def each_block(self, work: Callable[[slice], None], total: int, rows_each: int = 1) -> None:
        """Call `work` on slices of `total` items, each of which stands for `rows_each` rows."""
        size = BLOCK_VALUES // (rows_each * max(8, len(self.columns)))
        run_all(work, blocks(total, size))
