"""NumPy arrays to messages and back, for both ends. Nothing that arrives is trusted."""

import math
from collections.abc import Iterable, Mapping
from operator import length_hint
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidInputError
from .v1 import data_pb2 as data

Array = NDArray[Any]
Table = dict[str, Array]
"""Columns of equal length. A bare matrix is the one column named "". Missing text is None."""

CHUNK_BYTES = 1 << 20
KEEPALIVE_MS = 30_000

TEXT, TIME = np.dtype(object), np.dtype("<M8[us]")
DTYPES: dict[data.DataType.ValueType, np.dtype[Any]] = {
    data.DATA_TYPE_FLOAT32: np.dtype("<f4"),
    data.DATA_TYPE_FLOAT64: np.dtype("<f8"),
    data.DATA_TYPE_INT64: np.dtype("<i8"),
    data.DATA_TYPE_BOOL: np.dtype("?"),
    data.DATA_TYPE_TEXT: TEXT,
    data.DATA_TYPE_TIME: TIME,
}
DATA_TYPES = {dtype: kind for kind, dtype in DTYPES.items()}


def factorise(cells: list[Any]) -> tuple[list[Any], Array]:
    """The distinct cells, and each cell's position among them."""
    positions = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
    return list(positions), np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))


def write_array(message: data.Array, array: Array, may_be_missing: bool = False) -> None:
    """Fill a message in place, which spares a copy. The array has one of `DTYPES`."""
    message.type = DATA_TYPES[array.dtype]
    message.shape.extend(array.shape)
    if array.dtype != TEXT:
        message.data = array.tobytes()
        return
    words = array.ravel().tolist()
    if may_be_missing:
        words, positions = factorise(words)
        if None in words:
            words.pop(gap := words.index(None))
            positions = np.where(positions == gap, -1, positions - (positions > gap))
        message.data = positions.astype("<i4").tobytes()
    try:
        message.text.extend(words)
    except ValueError as error:
        raise InvalidInputError(f"text must be valid Unicode: {error}") from None


def read_array(message: data.Array) -> Array:
    dtype, shape, content = DTYPES.get(message.type), tuple(message.shape), message.data
    if dtype is None or len(shape) not in (1, 2) or not 0 <= min(shape) <= max(shape) < 2**31:
        raise InvalidInputError(
            f"an array needs a type and one or two sizes, not the shape {shape}"
        )
    is_text, size = dtype == TEXT, math.prod(shape)
    if is_text and not content and len(message.text) == size:
        return np.array(list(message.text), TEXT).reshape(shape)
    if len(content) != size * (4 if is_text else dtype.itemsize):
        raise InvalidInputError(f"an array's data does not match its shape {shape}")
    array = np.frombuffer(content, "<i4" if is_text else dtype).reshape(shape)
    if not is_text:
        return array.view(np.uint8).astype(np.bool_) if dtype.kind == "b" else array
    if size and not -1 <= array.min() <= array.max() < len(message.text):
        raise InvalidInputError("an array's data points outside its text")
    return np.asarray(np.array([*message.text, None], TEXT)[array])


def write_table(
    message: data.Table, table: Mapping[str, Array], may_be_missing: bool = False
) -> None:
    for name, array in table.items():
        write_array(message.columns.add(name=name).values, array, may_be_missing)


def read_table(message: data.Table) -> Table:
    table = {column.name: read_array(column.values) for column in message.columns}
    if len(table) < len(message.columns):
        raise InvalidInputError("two columns have the same name")
    count_rows(table.items())
    return table


def count_rows(named_arrays: Iterable[tuple[str, Array]]) -> int:
    """The length that the arrays share."""
    lengths = {len(array): name for name, array in named_arrays}
    if len(lengths) > 1:
        sizes = " and ".join(
            f"{name or 'the matrix'} has {length:,}" for length, name in lengths.items()
        )
        raise InvalidInputError(f"the numbers of rows differ: {sizes}")
    return next(iter(lengths), 0)


def cut(n_rows: int, arrays: Iterable[Array], extra_row_bytes: int = 0) -> list[slice]:
    """Slices of rows that make messages of about `CHUNK_BYTES`. There is always one, if an empty one."""
    if n_rows <= 1:
        return [slice(0, n_rows)]
    row_bytes: Any = 1 + extra_row_bytes
    for array in arrays:
        width = math.prod(array.shape[1:])
        if array.dtype == TEXT:
            characters = np.fromiter(map(length_hint, array.ravel().tolist()), np.int64, array.size)
            row_bytes = row_bytes + (3 * characters + 4).reshape(n_rows, width).sum(axis=1)
        else:
            row_bytes = row_bytes + width * array.itemsize
    if isinstance(row_bytes, int):
        starts = list(range(0, n_rows, max(1, CHUNK_BYTES // row_bytes)))
    else:
        starts = np.flatnonzero(np.diff(np.cumsum(row_bytes) // CHUNK_BYTES, prepend=-1)).tolist()
    return [slice(*ends) for ends in zip(starts or [0], [*starts[1:], n_rows], strict=True)]


def most_bytes(array: Array) -> int:
    """No less than an array takes in a message."""
    return 64 + (
        array.nbytes + 4 * sum(map(length_hint, array.ravel().tolist()))
        if array.dtype == TEXT
        else array.nbytes
    )


def take_rows(table: Mapping[str, Array], rows: slice | Array) -> Table:
    return {name: array[rows] for name, array in table.items()}


def stack_tables(tables: list[Table], sizes: list[int]) -> Table:
    """One table below the other. Where one lacks a column, as happens with flags, that part is false."""
    if len(tables) == 1:
        return tables[0]
    names = dict.fromkeys(name for table in tables for name in table)
    parts = list(zip(tables, sizes, strict=True))
    return {
        name: np.concatenate([t[name] if name in t else np.zeros(n, np.bool_) for t, n in parts])
        for name in names
    }
