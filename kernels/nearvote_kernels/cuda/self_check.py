"""The start-up check: every kernel against the host's float64 scan."""

from collections.abc import Callable
from itertools import product

import numpy as np

from ..certify import scan
from ..errors import DeviceFaultError
from ..metrics import METRIC_NAMES, Metric, metric_named
from ..rows import MISSING_CODE, Array, Filter, Live, Queries, Rows
from ..space import Space
from .index import CudaIndex
from .plan import Method

_N_ROWS = 2100
_K = 3
_BATCHES = {Method.INT8: (1, 40), Method.FLOAT: (1, 17), Method.WALK: (5,)}
"""A batch size for each shape of each kernel."""
_N_QUERIES = 40


def check_kernels(build: Callable[[Rows, Space], CudaIndex]) -> None:
    """Raise `DeviceFaultError` at the first mismatch."""
    generator = np.random.default_rng(0)
    for name, dtype, n_values in product(METRIC_NAMES, (np.float32, np.float64), (3, 37)):
        metric = metric_named(name, p=3)
        rows, queries = _sample(generator, metric, dtype, n_values)
        space = Space(metric, generator.uniform(0.5, 2, n_values), [0.25])
        _check_index(build(rows, space), queries)


def _sample(
    generator: np.random.Generator, metric: Metric, dtype: type, n_values: int
) -> tuple[Rows, Queries]:
    n_all = _N_ROWS + _N_QUERIES
    values: Array = generator.standard_normal((n_all, n_values)).round(1).astype(dtype)
    values[:, 0] += 0.05 + 1000 * generator.integers(2, size=n_all)  # Two cells, and no zero row.
    codes = generator.integers(2, size=(n_all, 1))
    tags = generator.integers(2, size=(n_all, 1))
    # The first query differs from the first row by a float32 subnormal.
    values[0, 1] = 0
    for array in (values, codes, tags):
        array[_N_ROWS] = array[0]
    values[_N_ROWS, 1] = 1e-40
    if metric.skips_missing:
        values[1::5, 2] = np.nan
        codes[2::7] = MISSING_CODE
    rows = Rows(values[:_N_ROWS], codes[:_N_ROWS], tags=tags[:_N_ROWS])
    own_tags = tags[_N_ROWS:]
    return rows, Queries(values[_N_ROWS:], codes[_N_ROWS:], Filter.of(own_tags, own_tags))


def _check_index(index: CudaIndex, queries: Queries) -> None:
    def expect(part: str, found: Array, expected: Array) -> None:
        if not np.array_equal(found, expected):
            name = index.space.metric.name
            raise DeviceFaultError(f"the {name} {part} disagrees with the reference")

    live = Live(np.arange(_N_ROWS) % 5 != 1)
    methods = dict.fromkeys(index.methods[:-1])
    most_queries = max(max(_BATCHES[method]) for method in methods)
    expected = scan(index, queries[:most_queries], _K, live)
    for method in methods:
        index.methods = (method, Method.PIECES)
        for n_queries in _BATCHES[method]:
            found = index.search(queries[:n_queries], _K, live)
            expect(f"{method.name.lower()} search", found.rows, expected.rows[:n_queries])
            expect(f"{method.name.lower()} search", found.keys, expected.keys[:n_queries])
    rows = np.arange(20)
    host_keys = index.host_keys(queries[:2], np.tile(rows, (2, 1)))
    expect("key matrix", index.key_matrix(queries[:2], rows), host_keys)
