"""Streaming gRPC calls. Both the blocking and the asyncio transport make them through here."""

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
    """A call that has begun.

    gRPC reads the requests on a thread of its own, and would swallow their errors. This hands
    them back to whoever reads the replies.
    """

    def __init__(self, method: Any, requests: Any, options: dict[str, Any]) -> None:
        """`requests` is one message or an iterator. `options` are gRPC's timeout and metadata."""
        self._started: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._is_upload = hasattr(method, "future")
        if isinstance(requests, Iterator):
            requests = self._read(requests)
        start = method.future if self._is_upload else method
        self._call = start(requests, **options)
        self._started.put(self._call)

    def _read(self, requests: Iterator[Any]) -> Iterator[Any]:
        try:
            yield from requests
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
            self._started.get().cancel()

    def replies(self) -> Generator[Any]:
        """Yield the replies, of which an upload has one. Closing this ends the call."""
        try:
            with translated():
                if self._is_upload:
                    yield self._call.result()
                else:
                    yield from self._call
        finally:
            self.cancel()
            if self._error is not None:
                raise self._error from None

    def cancel(self) -> None:
        self._call.cancel()


class BatchCall(StreamCall):
    """A stream of predictions. Its replies are one `Decisions` for each batch of queries."""

    def __init__(
        self, method: Any, batches: Iterable[Iterable[pb.Query]], options: dict[str, Any]
    ) -> None:
        self._window = threading.Semaphore(STREAM_WINDOW - 1)
        self._is_open = True
        super().__init__(method, self._queries(batches), options)

    def _queries(self, batches: Iterable[Iterable[pb.Query]]) -> Iterator[pb.Query]:
        for batch in batches:
            yield from batch
            self._window.acquire()
            if not self._is_open:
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
