"""CSV and TSV, a block at a time. A row with the wrong number of cells keeps its place, as a fault."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .blocks import BLOCK_BYTES, HEAD_ROWS, Block, count_expected, find_header, text_block

MAX_ROW_BYTES = 32 << 20
_SEPARATORS = ",;\t|"
_HEAD_BYTES = 4 << 20
_END = "end of the block"
_OPEN_QUOTE = "a quote is not closed"


def read_delimited(stream: IO[bytes], expected: Collection[str]) -> Iterator[Block]:
    pending = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    separator, names, n_lines, n_bytes = _read_head(pending, expected)
    pending, size = pending[n_bytes:], BLOCK_BYTES
    while True:
        pending += stream.read(max(0, size + 1 - len(pending)))
        is_last = len(pending) <= size
        chunk = pending if is_last else pending[: _last_row_end(pending[:size])]
        block = _parse(chunk, separator, names, n_lines + 1, is_last) if chunk or is_last else None
        if block is None:  # The cut fell inside a row.
            if (size := 2 * size) > MAX_ROW_BYTES:
                raise ValueError(
                    f"a row at or after line {n_lines + 1} passes {MAX_ROW_BYTES >> 20} MiB, or {_OPEN_QUOTE}"
                )
            continue
        yield block
        if is_last:
            return
        pending, size = pending[len(chunk) :], BLOCK_BYTES
        n_lines += chunk.count(b"\n") or chunk.count(b"\r")


def _read_head(head: bytes, expected: Collection[str]) -> tuple[str, list[str], int, int]:
    """The separator, the names, and the lines and bytes that come before the data."""
    text = codecs.getincrementaldecoder("utf-8")().decode(head)
    lines = list(islice(io.StringIO(text, newline=""), HEAD_ROWS))
    tables = {separator: _split(lines, separator) for separator in _SEPARATORS}

    def fit(separator: str) -> tuple[int, ...]:
        rows = tables[separator][0]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        n_expected = max((count_expected(row, expected) for row in rows), default=0)
        return n_expected, *max(((count, width) for width, count in widths.items()), default=(0, 0))

    separator = max(_SEPARATORS, key=fit)
    rows, ends = tables[separator]
    names, first_row = find_header(rows, expected)
    data = [row for row in rows[first_row:] if any(row)]
    if data and all(len(row) == len(names) + 1 and not row[-1] for row in data[: HEAD_ROWS // 2]):
        names.append("")  # Every row but the header ends with a separator.
    n_lines = ends[first_row - 1] if first_row else 0
    return separator, names, n_lines, len("".join(lines[:n_lines]).encode())


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows, and the line on which each ends."""
    rows, ends, reader = [], [], csv.reader(lines, delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # Under the wrong separator, a wide row is one cell that is too long.
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    return rows, ends


def _last_row_end(chunk: bytes) -> int:
    """A guess, which `_parse` checks: the last line break that follows an even number of quotes."""
    mark = b"\n" if b"\n" in chunk else b"\r"
    last = end = chunk.rfind(mark, 0, -1) + 1
    n_quotes = chunk.count(b'"', 0, end)
    while n_quotes % 2:
        earlier = chunk.rfind(mark, 0, chunk.rfind(b'"', 0, end)) + 1
        n_quotes, end = n_quotes - chunk.count(b'"', earlier, end), earlier
    return end or last


def _parse(
    chunk: bytes, separator: str, names: list[str], first_line: int, is_last: bool
) -> Block | None:
    """None if the chunk ends inside quotes. Arrow would close them silently, so a marker row shows that."""
    keys, ragged = [str(i) for i in range(len(names))], list[Any]()
    marker = b"\n" * (chunk[-1:] not in b"\r\n") + (separator * len(names) + _END).encode()

    def set_aside(row: Any) -> str:
        ragged.append(row)
        return "skip"

    chunk.decode()  # Arrow's own message would not say what is wrong.
    table = pyarrow.csv.read_csv(
        pa.BufferReader(chunk + marker),
        pyarrow.csv.ReadOptions(
            column_names=keys, block_size=len(chunk) + len(marker), use_threads=False
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string()), check_utf8=False),
    )
    is_closed = bool(ragged) and ragged[-1].text == separator * len(names) + _END
    if not (is_closed or is_last):
        return None
    ragged = ragged[: len(ragged) - is_closed]
    if ragged:
        places = np.insert(
            np.arange(len(table)), [row.number - 1 - i for i, row in enumerate(ragged)], len(table)
        )
        table = pa.concat_tables([table, pa.table([[""]] * len(keys), keys)]).take(places)
    columns, breaks = (
        [column.combine_chunks() for column in table.columns],
        np.zeros(len(table), np.int64),
    )
    long_cells = [(row.number - 1, row.text) for row in ragged if "\n" in row.text]
    if b'"' in chunk:
        for column in columns:
            rows = np.flatnonzero(pc.match_substring(column, "\n"))
            long_cells += zip(rows.tolist(), column.take(rows).to_pylist(), strict=True)
        columns = [_unquoted(column) for column in columns]
    for row, text in long_cells:
        breaks[row] += text.count("\n")
    lines = first_line + np.arange(len(table)) + breaks.cumsum() - breaks
    for row, text in long_cells:
        # A stray quote swallows whole rows, up to the next quote.
        inner = [line for line in text.split("\n")[1:-1] if '"' not in line]
        if len(names) > 2 and any(line.count(separator) == len(names) - 1 for line in inner):
            raise ValueError(f"on line {lines[row]}, {_OPEN_QUOTE}")
    if not is_closed:
        raise ValueError(f"on line {lines[-1]}, {_OPEN_QUOTE}")
    faults = {
        row.number - 1: f"the row has {row.actual_columns} cells, and the header has {len(names)}"
        for row in ragged
        if row.text.strip(f'{separator} \t"')
    }
    block = text_block(names, columns, lines, faults)
    block.has_semicolons = separator == ";"
    return block


def _unquoted(column: Any) -> Any:
    """Arrow keeps quotes that follow a space."""
    if not pc.any(pc.starts_with(column, " ")).as_py():
        return column
    return pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1")
