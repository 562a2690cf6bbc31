"""Numbers and dates as people write them. What a cell leaves open, the rest of its file must settle."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.wire import TIME, Array

from ..features.cells import NULL_WORDS, Faults
from .blocks import NO_TEXT, Block

_BEFORE, _AFTER = r"\(?[-+−]?[$€£¥]? ?-?", r"(?:[eE][-+]?\d+)?[ \xa0]?[%$€£¥]?\)?"
_SPACES = " '\u2019\xa0\u202f"
LIKE_A_NUMBER = (
    rf"^{_BEFORE}(\d*[.,]?\d+|\d+\.|\d{{1,3}}(?:[.,{_SPACES}]\d{{3}})+(?:[.,]\d+)?){_AFTER}$"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- ]{_MONTH},?[- ](?:\d{{4}}|\d\d)|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
)
LIKE_A_DATE = rf"(?i)^({_DAY})(?:(?:T|,? )(\d\d?:\d\d.*))?$"


def _proves_decimal(mark: str, other: str) -> str:
    groups = rf"\d{{1,3}}(?:[{other}]\d{{3}})+"
    forms = rf"\d*[{mark}](?:\d\d?|\d{{4,}})|(?:0|\d{{4,}})[{mark}]\d{{3}}|{groups}(?:[{mark}]\d+|[{other}]\d{{3}})"
    return rf"^{_BEFORE}(?:{forms}){_AFTER}$"


_DECIMAL_PROOFS = {".": _proves_decimal(".", ","), ",": _proves_decimal(",", ".")}
_ORDER_PROOFS = {
    "dmy": r"^(1[3-9]|[23]\d)[-/]\d\d?[-/]\d{4}",
    "mdy": r"^\d\d?[-/](1[3-9]|[23]\d)[-/]\d{4}",
}
_CLOCKS = [
    f"{hours}{zone}"
    for hours in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p")
    for zone in ("", "%z")
]


class _Unreadable(Exception):
    """Its text completes "the cell is 'x', which"."""


def is_text(cells: Any) -> bool:
    return isinstance(cells, pa.Array) and cells.type == pa.string()


def _without_empties(cells: Any) -> Any:
    return pc.if_else(pc.equal(cells, ""), NO_TEXT, cells)


def without_nulls(cells: Any, keep_na: bool = False) -> Any:
    """Text with a null in place of each word that stands for no value."""
    words = pa.array([word for word in NULL_WORDS if not (keep_na and word == "na")])
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), words), NO_TEXT, cells)


class Spelling:
    """One file's decimal mark and order of day and month, as far as they are known."""

    def __init__(self, decimal: str | None, order: str | None) -> None:
        self._decimal, self._order, self._has_semicolons = decimal, order, False

    def observe(self, block: Block) -> None:
        self._has_semicolons = block.has_semicolons
        columns = [column for column in block.columns.values() if is_text(column)]
        self._decimal = self._decimal or _proven(columns, _DECIMAL_PROOFS, b".,")
        self._order = self._order or _proven(columns, _ORDER_PROOFS, b"-/")

    def numbers(self, cells: Any, name: str, faults: Faults) -> Array:
        """NaN where there is none."""
        for clean in (_without_empties, without_nulls):
            plain = present = clean(cells)
            if self._mark_for_points() != "." and _has_any(present, b"."):
                continue
            if self._decimal == ",":
                plain = pc.replace_substring(present, ",", ".")
            with suppress(pa.ArrowInvalid):
                return np.asarray(plain.cast(pa.float64()))
        return _each_word(present, self._number, np.dtype(np.float64), name, faults)

    def times(self, cells: Any, name: str, faults: Faults) -> Array:
        """In UTC. NaT where there is none."""
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return np.asarray(cells).astype(TIME)
        present = without_nulls(cells.cast(pa.string()))
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return np.asarray(present.cast(pa.timestamp("us", zone)))
        return _each_word(present, self._time, TIME, name, faults)

    def _mark_for_points(self) -> str | None:
        """What 1.234 is read by. Only among semicolons is there any doubt."""
        return self._decimal or (None if self._has_semicolons else ".")

    def _number(self, word: str) -> float:
        readings = _number_readings(word)
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if not readings:
            raise _Unreadable("is not a number")
        if not (mark := self._mark_for_points() if "." in word else self._decimal):
            raise _Unreadable(
                "could be thousands or a fraction; give the decimal mark with --decimal"
            )
        return readings[mark]

    def _time(self, word: str) -> datetime:
        if not (parts := re.match(LIKE_A_DATE, word) or re.match(r"(\d{8})()$", word)):
            raise _Unreadable("is not a date")
        days, clock = _day_readings(parts[1]), _clock(parts[2] or "0:00")
        if not days or clock is None:
            raise _Unreadable(
                "is not a date" if re.search(r"\d{4}", parts[1]) else "needs a year of four digits"
            )
        if "" in days:
            day = days[""]
        elif self._order is None and len(set(days.values())) > 1:
            raise _Unreadable(
                "could have the day or the month first; pass --dates dmy or --dates mdy"
            )
        elif self._order and self._order not in days:
            raise _Unreadable(f"is not in the file's order of {self._order}")
        else:
            day = days[self._order or next(iter(days))]
        moment = datetime.combine(day, clock.time())
        return moment - offset if (offset := clock.utcoffset()) else moment


