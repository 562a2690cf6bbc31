"""One method for each call in service.proto. They raise `NearvoteError`s, which `server` turns into statuses."""

from collections.abc import Generator, Iterable, Iterator
from itertools import chain

from nearvote_client.errors import AnswerTooLargeError, InvalidInputError
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import Array, read_array, read_table, write_array
from nearvote_kernels import MAX_FEATURES, MAX_K

from .. import __version__
from ..model.answers import Answers, answer, distance_blocks, distance_columns
from ..model.budget import Budget, Charge
from ..model.draft import Configure, Receipt
from ..model.registry import Registry
from ..model.snapshot import Places, Snapshot
from ..model.upload import Upload, held_bytes, join_chunks
from .reading import add_rows, read_overrides, read_question, read_recipe, whole_upload
from .writing import answer_message, answer_messages, model_info, write_errors

MAX_MESSAGE_BYTES = 64 << 20
_MAX_UNARY_ANSWER_BYTES = (4 << 20) - 1024


class Servicer:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def Fit(self, requests: Iterator[pb.FitRequest]) -> pb.ModelInfo:
        registry, messages = self._registry, whole_upload(requests)
        first = next(messages)
        header, recipe, upload = first.header, read_recipe(first.header), Upload(registry.budget)
        if not registry.admit_fit(header.model, header.request_id, header.replace):
            return model_info(header.model, registry.get(header.model), registry.backend.name)
        for message in chain([first], messages):
            add_rows(upload, message.rows)
        model = registry.fit(header.model, upload, recipe, header.request_id, header.replace)
        return model_info(header.model, model, registry.backend.name)

    def Upsert(self, requests: Iterator[pb.UpsertRequest]) -> pb.Receipt:
        first = next(messages := whole_upload(requests))
        model = self._registry.get(first.model)
        if (earlier := model.receipts.get(first.request_id)) is not None:
            return _receipt(earlier)
        upload = Upload(self._registry.budget)
        for message in chain([first], messages):
            add_rows(upload, message.rows)
        return _receipt(model.upsert(upload, first.request_id))

    def Delete(self, requests: Iterator[pb.DeleteRequest]) -> pb.Receipt:
        first = next(messages := whole_upload(requests))
        model, ids = self._registry.get(first.model), _IdList(self._registry)
        for message in chain([first], messages):
            ids.add(message)
        return _receipt(model.delete(ids.joined(), first.request_id))

    def Configure(self, request: pb.ConfigureRequest) -> pb.Receipt:
        change = Configure(read_overrides(request.settings), request.scale)
        return _receipt(self._registry.get(request.model).write(change, request.request_id))

    def Predict(self, query: pb.Query) -> pb.Answer:
        return self._answer_once(query, with_predictions=True)

    def PredictStream(self, queries: Iterator[pb.Query]) -> Iterator[pb.Answer]:
        return self._answer_each(queries, with_predictions=True)

    def Neighbors(self, query: pb.Query) -> pb.Answer:
        return self._answer_once(query, with_predictions=False)

    def NeighborsStream(self, queries: Iterator[pb.Query]) -> Iterator[pb.Answer]:
        return self._answer_each(queries, with_predictions=False)

    def _answer_each(self, queries: Iterable[pb.Query], with_predictions: bool) -> Iterator[pb.Answer]:
        snapshot, first_row = None, 0
        for query in queries:
            snapshot = snapshot or self._registry.get(query.model).snapshot
            question = read_question(query, snapshot.definition.encoder.schema, with_predictions)
            end = first_row + question.n_rows
            for answers in answer(snapshot, question):
                for message in answer_messages(answers, snapshot, first_row, is_plain=bool(query.rows)):
                    message.last = not query.more and message.first_row + message.rows == end
                    yield message
                first_row += answers.n_rows
            if not query.more:
                snapshot, first_row = None, 0

    def _answer_once(self, query: pb.Query, with_predictions: bool) -> pb.Answer:
        snapshot, parts, n_bytes = self._registry.get(query.model).snapshot, [], 0
        for answers in answer(snapshot, read_question(query, snapshot.definition.encoder.schema, with_predictions)):
            parts.append(answers)
            if (n_bytes := n_bytes + sum(array.nbytes for array in answers.all_arrays())) > _MAX_UNARY_ANSWER_BYTES:
                break
        else:
            whole = Answers.join(parts)
            message = answer_message(whole, snapshot, 0, bool(query.rows), slice(0, whole.n_rows))
            message.last = True
            if message.ByteSize() <= _MAX_UNARY_ANSWER_BYTES:
                return message
        raise AnswerTooLargeError("the answer would pass 4 MiB; send fewer rows, or use the streaming call")

    def Distances(self, requests: Iterator[pb.DistancesRequest]) -> Iterator[pb.DistanceBlock]:
        if (first := next(requests, None)) is None:
            return
        model, ids = self._registry.get(first.model), _IdList(self._registry)
        snapshot, places, n_rows = model.snapshot, None, 0
        for request in chain([first], requests):
            if request.HasField("ids") and places is not None:
                raise InvalidInputError("the ids must come before the first table")
            ids.add(request)
            if request.HasField("table"):
                places = places or distance_columns(snapshot, model.as_ids(ids.joined()) if ids.chunks else None)
                n_rows = yield from _distance_messages(snapshot, request, places, n_rows)

    def ListModels(self, _: pb.ListModelsRequest) -> Iterator[pb.ModelInfo]:
        return (model_info(name, model, self._registry.backend.name) for name, model in self._registry.all().items())

    def DescribeModel(self, request: pb.DescribeModelRequest) -> pb.ModelInfo:
        model = self._registry.get(request.model)
        return model_info(request.model, model, self._registry.backend.name, request.with_classes)

    def DropModel(self, request: pb.DropModelRequest) -> pb.DropModelResponse:
        self._registry.drop(request.model, request.request_id)
        return pb.DropModelResponse()

    def GetServerInfo(self, _: pb.GetServerInfoRequest) -> pb.ServerInfo:
        registry = self._registry
        return pb.ServerInfo(
            version=__version__,
            backend=registry.backend.name,
            device=registry.backend.description,
            durable=registry.is_durable,
            max_k=MAX_K,
            max_features=MAX_FEATURES,
            max_message_bytes=MAX_MESSAGE_BYTES,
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
            self.chunks.append(read_array(message.ids))
            self._charge.add(held_bytes(self.chunks[-1]))

    def joined(self) -> Array:
        return join_chunks(self.chunks, "the list of ids")


def _receipt(receipt: Receipt) -> pb.Receipt:
    return pb.Receipt(**receipt._asdict())


def _distance_messages(
    snapshot: Snapshot, request: pb.DistancesRequest, places: Places, offset: int
) -> Generator[pb.DistanceBlock, None, int]:
    """Returns the number of rows answered so far."""
    end = offset
    for block in distance_blocks(snapshot, read_table(request.table), places):
        first_row, columns = offset + block.first_row, block.columns
        message = pb.DistanceBlock(
            version=snapshot.version,
            first_row=first_row,
            first_column=columns.start,
            columns=len(places.rows),
        )
        write_array(message.distances, block.distances)
        write_errors(message, block.errors, first_row)
        if first_row == 0:
            write_array(message.ids, snapshot.ids_at(Places(places.segments[columns], places.rows[columns])))
        yield message
        end = first_row + len(block.distances)
    return end
