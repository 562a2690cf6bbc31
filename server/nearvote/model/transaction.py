"""The next version of a model, from a group of writes that touch different ids."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearvote_client.errors import EmptyModelError, InvalidInputError
from nearvote_client.wire import Array
from nearvote_kernels import NO_ROW, Rows

from ..features.categories import Words
from ..prediction.classes import Classes
from ..snapshot.definition import Definition
from ..snapshot.segment import Part, Segment, SegmentBuilder, by_size
from ..snapshot.snapshot import RowLocations, Snapshot
from ..storage.records import LogPoint, Records, join
from .receipts import Receipt

SMALL_SEGMENT = 256
"""A write rebuilds the last segment along with its own rows, while that has no more than these."""
_SHARED_WRITE_ROWS = 1024
"""A larger write has a commit and a segment to itself."""


@dataclass(frozen=True)
class Upsert:
    values: Array
    """(n_rows, n_values)."""
    columns: list[Array]
    """The fields, then the categories as text."""
    ids: Array | None
    positions: Array
    """Each row's position among the `n_sent`, of which some had no target."""
    n_sent: int


@dataclass(frozen=True)
class Delete:
    ids: Array


@dataclass(frozen=True)
class Configure:
    overrides: dict[str, Any]
    geometry: dict[str, Any]
    """If this has a scale or a metric, the scaling is learned again."""


type Change = Upsert | Delete | Configure


class Transaction:
    """Collects changes to a snapshot with `add`, and makes the next one with `finish`."""

    def __init__(self, base: Snapshot, builder: SegmentBuilder) -> None:
        self.base = base
        self.definition = base.definition
        self.version = base.version + 1
        self.n_rows = base.n_rows
        self.next_sequence = base.next_sequence
        self.next_id = base.next_id
        self._builder = builder
        self._written: list[Records] = []
        self._deleted = [np.empty(0, np.int64)]
        """The sequence numbers of the deleted rows."""
        self._removed = [RowLocations(np.empty(0, np.int64), np.empty(0, np.int64))]
        """Where the base has the rows that were deleted or replaced."""
        self._touched_ids: set[Any] = set()
        self._is_empty = True
        self._is_closed = False
        """Whether a change needs the commit to itself."""

    def add(self, change: Change) -> Receipt | None:
        """Take a change, or return None if it must wait for the next commit.

        If this raises, the transaction is as it was.
        """
        ids = np.empty(0) if isinstance(change, Configure) else self._ids_of(change)
        can_share = not isinstance(change, Configure) and len(ids) <= _SHARED_WRITE_ROWS
        touched = set(ids.tolist()) if can_share else set()
        conflicts = self._is_closed or not can_share or touched & self._touched_ids
        if conflicts and not self._is_empty:
            return None

        match change:
            case Upsert():
                receipt = self._upsert(change, ids)
            case Delete():
                receipt = self._delete(ids)
            case Configure():
                receipt = self._configure(change)
        self._touched_ids |= touched
        self._is_empty = False
        self._is_closed = not can_share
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
        return change.positions + self.next_id

    def _upsert(self, change: Upsert, ids: Array) -> Receipt:
        values = change.values
        if self.base.version:  # A fit has just checked its rows, while learning the space.
            self.definition.encoder.require_sound(values)
            values = self._in_the_main_type(values)

        # A row that replaces another takes its sequence number.
        locations = self.base.find(ids)
        sequence = self.base.sequence_at(locations)
        is_new = locations.rows == NO_ROW
        n_new = int(is_new.sum())
        sequence[is_new] = np.arange(n_new) + self.next_sequence
        self.next_sequence += n_new

        first_id = None
        if change.ids is None:
            first_id = self.next_id
            self.next_id += change.n_sent
        elif self.definition.id_kind == "integers":
            self.next_id = max(self.next_id, int(ids.max()) + 1)

        self._removed.append(locations)
        self._written.append(Records(sequence, ids, values, change.columns))
        return Receipt(
            self.version,
            inserted=n_new,
            replaced=len(ids) - n_new,
            first_id=first_id,
            left_out=change.n_sent - len(ids),
        )

    def _in_the_main_type(self, values: Array) -> Array:
        """Convert values to the largest segment's type if that is exact, so that they can merge."""
        if not self.base.segments:
            return values
        with np.errstate(over="ignore"):
            converted = values.astype(self.base.segments[0].rows.values.dtype, copy=False)
        is_exact = converted is values or np.array_equal(converted, values, equal_nan=True)
        return converted if is_exact else values

    def _delete(self, ids: Array) -> Receipt:
        locations = self.base.find(ids)
        sequence = self.base.sequence_at(locations)[locations.rows != NO_ROW]
        self._removed.append(locations)
        self._deleted.append(sequence)
        return Receipt(self.version, deleted=len(sequence))

    def _configure(self, change: Configure) -> Receipt:
        settings = self.base.settings_with(change.overrides)
        encoder = self.definition.encoder
        if change.geometry:
            if not self.base.segments:
                raise EmptyModelError("the model has no rows to learn a scaling from")
            values = self.base.live_values(self._builder.spool)
            encoder = encoder.changed(values, **change.geometry)
        self.definition = replace(self.definition, settings=settings, encoder=encoder)
        return Receipt(self.version)

    def deleted(self) -> Array:
        """Return the sequence numbers of the deleted rows."""
        return np.concatenate(self._deleted)

    def written(self) -> list[Records]:
        """Return the written rows, in one part for each type of value."""
        by_width: dict[int, list[Records]] = {}
        for records in self._written:
            by_width.setdefault(records.values.itemsize, []).append(records)
        return [join(by_width[width]) for width in sorted(by_width)]

    def finish(self, written: list[Records], point: LogPoint | None = None) -> Snapshot:
        """Index the written rows, and return the next snapshot, which nobody else sees yet.

        `point` is where the log has those rows, if it has them already.
        """
        base = self.base
        space = self.definition.space
        removed = RowLocations(*map(np.concatenate, zip(*self._removed, strict=True)))
        segments = []
        removed_tags = []
        for number, segment in enumerate(base.segments):
            rows = removed.rows[removed.segments == number]
            removed_tags.append(segment.rows.tags[rows])
            remaining = segment.without(rows)
            if remaining.n_live:
                segments.append(remaining)
        if space is not base.definition.space:
            segments = [self._builder.build([each.part()], space, base.point) for each in segments]

        parts = [as_part(records, self.definition) for records in written]
        for part in parts:
            tail = _small_tail(segments, part)
            if tail:
                segments.remove(tail)
            sources = [tail.part(), part] if tail else [part]
            segments.append(self._builder.build(sources, space, point))

        added_tags = [part.rows.tags for part in parts]
        return Snapshot(
            self.definition,
            self.version,
            by_size(segments),
            count_classes(self.definition, base.classes, added_tags, removed_tags),
            self.next_sequence,
            self.next_id,
            n_changed=base.n_changed + sum(map(len, written)) + len(self.deleted()),
        )


