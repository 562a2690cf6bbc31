"""Arrays on the card, and in host memory that the card can reach."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import DTypeLike

from ..parallel import ceil_div
from ..rows import Array

ALIGNMENT = 256
POOLED_BYTES = 1 << 20
"""Smaller arrays are recycled, because every write makes some, and freeing waits for the card."""

_pool = cupy.cuda.MemoryPool()


@dataclass(frozen=True, slots=True)
class Buffer:
    """An array as a kernel sees it. An empty one has the address 0."""

    address: int
    dtype: np.dtype[Any]
    owner: object = None
    """Keeps the memory alive."""


@dataclass(frozen=True)
class Spec:
    """An array that has no memory yet."""

    shape: tuple[int, ...]
    dtype: DTypeLike

    @property
    def n_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def at(self, address: int, owner: object = None) -> Buffer:
        return Buffer(address if self.n_bytes else 0, np.dtype(self.dtype), owner)


def offsets_of(specs: Iterable[Spec]) -> list[int]:
    """Return where each array starts if they are laid end to end, and then where the last ends."""
    offsets = [0]
    for spec in specs:
        offsets.append(offsets[-1] + ceil_div(spec.n_bytes, ALIGNMENT) * ALIGNMENT)
    return offsets


def power_of_two_from(n_bytes: int) -> int:
    return 1 << max(0, n_bytes - 1).bit_length()


def allocate(spec: Spec, recycled: bool = False) -> Buffer:
    """Take memory on the card. Unless it is small or `recycled`, dropping it frees it."""
    if not spec.n_bytes:
        return spec.at(0)
    if recycled or spec.n_bytes <= POOLED_BYTES:
        # With few sizes, the pool holds little more than was ever in use at once.
        memory = _pool.malloc(power_of_two_from(spec.n_bytes))
    else:
        memory = cupy.cuda.Memory(spec.n_bytes)
    return spec.at(memory.ptr, memory)


def copy_to(address: int, array: Array) -> None:
    """Copy an array to the card. Any stream may read it as soon as this returns."""
    if array.size:
        array = np.ascontiguousarray(array)
        runtime.memcpy(address, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
        runtime.streamSynchronize(0)  # The copy returns once the driver has taken the bytes.


def upload(array: Array, recycled: bool = False) -> Buffer:
    buffer = allocate(Spec(array.shape, array.dtype), recycled)
    copy_to(buffer.address, array)
    return buffer


def pinned_bytes(n_bytes: int) -> Array:
    """Take host memory that kernels can read and write, at the address that the host uses."""
    # Not from CuPy's pinned pool, which rounds sizes up to a power of two and keeps them.
    memory = cupy.cuda.PinnedMemory(n_bytes, runtime.hostAllocMapped)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, n_bytes)


def mapped(pinned: Array) -> Buffer:
    """Return part of `pinned_bytes` as a kernel sees it."""
    return Spec(pinned.shape, pinned.dtype).at(pinned.ctypes.data, pinned)
