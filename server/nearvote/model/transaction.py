"""The next version of a model, from a group of writes that touch different ids."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearvote_client.errors import EmptyModelError, InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels import NO_ROW, Rows

from ..features.categories import Words
from ..prediction.classes import Classes
from ..snapshot.definition import Definition
from ..snapshot.segment import Part, Segment, SegmentBuilder
from ..snapshot.snapshot import RowLocations, Snapshot
from ..storage.records import LogPoint, Records, join

SMALL_SEGMENT = 256
"""A write rebuilds the last segment along with its own rows, while that has no more than these."""
_SHARED_WRITE_ROWS = 1024


class Receipt(NamedTuple):
    version: int
    inserted: int = 0
    replaced: int = 0
    deleted: int = 0
    first_id: int | None = None
    left_out: int = 0


@dataclass(frozen=True)
class Upsert:
    values: Array
    columns: list[Array]
    ids: Array | None
    places: Array
    """Each row's place among the `n_sent`, of which some had no target."""
    n_sent: int


@dataclass(frozen=True)
class Delete:
    ids: Array


@dataclass(frozen=True)
class Configure:
    overrides: dict[str, Any]
    geometry: dict[str, Any]
    """If this has a scale or a metric, the scaling is learned again."""


Change = Upsert | Delete | Configure


