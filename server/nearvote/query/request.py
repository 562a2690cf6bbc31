"""What a query asks, and what it gets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from nearvote_client.errors import RowError
from nearvote_client.where import Conditions
from nearvote_client.wire import Array, Table, most_bytes, stack_tables, take_rows

from ..features.cells import Faults


@dataclass(frozen=True)
class Options:
    """See `Query` in service.proto."""

    overrides: dict[str, Any] = field(default_factory=dict)
    """Of the model's `Settings`."""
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
    def need_calibration(self) -> bool:
        return self.coverage is not None or self.with_novelty or self.abstain is not None


@dataclass(frozen=True)
class Request:
    rows: Table | Array
    """Features, or the ids of stored rows."""
    options: Options = field(default_factory=Options)
    conditions: Conditions = field(default_factory=dict)
    rejected: Faults = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return len(next(iter(self.rows.values())) if isinstance(self.rows, dict) else self.rows)


@dataclass
class Result:
    """For consecutive rows. `errors` counts rows from the first of them. The keys are fields of `Answer`."""

    n_rows: int
    errors: dict[int, RowError]
    tables: dict[str, Table] = field(default_factory=dict)
    arrays: Table = field(default_factory=dict)

    def put(self, table: str, column: str, array: Array) -> None:
        self.tables.setdefault(table, {})[column] = array

    def all_arrays(self) -> list[Array]:
        return [array for table in (*self.tables.values(), self.arrays) for array in table.values()]

    def message_bytes(self) -> int:
        """At least what these take on the wire."""
        return sum(map(most_bytes, self.all_arrays())) + sum(
            4 * len(e.reason) + 24 for e in self.errors.values()
        )

    def take(self, rows: slice) -> "Result":
        own = range(rows.start, rows.stop)
        errors = (
            {row - rows.start: self.errors[row] for row in own if row in self.errors}
            if self.errors
            else {}
        )
        tables = {name: take_rows(table, rows) for name, table in self.tables.items()}
        for kind in tables.keys() & ("missing", "unseen"):
            tables[kind] = {name: flags for name, flags in tables[kind].items() if flags.any()}
        return Result(len(own), errors, tables, take_rows(self.arrays, rows))

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        sizes, errors, start = [part.n_rows for part in parts], dict[int, RowError](), 0
        for part in parts:
            errors |= {start + row: error for row, error in part.errors.items()}
            start += part.n_rows
        names = dict.fromkeys(name for part in parts for name in part.tables)
        tables = {
            name: stack_tables([part.tables.get(name, {}) for part in parts], sizes)
            for name in names
        }
        return cls(start, errors, tables, stack_tables([part.arrays for part in parts], sizes))


def steps(total: int, size: int) -> Iterator[slice]:
    """At least one, even for no rows."""
    size = max(1, size)
    return (slice(start, min(start + size, total)) for start in range(0, max(1, total), size))


def errors_in(faults: Faults, rows: slice) -> dict[int, RowError]:
    own = filter(faults.__contains__, range(rows.start, rows.stop) if faults else ())
    return {row - rows.start: RowError(row - rows.start, faults[row]) for row in own}
