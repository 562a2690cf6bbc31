"""One version of a model. It never changes, so a search needs no lock."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels import NO_ROW, Queries, best_columns

from ..features.fields import KINDS
from ..prediction.classes import Classes
from ..prediction.settings import Settings
from .definition import Definition
from .segment import Segment


class Found(NamedTuple):
    """(queries, k), nearest first. Where the key is infinite there is no neighbour, and the rest is arbitrary."""

    keys: Array
    sequence: Array
    ids: Array
    tags: Array


class Places(NamedTuple):
    """Where some rows are. `rows` is `NO_ROW` for one that was not found."""

    segments: Array
    rows: Array


@dataclass(frozen=True, eq=False)
class Snapshot:
    definition: Definition
    version: int
    segments: tuple[Segment, ...]
    """The largest first."""
    classes: dict[str, Classes]
    next_sequence: int
    next_id: int

    @cached_property
    def n_rows(self) -> int:
        return sum(segment.n_live for segment in self.segments)

    def check_class_weights(self, settings: Settings) -> None:
        if settings.class_weights != "none" and not any(t.task == "classify" for t in self.definition.targets):
            raise InvalidInputError("the model regresses, so it has no class weights")
        for label in settings.class_weights if isinstance(settings.class_weights, dict) else ():
            if not any(label in classes.by_spelling for classes in self.classes.values()):
                raise InvalidInputError(f"there is a weight for {label!r}, which is not a class")

    def search(self, queries: Queries, k: int) -> Found:
        parts = []
        for segment in self.segments:
            found, rows = segment.index.search(queries, min(k, len(segment.rows)), segment.live), segment.rows
            parts.append(Found(found.keys, *(a[found.rows] for a in (rows.sequence, segment.ids.values, rows.tags))))
            if len(self.segments) == 1:
                return parts[0]
            if found.keys.shape[1] == k:  # The smaller segments need only beat this.
                limits = np.minimum(queries.bounds(), found.keys[:, -1])
                queries = Queries(queries.values, queries.codes, queries.filter, limits)
        joined = Found(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
        best = np.arange(len(queries))[:, None], best_columns(joined.keys, joined.sequence, k)
        return Found(*(array[best] for array in joined))

    def find(self, ids: Array) -> Places:
        places = Places(np.full(len(ids), -1), np.full(len(ids), NO_ROW))
        for number, segment in enumerate(self.segments):
            rows = segment.find(ids)
            places.segments[rows != NO_ROW], places.rows[rows != NO_ROW] = number, rows[rows != NO_ROW]
        return places

    def require(self, ids: Array) -> Places:
        places = self.find(ids)
        for missing in ids[places.rows == NO_ROW][:1].tolist():
            raise InvalidInputError(f"there is no row with the id {missing!r}")
        return places

    def all_places(self) -> Places:
        """Oldest first."""
        rows = [np.flatnonzero(segment.mask()) for segment in self.segments]
        places = Places(np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows))
        order = np.argsort(self.sequence_at(places), kind="stable")
        return Places(places.segments[order], places.rows[order])

    def live_values(self) -> Array:
        """Oldest first, so that what is learned from them does not depend on the segments."""
        arrays = [segment.rows.values for segment in self.segments]
        if len(arrays) == 1 and self.segments[0].live is None:
            return arrays[0]
        values = np.empty((self.n_rows, arrays[0].shape[1]), np.result_type(*arrays))
        return self._gather(self.all_places(), arrays, values)

    def sequence_at(self, places: Places) -> Array:
        return self._gather(places, [s.rows.sequence for s in self.segments], np.full(len(places.rows), -1))

    def ids_at(self, places: Places) -> Array:
        ids = np.empty(len(places.rows), KINDS[self.definition.id_kind])
        return self._gather(places, [segment.ids.values for segment in self.segments], ids)

    @staticmethod
    def _gather(places: Places, arrays: list[Array], gathered: Array) -> Array:
        for number, array in enumerate(arrays):
            own = places.segments == number
            gathered[own] = array[places.rows[own]]
        return gathered

    def key_matrix(self, queries: Queries, places: Places) -> Array:
        keys = np.empty((len(queries), len(places.rows)))
        for number, segment in enumerate(self.segments):
            own = places.segments == number
            keys[:, own] = segment.index.key_matrix(queries, places.rows[own])
        return keys
