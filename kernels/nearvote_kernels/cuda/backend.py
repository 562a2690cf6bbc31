"""The GPU backend, which checks itself on the card before it answers anything."""

from itertools import product

import cupy
from cuda.pathfinder import DynamicLibNotFoundError

from ..errors import BackendUnavailableError
from ..index import Backend
from ..metrics import METRIC_NAMES, metric_named
from ..rows import Rows
from ..space import Space
from .device import Device
from .index import CudaIndex
from .resident import Resident
from .self_check import check_kernels

_CANNOT_RUN = (
    DynamicLibNotFoundError,
    cupy.cuda.compiler.CompileException,
    cupy.cuda.nvrtc.NVRTCError,
    MemoryError,
)


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, checked: bool = True) -> None:
        """Unless it is `checked`, kernels compile when an index first needs them."""
        try:
            self.device = Device()
            if checked:
                metrics = [metric_named(name, p=3) for name in METRIC_NAMES]
                self.device.compile(product(metrics, (False, True)))
                check_kernels(self._build)
        except _CANNOT_RUN as error:
            raise BackendUnavailableError(f"the GPU's kernels cannot run: {error}") from error
        free_gib = self.device.free_bytes / 2**30
        self.description = f"{self.device.name}, {free_gib:.1f} GiB for models"

    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        return n_rows * (1 + 8 * space.metric.unit_vectors)

    def _build(self, rows: Rows, space: Space) -> CudaIndex:
        return self.device.guarded(lambda: CudaIndex(Resident(self.device, rows, space)))
