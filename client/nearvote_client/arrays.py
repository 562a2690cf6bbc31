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
_CELL_TYPES = (str, Real, Decimal, np.bool_, datetime.date, np.datetime64)


class MixedError(RowError):
    """An array holds cells of different kinds."""

    cells: Array


def as_array(given: ColumnLike, what: str) -> Array:
    """Return a vector or a matrix. No value is changed, except that times keep microseconds only.

    `what` names it in errors. An array that already has one of the wire's types is not copied.
    """
    array = given if type(given) is np.ndarray else _from_other(given, what)
    if not array.ndim:
        array = array.reshape(1)
    if array.dtype == object:
        array = _from_objects(array, what)
    if array.ndim > 2:
        raise InvalidInputError(f"{what} has {array.ndim} dimensions; it may have one or two")
    kind = array.dtype.kind
    if kind == "u" and array.size and array.max() >= 2**63:
        raise _too_large(what)
    # float32 holds small integers exactly, in half the room of int64.
    is_pixels = kind in "iu" and array.ndim == 2 and array.itemsize <= 2 and what == "the matrix"
    if kind == "f" or is_pixels:
        return array.astype(np.float32 if array.itemsize <= 4 else np.float64, copy=False)
    if kind not in _TYPES:
        raise InvalidInputError(f"{what} holds {array.dtype}, which is not supported")
    return array.astype(_TYPES[kind], copy=False)


def _too_large(what: str) -> InvalidInputError:
    return InvalidInputError(f"{what} has an integer that does not fit 64 signed bits")


def _from_other(given: ColumnLike, what: str) -> Array:
    """Convert anything but a plain NumPy array, without losing a value."""
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        given = given.tolist()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InvalidInputError(f"the rows of {what} differ in length") from None
    if isinstance(given, list | tuple):
        # NumPy turns numbers among text into text, and huge integers into floats.
        kind = array.dtype.kind
        if kind == "U" or (kind == "f" and array.ndim == 1 and (abs(array) >= 2**63).any()):
            return np.array(given, object)
    return array


def _from_objects(array: Array, what: str) -> Array:
    """Find the one type that all the cells of an object array have."""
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
        raise _too_large(what) from None
    if all_are(str):
        return np.array(cells, TEXT).reshape(array.shape)
    if all_are(datetime.date, np.datetime64):
        return np.array([_in_utc(cell) for cell in cells], TIME).reshape(array.shape)

    position, odd = _odd_cell(cells)
    row = position * len(array) // array.size
    reason = f"{what} is {odd!r:.60}; a column holds numbers, text or times alone"
    if not all_are(*_CELL_TYPES):
        raise RowError(row, reason)
    error = MixedError(row, reason)
    error.cells = array
    raise error


def _odd_cell(cells: list[Any]) -> tuple[int, Any]:
    """Return the first cell whose type differs from the first value's, or else that value."""
    first = next(cell for cell in cells if cell is not None)
    for position, cell in enumerate(cells):
        if cell is not None and type(cell) is not type(first):
            return position, cell
    return 0, first


def _in_utc(time: Any) -> Any:
    if getattr(time, "tzinfo", None):
        return time.astimezone(datetime.UTC).replace(tzinfo=None)
    return time


def is_missing(cell: object) -> bool:
    if isinstance(cell, float | np.floating | np.datetime64):
        return bool(cell != cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def find_missing(array: Array) -> Array:
    """Return where an array of the wire's types has no value."""
    if array.dtype == TEXT:
        return np.asarray(np.equal(array, np.array(None)))
    if array.dtype.kind in "fM":
        return np.asarray(np.isnan(array))
    return np.zeros(array.shape, np.bool_)


def spell(cell: object) -> str | None:
    """Return a cell as text. A number reads back the same, and a whole one has no fraction."""
    if isinstance(cell, str):
        return cell
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, float | np.floating):
        return repr(float(cell)).removesuffix(".0")
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)


def as_text(column: Array) -> Array:
    """Return a vector with each cell as `spell` writes it."""
    if column.dtype == TEXT:
        return np.array([spell(cell) for cell in column.tolist()], TEXT)
    cells, positions = factorise(column.tolist())
    return np.asarray(np.array([spell(cell) for cell in cells], TEXT)[positions])
