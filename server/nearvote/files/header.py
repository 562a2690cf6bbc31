"""Finds the header among the first rows of a text file or a sheet, which may have a title above."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nearvote_client.tables import match_names

from ..features.cells import read_number

HEAD_ROWS = 100
"""The header must be among these."""

type Row = list[str]


@dataclass(frozen=True)
class Header:
    names: list[str]
    """A name is empty for a column that is ignored, such as a saved index."""
    first_row: int
    """Where the data starts."""


def count_expected(row: Sequence[str], expected: Collection[str]) -> int:
    """Return how many of the `expected` names a row has."""
    return len(match_names(expected, row))


def find_header(rows: list[Row], expected: Collection[str]) -> Header:
    """Return the header of a file that starts with these rows, or raise `ValueError`.

    If the file has none, its columns are named "0", "1" and so on.
    """
    if not any(map(any, rows)):
        raise ValueError("it is empty")
    number = _find_row(rows, expected)
    row = rows[number]
    if _is_all_numbers(row):
        if row == ["0"]:
            raise ValueError(
                "its first line, 0, could be a header or a value; give the column a name"
            )
        # The numbers 0, 1, 2 and so on are the header that pandas gives to a matrix.
        cells = [cell for cell in row if cell]
        if cells != _numbered(len(cells)):
            return Header(_numbered(len(row)), first_row=number)
    return Header(_names(row, rows[number + 1 :]), first_row=number + 1)


def _find_row(rows: list[Row], expected: Collection[str]) -> int:
    """Return the number of the row that is the header, or else the first row of data."""
    n_filled = [sum(map(bool, row)) for row in rows]
    n_matches = [count_expected(row, expected) for row in rows]

    def likeness(i: int) -> tuple[int, int]:
        has_saved_index = rows[i][:1] == [""]
        return n_matches[i], n_filled[i] + has_saved_index

    # Names such as "0" and "1" would match values too.
    if any(n_matches) and not all(name.isdecimal() for name in expected):
        return max(range(len(rows)), key=likeness)
    # With no names to go by, a title is known by how few cells it fills.
    most_filled = max(n_filled)
    return next(
        i
        for i, count in enumerate(n_filled)
        if count > most_filled / 2 or (count and _is_all_numbers(rows[i]))
    )


def _is_all_numbers(row: Row) -> bool:
    return all(read_number(cell.replace(",", ".")) is not None for cell in row if cell)


def _numbered(n_columns: int) -> list[str]:
    return [str(i) for i in range(n_columns)]


def _names(header: Row, rows_below: list[Row]) -> list[str]:
    """Return the header's names. A blank one over data gets a name, unless it is the first."""
    names = list(header)
    for i in range(1, len(header)):
        if not header[i] and any(i < len(row) and row[i] for row in rows_below):
            names[i] = f"column {i + 1}"
    given = [name for name in names if name]
    if len(set(given)) < len(given):
        raise ValueError(f"it has two columns named {max(given, key=given.count)!r}")
    return names
