"""The `Transport` over blocking gRPC."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

import grpc

from ..errors import AnswerTooLargeError, UnavailableError, from_status
from ..queries import QueryBatch
from ..results import Decisions
from ..v1 import service_pb2 as pb
from ..v1.service_pb2_grpc import NearVoteStub
from .connection import Connection, method_path
from .streams import BatchCall, StreamCall

_UPLOAD_REPLIES: dict[str, Any] = {"Fit": pb.ModelInfo, "Upsert": pb.Receipt, "Delete": pb.Receipt}


class GrpcTransport:
    def __init__(self, connection: Connection, default_timeout: float | None) -> None:
        self._default_timeout = default_timeout
        self._metadata = connection.metadata
        self._is_open = True
        self._channel = connection.channel()
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        # A stream of one message is the same on the wire as a unary call, which needs no thread.
        self._short_uploads = {
            method: self._channel.unary_unary(method_path(method), _serialize, reply.FromString)
            for method, reply in _UPLOAD_REPLIES.items()
        }

    def close(self) -> None:
        self._is_open = False
        self._channel.close()

    def readable[T](self, items: Iterable[T]) -> AbstractContextManager[Iterable[T]]:
        return nullcontext(items)

    def call_options(self, timeout: float | None) -> dict[str, Any]:
        """Return the keyword arguments of a gRPC call."""
        if not self._is_open:
            raise UnavailableError("the client has been closed")
        if timeout is None:
            timeout = self._default_timeout
        return {"timeout": timeout, "metadata": self._metadata}

    def call(self, method: str, request: Any, timeout: float | None) -> Any:
        send = self._short_uploads.get(method) or getattr(self._stub, method)
        try:
            return send(request, **self.call_options(timeout))
        except grpc.RpcError as error:
            raise from_status(error) from None

    def upload(self, method: str, requests: Iterator[Any], timeout: float | None) -> Any:
        first = next(requests)
        if first.last:
            return self.call(method, first, timeout)
        (reply,) = self.stream(method, chain([first], requests), timeout)
        return reply

    def stream(self, method: str, requests: Any, timeout: float | None) -> Generator[Any]:
        yield from self.start_stream(method, requests, timeout).replies()

    def query(self, method: str, batch: QueryBatch, timeout: float | None) -> Decisions:
        messages = iter(batch)
        first = next(messages)
        if not first.more:
            try:
                return Decisions.gather([self.call(method, first, timeout)])
            except AnswerTooLargeError:
                pass
        answers = self.stream(f"{method}Stream", chain([first], messages), timeout)
        return Decisions.gather(list(answers))

    def query_stream(
        self, batches: Iterable[QueryBatch], timeout: float | None
    ) -> Generator[Decisions]:
        yield from self.start_query_stream(batches, timeout).replies()

    def start_stream(self, method: str, requests: Any, timeout: float | None) -> StreamCall:
        return StreamCall(getattr(self._stub, method), requests, self.call_options(timeout))

    def start_query_stream(self, batches: Iterable[QueryBatch], timeout: float | None) -> BatchCall:
        return BatchCall(self._stub.PredictStream, batches, self.call_options(timeout))


def _serialize(message: Any) -> Any:
    return message.SerializeToString()
