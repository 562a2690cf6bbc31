"""Neighbours alone, by count or by radius."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from nearvote_client.wire import Array
from nearvote_kernels import MAX_K, Queries

from .base import Neighbors, as_graph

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
        self.n_neighbors, self.radius, self.algorithm, self.leaf_size = (
            n_neighbors,
            radius,
            algorithm,
            leaf_size,
        )
        self.p, self.metric, self.metric_params, self.n_jobs, self.backend = (
            p,
            metric,
            metric_params,
            n_jobs,
            backend,
        )

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(self._checked(X))
        return self

    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """For each query, the rows that are at most `radius` away: nearest first if sorted, and otherwise by row."""
        if sort_results and not return_distance:
            raise ValueError("sort_results needs return_distance")
        queries = self._queries(X)
        radii = np.broadcast_to(
            np.asarray(self.radius if radius is None else radius, np.float64), len(queries)
        )
        if not (radii >= 0).all():
            raise ValueError("radius must be 0 or more")
        distances, rows = np.empty(len(queries), object), np.empty(len(queries), object)
        for query, own_distances, own_rows in self._within(queries, radii):
            order = np.arange(len(own_rows)) if sort_results else own_rows.argsort()
            distances[query], rows[query] = own_distances[order], own_rows[order]
        return (distances, rows) if return_distance else rows

    def _within(self, queries: Array, radii: Array) -> Iterator[tuple[int, Array, Array]]:
        waiting, k, n_rows = np.arange(len(queries)), _FIRST_K, self.n_samples_fit_
        reach = float(np.sqrt(radii.max()) * (1 + 1e-12) if self._is_squared else radii.max())
        while len(waiting) and k < min(n_rows, max(_FIRST_K + 1, n_rows // _SCAN_SHARE), MAX_K):
            full = []
            for distances, rows in self._search(queries[waiting], k, reach):
                block, waiting = np.split(waiting, [len(rows)])
                counts = np.count_nonzero((distances <= radii[block, None]) & (rows >= 0), axis=1)
                full += block[counts == k].tolist()
                for i in np.flatnonzero(counts < k).tolist():
                    yield block[i], distances[i, : counts[i]], rows[i, : counts[i]]
            waiting, k = np.array(full, np.int64), k * _GROWTH
        index, space = self._snapshot.segments[0].index, self._snapshot.definition.space
        for query in waiting.tolist():
            values = index.values_at(queries[[query]]) if queries.ndim == 1 else queries[[query]]
            keys = index.key_matrix(Queries(values), np.arange(n_rows))[0]
            distances = self._reported(space.distances(keys))
            rows = np.flatnonzero(
                (distances <= radii[query]) & ((np.arange(n_rows) != query) | (queries.ndim == 2))
            )
            rows = rows[np.argsort(keys[rows], kind="stable")]
            yield query, distances[rows], rows

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        distances, rows = self.radius_neighbors(X, radius, sort_results=sort_results)
        starts = np.cumsum([0, *map(len, rows)])
        return as_graph(
            np.concatenate(distances), np.concatenate(rows), starts, self.n_samples_fit_, mode
        )
