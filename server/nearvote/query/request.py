"""What a query asks of a snapshot, and what it gets."""

from dataclasses import dataclass, field
from typing import Any, Self

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.where import Conditions
from nearvote_client.wire import Array, Table, most_bytes, stack_tables, take_rows
from nearvote_kernels import MAX_K

from ..evaluation.calibration import Calibration
from ..features.cells import Faults
from ..prediction.settings import Settings
from ..snapshot.snapshot import Snapshot
from .explanation import EXTRA_NEIGHBORS

MAX_QUANTILES = 101
MAX_EXPLAINED_CELLS = 1 << 22


@dataclass(frozen=True)
class Options:
    """What a result is to hold. Most fields are those of `Query` in service.proto."""

    radius: float | None = None
    with_predictions: bool = True
    with_probabilities: bool = False
    with_neighbors: bool = False
    with_query_values: bool = False
    explain: str | None = None
    quantiles: tuple[float, ...] = ()
    coverage: float | None = None
    with_novelty: bool = False
    abstain: float | None = None

    @property
    def needs_calibration(self) -> bool:
        return self.coverage is not None or self.with_novelty or self.abstain is not None


@dataclass(frozen=True)
class Request:
    """Some query rows, and all that decides their answers. Make one with `checked`."""

    snapshot: Snapshot
    rows: Table | Array
    """The features by name, or the (n_rows,) ids of stored rows."""
    n_rows: int
    settings: Settings
    """The model's settings, with the caller's overrides."""
    options: Options
    conditions: Conditions
    rejected: Faults
    """The rows that the caller could not read, with the reasons."""
    calibration: Calibration | None = None
    """The scheduler adds this if the options need it."""

    @classmethod
    def checked(
        cls,
        snapshot: Snapshot,
        rows: Table | Array,
        options: Options,
        overrides: dict[str, Any],
        conditions: Conditions | None = None,
        rejected: Faults | None = None,
    ) -> Self:
        """Resolve the settings, and raise whatever is wrong apart from the rows themselves."""
        settings = snapshot.settings_with(overrides)
        n_rows = len(next(iter(rows.values())) if isinstance(rows, dict) else rows)
        request = cls(snapshot, rows, n_rows, settings, options, conditions or {}, rejected or {})
        _check(request)
        if options.needs_calibration:
            _check_calibrated(request)
        return request

    @property
    def is_by_id(self) -> bool:
        return not isinstance(self.rows, dict)

    @property
    def has_own_settings(self) -> bool:
        """Whether the caller gave any setting, even one that equals the model's."""
        return self.settings is not self.snapshot.definition.settings

    @property
    def n_searched(self) -> int:
        """How many neighbours to search for. A stored row finds itself among them."""
        count = self.settings.k + self.is_by_id
        if self.options.explain is None:
            return count
        return min(count + EXTRA_NEIGHBORS, self.snapshot.n_rows, MAX_K)

    def cells_per_row(self) -> int:
        """Estimate how many values it takes to answer one row."""
        definition = self.snapshot.definition
        options = self.options
        per_neighbor = len(definition.fields)
        if options.explain is not None:
            per_neighbor += 4 * len(definition.space.shares)
        n_cells = self.settings.k * per_neighbor + len(options.quantiles)
        if options.with_probabilities or options.coverage is not None:
            n_cells += self.snapshot.n_classes
        return n_cells

    def least_result_bytes(self) -> int:
        """Return a lower bound on the size of the result in a message."""
        definition = self.snapshot.definition
        per_neighbor = 0
        if self.options.with_neighbors:
            id_bytes = 8 if definition.id_kind == "integers" else 2
            per_neighbor += 8 + id_bytes
        if self.options.explain is not None:
            per_neighbor += 4 * definition.space.n_values
        per_row = self.settings.k * per_neighbor
        if self.options.with_probabilities:
            per_row += 8 * self.snapshot.n_classes
        return self.n_rows * per_row


