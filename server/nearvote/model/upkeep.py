"""When a model's log is compacted."""

import threading
import time
from typing import TYPE_CHECKING

from ..storage.records import Commit

if TYPE_CHECKING:
    from ..storage.log import ModelLog
    from ..storage.store import Store

_COMMITS_BETWEEN_STEPS = 128
"""Each commit lists every file, so small files must not pile up."""
_SECONDS_BETWEEN_PURGES = 5.0
_IDLE_RATIO = 10
"""After a purge, rest this many times as long as it took."""


class KeptLog:
    """A model's log, which the first commit creates, and what is owed to it in the background."""

    def __init__(self, store: "Store", key: str = "", log: "ModelLog | None" = None) -> None:
        self._store, self.key, self._log = store, key, log
        self._lock = threading.Lock()
        self._commits, self._next_purge = 0, 0.0
        self._may_have_obsolete, self._has_holes = log is not None, False

    def save(self, commit: Commit) -> None:
        self._store.owner.check()
        if self._log is None:
            self.key, self._log = self._store.create_log(commit)
            return
        self._log.append(commit)
        self._commits += 1
        self._may_have_obsolete = True

    def step(self, oldest_note: int, hurry: bool = False) -> bool:
        """Do one bounded piece of whatever is due. Returns whether there was any."""
        with self._lock:
            start = time.monotonic()
            must_purge = self._may_have_obsolete and not self._has_holes and (hurry or start >= self._next_purge)
            if self._log is None or not (must_purge or self._has_holes or self._commits >= _COMMITS_BETWEEN_STEPS):
                return False
            self._store.owner.check()
            self._commits = 0
            if must_purge:
                self._may_have_obsolete = False
                try:
                    self._log.mark_obsolete(oldest_note)
                except BaseException:
                    self._may_have_obsolete = True
                    raise
                self._has_holes = True
            was_purging, self._has_holes = self._has_holes, self._log.compact()
            if was_purging:
                now = time.monotonic()
                owed = max(self._next_purge, now) + _IDLE_RATIO * (now - start)
                self._next_purge = max(owed, now + _SECONDS_BETWEEN_PURGES)
            return True

    def discard(self) -> None:
        with self._lock:
            self._log = None
            if self.key:
                self._store.discard(self.key)
