"""Requests, as the model's own types."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from google.protobuf import struct_pb2

from nearvote_client.errors import InvalidInputError
from nearvote_client.results import read_settings
from nearvote_client.tables import Parsed, as_features
from nearvote_client.v1 import data_pb2 as data
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.where import Conditions
from nearvote_client.wire import Array, Table, read_array, read_table
from nearvote_kernels import MAX_FEATURES

from ..evaluation.validation import Validation
from ..features.encoder import Geometry
from ..features.schema import Schema
from ..prediction.settings import Settings
from ..query.request import Options, Request
from ..snapshot.definition import FitConfig
from ..snapshot.upload import ROW_WEIGHT, Upload
from .limits import MAX_MESSAGE_ROWS, MAX_PLAIN_CELLS

_OPTIONS = {option.name for option in dataclasses.fields(Options)}
"""Those that a query sets have the names of its fields."""
_REASON_CHARACTERS = 300


def whole_upload(messages: Iterator[Any]) -> Iterator[Any]:
    """gRPC can make a cancelled stream look finished, so only `last` ends an upload."""
    for message in messages:
        yield message
        if message.last:
            return
    raise InvalidInputError(
        "the upload ended before a message with `last` set, so nothing was changed"
    )


def set_fields(message: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def read_overrides(settings: pb.Settings) -> dict[str, Any]:
    return read_settings(settings, set_fields(settings))


def read_geometry(message: pb.FitHeader | pb.ConfigureRequest) -> dict[str, Any]:
    return {
        name: value
        for name, value in set_fields(message).items()
        if name in ("metric", "p", "scale", "pca")
    }


def read_fit_config(header: pb.FitHeader) -> FitConfig:
    geometry = read_geometry(header)
    geometry.update(features=list(header.features), categories=list(header.categories))
    geometry.update(feature_weights=dict(header.feature_weights))
    return FitConfig(
        Settings(**read_overrides(header.settings)),
        Geometry(**geometry),
        header.task,
        header.k_rule,
    )


def read_validation(message: pb.Validation, held_out: Upload) -> Validation:
    if not message.held_out and (held_out.n_rows or held_out.left_out):
        raise InvalidInputError("rows were sent, so the validation must be `held_out`")
    fields = set_fields(message)
    fields["held_out"] = held_out if message.held_out else None
    return Validation(**fields)


def bounded_array(message: data.Array) -> Array:
    _check_rows(len(array := read_array(message)))
    return array


def bounded_table(message: data.Table) -> Table:
    if len(message.columns) > 2 * MAX_FEATURES:
        raise InvalidInputError(f"a table may have {2 * MAX_FEATURES:,} columns")
    _check_rows(len(next(iter((table := read_table(message)).values()), ())))
    return table


def _check_rows(n_rows: int) -> None:
    if n_rows > MAX_MESSAGE_ROWS:
        raise InvalidInputError(f"a message may have {MAX_MESSAGE_ROWS:,} rows")


def add_rows(upload: Upload, rows: pb.TrainingRows) -> None:
    arrays = {
        name: bounded_array(given)
        for name, given in set_fields(rows).items()
        if isinstance(given, data.Array)
    }
    features, targets, attributes = map(
        bounded_table, (rows.features, rows.targets, rows.attributes)
    )
    if ROW_WEIGHT in attributes:
        raise InvalidInputError("an attribute has no name")
    attributes |= {ROW_WEIGHT: arrays["weights"]} if "weights" in arrays else {}
    upload.add(features, targets, attributes, arrays.get("ids"), arrays.get("unlabelled"))


def read_request(query: pb.Query, schema: Schema, with_predictions: bool) -> Request:
    fields = set_fields(query)
    if len(fields.keys() & ("table", "rows", "ids")) != 1 or not (
        query.table.columns or "table" not in fields
    ):
        raise InvalidInputError("a query needs its rows in one of `table`, `rows` and `ids`")
    if "rows" in fields:
        rows, faults = _read_plain_rows(query, schema)
        return Request(
            rows, _read_options(fields, with_predictions), _read_conditions(query), faults
        )
    return Request(
        bounded_table(fields["table"]) if "table" in fields else bounded_array(fields["ids"]),
        _read_options(fields, with_predictions),
        _read_conditions(query) if "where" in fields else {},
        {error.row: error.message[:_REASON_CHARACTERS] for error in fields.get("rejected", ())},
    )


def _read_options(fields: dict[str, Any], with_predictions: bool) -> Options:
    options = {
        name: fields[name]
        for name in fields.keys() & (_OPTIONS if with_predictions else ("radius",))
    }
    if "quantiles" in options:
        options["quantiles"] = tuple(options["quantiles"])
    if "explain" in options:
        options |= {"with_neighbors": True, "with_query_values": True}
    if not with_predictions:
        options |= {"with_neighbors": True, "with_predictions": False}
    return Options(read_overrides(fields["settings"]) if "settings" in fields else {}, **options)


def _read_conditions(query: pb.Query) -> Conditions:
    conditions: Conditions = {
        condition.column: {
            name: read_array(a) for name, a in set_fields(condition).items() if name != "column"
        }
        for condition in query.where
    }
    if len(conditions) < len(query.where):
        raise InvalidInputError("two conditions have the same column")
    return conditions


def _read_plain_rows(query: pb.Query, schema: Schema) -> Parsed:
    """As the client reads a list of records or of lists."""
    width = schema.n_values + len(schema.categories)
    if len(query.rows) * width > MAX_PLAIN_CELLS:
        raise InvalidInputError(f"plain rows may have {MAX_PLAIN_CELLS:,} cells in one message")
    if any(row.fields.fields for row in query.rows):
        if any(row.values.values for row in query.rows):
            raise InvalidInputError("every row must have `fields`, or every row `values`")
        if "" in schema.features:
            raise InvalidInputError("the model is a bare matrix, so the rows need `values`")
        widths = {name: feature.width for name, feature in schema.features.items()}
        return as_features(
            [{name: _cell(v) for name, v in row.fields.fields.items()} for row in query.rows],
            widths,
        )
    rows = [list(map(_cell, row.values.values)) for row in query.rows]
    faults = {
        i: f"the model has {width} features, and the row has {len(row)}"
        for i, row in enumerate(rows)
        if len(row) != width
    }
    return Parsed(
        as_features([[None] * width if i in faults else row for i, row in enumerate(rows)]).table,
        faults,
    )


def _cell(value: struct_pb2.Value) -> Any:
    match value.WhichOneof("kind"):
        case "list_value":
            return list(map(_cell, value.list_value.values))
        case "struct_value":
            raise InvalidInputError("a value cannot be an object")
        case "null_value" | None:
            return None
        case kind:
            return getattr(value, kind)
