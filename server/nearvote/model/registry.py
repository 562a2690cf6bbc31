"""The models by name, and the background work on them."""

import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nearvote_client.errors import (
    DamagedModelError,
    InvalidInputError,
    ModelExistsError,
    ModelNotFoundError,
    NearvoteError,
    ResourceError,
    UnavailableError,
)

from ..snapshot.definition import FitConfig
from ..snapshot.segment import SegmentBuilder
from ..snapshot.snapshot import Search
from ..snapshot.upload import Upload
from .compaction import LogCompactor
from .model import Model
from .receipts import REMEMBERED_SECONDS, check_request_id

if TYPE_CHECKING:
    from ..storage.store import Store

_NAME = re.compile(r"[^\W_][\w.-]{0,127}")
_POLL_SECONDS, _RETRY_SECONDS, _CLOSING_SECONDS = 0.05, 10.0, 10.0
_MOST_REQUESTS = 10_000

_log = logging.getLogger("nearvote.models")


@dataclass(frozen=True)
class _Entry:
    model: Model | NearvoteError
    """The error, if the model could not be loaded."""
    log: LogCompactor | None


class Registry:
    def __init__(
        self,
        builder: SegmentBuilder,
        store: "Store | None" = None,
        wanted: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """Loads the stored models. One that is not `wanted` stays on disk, and can only be dropped or replaced."""
        self.builder, self.budget, self.backend = builder, builder.budget, builder.backend
        self.is_durable, self._store = store is not None, store
        self._lock = threading.Lock()
        self._requests = dict(store.requests) if store else {}
        self._entries = (
            {name: self._load(name, key, wanted(name)) for name, key in store.models.items()}
            if store
            else {}
        )
        self._closing = threading.Event()
        self._workers = [
            threading.Thread(
                target=self._keep_doing, args=(job,), name="nearvote-upkeep", daemon=True
            )
            for job in (_merge, _compact)
        ]
        for worker in self._workers:
            worker.start()

    def _load(self, name: str, key: str, is_wanted: bool) -> _Entry:
        assert self._store is not None
        error: NearvoteError = ModelNotFoundError(f"the model {name!r} is not loaded")
        try:
            if is_wanted:
                log = self._store.open_log(key)
                model, kept = Model.restore(log, self.builder), LogCompactor(self._store, key, log)
                model.save = kept.save
                _log.info("loaded %s: %d rows", name, model.snapshot.n_rows)
                return _Entry(model, kept)
        except (ResourceError, MemoryError) as cause:
            error = ResourceError(f"the model {name!r} does not fit in memory: {cause}")
            _log.error("%s", error)
        except UnavailableError:
            raise  # The cluster is at fault, not the model.
        except Exception as cause:
            error = DamagedModelError(
                f"the model {name!r} is damaged (models/{key}.lance): {cause}"
            )
            _log.error("%s", error)
        return _Entry(error, LogCompactor(self._store, key))

    def get(self, name: str) -> Model:
        model = self._entry(name).model
        if isinstance(model, NearvoteError):
            raise type(model)(str(model))
        return model

    def _entry(self, name: str) -> _Entry:
        if (entry := self._entries.get(name)) is None:
            raise ModelNotFoundError(f"there is no model named {name[:128]!r}")
        return entry

    def all(self) -> dict[str, Model | NearvoteError]:
        return {name: entry.model for name, entry in sorted(self._entries.items())}

    def admit_fit(self, name: str, request_id: str, replace: bool) -> bool:
        """False if this fit has been made already. Raises if it cannot be made."""
        check_request_id(request_id)
        if not _NAME.fullmatch(name):
            raise InvalidInputError(
                f"{name[:128]!r} cannot name a model: use 1 to 128 letters, digits, '_', '-' and '.',"
                " starting with a letter or a digit"
            )
        if request_id in self._requests:
            return False
        if name in self._entries and not replace:
            raise ModelExistsError(
                f"there is a model named {name!r} already; ask to replace it, or drop it"
            )
        return True

    def fit(
        self,
        name: str,
        upload: Upload,
        config: FitConfig,
        request_id: str,
        replace: bool,
        search: Search,
    ) -> Model:
        log = LogCompactor(self._store) if self._store else None
        try:
            model = Model.fit(
                upload, config, self.builder, log.save if log else lambda _: None, search
            )
            with self._lock:
                if not self.admit_fit(name, request_id, replace):
                    return self.get(name)
                old = self._entries.get(name)
                self._publish(self._entries | {name: _Entry(model, log)}, request_id)
            log = None
        finally:
            if log:
                log.discard()
        _retire(old)
        _log.info("fitted %s: %d rows", name, model.snapshot.n_rows)
        return model

    def adopt(self, name: str, model: Model) -> None:
        """Serve a model that is kept elsewhere."""
        self._entries = self._entries | {name: _Entry(model, None)}

    def drop(self, name: str, request_id: str = "") -> None:
        check_request_id(request_id)
        with self._lock:
            if request_id in self._requests:
                return
            old = self._entry(name)
            self._publish(
                {other: entry for other, entry in self._entries.items() if other != name},
                request_id,
            )
        _retire(old)
        _log.info("dropped %s", name)

    def _publish(self, entries: dict[str, _Entry], request_id: str) -> None:
        now, recent = time.time(), list(self._requests.items())[-_MOST_REQUESTS:]
        requests = {
            r: made
            for r, made in (*recent, (request_id, now))
            if r and made > now - REMEMBERED_SECONDS
        }
        if self._store:
            self._store.save(
                {name: entry.log.key for name, entry in entries.items() if entry.log}, requests
            )
        self._entries, self._requests = entries, requests

    def _keep_doing(self, job: Callable[[_Entry], object]) -> None:
        resting_until: dict[str, float] = {}
        while not self._closing.wait(_POLL_SECONDS):
            for name in list(self._entries):
                try:
                    if time.monotonic() >= resting_until.get(name, 0) and name in self._entries:
                        job(self._entries[name])
                except Exception as error:
                    _log.warning("background work on %s is put off: %s", name, str(error))
                    resting_until[name] = time.monotonic() + _RETRY_SECONDS

    def close(self) -> None:
        """Finish compacting, for a bounded time, and give up the data directory."""
        self._closing.set()
        for worker in self._workers:
            worker.join()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for name, entry in self._entries.items():
            if isinstance(entry.model, Model):
                entry.model.retire()
            try:
                while time.monotonic() < deadline and _compact(entry, hurry=True):
                    pass
            except NearvoteError as error:
                _log.warning("%s was not compacted: %s", name, error)
        self.builder.close()
        if self._store:
            self._store.close()


def _merge(entry: _Entry) -> None:
    if isinstance(entry.model, Model):
        entry.model.merge_segments()


def _compact(entry: _Entry, hurry: bool = False) -> bool:
    if entry.log is None or not isinstance(entry.model, Model):
        return False
    return entry.log.step(entry.model.receipts.oldest_version, hurry)


def _retire(entry: _Entry | None) -> None:
    if entry and isinstance(entry.model, Model):
        entry.model.retire()
    if entry and entry.log:
        entry.log.discard()
