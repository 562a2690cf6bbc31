"""A first pass over training files, to learn what each column holds."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.errors import InvalidInputError

from ..features.categories import category_key, na_is_a_value
from ..features.roles import are_mistakes
from .blocks import Block
from .spelling import LIKE_A_DATE, LIKE_A_NUMBER, is_text, is_time, without_nulls

_PATTERNS = frozendict(number=LIKE_A_NUMBER, date=LIKE_A_DATE, boolean=r"(?i)^(true|false)$")
"""The kinds that text may turn out to be. A cell that does not match a kind is *odd* for it."""
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_CODE = r"^\+?(0\d{2,}|\d{16,})$"
"""Digits that are not an amount: 007, or more than a float64 holds."""
_MOST_LABELS = 200_000
_MOST_ODD_WORDS = 8
"""More than `are_mistakes` needs to know of."""


class ColumnProfile:
    """What has been seen of one column. The kinds that it returns are those of columns.py.

    A column that `is_label` is not a feature, and its words are counted.
    """

    def __init__(self, is_label: bool = False) -> None:
        self._is_label = is_label
        self._declared_kind = ""
        """It is "date" or "typed" if a file gave the column a type other than text."""
        self._n_cells = 0
        """How many cells of text had a value."""
        self._n_odd = dict.fromkeys(_PATTERNS, 0)
        self._odd_words = {kind: set[str]() for kind in _PATTERNS}
        self._has_codes = False
        self._are_integers = True
        self._label_counts = Counter[str]()
        self._first_places: dict[str, str] = {}
        """Where each label that has letters was first seen."""

    def add(self, cells: Any, block: Block) -> None:
        """Take note of the column's cells in one block."""
        if not is_text(cells):
            self._declared_kind = "date" if is_time(cells) else "typed"
            return
        present = without_nulls(cells).drop_null()
        self._n_cells += len(present)
        if self._is_label:
            self._note_labels(cells, block)
            is_integer = pc.match_substring_regex(present, _INTEGER)
            self._are_integers &= pc.all(is_integer, min_count=0).as_py()
        try:
            numbers = present.cast(pa.float64())
        except pa.ArrowInvalid:
            self._note_words(present)
        else:
            self._note_plain_numbers(present, numbers)

    def _note_plain_numbers(self, text: Any, numbers: Any) -> None:
        """Take note of cells that Arrow could read, without running the slow patterns on them."""
        may_be_code = pc.or_(pc.starts_with(text, "0"), pc.greater(numbers, 1e15))
        self._note_codes(text.filter(may_be_code))
        self._n_odd["date"] += len(text)
        self._n_odd["boolean"] += len(text)

    def _note_words(self, text: Any) -> None:
        words, counts = pc.value_counts(text).flatten()
        self._note_codes(words)
        for kind, pattern in _PATTERNS.items():
            is_odd = pc.invert(pc.match_substring_regex(words, pattern))
            self._n_odd[kind] += pc.sum(counts.filter(is_odd), min_count=0).as_py()
            room = max(0, _MOST_ODD_WORDS - len(self._odd_words[kind]))
            self._odd_words[kind].update(words.filter(is_odd)[:room].to_pylist())

    def _note_codes(self, text: Any) -> None:
        is_code = pc.match_substring_regex(text, _CODE)
        self._has_codes |= pc.any(is_code, min_count=0).as_py()

    def _note_labels(self, cells: Any, block: Block) -> None:
        if len(self._label_counts) > _MOST_LABELS:
            return
        words, counts = pc.value_counts(cells.drop_null()).flatten()
        self._label_counts.update(dict(zip(words.to_pylist(), counts.to_pylist(), strict=True)))
        has_letters = pc.not_equal(pc.utf8_lower(words), pc.utf8_upper(words))
        lettered = words.filter(has_letters)
        first_rows = pc.index_in(lettered, cells)
        for word, row in zip(lettered.to_pylist(), first_rows.to_pylist(), strict=True):
            self._first_places.setdefault(word, block.place(row))

    def kind(self) -> str:
        """Return the column's kind as a feature."""
        if self._declared_kind:
            return self._declared_kind
        if self._has_codes or not self._n_cells:
            return "text"
        for kind in _PATTERNS:
            if are_mistakes(self._n_odd[kind], len(self._odd_words[kind]), self._n_cells):
                return kind
        return "text"

    def id_kind(self) -> str:
        """Return the column's kind as ids: text, unless integers would keep every spelling."""
        if self._declared_kind:
            return self._declared_kind
        return "integer" if self._are_integers and self._n_cells else "text"

    def target_kind(self, task: str | None) -> str:
        """Return the column's kind as the target of a task, or of whichever task suits it."""
        if task == "regress":
            return "number"
        if task or self.id_kind() != "text" or self.kind() != "number":
            return self.id_kind()
        # A few whole numbers, spelled 1.0 or 01, are classes and keep that spelling.
        keys = [category_key(word) for word in _without_null_words(self._label_counts)]
        each_has_one_spelling = len(set(keys)) == len(keys)
        are_few = len(keys) <= 20 and self._n_cells >= 5 * len(keys)
        are_whole = all(key.lstrip("+-").isdecimal() for key in keys)
        return "text" if each_has_one_spelling and are_few and are_whole else "number"

    def keeps_na(self) -> bool:
        """Say whether "NA" is one of the labels, and not a missing value."""
        return na_is_a_value(self._label_counts)

    def respellings(self, known: Iterable[str], rule: str | None) -> dict[str, str]:
        """Return the labels that differ from another only in case or form, and what they become.

        The spelling that stays is one that the model has `known`, or else the commonest. The `rule`
        is "merge" or "keep". With no rule, such a label is an error.
        """
        if rule == "keep":
            return {}
        known_words = dict.fromkeys(known)
        usual_spellings = {_label_key(word): word for word in known_words}
        commonest_first = [
            word
            for word, _ in self._label_counts.most_common()
            if word in self._first_places and len(word) > 1
        ]
        merged = {}
        for word in _without_null_words(commonest_first):
            usual = usual_spellings.setdefault(_label_key(word), word)
            if word == usual or word in known_words:
                continue
            if rule is None:
                raise InvalidInputError(
                    f"{self._first_places[word]}: the label {word!r} differs from {usual!r} only"
                    " in case or form; pass --label-case merge if they are one class,"
                    " or --label-case keep if they are two"
                )
            merged[word] = usual
        return merged


def _label_key(word: str) -> str:
    return category_key(word).removesuffix(".")


def _without_null_words(words: Iterable[str]) -> list[str]:
    text = pa.array(list(words), pa.string())
    return list(without_nulls(text).drop_null().to_pylist())
