"""Streams and events. Work stays queued until something waits for it, so a missing wait shows."""

import gc
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from .state import KernelError

# Polling must end, but a single look at a stream must not pass for a wait.
_POLLS_PER_WAIT = 20

_lock = threading.RLock()


@contextmanager
def exclusive() -> Iterator[None]:
    """Hold the card. The collector is off meanwhile, since freeing memory runs queued work."""
    with _lock:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


class Stream:
    def __init__(self, is_blocking: bool) -> None:
        self.is_blocking = is_blocking
        """Whether it takes turns with the default stream."""
        self.n_submitted = 0
        self.n_finished = 0
        self._queue: deque[Callable[[], object]] = deque()
        self._failure: str | None = None
        self._n_polls = 0

    def submit(self, work: Callable[[], object]) -> None:
        with exclusive():
            self._take_turn()
            self._append(work)

    def wait_for(self, event: "Event") -> None:
        if event.stream is not None:
            self.submit(partial(event.stream.synchronize, event.position))

    def synchronize(self, position: int | None = None) -> None:
        """Run the first `position` pieces of work, or all. Raise the first failure, once."""
        if not _busy and self._failure is None:
            return
        with exclusive():
            if position is None:
                self._take_turn()
                position = self.n_submitted
            self.run_until(position)
            failure = self._failure
            self._failure = None
            _failed.discard(self)
        if failure is not None:
            raise KernelError(failure)

    def has_reached(self, position: int) -> bool:
        if self.n_finished < position:
            self._n_polls += 1
            if self._n_polls % _POLLS_PER_WAIT:
                return False
            self.synchronize(position)
        return True

    def run_until(self, position: int) -> None:
        while self.n_finished < position:
            work = self._queue.popleft()
            try:
                # What follows a failure would only meet rubbish.
                if self._failure is None:
                    work()
            except KernelError as error:
                self._failure = str(error)
                _failed.add(self)
            finally:
                self.n_finished += 1
                if not self._queue:
                    _busy.pop(self, None)

    def _append(self, work: Callable[[], object]) -> None:
        self._queue.append(work)
        self.n_submitted += 1
        _busy[self] = None

    def _take_turn(self) -> None:
        """Make the default stream wait for the blocking streams, or one of them wait for it."""
        if not self.is_blocking:
            return
        for other in list(_busy):
            if other.is_blocking and other is not self and default_stream in (self, other):
                self._append(partial(other.synchronize, other.n_submitted))


class Event:
    def __init__(self) -> None:
        self.stream: Stream | None = None
        self.position = 0
        self.time = 0.0

    def record(self, stream: Stream) -> None:
        with exclusive():
            stream.submit(self._note_time)
            self.stream = stream
            self.position = stream.n_submitted

    def record_at_once(self) -> None:
        self.stream = None
        self._note_time()

    def synchronize(self) -> None:
        if self.stream is not None:
            self.stream.synchronize(self.position)

    def is_done(self) -> bool:
        return self.stream is None or self.stream.has_reached(self.position)

    def _note_time(self) -> None:
        self.time = time.perf_counter()


default_stream = Stream(is_blocking=True)
_busy: dict[Stream, None] = {}  # A set that keeps its order, so that runs repeat.
_failed: set[Stream] = set()


def is_idle() -> bool:
    return not _busy


def run_everything() -> None:
    """Run all the queued work. Each failure is kept for its own stream's next wait."""
    with exclusive():
        for stream in list(_busy):
            stream.run_until(stream.n_submitted)


def synchronize_device() -> None:
    with exclusive():
        run_everything()
        for stream in list(_failed):
            stream.synchronize()
