"""Runs the CUDA backend with no GPU: the same .cu files under g++, and the same launch code.

`install()` puts a strict stand-in where CuPy would be. It cannot see a missing atomic, a race
between blocks or streams, or speed.
"""

import importlib.util
import shutil
import sys


def has_card():
    """Whether the real CuPy is here and sees a GPU."""
    if is_installed() or importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    return cupy.cuda.is_available()


def is_installed():
    return getattr(sys.modules.get("cupy"), "IS_EMULATED", False)


def can_install():
    return shutil.which("g++") is not None


def install():
    from . import fake_cupy

    sys.modules["cupy"] = sys.modules["cupyx"] = fake_cupy
