"""What goes into a model's log and what comes out."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearvote_client.wire import Array

Json = dict[str, Any]


@dataclass(frozen=True)
class Records:
    """Rows as they are stored, with values of one type."""

    sequence: Array
    """(n_rows,) sequence numbers. A row keeps its own when it is replaced."""
    ids: Array
    """(n_rows,)"""
    values: Array
    """(n_rows, n_values)"""
    columns: list[Array]
    """A column (n_rows,) for each of the model's fields, and then for each of its categories."""

    def __len__(self) -> int:
        return len(self.sequence)

    def __getitem__(self, rows: slice | Array) -> "Records":
        columns = [column[rows] for column in self.columns]
        return Records(self.sequence[rows], self.ids[rows], self.values[rows], columns)


def join(parts: list[Records]) -> Records:
    """Return all the rows in order of sequence number. One part that is in order is not copied."""
    if len(parts) == 1:
        joined = parts[0]
    else:
        column_parts = zip(*(part.columns for part in parts), strict=True)
        joined = Records(
            sequence=np.concatenate([part.sequence for part in parts]),
            ids=np.concatenate([part.ids for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            columns=[np.concatenate(pieces) for pieces in column_parts],
        )
    if (np.diff(joined.sequence) > 0).all():
        return joined
    return joined[np.argsort(joined.sequence)]


@dataclass(frozen=True)
class Commit:
    """One atomic change."""

    version: int
    note: Json
    """The model's counters, and the receipts of the writes in this commit."""
    definition: Json | None = None
    written: list[Records] = field(default_factory=list)
    deleted: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The sequence numbers of the rows that are deleted."""


class LogPoint(NamedTuple):
    """Where one version of a model can be read."""

    uri: str
    next_entry: int
    """The version is made of the entries before this one."""
    compaction_lock: AbstractContextManager[Any]
    """While it is held, no file of the log is removed."""


@dataclass(frozen=True)
class Stored:
    """A model as its log gives it back."""

    definition: Json
    notes: dict[int, Json]
    """The notes of the commits by version, oldest first."""
    rows: list[Records]
    """The live rows, in one part for each type of values."""
