"""One version of a model. It never changes, so a search needs no lock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearvote_client.errors import EmptyModelError, InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels import NO_ROW, Queries, best_columns
from nearvote_kernels.parallel import blocks

from ..features.buffers import BLOCK_VALUES, Matrix
from ..features.fields import KINDS
from ..prediction.classes import Classes
from ..prediction.predictor import Predictor
from ..prediction.settings import Settings
from ..storage.records import LogPoint
from .definition import Definition
from .segment import Segment


class SearchResult(NamedTuple):
    """(queries, k), nearest first. Where the key is infinite there is no neighbour, and the rest is arbitrary."""

    keys: Array
    sequence: Array
    ids: Array
    tags: Array

    def take(self, index: Any) -> "SearchResult":
        return SearchResult(*(array[index] for array in self))

    def spread(self, rows: Array, n_rows: int) -> "SearchResult":
        """These as some of more queries. The rest have no neighbours."""
        whole = SearchResult(*(np.zeros((n_rows, *array.shape[1:]), array.dtype) for array in self))
        whole.keys[...] = np.inf
        whole.put(rows, self)
        return whole

    def put(self, rows: Array, found: "SearchResult") -> None:
        for whole, part in zip(self, found, strict=True):
            whole[rows] = part

    def without(self, barred: Array, k: int) -> "SearchResult":
        """The first k of each query's neighbours that are not barred."""
        columns = np.argsort(barred, axis=1, kind="stable")[:, :k]
        kept = self.take(index := (np.arange(len(barred))[:, None], columns))
        kept.keys[barred[index]] = np.inf
        return kept


class RowLocations(NamedTuple):
    """Where some rows are. `rows` is `NO_ROW` for one that was not found."""

    segments: Array
    rows: Array

    def take(self, index: Any) -> "RowLocations":
        return RowLocations(self.segments[index], self.rows[index])


