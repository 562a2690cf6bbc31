"""The blocking client. One `Client` may be shared by any number of threads."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from typing import Any, Self, Unpack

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
from .transport.connection import DEFAULT_ADDRESS, Connection, ConnectionOptions, method_path
from .transport.streams import BatchCall, StreamCall
from .v1 import service_pb2 as pb
from .v1.service_pb2_grpc import NearVoteStub
from .wire import Array, Table, read_array


class Client:
    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        timeout: float | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        """`timeout`, in seconds, is the deadline of each call that does not give its own."""
        connection = Connection(address, **options)
        self._channel = connection.channel()
        self._stub: Any = NearVoteStub(self._channel)  # type: ignore[no-untyped-call]
        # A stream of one message is the same on the wire as a unary call, which needs no thread.
        self._short_uploads = {
            method: self._channel.unary_unary(
                method_path(method), lambda m: m.SerializeToString(), reply.FromString
            )
            for method, reply in (
                ("Fit", pb.ModelInfo),
                ("Upsert", pb.Receipt),
                ("Delete", pb.Receipt),
            )
        }
        self._timeout, self._metadata = timeout, connection.metadata

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def fit(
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
    ) -> "Model":
        """Create a model. `attributes` are columns for filters, which play no part in the distance."""
        return self.fit_stream(
            name, [Batch(X, y, ids, attributes, row_weights)], timeout=timeout, **options
        )

    def fit_stream(
        self,
        name: str,
        batches: Iterable[Any],
        *,
        timeout: float | None = None,
        **options: Unpack[FitOptions],
    ) -> "Model":
        """As `fit`, from batches of (X, y), which may go on with ids, attributes and row weights."""
        return Model(
            self, ModelInfo.read(self._upload("Fit", requests.fit(name, batches, options), timeout))
        )

    def model(self, name: str, *, timeout: float | None = None) -> "Model":
        return Model(
            self, ModelInfo.read(self._call("DescribeModel", requests.describe(name), timeout))
        )

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        with translated():
            return list(
                map(ModelInfo.read, self._call("ListModels", pb.ListModelsRequest(), timeout))
            )

    def drop(
        self, name: str, *, request_id: str | None = None, timeout: float | None = None
    ) -> None:
        self._call("DropModel", requests.drop(name, request_id), timeout)

    def info(self, *, timeout: float | None = None) -> ServerInfo:
        return ServerInfo.read(self._call("GetServerInfo", pb.GetServerInfoRequest(), timeout))

    def _terms(self, timeout: float | None) -> dict[str, Any]:
        return {
            "timeout": self._timeout if timeout is None else timeout,
            "metadata": self._metadata,
        }

    def _call(self, method: str, request: Any, timeout: float | None) -> Any:
        with translated():
            return getattr(self._stub, method)(request, **self._terms(timeout))

    def _stream(
        self, method: str, messages: Any, timeout: float | None, kind: Any = StreamCall
    ) -> Generator[Any]:
        yield from kind(getattr(self._stub, method), messages, **self._terms(timeout)).replies()

    def _upload(self, method: str, messages: Iterator[Any], timeout: float | None) -> Any:
        if (first := next(messages)).last:
            with translated():
                return self._short_uploads[method](first, **self._terms(timeout))
        (reply,) = self._stream(method, chain([first], messages), timeout)
        return reply


class Model:
    """A handle on a named model. Queries take the options of `QueryOptions`."""

    def __init__(self, client: Client, info: ModelInfo) -> None:
        self._client, self._requests = client, ModelRequests(info)
        self.name = info.name

    def info(self, *, timeout: float | None = None) -> ModelInfo:
        return ModelInfo.read(
            self._client._call("DescribeModel", requests.describe(self.name), timeout)
        )

    @property
    def classes(self) -> Any:
        """The classes in sorted order, or a list of those if several targets classify."""
        info = self._client._call(
            "DescribeModel", requests.describe(self.name, with_classes=True), None
        )
        return one_or_list([read_array(t.classes) for t in info.targets if t.HasField("classes")])

    def decide(
        self,
        Q: TableLike,
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Decisions:
        """Predictions with their ties and errors. A bad row does not raise."""
        return self._ask(
            "Predict",
            self._requests.queries(
                Q, dict(options, probabilities=probabilities, neighbors=neighbors)
            ),
            timeout,
        )

    def predict(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Array:
        return self.decide(Q, timeout=timeout, **options).checked().predictions

    def predict_proba(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Any:
        return (
            self.decide(Q, probabilities=True, timeout=timeout, **options).checked().probabilities
        )

    def kneighbors(
        self,
        Q: TableLike,
        k: int | None = None,
        *,
        where: Any = None,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """(distances, ids), nearest first. Where fewer than k rows qualify, the distances are infinite."""
        found = self._ask(
            "Neighbors",
            self._requests.queries(Q, {"k": k, "where": where, "radius": radius}),
            timeout,
        )
        return found.checked(allow_no_neighbors=True).distances, found.ids

    def predict_quantiles(
        self,
        Q: TableLike,
        quantiles: Sequence[float],
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """(rows, quantiles) of the neighbours' values."""
        return self.decide(Q, quantiles=quantiles, timeout=timeout, **options).checked().quantiles

    def predict_interval(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """(rows, 2): ranges that hold the true value this often."""
        return self.decide(Q, coverage=coverage, timeout=timeout, **options).checked().intervals

    def predict_set(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """For each row, a list of classes that holds the true one this often."""
        return self.decide(Q, coverage=coverage, timeout=timeout, **options).checked().sets

    def novelty(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[Settings]
    ) -> Array:
        """From 0 to 1: the share of training rows that lie nearer to their neighbours than each query does."""
        return self.decide(Q, novelty=True, timeout=timeout, **options).checked().novelty

    def explain(
        self,
        Q: TableLike,
        *,
        target: str | None = None,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> list[Explanation]:
        queries = self._requests.queries(Q, dict(options, explain=target or ""))
        return explanations_of(self._ask("Predict", queries, timeout), target)

    def more_like(
        self,
        ids: ColumnLike,
        k: int | None = None,
        *,
        where: Any = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """`kneighbors` of stored rows, each without itself."""
        return self.kneighbors(Stored(ids), k, where=where, timeout=timeout)

    def tune(self, *, timeout: float | None = None, **options: Unpack[TuneOptions]) -> Tuning:
        """Score settings on the model's own rows. It changes nothing: pass the best to `configure`."""
        return Tuning.read(
            self._assess("Tune", self._requests.tune(options), options.get("progress"), timeout)
        )

    def evaluate(
        self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        messages = self._requests.assess(options, {})
        return Evaluation.read(self._assess("Evaluate", messages, options.get("progress"), timeout))

    def audit(self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]) -> Table:
        """Of all the rows, those that their neighbours contradict, the worst first."""
        options.setdefault("sample", 0)
        return self.evaluate(timeout=timeout, **options).contradicted

    def _assess(
        self, method: str, messages: Any, progress: Any, timeout: float | None
    ) -> Collector:
        collector = Collector(progress)
        with closing(self._client._stream(method, messages, timeout)) as replies:
            for reply in replies:
                collector.add(reply)
        return collector

    def rows(
        self,
        ids: ColumnLike = None,
        *,
        sample: int = 0,
        seed: int = 0,
        timeout: float | None = None,
    ) -> StoredRows:
        """Stored rows: those with these ids, or a sample, or all."""
        with translated():
            return StoredRows.gather(
                list(self._client._call("GetRows", self._requests.rows(ids, sample, seed), timeout))
            )

    def _ask(self, method: str, queries: Iterator[pb.Query], timeout: float | None) -> Decisions:
        first = next(queries)
        if not first.more:
            with suppress(AnswerTooLargeError):
                return Decisions.gather([self._client._call(method, first, timeout)])
        return Decisions.gather(
            list(self._client._stream(f"{method}Stream", chain([first], queries), timeout))
        )

    def decide_stream(
        self,
        batches: Iterable[TableLike],
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Generator[Decisions]:
        """One result for each batch, in bounded memory. `batches` is read on another thread."""
        queries = (
            self._requests.queries(
                batch, dict(options, probabilities=probabilities, neighbors=neighbors)
            )
            for batch in batches
        )
        return self._client._stream("PredictStream", queries, timeout, BatchCall)

    def predict_stream(
        self,
        batches: Iterable[TableLike],
        *,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Generator[Array]:
        for decisions in self.decide_stream(batches, timeout=timeout, **options):
            yield decisions.checked().predictions

    def distance_blocks(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> Iterator[DistanceBlock]:
        """The distance matrix in blocks of about 1 MiB, for when it would not fit in memory."""
        messages = self._requests.distances(*self._requests.table(Q), ids)
        return map(DistanceBlock.read, self._client._stream("Distances", messages, timeout))

    def distances(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> Array:
        """The distance from each query to each of `ids`, or to every row, oldest first."""
        (table, n_rows), matrix = self._requests.table(Q), None
        for block in self.distance_blocks(table, ids, timeout=timeout):
            matrix = block.paste(matrix, n_rows)
        assert matrix is not None
        return matrix

    def upsert(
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
        """Add rows, or replace those with these ids. To retry safely, repeat the `request_id`."""
        return self.upsert_stream(
            [Batch(X, y, ids, attributes, row_weights)], request_id=request_id, timeout=timeout
        )

    def upsert_stream(
        self, batches: Iterable[Any], *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        """As `upsert`, from batches as in `fit_stream`. All are applied, or none."""
        return Receipt.read(
            self._client._upload("Upsert", self._requests.upsert(batches, request_id), timeout)
        )

    def delete(
        self, ids: ColumnLike, *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        return Receipt.read(
            self._client._upload("Delete", self._requests.delete(ids, request_id), timeout)
        )

    def configure(
        self,
        *,
        request_id: str | None = None,
        timeout: float | None = None,
        **options: Unpack[ConfigureOptions],
    ) -> Receipt:
        """Change the default settings. With a scale or a metric, learn the scaling again from the present rows."""
        request = self._requests.configure(request_id, options)
        return Receipt.read(self._client._call("Configure", request, timeout))
