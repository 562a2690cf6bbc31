"""The functions of CUDA's runtime and driver that CuPy calls, under CuPy's names for them."""

import itertools

from . import kernels, memory, streams
from .state import KernelError, card, counts

# In CUDA's numbering.
_OUT_OF_MEMORY = 2
_NOT_READY = 600
_NON_BLOCKING = 1
_MAX_THREADS_ATTRIBUTE = 0
_STATIC_SHARED_ATTRIBUTE = 1
_LOCAL_BYTES_ATTRIBUTE = 3
_MAX_DYNAMIC_SHARED_ATTRIBUTE = 8
_CARVEOUT_ATTRIBUTE = 9

_handles = itertools.count(16)
# Zero and one both name the default stream.
_streams = {0: streams.default_stream, 1: streams.default_stream}
_events: dict[int, streams.Event] = {}
_modules: dict[int, kernels.Module] = {}
_kernels: dict[int, kernels.Kernel] = {}


def _register(table, value):
    handle = next(_handles)
    table[handle] = value
    return handle


def _cuda_error(status):
    from cupy_backends.cuda.api import runtime

    return runtime.CUDARuntimeError(status)


def _raise_planted_error():
    if card.error is not None:
        raise _cuda_error(card.error)


class Runtime:
    """Stands in for `cupy_backends.cuda.api.runtime`."""

    def _ensure_context(self):
        pass

    def driverGetVersion(self):
        return 13_000

    def getDeviceCount(self):
        return 1

    def getDevice(self):
        return 0

    def setDevice(self, device):
        if device != 0:
            raise _cuda_error(101)

    def getDeviceProperties(self, device):
        return {
            "name": card.name.encode(),
            "major": card.capability // 10,
            "minor": card.capability % 10,
            "multiProcessorCount": card.n_processors,
            "totalGlobalMem": card.total_bytes,
            "sharedMemPerBlock": kernels.DEFAULT_SHARED_BYTES,
            "sharedMemPerBlockOptin": card.max_shared_bytes,
            "maxThreadsPerBlock": 1024,
            "warpSize": 32,
        }

    def deviceGetAttribute(self, attribute, device):
        from cupy_backends.cuda.api import runtime

        values = {
            runtime.cudaDevAttrMaxThreadsPerBlock: 1024,
            runtime.cudaDevAttrMaxSharedMemoryPerBlock: kernels.DEFAULT_SHARED_BYTES,
            runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin: card.max_shared_bytes,
            runtime.cudaDevAttrWarpSize: 32,
            runtime.cudaDevAttrMultiProcessorCount: card.n_processors,
            runtime.cudaDevAttrMaxGridDimX: kernels.MAX_GRID[0],
            runtime.cudaDevAttrMaxGridDimY: kernels.MAX_GRID[1],
            runtime.cudaDevAttrMaxGridDimZ: kernels.MAX_GRID[2],
            75: card.capability // 10,  # CuPy has no public names for these two.
            76: card.capability % 10,
        }
        return values.get(attribute, 0)

    def deviceSynchronize(self):
        counts["waits"] += 1
        streams.synchronize_device()
        _raise_planted_error()

    def memGetInfo(self):
        return max(card.total_bytes - card.used_bytes, 0), card.total_bytes

    def malloc(self, size):
        address = memory.allocate(size, memory.DEVICE)
        if address is None:
            raise _cuda_error(_OUT_OF_MEMORY)
        return address

    def hostAlloc(self, size, flags):
        return memory.allocate(size, memory.PINNED)

    def free(self, ptr):
        memory.free(ptr, memory.DEVICE)

    def freeHost(self, ptr):
        memory.free(ptr, memory.PINNED)

    def pointerGetMemoryType(self, ptr):
        return memory.type_at(ptr)

    def pointerGetAttributes(self, ptr):
        from cupy_backends.cuda.api import runtime

        memory_type = memory.type_at(ptr)
        on_device = 0 if memory_type == memory.PAGEABLE else ptr
        on_host = 0 if memory_type == memory.DEVICE else ptr
        return runtime.PointerAttributes(0, on_device, on_host, memory_type)

    def memcpyAsync(self, dst, src, size, kind, stream):
        counts["copies"] += 1
        if not card.execute or not size:
            return
        must_wait = memory.copy(dst, src, size, kind, _streams[stream])
        if must_wait:
            _streams[stream].synchronize()
            _raise_planted_error()

    def memcpy(self, dst, src, size, kind):
        # A copy to the device may still be in flight when this returns, unless from pinned memory.
        if card.execute and memory.type_at(src) == memory.PAGEABLE:
            streams.default_stream.synchronize()
        self.memcpyAsync(dst, src, size, kind, 0)
        if card.execute and memory.PINNED in (memory.type_at(src), memory.type_at(dst)):
            streams.default_stream.synchronize()
        _raise_planted_error()

    def memsetAsync(self, ptr, value, size, stream):
        if card.execute and size:
            memory.fill(ptr, value, size, _streams[stream])

    def memset(self, ptr, value, size):
        self.memsetAsync(ptr, value, size, 0)

    def streamCreate(self):
        return self.streamCreateWithFlags(0)

    def streamCreateWithFlags(self, flags):
        return _register(_streams, streams.Stream(is_blocking=not flags & _NON_BLOCKING))

    def streamCreateWithPriority(self, flags, priority):
        return self.streamCreateWithFlags(flags)

    def streamDestroy(self, stream):
        del _streams[stream]

    def streamGetFlags(self, stream):
        return 0 if _streams[stream].is_blocking else _NON_BLOCKING

    def streamIsCapturing(self, stream):
        return False

    def streamQuery(self, stream):
        queried = _streams[stream]
        return 0 if queried.has_reached(queried.n_submitted) else _NOT_READY

    def streamSynchronize(self, stream):
        counts["waits"] += 1
        _streams[stream].synchronize()
        _raise_planted_error()

    def streamWaitEvent(self, stream, event, flags=0):
        _streams[stream].wait_for(_events[event])

    def eventCreate(self):
        return _register(_events, streams.Event())

    def eventCreateWithFlags(self, flags):
        return self.eventCreate()

    def eventDestroy(self, event):
        del _events[event]

    def eventRecord(self, event, stream):
        if streams.is_idle():
            _events[event].record_at_once()
        else:
            _events[event].record(_streams[stream])

    def eventQuery(self, event):
        return 0 if _events[event].is_done() else _NOT_READY

    def eventSynchronize(self, event):
        counts["waits"] += 1
        _events[event].synchronize()
        _raise_planted_error()

    def eventElapsedTime(self, start, end):
        if not (_events[start].is_done() and _events[end].is_done()):
            raise _cuda_error(_NOT_READY)
        return 1000 * (_events[end].time - _events[start].time)


