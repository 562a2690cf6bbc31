"""One card: its memory budget, its streams, its compiled kernels and its health."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy as np

from ..errors import BackendUnavailableError, DeviceFaultError, OutOfMemoryError
from ..metrics import Metric
from ..rows import Array
from . import source
from .launcher import Kernel, compile_kernels

N_LANES = 2
_OLDEST_CAPABILITY = (7, 5)
_CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)


class Lane:
    """A stream. Its copies go through pinned memory, so they overlap the other lane's kernels."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self._in_flight: list[Array] = []

    def send(self, array: Array | None) -> Any:
        if array is None or not array.size:
            return None
        pinned = cupyx.empty_pinned(array.shape, array.dtype)
        pinned[...] = array
        self._in_flight.append(pinned)
        sent = cupy.empty(array.shape, array.dtype)
        sent.set(pinned, self.stream)
        return sent

    def receive(self, *arrays: Any) -> list[Array]:
        """Copy arrays to the host and wait for the stream."""
        received = [
            array.get(self.stream, out=cupyx.empty_pinned(array.shape, array.dtype), blocking=False)
            for array in arrays
        ]
        self.stream.synchronize()
        self._in_flight.clear()
        return received


class Device:
    def __init__(self) -> None:
        try:
            properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
            free_bytes = cupy.cuda.runtime.memGetInfo()[0]
        except _CUDA_ERRORS as error:
            raise BackendUnavailableError(f"no usable GPU: {error}") from error
        self.name: str = properties["name"].decode()
        if (properties["major"], properties["minor"]) < _OLDEST_CAPABILITY:
            raise BackendUnavailableError(
                f"{self.name} is too old: compute capability 7.5 is needed"
            )
        self.n_processors: int = properties["multiProcessorCount"]
        self.scratch_bytes: int = min(free_bytes // 32, 512 << 20)
        """For each lane, for one build, and once more for the allocator's slack."""
        self.free_bytes: int = free_bytes - (N_LANES + 2) * self.scratch_bytes
        """What indexes may still take."""
        self.fault: str | None = None
        self.build_lock = threading.Lock()
        self._ledger_lock = (
            threading.RLock()
        )  # Re-entrant, since garbage collection releases memory.
        self._lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for _ in range(N_LANES):
            self._lanes.put(Lane())
        self._modules: dict[str, dict[str, Kernel]] = {}

    def kernels(self, metric: Metric, is_double: bool) -> dict[str, Kernel]:
        return self._module(source.common_source()) | self._module(
            source.metric_source(metric, is_double)
        )

    def _module(self, code: str) -> dict[str, Kernel]:
        if code not in self._modules:
            self._modules[code] = compile_kernels(code)
        return self._modules[code]

    def reserve(self, n_bytes: int) -> bool:
        with self._ledger_lock:
            if fits := n_bytes <= self.free_bytes:
                self.free_bytes -= n_bytes
            return fits

    def release(self, n_bytes: int) -> None:
        with self._ledger_lock:
            self.free_bytes += n_bytes

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turn CuPy's errors into ours. After a fault the context's memory cannot be trusted again."""
        if self.fault is not None:
            raise DeviceFaultError(self.fault)
        try:
            yield
        except MemoryError as error:
            raise OutOfMemoryError(f"{self.name} is out of memory: {error}") from error
        except _CUDA_ERRORS as error:
            if (
                error.status == 2
            ):  # Out of memory, in both the runtime's and the driver's numbering.
                raise OutOfMemoryError(f"{self.name} is out of memory: {error}") from error
            self.fault = f"{self.name} has failed: {error}"
            raise DeviceFaultError(self.fault) from error

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        """Wait for a free lane, and make its stream current."""
        lane = self._lanes.get()
        try:
            with self.guarded(), lane.stream:
                yield lane
        finally:
            self._lanes.put(lane)


def upload(array: Array) -> Any:
    """A device copy that any stream may read at once. Unlike `cupy.asarray`, it pins no copy on the way."""
    resident = cupy.empty(array.shape, array.dtype)
    if array.size:
        resident.set(np.ascontiguousarray(array))
        cupy.cuda.get_current_stream().synchronize()
    return resident


def map_from_host(array: Array) -> tuple[Array, Any]:
    """Copy an array into pinned host memory. Returns it as the host sees it, and as kernels do."""
    # Not from CuPy's pinned pool, which rounds sizes up to a power of two and keeps them.
    memory = cupy.cuda.PinnedMemory(array.nbytes, cupy.cuda.runtime.hostAllocMapped)
    pointer = cupy.cuda.PinnedMemoryPointer(memory, 0)
    pinned = np.frombuffer(pointer, array.dtype, array.size).reshape(array.shape)
    pinned[...] = array
    # With unified addressing, which every 64-bit system has, the device uses the host's address.
    mapped = cupy.cuda.UnownedMemory(
        pointer.ptr, array.nbytes, pointer, cupy.cuda.runtime.getDevice()
    )
    return pinned, cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(mapped, 0))
