"""Exact nearest-neighbour search: arrays in, neighbours out.

A `Space` says how distance is measured. A `Backend` turns `Rows` into an immutable `Index`, and
`Index.search` returns, for each query, the k rows with the lowest (key, row number). The key is the
distance before its root, in float64 and in one fixed order, so all backends return the same bits.

Computing every key would be slow, and the usual float32 shortcuts lose neighbours. So each backend
has cheap stages that may only discard rows proven too far, and computes keys for what is left:

    prune    skip whole tiles of rows by their bounds            layout/
    screen   int8 or float32 distances, with a rounding margin   cuda/, cpu/, faiss_backend.py
    verify   the float64 key, which also tightens the bound      space.py, and again in each kernel

A query's *bound* is a key that none of its neighbours exceeds. Its *reach* is the same limit as a
distance in the screen's coordinates. docs/exactness.md proves the margins. Nothing here knows of
labels, column names or gRPC.
"""

from .backends import BACKEND_NAMES, open_backend
from .errors import BackendUnavailableError, DeviceFaultError, OutOfMemoryError
from .index import MAX_K, Backend, Index, best_columns
from .metrics import METRIC_NAMES, Metric, metric_named
from .rows import MISSING_CODE, NO_ROW, Filter, Live, Neighbors, Queries, Rows
from .space import MAX_FEATURES, Space

__all__ = [
    "BACKEND_NAMES",
    "MAX_FEATURES",
    "MAX_K",
    "METRIC_NAMES",
    "MISSING_CODE",
    "NO_ROW",
    "Backend",
    "BackendUnavailableError",
    "DeviceFaultError",
    "Filter",
    "Index",
    "Live",
    "Metric",
    "Neighbors",
    "OutOfMemoryError",
    "Queries",
    "Rows",
    "Space",
    "best_columns",
    "metric_named",
    "open_backend",
]
