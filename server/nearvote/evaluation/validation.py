"""Rows whose targets are known, each with neighbours that do not give its answer away."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array
from nearvote_kernels import MAX_K, Queries
from nearvote_kernels.parallel import blocks

from ..features.filters import open_filter
from ..snapshot.snapshot import Search, SearchResult, Snapshot, scrambled
from ..snapshot.upload import Upload

_ROWS_AT_ONCE, _CELLS_AT_ONCE = 4096, 1 << 20


@dataclass(frozen=True)
class Validation:
    """See service.proto. At most one method is set."""

    folds: int | None = None
    group: str | None = None
    past: str | None = None
    held_out: Upload | None = None
    training: bool = False
    sample: int = 20_000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.folds is not None and self.folds < 2:
            raise InvalidInputError(f"there must be at least 2 folds, not {self.folds}")
        if self.sample < 0:
            raise InvalidInputError(
                f"the sample must be 0, for all rows, or more; not {self.sample}"
            )


class Searched(NamedTuple):
    rows: Array
    """Positions among the cases. Those with no neighbours are left out."""
    found: SearchResult
    distances: Array
    progress: float


class Cases:
    def __init__(self, snapshot: Snapshot, validation: Validation) -> None:
        snapshot.require_rows()
        self._snapshot, self._validation, definition = snapshot, validation, snapshot.definition
        self.most_neighbors = min(snapshot.n_rows, MAX_K)
        if (upload := validation.held_out) is not None:
            if not upload.n_rows:
                raise InvalidInputError("there are no held-out rows with a target")
            with upload.naming_rows_as_sent():
                rows = definition.encoder.training_rows(upload.table("features"))
                definition.encoder.require_sound(rows.values)
                self.targets = definition.columns(upload.table("targets"), None)
            self._held_out = Queries(
                rows.values, definition.encoder.codes(upload.n_rows, rows.categories, learn=False)
            )
            self.ids, self.n_unlabelled = (
                upload.numbers_as_sent() if (ids := upload.ids()) is None else ids,
                len(upload.left_out),
            )
            return
        self._places = snapshot.sample(validation.sample, validation.seed)
        self._tags, self._sequence = (
            snapshot.at(self._places, "tags"),
            snapshot.sequence_at(self._places),
        )
        self.targets = [
            target.decode(self._tags[:, column]) for column, target in enumerate(definition.targets)
        ]
        self.ids, self.n_unlabelled = snapshot.ids_at(self._places), 0
        self.most_neighbors -= not validation.training
        if not self.most_neighbors:
            raise InvalidInputError("the model has only one row, so none can be left out")

    def __len__(self) -> int:
        return len(self.ids)

    def search(self, snapshot: Snapshot, k: int, search: Search) -> Iterator[Searched]:
        """`snapshot` has the same rows as the cases' own, perhaps in another space."""
        row_cells = k * len(snapshot.definition.fields) + len(snapshot.definition.space.shares)
        for rows in blocks(len(self), min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // row_cells)):
            found = self._neighbors(snapshot, rows, k, search)
            answered = np.flatnonzero(found.keys[:, 0] < np.inf)
            found = found if len(answered) == len(found.keys) else found.take(answered)
            distances = snapshot.definition.space.distances(found.keys)
            yield Searched(answered + rows.start, found, distances, rows.stop / len(self))

    def _neighbors(self, snapshot: Snapshot, rows: slice, k: int, search: Search) -> SearchResult:
        method = self._validation
        if method.held_out is not None:
            return search(snapshot, self._held_out[rows], k)
        queries = Queries(
            self._snapshot.at(places := self._places.take(rows), "values"),
            self._snapshot.at(places, "codes"),
        )
        if method.folds:
            return self._in_other_folds(snapshot, queries, self._sequence[rows], k, search)
        if (name := method.past if method.group is None else method.group) is not None:
            column, queries.filter = self._attribute(name), open_filter(*self._tags[rows].shape)
            # Outside [own, highest] is the past.
            queries.filter.low[:, column], queries.filter.outside[:, column] = (
                self._tags[rows, column],
                True,
            )
            if method.group is not None:
                queries.filter.high[:, column] = self._tags[rows, column]
        elif not method.training:
            found = search(snapshot, queries, k + 1)
            return found.without(found.sequence == self._sequence[rows, None], k)
        return search(snapshot, queries, k)

    def _attribute(self, name: str) -> int:
        fields = self._snapshot.definition.fields
        columns = {
            field.name: column
            for column, field in enumerate(fields)
            if field.name and not field.task
        }
        if not (matched := match_names([name], columns)):
            raise InvalidInputError(
                f"the model has no attribute {name!r}; fit it with that column among its attributes"
            )
        if self._validation.past and fields[columns[matched[name]]].kind == "text":
            raise InvalidInputError(f"{name!r} holds text, which has no past")
        return columns[matched[name]]

    def fold_of(self, sequence: Array) -> Array:
        return scrambled(sequence, self._validation.seed + 1) % np.uint64(
            self._validation.folds or 1
        )

    def _in_other_folds(
        self, snapshot: Snapshot, queries: Queries, own: Array, k: int, search: Search
    ) -> SearchResult:
        """Folds are not stored, so ask for more than k, and for more again where too few are left."""
        most, n_folds = min(snapshot.n_rows, MAX_K), self._validation.folds or 2

        def widened(which: Array, width: int) -> SearchResult:
            found = search(snapshot, queries[which], min(width, most))
            found = found.without(self.fold_of(found.sequence) == self.fold_of(own[which, None]), k)
            if width < most and len(short := np.flatnonzero(found.keys[:, -1] == np.inf)):
                found.put(short, widened(which[short], 2 * width))
            return found

        return widened(np.arange(len(own)), int((k + 2 * k**0.5 + 2) * n_folds / (n_folds - 1)))
