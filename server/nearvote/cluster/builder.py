"""Which segments are sharded. A write stays on the front, so it needs no worker, until enough rows have gathered."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import distributed

from nearvote_client.errors import UnavailableError
from nearvote_kernels import Index, Rows, Space, open_backend

from ..snapshot.segment import Part, Segment, SegmentBuilder
from ..storage.records import LogPoint
from .index import ShardedIndex
from .workers import Workers

FRONT_BYTES = 16 << 20
"""A segment with fewer bytes of values than this is searched sooner on the front than through Dask."""
PATIENCE_SECONDS = 10.0

Connect = Callable[[], AbstractContextManager[Any]]


def connecting_to(cluster: Any) -> Connect:
    """`cluster` is a scheduler's address, or a Dask cluster. TLS settings come from Dask's own configuration."""

    @contextmanager
    def connect() -> Iterator[Any]:
        try:
            client = distributed.Client(cluster, direct_to_workers=True, name="nearvote")  # type: ignore[no-untyped-call]
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UnavailableError(
                f"cannot reach the Dask scheduler at {cluster}: {error}"
            ) from None
        with client:
            yield client

    return connect


class ClusterBuilder(SegmentBuilder):
    def __init__(
        self,
        connect: Connect,
        backend_name: str,
        memory_bytes: int | None = None,
        spool: Path | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        """`backend_name` is for the workers. The front keeps off the GPU."""
        super().__init__(open_backend("faiss" if backend_name == "faiss" else "cpu"), memory_bytes)
        self.spool, self._closing = spool or Path(tempfile.gettempdir()), threading.Event()
        self._indexes, self._lock = weakref.WeakSet[ShardedIndex](), threading.Lock()
        with ExitStack() as cleanup:
            clients = cleanup.enter_context(ExitStack())
            self._workers = Workers(
                lambda: clients.enter_context(connect()), backend_name, patience
            )
            cleanup.callback(self._workers.close)
            self._workers.wait_for_all()
            self.cleanup = cleanup.pop_all()
        threading.Thread(target=self._keep_mending, name="nearvote-shards", daemon=True).start()

    @property
    def description(self) -> str:
        return f"a Dask cluster of {len(self._workers.alive())}"

    def build(self, parts: list[Part], space: Space, point: LogPoint | None = None) -> Segment:
        is_here = all(part.rows.values.shape[1] == space.n_values for part in parts)
        if point is None or (
            is_here and _bytes_of(parts[0].rows, sum(map(len, parts))) < FRONT_BYTES
        ):
            return super().build(parts, space)

        def shard(rows: Rows) -> Index:
            index = ShardedIndex(rows, space, point, self._workers)
            with self._lock:
                self._indexes.add(index)
            return index

        return self._assemble(
            [replace(part, rows=_without_values(part.rows)) for part in parts], shard, 0
        )

    def is_misplaced(self, segment: Segment) -> bool:
        return (
            not isinstance(segment.index, ShardedIndex)
            and _bytes_of(segment.rows, segment.n_live) >= FRONT_BYTES
        )

    def _keep_mending(self) -> None:
        while not self._closing.wait(0.1):
            with self._lock:
                indexes = list(self._indexes)
            while indexes:
                indexes.pop().mend()

    def close(self) -> None:
        self._closing.set()
        self.cleanup.close()


def _bytes_of(like: Rows, n_rows: int) -> int:
    return n_rows * int(like.values[0].nbytes + like.codes[0].nbytes)


def _without_values(rows: Rows) -> Rows:
    return Rows(rows.values[:, :0].copy(), rows.codes, rows.sequence, rows.tags)
