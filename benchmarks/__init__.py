"""Benchmarks against the fastest peers. docs/benchmarks.md gives the method."""

import os
import sys
from pathlib import Path

# The OpenBLAS inside Faiss's wheel does not know recent CPUs, and falls back to kernels that are
# three times slower. Naming the right ones, before any BLAS loads, keeps the peers at their best.
_CPU = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
_IS_GPU = any(argument.startswith("benchmarks.gpu.") for argument in sys.orig_argv)
if "pytest" not in sys.modules and not _IS_GPU and "avx2" in _CPU:
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512bw" in _CPU else "Haswell"
    os.environ.pop("OPENBLAS_L2_SIZE", None)
