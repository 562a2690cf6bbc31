"""Training rows as they arrive, in chunks. Nothing here touches a model."""

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.wire import TEXT, Array, Table, count_rows

from ..features.fields import conform, kind_of
from ..features.schema import Schema
from .budget import Budget, Charge

TEXT_BYTES = 64
"""What Python needs for a string, besides its characters."""


def held_bytes(array: Array) -> int:
    if array.dtype != TEXT:
        return array.nbytes
    return array.size * TEXT_BYTES + sum(map(len, array.ravel().tolist()))


class Upload:
    def __init__(self, budget: Budget, schema: Schema | None = None) -> None:
        """With no schema, the first chunk sets it."""
        self.schema, self.n_rows = schema, 0
        self._budget, self.charge = budget, Charge(budget)
        # A bytearray grows by realloc, which moves a large block without copying it.
        self._values, self._dtype = bytearray(), np.dtype(np.float32)
        self._chunks: dict[str, list[Table]] = {"targets": [], "attributes": [], "ids": []}

    def add(self, features: Table, targets: Table, attributes: Table, ids: Array | None) -> None:
        tables = {"targets": targets, "attributes": attributes, "ids": {} if ids is None else {"ids": ids}}
        others = [column for table in tables.values() for column in table.items()]
        if not (n_rows := count_rows([*features.items(), *others])):
            return
        if any(chunks and chunks[0].keys() != tables[part].keys() for part, chunks in self._chunks.items()):
            raise InvalidInputError("every batch must have the same targets, attributes and ids")
        self.schema = self.schema or Schema.of(features)
        values = self.schema.matrix(features)
        if values.itemsize > self._dtype.itemsize:
            self._hold(len(self._values))
            self._values = bytearray(np.frombuffer(self._values, self._dtype).astype(values.dtype).data)
            self._dtype = values.dtype
        self._hold(values.size * self._dtype.itemsize + sum(held_bytes(array) for _, array in others))
        self._values += np.ascontiguousarray(values, self._dtype).data
        for part, table in tables.items():
            self._chunks[part].append(table)
        self.n_rows += n_rows

    def _hold(self, n_bytes: int) -> None:
        self._budget.patiently(lambda: self.charge.add(n_bytes))

    def values(self) -> Array:
        return np.frombuffer(self._values, self._dtype).reshape(self.n_rows, -1)

    def table(self, part: str) -> Table:
        """The "targets", "attributes" or "ids" of all the chunks."""
        chunks = self._chunks[part]
        return {name: join_chunks([chunk[name] for chunk in chunks], repr(name)) for name in chunks[0]}


def join_chunks(chunks: list[Array], what: str) -> Array:
    kinds = {kind_of(chunk) for chunk in chunks if len(chunk)}
    if len(kinds) > 1 and kinds != {"integers", "numbers"}:
        raise InvalidInputError(f"{what} holds {' and '.join(sorted(kinds))} in different batches")
    if any(chunk.ndim != 1 for chunk in chunks):
        raise InvalidInputError(f"{what} must be one column")
    return np.concatenate([chunk for chunk in chunks if len(chunk)] or [np.empty(0, np.int64)])


def checked_ids(ids: Array, kind: str) -> Array:
    ids = conform(ids, kind, "the id")
    if len(set(ids.tolist())) < len(ids) if kind == "text" else (np.diff(np.sort(ids)) == 0).any():
        distinct, counts = np.unique(ids, return_counts=True)
        raise InvalidInputError(f"the id {distinct[counts > 1][:1].tolist()[0]!r} is given more than once")
    return ids
