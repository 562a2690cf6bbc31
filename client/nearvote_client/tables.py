"""Reads a table as users pass it, as named arrays. It imports no data frame library."""

from collections import Counter
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .arrays import ColumnLike, MixedError, as_array, as_text, find_missing, is_missing
from .errors import InvalidInputError, RowError
from .wire import Array, Table, count_rows

TableLike = Any
"""An array, nested lists, a data frame or Arrow table, a dict of columns, or a list of records."""

DEFAULT_TARGET = "label"
_VECTORS = (list, tuple, np.ndarray)


class Parsed(NamedTuple):
    """A table, and why some of its rows could not be read. Those hold placeholders."""

    table: Table
    faults: dict[int, str]

    def sound(self) -> Table:
        """Return the table, or raise the first fault."""
        if self.faults:
            row, reason = next(iter(self.faults.items()))
            raise RowError(row, reason)
        return self.table


def match_names(wanted: Collection[str], given: Collection[str]) -> dict[str, str]:
    """Return the given spelling of each wanted name that is there.

    Failing an exact match, a single one that differs only in case and spaces counts.
    """
    exact = set(given)
    if exact.issuperset(wanted):
        return {name: name for name in wanted}
    spellings: dict[str, list[str]] = {}
    for name in exact.difference(wanted):
        spellings.setdefault(_folded(name), []).append(name)
    matched = {}
    for name in wanted:
        alike = [name] if name in exact else spellings.get(_folded(name), [])
        if len(alike) == 1:
            matched[name] = alike[0]
    return matched


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def as_features(given: TableLike, widths: Mapping[str, int] | None = None) -> Parsed:
    """Read feature rows. If `widths` has a model's features, other columns are dropped unread."""
    if isinstance(given, Parsed):
        return given
    if widths is None or "" in widths:
        widths = {}
    faults: dict[int, str] = {}
    columns = _named_columns(given, widths, faults)
    if columns is None:
        try:
            return Parsed({"": as_array(given, "the matrix")}, faults)
        except MixedError as error:  # These are rows such as [30, "rent"].
            cells = error.cells.reshape(-1, 1) if len(widths) == 1 else np.atleast_2d(error.cells)
            columns = {str(number): column for number, column in enumerate(cells.T)}
    else:
        matched = match_names(widths, columns)
        if matched:
            columns = {name: columns[spelling] for name, spelling in matched.items()}
    table = {
        name: _as_feature(column, name, widths.get(name, 0), faults)
        for name, column in columns.items()
    }
    count_rows(table.items())
    return Parsed(table, faults)


def _as_feature(given: ColumnLike, name: str, width: int, faults: dict[int, str]) -> Array:
    what = f"column {name!r}"
    try:
        array = as_array(given, what)
    except MixedError as error:
        # It travels as text, and the model's type decides which cells are wrong.
        return as_text(error.cells.ravel()).reshape(error.cells.shape)
    except InvalidInputError:
        # It may be a column of vectors, of which some are missing or of another length.
        if not hasattr(given, "__len__"):
            raise
        cells = list(given if isinstance(given, list | tuple) else np.asarray(given))
        lengths = Counter(len(cell) for cell in cells if isinstance(cell, _VECTORS))
        if not lengths:
            raise
        commonest, _ = lengths.most_common(1)[0]
        return _as_vectors(cells, what, width or commonest, faults)
    if array.dtype != object and _is_categorical(given):
        return as_text(array)
    return array


def _is_categorical(column: ColumnLike) -> bool:
    """Return whether a pandas or Arrow column declares that it holds categories."""
    if isinstance(column, _VECTORS):
        return False
    declared = getattr(column, "dtype", getattr(column, "type", ""))
    return str(declared).startswith(("category", "dictionary"))


def _as_vectors(cells: list[Any], what: str, width: int, faults: dict[int, str]) -> Array:
    vectors = np.full((len(cells), width), np.nan)
    for row, cell in enumerate(cells):
        try:
            vectors[row] = np.asarray(cell, np.float64).reshape(width)
        except (TypeError, ValueError):
            flaw = "missing" if is_missing(cell) else f"not {width} numbers"
            faults.setdefault(row, f"{what} is {flaw}")
    return vectors


