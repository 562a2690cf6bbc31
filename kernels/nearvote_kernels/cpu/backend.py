"""Builds CPU indexes, and shares each search out between threads."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..certify import ranked_as_on_host
from ..frame import MARGIN
from ..index import Backend, Index, merge
from ..layout.columns import Columns
from ..layout.copies import copy_limit, count_copies
from ..layout.points import Points
from ..layout.survey import Survey, may_be_narrow
from ..layout.tiles import ERROR, OUTER, TILE_ROWS, arrange, quantise
from ..layout.tree import build_tree, tag_boxes
from ..parallel import N_THREADS, blocks, run_all
from ..prefilter import Prefilter
from ..rows import NO_ROW, Array, Live, Neighbors, Queries, Rows
from ..space import Space
from .best import CHEBYSHEV, HAMMING, MINKOWSKI, SCREENED, TABLE
from .panels import INSTRUCTIONS, PANEL_ROWS
from .structs import Packed
from .sweep import SHELLS, sweep
from .walk import FAN_OUT, LEAF_ROWS, TREE, find_homes, walk

_SCREENED = ("euclidean", "cosine", "manhattan", "gower")
_UNSCREENED = {"chebyshev": CHEBYSHEV, "hamming": HAMMING, "minkowski": MINKOWSKI}
"""These always get a tree. A metric that is in neither list goes to Faiss."""
_NO_RANGES, _NO_LIMITS, _NO_MASK = np.empty((0, 0, 3), np.int64), np.empty(0), np.empty(0, np.bool_)
_ALL_QUERIES = np.empty(0, np.int64)


class CpuBackend(Backend):
    name = "cpu"
    description = f"{INSTRUCTIONS.name} on {N_THREADS} threads"

    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        itemsize = 8 if space.metric.unit_vectors else like.values.itemsize
        tree_bytes = (itemsize + 16 / LEAF_ROWS * FAN_OUT / (FAN_OUT - 1)) * (
            space.n_values + space.n_codes
        )
        may_be_tree = may_be_narrow(space) or space.metric.name in _UNSCREENED
        row_bytes = max(tree_bytes * may_be_tree, len(Columns.for_screens(space, like.codes)))
        return int(n_rows * (row_bytes + 12 + 8 * space.metric.unit_vectors))

    def _build(self, rows: Rows, space: Space) -> Index:
        if space.metric.name not in _SCREENED + tuple(_UNSCREENED):
            from ..faiss_backend import FaissIndex

            return FaissIndex(rows, space)
        points = Points(
            Columns.remainders(space), rows.values, rows.codes, space.lengths(rows.values)
        )
        if space.metric.name in _UNSCREENED:
            return TreeIndex(rows, points)
        survey = Survey(points := replace(points, columns=Columns.for_screens(space, rows.codes)))
        narrow = survey.for_tree()
        return ShellsIndex(rows, points, survey) if narrow is None else TreeIndex(rows, narrow)


class _CpuIndex(Index):
    backend_name = "cpu"

    def __init__(self, rows: Rows, points: Points) -> None:
        super().__init__(rows, points.space, points.lengths)
        self._columns, self._prefilter = points.columns, Prefilter()

    def _pack_table(self, order: Array) -> Packed:
        rows, space = self.rows, self.space
        return TABLE.pack(
            **{
                name: getattr(space, name)
                for name in ("weights", "origin", "factors", "costs", "shares", "divisor")
            },
            values=rows.values.view(np.uint8),
            lengths=self.lengths,
            codes=rows.codes,
            tags=rows.tags,
            order=order,
            n_values=space.n_values,
            n_codes=space.n_codes,
            n_columns=len(self._columns),
            n_tags=rows.tags.shape[1],
            degree=space.metric.degree,
            family=_UNSCREENED.get(space.metric.name, SCREENED),
            is_double=rows.values.dtype == np.float64,
            is_squared=space.metric.is_squared,
            is_cosine=space.metric.unit_vectors,
            skips_missing=space.metric.skips_missing,
        )

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        run = partial(self._run, live, copy_limit(queries, k, live))
        return self._prefilter.search(
            self, queries, k, live, partial(ranked_as_on_host, self, live=live, search=run)
        )

    @abstractmethod
    def _run(self, live: Live | None, copies: int, queries: Queries, k: int) -> Neighbors: ...

    def _inputs(self, queries: Queries, live: Live | None, copies: int) -> tuple[Any, ...]:
        """The first of `best.BATCH_TYPES`. An answer's arrays are the rest."""
        return (
            self._columns.of(
                self.space.points(queries.values).astype(np.float64, copy=False), queries.codes
            ),
            queries.codes,
            _NO_RANGES if queries.filter is None else np.stack(queries.filter, axis=2),
            _NO_LIMITS if queries.limits is None else queries.limits,
            _NO_MASK if live is None else live.mask,
            copies,
        )


def _blank(n_queries: int, k: int) -> tuple[Array, Array, Array]:
    return (
        np.empty((n_queries, k)),
        np.empty((n_queries, k), np.int64),
        np.empty(n_queries, np.int64),
    )


def _aligned(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    n_bytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % 64)


