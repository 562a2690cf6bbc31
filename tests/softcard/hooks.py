"""Puts the software card where CuPy expects CUDA.

A Cython module exports its functions in a table, `__pyx_capi__`, from which the modules that are
imported later copy their pointers. Each entry is pointed at a small C function that calls Python.
"""

import atexit
import ctypes
import os
import re
from types import ModuleType

from . import api, compiler, runtime
from .cache import FOLDER, cached, compile_c, digest

_DESTRUCTORS = ("free", "freeHost", "streamDestroy", "eventDestroy", "moduleUnload")

# Declared here, so that Python's headers are not needed.
_PRELUDE = """
#include <stddef.h>
#include <stdint.h>
void *PyObject_CallFunction(void *callable, const char *format, ...);
long long PyLong_AsLongLong(void *object);
double PyFloat_AsDouble(void *object);
void Py_DecRef(void *object);
"""
_FUNCTION = """
void *target_{name};
{result} call_{name}({parameters}) {{
  void *object = PyObject_CallFunction(target_{name}, "({codes})"{arguments});
  {finish}
}}
"""
# Cython looks for an exception when it is given this number.
_RETURN_NUMBER = """if (!object) return {failure};
  {result} number = {convert}(object);
  Py_DecRef(object);
  return number;"""


def install() -> None:
    # PTX must never land in the cache from which a real card takes its machine code.
    os.environ["CUPY_COMPILE_WITH_PTX"] = "1"
    os.environ.setdefault("CUPY_CACHE_DIR", str(FOLDER / "cupy"))
    runtime.library()

    # The order matters: each of these copies pointers from the one before as it is imported.
    from cupy_backends.cuda.api import driver as cuda_driver

    _replace(cuda_driver, api.Driver())
    from cupy_backends.cuda.api import runtime as cuda_runtime

    _replace(cuda_runtime, api.Runtime())
    from cupy_backends.cuda.libs import nvrtc

    compiler.install(nvrtc)


def _replace(module: ModuleType, stand_in: object) -> None:
    table = module.__pyx_capi__
    names = sorted(name for name in table if hasattr(stand_in, name))
    text = _PRELUDE + "".join(_c_function(name, _signature(table[name])) for name in names)
    path = cached(f"hooks/{digest(text)}.so", lambda path: compile_c(text, path, "-O1"))
    library = ctypes.PyDLL(path)
    for name in names:
        function = getattr(stand_in, name)
        _set_target(library, name, function)
        pointer = getattr(library, f"call_{name}")
        ctypes.pythonapi.PyCapsule_SetPointer(ctypes.py_object(table[name]), pointer)
        setattr(module, name, function)
        if name in _DESTRUCTORS:
            # CuPy's last objects die after the card's own modules have been emptied.
            atexit.register(_set_target, library, name, lambda handle: None)


def _set_target(library: ctypes.PyDLL, name: str, function: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(function))
    ctypes.py_object.in_dll(library, f"target_{name}").value = function


def _signature(capsule: object) -> str:
    """A capsule is named for its function's C type, such as `int (intptr_t, int)`."""
    return repr(capsule).split('"')[1]


def _c_function(name: str, signature: str) -> str:
    result, listed = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    # Cython's own parameters come last, and can be left unread.
    kinds = [kind for kind in listed.split(", ") if "__pyx" not in kind and kind != "void"]
    parameters = []
    codes = ""
    arguments = ""
    for index, kind in enumerate(kinds):
        is_object = kind.endswith("*")
        parameters.append(f"{'void *' if is_object else kind} a{index}")
        codes += "O" if is_object else "L"
        arguments += f", a{index}" if is_object else f", (long long)a{index}"
    if result.endswith("*"):
        result = "void *"
        finish = "return object;"
    else:
        finish = _RETURN_NUMBER.format(
            result=result,
            failure=-1 if result in ("int", "float") else 0,
            convert="PyFloat_AsDouble" if result == "float" else "PyLong_AsLongLong",
        )
    return _FUNCTION.format(
        name=name,
        result=result,
        parameters=", ".join(parameters) or "void",
        codes=codes,
        arguments=arguments,
        finish=finish,
    )
