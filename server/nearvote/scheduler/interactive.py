"""The scheduler, and its lane for small calls.

Each call has a thread. The thread whose turn it is also answers the calls that gathered while the
last batch ran. There is no timer, so a quiet server adds no wait.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from nearvote_client.errors import ResourceError
from nearvote_kernels import Queries

from ..model.model import Model
from ..query.batch import run_batch
from ..query.pipeline import run_query
from ..query.request import Request, Result
from ..snapshot.snapshot import SearchResult, Snapshot
from .bulk import BulkJob, BulkLane, SliceSize
from .context import Clock, RequestContext
from .metrics import Metrics
from .queue import FairQueue, Waiter

MAX_WAITING_ROWS = 8192

_SMALL_ROWS = 64
_SMALL_CELLS = 1 << 15
_BATCH_SECONDS = 0.05
_BATCH_ROWS = (16, 512)
"""The bounds on a batch's room, whatever its rows cost."""
_CAUTION = 2.0
"""An estimated wait leaves out the transport's own queues, which under load take nearly as long."""
_PAUSE_SECONDS = 0.0003
_MOST_PAUSES = 14


class _Ticket(Waiter):
    """A small request in the queue."""

    def __init__(
        self, model: Model, request: Request, context: RequestContext, seconds: float
    ) -> None:
        super().__init__(model)
        self.request = request
        self.context = context
        self.seconds = seconds
        """How long it is expected to take."""
        self.n_rows = max(1, request.n_rows)
        self.outcome: Result | Exception = ResourceError("the call was not served")


@dataclass
class _History:
    """How one model's latest searches went. Older batches count for less and less."""

    seconds: float = 0.0
    rows: float = 1e-9
    most_calls: float = 1.0
    """In one batch."""
    slice_size: SliceSize = field(default_factory=SliceSize)

    def add_batch(self, seconds: float, n_rows: int, n_calls: int) -> None:
        self.seconds = 0.75 * self.seconds + seconds
        self.rows = 0.75 * self.rows + n_rows
        self.most_calls = max(0.9 * self.most_calls, n_calls)


