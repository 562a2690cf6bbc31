"""One model's data: a Lance dataset to which each commit appends entries.

An entry writes a row, deletes one, or holds JSON. Of the entries with one sequence number, the last
counts. So a write never touches older files, and costs the same whatever the model's size.
"""

import json
import threading
from dataclasses import replace
from datetime import timedelta
from typing import Any, Self

import lance
import numpy as np
import pyarrow as pa

from nearvote_client.errors import UnavailableError
from nearvote_client.wire import Array

from . import entries
from .entries import DEFINITION, FILE_BYTES, Headers
from .lance_io import FILE_FORMAT, OPTIONS, SESSION, writing
from .records import Commit, LogPoint, Records, Stored

_FILES_PER_STEP = 2
"""How many large files one step of compaction rewrites."""


class ModelLog:
    """An open log. Appends may run beside compaction. See entries.py for its columns."""

    def __init__(self, uri: str, dataset: Any, next_entry: int = 0) -> None:
        self._uri = uri
        self._dataset = dataset
        self._next_entry = next_entry
        self._file_rows = int(dataset.schema.metadata[b"file_rows"])
        self._append_lock = threading.Lock()
        self._compaction_lock = threading.Lock()
        self._may_append = True

    @classmethod
    def create(cls, uri: str, first: Commit) -> Self:
        """Write a new log. Its first commit must have rows, which give it its columns."""
        schema = entries.schema_for(first.written[0])
        with writing():
            dataset = _write(uri, schema, first, first_entry=0, mode="create")
        return cls(uri, dataset, entries.count_entries(first))

    @classmethod
    def open(cls, uri: str) -> Self:
        """Open a log. Call `read` before `append` or `point`, for that finds where it ends."""
        return cls(uri, lance.dataset(uri, storage_options=OPTIONS, session=SESSION))

    def append(self, commit: Commit) -> None:
        """Write a commit. When this returns it is on disk, and when this raises it is not."""
        with self._append_lock, writing():
            if not self._may_append:
                raise UnavailableError(
                    "the storage failed during an earlier write; restart the server"
                )
            first_entry = self._next_entry
            schema = self._dataset.schema
            try:
                self._dataset = _write(self._dataset, schema, commit, first_entry, mode="append")
            except Exception:
                # It may have failed after its commit point. If that cannot be told, write no more.
                self._may_append = False
                self._dataset.checkout_latest()
                has_landed = self._dataset.count_rows(f"entry = {first_entry}")
                self._may_append = True
                if not has_landed:
                    raise
            self._next_entry += entries.count_entries(commit)

    def point(self) -> LogPoint:
        """Return where the model's present version can be read."""
        return LogPoint(self._uri, self._next_entry, self._compaction_lock)

    def read(self, with_values: bool = True) -> Stored:
        """Return the whole model. Without values, the matrices of its rows have no columns."""
        headers = Headers.read(self._dataset)
        self._next_entry = int(headers.entry.max()) + 1
        documents, parts = self._read_all_but_values(headers)
        if with_values:
            parts = [self._with_values(part) for part in parts]
        definition = documents.pop(DEFINITION)
        notes = {entries.note_version(sequence): note for sequence, note in documents.items()}
        return Stored(definition, dict(sorted(notes.items())), parts)

    def _read_all_but_values(self, headers: Headers) -> tuple[dict[int, Any], list[Records]]:
        """Return the current JSON by sequence number, and the live rows of each width."""
        names = self._dataset.schema.names
        row_columns = names[names.index("id") :]
        table = self._dataset.to_table(["json", *row_columns])

        with_json = np.flatnonzero(headers.is_current & (headers.sequence < 0))
        sequences = headers.sequence[with_json].tolist()
        texts = table["json"].take(with_json).to_pylist()
        documents = dict(zip(sequences, map(json.loads, texts), strict=True))

        parts = []
        is_live_row = headers.is_current & (headers.width > 0)
        for width in np.unique(headers.width[is_live_row]).tolist():
            places = np.flatnonzero(is_live_row & (headers.width == width))
            places = places[np.argsort(headers.sequence[places])]
            ids, *columns = (table[name].take(places).to_numpy() for name in row_columns)
            no_values = np.empty((len(places), 0), f"<f{width}")
            parts.append(Records(headers.sequence[places], ids, no_values, columns))
        return documents, parts

    def _with_values(self, rows: Records) -> Records:
        values, _ = self.read_values(rows.sequence, rows.values.itemsize, self._next_entry)
        return replace(rows, values=values)

    def read_values(self, sequence: Array, width: int, next_entry: int) -> tuple[Array, Array]:
        """Read the values that some rows had before the entry `next_entry`.

        `sequence` (n_rows,) must rise, and each value has `width` bytes. Return the values
        (n_rows, n_values), and a mask (n_rows,) of the rows that were found. Each row is read
        straight into its place, so little more than the result is ever in memory.
        """
        n_values = int(self._dataset.schema.metadata[b"n_values"])
        values = np.empty((len(sequence), n_values), f"<f{width}")
        latest_entries = np.full(len(sequence), -1)
        condition = (
            f"sequence BETWEEN {sequence[0]} AND {sequence[-1]}"
            f" AND width = {width} AND entry < {next_entry}"
        )
        batches = self._dataset.to_batches(
            ["entry", "sequence", "values"],
            filter=condition,
            batch_size=self._file_rows // 8,
            batch_readahead=2,
            fragment_readahead=1,
            io_buffer_size=FILE_BYTES,
        )
        for batch in batches:
            batch_entries = batch["entry"].to_numpy()
            batch_sequence = batch["sequence"].to_numpy()
            places = np.searchsorted(sequence, batch_sequence)
            is_wanted = sequence[places] == batch_sequence
            # A scan is not in order of entry, so a row's older entry may come after a newer one.
            np.maximum.at(latest_entries, places[is_wanted], batch_entries[is_wanted])
            is_wanted &= latest_entries[places] == batch_entries
            cells = batch["values"] if is_wanted.all() else batch["values"].filter(is_wanted)
            if len(cells) and values.size:
                values[places[is_wanted]] = entries.as_matrix(cells, values.dtype, n_values)
        return values, latest_entries >= 0

    def mark_obsolete(self, oldest_note: int) -> None:
        """Hide the entries that no longer count, for `compact` to remove.

        The notes of the version `oldest_note` and later are kept.
        """
        with writing():
            dataset = self._separate_handle()
            headers = Headers.read(dataset)
            is_row = headers.width > 0
            is_definition = headers.sequence == DEFINITION
            is_recent_note = headers.sequence <= entries.note_sequence(oldest_note)
            is_needed = headers.is_current & (is_row | is_definition | is_recent_note)
            if not is_needed.all():
                obsolete = pa.table({"entry": headers.entry[~is_needed]})
                dataset.merge_insert("entry").when_matched_delete().execute(obsolete)

    def compact(self, rewrite_holes: bool) -> bool:
        """Take one bounded step of compaction, beside the writers.

        It rewrites the small files, and with `rewrite_holes` a few large ones that have hidden
        entries. Return whether any such large files are left.
        """
        with self._compaction_lock, writing():
            dataset = self._separate_handle()
            files = [fragment.metadata for fragment in dataset.get_fragments()]
            large_with_holes = [
                file.id
                for file in files
                if file.deletion_file and file.physical_rows > self._file_rows // 8
            ]
            left_alone = large_with_holes[_FILES_PER_STEP:] if rewrite_holes else large_with_holes
            dataset.optimize.compact_files(
                target_rows_per_fragment=self._file_rows // 2,
                materialize_deletions_threshold=0.0,
                excluded_fragment_ids=left_alone,
                num_threads=1,
                batch_size=self._file_rows // 8,
            )
            with self._append_lock:  # An append's new files would look like leftovers.
                self._dataset.checkout_latest()
                self._dataset.cleanup_old_versions(timedelta(0), delete_unverified=True)
        return bool(left_alone)

    def _separate_handle(self) -> Any:
        """Return the latest version as a dataset that can be changed while appends go on."""
        with self._append_lock:
            return self._dataset.checkout_version(self._dataset.latest_version)


def _write(target: Any, schema: Any, commit: Commit, first_entry: int, mode: str) -> Any:
    """Write a commit to `target`, which is a dataset or a URI, and return the new dataset."""
    batches = entries.as_batches(schema, commit, first_entry)
    return lance.write_dataset(
        pa.RecordBatchReader.from_batches(schema, batches),
        target,
        mode=mode,
        max_rows_per_file=int(schema.metadata[b"file_rows"]),
        data_storage_version=FILE_FORMAT,
        storage_options=OPTIONS,
        session=SESSION,
    )
