"""What users pass, as arrays of the wire's types. Data frames are read without importing their libraries."""

import datetime
from collections.abc import Mapping
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .errors import InvalidInputError, RowError
from .wire import TEXT, TIME, Array, Table, count_rows

TableLike = Any
"""An array, nested lists, a pandas, Polars or Arrow table, a dict of columns, or a list of records."""
ColumnLike = Any
"""An array, a list or a series."""

DEFAULT_TARGET = "label"


def as_features(given: TableLike, names: list[str] | None = None) -> Table:
    """If `names` is given, other columns are dropped unread."""
    columns = _named_columns(given)
    if columns is None:
        return {"": as_array(given, "the matrix")}
    return _as_table({name: column for name, column in columns.items() if name in (names or ())} or columns)


def as_targets(given: TableLike) -> Table:
    """A series keeps its name, a bare column is "label", and a matrix is "label_0", "label_1" and so on."""
    if (columns := _named_columns(given)) is not None:
        return _as_table(columns)
    array = as_array(given, "the target")
    if array.ndim == 2 and array.shape[1] != 1:
        return {f"{DEFAULT_TARGET}_{i}": column for i, column in enumerate(array.T)}
    name = getattr(given, "name", None)
    return {name if isinstance(name, str) and name else DEFAULT_TARGET: array.reshape(-1)}


def _as_table(columns: Mapping[str, ColumnLike]) -> Table:
    table = {name: as_array(column, f"column {name!r}") for name, column in columns.items()}
    count_rows(table.items())
    return table


def _named_columns(given: TableLike) -> dict[str, ColumnLike] | None:
    if isinstance(given, list | tuple) and given and isinstance(given[0], Mapping):
        keys = dict.fromkeys(key for record in given for key in record)
        return {str(key): [record.get(key) for record in given] for key in keys}
    if isinstance(given, Mapping):
        labels = list(given)
    elif hasattr(given, "columns"):
        labels = list(getattr(given, "column_names", given.columns))
        if all(isinstance(label, Integral) for label in labels) and labels == list(range(len(labels))):
            return None  # pandas numbered them; they have no names.
    elif isinstance(given, np.ndarray) and given.dtype.names:
        labels = list(given.dtype.names)
    else:
        return None
    names = [str(label) for label in labels]
    if len(set(names)) < len(names):
        raise InvalidInputError(f"two columns are named {max(names, key=names.count)!r}")
    return {name: given[label] for name, label in zip(names, labels, strict=True)}


def as_array(given: ColumnLike, what: str) -> Array:
    """A vector or a matrix. No value is changed, except that times are cut to microseconds."""
    if np.ma.is_masked(given):
        given = given.tolist()
    try:
        array = np.asarray(given)
    except ValueError:
        raise InvalidInputError(f"the rows of {what} differ in length") from None
    if isinstance(given, list | tuple) and (
        array.dtype.kind == "U" or (array.dtype.kind == "f" and array.ndim == 1 and (abs(array) >= 2**63).any())
    ):
        array = np.array(given, object)  # NumPy turns numbers among text into text, and huge integers into floats.
    array = np.atleast_1d(_from_objects(array, what) if array.dtype == object else array)
    if array.ndim > 2:
        raise InvalidInputError(f"{what} has {array.ndim} dimensions; it may have one or two")
    kind = array.dtype.kind
    if kind == "u" and array.size and array.max() >= 2**63:
        raise InvalidInputError(f"{what} has an integer that does not fit 64 signed bits")
    narrow = np.float32 if array.itemsize <= 4 else np.float64
    types: dict[str, Any] = {"f": narrow, "i": np.int64, "u": np.int64, "b": np.bool_, "M": TIME}
    if kind not in "fiubMUTO":
        raise InvalidInputError(f"{what} holds {array.dtype}, which is not supported")
    if array.ndim == 2 and kind in "iu" and array.itemsize <= 2 and what == "the matrix":
        return array.astype(np.float32)  # Pixels and the like, which float32 holds exactly.
    return array.astype(types.get(kind, TEXT), copy=False)


def _from_objects(array: Array, what: str) -> Array:
    cells = array.ravel().tolist()
    kinds = set(map(type, cells))

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in kinds)

    if all_are(str):
        return array
    if array.ndim == 1 and all_are(list, tuple, np.ndarray):
        return as_array(cells, what)
    if all_are(bool, np.bool_):
        return array.astype(np.bool_)
    if all_are(datetime.date, np.datetime64):
        return np.array([_in_utc(cell) for cell in cells], TIME).reshape(array.shape)
    try:
        if all_are(Integral):
            return array.astype(np.int64)
        present = [cell for cell in cells if not _is_missing(cell)]
        if all(isinstance(cell, Real | Decimal | np.bool_) for cell in present):
            numbers = [np.nan if _is_missing(cell) else float(cell) for cell in cells]
            return np.array(numbers).reshape(array.shape)
    except OverflowError:
        raise InvalidInputError(f"{what} has an integer that does not fit 64 signed bits") from None
    row, odd = next(((i, cell) for i, cell in enumerate(cells) if type(cell) is not type(present[0])), (0, cells[0]))
    reason = "is missing" if _is_missing(odd) else f"is {odd!r}; a column holds numbers, text or times alone"
    raise RowError(row * len(array) // array.size if array.ndim else 0, f"{what} {reason}")


def _is_missing(cell: object) -> bool:
    return cell is None or type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)


def _in_utc(time: Any) -> Any:
    if _is_missing(time):
        return None
    return time.astimezone(datetime.UTC).replace(tzinfo=None) if getattr(time, "tzinfo", None) else time
