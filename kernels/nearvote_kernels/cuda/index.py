"""The GPU index: it cuts a search into batches, and retries the queries that overflow."""

import math
import weakref
from functools import lru_cache, partial

import numpy as np
from cupy.cuda import runtime

from ..certify import ranked_as_on_host
from ..index import Index
from ..layout.copies import NO_LIMIT, copy_limit
from ..parallel import blocks, run_all
from ..prefilter import Prefilter, Runs
from ..rows import Array, Live, Neighbors, Queries
from .batch import BatchShape, queries_that_fit
from .device import N_LANES
from .lane import Lane
from .memory import Buffer, copy_to, power_of_two_from, upload
from .plan import Method, Plan, batch_size, plan_search
from .program import key_matrix_program, search_program
from .resident import Resident

_cached_plan = lru_cache(4096)(plan_search)


class CudaIndex(Index):
    backend_name = "cuda"

    def __init__(self, resident: Resident) -> None:
        super().__init__(resident.rows, resident.space, resident.lengths)
        self.resident = resident
        self.methods: tuple[Method, ...] = (Method.FLOAT,) * 3
        """A query that overflows goes on to the next of these, with the bound that it reached."""
        if resident.tree:
            self.methods = (Method.WALK,) * 3
        elif self.space.metric.is_squared:
            self.methods = (Method.INT8, Method.INT8, Method.FLOAT, Method.FLOAT)
        self.methods += (Method.PIECES,)
        self._device = resident.device
        self._fitting = lru_cache(256)(partial(queries_that_fit, resident))
        self._prefilter = _DevicePrefilter()
        self._masks: weakref.WeakKeyDictionary[Live, Buffer] = weakref.WeakKeyDictionary()

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        on_device = partial(self._search_on_device, live, copy_limit(queries, k, live))
        search = partial(ranked_as_on_host, self, live=live, search=on_device)
        return self._prefilter.search(self, queries, k, live, search)

    def _search_on_device(
        self, live: Live | None, copies: int, queries: Queries, k: int, attempt: int = 0
    ) -> Neighbors:
        resident = self.resident
        is_roomy = attempt > 0 or queries.filter is not None
        sizes = (resident.n_positions, resident.n_cells, len(queries), k)
        plan = _cached_plan(self.methods[attempt], *sizes, is_roomy)
        answer, retry_bounds = self._run(self._shape(plan, queries, k, live, copies), queries)

        overflowed = (retry_bounds >= 0).nonzero()[0]
        if len(overflowed):
            again = queries[overflowed]
            again.limits = retry_bounds[overflowed]
            answer.put(overflowed, self._search_on_device(live, copies, again, k, attempt + 1))
        return answer

    def verify_runs(
        self, queries: Queries, order: Buffer, runs: Runs, k: int, live: Live | None
    ) -> Neighbors:
        """Return the best k rows of each query's run of `order`."""
        plan = Plan(Method.RUNS, power_of_two_from(int(runs.counts.max())))
        shape = self._shape(plan, queries, k, live, NO_LIMIT)._replace(order_address=order.address)
        spans = np.stack([runs.starts, runs.starts + runs.counts], axis=1)
        return self._run(shape, queries, spans)[0]

    def _shape(
        self, plan: Plan, queries: Queries, k: int, live: Live | None, copies: int
    ) -> BatchShape:
        return BatchShape(
            self.resident.serial,
            plan,
            len(queries),
            k,
            queries.values.itemsize == 8,
            queries.filter is not None,
            queries.limits is not None,
            0 if live is None else self._mask(live).address,
            copies,
        )

    def _run(
        self, shape: BatchShape, queries: Queries, spans: Array | None = None
    ) -> tuple[Neighbors, Array]:
        """Return the answers, and (n_queries,) the bound of each query that overflowed, or -1."""
        n_queries = shape.n_queries
        answer = Neighbors(
            np.empty((n_queries, shape.k)),
            np.empty((n_queries, shape.k), np.int64),
            np.empty(n_queries, np.int64),
        )
        retry_bounds = np.empty(n_queries)

        def run_batch(where: slice, lane: Lane) -> None:
            n_own = where.stop - where.start
            is_whole = n_own == n_queries
            own_shape = shape if is_whole else shape._replace(n_queries=n_own)
            program = lane.programs.get(own_shape)
            if program is None:
                program = search_program(self.resident, lane, own_shape)
                lane.keep(own_shape, program)
            own_spans = None if spans is None else spans[where]
            program.memory.send(queries if is_whole else queries[where], own_spans)
            program.start()
            program.memory.receive(answer, retry_bounds, where)

        size = batch_size(n_queries, self._fitting(shape, self._device.scratch_bytes))
        if size == n_queries:
            self._device.on_lane(partial(run_batch, slice(0, size)))
        else:
            batches = blocks(n_queries, size)
            run_all(lambda where: self._device.on_lane(partial(run_batch, where)), batches, N_LANES)
        return answer, retry_bounds

    def _mask(self, live: Live) -> Buffer:
        mask = self._masks.get(live)
        if mask is None:
            # Two threads may both upload it. They must then use the same one, which stays alive.
            mask = self._device.guarded(lambda: upload(live.mask, recycled=True))
            mask = self._masks.setdefault(live, mask)
        return mask

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        if not self.space.metric.portable:
            return super()._key_matrix(queries, rows)
        keys = np.empty((len(queries), len(rows)))
        shape = self._shape(Plan(Method.PIECES, 0), queries, 0, None, 0)
        room = self._device.scratch_bytes // 2
        height = batch_size(len(queries), self._fitting(shape, room))
        width = room // (8 * height + 4)

        def fill(piece: tuple[slice, slice], lane: Lane) -> None:
            own_queries = queries[piece[0]]
            own_rows = rows[piece[1]].astype(np.int32)
            own_shape = shape._replace(n_queries=len(own_queries))
            program = key_matrix_program(self.resident, lane, own_shape, len(own_rows))
            copy_to(program.memory.arrays["rows"].address, own_rows)
            program.memory.send(own_queries)
            program.start()
            lane.stream.synchronize()
            block = np.empty((len(own_queries), len(own_rows)))
            source = program.memory.arrays["keys"].address
            runtime.memcpy(block.ctypes.data, source, block.nbytes, runtime.memcpyDeviceToHost)
            keys[piece] = block

        pieces = [(a, b) for a in blocks(len(queries), height) for b in blocks(len(rows), width)]
        run_all(lambda piece: self._device.on_lane(partial(fill, piece)), pieces, N_LANES)
        return keys


class _DevicePrefilter(Prefilter):
    """Lists and verifies on the card, which gets a copy of each sorted order."""

    def __init__(self) -> None:
        super().__init__()
        self._orders: dict[int, Buffer] = {}

    def most_listed(self, index: Index, k: int) -> float:
        # A row that a filter turns down costs the card about as much as reading 100 bytes.
        n_rows = len(index.rows)
        n_columns = max(16, index.space.n_features)
        return min(n_rows // 16, 65_536, 32 * math.sqrt(k * n_rows / n_columns))

    def verify_runs(
        self, index: Index, queries: Queries, runs: Runs, k: int, live: Live | None
    ) -> Neighbors:
        if not index.space.metric.portable:
            return super().verify_runs(index, queries, runs, k, live)
        assert isinstance(index, CudaIndex)
        if runs.column not in self._orders:
            order = self.order(runs.column).astype(np.int32)
            uploaded = index.resident.device.guarded(lambda: upload(order))
            self._orders.setdefault(runs.column, uploaded)
        return index.verify_runs(queries, self._orders[runs.column], runs, k, live)
