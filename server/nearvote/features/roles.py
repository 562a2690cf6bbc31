"""What a fit makes of each column: its role, and the value that stands in for a missing one."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.results import ROLES_IN_USE
from nearvote_client.tables import match_names
from nearvote_client.wire import TEXT, Array, Table

from .categories import Words, category_key, na_is_a_value
from .cells import Faults, as_days, read_day, read_number, require_no_faults

_ID_NAME = re.compile(
    r"(?i:^(index|key|row|unnamed: \d+|#)$|^id[\W_]|(^|[\W_])(id|uuid|guid)$)|[a-z]I[dD]$"
)
"""Names such as "id", "store_id" and "userId", whose numbers are never amounts."""
_SERIAL_NAME = re.compile(r"(?i:(^|[\W_])(name|number|no|nr|key)$)|[a-z](Name|Number|No|Key)$")
"""Names such as "order_no", which mark an identifier only if the values look like one too."""
_ENOUGH_ROWS = 20
"""With fewer, distinct values are no sign of an identifier."""
_ROLE_OF_DTYPE = {"M": "date", "b": "boolean"}


@dataclass(frozen=True)
class Feature:
    """One column of the training rows. These fields are stored with the model."""

    name: str
    """A bare matrix is named ""."""
    role: str
    """One of `ROLES_IN_USE`, or else the reason why the column is ignored."""
    width: int = 0
    """How many values a vector has. It is 0 for anything else."""
    fill: float | str | None = None
    """What stands in for a missing value: the median, or the commonest category."""
    keeps_na: bool = False
    """Whether "NA" is a category here, and not a missing value."""

    @property
    def is_used(self) -> bool:
        return self.role in ROLES_IN_USE

    @cached_property
    def n_columns(self) -> int:
        """How many columns it takes in a matrix."""
        return max(1, self.width)

    @cached_property
    def description(self) -> str:
        """What an error calls it."""
        return f"column {self.name!r}" if self.name else "the matrix"


@dataclass(frozen=True)
class _Guess:
    """What a column would be as a feature, and whether it had better not be one."""

    feature: Feature
    reason_to_ignore: str | None = None
    """It is "empty", "constant" or "identifier"."""


def are_mistakes(n_odd: int, n_odd_words: int, n_cells: int) -> bool:
    """Say whether the odd cells among numbers or dates are too few to make the column a category.

    `n_odd` of the `n_cells` cannot be read, and they have `n_odd_words` distinct spellings.
    """
    if 2 * n_odd > n_cells:
        return False
    return 10 * n_odd <= n_cells or n_odd_words <= 3


def choose_roles(
    table: Table, listed: Sequence[str], categories: Sequence[str]
) -> tuple[Feature, ...]:
    """Return a `Feature` for every column of the training rows, even those that are ignored.

    If any are `listed`, only those are used. The columns in `categories` are never read as numbers.
    """
    if "" in table and len(table) > 1:
        raise InvalidInputError("a column has no name")
    if not table or any(column.shape[1:] == (0,) for column in table.values()):
        raise InvalidInputError("there are no features")
    if "" in table and (listed or categories or table[""].dtype.kind in "OM"):
        table = by_position(table[""])
    wanted = _existing_names(listed, table)
    forced = _existing_names(categories, table)

    features = []
    ignored = {}
    for name, column in table.items():
        if wanted and name not in wanted:
            features.append(Feature(name, "unlisted"))
            continue
        guess = _guess(name, column, is_category=name in forced)
        features.append(guess.feature)
        reason = guess.reason_to_ignore
        is_asked_for = name in wanted or name in forced
        if reason == "empty" or (reason and not is_asked_for):
            ignored[name] = reason

    if not any(feature.is_used and feature.name not in ignored for feature in features):
        # Constants and identifiers are better than no features at all.
        ignored = {name: reason for name, reason in ignored.items() if reason == "empty"}
    chosen = tuple(
        Feature(feature.name, ignored[feature.name]) if feature.name in ignored else feature
        for feature in features
    )
    if not any(feature.is_used for feature in chosen):
        raise InvalidInputError("there are no features: every column is empty")
    return chosen


def by_position(matrix: Array) -> Table:
    """Return the columns of a matrix under the names "0", "1" and so on."""
    columns = matrix.reshape(len(matrix), -1).T
    return {str(i): column for i, column in enumerate(columns)}


def _existing_names(names: Sequence[str], table: Table) -> set[str]:
    """Return the table's own spellings of the names, all of which it must have."""
    matched = match_names(names, table)
    for name in names:
        if name not in matched:
            raise InvalidInputError(f"the rows have no column {name!r}")
    return set(matched.values())


def _guess(name: str, column: Array, is_category: bool) -> _Guess:
    if column.ndim == 2:
        return _Guess(Feature(name, "vector", column.shape[1]))
    if not name:
        return _Guess(Feature(name, "vector", 1))
    if column.dtype == TEXT or is_category:
        return _guess_from_words(name, column, is_category)
    return _guess_from_numbers(name, column)