def _check(request: Request) -> None:
    snapshot = request.snapshot
    options = request.options
    k = request.settings.k
    snapshot.require_rows()
    n_candidates = snapshot.n_rows - request.is_by_id
    if k > n_candidates:
        noun = "other rows" if request.is_by_id else "rows"
        raise InvalidInputError(f"k is {k}, and the model has only {n_candidates} {noun}")
    if options.radius is not None and not options.radius >= 0:
        raise InvalidInputError(f"the radius must be 0 or more, not {options.radius}")
    if options.with_probabilities and not snapshot.classes:
        raise InvalidInputError("the model regresses, so it has no probabilities")
    if options.quantiles:
        if len(snapshot.classes) == len(snapshot.definition.targets):
            raise InvalidInputError("the model classifies, so it has no quantiles")
        are_shares = all(0 <= level <= 1 for level in options.quantiles)
        if len(options.quantiles) > MAX_QUANTILES or not are_shares:
            raise InvalidInputError(f"there may be {MAX_QUANTILES} quantiles, each from 0 to 1")
    n_shown = k * len(snapshot.definition.space.shares)
    if options.explain is not None and n_shown > MAX_EXPLAINED_CELLS:
        raise InvalidInputError(
            f"an explanation may show {MAX_EXPLAINED_CELLS:,} values; use a smaller k"
        )


def _check_calibrated(request: Request) -> None:
    options = request.options
    if request.conditions or options.radius is not None:
        raise InvalidInputError(
            "coverage and novelty are calibrated on all rows, so they take no filter or radius"
        )
    if options.coverage is not None and not 0 < options.coverage < 1:
        raise InvalidInputError(f"the coverage must be between 0 and 1, not {options.coverage}")
    if options.abstain is not None and not 0 < options.abstain <= 1:
        raise InvalidInputError(
            f"abstain must be a novelty above 0 and at most 1, not {options.abstain}"
        )


@dataclass
class Result:
    """The answers to consecutive rows. Tables and arrays are named as the fields of `Answer`."""

    n_rows: int
    errors: dict[int, RowError]
    """By row, counted from the first of these rows."""
    tables: dict[str, Table] = field(default_factory=dict)
    arrays: Table = field(default_factory=dict)

    def put(self, table: str, column: str, array: Array) -> None:
        self.tables.setdefault(table, {})[column] = array

    def all_arrays(self) -> list[Array]:
        tables = (*self.tables.values(), self.arrays)
        return [array for table in tables for array in table.values()]

    def message_bytes(self) -> int:
        """Return an upper bound on the size of this result in a message."""
        error_bytes = sum(4 * len(error.reason) + 24 for error in self.errors.values())
        return sum(map(most_bytes, self.all_arrays())) + error_bytes

    def labels(self, snapshot: Snapshot) -> Table:
        """Return the classes that the columns of the probabilities or the sets stand for."""
        by_class = self.tables.get("probabilities") or self.tables.get("sets", {})
        return {target: snapshot.classes[target].labels for target in by_class}

    def take(self, rows: slice) -> "Result":
        """Return the answers to some of the rows."""
        taken = range(rows.start, rows.stop)
        errors = {}
        if self.errors:
            errors = {row - rows.start: self.errors[row] for row in taken if row in self.errors}
        tables = {name: take_rows(table, rows) for name, table in self.tables.items()}
        for kind in tables.keys() & ("missing", "unseen"):
            tables[kind] = {name: flags for name, flags in tables[kind].items() if flags.any()}
        return Result(len(taken), errors, tables, take_rows(self.arrays, rows))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        """Return the parts, one below the other."""
        if len(parts) == 1:
            return parts[0]
        errors: dict[int, RowError] = {}
        n_rows = 0
        for part in parts:
            errors |= {n_rows + row: error for row, error in part.errors.items()}
            n_rows += part.n_rows
        sizes = [part.n_rows for part in parts]
        tables = {}
        for name in dict.fromkeys(name for part in parts for name in part.tables):
            tables[name] = stack_tables([part.tables.get(name, {}) for part in parts], sizes)
        arrays = stack_tables([part.arrays for part in parts], sizes)
        return cls(n_rows, errors, tables, arrays)


def errors_in(faults: Faults, rows: slice) -> dict[int, RowError]:
    """Return the faults of some rows as errors, counted from the first of those rows."""
    if not faults:
        return {}
    return {
        offset: RowError(offset, faults[row])
        for offset, row in enumerate(range(rows.start, rows.stop))
        if row in faults
    }
