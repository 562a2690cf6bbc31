"""What the three estimators share: their input, their model, and the k nearest."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from nearvote_client.wire import Array
from nearvote_kernels import Backend, open_backend
from nearvote_kernels.rows import as_values

from ..features.encoder import Geometry
from ..model.model import Model
from ..query.pipeline import run_query
from ..query.request import Options, Request
from ..snapshot.budget import default_budget
from ..snapshot.definition import FitConfig
from ..snapshot.segment import SegmentBuilder
from ..snapshot.snapshot import Snapshot
from .parameters import check_count, geometry_of


@cache
def _backend(name: str) -> Backend:
    return open_backend(name)


def on_host(array: Any) -> Any:
    """Return a CuPy or torch array, or any other with DLPack, as NumPy. Leave all else as it is."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return array
    if hasattr(array, "__arrow_c_array__"):
        return array  # Arrow's DLPack takes no text and no nulls.
    return np.from_dlpack(array, device="cpu")


def as_graph(distances: Array, rows: Array, starts: Array, n_columns: int, mode: str) -> Any:
    """Return a sparse matrix (n_queries, n_columns) with a cell for each neighbour.

    `distances` and `rows` are flat, and query i has those from `starts[i]` to `starts[i + 1]`.
    """
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'mode must be "connectivity" or "distance", not {mode!r}')
    cells = distances if mode == "distance" else np.ones(len(rows))
    return scipy.sparse.csr_matrix((cells, rows, starts), shape=(len(starts) - 1, n_columns))


def are_training_rows(queries: Array) -> bool:
    """Say whether queries are the numbers (n_queries,) of training rows, and not a matrix."""
    return queries.ndim == 1


class NeighborsBase(BaseEstimator):  # type: ignore[misc]
    """An estimator that holds one snapshot of a model, in which a row's id is its number."""

    n_neighbors: int
    backend: str

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, *y: Any, **options: Any) -> Any:
        """Return X, or with y the pair of them, as scikit-learn checks and converts them."""
        return validate_data(self, on_host(X), *map(on_host, y), accept_sparse="csr", **options)

    def _fit(self, X: Any) -> None:
        """Index validated rows, and set the attributes that scikit-learn's estimators have."""
        if self.n_neighbors is not None:
            check_count(self.n_neighbors)
        parameters = self.get_params(deep=False)
        metric = parameters["metric"]
        geometry = geometry_of(parameters, n_features=X.shape[1])
        self._index(_dense(X), geometry)
        self._is_squared = metric == "sqeuclidean"
        self.n_samples_fit_ = X.shape[0]

        if metric == "minkowski" and not geometry.feature_weights:
            metric = geometry.named_metric.name  # It is "euclidean" if p is 2, and so on.
        metric_params = dict(parameters["metric_params"] or {})
        if metric == "minkowski":
            metric_params = {"w": None, **metric_params, "p": geometry.p}
        self.effective_metric_ = metric
        self.effective_metric_params_ = metric_params

    def _index(self, values: Array, geometry: Geometry) -> None:
        # The model gets a dummy target. The estimator keeps the real ones, for they may be of any
        # type, and there may be thousands of them.
        dummy_target = {"none": np.zeros(len(values), np.bool_)}
        builder = SegmentBuilder(_backend(self.backend))
        upload = builder.upload()
        upload.add({"": values}, dummy_target, {}, None)
        config = FitConfig(geometry=geometry)
        model = Model.fit(upload, config, builder, lambda _: None, Snapshot.search)
        self._snapshot = model.snapshot

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled, which has the rows in place of their index."""
        state = dict(super().__getstate__())
        snapshot = state.pop("_snapshot", None)
        if snapshot is not None:
            state["_rows"] = (snapshot.live_values(None), snapshot.definition.encoder.geometry)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        rows = state.pop("_rows", None)
        super().__setstate__(state)
        if rows is not None:
            values, geometry = rows
            self._index(values, geometry)

    def _queries(self, X: Any) -> Array:
        """Return X as a matrix, or if it is None the numbers of all the training rows."""
        check_is_fitted(self, "_snapshot")
        if X is None:
            return np.arange(self.n_samples_fit_)
        queries = _dense(self._validated(X, reset=False))
        self._snapshot.definition.encoder.require_sound(queries)
        return queries

    def _search(
        self, queries: Array, k: int, radius: float | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield the distances and the rows, each (n_queries, k), for one block at a time."""
        k = check_count(k)
        skips_self = are_training_rows(queries)
        n_candidates = self.n_samples_fit_ - 1 if skips_self else self.n_samples_fit_
        if k > n_candidates:
            note = ", of which each leaves itself out" if skips_self else ""
            raise ValueError(
                f"n_neighbors is {k}, and the fit had only {self.n_samples_fit_} sample(s){note}"
            )
        options = Options(radius, with_predictions=False, with_neighbors=True)
        rows = queries if skips_self else {"": queries}
        for result in run_query(Request.checked(self._snapshot, rows, options, {"k": k})):
            yield self._as_reported(result.arrays["distances"]), result.arrays["ids"]

    def _as_reported(self, distances: Array) -> Array:
        """Return the model's distances as those of the estimator's metric."""
        return np.square(distances) if self._is_squared else distances

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Return the distances and the row numbers, each (n_queries, n_neighbors), nearest first.

        With no X, find the neighbours of each training row, without itself. Of rows that tie, the
        earlier comes first.
        """
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        distance_blocks, row_blocks = zip(*self._search(self._queries(X), k), strict=True)
        rows = np.concatenate(row_blocks)
        if not return_distance:
            return rows
        return np.concatenate(distance_blocks), rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a sparse matrix (n_queries, n_samples_fit_)."""
        distances, rows = self.kneighbors(X, n_neighbors)
        n_queries, k = rows.shape
        starts = np.arange(n_queries + 1) * k
        return as_graph(distances.ravel(), rows.ravel(), starts, self.n_samples_fit_, mode)


def _dense(X: Any) -> Array:
    """Return a matrix as an array of floats. A sparse one is refused if it would be too large."""
    if not scipy.sparse.issparse(X):
        return as_values(X)
    n_bytes = 8 * X.shape[0] * X.shape[1]
    if n_bytes > default_budget() // 3:
        raise ValueError(
            f"nearvote makes sparse input dense, and this would take {n_bytes / 1e9:,.0f} GB"
        )
    return as_values(X.toarray())
