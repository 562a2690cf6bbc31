"""Arrays that grow by chunks: in memory or, if the host must not hold them, in a temporary file."""

import math
import mmap
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nearvote_client.errors import ResourceError
from nearvote_client.wire import Array

BLOCK_VALUES = 1 << 20
"""How many values are converted or copied at a time."""


@dataclass(frozen=True)
class Slot:
    """Where an array lies in a `Buffer`."""

    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]


class Buffer:
    """Arrays laid end to end, in a temporary file in `folder`.

    With no folder it is a bytearray, whose realloc moves a large block without copying it.
    """

    def __init__(self, folder: Path | None) -> None:
        self.n_bytes = 0
        self._bytes = bytearray()
        self._file = tempfile.TemporaryFile(dir=folder) if folder else None  # noqa: SIM115

    def __del__(self) -> None:
        file = getattr(self, "_file", None)  # It is not set if the file could not be made.
        if file:
            file.raw.close()  # A map outlives its file.

    def put(self, array: Array) -> Slot:
        """Append a copy of an array, and return where it lies."""
        slot = Slot(self.n_bytes, array.dtype, array.shape)
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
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
        """Return the array in each slot, without copying it. An array among them stays as it is."""
        content: Any = self._bytes
        if self._file and self.n_bytes:
            content = mmap.mmap(self._file.fileno(), 0)

        def view(slot: Slot) -> Array:
            flat = np.frombuffer(content, slot.dtype, math.prod(slot.shape), slot.offset)
            return flat.reshape(slot.shape)

        return [view(slot) if isinstance(slot, Slot) else slot for slot in slots]


class Matrix:
    """A matrix of `width` columns that grows by rows. It is float32 until a chunk needs more."""

    def __init__(self, width: int, folder: Path | None) -> None:
        self.width = width
        self._folder = folder
        self._n_rows = 0
        self._buffer = Buffer(folder)
        self._dtype: np.dtype[Any] = np.dtype(np.float32)

    def growth(self, chunk: Array) -> int:
        """Return how many more bytes of memory the matrix would take with this chunk."""
        if self._folder:
            return 0
        dtype = np.result_type(self._dtype, chunk.dtype)
        n_bytes = chunk.size * dtype.itemsize
        if dtype != self._dtype:
            n_bytes += self._buffer.n_bytes  # The rows so far would double in size.
        return n_bytes

    def append(self, chunk: Array) -> None:
        """Add the rows of `chunk` (n_rows, width)."""
        dtype = np.result_type(self._dtype, chunk.dtype)
        if dtype != self._dtype:
            self._convert(dtype)
        self._buffer.put(chunk.astype(dtype, copy=False))
        self._n_rows += len(chunk)

    def _convert(self, dtype: np.dtype[Any]) -> None:
        values = self.whole().reshape(-1)
        self._buffer = Buffer(self._folder)
        self._dtype = dtype
        for start in range(0, len(values), BLOCK_VALUES):
            self._buffer.put(values[start : start + BLOCK_VALUES].astype(dtype))

    def whole(self) -> Array:
        """Return a view (n_rows, width) of all the rows so far."""
        slot = Slot(0, self._dtype, (self._n_rows, self.width))
        return self._buffer.views([slot])[0]
