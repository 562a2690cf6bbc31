"""One process at a time owns a data directory."""

import json
import logging
import tempfile
import threading
import time
import uuid
from pathlib import Path
from typing import Any

import filelock

from nearvote_client.errors import UnavailableError

_LEASE = "owner.json"
_RENEW_SECONDS = 5
_LEASE_SECONDS = 20

_log = logging.getLogger("nearvote.storage")


def _in_use(location: str, detail: str = "") -> UnavailableError:
    return UnavailableError(
        f"{location} is in use{detail}. If a server has it, connect to that server with"
        ' --server HOST:PORT, or Client("HOST:PORT") in Python. If an earlier nearvote.open() has'
        " it, close() that client first"
    )


class DirectoryLock:
    """Ownership of a local directory. The system releases it however the process ends."""

    def __init__(self, directory: Path) -> None:
        self._lock = filelock.FileLock(directory / "lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise _in_use(str(directory)) from None

    def check(self) -> None:
        """Do nothing, since a lock cannot be lost."""

    def release(self) -> None:
        self._lock.release()


class Lease:
    """Ownership in an object store. That has no locks, so the owner keeps renewing a small object.

    `files` is a Lance file session on the `location`.
    """

    def __init__(self, files: Any, location: str) -> None:
        self._files = files
        self._location = location
        self._name = uuid.uuid4().hex
        self._held_until = 0.0
        self._released = threading.Event()
        if self._read()["expires"] > time.time():
            raise _in_use(location, f", or was less than {_LEASE_SECONDS} seconds ago")
        self._write()
        time.sleep(0.5)  # Of two that started together, the later write stands.
        if not self._is_ours():
            raise _in_use(location)
        self._renewer = threading.Thread(
            target=self._keep_renewing, name="nearvote-lease", daemon=True
        )
        self._renewer.start()

    def check(self) -> None:
        """Raise an error if the lease has been lost, or could be before a write lands."""
        if time.time() > self._held_until:
            raise UnavailableError(
                f"this server's lease on {self._location} has lapsed, so it cannot write"
            )

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        if self._is_ours():
            self._files.delete_file(_LEASE)

    def _is_ours(self) -> bool:
        return bool(self._read()["owner"] == self._name)

    def _read(self) -> dict[str, Any]:
        if not self._files.contains(_LEASE):
            return {"owner": None, "expires": 0}
        content = self._files.read_range(_LEASE, 0, self._files.size(_LEASE))
        return dict(json.loads(content))

    def _write(self) -> None:
        expires = time.time() + _LEASE_SECONDS
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, _LEASE)
            path.write_text(json.dumps({"owner": self._name, "expires": expires}))
            self._files.upload_file(path, _LEASE)
        self._held_until = expires - _RENEW_SECONDS

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_SECONDS):
            try:
                if not self._is_ours():
                    self._held_until = 0.0
                    return
                self._write()
            except Exception:
                _log.exception("the lease on %s could not be renewed", self._location)
