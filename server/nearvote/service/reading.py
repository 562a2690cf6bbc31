"""Requests, as the model's own types."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.where import Conditions
from nearvote_client.wire import Table, read_array, read_table

from ..features.schema import Schema
from ..model.answers import Question
from ..model.definition import Recipe
from ..model.upload import Upload
from ..prediction.settings import Settings


def whole_upload(messages: Iterator[Any]) -> Iterator[Any]:
    """gRPC can make a cancelled stream look finished, so only `last` ends an upload."""
    for message in messages:
        yield message
        if message.last:
            return
    raise InvalidInputError("the upload ended before a message with `last` set, so nothing was changed")


def set_fields(message: Any) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def read_recipe(header: pb.FitHeader) -> Recipe:
    given = {name: value for name, value in set_fields(header).items() if name in ("task", "metric", "p", "scale")}
    return Recipe(Settings(**set_fields(header.settings)), **given)


def add_rows(upload: Upload, rows: pb.TrainingRows) -> None:
    ids = read_array(rows.ids) if rows.HasField("ids") else None
    upload.add(read_table(rows.features), read_table(rows.targets), read_table(rows.attributes), ids)


def read_question(query: pb.Query, schema: Schema, with_predictions: bool) -> tuple[Question, dict[int, str]]:
    """The question, and the faults of any plain rows that could not be read."""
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
    question = Question(
        table,
        set_fields(query.settings),
        conditions,
        query.radius if query.HasField("radius") else None,
        with_predictions,
        with_predictions and query.with_probabilities,
        query.with_neighbors or not with_predictions,
    )
    return question, faults


def _read_plain_rows(query: pb.Query, schema: Schema) -> tuple[Table, dict[int, str]]:
    """A row that cannot be read is left as NaN, so it fails alone."""
    if len(query.rows) * schema.n_values > 1 << 24:
        raise InvalidInputError("there are too many plain rows for one message")
    matrix, faults = np.full((len(query.rows), schema.n_values), np.nan), {}
    for i, row in enumerate(query.rows):
        if not row.fields:
            if len(row.values) == schema.n_values:
                matrix[i] = row.values
            else:
                faults[i] = f"the model has {schema.n_values} features, and the row has {len(row.values)}"
        elif any(schema.features.values()):
            faults[i] = "the model has a matrix or a vector, so the row needs `values`"
        elif missing := [name for name in schema.features if name not in row.fields]:
            faults[i] = f"the row has no field {missing[0]!r}"
        else:
            matrix[i] = [row.fields[name] for name in schema.features]
    return {"": matrix}, faults
