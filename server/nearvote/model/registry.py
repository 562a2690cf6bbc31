"""The models by name, and the threads that do their background work."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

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
from .compaction import LogCompactor, merge_segments
from .model import Model, Summary, save_nothing
from .receipts import REMEMBERED_SECONDS, check_request_id

if TYPE_CHECKING:
    from ..storage.store import Store

_NAME = re.compile(r"[^\W_][\w.-]{0,127}")
_POLL_SECONDS = 0.05
_RETRY_SECONDS = 10.0
_CLOSING_SECONDS = 10.0
_MOST_REQUESTS = 10_000

_log = logging.getLogger("nearvote.models")


@dataclass(frozen=True)
class _Entry:
    """With neither a model nor an error, it is a stored model that nobody has asked for yet."""

    log: LogCompactor | None
    model: Model | None = None
    error: NearvoteError | None = None
    """Why the model could not be loaded at the start."""


class Registry:
    """It owns its builder and its store, and closes them."""

    def __init__(
        self, builder: SegmentBuilder, store: "Store | None" = None, on_demand: bool = False
    ) -> None:
        """Load the stored models: all of them now, or `on_demand` each when it is first used."""
        self.builder = builder
        self.budget = builder.budget
        self.is_durable = store is not None
        self._store = store
        self._on_demand = on_demand
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._requests: dict[str, float] = {}
        """When each recent fit and drop was made, by request id."""
        self._entries: dict[str, _Entry] = {}
        """Readers take no lock, so this is replaced and never changed."""
        if store:
            self._requests = dict(store.requests)
            for name, key in store.models.items():
                entry = _Entry(LogCompactor(store, key))
                self._entries[name] = entry if on_demand else self._try_to_load(name, entry)
        self._workers = [
            threading.Thread(target=self._repeat, args=(job,), name="nearvote-upkeep", daemon=True)
            for job in (_merge, _compact)
        ]
        for worker in self._workers:
            worker.start()

    @classmethod
    def open(
        cls,
        data_dir: str | None,
        make_builder: Callable[[Path | None], SegmentBuilder],
        on_demand: bool = False,
    ) -> Self:
        """Take over a data directory, or with None keep the models in memory.

        `make_builder` is given the directory, if it is a local one.
        """
        with ExitStack() as on_failure:
            store = None
            if data_dir is not None:
                from ..storage.store import Store  # A server in memory runs without Lance.

                store = on_failure.enter_context(closing(Store(data_dir)))
            builder = make_builder(store.folder if store else None)
            on_failure.callback(builder.close)
            registry = cls(builder, store, on_demand)
            on_failure.pop_all()
        return registry

    def get(self, name: str) -> Model:
        """Return a model, loading it first if need be."""
        entry = self._entry(name)
        if entry.model:
            return entry.model
        if entry.error:
            raise type(entry.error)(str(entry.error))
        with self._lock:
            entry = self._entry(name)
            if not entry.model:
                self._require_open()
                self._entries = self._entries | {name: self._load(name, entry)}
            return self.get(name)

    def summaries(self) -> dict[str, Summary | NearvoteError]:
        """Describe every model, or give the reason why it cannot be read. This loads none."""
        summaries: dict[str, Summary | NearvoteError] = {}
        # The lock keeps a log from being dropped while it is read.
        with self._lock if self._on_demand else nullcontext():
            for name, entry in sorted(self._entries.items()):
                try:
                    summaries[name] = entry.error or self._summarise(name, entry)
                except (DamagedModelError, ResourceError) as error:
                    summaries[name] = error
        return summaries

    def _entry(self, name: str) -> _Entry:
        entry = self._entries.get(name)
        if entry is None:
            raise ModelNotFoundError(f"there is no model named {name[:128]!r}")
        return entry

    def _summarise(self, name: str, entry: _Entry) -> Summary:
        if entry.model:
            return entry.model.summary()
        assert self._store is not None
        assert entry.log is not None
        with _reading(name, entry.log.key):
            return Summary.read(self._store.open_log(entry.log.key), self.builder.backend.name)

    def _load(self, name: str, entry: _Entry) -> _Entry:
        assert self._store is not None
        assert entry.log is not None
        key = entry.log.key
        with _reading(name, key):
            log = self._store.open_log(key)
            model = Model.restore(log, self.builder)
        compactor = LogCompactor(self._store, key, log)
        model.save = compactor.save
        _log.info("loaded %s: %d rows", name, model.snapshot.n_rows)
        return _Entry(compactor, model)

    def _try_to_load(self, name: str, entry: _Entry) -> _Entry:
        """Load a model. If it cannot be loaded, the others must still be served."""
        try:
            return self._load(name, entry)
        except (DamagedModelError, ResourceError) as error:
            _log.error("%s", error)
            # A new error has no traceback, which would keep the rows that were read.
            return _Entry(entry.log, error=type(error)(str(error)))

    def admit_fit(self, name: str, request_id: str, replace: bool) -> bool:
        """Return False if this fit has been made already, and raise if it cannot be made."""
        check_request_id(request_id)
        if not _NAME.fullmatch(name):
            raise InvalidInputError(
                f"{name[:128]!r} cannot name a model: use 1 to 128 letters, digits,"
                " '_', '-' and '.', starting with a letter or a digit"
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
        """Make a model, and only then give it the name."""
        log = LogCompactor(self._store) if self._store else None
        with ExitStack() as unless_published:
            if log:
                unless_published.callback(log.discard)
            save = log.save if log else save_nothing
            model = Model.fit(upload, config, self.builder, save, search)
            with self._lock:
                if not self.admit_fit(name, request_id, replace):
                    return self.get(name)
                replaced = self._entries.get(name)
                self._publish(self._entries | {name: _Entry(log, model)}, request_id)
            unless_published.pop_all()
        if replaced:
            _retire(replaced)
        _log.info("fitted %s: %d rows", name, model.snapshot.n_rows)
        return model

    def adopt(self, name: str, model: Model) -> None:
        """Serve a model that is kept elsewhere."""
        self._entries = self._entries | {name: _Entry(None, model)}

    def drop(self, name: str, request_id: str = "") -> None:
        check_request_id(request_id)
        with self._lock:
            if request_id in self._requests:
                return
            dropped = self._entry(name)
            others = {other: entry for other, entry in self._entries.items() if other != name}
            self._publish(others, request_id)
        _retire(dropped)
        _log.info("dropped %s", name)

    def _publish(self, entries: dict[str, _Entry], request_id: str) -> None:
        """Save a new catalogue, and then serve it. The caller holds the lock."""
        self._require_open()
        now = time.time()
        latest = list(self._requests.items())[-_MOST_REQUESTS:]
        requests = {key: made for key, made in latest if made > now - REMEMBERED_SECONDS}
        if request_id:
            requests[request_id] = now
        if self._store:
            keys = {name: entry.log.key for name, entry in entries.items() if entry.log}
            self._store.save(keys, requests)
        self._entries = entries
        self._requests = requests

    def _require_open(self) -> None:
        if self._closing.is_set():
            raise UnavailableError("the models have been closed")

    def _repeat(self, job: Callable[[_Entry], object]) -> None:
        """Do a background job for each model in turn, until the registry closes."""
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
        with self._lock:
            self._closing.set()
        for worker in self._workers:
            worker.join()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for name, entry in self._entries.items():
            if entry.model:
                entry.model.retire()
            try:
                while time.monotonic() < deadline and _compact(entry, hurry=True):
                    pass
            except NearvoteError as error:
                _log.warning("%s was not compacted: %s", name, error)
        self._entries = {}
        self.builder.close()
        if self._store:
            self._store.close()


@contextmanager
def _reading(name: str, key: str) -> Iterator[None]:
    """Raise a failure to read a stored model as an error that names it."""
    try:
        yield
    except (ResourceError, MemoryError) as cause:
        raise ResourceError(f"the model {name!r} does not fit in memory: {cause}") from None
    except UnavailableError:
        raise  # The cluster is at fault, and not the model.
    except Exception as cause:
        message = f"the model {name!r} is damaged (models/{key}.lance): {cause}"
        raise DamagedModelError(message) from cause


def _merge(entry: _Entry) -> None:
    if entry.model:
        merge_segments(entry.model)


def _compact(entry: _Entry, hurry: bool = False) -> bool:
    if entry.log is None or entry.model is None:
        return False
    return entry.log.step(entry.model.receipts.oldest_version, hurry)


def _retire(entry: _Entry) -> None:
    if entry.model:
        entry.model.retire()
    if entry.log:
        entry.log.discard()
