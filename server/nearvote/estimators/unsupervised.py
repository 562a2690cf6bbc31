"""Neighbours alone, by count or by radius."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from nearvote_client.wire import Array
from nearvote_kernels import MAX_K, Queries

from .base import Neighbors, as_graph
from .parameters import check_radius

_FIRST_K, _GROWTH, _SCAN_SHARE = 32, 8, 16
"""A radius search widens k until it holds all, or until it is so large a share of the rows that a scan is quicker."""


class NearestNeighbors(Neighbors):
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
        """As in scikit-learn. `algorithm`, `leaf_size` and `n_jobs` have no effect."""
        self.n_neighbors, self.radius, self.algorithm, self.leaf_size = n_neighbors, radius, algorithm, leaf_size
        self.p, self.metric, self.metric_params, self.n_jobs, self.backend = p, metric, metric_params, n_jobs, backend

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(self._checked(X))
        return self

    def radius_neighbors(
        self, X: Any = None, radius: float | None = None, return_distance: bool = True, sort_results: bool = False
    ) -> Any:
        """For each query, an array of the rows that are at most `radius` away. They are always sorted."""
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        queries, radius = self._queries(X), check_radius(self.radius if radius is None else radius)
        distances, rows = np.empty(len(queries), object), np.empty(len(queries), object)
        for query, own_distances, own_rows in self._within(queries, radius):
            distances[query], rows[query] = own_distances, own_rows
        return (distances, rows) if return_distance else rows

    def _within(self, queries: Array, radius: float) -> Iterator[tuple[int, Array, Array]]:
        waiting, k, n_rows = np.arange(len(queries)), _FIRST_K, self.n_samples_fit_
        reach = np.sqrt(radius) * (1 + 1e-12) if self._is_squared else radius
        while len(waiting) and k < min(n_rows, max(_FIRST_K + 1, n_rows // _SCAN_SHARE), MAX_K):
            numbers, full = iter(waiting.tolist()), []
            for distances, rows in self._search(queries[waiting], k, reach):
                counts = np.count_nonzero((distances <= radius) & (rows >= 0), axis=1).tolist()
                for own_distances, own_rows, count, query in zip(distances, rows, counts, numbers, strict=False):
                    if count < k:
                        yield query, own_distances[:count].copy(), own_rows[:count].copy()
                    else:
                        full.append(query)
            waiting, k = np.array(full, np.int64), k * _GROWTH
        index, space = self._snapshot.segments[0].index, self._snapshot.definition.space
        for query in waiting.tolist():
            values = index.values_at(queries[[query]]) if queries.ndim == 1 else queries[[query]]
            keys = index.key_matrix(Queries(values), np.arange(n_rows))[0]
            distances = self._reported(space.distances(keys))
            rows = np.flatnonzero((distances <= radius) & ((np.arange(n_rows) != query) | (queries.ndim == 2)))
            rows = rows[np.argsort(keys[rows], kind="stable")]
            yield query, distances[rows], rows

    def radius_neighbors_graph(
        self, X: Any = None, radius: float | None = None, mode: str = "connectivity", sort_results: bool = False
    ) -> Any:
        distances, rows = self.radius_neighbors(X, radius)
        starts = np.cumsum([0, *map(len, rows)])
        return as_graph(np.concatenate(distances), np.concatenate(rows), starts, self.n_samples_fit_, mode)
