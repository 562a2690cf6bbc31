"""One model. Readers take `snapshot` and need no lock; writers queue, and share commits."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from nearvote_client.errors import (
    InvalidInputError,
    ModelNotFoundError,
    NearvoteError,
    ResourceError,
)
from nearvote_client.wire import Array
from nearvote_kernels import OutOfMemoryError

from ..evaluation.calibration import Calibrations
from ..evaluation.tuning import choose_k
from ..features.fields import conform
from ..features.schema import Encoded
from ..snapshot.definition import Definition, FitConfig
from ..snapshot.segment import Segment, SegmentBuilder
from ..snapshot.snapshot import Search, Snapshot
from ..snapshot.upload import Upload, checked_ids
from ..storage.records import Commit, LogPoint
from .receipts import Receipts, check_request_id
from .transaction import (
    SMALL_SEGMENT,
    Change,
    Configure,
    Delete,
    Receipt,
    Transaction,
    Upsert,
    as_part,
    by_size,
    count_classes,
)

if TYPE_CHECKING:
    from ..storage.log import ModelLog

Save = Callable[[Commit], LogPoint | None]

_MERGE_RATIO = 4
"""A segment is merged with the smaller ones once they, or its own deleted rows, are a quarter of its size."""


@dataclass
class _Write:
    request_id: str
    change: Change
    outcome: Receipt | Exception | None = None


class Model:
    def __init__(self, snapshot: Snapshot, builder: SegmentBuilder) -> None:
        self.snapshot, self._builder = snapshot, builder
        self.save: Save = lambda _: None
        """Makes a commit durable, or raises."""
        self.receipts, self.calibrations = Receipts(), Calibrations()
        self._waiting: deque[_Write] = deque()
        self._turn, self._has_leader = threading.Condition(), False
        self._commit_lock = threading.Lock()
        self._is_retired = False

    @classmethod
    def fit(
        cls, upload: Upload, config: FitConfig, builder: SegmentBuilder, save: Save, search: Search
    ) -> Self:
        if not upload.n_rows:
            raise InvalidInputError(
                "there are no rows to fit" + ": none has a target" * bool(upload.left_out)
            )
        with upload.naming_rows_as_sent():
            definition, rows = Definition.learn(config, upload)
            model = cls(Snapshot(definition, 0, (), {}, 0, 0), builder)
            model.save = save
            model._add(upload, rows, "")
        model.snapshot.check_class_weights(config.settings)
        if config.k_rule == "auto":
            model.write(Configure({"k": choose_k(model.snapshot, builder, search)}, {}), "")
        return model

    @classmethod
    def restore(cls, log: "ModelLog", builder: SegmentBuilder) -> Self:
        stored, point = log.read(with_values=not builder.spool), log.point()
        definition, version = Definition.from_json(stored.definition), max(stored.notes)
        note = stored.notes[version]
        if (n_rows := sum(map(len, stored.rows))) != note["rows"]:
            raise ValueError(f"it should have {note['rows']:,} rows, and has {n_rows:,}")
        for records in () if builder.spool else stored.rows:
            definition.encoder.require_sound(records.values)
        parts = [as_part(records, definition) for records in stored.rows]
        segments = by_size([builder.build([part], definition.space, point) for part in parts])
        classes = count_classes(definition, {}, [part.rows.tags for part in parts], [])
        counters = note["next_sequence"], note["next_id"]
        model = cls(
            Snapshot(definition, version, segments, classes, *counters, point=point), builder
        )
        for version, note in stored.notes.items():
            receipts = {
                request_id: Receipt(*receipt) for request_id, receipt in note["receipts"].items()
            }
            model.receipts.remember(receipts, note["time"], version)
        return model

    def upsert(self, upload: Upload, request_id: str) -> Receipt:
        if not upload.n_rows:
            return Receipt(self.snapshot.version, left_out=len(upload.left_out))
        with upload.naming_rows_as_sent():
            return self._add(
                upload,
                self.snapshot.definition.encoder.training_rows(upload.table("features")),
                request_id,
            )

    def _add(self, upload: Upload, rows: Encoded, request_id: str) -> Receipt:
        definition, ids = self.snapshot.definition, upload.ids()
        columns = definition.columns(upload.table("targets"), upload.table("attributes"))
        columns += [words.cells() for words in rows.categories]
        ids = None if ids is None else checked_ids(ids, definition.id_kind)
        change = Upsert(
            rows.values,
            columns,
            ids,
            upload.numbers_as_sent(),
            upload.n_rows + len(upload.left_out),
        )
        upload.charge.release()  # The new segment is charged for these rows.
        return self._builder.budget.retry_after_merge(lambda: self.write(change, request_id))

    def delete(self, ids: Array, request_id: str) -> Receipt:
        return self.write(Delete(checked_ids(ids, self.snapshot.definition.id_kind)), request_id)

    def as_ids(self, ids: Array) -> Array:
        return conform(ids, self.snapshot.definition.id_kind, "the id")

    def write(self, change: Change, request_id: str) -> Receipt:
        """Returns once the change is durable and visible. One waiting writer commits for all of them."""
        check_request_id(request_id)
        own = _Write(request_id, change)
        self._waiting.append(own)
        while own.outcome is None:
            with self._turn:
                self._turn.wait_for(lambda: own.outcome is not None or not self._has_leader)
                if own.outcome is not None:
                    break
                self._has_leader = True
            try:
                with self._commit_lock:
                    self._commit_waiting()
            finally:
                with self._turn:
                    self._has_leader = False
                    self._turn.notify_all()
        if isinstance(own.outcome, Exception):
            raise own.outcome
        return own.outcome

    def _commit_waiting(self) -> None:
        writes = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            self._commit(writes)
        except Exception as error:
            unsettled = [write for write in writes if write.outcome is None]
            if len(unsettled) == 1 or not isinstance(error, ResourceError | OutOfMemoryError):
                for write in unsettled:
                    write.outcome = error
            else:  # A write that does not fit must not take the others with it.
                for write in unsettled:
                    try:
                        self._commit([write])
                    except Exception as own_error:
                        write.outcome = own_error
        for write in writes:
            if isinstance(write.outcome, NearvoteError | MemoryError):
                # Its traceback would keep the failed transaction's memory, and the old snapshot's, until a collection.
                write.outcome = copy.copy(write.outcome)
        self._waiting.extendleft(write for write in reversed(writes) if write.outcome is None)

    def _commit(self, writes: list[_Write]) -> None:
        """Commit the longest run of these that can share one version."""
        if self._is_retired:
            raise ModelNotFoundError("the model was dropped or replaced during the write")
        transaction, receipts, taken = (
            Transaction(self.snapshot, self._builder),
            dict[str, Receipt](),
            list[tuple[_Write, Receipt]](),
        )
        for write in writes:
            if (earlier := self.receipts.get(write.request_id)) is not None:
                write.outcome = earlier
                continue
            try:
                receipt = receipts.get(write.request_id) or transaction.add(write.change)
            except NearvoteError as error:
                write.outcome = error
                continue
            if receipt is None:
                break
            taken.append((write, receipt))
            if write.request_id:
                receipts[write.request_id] = receipt
        if not taken:
            return
        written, now = transaction.written(), time.time()
        counters = {
            "rows": transaction.n_rows,
            "next_sequence": transaction.next_sequence,
            "next_id": transaction.next_id,
        }
        is_new = (
            transaction.version == 1 or transaction.definition is not transaction.base.definition
        )
        definition = transaction.definition.to_json() if is_new else None
        note = counters | {"time": now, "receipts": receipts}
        self.snapshot = self._save_and_index(
            transaction,
            Commit(transaction.version, note, definition, written, transaction.deleted()),
        )
        self.receipts.remember(receipts, now, transaction.version)
        for write, receipt in taken:
            write.outcome = receipt

    def _save_and_index(self, transaction: Transaction, commit: Commit) -> Snapshot:
        if transaction.version > 1:  # What cannot be indexed must not be saved.
            snapshot = transaction.finish(commit.written)
            return replace(snapshot, point=self.save(commit))
        # A fit's log counts only once the catalogue names it, so it need not wait for the index.
        if self._builder.spool:
            point, bare = (
                self.save(commit),
                [replace(r, values=r.values[:, :0].copy()) for r in commit.written],
            )
            return replace(transaction.finish(bare, point), point=point)
        with ThreadPoolExecutor(1, "nearvote-save") as saver:
            saved = saver.submit(self.save, commit)
            return replace(transaction.finish(commit.written), point=saved.result())

    def retire(self) -> None:
        """Refuse further writes. Searches that are under way finish."""
        with self._commit_lock:
            self._is_retired = True

    def merge_segments(self) -> None:
        """If it is due, rebuild some segments as one, beside the writers."""
        with self._builder.budget.merging:
            self._merge()

    def _merge(self) -> None:
        before = self.snapshot
        if not (chosen := _due_for_merging(before.segments, self._builder)):
            return
        merged = self._builder.build(
            [segment.part() for segment in chosen], before.definition.space, before.point
        )
        with self._commit_lock:
            now = self.snapshot
            if now.definition.space is not before.definition.space:
                return
            current = {segment.index: segment for segment in now.segments}
            for old in chosen:
                new = current.pop(old.index, None)
                if new is not old:  # Some of its rows have been deleted or replaced meanwhile.
                    lost = old.mask() & ~new.mask() if new else old.mask()
                    merged = merged.without(
                        np.searchsorted(merged.rows.sequence, old.rows.sequence[lost])
                    )
            self.snapshot = replace(
                now, segments=by_size([s for s in (*current.values(), merged) if s.n_live])
            )


def _due_for_merging(segments: tuple[Segment, ...], builder: SegmentBuilder) -> list[Segment]:
    for dtype in (np.float32, np.float64):
        # Writers rebuild the small ones.
        alike = [
            s for s in segments if s.rows.values.dtype == dtype and len(s.rows) > SMALL_SEGMENT
        ]
        for i, segment in enumerate(alike):
            stale = (
                len(segment.rows)
                - segment.n_live
                + sum(smaller.n_live for smaller in alike[i + 1 :])
            )
            if stale * _MERGE_RATIO >= len(segment.rows) or builder.is_misplaced(segment):
                return alike[i:]
    return []
