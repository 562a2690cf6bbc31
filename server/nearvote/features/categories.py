"""Categories. Rows are stored with their words, and searched by codes that last only as long as the process."""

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
_WHOLE = re.compile(r"(-?\d+)\.0+")


def category_key(word: str) -> str:
    """Spellings with one key are one category."""
    key = " ".join(unicodedata.normalize("NFKC", word).split()).casefold()
    return whole[1] if key.endswith("0") and (whole := _WHOLE.fullmatch(key)) else key


def na_is_a_value(words: Iterable[str | None]) -> bool:
    """Among codes such as EU and US, NA is North America or Namibia."""
    present = [word.strip() for word in words if word and not is_null(word)]
    return bool(present) and all(
        len(word) == 2 and word.isalpha() and word.isupper() for word in present
    )


class Words(NamedTuple):
    """A column, as its distinct words and each row's position among them. None is missing."""

    words: list[str | None]
    positions: Array

    @classmethod
    def of(cls, column: Array) -> Self:
        return cls(*factorise((column if column.dtype == TEXT else as_text(column)).tolist()))

    def cleaned(self, keep_na: bool) -> Self:
        def clean(word: str | None) -> str | None:
            is_kept = word is not None and (
                not is_null(word) or (keep_na and category_key(word) == "na")
            )
            return word.strip() if word and is_kept else None

        return self._replace(words=[clean(word) for word in self.words])

    def each(self, values: list[object], dtype: type) -> Array:
        """Spread one value for each word over the rows."""
        return np.asarray(np.array(values, dtype)[self.positions])

    def cells(self) -> Array:
        return self.each(list(self.words), object)


class Vocabulary:
    """One writer may add words while any number of readers use the older ones."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}
        self.words: list[str] = []
        """Each code's first spelling."""

    def encode(self, column: Words, learn: bool) -> Array:
        def code(word: str | None) -> int:
            if word is None:
                return MISSING_CODE
            key = category_key(word)
            if learn and key not in self._codes:
                self.words.append(word)
                self._codes[key] = len(self.words) - 1
            return self._codes.get(key, UNSEEN_CODE)

        return column.each([code(word) for word in column.words], np.int32)

    def decode(self, codes: Array) -> Array:
        """None where a code is missing or unseen."""
        distinct, positions = np.unique(codes, return_inverse=True)
        words = np.array(
            [self.words[code] if code >= 0 else None for code in distinct.tolist()], TEXT
        )
        return np.asarray(words[positions].reshape(codes.shape))
