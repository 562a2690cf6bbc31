"""Calls that send a stream of requests. Both clients make them through here."""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from ..errors import translated
from ..results import Decisions
from ..v1 import service_pb2 as pb

STREAM_WINDOW = 8
"""How many batches `predict_stream` takes ahead of the one that it has last yielded."""


class StreamCall:
    """gRPC reads requests on a thread of its own, and would swallow their errors. This hands them back."""

    def __init__(self, method: Any, messages: Iterable[Any], **terms: Any) -> None:
        """`terms` are gRPC's `timeout` and `metadata`."""
        self._started: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._is_upload = hasattr(method, "future")
        self._call = (method.future if self._is_upload else method)(self._read(messages), **terms)
        self._started.put(self._call)

    def _read(self, messages: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from messages
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
            self._started.get().cancel()

    def replies(self) -> Generator[Any]:
        """One reply for an upload. Closing this ends the call."""
        try:
            with translated():
                yield from [self._call.result()] if self._is_upload else self._call
        finally:
            self.cancel()
            if self._error is not None:
                raise self._error from None

    def cancel(self) -> None:
        self._call.cancel()


class BatchCall(StreamCall):
    """A stream of predictions: the replies are one `Decisions` for each batch of queries."""

    def __init__(self, method: Any, batches: Iterable[Iterable[pb.Query]], **terms: Any) -> None:
        self._window, self._is_open = threading.Semaphore(STREAM_WINDOW - 1), True
        super().__init__(method, self._queries(batches), **terms)

    def _queries(self, batches: Iterable[Iterable[pb.Query]]) -> Iterator[pb.Query]:
        for batch in batches:
            yield from batch
            if not (self._window.acquire() and self._is_open):
                return

    def replies(self) -> Generator[Decisions]:
        answers = []
        for answer in super().replies():
            answers.append(answer)
            if answer.last:
                self._window.release()
                yield Decisions.gather(answers)
                answers = []

    def cancel(self) -> None:
        super().cancel()
        self._is_open = False
        self._window.release()
