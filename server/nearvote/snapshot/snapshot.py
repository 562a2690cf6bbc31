"""One version of a model. It never changes, so a search needs no lock."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
    """The neighbours of some queries. Each array starts (n_queries, k), nearest first.

    Where the key is infinite there is no neighbour, and the other arrays hold anything.
    """

    keys: Array
    """They sort as the distances do. `Space.distances` turns them into those."""
    sequence: Array
    """The neighbours' sequence numbers, which break ties."""
    ids: Array
    tags: Array
    """(n_queries, k, n_fields): their targets and attributes, as integers."""

    @classmethod
    def concatenate(cls, parts: list["SearchResult"], axis: int) -> "SearchResult":
        """Join the results of several queries (axis 0), or several for the same ones (axis 1)."""
        if len(parts) == 1:
            return parts[0]
        return cls(*(np.concatenate(arrays, axis=axis) for arrays in zip(*parts, strict=True)))

    def take(self, index: Any) -> "SearchResult":
        return SearchResult(
            self.keys[index], self.sequence[index], self.ids[index], self.tags[index]
        )

    def put(self, rows: Array, found: "SearchResult") -> None:
        for whole, part in zip(self, found, strict=True):
            whole[rows] = part

    def spread(self, rows: Array, n_rows: int) -> "SearchResult":
        """Return these as the given rows among `n_rows` queries. The rest have no neighbours."""
        whole = SearchResult(*(np.zeros((n_rows, *part.shape[1:]), part.dtype) for part in self))
        whole.keys[...] = np.inf
        whole.put(rows, self)
        return whole

    def without(self, is_barred: Array, k: int) -> "SearchResult":
        """Return the first k of each query's neighbours that are not barred."""
        columns = np.argsort(is_barred, axis=1, kind="stable")[:, :k]
        index = (np.arange(len(is_barred))[:, None], columns)
        kept = self.take(index)
        kept.keys[is_barred[index]] = np.inf
        return kept


class RowLocations(NamedTuple):
    """Where some stored rows are: (n,) segment numbers, and (n,) rows within those segments."""

    segments: Array
    rows: Array
    """`NO_ROW` for one that was not found."""

    def take(self, index: Any) -> "RowLocations":
        return RowLocations(self.segments[index], self.rows[index])