def _guess_from_numbers(name: str, column: Array) -> _Guess:
    """Guess at a column (n_rows,) of numbers, booleans or times."""
    feature = Feature(name, _ROLE_OF_DTYPE.get(column.dtype.kind, "number"))
    values = as_days(column, feature.description, {}) if feature.role == "date" else column
    present = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    if not len(present):
        return _Guess(feature, "empty")
    middle = len(present) // 2
    median = float(np.partition(present, middle)[middle])
    feature = replace(feature, fill=median)
    if present.min() == present.max():
        return _Guess(feature, "constant")
    if feature.role != "number":
        return _Guess(feature)
    if ((present == 0) | (present == 1)).all():
        return _Guess(replace(feature, role="boolean"))

    has_id_name = _ID_NAME.search(name)
    may_identify = has_id_name or _may_count_rows(present, len(values)) or _SERIAL_NAME.search(name)
    if not (may_identify and (present % 1 == 0).all()):
        return _Guess(feature)
    is_consecutive = (np.diff(present) == 1).all()
    if is_consecutive or _are_distinct(len(np.unique(present)), len(present)):
        is_sure = has_id_name or len(present) >= _ENOUGH_ROWS
        return _Guess(feature, "identifier" if is_sure else None)
    if has_id_name:
        # Such as store_id, which repeats: near numbers are not alike.
        return _guess_from_words(name, column, is_category=True)
    return _Guess(feature)


def _may_count_rows(present: Array, n_rows: int) -> bool:
    """Say whether a column starts and ends as the numbers of the rows would, from 0 or from 1."""
    if n_rows < _ENOUGH_ROWS or present[0] not in (0, 1):
        return False
    return bool(present[-1] - n_rows == present[0] - 1)


def _are_distinct(n_distinct: int, n_present: int) -> bool:
    return n_distinct >= 0.9 * n_present


def _guess_from_words(name: str, column: Array, is_category: bool) -> _Guess:
    """Guess at a column (n_rows,) as text. Unless it `is_category`, it may turn out to be dates."""
    raw = Words.of(column)
    feature = Feature(name, "category", keeps_na=na_is_a_value(raw.words))
    words = raw.cleaned(feature.keeps_na).words
    word_counts = np.bincount(raw.positions).tolist()
    spellings = [
        (word, count) for word, count in zip(words, word_counts, strict=True) if word is not None
    ]
    if not spellings:
        return _Guess(feature, "empty")
    if not is_category:
        if _mostly_readable(spellings, read_day):
            return _guess_from_dates(feature, column)
        if _mostly_readable(spellings, read_number):
            _require_numbers(feature, column, spellings)

    counts = Counter[str]()
    for word, count in spellings:
        counts[category_key(word)] += count
    commonest = min(counts, key=lambda key: (-counts[key], key))
    fill = next(word for word, _ in spellings if category_key(word) == commonest)
    feature = replace(feature, fill=fill)
    if len(counts) == 1:
        return _Guess(feature, "constant")
    n_present = counts.total()
    may_identify = n_present >= _ENOUGH_ROWS or _ID_NAME.search(name) or _SERIAL_NAME.search(name)
    if may_identify and _are_distinct(len(counts), n_present):
        return _Guess(feature, "identifier")
    return _Guess(feature)


def _guess_from_dates(feature: Feature, text: Array) -> _Guess:
    """Guess at a column of text that is mostly dates. Any other word in it is an error."""
    faults = Faults()
    days = as_days(text, feature.description, faults)
    require_no_faults(faults)
    as_numbers = _guess_from_numbers("", days)
    dates = Feature(feature.name, "date", fill=as_numbers.feature.fill)
    is_constant = as_numbers.reason_to_ignore == "constant"
    return _Guess(dates, "constant" if is_constant else None)


def _require_numbers(feature: Feature, text: Array, spellings: list[tuple[str, int]]) -> None:
    """Raise an error for the first word that is not a number, in a column that mostly is."""
    odd_word = next((word for word, _ in spellings if read_number(word) is None), None)
    if odd_word is None:
        return
    row = next(i for i, cell in enumerate(text.tolist()) if cell and cell.strip() == odd_word)
    raise RowError(
        row,
        f"{feature.description} is {odd_word[:40]!r}, among numbers;"
        " fix it, or list it in `categories`",
    )


def _mostly_readable(spellings: list[tuple[str, int]], read: Callable[[str], float | None]) -> bool:
    """Say whether `read` takes all the (word, count) pairs, but for a few mistakes."""
    n_cells = sum(count for _, count in spellings)
    n_odd = 0
    n_odd_words = 0
    for word, count in spellings:
        if read(word) is None:
            n_odd += count
            n_odd_words += 1
            if not are_mistakes(n_odd, n_odd_words, n_cells):
                return False
    return True
