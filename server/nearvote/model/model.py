"""One model. Readers take `snapshot` and need no lock; writers queue, and share commits."""

import copy
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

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
from ..features.schema import Encoded
from ..prediction.classes import Classes
from ..snapshot.definition import Definition, FitConfig
from ..snapshot.segment import Part, SegmentBuilder, by_size
from ..snapshot.snapshot import Search, Snapshot
from ..snapshot.upload import Upload, require_distinct
from ..storage.records import Commit, LogPoint, Stored
from .receipts import Receipt, Receipts, check_request_id
from .transaction import Change, Configure, Delete, Transaction, Upsert, as_part, count_classes

if TYPE_CHECKING:
    from ..storage.log import ModelLog

type Save = Callable[[Commit], LogPoint | None]
"""Makes a commit durable, or raises."""


def save_nothing(commit: Commit) -> None:
    """Stand in for the log of a model that lives in memory."""


@dataclass(frozen=True)
class Summary:
    """What there is to say about a model, whether or not it is loaded."""

    definition: Definition
    version: int
    n_rows: int
    classes: dict[str, Classes]
    backend_name: str
    n_bytes: int = 0
    """The host memory that it holds."""

    @classmethod
    def read(cls, log: "ModelLog", backend_name: str) -> Self:
        """Describe a stored model without reading its values or building an index."""
        stored = log.read(with_values=False)
        definition, parts, classes = _decode(stored)
        return cls(definition, max(stored.notes), sum(map(len, parts)), classes, backend_name)


@dataclass
class _Write:
    request_id: str
    change: Change
    outcome: Receipt | Exception | None = None


