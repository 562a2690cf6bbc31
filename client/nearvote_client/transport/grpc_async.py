"""The methods of `Transport`, for asyncio.

In grpc.aio, a write that races with the server's error replaces that error with "Internal error
from Core". So streams use the blocking API, each on a thread, which also keeps the encoding of
their rows off the event loop.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from itertools import chain
from typing import Any

import grpc

from ..errors import AnswerTooLargeError, translated
from ..queries import QueryBatch
from ..results import Decisions
from ..v1.service_pb2_grpc import NearVoteStub
from .connection import Connection
from .grpc_sync import GrpcTransport
from .streams import StreamCall

type AnyIterable[T] = Iterable[T] | AsyncIterable[T]

_END: Any = object()


class AsyncGrpcTransport:
    def __init__(self, connection: Connection, default_timeout: float | None) -> None:
        self._channel = connection.channel(grpc.aio)
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        self._blocking = GrpcTransport(connection, default_timeout)

    async def close(self) -> None:
        await self._channel.close(None)
        await asyncio.to_thread(self._blocking.close)

    @contextmanager
    def readable[T](self, items: AnyIterable[T]) -> Iterator[Iterable[T]]:
        """Let a stream's thread iterate over items that the event loop makes."""
        if not isinstance(items, AsyncIterable):
            yield items
            return
        loop = asyncio.get_running_loop()
        source = aiter(items)
        pending: Future[T] | None = None

        async def next_item() -> T:
            return await anext(source, _END)

        def read() -> Iterator[T]:
            nonlocal pending
            while True:
                pending = asyncio.run_coroutine_threadsafe(next_item(), loop)
                item = pending.result()
                if item is _END:
                    return
                yield item

        try:
            yield read()
        finally:
            if pending:
                pending.cancel()

    async def call(self, method: str, request: Any, timeout: float | None) -> Any:
        with translated():
            send = getattr(self._stub, method)
            return await send(request, **self._blocking.call_options(timeout))

    async def upload(self, method: str, requests: Iterator[Any], timeout: float | None) -> Any:
        (reply,) = [reply async for reply in self.stream(method, requests, timeout)]
        return reply

    async def stream(
        self, method: str, requests: Any, timeout: float | None
    ) -> AsyncGenerator[Any]:
        call = self._blocking.start_stream(method, requests, timeout)
        async with aclosing(_replies(call)) as replies:
            async for reply in replies:
                yield reply

    async def query(self, method: str, batch: QueryBatch, timeout: float | None) -> Decisions:
        messages = iter(batch)
        first = next(messages)
        if not first.more:
            with suppress(AnswerTooLargeError):
                return Decisions.gather([await self.call(method, first, timeout)])
        answers = self.stream(f"{method}Stream", chain([first], messages), timeout)
        return Decisions.gather([answer async for answer in answers])

    async def query_stream(
        self, batches: Iterable[QueryBatch], timeout: float | None
    ) -> AsyncGenerator[Decisions]:
        call = self._blocking.start_query_stream(batches, timeout)
        async with aclosing(_replies(call)) as results:
            async for decisions in results:
                yield decisions


async def _replies(call: StreamCall) -> AsyncGenerator[Any]:
    """Read a blocking call's replies on a thread of its own."""
    replies = call.replies()
    reader = ThreadPoolExecutor(1, "nearvote-stream")
    try:
        while True:
            reply = await asyncio.wrap_future(reader.submit(next, replies, _END))
            if reply is _END:
                return
            yield reply
    finally:
        call.cancel()
        reader.submit(replies.close)
        reader.shutdown(wait=False)
