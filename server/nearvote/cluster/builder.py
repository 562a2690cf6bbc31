"""Which segments are sharded.

A write stays on the front until enough rows have gathered there, so it needs no worker.
"""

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
"""A segment with fewer bytes than this is searched sooner on the front than through Dask."""
PATIENCE_SECONDS = 10.0
"""A worker that is silent for this long is lost."""
_REPAIR_SECONDS = 0.1
"""How often each index is checked for lost shards."""

type Connect = Callable[[], AbstractContextManager[Any]]
"""Opens a Dask client."""


def connecting_to(cluster: Any) -> Connect:
    """Return a way to connect to `cluster`, which is a scheduler's address or a Dask cluster.

    TLS settings come from Dask's own configuration.
    """

    @contextmanager
    def connect() -> Iterator[Any]:
        try:
            client = distributed.Client(  # type: ignore[no-untyped-call]
                cluster, direct_to_workers=True, name="nearvote"
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UnavailableError(
                f"cannot reach the Dask scheduler at {cluster}: {error}"
            ) from None
        with client:
            yield client

    return connect


class ClusterBuilder(SegmentBuilder):
    """Builds small segments on the front, and spreads large ones over the workers.

    `backend_name` is for the workers. The front keeps off the GPU.
    """

    def __init__(
        self,
        connect: Connect,
        backend_name: str,
        memory_bytes: int | None = None,
        spool: Path | None = None,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        front_backend = open_backend("faiss" if backend_name == "faiss" else "cpu")
        super().__init__(front_backend, memory_bytes)
        self.spool = spool or Path(tempfile.gettempdir())
        self._closing = threading.Event()
        self._indexes = weakref.WeakSet[ShardedIndex]()
        self._indexes_lock = threading.Lock()
        with ExitStack() as cleanup:
            # These have a stack of their own, so that even a later one closes after the workers.
            clients = cleanup.enter_context(ExitStack())

            def open_client() -> Any:
                return clients.enter_context(connect())

            self._workers = Workers(open_client, backend_name, patience)
            cleanup.callback(self._workers.close)
            self._workers.wait_for_all()
            self._cleanup = cleanup.pop_all()
        threading.Thread(target=self._keep_repairing, name="nearvote-shards", daemon=True).start()

    @property
    def description(self) -> str:
        return f"a Dask cluster of {len(self._workers.alive())}"

    def build(self, parts: list[Part], space: Space, point: LogPoint | None = None) -> Segment:
        """Return a segment of the parts. It can be sharded only if the log has them at `point`."""
        if point is None or _belongs_on_front(parts, space):
            return super().build(parts, space)

        def make_index(rows: Rows) -> Index:
            index = ShardedIndex(rows, space, point, self._workers)
            with self._indexes_lock:
                self._indexes.add(index)
            return index

        bare_parts = [replace(part, rows=_without_values(part.rows)) for part in parts]
        return self._assemble(bare_parts, make_index, 0)

    def is_misplaced(self, segment: Segment) -> bool:
        """Say whether a segment on the front is large enough to be sharded."""
        if isinstance(segment.index, ShardedIndex):
            return False
        return segment.n_live * _row_bytes(segment.rows) >= FRONT_BYTES

    def _keep_repairing(self) -> None:
        while not self._closing.wait(_REPAIR_SECONDS):
            with self._indexes_lock:
                indexes = list(self._indexes)
            while indexes:  # A loop variable would keep the last index alive during the wait.
                indexes.pop().repair()

    def close(self) -> None:
        self._closing.set()
        self._cleanup.close()


def _belongs_on_front(parts: list[Part], space: Space) -> bool:
    """Say whether the front has the values of all the parts, and they are few."""
    has_values = all(part.rows.values.shape[1] == space.n_values for part in parts)
    n_rows = sum(len(part) for part in parts)
    return has_values and n_rows * _row_bytes(parts[0].rows) < FRONT_BYTES


def _row_bytes(rows: Rows) -> int:
    return int(rows.values[0].nbytes + rows.codes[0].nbytes)


def _without_values(rows: Rows) -> Rows:
    no_values = rows.values[:, :0].copy()  # A view would keep the values alive.
    return Rows(no_values, rows.codes, rows.sequence, rows.tags)
