"""Numbers and dates as people write them.

"1,234" and "03/04/2024" can each be read in two ways. What a cell leaves open, the rest of its file
must settle. Arrow reads a plain column at once, and any other is read one distinct word at a time.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearvote_client.wire import TIME, Array

from ..features.cells import NULL_WORDS, Faults
from .blocks import Block

_NO_TEXT = pa.scalar(None, pa.string())

# Both Python and Arrow run these patterns, so they keep to what the two have in common.
_SIGN_AND_CURRENCY = r"\(?[-+−]?[$€£¥]? ?-?"
_EXPONENT_AND_UNIT = r"(?:[eE][-+]?\d+)?[ \xa0]?[%$€£¥]?\)?"
_GROUP_SPACES = " '\u2019\xa0\u202f"
"""What can part groups of three digits, besides a point or a comma."""
_DIGITS = (
    r"\d*[.,]?\d+"  # 12 or 12.5
    r"|\d+\."  # 12.
    rf"|\d{{1,3}}(?:[.,{_GROUP_SPACES}]\d{{3}})+(?:[.,]\d+)?"  # 1,234,567.5
)
LIKE_A_NUMBER = rf"^{_SIGN_AND_CURRENCY}({_DIGITS}){_EXPONENT_AND_UNIT}$"
"""Its group is the digits, with the marks among them."""

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2024-03-04
    r"|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)"  # 04/03/2024
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- ]{_MONTH},?[- ](?:\d{{4}}|\d\d)"  # 4th March 2024
    rf"|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"  # March 4, 2024
)
LIKE_A_DATE = rf"(?i)^({_DAY})(?:(?:T|,? )(\d\d?:\d\d.*))?$"
"""Its groups are the day, and the time of day if there is one."""


def _proof_of_decimal(mark: str, other: str) -> str:
    """Return a pattern for the numbers that make sense only if `mark` is the decimal mark."""
    grouped = rf"\d{{1,3}}(?:[{other}]\d{{3}})+"
    forms = (
        rf"\d*[{mark}](?:\d\d?|\d{{4,}})"  # 1.5 or 1.2345: what follows is not a group of three.
        rf"|(?:0|\d{{4,}})[{mark}]\d{{3}}"  # 0.123 or 1234.567: what precedes is not a first group.
        rf"|{grouped}(?:[{mark}]\d+|[{other}]\d{{3}})"  # 1,234.5 or 1,234,567
    )
    return rf"^{_SIGN_AND_CURRENCY}(?:{forms}){_EXPONENT_AND_UNIT}$"


_DECIMAL_PROOFS = frozendict({".": _proof_of_decimal(".", ","), ",": _proof_of_decimal(",", ".")})
_ORDER_PROOFS = frozendict(
    dmy=r"^(1[3-9]|[23]\d)[-/]\d\d?[-/]\d{4}",
    mdy=r"^\d\d?[-/](1[3-9]|[23]\d)[-/]\d{4}",
)
"""A number above 12 is not a month."""

_AMBIGUOUS_DAY_LAYOUTS = frozendict(dmy=("%d %m %Y",), mdy=("%m %d %Y",))
_PLAIN_DAY_LAYOUTS = frozendict({"": ("%Y %m %d", "%d %m %Y", "%d %b %Y", "%b %d %Y", "%Y%m%d")})
_CLOCK_LAYOUTS = tuple(
    f"{hours}{zone}"
    for hours in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p")
    for zone in ("", "%z")
)


class _Unreadable(Exception):
    """Its text completes "the cell is 'x', which"."""


def is_text(cells: Any) -> bool:
    """Say whether a column of a block holds text."""
    return isinstance(cells, pa.Array) and cells.type == pa.string()


def is_time(cells: Any) -> bool:
    """Say whether an Arrow column holds dates or timestamps."""
    return bool(pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type))


def _without_empties(cells: Any) -> Any:
    return pc.if_else(pc.equal(cells, ""), _NO_TEXT, cells)


def without_nulls(cells: Any, keep_na: bool = False) -> Any:
    """Return text with a null in place of each word that stands for no value."""
    words = [word for word in NULL_WORDS if not (keep_na and word == "na")]
    is_null = pc.is_in(pc.ascii_lower(cells), pa.array(words))
    return pc.if_else(is_null, _NO_TEXT, cells)


class Spelling:
    """One file's decimal mark, and its order of day and month, as far as they are known."""

    def __init__(self, decimal: str | None, order: str | None) -> None:
        self._decimal = decimal
        self._order = order
        self._has_semicolons = False

    def observe(self, block: Block) -> None:
        """Learn from a block whatever is not yet known."""
        self._has_semicolons = block.has_semicolons
        columns = [column for column in block.columns.values() if is_text(column)]
        if not self._decimal:
            self._decimal = _best_proven(columns, _DECIMAL_PROOFS, b".,")
        if not self._order:
            self._order = _best_proven(columns, _ORDER_PROOFS, b"-/")

    def numbers(self, cells: Any, name: str, faults: Faults) -> Array:
        """Read a column of text as float64, with NaN for a cell that is empty or gets a fault."""
        # Finding every word for no value is slow, so first try with only the empty cells gone.
        for clean in (_without_empties, without_nulls):
            present = clean(cells)
            numbers = self._plain_numbers(present)
            if numbers is not None:
                return numbers
        return _read_each_word(present, self._number, np.dtype(np.float64), name, faults)

    def _plain_numbers(self, cells: Any) -> Array | None:
        """Return the numbers if Arrow can read them all, and would read them rightly."""
        if self._mark_for_points() != "." and _may_contain(cells, b"."):
            return None
        if self._decimal == ",":
            cells = pc.replace_substring(cells, ",", ".")
        try:
            return np.asarray(cells.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def times(self, cells: Any, name: str, faults: Faults) -> Array:
        """Read a column as times in UTC, with NaT for a cell that is empty or gets a fault."""
        if is_time(cells):
            return np.asarray(cells).astype(TIME)
        present = without_nulls(cells.cast(pa.string()))
        # Arrow reads ISO 8601, if either no cell has an offset or every cell has one.
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return np.asarray(present.cast(pa.timestamp("us", zone)))
        return _read_each_word(present, self._time, TIME, name, faults)

    def _mark_for_points(self) -> str | None:
        """Return the decimal mark by which to read 1.234. Only semicolons leave it in doubt."""
        if self._decimal:
            return self._decimal
        return None if self._has_semicolons else "."

    def _number(self, word: str) -> float:
        readings = _number_readings(word)
        if not readings:
            raise _Unreadable("is not a number")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = self._mark_for_points() if "." in word else self._decimal
        if not mark:
            raise _Unreadable(
                "could be thousands or a fraction; give the decimal mark with --decimal"
            )
        return readings[mark]

    def _time(self, word: str) -> datetime:
        if parts := re.match(LIKE_A_DATE, word):
            day_text, clock_text = parts.groups()
        elif parts := re.match(r"\d{8}$", word):  # 20240304
            day_text = parts[0]
            clock_text = None
        else:
            raise _Unreadable("is not a date")
        days = _day_readings(day_text)
        clock = _read_clock(clock_text or "0:00")
        if not days or clock is None:
            has_whole_year = re.search(r"\d{4}", day_text)
            raise _Unreadable("is not a date" if has_whole_year else "needs a year of four digits")
        moment = datetime.combine(self._choose_day(days), clock.time())
        offset = clock.utcoffset()
        return moment - offset if offset else moment

    def _choose_day(self, readings: dict[str, datetime]) -> datetime:
        """Return the one of `_day_readings` that agrees with the file."""
        if "" in readings:
            return readings[""]
        if self._order:
            if self._order not in readings:
                raise _Unreadable(f"is not in the file's order of {self._order}")
            return readings[self._order]
        if len(set(readings.values())) > 1:
            raise _Unreadable(
                "could have the day or the month first; pass --dates dmy or --dates mdy"
            )
        return next(iter(readings.values()))


def _may_contain(cells: Any, characters: bytes) -> bool:
    """Say whether any of the characters is in the cells' buffer, which other slices may share."""
    _validity, _offsets, buffer = cells.buffers()
    content = buffer.to_pybytes() if buffer else b""
    return any(character in content for character in characters)


def _best_proven(columns: list[Any], proofs: Mapping[str, str], characters: bytes) -> str | None:
    """Return the convention whose pattern the most cells match, or None for a tie.

    Every match has one of the `characters`, so columns without them are skipped.
    """
    counts = dict.fromkeys(proofs, 0)
    for column in columns:
        if _may_contain(column, characters):
            for convention, pattern in proofs.items():
                is_proof = pc.match_substring_regex(column, pattern)
                counts[convention] += pc.sum(is_proof, min_count=0).as_py()
    if len(set(counts.values())) == 1:
        return None
    return max(counts, key=lambda convention: counts[convention])


def _read_each_word(
    cells: Any, read: Callable[[str], Any], dtype: np.dtype[Any], name: str, faults: Faults
) -> Array:
    """Read a column by calling `read` once for each distinct word."""
    coded = cells.dictionary_encode()
    values = []
    reasons = {}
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
    """Return what a word means under each decimal mark with which it is a number.

    As in a spreadsheet, 5% is 0.05 and (5) is -5.
    """
    parts = re.match(LIKE_A_NUMBER, word, re.ASCII)
    has_lone_bracket = word.startswith("(") != word.endswith(")")
    if not parts or has_lone_bracket:
        return {}
    prefix = word[: parts.start(1)]
    sign = "-" if re.search("[-−(]", prefix) else ""
    power = re.search(r"[eE]([-+]?\d{1,9})", word)
    exponent = int(power[1]) if power else 0
    if "%" in word:
        exponent -= 2
    readings = {}
    for mark, other in ((".", ","), (",", ".")):
        grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_GROUP_SPACES}]\d{{3}})+"
        digits = re.fullmatch(rf"(\d*|{grouped})(?:[{mark}](\d*))?", parts[1])
        if digits:
            whole = "".join(filter(str.isdigit, digits[1]))
            fraction = digits[2] or "0"
            readings[mark] = float(f"{sign}0{whole}.{fraction}e{exponent}")
    return readings


