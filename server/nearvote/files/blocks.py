"""What every format is read into: blocks of Arrow columns that know where their rows came from."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array

from ..features.cells import Faults, read_number

BLOCK_BYTES = 4 << 20
"""Enough wide rows for an efficient search."""
HEAD_ROWS = 100
"""The header must be among these."""
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
NO_TEXT = pa.scalar(None, pa.string())


@dataclass
class Block:
    columns: dict[str, Any]
    """Text is trimmed, and stays text until its use is known. A .npy file has one NumPy matrix, named ""."""
    lines: Array
    faults: Faults = field(default_factory=dict)
    absent: dict[str, list[int]] | None = None
    """For records, the rows that lack each key."""
    n_empty: int = 0
    """Rows that were skipped, because no cell had anything in it."""
    has_semicolons: bool = False
    source: str = ""
    unit: str = "line"
    progress: float = 0.0

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def select(self, names: Collection[str], required: bool = True) -> dict[str, Any]:
        """Columns by name, in any letter case. If they are `required`, a record that lacks one gets a fault."""
        matched = match_names(names, self.columns)
        for name in names:
            if self.absent is not None:
                for row in (
                    (self.absent[matched[name]] if name in matched else range(len(self)))
                    if required
                    else ()
                ):
                    self.faults.setdefault(
                        row, f"there is no key {name!r}; to leave it empty, give it a null"
                    )
            elif name not in matched:
                known = ", ".join(list(self.columns)[:30]) or "no named columns"
                raise InvalidInputError(f"{self.source} has no column {name!r}; it has {known}")
        return {
            name: self.columns[matched[name]] if name in matched else pa.nulls(len(self), "string")
            for name in names
        }

    def require_sound(self) -> None:
        if self.faults:
            row, reason = min(self.faults.items())
            raise InvalidInputError(f"{self.place(row)}: {reason}")


class Header(NamedTuple):
    names: list[str]
    """Empty for a column that is ignored, such as a saved index."""
    first_row: int
    """Where the data starts."""


def count_expected(row: Sequence[str], expected: Collection[str]) -> int:
    return len(match_names(expected, row))


def find_header(rows: list[list[str]], expected: Collection[str]) -> Header:
    """The row with most of the `expected` names. With none, a title is known by how few cells it fills."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise ValueError("it is empty")
    matches = [count_expected(row, expected) for row in rows]
    are_numbers = [
        all(read_number(cell.replace(",", ".")) is not None for cell in row if cell) for row in rows
    ]
    if any(matches) and not all(map(str.isdecimal, expected)):
        at = max(
            range(len(rows)),
            key=lambda i: (matches[i], filled[i] + (not rows[i][0] if rows[i] else 0)),
        )
    else:
        at = next(
            i
            for i, count in enumerate(filled)
            if count > max(filled) / 2 or (count and are_numbers[i])
        )
    header, below = rows[at], rows[at + 1 :]
    if are_numbers[at] and header == ["0"]:
        raise ValueError("its first line, 0, could be a header or a value; give the column a name")
    if are_numbers[at] and list(filter(None, header)) != [str(i) for i in range(filled[at])]:
        return Header([str(i) for i in range(len(header))], at)  # It has no header.
    has_data = [any(row[i : i + 1] not in ([], [""]) for row in below) for i in range(len(header))]
    names = [
        name or (f"column {i + 1}" if i and has_data[i] else "") for i, name in enumerate(header)
    ]
    if len(set(filter(None, names))) < sum(map(bool, names)):
        raise ValueError(f"it has two columns named {max(filter(None, names), key=names.count)!r}")
    return Header(names, at + 1)


def text_block(names: list[str], cells: list[Any], lines: Array, faults: Faults) -> Block:
    """Trims the cells, and drops empty rows. With one column, an empty row is a missing value, and stays."""
    columns = [pc.utf8_trim_whitespace(column) for column in cells]
    is_kept = np.array(reduce(pc.or_, (pc.not_equal(column, "") for column in columns)))
    is_kept[list(faults)] = True
    if len(columns) == 1:
        is_kept[: len(is_kept) - is_kept[::-1].argmax() if is_kept.any() else 0] = True
    if not is_kept.all():
        places = is_kept.cumsum() - 1
        columns, faults = (
            [c.filter(is_kept) for c in columns],
            {int(places[r]): why for r, why in faults.items()},
        )
    if len(columns[0]) > 2 and (first := next((c for c in columns if c[-1].as_py()), None)):
        word = first[-1].as_py()
        if _TOTAL.fullmatch(word) and pc.index(first, word).as_py() == len(first) - 1:
            faults[len(first) - 1] = (
                f"the row starts with {word!r}, so it seems to sum up the others; remove it"
            )
    named = {name: column for name, column in zip(names, columns, strict=True) if name}
    return Block(named, lines[is_kept], faults, n_empty=int((~is_kept).sum()))
