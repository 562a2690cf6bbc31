"""The asyncio client. Its methods are those of `Client` and `Model`, awaited."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from itertools import chain
from typing import Any, Self, Unpack

import grpc

from . import requests
from .arrays import ColumnLike
from .errors import AnswerTooLargeError, translated
from .requests import Batch, FitOptions, ModelRequests, QueryOptions, Settings
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo, one_or_list
from .streams import BatchCall, StreamCall
from .tables import TableLike
from .v1 import service_pb2 as pb
from .v1.service_pb2_grpc import NearVoteStub
from .wire import Array, read_array

AnyIterable = Iterable[Any] | AsyncIterable[Any]


@contextmanager
def _readable_from_threads(items: AnyIterable) -> Iterator[Iterable[Any]]:
    if not isinstance(items, AsyncIterable):
        yield items
        return
    loop, source, end = asyncio.get_running_loop(), aiter(items), object()
    waiting: list[Future[Any]] = []

    async def following() -> Any:
        return await anext(source, end)

    def read() -> Iterator[Any]:
        while True:
            waiting[:] = [asyncio.run_coroutine_threadsafe(following(), loop)]
            if (item := waiting[0].result()) is end:
                return
            yield item

    try:
        yield read()
    finally:
        for future in waiting:
            future.cancel()


class AsyncClient:
    def __init__(self, address: str = requests.DEFAULT_ADDRESS, timeout: float | None = None) -> None:
        """Create it inside the event loop that will use it."""
        self._channel = grpc.aio.insecure_channel(address, requests.CHANNEL_OPTIONS)
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        # In grpc.aio, a write that races with the server's error replaces that error with "Internal error
        # from Core". So streams of requests use the blocking API, each on a thread, off the event loop.
        self._blocking_channel = grpc.insecure_channel(address, requests.CHANNEL_OPTIONS)
        self._blocking_stub: Any = NearVoteStub(self._blocking_channel)  # type: ignore[no-untyped-call]
        self._timeout = timeout

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close(None)
        await asyncio.to_thread(self._blocking_channel.close)

    async def fit(
        self,
        name: str,
        X: TableLike,
        y: TableLike,
        *,
        ids: ColumnLike = None,
        attributes: TableLike = None,
        row_weights: ColumnLike = None,
        timeout: float | None = None,
        **options: Unpack[FitOptions],
    ) -> "AsyncModel":
        return await self.fit_stream(name, [Batch(X, y, ids, attributes, row_weights)], timeout=timeout, **options)

    async def fit_stream(
        self,
        name: str,
        batches: Iterable[Any],
        *,
        timeout: float | None = None,
        **options: Unpack[FitOptions],
    ) -> "AsyncModel":
        info = await self._upload("Fit", requests.fit(name, batches, options), timeout)
        return AsyncModel(self, ModelInfo.read(info))

    async def model(self, name: str, *, timeout: float | None = None) -> "AsyncModel":
        return AsyncModel(self, ModelInfo.read(await self._call("DescribeModel", requests.describe(name), timeout)))

    async def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        with translated():
            return [ModelInfo.read(info) async for info in self._start("ListModels", pb.ListModelsRequest(), timeout)]

    async def drop(self, name: str, *, request_id: str | None = None, timeout: float | None = None) -> None:
        await self._call("DropModel", requests.drop(name, request_id), timeout)

    async def info(self, *, timeout: float | None = None) -> ServerInfo:
        return ServerInfo.read(await self._call("GetServerInfo", pb.GetServerInfoRequest(), timeout))

    def _deadline(self, timeout: float | None) -> float | None:
        return self._timeout if timeout is None else timeout

    def _start(self, method: str, request: Any, timeout: float | None) -> Any:
        return getattr(self._stub, method)(request, timeout=self._deadline(timeout))

    async def _call(self, method: str, request: Any, timeout: float | None) -> Any:
        with translated():
            return await self._start(method, request, timeout)

    async def _stream(
        self, method: str, messages: Any, timeout: float | None, kind: Any = StreamCall
    ) -> AsyncGenerator[Any]:
        call = kind(getattr(self._blocking_stub, method), messages, self._deadline(timeout))
        replies, reader = call.replies(), ThreadPoolExecutor(1, "nearvote-stream")
        try:
            while (reply := await asyncio.wrap_future(reader.submit(next, replies, None))) is not None:
                yield reply
        finally:
            call.cancel()
            reader.submit(replies.close)
            reader.shutdown(wait=False)

    async def _upload(self, method: str, messages: Iterable[Any], timeout: float | None) -> Any:
        (reply,) = [reply async for reply in self._stream(method, messages, timeout)]
        return reply


class AsyncModel:
    def __init__(self, client: AsyncClient, info: ModelInfo) -> None:
        self._client, self._requests = client, ModelRequests(info)
        self.name = info.name

    async def info(self, *, timeout: float | None = None) -> ModelInfo:
        return ModelInfo.read(await self._client._call("DescribeModel", requests.describe(self.name), timeout))

    @property
    async def classes(self) -> Any:
        info = await self._client._call("DescribeModel", requests.describe(self.name, with_classes=True), None)
        return one_or_list([read_array(t.classes) for t in info.targets if t.HasField("classes")])

    async def decide(
        self,
        Q: TableLike,
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Decisions:
        return await self._ask("Predict", self._requests.queries(Q, probabilities, neighbors, **options), timeout)

    async def predict(self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]) -> Array:
        return (await self.decide(Q, timeout=timeout, **options)).checked().predictions

    async def predict_proba(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Any:
        return (await self.decide(Q, probabilities=True, timeout=timeout, **options)).checked().probabilities

    async def kneighbors(
        self,
        Q: TableLike,
        k: int | None = None,
        *,
        where: Any = None,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        found = await self._ask("Neighbors", self._requests.queries(Q, k=k, where=where, radius=radius), timeout)
        return found.checked(allow_no_neighbors=True).distances, found.ids

    async def _ask(self, method: str, queries: Iterator[pb.Query], timeout: float | None) -> Decisions:
        first = next(queries)
        if not first.more:
            with suppress(AnswerTooLargeError):
                return Decisions.gather([await self._client._call(method, first, timeout)])
        replies = self._client._stream(f"{method}Stream", chain([first], queries), timeout)
        return Decisions.gather([answer async for answer in replies])

    async def decide_stream(
        self,
        batches: AnyIterable,
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> AsyncGenerator[Decisions]:
        with _readable_from_threads(batches) as readable:
            queries = (self._requests.queries(batch, probabilities, neighbors, **options) for batch in readable)
            async with aclosing(self._client._stream("PredictStream", queries, timeout, BatchCall)) as results:
                async for decisions in results:
                    yield decisions

    async def predict_stream(
        self, batches: AnyIterable, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> AsyncGenerator[Array]:
        async with aclosing(self.decide_stream(batches, timeout=timeout, **options)) as results:
            async for decisions in results:
                yield decisions.checked().predictions

    async def distance_blocks(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> AsyncGenerator[DistanceBlock]:
        messages = self._requests.distances(*self._requests.table(Q), ids)
        async with aclosing(self._client._stream("Distances", messages, timeout)) as blocks:
            async for block in blocks:
                yield DistanceBlock.read(block)

    async def distances(self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None) -> Array:
        (table, n_rows), matrix = self._requests.table(Q), None
        async for block in self.distance_blocks(table, ids, timeout=timeout):
            matrix = block.paste(matrix, n_rows)
        assert matrix is not None
        return matrix

    async def upsert(
        self,
        X: TableLike,
        y: TableLike,
        ids: ColumnLike = None,
        *,
        attributes: TableLike = None,
        row_weights: ColumnLike = None,
        request_id: str | None = None,
        timeout: float | None = None,
    ) -> Receipt:
        return await self.upsert_stream(
            [Batch(X, y, ids, attributes, row_weights)], request_id=request_id, timeout=timeout
        )

    async def upsert_stream(
        self, batches: Iterable[Any], *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        return Receipt.read(await self._client._upload("Upsert", self._requests.upsert(batches, request_id), timeout))

    async def delete(self, ids: ColumnLike, *, request_id: str | None = None, timeout: float | None = None) -> Receipt:
        return Receipt.read(await self._client._upload("Delete", self._requests.delete(ids, request_id), timeout))

    async def configure(
        self,
        *,
        scale: str | None = None,
        request_id: str | None = None,
        timeout: float | None = None,
        **settings: Unpack[Settings],
    ) -> Receipt:
        request = self._requests.configure(scale, request_id, settings)
        return Receipt.read(await self._client._call("Configure", request, timeout))
