"""A stream, with the scratch memory of whichever search is running on it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from ..rows import Array
from .memory import Buffer, Spec, allocate, offsets_of, pinned_bytes, power_of_two_from

_MOST_PROGRAMS = 512
_LEAST_BYTES = 1 << 20


@dataclass(frozen=True)
class Scratch:
    """Arrays by name. They are valid until the lane grows."""

    device: dict[str, Buffer]
    pinned: dict[str, Array]


class Lane:
    """Its memory grows to suit the largest search so far, and is then reused."""

    def __init__(self, most_bytes: int) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.programs: dict[Hashable, Any] = {}
        """Launches that are packed for this lane's memory."""
        self._most_bytes = most_bytes
        self._device_block: Buffer | None = None
        self._device_bytes = 0
        self._pinned_block: Array = np.empty(0, np.uint8)

    def keep(self, key: Hashable, program: object) -> None:
        if len(self.programs) >= _MOST_PROGRAMS:
            del self.programs[next(iter(self.programs))]
        self.programs[key] = program

    def scratch(self, device: dict[str, Spec], pinned: dict[str, Spec]) -> Scratch:
        """Lay arrays out, in order, over the memory that earlier searches used."""
        return Scratch(self._on_device(device), self._on_host(pinned))

    def _on_device(self, specs: dict[str, Spec]) -> dict[str, Buffer]:
        *offsets, n_bytes = offsets_of(specs.values())
        if self._device_block is None or n_bytes > self._device_bytes:
            self.programs.clear()
            self._device_block = None  # The old block goes first, so that both need not fit.
            self._device_bytes = self._grown(n_bytes)
            self._device_block = allocate(Spec((self._device_bytes,), np.uint8))
        start = self._device_block.address
        placed = zip(specs.items(), offsets, strict=True)
        return {name: spec.at(start + offset) for (name, spec), offset in placed}

    def _on_host(self, specs: dict[str, Spec]) -> dict[str, Array]:
        *offsets, n_bytes = offsets_of(specs.values())
        if n_bytes > len(self._pinned_block):
            self.programs.clear()
            self._pinned_block = pinned_bytes(self._grown(n_bytes))
        placed = zip(specs.items(), offsets, strict=True)
        return {
            name: np.ndarray(spec.shape, spec.dtype, self._pinned_block, offset)
            for (name, spec), offset in placed
        }

    def _grown(self, n_bytes: int) -> int:
        return max(n_bytes, min(power_of_two_from(max(n_bytes, _LEAST_BYTES)), self._most_bytes))
