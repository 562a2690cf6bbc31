"""The GPU backend, which checks itself on the card before it answers anything."""

import cupy

from ..errors import BackendUnavailableError
from ..index import Backend
from ..rows import Rows
from ..space import Space
from .device import Device
from .index import CudaIndex
from .resident import Resident
from .self_check import check_kernels


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self, checked: bool = True) -> None:
        self.device = Device()
        self.description = (
            f"{self.device.name}, {self.device.free_bytes / 2**30:.1f} GiB for models"
        )
        if checked:
            try:
                check_kernels(self._build)
            except (cupy.cuda.compiler.CompileException, MemoryError) as error:
                raise BackendUnavailableError(
                    f"the kernels cannot run on {self.device.name}: {error}"
                ) from error

    def host_bytes(self, n_rows: int, space: Space, like: Rows) -> int:
        return n_rows * (9 + 8 * space.metric.unit_vectors)

    def _build(self, rows: Rows, space: Space) -> CudaIndex:
        with self.device.build_lock, self.device.guarded():
            # Cached blocks would be split for long-lived arrays, and could then never be given back.
            cupy.get_default_memory_pool().free_all_blocks()
            return CudaIndex(self.device, Resident(self.device, rows, space))
