"""The one way to launch a kernel. CuPy checks no argument, so this checks each against the source."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import cupy
import numpy as np

from ..rows import Array
from . import source

_TYPES = {
    name: np.dtype(code)
    for name, code in {
        "bool": "?",
        "int": "i4",
        "unsigned": "u4",
        "i64": "i8",
        "float": "f4",
        "double": "f8",
    }.items()
}
_DECLARATION = re.compile(r"(?:const )?(\w+)(\*?) (\w+)")
_KERNEL = re.compile(r"__global__ void __launch_bounds__\((\d+)[^)]*\)\s+(\w+)\(([^)]*)\)")
_MAX_GRID = (2**31 - 1, 65_535)


@dataclass(frozen=True)
class _Parameter:
    type: str
    is_pointer: bool
    name: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("u8") if self.is_pointer else _TYPES[self.type]

    def address(self, array: Any) -> int:
        if array is None:
            return 0
        if not isinstance(array, cupy.ndarray) or not array.flags.c_contiguous:
            raise TypeError(f"{self.name} must be a C-ordered device array")
        if self.type != "void" and array.dtype != _TYPES[self.type]:
            raise TypeError(f"{self.name} must hold {self.type}, not {array.dtype}")
        return int(array.data.ptr) if array.size else 0


def _parameters(text: str) -> list[_Parameter]:
    declarations = _DECLARATION.findall(re.sub(r"//.*", "", text))
    return [_Parameter(kind, bool(star), name) for kind, star, name in declarations]


@cache
def _struct_layout(name: str) -> tuple[list[_Parameter], np.dtype[Any]]:
    fields = _parameters(source.read("arguments.cuh").split(f"struct {name} {{")[1].split("};")[0])
    return fields, np.dtype([(field.name, field.dtype) for field in fields], align=True)


class Struct:
    """A struct of arguments.cuh, passed by value. It keeps its arrays alive."""

    def __init__(self, name: str, /, **values: Any) -> None:
        fields, dtype = _struct_layout(name)
        if len(values) != len(fields):
            raise TypeError(f"{name} has the fields {[field.name for field in fields]}")
        self.name, self.values = name, values
        record = tuple(
            f.address(values[f.name]) if f.is_pointer else values[f.name] for f in fields
        )
        self.packed: Array = np.array([record], dtype)


class Kernel:
    def __init__(self, function: Any, most_threads: int, parameters: list[_Parameter]) -> None:
        self._function, self._most_threads, self._parameters = function, most_threads, parameters

    def __call__(self, grid: tuple[int, ...], *arguments: Any, threads: int | None = None) -> None:
        """Launch on the current stream, by default with the threads of the kernel's launch bounds."""
        if not all(1 <= size <= most for size, most in zip(grid, _MAX_GRID, strict=False)):
            raise ValueError(f"the grid {grid} is empty or too large")
        packed = tuple(map(_pack, self._parameters, arguments))
        if not len(packed) == len(arguments) == len(self._parameters):
            raise TypeError(
                f"expected the arguments {[parameter.name for parameter in self._parameters]}"
            )
        self._function(grid, (threads or self._most_threads,), packed)


def _pack(parameter: _Parameter, argument: Any) -> Any:
    if parameter.is_pointer:
        return np.uint64(parameter.address(argument))
    if parameter.type in _TYPES:
        return parameter.dtype.type(argument)
    if not isinstance(argument, Struct) or argument.name != parameter.type:
        raise TypeError(f"{parameter.name} must be a {parameter.type}")
    return argument.packed


def compile_kernels(code: str) -> dict[str, Kernel]:
    """Compile a module, or take it from CuPy's cache on disk, and load all its kernels."""
    module = cupy.RawModule(code=code, options=source.OPTIONS)
    return {
        name: Kernel(module.get_function(name), int(threads), _parameters(parameters))
        for threads, name, parameters in _KERNEL.findall(code)
    }
