"""The rows that a layout is built from, wherever they are kept."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..parallel import N_THREADS, blocks, run_all
from ..rows import Array
from ..space import CACHED_VALUES, Space, unit_vectors


@dataclass(frozen=True)
class Points:
    """`values` and `lengths` are arrays of `xp`, which is NumPy or CuPy; so is what `take` returns."""

    space: Space
    values: Array
    lengths: Array
    xp: Any = np
    to_host: Callable[[Array], Array] = np.asarray
    block_values: int = 2 * CACHED_VALUES
    """How many values to work on at a time."""
    threads: int = N_THREADS

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array | slice) -> Array:
        """The points of rows whose numbers are on the host."""
        which = rows if isinstance(rows, slice) else self.xp.asarray(rows)
        if not self.space.metric.unit_vectors:
            return self.values[which]
        origin, factors = self.xp.asarray(self.space.origin), self.xp.asarray(self.space.factors)
        return unit_vectors(self.values[which], origin, factors, self.lengths[which])

    def each_block(self, work: Callable[[slice], None], total: int, rows_each: int = 1) -> None:
        """Call `work` on slices of `total` items, each of which stands for `rows_each` rows."""
        size = self.block_values // (rows_each * max(8, self.space.n_values))
        run_all(work, blocks(total, size), self.threads)
