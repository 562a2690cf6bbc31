"""Training rows as they arrive, in chunks. Nothing here touches a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from operator import length_hint
from pathlib import Path

import numpy as np

from nearvote_client.arrays import find_missing
from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import TEXT, Array, Table, count_rows, take_rows

from ..features.buffers import Buffer, Matrix, Slot
from ..features.fields import conform, kind_of
from .budget import Budget, Charge

ROW_WEIGHT = ""
"""Row weights are kept as the attribute with no name."""
TEXT_BYTES = 64
"""What Python needs for a string, besides its characters."""


def held_bytes(array: Array) -> int:
    if array.dtype != TEXT:
        return array.nbytes
    words = set(array.ravel().tolist())  # Equal words arrive as one string.
    return array.nbytes + len(words) * TEXT_BYTES + sum(map(length_hint, words))


class Upload:
    def __init__(self, budget: Budget, spool: Path | None = None) -> None:
        """With a `spool` folder, numeric features wait there and not in memory."""
        self.n_rows = 0
        self.left_out: list[int] = []
        """The rows that had no target, numbered as they were sent."""
        self._budget, self.charge = budget, Charge(budget)
        self.spool, self._spooled = spool, Buffer(spool)
        self._parts: dict[str, dict[str, list[Array | Slot] | Matrix]] = {}

    def add(
        self,
        features: Table,
        targets: Table,
        attributes: Table,
        ids: Array | None,
        unlabelled: Array | None = None,
    ) -> None:
        tables = {"features": features, "targets": targets, "attributes": attributes}
        tables["ids"] = {} if ids is None else {"ids": ids}
        gaps = [find_missing(column) for column in targets.values() if column.ndim == 1]
        gaps += [] if unlabelled is None else [conform(unlabelled, "booleans", "`unlabelled`")]
        columns = [column for table in tables.values() for column in table.items()]
        n_rows = count_rows([*columns, *(("the targets", gap) for gap in gaps)])
        if any(gap.any() for gap in gaps):
            is_left_out = np.any(gaps, axis=0)
            self._hold(40 * int(is_left_out.sum()))
            self.left_out += (
                np.flatnonzero(is_left_out) + self.n_rows + len(self.left_out)
            ).tolist()
            tables = {part: take_rows(table, ~is_left_out) for part, table in tables.items()}
            n_rows -= int(is_left_out.sum())
        for part, table in tables.items() if n_rows else ():
            if part not in self._parts:
                self._parts[part] = {
                    name: self._store_for(column, part) for name, column in table.items()
                }
            if self._parts[part].keys() != table.keys():
                raise InvalidInputError(f"every batch must have the same {part}")
            for name, column in table.items():
                self._append(part, name, column)
        self.n_rows += n_rows

    def _store_for(self, column: Array, part: str) -> list[Array | Slot] | Matrix:
        is_matrix = part == "features" and column.ndim == 2 and column.dtype.kind in "fib"
        return Matrix(column.shape[1], self.spool) if is_matrix else []

    def _append(self, part: str, name: str, column: Array) -> None:
        if isinstance(store := self._parts[part][name], list):
            store.append(kept := self._put_away(part, column))
            self._hold(held_bytes(column) if kept is column else 0)
        elif column.shape[1:] == (store.width,) and column.dtype.kind in "fib":
            self._hold(store.growth(column))
            store.append(column)
        else:
            raise InvalidInputError(
                f"{name or 'the matrix'} must have {store.width} numbers a row in every batch"
            )

    def _put_away(self, part: str, column: Array) -> Array | Slot:
        return (
            self._spooled.put(column)
            if self.spool and part == "features" and column.dtype != TEXT
            else column
        )

    def _hold(self, n_bytes: int) -> None:
        self._budget.retry_after_merge(lambda: self.charge.add(n_bytes))

    def table(self, part: str) -> Table:
        """The "features", "targets" or "attributes" of all the chunks."""
        stores = self._parts[part]
        for name, store in stores.items():
            if isinstance(store, list) and len(store) > 1:
                store[:] = [
                    self._put_away(part, join_chunks(self._spooled.views(store), repr(name)))
                ]
        wholes = (
            store[0] if isinstance(store, list) else store.whole() for store in stores.values()
        )
        return dict(zip(stores, self._spooled.views(wholes), strict=True))

    def ids(self) -> Array | None:
        return self.table("ids").get("ids")

    def numbers_as_sent(self) -> Array:
        return np.delete(np.arange(self.n_rows + len(self.left_out)), self.left_out)

    @contextmanager
    def naming_rows_as_sent(self) -> Iterator[None]:
        try:
            yield
        except RowError as error:
            raise RowError(int(self.numbers_as_sent()[error.row]), error.reason) from None


def join_chunks(chunks: list[Array], what: str) -> Array:
    chunks = [chunk for chunk in chunks if len(chunk)] or [np.empty(0, np.int64)]
    if len({chunk.shape[1:] for chunk in chunks}) > 1:
        raise InvalidInputError(f"{what} has different widths in different batches")
    if len({chunk.dtype for chunk in chunks}) > 1:
        # A batch in which a column is empty cannot show its type.
        filled = [chunk for chunk in chunks if not find_missing(chunk).all()] or chunks[:1]
        kinds = {kind_of(chunk) for chunk in filled}
        if len(kinds) > 1 and kinds not in ({"integers", "numbers"}, {"booleans", "numbers"}):
            raise InvalidInputError(
                f"{what} holds {' and '.join(sorted(kinds))} in different batches"
            )
        dtype = filled[0].dtype if filled[0].dtype.kind in "OM" else np.dtype(np.float64)
        chunks = [np.full(c.shape, None, dtype) if find_missing(c).all() else c for c in chunks]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def checked_ids(ids: Array, kind: str) -> Array:
    ids = conform(ids, kind, "the id")
    if len(set(ids.tolist())) < len(ids) if kind == "text" else (np.diff(np.sort(ids)) == 0).any():
        distinct, counts = np.unique(ids, return_counts=True)
        raise InvalidInputError(
            f"the id {distinct[counts > 1][:1].tolist()[0]!r} is given more than once"
        )
    return ids
