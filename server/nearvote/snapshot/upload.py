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
_LISTED_INTEGER_BYTES = 40


def held_bytes(array: Array) -> int:
    """Return the memory that an array takes, with the strings that it points to."""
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
        self.charge = Charge(budget)
        self.spool = spool
        self._budget = budget
        self._spooled = Buffer(spool)
        self._parts: dict[str, dict[str, list[Array | Slot] | Matrix]] = {}

    def add(
        self,
        features: Table,
        targets: Table,
        attributes: Table,
        ids: Array | None,
        unlabelled: Array | None = None,
    ) -> None:
        """Add a chunk of rows. Those that lack a target, or are `unlabelled`, are left out."""
        tables = {"features": features, "targets": targets, "attributes": attributes}
        tables["ids"] = {} if ids is None else {"ids": ids}
        gaps = [find_missing(column) for column in targets.values() if column.ndim == 1]
        if unlabelled is not None:
            gaps.append(conform(unlabelled, "booleans", "`unlabelled`"))
        named_columns = [column for table in tables.values() for column in table.items()]
        named_columns += [("the targets", gap) for gap in gaps]
        n_rows = count_rows(named_columns)

        if any(gap.any() for gap in gaps):
            is_left_out = np.any(gaps, axis=0)
            numbers = np.flatnonzero(is_left_out) + self.n_sent
            self._hold(_LISTED_INTEGER_BYTES * len(numbers))
            self.left_out += numbers.tolist()
            tables = {part: take_rows(table, ~is_left_out) for part, table in tables.items()}
            n_rows -= len(numbers)
        if n_rows:
            for part, table in tables.items():
                self._append_table(part, table)
        self.n_rows += n_rows

    def _append_table(self, part: str, table: Table) -> None:
        if part not in self._parts:
            self._parts[part] = {name: self._new_store(part, table[name]) for name in table}
        if self._parts[part].keys() != table.keys():
            raise InvalidInputError(f"every batch must have the same {part}")
        for name, column in table.items():
            self._append_column(part, name, column)

    def _new_store(self, part: str, column: Array) -> list[Array | Slot] | Matrix:
        is_matrix = part == "features" and column.ndim == 2 and column.dtype.kind in "fib"
        return Matrix(column.shape[1], self.spool) if is_matrix else []

    def _append_column(self, part: str, name: str, column: Array) -> None:
        store = self._parts[part][name]
        if isinstance(store, list):
            kept = self._put_away(part, column)
            store.append(kept)
            if kept is column:
                self._hold(held_bytes(column))
        elif column.shape[1:] == (store.width,) and column.dtype.kind in "fib":
            self._hold(store.growth(column))
            store.append(column)
        else:
            raise InvalidInputError(
                f"{name or 'the matrix'} must have {store.width} numbers a row in every batch"
            )

    def _put_away(self, part: str, column: Array) -> Array | Slot:
        """Move a column to the spool if it belongs there, and otherwise return it as it is."""
        if self.spool and part == "features" and column.dtype != TEXT:
            return self._spooled.put(column)
        return column

    def _hold(self, n_bytes: int) -> None:
        self._budget.retry_after_merge(lambda: self.charge.add(n_bytes))

    def table(self, part: str) -> Table:
        """Return the "features", "targets" or "attributes" of all the chunks."""
        stores = self._parts[part]
        wholes: list[Array | Slot] = []
        for name, store in stores.items():
            if isinstance(store, Matrix):
                wholes.append(store.whole())
                continue
            if len(store) > 1:
                joined = join_chunks(self._spooled.views(store), repr(name))
                store[:] = [self._put_away(part, joined)]
            wholes.append(store[0])
        return dict(zip(stores, self._spooled.views(wholes), strict=True))

    def ids(self) -> Array | None:
        return self.table("ids").get("ids")

    @property
    def n_sent(self) -> int:
        """The rows so far, with those that were left out."""
        return self.n_rows + len(self.left_out)

    def numbers_as_sent(self) -> Array:
        """Return the (n_rows,) position of each kept row among those that were sent."""
        return np.delete(np.arange(self.n_sent), self.left_out)

    @contextmanager
    def naming_rows_as_sent(self) -> Iterator[None]:
        """Make an error about a kept row name it by its position among those that were sent."""
        try:
            yield
        except RowError as error:
            raise RowError(int(self.numbers_as_sent()[error.row]), error.reason) from None


def join_chunks(chunks: list[Array], what: str) -> Array:
    """Join the chunks of one column, or raise if they disagree on its width or its type."""
    chunks = [chunk for chunk in chunks if len(chunk)] or [np.empty(0, np.int64)]
    if len({chunk.shape[1:] for chunk in chunks}) > 1:
        raise InvalidInputError(f"{what} has different widths in different batches")
    if len({chunk.dtype for chunk in chunks}) > 1:
        chunks = _with_one_type(chunks, what)
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _with_one_type(chunks: list[Array], what: str) -> list[Array]:
    """Give the chunks that hold no value, and so could not show a type, that of the others."""
    filled = [chunk for chunk in chunks if not find_missing(chunk).all()] or chunks[:1]
    kinds = {kind_of(chunk) for chunk in filled}
    if len(kinds) > 1 and kinds not in ({"integers", "numbers"}, {"booleans", "numbers"}):
        raise InvalidInputError(f"{what} holds {' and '.join(sorted(kinds))} in different batches")
    dtype = filled[0].dtype if filled[0].dtype.kind in "OM" else np.dtype(np.float64)
    return [
        np.full(chunk.shape, None, dtype) if find_missing(chunk).all() else chunk
        for chunk in chunks
    ]


def require_distinct(ids: Array) -> Array:
    """Return the ids, or raise if one is given twice."""
    if ids.dtype == TEXT:
        has_repeats = len(set(ids.tolist())) < len(ids)
    else:
        has_repeats = bool((np.diff(np.sort(ids)) == 0).any())
    if has_repeats:
        distinct, counts = np.unique(ids, return_counts=True)
        raise InvalidInputError(f"the id {distinct[counts > 1].item(0)!r} is given more than once")
    return ids
