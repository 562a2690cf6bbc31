"""The actor that a front server keeps on each worker.

Its methods are coroutines, since Dask would run plain ones on a single thread, and a ping would
then wait for a search.
"""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from dask.tokenize import tokenize

from nearvote_client.errors import DamagedModelError, UnavailableError
from nearvote_client.wire import Array
from nearvote_kernels import Backend, Index, Live, Neighbors, Queries, Rows, Space, open_backend

from ..snapshot.budget import Budget, Charge, default_budget
from ..storage.log import ModelLog

_MASKS_KEPT = 8

# Fronts that ask for the same rows, as the tasks of a scoring job do, share one copy.
_backends = WeakValueDictionary[str, Backend]()
_shards: WeakValueDictionary[str, LoadedShard] = WeakValueDictionary()
_loading = threading.Lock()
_budget = Budget(default_budget())


class ShardSpec(NamedTuple):
    """Which rows a shard is, and where in a model's log their values are."""

    uri: str
    next_entry: int
    rows: Rows
    """Their values have no columns."""
    space: Space


class LoadedShard:
    """An index of a shard's rows, on its worker. Rows are numbered from the start of the shard."""

    def __init__(self, backend: Backend, spec: ShardSpec) -> None:
        self._charge = Charge(_budget, _bytes_needed(backend, spec))
        self._masks = OrderedDict[str, Live]()
        self._masks_lock = threading.Lock()
        values, is_found = _read_values(spec)
        self._gone = np.flatnonzero(~is_found)
        """Rows that were replaced or deleted, and compacted away. Only an old snapshot has them."""
        self._index: Index | None = None
        if not is_found.any():
            return
        values[self._gone] = values[is_found.argmax()]  # Any valid row will do in their place.
        if spec.space.faults(values):
            raise DamagedModelError("the stored rows have values that no write would have accepted")
        rows = Rows(values, spec.rows.codes, spec.rows.sequence, spec.rows.tags)
        self._index = backend.build(rows, spec.space)

    def search(
        self, queries: Queries, k: int, mask_name: str, bits: Array | None, n_rows: int
    ) -> Neighbors | None:
        """Search the rows that are live in the named mask, or all of them if the name is empty.

        `bits` is that mask of `n_rows`, packed, or None if the front has sent it before. If it is
        no longer here, the result is None, and the front must send it again.
        """
        with self._masks_lock:
            if bits is not None:
                self._masks[mask_name] = Live(np.unpackbits(bits, count=n_rows))
            live = self._masks.get(mask_name)
            if mask_name and live is None:
                return None
            if len(self._masks) > _MASKS_KEPT:
                self._masks.popitem(last=False)
        gone_but_live = self._gone if live is None else self._gone[live.mask[self._gone]]
        if len(gone_but_live):
            raise _outdated_call()
        if self._index is None:
            return Neighbors.none(len(queries), k)
        return self._index.search(queries, k, live)

    def values_at(self, rows: Array) -> Array:
        """See `Index.values_at`."""
        return self._index_with(rows).values_at(rows)

    def key_matrix(self, rows: Array, queries: Queries) -> Array:
        """See `Index.key_matrix`."""
        return self._index_with(rows).key_matrix(queries, rows)

    def _index_with(self, rows: Array) -> Index:
        """Return the index, if it has the true values of all these rows."""
        if self._index is None or np.isin(rows, self._gone).any():
            raise _outdated_call()
        return self._index


def _outdated_call() -> UnavailableError:
    return UnavailableError(
        "a shard was reloaded after this call's version of the model had gone; call again"
    )


def _bytes_needed(backend: Backend, spec: ShardSpec) -> int:
    rows = spec.rows
    value_bytes = spec.space.n_values * rows.values.itemsize
    row_bytes = value_bytes + rows.codes[0].nbytes + rows.tags[0].nbytes + rows.sequence.itemsize
    return int(len(rows) * row_bytes + backend.host_bytes(len(rows), spec.space, rows))


def _read_values(spec: ShardSpec) -> tuple[Array, Array]:
    """Return the shard's values (n_rows, n_values), and a mask of the rows that the log has."""
    try:
        log = ModelLog.open(spec.uri)
        return log.read_values(spec.rows.sequence, spec.rows.values.itemsize, spec.next_entry)
    except (OSError, ValueError) as error:
        raise UnavailableError(
            f"a worker cannot read the data directory, which all must share: {error}"
        ) from None


def _shared_backend(name: str) -> Backend:
    with _loading:
        backend = _backends.get(name) or open_backend(name)
        _backends[name] = backend
    return backend


def _shared_shard(backend: Backend, spec: ShardSpec) -> LoadedShard:
    space = spec.space
    metric = (space.metric.name, space.metric.degree)
    scaling = (space.factors, space.code_factors, space.origin, space.shares)
    key = tokenize(backend.name, spec.uri, spec.next_entry, metric, scaling, vars(spec.rows))
    with _loading:
        shard = _shards.get(key) or LoadedShard(backend, spec)
        _shards[key] = shard
    return shard


class ShardActor:
    """Holds one front's shards on one worker, under the names that the front gives them."""

    def __init__(self, backend_name: str) -> None:
        self._backend = _shared_backend(backend_name)
        self._held: dict[str, LoadedShard] = {}
        self._start_times: dict[object, float] = {}

    async def ping(self, dropped: list[str]) -> float:
        """Let go of the `dropped` shards, and return for how long the oldest call has run."""
        for name in dropped:
            self._held.pop(name, None)
        now = time.monotonic()
        return now - min(self._start_times.values(), default=now)

    async def load(self, name: str, spec: ShardSpec) -> str:
        """Load a shard under a name, and return the name of the backend."""
        self._held[name] = await asyncio.to_thread(_shared_shard, self._backend, spec)
        return self._backend.name

    async def run(self, name: str, call: Callable[[LoadedShard], Any]) -> Any:
        """Return what `call` returns for the named shard."""
        token = object()
        self._start_times[token] = time.monotonic()
        try:
            return await asyncio.to_thread(call, self._held[name])
        finally:
            del self._start_times[token]