def _small_tail(segments: list[Segment], part: Part) -> Segment | None:
    """Return the small segment that some new rows should be indexed with, if there is one."""
    if len(part.rows) > _SHARED_WRITE_ROWS:
        return None
    for segment in reversed(segments):
        is_small = len(segment.rows) <= SMALL_SEGMENT and segment.has_values
        if is_small and segment.rows.values.dtype == part.rows.values.dtype:
            return segment
    return None


def as_part(records: Records, definition: Definition) -> Part:
    """Turn rows as a log has them into rows for an index, learning any new labels and words."""
    n_fields = len(definition.fields)
    fields = zip(definition.fields, records.columns[:n_fields], strict=True)
    tags = np.stack([field.encode(column, learn=True) for field, column in fields], axis=1)
    categories = [Words.of(column) for column in records.columns[n_fields:]]
    codes = definition.encoder.codes(len(records), categories, learn=True)
    return Part(Rows(records.values, codes, records.sequence, tags), records.ids)


def count_classes(
    definition: Definition, before: dict[str, Classes], added: list[Array], removed: list[Array]
) -> dict[str, Classes]:
    """Return each target's classes once some rows have come and gone.

    `added` and `removed` are (n_rows, n_fields) matrices of tags.
    """

    def joined(matrices: list[Array], column: int) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(tags[:, column] for tags in matrices)])

    after = {}
    for column, target in enumerate(definition.targets):
        if target.task == "classify":
            classes = before.get(target.name, Classes())
            after[target.name] = classes.changed(
                joined(added, column), joined(removed, column), target.decode
            )
    return after
