"""A wrong mma layout shared by the kernel and the emulator would pass every other test."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

from tests.conftest import skip_without

PROGRAM = """
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include "fragments.h"

// CuTe maps (lane, value) to item + n_items * column.
template <class Layout> void compare(Layout layout, fragments::Element (*ours)(int, int), int n_items) {
  for (int lane = 0; lane < 32; lane++)
    for (int value = 0; value < cute::size<1>(layout); value++)
      puts(layout(lane, value) == ours(lane, value).item + n_items * ours(lane, value).column ? "same" : "differs");
}

template <class Instruction> void compare(int m) {
  using Traits = cute::MMA_Traits<Instruction>;
  compare(typename Traits::ALayout(), fragments::a, m);
  compare(typename Traits::BLayout(), fragments::b, 8);
  compare(typename Traits::CLayout(), fragments::c, m);
}

int main() {
  compare<cute::SM80_16x8x32_S32S8S8S32_TN>(16);
  compare<cute::SM75_8x8x16_S32S8S8S32_TN>(8);
}
"""


def test_the_emulator_has_cutes_layouts(tmp_path):
    cutlass, nvidia = (
        importlib.util.find_spec("cutlass_library"),
        importlib.util.find_spec("nvidia"),
    )
    skip_without(
        cutlass and nvidia and shutil.which("g++"), "g++, nvidia-cutlass and the CUDA headers"
    )
    toolkit = Path(next(iter(nvidia.submodule_search_locations))) / "cu13" / "include"
    includes = [
        Path(cutlass.origin).parent / "source" / "include",
        toolkit,
        toolkit / "cccl",
        Path(__file__).parents[2] / "emulator",
    ]
    command = ["g++", "-std=c++17", "-w", *(f"-I{path}" for path in includes), "-xc++", "-"]
    subprocess.run([*command, "-o", tmp_path / "compare"], input=PROGRAM, text=True, check=True)
    verdicts = subprocess.check_output(tmp_path / "compare", text=True).split()
    assert verdicts == ["same"] * 32 * (16 + 8 + 4 + 4 + 4 + 2)
