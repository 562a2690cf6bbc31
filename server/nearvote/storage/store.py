"""A data directory: a catalogue, and a log for each model.

A log's name is random, so a model's name never reaches a path. A model exists once the catalogue
names its log; a log that it does not name is left over from a fit or a drop, and is removed.
"""

import json
import logging
import re
import shutil
import uuid
from datetime import timedelta
from pathlib import Path
from typing import Any

import lance
import pyarrow as pa
from lance.file import LanceFileSession

from nearvote_client.errors import DamagedModelError, InvalidInputError, UnavailableError

from .lance_io import FILE_FORMAT, OPTIONS, writing
from .log import ModelLog
from .ownership import DirectoryLock, Lease
from .records import Commit

FORMAT_VERSION = 1
_CATALOGUE = "catalogue.lance"

_log = logging.getLogger("nearvote.storage")


class Store:
    def __init__(self, location: str) -> None:
        location = location.removeprefix("file://")
        self.folder = None if "://" in location else Path(location).expanduser().resolve()
        self._root = location.rstrip("/") if self.folder is None else str(self.folder)
        try:
            if self.folder is not None:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._files = LanceFileSession(self._root, OPTIONS)
            self.owner = (
                Lease(self._files, self._root)
                if self.folder is None
                else DirectoryLock(self.folder)
            )
        except (OSError, ValueError) as error:
            raise UnavailableError(f"cannot use {self._root} for data: {error}") from error
        self.models: dict[str, str] = {}
        """The key of each model's log."""
        self.requests: dict[str, float] = {}
        """When each recent fit and drop was made, by request id."""
        try:
            self._recover()
        except BaseException:
            self.close()
            raise

    def _recover(self) -> None:
        # Lance's own listing leaves out the temporary files of an interrupted local write.
        paths = (
            self._files.list("models")
            if self.folder is None
            else map(str, self.folder.glob("models/*"))
        )
        found = (re.search(r"models/([0-9a-f]{32})\.lance(/[^/]+/[^/]+)?$", path) for path in paths)
        keys = {match[1] for match in found if match}
        if any(path.endswith(".manifest") for path in self._files.list(_CATALOGUE)):
            self.models, self.requests = self._read_catalogue()
        elif keys:
            raise DamagedModelError(
                f"{self._root} has models but no {_CATALOGUE}; restore that from a backup"
            )
        else:
            self.save({}, {})
        for key in keys:
            self.discard(key)

    def _read_catalogue(self) -> tuple[dict[str, str], dict[str, float]]:
        try:
            (row,) = (
                lance.dataset(f"{self._root}/{_CATALOGUE}", storage_options=OPTIONS)
                .to_table()
                .to_pylist()
            )
            if row["format"] <= FORMAT_VERSION:
                return json.loads(row["models"]), json.loads(row["requests"])
        except Exception as error:
            raise DamagedModelError(f"{self._root}/{_CATALOGUE} cannot be read: {error}") from error
        raise InvalidInputError(
            f"{self._root} has format {row['format']}, and this version of nearvote reads up to"
            f" {FORMAT_VERSION}; upgrade nearvote"
        )

    def save(self, models: dict[str, str], requests: dict[str, float]) -> None:
        """Replace the catalogue, in one atomic step."""
        self.owner.check()
        row = {
            "format": FORMAT_VERSION,
            "models": json.dumps(models),
            "requests": json.dumps(requests),
        }
        options: dict[str, Any] = {"data_storage_version": FILE_FORMAT, "storage_options": OPTIONS}
        uri, before = f"{self._root}/{_CATALOGUE}", self.models
        # Until it is known which catalogue is on disk, no log that either names may be discarded.
        self.models = {key: key for key in (*before.values(), *models.values())}
        with writing():
            try:
                dataset = lance.write_dataset(
                    pa.Table.from_pylist([row]), uri, mode="overwrite", **options
                )
            except Exception:
                self.models, self.requests = self._read_catalogue()
                if (self.models, self.requests) != (models, requests):
                    raise
                return
        self.models, self.requests = models, requests
        try:
            dataset.cleanup_old_versions(timedelta(0), delete_unverified=True)
        except Exception:
            _log.exception("old catalogues could not be removed")

    def create_log(self, first: Commit) -> tuple[str, ModelLog]:
        self.owner.check()
        key = uuid.uuid4().hex
        try:
            return key, ModelLog.create(self.uri_of(key), first)
        except BaseException:
            self.discard(key)
            raise

    def open_log(self, key: str) -> ModelLog:
        return ModelLog.open(self.uri_of(key))

    def discard(self, key: str) -> None:
        """Remove a log, unless the catalogue names it. If this fails, the next start tries again."""
        if key in self.models.values():
            return
        if self.folder is not None:
            shutil.rmtree(self.uri_of(key), ignore_errors=True)
            return
        try:
            for path in self._files.list(f"models/{key}.lance"):
                self._files.delete_file(path)
        except Exception:
            _log.exception("%s could not be removed", self.uri_of(key))

    def close(self) -> None:
        self.owner.release()

    def uri_of(self, key: str) -> str:
        return f"{self._root}/models/{key}.lance"
