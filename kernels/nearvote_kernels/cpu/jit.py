"""How the kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import extending, types

_Function = TypeVar("_Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def compiled(**options: Any) -> Callable[[_Function], _Function]:
    """For functions that only kernels call."""
    jit = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return cast("Callable[[_Function], _Function]", jit)


inlined = compiled(forceinline=True)


def entry_point(*parameters: Any) -> Callable[[Any], Callable[..., None]]:
    """Compile now, for these types alone, so that no request ever waits for the compiler."""

    def compile_now(function: Any) -> Callable[..., None]:
        # Numba's cache watches only the function's own file, but it is named after the function.
        function.__qualname__ += _DIGEST
        jit = numba.njit(types.void(*parameters), cache=True, nogil=True, error_model="numpy")
        return cast("Callable[..., None]", jit(function))

    return compile_now


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    return cast("Callable[..., Any]", extending.intrinsic(prefer_literal=True)(definition))


def array(dtype: Any, ndim: int = 1) -> Any:
    """An argument type that read-only arrays match too. Kernels write through pointers."""
    return types.Array(dtype, ndim, "C", readonly=True)