@dataclass(frozen=True, eq=False)
class Snapshot:
    definition: Definition
    version: int
    segments: tuple[Segment, ...]
    """The largest first."""
    classes: dict[str, Classes]
    """For each target that classifies."""
    next_sequence: int
    next_id: int
    n_changed: int = 0
    """The rows written or deleted since the model was loaded."""
    point: LogPoint | None = None
    """Where the model's log has this version, if there is a log."""

    @cached_property
    def n_rows(self) -> int:
        return sum(segment.n_live for segment in self.segments)

    @cached_property
    def n_classes(self) -> int:
        """The number of classes, summed over the targets."""
        return sum(len(classes.labels) for classes in self.classes.values())

    def require_rows(self) -> None:
        if not self.n_rows:
            raise EmptyModelError("the model has no rows: all have been deleted")

    def settings_with(self, overrides: dict[str, Any]) -> Settings:
        """Return the model's settings with some changed, or raise if the model cannot have them."""
        if not overrides:
            return self.definition.settings
        settings = replace(self.definition.settings, **overrides)
        if "class_weights" in overrides:
            self.check_class_weights(settings)
        return settings

    def check_class_weights(self, settings: Settings) -> None:
        weights = settings.class_weights
        classifies = any(target.task == "classify" for target in self.definition.targets)
        if weights != "none" and not classifies:
            raise InvalidInputError("the model regresses, so it has no class weights")
        if isinstance(weights, str):
            return
        for label in weights:
            if not any(label in classes.by_spelling for classes in self.classes.values()):
                raise InvalidInputError(f"there is a weight for {label!r}, which is not a class")

    def search(
        self, queries: Queries, k: int, count_verified: Callable[[int], object] | None = None
    ) -> SearchResult:
        """Return the k nearest live rows of each query, from all the segments.

        `count_verified` is told how many float64 distances each segment computed.
        """
        parts = []
        for segment in self.segments:
            rows = segment.rows
            found = segment.index.search(queries, min(k, len(rows)), segment.live)
            if count_verified:
                count_verified(int(found.verified.sum()))
            sequence = rows.sequence[found.rows]
            ids = segment.ids.values[found.rows]
            parts.append(SearchResult(found.keys, sequence, ids, rows.tags[found.rows]))
            if len(self.segments) == 1:
                return parts[0]
            if found.keys.shape[1] == k:
                # The smaller segments need only beat the k-th row so far.
                limits = np.minimum(queries.bounds(), found.keys[:, -1])
                queries = Queries(queries.values, queries.codes, queries.filter, limits)
        joined = SearchResult.concatenate(parts, axis=1)
        columns = best_columns(joined.keys, joined.sequence, k)
        return joined.take((np.arange(len(queries))[:, None], columns))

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

    def key_matrix(self, queries: Queries, locations: RowLocations) -> Array:
        """Return the (n_queries, n_locations) keys from each query to each of some rows."""
        keys = np.empty((len(queries), len(locations.rows)))
        for number, segment in enumerate(self.segments):
            is_here = locations.segments == number
            keys[:, is_here] = segment.index.key_matrix(queries, locations.rows[is_here])
        return keys

    def find(self, ids: Array) -> RowLocations:
        """Return where the live row with each id is, if there is one."""
        locations = RowLocations(np.full(len(ids), -1), np.full(len(ids), NO_ROW))
        for number, segment in enumerate(self.segments):
            rows = segment.find(ids)
            is_here = rows != NO_ROW
            locations.segments[is_here] = number
            locations.rows[is_here] = rows[is_here]
        return locations

    def require(self, ids: Array) -> RowLocations:
        """Return where the rows with these ids are, or raise if one is missing."""
        locations = self.find(ids)
        missing = ids[locations.rows == NO_ROW]
        if len(missing):
            raise InvalidInputError(f"there is no row with the id {missing.item(0)!r}")
        return locations

    def all_locations(self) -> RowLocations:
        """Return where all the live rows are, oldest first."""
        rows = [np.flatnonzero(segment.mask()) for segment in self.segments]
        segments = np.repeat(np.arange(len(rows)), [len(own) for own in rows])
        locations = RowLocations(segments, np.concatenate(rows))
        return locations.take(np.argsort(self.sequence_at(locations), kind="stable"))

    def sample(self, size: int, seed: int) -> RowLocations:
        """Return some live rows, oldest first, or all of them if `size` is 0.

        The choice depends only on the rows' sequence numbers, and not on the segments.
        """
        locations = self.all_locations()
        if not 0 < size < self.n_rows:
            return locations
        hashes = scrambled(self.sequence_at(locations), seed)
        return locations.take(np.sort(np.argpartition(hashes, size)[:size]))

    def at(self, locations: RowLocations, part: Literal["values", "codes", "tags"]) -> Array:
        """Return one part of some rows as (n_locations, columns), with zeros for a missing row."""
        readers: list[Callable[[Array], Array]]
        if part == "values":
            readers = [segment.index.values_at for segment in self.segments]
        else:
            readers = [partial(getattr(each.rows, part).take, axis=0) for each in self.segments]
        if len(readers) == 1 and (locations.rows != NO_ROW).all():
            return np.asarray(readers[0](locations.rows))
        empties = [read(locations.rows[:0]) for read in readers]
        shape = (len(locations.rows), empties[0].shape[1])
        return _gather(locations, readers, np.zeros(shape, np.result_type(*empties)))

    def sequence_at(self, locations: RowLocations) -> Array:
        """Return the sequence numbers of some rows, with -1 for a missing row."""
        readers = [segment.rows.sequence.take for segment in self.segments]
        return _gather(locations, readers, np.full(len(locations.rows), -1))

    def ids_at(self, locations: RowLocations) -> Array:
        readers = [segment.ids.values.take for segment in self.segments]
        ids = np.empty(len(locations.rows), KINDS[self.definition.id_kind])
        return _gather(locations, readers, ids)

    def live_targets(self, column: int) -> Array:
        """Return one target of all the live rows, in no set order."""
        tags = []
        for segment in self.segments:
            own = segment.rows.tags[:, column]
            tags.append(own[segment.live.mask] if segment.live else own)
        return self.definition.fields[column].decode(np.concatenate(tags))

    @cached_property
    def medians(self) -> dict[str, float]:
        """The median of each target that regresses."""
        return {
            target.name: float(np.median(self.live_targets(column)))
            for column, target in enumerate(self.definition.targets)
            if target.task == "regress"
        }

    def live_values(self, spool: Path | None) -> Array:
        """Return the (n_rows, n_values) matrix, in a file in `spool` if that is given.

        The oldest row comes first, so that what is learned from it does not depend on the segments.
        """
        if len(self.segments) == 1:
            only = self.segments[0]
            if only.live is None and only.has_values:
                return only.rows.values
        locations = self.all_locations()
        matrix = Matrix(self.definition.space.n_values, spool)
        for block in blocks(self.n_rows, BLOCK_VALUES // max(1, matrix.width)):
            matrix.append(self.at(locations.take(block), "values"))
        return matrix.whole()


type Search = Callable[[Snapshot, Queries, int], SearchResult]
"""`Snapshot.search`, or something that schedules it."""


def _gather(
    locations: RowLocations, readers: Sequence[Callable[[Array], Array]], gathered: Array
) -> Array:
    """Fill `gathered` from one reader for each segment, and return it."""
    for number, read in enumerate(readers):
        is_here = locations.segments == number
        gathered[is_here] = read(locations.rows[is_here])
    return gathered


def scrambled(sequence: Array, seed: int) -> Array:
    """Hash sequence numbers. The hash looks random, and is the same wherever a row is kept."""
    generator = np.random.default_rng(seed % 2**64)
    bits = sequence.astype(np.uint64)
    for salt, multiplier in generator.integers(2**64, size=(3, 2), dtype=np.uint64):
        bits = (bits + salt) * (multiplier | np.uint64(1))
        bits ^= bits >> np.uint64(32)
    return bits
