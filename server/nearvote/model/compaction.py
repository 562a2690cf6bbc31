"""Background work on a model: merging its segments, and compacting its log."""

import threading
import time
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..snapshot.segment import Segment, SegmentBuilder, by_size
from ..snapshot.snapshot import Snapshot
from ..storage.records import Commit, LogPoint
from .model import Model
from .transaction import SMALL_SEGMENT

if TYPE_CHECKING:
    from ..storage.log import ModelLog
    from ..storage.store import Store

_MERGE_RATIO = 4
"""A segment is merged once its deleted rows and the smaller segments are a quarter of its size."""
_COMMITS_BETWEEN_STEPS = 128
"""Each commit lists every file, so small files must not pile up."""
_SECONDS_BETWEEN_PURGES = 5.0
_IDLE_RATIO = 4
"""After each step of a purge, rest this many times as long as it took."""


def merge_segments(model: Model) -> None:
    """If it is due, rebuild some of a model's segments as one. Writers carry on meanwhile."""
    with model.builder.budget.merging:
        _merge(model)  # Its frame holds the old segments, and must end before the lock is free.


def _merge(model: Model) -> None:
    before = model.snapshot
    chosen = _due_for_merging(before.segments, model.builder)
    if not chosen:
        return
    space = before.definition.space
    merged = model.builder.build([segment.part() for segment in chosen], space, before.point)
    with model.commit_lock:
        if model.snapshot.definition.space is space:
            model.snapshot = _with_merged(model.snapshot, chosen, merged)


def _due_for_merging(segments: tuple[Segment, ...], builder: SegmentBuilder) -> list[Segment]:
    large = [each for each in segments if len(each.rows) > SMALL_SEGMENT]  # Writers merge the rest.
    for dtype in (np.float32, np.float64):
        alike = [segment for segment in large if segment.rows.values.dtype == dtype]
        for position, segment in enumerate(alike):
            n_deleted = len(segment.rows) - segment.n_live
            n_in_smaller = sum(smaller.n_live for smaller in alike[position + 1 :])
            is_due = (n_deleted + n_in_smaller) * _MERGE_RATIO >= len(segment.rows)
            if is_due or builder.is_misplaced(segment):
                return alike[position:]
    return []


def _with_merged(snapshot: Snapshot, sources: list[Segment], merged: Segment) -> Snapshot:
    """Put a merged segment in the place of its sources, less the rows that they have since lost."""
    others = {segment.index: segment for segment in snapshot.segments}
    for source in sources:
        current = others.pop(source.index, None)
        if current is not source:
            is_lost = source.mask() & ~current.mask() if current else source.mask()
            lost_rows = np.searchsorted(merged.rows.sequence, source.rows.sequence[is_lost])
            merged = merged.without(lost_rows)
    segments = [segment for segment in (*others.values(), merged) if segment.n_live]
    return replace(snapshot, segments=by_size(segments))


class LogCompactor:
    """Saves a model's commits to its log, which the first creates, and keeps the log small.

    A purge marks the entries that no longer count, which leaves holes in their files, and then
    rewrites those files a few at a time.
    """

    def __init__(self, store: "Store", key: str = "", log: "ModelLog | None" = None) -> None:
        self.key = key
        self._store = store
        self._log = log
        self._lock = threading.Lock()
        self._n_commits = 0
        """Those since the last step."""
        self._version = 0
        self._marked_version = -1 if log else 0  # An earlier process may have left work undone.
        self._has_holes = False
        self._next_purge = 0.0

    def save(self, commit: Commit) -> LogPoint:
        self._store.owner.check()
        if self._log is None:
            self.key, self._log = self._store.create_log(commit)
        else:
            self._log.append(commit)
            self._n_commits += 1
            self._version = commit.version
        return self._log.point()

    def step(self, oldest_note: int, hurry: bool = False) -> bool:
        """Do one bounded piece of whatever is due, and return whether there was any.

        The notes of `oldest_note` and later versions stay. In a `hurry`, a purge takes no rest.
        """
        with self._lock:
            start = time.monotonic()
            needs_purge = self._has_holes or self._marked_version != self._version
            purges = needs_purge and (hurry or start >= self._next_purge)
            if self._log is None or not (purges or self._n_commits >= _COMMITS_BETWEEN_STEPS):
                return False
            self._store.owner.check()
            n_commits = self._n_commits
            if purges and not self._has_holes:
                version = self._version
                self._log.mark_obsolete(oldest_note)
                self._marked_version = version
                self._has_holes = True
            self._has_holes = self._log.compact(rewrite_holes=purges)
            self._n_commits -= n_commits
            if purges:
                rest = _IDLE_RATIO * (time.monotonic() - start)
                if not self._has_holes:
                    rest = max(rest, _SECONDS_BETWEEN_PURGES)
                self._next_purge = time.monotonic() + rest
            return True

    def discard(self) -> None:
        """Remove the log, unless the catalogue names it."""
        with self._lock:
            self._log = None
            if self.key:
                self._store.discard(self.key)
