"""The two kinds of CPU index. Each stores its layout, and shares a search out between threads."""

import math
from abc import abstractmethod
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from ..certify import ranked_as_on_host
from ..frame import MARGIN
from ..index import Index, merge
from ..layout.copies import copy_limit, count_copies
from ..layout.points import Points
from ..layout.survey import Survey
from ..layout.tiles import ERROR, OUTER, TILE_ROWS, TileLayout, arrange, quantise
from ..layout.tree import build_tree, tag_boxes
from ..parallel import N_THREADS, blocks, ceil_div, run_all
from ..prefilter import Prefilter
from ..rows import NO_ROW, Array, Live, Neighbors, Queries, Rows
from .arguments import METRIC_KINDS, TABLE, BatchInputs
from .microkernels import CODES_PER_WORD, INSTRUCTIONS, PANEL_ROWS
from .simd import CACHE_LINE
from .tile_scan import TILE_LAYOUT, scan_tiles
from .tree_keys import FAN_OUT, LEAF_ROWS
from .walk import TREE, nearest_families, walk

# A kernel takes an empty array for an argument that is absent.
_NO_RANGES = np.empty((0, 0, 3), np.int64)
_NO_LIMITS = np.empty(0)
_NO_MASK = np.empty(0, np.bool_)
_ALL_QUERIES = np.empty(0, np.int64)


class _CpuIndex(Index):
    """What the two kinds share. `order` (n_positions,) is the row at each position."""

    backend_name = "cpu"

    def __init__(self, rows: Rows, points: Points, order: Array) -> None:
        space = points.space
        super().__init__(rows, space, points.lengths)
        self._columns = points.columns
        self._prefilter = Prefilter()
        self._table = TABLE.pack(
            values=rows.values.view(np.uint8),
            lengths=self.lengths,
            codes=rows.codes,
            tags=rows.tags,
            order=order,
            weights=space.weights,
            origin=space.origin,
            factors=space.factors,
            costs=space.costs,
            shares=space.shares,
            divisor=space.divisor,
            n_values=space.n_values,
            n_codes=space.n_codes,
            n_columns=len(self._columns),
            n_tags=rows.tags.shape[1],
            degree=space.metric.degree,
            metric_kind=METRIC_KINDS[space.metric.name],
            is_double=rows.values.dtype == np.float64,
            is_squared=space.metric.is_squared,
            is_cosine=space.metric.unit_vectors,
            skips_missing=space.metric.skips_missing,
        )

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        run_kernel = partial(self._run_kernel, live, copy_limit(queries, k, live))
        if queries.filter is None:
            return ranked_as_on_host(self, queries, k, live, run_kernel)
        search = partial(ranked_as_on_host, self, live=live, search=run_kernel)
        return self._prefilter.search(self, queries, k, live, search)

    def _run_kernel(self, live: Live | None, copies: int, queries: Queries, k: int) -> Neighbors:
        points = self.space.points(queries.values).astype(np.float64, copy=False)
        columns = self._columns.of(points, queries.codes)
        ranges = _NO_RANGES if queries.filter is None else np.stack(queries.filter, axis=2)
        limits = _NO_LIMITS if queries.limits is None else queries.limits
        mask = _NO_MASK if live is None else live.mask
        return self._answer(BatchInputs(columns, queries.codes, ranges, limits, mask, copies), k)

    @abstractmethod
    def _answer(self, inputs: BatchInputs, k: int) -> Neighbors: ...


class TreeIndex(_CpuIndex):
    """The index of a narrow table. See layout/tree.py and walk.py."""

    def __init__(self, rows: Rows, points: Points) -> None:
        tree = build_tree(points, count_copies(rows), LEAF_ROWS, FAN_OUT)
        super().__init__(rows, points, tree.order)
        leaf_rows = tree.order.reshape(-1, LEAF_ROWS)
        n_leaves = len(leaf_rows)
        dtype = points.take(slice(0)).dtype
        leaves = _aligned_zeros((n_leaves, len(points.columns), LEAF_ROWS), dtype)

        def fill(block: slice) -> None:
            leaves[block] = points.take(leaf_rows[block]).transpose(0, 2, 1)

        points.each_block(fill, n_leaves, LEAF_ROWS)
        boxes = _aligned_zeros(tree.boxes.shape, np.float64)
        boxes[...] = tree.boxes
        self._tree = TREE.pack(
            leaves=leaves.view(np.uint8),
            boxes=boxes,
            tag_boxes=tag_boxes(rows.tags, leaf_rows, FAN_OUT),
            first_copy=tree.first_copy,
            level_starts=tree.level_starts,
            n_levels=len(tree.level_starts),
            is_double=dtype == np.float64,
        )

    def _answer(self, inputs: BatchInputs, k: int) -> Neighbors:
        n_queries, n_columns = inputs.points.shape
        answer = _unfilled_answer(n_queries, k)
        table = self._table.address
        tree = self._tree.address
        arguments = (*inputs, answer.keys, answer.rows, answer.verified)
        # A small search is over before another thread would have woken.
        is_small = n_queries * k <= 256 and (n_queries < 4 or n_columns <= 16)
        if is_small:
            walk(table, tree, _ALL_QUERIES, *arguments)
        else:
            order = self._nearby_together(inputs.points)
            tasks = blocks(n_queries, ceil_div(n_queries, 4 * N_THREADS))
            run_all(lambda block: walk(table, tree, order[block], *arguments), tasks)
        return answer

    def _nearby_together(self, points: Array) -> Array:
        """Return an order (n_queries,) in which queries that visit the same leaves are adjacent."""
        families = np.empty(len(points), np.int64)

        def find(block: slice) -> None:
            nearest_families(
                self._table.address, self._tree.address, points[block], families[block]
            )

        run_all(find, blocks(len(points), 4096))
        return np.argsort(families)


