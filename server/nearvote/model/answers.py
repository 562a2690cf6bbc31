"""A query's path: encode, search, vote. Results come in blocks, so memory does not grow with the batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from nearvote_client.errors import EmptyModelError, InvalidInputError, NoNeighborsError, RowError
from nearvote_client.where import Conditions
from nearvote_client.wire import CHUNK_BYTES, TEXT, Array, Table, stack_tables, take_rows
from nearvote_kernels import Queries

from ..features.cells import Faults
from ..features.conditions import as_filter
from ..prediction.settings import Settings
from ..prediction.vote import classify, regress, weigh
from .snapshot import Found, Places, Snapshot

_CELLS_AT_ONCE = 1 << 20
_BLOCK_COLUMNS = 16_384


@dataclass(frozen=True)
class Question:
    table: Table
    overrides: dict[str, Any] = field(default_factory=dict)
    """Of the model's `Settings`."""
    conditions: Conditions = field(default_factory=dict)
    radius: float | None = None
    with_predictions: bool = True
    with_probabilities: bool = False
    with_neighbors: bool = False
    rejected: Faults = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.table.values())))


@dataclass
class Answers:
    """For consecutive rows. `errors` counts rows from the first of them. The keys are fields of `Answer`."""

    n_rows: int
    errors: dict[int, RowError]
    tables: dict[str, Table] = field(default_factory=dict)
    arrays: Table = field(default_factory=dict)

    def put(self, table: str, column: str, array: Array) -> None:
        self.tables.setdefault(table, {})[column] = array

    def all_arrays(self) -> list[Array]:
        return [array for table in (*self.tables.values(), self.arrays) for array in table.values()]

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        sizes, errors, start = [part.n_rows for part in parts], dict[int, RowError](), 0
        for part in parts:
            errors |= {start + row: error for row, error in part.errors.items()}
            start += part.n_rows
        names = dict.fromkeys(name for part in parts for name in part.tables)
        tables = {name: stack_tables([part.tables.get(name, {}) for part in parts], sizes) for name in names}
        return cls(start, errors, tables, stack_tables([part.arrays for part in parts], sizes))


