"""One model's data: a Lance dataset to which each commit appends entries.

An entry writes a row, deletes one, or holds JSON. Of the entries with one sequence number, the last
counts. So a write never touches older files, and costs the same whatever the model's size.
"""

import json
import threading
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

import lance
import numpy as np
import pyarrow as pa

from nearvote_client.errors import UnavailableError
from nearvote_client.wire import TEXT, Array

from .lance_io import FILE_FORMAT, OPTIONS, SESSION, writing
from .records import Commit, LogPoint, Records, Stored

_DEFINITION = -1
"""The sequence number of the definition. That of version v's note is -1 - v."""
_BATCH_BYTES = 4 << 20
_FILE_BYTES = 32 << 20
"""Removing one deleted row rewrites its file, so files stay small."""
_FILES_PER_STEP = 2


class ModelLog:
    def __init__(self, uri: str, dataset: Any, next_entry: int = 0) -> None:
        self._uri, self._dataset, self._next_entry = uri, dataset, next_entry
        self._lock, self._stillness = threading.Lock(), threading.Lock()
        self._is_sound = True
        self._file_rows = int(dataset.schema.metadata[b"file_rows"])

    @classmethod
    def create(cls, uri: str, first: Commit) -> Self:
        rows = first.written[0]
        file_rows = max(16, _FILE_BYTES // (rows.values[0].nbytes + 24 + 8 * len(rows.columns)))
        fields = [
            pa.field("entry", pa.int64(), nullable=False),
            pa.field("sequence", pa.int64(), nullable=False),
            pa.field("width", pa.int8(), nullable=False),
            pa.field("json", pa.large_string()),
            pa.field("values", pa.large_binary(), metadata={"lance-encoding:compression": "none"}),
            pa.field("id", _arrow_type(rows.ids)),
            *(
                pa.field(f"column_{i}", _arrow_type(column))
                for i, column in enumerate(rows.columns)
            ),
        ]
        schema = pa.schema(
            fields, {"file_rows": str(file_rows), "n_values": str(rows.values.shape[1])}
        )
        with writing():
            dataset = _write(uri, schema, _entries(schema, first, 0), file_rows, "create")
        return cls(uri, dataset, _count_entries(first))

    @classmethod
    def open(cls, uri: str) -> Self:
        return cls(uri, lance.dataset(uri, storage_options=OPTIONS, session=SESSION))

    def append(self, commit: Commit) -> None:
        """When this returns the commit is on disk. When it raises, the commit is not."""
        with self._lock, writing():
            if not self._is_sound:
                raise UnavailableError(
                    "the storage failed during an earlier write; restart the server"
                )
            first, schema = self._next_entry, self._dataset.schema
            try:
                entries = _entries(schema, commit, first)
                self._dataset = _write(self._dataset, schema, entries, self._file_rows, "append")
            except Exception:
                # It may have failed after its commit point. If that cannot be told, write no more.
                self._is_sound = False
                self._dataset.checkout_latest()
                has_landed = self._dataset.count_rows(f"entry = {first}")
                self._is_sound = True
                if not has_landed:
                    raise
            self._next_entry += _count_entries(commit)

    def point(self) -> LogPoint:
        return LogPoint(self._uri, self._next_entry, self._stillness)

    def read(self, with_values: bool = True) -> Stored:
        """The live rows. Without values, their matrices have no columns."""
        entries, sequence, widths, is_current = _survey(self._dataset)
        self._next_entry = int(entries.max()) + 1
        table = self._dataset.to_table(
            [name for name in self._dataset.schema.names[3:] if name != "values"]
        )
        texts = np.flatnonzero(is_current & (sequence < 0))
        notes = dict(
            zip((-1 - sequence[texts]).tolist(), table["json"].take(texts).to_pylist(), strict=True)
        )
        parts = []
        for width in np.unique(widths[is_current & (widths > 0)]).tolist():
            members = np.flatnonzero(is_current & (widths == width))
            members = members[np.argsort(sequence[members])]
            ids, *columns = (column.take(members).to_numpy() for column in table.columns[1:])
            parts.append(
                Records(sequence[members], ids, np.empty((len(members), 0), f"<f{width}"), columns)
            )
        del table
        if with_values:
            parts = [
                replace(
                    p, values=self.read_values(p.sequence, p.values.itemsize, self._next_entry)[0]
                )
                for p in parts
            ]
        definition = json.loads(notes.pop(0))
        return Stored(definition, {v: json.loads(notes[v]) for v in sorted(notes)}, parts)

    def read_values(self, sequence: Array, width: int, next_entry: int) -> tuple[Array, Array]:
        """The values that these rows had before that entry, each read straight into its place, and which were found."""
        values = np.empty(
            (len(sequence), int(self._dataset.schema.metadata[b"n_values"])), f"<f{width}"
        )
        latest = np.full(len(sequence), -1)
        for batch in self._dataset.to_batches(
            ["entry", "sequence", "values"],
            filter=f"sequence BETWEEN {sequence[0]} AND {sequence[-1]} AND width = {width} AND entry < {next_entry}",
            batch_size=self._file_rows // 8,
            batch_readahead=2,
            fragment_readahead=1,
            io_buffer_size=_FILE_BYTES,
        ):
            entries, own = batch["entry"].to_numpy(), batch["sequence"].to_numpy()
            is_wanted = sequence[places := np.searchsorted(sequence, own)] == own
            np.maximum.at(latest, places[is_wanted], entries[is_wanted])
            is_wanted &= latest[places] == entries
            cells = batch["values"] if is_wanted.all() else batch["values"].filter(is_wanted)
            if len(cells) and values.size:
                values[places[is_wanted]] = _matrix(cells, values)
        return values, latest >= 0

    def mark_obsolete(self, oldest_note: int) -> None:
        """Hide the entries that no longer count, for `compact` to remove."""
        with writing():
            dataset = self._own_handle()
            entries, sequence, widths, is_current = _survey(dataset)
            is_needed = is_current & (
                (widths > 0) | (sequence == _DEFINITION) | (sequence <= -1 - oldest_note)
            )
            if not is_needed.all():
                obsolete = pa.table({"entry": entries[~is_needed]})
                dataset.merge_insert("entry").when_matched_delete().execute(obsolete)

    def compact(self, rewrite_holes: bool) -> bool:
        """One bounded step, beside the writers: rewrite the small files, and perhaps a few large ones with holes.

        Returns whether any of those are left.
        """
        with self._stillness, writing():
            dataset = self._own_handle()
            files = [part.metadata for part in dataset.get_fragments()]
            holed = [
                file.id
                for file in files
                if file.deletion_file and file.physical_rows > self._file_rows // 8
            ]
            left = holed[_FILES_PER_STEP:] if rewrite_holes else holed
            dataset.optimize.compact_files(
                target_rows_per_fragment=self._file_rows // 2,
                materialize_deletions_threshold=0.0,
                excluded_fragment_ids=left,
                num_threads=1,
                batch_size=self._file_rows // 8,
            )
            with self._lock:  # An append's new files would look like leftovers.
                self._dataset.checkout_latest()
                self._dataset.cleanup_old_versions(timedelta(0), delete_unverified=True)
        return bool(left)

    def _own_handle(self) -> Any:
        with self._lock:
            return self._dataset.checkout_version(self._dataset.latest_version)


def _write(target: Any, schema: Any, batches: Iterator[Any], file_rows: int, mode: str) -> Any:
    return lance.write_dataset(
        pa.RecordBatchReader.from_batches(schema, batches),
        target,
        mode=mode,
        max_rows_per_file=file_rows,
        data_storage_version=FILE_FORMAT,
        storage_options=OPTIONS,
        session=SESSION,
    )


def _survey(dataset: Any) -> tuple[Array, Array, Array, Array]:
    """For each entry in scan order: its number, sequence number and width, and whether it is current."""
    table = dataset.to_table(["entry", "sequence", "width"])
    entries, sequence, widths = (column.to_numpy() for column in table.columns)
    order = np.lexsort((entries, sequence))
    is_current = np.empty(len(order), np.bool_)
    is_current[order] = np.append(np.diff(sequence[order]) != 0, True)
    return entries, sequence, widths, is_current


def _arrow_type(array: Array) -> Any:
    return pa.large_string() if array.dtype == TEXT else pa.from_numpy_dtype(array.dtype)


def _count_entries(commit: Commit) -> int:
    return 1 + (commit.definition is not None) + len(commit.deleted) + sum(map(len, commit.written))


def _entries(schema: Any, commit: Commit, first_entry: int) -> Iterator[Any]:
    def batch(sequence: Array, width: int, **columns: Any) -> Any:
        nonlocal first_entry
        count = len(sequence)
        columns |= {
            "entry": np.arange(count) + first_entry,
            "sequence": sequence,
            "width": np.full(count, width),
        }
        first_entry += count
        arrays = [
            pa.array(columns[f.name], f.type) if f.name in columns else pa.nulls(count, f.type)
            for f in schema
        ]
        return pa.record_batch(arrays, schema=schema)

    for records in commit.written:
        step = max(1, _BATCH_BYTES // (records.values[0].nbytes + 32))
        for start in range(0, len(records), step):
            part = records[start : start + step]
            buffers = [
                None,
                pa.py_buffer(np.arange(len(part) + 1) * part.values[0].nbytes),
                pa.py_buffer(part.values.reshape(-1)),
            ]
            cells = pa.Array.from_buffers(pa.large_binary(), len(part), buffers)
            columns = {f"column_{i}": column for i, column in enumerate(part.columns)}
            yield batch(part.sequence, part.values.itemsize, id=part.ids, values=cells, **columns)
    if len(commit.deleted):
        yield batch(commit.deleted, 0)
    texts = {-1 - commit.version: commit.note} | (
        {_DEFINITION: commit.definition} if commit.definition else {}
    )
    yield batch(np.array(list(texts)), 0, json=[json.dumps(text) for text in texts.values()])


def _matrix(cells: Any, like: Array) -> Array:
    _, offsets, content = cells.buffers()
    first, last = np.frombuffer(offsets, np.int64)[
        [cells.offset, cells.offset + len(cells)]
    ].tolist()
    return np.frombuffer(content[first:last], like.dtype).reshape(len(cells), like.shape[1])
