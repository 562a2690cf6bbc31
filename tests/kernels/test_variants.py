"""The conformance suite again, in processes whose kernels are built another way."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import skip_without
from tests.processes import ROOT, environment

CORE = "awkward or batch or codes or most_features or exact_over"
CPU_FLAGS = Path("/proc/cpuinfo").read_text().split() if sys.platform == "linux" else []


def conforms(selection, **variables):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "tests/kernels/test_conformance.py",
        "-k",
        selection,
    ]
    result = subprocess.run(
        command, cwd=ROOT, env=environment(**variables), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def sanitized():
    skip_without(sys.platform == "linux" and shutil.which("g++"), "g++ on Linux")
    found = [
        subprocess.getoutput(f"g++ -print-file-name={name}")
        for name in ("libasan.so", "libstdc++.so")
    ]
    skip_without(Path(found[0]).is_absolute(), "AddressSanitizer")
    return {
        "LD_PRELOAD": " ".join(found),
        "ASAN_OPTIONS": "detect_leaks=0:log_path=stdout",
        "TEST_BACKENDS": "cuda",
    }


def test_cuda_under_address_sanitizer(emulated):
    conforms("awkward or codes or matrix or any_k or ties", **sanitized())


def test_the_sanitizer_sees_a_write_past_a_device_array(emulated):
    code = """
import numpy as np; from tests import emulator; emulator.install()
import cupy, nearvote_kernels as n; from nearvote_kernels.cuda.backend import CudaBackend
held = CudaBackend(checked=False).build(n.Rows(np.ones((999, 1))), n.Space(n.metric_named("euclidean"), [1])).resident
held.kernels["measure_rows"]((63,), held.table, cupy.empty(998, np.float64), 999)
"""
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment(**sanitized()), capture_output=True, text=True
    )
    assert "heap-buffer-overflow" in result.stdout


def test_cuda_as_compiled_for_turing(emulated):
    conforms("batch and euclidean", TEST_BACKENDS="cuda", EMULATED_ARCHITECTURE="750")


@pytest.mark.parametrize(
    ("expected", "needs", "features"),
    [("portable", "", ""), ("AVX2", "avx2", "+avx2"), ("AVX VNNI", "avx_vnni", "+avx2,+avxvnni")],
)
def test_cpu_with_other_instructions(expected, needs, features):
    if needs and (platform.machine() != "x86_64" or needs not in CPU_FLAGS):
        pytest.skip(f"this CPU has no {expected}")
    variables = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": features,
        "NEARVOTE_THREADS": "5",
    }
    code = "import nearvote_kernels; print(nearvote_kernels.open_backend('cpu').description)"
    assert expected in subprocess.check_output(
        [sys.executable, "-c", code], env=environment(**variables), text=True
    )
    conforms(CORE, TEST_BACKENDS="cpu", **variables)
