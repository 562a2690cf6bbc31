"""A wrong mma layout, shared by a kernel and the software card, would pass every other test."""

import importlib.util
import shutil
import subprocess
from pathlib import Path

from tests.conftest import skip_without

PROGRAM = """
#include <cute/tensor.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>
#include "fragments.h"

// CuTe maps (thread, value) to row + n_rows * column.
template <class Layout>
void compare(Layout layout, Element (*ours)(int, int), int n_rows) {
  for (int thread = 0; thread < cute::size<0>(layout); thread++) {
    for (int value = 0; value < cute::size<1>(layout); value++) {
      const Element element = ours(thread, value);
      puts(layout(thread, value) == element.row + n_rows * element.column ? "same" : "differs");
    }
  }
}

template <class Instruction>
void compare_mma(int n_rows) {
  using Traits = cute::MMA_Traits<Instruction>;
  compare(typename Traits::ALayout(), a_element, n_rows);
  compare(typename Traits::BLayout(), b_element, 8);
  compare(typename Traits::CLayout(), c_element, n_rows);
}

int main() {
  compare_mma<cute::SM80_16x8x32_S32S8S8S32_TN>(16);
  compare_mma<cute::SM75_8x8x16_S32S8S8S32_TN>(8);
  compare(cute::SM90::GMMA::CLayout_64x128(), c_element, 64);
}
"""
N_MMA_VALUES = 32 * (16 + 8 + 4) + 32 * (4 + 4 + 2)
N_WGMMA_VALUES = 64 * 128


def test_the_software_card_has_cutes_layouts(tmp_path):
    cutlass = importlib.util.find_spec("cutlass_library")
    nvidia = importlib.util.find_spec("nvidia")
    has_tools = cutlass and nvidia and shutil.which("g++")
    skip_without(has_tools, "g++, nvidia-cutlass and the CUDA headers")
    toolkit = Path(next(iter(nvidia.submodule_search_locations))) / "cu13" / "include"
    includes = [
        Path(cutlass.origin).parent / "source" / "include",
        toolkit,
        toolkit / "cccl",
        Path(__file__).parents[2] / "softcard" / "src",
    ]
    command = ["g++", "-std=c++17", "-w", *(f"-I{path}" for path in includes), "-xc++", "-"]
    subprocess.run([*command, "-o", tmp_path / "compare"], input=PROGRAM, text=True, check=True)
    verdicts = subprocess.check_output(tmp_path / "compare", text=True).split()
    assert verdicts == ["same"] * (N_MMA_VALUES + N_WGMMA_VALUES)
