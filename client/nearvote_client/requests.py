"""Builds every request from a caller's arguments. The clients only send them."""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from numbers import Real
from typing import Any

from google.protobuf.message import Message

from .arrays import ColumnLike, as_array, spell
from .errors import InvalidInputError, RowError
from .options import Batch, ConfigureOptions, FitOptions, Stored
from .queries import QueryBatch
from .results import ModelInfo
from .tables import Parsed, TableLike, as_attributes, as_features, as_targets
from .v1 import service_pb2 as pb
from .where import as_conditions
from .wire import Array, Table, count_rows, cut, take_rows, write_array, write_table

_SETTINGS = frozenset(pb.Settings.DESCRIPTOR.fields_by_name)
_VALIDATION = frozenset(pb.Validation.DESCRIPTOR.fields_by_name)
_FLAGS = {name: f"with_{name}" for name in ("probabilities", "neighbors", "novelty")}
_LISTS = ("features", "categories", "quantiles", "metrics", "scales")
_LONGEST_LIST = 1 << 18
"""This is far past every limit of the server, whose error then names the limit."""


def as_message[M: Message](kind: type[M], fields: Mapping[str, Any]) -> M:
    """Return a message with these fields, or raise an error that names the wrong one."""
    message = kind()
    for name, value in fields.items():
        if name not in kind.DESCRIPTOR.fields_by_name:
            raise InvalidInputError(f"there is no option {name!r}")
        if value is None:
            continue
        try:
            message.MergeFrom(kind(**{name: _as_field(name, value)}))
        except (TypeError, ValueError):
            raise InvalidInputError(f"{name} cannot be {value!r}") from None
    return message


def _as_field(name: str, value: Any) -> Any:
    if name == "class_weights":
        if value in ("balanced", "none"):
            return pb.ClassWeights(balanced=value == "balanced")
        given = {str(spell(label)): weight for label, weight in dict(value).items()}
        return pb.ClassWeights(given=given)
    if name == "feature_weights":
        pairs = value.items() if hasattr(value, "items") else enumerate(value)
        return {str(key): weight for key, weight in pairs}
    return _listed(value) if name in _LISTS else value


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | Real) else list(islice(value, _LONGEST_LIST))


def _with_settings[M: (pb.FitHeader, pb.ConfigureRequest, pb.Query, pb.AssessRequest)](
    kind: type[M], fields: Mapping[str, Any]
) -> M:
    """Return a message as `as_message` does, with any settings in its `settings` field."""
    settings = {name: value for name, value in fields.items() if name in _SETTINGS}
    others = {name: value for name, value in fields.items() if name not in _SETTINGS}
    message = as_message(kind, others)
    if settings:
        message.settings.CopyFrom(as_message(pb.Settings, settings))
    return message


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options without those that are None or False."""
    return {name: own for name, own in options.items() if own is not None and own is not False}


def _write_header(model: str, request_id: str | None) -> dict[str, Any]:
    """Every write has a request id, so that a transport may repeat it."""
    return {"model": model, "request_id": request_id or uuid.uuid4().hex}


def _upload(header: Any, chunks: Iterator[Any]) -> Iterator[Any]:
    """Yield the chunks, with the header in the first and `last` set in the last."""
    message = next(chunks, type(header)())
    message.MergeFrom(header)
    for following in chunks:
        yield message
        message = following
    message.last = True
    yield message


def _read_batch(batch: Batch, widths: Mapping[str, int] | None) -> tuple[dict[str, Table], Table]:
    """Return a batch's tables and its single columns, named as the fields of `TrainingRows`."""
    targets, unlabelled = as_targets(batch.y)
    tables = {"features": as_features(batch.X, widths).sound(), "targets": targets}
    if batch.attributes is not None:
        tables["attributes"] = as_attributes(batch.attributes)
    arrays = {}
    if batch.ids is not None:
        arrays["ids"] = as_array(batch.ids, "the ids")
    if batch.row_weights is not None:
        arrays["weights"] = as_array(batch.row_weights, "the weights")
    if unlabelled.any():
        arrays["unlabelled"] = unlabelled
    return tables, arrays


def _rows_in_chunks(
    kind: Any, batches: Iterable[Batch], widths: Mapping[str, int] | None
) -> Iterator[Any]:
    n_sent = 0
    for batch in batches:
        try:
            tables, arrays = _read_batch(Batch(*batch), widths)
        except RowError as error:
            raise RowError(n_sent + error.row, error.reason) from None
        columns = [column for table in (*tables.values(), arrays) for column in table.items()]
        n_rows = count_rows(columns)
        for rows in cut(n_rows, (array for _, array in columns)):
            request = kind()
            for name, table in tables.items():
                field = getattr(request.rows, name)
                write_table(field, take_rows(table, rows), may_be_missing=True)
            for name, array in arrays.items():
                write_array(getattr(request.rows, name), array[rows], may_be_missing=True)
            yield request
        n_sent += n_rows


def _as_ids(given: ColumnLike) -> Array:
    return as_array(list(given) if isinstance(given, set | frozenset) else given, "the ids")


def _ids_in_chunks(kind: Any, given: ColumnLike) -> Iterator[Any]:
    ids = _as_ids(given)
    for rows in cut(len(ids), [ids]):
        request = kind()
        write_array(request.ids, ids[rows], may_be_missing=True)
        yield request


