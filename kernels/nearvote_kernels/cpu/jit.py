"""How the kernels are compiled."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast

import numba
from numba import extending, types


class _Decorator(Protocol):
    def __call__[Function: Callable[..., Any]](self, function: Function, /) -> Function: ...


def _digest_of_sources() -> str:
    package = Path(__file__).parents[1]
    sources = b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]


_DIGEST = _digest_of_sources()


def compiled(**options: Any) -> _Decorator:
    """Return a decorator for functions that only compiled code calls."""
    jit = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return cast("_Decorator", jit)


inlined = compiled(forceinline=True)

reordered = compiled(fastmath={"reassoc", "nsz"})
"""For functions whose sums may be taken in any order, which lets LLVM vectorise them.

A function that one of these calls inherits the licence, unless it sets `fastmath` itself.
"""


def entry_point(*parameters: Any) -> Callable[[Any], Callable[..., None]]:
    """Return a decorator for kernels that Python calls, with arguments of these Numba types.

    The kernel is compiled at once, so that no request ever waits for the compiler.
    """

    def compile_now(function: Any) -> Callable[..., None]:
        # Numba's cache watches only the function's own file, but it is named after the function.
        function.__qualname__ += _DIGEST
        jit = numba.njit(types.void(*parameters), cache=True, nogil=True, error_model="numpy")
        return cast("Callable[..., None]", jit(function))

    return compile_now


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function for compiled code out of LLVM instructions.

    `definition` is given a typing context and the Numba types of the arguments. It returns the
    signature, and a function (context, builder, signature, arguments) that emits the instructions.
    """
    return cast("Callable[..., Any]", extending.intrinsic(prefer_literal=True)(definition))


def emitter(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt `emit(builder, *arguments)` for an `intrinsic` that needs no context."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return emit(builder, *arguments)

    return generate


def array(dtype: Any, ndim: int = 1) -> Any:
    """Return an argument type that read-only arrays match too. Kernels write through pointers."""
    return types.Array(dtype, ndim, "C", readonly=True)
