"""The model's results, as messages of bounded size."""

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
    take_rows,
    write_array,
    write_table,
)

from ..evaluation.ground_truth import Assessment
from ..features.fields import KINDS
from ..model.model import Model
from ..query.distances import DistanceBlock
from ..query.request import Result, steps
from ..snapshot.snapshot import RowLocations, Snapshot

_ERROR_BYTES = 128
_PLAIN_ROW_BYTES = 256


def _write_errors(message: Any, errors: dict[int, RowError], offset: int) -> None:
    for row, error in errors.items():
        kinds = {
            "no_neighbors": type(error) is NoNeighborsError,
            "abstained": type(error) is AbstainedError,
        }
        message.errors.add(row=offset + row, message=error.reason, **kinds)


def is_plain(query: pb.Query) -> bool:
    return bool(query.rows) and not query.HasField("explain")


def answer_messages(
    answers: Result, snapshot: Snapshot, first_row: int, is_plain: bool
) -> Iterator[pb.Answer]:
    extra_bytes = _ERROR_BYTES * bool(answers.errors) + _PLAIN_ROW_BYTES * is_plain
    for rows in (pieces := cut(answers.n_rows, answers.all_arrays(), extra_bytes)):
        yield answer_message(
            answers.take(rows) if len(pieces) > 1 else answers,
            snapshot,
            first_row + rows.start,
            is_plain,
        )


def answer_message(
    answers: Result, snapshot: Snapshot, first_row: int, is_plain: bool
) -> pb.Answer:
    message = pb.Answer(version=snapshot.version, first_row=first_row, rows=answers.n_rows)
    _write_errors(message, answers.errors, first_row)
    if is_plain:
        message.plain.extend(_plain_answer(answers, snapshot, row) for row in range(answers.n_rows))
        return message
    for name, table in answers.tables.items():
        write_table(getattr(message, name), table, may_be_missing=name.endswith("_values"))
    for name, array in answers.arrays.items():
        write_array(getattr(message, name), array)
    for name in (
        (answers.tables.get("probabilities") or answers.tables.get("sets", {}))
        if first_row == 0
        else ()
    ):
        write_array(message.classes.add(name=name).values, snapshot.classes[name].labels)
    return message


def _plain_answer(answers: Result, snapshot: Snapshot, row: int) -> pb.PlainAnswer:
    if row in answers.errors:
        return pb.PlainAnswer(error=answers.errors[row].reason)

    def cells(table: str) -> dict[str, Any]:
        return {name: column[row] for name, column in answers.tables.get(table, {}).items()}

    plain = pb.PlainAnswer()
    for kind in ("missing", "unseen"):
        getattr(plain, kind).extend(name for name, is_flagged in cells(kind).items() if is_flagged)
    for name, value in cells("predictions").items():
        prediction = plain.predictions.add(
            target=name, value=_cell(value), tied=bool(cells("tied").get(name))
        )
        prediction.quantiles.extend(cells("quantiles").get(name, ()))
        prediction.interval.extend(cells("intervals").get(name, ()))
        if (members := cells("sets").get(name)) is not None:
            prediction.set.extend(map(_cell, snapshot.classes[name].labels[members]))
        if (shares := cells("probabilities").get(name)) is not None:
            for label, share in zip(
                snapshot.classes[name].labels[shares > 0], shares[shares > 0], strict=True
            ):
                prediction.probabilities.add(label=_cell(label), probability=share)
    if "novelty" in answers.arrays:
        plain.novelty = answers.arrays["novelty"][row]
    if "ids" in answers.arrays:
        for distance, neighbor in zip(
            answers.arrays["distances"][row], answers.arrays["ids"][row], strict=True
        ):
            if distance < np.inf:
                plain.neighbors.add(id=_cell(neighbor), distance=distance)
    return plain


def _cell(value: Any) -> data.Cell:
    if isinstance(value, str | np.datetime64):
        return data.Cell(text=str(value))
    kind = {"b": "boolean", "i": "integer", "f": "number"}[value.dtype.kind]
    return data.Cell(**{kind: value.item()})


def distance_message(
    block: DistanceBlock, snapshot: Snapshot, places: RowLocations, offset: int
) -> pb.DistanceBlock:
    first_row, columns = offset + block.first_row, block.columns
    message = pb.DistanceBlock(
        version=snapshot.version,
        first_row=first_row,
        first_column=columns.start,
        columns=len(places.rows),
    )
    write_array(message.distances, block.distances)
    _write_errors(message, block.errors, first_row)
    if first_row == 0:
        write_array(message.ids, snapshot.ids_at(places.take(columns)))
    return message


def row_messages(snapshot: Snapshot, places: RowLocations) -> Iterator[pb.TrainingRows]:
    definition = snapshot.definition
    for rows in steps(
        len(places.rows),
        CHUNK_BYTES // (16 * (len(definition.space.shares) + len(definition.fields))),
    ):
        values, codes, tags = (
            snapshot.at(places.take(rows), part) for part in ("values", "codes", "tags")
        )
        message = pb.TrainingRows()
        write_table(message.features, definition.encoder.decode(values, codes), may_be_missing=True)
        write_array(message.ids, snapshot.ids_at(places.take(rows)))
        for column, field in enumerate(definition.fields):
            table = message.targets if field.task else message.attributes
            array = (
                table.columns.add(name=field.name).values
                if field.task or field.name
                else message.weights
            )
            write_array(array, field.decode(tags[:, column]))
        yield message


def assessment_messages(step: float | Assessment) -> Iterator[pb.Assessment]:
    if not isinstance(step, Assessment):
        yield pb.Assessment(progress=step)
        return
    for name, table in step.tables.items():
        for rows in cut(count_rows(table.items()), table.values()):
            message = pb.Assessment(progress=1, **step.fields)
            write_table(getattr(message, name), take_rows(table, rows))
            yield message


def model_info(
    name: str, model: Model | NearvoteError, backend: str, with_classes: bool = False
) -> pb.ModelInfo:
    if isinstance(model, NearvoteError):
        return pb.ModelInfo(name=name, error=str(model))
    snapshot = model.snapshot
    definition, encoder = snapshot.definition, snapshot.definition.encoder
    sizes = encoder.category_counts()
    info = pb.ModelInfo(
        name=name,
        version=snapshot.version,
        rows=snapshot.n_rows,
        features=[
            pb.ModelInfo.Feature(
                name=f.name, width=f.width, role=f.role, categories=sizes.get(f.name, 0)
            )
            for f in encoder.schema.columns
        ],
        id_type=DATA_TYPES[KINDS[definition.id_kind]],
        settings=as_message(pb.Settings, vars(definition.settings)),
        **{name: getattr(encoder.geometry, name) for name in ("metric", "p", "scale", "pca")},
        **{name: getattr(definition, name) for name in ("fit_id", "left_out", "has_row_weights")},
        backend=snapshot.segments[0].index.backend_name if snapshot.segments else backend,
        bytes=sum(segment.charge.n_bytes for segment in snapshot.segments),
    )
    for field in definition.fields[: len(definition.fields) - definition.has_row_weights]:
        group = info.targets if field.task else info.attributes
        described = group.add(name=field.name, type=DATA_TYPES[KINDS[field.kind]], task=field.task)
        if field.task == "classify":
            labels = snapshot.classes[field.name].labels
            described.class_count = len(labels)
            if with_classes:
                write_array(described.classes, labels)
    return info
