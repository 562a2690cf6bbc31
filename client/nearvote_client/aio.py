"""The asyncio client. Its methods are those of `Client` and `Model`, awaited."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from itertools import chain
from typing import Any, Self, Unpack

import grpc

from . import requests
from .arrays import ColumnLike
from .errors import AnswerTooLargeError, translated
from .explanations import Explanation, explanations_of
from .options import (
    Batch,
    ConfigureOptions,
    EvaluateOptions,
    FitOptions,
    QueryOptions,
    Settings,
    Stored,
    TuneOptions,
)
from .reports import Collector, Evaluation, StoredRows, Tuning
from .requests import ModelRequests
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo, one_or_list
from .tables import TableLike
from .transport.connection import DEFAULT_ADDRESS, Connection, ConnectionOptions
from .transport.streams import BatchCall, StreamCall
from .v1 import service_pb2 as pb
from .v1.service_pb2_grpc import NearVoteStub
from .wire import Array, Table, read_array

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
    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        timeout: float | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        """Create it inside the event loop that will use it."""
        connection = Connection(address, **options)
        self._channel = connection.channel(grpc.aio)
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        # In grpc.aio, a write that races with the server's error replaces that error with "Internal error
        # from Core". So streams of requests use the blocking API, each on a thread, off the event loop.
        self._blocking_channel = connection.channel()
        self._blocking_stub: Any = NearVoteStub(self._blocking_channel)  # type: ignore[no-untyped-call]
        self._timeout, self._metadata = timeout, connection.metadata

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
        return await self.fit_stream(
            name, [Batch(X, y, ids, attributes, row_weights)], timeout=timeout, **options
        )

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
        return AsyncModel(
            self,
            ModelInfo.read(await self._call("DescribeModel", requests.describe(name), timeout)),
        )

    async def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        with translated():
            return [
                ModelInfo.read(info)
                async for info in self._start("ListModels", pb.ListModelsRequest(), timeout)
            ]

    async def drop(
        self, name: str, *, request_id: str | None = None, timeout: float | None = None
    ) -> None:
        await self._call("DropModel", requests.drop(name, request_id), timeout)

    async def info(self, *, timeout: float | None = None) -> ServerInfo:
        return ServerInfo.read(
            await self._call("GetServerInfo", pb.GetServerInfoRequest(), timeout)
        )

    def _terms(self, timeout: float | None) -> dict[str, Any]:
        return {
            "timeout": self._timeout if timeout is None else timeout,
            "metadata": self._metadata,
        }

    def _start(self, method: str, request: Any, timeout: float | None) -> Any:
        return getattr(self._stub, method)(request, **self._terms(timeout))

    async def _call(self, method: str, request: Any, timeout: float | None) -> Any:
        with translated():
            return await self._start(method, request, timeout)

    async def _stream(
        self, method: str, messages: Any, timeout: float | None, kind: Any = StreamCall
    ) -> AsyncGenerator[Any]:
        call = kind(getattr(self._blocking_stub, method), messages, **self._terms(timeout))
        replies, reader = call.replies(), ThreadPoolExecutor(1, "nearvote-stream")
        try:
            while (
                reply := await asyncio.wrap_future(reader.submit(next, replies, None))
            ) is not None:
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
        return ModelInfo.read(
            await self._client._call("DescribeModel", requests.describe(self.name), timeout)
        )

    @property
    async def classes(self) -> Any:
        info = await self._client._call(
            "DescribeModel", requests.describe(self.name, with_classes=True), None
        )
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
        return await self._ask(
            "Predict",
            self._requests.queries(
                Q, dict(options, probabilities=probabilities, neighbors=neighbors)
            ),
            timeout,
        )

    async def predict(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Array:
        return (await self.decide(Q, timeout=timeout, **options)).checked().predictions

    async def predict_proba(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Any:
        return (
            (await self.decide(Q, probabilities=True, timeout=timeout, **options))
            .checked()
            .probabilities
        )

    async def kneighbors(
        self,
        Q: TableLike,
        k: int | None = None,
        *,
        where: Any = None,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        found = await self._ask(
            "Neighbors",
            self._requests.queries(Q, {"k": k, "where": where, "radius": radius}),
            timeout,
        )
        return found.checked(allow_no_neighbors=True).distances, found.ids

    async def predict_quantiles(
        self,
        Q: TableLike,
        quantiles: Sequence[float],
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        return (
            (await self.decide(Q, quantiles=quantiles, timeout=timeout, **options))
            .checked()
            .quantiles
        )

    async def predict_interval(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        return (
            (await self.decide(Q, coverage=coverage, timeout=timeout, **options))
            .checked()
            .intervals
        )

    async def predict_set(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        return (await self.decide(Q, coverage=coverage, timeout=timeout, **options)).checked().sets

    async def novelty(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[Settings]
    ) -> Array:
        return (await self.decide(Q, novelty=True, timeout=timeout, **options)).checked().novelty

    async def explain(
        self,
        Q: TableLike,
        *,
        target: str | None = None,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> list[Explanation]:
        queries = self._requests.queries(Q, dict(options, explain=target or ""))
        return explanations_of(await self._ask("Predict", queries, timeout), target)

    async def more_like(
        self,
        ids: ColumnLike,
        k: int | None = None,
        *,
        where: Any = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        return await self.kneighbors(Stored(ids), k, where=where, timeout=timeout)

    async def tune(self, *, timeout: float | None = None, **options: Unpack[TuneOptions]) -> Tuning:
        return Tuning.read(
            await self._assess(
                "Tune", self._requests.tune(options), options.get("progress"), timeout
            )
        )

    async def evaluate(
        self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        messages = self._requests.assess(options, {})
        return Evaluation.read(
            await self._assess("Evaluate", messages, options.get("progress"), timeout)
        )

    async def audit(
        self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]
    ) -> Table:
        options.setdefault("sample", 0)
        return (await self.evaluate(timeout=timeout, **options)).contradicted

    async def _assess(
        self, method: str, messages: Any, progress: Any, timeout: float | None
    ) -> Collector:
        collector = Collector(progress)
        async with aclosing(self._client._stream(method, messages, timeout)) as replies:
            async for reply in replies:
                collector.add(reply)
        return collector

    async def rows(
        self,
        ids: ColumnLike = None,
        *,
        sample: int = 0,
        seed: int = 0,
        timeout: float | None = None,
    ) -> StoredRows:
        with translated():
            return StoredRows.gather(
                [
                    m
                    async for m in self._client._start(
                        "GetRows", self._requests.rows(ids, sample, seed), timeout
                    )
                ]
            )

    async def _ask(
        self, method: str, queries: Iterator[pb.Query], timeout: float | None
    ) -> Decisions:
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
            queries = (
                self._requests.queries(
                    batch, dict(options, probabilities=probabilities, neighbors=neighbors)
                )
                for batch in readable
            )
            async with aclosing(
                self._client._stream("PredictStream", queries, timeout, BatchCall)
            ) as results:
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

    async def distances(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> Array:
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
        return Receipt.read(
            await self._client._upload(
                "Upsert", self._requests.upsert(batches, request_id), timeout
            )
        )

    async def delete(
        self, ids: ColumnLike, *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        return Receipt.read(
            await self._client._upload("Delete", self._requests.delete(ids, request_id), timeout)
        )

    async def configure(
        self,
        *,
        request_id: str | None = None,
        timeout: float | None = None,
        **options: Unpack[ConfigureOptions],
    ) -> Receipt:
        request = self._requests.configure(request_id, options)
        return Receipt.read(await self._client._call("Configure", request, timeout))
