"""The launches of one batch, in order. They are packed once, and replayed for each like batch."""

from typing import Any

import numpy as np

from ..layout.tiles import TILE_ROWS
from ..parallel import ceil_div
from .batch import BatchMemory, BatchShape
from .lane import Lane
from .launcher import Launch, Struct, zeroed
from .memory import Buffer, Spec
from .plan import GROUP_ROWS, Method, n_slices, settle_threads
from .resident import Resident

_MMA_WARPS = 8


class Program:
    """It does not keep its index alive, so a lane may cache it."""

    def __init__(self, memory: BatchMemory, launches: list[Launch]) -> None:
        self.memory = memory
        self.launches = launches

    def start(self) -> None:
        for launch in self.launches:
            launch.start()


def search_program(resident: Resident, lane: Lane, shape: BatchShape) -> Program:
    writer = _Writer(resident, lane, shape)
    match shape.plan.method:
        case Method.INT8 | Method.FLOAT:
            writer.screen()
        case Method.WALK:
            writer.walk()
        case Method.PIECES:
            writer.pieces()
        case Method.RUNS:
            writer.runs()
    return Program(writer.memory, writer.launches)


def key_matrix_program(resident: Resident, lane: Lane, shape: BatchShape, n_rows: int) -> Program:
    """Its memory has two more arrays: the `rows` that it reads, and the `keys` that it writes."""
    extras = {
        "rows": Spec((n_rows,), np.int32),
        "keys": Spec((shape.n_queries, n_rows), np.float64),
    }
    writer = _Writer(resident, lane, shape, extras)
    writer.key_matrix(n_rows)
    return Program(writer.memory, writer.launches)


class _Writer:
    """Each public method writes the whole list of launches for one way to search."""

    def __init__(
        self,
        resident: Resident,
        lane: Lane,
        shape: BatchShape,
        extras: dict[str, Spec] | None = None,
    ) -> None:
        self.memory = BatchMemory(resident, lane, shape, extras)
        self.launches: list[Launch] = []
        self._resident = resident
        self._stream = lane.stream
        self._shape = shape
        self._plan = shape.plan
        self._n_queries = shape.n_queries
        self._n_processors = resident.device.n_processors

    def screen(self) -> None:
        plan = self._plan
        tiles = self._resident.tiles
        self._prepare(tiles)
        if self.memory.arrays["grouped"].address:
            self._add("group_queries", (1, 1), tiles, shared_bytes=4 * self._resident.n_cells)
        if plan.seed_tiles:
            self._screen_int8(stride=1, seen=0, seed_tiles=plan.seed_tiles)
        else:
            self._list_rows(plan.seed_rows, spans=self.memory.arrays["homes"])
        self._settle(is_seed=True)
        screen = self._screen_int8 if plan.method is Method.INT8 else self._screen_float
        for stride, seen in plan.strides():
            screen(stride, seen)
            self._settle(is_last=stride == 1)

    def walk(self) -> None:
        tree = self._resident.tree
        n_blocks = ceil_div(self._n_queries, 4)
        n_groups = ceil_div(self._resident.n_positions, GROUP_ROWS)
        self._prepare()
        self._add("find_homes", (n_blocks, 1), tree, self._plan.seed_rows)
        self._list_rows(self._plan.seed_rows, spans=self.memory.arrays["homes"])
        self._settle(is_seed=True)
        for near, far in self._plan.rings(n_groups):
            self._add("walk", self._grid(n_blocks, min(n_groups, 2 * far - 1), 8), tree, near, far)
            self._settle(is_last=far >= n_groups)

    def pieces(self) -> None:
        n_positions = self._resident.n_positions
        capacity = self._plan.capacity
        self._prepare()
        for first in range(0, n_positions, capacity):
            end = min(first + capacity, n_positions)
            self._list_rows(capacity, first=first, end=end)
            self._settle(is_last=end == n_positions)

    def runs(self) -> None:
        order = Buffer(self._shape.order_address, np.dtype(np.int32))
        self._prepare()
        self._list_rows(self._plan.capacity, spans=self.memory.arrays["spans"], order=order)
        self._settle(is_last=True)

    def key_matrix(self, n_rows: int) -> None:
        arrays = self.memory.arrays
        self._prepare()
        grid = self._grid(self._n_queries, ceil_div(n_rows, 16), 64)
        self._add("key_matrix", grid, arrays["rows"], n_rows, arrays["keys"])

    def _add(self, name: str, grid: tuple[int, int], *arguments: Any, **options: int) -> None:
        arguments = (self._resident.table, self.memory.batch, *arguments)
        kernel = self._resident.kernels[name]
        self.launches.append(kernel.bind(self._stream, grid, *arguments, **options))

    def _grid(self, n_blocks: int, n_pieces: int, blocks_a_processor: int) -> tuple[int, int]:
        most_blocks = self._n_processors * blocks_a_processor
        return n_blocks, n_slices(n_blocks, n_pieces, most_blocks)

    def _prepare(self, tiles: Struct | None = None) -> None:
        tiles = tiles or zeroed("Tiles")
        n_warps = max(1, tiles.values["n_cells"], self._resident.space.n_values // 128)
        threads = 32 * min(n_warps, 32 if self._n_queries <= self._n_processors else 4)
        arguments = (tiles, self.memory.coded, self._plan.seed_rows)
        self._add("prepare", (self._n_queries, 1), *arguments, threads=threads)

    def _list_rows(
        self,
        count: int,
        spans: Buffer | None = None,
        first: int = 0,
        end: int = 0,
        order: Buffer | None = None,
    ) -> None:
        resident = self._resident
        n_ordered = len(resident.rows) if order else resident.n_positions
        grid = self._grid(self._n_queries, ceil_div(count, 128), 8)
        self._add("list_rows", grid, order or resident.order, n_ordered, spans, first, end, count)

    def _settle(self, is_seed: bool = False, is_last: bool = False) -> None:
        answers = self.memory.answers if is_last else zeroed("Answers")
        threads = settle_threads(self._n_processors, self._n_queries, self._shape.k)
        grid = (self._n_queries, 1)
        self._add("settle", grid, answers, is_seed, threads=threads, shared_bytes=32 * threads)

    def _n_tiles(self, stride: int) -> int:
        return ceil_div(self._resident.n_positions // TILE_ROWS, stride)

    def _screen_float(self, stride: int, seen: int) -> None:
        block_queries = 8 if self._n_queries <= 16 else 64
        grid = self._grid(ceil_div(self._n_queries, block_queries), self._n_tiles(stride), 8)
        stage = Struct("Stage", stride=stride, seen=seen, seed_tiles=0, n_slices=grid[1])
        self._add(f"screen_float_{block_queries}", grid, self._resident.tiles, stage)

    def _screen_int8(self, stride: int, seen: int, seed_tiles: int = 0) -> None:
        resident = self._resident
        n_tiles = min(self._n_tiles(stride), seed_tiles * resident.n_cells or resident.n_positions)
        warp_queries = 16 if self._n_queries <= 16 else 32
        warps_a_slice = ceil_div(self._n_queries, warp_queries)
        _, slices = self._grid(warps_a_slice, n_tiles, 2 * _MMA_WARPS)
        stage = Struct("Stage", stride=stride, seen=seen, seed_tiles=seed_tiles, n_slices=slices)
        grid = (ceil_div(warps_a_slice * slices, _MMA_WARPS), 1)
        self._add(f"screen_mma_{warp_queries}", grid, resident.tiles, self.memory.coded, stage)
