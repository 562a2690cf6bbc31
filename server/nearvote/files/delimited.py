"""CSV and TSV, a block at a time. A row with the wrong number of cells stays, as a fault."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearvote_client.wire import Array

from .blocks import BLOCK_BYTES, Block, text_block
from .header import HEAD_ROWS, Row, count_expected, find_header

MAX_ROW_BYTES = 32 << 20
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 4 << 20
_OPEN_QUOTE = "a quote is not closed"


@dataclass(frozen=True)
class _Head:
    """What the start of a file says about the rest."""

    separator: str
    names: list[str]
    n_lines: int
    """How many lines come before the data."""
    n_bytes: int
    """How many bytes those lines take."""


@dataclass(frozen=True)
class _Split:
    """The first lines of a file, as one separator splits them."""

    separator: str
    rows: list[Row]
    last_lines: list[int]
    """The line on which each row ends, counted from 1."""


def read_delimited(stream: IO[bytes], expected: Collection[str]) -> Iterator[Block]:
    """Yield a file's rows as blocks of text. `expected` are names that help to find the header."""
    start = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    head = _read_head(start, expected)
    pending = start[head.n_bytes :]
    first_line = head.n_lines + 1
    size = BLOCK_BYTES
    while True:
        # One byte more than a block shows whether this block is the last.
        pending += stream.read(max(0, size + 1 - len(pending)))
        if len(pending) <= size:
            last_block = _parse(pending, head, first_line, is_last=True)
            assert last_block is not None
            yield last_block
            return
        chunk = pending[: _last_row_end(pending[:size])]
        block = _parse(chunk, head, first_line, is_last=False) if chunk else None
        if block is None:
            # The cut fell inside a row, so try again with more bytes.
            size *= 2
            if size > MAX_ROW_BYTES:
                raise ValueError(
                    f"a row at or after line {first_line} passes {MAX_ROW_BYTES >> 20} MiB,"
                    f" or {_OPEN_QUOTE}"
                )
            continue
        yield block
        pending = pending[len(chunk) :]
        first_line += chunk.count(b"\n") or chunk.count(b"\r")
        size = BLOCK_BYTES


