"""Rows whose targets are known, each with neighbours that do not give its answer away."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nearvote_client.errors import InvalidInputError
from nearvote_client.tables import match_names
from nearvote_client.wire import Array
from nearvote_kernels import MAX_K, Filter, Queries
from nearvote_kernels.parallel import blocks

from ..features.filters import open_filter
from ..snapshot.snapshot import Search, SearchResult, Snapshot, scrambled
from ..snapshot.upload import ROW_WEIGHT, Upload

_ROWS_AT_ONCE = 4096
_CELLS_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Validation:
    """Which rows are predicted from which, as in service.proto. At most one method is set."""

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


@dataclass(frozen=True)
class SearchedBlock:
    """Some cases, with their neighbours. Those that have none are left out."""

    rows: Array
    """(n,): their positions among the cases."""
    found: SearchResult
    distances: Array
    """(n, k)."""
    progress: float
    """The share of all the cases that has been searched."""


class Cases:
    """The rows that a validation predicts: held-out rows, or a sample of the model's own."""

    ids: Array
    targets: list[Array]
    """The true values of each target."""

    def __init__(self, snapshot: Snapshot, validation: Validation) -> None:
        snapshot.require_rows()
        self._snapshot = snapshot
        self._validation = validation
        self.most_neighbors = min(snapshot.n_rows, MAX_K)
        self.n_unlabelled = 0
        if validation.held_out is None:
            self._take_sample()
        else:
            self._take_held_out(validation.held_out)

    def _take_held_out(self, upload: Upload) -> None:
        if not upload.n_rows:
            raise InvalidInputError("there are no held-out rows with a target")
        definition = self._snapshot.definition
        with upload.naming_rows_as_sent():
            rows = definition.encoder.training_rows(upload.table("features"))
            definition.encoder.require_sound(rows.values)
            self.targets = definition.target_columns(upload.table("targets"))
        codes = definition.encoder.codes(upload.n_rows, rows.categories, learn=False)
        self._held_out = Queries(rows.values, codes)
        ids = upload.ids()
        self.ids = upload.numbers_as_sent() if ids is None else ids
        self.n_unlabelled = len(upload.left_out)

    def _take_sample(self) -> None:
        snapshot = self._snapshot
        self._locations = snapshot.sample(self._validation.sample, self._validation.seed)
        self._tags = snapshot.at(self._locations, "tags")
        self._sequence = snapshot.sequence_at(self._locations)
        self.ids = snapshot.ids_at(self._locations)
        self.targets = [
            target.decode(self._tags[:, column])
            for column, target in enumerate(snapshot.definition.targets)
        ]
        if not self._validation.training:
            self.most_neighbors -= 1
        if not self.most_neighbors:
            raise InvalidInputError("the model has only one row, so none can be left out")

    def __len__(self) -> int:
        return len(self.ids)

    def search(self, snapshot: Snapshot, k: int, search: Search) -> Iterator[SearchedBlock]:
        """Find the cases' neighbours in a snapshot of the same rows, perhaps in another space."""
        definition = snapshot.definition
        row_cells = k * len(definition.fields) + len(definition.space.shares)
        for rows in blocks(len(self), min(_ROWS_AT_ONCE, _CELLS_AT_ONCE // row_cells)):
            found = self._neighbors(snapshot, rows, k, search)
            answered = np.flatnonzero(found.keys[:, 0] < np.inf)
            if len(answered) < len(found.keys):
                found = found.take(answered)
            distances = definition.space.distances(found.keys)
            yield SearchedBlock(answered + rows.start, found, distances, rows.stop / len(self))

    def _neighbors(self, snapshot: Snapshot, rows: slice, k: int, search: Search) -> SearchResult:
        method = self._validation
        if method.held_out is not None:
            return search(snapshot, self._held_out[rows], k)
        locations = self._locations.take(rows)
        values = self._snapshot.at(locations, "values")
        queries = Queries(values, self._snapshot.at(locations, "codes"))
        if method.folds:
            return self._in_other_folds(snapshot, queries, self._sequence[rows], k, search)
        if method.group is not None:
            queries.filter = self._excluding(rows, method.group, also_later=False)
        elif method.past is not None:
            queries.filter = self._excluding(rows, method.past, also_later=True)
        elif not method.training:
            found = search(snapshot, queries, k + 1)
            return found.without(found.sequence == self._sequence[rows, None], k)
        return search(snapshot, queries, k)

    def _excluding(self, rows: slice, attribute: str, also_later: bool) -> Filter:
        """Return filters that bar each case's own value of an attribute, and maybe higher ones."""
        fields = self._snapshot.definition.fields
        columns = {own.name: column for column, own in enumerate(fields) if not own.task}
        columns.pop(ROW_WEIGHT, None)
        matched = match_names([attribute], columns)
        if not matched:
            raise InvalidInputError(
                f"the model has no attribute {attribute!r};"
                " fit it with that column among its attributes"
            )
        column = columns[matched[attribute]]
        if also_later and fields[column].kind == "text":
            raise InvalidInputError(f"{attribute!r} holds text, which has no past")

        tags = self._tags[rows]
        ranges = open_filter(*tags.shape)
        ranges.outside[:, column] = True
        ranges.low[:, column] = tags[:, column]
        if not also_later:
            ranges.high[:, column] = tags[:, column]
        return ranges

    def _fold_of(self, sequence: Array) -> Array:
        n_folds = np.uint64(self._validation.folds or 1)
        return scrambled(sequence, self._validation.seed + 1) % n_folds

    def _in_other_folds(
        self, snapshot: Snapshot, queries: Queries, sequence: Array, k: int, search: Search
    ) -> SearchResult:
        """Return the k nearest rows outside each query's own fold.

        Folds are not stored, so this asks for more than k, and for more again where too few remain.
        """
        widest = min(snapshot.n_rows, MAX_K)

        def search_wider(rows: Array, width: int) -> SearchResult:
            found = search(snapshot, queries[rows], min(width, widest))
            is_own_fold = self._fold_of(found.sequence) == self._fold_of(sequence[rows, None])
            found = found.without(is_own_fold, k)
            short = np.flatnonzero(found.keys[:, -1] == np.inf)
            if len(short) and width < widest:
                found.put(short, search_wider(rows[short], 2 * width))
            return found

        n_folds = self._validation.folds or 2
        with_margin = k + 2 * k**0.5 + 2
        return search_wider(np.arange(len(sequence)), int(with_margin * n_folds / (n_folds - 1)))
