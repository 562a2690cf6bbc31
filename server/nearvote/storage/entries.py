"""The entries of a log, as rows of an Arrow table.

entry      its number, which rises through the log
sequence   the sequence number of the row that it writes or deletes; negative for JSON
width      the bytes in each of the row's values; 0 for a deletion and for JSON
json       the model's definition, or the note of a commit
values     the row's values, as raw bytes
id, column_0, column_1, ...   the rest of the row, as in `Records`
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nearvote_client.wire import TEXT, Array

from .records import Commit, Records

DEFINITION = -1
"""The sequence number of the definition."""
FILE_BYTES = 32 << 20
"""Removing one deleted row rewrites its file, so files stay small."""
_BATCH_BYTES = 4 << 20


def note_sequence(version: int) -> int:
    """Return the sequence number of the note of a version. Versions start at 1."""
    return -1 - version


def note_version(sequence: int) -> int:
    """Undo `note_sequence`."""
    return -1 - sequence


@dataclass(frozen=True)
class Headers:
    """The first three columns of a whole log, each (n_entries,), in the order of a scan."""

    entry: Array
    sequence: Array
    width: Array
    is_current: Array
    """Whether each entry is the last with its sequence number."""

    @classmethod
    def read(cls, dataset: Any) -> Self:
        table = dataset.to_table(["entry", "sequence", "width"])
        entry, sequence, width = (column.to_numpy() for column in table.columns)
        order = np.lexsort((entry, sequence))
        differs_from_next = np.diff(sequence[order]) != 0
        is_current = np.empty(len(order), np.bool_)
        is_current[order] = np.append(differs_from_next, True)
        return cls(entry, sequence, width, is_current)


def schema_for(rows: Records) -> Any:
    """Return the Arrow schema of a log of such rows.

    Its metadata has `n_values`, and `file_rows`: how many entries a data file may hold.
    """
    fields = [
        pa.field("entry", pa.int64(), nullable=False),
        pa.field("sequence", pa.int64(), nullable=False),
        pa.field("width", pa.int8(), nullable=False),
        pa.field("json", pa.large_string()),
        pa.field("values", pa.large_binary(), metadata={"lance-encoding:compression": "none"}),
    ]
    for name, column in _named_columns(rows).items():
        is_text = column.dtype == TEXT
        arrow_type = pa.large_string() if is_text else pa.from_numpy_dtype(column.dtype)
        fields.append(pa.field(name, arrow_type))
    row_bytes = rows.values[0].nbytes + 24 + 8 * len(rows.columns)
    file_rows = max(16, FILE_BYTES // row_bytes)
    return pa.schema(fields, {"file_rows": str(file_rows), "n_values": str(rows.values.shape[1])})


def _named_columns(rows: Records) -> dict[str, Array]:
    return {"id": rows.ids} | {f"column_{i}": column for i, column in enumerate(rows.columns)}


def count_entries(commit: Commit) -> int:
    """Return how many entries a commit takes."""
    n_written = sum(len(records) for records in commit.written)
    n_texts = 1 if commit.definition is None else 2
    return n_written + len(commit.deleted) + n_texts


def as_batches(schema: Any, commit: Commit, first_entry: int) -> Iterator[Any]:
    """Yield a commit's entries as Arrow record batches, numbered from `first_entry`."""
    next_entry = first_entry
    for width, columns in _entry_groups(commit):
        count = len(columns["sequence"])
        columns["entry"] = np.arange(next_entry, next_entry + count)
        columns["width"] = np.full(count, width)
        next_entry += count
        arrays = [
            pa.array(columns[field.name], field.type)
            if field.name in columns
            else pa.nulls(count, field.type)
            for field in schema
        ]
        yield pa.record_batch(arrays, schema=schema)


def _entry_groups(commit: Commit) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the width, and the columns that are not null, of each group of like entries."""
    for records in commit.written:
        step = max(1, _BATCH_BYTES // (records.values[0].nbytes + 32))
        for start in range(0, len(records), step):
            part = records[start : start + step]
            columns = {"sequence": part.sequence, "values": _as_cells(part.values)}
            yield part.values.itemsize, columns | _named_columns(part)
    if len(commit.deleted):
        yield 0, {"sequence": commit.deleted}
    documents = {note_sequence(commit.version): commit.note}
    if commit.definition:
        documents[DEFINITION] = commit.definition
    texts = [json.dumps(document) for document in documents.values()]
    yield 0, {"sequence": np.array(list(documents)), "json": texts}


def _as_cells(values: Array) -> Any:
    """Return an Arrow array of the bytes of each row of a matrix, without copying them."""
    offsets = np.arange(len(values) + 1) * values[0].nbytes
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values.reshape(-1))]
    return pa.Array.from_buffers(pa.large_binary(), len(values), buffers)


def as_matrix(cells: Any, dtype: np.dtype[Any], n_values: int) -> Array:
    """Return the `values` cells of rows of one width as (n_rows, n_values), without copying."""
    _validity, offset_buffer, content = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)
    start = int(offsets[cells.offset])
    stop = int(offsets[cells.offset + len(cells)])
    return np.frombuffer(content[start:stop], dtype).reshape(len(cells), n_values)
