"""Reads messages as the server's own types, and bounds their sizes."""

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
from ..snapshot.budget import Budget, Charge
from ..snapshot.definition import Definition, FitConfig
from ..snapshot.snapshot import Snapshot
from ..snapshot.upload import ROW_WEIGHT, Upload, held_bytes, join_chunks
from .limits import MAX_MESSAGE_ROWS, MAX_PLAIN_CELLS

_OPTIONS = {option.name for option in dataclasses.fields(Options)}
"""Those that a query can set have the names of its fields."""
_DEFAULT_OPTIONS = Options()
_REASON_CHARACTERS = 300


def read_request(
    query: pb.Query, snapshot: Snapshot, with_predictions: bool, table: Table | None = None
) -> Request:
    """Read and check a query. A caller in this process gives its `table` beside the message."""
    fields = set_fields(query)
    check_schema(query.schema_id, snapshot.definition)
    rejected = {}
    if "rejected" in fields:
        rejected = {error.row: error.message[:_REASON_CHARACTERS] for error in query.rejected}

    rows: Table | Array
    sources = fields.keys() & ("table", "rows", "ids")
    if table:
        rows = table
    elif sources == {"table"} and query.table.columns:
        rows = bounded_table(query.table)
    elif sources == {"ids"}:
        rows = bounded_array(query.ids)
    elif sources == {"rows"}:
        rows, rejected = _read_plain_rows(query, snapshot.definition.encoder.schema)
    else:
        raise InvalidInputError("a query needs its rows in one of `table`, `rows` and `ids`")

    options = _read_options(fields, with_predictions)
    overrides = read_overrides(query.settings) if "settings" in fields else {}
    conditions = _read_conditions(query) if "where" in fields else {}
    return Request.checked(snapshot, rows, options, overrides, conditions, rejected)


def check_schema(schema_id: int, definition: Definition) -> None:
    """Raise if the caller chose its columns for a model that has since been replaced."""
    if schema_id and schema_id != definition.schema_id:
        raise InvalidInputError("the model has been replaced by one with other features")


def set_fields(message: Any) -> dict[str, Any]:
    """Return the fields of a message that are set, by name."""
    return {field.name: value for field, value in message.ListFields()}


def read_overrides(settings: pb.Settings) -> dict[str, Any]:
    return read_settings(settings, set_fields(settings))


def _read_options(fields: dict[str, Any], with_predictions: bool) -> Options:
    if not with_predictions:
        return Options(radius=fields.get("radius"), with_predictions=False, with_neighbors=True)
    given = {name: fields[name] for name in fields.keys() & _OPTIONS}
    if not given:
        return _DEFAULT_OPTIONS
    if "quantiles" in given:
        given["quantiles"] = tuple(given["quantiles"])
    if "explain" in given:
        given |= {"with_neighbors": True, "with_query_values": True}
    return Options(**given)


def _read_conditions(query: pb.Query) -> Conditions:
    conditions: Conditions = {}
    for condition in query.where:
        if condition.column in conditions:
            raise InvalidInputError("two conditions have the same column")
        tests = set_fields(condition)
        tests.pop("column", None)
        conditions[condition.column] = {name: read_array(test) for name, test in tests.items()}
    return conditions


def _read_plain_rows(query: pb.Query, schema: Schema) -> Parsed:
    """Read rows that came as JSON values, as the client reads a list of records or of lists."""
    width = schema.n_values + len(schema.categories)
    if len(query.rows) * width > MAX_PLAIN_CELLS:
        raise InvalidInputError(f"plain rows may have {MAX_PLAIN_CELLS:,} cells in one message")
    if any(row.fields.fields for row in query.rows):
        return _read_plain_records(query, schema)
    rows = []
    faults = {}
    for number, row in enumerate(query.rows):
        cells = [_read_cell(value) for value in row.values.values]
        if len(cells) != width:
            faults[number] = f"the model has {width} features, and the row has {len(cells)}"
            cells = [None] * width
        rows.append(cells)
    return Parsed(as_features(rows).table, faults)


