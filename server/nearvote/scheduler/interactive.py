"""Decides when each search runs. A batch is whatever gathered while the last one ran, so a quiet server adds no wait.

There are two lanes, which run side by side. Small calls share batches in one. Large calls and long
jobs take the other in slices, and hold back while the first is busy. In each, models take turns.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from nearvote_client.errors import ResourceError
from nearvote_kernels import Queries

from ..model.model import Model
from ..query.batch import Asked, answer_together
from ..query.pipeline import Inquiry, cells_per_row, checked_settings
from ..query.request import Request, Result
from ..snapshot.snapshot import Search, SearchResult, Snapshot
from .context import RequestContext
from .metrics import Metrics
from .queue import FairQueue, Waiter

MAX_WAITING_ROWS = 8192
MAX_BULK_BYTES = 256 << 20

_SMALL_ROWS, _SMALL_CELLS = 64, 1 << 15
_BATCH_SECONDS, _BATCH_ROWS = 0.05, (16, 512)
_SLICE_SECONDS, _FIRST_SLICE = 0.3, (256, 4096)
_HOLD_BACK = 4
"""While small calls keep coming, a slice waits up to this many times as long as the last one took."""
_CAUTION = 2.0
"""The estimate leaves out gRPC's own queues, in both directions, and under load they take nearly as long."""
_PAUSE_SECONDS, _MOST_PAUSES = 0.0003, 16


class _Ticket(Waiter):
    def __init__(
        self, model: Model, snapshot: Snapshot, asked: Asked, call: RequestContext, cost: float
    ) -> None:
        super().__init__(model)
        self.snapshot, self.asked, self.call, self.cost = snapshot, asked, call, cost
        self.n_rows = max(1, asked.question.n_rows)
        self.outcome: Result | Exception = ResourceError("the call was not served")


@dataclass
class _Pace:
    """Decaying sums over a model's latest batches."""

    seconds: float = 0.0
    rows: float = 1e-9
    calls: float = 1.0
    """The most in a batch."""
    slice_rows: int = _FIRST_SLICE[0]