class Scheduler:
    """Runs each request in the lane that suits its size."""

    def __init__(self, metrics: Metrics, clock: Clock | None = None) -> None:
        self.clock = clock or Clock()
        self._metrics = metrics
        self._queue = FairQueue[_Ticket]()
        self._bulk = BulkLane(self.clock, must_give_way=lambda: self._queue.is_taken)
        self._histories = WeakKeyDictionary[Model, _History]()
        self._lock = threading.Lock()
        self._waiting_rows = 0
        self._waiting_seconds = 0.0
        self._busy_until = 0.0
        metrics.waiting.labels("interactive").set_function(lambda: self._queue.n_waiting)
        metrics.waiting.labels("bulk").set_function(lambda: self._bulk.queue.n_waiting)

    def run(self, model: Model, request: Request, context: RequestContext) -> Iterator[Result]:
        """Answer a request to a model. A large one is answered in several blocks."""
        if request.options.needs_calibration:
            calibration = model.calibrations.get(
                request.snapshot,
                request.settings,
                search=self.bulk_job(model, context).search,
                background_search=self.bulk_job(model, RequestContext()).search,
            )
            request = replace(request, calibration=calibration)
        n_rows = request.n_rows
        if n_rows <= _SMALL_ROWS and n_rows * request.cells_per_row() <= _SMALL_CELLS:
            yield self._run_in_a_batch(model, request, context)
            return
        with self.bulk_room(request.snapshot, n_rows, context):
            yield from run_query(request, self.bulk_job(model, context).search)

    def bulk_job(self, model: Model | str, context: RequestContext) -> BulkJob:
        """Start a job in the bulk lane. A fit has no model yet, so it gives the name instead."""
        size = SliceSize() if isinstance(model, str) else self._history(model).slice_size
        return BulkJob(self._bulk, model, context, self._search, size)

    def bulk_room(
        self, snapshot: Snapshot, n_rows: int, context: RequestContext
    ) -> AbstractContextManager[None]:
        """Hold room in the bulk lane for this many encoded query rows."""
        return self._bulk.room_for(8 * n_rows * len(snapshot.definition.space.shares), context)

    def check_room(self, context: RequestContext, seconds: float = 0, n_rows: int = 1) -> None:
        """Refuse at once a small call that would only wait and then miss its deadline."""
        if not self._queue.is_taken:
            return
        now = self.clock.now()
        running = max(0.0, self._busy_until - now)
        joining_later = min(self._waiting_seconds, _BATCH_SECONDS / 2)
        wait = running + self._waiting_seconds + seconds + joining_later
        would_be_late = now + _CAUTION * wait > context.deadline
        if would_be_late or self._waiting_rows + n_rows > MAX_WAITING_ROWS:
            raise ResourceError(
                f"the server is overloaded: a call would wait about {wait * 1000:,.0f} ms"
            )

    def _search(self, snapshot: Snapshot, queries: Queries, k: int) -> SearchResult:
        self._metrics.searched.inc(len(queries))
        return snapshot.search(queries, k, self._metrics.verified.inc)

    def _history(self, model: Model) -> _History:
        return self._histories.get(model) or self._histories.setdefault(model, _History())

    def _run_in_a_batch(self, model: Model, request: Request, context: RequestContext) -> Result:
        history = self._history(model)
        row_seconds = history.seconds / history.rows
        ticket = _Ticket(model, request, context, row_seconds * request.n_rows)
        with self._lock:
            self.check_room(context, ticket.seconds, ticket.n_rows)
            self._waiting_rows += ticket.n_rows
            self._waiting_seconds += ticket.seconds

        if self._queue.wait(ticket):
            others: list[_Ticket] = []
            try:
                others = self._gather(ticket, row_seconds, history)
                self._serve([ticket, *others], history)
            finally:
                self._queue.leave(model, others)

        outcome = ticket.outcome
        if isinstance(outcome, Result):
            return outcome
        # The traceback holds this frame. With the error in it, they would keep the snapshot alive.
        del ticket
        try:
            raise outcome
        finally:
            del outcome

    def _gather(self, leader: _Ticket, row_seconds: float, history: _History) -> list[_Ticket]:
        """Take the waiting tickets of the leader's model that fit one batch with it."""
        self._let_callers_in(history)
        if not self._queue.n_waiting:
            return []
        fewest, most = _BATCH_ROWS
        room = min(max(_BATCH_SECONDS / (row_seconds or 1), fewest), most) - leader.n_rows

        def has_room(ticket: _Ticket) -> bool:
            nonlocal room
            room -= ticket.n_rows
            return room >= 0

        return self._queue.take(leader.model, has_room)

    def _let_callers_in(self, history: _History) -> None:
        """Stand aside while the queue grows towards the size of the latest batches.

        Under load, calls that have already arrived wait for the GIL, and would miss this batch.
        """
        n_expected = round(history.most_calls) - 1
        two_pauses_ago = one_pause_ago = -1
        for _ in range(_MOST_PAUSES):
            n_waiting = self._queue.n_waiting
            is_growing = two_pauses_ago < n_waiting < n_expected
            if not is_growing or self._waiting_seconds >= _BATCH_SECONDS / 2:
                return
            two_pauses_ago = one_pause_ago
            one_pause_ago = n_waiting
            self.clock.sleep(_PAUSE_SECONDS)

    def _serve(self, tickets: list[_Ticket], history: _History) -> None:
        """Give each ticket its outcome."""
        start = self.clock.now()
        with self._lock:
            self._busy_until = start
            for ticket in tickets:
                self._busy_until += ticket.seconds
                self._waiting_seconds -= ticket.seconds
                self._waiting_rows -= ticket.n_rows
            if not self._waiting_rows:
                self._waiting_seconds = 0.0  # So that rounding errors do not add up.

        n_rows = 0
        by_snapshot: dict[Snapshot, list[_Ticket]] = {}
        for ticket in tickets:
            try:
                ticket.context.check(self.clock)
            except Exception as error:
                ticket.outcome = error.with_traceback(None)
            else:
                by_snapshot.setdefault(ticket.request.snapshot, []).append(ticket)
                n_rows += ticket.n_rows

        for batch in by_snapshot.values():
            try:
                outcomes = run_batch([ticket.request for ticket in batch], self._search)
            except Exception as error:  # The search itself has failed.
                outcomes = [error] * len(batch)
            for ticket, outcome in zip(batch, outcomes, strict=True):
                ticket.outcome = outcome

        self._busy_until = self.clock.now()
        if n_rows:
            history.add_batch(self._busy_until - start, n_rows, len(tickets))
            self._metrics.batch_rows.observe(n_rows)
