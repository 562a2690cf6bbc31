"""JSON Lines, Parquet, Excel and .npy files as blocks."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
lazy from python_calamine import CalamineError, CalamineWorkbook

from nearvote_client.arrays import spell
from nearvote_client.wire import Array

from ..features.cells import Faults
from .blocks import BLOCK_BYTES, Block, text_block
from .delimited import MAX_ROW_BYTES
from .header import HEAD_ROWS, Row, count_expected, find_header

_BLOCK_CELLS = 1 << 18
_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
"""Numbers stay as they are spelled, and are then read as a CSV file's are."""


def read_json_lines(stream: IO[bytes]) -> Iterator[Block]:
    """Yield blocks in which each line is a row, and each key a column."""
    texts: dict[int, str] = {}
    n_bytes = 0
    n_empty = 0
    lines = iter(partial(stream.readline, MAX_ROW_BYTES), b"")
    for number, line in enumerate(lines, start=1):
        if len(line) == MAX_ROW_BYTES:
            raise ValueError(f"line {number} passes {MAX_ROW_BYTES >> 20} MiB")
        text = line.decode("utf-8-sig").strip()
        if text:
            texts[number] = text
        else:
            n_empty += 1
        n_bytes += len(line)
        if n_bytes >= BLOCK_BYTES:
            yield _json_block(texts, n_empty)
            texts = {}
            n_bytes = 0
            n_empty = 0
    yield _json_block(texts, n_empty)


def _json_block(texts: dict[int, str], n_empty: int) -> Block:
    """Make a block from lines of JSON, given by their numbers."""
    records = []
    faults = Faults()
    for row, text in enumerate(texts.values()):
        try:
            record = _AS_TEXT.decode(text)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            faults[row] = "the line is not a JSON object"
            record = {}
        records.append(record)
    lines = np.array(list(texts), np.int64)
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) * len(records) > 64 * _BLOCK_CELLS:
        raise ValueError(
            f"the records from line {lines[0]} have {len(keys):,} different keys between them"
        )
    columns = {key: _json_column([record.get(key) for record in records]) for key in keys}
    absent = {key: [row for row, record in enumerate(records) if key not in record] for key in keys}
    return Block(columns, lines, faults, absent, n_empty)


def _json_column(cells: list[Any]) -> Any:
    """Return an Arrow array of vectors if the cells are lists of numbers, or else of text."""
    if any(isinstance(cell, list) for cell in cells):
        lists = [cell if isinstance(cell, list) else None for cell in cells]
        with suppress(pa.ArrowException):
            return pa.array(lists, pa.list_(pa.string())).cast(pa.list_(pa.float64()))
    text = pa.array([spell(cell) for cell in cells], pa.string())
    return pc.utf8_trim_whitespace(text)


def read_parquet(stream: IO[bytes], constants: dict[str, str | None]) -> Iterator[Block]:
    """Yield a file's rows. `constants` are more columns, each with one value for the whole file."""
    file = pyarrow.parquet.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False)
    n_rows = file.metadata.num_rows
    block_rows = max(1, _BLOCK_CELLS // max(8, _values_per_row(file)))
    n_read = 0
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(block_rows, [group], use_threads=False):
            # pandas saves an index that has no name as "__index_level_0__".
            names = [name for name in batch.schema.names if not name.startswith("__index_level")]
            columns = {name: _plain(batch[name]) for name in names}
            for name, value in constants.items():
                columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
            lines = np.arange(len(batch)) + n_read + 1
            n_read += len(batch)
            yield Block(columns, lines, unit="row", progress=n_read / n_rows)


def _values_per_row(file: Any) -> int:
    """Return how many values a row of the first group has, with each one in a vector counted."""
    if not file.metadata.num_rows:
        return 0
    group = file.metadata.row_group(0)
    n_values = sum(group.column(i).num_values for i in range(len(file.schema)))
    return int(n_values // max(1, group.num_rows))


def _plain(column: Any) -> Any:
    """Return a column without its dictionary, and with any kind of text as trimmed strings."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return pc.utf8_trim_whitespace(column.cast(pa.string()))
    return column


def read_workbook(
    stream: IO[bytes], expected: Collection[str], sheet_name: str | None
) -> Iterator[Block]:
    """Yield the rows of one sheet as text: the named one, or the one with most `expected` names."""
    sheet = _best_sheet(_load_sheets(stream, sheet_name), expected)
    rows = _text_rows(sheet)
    first_rows = list(islice(rows, HEAD_ROWS))
    header = find_header(first_rows, expected)
    data = chain(first_rows[header.first_row :], rows)
    block_rows = max(1, _BLOCK_CELLS // len(header.names))
    n_read = header.first_row
    for part in batched(data, block_rows, strict=False):
        columns = [pa.array(column, pa.string()) for column in zip(*part, strict=True)]
        lines = np.arange(len(part)) + n_read + 1
        n_read += len(part)
        block = text_block(header.names, columns, lines, faults={})
        block.unit = "row"
        block.progress = n_read / (sheet.total_height + 1)
        yield block


def _load_sheets(stream: IO[bytes], sheet_name: str | None) -> dict[str, Any]:
    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        names = [sheet_name] if sheet_name else workbook.sheet_names
        return {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    except CalamineError as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None


def _best_sheet(sheets: dict[str, Any], expected: Collection[str]) -> Any:
    """Return the sheet that has most of the `expected` names in one row. A tie is an error."""
    n_matches = {}
    for name, sheet in sheets.items():
        if sheet.height:
            first_rows = islice(_text_rows(sheet), HEAD_ROWS)
            n_matches[name] = max((count_expected(row, expected) for row in first_rows), default=0)
    if not n_matches:
        raise ValueError("it is empty")
    most = max(n_matches.values())
    best = [name for name, count in n_matches.items() if count == most]
    if len(best) > 1:
        raise ValueError(f"it has the sheets {', '.join(best)}; choose one with --sheet")
    return sheets[best[0]]


def _text_rows(sheet: Any) -> Iterator[Row]:
    for row in sheet.iter_rows():
        yield [(spell(cell) or "").strip() for cell in row]


def load_matrix(path: Path) -> Array:
    """Map a .npy file into memory, as an array of at least one dimension."""
    matrix: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    return np.atleast_1d(matrix)


def read_matrix(path: Path) -> Iterator[Block]:
    """Yield the rows of a .npy file as matrices. They are numbered from 0, as NumPy does."""
    matrix = load_matrix(path)
    n_rows = len(matrix)
    block_rows = max(1, BLOCK_BYTES // max(32, matrix[:1].nbytes))
    for start in range(0, n_rows, block_rows):
        # The file is mapped anew, since a lasting map would keep every page resident.
        rows = np.array(load_matrix(path)[start : start + block_rows])
        stop = start + len(rows)
        columns = {"": rows.reshape(len(rows), -1)}
        yield Block(columns, np.arange(start, stop), unit="row", progress=stop / n_rows)
