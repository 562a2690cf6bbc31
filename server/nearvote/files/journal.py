"""The finished parts of a scoring job, kept in a hidden folder beside the output until it ends."""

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
    """The parts that one job has finished, in this run and in earlier ones.

    `job` describes, as JSON, all that the output depends on. Earlier parts count only if they were
    made for an equal one. If it is None the job cannot be resumed, and no parts are kept.
    """

    def __init__(self, output: Path, job: object) -> None:
        self._output = output
        self._is_resumable = job is not None
        self._folder = output.with_name(f".{output.name}.unfinished")
        self._folder.mkdir(0o700, exist_ok=True)
        self._lock = filelock.FileLock(self._folder / "lock")
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InvalidInputError(f"another job is writing {output}") from None
        self._discard_other_jobs_parts(json.dumps(job).encode())
        self.n_parts = 0
        while self._part_path(self.n_parts).exists():
            self.n_parts += 1
        self.partial_output = self._folder / "output"
        """Where to write the output, for `publish` to move into place."""

    def _discard_other_jobs_parts(self, description: bytes) -> None:
        path = self._folder / "job.json"
        if self._is_resumable and path.exists() and path.read_bytes() == description:
            return
        for part in self._folder.glob("*.arrow"):
            part.unlink()
        path.write_bytes(description)

    def _part_path(self, number: int) -> Path:
        return self._folder / f"{number}.arrow"

    def earlier_parts(self) -> Iterator[Any]:
        """Yield the parts that are kept, as Arrow tables."""
        for number in range(self.n_parts):
            content = self._part_path(number).read_bytes()
            yield pa.ipc.open_stream(content).read_all()

    def add(self, table: Any) -> None:
        """Keep the next part. After a crash it is either whole or absent."""
        if not self._is_resumable:
            return
        pending = self._folder / "pending"
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with pending.open("wb") as file:
            with pa.ipc.new_stream(file, table.schema, options=options) as writer:
                writer.write_table(table)
            file.flush()
            os.fsync(file.fileno())
        pending.replace(self._part_path(self.n_parts))
        self.n_parts += 1

    def publish(self) -> None:
        """Move the whole output into place. It takes the permissions of a file that it replaces."""
        if self._output.exists():
            shutil.copymode(self._output, self.partial_output)
        self.partial_output.replace(self._output)

    def close(self, keep_parts: bool) -> None:
        """Let another job take over, and remove the folder unless there are parts to keep."""
        self.partial_output.unlink(missing_ok=True)
        if not (keep_parts and self.n_parts):
            shutil.rmtree(self._folder)
        self._lock.release()