def as_attributes(given: TableLike) -> Table:
    faults: dict[int, str] = {}
    columns = _named_columns(given, {}, faults)
    if columns is None or "" in columns:
        raise InvalidInputError("attributes must be named columns")
    table = {name: as_array(column, f"column {name!r}") for name, column in columns.items()}
    return Parsed(table, faults).sound()


def as_targets(given: TableLike) -> tuple[Table, Array]:
    """Return the targets, and (n_rows,) booleans for the rows that lack one."""
    faults: dict[int, str] = {}
    columns = _named_columns(given, {}, faults)
    if columns is None:
        columns = _unnamed_targets(given)
    table = {name: as_array(column, f"the target {name!r}") for name, column in columns.items()}
    Parsed(table, faults).sound()
    unlabelled = np.zeros(count_rows(table.items()), np.bool_)
    for name, array in table.items():
        if array.ndim != 1:
            continue
        missing = find_missing(array)
        unlabelled |= missing
        if array.dtype.kind == "f" and missing.any() and not missing.all():
            # The gaps may have turned integers or booleans into floats. Fill them, and read again.
            cells = np.array(_as_list(columns[name]), object)
            cells[missing] = cells[missing.argmin()]
            table[name] = as_array(cells, f"the target {name!r}")
    return table, unlabelled


def _unnamed_targets(given: ColumnLike) -> dict[str, ColumnLike]:
    """A series keeps its name. A bare column is "label", and a matrix "label_0" and so on."""
    array = as_array(given, "the target")
    if array.ndim == 2 and array.shape[1] != 1:
        return {f"{DEFAULT_TARGET}_{number}": column for number, column in enumerate(array.T)}
    name = getattr(given, "name", None)
    if not (name and isinstance(name, str)):
        name = DEFAULT_TARGET
    may_hide_a_type = array.ndim == 1 and array.dtype.kind == "f"
    return {name: given if may_hide_a_type else array.reshape(-1)}


def _as_list(column: ColumnLike) -> Any:
    """Return a column's cells as Python objects, with the types that its own library gives them."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return column


def _named_columns(
    given: TableLike, wanted: Collection[str], faults: dict[int, str]
) -> dict[str, ColumnLike] | None:
    """Return the columns by name, or None if they have no names."""
    if isinstance(given, list | tuple):
        are_records = given and isinstance(given[0], Mapping)
        return _from_records(given, wanted, faults) if are_records else None
    labels = _column_labels(given)
    if labels is None:
        return None
    names = [str(label) for label in labels]
    if len(set(names)) < len(names):
        repeated, _ = Counter(names).most_common(1)[0]
        raise InvalidInputError(f"two columns are named {repeated!r}")
    return {name: given[label] for name, label in zip(names, labels, strict=True)}


def _column_labels(given: TableLike) -> list[Any] | None:
    if isinstance(given, np.ndarray):
        return list(given.dtype.names) if given.dtype.names else None
    if isinstance(given, Mapping):
        return list(given)
    if not hasattr(given, "columns"):
        return None
    labels = list(given.column_names if hasattr(type(given), "column_names") else given.columns)
    # pandas numbers the columns that have no names.
    are_numbers = all(isinstance(label, Integral) for label in labels)
    return None if are_numbers and labels == list(range(len(labels))) else labels


def _from_records(
    records: Any, wanted: Collection[str], faults: dict[int, str]
) -> dict[str, ColumnLike]:
    if not all(isinstance(record, Mapping) for record in records):
        raise InvalidInputError("some of the rows are records, and some are not")
    counts = Counter(key for record in records for key in record)
    keys = {str(key): key for key in counts}
    if wanted:
        matched = match_names(wanted, keys)
        keys = {name: keys[matched[name]] if name in matched else name for name in wanted}
    # The commonest key comes first. A misspelled one is rare, and an error should name the other.
    for name, key in sorted(keys.items(), key=lambda item: -counts[item[1]]):
        if counts[key] == len(records):
            continue
        reason = f"the record has no key {name!r}; to leave it empty, give it a null"
        for row, record in enumerate(records):
            if key not in record:
                faults.setdefault(row, reason)
    return {name: [record.get(key) for record in records] for name, key in keys.items()}
