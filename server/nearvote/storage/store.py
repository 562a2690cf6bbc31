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
_LOG_PATH = re.compile(r"models/([0-9a-f]{32})\.lance(/[^/]+/[^/]+)?$")
"""The folder of a log, or a file in it. The first group is the log's key."""

_log = logging.getLogger("nearvote.storage")


class Store:
    """An open data directory, which is a local path or the URI of an object store.

    This process owns it until `close`.
    """

    def __init__(self, location: str) -> None:
        location = location.removeprefix("file://")
        self.folder: Path | None = None
        """The directory, if it is local."""
        if "://" in location:
            self._root = location.rstrip("/")
        else:
            self.folder = Path(location).expanduser().resolve()
            self._root = str(self.folder)
        self._catalogue_uri = f"{self._root}/{_CATALOGUE}"
        try:
            if self.folder is not None:
                self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._files = LanceFileSession(self._root, OPTIONS)
            self.owner = self._take_ownership()
        except (OSError, ValueError) as error:
            raise UnavailableError(f"cannot use {self._root} for data: {error}") from error
        self.models: dict[str, str] = {}
        """The key of each model's log, by the model's name."""
        self.requests: dict[str, float] = {}
        """When each recent fit and drop was made, by request id."""
        try:
            self._recover()
        except BaseException:
            self.close()
            raise

    def _take_ownership(self) -> DirectoryLock | Lease:
        if self.folder is None:
            return Lease(self._files, self._root)
        return DirectoryLock(self.folder)

    def _recover(self) -> None:
        """Read the catalogue or start one, and remove the logs that it does not name."""
        keys = self._keys_on_disk()
        has_catalogue = any(path.endswith(".manifest") for path in self._files.list(_CATALOGUE))
        if has_catalogue:
            self._load_catalogue()
        elif keys:
            raise DamagedModelError(
                f"{self._root} has models but no {_CATALOGUE}; restore that from a backup"
            )
        else:
            self.save({}, {})
        for key in keys:
            self.discard(key)

    def _keys_on_disk(self) -> set[str]:
        if self.folder is None:
            paths = self._files.list("models")
        else:
            # Lance's own listing leaves out the temporary files of an interrupted local write.
            paths = [str(path) for path in self.folder.glob("models/*")]
        matches = (_LOG_PATH.search(path) for path in paths)
        return {match[1] for match in matches if match}

    def _load_catalogue(self) -> None:
        """Set `models` and `requests` to what is on disk. If this fails, neither changes."""
        try:
            dataset = lance.dataset(self._catalogue_uri, storage_options=OPTIONS)
            (row,) = dataset.to_table().to_pylist()
            if row["format"] <= FORMAT_VERSION:
                models = json.loads(row["models"])
                requests = json.loads(row["requests"])
                self.models = models
                self.requests = requests
                return
        except Exception as error:
            raise DamagedModelError(f"{self._catalogue_uri} cannot be read: {error}") from error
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
        # Until it is known which catalogue is on disk, no log that either names may be discarded.
        protected_keys = (*self.models.values(), *models.values())
        self.models = {key: key for key in protected_keys}
        with writing():
            try:
                dataset = lance.write_dataset(
                    pa.Table.from_pylist([row]),
                    self._catalogue_uri,
                    mode="overwrite",
                    data_storage_version=FILE_FORMAT,
                    storage_options=OPTIONS,
                )
            except Exception:
                # The write may have failed after its commit point, and then it stands.
                self._load_catalogue()
                if self.models == models and self.requests == requests:
                    return
                raise
        self.models = models
        self.requests = requests
        try:
            dataset.cleanup_old_versions(timedelta(0), delete_unverified=True)
        except Exception:
            _log.exception("old catalogues could not be removed")

    def create_log(self, first: Commit) -> tuple[str, ModelLog]:
        """Write a new log, and return its key with it. No model has it until `save` names it."""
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
        """Remove a log, unless the catalogue names it. If this fails, the next start does it."""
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