def answer(snapshot: Snapshot, question: Question) -> Iterator[Answers]:
    """At least one block, even for no rows."""
    definition = snapshot.definition
    settings = replace(definition.settings, **question.overrides)
    _require_rows(snapshot)
    if settings.k > snapshot.n_rows:
        raise InvalidInputError(f"k is {settings.k}, and the model has only {snapshot.n_rows} rows")
    if question.radius is not None and not question.radius >= 0:
        raise InvalidInputError(f"the radius must be 0 or more, not {question.radius}")
    if question.with_probabilities and not snapshot.classes:
        raise InvalidInputError("the model regresses, so it has no probabilities")
    if "class_weights" in question.overrides:
        snapshot.check_class_weights(settings)
    values, codes, faults, flags = definition.encoder.query_rows(question.table)
    faults |= question.rejected
    limit = None if question.radius is None else definition.space.highest_key(question.radius)
    queries = Queries(values, codes, as_filter(question.conditions, definition.fields, len(values)), limit)

    n_classes = sum(len(classes.labels) for classes in snapshot.classes.values())
    row_cells = settings.k * len(definition.fields) + n_classes * question.with_probabilities
    for rows in _steps(len(values), _CELLS_AT_ONCE // row_cells):
        block, errors = queries if rows.stop - rows.start == len(values) else queries[rows], _errors_in(faults, rows)
        answers = _decide(snapshot, question, settings, _search(snapshot, block, errors, settings.k), errors)
        answers.tables |= {kind: take_rows(table, rows) for kind, table in flags.items() if table}
        yield answers


def _steps(total: int, size: int) -> Iterator[slice]:
    size = max(1, size)
    return (slice(start, min(start + size, total)) for start in range(0, max(1, total), size))


def _errors_in(faults: Faults, rows: slice) -> dict[int, RowError]:
    own = filter(faults.__contains__, range(rows.start, rows.stop) if faults else ())
    return {row - rows.start: RowError(row - rows.start, faults[row]) for row in own}


def _require_rows(snapshot: Snapshot) -> None:
    if not snapshot.n_rows:
        raise EmptyModelError("the model has no rows: all have been deleted")


def _sound_rows(n_rows: int, errors: dict[int, RowError]) -> Array:
    return np.delete(np.arange(n_rows), list(errors))


def _search(snapshot: Snapshot, queries: Queries, errors: dict[int, RowError], k: int) -> Found:
    if not errors:
        return snapshot.search(queries, k)
    sound = _sound_rows(len(queries), errors)
    found = snapshot.search(queries[sound], k)
    aligned = Found(*(np.zeros((len(queries), *array.shape[1:]), array.dtype) for array in found))
    aligned.keys[...] = np.inf
    for whole, part in zip(aligned, found, strict=True):
        whole[sound] = part
    return aligned


def _decide(
    snapshot: Snapshot, question: Question, settings: Settings, found: Found, errors: dict[int, RowError]
) -> Answers:
    distances = snapshot.definition.space.distances(found.keys)
    unanswered = np.flatnonzero(distances[:, 0] == np.inf)
    reason = "no neighbours: no training row passed the filters and the radius"
    answers = Answers(len(distances), {r: errors.get(r) or NoNeighborsError(r, reason) for r in unanswered.tolist()})
    if question.with_neighbors:
        found.ids[distances == np.inf] = "" if found.ids.dtype == TEXT else -1
        answers.arrays = {"distances": distances, "ids": found.ids}
    if not question.with_predictions:
        return answers
    weights = weigh(distances, settings)
    if snapshot.definition.has_row_weights:
        weights *= snapshot.definition.fields[-1].decode(found.tags[:, :, -1])
    for column, target in enumerate(snapshot.definition.targets):
        tags = found.tags[:, :, column]
        if target.task == "regress":
            answers.put("predictions", target.name, regress(target.decode(tags), weights, settings.aggregate))
            continue
        classes = snapshot.classes[target.name]
        positions = classes.positions_of(tags)
        votes = weights * classes.weights_at(positions, settings.class_weights)
        vote = classify(positions, len(classes.labels), votes, distances, settings.ties)
        labels = classes.labels[vote.winners]
        labels[unanswered] = "" if labels.dtype == TEXT else np.zeros((), labels.dtype)
        answers.put("predictions", target.name, labels)
        answers.put("tied", target.name, vote.tied)
        if question.with_probabilities:
            answers.put("probabilities", target.name, vote.probabilities(len(classes.labels)))
    return answers


@dataclass(frozen=True)
class DistanceBlock:
    first_row: int
    columns: slice
    distances: Array
    errors: dict[int, RowError]


def distance_blocks(snapshot: Snapshot, table: Table, places: Places) -> Iterator[DistanceBlock]:
    """At least one block, even for no rows or no columns."""
    definition, n_columns = snapshot.definition, len(places.rows)
    values, codes, faults, _ = definition.encoder.query_rows(table)
    for rows in _steps(len(values), CHUNK_BYTES // 8 // max(1, min(n_columns, _BLOCK_COLUMNS))):
        block, errors = Queries(values[rows], codes[rows]), _errors_in(faults, rows)
        queries = block[sound := _sound_rows(len(block), errors)]
        for columns in _steps(n_columns, _BLOCK_COLUMNS):
            keys = np.full((len(block), columns.stop - columns.start), np.nan)
            keys[sound] = snapshot.key_matrix(queries, Places(places.segments[columns], places.rows[columns]))
            yield DistanceBlock(rows.start, columns, definition.space.distances(keys), {} if columns.start else errors)


def distance_columns(snapshot: Snapshot, ids: Array | None) -> Places:
    _require_rows(snapshot)
    return snapshot.all_places() if ids is None else snapshot.require(ids)
