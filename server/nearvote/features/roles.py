"""What a fit makes of each column: its role, and the value that stands in for a missing one."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.results import ROLES_IN_USE
from nearvote_client.tables import match_names
from nearvote_client.wire import TEXT, Array, Table

from .categories import Words, category_key, na_is_a_value
from .cells import Faults, as_days, read_day, read_number

_ID_NAME = re.compile(
    r"(?i:^(index|key|row|unnamed: \d+|#)$|^id[\W_]|(^|[\W_])(id|uuid|guid)$)|[a-z]I[dD]$"
)
_SERIAL_NAME = re.compile(r"(?i:(^|[\W_])(name|number|no|nr|key)$)|[a-z](Name|Number|No|Key)$")
_ENOUGH_ROWS = 20
"""With fewer, distinct values are no sign of an identifier."""


@dataclass(frozen=True)
class Feature:
    name: str
    """A bare matrix is named ""."""
    role: str
    width: int = 0
    """For a vector."""
    fill: float | str | None = None
    """The median, or the commonest category."""
    keeps_na: bool = False

    @property
    def is_used(self) -> bool:
        return self.role in ROLES_IN_USE

    @property
    def what(self) -> str:
        return f"column {self.name!r}" if self.name else "the matrix"


def are_mistakes(n_odd: int, n_odd_words: int, n_cells: int) -> bool:
    """Whether the odd cells among numbers or dates are so few that the column is not a category."""
    return 2 * n_odd <= n_cells and (10 * n_odd <= n_cells or n_odd_words <= 3)


def choose_roles(
    table: Table, listed: Sequence[str], categories: Sequence[str]
) -> tuple[Feature, ...]:
    if "" in table and len(table) > 1:
        raise InvalidInputError("a column has no name")
    if not table or any(column.shape[1:] == (0,) for column in table.values()):
        raise InvalidInputError("there are no features")
    if "" in table and (listed or categories or table[""].dtype.kind in "OM"):
        table = by_position(table[""])
    wanted, forced = _require(listed, table), _require(categories, table)
    features, ignored = [], {}
    for name, column in table.items():
        if wanted and name not in wanted:
            feature, reason = Feature(name, "unlisted"), None
        elif column.ndim == 2 or not name:
            feature, reason = (
                Feature(name, "vector", column.shape[1] if column.ndim == 2 else 1),
                None,
            )
        elif column.dtype == TEXT or name in forced:
            feature, reason = _from_words(name, column, name in forced)
        else:
            feature, reason = _from_numbers(name, column)
        features.append(feature)
        if reason and (reason == "empty" or name not in wanted | forced):
            ignored[name] = reason
    if all(feature.name in ignored or not feature.is_used for feature in features):
        ignored = {
            name: reason for name, reason in ignored.items() if reason == "empty"
        }  # Better these than none.
    chosen = tuple(Feature(f.name, ignored[f.name]) if f.name in ignored else f for f in features)
    if not any(feature.is_used for feature in chosen):
        raise InvalidInputError("there are no features: every column is empty")
    return chosen


def by_position(matrix: Array) -> Table:
    return {str(i): column for i, column in enumerate(matrix.reshape(len(matrix), -1).T)}


def _require(names: Sequence[str], table: Table) -> set[str]:
    matched = match_names(names, table)
    for name in names:
        if name not in matched:
            raise InvalidInputError(f"the rows have no column {name!r}")
    return set(matched.values())


def _from_numbers(name: str, column: Array) -> tuple[Feature, str | None]:
    """The feature, and the reason to ignore it, if there is one."""
    feature = Feature(name, {"M": "date", "b": "boolean"}.get(column.dtype.kind, "number"))
    values = as_days(column, feature.what, {}) if feature.role == "date" else column
    present = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    if not len(present):
        return feature, "empty"
    feature = replace(
        feature, fill=float(np.partition(present, len(present) // 2)[len(present) // 2])
    )
    if present.min() == present.max():
        return feature, "constant"
    if feature.role == "number" and ((present == 0) | (present == 1)).all():
        return replace(feature, role="boolean"), None
    is_id = _ID_NAME.search(name)
    may_count = (
        len(values) >= _ENOUGH_ROWS
        and present[0] in (0, 1)
        and present[-1] - len(values) == present[0] - 1
    )
    if (
        feature.role == "number"
        and (is_id or may_count or _SERIAL_NAME.search(name))
        and (present % 1 == 0).all()
    ):
        if (np.diff(present) == 1).all() or _are_distinct(len(np.unique(present)), len(present)):
            return feature, "identifier" if is_id or len(present) >= _ENOUGH_ROWS else None
        if is_id:  # Such as store_id: near numbers are not alike.
            return _from_words(name, column, is_category=True)
    return feature, None


def _are_distinct(n_distinct: int, n_present: int) -> bool:
    return n_distinct >= 0.9 * n_present


def _from_words(name: str, column: Array, is_category: bool) -> tuple[Feature, str | None]:
    raw = Words.of(column)
    feature = Feature(name, "category", keeps_na=na_is_a_value(raw.words))
    pairs = zip(
        raw.cleaned(feature.keeps_na).words, np.bincount(raw.positions).tolist(), strict=True
    )
    spellings = [(word, count) for word, count in pairs if word is not None]
    counts = Counter[str]()
    for word, count in spellings:
        counts[category_key(word)] += count
    if not counts:
        return feature, "empty"
    if not is_category and _mostly(spellings, read_day):
        days = as_days(column, feature.what, faults := Faults())
        for row, reason in faults.items():
            raise RowError(row, reason)
        numeric, reason_ignored = _from_numbers("", days)
        return Feature(
            name, "date", fill=numeric.fill
        ), reason_ignored if reason_ignored == "constant" else None
    if not is_category and _mostly(spellings, read_number):
        for odd in (word for word, _ in spellings if read_number(word) is None):
            row = next(i for i, cell in enumerate(column.tolist()) if cell and cell.strip() == odd)
            raise RowError(
                row,
                f"{feature.what} is {odd[:40]!r}, among numbers; fix it, or list it in `categories`",
            )
    commonest = min(counts, key=lambda key: (-counts[key], key))
    feature = replace(
        feature, fill=next(word for word, _ in spellings if category_key(word) == commonest)
    )
    may_identify = (
        counts.total() >= _ENOUGH_ROWS or _ID_NAME.search(name) or _SERIAL_NAME.search(name)
    )
    if len(counts) > 1 and may_identify and _are_distinct(len(counts), counts.total()):
        return feature, "identifier"
    return feature, "constant" if len(counts) == 1 else None


def _mostly(spellings: list[tuple[str, int]], read: Callable[[str], float | None]) -> bool:
    n_cells, n_odd, n_odd_words = sum(count for _, count in spellings), 0, 0
    for word, count in spellings:
        if read(word) is None:
            n_odd, n_odd_words = n_odd + count, n_odd_words + 1
            if not are_mistakes(n_odd, n_odd_words, n_cells):
                return False
    return True
