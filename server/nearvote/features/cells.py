"""A column of any of the wire's types, as what its role needs. A cell that does not fit fails its own row."""

import re
import warnings
from collections.abc import Callable

import numpy as np

from nearvote_client.wire import TEXT, TIME, Array, factorise

Faults = dict[int, str]

NULL_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?")
"""In lower case. "None" is not one, for it is often a real category."""
TRUTH_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}

_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf)", re.ASCII)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?", re.ASCII)
_DAY = np.timedelta64(1, "D")


def read_number(word: str) -> float | None:
    word = word.strip().lower()
    return float(word) if _NUMBER.fullmatch(word) else None


def read_day(word: str) -> float | None:
    if not _ISO_DATE.fullmatch(word := word.strip()):
        return None
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # NumPy warns as it converts an offset to UTC.
            return float(_days(np.array(word, TIME)))
    except ValueError:
        return None


def is_null(word: str | None) -> bool:
    return word is None or word.strip().lower() in NULL_WORDS


def as_numbers(column: Array, what: str, faults: Faults) -> Array:
    """NaN where there is none."""
    if column.dtype == TEXT:
        return _read(column, read_number, what, "a number", faults)
    if column.dtype.kind == "M":
        return _refuse(column, f"{what} is a date, not a number", faults)
    return column


def as_truths(column: Array, what: str, faults: Faults) -> Array:
    if column.dtype == TEXT:
        return _read(
            column,
            lambda w: TRUTH_WORDS.get(w.strip().lower(), read_number(w)),
            what,
            "true or false",
            faults,
        )
    return as_numbers(column, what, faults)


def as_days(column: Array, what: str, faults: Faults) -> Array:
    """Since 1970, in UTC. NaN where there is no date."""
    if column.dtype == TEXT:
        return _read(column, read_day, what, "a date in ISO 8601", faults)
    return (
        _days(column)
        if column.dtype.kind == "M"
        else _refuse(column, f"{what} is a number, not a date", faults)
    )


def as_times(days: Array) -> Array:
    """To the millisecond, which hides the rounding in `as_days`."""
    return np.asarray(np.rint(days * 86_400_000).astype("m8[ms]") + np.zeros((), TIME))


def _days(times: Array) -> Array:
    return np.asarray((times - np.zeros((), TIME)) / _DAY)


def _refuse(column: Array, reason: str, faults: Faults) -> Array:
    for row in np.nonzero(~np.isnan(column))[0].tolist():
        faults.setdefault(row, reason)
    return np.full(column.shape, np.nan)


def _read(
    text: Array, read: Callable[[str], float | None], what: str, kind: str, faults: Faults
) -> Array:
    words, positions = factorise(text.ravel().tolist())
    numbers = [np.nan if is_null(word) else read(word) for word in words]
    for at in np.flatnonzero(
        np.array([number is None for number in numbers], np.bool_)[positions]
    ).tolist():
        row = at * len(text) // text.size
        faults.setdefault(row, f"{what} is {words[positions[at]][:40]!r}, which is not {kind}")
    return np.asarray(np.array(numbers, np.float64)[positions].reshape(text.shape))
