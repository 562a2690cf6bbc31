"""Targets, attributes and ids: columns that ride along with the rows.

Targets and attributes are kept as int64 *tags*, which is what a search can filter on. The tags of
numbers and times order as the values do.
"""

import warnings
from typing import Any

import numpy as np

from nearvote_client.arrays import find_missing
from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import TEXT, TIME, Array

INTEGER, NUMBER, BOOLEAN = np.dtype(np.int64), np.dtype(np.float64), np.dtype(np.bool_)
KINDS: dict[str, np.dtype[Any]] = {
    "integers": INTEGER,
    "numbers": NUMBER,
    "booleans": BOOLEAN,
    "text": TEXT,
    "times": TIME,
}
_UNKNOWN_WORD = -1


def kind_of(values: Array) -> str:
    return next((kind for kind, dtype in KINDS.items() if dtype == values.dtype), "numbers")


def conform(values: Array, kind: str, what: str) -> Array:
    """`values` as a vector of this kind, if that changes none of them and none is missing."""
    if values.ndim != 1:
        raise InvalidInputError(f"{what} must be one column")
    if not len(values):
        return np.empty(0, KINDS[kind])
    for row in np.flatnonzero(find_missing(values))[:1].tolist():
        raise RowError(row, f"{what} is missing")
    if (kind_of(values), kind) == ("text", "times"):
        values = _parse_times(values, what)
    given = kind_of(values)
    if given in ("numbers", "times"):
        for row in np.flatnonzero(~np.isfinite(values))[:1].tolist():
            raise RowError(row, f"{what} is {'infinite' if np.isinf(values[row]) else 'missing'}")
    if given != kind and {given, kind} != {"integers", "numbers"}:
        raise InvalidInputError(f"{what} must be {kind}, not {given}")
    if (given, kind) == ("numbers", "integers"):
        for row in np.flatnonzero((values != np.floor(values)) | (np.abs(values) > 2**53))[
            :1
        ].tolist():
            raise RowError(row, f"{what} must be an integer, not {values[row]}")
    return values.astype(KINDS[kind], copy=False)


def _parse_times(text: Array, what: str) -> Array:
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # NumPy warns as it converts an offset to UTC.
            return text.astype(TIME)
    except ValueError as error:
        raise InvalidInputError(f"{what} must be times in ISO 8601: {error}") from None


class Field:
    """One writer may add words while any number of readers use the older ones."""

    def __init__(self, name: str, kind: str, task: str = "") -> None:
        self.name, self.kind, self.task = name, kind, task
        """`task` is "classify" or "regress" for a target, and empty for an attribute."""
        self._tags: dict[str, int] = {}
        self._words = np.empty(0, TEXT)

    def encode(self, values: Array, learn: bool) -> Array:
        """The tags of conformed values. Unless it may `learn`, a new word gets a tag that no row has."""
        if self.kind == "numbers":
            return _in_order((values + 0.0).view(np.int64))
        if self.kind != "text":
            return values.astype(np.int64)
        words = values.tolist()
        if learn and (new := [word for word in dict.fromkeys(words) if word not in self._tags]):
            start, end = len(self._tags), len(self._tags) + len(new)
            if end > len(self._words):
                self._words = np.concatenate(
                    [self._words[:start], np.empty(end, TEXT), np.empty(len(new), TEXT)]
                )
            self._words[start:end] = new
            self._tags.update(zip(new, range(start, end), strict=True))
        return np.array([self._tags.get(word, _UNKNOWN_WORD) for word in words], np.int64)

    def decode(self, tags: Array) -> Array:
        if self.kind == "numbers":
            return _in_order(tags).view(np.float64)
        return self._words[tags] if self.kind == "text" else tags.astype(KINDS[self.kind])


def _in_order(bits: Array) -> Array:
    """Negative floats order backwards as integers. This turns them round, and is its own inverse."""
    return np.asarray(bits ^ ((bits >> 63) & np.iinfo(np.int64).max))