def _parse(text: str, layouts: Sequence[str]) -> datetime | None:
    """Read text by the first of some `strptime` layouts that fits it."""
    for layout in layouts:
        with suppress(ValueError):
            return datetime.strptime(text, layout)
    return None


@lru_cache(1 << 16)
def _day_readings(text: str) -> dict[str, datetime]:
    """Return what a day means under "dmy" and "mdy", or under "" if it leaves no doubt."""
    # Keep the numbers and three letters of the month: "4th March, 2024" is "4 mar 2024".
    plain = " ".join(re.findall(r"\d+|(?<![\da-z])[a-z]{3}", text.lower()))
    is_ambiguous = re.fullmatch(r"\d\d?[-/]\d\d?[-/]\d+", text)
    layouts_by_order = _AMBIGUOUS_DAY_LAYOUTS if is_ambiguous else _PLAIN_DAY_LAYOUTS
    readings = {order: _parse(plain, layouts) for order, layouts in layouts_by_order.items()}
    return {order: day for order, day in readings.items() if day}


@lru_cache(1 << 17)
def _read_clock(text: str) -> datetime | None:
    """Read a time of day, with its offset if it has one."""
    # strptime takes no digits beyond microseconds.
    plain = re.sub(r"\s|(?<=\.\d{6})\d+", "", text.upper())
    return _parse(plain.replace("UTC", "Z"), _CLOCK_LAYOUTS)
