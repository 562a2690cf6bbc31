"""Requests, as the model's own types."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import struct_pb2

from nearvote_client.errors import InvalidInputError
from nearvote_client.results import read_settings
from nearvote_client.tables import Parsed, as_features
from nearvote_client.v1 import data_pb2 as data
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.where import Conditions
from nearvote_client.wire import read_array, read_table

from ..features.encoder import Geometry
from ..features.schema import Schema
from ..model.answers import Question
from ..model.definition import Recipe
from ..model.upload import ROW_WEIGHT, Upload
from ..prediction.settings import Settings

MAX_PLAIN_CELLS = 1 << 20
_REASON_CHARACTERS = 300


def whole_upload(messages: Iterator[Any]) -> Iterator[Any]:
    """gRPC can make a cancelled stream look finished, so only `last` ends an upload."""
    for message in messages:
        yield message
        if message.last:
            return
    raise InvalidInputError("the upload ended before a message with `last` set, so nothing was changed")


def set_fields(message: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def read_overrides(settings: pb.Settings) -> dict[str, Any]:
    return read_settings(settings, set_fields(settings))


def read_recipe(header: pb.FitHeader) -> Recipe:
    geometry = {name: value for name, value in set_fields(header).items() if name in ("metric", "p", "scale", "pca")}
    geometry |= {name: list(getattr(header, name)) for name in ("features", "categories")}
    settings = Settings(**read_overrides(header.settings))
    return Recipe(settings, Geometry(**geometry, feature_weights=dict(header.feature_weights)), header.task)


def add_rows(upload: Upload, rows: pb.TrainingRows) -> None:
    arrays = {name: read_array(given) for name, given in set_fields(rows).items() if isinstance(given, data.Array)}
    attributes = read_table(rows.attributes)
    if ROW_WEIGHT in attributes:
        raise InvalidInputError("an attribute has no name")
    attributes |= {ROW_WEIGHT: arrays["weights"]} if "weights" in arrays else {}
    upload.add(
        read_table(rows.features), read_table(rows.targets), attributes, arrays.get("ids"), arrays.get("unlabelled")
    )


def read_question(query: pb.Query, schema: Schema, with_predictions: bool) -> Question:
    if query.rows and query.HasField("table"):
        raise InvalidInputError("a query has a table or plain rows, not both")
    if not query.rows and not query.table.columns:
        raise InvalidInputError("the query has no rows")
    table, faults = _read_plain_rows(query, schema) if query.rows else (read_table(query.table), {})
    conditions: Conditions = {
        condition.column: {name: read_array(a) for name, a in set_fields(condition).items() if name != "column"}
        for condition in query.where
    }
    if len(conditions) < len(query.where):
        raise InvalidInputError("two conditions have the same column")
    return Question(
        table,
        read_overrides(query.settings),
        conditions,
        query.radius if query.HasField("radius") else None,
        with_predictions,
        with_predictions and query.with_probabilities,
        query.with_neighbors or not with_predictions,
        faults | {error.row: error.message[:_REASON_CHARACTERS] for error in query.rejected},
    )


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
        return as_features([{name: _cell(v) for name, v in row.fields.fields.items()} for row in query.rows], widths)
    rows = [list(map(_cell, row.values.values)) for row in query.rows]
    faults = {
        i: f"the model has {width} features, and the row has {len(row)}"
        for i, row in enumerate(rows)
        if len(row) != width
    }
    return Parsed(as_features([[None] * width if i in faults else row for i, row in enumerate(rows)]).table, faults)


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