def _has_any(cells: Any, characters: bytes) -> bool:
    """It may also be true of a neighbouring slice, so it serves only to skip work."""
    content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
    return any(character in content for character in characters)


def _proven(columns: list[Any], proofs: dict[str, str], characters: bytes) -> str | None:
    """The convention that the most cells can only be read by."""
    columns = [column for column in columns if _has_any(column, characters)]
    counts = {
        name: sum(
            pc.sum(pc.match_substring_regex(column, proof)).as_py() or 0 for column in columns
        )
        for name, proof in proofs.items()
    }
    return max(counts, key=counts.__getitem__) if len(set(counts.values())) > 1 else None


def _each_word(
    cells: Any, read: Callable[[str], Any], dtype: np.dtype[Any], name: str, faults: Faults
) -> Array:
    coded, values, reasons = cells.dictionary_encode(), list[Any](), {}
    for position, word in enumerate(coded.dictionary.to_pylist()):
        try:
            values.append(read(word))
        except _Unreadable as error:
            values.append(None)
            reasons[position] = f"column {name!r} is {word[:40]!r}, which {error}"
    positions = np.asarray(coded.indices.fill_null(len(values)))
    for row in np.flatnonzero(np.isin(positions, list(reasons))).tolist():
        faults.setdefault(row, reasons[positions[row]])
    return np.asarray(np.array([*values, None], dtype)[positions])


def _number_readings(word: str) -> dict[str, float]:
    """By decimal mark. As in a spreadsheet, 5% is 0.05 and (5) is -5."""
    if not (parts := re.match(LIKE_A_NUMBER, word, re.ASCII)) or word.startswith(
        "("
    ) != word.endswith(")"):
        return {}
    sign = "-" if re.search("[-−(]", word[: parts.start(1)]) else ""
    power = re.search(r"[eE]([-+]?\d{1,9})", word)
    exponent = (int(power[1]) if power else 0) - 2 * ("%" in word)
    readings = {}
    for mark, other in (".,", ",."):
        if digits := re.fullmatch(
            rf"(\d*|[1-9]\d{{0,2}}(?:[{other}{_SPACES}]\d{{3}})+)(?:[{mark}](\d*))?", parts[1]
        ):
            whole = "".join(filter(str.isdigit, digits[1]))
            readings[mark] = float(f"{sign}0{whole}.{digits[2] or 0}e{exponent}")
    return readings


def _parsed(text: str, layouts: list[str]) -> datetime | None:
    for layout in layouts:
        with suppress(ValueError):
            return datetime.strptime(text, layout)
    return None


@lru_cache(1 << 16)
def _day_readings(text: str) -> dict[str, datetime]:
    """By order of day and month, or under "" if the spelling leaves no doubt."""
    plain = " ".join(re.findall(r"\d+|(?<![\da-z])[a-z]{3}", text.lower()))
    if re.fullmatch(r"\d\d?[-/]\d\d?[-/]\d+", text):
        layouts = {"dmy": ["%d %m %Y"], "mdy": ["%m %d %Y"]}
    else:
        layouts = {"": ["%Y %m %d", "%d %m %Y", "%d %b %Y", "%b %d %Y", "%Y%m%d"]}
    return {order: day for order, options in layouts.items() if (day := _parsed(plain, options))}


@lru_cache(1 << 17)
def _clock(text: str) -> datetime | None:
    return _parsed(re.sub(r"\s|(?<=\.\d{6})\d+", "", text.upper()).replace("UTC", "Z"), _CLOCKS)
