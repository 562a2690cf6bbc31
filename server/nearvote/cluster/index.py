"""One segment, cut into runs of rows that lie on different workers. An answer needs them all."""

import logging
import math
import time
import uuid
import weakref
from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import methodcaller
from typing import Any

import numpy as np

from nearvote_client.errors import UnavailableError
from nearvote_client.wire import Array
from nearvote_kernels import NO_ROW, Index, Live, Neighbors, Queries, Rows, Space
from nearvote_kernels.index import merge

from ..storage.records import LogPoint
from .actor import ShardSpec
from .workers import Worker, Workers

WAIT_SECONDS = 60.0
"""Calls wait for a lost shard until it has been gone for this long."""
_RETRY_SECONDS = 15.0

_log = logging.getLogger("nearvote.cluster")


class _Shard:
    """The front's handle on a run of rows. Its worker holds them for as long as this lives."""

    def __init__(self, worker: Worker, rows: slice) -> None:
        self.worker = worker
        self.rows = rows
        self.name = uuid.uuid4().hex
        self.mask_name = ""
        """The live mask that its worker was sent last."""
        weakref.finalize(self, worker.dropped.append, self.name)


class ShardedIndex(Index):
    """An index whose searches run on the workers.

    The values of `rows` have no columns. The workers read them from the log, as it was at `point`.
    """

    def __init__(self, rows: Rows, space: Space, point: LogPoint, workers: Workers) -> None:
        super().__init__(rows, space, lengths=np.empty(0))
        self._point = point
        self._workers = workers
        self._next_repair = 0.0
        self._mask_names = weakref.WeakKeyDictionary[Live, str]()
        self._spread_over: set[Worker] = set()
        self._shards = self._spread()

    def _spread(self) -> list[_Shard]:
        """Load all the rows anew, in one shard for each worker."""
        workers = set(self._workers.alive())
        shards = self._load([slice(0, len(self.rows))])
        self._spread_over = workers
        return shards

    def _load(self, runs: list[slice]) -> list[_Shard]:
        """Spread each run of rows over all the workers. If one is lost meanwhile, start again."""
        while workers := self._workers.alive():
            shards = [shard for run in runs for shard in _share_out(run, workers)]
            with self._point.compaction_lock:
                specs = {shard: self._spec(shard.rows) for shard in shards}
                backend_names = _call_all("load", specs)
            if None not in backend_names:
                self.backend_name = "+".join(sorted(set(backend_names)))
                return shards
        raise UnavailableError("the cluster has no worker that can serve")

    def _spec(self, run: slice) -> ShardSpec:
        whole = self.rows
        rows = Rows(whole.values[run], whole.codes[run], whole.sequence[run], whole.tags[run])
        return ShardSpec(self._point.uri, self._point.next_entry, rows, self.space)

    def repair(self) -> None:
        """Reload lost shards on the other workers, or give workers that have joined their share."""
        kept = [shard for shard in self._shards if not shard.worker.is_lost]
        lost_runs = [shard.rows for shard in self._shards if shard not in kept]
        alive = set(self._workers.alive())
        newcomers = alive - self._spread_over
        if not alive or not (lost_runs or newcomers):
            return
        if time.monotonic() < self._next_repair:
            return
        try:
            shards = kept + self._load(lost_runs) if lost_runs else self._spread()
            self._shards = sorted(shards, key=lambda shard: shard.rows.start)
            _log.info("%d rows are now in %d shards", len(self.rows), len(shards))
        except Exception as error:
            _log.error("shards could not be loaded: %s", error)
            self._next_repair = time.monotonic() + _RETRY_SECONDS

    def _wait_for_shards(self) -> list[_Shard]:
        """Return the shards, once none of them is on a lost worker."""
        while True:
            shards = self._shards
            first_loss = min(shard.worker.lost_at for shard in shards)
            if first_loss == math.inf:
                return shards
            if time.monotonic() - first_loss > WAIT_SECONDS:
                raise UnavailableError("a worker was lost, and its shard is not loaded yet")
            time.sleep(0.02)

    def _fan_out(
        self, call_for: Callable[[_Shard], methodcaller | None]
    ) -> list[tuple[slice, Any]]:
        """Call a method of each `LoadedShard`, and return each shard's rows with its answer.

        A shard for which `call_for` gives None is left out. A call is sent as one object, since
        Dask would frame each argument on its own.
        """
        while True:
            shards = self._wait_for_shards()
            calls = {shard: call for shard in shards if (call := call_for(shard))}
            answers = _call_all("run", calls)
            if all(answer is not None for answer in answers):
                return [(shard.rows, answer) for shard, answer in zip(calls, answers, strict=True)]
            # A worker was lost, or no longer has the live mask. Send that again with the next try.
            for shard in shards:
                shard.mask_name = ""

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        mask_name = self._mask_names.setdefault(live, uuid.uuid4().hex) if live else ""

        def search_call(shard: _Shard) -> methodcaller:
            bits = None
            if live and shard.mask_name != mask_name:
                bits = np.packbits(live.mask[shard.rows])
            shard.mask_name = mask_name
            n_rows = shard.rows.stop - shard.rows.start
            return methodcaller("search", queries, min(k, n_rows), mask_name, bits, n_rows)

        parts = []
        for run, found in self._fan_out(search_call):
            rows = np.where(found.rows == NO_ROW, NO_ROW, found.rows + run.start)
            parts.append(Neighbors(found.keys, rows, found.verified))
        return merge(parts, k)

    def _call_for_rows(
        self, method: str, rows: Array, *arguments: Any
    ) -> list[tuple[Array, Array]]:
        """Call a method of each shard on its share of the `rows`.

        Return, for each shard that has any, their places in `rows` and its answer.
        """
        if not len(rows):
            return []

        def places_in(run: slice) -> Array:
            return np.flatnonzero((run.start <= rows) & (rows < run.stop))

        def call_for(shard: _Shard) -> methodcaller | None:
            shard_rows = rows[places_in(shard.rows)] - shard.rows.start
            return methodcaller(method, shard_rows, *arguments) if len(shard_rows) else None

        return [(places_in(run), answer) for run, answer in self._fan_out(call_for)]

    def values_at(self, rows: Array) -> Array:
        values = np.empty((len(rows), self.space.n_values), self.rows.values.dtype)
        for places, shard_values in self._call_for_rows("values_at", rows):
            values[places] = shard_values
        return values

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        keys = np.empty((len(queries), len(rows)))
        for places, shard_keys in self._call_for_rows("key_matrix", rows, queries):
            keys[:, places] = shard_keys
        return keys


def _share_out(run: slice, workers: list[Worker]) -> list[_Shard]:
    """Cut a run of rows evenly between workers. With too few rows, some get no shard."""
    n_rows = run.stop - run.start
    cuts = [run.start + n_rows * i // len(workers) for i in range(len(workers) + 1)]
    return [
        _Shard(worker, slice(start, stop))
        for worker, (start, stop) in zip(workers, pairwise(cuts), strict=True)
        if start < stop
    ]


def _call_all(method: str, arguments: Mapping[_Shard, object]) -> list[Any]:
    """Call a method of `ShardActor` for each shard at once, with the shard's name and argument.

    The result is None for a shard whose worker was lost. Every call has ended by the time that
    this returns or raises.
    """
    futures = {
        shard: shard.worker.call(method, shard.name, argument)
        for shard, argument in arguments.items()
    }
    results = []
    errors = []
    for shard, future in futures.items():
        try:
            results.append(shard.worker.result(future))
        except Exception as error:
            errors.append(error.with_traceback(None))
    if errors:
        raise errors[0]
    return results
