"""The actor that a front server keeps on each worker.

Its methods are coroutines, since Dask would run plain ones on a single thread, and a ping would wait for a search.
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
from nearvote_kernels import NO_ROW, Backend, Live, Neighbors, Queries, Rows, Space, open_backend

from ..snapshot.budget import Budget, Charge, default_budget
from ..storage.log import ModelLog

_MASKS_KEPT = 8

# Fronts that ask for the same rows, as the tasks of a scoring job do, share one copy.
_backends = WeakValueDictionary[str, Backend]()
_shards = WeakValueDictionary[str, "_Shard"]()
_loading, _budget = threading.Lock(), Budget(default_budget())


class ShardSpec(NamedTuple):
    """Which rows a shard is."""

    uri: str
    next_entry: int
    rows: Rows
    """Without their values."""
    space: Space


class _Shard:
    def __init__(self, backend: Backend, spec: ShardSpec) -> None:
        like, space = spec.rows, spec.space
        row_bytes = (
            space.n_values * like.values.itemsize + like.codes[0].nbytes + like.tags[0].nbytes + 8
        )
        self._charge = Charge(
            _budget, len(like) * row_bytes + backend.host_bytes(len(like), space, like)
        )
        try:
            values, is_found = ModelLog.open(spec.uri).read_values(
                like.sequence, like.values.itemsize, spec.next_entry
            )
        except (OSError, ValueError) as error:
            raise UnavailableError(
                f"a worker cannot read the data directory, which all must share: {error}"
            ) from None
        self._gone = np.flatnonzero(~is_found)
        """Rows that were replaced or deleted, and then compacted away. Only an old snapshot still has them."""
        values[self._gone] = values[is_found.argmax()]
        if is_found.any() and space.faults(values):
            raise DamagedModelError("the stored rows have values that no write would have accepted")
        self._index = (
            backend.build(Rows(values, like.codes, like.sequence, like.tags), space)
            if is_found.any()
            else None
        )
        self._masks, self._lock = OrderedDict[str, Live](), threading.Lock()

    def _require_present(self, are_wanted: Array) -> None:
        if are_wanted.any():
            raise UnavailableError(
                "a shard was reloaded after this call's version of the model had gone; call again"
            )

    def search(
        self, queries: Queries, k: int, mask_name: str, bits: Array | None, n_rows: int
    ) -> Neighbors | None:
        """None if the mask's bits must be sent."""
        with self._lock:
            if bits is not None:
                self._masks[mask_name] = Live(np.unpackbits(bits, count=n_rows))
            if (live := self._masks.get(mask_name)) is None and mask_name:
                return None
            if len(self._masks) > _MASKS_KEPT:
                self._masks.popitem(last=False)
        self._require_present(live.mask[self._gone] if live else self._gone != NO_ROW)
        return (
            self._index.search(queries, k, live) if self._index else Neighbors.none(len(queries), k)
        )

    def values_at(self, rows: Array) -> Array:
        self._require_present(np.isin(rows, self._gone))
        assert self._index
        return self._index.values_at(rows)

    def key_matrix(self, rows: Array, queries: Queries) -> Array:
        self._require_present(np.isin(rows, self._gone))
        assert self._index
        return self._index.key_matrix(queries, rows)


class ShardActor:
    def __init__(self, backend_name: str) -> None:
        with _loading:
            self._backend = _backends[backend_name] = _backends.get(backend_name) or open_backend(
                backend_name
            )
        self._held: dict[str, _Shard] = {}
        self._started: dict[object, float] = {}

    async def ping(self, dropped: list[str]) -> float:
        """Returns how long the oldest search has run."""
        for name in dropped:
            self._held.pop(name, None)
        return time.monotonic() - min(self._started.values(), default=time.monotonic())

    async def load(self, name: str, spec: ShardSpec) -> str:
        """Returns the name of the backend."""

        def shared() -> _Shard:
            space, rows = spec.space, spec.rows
            geometry = (
                space.metric.name,
                space.metric.degree,
                space.factors,
                space.code_factors,
                space.origin,
                space.shares,
            )
            key = tokenize(self._backend.name, spec.uri, spec.next_entry, geometry, vars(rows))
            with _loading:
                shard = _shards[key] = _shards.get(key) or _Shard(self._backend, spec)
            return shard

        self._held[name] = await asyncio.to_thread(shared)
        return self._backend.name

    async def ask(self, name: str, question: Callable[[_Shard], Any]) -> Any:
        self._started[call := object()] = time.monotonic()
        try:
            return await asyncio.to_thread(question, self._held[name])
        finally:
            del self._started[call]
