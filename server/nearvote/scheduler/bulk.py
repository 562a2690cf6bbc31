"""The bulk lane: large calls and long jobs run in slices, and give way to small calls."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nearvote_client.errors import ResourceError
from nearvote_kernels import Queries

from ..snapshot.snapshot import Search, SearchResult, Snapshot
from .context import Clock, RequestContext
from .queue import FairQueue, Waiter

MAX_BULK_BYTES = 256 << 20

_SLICE_SECONDS = 0.3
_FEWEST_ROWS = 16
_TRIAL_ROWS = 256
"""The first slice on a model whose speed is not known yet."""
_MOST_FIRST_ROWS = 4096
"""A job's first slice stays small, since its k or its filters may be slower than the last job's."""
_HOLD_BACK = 4
"""While small calls keep coming, a slice waits up to this many times as long as the last took."""
_HOLD_BACK_POLL_SECONDS = 0.001
_ROOM_POLL_SECONDS = 0.01


@dataclass
class SliceSize:
    """How many query rows one model lately searched in the time of a slice."""

    rows: int = _TRIAL_ROWS


class BulkLane:
    """Runs one slice at a time, and bounds the bytes of the calls that are under way."""

    def __init__(self, clock: Clock, must_give_way: Callable[[], bool]) -> None:
        self.queue = FairQueue[Waiter]()
        self._clock = clock
        self._must_give_way = must_give_way
        self._lock = threading.Lock()
        self._n_bytes = 0

    @contextmanager
    def room_for(self, n_bytes: int, context: RequestContext) -> Iterator[None]:
        """Hold some of the lane's bytes. A call that is alone in the lane may have any size.

        A stream waits for room, which slows its sender. A unary call is refused.
        """
        while not self._reserve(n_bytes):
            if not context.can_wait:
                raise ResourceError("the server is overloaded with large calls")
            context.check(self._clock)
            self._clock.sleep(_ROOM_POLL_SECONDS)
        try:
            yield
        finally:
            with self._lock:
                self._n_bytes -= n_bytes

    def _reserve(self, n_bytes: int) -> bool:
        with self._lock:
            if self._n_bytes and self._n_bytes + n_bytes > MAX_BULK_BYTES:
                return False
            self._n_bytes += n_bytes
            return True

    def run[T](
        self, model: Hashable, context: RequestContext, patience: float, work: Callable[[], T]
    ) -> tuple[T, float]:
        """Do one slice of work in the model's turn, and return its outcome and its seconds.

        It first gives way to small calls, for at most `patience` seconds.
        """
        clock = self._clock
        self.queue.wait(Waiter(model))
        try:
            until = clock.now() + patience
            while self._must_give_way() and clock.now() < until:
                clock.sleep(_HOLD_BACK_POLL_SECONDS)
            context.check(clock)
            start = clock.now()
            outcome = work()
            return outcome, clock.now() - start
        finally:
            self.queue.leave(model, [])


class BulkJob:
    """The slices of one call. It stops within a slice of the call's end."""

    def __init__(
        self,
        lane: BulkLane,
        model: Hashable,
        context: RequestContext,
        search: Search,
        known_size: SliceSize,
    ) -> None:
        self._lane = lane
        self._model = model
        self._context = context
        self._search = search
        self._known_size = known_size
        self._slice_rows = min(known_size.rows, _MOST_FIRST_ROWS)
        self._last_seconds = 0.0

    def run[T](self, work: Callable[[], T]) -> T:
        """Do some work that is short enough to be one slice."""
        patience = _HOLD_BACK * self._last_seconds
        outcome, self._last_seconds = self._lane.run(self._model, self._context, patience, work)
        return outcome

    def search(self, snapshot: Snapshot, queries: Queries, k: int) -> SearchResult:
        """Search as `Snapshot.search` does, in slices that each take about `_SLICE_SECONDS`."""
        parts: list[SearchResult] = []
        n_done = 0
        while n_done < len(queries) or not parts:
            n_left = len(queries) - n_done
            # A short remainder joins the slice before it.
            n_rows = n_left if n_left < 1.5 * self._slice_rows else self._slice_rows
            parts.append(self._search_slice(snapshot, queries[n_done : n_done + n_rows], k))
            n_done += n_rows
        return SearchResult.concatenate(parts, axis=0)

    def _search_slice(self, snapshot: Snapshot, queries: Queries, k: int) -> SearchResult:
        found = self.run(lambda: self._search(snapshot, queries, k))
        rows_per_second = len(queries) / (self._last_seconds + 1e-6)
        self._slice_rows = max(_FEWEST_ROWS, int(rows_per_second * _SLICE_SECONDS))
        self._known_size.rows = self._slice_rows
        return found
