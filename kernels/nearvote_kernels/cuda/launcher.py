"""Compiles kernels, and packs their arguments once so that a launch is one call to the driver.

The driver checks no argument, so each is checked here against the source.
"""

import re
import struct
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver

from . import source
from .memory import Buffer

_FORMATS = {"bool": "?", "int": "i", "unsigned": "I", "i64": "q", "float": "f", "double": "d"}
"""C types, as both `struct` and NumPy spell them."""
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (\w+)")
_KERNEL = re.compile(r"__global__ void __launch_bounds__\((\d+)[^)]*\)\s+(\w+)\(([^)]*)\)")
_MAX_GRID = (2**31 - 1, 65_535)


@dataclass(frozen=True)
class _Parameter:
    """A kernel's parameter, or a struct's field."""

    type: str
    is_pointer: bool
    name: str

    @property
    def format(self) -> str:
        return "P" if self.is_pointer else _FORMATS[self.type]

    def number(self, value: Any) -> Any:
        """Return what stands for the value in C: itself, or its address."""
        if not self.is_pointer:
            return value
        if value is None:
            return 0
        if not isinstance(value, Buffer):
            raise TypeError(f"{self.name} must be a device array")
        if self.type != "void" and value.dtype != _FORMATS[self.type]:
            raise TypeError(f"{self.name} must hold {self.type}, not {value.dtype}")
        return value.address

    def pack(self, value: Any) -> bytes:
        if self.is_pointer or self.type in _FORMATS:
            return struct.pack(self.format, self.number(value))
        if not isinstance(value, Struct) or value.name != self.type:
            raise TypeError(f"{self.name} must be a {self.type}")
        return value.packed


def _parameters(text: str) -> list[_Parameter]:
    declarations = _DECLARATION.findall(re.sub(r"//.*", "", text))
    return [_Parameter(kind, bool(star), name) for kind, star, name in declarations]


@cache
def _struct_layout(name: str) -> tuple[list[_Parameter], struct.Struct]:
    body = source.read("arguments.cuh").split(f"struct {name} {{")[1].split("};")[0]
    fields = _parameters(body)
    return fields, struct.Struct("".join(field.format for field in fields) + "0P")


class Struct:
    """A struct of arguments.cuh, passed by value. It keeps its arrays alive."""

    def __init__(self, name: str, /, **values: Any) -> None:
        fields, layout = _struct_layout(name)
        if len(values) != len(fields):
            raise TypeError(f"{name} has the fields {[field.name for field in fields]}")
        self.name = name
        self.values = values
        self.packed = layout.pack(*(field.number(values[field.name]) for field in fields))


@cache
def zeroed(name: str) -> Struct:
    """Return a struct whose pointers are null and whose numbers are 0."""
    fields, _ = _struct_layout(name)
    return Struct(name, **{field.name: None if field.is_pointer else 0 for field in fields})


@dataclass(frozen=True, slots=True)
class Launch:
    """It holds only addresses, so whoever starts it must keep the arrays alive."""

    name: str
    start: partial[None]
    arguments: object
    """The memory that `start` points into."""


@dataclass(frozen=True)
class Kernel:
    name: str
    function: Any
    most_threads: int
    parameters: list[_Parameter]

    def bind(
        self,
        stream: Any,
        grid: tuple[int, int],
        *arguments: Any,
        threads: int | None = None,
        shared_bytes: int = 0,
    ) -> Launch:
        """Pack a launch, by default with the threads of the kernel's launch bounds."""
        if not (1 <= grid[0] <= _MAX_GRID[0] and 1 <= grid[1] <= _MAX_GRID[1]):
            raise ValueError(f"the grid {grid} is empty or too large")
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {[given.name for given in self.parameters]}")
        packed = list(map(_Parameter.pack, self.parameters, arguments))
        # The driver takes the address of a list of the arguments' addresses.
        values = np.frombuffer(b"".join(packed), np.uint8)
        addresses = np.cumsum([values.ctypes.data, *map(len, packed)], dtype=np.uintp)
        block = (threads or self.most_threads, 1, 1)
        shape = (*grid, 1, *block, shared_bytes, stream.ptr)
        start = partial(driver.launchKernel, self.function.ptr, *shape, addresses.ctypes.data, 0)
        return Launch(self.name, start, (values, addresses, self.function))


def compile_kernels(code: str) -> dict[str, Kernel]:
    """Compile a module, or take it from CuPy's cache on disk, and load all its kernels."""
    module = cupy.RawModule(code=code, options=source.OPTIONS)
    return {
        name: Kernel(name, module.get_function(name).kernel, int(threads), _parameters(parameters))
        for threads, name, parameters in _KERNEL.findall(code)
    }
