"""The asyncio client. Its methods are those of `Client` and `Model`, awaited."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, suppress
from itertools import chain
from typing import Any, Self, Unpack

import grpc

from . import requests
from .errors import AnswerTooLargeError, translated
from .requests import Batch, FitOptions, ModelRequests, QueryOptions, Settings
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo, one_or_list
from .tables import ColumnLike, TableLike
from .v1 import service_pb2 as pb
from .v1.service_pb2_grpc import NearVoteStub
from .wire import Array, read_array

AnyIterable = Iterable[Any] | AsyncIterable[Any]


async def _each(items: AnyIterable) -> AsyncIterator[Any]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


class AsyncClient:
    def __init__(self, address: str = requests.DEFAULT_ADDRESS, timeout: float | None = None) -> None:
        """Create it inside the event loop that will use it."""
        self._channel = grpc.aio.insecure_channel(address, requests.CHANNEL_OPTIONS)
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        self._timeout = timeout

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close(None)

    async def fit(
        self,
        name: str,
        X: TableLike,
        y: TableLike,
        *,
        ids: ColumnLike = None,
        attributes: TableLike = None,
        timeout: float | None = None,
        **options: Unpack[FitOptions],
    ) -> "AsyncModel":
        return await self.fit_stream(name, [Batch(X, y, ids, attributes)], timeout=timeout, **options)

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

    def _start(self, method: str, request: Any, timeout: float | None) -> Any:
        return getattr(self._stub, method)(request, timeout=self._timeout if timeout is None else timeout)

    async def _call(self, method: str, request: Any, timeout: float | None) -> Any:
        with translated():
            return await self._start(method, request, timeout)

    async def _upload(self, method: str, messages: AnyIterable, timeout: float | None) -> Any:
        call = self._start(method, None, timeout)
        try:
            with translated():
                await _write_all(call, messages)
                return await call
        finally:
            call.cancel()

    async def _exchange(self, method: str, messages: AnyIterable, timeout: float | None) -> AsyncGenerator[Any]:
        call = self._start(method, None, timeout)
        writer = asyncio.create_task(_write_all(call, messages))
        try:
            with translated():
                async for reply in call:
                    yield reply
        except asyncio.CancelledError:
            if writer.done() and not writer.cancelled():
                writer.result()  # If it failed, that is what cancelled the call.
            raise
        finally:
            writer.cancel()
            call.cancel()


async def _write_all(call: Any, messages: AnyIterable) -> None:
    """If `messages` fails, cancel the call."""
    try:
        async for message in _each(messages):
            if call.done():
                return
            with suppress(asyncio.InvalidStateError, grpc.RpcError):  # The call has ended, and will say why.
                await call.write(message)
        await call.done_writing()
    except Exception:
        call.cancel()
        raise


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
        replies = self._client._exchange(f"{method}Stream", chain([first], queries), timeout)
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
        window = asyncio.Semaphore(requests.STREAM_WINDOW - 1)

        async def queries() -> AsyncIterator[pb.Query]:
            async for batch in _each(batches):
                for query in self._requests.queries(batch, probabilities, neighbors, **options):
                    yield query
                await window.acquire()

        answers = []
        async with aclosing(self._client._exchange("PredictStream", queries(), timeout)) as replies:
            async for answer in replies:
                answers.append(answer)
                if answer.last:
                    window.release()
                    yield Decisions.gather(answers)
                    answers = []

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
        async with aclosing(self._client._exchange("Distances", messages, timeout)) as blocks:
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
        request_id: str | None = None,
        timeout: float | None = None,
    ) -> Receipt:
        return await self.upsert_stream([Batch(X, y, ids, attributes)], request_id=request_id, timeout=timeout)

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