class Scheduler:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._small, self._bulk = metrics, FairQueue[_Ticket](), FairQueue[Waiter]()
        self._paces: WeakKeyDictionary[Model, _Pace] = WeakKeyDictionary()
        self._lock = threading.Lock()
        self._waiting_rows, self._waiting_seconds, self._busy_until, self._bulk_bytes = (
            0,
            0.0,
            0.0,
            0,
        )
        metrics.waiting.labels("interactive").set_function(lambda: self._small.n_waiting)
        metrics.waiting.labels("bulk").set_function(lambda: self._bulk.n_waiting)

    def answers(
        self, model: Model, snapshot: Snapshot, question: Request, call: RequestContext
    ) -> Iterator[Result]:
        settings, calibration = checked_settings(snapshot, question), None
        if question.options.need_calibration:
            calibration = model.calibrations.get(
                snapshot,
                settings,
                self.bulk_search(model, call),
                self.bulk_search(model, RequestContext()),
            )
        n_rows = question.n_rows
        if (
            n_rows <= _SMALL_ROWS
            and n_rows * cells_per_row(snapshot, question.options, settings.k) <= _SMALL_CELLS
        ):
            yield self._share_a_batch(model, snapshot, Asked(question, calibration), call)
            return
        with self._room_for(8 * n_rows * len(snapshot.definition.space.shares), call):
            yield from Inquiry(snapshot, question, calibration).answers(
                self.bulk_search(model, call)
            )

    def _search(self, snapshot: Snapshot, queries: Queries, k: int) -> SearchResult:
        self._metrics.searched.inc(len(queries))
        return snapshot.search(queries, k, self._metrics.verified.inc)

    def _pace_of(self, model: Model) -> _Pace:
        return self._paces.get(model) or self._paces.setdefault(model, _Pace())

    def _share_a_batch(
        self, model: Model, snapshot: Snapshot, asked: Asked, call: RequestContext
    ) -> Result:
        pace = self._pace_of(model)
        row_seconds = pace.seconds / pace.rows
        ticket = _Ticket(model, snapshot, asked, call, row_seconds * asked.question.n_rows)
        self._admit(ticket)
        if self._small.wait(ticket):
            self._let_callers_in(pace)
            room = (
                min(max(_BATCH_SECONDS / (row_seconds or 1), _BATCH_ROWS[0]), _BATCH_ROWS[1])
                - ticket.n_rows
            )

            def has_room(other: _Ticket) -> bool:
                nonlocal room
                room -= other.n_rows
                return room >= 0

            others = self._small.take(model, has_room)
            try:
                self._run([ticket, *others], pace)
            finally:
                self._small.leave(model, others)
        if isinstance(outcome := ticket.outcome, Exception):
            del ticket  # Otherwise the error's traceback and the ticket would keep each other, and the snapshot.
            raise outcome
        return outcome

    def _let_callers_in(self, pace: _Pace) -> None:
        """Under load, calls that have arrived wait for the GIL, and would miss this batch. So stand aside for them."""
        counts = [-1, -1]
        while len(counts) < _MOST_PAUSES and self._waiting_seconds < _BATCH_SECONDS / 2:
            counts.append(self._small.n_waiting)
            if not counts[-3] < counts[-1] < round(pace.calls) - 1:
                return
            time.sleep(_PAUSE_SECONDS)

    def check_room(self, call: RequestContext, cost: float = 0, n_rows: int = 1) -> None:
        """Refuse at once what would only wait and then miss its deadline."""
        if self._small.is_taken:
            now = time.monotonic()
            joining_later = min(self._waiting_seconds, _BATCH_SECONDS / 2)
            wait = max(0.0, self._busy_until - now) + self._waiting_seconds + cost + joining_later
            if (
                now + _CAUTION * wait > call.deadline
                or self._waiting_rows + n_rows > MAX_WAITING_ROWS
            ):
                raise ResourceError(
                    f"the server is overloaded: a call would wait about {wait * 1000:,.0f} ms"
                )

    def _admit(self, ticket: _Ticket) -> None:
        with self._lock:
            self.check_room(ticket.call, ticket.cost, ticket.n_rows)
            self._waiting_rows += ticket.n_rows
            self._waiting_seconds += ticket.cost

    def _run(self, tickets: list[_Ticket], pace: _Pace) -> None:
        start, cost = time.monotonic(), sum(ticket.cost for ticket in tickets)
        with self._lock:
            self._waiting_rows -= sum(ticket.n_rows for ticket in tickets)
            self._waiting_seconds = self._waiting_seconds - cost if self._waiting_rows else 0.0
            self._busy_until = start + cost
        by_snapshot: dict[Snapshot, list[_Ticket]] = {}
        for ticket in tickets:
            try:
                ticket.call.check()
                by_snapshot.setdefault(ticket.snapshot, []).append(ticket)
            except Exception as error:
                ticket.outcome = error.with_traceback(None)
        n_rows = 0
        for snapshot, sharing in by_snapshot.items():
            try:
                outcomes = answer_together(
                    snapshot, [ticket.asked for ticket in sharing], self._search
                )
            except Exception as error:  # The search itself has failed.
                outcomes = [error] * len(sharing)
            for ticket, outcome in zip(sharing, outcomes, strict=True):
                ticket.outcome, n_rows = outcome, n_rows + ticket.n_rows
        self._busy_until = end = time.monotonic()
        if n_rows:
            pace.seconds, pace.rows = 0.75 * pace.seconds + end - start, 0.75 * pace.rows + n_rows
            pace.calls = max(0.9 * pace.calls, len(tickets))
            self._metrics.batch_rows.observe(n_rows)

    @contextmanager
    def _room_for(self, n_bytes: int, call: RequestContext) -> Iterator[None]:
        """A stream waits for room, which slows its sender. A unary call is refused."""
        while True:
            with self._lock:
                if not self._bulk_bytes or self._bulk_bytes + n_bytes <= MAX_BULK_BYTES:
                    self._bulk_bytes += n_bytes
                    break
            if not call.is_stream:
                raise ResourceError("the server is overloaded with large calls")
            call.check()
            time.sleep(0.01)
        try:
            yield
        finally:
            with self._lock:
                self._bulk_bytes -= n_bytes

    def bulk_search(self, model: Model | str, call: RequestContext) -> Search:
        """A search in the bulk lane, which stops soon after the call does. A fit gives its name as the model."""
        pace = _Pace() if isinstance(model, str) else self._pace_of(model)
        size, last_seconds = min(pace.slice_rows, _FIRST_SLICE[1]), 0.0

        def search(snapshot: Snapshot, queries: Queries, k: int) -> SearchResult:
            nonlocal size, last_seconds
            parts, done = list[SearchResult](), 0
            while done < len(queries) or not parts:
                rest = len(queries) - done
                piece = queries[done : done + (rest if rest < 1.5 * size else size)]
                self._bulk.wait(Waiter(model))
                try:
                    until = time.monotonic() + _HOLD_BACK * last_seconds
                    while self._small.is_taken and time.monotonic() < until:
                        time.sleep(0.001)
                    call.check()
                    start = time.monotonic()
                    parts.append(self._search(snapshot, piece, k))
                    last_seconds = time.monotonic() - start
                finally:
                    self._bulk.leave(model, [])
                done += len(piece)
                pace.slice_rows = size = max(
                    _BATCH_ROWS[0], int(len(piece) * _SLICE_SECONDS / (last_seconds + 1e-6))
                )
            return (
                parts[0]
                if len(parts) == 1
                else SearchResult(*map(np.concatenate, zip(*parts, strict=True)))
            )

        return search
