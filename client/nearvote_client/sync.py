"""The blocking client. One `Client` may be shared by any number of threads.

aio.py is generated from this file, so run `make stubs` after a change.
"""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, Self, Unpack

from . import requests
from .arrays import ColumnLike
from .errors import InvalidInputError
from .explanations import Explanation, explanations_of
from .options import (
    Batch,
    ConfigureOptions,
    EvaluateOptions,
    FitOptions,
    QueryOptions,
    Stored,
    TuneOptions,
)
from .reports import Collector, Evaluation, StoredRows, Tuning
from .requests import ModelRequests
from .results import Decisions, DistanceBlock, ModelInfo, Receipt, ServerInfo, one_or_list
from .settings import Settings
from .tables import TableLike
from .transport import Transport
from .transport.connection import DEFAULT_ADDRESS, Connection, ConnectionOptions
from .transport.grpc_sync import GrpcTransport
from .v1 import service_pb2 as pb
from .wire import Array, Table, read_array


class Client:
    """Creates, opens and removes models."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        timeout: float | None = None,
        **options: Unpack[ConnectionOptions],
    ) -> None:
        """`timeout`, in seconds, is the deadline of each call that does not give its own."""
        self._transport: Transport = GrpcTransport(Connection(address, **options), timeout)

    @classmethod
    def over(cls, transport: Transport) -> Self:
        """Return a client that sends its calls through a transport, and closes it in the end."""
        client = cls.__new__(cls)
        client._transport = transport
        return client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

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
        """Create a model. `attributes` are columns for filters, with no part in the distance."""
        batch = Batch(X, y, ids, attributes, row_weights)
        return self.fit_stream(name, [batch], timeout=timeout, **options)

    def fit_stream(
        self,
        name: str,
        batches: Iterable[Any],
        *,
        timeout: float | None = None,
        **options: Unpack[FitOptions],
    ) -> "Model":
        """Create a model from batches of (X, y), which may add ids, attributes and row weights."""
        with self._transport.readable(batches) as readable:
            info = self._transport.upload("Fit", requests.fit(name, readable, options), timeout)
        return Model(self, ModelInfo.read(info))

    def model(self, name: str, *, timeout: float | None = None) -> "Model":
        """Return a handle on a model that exists."""
        info = self._transport.call("DescribeModel", requests.describe(name), timeout)
        return Model(self, ModelInfo.read(info))

    def models(self, *, timeout: float | None = None) -> list[ModelInfo]:
        infos = self._transport.stream("ListModels", pb.ListModelsRequest(), timeout)
        return [ModelInfo.read(info) for info in infos]

    def drop(
        self, name: str, *, request_id: str | None = None, timeout: float | None = None
    ) -> None:
        self._transport.call("DropModel", requests.drop(name, request_id), timeout)

    def info(self, *, timeout: float | None = None) -> ServerInfo:
        info = self._transport.call("GetServerInfo", pb.GetServerInfoRequest(), timeout)
        return ServerInfo.read(info)


class Model:
    """A handle on whichever model has a name. Queries take the options of `QueryOptions`.

    It sends only the columns that the model uses, and the model may be replaced at any time. So a
    call that can be repeated says which features it assumed, and is made again if they have
    changed. Any other call asks for the features first.
    """

    def __init__(self, client: Client, info: ModelInfo) -> None:
        self.name = info.name
        self._client = client
        self._transport = client._transport
        self._requests = ModelRequests(info)

    def info(self, *, timeout: float | None = None) -> ModelInfo:
        message = self._transport.call("DescribeModel", requests.describe(self.name), timeout)
        info = ModelInfo.read(message)
        self._requests = ModelRequests(info)
        return info

    def _fresh_requests(self, timeout: float | None) -> ModelRequests:
        return ModelRequests(self.info(timeout=timeout))

    def _is_outdated(self, used: ModelRequests, timeout: float | None) -> bool:
        return self.info(timeout=timeout).schema_id != used.schema_id

    @property
    def classes(self) -> Any:
        """The classes in sorted order, or a list of those if several targets classify."""
        request = requests.describe(self.name, with_classes=True)
        info = self._transport.call("DescribeModel", request, None)
        classifying = [target for target in info.targets if target.HasField("classes")]
        return one_or_list([read_array(target.classes) for target in classifying])

    def _query(
        self, method: str, Q: TableLike, options: Mapping[str, Any], timeout: float | None
    ) -> Decisions:
        while True:
            used = self._requests
            try:
                batch = used.queries(Q, options, check_schema=True)
                return self._transport.query(method, batch, timeout)
            except InvalidInputError:
                if not self._is_outdated(used, timeout):
                    raise

    def decide(
        self,
        Q: TableLike,
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Decisions:
        """Return predictions with their ties and errors. A bad row does not raise."""
        wanted = dict(options, probabilities=probabilities, neighbors=neighbors)
        return self._query("Predict", Q, wanted, timeout)

    def predict(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Array:
        """Return (n_rows,) predictions, or (n_rows, n_targets) if there are several targets."""
        decisions = self._query("Predict", Q, options, timeout)
        return decisions.checked().predictions

    def predict_proba(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[QueryOptions]
    ) -> Any:
        """Return (n_rows, n_classes) shares of the vote, in the order of `classes`."""
        decisions = self.decide(Q, probabilities=True, timeout=timeout, **options)
        return decisions.checked().probabilities

    def predict_quantiles(
        self,
        Q: TableLike,
        quantiles: Sequence[float],
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """Return the (n_rows, n_quantiles) quantiles of the neighbours' values."""
        decisions = self.decide(Q, quantiles=quantiles, timeout=timeout, **options)
        return decisions.checked().quantiles

    def predict_interval(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """Return the (n_rows, 2) ends of ranges that hold the true value this often."""
        decisions = self.decide(Q, coverage=coverage, timeout=timeout, **options)
        return decisions.checked().intervals

    def predict_set(
        self,
        Q: TableLike,
        coverage: float = 0.9,
        *,
        timeout: float | None = None,
        **options: Unpack[Settings],
    ) -> Any:
        """Return for each row a list of classes that holds the true one this often."""
        decisions = self.decide(Q, coverage=coverage, timeout=timeout, **options)
        return decisions.checked().sets

    def novelty(
        self, Q: TableLike, *, timeout: float | None = None, **options: Unpack[Settings]
    ) -> Array:
        """Return for each row the share of training rows that lie nearer to their neighbours."""
        decisions = self.decide(Q, novelty=True, timeout=timeout, **options)
        return decisions.checked().novelty

    def explain(
        self,
        Q: TableLike,
        *,
        target: str | None = None,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> list[Explanation]:
        """Return for each row why it gets its prediction of a target, by default the first."""
        decisions = self._query("Predict", Q, dict(options, explain=target or ""), timeout)
        return explanations_of(decisions, target)

    def kneighbors(
        self,
        Q: TableLike,
        k: int | None = None,
        *,
        where: Any = None,
        radius: float | None = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """Return the distances and the ids of the neighbours, each (n_rows, k), nearest first.

        Where fewer than k rows qualify, the distances are infinite.
        """
        found = self._query("Neighbors", Q, {"k": k, "where": where, "radius": radius}, timeout)
        found.checked(allow_no_neighbors=True)
        return found.distances, found.ids

    def more_like(
        self,
        ids: ColumnLike,
        k: int | None = None,
        *,
        where: Any = None,
        timeout: float | None = None,
    ) -> tuple[Array, Array]:
        """Return the `kneighbors` of stored rows, each without itself."""
        return self.kneighbors(Stored(ids), k, where=where, timeout=timeout)

    def decide_stream(
        self,
        batches: Iterable[TableLike],
        *,
        probabilities: bool = False,
        neighbors: bool = False,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Generator[Decisions]:
        """Yield one result for each batch, in bounded memory. Another thread may read `batches`."""
        builder = self._fresh_requests(timeout)
        wanted = dict(options, probabilities=probabilities, neighbors=neighbors)
        with self._transport.readable(batches) as readable:
            queries = (builder.queries(batch, wanted) for batch in readable)
            results = self._transport.query_stream(queries, timeout)
            with closing(results):
                for decisions in results:
                    yield decisions

    def predict_stream(
        self,
        batches: Iterable[TableLike],
        *,
        timeout: float | None = None,
        **options: Unpack[QueryOptions],
    ) -> Generator[Array]:
        """Yield the predictions for each batch."""
        results = self.decide_stream(batches, timeout=timeout, **options)
        with closing(results):
            for decisions in results:
                yield decisions.checked().predictions

    def distance_blocks(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> Generator[DistanceBlock]:
        """Yield the distance matrix in blocks of about 1 MiB, for when it is too large to hold."""
        messages = self._fresh_requests(timeout).distances(Q, ids)
        blocks = self._transport.stream("Distances", messages, timeout)
        with closing(blocks):
            for block in blocks:
                yield DistanceBlock.read(block)

    def distances(
        self, Q: TableLike, ids: ColumnLike = None, *, timeout: float | None = None
    ) -> Array:
        """Return the distance from each query to each of `ids`, or to every row, oldest first."""
        builder = self._fresh_requests(timeout)
        parsed, n_rows = builder.table(Q)
        matrix = None
        blocks = self._transport.stream("Distances", builder.distances(parsed, ids), timeout)
        with closing(blocks):
            for block in blocks:
                matrix = DistanceBlock.read(block).paste(matrix, n_rows)
        assert matrix is not None
        return matrix

    def rows(
        self,
        ids: ColumnLike = None,
        *,
        sample: int = 0,
        seed: int = 0,
        timeout: float | None = None,
    ) -> StoredRows:
        """Return stored rows: those with these ids, or a sample, or all."""
        chunks = self._transport.stream("GetRows", self._requests.rows(ids, sample, seed), timeout)
        return StoredRows.gather([chunk for chunk in chunks])

    def tune(self, *, timeout: float | None = None, **options: Unpack[TuneOptions]) -> Tuning:
        """Score settings on the model's rows. It changes nothing: pass the best to `configure`."""
        return Tuning.read(self._assess("Tune", options, timeout))

    def evaluate(
        self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        """Score the model as it is."""
        return Evaluation.read(self._assess("Evaluate", options, timeout))

    def audit(self, *, timeout: float | None = None, **options: Unpack[EvaluateOptions]) -> Table:
        """Return, of all the rows, those that their neighbours contradict, the worst first."""
        options.setdefault("sample", 0)
        evaluation = self.evaluate(timeout=timeout, **options)
        return evaluation.contradicted

    def _assess(self, method: str, options: Mapping[str, Any], timeout: float | None) -> Collector:
        builder = self._fresh_requests(timeout)
        messages = builder.tune(options) if method == "Tune" else builder.assess(options, {})
        collector = Collector(options.get("progress"))
        replies = self._transport.stream(method, messages, timeout)
        with closing(replies):
            for reply in replies:
                collector.add(reply)
        return collector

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
        batch = Batch(X, y, ids, attributes, row_weights)
        while True:
            used = self._requests
            try:
                messages = used.upsert([batch], request_id)
                return Receipt.read(self._transport.upload("Upsert", messages, timeout))
            except InvalidInputError:
                if not self._is_outdated(used, timeout):
                    raise

    def upsert_stream(
        self, batches: Iterable[Any], *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        """Upsert batches like those of `fit_stream`. All are applied, or none."""
        builder = self._fresh_requests(timeout)
        with self._transport.readable(batches) as readable:
            messages = builder.upsert(readable, request_id)
            return Receipt.read(self._transport.upload("Upsert", messages, timeout))

    def delete(
        self, ids: ColumnLike, *, request_id: str | None = None, timeout: float | None = None
    ) -> Receipt:
        """Remove rows. Unknown ids are ignored."""
        messages = self._requests.delete(ids, request_id)
        return Receipt.read(self._transport.upload("Delete", messages, timeout))

    def configure(
        self,
        *,
        request_id: str | None = None,
        timeout: float | None = None,
        **options: Unpack[ConfigureOptions],
    ) -> Receipt:
        """Change the default settings. A scale or a metric is learned from the present rows."""
        request = self._requests.configure(request_id, options)
        return Receipt.read(self._transport.call("Configure", request, timeout))
