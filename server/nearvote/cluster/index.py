"""One segment, cut into runs of rows that lie on different workers. An answer needs every one of them."""

import logging
import time
import uuid
import weakref
from collections.abc import Callable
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
    """Its worker holds it for as long as this lives."""

    def __init__(self, worker: Worker, rows: slice) -> None:
        self.worker, self.rows, self.name = worker, rows, uuid.uuid4().hex
        self.mask_name = ""
        """The live mask that its worker was sent last."""
        weakref.finalize(self, worker.dropped.append, self.name)


class ShardedIndex(Index):
    def __init__(self, rows: Rows, space: Space, point: LogPoint, workers: Workers) -> None:
        """`rows` have no values. Those are in the log."""
        super().__init__(rows, space, np.empty(0))
        self._point, self._workers, self._resting_until = point, workers, 0.0
        self._mask_names = weakref.WeakKeyDictionary[Live, str]()
        self._shards = self._spread()

    def _spread(self) -> list[_Shard]:
        workers, shards = set(self._workers.alive()), self._load([slice(0, len(self.rows))])
        self._spread_over = workers
        return shards

    def _load(self, runs: list[slice]) -> list[_Shard]:
        """Each run is spread over all the workers."""
        while workers := self._workers.alive():
            shards = [
                _Shard(worker, slice(*ends))
                for run in runs
                for worker, ends in zip(workers, pairwise(_cuts(run, len(workers))), strict=True)
                if ends[0] < ends[1]
            ]
            with self._point.compaction_lock:
                outcomes = _call_all(
                    {shard: ("load", shard.name, self._spec(shard.rows)) for shard in shards}
                )
            if None not in outcomes:
                self.backend_name = "+".join(sorted(set(outcomes)))
                return shards
        raise UnavailableError("the cluster has no worker that can serve")

    def _spec(self, run: slice) -> ShardSpec:
        parts = (getattr(self.rows, part)[run] for part in ("values", "codes", "sequence", "tags"))
        return ShardSpec(self._point.uri, self._point.next_entry, Rows(*parts), self.space)

    def mend(self) -> None:
        """Reload lost shards on the other workers, or give workers that have joined their share."""
        kept = [shard for shard in self._shards if not shard.worker.is_lost]
        lost = [shard.rows for shard in self._shards if shard not in kept]
        alive = set(self._workers.alive())
        if (
            not (alive and (lost or alive - self._spread_over))
            or time.monotonic() < self._resting_until
        ):
            return
        try:
            shards = kept + self._load(lost) if lost else self._spread()
            self._shards = sorted(shards, key=lambda shard: shard.rows.start)
            _log.info("%d rows are now in %d shards", len(self.rows), len(shards))
        except Exception as error:
            _log.error("shards could not be loaded: %s", error)
            self._resting_until = time.monotonic() + _RETRY_SECONDS

    def _ask(
        self, question_for: Callable[[_Shard], methodcaller | None]
    ) -> list[tuple[slice, Any]]:
        """Each shard's rows with its answer. A shard whose question is None is not asked.

        A question is one object, since Dask frames each argument on its own.
        """
        while True:
            shards = self._shards
            if (
                gone_for := time.monotonic() - min(shard.worker.lost_at for shard in shards)
            ) > WAIT_SECONDS:
                raise UnavailableError("a worker was lost, and its shard is not loaded yet")
            if gone_for >= 0:
                time.sleep(0.02)
                continue
            asked = {
                shard: ("ask", shard.name, question)
                for shard in shards
                if (question := question_for(shard))
            }
            answers = _call_all(asked)
            if not any(answer is None for answer in answers):
                return [(shard.rows, answer) for shard, answer in zip(asked, answers, strict=True)]
            for shard in shards:
                shard.mask_name = ""

    def _search(self, queries: Queries, k: int, live: Live | None) -> Neighbors:
        name = self._mask_names.setdefault(live, uuid.uuid4().hex) if live else ""

        def question_for(shard: _Shard) -> methodcaller:
            bits = np.packbits(live.mask[shard.rows]) if live and shard.mask_name != name else None
            shard.mask_name, n_rows = name, shard.rows.stop - shard.rows.start
            return methodcaller("search", queries, min(k, n_rows), name, bits, n_rows)

        parts = [
            Neighbors(
                found.keys,
                np.where(found.rows == NO_ROW, NO_ROW, found.rows + run.start),
                found.verified,
            )
            for run, found in self._ask(question_for)
        ]
        return merge(parts, k)

    def _by_row(self, method: str, rows: Array, *arguments: Any) -> list[tuple[Array, Array]]:
        """Which of the rows each shard has, with its answer for them."""

        def within(run: slice) -> Array:
            return np.flatnonzero((run.start <= rows) & (rows < run.stop))

        def question_for(shard: _Shard) -> methodcaller | None:
            own = rows[within(shard.rows)] - shard.rows.start
            return methodcaller(method, own, *arguments) if len(own) else None

        return (
            [(within(run), answer) for run, answer in self._ask(question_for)] if len(rows) else []
        )

    def values_at(self, rows: Array) -> Array:
        values = np.empty((len(rows), self.space.n_values), self.rows.values.dtype)
        for own, answer in self._by_row("values_at", rows):
            values[own] = answer
        return values

    def _key_matrix(self, queries: Queries, rows: Array) -> Array:
        keys = np.empty((len(queries), len(rows)))
        for own, answer in self._by_row("key_matrix", rows, queries):
            keys[:, own] = answer
        return keys


def _cuts(run: slice, n_parts: int) -> list[int]:
    return [run.start + (run.stop - run.start) * part // n_parts for part in range(n_parts + 1)]


def _call_all(calls: dict[_Shard, tuple[Any, ...]]) -> list[Any]:
    """None for a shard whose worker was lost. All have ended when this returns or raises."""
    futures, outcomes = [shard.worker.call(*call) for shard, call in calls.items()], list[Any]()
    for shard, future in zip(calls, futures, strict=True):
        try:
            outcomes.append(shard.worker.result(future))
        except Exception as error:
            outcomes.append(error.with_traceback(None))
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return outcomes
