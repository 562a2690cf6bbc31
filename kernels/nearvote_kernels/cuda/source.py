"""The CUDA source of each module, with the constants and the metric written in from Python."""

from functools import cache
from importlib.resources import files

import numpy as np

from .. import frame, rows, space
from ..layout import columns, tiles
from ..metrics import Metric, metric_named

OPTIONS = ("--std=c++17",)

_HEADERS = ("ptx.cuh", "arguments.cuh", "candidates.cuh", "key.cuh")
_CONSTANTS = {
    "int LANES": space.LANES,
    "int TILE_ROWS": tiles.TILE_ROWS,
    "int ITSELF": columns.ITSELF,
    "int MISSING_CODE": rows.MISSING_CODE,
    "int LEVELS": tiles.LEVELS,
    "double KEY_SLACK": space.KEY_SLACK,
    "float MARGIN": frame.MARGIN,
    "float CLIP": frame.CLIP,
    "float SMALLEST_SCALE": frame.SMALLEST_SCALE,
    "float ERROR_FACTOR": tiles.ERROR_FACTOR,
    "float ERROR_PER_VALUE": tiles.ERROR_PER_VALUE,
}


@cache
def read(name: str) -> str:
    return (files(__package__) / "src" / name).read_text(encoding="utf-8")


def common_source() -> str:
    """Return the kernels that serve every metric."""
    names = ("prepare.cu", "screen_int8.cuh", "screen_mma.cu")
    return _assemble(metric_named("euclidean"), False, names)


def metric_source(metric: Metric, is_double: bool) -> str:
    """Return the kernels that read rows, for one metric and one type of value.

    Minkowski's p is an argument.
    """
    screen = () if metric.skips_missing else ("screen_float.cu",)
    return _assemble(metric, is_double, ("topk.cuh", "settle.cu", *screen, "walk.cu"))


def _assemble(metric: Metric, is_double: bool, kernels: tuple[str, ...]) -> str:
    # One text with no #include, because CuPy's cache would not notice that a header had changed.
    lines = [
        f"[[maybe_unused]] constexpr {name} = {value!r};" for name, value in _CONSTANTS.items()
    ]
    lines += [
        f"#define TERM ({metric.cuda_term})",
        f"#define SCREEN_TERM ({metric.cuda_screen_term})",
        f"#define FOLD_IS_MAX {int(metric.fold is np.maximum)}",
        f"#define IS_NORM {int(metric.is_norm)}",
        f"#define IS_COSINE {int(metric.unit_vectors)}",
        f"#define SKIPS_MISSING {int(metric.skips_missing)}",
        f"typedef {'double' if is_double else 'float'} Value;",
    ]
    lines += [f'#line 1 "{name}"\n{read(name)}' for name in _HEADERS + kernels]
    return "\n".join(lines)
