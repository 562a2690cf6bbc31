"""A column or a matrix as users pass it, as an array of the wire's types."""

import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import InvalidInputError, RowError
from .wire import TEXT, TIME, Array, factorise

ColumnLike = Any
"""An array, a list or a series."""

_TYPES: dict[str, Any] = {
    "i": np.int64,
    "u": np.int64,
    "b": np.bool_,
    "M": TIME,
    "U": TEXT,
    "T": TEXT,
    "O": TEXT,
}


class MixedError(RowError):
    """An array holds cells of different kinds."""

    cells: Array


def as_array(given: ColumnLike, what: str) -> Array:
    """A vector or a matrix. No value is changed, except that times are cut to microseconds."""
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        given = given.tolist()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InvalidInputError(f"the rows of {what} differ in length") from None
    if isinstance(given, list | tuple) and (
        array.dtype.kind == "U"
        or (array.dtype.kind == "f" and array.ndim == 1 and (abs(array) >= 2**63).any())
    ):
        array = np.array(
            given, object
        )  # NumPy turns numbers among text into text, and huge integers into floats.
    array = array if array.ndim else array.reshape(1)
    array = _from_objects(array, what) if array.dtype == object else array
    if array.ndim > 2:
        raise InvalidInputError(f"{what} has {array.ndim} dimensions; it may have one or two")
    kind = array.dtype.kind
    if kind == "u" and array.size and array.max() >= 2**63:
        raise InvalidInputError(f"{what} has an integer that does not fit 64 signed bits")
    if kind == "f" or (
        array.ndim == 2 and kind in "iu" and array.itemsize <= 2 and what == "the matrix"
    ):
        return array.astype(
            np.float32 if array.itemsize <= 4 else np.float64, copy=False
        )  # It holds pixels exactly.
    if kind not in _TYPES:
        raise InvalidInputError(f"{what} holds {array.dtype}, which is not supported")
    return array.astype(_TYPES[kind], copy=False)


def _from_objects(array: Array, what: str) -> Array:
    cells = array.ravel().tolist()
    kinds = set(map(type, cells))

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if all_are(str) or kinds == {str, type(None)}:
        return array
    if array.ndim == 1 and all_are(list, tuple, np.ndarray):
        return as_array(cells, what)
    if all_are(bool, np.bool_):
        return array.astype(np.bool_)
    try:
        if all_are(Integral):
            return array.astype(np.int64)
        cells = [cell if type(cell) is str or not is_missing(cell) else None for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
        if all_are(Real, Decimal, np.bool_):
            return np.array(cells, np.float64).reshape(array.shape)
    except OverflowError:
        raise InvalidInputError(f"{what} has an integer that does not fit 64 signed bits") from None
    if all_are(str):
        return np.array(cells, TEXT).reshape(array.shape)
    if all_are(datetime.date, np.datetime64):
        return np.array([_in_utc(cell) for cell in cells], TIME).reshape(array.shape)
    first = next(cell for cell in cells if cell is not None)
    at, odd = next(
        ((i, c) for i, c in enumerate(cells) if c is not None and type(c) is not type(first)),
        (0, first),
    )
    kind = (
        MixedError
        if all_are(str, Real, Decimal, np.bool_, datetime.date, np.datetime64)
        else RowError
    )
    error = kind(
        at * len(array) // array.size,
        f"{what} is {odd!r:.60}; a column holds numbers, text or times alone",
    )
    if isinstance(error, MixedError):
        error.cells = array
    raise error


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating | np.datetime64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_missing(array: Array) -> Array:
    """Where an array of the wire's types has no value."""
    if array.dtype == TEXT:
        return np.asarray(np.equal(array, np.array(None)))
    return np.isnan(array) if array.dtype.kind in "fM" else np.zeros(array.shape, np.bool_)


def spell(cell: object) -> str | None:
    """A cell as text. A number reads back with the same value, and a whole one has no fraction."""
    if isinstance(cell, str) or is_missing(cell):
        return cell if isinstance(cell, str) else None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        return repr(float(cell)).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def as_text(column: Array) -> Array:
    if column.dtype == TEXT:
        return np.array([spell(cell) for cell in column.tolist()], TEXT)
    cells, positions = factorise(column.tolist())
    return np.asarray(np.array([spell(cell) for cell in cells], TEXT)[positions])


def _in_utc(time: Any) -> Any:
    return (
        time.astimezone(datetime.UTC).replace(tzinfo=None)
        if getattr(time, "tzinfo", None)
        else time
    )
