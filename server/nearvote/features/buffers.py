"""Arrays that grow by chunks: in memory, or where the host must not hold them, in a temporary file."""

import math
import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearvote_client.errors import ResourceError
from nearvote_client.wire import Array

BLOCK_VALUES = 1 << 20


class Slot(NamedTuple):
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Buffer:
    """With no folder it is a bytearray, whose realloc moves a large block without copying it."""

    def __init__(self, folder: Path | None) -> None:
        self.n_bytes, self._bytes = 0, bytearray()
        self._file = tempfile.TemporaryFile(dir=folder) if folder else None  # noqa: SIM115

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.raw.close()  # A map outlives its file.

    def put(self, array: Array) -> Slot:
        content, slot = (
            np.ascontiguousarray(array).reshape(-1).view(np.uint8),
            Slot(self.n_bytes, array.dtype, array.shape),
        )
        self.n_bytes += len(content)
        if self._file is None:
            self._bytes += content.data
            return slot
        try:
            self._file.write(content.data)
            self._file.flush()
        except OSError as error:
            raise ResourceError(f"the rows cannot be spooled to disk: {error.strerror}") from None
        return slot

    def views(self, slots: Iterable[Slot | Array]) -> list[Array]:
        """An array among them stays as it is."""
        content: Any = (
            mmap.mmap(self._file.fileno(), 0) if self._file and self.n_bytes else self._bytes
        )
        return [
            np.frombuffer(content, s.dtype, math.prod(s.shape), s.offset).reshape(s.shape)
            if isinstance(s, Slot)
            else s
            for s in slots
        ]


class Matrix:
    """In float32 until a chunk needs more."""

    def __init__(self, width: int, folder: Path | None) -> None:
        self.width, self._folder = width, folder
        self._n_rows, self._buffer, self._dtype = 0, Buffer(folder), np.dtype(np.float32)

    def growth(self, chunk: Array) -> int:
        """The memory that appending it would take."""
        dtype = np.result_type(self._dtype, chunk.dtype)
        return (
            0
            if self._folder
            else chunk.size * dtype.itemsize + self._buffer.n_bytes * (dtype != self._dtype)
        )

    def append(self, chunk: Array) -> None:
        if (dtype := np.result_type(self._dtype, chunk.dtype)) != self._dtype:
            narrow, self._buffer, self._dtype = (
                self.whole().reshape(-1),
                Buffer(self._folder),
                dtype,
            )
            for start in range(0, len(narrow), BLOCK_VALUES):
                self._buffer.put(narrow[start : start + BLOCK_VALUES].astype(dtype))
        self._buffer.put(chunk.astype(dtype, copy=False))
        self._n_rows += len(chunk)

    def whole(self) -> Array:
        return self._buffer.views([Slot(0, self._dtype, (self._n_rows, self.width))])[0]
