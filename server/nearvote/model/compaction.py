"""When a model's log is compacted."""

import threading
import time
from typing import TYPE_CHECKING

from ..storage.records import Commit, LogPoint

if TYPE_CHECKING:
    from ..storage.log import ModelLog
    from ..storage.store import Store

_COMMITS_BETWEEN_STEPS = 128
"""Each commit lists every file, so small files must not pile up."""
_SECONDS_BETWEEN_PURGES = 5.0
_IDLE_RATIO = 4
"""After each step of a purge, rest this many times as long as it took."""


class LogCompactor:
    """A model's log, which the first commit creates, and what is owed to it in the background."""

    def __init__(self, store: "Store", key: str = "", log: "ModelLog | None" = None) -> None:
        self._store, self.key, self._log = store, key, log
        self._lock = threading.Lock()
        self._commits, self._next_purge = 0, 0.0
        self._version, self._marked_version = 0, -1 if log else 0
        self._has_holes = False

    def save(self, commit: Commit) -> LogPoint:
        self._store.owner.check()
        if self._log is None:
            self.key, self._log = self._store.create_log(commit)
        else:
            self._log.append(commit)
            self._commits += 1
            self._version = commit.version
        return self._log.point()

    def step(self, oldest_note: int, hurry: bool = False) -> bool:
        """Do one bounded piece of whatever is due. Returns whether there was any."""
        with self._lock:
            start = time.monotonic()
            may_purge = (self._has_holes or self._may_have_obsolete) and (
                hurry or start >= self._next_purge
            )
            if self._log is None or not (may_purge or self._commits >= _COMMITS_BETWEEN_STEPS):
                return False
            self._store.owner.check()
            commits = self._commits
            if may_purge and not self._has_holes:
                version = self._version
                self._log.mark_obsolete(oldest_note)
                self._marked_version, self._has_holes = version, True
            self._has_holes = self._log.compact(rewrite_holes=may_purge)
            self._commits -= commits
            if may_purge:
                rest = _IDLE_RATIO * (time.monotonic() - start)
                self._next_purge = time.monotonic() + max(
                    rest, 0 if self._has_holes else _SECONDS_BETWEEN_PURGES
                )
            return True

    @property
    def _may_have_obsolete(self) -> bool:
        return self._marked_version != self._version

    def discard(self) -> None:
        with self._lock:
            self._log = None
            if self.key:
                self._store.discard(self.key)
