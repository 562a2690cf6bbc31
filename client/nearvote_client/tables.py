"""A table as users pass it, as named arrays. Data frames are read without importing their libraries."""

from collections import Counter
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .arrays import ColumnLike, MixedError, as_array, as_text, find_missing, is_missing
from .errors import InvalidInputError, RowError
from .wire import Array, Table, count_rows

TableLike = Any
"""An array, nested lists, a pandas, Polars or Arrow table, a dict of columns, or a list of records."""

DEFAULT_TARGET = "label"
_VECTORS = (list, tuple, np.ndarray)


class Parsed(NamedTuple):
    """A table, and why some of its rows could not be read. Those hold placeholders."""

    table: Table
    faults: dict[int, str]

    def sound(self) -> Table:
        for row, reason in self.faults.items():
            raise RowError(row, reason)
        return self.table


def match_names(wanted: Collection[str], given: Collection[str]) -> dict[str, str]:
    """For each wanted name that is there, its given spelling. Failing an exact match, case and spaces are ignored."""
    exact = set(given)
    if exact.issuperset(wanted):
        return {name: name for name in wanted}
    spellings: dict[str, list[str]] = {}
    for name in exact.difference(wanted):
        spellings.setdefault(_folded(name), []).append(name)
    found = {name: [name] if name in exact else spellings.get(_folded(name), []) for name in wanted}
    return {name: alike[0] for name, alike in found.items() if len(alike) == 1}


def _folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def as_features(given: TableLike, widths: Mapping[str, int] | None = None) -> Parsed:
    """`widths` are a model's features, if there is a model. Other columns are then dropped unread."""
    if isinstance(given, Parsed):
        return given
    faults: dict[int, str] = {}
    widths = {} if widths is None or "" in widths else widths
    columns = _named_columns(given, widths, faults)
    if columns is None:
        try:
            return Parsed({"": as_array(given, "the matrix")}, faults)
        except MixedError as error:  # Rows such as [30, "rent"].
            cells = error.cells.reshape(-1, 1) if len(widths) == 1 else np.atleast_2d(error.cells)
            columns = {str(i): column for i, column in enumerate(cells.T)}
    elif matched := match_names(widths, columns):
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
        return as_text(error.cells.ravel()).reshape(
            error.cells.shape
        )  # The model's type decides which are wrong.
    except InvalidInputError:
        if not hasattr(given, "__len__"):
            raise
        cells = list(given if isinstance(given, list | tuple) else np.asarray(given))
        if not (lengths := Counter(len(cell) for cell in cells if isinstance(cell, _VECTORS))):
            raise
        return _as_vectors(cells, what, width or lengths.most_common(1)[0][0], faults)
    declared = (
        str(getattr(given, "dtype", getattr(given, "type", "")))
        if not isinstance(given, _VECTORS)
        else ""
    )
    return (
        as_text(array)
        if declared.startswith(("category", "dictionary")) and array.dtype != object
        else array
    )


def _as_vectors(cells: list[Any], what: str, width: int, faults: dict[int, str]) -> Array:
    vectors = np.full((len(cells), width), np.nan)
    for row, cell in enumerate(cells):
        try:
            vectors[row] = np.asarray(cell, np.float64).reshape(width)
        except (TypeError, ValueError):
            faults.setdefault(
                row, f"{what} is {'missing' if is_missing(cell) else f'not {width} numbers'}"
            )
    return vectors


def as_attributes(given: TableLike) -> Table:
    columns = _named_columns(given, {}, faults := dict[int, str]())
    if columns is None or "" in columns:
        raise InvalidInputError("attributes must be named columns")
    return Parsed(
        {name: as_array(column, f"column {name!r}") for name, column in columns.items()}, faults
    ).sound()


def as_targets(given: TableLike) -> tuple[Table, Array]:
    """(Targets, which rows lack one.) A series keeps its name, a bare column is "label", a matrix "label_0"..."""
    columns = _named_columns(given, {}, faults := dict[int, str]())
    if columns is None:
        array, name = as_array(given, "the target"), getattr(given, "name", None)
        if array.ndim == 2 and array.shape[1] != 1:
            columns = {f"{DEFAULT_TARGET}_{i}": column for i, column in enumerate(array.T)}
        else:
            column = given if array.ndim == 1 and array.dtype.kind == "f" else array.reshape(-1)
            columns = {name if isinstance(name, str) and name else DEFAULT_TARGET: column}
    table = Parsed(
        {name: as_array(column, f"the target {name!r}") for name, column in columns.items()}, faults
    ).sound()
    unlabelled = np.zeros(count_rows(table.items()), np.bool_)
    for name, array in table.items():
        if array.ndim == 1 and (missing := find_missing(array)).any():
            unlabelled |= missing
            if (
                array.dtype.kind == "f" and not missing.all()
            ):  # Gaps must not turn integers or booleans into floats.
                listed = (
                    getattr(columns[name], way, None) for way in ("to_pylist", "to_list", "tolist")
                )
                cells = np.array(
                    next(filter(None, listed), lambda name=name: columns[name])(), object
                )
                cells[missing] = cells[missing.argmin()]
                table[name] = as_array(cells, f"the target {name!r}")
    return table, unlabelled


def _named_columns(
    given: TableLike, wanted: Collection[str], faults: dict[int, str]
) -> dict[str, ColumnLike] | None:
    if isinstance(given, np.ndarray):
        if not given.dtype.names:
            return None
        labels: list[Any] = list(given.dtype.names)
    elif isinstance(given, Mapping):
        labels = list(given)
    elif isinstance(given, list | tuple):
        return (
            _from_records(given, wanted, faults)
            if given and isinstance(given[0], Mapping)
            else None
        )
    elif hasattr(given, "columns"):
        labels = list(given.column_names if hasattr(type(given), "column_names") else given.columns)
        if all(isinstance(label, Integral) for label in labels) and labels == list(
            range(len(labels))
        ):
            return None  # pandas numbered them; they have no names.
    else:
        return None
    names = [str(label) for label in labels]
    if len(set(names)) < len(names):
        raise InvalidInputError(f"two columns are named {Counter(names).most_common(1)[0][0]!r}")
    return {name: given[label] for name, label in zip(names, labels, strict=True)}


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
    # The commonest key first: a misspelled one is rare, and it is the right spelling that an error should name.
    for name, key in sorted(keys.items(), key=lambda item: -counts[item[1]]):
        for row, record in enumerate(records if counts[key] < len(records) else ()):
            if key not in record:
                faults.setdefault(
                    row, f"the record has no key {name!r}; to leave it empty, give it a null"
                )
    return {name: [record.get(key) for record in records] for name, key in keys.items()}
