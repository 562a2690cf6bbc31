"""A first pass over training files, to learn what each column holds."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.errors import InvalidInputError

from ..features.categories import category_key, na_is_a_value
from ..features.roles import are_mistakes
from .blocks import Block
from .spelling import LIKE_A_DATE, LIKE_A_NUMBER, is_text, without_nulls

_PATTERNS = {"number": LIKE_A_NUMBER, "date": LIKE_A_DATE, "boolean": r"(?i)^(true|false)$"}
_INTEGER = r"^(0|-?[1-9]\d{0,17})$"
_CODE = r"^\+?(0\d{2,}|\d{16,})$"
"""Digits that are not an amount: 007, or more than a float64 holds."""
_MOST_LABELS = 200_000


class ColumnProfile:
    """What has been seen of one column."""

    def __init__(self, is_label: bool = False) -> None:
        self._is_label, self._type, self._n_cells = is_label, "", 0
        self._n_odd = dict.fromkeys(_PATTERNS, 0)
        self._odd_words = {kind: set[str]() for kind in _PATTERNS}
        self._has_codes, self._are_integers = False, True
        self.words = Counter[str]()
        self._first_places: dict[str, str] = {}

    def add(self, cells: Any, block: Block) -> None:
        if not is_text(cells):
            is_time = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
            self._type = "date" if is_time else "typed"
            return
        present = without_nulls(cells).drop_null()
        self._n_cells += len(present)
        if self._is_label:
            self._note_labels(cells, block)
            self._are_integers &= pc.all(
                pc.match_substring_regex(present, _INTEGER), min_count=0
            ).as_py()
        with suppress(pa.ArrowInvalid):
            numbers = present.cast(pa.float64())
            suspects = present.filter(
                pc.or_(pc.starts_with(present, "0"), pc.greater(numbers, 1e15))
            )
            self._has_codes |= pc.any(
                pc.match_substring_regex(suspects, _CODE), min_count=0
            ).as_py()
            for kind in ("date", "boolean"):
                self._n_odd[kind] += len(present)
            return
        words, counts = pc.value_counts(present).flatten()
        self._has_codes |= pc.any(pc.match_substring_regex(words, _CODE), min_count=0).as_py()
        for kind, pattern in _PATTERNS.items():
            is_odd = pc.invert(pc.match_substring_regex(words, pattern))
            self._n_odd[kind] += pc.sum(counts.filter(is_odd), min_count=0).as_py()
            self._odd_words[kind].update(
                words.filter(is_odd)[: max(0, 8 - len(self._odd_words[kind]))].to_pylist()
            )

    def _note_labels(self, cells: Any, block: Block) -> None:
        if len(self.words) > _MOST_LABELS:
            return
        words, counts = pc.value_counts(cells.drop_null()).flatten()
        self.words.update(dict(zip(words.to_pylist(), counts.to_pylist(), strict=True)))
        lettered = words.filter(pc.not_equal(pc.utf8_lower(words), pc.utf8_upper(words)))
        for word, row in zip(
            lettered.to_pylist(), pc.index_in(lettered, cells).to_pylist(), strict=True
        ):
            self._first_places.setdefault(word, block.place(row))

    def kind(self) -> str:
        """As a feature: "number", "date", "boolean", "text", or "typed" if the file says."""
        if self._type or self._has_codes or not self._n_cells:
            return self._type or "text"
        fitting = (
            k
            for k in _PATTERNS
            if are_mistakes(self._n_odd[k], len(self._odd_words[k]), self._n_cells)
        )
        return next(fitting, "text")

    def id_kind(self) -> str:
        """Text, unless integers keep the spelling."""
        return self._type or ("integer" if self._are_integers and self._n_cells else "text")

    def target_kind(self, task: str | None) -> str:
        if task == "regress":
            return "number"
        if task or self.id_kind() != "text" or self.kind() != "number":
            return self.id_kind()
        # A few whole numbers, spelled 1.0 or 01, are classes and keep that spelling.
        keys = [
            category_key(word)
            for word in without_nulls(pa.array(self.words, pa.string())).drop_null().to_pylist()
        ]
        is_few = len(keys) == len(set(keys)) <= 20 and self._n_cells >= 5 * len(keys)
        return "text" if is_few and all(key.lstrip("+-").isdecimal() for key in keys) else "number"

    def keeps_na(self) -> bool:
        return na_is_a_value(self.words)

    def respellings(self, known: Iterable[str], rule: str | None) -> dict[str, str]:
        """Labels that differ from another only in case or form, and what to write for them."""
        spellings = dict.fromkeys(known, "the model")
        chosen = {category_key(word).removesuffix("."): word for word in spellings}
        words = [
            word
            for word, _ in self.words.most_common()
            if word in self._first_places and len(word) > 1
        ]
        merged = {}
        for word in (
            without_nulls(pa.array(words, pa.string())).drop_null().to_pylist()
            if rule != "keep"
            else ()
        ):
            usual = chosen.setdefault(category_key(word).removesuffix("."), word)
            if word != usual and word not in spellings:
                if rule is None:
                    raise InvalidInputError(
                        f"{self._first_places[word]}: the label {word!r} differs from {usual!r} only in case or form;"
                        " pass --label-case merge if they are one class, or --label-case keep if they are two"
                    )
                merged[word] = usual
        return merged
