"""Writes Arrow tables as CSV, TSV, JSON Lines or Parquet."""

import gzip
import json
import os
import tempfile
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import Table

_NUMBER = r"^[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?%?$"
_GROUP_BYTES = 16 << 20


def output_format(output: Path) -> str:
    name = output.name.lower()
    for extension in ("csv", "tsv", "jsonl", "csv.gz", "tsv.gz", "jsonl.gz", "parquet"):
        if name.endswith(f".{extension}"):
            return extension
    raise InvalidInputError(
        f"the output must end in .csv, .tsv or .jsonl (and perhaps .gz) or .parquet, not {output.name}"
    )


def save_table(table: Table, path: Path) -> None:
    extension = output_format(path)
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            write_tables([pa.table(table)], extension, draft := Path(folder, "draft"))
            draft.replace(path)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None


def write_tables(tables: Iterable[Any], extension: str, path: Path) -> None:
    """When this returns, the file is on disk."""
    with path.open("wb") as file:
        zipped: Any = (
            gzip.GzipFile("", "wb", 3, file) if extension.endswith(".gz") else nullcontext(file)
        )
        with zipped as stream:
            if extension == "parquet":
                _write_parquet(iter(tables), stream)
            else:
                for number, table in enumerate(tables):
                    _write_text(table, extension.removesuffix(".gz"), stream, is_first=not number)
        file.flush()
        os.fsync(file.fileno())


def _write_parquet(tables: Any, stream: IO[bytes]) -> None:
    if (first := next(tables, None)) is None:
        return
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        group, n_bytes = [], 0
        for table in chain([first], tables):
            group.append(table)
            if (n_bytes := n_bytes + table.nbytes) >= _GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, n_bytes = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))


def _write_text(table: Any, extension: str, stream: IO[bytes], is_first: bool) -> None:
    if extension == "jsonl":
        columns = [
            pc.if_else(pc.is_finite(c), c, None) if pa.types.is_floating(c.type) else c
            for c in table.columns
        ]
        records = pa.table(columns, table.column_names).to_pylist()
        stream.write(
            "".join(json.dumps(r, ensure_ascii=False, default=str) + "\n" for r in records).encode()
        )
        return
    columns = [_defused(_flat(column)) for column in table.columns]
    safe = pa.table(columns, _defused(pa.array(table.column_names)).to_pylist())
    options = pyarrow.csv.WriteOptions(
        include_header=is_first, delimiter="\t" if extension == "tsv" else ","
    )
    pyarrow.csv.write_csv(safe, stream, options)


def _flat(column: Any) -> Any:
    if pa.types.is_nested(column.type):
        return pa.array([json.dumps(cell, default=str) for cell in column.to_pylist()])
    return column.cast(pa.string()) if column.type in (pa.binary(), pa.large_binary()) else column


def _defused(column: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. An apostrophe keeps it text."""
    if column.type != pa.string():
        return column
    is_risky = pc.is_in(pc.utf8_slice_codeunits(column, 0, 1), pa.array(list("-=+@\t\r")))
    if not pc.any(is_risky).as_py():
        return column
    is_formula = pc.and_not(is_risky, pc.match_substring_regex(column, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
