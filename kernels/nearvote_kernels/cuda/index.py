"""The GPU index: it cuts a search into batches, and retries the queries that overflow."""

import weakref
from functools import partial
from typing import Any

import numpy as np

from ..certify import ranked_as_on_host
from ..index import Index
from ..layout.copies import copy_limit
from ..layout.tiles import TILE_ROWS
from ..parallel import blocks, run_all
from ..rows import Array, Live, Neighbors, Queries
from .device import N_LANES, Device, upload
from .plan import MAX_BATCH, batch_queries, plan_search
from .resident import Resident
from .search import BatchSearch, Method


class CudaIndex(Index):
    backend_name = "cuda"

    def __init__(self, device: Device, resident: Resident) -> None:
        super().__init__(resident.rows, resident.space, resident.lengths)
        self._device, self.resident = device, resident
        self._masks: weakref.WeakKeyDictionary[Live, Any] = weakref.WeakKeyDictionary()
        screen = Method.INT8 if self.space.metric.is_squared else Method.FLOAT
        tries = (Method.WALK, Method.WALK) if resident.tree else (screen, Method.FLOAT)
        self.methods: tuple[Method, ...] = (*tries, tries[1], Method.PIECES)
        """A query that overflows goes on to the next of these, with the bound that it has reached."""
        n_cells = len(resident.layout.cells.centres) if resident.layout else 0
        row_bytes = 16 * self.space.n_values + 4 * self.space.n_codes + 17 * self.rows.tags.shape[1]
        self._bytes_per_query = row_bytes + n_cells * (len(resident.columns) + 48)

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        search = partial(self._search_on_device, live=live, copies=copy_limit(queries, k, live))
        return ranked_as_on_host(self, queries, k, live, search)

    def _search_on_device(
        self, queries: Queries, k: int, live: Live | None, copies: int
    ) -> Neighbors:
        answer = Neighbors.none(len(queries), k)
        bounds = queries.bounds()
        homes = self._homes(queries)
        # Queries of one cell share a block, which then skips the other cells' tiles.
        pending = np.arange(len(queries)) if homes is None else np.argsort(homes, kind="stable")
        overflowed = np.zeros(len(queries), np.bool_)
        mask = self._mask(live)

        def run(attempt: int, which: Array) -> None:
            batch = queries[which]
            batch.limits = bounds[which] if attempt else batch.limits
            spans = None if homes is None else self._spans(homes[which], plan.seed_rows)
            with self._device.lane() as lane:
                search = BatchSearch(
                    self.resident,
                    lane,
                    self._device.n_processors,
                    batch,
                    k,
                    plan.capacity,
                    mask,
                    copies,
                )
                found, overflowed[which] = search.run(self.methods[attempt], plan, spans)
                if overflowed[which].any():
                    bounds[which] = search.bounds()
                del search  # Free its scratch before another batch takes the lane.
            answer.put(which, found)

        for attempt in range(len(self.methods)):
            plan = plan_search(self.resident.n_positions, len(pending), k, is_retry=attempt > 0)
            size = batch_queries(plan, k, self._bytes_per_query, self._device.scratch_bytes)
            run_all(
                partial(run, attempt),
                [pending[block] for block in blocks(len(pending), size)],
                N_LANES,
            )
            pending = pending[overflowed[pending]]
            if not len(pending):
                return answer
        raise AssertionError("the last method must be one that cannot overflow")

    def _homes(self, queries: Queries) -> Array | None:
        layout = self.resident.layout
        if layout is None or len(layout.cells.centres) == 1:
            return None
        return layout.cells.nearest(
            self.resident.columns.of(self.space.points(queries.values), queries.codes)
        )

    def _spans(self, homes: Array, seed_rows: int) -> Array:
        assert self.resident.layout is not None
        starts = self.resident.layout.cell_starts * TILE_ROWS
        spans = np.stack([starts[homes], starts[homes + 1]], axis=1)
        spans[spans[:, 1] - spans[:, 0] < seed_rows] = 0, starts[-1]
        return spans

    def _mask(self, live: Live | None) -> Any:
        if live is None:
            return None
        if (mask := self._masks.get(live)) is None:
            with self._device.guarded():
                mask = self._masks[live] = upload(live.mask)
        return mask

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        if not self.space.metric.portable:
            return super()._key_matrix(queries, rows)
        keys = np.empty((len(queries), len(rows)))
        room = self._device.scratch_bytes // 2
        height = max(1, min(len(queries), MAX_BATCH, room // (self._bytes_per_query + 64)))

        def fill(piece: tuple[slice, slice]) -> None:
            with self._device.lane() as lane:
                keys[piece] = BatchSearch(
                    self.resident,
                    lane,
                    self._device.n_processors,
                    queries[piece[0]],
                    k=0,
                    capacity=0,
                ).key_matrix(rows[piece[1]])

        widths = blocks(len(rows), room // (8 * height + 8))
        run_all(fill, [(a, b) for a in blocks(len(queries), height) for b in widths], N_LANES)
        return keys
