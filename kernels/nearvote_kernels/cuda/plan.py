"""Shapes and stages of a search, as pure functions of its sizes."""

from dataclasses import dataclass
from typing import NamedTuple

from ..layout.tiles import TILE_ROWS

FAN_OUT = 32
GROUP_ROWS = FAN_OUT * TILE_ROWS
MAX_BATCH = 4096
"""Enough to fill a card, and small enough that one batch's copies overlap another's kernels."""


@dataclass(frozen=True)
class Plan:
    seed_rows: int
    """Rows verified for the first bound."""
    growth: int
    """Each stage multiplies the rows seen by this, and so yields about growth * k true candidates."""
    capacity: int
    """Candidates that a query may have in one stage."""


class Stage(NamedTuple):
    """See arguments.cuh."""

    stride: int
    n_tiles: int
    growth: int


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def plan_search(n_positions: int, n_queries: int, k: int, is_retry: bool = False) -> Plan:
    """Few queries leave the card idle, so they trade candidates for launches; many do the opposite."""
    if n_queries <= 16 and k <= 64:
        growth, seed_rows = 32, 1024
    elif n_queries <= 64 and k <= 1024:
        growth, seed_rows = 8, max(512, 2 * k)
    else:
        growth, seed_rows = 4, max(TILE_ROWS, 2 * k)
    # A screen passes two to three times the true candidates. Past 0.2% of the rows it is failing.
    capacity = max(2048, (8 if k <= 64 else 5) * growth * k, min(n_positions // 512, 16_384))
    if is_retry:
        capacity *= 4
    return Plan(min(seed_rows, n_positions), growth, min(capacity, n_positions))


def screen_stages(n_tiles: int, plan: Plan) -> list[Stage]:
    """Stages that cover each tile once. Each is spread over all the tiles, so no row order slows them."""
    stride = 1
    while ceil_div(n_tiles, stride) * TILE_ROWS > plan.growth * max(plan.seed_rows, TILE_ROWS):
        stride *= plan.growth
    stages = [Stage(stride, ceil_div(n_tiles, stride), 0)]
    while stride > 1:
        seen = ceil_div(n_tiles, stride)
        stride //= plan.growth
        stages.append(Stage(stride, ceil_div(n_tiles, stride) - seen, plan.growth))
    return stages


def walk_stages(n_groups: int, plan: Plan) -> list[tuple[int, int]]:
    """Rings (near, far) of groups around a query's home, which together cover the tree."""
    rings = [(0, 1 + plan.seed_rows // GROUP_ROWS)]
    while (far := rings[-1][1]) < n_groups:
        rings.append((far, far * (16 if plan.growth < 32 else 64)))
    return rings


def int8_tile_queries(n_queries: int) -> int:
    return 16 if n_queries <= 16 else 64 if n_queries <= 64 else 128


def float_tile_queries(n_queries: int) -> int:
    return 8 if n_queries <= 16 else 64


def slices(n_blocks: int, n_pieces: int, n_processors: int, per_processor: int) -> int:
    """How many ways to split each block's pieces of work, to fill the card without a ragged last wave."""
    return max(1, min(n_pieces, n_processors * per_processor // n_blocks, 65_535))


def batch_queries(plan: Plan, k: int, bytes_per_query: int, scratch_bytes: int) -> int:
    """How many queries fit the scratch at once. `bytes_per_query` is what the query itself takes."""
    fitting = min(MAX_BATCH, scratch_bytes // (16 * (plan.capacity + k) + bytes_per_query + 64))
    return max(1, fitting // 128 * 128 if fitting >= 128 else fitting)
