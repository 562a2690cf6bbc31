"""NumPy arrays to messages and back, for both ends. Nothing that arrives is trusted."""

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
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

TEXT = np.dtype(object)
TIME = np.dtype("<M8[us]")
DTYPES: dict[data.DataType.ValueType, np.dtype[Any]] = {
    data.DATA_TYPE_FLOAT32: np.dtype("<f4"),
    data.DATA_TYPE_FLOAT64: np.dtype("<f8"),
    data.DATA_TYPE_INT64: np.dtype("<i8"),
    data.DATA_TYPE_BOOL: np.dtype("?"),
    data.DATA_TYPE_TEXT: TEXT,
    data.DATA_TYPE_TIME: TIME,
}
DATA_TYPES = {dtype: kind for kind, dtype in DTYPES.items()}
_POSITION = np.dtype("<i4")


def factorise(cells: list[Any]) -> tuple[list[Any], Array]:
    """Return the distinct cells, and each cell's position among them."""
    positions = {cell: i for i, cell in enumerate(dict.fromkeys(cells))}
    return list(positions), np.fromiter(map(positions.__getitem__, cells), np.int32, len(cells))


def write_array(message: data.Array, array: Array, may_be_missing: bool = False) -> None:
    """Fill a message in place, which spares a copy. The array has one of `DTYPES`.

    Text that `may_be_missing` travels as its distinct words, and a position for each cell.
    """
    message.type = DATA_TYPES[array.dtype]
    message.shape.extend(array.shape)
    if array.dtype != TEXT:
        message.data = array.tobytes()
        return
    words = array.ravel().tolist()
    if may_be_missing:
        words, positions = factorise(words)
        if None in words:
            gap = words.index(None)
            del words[gap]
            positions = np.where(positions == gap, -1, positions - (positions > gap))
        message.data = positions.astype(_POSITION).tobytes()
    try:
        message.text.extend(words)
    except ValueError as error:
        raise InvalidInputError(f"text must be valid Unicode: {error}") from None


def read_array(message: data.Array) -> Array:
    """Return a message's array, which may be read-only, or raise if it is malformed."""
    dtype = DTYPES.get(message.type)
    shape = tuple(message.shape)
    if dtype is None or len(shape) not in (1, 2) or not 0 <= min(shape) <= max(shape) < 2**31:
        raise InvalidInputError(
            f"an array needs a type and one or two sizes, not the shape {shape}"
        )
    content = message.data
    size = math.prod(shape)
    is_text = dtype == TEXT
    if is_text and not content and len(message.text) == size:
        return np.array(list(message.text), TEXT).reshape(shape)
    stored_type = _POSITION if is_text else dtype
    if len(content) != size * stored_type.itemsize:
        raise InvalidInputError(f"an array's data does not match its shape {shape}")
    array = np.frombuffer(content, stored_type).reshape(shape)
    if dtype.kind == "b":
        return array.view(np.uint8).astype(np.bool_)  # Any byte but 0 is true.
    if not is_text:
        return array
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
    """Return the length that the arrays share, or raise if they differ."""
    lengths = {len(array): name for name, array in named_arrays}
    if len(lengths) > 1:
        sizes = " and ".join(
            f"{name or 'the matrix'} has {length:,}" for length, name in lengths.items()
        )
        raise InvalidInputError(f"the numbers of rows differ: {sizes}")
    return next(iter(lengths), 0)


def row_blocks(n_rows: int, size: int) -> list[slice]:
    """Cut rows into slices of `size`. There is always one, since no rows still get a reply."""
    size = max(1, size)
    if n_rows <= size:
        return [slice(0, n_rows)]
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def cut(n_rows: int, arrays: Iterable[Array], extra_row_bytes: int = 0) -> list[slice]:
    """Cut rows into slices that make messages of about `CHUNK_BYTES`. There is always one."""
    if n_rows <= 1:
        return [slice(0, n_rows)]
    fixed_bytes = 1 + extra_row_bytes
    text_bytes = []
    for array in arrays:
        width = math.prod(array.shape[1:])
        if array.dtype == TEXT:
            characters = np.fromiter(map(length_hint, array.ravel().tolist()), np.int64, array.size)
            text_bytes.append((3 * characters + 4).reshape(n_rows, width).sum(axis=1))
        else:
            fixed_bytes += width * array.itemsize
    if not text_bytes:
        return row_blocks(n_rows, CHUNK_BYTES // fixed_bytes)
    chunk_of_row = np.cumsum(fixed_bytes + sum(text_bytes)) // CHUNK_BYTES
    starts = np.flatnonzero(np.diff(chunk_of_row, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in pairwise([*starts, n_rows])]


def most_bytes(array: Array) -> int:
    """Return an upper bound on the size of an array in a message."""
    n_bytes = 64 + array.nbytes
    if array.dtype == TEXT:
        n_bytes += 4 * sum(map(length_hint, array.ravel().tolist()))
    return n_bytes


def take_rows(table: Mapping[str, Array], rows: slice | Array) -> Table:
    return {name: array[rows] for name, array in table.items()}


def stack_tables(tables: list[Table], sizes: list[int]) -> Table:
    """Put tables with these numbers of rows one below the other.

    Where one lacks a column, as happens with flags, that part is false.
    """
    if len(tables) == 1:
        return tables[0]
    stacked = {}
    for name in dict.fromkeys(name for table in tables for name in table):
        parts = [
            table[name] if name in table else np.zeros(size, np.bool_)
            for table, size in zip(tables, sizes, strict=True)
        ]
        stacked[name] = np.concatenate(parts)
    return stacked
