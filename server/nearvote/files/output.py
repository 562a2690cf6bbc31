"""Writes Arrow tables as CSV, TSV, JSON Lines or Parquet."""

import gzip
import json
import os
import tempfile
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Table

_EXTENSIONS = ("csv", "tsv", "jsonl", "csv.gz", "tsv.gz", "jsonl.gz", "parquet")
_FORMULA_STARTS = ("-", "=", "+", "@", "\t", "\r")
_NUMBER = r"^[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?$"
_ROW_GROUP_BYTES = 16 << 20


def output_format(output: Path) -> str:
    """Return the extension of an output file, such as "csv.gz", if that can be written."""
    name = output.name.lower()
    for extension in _EXTENSIONS:
        if name.endswith(f".{extension}"):
            return extension
    raise InvalidInputError(
        "the output must end in .csv, .tsv or .jsonl (and perhaps .gz) or .parquet,"
        f" not {output.name}"
    )


def save_table(table: Table, path: Path) -> None:
    """Write one table in the format that the path names. The file appears only once it is whole."""
    extension = output_format(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            partial_output = Path(folder, "output")
            write_tables([pa.table(table)], extension, partial_output)
            partial_output.replace(path)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def write_tables(tables: Iterable[Any], extension: str, path: Path) -> None:
    """Write tables of one schema to one file, which is on disk when this returns."""
    with path.open("wb") as file:
        if extension == "parquet":
            _write_parquet(tables, file)
        elif extension.endswith(".gz"):
            with gzip.GzipFile(filename="", mode="wb", compresslevel=3, fileobj=file) as zipped:
                _write_text(tables, extension.removesuffix(".gz"), zipped)
        else:
            _write_text(tables, extension, file)
        file.flush()
        os.fsync(file.fileno())


def _write_parquet(tables: Iterable[Any], stream: IO[bytes]) -> None:
    tables = iter(tables)
    first = next(tables, None)
    if first is None:
        return
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        group = []
        n_bytes = 0
        for table in chain([first], tables):
            group.append(table)
            n_bytes += table.nbytes
            if n_bytes >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group = []
                n_bytes = 0
        if group:
            writer.write_table(pa.concat_tables(group))


def _write_text(tables: Iterable[Any], extension: str, stream: IO[bytes] | gzip.GzipFile) -> None:
    for number, table in enumerate(tables):
        if extension == "jsonl":
            stream.write(_json_lines(table))
        else:
            delimiter = "\t" if extension == "tsv" else ","
            options = pyarrow.csv.WriteOptions(include_header=number == 0, delimiter=delimiter)
            pyarrow.csv.write_csv(_for_spreadsheets(table), stream, options)


def _json_lines(table: Any) -> bytes:
    columns = [_finite_or_null(column) for column in table.columns]
    records = pa.table(columns, table.column_names).to_pylist()
    lines = [json.dumps(record, ensure_ascii=False, default=str) + "\n" for record in records]
    return "".join(lines).encode()


def _finite_or_null(column: Any) -> Any:
    """Replace NaN and infinity, which JSON does not have, with null."""
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_finite(column), column, None)


def _for_spreadsheets(table: Any) -> Any:
    """Return a table that CSV can hold, and in which a spreadsheet will find no formula."""
    columns = [_escape_formulas(_flattened(column)) for column in table.columns]
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    return pa.table(columns, names)


def _flattened(column: Any) -> Any:
    """Return lists and structs as JSON, and bytes as text."""
    if pa.types.is_nested(column.type):
        return pa.array([json.dumps(cell, default=str) for cell in column.to_pylist()])
    if column.type in (pa.binary(), pa.large_binary()):
        return column.cast(pa.string())
    return column


def _escape_formulas(column: Any) -> Any:
    """Put an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    if column.type != pa.string():
        return column
    first_characters = pc.utf8_slice_codeunits(column, 0, 1)
    is_risky = pc.is_in(first_characters, pa.array(_FORMULA_STARTS))
    if not pc.any(is_risky).as_py():
        return column
    is_formula = pc.and_not(is_risky, pc.match_substring_regex(column, _NUMBER))
    escaped = pc.binary_join_element_wise("'", column, "")
    return pc.if_else(is_formula, escaped, column)