def _read_head(start: bytes, expected: Collection[str]) -> _Head:
    """Find the separator and the header in the first bytes of a file."""
    # The bytes may end inside a character, which an incremental decoder allows.
    text = codecs.getincrementaldecoder("utf-8")().decode(start)
    lines = list(islice(io.StringIO(text, newline=""), HEAD_ROWS))
    splits = [_split(lines, separator) for separator in _SEPARATORS]
    split = max(splits, key=lambda split: _plausibility(split.rows, expected))
    header = find_header(split.rows, expected)

    names = header.names
    data = [row for row in split.rows[header.first_row :] if any(row)][: HEAD_ROWS // 2]
    if data and all(len(row) == len(names) + 1 and not row[-1] for row in data):
        names = [*names, ""]  # Every row but the header ends with a separator.
    n_lines = split.last_lines[header.first_row - 1] if header.first_row else 0
    n_bytes = len("".join(lines[:n_lines]).encode())
    return _Head(split.separator, names, n_lines, n_bytes)


def _split(lines: list[str], separator: str) -> _Split:
    rows = []
    last_lines = []
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # Under the wrong separator, a wide row is one cell that is too long.
        for row in reader:
            rows.append([cell.strip() for cell in row])
            last_lines.append(reader.line_num)
    return _Split(separator, rows, last_lines)


def _plausibility(rows: list[Row], expected: Collection[str]) -> tuple[int, int, int]:
    """Rank a separator by the names it finds, by how many rows share a width, and by that width."""
    n_expected = max((count_expected(row, expected) for row in rows), default=0)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    n_alike, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return n_expected, n_alike, width


def _last_row_end(chunk: bytes) -> int:
    """Guess where the last whole row ends: at a line break after an even number of quotes.

    `_parse` checks the guess.
    """
    line_break = b"\n" if b"\n" in chunk else b"\r"
    last_line_end = chunk.rfind(line_break, 0, -1) + 1
    end = last_line_end
    n_quotes = chunk.count(b'"', 0, end)
    while n_quotes % 2:
        last_quote = chunk.rfind(b'"', 0, end)
        earlier_end = chunk.rfind(line_break, 0, last_quote) + 1
        n_quotes -= chunk.count(b'"', earlier_end, end)
        end = earlier_end
    return end or last_line_end


def _parse(chunk: bytes, head: _Head, first_line: int, is_last: bool) -> Block | None:
    """Return the rows in a chunk. If it ends inside quotes and is not the last, return None."""
    chunk.decode()  # If it is not UTF-8, Arrow's own message would not say so.
    # Arrow closes an open quote silently. So add a row that has a cell too many, and see whether
    # it comes back whole.
    end_marker = head.separator * len(head.names) + "end of the block"
    ends_a_line = not chunk or chunk.endswith((b"\r", b"\n"))
    last_row = end_marker if ends_a_line else f"\n{end_marker}"
    table, ragged = _read_csv(chunk + last_row.encode(), head)
    is_closed = bool(ragged) and ragged[-1].text == end_marker
    if is_closed:
        ragged.pop()
    elif not is_last:
        return None

    columns = _with_empty_rows(table, ragged)
    multiline_cells = [(row.number - 1, row.text) for row in ragged if "\n" in row.text]
    if b'"' in chunk:
        multiline_cells += _multiline_cells(columns)
        columns = [_unquoted(column) for column in columns]
    lines = _line_numbers(first_line, len(columns[0]), multiline_cells)
    for row, text in multiline_cells:
        if _has_swallowed_rows(text, head):
            raise ValueError(f"on line {lines[row]}, {_OPEN_QUOTE}")
    if not is_closed:
        raise ValueError(f"on line {lines[-1]}, {_OPEN_QUOTE}")

    faults = {}
    for row in ragged:
        is_blank = not row.text.strip(f'{head.separator} \t"')
        if not is_blank:
            faults[row.number - 1] = (
                f"the row has {row.actual_columns} cells, and the header has {len(head.names)}"
            )
    block = text_block(head.names, columns, lines, faults)
    block.has_semicolons = head.separator == ";"
    return block


def _read_csv(content: bytes, head: _Head) -> tuple[Any, list[Any]]:
    """Return an Arrow table of text, and the ragged rows that were left out of it.

    A ragged row has the wrong number of cells. Its `number` counts from 1.
    """
    keys = [str(i) for i in range(len(head.names))]
    ragged = []

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=len(content), use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=head.separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    return table, ragged


def _with_empty_rows(table: Any, ragged: list[Any]) -> list[Any]:
    """Return the table's columns, with an empty row in the place of each ragged one."""
    if ragged:
        empty_row = pa.table([[""]] * table.num_columns, table.column_names)
        n_rows_before = [row.number - 1 - n_ragged for n_ragged, row in enumerate(ragged)]
        order = np.insert(np.arange(len(table)), n_rows_before, len(table))
        table = pa.concat_tables([table, empty_row]).take(order)
    return [column.combine_chunks() for column in table.columns]


def _multiline_cells(columns: list[Any]) -> list[tuple[int, str]]:
    """Return the row and the text of each cell that holds a line break."""
    cells: list[tuple[int, str]] = []
    for column in columns:
        rows = np.flatnonzero(pc.match_substring(column, "\n"))
        cells += zip(rows.tolist(), column.take(rows).to_pylist(), strict=True)
    return cells


def _line_numbers(first_line: int, n_rows: int, multiline_cells: list[tuple[int, str]]) -> Array:
    """Return the line (n_rows,) on which each row starts."""
    n_lines = np.ones(n_rows, np.int64)
    for row, text in multiline_cells:
        n_lines[row] += text.count("\n")
    return first_line + n_lines.cumsum() - n_lines


def _has_swallowed_rows(text: str, head: _Head) -> bool:
    """Say whether a cell seems to hold whole rows, as it does from a stray quote to the next."""
    n_columns = len(head.names)
    if n_columns <= 2:
        return False  # An ordinary line of text may well have one comma.
    inner_lines = [line for line in text.split("\n")[1:-1] if '"' not in line]
    return any(line.count(head.separator) == n_columns - 1 for line in inner_lines)


def _unquoted(column: Any) -> Any:
    """Remove the quotes that follow a space, which Arrow keeps."""
    if not pc.any(pc.starts_with(column, " ")).as_py():
        return column
    return pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1")
