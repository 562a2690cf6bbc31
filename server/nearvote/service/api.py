"""Each call of service.proto, once, for every front end.

A method takes a message or an iterator of messages, and the caller's context. It returns a message
or an iterator of messages, or it raises. Queries all pass through `Api.answer`.
"""

import logging
from collections.abc import Iterable, Iterator
from itertools import chain

from nearvote_client.errors import (
    AnswerTooLargeError,
    InvalidInputError,
    NearvoteError,
    ResourceError,
    UnavailableError,
)
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import count_rows, read_array
from nearvote_kernels import DeviceFaultError

from .. import __version__
from ..evaluation.evaluate import evaluate
from ..evaluation.tuning import Grid, tune
from ..model.model import Model
from ..model.registry import Registry
from ..model.transaction import Configure
from ..query.distances import distance_blocks, distance_columns
from ..query.request import Request, Result
from ..scheduler.context import RequestContext
from ..scheduler.interactive import Scheduler
from ..scheduler.metrics import Metrics
from ..snapshot.upload import Upload
from . import audit, auth, decode, encode
from .limits import MAX_UNARY_ANSWER_BYTES, PUBLISHED

_log = logging.getLogger("nearvote.server")


class Api:
    def __init__(self, registry: Registry, audit_log: audit.AuditLog | None = None) -> None:
        self.registry = registry
        self.metrics = Metrics(registry.budget)
        self.scheduler = Scheduler(self.metrics)
        self._audit_log = audit_log

    # Queries

    def Predict(self, query: pb.Query, context: RequestContext) -> pb.Answer:
        return self._answer_unary(query, context, with_predictions=True)

    def Neighbors(self, query: pb.Query, context: RequestContext) -> pb.Answer:
        return self._answer_unary(query, context, with_predictions=False)

    def PredictStream(
        self, queries: Iterator[pb.Query], context: RequestContext
    ) -> Iterator[pb.Answer]:
        for first in queries:
            yield from self._answer_batch(first, queries, context, with_predictions=True)

    def NeighborsStream(
        self, queries: Iterator[pb.Query], context: RequestContext
    ) -> Iterator[pb.Answer]:
        for first in queries:
            yield from self._answer_batch(first, queries, context, with_predictions=False)

    def answer(
        self,
        name: str,
        model: Model,
        request: Request,
        context: RequestContext,
        *,
        first_row: int = 0,
        max_bytes: int | None = None,
        raise_row_errors: bool = False,
    ) -> Iterator[Result]:
        """Authorise a request, schedule it, and audit each result before yielding it.

        `first_row` is where the request starts in its batch. With `max_bytes` there is one result
        for all the rows, or an error if it would be larger.
        """
        if context.scopes is not None:
            auth.authorize_query(context, request)
        audit_log = self._audit_log if request.options.with_predictions else None
        scheduled = audit.with_evidence(request) if audit_log else request
        results: Iterable[Result] = self.scheduler.run(model, scheduled, context)
        if max_bytes is not None:
            results = [_join_within(max_bytes, request, results)]
        for result in results:
            if raise_row_errors and result.errors:
                raise next(iter(result.errors.values()))
            if audit_log:
                audit_log.record(name, request, result, first_row)
                audit.remove_evidence(result, request.options)
            yield result
            first_row += result.n_rows

    def _answer_unary(
        self, query: pb.Query, context: RequestContext, with_predictions: bool
    ) -> pb.Answer:
        # This comes before the rows are read, so that a refusal costs little.
        self.scheduler.check_room(context)
        model = self.registry.get(query.model)
        snapshot = model.snapshot
        request = decode.read_request(query, snapshot, with_predictions)
        limit = MAX_UNARY_ANSWER_BYTES
        (result,) = self.answer(query.model, model, request, context, max_bytes=limit)
        message = encode.answer_message(result, snapshot, 0, encode.wants_plain(query))
        if query.rows:
            _check_size(message.ByteSize(), limit)
        message.last = True
        return message

    def _answer_batch(
        self,
        first: pb.Query,
        following: Iterator[pb.Query],
        context: RequestContext,
        with_predictions: bool,
    ) -> Iterator[pb.Answer]:
        """Answer a query, and those after it while they have `more` set, from one snapshot."""
        model = self.registry.get(first.model)
        snapshot = model.snapshot
        first_row = 0
        for query in chain([first], following):
            request = decode.read_request(query, snapshot, with_predictions)
            is_plain = encode.wants_plain(query)
            end = first_row + request.n_rows
            for result in self.answer(first.model, model, request, context, first_row=first_row):
                for message in encode.answer_messages(result, snapshot, first_row, is_plain):
                    message.last = not query.more and message.first_row + message.rows == end
                    yield message
                first_row += result.n_rows
            if not query.more:
                return

    # Writes

    def Fit(self, requests: Iterator[pb.FitRequest], context: RequestContext) -> pb.ModelInfo:
        auth.require(context, auth.WRITE)
        first, messages = decode.read_upload(requests)
        header = first.header
        config = decode.read_fit_config(header)
        if self.registry.admit_fit(header.model, header.request_id, header.replace):
            upload = self.registry.builder.upload()
            for message in messages:
                decode.add_rows(upload, message.rows)
            model = self.registry.fit(
                header.model,
                upload,
                config,
                request_id=header.request_id,
                replace=header.replace,
                search=self.scheduler.bulk_job(header.model, context).search,
            )
        else:
            model = self.registry.get(header.model)
        return encode.model_info(header.model, model.summary())

    def Upsert(self, requests: Iterator[pb.UpsertRequest], context: RequestContext) -> pb.Receipt:
        auth.require(context, auth.WRITE)
        first, messages = decode.read_upload(requests)
        model = self.registry.get(first.model)
        receipt = model.receipts.get(first.request_id)
        if receipt is None:
            decode.check_schema(first.schema_id, model.snapshot.definition)
            upload = Upload(self.registry.budget)
            for message in messages:
                decode.add_rows(upload, message.rows)
            receipt = model.upsert(upload, first.request_id)
        return encode.receipt_message(receipt)

    def Delete(self, requests: Iterator[pb.DeleteRequest], context: RequestContext) -> pb.Receipt:
        auth.require(context, auth.WRITE)
        first, messages = decode.read_upload(requests)
        model = self.registry.get(first.model)
        ids = decode.IdList(self.registry.budget)
        for message in messages:
            ids.add(message)
        return encode.receipt_message(model.delete(ids.joined(), first.request_id))

    def Configure(self, request: pb.ConfigureRequest, context: RequestContext) -> pb.Receipt:
        auth.require(context, auth.WRITE)
        change = Configure(decode.read_overrides(request.settings), decode.read_geometry(request))
        model = self.registry.get(request.model)
        return encode.receipt_message(model.write(change, request.request_id))

    def DropModel(
        self, request: pb.DropModelRequest, context: RequestContext
    ) -> pb.DropModelResponse:
        auth.require(context, auth.WRITE)
        self.registry.drop(request.model, request.request_id)
        return pb.DropModelResponse()

    # Reads of the stored rows

    def Distances(
        self, requests: Iterator[pb.DistancesRequest], context: RequestContext
    ) -> Iterator[pb.DistanceBlock]:
        auth.require(context, auth.READ)
        first = next(requests, None)
        if first is None:
            return
        model = self.registry.get(first.model)
        snapshot = model.snapshot
        job = self.scheduler.bulk_job(model, context)
        ids = decode.IdList(self.registry.budget)
        columns = None
        n_earlier_rows = 0
        for request in chain([first], requests):
            if request.HasField("ids") and columns is not None:
                raise InvalidInputError("the ids must come before the first table")
            ids.add(request)
            if not request.HasField("table"):
                continue
            if columns is None:
                columns = distance_columns(snapshot, ids.joined() if ids.chunks else None)
            table = decode.bounded_table(request.table)
            n_rows = count_rows(table.items())
            with self.scheduler.bulk_room(snapshot, n_rows, context):
                for block in distance_blocks(snapshot, table, columns, job.run):
                    yield encode.distance_message(block, snapshot, columns, n_earlier_rows)
            n_earlier_rows += n_rows

    def GetRows(
        self, request: pb.GetRowsRequest, context: RequestContext
    ) -> Iterator[pb.TrainingRows]:
        auth.require(context, auth.READ)
        snapshot = self.registry.get(request.model).snapshot
        snapshot.require_rows()
        if request.HasField("ids"):
            locations = snapshot.require(snapshot.definition.as_ids(read_array(request.ids)))
        else:
            locations = snapshot.sample(request.sample, request.seed)
        return encode.row_messages(snapshot, locations)

    def Tune(
        self, requests: Iterator[pb.AssessRequest], context: RequestContext
    ) -> Iterator[pb.Assessment]:
        return self._assess(requests, context, is_tuning=True)

    def Evaluate(
        self, requests: Iterator[pb.AssessRequest], context: RequestContext
    ) -> Iterator[pb.Assessment]:
        return self._assess(requests, context, is_tuning=False)

    def _assess(
        self, requests: Iterator[pb.AssessRequest], context: RequestContext, is_tuning: bool
    ) -> Iterator[pb.Assessment]:
        auth.require(context, auth.READ)
        first, messages = decode.read_upload(requests)
        model = self.registry.get(first.model)
        held_out = Upload(self.registry.budget)
        for message in messages:
            decode.add_rows(held_out, message.rows)
        snapshot = model.snapshot
        settings = snapshot.settings_with(decode.read_overrides(first.settings))
        validation = decode.read_validation(first.validation, held_out)
        search = self.scheduler.bulk_job(model, context).search
        if is_tuning:
            grid = Grid(first.k, first.weights, first.metrics, first.scales, first.scoring)
            builder = self.registry.builder
            steps = tune(snapshot, settings, first.target, validation, grid, builder, search)
        else:
            steps = evaluate(snapshot, settings, first.target, validation, search)
        return encode.assessment_messages(steps)

    # Descriptions, which any key may have

    def ListModels(
        self, request: pb.ListModelsRequest, context: RequestContext
    ) -> Iterator[pb.ModelInfo]:
        for name, summary in self.registry.summaries().items():
            yield encode.model_info(name, summary)

    def DescribeModel(
        self, request: pb.DescribeModelRequest, context: RequestContext
    ) -> pb.ModelInfo:
        summary = self.registry.get(request.model).summary()
        return encode.model_info(request.model, summary, request.with_classes)

    def GetServerInfo(
        self, request: pb.GetServerInfoRequest, context: RequestContext
    ) -> pb.ServerInfo:
        registry = self.registry
        return pb.ServerInfo(
            version=__version__,
            backend=registry.builder.backend.name,
            device=registry.builder.description,
            durable=registry.is_durable,
            limits=PUBLISHED,
            memory_budget_bytes=registry.budget.total_bytes,
            memory_used_bytes=registry.budget.used_bytes,
        )


def public_error(error: Exception) -> NearvoteError | None:
    """Return what a caller is told of an error that a call raised, or None if it is a bug."""
    if isinstance(error, NearvoteError):
        return error
    if isinstance(error, MemoryError):
        return ResourceError(str(error))
    if isinstance(error, DeviceFaultError):
        _log.error("%s", error)
        return UnavailableError(str(error))
    return None


def _join_within(max_bytes: int, request: Request, results: Iterable[Result]) -> Result:
    if request.n_rows > 1:
        # A caller who must stream should not wait for a search first.
        _check_size(request.least_result_bytes(), max_bytes)
    parts = []
    n_bytes = 0
    for result in results:
        parts.append(result)
        n_bytes += result.message_bytes()
        _check_size(n_bytes, max_bytes)
    return Result.join(parts)


def _check_size(n_bytes: int, max_bytes: int) -> None:
    if n_bytes > max_bytes:
        raise AnswerTooLargeError(
            f"the answer would pass {round(max_bytes / 2**20)} MiB;"
            " send fewer rows, or use the streaming call"
        )
