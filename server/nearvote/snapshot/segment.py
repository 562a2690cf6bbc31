"""A segment: rows that were indexed together, with their ids and a mask of those still live."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nearvote_client.wire import TEXT, Array
from nearvote_kernels import NO_ROW, Backend, Index, Live, Rows, Space
from nearvote_kernels.parallel import blocks

from ..storage.records import LogPoint
from .budget import Budget, Charge, default_budget
from .upload import Upload, held_bytes

_COPIED_BYTES = 4 << 20


class Ids:
    """Each row's id, and each id's row."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self._rows: dict[str, int] | None = None
        self._order: Array | None = None
        if values.dtype == TEXT:
            self._rows = dict(zip(values.tolist(), range(len(values)), strict=True))
        elif (values[1:] <= values[:-1]).any():
            self._order = np.argsort(values)

    def find(self, ids: Array) -> Array:
        """Return the row with each id, or `NO_ROW`."""
        if self._rows is not None:
            return np.array([self._rows.get(each, NO_ROW) for each in ids.tolist()], np.int64)
        last = len(self.values) - 1
        are_consecutive = self._order is None and self.values.item(-1) - self.values.item(0) == last
        if are_consecutive:
            rows = ids - self.values[0]
        else:
            rows = np.searchsorted(self.values, ids, sorter=self._order)
        rows = rows.clip(0, last)
        if self._order is not None:
            rows = self._order[rows]
        return np.where(self.values[rows] == ids, rows, NO_ROW)


@dataclass(frozen=True, eq=False)
class Segment:
    index: Index
    ids: Ids
    charge: Charge
    live: Live | None = None

    @property
    def rows(self) -> Rows:
        return self.index.rows

    @property
    def has_values(self) -> bool:
        """Whether the values are on this host. If not, only the index can fetch them."""
        return bool(self.rows.values.shape[1] == self.index.space.n_values)

    @cached_property
    def n_live(self) -> int:
        return len(self.rows) - (self.live.n_deleted if self.live else 0)

    def mask(self) -> Array:
        """Return whether each row is live."""
        return self.live.mask if self.live else np.ones(len(self.rows), np.bool_)

    def find(self, ids: Array) -> Array:
        """Return the live row with each id, or `NO_ROW`."""
        rows = self.ids.find(ids)
        return np.where(self.live.mask[rows], rows, NO_ROW) if self.live else rows

    def without(self, rows: Array) -> "Segment":
        """Return the segment with these rows deleted. It shares its index with this one."""
        return replace(self, live=Live(self.mask(), without=rows)) if len(rows) else self

    def part(self) -> "Part":
        """Return the live rows, for a new segment."""
        return Part(self.rows, self.ids.values, np.flatnonzero(self.mask()))


@dataclass(frozen=True)
class Part:
    """Some of the rows that a new segment is made of."""

    rows: Rows
    ids: Array
    taken: Array | None = None
    """Which of the rows. None means all of them."""

    def __len__(self) -> int:
        return len(self.rows if self.taken is None else self.taken)

    def take(self, array: Array) -> Array:
        return array if self.taken is None else array[self.taken]


class SegmentBuilder:
    """Makes segments on this host. The cluster's subclass makes the large ones elsewhere."""

    spool: Path | None = None
    """If set, this host must hold no whole matrix. One that passes through waits in this folder."""

    def __init__(self, backend: Backend, memory_bytes: int | None = None) -> None:
        self.backend = backend
        self.budget = Budget(memory_bytes or default_budget())

    @property
    def description(self) -> str:
        return self.backend.description

    def upload(self) -> Upload:
        """Return an empty upload for a fit."""
        return Upload(self.budget, self.spool)

    def build(self, parts: list[Part], space: Space, point: LogPoint | None = None) -> Segment:
        """Index parts that have one type of value, as one segment.

        `point` is where a log has these rows, if one does.
        """
        index_bytes = self.backend.host_bytes(sum(map(len, parts)), space, parts[0].rows)
        return self._assemble(parts, lambda rows: self.backend.build(rows, space), index_bytes)

    def _assemble(
        self, parts: list[Part], make_index: Callable[[Rows], Index], index_bytes: int
    ) -> Segment:
        """Charge for a segment and make it. A part that is used whole and alone is not copied."""
        ids = np.concatenate([part.take(part.ids) for part in parts])
        rows = parts[0].rows
        row_bytes = rows.values[0].nbytes + rows.codes[0].nbytes + rows.tags[0].nbytes + 8
        lookup_bytes = 72 if ids.dtype == TEXT else 8
        n_bytes = len(ids) * (row_bytes + lookup_bytes) + held_bytes(ids) + index_bytes
        charge = Charge(self.budget, n_bytes)
        if len(parts) > 1 or len(ids) != len(rows):
            rows, order = _combine(parts)
            ids = ids[order]
        return Segment(make_index(rows), Ids(ids), charge)

    def is_misplaced(self, segment: Segment) -> bool:
        """Return whether a segment should be built again, now that the log has its rows."""
        return False

    def close(self) -> None:
        """There is nothing to close on one host."""


def by_size(segments: list[Segment]) -> tuple[Segment, ...]:
    """Return segments as a snapshot keeps them: the largest first."""
    return tuple(sorted(segments, key=lambda segment: -segment.n_live))


def _combine(parts: list[Part]) -> tuple[Rows, Array]:
    """Return the parts' rows in order of sequence number, and that order."""
    sequence = np.concatenate([part.take(part.rows.sequence) for part in parts])
    order = np.argsort(sequence, kind="stable")
    destinations = np.empty_like(order)
    destinations[order] = np.arange(len(order))

    like = parts[0].rows.values
    values = np.empty((len(order), like.shape[1]), like.dtype)
    start = 0
    for part in parts:
        taken = np.arange(len(part.rows)) if part.taken is None else part.taken
        own = destinations[start : start + len(taken)]
        start += len(taken)
        # In blocks, so that no second copy of a large part is made.
        for block in blocks(len(taken), _COPIED_BYTES // max(1, values[0].nbytes)):
            values[own[block]] = part.rows.values[taken[block]]
    tags = np.concatenate([part.take(part.rows.tags) for part in parts])
    codes = np.concatenate([part.take(part.rows.codes) for part in parts])
    return Rows(values, codes[order], sequence[order], tags[order]), order