def fit(model: str, batches: Iterable[Batch], options: FitOptions) -> Iterator[pb.FitRequest]:
    fields = {**options, **_write_header(model, options.get("request_id"))}
    if isinstance(fields.get("k"), str):
        fields["k_rule"] = fields.pop("k")
    header = _with_settings(pb.FitHeader, fields)
    # If the features are listed by name, the other columns need not be read.
    by_number = any(name.isdecimal() for name in header.features)
    widths = None if by_number else dict.fromkeys(header.features, 0)
    return _upload(pb.FitRequest(header=header), _rows_in_chunks(pb.FitRequest, batches, widths))


def drop(model: str, request_id: str | None) -> pb.DropModelRequest:
    return as_message(pb.DropModelRequest, _write_header(model, request_id))


def describe(model: str, with_classes: bool = False) -> pb.DescribeModelRequest:
    return as_message(pb.DescribeModelRequest, {"model": model, "with_classes": with_classes})


class ModelRequests:
    """The requests about one model. Its description says which columns to send."""

    def __init__(self, info: ModelInfo) -> None:
        self.name = info.name
        self.schema_id = info.schema_id
        self._widths = dict(info.features)
        self._n_features = info.n_features

    def table(self, queries: TableLike) -> tuple[Parsed, int]:
        """Return the queries' columns, and their number of rows.

        A flat list is one row, unless the model has one feature.
        """
        parsed = as_features(queries, self._widths)
        matrix = parsed.table.get("")
        if matrix is not None and matrix.ndim == 1:
            width = max(1, len(matrix)) if self._n_features > 1 else 1
            parsed = Parsed({"": matrix.reshape(-1, width)}, parsed.faults)
        return parsed, count_rows(parsed.table.items())

    def queries(
        self, queries: TableLike, options: Mapping[str, Any], check_schema: bool = False
    ) -> QueryBatch:
        """Check one batch of queries.

        With `check_schema`, the server refuses it if the model's features have changed.
        """
        ids = None
        if isinstance(queries, Stored):
            ids = _as_ids(queries.ids)
            parsed = Parsed({}, {})
            n_rows = len(ids)
        else:
            parsed, n_rows = self.table(queries)
        conditions = {}
        header = pb.Query(model=self.name, schema_id=self.schema_id if check_schema else 0)
        if options:
            fields = {_FLAGS.get(name, name): value for name, value in _given(options).items()}
            conditions = as_conditions(fields.pop("where", {}), n_rows)
            header.MergeFrom(_with_settings(pb.Query, fields))
        return QueryBatch(header, parsed.table, ids, n_rows, parsed.faults, conditions)

    def distances(self, queries: TableLike, ids: ColumnLike) -> Iterator[pb.DistancesRequest]:
        parsed, n_rows = self.table(queries)
        table = parsed.sound()
        yield pb.DistancesRequest(model=self.name)
        if ids is not None:
            yield from _ids_in_chunks(pb.DistancesRequest, ids)
        for rows in cut(n_rows, table.values()):
            request = pb.DistancesRequest()
            write_table(request.table, take_rows(table, rows), may_be_missing=True)
            yield request

    def rows(self, ids: ColumnLike, sample: int, seed: int) -> pb.GetRowsRequest:
        fields = {"model": self.name, "sample": sample, "seed": seed}
        request = as_message(pb.GetRowsRequest, fields)
        if ids is not None:
            write_array(request.ids, _as_ids(ids), may_be_missing=True)
        return request

    def upsert(
        self, batches: Iterable[Batch], request_id: str | None
    ) -> Iterator[pb.UpsertRequest]:
        header = as_message(pb.UpsertRequest, _write_header(self.name, request_id))
        header.schema_id = self.schema_id
        return _upload(header, _rows_in_chunks(pb.UpsertRequest, batches, self._widths))

    def delete(self, ids: ColumnLike, request_id: str | None) -> Iterator[pb.DeleteRequest]:
        header = as_message(pb.DeleteRequest, _write_header(self.name, request_id))
        return _upload(header, _ids_in_chunks(pb.DeleteRequest, ids))

    def configure(self, request_id: str | None, options: ConfigureOptions) -> pb.ConfigureRequest:
        fields = {**options, **_write_header(self.name, request_id)}
        return _with_settings(pb.ConfigureRequest, fields)

    def tune(self, options: Mapping[str, Any]) -> Iterator[pb.AssessRequest]:
        fields = {name: value for name, value in options.items() if value is not None}
        grid = {name: _listed(fields.pop(name)) for name in fields.keys() & ("k", "weights")}
        if grid.get("weights") == ["all"]:
            grid["weights"] = ["uniform", "distance", "gaussian"]
        if grid.get("k") == []:
            raise InvalidInputError("there is no k to try")
        return self.assess(fields, grid)

    def assess(
        self, options: Mapping[str, Any], grid: Mapping[str, Any]
    ) -> Iterator[pb.AssessRequest]:
        """Return the messages of an evaluation, or with a `grid` of a tuning."""
        fields = _given(options)
        fields.pop("progress", None)
        validation = {name: fields.pop(name) for name in fields.keys() & _VALIDATION}
        batches: Iterable[Batch] = []
        if "held_out" in validation:
            held_out = validation["held_out"]
            batches = held_out if isinstance(held_out, Iterator) else [held_out]
            validation["held_out"] = True
        methods = sorted(validation.keys() - {"sample", "seed"})
        if len(methods) > 1:
            raise InvalidInputError(f"choose one way to validate, not {' and '.join(methods)}")
        header = _with_settings(pb.AssessRequest, fields)
        header.MergeFrom(as_message(pb.AssessRequest, {**grid, "model": self.name}))
        header.validation.CopyFrom(as_message(pb.Validation, validation))
        return _upload(header, _rows_in_chunks(pb.AssessRequest, batches, self._widths))
