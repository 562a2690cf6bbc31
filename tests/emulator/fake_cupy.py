"""A strict stand-in for the part of CuPy that the backend uses. Anything else is an AttributeError.

As in CuPy, device and host arrays do not mix. New memory holds rubbish, a copy that does not block
arrives only when its stream is synchronised, and the card runs out of memory.
"""

import ctypes
import operator
import threading
import weakref
from types import SimpleNamespace

import numpy as np

from .modules import RawModule, counts

__all__ = ["RawModule"]

IS_EMULATED = True
card = SimpleNamespace(total_bytes=4 << 30, used_bytes=0, peak_bytes=0, error=None)
"""Tests may shrink the card, or set an `error` for every later synchronisation to raise."""
_current = threading.local()


def _unwrap(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was given where CuPy needs a device array")
    if isinstance(value, tuple):
        return tuple(map(_unwrap, value))
    return value._array if isinstance(value, ndarray) else value


def _give_back(n_bytes):
    card.used_bytes -= n_bytes


def _wrap(array):
    array = np.asarray(array)
    if array.base is None:
        if card.used_bytes + array.nbytes > card.total_bytes:
            raise MemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
        card.used_bytes += array.nbytes
        card.peak_bytes = max(card.peak_bytes, card.used_bytes)
        weakref.finalize(array, _give_back, array.nbytes)
    wrapped = object.__new__(ndarray)
    wrapped._array = array
    return wrapped


def _on_device(function):
    def call(*arguments, **options):
        with np.errstate(all="ignore"):
            result = function(
                *_unwrap(arguments), **{name: _unwrap(v) for name, v in options.items()}
            )
        given = [
            a
            for a in (*arguments, *options.values())
            if isinstance(a, ndarray) and a._array is result
        ]
        return given[0] if given else _wrap(result)

    return call


class ndarray:
    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr):
        buffer = (ctypes.c_char * memptr.memory.size).from_address(memptr.memory.ptr)
        buffer.owner = memptr.memory.owner
        self._array = np.frombuffer(buffer, dtype).reshape(shape)

    shape = property(lambda self: self._array.shape)
    dtype = property(lambda self: self._array.dtype)
    size = property(lambda self: self._array.size)
    flags = property(lambda self: self._array.flags)
    data = property(lambda self: SimpleNamespace(ptr=self._array.ctypes.data))
    T = property(lambda self: _wrap(self._array.T))

    def __len__(self):
        return len(self._array)

    def __array__(self, *_, **__):
        raise TypeError("implicit conversion of a device array to a host array")

    def __bool__(self):
        raise TypeError("testing a device array would wait for the device")

    def __setitem__(self, index, value):
        self._array[_unwrap(index)] = _unwrap(value)

    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        self._array[...] = arr

    def get(self, stream, *, out, blocking):
        assert not blocking
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        stream.arriving.append((out, self._array.copy()))
        return out


for _name in ("astype", "reshape", "transpose", "min", "max", "sum", "mean", "argmax", "clip"):
    setattr(ndarray, _name, _on_device(getattr(np.ndarray, _name)))
_ARITHMETIC = ("abs", "add", "sub", "mul", "mod", "matmul", "iadd", "isub", "imul", "itruediv")
for _name in ("getitem", "and", "eq", "ne", "ge", *_ARITHMETIC):
    setattr(ndarray, f"__{_name}__", _on_device(getattr(operator, f"__{_name}__")))

zeros, arange, rint, sqrt, einsum = map(
    _on_device, (np.zeros, np.arange, np.rint, np.sqrt, np.einsum)
)
where, isnan = _on_device(np.where), _on_device(np.isnan)
argpartition = _on_device(lambda a, kth, axis: np.argsort(a, axis))


def empty_pinned(shape, dtype):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0x7B
    return array


def empty(shape, dtype):
    return _wrap(empty_pinned(shape, dtype))


def asarray(array):
    return array if isinstance(array, ndarray) else _wrap(np.array(array))


def asnumpy(array):
    _current_stream().synchronize()
    return array._array.copy()


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None)


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class Stream:
    def __init__(self, non_blocking=False):
        self.arriving = []

    def __enter__(self):
        _current.stream = self

    def __exit__(self, *_):
        del _current.stream

    def synchronize(self):
        counts["syncs"] += 1
        if card.error:
            raise card.error
        while self.arriving:
            out, values = self.arriving.pop()
            out[...] = values


def _current_stream():
    return getattr(_current, "stream", None) or Stream()


class PinnedMemoryPointer(bytearray):
    def __init__(self, memory, offset):
        super().__init__(memory.size)
        self.ptr = np.frombuffer(self, np.uint8).ctypes.data + offset


cuda = SimpleNamespace(
    Stream=Stream,
    Event=lambda: SimpleNamespace(record=lambda: None, synchronize=lambda: None),
    get_elapsed_time=lambda start, end: float("nan"),  # Nothing here can be timed.
    get_current_stream=_current_stream,
    PinnedMemory=lambda size, flags: SimpleNamespace(size=size),
    PinnedMemoryPointer=PinnedMemoryPointer,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(
        ptr=ptr, size=size, owner=owner
    ),
    MemoryPointer=lambda memory, offset: SimpleNamespace(memory=memory),
    compiler=SimpleNamespace(CompileException=type("CompileException", (Exception,), {})),
    driver=SimpleNamespace(CUDADriverError=type("CUDADriverError", (RuntimeError,), {})),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        hostAllocMapped=2,
        getDevice=lambda: 0,
        memGetInfo=lambda: (card.total_bytes - card.used_bytes, card.total_bytes),
        getDeviceProperties=lambda _: {
            "name": b"the emulator",
            "major": 9,
            "minor": 0,
            "multiProcessorCount": 1,
        },
    ),
)
