"""The model's results, as messages of bounded size."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from nearvote_client.errors import NearvoteError, NoNeighborsError, RowError
from nearvote_client.v1 import data_pb2 as data
from nearvote_client.v1 import service_pb2 as pb
from nearvote_client.wire import DATA_TYPES, cut, take_rows, write_array, write_table

from ..features.fields import KINDS
from ..model.answers import Answers
from ..model.model import Model
from ..model.snapshot import Snapshot

_ERROR_BYTES = 128
_PLAIN_ROW_BYTES = 256


def write_errors(message: Any, errors: dict[int, RowError], offset: int) -> None:
    for row, error in errors.items():
        message.errors.add(row=offset + row, message=error.reason, no_neighbors=isinstance(error, NoNeighborsError))


def answer_messages(answers: Answers, snapshot: Snapshot, first_row: int, is_plain: bool) -> Iterator[pb.Answer]:
    tables = {
        "predictions": answers.predictions,
        "tied": answers.tied,
        "probabilities": answers.probabilities,
    }
    arrays = [array for table in (*tables.values(), answers.neighbors) for array in table.values()]
    extra_bytes = _ERROR_BYTES * bool(answers.errors) + _PLAIN_ROW_BYTES * is_plain
    for rows in cut(answers.n_rows, arrays, extra_bytes):
        message = pb.Answer(version=snapshot.version, first_row=first_row + rows.start, rows=rows.stop - rows.start)
        if answers.errors:
            own = {row: answers.errors[row] for row in range(rows.start, rows.stop) if row in answers.errors}
            write_errors(message, own, first_row)
        if is_plain:
            message.plain.extend(_plain_answer(answers, snapshot, row) for row in range(rows.start, rows.stop))
        else:
            for name, table in tables.items():
                write_table(getattr(message, name), take_rows(table, rows))
            for name, array in answers.neighbors.items():
                write_array(getattr(message, name), array[rows])
            for name in answers.probabilities if message.first_row == 0 else ():
                write_array(message.classes.add(name=name).values, snapshot.classes[name].labels)
        yield message


def _plain_answer(answers: Answers, snapshot: Snapshot, row: int) -> pb.PlainAnswer:
    if row in answers.errors:
        return pb.PlainAnswer(error=answers.errors[row].reason)
    plain = pb.PlainAnswer()
    for name, column in answers.predictions.items():
        is_tied = name in answers.tied and bool(answers.tied[name][row])
        prediction = plain.predictions.add(target=name, value=_cell(column[row]), tied=is_tied)
        if name in answers.probabilities:
            shares = answers.probabilities[name][row]
            for label, share in zip(snapshot.classes[name].labels[shares > 0], shares[shares > 0], strict=True):
                prediction.probabilities.add(label=_cell(label), probability=share)
    for distance, neighbor in zip(*(array[row] for array in answers.neighbors.values()), strict=True):
        if distance < np.inf:
            plain.neighbors.add(id=_cell(neighbor), distance=distance)
    return plain


def _cell(value: Any) -> data.Cell:
    if isinstance(value, str | np.datetime64):
        return data.Cell(text=str(value))
    kind = {"b": "boolean", "i": "integer", "f": "number"}[value.dtype.kind]
    return data.Cell(**{kind: value.item()})


def model_info(name: str, model: Model | NearvoteError, backend: str, with_classes: bool = False) -> pb.ModelInfo:
    if isinstance(model, NearvoteError):
        return pb.ModelInfo(name=name, error=str(model))
    snapshot = model.snapshot
    definition, recipe = snapshot.definition, snapshot.definition.recipe
    info = pb.ModelInfo(
        name=name,
        version=snapshot.version,
        rows=snapshot.n_rows,
        features=[pb.ModelInfo.Feature(name=n, width=width) for n, width in definition.schema.features.items()],
        id_type=DATA_TYPES[KINDS[definition.id_kind]],
        settings=pb.Settings(**asdict(recipe.settings)),
        metric=recipe.metric,
        p=recipe.p,
        scale=recipe.scale,
        backend=snapshot.segments[0].index.backend_name if snapshot.segments else backend,
        bytes=sum(segment.charge.n_bytes for segment in snapshot.segments),
    )
    for field in definition.fields:
        group = info.targets if field.task else info.attributes
        described = group.add(name=field.name, type=DATA_TYPES[KINDS[field.kind]], task=field.task)
        if field.task == "classify":
            labels = snapshot.classes[field.name].labels
            described.class_count = len(labels)
            if with_classes:
                write_array(described.classes, labels)
    return info


def append_answer(whole: pb.Answer, following: pb.Answer) -> None:
    """Extend an answer with the one for the next rows."""
    pairs = [(whole.distances, following.distances), (whole.ids, following.ids)] if whole.HasField("ids") else []
    for name in ("predictions", "tied", "probabilities"):
        columns = zip(getattr(whole, name).columns, getattr(following, name).columns, strict=True)
        pairs += [(first.values, second.values) for first, second in columns]
    for array, more in pairs:
        array.shape[0] += more.shape[0]
        array.data += more.data
        array.text.extend(more.text)
    whole.errors.extend(following.errors)
    whole.plain.extend(following.plain)
    whole.rows += following.rows
    whole.last = following.last