class TileIndex(_CpuIndex):
    """The index of a wide table. See layout/tiles.py and tile_scan.py."""

    def __init__(self, rows: Rows, points: Points, survey: Survey) -> None:
        centres, unit = survey.cells()
        layout = arrange(points, count_copies(rows), centres, unit)
        super().__init__(rows, points, layout.order)
        n_columns = len(points.columns)
        n_tiles = len(layout.tiles)
        n_words = ceil_div(n_columns, CODES_PER_WORD)
        panels = _aligned_zeros((n_tiles, TILE_ROWS // PANEL_ROWS, n_words, PANEL_ROWS), np.int32)
        lengths = np.empty((n_tiles, TILE_ROWS), np.float32)

        def store(block: slice, codes: Array, decoded_lengths: Array) -> None:
            panels[block] = _as_panels(codes)
            lengths[block] = decoded_lengths

        quantise(points, layout, store)
        lengths.reshape(-1)[layout.order == NO_ROW] = np.nan
        self._code_bytes = panels.nbytes
        self._layout = TILE_LAYOUT.pack(
            panels=panels,
            lengths=lengths,
            tiles=layout.tiles,
            first_copy=layout.first_copy,
            visits=_visiting_order(layout),
            cell_starts=layout.cell_starts,
            radii=_cell_radii(layout),
            centres=centres,
            weights=layout.cells.weights,
            unit=unit,
            screen_error=self.space.metric.screen_error(n_columns),
            n_cells=len(centres),
            n_words=n_words,
        )

    def _answer(self, inputs: BatchInputs, k: int) -> Neighbors:
        n_queries = len(inputs.points)
        block_size, n_parts = self._share_out(n_queries, k)
        answers = [_unfilled_answer(n_queries, k) for _ in range(n_parts)]
        table = self._table.address
        layout = self._layout.address

        def scan(task: tuple[slice, int]) -> None:
            block, part = task
            which = np.arange(block.start, block.stop)
            answer = answers[part]
            outputs = (answer.keys, answer.rows, answer.verified)
            scan_tiles(table, layout, which, part, n_parts, *inputs, *outputs)

        query_blocks = blocks(n_queries, block_size)
        run_all(scan, [(block, part) for block in query_blocks for part in range(n_parts)])
        return answers[0] if n_parts == 1 else merge(answers, k)

    def _share_out(self, n_queries: int, k: int) -> tuple[int, int]:
        """Return how many queries go in a block, and into how many parts the tiles are split.

        One task scans one part for one block. The tiles are split only if threads are left over.
        """
        query_bytes = len(self._columns) * (1 if self.space.metric.is_squared else 4)
        # A block's codes stay in the L2 cache, and its shortlists within about 30 MB.
        cached_queries = max(24, (1 << 18) // query_bytes)
        largest_block = max(1, min(512, cached_queries, 200_000 // k))
        # Reading the codes costs as much as scoring eight queries.
        work = self._code_bytes * (8 + n_queries)
        n_threads = min(N_THREADS, 1 + work // (16 << 20))

        n_blocks = max(ceil_div(n_queries, largest_block), min(n_threads, n_queries // 48))
        if n_blocks >= n_threads:
            n_blocks = ceil_div(n_blocks, n_threads) * n_threads  # The same for every thread.
        return ceil_div(n_queries, n_blocks), max(1, n_threads // n_blocks)


def _as_panels(codes: Array) -> Array:
    """Turn int8 codes (n_tiles, TILE_ROWS, n_columns) into the words that the microkernels read.

    The result is int32 (n_tiles, TILE_ROWS / PANEL_ROWS, n_words, PANEL_ROWS).
    """
    n_tiles, _, n_columns = codes.shape
    n_padding = -n_columns % CODES_PER_WORD
    if n_padding:
        codes = np.pad(codes, [(0, 0), (0, 0), (0, n_padding)])
    # The offset is 0 or 128, and flipping a byte's top bit adds 128.
    offset_codes = codes.view(np.uint8) ^ np.uint8(INSTRUCTIONS.row_offset)
    words: Array = offset_codes.view(np.int32)
    n_words = words.shape[2]
    return words.reshape(n_tiles, -1, PANEL_ROWS, n_words).transpose(0, 1, 3, 2)


def _cell_radii(layout: TileLayout) -> Array:
    """Return, for each cell, a distance from its centre that none of its rows exceeds."""
    tile_radii = layout.tiles[:, OUTER] + layout.tiles[:, ERROR]
    radii = np.zeros(len(layout.cells.centres))
    np.maximum.at(radii, layout.tile_cells, tile_radii)
    return radii * (1 + MARGIN)


def _visiting_order(layout: TileLayout) -> Array:
    """Return the tiles (n_tiles,) cell by cell, in stages that are each spread over the cell.

    A stage takes every (4 ** j)-th tile, for falling j. Tiles are sorted by length, so in their own
    order a query could pass many of them before it found a near row.
    """
    place_in_cell = np.arange(len(layout.tiles)) - layout.cell_starts[layout.tile_cells]
    strides = 4 ** np.arange(1, 12)
    stages = np.count_nonzero(place_in_cell[:, None] % strides, axis=1)
    return np.lexsort((stages, layout.tile_cells))


def _unfilled_answer(n_queries: int, k: int) -> Neighbors:
    keys = np.empty((n_queries, k))
    rows = np.empty((n_queries, k), np.int64)
    return Neighbors(keys, rows, np.empty(n_queries, np.int64))


def _aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + CACHE_LINE, np.uint8)
    offset = -buffer.ctypes.data % CACHE_LINE
    return np.ndarray(shape, dtype, buffer, offset)
