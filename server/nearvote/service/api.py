"""One method for each call in service.proto. They raise `NearvoteError`s, which `handling` turns into statuses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from nearvote_client.errors import InvalidInputError
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import Array, read_array

from .. import __version__
from ..evaluation.evaluate import evaluate
from ..evaluation.tuning import Grid, tune
from ..model.registry import Registry
from ..model.transaction import Configure, Receipt
from ..query.distances import distance_blocks, distance_columns
from ..scheduler.context import READ, WRITE, RequestContext
from ..snapshot.budget import Budget, Charge
from ..snapshot.upload import Upload, held_bytes, join_chunks
from . import decode, encode
from .decode import add_rows, whole_upload
from .desk import Desk, check_size
from .limits import MAX_UNARY_ANSWER_BYTES, PUBLISHED


class Api:
    def __init__(self, registry: Registry, desk: Desk) -> None:
        self._registry, self._desk = registry, desk

    def Fit(self, requests: Iterator[pb.FitRequest], call: RequestContext) -> pb.ModelInfo:
        call.require(WRITE)
        registry, first = self._registry, next(messages := whole_upload(requests))
        header, config, upload = (
            first.header,
            decode.read_fit_config(first.header),
            registry.builder.upload(),
        )
        if registry.admit_fit(header.model, header.request_id, header.replace):
            for message in chain([first], messages):
                add_rows(upload, message.rows)
            search = self._desk.batcher.bulk_search(header.model, call)
            model = registry.fit(
                header.model, upload, config, header.request_id, header.replace, search
            )
        else:
            model = registry.get(header.model)
        return encode.model_info(header.model, model, registry.backend.name)

    def Upsert(self, requests: Iterator[pb.UpsertRequest], call: RequestContext) -> pb.Receipt:
        call.require(WRITE)
        first = next(messages := whole_upload(requests))
        model, upload = self._registry.get(first.model), Upload(self._registry.budget)
        if (earlier := model.receipts.get(first.request_id)) is not None:
            return _receipt(earlier)
        for message in chain([first], messages):
            add_rows(upload, message.rows)
        return _receipt(model.upsert(upload, first.request_id))

    def Delete(self, requests: Iterator[pb.DeleteRequest], call: RequestContext) -> pb.Receipt:
        call.require(WRITE)
        first = next(messages := whole_upload(requests))
        model, ids = self._registry.get(first.model), _IdList(self._registry)
        for message in chain([first], messages):
            ids.add(message)
        return _receipt(model.delete(ids.joined(), first.request_id))

    def Configure(self, request: pb.ConfigureRequest, call: RequestContext) -> pb.Receipt:
        call.require(WRITE)
        change = Configure(decode.read_overrides(request.settings), decode.read_geometry(request))
        return _receipt(self._registry.get(request.model).write(change, request.request_id))

    def Predict(self, query: pb.Query, call: RequestContext) -> pb.Answer:
        return self._answer_once(query, call, with_predictions=True)

    def PredictStream(
        self, queries: Iterator[pb.Query], call: RequestContext
    ) -> Iterator[pb.Answer]:
        return self._answer_each(queries, call, with_predictions=True)

    def Neighbors(self, query: pb.Query, call: RequestContext) -> pb.Answer:
        return self._answer_once(query, call, with_predictions=False)

    def NeighborsStream(
        self, queries: Iterator[pb.Query], call: RequestContext
    ) -> Iterator[pb.Answer]:
        return self._answer_each(queries, call, with_predictions=False)

    def _answer_once(
        self, query: pb.Query, call: RequestContext, with_predictions: bool
    ) -> pb.Answer:
        self._desk.batcher.check_room(
            call
        )  # Before the rows are read, so that a refusal costs little.
        snapshot = (model := self._registry.get(query.model)).snapshot
        question = decode.read_request(query, snapshot.definition.encoder.schema, with_predictions)
        answers = self._desk.whole(model, snapshot, question, call, MAX_UNARY_ANSWER_BYTES)
        self._desk.release(query.model, snapshot, question, answers)
        message = encode.answer_message(answers, snapshot, 0, encode.is_plain(query))
        if query.rows:
            check_size(message.ByteSize(), MAX_UNARY_ANSWER_BYTES)
        message.last = True
        return message

    def _answer_each(
        self, queries: Iterable[pb.Query], call: RequestContext, with_predictions: bool
    ) -> Iterator[pb.Answer]:
        queries = iter(queries)
        for first in queries:
            yield from self._answer_batch(first, queries, call, with_predictions)

    def _answer_batch(
        self,
        first: pb.Query,
        following: Iterator[pb.Query],
        call: RequestContext,
        with_predictions: bool,
    ) -> Iterator[pb.Answer]:
        snapshot, first_row = (model := self._registry.get(first.model)).snapshot, 0
        for query in chain([first], following):
            question = decode.read_request(
                query, snapshot.definition.encoder.schema, with_predictions
            )
            end = first_row + question.n_rows
            for answers in self._desk.answers(model, snapshot, question, call):
                self._desk.release(first.model, snapshot, question, answers, first_row)
                for message in encode.answer_messages(
                    answers, snapshot, first_row, encode.is_plain(query)
                ):
                    message.last = not query.more and message.first_row + message.rows == end
                    yield message
                first_row += answers.n_rows
            if not query.more:
                return

    def Distances(
        self, requests: Iterator[pb.DistancesRequest], call: RequestContext
    ) -> Iterator[pb.DistanceBlock]:
        call.require(READ)
        if (first := next(requests, None)) is None:
            return
        model, ids = self._registry.get(first.model), _IdList(self._registry)
        snapshot, places, n_rows = model.snapshot, None, 0
        for request in chain([first], requests):
            if request.HasField("ids") and places is not None:
                raise InvalidInputError("the ids must come before the first table")
            ids.add(request)
            if request.HasField("table"):
                places = places or distance_columns(
                    snapshot, model.as_ids(ids.joined()) if ids.chunks else None
                )
                offset = n_rows
                for block in distance_blocks(snapshot, decode.bounded_table(request.table), places):
                    n_rows = offset + block.first_row + len(block.distances)
                    yield encode.distance_message(block, snapshot, places, offset)

    def GetRows(
        self, request: pb.GetRowsRequest, call: RequestContext
    ) -> Iterator[pb.TrainingRows]:
        call.require(READ)
        snapshot = (model := self._registry.get(request.model)).snapshot
        snapshot.require_rows()
        if request.HasField("ids"):
            return encode.row_messages(
                snapshot, snapshot.require(model.as_ids(read_array(request.ids)))
            )
        return encode.row_messages(snapshot, snapshot.sample(request.sample, request.seed))

    def Tune(
        self, requests: Iterator[pb.AssessRequest], call: RequestContext
    ) -> Iterator[pb.Assessment]:
        return self._assess(requests, call, is_tuning=True)

    def Evaluate(
        self, requests: Iterator[pb.AssessRequest], call: RequestContext
    ) -> Iterator[pb.Assessment]:
        return self._assess(requests, call, is_tuning=False)

    def _assess(
        self, requests: Iterator[pb.AssessRequest], call: RequestContext, is_tuning: bool
    ) -> Iterator[pb.Assessment]:
        call.require(READ)
        first = next(messages := whole_upload(requests))
        model, held_out = self._registry.get(first.model), Upload(self._registry.budget)
        for message in chain([first], messages):
            add_rows(held_out, message.rows)
        snapshot, overrides = model.snapshot, decode.read_overrides(first.settings)
        settings = replace(snapshot.definition.settings, **overrides)
        if "class_weights" in overrides:
            snapshot.check_class_weights(settings)
        common = (
            snapshot,
            settings,
            first.target,
            decode.read_validation(first.validation, held_out),
        )
        search = self._desk.batcher.bulk_search(model, call)
        grid = Grid(first.k, first.weights, first.metrics, first.scales, first.scoring)
        for step in (
            tune(*common, grid, self._registry.builder, search)
            if is_tuning
            else evaluate(*common, search)
        ):
            yield from encode.assessment_messages(step)

    def ListModels(self, _: pb.ListModelsRequest, call: RequestContext) -> Iterator[pb.ModelInfo]:
        backend = self._registry.backend.name
        return (
            encode.model_info(name, model, backend) for name, model in self._registry.all().items()
        )

    def DescribeModel(self, request: pb.DescribeModelRequest, call: RequestContext) -> pb.ModelInfo:
        model = self._registry.get(request.model)
        return encode.model_info(
            request.model, model, self._registry.backend.name, request.with_classes
        )

    def DropModel(self, request: pb.DropModelRequest, call: RequestContext) -> pb.DropModelResponse:
        call.require(WRITE)
        self._registry.drop(request.model, request.request_id)
        return pb.DropModelResponse()

    def GetServerInfo(self, _: pb.GetServerInfoRequest, call: RequestContext) -> pb.ServerInfo:
        registry = self._registry
        return pb.ServerInfo(
            version=__version__,
            backend=registry.backend.name,
            device=registry.builder.description,
            durable=registry.is_durable,
            limits=PUBLISHED,
            memory_budget_bytes=registry.budget.total_bytes,
            memory_used_bytes=registry.budget.used_bytes,
        )


class _IdList:
    """Ids that arrive in chunks. They are short-lived, so they do not count against the budget, but must fit it."""

    def __init__(self, registry: Registry) -> None:
        self.chunks: list[Array] = []
        self._charge = Charge(Budget(registry.budget.total_bytes))

    def add(self, message: pb.DeleteRequest | pb.DistancesRequest) -> None:
        if message.HasField("ids"):
            self.chunks.append(decode.bounded_array(message.ids))
            self._charge.add(held_bytes(self.chunks[-1]))

    def joined(self) -> Array:
        return join_chunks(self.chunks, "the list of ids")


def _receipt(receipt: Receipt) -> pb.Receipt:
    return pb.Receipt(**receipt._asdict())
