"""One batch of queries on one lane: the launches, in order."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import cupy
import numpy as np

from ..layout.tiles import TILE_ROWS
from ..rows import Array, Neighbors, Queries
from . import plan as planning
from .device import Lane
from .launcher import Struct
from .plan import Plan, ceil_div
from .resident import Resident


class Method(Enum):
    """How candidates are found."""

    WALK = auto()
    INT8 = auto()
    FLOAT = auto()
    PIECES = auto()
    """Every row, a bufferful at a time. It cannot overflow."""


class BatchSearch:
    def __init__(
        self,
        resident: Resident,
        lane: Lane,
        n_processors: int,
        queries: Queries,
        k: int,
        capacity: int,
        live: Any = None,
        copy_limit: int = 0,
    ) -> None:
        self._resident, self._lane, self._n_processors = resident, lane, n_processors
        self._kernels, self._table = resident.kernels, resident.table
        self._n_queries = n_queries = len(queries)
        self._capacity = capacity
        self._select_threads = 128 if k <= 64 and n_queries > 64 else 512
        low, high, outside = queries.filter or (None, None, None)
        self._batch = Struct(
            "Batch",
            values=lane.send(queries.values),
            codes=lane.send(queries.codes),
            low=lane.send(low),
            high=lane.send(high),
            outside=lane.send(outside),
            limits=lane.send(queries.limits),
            live=live,
            points=cupy.empty(queries.values.shape, np.float64),
            best_keys=cupy.empty((n_queries, k), np.float64),
            best_rows=cupy.empty((n_queries, k), np.int64),
            bounds=cupy.empty(n_queries, np.float64),
            reaches=cupy.empty(n_queries, np.float32),
            counts=cupy.empty(n_queries, np.uint32),
            found_rows=cupy.empty((n_queries, capacity), np.int64),
            found_keys=cupy.empty((n_queries, capacity), np.float64),
            verified=cupy.empty(n_queries, np.int64),
            n_queries=n_queries,
            k=k,
            capacity=capacity,
            copy_limit=copy_limit,
            is_double=queries.values.dtype == np.float64,
        )
        self._launch("prepare", (ceil_div(n_queries, 4),))

    def run(self, method: Method, plan: Plan, spans: Array | None) -> tuple[Neighbors, Array]:
        """The answers, and which queries overflowed. `spans` are the positions to seed each from."""
        if method is Method.PIECES:
            stages = self._pieces()
        elif method is Method.WALK:
            stages = self._walk(plan)
        else:
            self._seed(self._lane.send(spans), plan)
            stages = self._screen(method, plan)
        for _ in stages:
            self._settle(is_seed=False)
        state = self._batch.values
        *found, reaches = self._lane.receive(
            *(state[name] for name in ("best_keys", "best_rows", "verified", "reaches"))
        )
        return Neighbors(*found), reaches < 0

    def bounds(self) -> Array:
        """Keys that no neighbour exceeds. They hold for the queries that overflowed too."""
        return self._lane.receive(self._batch.values["bounds"])[0]

    def key_matrix(self, rows: Array) -> Array:
        keys = cupy.empty((self._n_queries, len(rows)), np.float64)
        grid = self._grid(self._n_queries, ceil_div(len(rows), 16), 64)
        self._launch("key_matrix", grid, self._lane.send(rows), len(rows), keys)
        return self._lane.receive(keys)[0]

    def _launch(
        self, name: str, grid: tuple[int, ...], *arguments: Any, threads: int | None = None
    ) -> None:
        self._kernels[name](grid, self._table, self._batch, *arguments, threads=threads)

    def _grid(self, n_blocks: int, n_pieces: int, per_processor: int) -> tuple[int, int]:
        return n_blocks, planning.slices(n_blocks, n_pieces, self._n_processors, per_processor)

    def _settle(self, is_seed: bool) -> None:
        self._launch("verify", self._grid(self._n_queries, ceil_div(self._capacity, 16), 16))
        self._launch("select_best", (self._n_queries,), is_seed, threads=self._select_threads)

    def _list(self, spans: Any, first: int, last: int, count: int) -> None:
        self._launch(
            "list_rows",
            self._grid(self._n_queries, ceil_div(count, 128), 8),
            spans,
            first,
            last,
            count,
        )

    def _seed(self, spans: Any, plan: Plan) -> None:
        self._list(spans, 0, self._resident.n_positions, plan.seed_rows)
        self._settle(is_seed=True)

    # Each of these launches one stage's candidates, then yields for them to be settled.

    def _pieces(self) -> Iterator[None]:
        n_positions = self._resident.n_positions
        for first in range(0, n_positions, self._capacity):
            self._list(None, first, min(first + self._capacity, n_positions), self._capacity)
            yield

    def _walk(self, plan: Plan) -> Iterator[None]:
        tree, n_blocks = self._resident.tree, ceil_div(self._n_queries, 4)
        spans = cupy.empty((self._n_queries, 2), np.int64)
        self._launch("find_homes", (n_blocks,), tree, spans, plan.seed_rows)
        self._seed(spans, plan)
        n_groups = ceil_div(self._resident.n_positions, planning.GROUP_ROWS)
        for near, far in planning.walk_stages(n_groups, plan):
            self._launch(
                "walk", self._grid(n_blocks, min(n_groups, 2 * far - 1), 8), tree, spans, near, far
            )
            yield

    def _screen(self, method: Method, plan: Plan) -> Iterator[None]:
        operands = [self._resident.shells]
        if method is Method.INT8:
            tile_queries = planning.int8_tile_queries(self._n_queries)
            name, tiles_at_once = f"screen_int8_{tile_queries}", 8
            operands.append(self._code_queries(tile_queries))
        else:
            tile_queries = planning.float_tile_queries(self._n_queries)
            name, tiles_at_once = f"screen_float_{tile_queries}", 1
        for stage in planning.screen_stages(self._resident.n_positions // TILE_ROWS, plan):
            grid = self._grid(
                ceil_div(self._n_queries, tile_queries), ceil_div(stage.n_tiles, tiles_at_once), 8
            )
            self._launch(name, grid, *operands, Struct("Stage", **stage._asdict()))
            yield

    def _code_queries(self, tile_queries: int) -> Struct:
        shells = self._resident.shells
        assert shells is not None
        n_cells, n_steps = len(shells.values["centres"]), shells.values["n_steps"]
        n_padded = ceil_div(self._n_queries, tile_queries) * tile_queries
        coded = Struct(
            "CodedQueries",
            codes=cupy.empty((n_cells, n_padded, 8 * n_steps), np.int32),
            shapes=cupy.empty((n_cells, n_padded, 4), np.float32),
            n_padded=n_padded,
            tile_queries=tile_queries,
        )
        self._launch("code_queries", (n_padded // 4, n_cells), shells, coded)
        return coded