def _read_plain_records(query: pb.Query, schema: Schema) -> Parsed:
    if any(row.values.values for row in query.rows):
        raise InvalidInputError("every row must have `fields`, or every row `values`")
    if "" in schema.features:
        raise InvalidInputError("the model is a bare matrix, so the rows need `values`")
    records = [
        {name: _read_cell(value) for name, value in row.fields.fields.items()} for row in query.rows
    ]
    widths = {name: feature.width for name, feature in schema.features.items()}
    return as_features(records, widths)


def _read_cell(value: struct_pb2.Value) -> Any:
    match value.WhichOneof("kind"):
        case "list_value":
            return [_read_cell(item) for item in value.list_value.values]
        case "struct_value":
            raise InvalidInputError("a value cannot be an object")
        case "null_value" | None:
            return None
        case kind:
            return getattr(value, kind)


def bounded_array(message: data.Array) -> Array:
    array = read_array(message)
    _check_rows(array)
    return array


def bounded_table(message: data.Table) -> Table:
    if len(message.columns) > 2 * MAX_FEATURES:
        raise InvalidInputError(f"a table may have {2 * MAX_FEATURES:,} columns")
    table = read_table(message)
    if table:
        _check_rows(next(iter(table.values())))
    return table


def _check_rows(array: Array) -> None:
    if len(array) > MAX_MESSAGE_ROWS:
        raise InvalidInputError(f"a message may have {MAX_MESSAGE_ROWS:,} rows")


def read_upload[Message](messages: Iterator[Message]) -> tuple[Message, Iterator[Message]]:
    """Return an upload's first message, which has the header, and then all of its messages.

    A transport can make a cancelled stream look finished, so only `last` ends an upload.
    """
    incomplete = "the upload ended before a message with `last` set, so nothing was changed"
    first = next(messages, None)
    if first is None:
        raise InvalidInputError(incomplete)

    def until_last(message: Any) -> Iterator[Message]:
        while message is not None:
            yield message
            if message.last:
                return
            message = next(messages, None)
        raise InvalidInputError(incomplete)

    return first, until_last(first)


def add_rows(upload: Upload, rows: pb.TrainingRows) -> None:
    """Add one message's training rows to an upload."""
    arrays = {
        name: bounded_array(value)
        for name, value in set_fields(rows).items()
        if isinstance(value, data.Array)
    }
    features = bounded_table(rows.features)
    targets = bounded_table(rows.targets)
    attributes = bounded_table(rows.attributes)
    if ROW_WEIGHT in attributes:
        raise InvalidInputError("an attribute has no name")
    if "weights" in arrays:
        attributes[ROW_WEIGHT] = arrays["weights"]
    upload.add(features, targets, attributes, arrays.get("ids"), arrays.get("unlabelled"))


class IdList:
    """Ids that arrive in chunks. They must fit the budget, but live too briefly to count in it."""

    def __init__(self, budget: Budget) -> None:
        self.chunks: list[Array] = []
        self._charge = Charge(Budget(budget.total_bytes))

    def add(self, message: pb.DeleteRequest | pb.DistancesRequest) -> None:
        if message.HasField("ids"):
            self.chunks.append(bounded_array(message.ids))
            self._charge.add(held_bytes(self.chunks[-1]))

    def joined(self) -> Array:
        return join_chunks(self.chunks, "the list of ids")


def read_geometry(message: pb.FitHeader | pb.ConfigureRequest) -> dict[str, Any]:
    """Return those of the metric, its power, the scaling and the projection that are set."""
    fields = set_fields(message)
    return {name: fields[name] for name in ("metric", "p", "scale", "pca") if name in fields}


def read_fit_config(header: pb.FitHeader) -> FitConfig:
    settings = Settings(**read_overrides(header.settings))
    geometry = Geometry(
        features=list(header.features),
        categories=list(header.categories),
        feature_weights=dict(header.feature_weights),
        **read_geometry(header),
    )
    return FitConfig(settings, geometry, header.task, header.k_rule)


def read_validation(message: pb.Validation, held_out: Upload) -> Validation:
    if not message.held_out and (held_out.n_rows or held_out.left_out):
        raise InvalidInputError("rows were sent, so the validation must be `held_out`")
    fields = set_fields(message)
    fields["held_out"] = held_out if message.held_out else None
    return Validation(**fields)
