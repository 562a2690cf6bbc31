"""The start-up check: every kernel against the host's float64 scan. It also compiles and warms them."""

from collections.abc import Callable
from itertools import product

import numpy as np

from ..certify import scan
from ..errors import DeviceFaultError
from ..metrics import METRIC_NAMES, metric_named
from ..rows import MISSING_CODE, Array, Filter, Live, Queries, Rows
from ..space import Space
from .index import CudaIndex
from .search import Method

_N_ROWS = 2100
_K = 3
_BATCHES = {Method.INT8: (1, 17, 65), Method.FLOAT: (1, 17), Method.WALK: (5,)}
"""A batch size for each shape of each kernel."""


def check_kernels(build: Callable[[Rows, Space], CudaIndex]) -> None:
    """Raises `DeviceFaultError` on the first mismatch."""
    generator = np.random.default_rng(0)
    for name, dtype, n_values in product(METRIC_NAMES, (np.float32, np.float64), (3, 37)):
        values = generator.standard_normal((_N_ROWS + 65, n_values)).round(1).astype(dtype)
        values[:, 0] += 0.05 + 1000 * generator.integers(
            2, size=len(values)
        )  # Two cells, and no zero row.
        codes, tags = generator.integers(2, size=(2, len(values), 1))
        # The last row is the first query. It differs from row 0 by a float32 subnormal.
        values[0, 1] = 0
        values[-1], codes[-1], tags[-1] = values[0], codes[0], tags[0]
        values[-1, 1] = 1e-40
        if metric_named(name).skips_missing:
            values[1::5, 2], codes[2::7] = np.nan, MISSING_CODE
        space = Space(metric_named(name, p=3), generator.uniform(0.5, 2, n_values), [0.25])
        index = build(Rows(values[:_N_ROWS], codes[:_N_ROWS], tags=tags[:_N_ROWS]), space)
        _check_index(index, Queries(values[::-1], codes[::-1], Filter.of(tags[::-1], tags[::-1])))


def _check_index(index: CudaIndex, queries: Queries) -> None:
    def expect(part: str, found: Array, expected: Array) -> None:
        if not np.array_equal(found, expected):
            raise DeviceFaultError(
                f"the {index.space.metric.name} {part} disagrees with the reference"
            )

    live = Live(np.arange(_N_ROWS) % 5 != 1)
    expect("row lengths", index.lengths, index.space.lengths(index.rows.values))
    for method in dict.fromkeys(index.methods[:-1]):
        index.methods = (method, Method.PIECES)
        for n_queries in _BATCHES[method]:
            found, expected = (
                index.search(queries[:n_queries], _K, live),
                scan(index, queries[:n_queries], _K, live),
            )
            expect(f"{method.name.lower()} search", found.rows, expected.rows)
            expect(f"{method.name.lower()} search", found.keys, expected.keys)
    rows = np.arange(20)
    expect(
        "key matrix",
        index.key_matrix(queries[:2], rows),
        index.host_keys(queries[:2], np.tile(rows, (2, 1))),
    )
