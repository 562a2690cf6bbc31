"""A query's path: encode, search, vote. Results come in blocks, so memory does not grow with the batch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nearvote_client.errors import EmptyModelError, InvalidInputError, NoNeighborsError, RowError
from nearvote_client.where import Conditions
from nearvote_client.wire import CHUNK_BYTES, TEXT, Array, Table
from nearvote_kernels import Queries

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


@dataclass
class Answers:
    """For consecutive rows. `errors` counts rows from the first of them."""

    n_rows: int
    errors: dict[int, RowError]
    predictions: Table = field(default_factory=dict)
    tied: Table = field(default_factory=dict)
    probabilities: Table = field(default_factory=dict)
    neighbors: Table = field(default_factory=dict)
    """"distances" and "ids"."""


def answer(snapshot: Snapshot, question: Question) -> Iterator[Answers]:
    """At least one block, even for no rows."""
    definition = snapshot.definition
    settings = replace(definition.recipe.settings, **question.overrides)
    _require_rows(snapshot)
    if settings.k > snapshot.n_rows:
        raise InvalidInputError(f"k is {settings.k}, and the model has only {snapshot.n_rows} rows")
    if question.radius is not None and not question.radius >= 0:
        raise InvalidInputError(f"the radius must be 0 or more, not {question.radius}")
    if question.with_probabilities and not snapshot.classes:
        raise InvalidInputError("the model regresses, so it has no probabilities")
    values = definition.schema.matrix(question.table)
    limit = None if question.radius is None else definition.space.highest_key(question.radius)
    queries = Queries(values, None, as_filter(question.conditions, definition.fields, len(values)), limit)

    n_classes = sum(len(classes.labels) for classes in snapshot.classes.values())
    row_cells = settings.k * len(definition.fields) + n_classes * question.with_probabilities
    step = max(1, _CELLS_AT_ONCE // row_cells)
    for start in range(0, max(1, len(values)), step):
        block = queries if len(values) <= step else queries[start : start + step]
        errors = definition.schema.faults(block.values, definition.space)
        yield _decide(snapshot, question, settings, _search(snapshot, block, errors, settings.k), errors)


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
        answers.neighbors = {"distances": distances, "ids": found.ids}
    if not question.with_predictions:
        return answers
    weights = weigh(distances, settings)
    for column, target in enumerate(snapshot.definition.targets):
        tags = found.tags[:, :, column]
        if target.task == "regress":
            answers.predictions[target.name] = regress(target.decode(tags), weights, settings.aggregate)
            continue
        classes = snapshot.classes[target.name]
        vote = classify(classes.positions_of(tags), len(classes.labels), weights, distances, settings.ties)
        labels = answers.predictions[target.name] = classes.labels[vote.winners]
        labels[unanswered] = "" if labels.dtype == TEXT else np.zeros((), labels.dtype)
        answers.tied[target.name] = vote.tied
        if question.with_probabilities:
            answers.probabilities[target.name] = vote.probabilities(len(classes.labels))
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
    values = definition.schema.matrix(table)
    height = max(1, CHUNK_BYTES // 8 // max(1, min(n_columns, _BLOCK_COLUMNS)))
    for first_row in range(0, max(1, len(values)), height):
        block = values[first_row : first_row + height]
        errors = definition.schema.faults(block, definition.space)
        sound = _sound_rows(len(block), errors)
        queries = Queries(block[sound])
        for first in range(0, max(1, n_columns), _BLOCK_COLUMNS):
            columns = slice(first, min(first + _BLOCK_COLUMNS, n_columns))
            keys = np.full((len(block), columns.stop - first), np.nan)
            keys[sound] = snapshot.key_matrix(queries, Places(places.segments[columns], places.rows[columns]))
            yield DistanceBlock(first_row, columns, definition.space.distances(keys), {} if first else errors)


def distance_columns(snapshot: Snapshot, ids: Array | None) -> Places:
    _require_rows(snapshot)
    return snapshot.all_places() if ids is None else snapshot.require(ids)