class Transaction:
    def __init__(self, base: Snapshot, builder: SegmentBuilder) -> None:
        self._builder = builder
        self.base, self.definition, self.version = base, base.definition, base.version + 1
        self.n_rows, self.next_sequence, self.next_id = (
            base.n_rows,
            base.next_sequence,
            base.next_id,
        )
        self._written: list[Records] = []
        self._deleted = [np.empty(0, np.int64)]
        self._removed = [RowLocations(np.empty(0, np.int64), np.empty(0, np.int64))]
        self._touched: set[Any] | None = set()
        """The ids written so far, or None once a write needs the commit to itself."""
        self._is_empty = True

    def add(self, change: Change) -> Receipt | None:
        """None if the change must wait for the next commit. If this raises, the transaction is as it was."""
        ids = None if isinstance(change, Configure) else self._ids_of(change)
        touched = None if ids is None or len(ids) > _SHARED_WRITE_ROWS else set(ids.tolist())
        if not self._is_empty and (
            touched is None or self._touched is None or touched & self._touched
        ):
            return None
        if isinstance(change, Configure):
            receipt = self._configure(change)
        else:
            assert ids is not None
            receipt = self._upsert(change, ids) if isinstance(change, Upsert) else self._delete(ids)
        self._touched = (
            None if touched is None or self._touched is None else touched | self._touched
        )
        self._is_empty = False
        self.n_rows += receipt.inserted - receipt.deleted
        return receipt

    def _ids_of(self, change: Upsert | Delete) -> Array:
        if change.ids is not None:
            return change.ids
        assert isinstance(change, Upsert)
        if self.definition.id_kind == "text" or self.next_id + change.n_sent >= 2**63:
            raise InvalidInputError(
                "this model's ids cannot be counted on, so the rows must come with ids"
            )
        return change.places + self.next_id

    def _upsert(self, change: Upsert, ids: Array) -> Receipt:
        values = change.values
        if self.base.version:  # A fit has just checked its rows, while learning the space.
            self.definition.encoder.require_sound(values)
            values = self._in_the_main_type(values)
        places = self.base.find(ids)
        sequence, is_new = self.base.sequence_at(places), places.rows == NO_ROW
        n_new = int(is_new.sum())
        sequence[is_new] = np.arange(n_new) + self.next_sequence
        self.next_sequence += n_new
        first_id = self.next_id if change.ids is None else None
        if self.definition.id_kind == "integers":
            self.next_id = max(
                self.next_id + (change.n_sent if change.ids is None else 0), int(ids.max()) + 1
            )
        self._removed.append(places)
        self._written.append(Records(sequence, ids, values, change.columns))
        return Receipt(self.version, n_new, len(ids) - n_new, 0, first_id, change.n_sent - len(ids))

    def _in_the_main_type(self, values: Array) -> Array:
        """Only segments of one type merge, so convert wherever that changes no value."""
        if not self.base.segments:
            return values
        with np.errstate(over="ignore"):
            converted = values.astype(self.base.segments[0].rows.values.dtype, copy=False)
        return (
            converted
            if converted is values or np.array_equal(converted, values, equal_nan=True)
            else values
        )

    def _delete(self, ids: Array) -> Receipt:
        places = self.base.find(ids)
        self._removed.append(places)
        self._deleted.append(self.base.sequence_at(places)[places.rows != NO_ROW])
        return Receipt(self.version, deleted=len(self._deleted[-1]))

    def _configure(self, change: Configure) -> Receipt:
        definition = replace(
            self.definition, settings=replace(self.definition.settings, **change.overrides)
        )
        if "class_weights" in change.overrides:
            self.base.check_class_weights(definition.settings)
        if change.geometry:
            if not self.base.segments:
                raise EmptyModelError("the model has no rows to learn a scaling from")
            values = self.base.live_values(self._builder.spool)
            definition = replace(
                definition, encoder=definition.encoder.changed(values, **change.geometry)
            )
        self.definition = definition
        return Receipt(self.version)

    def deleted(self) -> Array:
        return np.concatenate(self._deleted)

    def written(self) -> list[Records]:
        """One part for each type of value."""
        widths = sorted({records.values.itemsize for records in self._written})
        return [join([r for r in self._written if r.values.itemsize == width]) for width in widths]

    def finish(self, written: list[Records], point: LogPoint | None = None) -> Snapshot:
        """Index the new rows, which the log has if there is a `point`. Nobody sees this until it is published."""
        base, space, builder = self.base, self.definition.space, self._builder
        removed = RowLocations(*map(np.concatenate, zip(*self._removed, strict=True)))
        gone = [removed.rows[removed.segments == number] for number in range(len(base.segments))]
        segments = [s for s in map(Segment.without, base.segments, gone) if s.n_live]
        if space is not base.definition.space:
            segments = [builder.build([segment.part()], space, base.point) for segment in segments]
        new = [as_part(records, self.definition) for records in written]
        for part in new:
            small = (s for s in segments if len(s.rows) <= SMALL_SEGMENT and s.has_values)
            tails = [s for s in small if s.rows.values.dtype == part.rows.values.dtype]
            absorbed = tails[-1:] if len(part.rows) <= _SHARED_WRITE_ROWS else []
            segments = [s for s in segments if s not in absorbed]
            segments.append(builder.build([*(s.part() for s in absorbed), part], space, point))
        old_tags = [
            segment.rows.tags[rows] for segment, rows in zip(base.segments, gone, strict=True)
        ]
        classes = count_classes(
            self.definition, base.classes, [part.rows.tags for part in new], old_tags
        )
        counters = (
            self.next_sequence,
            self.next_id,
            base.n_changed + sum(map(len, written)) + len(self.deleted()),
        )
        return Snapshot(self.definition, self.version, by_size(segments), classes, *counters)


def by_size(segments: list[Segment]) -> tuple[Segment, ...]:
    return tuple(sorted(segments, key=lambda segment: -segment.n_live))


def as_part(records: Records, definition: Definition) -> Part:
    pairs = zip(definition.fields, records.columns, strict=False)
    tags = np.stack([field.encode(column, learn=True) for field, column in pairs], axis=1)
    categories = [Words.of(column) for column in records.columns[len(definition.fields) :]]
    codes = definition.encoder.codes(len(records), categories, learn=True)
    return Part(Rows(records.values, codes, records.sequence, tags), records.ids)


def count_classes(
    definition: Definition, before: dict[str, Classes], added: list[Array], removed: list[Array]
) -> dict[str, Classes]:
    """`added` and `removed` are matrices of tags."""

    def joined(matrices: list[Array], column: int) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(tags[:, column] for tags in matrices)])

    return {
        target.name: before.get(target.name, Classes()).changed(
            joined(added, i), joined(removed, i), target.decode
        )
        for i, target in enumerate(definition.targets)
        if target.task == "classify"
    }
