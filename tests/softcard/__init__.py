"""A GPU in software, under the real CuPy and the real NVRTC. Call `install()` before using CuPy.

CuPy reaches CUDA through two tables of functions, which `hooks` fills with those of `api`. NVRTC
compiles each module to PTX. When a kernel is first launched, `translation` turns its PTX into C,
and gcc compiles that against the runtime in `src`. Both steps are cached under build/softcard.

The card is as unkind as CUDA allows. Work stays on its stream until something waits for it.
Blocks, warps and lanes run in a shuffled order. Fresh memory is poisoned, and every address is
checked. A kernel that goes wrong makes the next wait raise `KernelError`.

It cannot see speed, register pressure, what ptxas would refuse, the error of approximate
instructions, a missing memory fence, a race between two blocks or two running kernels, or an
overrun that stays inside one allocation, such as a block of a memory pool.

SOFTCARD_CAPABILITY (75, 80 or 90) picks the architecture, SOFTCARD_SEED the order of the threads,
and SOFTCARD_CACHE another folder for the cache.
"""

import ctypes
import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

from .state import KernelError, card, counts, watch

__all__ = [
    "KernelError",
    "can_install",
    "card",
    "counts",
    "environment",
    "has_card",
    "install",
    "is_installed",
    "watch",
]

_FOLDER = Path(__file__).parent
_is_installed = False


def has_card() -> bool:
    """Whether CuPy and a real GPU are here, and the software card has not taken their place."""
    if _is_installed or importlib.util.find_spec("cupy") is None:
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if driver.cuInit(0) != 0:
        return False
    n_devices = ctypes.c_int()
    return driver.cuDeviceGetCount(ctypes.byref(n_devices)) == 0 and n_devices.value > 0


def can_install() -> bool:
    """Whether this is Linux on x86-64 with AVX2, and has gcc and CuPy."""
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return False
    if shutil.which("gcc") is None or importlib.util.find_spec("cupy") is None:
        return False
    with open("/proc/cpuinfo") as lines:
        flags = next((line for line in lines if line.startswith("flags")), "")
    return {"avx2", "fma", "bmi2"} <= set(flags.split())


def is_installed() -> bool:
    return _is_installed


def install() -> None:
    global _is_installed
    if _is_installed:
        return
    if "cupy" in sys.modules:
        raise RuntimeError("the software card must be installed before CuPy is imported")
    from . import hooks

    hooks.install()
    _is_installed = True


def environment() -> dict[str, str]:
    """Return the variables with which a child process installs the card as it starts."""
    paths = [str(_FOLDER / "startup"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys(path for path in paths if path)),
        "SOFTCARD_CAPABILITY": str(card.capability),
    }
