"""The conformance suite again, in processes whose kernels are built another way."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ROOT, environment

CORE = "awkward or batch or codes or most_features or exact_over"
ON_CUDA = {"TEST_BACKENDS": "cuda", "TEST_SEPARATE_BUFFERS": "1", "TEST_START_UP_CHECK": "0"}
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


def test_cuda_with_every_address_checked(software_card):
    selection = "awkward or codes or matrix or any_k or ties or large_tables or selective"
    conforms(selection, **ON_CUDA)


def test_cuda_as_compiled_for_turing(software_card):
    selection = "(batch and euclidean) or large_tables"
    conforms(selection, SOFTCARD_CAPABILITY="75", **ON_CUDA)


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
