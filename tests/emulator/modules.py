"""Compiles a CUDA module with g++, and launches its kernels on the fibers."""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from collections import Counter
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "emulator"

ARCHITECTURE = int(os.environ.get("EMULATED_ARCHITECTURE", "900"))
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")

counts = Counter()
"""code_bytes, value_bytes, mma, launches, syncs, and launches by kernel name."""
_one_grid_at_a_time = threading.Lock()


def _for_host(code):
    code = re.sub(r'#line 1 "ptx.cuh".*?(?=#line)', "", code, flags=re.DOTALL)
    code = re.sub(
        r"__shared__ ([^;\[]*?(\w+)(\[[^;]*)?);",
        r"static \1; static u64 \2_block; emulator::poison_once(&\2, sizeof \2, \2_block);",
        code,
    )
    names = re.findall(r"__global__ void (?:__launch_bounds__\([^)]*\)\s+)?(\w+)", code)
    return "\n".join(['#include "builtins.h"', code, *(f"EXPORT({name})" for name in names)])


def _build(code):
    flags = ["-O1", "-g", "-fsanitize=address"] if SANITIZED else ["-O2", "-ftree-vectorize"]
    flags += ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
    flags += [
        "-fno-semantic-interposition",
        "-Wl,-Bsymbolic",
        "-fno-gnu-unique",
        "-fcf-protection=none",
    ]
    flags += [f"-D__CUDA_ARCH__={ARCHITECTURE}"]
    text = _for_host(code)
    inputs = [text, *flags, *(header.read_text() for header in sorted(HERE.glob("*.h")))]
    library = CACHE / f"{hashlib.sha256(''.join(inputs).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
        command = ["g++", *flags, f"-I{HERE}", "-xc++", "-", "-o", partial]
        subprocess.run(command, input=text, text=True, env=environment, check=True)
        partial.rename(library)
    return ctypes.CDLL(library)


class RawModule:
    def __init__(self, *, code, options):
        self._library = _build(code)
        self._library.run_grid.restype = ctypes.c_char_p

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self._library, self._name = library, name
        get_sizes = library[f"sizes_{name}"]
        get_sizes.restype = ctypes.POINTER(ctypes.c_int)
        self._sizes = list(iter(iter(get_sizes()).__next__, 0))

    def __call__(self, grid, block, args):
        (threads,), (columns, rows) = block, (*grid, 1)[:2]
        assert all(type(size) is int for size in (*grid, *block)), "CuPy takes Python ints here"
        assert threads % 32 == 0
        assert threads <= 1024
        assert all(isinstance(a, np.generic | np.ndarray) and a.size == 1 for a in args)
        assert [a.nbytes for a in args] == self._sizes, "the arguments do not match the kernel"
        held = [np.array(a) for a in args]
        pointers = (ctypes.c_void_p * len(held))(*(a.ctypes.data for a in held))
        with _one_grid_at_a_time:
            seed = counts["launches"]
            error = self._library.run_grid(
                self._library[f"call_{self._name}"], pointers, columns, rows, threads, seed
            )
            counters = (ctypes.c_longlong * 3).in_dll(self._library, "counters")
            counts.update(dict(zip(("code_bytes", "value_bytes", "mma"), counters, strict=True)))
            counts.update(["launches", self._name])
            counters[:] = 0, 0, 0
        if error:
            raise AssertionError(f"{self._name}: {error.decode()}")
