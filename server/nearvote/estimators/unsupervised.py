"""Neighbours alone, by count or by radius."""

import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from nearvote_client.wire import Array
from nearvote_kernels import MAX_K, NO_ROW, Queries

from .base import NeighborsBase, are_training_rows, as_graph

# A radius search widens k until the k nearest hold every row within the radius, or until k is so
# large a share of the rows that a scan is quicker.
_FIRST_K = 32
_GROWTH = 8
_ROWS_PER_NEIGHBOR = 16


class NearestNeighbors(NeighborsBase):
    """A drop-in for scikit-learn's."""

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str = "auto",
    ) -> None:
        """The parameters are scikit-learn's. `algorithm`, `leaf_size` and `n_jobs` do nothing."""
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.metric = metric
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index X (n_samples, n_features). y is ignored."""
        self._fit(self._validated(X))
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Return the distances and the numbers of the rows that are at most `radius` away.

        Each is an array (n_queries,) of arrays, which are in order of distance with `sort_results`,
        and otherwise in order of row.
        """
        if sort_results and not return_distance:
            raise ValueError("sort_results needs return_distance")
        queries = self._queries(X)
        if radius is None:
            radius = self.radius
        radii = np.broadcast_to(np.asarray(radius, np.float64), len(queries))
        if not (radii >= 0).all():
            raise ValueError("radius must be 0 or more")
        all_distances = np.empty(len(queries), object)
        all_rows = np.empty(len(queries), object)
        for query, distances, rows in self._within(queries, radii):
            # Indexing also copies, so that no result keeps a whole block alive.
            order = np.arange(len(rows)) if sort_results else rows.argsort()
            all_distances[query] = distances[order]
            all_rows[query] = rows[order]
        return (all_distances, all_rows) if return_distance else all_rows

    def _within(self, queries: Array, radii: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yield each query's number, with its distances and rows, nearest first."""
        n_rows = self.n_samples_fit_
        k_limit = min(n_rows, max(_FIRST_K + 1, n_rows // _ROWS_PER_NEIGHBOR), MAX_K)
        widest = float(radii.max())
        if self._is_squared:
            widest = math.sqrt(widest) * (1 + 1e-12)  # The root must not be rounded down.

        waiting = np.arange(len(queries))
        k = _FIRST_K
        while len(waiting) and k < k_limit:
            may_have_more = []
            start = 0
            for distances, rows in self._search(queries[waiting], k, widest):
                block = waiting[start : start + len(rows)]
                start += len(rows)
                is_within = (distances <= radii[block, None]) & (rows != NO_ROW)
                for i, count in enumerate(np.count_nonzero(is_within, axis=1).tolist()):
                    if count < k:
                        yield block[i], distances[i, :count], rows[i, :count]
                    else:
                        may_have_more.append(block[i])
            waiting = np.array(may_have_more, np.int64)
            k *= _GROWTH
        for query in waiting.tolist():
            distances, rows = self._scan(queries, query, radii[query])
            yield query, distances, rows

    def _scan(self, queries: Array, query: int, radius: float) -> tuple[Array, Array]:
        """Measure one query against every row, and return the distances and rows within reach."""
        index = self._snapshot.segments[0].index
        values = queries[[query]]
        if are_training_rows(queries):
            values = index.values_at(values)
        keys = index.key_matrix(Queries(values), np.arange(self.n_samples_fit_))[0]
        distances = self._as_reported(index.space.distances(keys))
        is_within = distances <= radius
        if are_training_rows(queries):
            is_within[query] = False
        rows = np.flatnonzero(is_within)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        return distances[rows], rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a sparse matrix (n_queries, n_samples_fit_)."""
        distances, rows = self.radius_neighbors(X, radius, sort_results=sort_results)
        starts = np.cumsum([0, *map(len, rows)])
        return as_graph(
            np.concatenate(distances), np.concatenate(rows), starts, self.n_samples_fit_, mode
        )
