"""Builds and loads the C runtime, and the kernels that run on it."""

import ctypes
import os
from ctypes import c_bool, c_int, c_uint64, c_void_p
from functools import cache
from pathlib import Path

from .cache import cached, compile_c, digest
from .translation.layout import Layout
from .translation.program import Program

_FOLDER = Path(__file__).parent
_SOURCES = _FOLDER / "src"
_OPTIONS = (
    f"-I{_SOURCES}",
    "-march=x86-64-v3",
    # The arithmetic must be the card's: integers wrap, and nothing is fused unless PTX says so.
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    # These would not survive a change of stack, or would only slow it.
    "-fcf-protection=none",
    "-fno-stack-protector",
    "-fno-asynchronous-unwind-tables",
    "-fno-plt",
)
_RUNTIME_OPTIONS = ("-O3", "-D_GNU_SOURCE", "-fvisibility=hidden", "-fno-semantic-interposition")
_KERNEL_OPTIONS = ("-O1", "-w", "-nostartfiles", "-Wl,--no-undefined")


def _digest_files(*patterns: str) -> str:
    paths = sorted(path for pattern in patterns for path in _FOLDER.glob(pattern))
    return digest(*(path.read_text() for path in paths))


@cache
def _runtime_path() -> Path:
    # One unit, so that gcc can inline across the files.
    text = "".join(f'#include "{path.name}"\n' for path in sorted(_SOURCES.glob("*.c")))
    options = (*_OPTIONS, *_RUNTIME_OPTIONS, "-Wl,-Bsymbolic", "-lm")
    key = digest(_digest_files("src/*.[ch]"), *options)
    return cached(f"runtime/{key}.so", lambda path: compile_c(text, path, *options))


@cache
def _translator_digest() -> str:
    return _digest_files("translation/*.py")


@cache
def library() -> ctypes.CDLL:
    """Return the runtime. Only the holder of the card's lock may change its state."""
    loaded = ctypes.CDLL(_runtime_path())
    signatures = {
        "reserve_arena": (c_bool, []),
        "allocate": (c_uint64, [c_uint64, c_int, c_bool]),
        "release": (None, [c_uint64, c_uint64]),
        "memory_type": (c_int, [c_uint64]),
        "is_allocated": (c_bool, [c_uint64, c_uint64]),
        "run_grid": (None, [c_void_p]),
    }
    for name, (result, arguments) in signatures.items():
        getattr(loaded, name).restype = result
        getattr(loaded, name).argtypes = arguments
    if not loaded.reserve_arena():
        raise MemoryError("the software card cannot reserve its addresses")
    return loaded


def load_kernel(layout: Layout) -> int:
    """Return the address of a kernel's C function, compiling it if need be."""
    options = (*_OPTIONS, *_KERNEL_OPTIONS, str(_runtime_path()), "-lm")
    key = digest(layout.fingerprint(), _translator_digest(), *options)
    name = f"kernels/{layout.kernel.name[:60]}-{key}.so"
    path = cached(name, lambda path: compile_c(Program(layout).text, path, *options))
    # The runtime's plain names must not be taken for those of some other library.
    loaded = ctypes.CDLL(path, os.RTLD_DEEPBIND)
    return ctypes.cast(loaded.kernel, c_void_p).value