class Driver:
    """Stands in for `cupy_backends.cuda.api.driver`."""

    def ctxGetCurrent(self):
        return 1

    def ctxGetDevice(self):
        return 0

    def moduleLoadData(self, image):
        counts["modules"] += 1
        return _register(_modules, kernels.Module(image))

    def moduleUnload(self, module):
        del _modules[module]

    def moduleGetFunction(self, module, funcname):
        if funcname not in _modules[module].parsed.functions:
            raise KernelError(f"the module has no kernel named {funcname}")
        return _register(_kernels, kernels.Kernel(_modules[module], funcname))

    def funcGetAttribute(self, attribute, f):
        kernel = _kernels[f]
        values = {
            _MAX_THREADS_ATTRIBUTE: kernel.max_threads,
            _STATIC_SHARED_ATTRIBUTE: kernel.layout.static_shared_bytes,
            _LOCAL_BYTES_ATTRIBUTE: kernel.layout.local_bytes,
            _MAX_DYNAMIC_SHARED_ATTRIBUTE: kernel.max_dynamic_bytes,
        }
        return values.get(attribute, 0)

    def funcSetAttribute(self, f, attribute, value):
        if attribute == _MAX_DYNAMIC_SHARED_ATTRIBUTE:
            _kernels[f].allow_dynamic_bytes(value)
        elif attribute != _CARVEOUT_ATTRIBUTE:
            raise NotImplementedError(f"the software card lacks the attribute {attribute}")

    def launchKernel(self, f, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
        kernel = _kernels[f]
        counts["launches"] += 1
        counts[kernel.name] += 1
        if card.execute:
            kernel.launch((gx, gy, gz), (bx, by, bz), shared_bytes, _streams[stream], arguments)
