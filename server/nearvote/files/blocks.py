"""What every format is read into: blocks of Arrow columns that know where their rows came from."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array

from ..features.cells import Faults

BLOCK_BYTES = 4 << 20
"""Enough wide rows for an efficient search."""
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)


@dataclass
class Block:
    """Consecutive rows of one file."""

    columns: dict[str, Any]
    """Arrow arrays by name. Text is trimmed, and stays text until its use is known.

    A .npy file has one NumPy matrix instead, named "".
    """
    lines: Array
    """(n_rows,) where each row is in its file."""
    faults: Faults = field(default_factory=dict)
    absent: dict[str, list[int]] | None = None
    """For JSON records, the rows that lack each key."""
    n_empty: int = 0
    """How many rows were skipped, because no cell had anything in it."""
    has_semicolons: bool = False
    """Whether they separate the cells, which hints that the decimal mark may be a comma."""
    source: str = ""
    """What an error calls the file."""
    unit: str = "line"
    """What `lines` counts: "line" or "row"."""
    progress: float = 0.0
    """The share of the input that has been read, from 0 to 1."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        """Say where a row is, as in "loans.csv, line 7"."""
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def select(self, names: Collection[str], required: bool = True) -> dict[str, Any]:
        """Return columns by name, in any letter case.

        A column that a table lacks is an error. A key that a JSON record lacks is a null, and if
        the names are `required` it is also a fault of that row.
        """
        matched = match_names(names, self.columns)
        columns = {}
        for name in names:
            rows_without: Iterable[int]
            if name in matched:
                columns[name] = self.columns[matched[name]]
                rows_without = () if self.absent is None else self.absent[matched[name]]
            elif self.absent is not None:
                columns[name] = pa.nulls(len(self), "string")
                rows_without = range(len(self))
            else:
                known = ", ".join(list(self.columns)[:30]) or "no named columns"
                raise InvalidInputError(f"{self.source} has no column {name!r}; it has {known}")
            if required:
                reason = f"there is no key {name!r}; to leave it empty, give it a null"
                for row in rows_without:
                    self.faults.setdefault(row, reason)
        return columns

    def require_no_faults(self) -> None:
        """Raise an error that says where the first bad row is, if there is one."""
        if self.faults:
            row, reason = min(self.faults.items())
            raise InvalidInputError(f"{self.place(row)}: {reason}")


def text_block(names: list[str], cells: list[Any], lines: Array, faults: Faults) -> Block:
    """Make a block from columns of text, with the cells trimmed and the empty rows dropped."""
    columns = [pc.utf8_trim_whitespace(column) for column in cells]
    is_kept = _rows_to_keep(columns, faults)
    if not is_kept.all():
        new_numbers = is_kept.cumsum() - 1
        columns = [column.filter(is_kept) for column in columns]
        faults = {int(new_numbers[row]): reason for row, reason in faults.items()}
    faults = faults | _row_of_totals(columns)
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Block(named, lines[is_kept], faults, n_empty=int((~is_kept).sum()))


def _rows_to_keep(columns: list[Any], faults: Faults) -> Array:
    """Return a mask (n_rows,) of the rows that have a value or a fault."""
    is_filled = (pc.not_equal(column, "") for column in columns)
    is_kept = np.array(reduce(pc.or_, is_filled))
    is_kept[list(faults)] = True
    if len(columns) == 1 and is_kept.any():
        # With one column, an empty row is a missing value. Only those at the end are dropped.
        last = np.flatnonzero(is_kept)[-1]
        is_kept[:last] = True
    return is_kept


def _row_of_totals(columns: list[Any]) -> Faults:
    """Return a fault for the last row if it alone starts with a word such as "Total"."""
    last_row = len(columns[0]) - 1
    if last_row < 2:
        return {}
    first_filled = next((column for column in columns if column[-1].as_py()), None)
    if first_filled is None:
        return {}
    word = first_filled[-1].as_py()
    if not _TOTAL.fullmatch(word) or pc.index(first_filled, word).as_py() != last_row:
        return {}
    return {last_row: f"the row starts with {word!r}, so it seems to sum up the others; remove it"}