class Model:
    def __init__(self, snapshot: Snapshot, builder: SegmentBuilder) -> None:
        self.snapshot = snapshot
        self.builder = builder
        self.save: Save = save_nothing
        self.receipts = Receipts()
        self.calibrations = Calibrations()
        self.commit_lock = threading.Lock()
        """Held by whoever replaces `snapshot`."""
        self._waiting: deque[_Write] = deque()
        self._turn = threading.Condition()
        self._has_leader = False
        self._is_retired = False

    @classmethod
    def fit(
        cls, upload: Upload, config: FitConfig, builder: SegmentBuilder, save: Save, search: Search
    ) -> Self:
        """Make a model from an upload. `search` is used only to choose k."""
        if not upload.n_rows:
            cause = ": none has a target" if upload.left_out else ""
            raise InvalidInputError(f"there are no rows to fit{cause}")
        with upload.naming_rows_as_sent():
            definition, rows = Definition.learn(config, upload)
            empty = Snapshot(definition, 0, segments=(), classes={}, next_sequence=0, next_id=0)
            model = cls(empty, builder)
            model.save = save
            model._add(upload, rows, request_id="")
        model.snapshot.check_class_weights(config.settings)
        if config.k_rule == "auto":
            k = choose_k(model.snapshot, builder, search)
            model.write(Configure({"k": k}, geometry={}), request_id="")
        return model

    @classmethod
    def restore(cls, log: "ModelLog", builder: SegmentBuilder) -> Self:
        """Load a model from its log, and index it."""
        with_values = not builder.spool
        stored = log.read(with_values=with_values)
        point = log.point()
        definition, parts, classes = _decode(stored)
        if with_values:
            for part in parts:
                definition.encoder.require_sound(part.rows.values)
        segments = by_size([builder.build([part], definition.space, point) for part in parts])

        latest = max(stored.notes)
        next_sequence = stored.notes[latest]["next_sequence"]
        next_id = stored.notes[latest]["next_id"]
        snapshot = Snapshot(
            definition, latest, segments, classes, next_sequence, next_id, point=point
        )
        model = cls(snapshot, builder)
        for version, note in stored.notes.items():
            receipts = {key: Receipt(*fields) for key, fields in note["receipts"].items()}
            model.receipts.remember(receipts, note["time"], version)
        return model

    def summary(self) -> Summary:
        snapshot = self.snapshot
        segments = snapshot.segments
        return Summary(
            snapshot.definition,
            snapshot.version,
            snapshot.n_rows,
            snapshot.classes,
            backend_name=segments[0].index.backend_name if segments else self.builder.backend.name,
            n_bytes=sum(segment.charge.n_bytes for segment in segments),
        )

    def upsert(self, upload: Upload, request_id: str) -> Receipt:
        if not upload.n_rows:
            return Receipt(self.snapshot.version, left_out=len(upload.left_out))
        with upload.naming_rows_as_sent():
            rows = self.snapshot.definition.encoder.training_rows(upload.table("features"))
            return self._add(upload, rows, request_id)

    def _add(self, upload: Upload, rows: Encoded, request_id: str) -> Receipt:
        definition = self.snapshot.definition
        columns = definition.field_columns(upload.table("targets"), upload.table("attributes"))
        columns += [words.cells() for words in rows.categories]
        ids = upload.ids()
        if ids is not None:
            ids = require_distinct(definition.as_ids(ids))
        change = Upsert(rows.values, columns, ids, upload.numbers_as_sent(), upload.n_sent)
        upload.charge.release()  # The new segment is charged for these rows.
        budget = self.builder.budget
        return budget.retry_after_merge(lambda: self.write(change, request_id))

    def delete(self, ids: Array, request_id: str) -> Receipt:
        ids = require_distinct(self.snapshot.definition.as_ids(ids))
        return self.write(Delete(ids), request_id)

    def write(self, change: Change, request_id: str) -> Receipt:
        """Return once the change is durable and visible. One waiting writer commits for all."""
        check_request_id(request_id)
        own = _Write(request_id, change)
        self._waiting.append(own)
        while self._must_lead(own):
            try:
                with self.commit_lock:
                    self._commit_waiting()
            finally:
                with self._turn:
                    self._has_leader = False
                    self._turn.notify_all()
        assert own.outcome is not None
        if isinstance(own.outcome, Exception):
            raise own.outcome
        return own.outcome

    def _must_lead(self, write: _Write) -> bool:
        """Wait until a write has its outcome, or until it is its thread's turn to commit."""
        with self._turn:
            self._turn.wait_for(lambda: write.outcome is not None or not self._has_leader)
            if write.outcome is not None:
                return False
            self._has_leader = True
            return True

    def _commit_waiting(self) -> None:
        writes = [self._waiting.popleft() for _ in range(len(self._waiting))]
        try:
            self._commit(writes)
        except Exception as error:
            unsettled = [write for write in writes if write.outcome is None]
            if len(unsettled) > 1 and isinstance(error, ResourceError | OutOfMemoryError):
                self._commit_each(unsettled)
            else:
                for write in unsettled:
                    write.outcome = error
        for write in writes:
            if isinstance(write.outcome, NearvoteError | MemoryError):
                # A copy has no traceback, which would keep the failed transaction's memory and
                # the old snapshot's until a collection.
                write.outcome = copy.copy(write.outcome)
        self._waiting.extendleft(write for write in reversed(writes) if write.outcome is None)

    def _commit_each(self, writes: list[_Write]) -> None:
        """Commit writes one by one, so that one that does not fit fails alone."""
        for write in writes:
            try:
                self._commit([write])
            except Exception as error:
                write.outcome = error

    def _commit(self, writes: list[_Write]) -> None:
        """Commit the longest run of these that can share one version."""
        if self._is_retired:
            raise ModelNotFoundError("the model was dropped or replaced during the write")
        transaction = Transaction(self.snapshot, self.builder)
        receipts: dict[str, Receipt] = {}
        taken: list[tuple[_Write, Receipt]] = []
        for write in writes:
            write.outcome = self.receipts.get(write.request_id)
            if write.outcome is not None:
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

        now = time.time()
        self.snapshot = self._save_and_index(transaction, _as_commit(transaction, receipts, now))
        self.receipts.remember(receipts, now, transaction.version)
        for write, receipt in taken:
            write.outcome = receipt

    def _save_and_index(self, transaction: Transaction, commit: Commit) -> Snapshot:
        if transaction.version > 1:
            # What cannot be indexed must not be saved.
            snapshot = transaction.finish(commit.written)
            return replace(snapshot, point=self.save(commit))
        # A fit's log counts only once the catalogue names it, so it need not wait for the index.
        if self.builder.spool:
            point = self.save(commit)
            bare = [replace(own, values=own.values[:, :0].copy()) for own in commit.written]
            return replace(transaction.finish(bare, point), point=point)
        with ThreadPoolExecutor(1, "nearvote-save") as saver:
            saved = saver.submit(self.save, commit)
            return replace(transaction.finish(commit.written), point=saved.result())

    def retire(self) -> None:
        """Refuse further writes. Searches that are under way finish."""
        with self.commit_lock:
            self._is_retired = True


def _as_commit(transaction: Transaction, receipts: dict[str, Receipt], now: float) -> Commit:
    """Return what the log keeps of a transaction."""
    note = {
        "rows": transaction.n_rows,
        "next_sequence": transaction.next_sequence,
        "next_id": transaction.next_id,
        "time": now,
        "receipts": receipts,
    }
    definition = None
    if transaction.version == 1 or transaction.definition is not transaction.base.definition:
        definition = transaction.definition.to_json()
    written = transaction.written()
    return Commit(transaction.version, note, definition, written, transaction.deleted())


def _decode(stored: Stored) -> tuple[Definition, list[Part], dict[str, Classes]]:
    """Return the definition, the rows and the classes that a log holds."""
    definition = Definition.from_json(stored.definition)
    n_expected = stored.notes[max(stored.notes)]["rows"]
    n_rows = sum(map(len, stored.rows))
    if n_rows != n_expected:
        raise ValueError(f"it should have {n_expected:,} rows, and has {n_rows:,}")
    parts = [as_part(records, definition) for records in stored.rows]
    classes = count_classes(definition, {}, [part.rows.tags for part in parts], [])
    return definition, parts, classes
