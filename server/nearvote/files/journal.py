"""The finished parts of a scoring job, kept in a hidden folder beside its output until that is whole."""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa

from nearvote_client.errors import InvalidInputError


class Journal:
    def __init__(self, output: Path, job: object) -> None:
        """Parts count only if they were made for an equal `job`, which is JSON. None equals nothing."""
        self._output, self._folder = output, output.with_name(f".{output.name}.unfinished")
        self._folder.mkdir(0o700, exist_ok=True)
        self._lock = filelock.FileLock(self._folder / "lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InvalidInputError(f"another job is writing {output}") from None
        described, self._is_kept = self._folder / "job.json", job is not None
        if not (
            self._is_kept
            and described.exists()
            and described.read_bytes() == json.dumps(job).encode()
        ):
            for path in self._folder.glob("*.arrow"):
                path.unlink()
            described.write_bytes(json.dumps(job).encode())
        self.n_parts = 0
        while self._part(self.n_parts).exists():
            self.n_parts += 1
        self.draft = self._folder / "draft"

    def _part(self, number: int) -> Path:
        return self._folder / f"{number}.arrow"

    def earlier_parts(self) -> Iterator[Any]:
        for number in range(self.n_parts):
            yield pa.ipc.open_stream(self._part(number).read_bytes()).read_all()

    def add(self, table: Any) -> None:
        if not self._is_kept:
            return
        with (pending := self._folder / "pending").open("wb") as file:
            with pa.ipc.new_stream(
                file, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
            ) as writer:
                writer.write_table(table)
            file.flush()
            os.fsync(file.fileno())
        pending.replace(self._part(self.n_parts))
        self.n_parts += 1

    def publish(self) -> None:
        if self._output.exists():
            shutil.copymode(self._output, self.draft)
        self.draft.replace(self._output)

    def close(self, keep: bool) -> None:
        self.draft.unlink(missing_ok=True)
        if not (keep and self.n_parts):
            shutil.rmtree(self._folder)
        self._lock.release()
