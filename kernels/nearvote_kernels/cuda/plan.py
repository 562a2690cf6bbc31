"""The shapes and stages of a search, as pure functions of its sizes."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from ..layout.tiles import TILE_ROWS
from ..parallel import ceil_div

FAN_OUT = 32
GROUP_ROWS = FAN_OUT * TILE_ROWS
CHUNK_COLUMNS = 16
CANDIDATE_BYTES = 12
MAX_BATCH = 2560
"""Enough to fill a card, and small enough that one batch's copies overlap another's kernels."""
_BATCH_STEP = 256
"""The queries of one block of the int8 screen."""
_BULK_GROWTH = 5
_BULK_SEED_TILES = 64
_FEW_SEED_TILES = 384
"""A few for each processor of a large card."""
_SEEDS_A_TILE = 4


class Method(Enum):
    """How candidates are found."""

    WALK = auto()
    INT8 = auto()
    FLOAT = auto()
    PIECES = auto()
    """Every row, a bufferful at a time. It cannot overflow."""
    RUNS = auto()
    """The rows that a selective filter passes. They fit the buffer."""


@dataclass(frozen=True)
class Plan:
    method: Method
    capacity: int
    """Candidates that a query may have at once."""
    seed_rows: int = 0
    """Rows that are listed and verified for the first bound, or the least size of a home."""
    seed_tiles: int = 0
    """If set, no rows are listed: the int8 screen picks the seeds from this many tiles."""
    growth: int = 1
    """Each stage multiplies the rows seen by this, so about growth * k of them are within reach."""
    n_stages: int = 1

    def strides(self) -> list[tuple[int, int]]:
        """Return each screen stage's (stride, seen): see `Stage` in arguments.cuh.

        Together they take each tile once. Each is spread over all the tiles, so no order of the
        rows slows them.
        """
        strides = [self.growth**power for power in reversed(range(self.n_stages))]
        return list(zip(strides, [0, *strides], strict=False))

    def rings(self, n_groups: int) -> list[tuple[int, int]]:
        """Return rings (near, far) of groups around a query's home, which cover a tree."""
        rings = [(0, 1 + self.seed_rows // GROUP_ROWS)]
        while rings[-1][1] < n_groups:
            near = rings[-1][1]
            rings.append((near, near * (16 if self.growth < 32 else 64)))
        return rings


def plan_search(
    method: Method, n_positions: int, n_cells: int, n_queries: int, k: int, is_roomy: bool
) -> Plan:
    """Few queries leave the card idle, so they trade candidates for launches. Many do the opposite.

    A search `is_roomy` if it has a filter, which makes its seeds few, or has overflowed before.
    """
    if n_queries <= 16 and k <= 64:
        most_growth, seed_rows = 32, 1024
    elif n_queries <= 64 and k <= 1024:
        most_growth, seed_rows = 8, max(512, 2 * k)
    else:
        most_growth, seed_rows = _BULK_GROWTH, max(TILE_ROWS, 2 * k)
    if n_positions <= seed_rows:
        return Plan(Method.PIECES, n_positions)

    n_tiles = n_positions // TILE_ROWS
    seed_tiles = 0
    rows_seen = seed_rows
    if method is Method.INT8 and n_tiles // n_cells >= 2 * k:
        fewest = _FEW_SEED_TILES if n_queries <= 64 else _BULK_SEED_TILES
        seed_tiles = min(n_tiles, max(2 * k, fewest))
        rows_seen = seed_tiles * TILE_ROWS
        seed_rows = 2 * k * TILE_ROWS // _SEEDS_A_TILE
        most_growth = max(most_growth, min(2048 // k, 16_384 // n_queries))
    growth, n_stages = most_growth, 1
    if method is not Method.WALK:
        growth, n_stages = _even_growth(n_positions / rows_seen, most_growth)

    # A screen passes 2 to 10 times the rows within reach. Past 0.2% of all rows, it is failing.
    capacity = max(2048, (32 if k <= 64 else 8) * growth * k, min(n_positions // 512, 16_384))
    if seed_tiles:
        # Where length alone decides who is near, each seed stands for 32 rows that are as near.
        capacity = max(capacity, min(96 * growth * k, 32_768), 2 * _SEEDS_A_TILE * seed_tiles)
    if is_roomy:
        capacity *= 4
    return Plan(method, min(capacity, n_positions), seed_rows, seed_tiles, growth, n_stages)


def _even_growth(ratio: float, most_growth: int) -> tuple[int, int]:
    """Return the least (growth, n_stages) that multiply the rows seen by `ratio`."""
    n_stages = max(1, math.ceil(math.log(ratio, most_growth)))
    return max(2, math.ceil(ratio ** (1 / n_stages))), n_stages


def batch_size(n_queries: int, fitting: int) -> int:
    """Return a size of at most `fitting` that cuts the queries into nearly equal batches."""
    most = max(1, min(MAX_BATCH, fitting))
    if n_queries <= most or most < _BATCH_STEP:
        return min(n_queries, most)
    steps = ceil_div(n_queries, _BATCH_STEP)
    return ceil_div(steps, ceil_div(steps, most // _BATCH_STEP)) * _BATCH_STEP


def n_slices(n_blocks: int, n_pieces: int, most_blocks: int) -> int:
    """Return how many ways to split each block's pieces of work, to fill the card and no more."""
    return max(1, min(n_pieces, most_blocks // n_blocks, 65_535))


def settle_threads(n_processors: int, n_queries: int, k: int) -> int:
    if n_queries <= n_processors:
        return 1024
    return 128 if k <= 64 else 512
