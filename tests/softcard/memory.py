"""Device and pinned memory, and copies, which block the host no more than CUDA promises to."""

import ctypes
from functools import partial

from . import streams
from .runtime import library
from .state import KernelError, card, counts

# In CUDA's numbering.
PAGEABLE = 0
PINNED = 1
DEVICE = 2
_FROM_DEVICE = (2, 3)
_TO_DEVICE = (1, 3)

_MAX_STAGED_BYTES = 64 << 20

_sizes: dict[int, int] = {}


def type_at(address: int) -> int:
    return library().memory_type(address)


def reserve(n_bytes: int, memory_type: int = DEVICE, is_poisoned: bool = False) -> int:
    """Return fresh memory, which is in none of the card's accounts."""
    with streams.exclusive():
        address = library().allocate(n_bytes, memory_type, is_poisoned)
    if not address:
        raise MemoryError("the software card has run out of addresses")
    return address


def allocate(n_bytes: int, memory_type: int) -> int | None:
    """Return the address, or None if the card is full."""
    if not n_bytes:
        return 0
    with streams.exclusive():
        if memory_type == DEVICE and card.used_bytes + n_bytes > card.total_bytes:
            return None
        address = reserve(n_bytes, memory_type, is_poisoned=card.execute)
        _sizes[address] = n_bytes
        _account(memory_type, n_bytes)
        counts["allocations"] += 1
    return address


def free(address: int, memory_type: int) -> None:
    if not address:
        return
    with streams.exclusive():
        if address not in _sizes or type_at(address) != memory_type:
            raise KernelError(f"0x{address:x} is freed, but is no allocation of that kind")
        streams.run_everything()  # As cudaFree does.
        n_bytes = _sizes.pop(address)
        library().release(address, n_bytes)
        _account(memory_type, -n_bytes)


def _account(memory_type: int, n_bytes: int) -> None:
    if memory_type == PINNED:
        card.pinned_bytes += n_bytes
    else:
        card.used_bytes += n_bytes
        card.peak_bytes = max(card.peak_bytes, card.used_bytes)


def _check(verb: str, address: int, n_bytes: int, is_on_device: bool) -> None:
    if address and type_at(address) == PAGEABLE and not is_on_device:
        return
    if not library().is_allocated(address, n_bytes):
        raise KernelError(f"a copy {verb} out of bounds, in {n_bytes} bytes from 0x{address:x}")


def copy(target: int, source: int, n_bytes: int, direction: int, stream: streams.Stream) -> bool:
    """Queue a copy. Return whether the host must now wait for the stream."""
    _check("reads", source, n_bytes, direction in _FROM_DEVICE)
    _check("writes", target, n_bytes, direction in _TO_DEVICE)
    is_from_pageable = type_at(source) == PAGEABLE
    must_wait = type_at(target) == PAGEABLE or (is_from_pageable and n_bytes > _MAX_STAGED_BYTES)
    held = ctypes.string_at(source, n_bytes) if is_from_pageable and not must_wait else source
    stream.submit(partial(ctypes.memmove, target, held, n_bytes))
    return must_wait


def fill(target: int, byte: int, n_bytes: int, stream: streams.Stream) -> None:
    _check("writes", target, n_bytes, is_on_device=True)
    stream.submit(partial(ctypes.memset, target, byte, n_bytes))
