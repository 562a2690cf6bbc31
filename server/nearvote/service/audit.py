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
from nearvote_client.wire import Array

from ..query.request import Options, Request, Result
from ..snapshot.snapshot import Snapshot


class AuditLog:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._append(b"")

    @staticmethod
    def widened(question: Request) -> Request:
        """Asking also for what a record needs."""
        return replace(
            question, options=replace(question.options, with_neighbors=True, with_query_values=True)
        )

    def record(
        self, name: str, snapshot: Snapshot, question: Request, answers: Result, first_row: int
    ) -> None:
        """Also takes out of the answers what the caller did not ask for."""
        common = {
            "time": datetime.datetime.now(datetime.UTC).isoformat(),
            "model": name,
            "fit_id": snapshot.definition.fit_id,
            "version": snapshot.version,
            "settings": vars(snapshot.definition.settings) | question.options.overrides,
        }
        tables = {
            "query": answers.tables["query_values"],
            "prediction": answers.tables["predictions"],
        }
        listed = {
            key: {column: _listed(array) for column, array in table.items()}
            for key, table in tables.items()
        }
        ids, distances, lines = (
            answers.arrays["ids"].tolist(),
            _listed(answers.arrays["distances"]),
            [],
        )
        for row in range(answers.n_rows):
            record: dict[str, Any] = common | {"row": first_row + row}
            record |= {
                key: {column: cells[row] for column, cells in table.items()}
                for key, table in listed.items()
            }
            record["neighbors"] = [
                {"id": i, "distance": d}
                for i, d in zip(ids[row], distances[row], strict=True)
                if d is not None
            ]
            if row in answers.errors:
                record |= {"prediction": None, "error": answers.errors[row].reason}
            lines.append(json.dumps(record, default=str) + "\n")
        self._append("".join(lines).encode())
        _narrow(answers, question.options)

    def _append(self, lines: bytes) -> None:
        """Opened each time, so that the file can be rotated by renaming it."""
        try:
            with (
                self._lock,
                open(
                    os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab", 0
                ) as file,
            ):
                size = file.seek(0, os.SEEK_END)
                if file.write(lines) != len(lines):
                    file.truncate(size)  # Half a line would spoil the next.
                    raise OSError(0, "the disk is full")
        except OSError as error:
            raise UnavailableError(f"the audit log cannot be written: {error.strerror}") from None


def _listed(array: Array) -> list[Any]:
    """JSON has no NaN or infinity."""
    cells: list[Any] = (
        np.where(np.isfinite(array), array, np.array(None)) if array.dtype.kind == "f" else array
    ).tolist()
    return cells


def _narrow(answers: Result, options: Options) -> None:
    if not options.with_query_values:
        del answers.tables["query_values"]
    if not options.with_neighbors:
        del answers.arrays["ids"], answers.arrays["distances"]
