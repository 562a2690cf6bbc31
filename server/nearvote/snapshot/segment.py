"""A segment: rows that were indexed together, with their ids and a mask of those still live."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nearvote_client.wire import TEXT, Array
from nearvote_kernels import NO_ROW, Backend, Index, Live, Rows, Space

from ..storage.records import LogPoint
from .budget import Budget, Charge, default_budget
from .upload import Upload, held_bytes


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
        if self._rows is not None:
            return np.array([self._rows.get(each, NO_ROW) for each in ids.tolist()], np.int64)
        last = len(self.values) - 1
        is_counted = self._order is None and int(self.values[-1]) - int(self.values[0]) == last
        rows = (
            ids - self.values[0]
            if is_counted
            else np.searchsorted(self.values, ids, sorter=self._order)
        ).clip(0, last)
        rows = rows if self._order is None else self._order[rows]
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
        """Otherwise `rows.values` has no columns, and only the index can fetch them."""
        return bool(self.rows.values.shape[1] == self.index.space.n_values)

    @cached_property
    def n_live(self) -> int:
        return len(self.rows) - (self.live.n_deleted if self.live else 0)

    def mask(self) -> Array:
        return self.live.mask if self.live else np.ones(len(self.rows), np.bool_)

    def find(self, ids: Array) -> Array:
        """The live row with each id, or `NO_ROW`."""
        rows = self.ids.find(ids)
        return np.where(self.live.mask[rows], rows, NO_ROW) if self.live else rows

    def without(self, rows: Array) -> "Segment":
        return replace(self, live=Live(self.mask(), without=rows)) if len(rows) else self

    def part(self) -> "Part":
        return Part(self.rows, self.ids.values, np.flatnonzero(self.mask()))


@dataclass(frozen=True)
class Part:
    """Some of the rows that a new segment is made of."""

    rows: Rows
    ids: Array
    taken: Array | None = None
    """All of them, if None."""

    def __len__(self) -> int:
        return len(self.rows if self.taken is None else self.taken)

    def take(self, array: Array) -> Array:
        return array if self.taken is None else array[self.taken]


class SegmentBuilder:
    """Makes segments on this host. The cluster's subclass makes the large ones elsewhere."""

    spool: Path | None = None
    """If set, this host must hold no whole matrix: one that passes through waits in this folder."""

    def __init__(self, backend: Backend, memory_bytes: int | None = None) -> None:
        self.backend, self.budget = backend, Budget(memory_bytes or default_budget())

    @property
    def description(self) -> str:
        return self.backend.description

    def upload(self) -> Upload:
        """For a fit."""
        return Upload(self.budget, self.spool)

    def build(self, parts: list[Part], space: Space, point: LogPoint | None = None) -> Segment:
        """One segment from parts with one type of value. `point` is where a log has these rows, if one does."""
        index_bytes = self.backend.host_bytes(sum(map(len, parts)), space, parts[0].rows)
        return self._assemble(parts, lambda rows: self.backend.build(rows, space), index_bytes)

    def _assemble(
        self, parts: list[Part], make_index: Callable[[Rows], Index], index_bytes: int
    ) -> Segment:
        """A part that is used whole and alone is not copied."""
        ids = np.concatenate([part.take(part.ids) for part in parts])
        first = parts[0].rows
        lookup_bytes = len(ids) * (72 if ids.dtype == TEXT else 8)
        row_bytes = first.values[0].nbytes + first.codes[0].nbytes + first.tags[0].nbytes + 8
        charge = Charge(
            self.budget, len(ids) * row_bytes + index_bytes + held_bytes(ids) + lookup_bytes
        )
        rows, order = (
            (first, None) if len(parts) == 1 and len(ids) == len(first) else _combine(parts)
        )
        return Segment(make_index(rows), Ids(ids if order is None else ids[order]), charge)

    def is_misplaced(self, segment: Segment) -> bool:
        """Whether it should be built again, now that the log has its rows."""
        return False

    def close(self) -> None:
        """There is nothing to close on one host."""


def _combine(parts: list[Part]) -> tuple[Rows, Array]:
    """The parts' rows in order of sequence number, and that order."""
    sequence = np.concatenate([part.take(part.rows.sequence) for part in parts])
    order = np.argsort(sequence, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    values = np.empty((len(order), parts[0].rows.values.shape[1]), parts[0].rows.values.dtype)
    step = max(
        1, (4 << 20) // max(1, values[0].nbytes)
    )  # So that no second copy of a large part is made.
    for part in parts:
        taken = np.arange(len(part.rows)) if part.taken is None else part.taken
        own, places = places[: len(taken)], places[len(taken) :]
        for start in range(0, len(taken), step):
            values[own[start : start + step]] = part.rows.values[taken[start : start + step]]
    tags = np.concatenate([part.take(part.rows.tags) for part in parts])
    codes = np.concatenate([part.take(part.rows.codes) for part in parts])
    return Rows(values, codes[order], sequence[order], tags[order]), order