class TreeIndex(_CpuIndex):
    def __init__(self, rows: Rows, points: Points) -> None:
        super().__init__(rows, points)
        tree = build_tree(points, count_copies(rows), LEAF_ROWS, FAN_OUT)
        members = tree.order.reshape(-1, LEAF_ROWS)
        leaves = _aligned(
            (len(members), len(points.columns), LEAF_ROWS), points.take(slice(0)).dtype
        )
        boxes = _aligned(tree.boxes.shape, np.float64)
        boxes[...] = tree.boxes

        def fill(block: slice) -> None:
            leaves[block] = points.take(members[block]).transpose(0, 2, 1)

        points.each_block(fill, len(members), LEAF_ROWS)
        self._table = self._pack_table(tree.order)
        self._tree = TREE.pack(
            leaves=leaves.view(np.uint8),
            boxes=boxes,
            tag_boxes=tag_boxes(rows.tags, members, FAN_OUT),
            first_copy=tree.first_copy,
            level_starts=tree.level_starts,
            n_levels=len(tree.level_starts),
            is_double=leaves.dtype == np.float64,
        )

    def _run(self, live: Live | None, copies: int, queries: Queries, k: int) -> Neighbors:
        n_queries = len(queries.values)
        table, tree = self._table.address, self._tree.address
        inputs, answer = self._inputs(queries, live, copies), _blank(n_queries, k)
        if n_queries * k <= 256 and (n_queries < 4 or len(self._columns) <= 16):
            walk(table, tree, _ALL_QUERIES, *inputs, *answer)
            return Neighbors(*answer)
        homes = np.empty(n_queries, np.int64)
        run_all(
            lambda part: find_homes(table, tree, inputs[0][part], homes[part]),
            blocks(n_queries, 4096),
        )
        order = np.argsort(homes)
        shares = blocks(n_queries, -(-n_queries // (4 * N_THREADS)))
        run_all(lambda share: walk(table, tree, order[share], *inputs, *answer), shares)
        return Neighbors(*answer)


class ShellsIndex(_CpuIndex):
    def __init__(self, rows: Rows, points: Points, survey: Survey) -> None:
        super().__init__(rows, points)
        n_values = len(points.columns)
        shells = arrange(points, count_copies(rows), *survey.cells())
        n_tiles, n_words = len(shells.tiles), -(-n_values // 4)
        panels = _aligned((n_tiles, TILE_ROWS // PANEL_ROWS, n_words, PANEL_ROWS), np.int32)
        lengths = np.empty((n_tiles, TILE_ROWS), np.float32)

        def store(block: slice, codes: Array, coded_lengths: Array) -> None:
            if n_values % 4:
                codes = np.pad(codes, [(0, 0), (0, 0), (0, -n_values % 4)])
            words = (codes.view(np.uint8) ^ np.uint8(INSTRUCTIONS.row_offset)).view(np.int32)
            panels[block] = words.reshape(len(codes), -1, PANEL_ROWS, n_words).transpose(0, 1, 3, 2)
            lengths[block] = coded_lengths

        quantise(points, shells, store)
        lengths.reshape(-1)[shells.order == NO_ROW] = np.nan
        radii = np.zeros(len(shells.cells.centres))
        np.maximum.at(radii, shells.tile_cells, shells.tiles[:, OUTER] + shells.tiles[:, ERROR])
        # Every 4^j-th tile of a cell, for falling j: each stage is spread over the cell, as on the GPU.
        within = np.arange(n_tiles) - shells.cell_starts[shells.tile_cells]
        stages = np.count_nonzero(within[:, None] % 4 ** np.arange(1, 12), axis=1)
        self._table = self._pack_table(shells.order)
        self._shells = SHELLS.pack(
            panels=panels,
            lengths=lengths,
            tiles=shells.tiles,
            first_copy=shells.first_copy,
            visits=np.lexsort((stages, shells.tile_cells)),
            cell_starts=shells.cell_starts,
            radii=radii * (1 + MARGIN),
            centres=shells.cells.centres,
            weights=shells.cells.weights,
            unit=shells.cells.unit,
            screen_error=self.space.metric.screen_error(n_values),
            n_cells=len(radii),
            n_words=n_words,
        )
        self._code_bytes = panels.nbytes

    def _run(self, live: Live | None, copies: int, queries: Queries, k: int) -> Neighbors:
        n_queries = len(queries.values)
        block_queries, n_parts = self._share_out(n_queries, k)
        table, shells = self._table.address, self._shells.address
        inputs, answers = (
            self._inputs(queries, live, copies),
            [_blank(n_queries, k) for _ in range(n_parts)],
        )

        def run(task: tuple[slice, int]) -> None:
            block, part = task
            sweep(
                table,
                shells,
                np.arange(block.start, block.stop),
                part,
                n_parts,
                *inputs,
                *answers[part],
            )

        run_all(
            run,
            [
                (block, part)
                for block in blocks(n_queries, block_queries)
                for part in range(n_parts)
            ],
        )
        return (
            Neighbors(*answers[0]) if n_parts == 1 else merge([Neighbors(*a) for a in answers], k)
        )

    def _share_out(self, n_queries: int, k: int) -> tuple[int, int]:
        """(Queries in a block, parts into which the tiles are split.)"""
        query_bytes = len(self._columns) * (1 if self.space.metric.is_squared else 4)
        # A block's codes stay in the L2 cache, and its shortlists within about 30 MB.
        most = max(1, min(512, max(24, (1 << 18) // query_bytes), 200_000 // k))
        threads = min(N_THREADS, 1 + self._code_bytes * (8 + n_queries) // (16 << 20))
        n_blocks = max(-(-n_queries // most), min(threads, n_queries // 48))
        if n_blocks >= threads:
            n_blocks = -(-n_blocks // threads) * threads
        return -(-n_queries // n_blocks), max(1, threads // n_blocks)
