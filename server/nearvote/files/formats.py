"""JSON Lines, Parquet, Excel and .npy files as blocks."""

import json
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from nearvote_client.arrays import spell
from nearvote_client.wire import Array

from ..features.cells import Faults
from .blocks import BLOCK_BYTES, HEAD_ROWS, Block, count_expected, find_header, text_block
from .delimited import MAX_ROW_BYTES

_BLOCK_CELLS = 1 << 18
_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
"""Numbers stay as they are spelled, and are then read as a CSV file's are."""


def read_json_lines(stream: IO[bytes]) -> Iterator[Block]:
    texts, lines, n_bytes, n_empty = [], [], 0, 0
    for number, line in enumerate(iter(lambda: stream.readline(MAX_ROW_BYTES), b""), 1):
        if len(line) == MAX_ROW_BYTES:
            raise ValueError(f"line {number} passes {MAX_ROW_BYTES >> 20} MiB")
        if text := line.decode("utf-8-sig").strip():
            texts.append(text)
            lines.append(number)
        n_bytes, n_empty = n_bytes + len(line), n_empty + (not text)
        if n_bytes >= BLOCK_BYTES:
            yield _from_records(texts, lines, n_empty)
            texts, lines, n_bytes, n_empty = [], [], 0, 0
    yield _from_records(texts, lines, n_empty)


def _from_records(texts: list[str], lines: list[int], n_empty: int) -> Block:
    records, faults = [], Faults()
    for row, text in enumerate(texts):
        try:
            record = _AS_TEXT.decode(text)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            faults[row] = "the line is not a JSON object"
        records.append(record if isinstance(record, dict) else {})
    keys = dict.fromkeys(chain.from_iterable(records))
    if len(keys) * len(records) > 64 * _BLOCK_CELLS:
        raise ValueError(
            f"the records from line {lines[0]} have {len(keys):,} different keys between them"
        )
    columns = {key: _json_column([record.get(key) for record in records]) for key in keys}
    absent = {key: [row for row, record in enumerate(records) if key not in record] for key in keys}
    return Block(columns, np.array(lines, np.int64), faults, absent, n_empty)


def _json_column(cells: list[Any]) -> Any:
    if any(isinstance(cell, list) for cell in cells):
        try:
            return pa.array(
                [c if isinstance(c, list) else None for c in cells], pa.list_(pa.string())
            ).cast(pa.list_(pa.float64()))
        except pa.ArrowException:
            pass  # They are not vectors.
    return pc.utf8_trim_whitespace(pa.array([spell(cell) for cell in cells], pa.string()))


def read_parquet(stream: IO[bytes], constants: dict[str, str | None]) -> Iterator[Block]:
    file, n_read = pyarrow.parquet.ParquetFile(stream, buffer_size=BLOCK_BYTES, pre_buffer=False), 0
    n_rows, groups = file.metadata.num_rows, range(file.num_row_groups)
    n_cells = (
        sum(file.metadata.row_group(0).column(i).num_values for i in range(len(file.schema)))
        if n_rows
        else 0
    )
    width = n_cells // max(1, file.metadata.row_group(0).num_rows) if n_rows else 0
    for group in groups:
        for batch in file.iter_batches(
            max(1, _BLOCK_CELLS // max(8, width)), [group], use_threads=False
        ):
            columns = {
                name: _plain(batch[name])
                for name in batch.schema.names
                if not name.startswith("__index_level")
            }
            for name, value in constants.items():
                columns.setdefault(name, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
            lines, n_read = np.arange(len(batch)) + n_read + 1, n_read + len(batch)
            yield Block(columns, lines, unit="row", progress=n_read / n_rows)


def _plain(column: Any) -> Any:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null())
    return pc.utf8_trim_whitespace(column.cast(pa.string())) if is_text else column


def read_workbook(
    stream: IO[bytes], expected: Collection[str], sheet: str | None
) -> Iterator[Block]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(stream)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([sheet] if sheet else workbook.sheet_names)
        }
    except CalamineError as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    matches = {
        name: max(
            (count_expected(row, expected) for row in islice(_text_rows(cells), HEAD_ROWS)),
            default=0,
        )
        for name, cells in sheets.items()
        if cells.height
    }
    fitting = [name for name, count in matches.items() if count == max(matches.values())]
    if len(fitting) != 1:
        raise ValueError(
            f"it has the sheets {', '.join(fitting)}; choose one with --sheet"
            if fitting
            else "it is empty"
        )
    rows = _text_rows(cells := sheets[fitting[0]])
    names, n_read = find_header(head := list(islice(rows, HEAD_ROWS)), expected)
    data = chain(head[n_read:], rows)
    while part := list(islice(data, max(1, _BLOCK_CELLS // len(names)))):
        columns = [pa.array(column, pa.string()) for column in zip(*part, strict=True)]
        block, n_read = (
            text_block(names, columns, np.arange(len(part)) + n_read + 1, {}),
            n_read + len(part),
        )
        block.unit, block.progress = "row", n_read / (cells.total_height + 1)
        yield block


def _text_rows(sheet: Any) -> Iterator[list[str]]:
    return ([(spell(cell) or "").strip() for cell in row] for row in sheet.iter_rows())


def load_matrix(path: Path) -> Array:
    matrix: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    return np.atleast_1d(matrix)


def read_matrix(path: Path) -> Iterator[Block]:
    n_rows = len(matrix := load_matrix(path))
    step = max(1, BLOCK_BYTES // max(32, matrix[:1].nbytes))
    for start in range(0, n_rows, step):
        rows = np.array(
            load_matrix(path)[start : start + step]
        )  # A lasting map would keep every page resident.
        lines = np.arange(len(rows)) + start
        yield Block(
            {"": rows.reshape(len(rows), -1)},
            lines,
            unit="row",
            progress=(start + len(rows)) / n_rows,
        )
