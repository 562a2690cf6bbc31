"""What goes into a model's log and what comes out."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearvote_client.wire import Array

Json = dict[str, Any]


@dataclass(frozen=True)
class Records:
    """Rows, with values of one type."""

    sequence: Array
    ids: Array
    values: Array
    columns: list[Array]
    """The model's fields, then its categories."""

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, rows: slice | Array) -> "Records":
        return Records(
            self.sequence[rows], self.ids[rows], self.values[rows], [c[rows] for c in self.columns]
        )


def join(parts: list[Records]) -> Records:
    """In order of sequence number. One part that is in order is not copied."""
    joined = parts[0]
    if len(parts) > 1:
        columns = zip(
            *((part.sequence, part.ids, part.values, *part.columns) for part in parts), strict=True
        )
        sequence, ids, values, *rest = map(np.concatenate, columns)
        joined = Records(sequence, ids, values, rest)
    return joined if (np.diff(joined.sequence) > 0).all() else joined[np.argsort(joined.sequence)]


@dataclass(frozen=True)
class Commit:
    """One atomic change."""

    version: int
    note: Json
    """The model's counters, and the receipts of the writes in this commit."""
    definition: Json | None = None
    written: list[Records] = field(default_factory=list)
    deleted: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """Sequence numbers."""


class LogPoint(NamedTuple):
    """Where one version of a model can be read."""

    uri: str
    next_entry: int
    stillness: AbstractContextManager[Any]
    """While it is held, no file of the log is removed."""


@dataclass(frozen=True)
class Stored:
    definition: Json
    notes: dict[int, Json]
    """By version, oldest first."""
    rows: list[Records]
