"""NVRTC compiles every kernel for real cards, and the machine code is what it should be."""

import functools
import importlib.util
import re
import subprocess
from pathlib import Path

import pytest

from nearvote_kernels import METRIC_NAMES, metric_named
from nearvote_kernels.cuda import source
from tests.conftest import skip_without

SOURCES = {"common": source.common_source()} | {
    f"{name} {kind}": source.metric_source(metric_named(name, p=3), kind == "double")
    for name in METRIC_NAMES
    for kind in ("float", "double")
}


@functools.cache
def compiled(module, architecture):
    """(log, PTX, cubin)."""
    skip_without(importlib.util.find_spec("cuda"), "cuda-bindings and NVRTC, which are for Linux")
    from cuda.bindings import nvrtc

    def fetch(get_size, get):
        buffer = b" " * get_size(program)[1]
        get(program, buffer)
        return buffer

    options = [
        *source.OPTIONS,
        "-ftz=true",
        f"-arch=sm_{architecture}",
        "--ptxas-options=-v",
    ]  # CuPy adds -ftz.
    _, program = nvrtc.nvrtcCreateProgram(SOURCES[module].encode(), b"module.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(
        program, len(options), [option.encode() for option in options]
    )
    log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode()
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode()
    return log, ptx, fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)


def disassembled(module, architecture, folder):
    """{kernel: machine code}."""
    (folder / "module.cubin").write_bytes(compiled(module, architecture)[2])
    roots = importlib.util.find_spec("nvidia").submodule_search_locations
    tools = [tool for root in roots for tool in Path(root).glob("*/bin/nvdisasm")]
    skip_without(tools, "nvidia-cuda-nvdisasm")
    text = subprocess.check_output([tools[0], "-c", folder / "module.cubin"], text=True)
    parts = re.split(r"^\.text\.(\w+):", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


TARGETS = [
    (module, architecture)
    for module in SOURCES
    for architecture in ((75, 80, 89, 90) if module.startswith(("common", "euclid")) else (75, 90))
]


@pytest.mark.parametrize(("module", "architecture"), TARGETS)
def test_compiles_with_no_warnings_and_next_to_no_spills(module, architecture):
    log, ptx, _ = compiled(module, architecture)
    frames = re.findall(r"(\d+) bytes stack frame", log)
    assert len(frames) >= SOURCES[module].count("__global__")
    # A few values may wait on the stack around a call to a division. An array there would be slow.
    assert max(map(int, frames)) <= 64, log
    assert "warning" not in log
    assert "cvt.f64.f32" in ptx or not module.endswith(("float", "common")), "subnormals are kept"


@pytest.mark.parametrize("architecture", [75, 80, 89, 90])
def test_the_int8_screen_uses_tensor_cores_and_wide_loads(architecture, tmp_path):
    kernels = disassembled("common", architecture, tmp_path)
    for size in (16, 32):
        code = kernels[f"screen_mma_{size}"]
        assert ("IMMA.8816" if architecture == 75 else "IMMA.16832") in code
        assert "LDG.E.128" in code


def test_the_float_screen_uses_wide_loads_and_keys_are_never_fused(tmp_path):
    kernels = disassembled("euclidean float", 90, tmp_path)
    for size in (8, 64):
        assert "LDS.128" in kernels[f"screen_float_{size}"]
    ptx = compiled("euclidean float", 90)[1]
    key_matrix = ptx[ptx.index(".entry key_matrix") : ptx.index(".entry screen_float_8")]
    assert "add.rn.f64" in key_matrix
    assert not re.search(r"(fma\.rn|add|mul|sub)\.f64|cvt\.ftz\.f64", key_matrix)
