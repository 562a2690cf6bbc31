"""The audit log: a line of JSON for each decision, written before its answer is sent."""

import datetime
import json
import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nearvote_client.errors import UnavailableError
from nearvote_client.wire import Array, Table

from ..query.request import Options, Request, Result


def with_evidence(request: Request) -> Request:
    """Return a request that also asks for what an audit record needs."""
    options = replace(request.options, with_neighbors=True, with_query_values=True)
    return replace(request, options=options)


def remove_evidence(result: Result, options: Options) -> None:
    """Take out of a result what only `with_evidence` asked for."""
    if not options.with_query_values:
        del result.tables["query_values"]
    if not options.with_neighbors:
        del result.arrays["ids"]
        del result.arrays["distances"]


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._append(b"")

    def record(self, model_name: str, request: Request, result: Result, first_row: int) -> None:
        """Append a line for each row of a result that has its evidence, or raise."""
        common = {
            "time": datetime.datetime.now(datetime.UTC).isoformat(),
            "model": model_name,
            "fit_id": request.snapshot.definition.fit_id,
            "version": request.snapshot.version,
            "settings": vars(request.settings),
        }
        queries = _records(result.tables["query_values"])
        predictions = _records(result.tables["predictions"])
        ids = result.arrays["ids"].tolist()
        distances = _listed(result.arrays["distances"])
        lines = []
        for row in range(result.n_rows):
            neighbors = [
                {"id": neighbor, "distance": distance}
                for neighbor, distance in zip(ids[row], distances[row], strict=True)
                if distance is not None
            ]
            record: dict[str, Any] = common | {
                "row": first_row + row,
                "query": queries[row],
                "prediction": predictions[row],
                "neighbors": neighbors,
            }
            if row in result.errors:
                record |= {"prediction": None, "error": result.errors[row].reason}
            lines.append(json.dumps(record, default=str) + "\n")
        self._append("".join(lines).encode())

    def _append(self, lines: bytes) -> None:
        """Write whole lines. The file is opened each time, so that renaming it rotates it."""
        try:
            with self._lock, open(self._path, "ab", buffering=0, opener=_open_private) as file:
                size = file.seek(0, os.SEEK_END)
                if file.write(lines) != len(lines):
                    file.truncate(size)  # Half a line would spoil the next.
                    raise OSError(0, "the disk is full")
        except OSError as error:
            raise UnavailableError(f"the audit log cannot be written: {error.strerror}") from None


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _records(table: Table) -> list[dict[str, Any]]:
    rows = zip(*map(_listed, table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in rows]


def _listed(array: Array) -> list[Any]:
    """Return the array as lists, with None for NaN and infinity, which JSON lacks."""
    if array.dtype.kind == "f":
        array = np.where(np.isfinite(array), array, np.array(None))
    cells: list[Any] = array.tolist()
    return cells
