"""Writes the server's results as messages of bounded size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearvote_client.errors import AbstainedError, NearvoteError, NoNeighborsError, RowError
from nearvote_client.requests import as_message
from nearvote_client.v1 import data_pb2 as data
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import (
    CHUNK_BYTES,
    DATA_TYPES,
    count_rows,
    cut,
    row_blocks,
    take_rows,
    write_array,
    write_table,
)

from ..evaluation.ground_truth import Assessment
from ..features.fields import KINDS
from ..model.model import Summary
from ..model.receipts import Receipt
from ..query.distances import DistanceBlock
from ..query.request import Result
from ..snapshot.snapshot import RowLocations, Snapshot

_ERROR_BYTES = 128
_PLAIN_ROW_BYTES = 256


def answer_message(result: Result, snapshot: Snapshot, first_row: int, is_plain: bool) -> pb.Answer:
    """Write a result whose first row is the `first_row` of its batch."""
    message = pb.Answer(version=snapshot.version, first_row=first_row, rows=result.n_rows)
    if result.errors:
        _write_errors(message, result.errors, first_row)
    if is_plain:
        message.plain.extend(_plain_answer(result, snapshot, row) for row in range(result.n_rows))
        return message
    for name, table in result.tables.items():
        write_table(getattr(message, name), table, may_be_missing=name.endswith("_values"))
    for name, array in result.arrays.items():
        write_array(getattr(message, name), array)
    if first_row == 0:
        for target, labels in result.labels(snapshot).items():
            write_array(message.classes.add(name=target).values, labels)
    return message


def answer_messages(
    result: Result, snapshot: Snapshot, first_row: int, is_plain: bool
) -> Iterator[pb.Answer]:
    """Write a result as messages of about `CHUNK_BYTES`."""
    extra_row_bytes = _PLAIN_ROW_BYTES if is_plain else 0
    if result.errors:
        extra_row_bytes += _ERROR_BYTES
    pieces = cut(result.n_rows, result.all_arrays(), extra_row_bytes)
    for rows in pieces:
        piece = result.take(rows) if len(pieces) > 1 else result
        yield answer_message(piece, snapshot, first_row + rows.start, is_plain)


def wants_plain(query: pb.Query) -> bool:
    """Return whether a query is answered in `Answer.plain`."""
    return bool(query.rows) and not query.HasField("explain")


def _write_errors(message: Any, errors: dict[int, RowError], first_row: int) -> None:
    for row, error in errors.items():
        message.errors.add(
            row=first_row + row,
            message=error.reason,
            no_neighbors=type(error) is NoNeighborsError,
            abstained=type(error) is AbstainedError,
        )


def _plain_answer(result: Result, snapshot: Snapshot, row: int) -> pb.PlainAnswer:
    if row in result.errors:
        return pb.PlainAnswer(error=result.errors[row].reason)

    def cells(table: str) -> dict[str, Any]:
        return {name: column[row] for name, column in result.tables.get(table, {}).items()}

    plain = pb.PlainAnswer()
    plain.missing.extend(name for name, is_missing in cells("missing").items() if is_missing)
    plain.unseen.extend(name for name, is_unseen in cells("unseen").items() if is_unseen)
    for target, value in cells("predictions").items():
        prediction = plain.predictions.add(target=target, value=_cell(value))
        prediction.tied = bool(cells("tied").get(target))
        prediction.quantiles.extend(cells("quantiles").get(target, ()))
        prediction.interval.extend(cells("intervals").get(target, ()))
        is_member = cells("sets").get(target)
        if is_member is not None:
            prediction.set.extend(map(_cell, snapshot.classes[target].labels[is_member]))
        shares = cells("probabilities").get(target)
        if shares is not None:
            labels = snapshot.classes[target].labels
            for column in np.flatnonzero(shares > 0):
                label = _cell(labels[column])
                prediction.probabilities.add(label=label, probability=shares[column])
    arrays = result.arrays
    if "novelty" in arrays:
        plain.novelty = arrays["novelty"][row]
    if "ids" in arrays:
        for neighbor, distance in zip(arrays["ids"][row], arrays["distances"][row], strict=True):
            if distance < np.inf:
                plain.neighbors.add(id=_cell(neighbor), distance=distance)
    return plain


def _cell(value: Any) -> data.Cell:
    if isinstance(value, str | np.datetime64):
        return data.Cell(text=str(value))
    kind = {"b": "boolean", "i": "integer", "f": "number"}[value.dtype.kind]
    return data.Cell(**{kind: value.item()})


def receipt_message(receipt: Receipt) -> pb.Receipt:
    return pb.Receipt(**receipt._asdict())


def distance_message(
    block: DistanceBlock, snapshot: Snapshot, locations: RowLocations, n_earlier_rows: int
) -> pb.DistanceBlock:
    """Write a block of the distances to `locations`, below the rows of earlier messages."""
    first_row = n_earlier_rows + block.first_row
    message = pb.DistanceBlock(
        version=snapshot.version,
        first_row=first_row,
        first_column=block.columns.start,
        columns=len(locations.rows),
    )
    write_array(message.distances, block.distances)
    _write_errors(message, block.errors, first_row)
    if first_row == 0:
        write_array(message.ids, snapshot.ids_at(locations.take(block.columns)))
    return message


def row_messages(snapshot: Snapshot, locations: RowLocations) -> Iterator[pb.TrainingRows]:
    """Write stored rows, in the units that they were given in."""
    definition = snapshot.definition
    row_bytes = 16 * (len(definition.space.shares) + len(definition.fields))
    for rows in row_blocks(len(locations.rows), CHUNK_BYTES // row_bytes):
        block = locations.take(rows)
        message = pb.TrainingRows()
        values = snapshot.at(block, "values")
        codes = snapshot.at(block, "codes")
        write_table(message.features, definition.encoder.decode(values, codes), may_be_missing=True)
        write_array(message.ids, snapshot.ids_at(block))
        tags = snapshot.at(block, "tags")
        for column, field in enumerate(definition.fields):
            if field.task:
                array = message.targets.columns.add(name=field.name).values
            elif field.name:
                array = message.attributes.columns.add(name=field.name).values
            else:
                array = message.weights
            write_array(array, field.decode(tags[:, column]))
        yield message


def assessment_messages(steps: Iterator[float | Assessment]) -> Iterator[pb.Assessment]:
    """Write the progress of a tuning or an evaluation, and then its result."""
    for step in steps:
        if not isinstance(step, Assessment):
            yield pb.Assessment(progress=step)
            continue
        for name, table in step.tables.items():
            for rows in cut(count_rows(table.items()), table.values()):
                message = pb.Assessment(progress=1, **step.fields)
                write_table(getattr(message, name), take_rows(table, rows))
                yield message


def model_info(
    name: str, summary: Summary | NearvoteError, with_classes: bool = False
) -> pb.ModelInfo:
    """Describe a model, or say why it could not be read."""
    if isinstance(summary, NearvoteError):
        return pb.ModelInfo(name=name, error=str(summary))
    definition = summary.definition
    geometry = definition.encoder.geometry
    info = pb.ModelInfo(
        name=name,
        version=summary.version,
        rows=summary.n_rows,
        backend=summary.backend_name,
        bytes=summary.n_bytes,
        id_type=DATA_TYPES[KINDS[definition.id_kind]],
        settings=as_message(pb.Settings, vars(definition.settings)),
        metric=geometry.metric,
        p=geometry.p,
        scale=geometry.scale,
        pca=geometry.pca,
        fit_id=definition.fit_id,
        schema_id=definition.schema_id,
        left_out=definition.left_out,
        has_row_weights=definition.has_row_weights,
    )
    n_categories = definition.encoder.category_counts()
    for feature in definition.encoder.schema.columns:
        info.features.add(
            name=feature.name,
            width=feature.width,
            role=feature.role,
            categories=n_categories.get(feature.name, 0),
        )
    for field in definition.named_fields:
        group = info.targets if field.task else info.attributes
        described = group.add(name=field.name, type=DATA_TYPES[KINDS[field.kind]], task=field.task)
        if field.task == "classify":
            labels = summary.classes[field.name].labels
            described.class_count = len(labels)
            if with_classes:
                write_array(described.classes, labels)
    return info
