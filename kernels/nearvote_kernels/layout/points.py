"""The rows that a layout is built from, wherever they are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..parallel import N_THREADS, blocks, run_all
from ..rows import Array
from ..space import CACHED_VALUES, Space, unit_vectors
from .columns import Columns


@dataclass(frozen=True)
class Points:
    """`values`, `codes` and `lengths` are arrays of `xp`, which is NumPy or CuPy; so is what `take` returns."""

    columns: Columns
    values: Array
    codes: Array
    lengths: Array
    xp: Any = np
    to_host: Callable[[Array], Array] = np.asarray
    block_values: int = 2 * CACHED_VALUES
    """How many values to work on at a time."""
    threads: int = N_THREADS

    def __len__(self) -> int:
        return len(self.values)

    @property
    def space(self) -> Space:
        return self.columns.space

    def take(self, rows: Array | slice) -> Array:
        """The columns of rows whose numbers are on the host."""
        which = rows if isinstance(rows, slice) else self.xp.asarray(rows)
        points = self.values[which]
        if self.space.metric.unit_vectors:
            origin, factors = self.xp.asarray(self.space.origin), self.xp.asarray(self.space.factors)
            points = unit_vectors(points, origin, factors, self.lengths[which])
        return self.columns.of(points, self.codes[which], self.xp) if self.space.n_codes else points

    def each_block(self, work: Callable[[slice], None], total: int, rows_each: int = 1) -> None:
        """Call `work` on slices of `total` items, each of which stands for `rows_each` rows."""
        size = self.block_values // (rows_each * max(8, len(self.columns)))
        run_all(work, blocks(total, size), self.threads)
