"""Categories.

Rows are stored with their words, and searched by codes that last only as long as the process.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from nearvote_client.arrays import as_text
from nearvote_client.wire import TEXT, Array, factorise
from nearvote_kernels import MISSING_CODE

from .cells import is_null

UNSEEN_CODE = -2
"""The code of a query's category that no training row has."""
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def category_key(word: str) -> str:
    """Return what the spellings of one category share.

    Letter case, spacing and Unicode form do not count, and nor does the ".0" of a whole number.
    """
    key = " ".join(unicodedata.normalize("NFKC", word).split()).casefold()
    if key.endswith("0") and (whole_number := _WHOLE_NUMBER.fullmatch(key)):
        return whole_number[1]
    return key


def na_is_a_value(words: Iterable[str | None]) -> bool:
    """Say whether all are codes such as EU and US, among which NA is North America or Namibia."""
    present = [word.strip() for word in words if word and not is_null(word)]
    if not present:
        return False
    return all(len(word) == 2 and word.isalpha() and word.isupper() for word in present)


class Words(NamedTuple):
    """A column of text, as its distinct words and each row's position among them."""

    words: list[str | None]
    """None stands for a missing value."""
    positions: Array
    """(n_rows,) indices into `words`."""

    @classmethod
    def of(cls, column: Array) -> Self:
        """Take a column (n_rows,) of any type as text."""
        text = column if column.dtype == TEXT else as_text(column)
        return cls(*factorise(text.tolist()))

    def cleaned(self, keep_na: bool) -> Self:
        """Return the column trimmed, and with None for each word that stands for no value."""

        def clean(word: str | None) -> str | None:
            if not word:
                return None
            if is_null(word) and not (keep_na and category_key(word) == "na"):
                return None
            return word.strip()

        return self._replace(words=[clean(word) for word in self.words])

    def spread(self, values: list[object], dtype: type) -> Array:
        """Given a value for each word, return the value (n_rows,) of each row."""
        return np.asarray(np.array(values, dtype)[self.positions])

    def cells(self) -> Array:
        """Return each row's word, as an array (n_rows,) of objects."""
        return self.spread(list(self.words), object)


class Vocabulary:
    """The codes of one column's categories.

    One writer may add words while any number of readers use the older ones.
    """

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self.words: list[str] = []
        """Each code's first spelling."""

    def encode(self, column: Words, learn: bool) -> Array:
        """Return int32 codes (n_rows,). A new word gets `UNSEEN_CODE`, unless it may be learned."""

        def code_of(word: str | None) -> int:
            if word is None:
                return MISSING_CODE
            key = category_key(word)
            if learn and key not in self._codes:
                self.words.append(word)  # First, so that no reader sees a code without a word.
                self._codes[key] = len(self.words) - 1
            return self._codes.get(key, UNSEEN_CODE)

        return column.spread([code_of(word) for word in column.words], np.int32)

    def decode(self, codes: Array) -> Array:
        """Return the words of codes of any shape, with None where a code is missing or unseen."""
        distinct, positions = np.unique(codes, return_inverse=True)
        words = [self.words[code] if code >= 0 else None for code in distinct.tolist()]
        return np.asarray(np.array(words, TEXT)[positions].reshape(codes.shape))
