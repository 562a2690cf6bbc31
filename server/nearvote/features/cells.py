"""Converts a column of any of the wire's types to the numbers that its role needs.

A cell that does not fit fails only its own row: it becomes NaN, and the reason is added to
`faults`. In these functions `what` names the column for such reasons.
"""

import math
import re
import warnings
from collections.abc import Callable

import numpy as np

from nearvote_client.errors import RowError
from nearvote_client.wire import TEXT, TIME, Array, factorise

Faults = dict[int, str]
"""Why each bad row is bad, by its number."""

NULL_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?")
"""What stands for no value, in lower case. "None" does not, for it is often a real category."""
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?", re.ASCII)
_DAY = np.timedelta64(1, "D")
_EPOCH = np.zeros((), TIME)


def require_no_faults(faults: Faults, first_row: int = 0) -> None:
    """Raise `RowError` for the first bad row, if any. `first_row` is added to its number."""
    if faults:
        row = min(faults)
        raise RowError(first_row + row, faults[row])


def read_number(word: str) -> float | None:
    """Return the number that a word spells in the plainest way, or else None."""
    word = word.strip().lower()
    return float(word) if _NUMBER.fullmatch(word) else None


def read_day(word: str) -> float | None:
    """Return the days since 1970 of a date or time in ISO 8601, or else None."""
    word = word.strip()
    if not _ISO_DATE.fullmatch(word):
        return None
    try:
        # NumPy warns as it converts an offset to UTC.
        with warnings.catch_warnings(action="ignore"):
            return float(_days_since_epoch(np.array(word, TIME)))
    except ValueError:
        return None


def _read_truth(word: str) -> float | None:
    return TRUTH_WORDS.get(word.strip().lower(), read_number(word))


def is_null(word: str | None) -> bool:
    """Say whether a cell stands for no value."""
    return word is None or word.strip().lower() in NULL_WORDS


def as_numbers(column: Array, what: str, faults: Faults) -> Array:
    """Return a column as numbers of the same shape, with NaN where there is none."""
    if column.dtype == TEXT:
        return _read_cells(column, read_number, what, "a number", faults)
    if column.dtype.kind == "M":
        return _refuse_cells(column, f"{what} is a date, not a number", faults)
    return column


def as_truths(column: Array, what: str, faults: Faults) -> Array:
    """Return a column as `as_numbers` does, and read words such as "yes" as 1 or 0."""
    if column.dtype == TEXT:
        return _read_cells(column, _read_truth, what, "true or false", faults)
    return as_numbers(column, what, faults)


def as_days(column: Array, what: str, faults: Faults) -> Array:
    """Return a column as days since 1970 in UTC, with NaN where there is no date."""
    if column.dtype == TEXT:
        return _read_cells(column, read_day, what, "a date in ISO 8601", faults)
    if column.dtype.kind == "M":
        return _days_since_epoch(column)
    return _refuse_cells(column, f"{what} is a number, not a date", faults)


def as_times(days: Array) -> Array:
    """Undo `as_days`, to the nearest millisecond, which hides its rounding."""
    milliseconds = np.rint(days * 86_400_000).astype("m8[ms]")
    return np.asarray(_EPOCH + milliseconds)


def _days_since_epoch(times: Array) -> Array:
    return np.asarray((times - _EPOCH) / _DAY)


def _refuse_cells(column: Array, reason: str, faults: Faults) -> Array:
    """Fail each row that has a value in a column of the wrong type, and return only NaN."""
    for row in np.nonzero(~np.isnan(column))[0].tolist():
        faults.setdefault(row, reason)
    return np.full(column.shape, np.nan)


def _read_cells(
    text: Array, read: Callable[[str], float | None], what: str, expected: str, faults: Faults
) -> Array:
    """Return the numbers in `text` (n_rows, ...), calling `read` once for each distinct word."""
    words, positions = factorise(text.ravel().tolist())
    numbers = [np.nan if is_null(word) else read(word) for word in words]
    is_unreadable = np.array([number is None for number in numbers], np.bool_)
    cells_per_row = math.prod(text.shape[1:])
    for cell in np.flatnonzero(is_unreadable[positions]).tolist():
        word = words[positions[cell]]
        reason = f"{what} is {word[:40]!r}, which is not {expected}"
        faults.setdefault(cell // cells_per_row, reason)
    return np.asarray(np.array(numbers, np.float64)[positions].reshape(text.shape))