@dataclass(frozen=True, eq=False)
class Snapshot:
    definition: Definition
    version: int
    segments: tuple[Segment, ...]
    """The largest first."""
    classes: dict[str, Classes]
    next_sequence: int
    next_id: int
    n_changed: int = 0
    """Rows written or deleted since the model was loaded."""
    point: LogPoint | None = None

    @cached_property
    def n_rows(self) -> int:
        return sum(segment.n_live for segment in self.segments)

    def require_rows(self) -> None:
        if not self.n_rows:
            raise EmptyModelError("the model has no rows: all have been deleted")

    def check_class_weights(self, settings: Settings) -> None:
        if settings.class_weights != "none" and not any(
            t.task == "classify" for t in self.definition.targets
        ):
            raise InvalidInputError("the model regresses, so it has no class weights")
        for label in settings.class_weights if isinstance(settings.class_weights, dict) else ():
            if not any(label in classes.by_spelling for classes in self.classes.values()):
                raise InvalidInputError(f"there is a weight for {label!r}, which is not a class")

    def search(
        self, queries: Queries, k: int, count_verified: Callable[[int], object] = int
    ) -> SearchResult:
        parts = []
        for segment in self.segments:
            found, rows = (
                segment.index.search(queries, min(k, len(segment.rows)), segment.live),
                segment.rows,
            )
            count_verified(int(found.verified.sum()))
            parts.append(
                SearchResult(
                    found.keys,
                    *(a[found.rows] for a in (rows.sequence, segment.ids.values, rows.tags)),
                )
            )
            if len(self.segments) == 1:
                return parts[0]
            if found.keys.shape[1] == k:  # The smaller segments need only beat this.
                limits = np.minimum(queries.bounds(), found.keys[:, -1])
                queries = Queries(queries.values, queries.codes, queries.filter, limits)
        joined = SearchResult(
            *(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
        )
        best = np.arange(len(queries))[:, None], best_columns(joined.keys, joined.sequence, k)
        return joined.take(best)

    def predictor(
        self, column: int, found: SearchResult, distances: Array, settings: Settings
    ) -> Predictor:
        """Return the predictor of one target, from the neighbours that a search found."""
        definition = self.definition
        target = definition.targets[column]
        tags = found.tags[:, :, column]
        classes = self.classes.get(target.name)
        values = classes.positions_of(tags) if classes else target.decode(tags)
        row_weights = None
        if definition.has_row_weights:
            row_weights = definition.fields[-1].decode(found.tags[:, :, -1])
        return Predictor(values, distances, settings, classes, row_weights)

    def find(self, ids: Array) -> RowLocations:
        places = RowLocations(np.full(len(ids), -1), np.full(len(ids), NO_ROW))
        for number, segment in enumerate(self.segments):
            rows = segment.find(ids)
            places.segments[rows != NO_ROW], places.rows[rows != NO_ROW] = (
                number,
                rows[rows != NO_ROW],
            )
        return places

    def require(self, ids: Array) -> RowLocations:
        places = self.find(ids)
        for missing in ids[places.rows == NO_ROW][:1].tolist():
            raise InvalidInputError(f"there is no row with the id {missing!r}")
        return places

    def all_places(self) -> RowLocations:
        """Oldest first."""
        rows = [np.flatnonzero(segment.mask()) for segment in self.segments]
        places = RowLocations(
            np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)
        )
        order = np.argsort(self.sequence_at(places), kind="stable")
        return RowLocations(places.segments[order], places.rows[order])

    def sample(self, size: int, seed: int) -> RowLocations:
        """Oldest first; all of them if `size` is 0. It depends only on the rows' sequence numbers."""
        places = self.all_places()
        if not 0 < size < self.n_rows:
            return places
        return places.take(
            np.sort(np.argpartition(scrambled(self.sequence_at(places), seed), size)[:size])
        )

    def at(self, places: RowLocations, part: str) -> Array:
        """The rows' "values", "codes" or "tags". Zeros where a row was not found."""
        readers = [
            s.index.values_at if part == "values" else partial(getattr(s.rows, part).take, axis=0)
            for s in self.segments
        ]
        if len(readers) == 1 and (places.rows != NO_ROW).all():
            return np.asarray(readers[0](places.rows))
        samples = [read(places.rows[:0]) for read in readers]
        return self._gather(
            places,
            readers,
            np.zeros((len(places.rows), samples[0].shape[1]), np.result_type(*samples)),
        )

    def live_targets(self, column: int) -> Array:
        tags = [
            segment.rows.tags[segment.live.mask if segment.live else ..., column]
            for segment in self.segments
        ]
        return self.definition.fields[column].decode(np.concatenate(tags))

    @cached_property
    def medians(self) -> dict[str, float]:
        """Of each target that regresses."""
        targets = enumerate(self.definition.targets)
        return {
            t.name: float(np.median(self.live_targets(c)))
            for c, t in targets
            if t.task == "regress"
        }

    def live_values(self, spool: Path | None) -> Array:
        """Oldest first, so that what is learned from them does not depend on the segments."""
        if len(self.segments) == 1 and (only := self.segments[0]).live is None and only.has_values:
            return only.rows.values
        places, matrix = self.all_places(), Matrix(self.definition.space.n_values, spool)
        for block in blocks(self.n_rows, BLOCK_VALUES // max(1, matrix.width)):
            matrix.append(self.at(places.take(block), "values"))
        return matrix.whole()

    def sequence_at(self, places: RowLocations) -> Array:
        return self._gather(
            places, [s.rows.sequence.take for s in self.segments], np.full(len(places.rows), -1)
        )

    def ids_at(self, places: RowLocations) -> Array:
        ids = np.empty(len(places.rows), KINDS[self.definition.id_kind])
        return self._gather(places, [segment.ids.values.take for segment in self.segments], ids)

    @staticmethod
    def _gather(
        places: RowLocations, readers: Sequence[Callable[[Array], Array]], gathered: Array
    ) -> Array:
        for number, read in enumerate(readers):
            own = places.segments == number
            gathered[own] = read(places.rows[own])
        return gathered

    def key_matrix(self, queries: Queries, places: RowLocations) -> Array:
        keys = np.empty((len(queries), len(places.rows)))
        for number, segment in enumerate(self.segments):
            own = places.segments == number
            keys[:, own] = segment.index.key_matrix(queries, places.rows[own])
        return keys


Search = Callable[[Snapshot, Queries, int], SearchResult]
"""`Snapshot.search`, or something that paces it."""


def scrambled(sequence: Array, seed: int) -> Array:
    """A hash that looks random, and is the same wherever a row is kept."""
    bits = sequence.astype(np.uint64)
    for salt, multiplier in np.random.default_rng(seed % 2**64).integers(
        2**64, size=(3, 2), dtype=np.uint64
    ):
        bits = (bits + salt) * (multiplier | np.uint64(1))
        bits ^= bits >> np.uint64(32)
    return bits
