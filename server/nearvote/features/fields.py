"""Targets, attributes and ids: the columns of a row that do not count in its distance.

Targets and attributes are kept as int64 *tags*, which is what a search can filter on. The tags of
numbers and times order as the values do.
"""

import re
import warnings
from typing import Any

import numpy as np

from nearvote_client.arrays import find_missing
from nearvote_client.errors import InvalidInputError, RowError
from nearvote_client.wire import TEXT, TIME, Array

KINDS: dict[str, np.dtype[Any]] = {
    "integers": np.dtype(np.int64),
    "numbers": np.dtype(np.float64),
    "booleans": np.dtype(np.bool_),
    "text": TEXT,
    "times": TIME,
}
_UNKNOWN_WORD = -1
_LONG_YEAR = re.compile(r"\s*\d{5}")


def kind_of(values: Array) -> str:
    """Return the key in `KINDS` for an array's type. Any other type counts as numbers."""
    for kind, dtype in KINDS.items():
        if dtype == values.dtype:
            return kind
    return "numbers"


def conform(values: Array, kind: str, what: str) -> Array:
    """Return `values` (n_rows,) in the type of this kind.

    Raise an error that names them as `what` if one is missing, or would be changed.
    """
    if values.ndim != 1:
        raise InvalidInputError(f"{what} must be one column")
    if not len(values):
        return np.empty(0, KINDS[kind])
    is_missing = find_missing(values)
    if is_missing.any():
        raise RowError(int(is_missing.argmax()), f"{what} is missing")
    if kind_of(values) == "text" and kind == "times":
        values = _parse_times(values, what)
    given = kind_of(values)
    if given in ("numbers", "times"):
        _require_finite(values, what)
    if given != kind and {given, kind} != {"integers", "numbers"}:
        raise InvalidInputError(f"{what} must be {kind}, not {given}")
    if given == "numbers" and kind == "integers":
        _require_whole(values, what)
    return values.astype(KINDS[kind], copy=False)


def _require_finite(values: Array, what: str) -> None:
    is_finite = np.isfinite(values)
    if not is_finite.all():
        row = int(is_finite.argmin())
        problem = "infinite" if np.isinf(values[row]) else "missing"
        raise RowError(row, f"{what} is {problem}")


def _require_whole(values: Array, what: str) -> None:
    # Beyond 2 ** 53 a float may already have lost digits.
    is_bad = (values != np.floor(values)) | (np.abs(values) > 2**53)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise RowError(row, f"{what} must be an integer, not {values[row]}")


def _parse_times(text: Array, what: str) -> Array:
    # NumPy would read all of "20240105" as a year.
    example = next(filter(_LONG_YEAR.match, text.ravel().tolist()), None)
    if example is not None:
        raise InvalidInputError(f"{what} must be times such as 2024-01-05, not {example!r}")
    try:
        # NumPy warns as it converts an offset to UTC.
        with warnings.catch_warnings(action="ignore"):
            return text.astype(TIME)
    except ValueError as error:
        raise InvalidInputError(f"{what} must be times in ISO 8601: {error}") from None


class Field:
    """One target or attribute, and how its values become tags.

    One writer may add words while any number of readers use the older ones.
    """

    def __init__(self, name: str, kind: str, task: str = "") -> None:
        self.name = name
        self.kind = kind
        """A key of `KINDS`."""
        self.task = task
        """It is "classify" or "regress" for a target, and empty for an attribute."""
        self._tags: dict[str, int] = {}
        self._words = np.empty(0, TEXT)
        """The word of each tag, and then room for more."""

    def encode(self, values: Array, learn: bool) -> Array:
        """Return the tags (n_rows,) of values that have been through `conform`.

        Unless it may be learned, a new word gets a tag that no row has.
        """
        if self.kind == "numbers":
            numbers = values + 0.0  # This turns -0.0 into 0.0.
            return _flip_negatives(numbers.view(np.int64))
        if self.kind != "text":
            return values.astype(np.int64)
        words = values.tolist()
        if learn:
            self._learn(words)
        return np.array([self._tags.get(word, _UNKNOWN_WORD) for word in words], np.int64)

    def _learn(self, words: list[str]) -> None:
        new_words = [word for word in dict.fromkeys(words) if word not in self._tags]
        if not new_words:
            return
        start = len(self._tags)
        end = start + len(new_words)
        if end > len(self._words):
            room = np.empty(2 * end - start, TEXT)
            self._words = np.concatenate([self._words[:start], room])
        # The words go first, so that no reader sees a tag without a word.
        self._words[start:end] = new_words
        self._tags.update(zip(new_words, range(start, end), strict=True))

    def decode(self, tags: Array) -> Array:
        """Return the values of tags of any shape."""
        if self.kind == "numbers":
            return _flip_negatives(tags).view(np.float64)
        if self.kind == "text":
            return self._words[tags]
        return tags.astype(KINDS[self.kind])


def _flip_negatives(bits: Array) -> Array:
    """Reverse the order of negative int64s, since the bits of negative floats order backwards.

    This function is its own inverse.
    """
    all_ones_if_negative = bits >> 63
    return np.asarray(bits ^ (all_ones_if_negative & np.iinfo(np.int64).max))
