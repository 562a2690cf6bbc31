"""One card: its memory budget, its streams, its compiled kernels and its health."""

import queue
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

import cupy
from cupy.cuda import runtime

from ..errors import BackendUnavailableError, DeviceFaultError, OutOfMemoryError
from ..metrics import Metric
from ..parallel import run_all
from . import source
from .lane import Lane
from .launcher import Kernel, compile_kernels

N_LANES = 2
_OLDEST_CAPABILITY = (7, 5)
_CUDA_ERRORS = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_OUT_OF_MEMORY = 2
"""In both the runtime's and the driver's numbering."""


class Device:
    def __init__(self) -> None:
        try:
            self._number: int = runtime.getDevice()
            properties = runtime.getDeviceProperties(self._number)
            free_bytes: int = runtime.memGetInfo()[0]
        except _CUDA_ERRORS as error:
            raise BackendUnavailableError(f"no usable GPU: {error}") from error
        self.name: str = properties["name"].decode()
        capability = (properties["major"], properties["minor"])
        if capability < _OLDEST_CAPABILITY:
            raise BackendUnavailableError(
                f"{self.name} is too old: compute capability 7.5 is needed"
            )
        self.n_processors: int = properties["multiProcessorCount"]
        self.scratch_bytes = min(free_bytes // 32, 512 << 20)
        """For each lane, and twice more for what the driver and the pool of small arrays take."""
        self.free_bytes = free_bytes - (N_LANES + 2) * self.scratch_bytes
        """What indexes may still take."""
        self.fault: str | None = None
        # Re-entrant, since garbage collection releases memory.
        self._ledger_lock = threading.RLock()
        self._lanes: queue.SimpleQueue[Lane] = queue.SimpleQueue()
        for _ in range(N_LANES):
            self._lanes.put(Lane(self.scratch_bytes))
        self._modules: dict[str, dict[str, Kernel]] = {}

    def compile(self, variants: Iterable[tuple[Metric, bool]]) -> None:
        """Compile side by side all that `kernels` will be asked for."""
        cupy.cuda.nvrtc.getVersion()  # This loads NVRTC, which fails if two threads do it at once.
        codes = {code: None for variant in variants for code in self._sources(*variant)}
        run_all(lambda code: self.guarded(lambda: self._module(code)), list(codes))

    def kernels(self, metric: Metric, is_double: bool) -> dict[str, Kernel]:
        modules = map(self._module, self._sources(metric, is_double))
        return {name: kernel for module in modules for name, kernel in module.items()}

    def _sources(self, metric: Metric, is_double: bool) -> list[str]:
        return [source.common_source(), source.metric_source(metric, is_double)]

    def _module(self, code: str) -> dict[str, Kernel]:
        if code not in self._modules:
            self._modules[code] = compile_kernels(code)
        return self._modules[code]

    def reserve(self, n_bytes: int) -> bool:
        with self._ledger_lock:
            if n_bytes > self.free_bytes:
                return False
            self.free_bytes -= n_bytes
            return True

    def release(self, n_bytes: int) -> None:
        with self._ledger_lock:
            self.free_bytes += n_bytes

    def guarded[Result](self, work: Callable[[], Result]) -> Result:
        """Call `work` with this card current, and turn CuPy's errors into ours.

        After a fault the context's memory cannot be trusted, so every later call fails too.
        """
        if self.fault is not None:
            raise DeviceFaultError(self.fault)
        try:
            previous = runtime.getDevice()
            runtime.setDevice(self._number)  # This also gives a new thread its context.
            try:
                return work()
            finally:
                if previous != self._number:
                    runtime.setDevice(previous)
        except (MemoryError, *_CUDA_ERRORS) as error:
            if isinstance(error, MemoryError) or error.status == _OUT_OF_MEMORY:
                raise OutOfMemoryError(f"{self.name} is out of memory: {error}") from error
            self.fault = f"{self.name} has failed: {error}"
            raise DeviceFaultError(self.fault) from error

    def on_lane[Result](self, work: Callable[[Lane], Result]) -> Result:
        """Wait for a free lane, and call `work` with it."""
        lane = self._lanes.get()
        try:
            return self.guarded(lambda: work(lane))
        except BaseException:
            # Interrupted work may have left kernels running, in memory that the next will use.
            with suppress(*_CUDA_ERRORS):
                lane.stream.synchronize()
            raise
        finally:
            self._lanes.put(lane)
